"""The ASGI types, and the scope of a request."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from . import forwarding
from .request_head import header_pairs, split_target
from .wsgi import Environ

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
AsgiApplication = Callable[[Message, Receive, Send], Awaitable[None]]


def connection_scope(environ: Environ) -> dict[str, Any]:
    return {
        "type": "http",
        "http_version": environ["SERVER_PROTOCOL"].removeprefix("HTTP/"),
        "scheme": "http",
        "root_path": "",
        "client": (environ["REMOTE_ADDR"], int(environ["REMOTE_PORT"])),
        "server": (environ["SERVER_NAME"], int(environ["SERVER_PORT"])),
    }


def request_scope(environ: Environ) -> Message:
    scope, headers = connection_scope(environ), header_pairs(environ["fissile.header_lines"])
    add_request(scope, environ["REQUEST_METHOD"], environ["REQUEST_URI"], headers)
    return scope


def add_forwarded(scope: Message) -> dict[bytes, bytes]:
    """Sets the scheme and the root path, and gives the headers by name."""
    headers = dict(scope["headers"])
    if (protocol := headers.get(b"x-forwarded-proto", b"http")) != b"http":
        scope["scheme"] = forwarding.scheme(protocol.decode("latin-1"))
    if prefix := headers.get(b"x-forwarded-prefix"):
        scope["root_path"] = forwarding.root_path(prefix)
    return headers


def add_request(
    scope: Message, method: str, target: str, headers: list[tuple[bytes, bytes]]
) -> None:
    raw_path, path, query = split_target(target)
    scope["asgi"] = {"version": "3.0", "spec_version": "2.3"}
    scope["method"] = method
    scope["path"] = path if path.isascii() else path.encode("latin-1").decode(errors="replace")
    scope["raw_path"] = raw_path.encode("latin-1")
    scope["query_string"] = query.encode("latin-1")
    scope["headers"] = headers
    scope["state"] = {}
