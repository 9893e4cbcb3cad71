"""The origin's end of an HTTP/2 connection.

Each stream is relayed to a socket of its own as HTTP/1 text, so that one test plays either kind of
back end. A reset closes that socket, and closing it in mid-response resets the stream. Windows are
opened only as the test reads, so a test that stops reading holds the router back.
"""

import queue
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import StreamClosedError
from h2.settings import SettingCodes, Settings

from tests.protocol.http2 import GOAWAY, encoded
from tests.protocol.wire import (
    CHUNKED,
    PATIENCE,
    CutShortError,
    Fields,
    Message,
    Wire,
    chunk,
    chunks,
    head,
)

PREFACE = b"PRI * HTTP/2.0\r\n"


def _lines(fields: Fields) -> list[str]:
    return [f"{name}: {value}" for name, value in fields]


class _Stream:
    def __init__(self, event: events.RequestReceived, relay: socket.socket) -> None:
        self.id, self.wire = event.stream_id, Wire(relay)
        self.pseudo = {name: value for name, value in event.headers if name.startswith(":")}
        self.headers = [field for field in event.headers if field[0] not in self.pseudo]
        self.is_chunked = not (event.stream_ended or "content-length" in dict(self.headers))
        self.trailers: Fields = []
        # Text for the test, with how much of the window it frees. `None` ends it.
        self.pending: queue.SimpleQueue[tuple[bytes, int] | None] = queue.SimpleQueue()
        self.open_ends = {"request", "response"}

    def head(self) -> bytes:
        authority = self.pseudo[":authority"]
        fields = [field for field in self.headers if field != ("host", authority)]
        line = f"{self.pseudo[':method']} {self.pseudo[':path']} HTTP/2"
        return head(line, f"Host: {authority}", *_lines(fields), *[CHUNKED] * self.is_chunked)

    def abort(self) -> None:
        self.pending.put(None)
        with suppress(OSError):
            self.wire.socket.shutdown(socket.SHUT_RDWR)


class Http2Server:
    """`deliver` is given the test's socket for each stream, on another thread."""

    def __init__(
        self, wire: Wire, max_streams: int, deliver: Callable[["Http2Server", socket.socket], None]
    ) -> None:
        self._wire, self._max_streams, self._deliver = wire, max_streams, deliver
        self._changed = threading.Condition()
        self._streams: dict[int, _Stream] = {}
        self._last_accepted = 0
        self._failure: Exception | None = None
        # Set it, and the next request is met by a GOAWAY that excludes it.
        self.leaves_at_next_request = False
        self.has_left = False
        config = H2Configuration(
            client_side=False, header_encoding="latin-1", normalize_inbound_headers=False
        )
        self._h2 = H2Connection(config)
        self._h2.local_settings = Settings(
            False, {SettingCodes.MAX_CONCURRENT_STREAMS: max_streams}
        )
        self._h2.initiate_connection()
        # The library would end the connection at a surplus stream, where servers refuse the stream.
        self._h2.local_settings = Settings(False)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @contextmanager
    def _sending(self) -> Iterator[H2Connection]:
        with self._changed:
            yield self._h2
            if data := self._h2.data_to_send():
                self._wire.send(data)

    def go_away(self) -> None:
        """Streams that have been accepted go on. The library's own GOAWAY would end them."""
        with self._sending() as h2:
            frame = struct.pack("!xHBxIII", 8, GOAWAY, 0, self._last_accepted, ErrorCodes.NO_ERROR)
            self._wire.send(h2.data_to_send() + frame)
            self.has_left = True

    def is_idle(self) -> bool:
        with self._changed:
            return not self._streams

    def close(self) -> None:
        """Returns once the router has closed too, so that it sends no further request here."""
        with suppress(OSError):
            self._wire.half_close()
        self._reader.join(PATIENCE)
        assert self._failure is None, f"the router broke HTTP/2: {self._failure!r}"

    def _read(self) -> None:
        self._wire.socket.settimeout(None)
        try:
            while self._wire.unread or self._wire.fill():
                # After a failed write, the router's close is still awaited.
                with suppress(OSError), self._sending() as h2:
                    for event in h2.receive_data(self._wire.read(len(self._wire.unread))):
                        self._note(event)
                    self._changed.notify_all()
        except OSError:
            pass
        except Exception as error:
            self._failure = error
        with self._changed:
            while self._streams:
                self._streams.popitem()[1].abort()
            self._changed.notify_all()

    def _note(self, event: events.Event) -> None:
        stream = self._streams.get(getattr(event, "stream_id", 0))
        match event:
            case events.RequestReceived():
                self._open(event)
            case events.DataReceived() if stream:
                text = chunk(event.data) if stream.is_chunked and event.data else event.data
                stream.pending.put((text, event.flow_controlled_length))
            case events.DataReceived():
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            case events.TrailersReceived() if stream:
                stream.trailers = list(event.headers)
            case events.StreamEnded() if stream:
                if stream.is_chunked:
                    stream.pending.put((chunks(trailers=_lines(stream.trailers)), 0))
                stream.pending.put(None)
                self._end(stream, "request")
            case events.StreamReset() if stream:
                self._streams.pop(stream.id).abort()

    def _open(self, event: events.RequestReceived) -> None:
        if self.leaves_at_next_request and not self.has_left:
            self.go_away()
        if self.has_left:
            return
        if len(self._streams) >= self._max_streams:
            with suppress(StreamClosedError):
                self._h2.reset_stream(event.stream_id, ErrorCodes.REFUSED_STREAM)
            return
        ours, theirs = socket.socketpair()
        stream = self._streams[event.stream_id] = _Stream(event, ours)
        self._last_accepted = stream.id
        stream.pending.put((stream.head(), 0))
        self._deliver(self, theirs)
        threading.Thread(target=self._relay, args=(stream,), daemon=True).start()

    def _end(self, stream: _Stream, end: str) -> None:
        stream.open_ends.discard(end)
        if not stream.open_ends:
            self._streams.pop(stream.id, None)

    def _relay(self, stream: _Stream) -> None:
        upward = threading.Thread(target=self._relay_request, args=(stream,), daemon=True)
        upward.start()
        try:
            self._relay_response(stream)
        except (CutShortError, OSError, StreamClosedError):
            with suppress(OSError, StreamClosedError), self._sending() as h2:
                if self._streams.pop(stream.id, None):
                    h2.reset_stream(stream.id, ErrorCodes.INTERNAL_ERROR)
            stream.abort()
        upward.join()
        stream.wire.close()

    def _relay_request(self, stream: _Stream) -> None:
        for text, size in iter(stream.pending.get, None):
            with suppress(OSError):
                stream.wire.send(text)
            with suppress(OSError), self._sending() as h2:
                h2.acknowledge_received_data(size, stream.id)

    def _relay_response(self, stream: _Stream) -> None:
        """With both a length and chunks, the text stands for a stated length and trailers."""
        while (message := stream.wire.read_any_head()).status < 200:
            self._send_head(stream, message, end=False)
        is_empty = message.header("Content-Length") == "0" or message.status in (204, 304)
        is_empty |= stream.pseudo[":method"] == "HEAD"
        self._send_head(stream, message, end=is_empty)
        if is_empty:
            return
        for piece in stream.wire.pieces(message):
            self._send_data(stream, memoryview(piece))
        with self._sending() as h2:
            self._check_open(stream)
            if message.trailers:
                h2.send_headers(stream.id, encoded(message.trailers), end_stream=True)
            else:
                h2.end_stream(stream.id)
            self._end(stream, "response")

    def _check_open(self, stream: _Stream) -> None:
        if stream.id not in self._streams:
            raise CutShortError("the stream has ended")

    def _send_head(self, stream: _Stream, message: Message, end: bool) -> None:
        """The library leaves out the headers that belong to HTTP/1."""
        with self._sending() as h2:
            self._check_open(stream)
            fields = [(":status", str(message.status)), *message.headers]
            h2.send_headers(stream.id, encoded(fields), end_stream=end)
            if end:
                self._end(stream, "response")

    def _send_data(self, stream: _Stream, rest: memoryview) -> None:
        while rest:
            with self._sending() as h2:
                self._changed.wait_for(
                    lambda: (
                        stream.id not in self._streams
                        or h2.local_flow_control_window(stream.id) > 0
                    )
                )
                self._check_open(stream)
                size = min(h2.local_flow_control_window(stream.id), h2.max_outbound_frame_size)
                h2.send_data(stream.id, bytes(rest[:size]))
                rest = rest[size:]
