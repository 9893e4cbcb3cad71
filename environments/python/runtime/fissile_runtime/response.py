"""What a response is on either transport: its checked head, and the WSGI call that makes it."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from http import HTTPStatus
from typing import Any, NamedTuple

from . import current_call
from .log_marks import end_call
from .request_head import HEADER_NAME
from .tracebacks import log_failure
from .wire import Disconnected
from .wsgi import Application, Environ, Refusal, plain_text

_FRAMING_HEADERS = frozenset(("connection", "keep-alive", "transfer-encoding"))
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Head(NamedTuple):
    status: int
    #: The reason phrase and the header lines, each with its CRLF.
    text: bytes
    lines: int
    #: What the body must measure: 0 if the status allows none, and None if it is not known.
    length: int | None
    has_date: bool


@lru_cache(maxsize=128)
def encode_head(status: str | int, *headers: tuple[Any, Any]) -> Head:
    """Takes WSGI's status line and strings, or ASGI's number and bytes."""
    if isinstance(status, str):
        number, _, reason = status.partition(" ")
        code = int(number)
    else:
        code = int(status)
        reason = _PHRASES.get(code, "")
    lines, length, has_date = [reason], None, False
    for name, value in headers:
        if isinstance(name, bytes):
            name, value = name.decode("latin-1"), value.decode("latin-1")
        lowered = name.lower()
        if lowered == "content-length":
            length = int(value)
        elif not HEADER_NAME.fullmatch(name):
            raise ValueError(f"The response's header name {name!r} is malformed.")
        elif lowered not in _FRAMING_HEADERS:
            has_date = has_date or lowered == "date"
            lines.append(f"{name}: {value}")
    if _CONTROL_CHARACTER.search("".join(lines)):
        raise ValueError("The response's status or headers hold a line break or control character.")
    if length is not None and length < 0:
        raise ValueError("The response's Content-Length is negative.")
    if code < 200 or code in (204, 304):
        length = 0
    elif length is not None:
        lines.append(f"Content-Length: {length}")
    text = "\r\n".join(lines) + "\r\n"
    try:
        encoded = text.encode("latin-1")
    except UnicodeEncodeError:
        encoded = text.encode(errors="replace")
    return Head(code, encoded, len(lines), length, has_date)


class Writer:
    """Sends one response. The head leaves with the first piece of the body."""

    #: Whether it is too late for another head.
    started = False
    _status: str | int = ""
    _headers: Iterable[tuple[Any, Any]] = ()

    def start_response(
        self, status: str | int, headers: Iterable[tuple[Any, Any]], exc_info: Any = None
    ) -> Callable[[bytes], None]:
        if exc_info and self.started:  # As WSGI asks: an error page cannot follow half a response.
            raise exc_info[1]
        self._status = status
        self._headers = headers
        return self.write

    def write(self, data: bytes) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        raise NotImplementedError

    def abort(self) -> None:
        """Lets the client know that the response is not whole."""
        raise NotImplementedError

    def is_upgraded(self) -> bool:
        return False

    def _head(self) -> Head:
        try:
            return encode_head(self._status, *self._headers)
        except TypeError:  # ASGI allows lists as pairs, and a list cannot be a cache's key.
            return encode_head(self._status, *((name, value) for name, value in self._headers))


def as_bytes(data: object) -> bytes:
    if type(data) is bytes:
        return data
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"A response is made of str or bytes, not {type(data).__name__}.")
    return bytes(data)


@current_call.runs_calls
def respond(application: Application, environ: Environ, writer: Writer) -> None:
    header_lines = environ["fissile.header_lines"]
    if current_call.is_followed:
        current_call.begin(header_lines)
    try:
        pieces = application(environ, writer.start_response)
        try:
            if not writer.is_upgraded():
                for piece in pieces:
                    writer.write(piece)
                writer.finish()
        finally:
            if close := getattr(pieces, "close", None):
                close()
    except Disconnected:
        writer.abort()
    except Refusal as refusal:
        fail(writer, refusal)
    except BaseException as error:  # `sys.exit()` in a function fails only its request.
        log_failure(environ, error)
        fail(writer)
    finally:
        if current_call.current.get():
            end_call()


def fail(writer: Writer, refusal: Refusal | None = None) -> None:
    try:
        if writer.started or writer.is_upgraded():
            writer.abort()
        elif refusal:
            answer_plainly(writer, refusal.status, str(refusal))
        else:
            answer_plainly(writer, 500, "Internal Server Error")
    except Disconnected:
        writer.abort()


def answer_plainly(writer: Writer, status: int, text: str, *headers: tuple[str, str]) -> None:
    for piece in plain_text(writer.start_response, status, text, *headers):
        writer.write(piece)
