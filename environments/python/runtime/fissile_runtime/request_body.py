"""A request's body, read from the connection as the function asks for it."""

import io
import re
from typing import TYPE_CHECKING

from .wire import Disconnected, Wire
from .wsgi import Environ, Refusal

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

#: Past this, a new connection is cheaper than reading a body that nobody wants.
MAX_DISCARDED_BYTES = 1024 * 1024
MAX_LINE_BYTES = 8192
MAX_TRAILERS = 100

_CUT_SHORT = "The request body ended early."
_LENGTH = re.compile(r"[0-9]{1,18}")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,15})[ \t]*(;.*)?")


class Body(io.RawIOBase):
    def __init__(self, wire: Wire, length: int | None, awaits_continue: bool) -> None:
        """A `length` of None means a chunked body."""
        self._wire = wire
        self._remaining = length or 0
        self._more_chunks = length is None
        self._after_chunk = False
        self._awaits_continue = awaits_continue
        self._broken = False

    @classmethod
    def of(cls, environ: Environ, wire: Wire) -> "Body | None":
        coding = environ.get("HTTP_TRANSFER_ENCODING")
        length = environ.get("CONTENT_LENGTH")
        if coding is None and length in (None, "0"):
            return None
        awaits_continue = environ.get("HTTP_EXPECT", "").lower() == "100-continue"
        if coding is None:
            if not _LENGTH.fullmatch(str(length)):
                raise Refusal(400, "Content-Length is not a number.")
            return cls(wire, int(str(length)), awaits_continue)
        if length is not None:
            raise Refusal(400, "The request has both Content-Length and Transfer-Encoding.")
        if coding.lower() != "chunked":
            raise Refusal(501, "The only transfer coding supported is chunked.")
        return cls(wire, None, awaits_continue)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer)
        if self._broken:
            raise Refusal(400, _CUT_SHORT)
        try:
            data = self._read(len(target))
        except Disconnected:
            self._broken = True
            raise Refusal(400, _CUT_SHORT) from None
        target[: len(data)] = data
        return len(data)

    def response_begins(self) -> bool:
        """Whether the connection can serve another request after `discard`."""
        awaited, self._awaits_continue = self._awaits_continue, False
        if awaited or self._broken or self._more_chunks:
            return False
        return self._remaining <= MAX_DISCARDED_BYTES

    def discard(self) -> None:
        while self._read(MAX_DISCARDED_BYTES):
            pass

    def _read(self, limit: int) -> bytes:
        if self._awaits_continue:
            self._awaits_continue = False
            self._wire.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        if not self._remaining and self._more_chunks:
            self._start_chunk()
        if not self._remaining or not limit:
            return b""
        data = self._wire.read(min(limit, self._remaining))
        self._remaining -= len(data)
        return data

    def _start_chunk(self) -> None:
        if self._after_chunk and self._line():
            raise self._malformed()
        size = _CHUNK_SIZE.fullmatch(self._line())
        if size is None:
            raise self._malformed()
        self._after_chunk = True
        self._remaining = int(size[1], 16)
        if not self._remaining:
            if all(self._line() for _ in range(MAX_TRAILERS)):
                raise self._malformed()
            self._more_chunks = False

    def _line(self) -> bytes:
        line = self._wire.read_until(b"\r\n", MAX_LINE_BYTES)
        if line is None:
            raise self._malformed()
        return line

    def _malformed(self) -> Refusal:
        self._broken = True
        return Refusal(400, "The chunked request body is malformed.")
