"""Writes one response as HTTP/1.1."""

import time
from collections.abc import Callable
from email.utils import formatdate
from functools import lru_cache

from .response import Writer, as_bytes
from .wire import Wire

#: Joining a larger piece to the head costs more than a second write.
MAX_JOINED_BYTES = 256 * 1024


class ResponseWriter(Writer):
    def __init__(self, wire: Wire, method: str, protocol: str, reusable: Callable[[], bool]):
        """`reusable` is asked once, as the head is written, whether to keep the connection."""
        self.keep_alive = False
        self._wire = wire
        self._has_body = method != "HEAD"
        self._may_chunk = protocol == "HTTP/1.1"
        self._reusable = reusable
        self._chunked = False
        self._remaining: int | None = None

    def write(self, data: bytes) -> None:
        if not data:
            return
        data = as_bytes(data)
        head = b"" if self.started else self._start()
        if self._chunked:
            data = b"%x\r\n%b\r\n" % (len(data), data)
        elif self._remaining is not None:
            data = data[: self._remaining]
            self._remaining -= len(data)
        if head and len(data) > MAX_JOINED_BYTES:
            self._wire.send(head)
            head = b""
        self._wire.send(head + data if head else data)

    def finish(self) -> None:
        rest = b"" if self.started else self._start()
        if self._chunked:
            rest += b"0\r\n\r\n"
        if rest:
            self._wire.send(rest)
        if self._remaining:
            self.abort()

    def abort(self) -> None:
        self.keep_alive = False

    def is_upgraded(self) -> bool:
        return self._wire.interrupt is not None

    def _start(self) -> bytes:
        head = self._head()
        parts = [b"HTTP/1.1 %d " % head.status, head.text]
        if not head.has_date:
            parts.append(_date_line(int(time.time())))
        self.keep_alive = self._reusable() and self._may_chunk
        self._remaining = head.length if self._has_body else 0
        if self._remaining is None and self._may_chunk:
            self._chunked = True
            parts.append(b"Transfer-Encoding: chunked\r\n")
        parts.append(b"\r\n" if self.keep_alive else b"Connection: close\r\n\r\n")
        self.started = True
        return b"".join(parts)


@lru_cache(maxsize=1)
def _date_line(now: int) -> bytes:
    return f"Date: {formatdate(now, usegmt=True)}\r\n".encode()
