"""Serves requests from memory, through the same code as those from the network."""

import socket
from functools import partial

from . import event_loop
from .connection import Connection, Handler
from .framework import FunctionApp
from .request_head import LOOPBACK
from .response import respond


def request(method: str, target: str, body: str = "", *headers: str) -> bytes:
    framing = ("Content-Type: application/json", f"Content-Length: {len(body)}") if body else ()
    lines = (f"{method} {target} HTTP/1.1", "Host: localhost", "Accept: */*", *headers, *framing)
    return "\r\n".join((*lines, "", body)).encode()


def serve(handler: Handler, *requests: bytes) -> None:
    """Raises unless each is answered with 200. All must fit in a socket's buffer."""
    client, server = socket.socketpair()
    with client:
        client.sendall(b"".join(requests))
        client.shutdown(socket.SHUT_WR)
        Connection(server, LOOPBACK, LOOPBACK, handler).serve()
        answers = b"".join(iter(partial(client.recv, 4096), b""))
    if answers.count(b"HTTP/1.1 200 OK\r\n") != len(requests):
        raise RuntimeError("a trial request failed")


def try_out(app: FunctionApp) -> None:
    """It leaves no event loop behind, so it is only for a process that serves no function yet."""
    try:
        app.load(None, lambda: lambda *_: {"answered": True}, overlapping=False)
        serve(partial(respond, app), request("GET", "/"))
    finally:
        event_loop.close()
