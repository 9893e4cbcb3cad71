"""Serves the requests of one connection, in turn, to a WSGI application."""

import contextlib
import io
import socket
import sys

from .request_body import Body
from .request_head import MAX_HEAD_BYTES, parse_head
from .response_writer import ResponseWriter
from .tracebacks import log_failure
from .wire import Disconnected, Wire
from .wsgi import Application, Environ, Refusal, plain_text

Address = tuple[str, int]


def _host(address: Address) -> str:
    """A socket of both families gives an IPv4 address as `::ffff:192.0.2.1`."""
    host = address[0]
    return host.removeprefix("::ffff:") if "." in host else host


class Connection:
    def __init__(
        self, client: socket.socket, own: Address, peer: Address, application: Application
    ) -> None:
        self._wire = Wire(client)
        self._application = application
        self._busy = False
        self._draining = False
        self._environ: Environ = {
            "SCRIPT_NAME": "",
            "SERVER_NAME": _host(own),
            "SERVER_PORT": str(own[1]),
            "REMOTE_ADDR": _host(peer),
            "REMOTE_PORT": str(peer[1]),
            "wsgi.version": (1, 0),
            "wsgi.url_scheme": "http",
            "wsgi.errors": sys.stderr,
            "wsgi.input_terminated": True,
            "wsgi.multithread": True,
            "wsgi.multiprocess": False,
            "wsgi.run_once": False,
            "fissile.wire": self._wire,
        }

    def serve(self) -> None:
        wire = self._wire
        with wire.socket, contextlib.suppress(Disconnected):
            while True:
                if not wire.pending:
                    self._busy = False
                    wire.fill()
                self._busy = True
                if not self._exchange():
                    break

    def drain(self) -> None:
        """Makes the request in flight the last."""
        self._draining = True
        if interrupt := self._wire.interrupt:
            interrupt()

    def has_work(self) -> bool:
        return self._wire.is_readable() or self._busy

    def _exchange(self) -> bool:
        """Serves one request, and tells whether another may follow."""
        wire = self._wire
        environ = self._environ.copy()
        try:
            head = wire.read_until(b"\r\n\r\n", MAX_HEAD_BYTES)
            if head is None:
                raise Refusal(431, f"The request head is over {MAX_HEAD_BYTES // 1024} KiB.")
            parse_head(head, environ)
            body = Body.of(environ, wire)
        except Refusal as refusal:
            writer = ResponseWriter(wire, "GET", "HTTP/1.1", lambda: False)
            _answer(writer, refusal.status, str(refusal))
            wire.linger()
            return False

        environ["wsgi.input"] = io.BytesIO() if body is None else io.BufferedReader(body)
        closing = "close" in environ.get("HTTP_CONNECTION", "").lower()

        def reusable() -> bool:
            return (body is None or body.response_begins()) and not (closing or self._draining)

        method, protocol = environ["REQUEST_METHOD"], environ["SERVER_PROTOCOL"]
        writer = ResponseWriter(wire, method, protocol, reusable)
        self._respond(environ, writer)
        if body is not None:
            if writer.keep_alive:
                body.discard()
            else:
                wire.linger()
        return writer.keep_alive

    def _respond(self, environ: Environ, writer: ResponseWriter) -> None:
        try:
            pieces = self._application(environ, writer.start_response)
            try:
                if self._wire.interrupt is None:
                    for piece in pieces:
                        writer.write(piece)
                    writer.finish()
            finally:
                if close := getattr(pieces, "close", None):
                    close()
        except Disconnected:
            raise
        except BaseException as error:  # `sys.exit()` in a function fails only its request.
            refusal = error if isinstance(error, Refusal) else None
            if refusal is None:
                log_failure(environ, error)
            if writer.started or self._wire.interrupt:
                writer.keep_alive = False
            elif refusal:
                _answer(writer, refusal.status, str(refusal))
            else:
                _answer(writer, 500, "Internal Server Error")


def _answer(writer: ResponseWriter, status: int, text: str) -> None:
    for piece in plain_text(writer.start_response, status, text):
        writer.write(piece)
