"""One call on a link: its request as it came, and its answer as frames within its window."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import forks
from .frames import (
    ANSWER,
    DATA,
    END,
    FIRST_WINDOW,
    HEADER,
    MAX_HEAD_BYTES,
    MAX_HEAD_LINES,
    RESET,
    signal_frame,
)
from .response import Writer, as_bytes
from .wire import Disconnected

if TYPE_CHECKING:
    from .link import Link

#: A larger body is not copied behind its head, and does not wait for other answers.
MAX_JOINED_BYTES = 16 * 1024

_pack = HEADER.pack


class Call(Writer):
    #: When it began, if its dispatcher times calls.
    began = 0.0

    def __init__(self, link: "Link", number: int, flags: int, head: bytes, body: bytes) -> None:
        self.link = link
        self.number = number
        self.flags = flags
        self.head = head
        self.body = body
        self.started = self.has_begun = self.has_ended = self.is_cancelled = False
        #: Called on any thread when there is more credit, or there will be none.
        self.on_change: Callable[[], object] | None = None
        self._window = FIRST_WINDOW
        self._remaining: int | None = None

    def request(self) -> tuple[str, str, list[str]]:
        """The method, the target and the header lines."""
        lines = self.head.decode("latin-1").split("\r\n")
        method, _, target = lines[0].partition(" ")
        return method, target, lines[1:-1]

    def grant(self, credit: int) -> None:
        self._window += credit
        if self.on_change:
            self.on_change()

    def cancel(self) -> None:
        self.is_cancelled = True
        if self.on_change:
            self.on_change()

    def may_offer(self) -> bool:
        return self._window > 0 or self.is_cancelled

    def offer(self, data: bytes | memoryview, last: bool) -> memoryview | None:
        """Sends as much of the body as the window allows, and returns the rest if there is any."""
        if forks.is_child:
            forks.leave()
        if self.has_ended:
            return None
        if self.is_cancelled:
            raise Disconnected
        kind, status, head = DATA, 0, b""
        if not self.started:
            status, head, lines, length, _ = self._head()
            # The router would close the link, and so fail the other calls on it.
            if not 200 <= status <= 999:
                raise ValueError(f"A response cannot have the status {status}.")
            if len(head) > MAX_HEAD_BYTES or lines > MAX_HEAD_LINES:
                raise ValueError("The response's head is over 64 KiB or 128 lines.")
            kind, self.started = ANSWER, True
            self._remaining = 0 if self.head.startswith(b"HEAD ") else length

        size, remaining, rest = len(data), self._remaining, None
        ends = last
        if remaining is not None:
            ends = size >= remaining
            if size > remaining:
                data, size = data[:remaining], remaining
        link = self.link
        with link.dispatcher.lock:
            if size > self._window or size > FIRST_WINDOW:
                size, view = min(self._window, FIRST_WINDOW), memoryview(data)
                data, rest, ends = view[:size], view[size:], False
            self._window -= size
            if remaining is not None:
                self._remaining = remaining - size
            count = len(head)
            start = _pack(count + size, self.number, count, kind, END if ends else 0, status) + head
            if not link.is_open:
                raise Disconnected
            if size <= MAX_JOINED_BYTES:
                link.output.append(start + data)
            else:
                link.output += (start, data)
            if ends:
                link.dispatcher.end(self)
            if not ends or size > MAX_JOINED_BYTES:
                link.dispatcher.flush(link)
        if last and not ends and rest is None:
            self.abort()  # The body is shorter than its Content-Length.
        return rest

    def write(self, data: bytes) -> None:
        if data and (rest := self.offer(as_bytes(data), False)):
            changed = threading.Event()
            self.on_change = changed.set
            while rest:
                changed.clear()
                if self.may_offer():
                    rest = self.offer(rest, False)
                else:
                    self.link.dispatcher.will_block(self)
                    changed.wait()

    def finish(self) -> None:
        if not self.has_ended:
            self.offer(b"", True)

    def abort(self) -> None:
        if forks.is_child:
            forks.leave()
        link = self.link
        with link.dispatcher.lock:
            if not self.has_ended:
                if link.is_open:
                    link.output.append(signal_frame(RESET, self.number))
                link.dispatcher.end(self)
