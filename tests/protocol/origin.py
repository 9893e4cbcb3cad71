"""The function's side of an exchange, which the test plays on sockets that are handed over."""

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

from tests.protocol.wire import OK, PATIENCE, CutShortError, Message, Wire


class Upstream(Wire):
    """A connection from the router to the instance with this process id and port."""

    def __init__(self, descriptor: int, pid: int, port: int) -> None:
        super().__init__(socket.socket(fileno=descriptor))
        self.pid, self.port = pid, port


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

    def _accept(self) -> None:
        port, extras, *_ = self._inbox.recvmsg(64, 256)
        numbers = {kind: struct.unpack_from("i", data)[0] for _, kind, data in extras}
        descriptor, pid = numbers[socket.SCM_RIGHTS], numbers[socket.SCM_CREDENTIALS]
        self._all.append(Upstream(descriptor, pid, int(port)))
        self.idle.append(self._all[-1])

    def poll(self, within: float) -> Call | None:
        """The next request to any of the site's functions."""
        deadline = time.monotonic() + within
        while ready := select.select(
            [self._inbox, *self.idle], [], [], max(0, deadline - time.monotonic())
        )[0]:
            if (wire := ready[0]) is self._inbox:
                self._accept()
                continue
            self.idle.remove(wire)
            if wire.fill():
                return Call(self, wire)
            wire.close()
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
        while select.select([self._inbox], [], [], 0)[0]:
            self._accept()
        for wire in self._all:
            wire.close()
        self._all.clear()
        self.idle.clear()

    def close(self) -> None:
        self.hang_up()
        self._inbox.close()
        shutil.rmtree(self._folder)
