"""The function's side of an exchange, which the test plays on sockets that are handed over."""

import queue
import select
import shutil
import socket
import struct
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.protocol.http2_server import PREFACE, Http2Server
from tests.protocol.wire import OK, PATIENCE, CutShortError, Message, Wire

MAX_STREAMS = 100


class Upstream(Wire):
    """A connection from the router to the instance with this process id and port.

    With a `server`, it is one stream of that HTTP/2 connection.
    """

    def __init__(
        self, connection: socket.socket, pid: int, port: int, server: Http2Server | None = None
    ) -> None:
        super().__init__(connection)
        self.pid, self.port, self.server = pid, port, server


class Call:
    """A request of which the origin has read the head."""

    def __init__(self, origin: "Origin", wire: Upstream) -> None:
        self._origin = origin
        self.wire = wire
        self.request = wire.read_head()

    def read(self) -> Message:
        return self.wire.read_body(self.request)

    def check_cut_short(self) -> None:
        """The body must end before it is complete. Like any server, the origin then closes."""
        with pytest.raises(CutShortError):
            self.read()
        self.wire.close()

    def finish(self, data: bytes = OK) -> None:
        """Sends the rest of the answer, and waits on this connection for another request."""
        self._origin.idle.append(self.wire)
        if data:
            self.wire.send(data)

    def answer(self, data: bytes = OK) -> Message:
        """Reads the body, answers, and returns the whole request."""
        self.read()
        self.finish(data)
        return self.request


class Origin:
    def __init__(self) -> None:
        # A socket's path has room for about 100 bytes, which pytest's folders can exceed.
        self._folder = tempfile.mkdtemp(prefix="origin")
        self.path = f"{self._folder}/socket"
        self._inbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        # The kernel then names each sender. An instance knows only its number in its own namespace.
        self._inbox.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._inbox.bind(self.path)
        self._all: list[Upstream] = []
        self.idle: list[Upstream] = []
        # What HTTP/2 connections announce and enforce, until the test ends.
        self.max_streams = MAX_STREAMS
        self._servers: list[Http2Server] = []
        # Each stream that a server's thread queues comes with a byte that wakes `poll`.
        self._streams: queue.SimpleQueue[Upstream] = queue.SimpleQueue()
        self._wakeups, self._waker = socket.socketpair()

    def _accept(self) -> None:
        port, extras, *_ = self._inbox.recvmsg(64, 256)
        numbers = {kind: struct.unpack_from("i", data)[0] for _, kind, data in extras}
        descriptor, pid = numbers[socket.SCM_RIGHTS], numbers[socket.SCM_CREDENTIALS]
        self._adopt(Upstream(socket.socket(fileno=descriptor), pid, int(port)))

    def _accept_stream(self) -> None:
        self._wakeups.recv(1)
        self._adopt(self._streams.get())

    def _adopt(self, wire: Upstream) -> None:
        self._all.append(wire)
        self.idle.append(wire)

    def _serve_http2(self, wire: Upstream) -> None:
        def deliver(server: Http2Server, stream: socket.socket) -> None:
            self._streams.put(Upstream(stream, wire.pid, wire.port, server))
            self._waker.send(b"x")

        self._servers.append(Http2Server(wire, self.max_streams, deliver))

    def poll(self, within: float) -> Call | None:
        """The next request to any of the site's functions."""
        deadline = time.monotonic() + within
        while ready := select.select(
            [self._inbox, self._wakeups, *self.idle], [], [], max(0, deadline - time.monotonic())
        )[0]:
            if (wire := ready[0]) is self._inbox:
                self._accept()
                continue
            if wire is self._wakeups:
                self._accept_stream()
                continue
            self.idle.remove(wire)
            if not wire.fill():
                wire.close()
            elif wire.unread.startswith(PREFACE):
                self._serve_http2(wire)
            else:
                return Call(self, wire)
        return None

    def take(self) -> Call:
        call = self.poll(PATIENCE)
        assert call, "no request reached the function"
        return call

    @contextmanager
    def serving(self, handle: Callable[[Call], object] = Call.answer) -> Iterator[list[Message]]:
        """Handles requests in the background, one at a time, and lists them."""
        seen: list[Message] = []
        done = threading.Event()

        def serve() -> None:
            while not done.is_set():
                if call := self.poll(0.005):
                    seen.append(call.request)
                    handle(call)

        with ThreadPoolExecutor(1) as pool:
            server = pool.submit(serve)
            try:
                yield seen
            finally:
                done.set()
            server.result()

    def hang_up(self) -> None:
        """Closes every connection, so that nothing of one test is left for the next."""
        while self._servers:
            self._servers.pop().close()
        while select.select([self._inbox], [], [], 0)[0]:
            self._accept()
        while select.select([self._wakeups], [], [], 0)[0]:
            self._accept_stream()
        for wire in self._all:
            wire.close()
        self._all.clear()
        self.idle.clear()
        self.max_streams = MAX_STREAMS

    def close(self) -> None:
        self.hang_up()
        for each in (self._inbox, self._wakeups, self._waker):
            each.close()
        shutil.rmtree(self._folder)
