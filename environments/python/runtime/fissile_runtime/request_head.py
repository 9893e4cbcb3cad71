"""Turns the head of an HTTP/1 request into WSGI variables."""

import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from .wsgi import Environ, Refusal

#: 64 KiB from the client, and room for what the router adds.
MAX_HEAD_BYTES = 80 * 1024

_TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
_HEADER_NAME = re.compile(_TOKEN)
_REQUEST_LINE = re.compile(rf"({_TOKEN}) ([^\x00-\x20]+) (HTTP/1\.[01])")


def parse_head(head: bytes, environ: Environ) -> None:
    first, *lines = head.decode("latin-1").lstrip("\r\n").split("\r\n")
    request_line = _REQUEST_LINE.fullmatch(first)
    if request_line is None:
        raise Refusal(400, "The request line is not HTTP/1.")
    method, target, protocol = request_line.groups()
    path, _, query = target.partition("?")
    if path.startswith(("http://", "https://")):
        path = _path_of(path)
    environ["REQUEST_METHOD"] = method
    environ["REQUEST_URI"] = target
    environ["PATH_INFO"] = unquote(path, "latin-1") if "%" in path else path
    environ["QUERY_STRING"] = query
    environ["SERVER_PROTOCOL"] = protocol
    environ["fissile.header_lines"] = lines

    for line in lines:
        name, colon, value = line.partition(":")
        if not colon:
            raise Refusal(400, "A header line has no colon.")
        if key := _variable_for(name):
            value = value.strip(" \t")
            if key in environ:
                value = environ[key] + ("; " if key == "HTTP_COOKIE" else ",") + value
            environ[key] = value


def header_pairs(environ: Environ) -> list[tuple[bytes, bytes]]:
    """The headers as they were sent, repeats and underscores included, with lowercase names."""
    fields = (line.encode("latin-1").partition(b":") for line in environ["fissile.header_lines"])
    return [(name.lower(), value.strip(b" \t")) for name, _, value in fields]


def _path_of(url: str) -> str:
    try:
        return urlsplit(url).path or "/"
    except ValueError:
        raise Refusal(400, "The request target is not a URL.") from None


@lru_cache(maxsize=256)
def _variable_for(name: str) -> str | None:
    if not _HEADER_NAME.fullmatch(name):
        raise Refusal(400, "A header name is malformed.")
    name = name.upper()
    # WSGI spells `X_Forwarded_For` like `X-Forwarded-For`, so the first could forge the second.
    # Path parameters may hold underscores, and only the router can send those.
    if "_" in name and not name.startswith("X-FISSION-PARAMS-"):
        return None
    key = name.replace("-", "_")
    return key if key in ("CONTENT_LENGTH", "CONTENT_TYPE") else f"HTTP_{key}"
