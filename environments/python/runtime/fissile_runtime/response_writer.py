"""Writes one WSGI response as HTTP/1.1: the head leaves with the first piece of the body."""

import time
from collections.abc import Callable
from email.utils import formatdate
from functools import lru_cache

from .wire import Wire
from .wsgi import Headers

#: Joining a larger piece to the head costs more than a second write.
MAX_JOINED_BYTES = 256 * 1024

_FRAMING_HEADERS = frozenset(("connection", "keep-alive", "transfer-encoding"))


class ResponseWriter:
    def __init__(self, wire: Wire, method: str, protocol: str, reusable: Callable[[], bool]):
        """`reusable` is asked once, as the head is written, whether to keep the connection."""
        self.started = False
        self.keep_alive = False
        self._wire = wire
        self._has_body = method != "HEAD"
        self._may_chunk = protocol == "HTTP/1.1"
        self._reusable = reusable
        self._status = ""
        self._headers: Headers = []
        self._chunked = False
        self._remaining: int | None = None

    def start_response(
        self, status: str, headers: Headers, _exc_info: object = None
    ) -> Callable[[bytes], None]:
        self._status = status
        self._headers = headers
        return self.write

    def write(self, data: bytes) -> None:
        if not data:
            return
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"A response is made of str or bytes, not {type(data).__name__}.")
        head = b"" if self.started else self._head()
        if not self._has_body:
            data = b""
        elif self._chunked:
            data = b"%x\r\n%b\r\n" % (len(data), data)
        elif self._remaining is not None:
            data = data[: self._remaining]
            self._remaining -= len(data)
        if head and len(data) > MAX_JOINED_BYTES:
            self._wire.send(head)
            head = b""
        self._wire.send(head + data if head else data)

    def finish(self) -> None:
        rest = b"" if self.started else self._head()
        if self._has_body and self._chunked:
            rest += b"0\r\n\r\n"
        if rest:
            self._wire.send(rest)
        if self._has_body and self._remaining:
            # Only closing tells the client that the promised bytes will not come.
            self.keep_alive = False

    def _head(self) -> bytes:
        lines = [f"HTTP/1.1 {self._status}"]
        length = None
        dated = False
        for name, value in self._headers:
            lowered = name.lower()
            if lowered == "content-length":
                length = int(value)
            elif lowered not in _FRAMING_HEADERS:
                dated = dated or lowered == "date"
                lines.append(f"{name}: {value}")
        if not dated:
            lines.append(_date_line(int(time.time())))
        text = "".join(lines)
        if "\r" in text or "\n" in text:
            raise ValueError("The response's status or headers hold a line break.")
        if length is not None and length < 0:
            raise ValueError("The response's Content-Length is negative.")

        self.keep_alive = self._reusable() and self._may_chunk
        if self._status.startswith(("1", "204", "304")):
            self._has_body = False
        elif length is not None:
            self._remaining = length
            lines.append(f"Content-Length: {length}")
        elif self._has_body and self._may_chunk:
            self._chunked = True
            lines.append("Transfer-Encoding: chunked")
        if not self.keep_alive:
            lines.append("Connection: close")
        lines.append("\r\n")
        self.started = True
        try:
            return "\r\n".join(lines).encode("latin-1")
        except UnicodeEncodeError:
            return "\r\n".join(lines).encode(errors="replace")


@lru_cache(maxsize=1)
def _date_line(now: int) -> str:
    return f"Date: {formatdate(now, usegmt=True)}"
