"""Starts each printed line with its request id and level. docs/environments.md has the format.

The streams stay the objects that they were, so what code has kept of them is marked too.
"""

import atexit
import contextlib
import functools
import io
import logging
import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from . import current_call
from .current_call import CallTrace

#: The start of a line waits for its end, so that other calls' lines cannot cut it, up to this.
MAX_HELD_BYTES = 8 * 1024

_NEWLINE = ord("\n")
_LEVELS = ((logging.ERROR, b"error"), (logging.WARNING, b"warn"), (logging.INFO, b"info"))


@dataclass(eq=False)
class _Record:
    #: That of its next line.
    level: bytes
    source: object
    #: A handler passes it on while it handles another, so it may be an earlier call's.
    is_replayed: bool


#: Whose a line is. A named tuple would cost each `print` a microsecond more.
_Author = tuple["_Stream", CallTrace | None, _Record | None]


class _ThisThread(threading.local):
    record: _Record | None = None


_thread = _ThisThread()
# Reentrant, because a signal's handler or a finalizer may print.
_lock = threading.RLock()
_is_installed = False
#: The unfinished lines, and what has not been written of each.
_held: dict[_Author, bytes] = {}
#: Whose line has been written in part. Both streams may be one pipe, so there is only one.
_open: _Author | None = None


def install() -> None:
    global _is_installed
    if _is_installed:
        return
    _is_installed = current_call.is_followed = True
    for name in ("stdout", "stderr"):
        if isinstance(text := getattr(sys, name), io.TextIOWrapper):
            # Text that waited in there would come out during another call.
            text.reconfigure(line_buffering=False, write_through=True)
            stream = _Stream(name, text)
            text.buffer.__dict__.update(write=stream.write, flush=stream.flush)
    handle = logging.Handler.handle

    @functools.wraps(handle)
    def handle_as_one(self: logging.Handler, record: logging.LogRecord) -> Any:
        with one_record(record.levelno or 0, record):
            return handle(self, record)

    logging.Handler.handle = handle_as_one  # type: ignore[method-assign]
    atexit.register(lambda: _end_lines(list(_held)))
    os.register_at_fork(after_in_child=_forget_parent)


def end_call() -> None:
    current_call.end()
    if _held:
        _end_lines([author for author in list(_held) if author[1] and author[1].ended_at])


@contextlib.contextmanager
def one_record(level: int, source: object = None) -> Iterator[None]:
    """What this thread prints meanwhile is one record, at a level of `logging`."""
    outer = _thread.record
    name = next((name for least, name in _LEVELS if level >= least), b"debug")
    is_replayed = outer is not None and (outer.is_replayed or outer.source is not source)
    _thread.record = record = _Record(name, source, is_replayed)
    try:
        yield
    finally:
        _thread.record = outer
        if _held:
            _end_lines([author for author in list(_held) if author[2] is record])


def write_error(text: str) -> None:
    with one_record(logging.ERROR):
        sys.stderr.write(text)


class _Stream:
    """Takes the place of a binary stream's `write` and `flush`."""

    def __init__(self, name: str, text: Any) -> None:
        self._name = name
        self._text, self._buffer = text, text.buffer
        self._write, self._flush = text.buffer.write, text.buffer.flush

    def write(self, data: bytes) -> int:
        added = data if type(data) is bytes else memoryview(data).tobytes()
        if self._buffer.closed:
            raise ValueError("write to closed file")
        author = self._author()
        with _lock:
            text = _held.pop(author, b"") + added
            # The two halves of nearly every `print`.
            if not _open and 0 < len(text) <= MAX_HELD_BYTES:
                if _NEWLINE not in text:
                    _held[author] = text
                    return len(added)
                if text[-1] == _NEWLINE and not author[2] and text.count(_NEWLINE) == 1:
                    call = author[1]
                    self._write(_marked(text, call.request_id(), b"-") if call else text)
                    self._flush()
                    return len(added)
            end = text.rfind(b"\n") + 1
            if len(text) - end > MAX_HELD_BYTES:
                end = len(text)
            if end < len(text) or (not end and author == _open):
                _held[author] = text[end:]
            if end:
                _emit(author, text[:end])
        return len(added)

    def flush(self) -> None:
        if _held:
            author = self._author()
            with _lock:
                if _held.get(author):
                    _emit(author, _held.pop(author))
        self._flush()

    def send(self, data: bytes) -> None:
        self._write(data)
        self._flush()

    def _author(self) -> _Author:
        text = getattr(sys, self._name, None)
        # A function's own wrapper may have gathered the text of many calls.
        if (
            text is not self._text
            and isinstance(text, io.TextIOWrapper)
            and not (text.write_through or text.line_buffering)
            and text.buffer is self._buffer
        ):
            return self, None, None
        record = _thread.record
        call = None if record and record.is_replayed else current_call.printing()
        return self, call, record


def _emit(author: _Author, text: bytes) -> None:
    global _open
    if _open and _open != author:
        _end_lines([_open])
    lines = text.split(b"\n")
    stream, call, record = author
    request_id = call.request_id() if call else b"-"
    is_whole = not lines[-1]
    for index in range(1 if _open else 0, len(lines) - is_whole):
        lines[index] = _marked(lines[index], request_id, record.level if record else b"-")
        if record:
            record.level = b"+"
    _open = None if is_whole else author
    if _open:
        _held.setdefault(author, b"")
    stream.send(b"\n".join(lines))


def _marked(line: bytes, request_id: bytes, level: bytes) -> bytes:
    if request_id == level == b"-":
        return line
    if line.startswith(b'{"') and b'"' not in request_id and b"\\" not in request_id:
        return b'{"fissile":"%b %b",%b' % (request_id, level, line[1:])
    return b"[fissile %b %b] %b" % (request_id, level, line)


def _end_lines(authors: list[_Author]) -> None:
    global _open
    with _lock:
        for author in authors:
            if (rest := _held.pop(author, None)) is not None:
                # A function that has closed the log must not also fail other calls.
                with contextlib.suppress(OSError, ValueError):
                    _emit(author, rest + b"\n")
            if _open == author:
                _open = None


def _forget_parent() -> None:
    global _lock, _open
    _lock, _open = threading.RLock(), None
    _held.clear()
