"""Serves requests from memory, through the same code as those from the network."""

import socket
from functools import partial

from . import event_loop
from .connection import Connection
from .framework import FunctionApp
from .wsgi import Application

_ADDRESS = ("127.0.0.1", 0)


def request(method: str, target: str, body: str = "", *headers: str) -> bytes:
    framing = ("Content-Type: application/json", f"Content-Length: {len(body)}") if body else ()
    lines = (f"{method} {target} HTTP/1.1", "Host: localhost", "Accept: */*", *headers, *framing)
    return "\r\n".join((*lines, "", body)).encode()


def serve(application: Application, *requests: bytes) -> None:
    """Raises unless each is answered with 200. All must fit in a socket's buffer.

    It leaves no event loop behind, so it is only for a process that serves no function yet.
    """
    client, server = socket.socketpair()
    with client:
        client.sendall(b"".join(requests))
        client.shutdown(socket.SHUT_WR)
        Connection(server, _ADDRESS, _ADDRESS, application).serve()
        answers = b"".join(iter(partial(client.recv, 4096), b""))
    event_loop.close()
    if answers.count(b"HTTP/1.1 200 OK\r\n") != len(requests):
        raise RuntimeError("a trial request failed")


def try_out(app: FunctionApp) -> None:
    app.load(None, lambda: lambda *_: {"answered": True})
    serve(app, request("GET", "/"))
