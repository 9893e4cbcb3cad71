"""HTTP/1 on a raw socket: builders for what is sent, and a strict reader of what is received."""

import re
import select
import socket
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

PATIENCE = 15
HOST = "example.test"

Fields = list[tuple[str, str]]


def head(*lines: str) -> bytes:
    return "".join(f"{line}\r\n" for line in (*lines, "")).encode("latin-1")


def _with_body(lines: list[str], body: bytes | None) -> bytes:
    return head(*lines) if body is None else head(*lines, f"Content-Length: {len(body)}") + body


def request(line: str, *headers: str, body: bytes | None = None, host: str = HOST) -> bytes:
    """`line` is a method and a target. With a `body`, its length is stated."""
    return _with_body([f"{line} HTTP/1.1", f"Host: {host}", *headers], body)


def response(status: str, *headers: str, body: bytes | None = None) -> bytes:
    return _with_body([f"HTTP/1.1 {status}", *headers], body)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def chunks(*pieces: bytes, trailers: Sequence[str] = ()) -> bytes:
    """A whole chunked body."""
    return b"".join(map(chunk, pieces)) + head("0", *trailers)


CHUNKED = "Transfer-Encoding: chunked"
# So much of a body must come before its request gets a slot.
LONG_START = b"x" * 64 * 1024
OK = response("200 OK", body=b"ok")


class CutShortError(Exception):
    """The peer closed or reset before the end of a message."""


@dataclass
class Message:
    line: str
    headers: Fields
    body: bytes = b""
    trailers: Fields = field(default_factory=list)
    interim: list["Message"] = field(default_factory=list)

    @property
    def method(self) -> str:
        return self.line.split(" ")[0]

    @property
    def target(self) -> str:
        return self.line.split(" ")[1]

    @property
    def status(self) -> int:
        return int(self.line.split(" ")[1])

    def values(self, name: str) -> list[str]:
        return [value for key, value in self.headers if key.lower() == name.lower()]

    def header(self, name: str) -> str | None:
        """All lines of that name as one value."""
        return ", ".join(values) if (values := self.values(name)) else None


class Wire:
    """One end of a connection."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(PATIENCE)
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self.unread = bytearray()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def close(self) -> None:
        self.socket.close()

    def reset(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def half_close(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    def is_readable(self, within: float = 0) -> bool:
        return bool(self.unread or select.select([self], [], [], within)[0])

    def fill(self) -> bool:
        """Reads once. False if the peer has closed."""
        try:
            data = self.socket.recv(1 << 18)
        except ConnectionResetError:
            return False
        self.unread += data
        return bool(data)

    def read(self, count: int) -> bytes:
        while len(self.unread) < count:
            if not self.fill():
                raise CutShortError(f"{len(self.unread)} of {count} bytes")
        data = bytes(self.unread[:count])
        del self.unread[:count]
        return data

    def read_to_close(self) -> bytes:
        while self.fill():
            pass
        return self.read(len(self.unread))

    def _line(self) -> str:
        while (end := self.unread.find(b"\r\n")) < 0:
            if not self.fill():
                raise CutShortError(f"closed after {bytes(self.unread[:200])!r}")
        line = self.read(end + 2)[:-2].decode("latin-1")
        assert not re.search("[\r\n\0]", line), line
        return line

    def _fields(self) -> Fields:
        pairs = (line.split(":", 1) for line in iter(self._line, ""))
        return [(name, value.strip(" \t")) for name, value in pairs]

    def read_any_head(self) -> Message:
        """Without a check of its framing."""
        return Message(self._line(), self._fields())

    def read_head(self) -> Message:
        message = self.read_any_head()
        framing = message.values("Content-Length") + message.values("Transfer-Encoding")
        assert len(framing) <= 1, f"framed more than once: {message}"
        return message

    def pieces(self, message: Message) -> Iterator[bytes]:
        """A message's body, as it arrives."""
        if message.header("Transfer-Encoding") == "chunked":
            while size := int(self._line().split(";")[0], 16):
                yield from self._counted(size)
                assert self.read(2) == b"\r\n"
            message.trailers = self._fields()
        elif length := message.header("Content-Length"):
            yield from self._counted(int(length))
        elif message.line.startswith("HTTP/"):
            while self.unread or self.fill():
                yield self.read(len(self.unread))

    def _counted(self, left: int) -> Iterator[bytes]:
        while left:
            if not (self.unread or self.fill()):
                raise CutShortError(f"{left} bytes are missing")
            piece = self.read(min(left, len(self.unread)))
            left -= len(piece)
            yield piece

    def read_body(self, message: Message) -> Message:
        message.body = b"".join(self.pieces(message))
        return message

    def response(self, method: str = "GET") -> Message:
        """The next final response, with the interim ones before it."""
        interim = []
        while (message := self.read_head()).status < 200 and message.status != 101:
            interim.append(message)
        assert re.match(r"HTTP/1\.[01] \d{3} ", message.line), message.line
        message.interim = interim
        bodiless = method == "HEAD" or message.status in (101, 204, 304)
        return message if bodiless else self.read_body(message)

    def ask(self, data: bytes) -> Message:
        self.send(data)
        return self.response(data.split(b" ", 1)[0].decode("latin-1"))


class Http10(Wire):
    """An HTTP/1.0 client that is given its one request as HTTP/1.1, so that tables serve both."""

    _has_begun = False

    def send(self, data: bytes) -> None:
        if not self._has_begun:
            data, self._has_begun = data.replace(b" HTTP/1.1\r\n", b" HTTP/1.0\r\n", 1), True
        super().send(data)

    def read_head(self) -> Message:
        message = super().read_head()
        assert message.status >= 200, f"HTTP/1.0 has no interim responses: {message}"
        assert not message.values("Transfer-Encoding"), f"HTTP/1.0 has no chunks: {message}"
        return message


def refuses(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def take(pieces: Iterator[bytes], count: int) -> bytes:
    """The next `count` bytes of a body that has not ended, however they are cut."""
    data = b""
    while len(data) < count:
        data += next(pieces)
    return data
