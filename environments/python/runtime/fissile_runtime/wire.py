"""A client's socket, with the bytes that were received but not used yet."""

import contextlib
import select
import socket
import struct
import time
from collections.abc import Callable

from . import forks
from .wsgi import Environ

RECEIVE_BYTES = 65536
SILENCE_SECONDS = 300
LINGER_SECONDS = 30


class Disconnected(ConnectionError):
    """The client has gone, or has been silent for too long."""


class Wire:
    def __init__(self, client: socket.socket, environ: Environ) -> None:
        self.socket = client
        #: The variables that all of its requests share.
        self.environ = environ
        self.pending = b""
        #: Set by a protocol that took over from HTTP, and asks it to end.
        self.interrupt: Callable[[], None] | None = None
        if client.gettimeout() is not None:
            client.settimeout(None)
        self.limit_silence(SILENCE_SECONDS)

    def limit_silence(self, seconds: int) -> None:
        """Zero means no limit. The kernel keeps the time: Python's own costs a poll a call."""
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self.socket.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", seconds, 0))

    def fill(self) -> None:
        self.pending += self._receive(RECEIVE_BYTES)

    def read(self, limit: int) -> bytes:
        """Between one and `limit` bytes."""
        if not self.pending:
            return self._receive(min(limit, RECEIVE_BYTES))
        data, self.pending = self.pending[:limit], self.pending[limit:]
        return data

    def read_until(self, marker: bytes, limit: int) -> bytes | None:
        """The bytes before `marker`, or None if there are more than `limit` of them."""
        while (end := self.pending.find(marker)) < 0:
            if len(self.pending) >= limit + len(marker):
                return None
            self.fill()
        if end > limit:
            return None
        data, self.pending = self.pending[:end], self.pending[end + len(marker) :]
        return data

    def send(self, data: bytes) -> None:
        if forks.is_child:
            forks.leave()
        try:
            self.socket.sendall(data)
        except OSError as error:
            raise Disconnected from error

    def detach(self) -> socket.socket:
        """Gives the socket to a new owner, and leaves a closed one here."""
        own = self.socket
        return socket.socket(own.family, socket.SOCK_STREAM, 0, own.detach())

    def is_readable(self) -> bool:
        events = select.poll()
        try:
            events.register(self.socket, select.POLLIN)
        except ValueError:  # Closed by its own thread.
            return False
        return bool(events.poll(0))

    def peek(self, limit: int) -> bytes:
        """What has arrived so far, which stays to be read."""
        try:
            return self.socket.recv(limit, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError:
            return b""

    def has_ended(self) -> bool:
        """Whether the client has closed its side, with nothing left to read."""
        try:
            return not (self.pending or self.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def linger(self) -> None:
        """Discards input until the client closes: a reset could destroy the response."""
        deadline = time.monotonic() + LINGER_SECONDS
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            self.limit_silence(2)
            while time.monotonic() < deadline:
                self._receive(RECEIVE_BYTES)

    def _receive(self, limit: int) -> bytes:
        try:
            data = self.socket.recv(limit)
        except OSError as error:
            raise Disconnected from error
        if not data:
            raise Disconnected
        return data
