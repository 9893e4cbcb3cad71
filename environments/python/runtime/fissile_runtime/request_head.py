"""Turns the head of a request into WSGI variables."""

import re
import sys
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from . import forwarding
from .wsgi import Environ, Refusal

#: 64 KiB from the client, and room for what the router adds.
MAX_HEAD_BYTES = 80 * 1024
#: Bounds the memory that clients can fill with cached lines.
MAX_CACHED_HEAD_BYTES = 8 * 1024

Address = tuple[str, int]
#: What a function is told of both ends of a Unix socket.
LOOPBACK = ("127.0.0.1", 0)

_DROPPED = ""
_TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
HEADER_NAME = re.compile(_TOKEN)
_REQUEST_LINE = re.compile(rf"({_TOKEN}) ([^\x00-\x20]+) (HTTP/1\.[01])")


def connection_environ(own: Address, peer: Address) -> Environ:
    """The variables that all requests of a connection share."""
    return {
        "SCRIPT_NAME": "",
        "SERVER_NAME": _host(own),
        "SERVER_PORT": str(own[1]),
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": _host(peer),
        "REMOTE_PORT": str(peer[1]),
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.errors": sys.stderr,
        "wsgi.input_terminated": True,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }


def parse_head(head: bytes, environ: Environ) -> None:
    first, *lines = head.decode("latin-1").lstrip("\r\n").split("\r\n")
    request_line = _REQUEST_LINE.fullmatch(first)
    if request_line is None:
        raise Refusal(400, "The request line is not HTTP/1.")
    method, target, environ["SERVER_PROTOCOL"] = request_line.groups()
    add_request(environ, method, target, lines, len(head))


def add_request(environ: Environ, method: str, target: str, lines: list[str], size: int) -> None:
    """`size` is that of the whole head."""
    environ["REQUEST_METHOD"] = method
    environ["REQUEST_URI"] = target
    _, environ["PATH_INFO"], environ["QUERY_STRING"] = split_target(target)
    environ["fissile.header_lines"] = lines

    expected = len(environ) + len(lines)
    environ.update(map(_cached_variable if size <= MAX_CACHED_HEAD_BYTES else _variable, lines))
    if len(environ) != expected:
        environ.update(_join_repeats(lines))
    if _DROPPED in environ:
        del environ[_DROPPED]
    forwarding.add_to_environ(environ)


def split_target(target: str) -> tuple[str, str, str]:
    """The path as it was sent, the path without its escapes, and the query."""
    raw, _, query = target.partition("?")
    path = _path_of(raw) if raw[:1] != "/" and raw.startswith(("http://", "https://")) else raw
    return raw, unquote(path, "latin-1") if "%" in path else path, query


def remove_header(environ: Environ, key: str) -> str | None:
    """Takes the header with this WSGI name out of the request, and returns its value."""
    value: str | None = environ.pop(key, None)
    if value is not None:
        lines = environ["fissile.header_lines"]
        lines[:] = [line for line in lines if _key_for(line.partition(":")[0]) != key]
    return value


def header_pairs(lines: list[str], size: int | None = None) -> list[tuple[bytes, bytes]]:
    """The headers as they were sent, repeats and underscores included, with lowercase names."""
    return list(map(_cached_pair if size and size <= MAX_CACHED_HEAD_BYTES else _pair, lines))


def _pair(line: str) -> tuple[bytes, bytes]:
    name, _, value = line.encode("latin-1").partition(b":")
    return name.lower(), value.strip(b" \t")


def _variable(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon:
        raise Refusal(400, "A header line has no colon.")
    return _key_for(name), value.strip(" \t")


# Most lines of a request were in an earlier one, and looking one up costs a fifth of parsing it.
_cached_pair = lru_cache(maxsize=256)(_pair)
_cached_variable = lru_cache(maxsize=256)(_variable)


def _join_repeats(lines: list[str]) -> dict[str, str]:
    joined: dict[str, str] = {}
    for key, value in map(_variable, lines):
        if key in joined:
            value = joined[key] + ("; " if key == "HTTP_COOKIE" else ",") + value
        joined[key] = value
    return joined


def _host(address: Address) -> str:
    """A socket of both families gives an IPv4 address as `::ffff:192.0.2.1`."""
    host = address[0]
    return host.removeprefix("::ffff:") if "." in host else host


def _path_of(url: str) -> str:
    try:
        return urlsplit(url).path or "/"
    except ValueError:
        raise Refusal(400, "The request target is not a URL.") from None


@lru_cache(maxsize=256)
def _key_for(name: str) -> str:
    if not HEADER_NAME.fullmatch(name):
        raise Refusal(400, "A header name is malformed.")
    name = name.upper()
    # WSGI spells `X_Forwarded_For` like `X-Forwarded-For`, so the first could forge the second.
    # Path parameters may hold underscores, and only the router can send those.
    if "_" in name and not name.startswith("X-FISSION-PARAMS-"):
        return _DROPPED
    key = name.replace("-", "_")
    return key if key in ("CONTENT_LENGTH", "CONTENT_TYPE") else f"HTTP_{key}"
