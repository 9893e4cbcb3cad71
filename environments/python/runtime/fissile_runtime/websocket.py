"""A blocking WebSocket over an upgraded connection, which is the `ws` of `main(ws, clients)`.

A thread reads ahead, so that pings are answered and `closed` is true to life even when the
function only sends.
"""

import contextlib
import queue
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable

from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import LocalProtocolError, RemoteProtocolError

from .request_head import header_pairs
from .wire import RECEIVE_BYTES, Disconnected, Wire
from .wsgi import Environ, Refusal

NORMAL = 1000
GOING_AWAY = 1001
ABNORMAL = 1006
TOO_BIG = 1009
INTERNAL_ERROR = 1011

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
MAX_WAITING_MESSAGES = 16
CLOSE_SECONDS = 1


class WebSocketClosed(ConnectionError):
    """A message was sent on a socket that is closed."""


class WebSocket:
    def __init__(self, environ: Environ, on_change: Callable[[], object] = lambda: None) -> None:
        """`on_change` is called, on any thread, after a message has come or the socket closed."""
        self.environ = environ
        self.closed = False
        #: The code and the reason with which it was closed.
        self.ending = (ABNORMAL, "")
        self._on_change = on_change
        self._wire: Wire = environ["fissile.wire"]
        self._protocol = WSConnection(ConnectionType.SERVER)
        self._sending = threading.Lock()
        self._changed = threading.Condition()
        self._messages: deque[str | bytes] = deque()
        self._partial = bytearray()

        try:
            headers = header_pairs(environ["fissile.header_lines"])
            self._protocol.initiate_upgrade_connection(headers, "/")
        except RemoteProtocolError as error:
            raise Refusal(400, f"The WebSocket handshake is not valid: {error}") from None

    def accept(
        self, subprotocol: str | None = None, headers: Iterable[tuple[bytes, bytes]] = ()
    ) -> None:
        self._send(events.AcceptConnection(subprotocol, extra_headers=list(headers)))
        self._wire.limit_silence(0)
        self._wire.interrupt = self._go_away
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def receive(self, timeout: float | None = None) -> str | bytes | None:
        """The next message, or None once the socket is closed or `timeout` seconds pass."""
        with self._changed:
            self._changed.wait_for(lambda: self._messages or self.closed, timeout)
            self._changed.notify_all()
            return self._messages.popleft() if self._messages else None

    def receive_nowait(self) -> str | bytes | None:
        """Raises `queue.Empty` where `receive` would wait, as functions from Fission expect."""
        with self._changed:
            if not self._messages and not self.closed:
                raise queue.Empty
            return self.receive()

    def send(self, message: str | bytes) -> None:
        if isinstance(message, str):
            self._send(events.TextMessage(message))
        elif isinstance(message, bytes | bytearray):
            self._send(events.BytesMessage(bytearray(message)))
        else:
            raise TypeError(f"A message is str or bytes, not {type(message).__name__}.")

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        self._mark_closed(code, reason)
        with contextlib.suppress(WebSocketClosed):
            # The handler that was just woken may close too, and send first.
            self._send(events.CloseConnection(*self.ending))

    def finish(self) -> None:
        """Closes, and gives the client a moment to agree before the connection ends."""
        self.close()
        self._reader.join(CLOSE_SECONDS)
        with contextlib.suppress(OSError):
            self._wire.socket.shutdown(socket.SHUT_RDWR)

    def _go_away(self) -> None:
        # On a thread, since a client that has stopped reading blocks the sender.
        threading.Thread(target=self.close, args=(GOING_AWAY,), daemon=True).start()

    def _mark_closed(self, code: int = ABNORMAL, reason: str = "") -> None:
        with self._changed:
            if not self.closed:
                self.closed, self.ending = True, (int(code), reason)
            self._changed.notify_all()
        self._on_change()

    def _send(self, event: events.Event) -> None:
        try:
            with self._sending:
                self._wire.send(self._protocol.send(event))
        except (Disconnected, LocalProtocolError):
            raise WebSocketClosed("The WebSocket is closed.") from None

    def _read(self) -> None:
        with contextlib.suppress(ConnectionError, LocalProtocolError):
            while True:
                self._protocol.receive_data(self._wire.read(RECEIVE_BYTES))
                for event in self._protocol.events():
                    if isinstance(event, events.CloseConnection):
                        self._mark_closed(event.code, event.reason or "")
                        self.close(event.code)
                        return
                    if self.closed:
                        continue
                    if isinstance(event, events.Ping):
                        self._send(event.response())
                    elif isinstance(event, events.TextMessage | events.BytesMessage):
                        self._collect(event)
        self._mark_closed()

    def _collect(self, part: events.TextMessage | events.BytesMessage) -> None:
        is_text = isinstance(part.data, str)
        self._partial += part.data.encode() if isinstance(part.data, str) else part.data
        if len(self._partial) > MAX_MESSAGE_BYTES:
            self.close(TOO_BIG, "A message is limited to 16 MiB.")
        elif part.message_finished:
            message = self._partial.decode() if is_text else bytes(self._partial)
            self._partial.clear()
            with self._changed:
                self._changed.wait_for(
                    lambda: len(self._messages) < MAX_WAITING_MESSAGES or self.closed
                )
                self._messages.append(message)
                self._changed.notify_all()
            self._on_change()
