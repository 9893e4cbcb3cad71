"""Serves the requests of one connection, in turn."""

import contextlib
import io
import socket
from collections.abc import Callable

from .request_body import Body
from .request_head import MAX_HEAD_BYTES, Address, connection_environ, parse_head
from .response import answer_plainly
from .response_writer import ResponseWriter
from .wire import Disconnected, Wire
from .wsgi import Environ, Refusal

Handler = Callable[[Environ, ResponseWriter], None]


class Connection:
    def __init__(
        self, client: socket.socket, own: Address, peer: Address, handler: Handler
    ) -> None:
        self.wire = Wire(client, connection_environ(own, peer))
        self._handler = handler
        self._busy = False
        self._draining = False

    def serve(self) -> None:
        wire = self.wire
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
        if interrupt := self.wire.interrupt:
            interrupt()

    def has_work(self) -> bool:
        return self.wire.is_readable() or self._busy

    def _exchange(self) -> bool:
        """Serves one request, and tells whether another may follow."""
        wire = self.wire
        environ = {**wire.environ, "fissile.wire": wire}
        try:
            head = wire.read_until(b"\r\n\r\n", MAX_HEAD_BYTES)
            if head is None:
                raise Refusal(431, f"The request head is over {MAX_HEAD_BYTES // 1024} KiB.")
            parse_head(head, environ)
            body = Body.of(environ, wire)
        except Refusal as refusal:
            writer = ResponseWriter(wire, "GET", "HTTP/1.1", lambda: False)
            answer_plainly(writer, refusal.status, str(refusal))
            wire.linger()
            return False

        environ["wsgi.input"] = io.BytesIO() if body is None else io.BufferedReader(body)
        closing = "close" in environ.get("HTTP_CONNECTION", "").lower()

        def reusable() -> bool:
            return (body is None or body.response_begins()) and not (closing or self._draining)

        method, protocol = environ["REQUEST_METHOD"], environ["SERVER_PROTOCOL"]
        writer = ResponseWriter(wire, method, protocol, reusable)
        self._handler(environ, writer)
        if body is not None:
            if writer.keep_alive:
                body.discard()
            else:
                wire.linger()
        return writer.keep_alive
