"""Exchanges that stay open. Each is under way once it is made, and `check` takes it further."""

import http.client
import time
import uuid
from contextlib import ExitStack
from urllib.parse import urlsplit

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from ..tools import Failure

PATIENCE = 60
# Together far more than the sockets on the way hold, so a download is really in flight.
BLOCKS, BLOCK_BYTES = 512, 64 * 1024
# What a stream raises when it is cut or wrong.
BROKEN = (OSError, http.client.HTTPException, WebSocketException, Failure)


class _Body:
    def __init__(self, url: str, path: str) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)
        self._connection.request("GET", path)
        self._response = self._connection.getresponse()
        if self._response.status != 200:
            raise Failure(f"{path} gave {self._response.status}")

    def close(self) -> None:
        self._response.close()
        self._connection.close()


class Download(_Body):
    def __init__(self, url: str) -> None:
        super().__init__(url, f"/download?blocks={BLOCKS}&size={BLOCK_BYTES}")

    def check(self) -> None:
        """Reads all of it."""
        for number in range(BLOCKS):
            if self._response.read(BLOCK_BYTES) != bytes([number % 256]) * BLOCK_BYTES:
                raise Failure(f"block {number} of a download is cut or wrong")


class EventStream(_Body):
    def __init__(self, url: str) -> None:
        super().__init__(url, "/events")
        self._next = 0

    def check(self) -> None:
        """Reads on, without a gap, to an event that is made after this call."""
        now, made = time.time(), 0.0
        while made < now:
            event = (self._response.readline() + self._response.readline()).split()
            if event[:2] != [b"data:", b"%d" % self._next]:
                raise Failure(f"an event stream has {event} in place of event {self._next}")
            self._next, made = self._next + 1, float(event[2])


class WebSocket:
    def __init__(self, url: str) -> None:
        address = f"ws://{urlsplit(url).netloc}/echo"
        opening = connect(address, proxy=None, ping_interval=None, open_timeout=PATIENCE)
        self.connection = ExitStack().enter_context(opening)

    def check(self) -> None:
        self.connection.send(message := uuid.uuid4().hex)
        if self.connection.recv(PATIENCE) != message:
            raise Failure("a WebSocket echoed another message")

    def close(self) -> None:
        self.connection.close()


Stream = Download | EventStream | WebSocket
