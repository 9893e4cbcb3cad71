"""Turns what the router says of a request into what WSGI and ASGI say of it."""

from functools import lru_cache
from urllib.parse import unquote

from .wsgi import Environ

_DEFAULT_PORTS = {"http": "80", "https": "443"}


def add_to_environ(environ: Environ) -> None:
    if (protocol := environ.get("HTTP_X_FORWARDED_PROTO", "http")) != "http":
        environ["wsgi.url_scheme"] = scheme(protocol)
    if prefix := environ.get("HTTP_X_FORWARDED_PREFIX"):
        environ["SCRIPT_NAME"] = _script_name(prefix)


@lru_cache(maxsize=16)
def scheme(protocols: str) -> str:
    """Of a list from several proxies, the first is the client's."""
    return "https" if protocols.partition(",")[0].strip().lower() in ("https", "wss") else "http"


@lru_cache(maxsize=64)
def root_path(prefix: bytes) -> str:
    return _script_name(prefix.decode("latin-1")).encode("latin-1").decode(errors="replace")


def client(real_ip: str, hops: str) -> str:
    """The router vouches for `X-Real-Ip` and for the last hop. A client may have made up others."""
    return real_ip or hops.rpartition(",")[2].strip()


@lru_cache(maxsize=64)
def server(host: str, scheme: str) -> tuple[str, str]:
    """The name and the port in a `Host` header."""
    name, colon, port = host.rpartition(":")
    return (name, port) if colon and port.isdecimal() else (host, _DEFAULT_PORTS[scheme])


@lru_cache(maxsize=64)
def _script_name(prefix: str) -> str:
    return unquote(prefix.rstrip("/"), "latin-1")
