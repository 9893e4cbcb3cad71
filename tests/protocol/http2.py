"""An HTTP/2 client that is given its requests as HTTP/1.1 bytes, so that one table serves both."""

import socket
import ssl
from collections import defaultdict
from collections.abc import Callable

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes

from tests.protocol.wire import PATIENCE, CutShortError, Fields, Message

SETTINGS, GOAWAY, WINDOW_UPDATE = 4, 7, 8


def _fields(text: bytes) -> Fields:
    pairs = (line.split(":", 1) for line in text.decode("latin-1").split("\r\n") if line)
    return [(name.lower(), value.strip()) for name, value in pairs]


def encoded(fields: Fields) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode(), value.encode("latin-1")) for name, value in fields]


def _translate(data: bytes, scheme: str) -> tuple[Fields, bytes, Fields]:
    """The headers, the body and the trailers."""
    head, body = data.split(b"\r\n\r\n", 1)
    line, lines = head.split(b"\r\n", 1)
    method, target, _ = line.decode("latin-1").split(" ")
    fields, trailers = _fields(lines), []
    if ("transfer-encoding", "chunked") in fields:
        rest, pieces = body, []
        while size := int(rest[: (end := rest.index(b"\r\n"))], 16):
            pieces.append(rest[end + 2 : end + 2 + size])
            rest = rest[end + size + 4 :]
        body, trailers = b"".join(pieces), _fields(rest[end:])
    pseudo = {":method": method, ":scheme": scheme, ":authority": dict(fields)["host"]}
    ordinary = [pair for pair in fields if pair[0] not in ("host", "transfer-encoding")]
    return [*pseudo.items(), (":path", target), *ordinary], body, trailers


class Http2:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self.h2 = H2Connection(
            H2Configuration(
                header_encoding="latin-1",
                validate_outbound_headers=False,
                normalize_outbound_headers=False,
            )
        )
        # A body grows in place, since a copy for each frame would take minutes for a large one.
        self.messages: dict[int, Message] = defaultdict(lambda: Message("", [], bytearray()))
        self.ended: set[int] = set()
        self.resets: dict[int, int] = {}
        self.goaway: int | None = None
        self._pongs = 0
        self._frames = bytearray()
        self.h2.initiate_connection()
        self._flush()

    def close(self) -> None:
        self.socket.close()

    def _flush(self) -> None:
        if data := self.h2.data_to_send():
            self.socket.sendall(data)

    def wait(self, condition: Callable[[], object]) -> None:
        """Handles frames until `condition` holds."""
        while not condition():
            self._flush()
            if not (data := self.socket.recv(1 << 18)):
                raise CutShortError("the connection closed")
            self._frames += data
            while len(self._frames) >= (size := 9 + int.from_bytes(self._frames[:3], "big")):
                frame = bytes(self._frames[:size])
                del self._frames[:size]
                # The library takes GOAWAY for the end, but open streams may go on after it.
                if frame[3] == GOAWAY:
                    self.goaway = int.from_bytes(frame[13:17], "big")
                    continue
                for event in self.h2.receive_data(frame):
                    self._note(event)

    def _note(self, event: events.Event) -> None:
        match event:
            case events.InformationalResponseReceived(stream_id=stream, headers=[first, *rest]):
                self.messages[stream].interim.append(Message(f"HTTP/2 {first[1]}", rest))
            case events.ResponseReceived(stream_id=stream, headers=[first, *rest]):
                message = self.messages[stream]
                message.line, message.headers = f"HTTP/2 {first[1]}", rest
            case events.DataReceived(stream_id=stream):
                self.messages[stream].body += event.data
                self.h2.acknowledge_received_data(event.flow_controlled_length, stream)
            case events.TrailersReceived(stream_id=stream):
                self.messages[stream].trailers = list(event.headers)
            case events.StreamEnded(stream_id=stream):
                self.messages[stream].body = bytes(self.messages[stream].body)
                self.ended.add(stream)
            case events.StreamReset(stream_id=stream):
                self.resets[stream] = event.error_code
            case events.PingAckReceived():
                self._pongs += 1

    def ping(self) -> None:
        """Returns once the router has read all that was sent before."""
        before = self._pongs
        self.h2.ping(b"protocol")
        self.wait(lambda: self._pongs > before)

    def send(self, data: bytes, end: bool = True) -> int:
        """Opens a stream with this request, and returns its id."""
        scheme = "https" if isinstance(self.socket, ssl.SSLSocket) else "http"
        fields, body, trailers = _translate(data, scheme)
        stream = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream, encoded(fields), end_stream=end and not (body or trailers))
        if body:
            self.send_data(stream, body, end and not trailers)
        if trailers:
            self.h2.send_headers(stream, encoded(trailers), end_stream=True)
        self._flush()
        return stream

    def send_data(self, stream: int, body: bytes, end: bool) -> None:
        """Stops early if the router ends the stream."""
        rest = memoryview(body)
        while rest:
            self.wait(lambda: self._is_over(stream) or self.h2.local_flow_control_window(stream))
            if self._is_over(stream):
                return
            size = min(self.h2.local_flow_control_window(stream), 16384)
            piece, rest = rest[:size], rest[size:]
            self.h2.send_data(stream, bytes(piece), end_stream=end and not rest)
            self._flush()

    def cancel(self, stream: int) -> None:
        self.h2.reset_stream(stream, ErrorCodes.CANCEL)
        self.ping()

    def _is_over(self, stream: int) -> bool:
        return stream in self.ended or stream in self.resets

    def response(self, stream: int) -> Message:
        self.wait(lambda: self._is_over(stream))
        if stream not in self.ended:
            raise CutShortError(f"the stream was reset: {self.resets[stream]!r}")
        return self.messages[stream]

    def ask(self, data: bytes) -> Message:
        return self.response(self.send(data))
