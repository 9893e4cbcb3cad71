"""The router's side of `fissile-mux/1`, frame by frame. docs/mux.md has the protocol."""

import http.client
import json
import socket
import struct
from collections import defaultdict, deque
from dataclasses import dataclass, field
from urllib.parse import urlencode

HEADER = struct.Struct("<IIIBBH")
CONSTANTS, CALL, WINDOW, CANCEL, ANSWER, DATA, TRAILERS, RESET, RETURN, BEGIN = range(1, 11)
END = 1
IN_TURN, UNREPEATABLE, ANNOUNCE = 1, 2, 4
FIRST_WINDOW = 256 * 1024
PATIENCE_SECONDS = 60


def connect(address):
    """`address` is a path, or a host and a port."""
    client = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    client.settimeout(PATIENCE_SECONDS)
    client.connect(address)
    return client


def request(address, method, target, body=None, headers=()):
    """One HTTP request: its status, headers and body."""
    connection = http.client.HTTPConnection("localhost")
    with connect(address) as connection.sock:
        connection.request(method, target, body, dict(headers))
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def load(address, key, slots, bearer, **members):
    """Loads a function as the executor does, and returns what the runtime offers."""
    body = json.dumps({"envVersion": 3, "key": key, "slots": slots, "logMarks": True, **members})
    headers = {"Authorization": f"Bearer {bearer}", "Content-Type": "application/json"}
    status, headers, said = request(address, "POST", "/v2/specialize", body, headers)
    assert status == 200, said
    return headers["X-Fissile-Offers"]


def frame(kind, number=0, payload=b"", count=0, flags=0):
    return HEADER.pack(len(payload), number, count, kind, flags, 0) + payload


def lines(headers):
    return "".join(f"{name}: {value}\r\n" for name, value in headers).encode("latin-1")


def call(number, do, flags=0, method="GET", path="/", headers=(), body=None, **query):
    """A CALL of the conformance function."""
    length = [] if body is None else [("Content-Length", len(body))]
    head = f"{method} {path}?{urlencode({'do': do, **query})}\r\n".encode()
    head += lines([("Host", "example.test"), *headers, *length])
    return frame(CALL, number, head + (body or b""), len(head), flags)


def opening(key):
    asked = [("Connection", "Upgrade"), ("Upgrade", "fissile-mux/1"), ("X-Fissile-Mux", key)]
    return b"GET / HTTP/1.1\r\n" + lines([("Host", "localhost"), *asked]) + b"\r\n"


def parse_lines(text):
    *all_lines, rest = text.decode("latin-1").split("\r\n")
    assert rest == "", text
    pairs = (line.split(": ", 1) for line in all_lines)
    return [(name.lower(), value) for name, value in pairs]


@dataclass
class Answer:
    #: The type of the frame that ended the call.
    ending: int = 0
    status: int = 0
    headers: list = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    trailers: list = field(default_factory=list)
    was_announced: bool = False
    window: int = FIRST_WINDOW

    @property
    def json(self):
        assert self.status == 200, self
        return json.loads(self.body)

    def values(self, name):
        return [value for own, value in self.headers if own == name]

    def take(self, kind, flags, status, count, payload):
        if kind == ANSWER and status >= 200:
            assert not self.status, "a second head"
            _reason, _, rest = payload[:count].partition(b"\r\n")
            self.status, self.headers, payload = status, parse_lines(rest), payload[count:]
        elif kind == ANSWER:
            return
        if kind in (ANSWER, DATA):
            assert self.status, "a body before its head"
            self.body += payload
            self.window -= len(payload)
            assert self.window >= 0, "more than the window allows"
            self.ending = kind if flags & END else 0
        elif kind == BEGIN:
            self.was_announced = True
        else:
            assert kind in (TRAILERS, RESET, RETURN), kind
            self.ending, self.trailers = kind, parse_lines(payload)


class Link:
    def __init__(self, address, key, *frames):
        """`frames` go out in the same write as the request that opens it."""
        self.socket = connect(address)
        self._reader = self.socket.makefile("rb")
        self._open, self._ended = defaultdict(Answer), defaultdict(deque)
        self.send(opening(key), *frames)
        status = self._reader.readline()
        assert status.startswith(b"HTTP/1.1 101 "), status
        while self._reader.readline() != b"\r\n":
            pass

    def close(self):
        self._reader.close()
        self.socket.close()

    def send(self, *frames):
        self.socket.sendall(b"".join(frames))

    def read(self):
        """Takes in one frame. False if the link has closed."""
        try:
            header = self._reader.read(HEADER.size)
        except ConnectionResetError:
            return False
        if not header:
            return False
        length, number, count, kind, flags, status = HEADER.unpack(header)
        self._open[number].take(kind, flags, status, count, self._reader.read(length))
        if self._open[number].ending:
            self._ended[number].append(self._open.pop(number))
        return True

    def so_far(self, number):
        return self._ended[number][0] if self._ended[number] else self._open[number]

    def read_until(self, number, holds):
        while not holds(self.so_far(number)):
            assert self.read(), "the link closed"
        return self.so_far(number)

    def grant(self, number, credit):
        self._open[number].window += credit
        self.send(frame(WINDOW, number, count=credit))

    def answer(self, number):
        """Reads until this call has ended, and gives it credit as it goes."""
        while not self._ended[number]:
            if self._open[number].window == 0:
                self.grant(number, FIRST_WINDOW)
            assert self.read(), "the link closed"
        return self._ended[number].popleft()

    def ask(self, *words, **options):
        self.send(call(0, *words, **options))
        return self.answer(0)
