"""The call on whose behalf code prints.

A context variable follows a call into its tasks and threads. That costs a quick call a twentieth
of its time, so a function that has long been silent does without, until it prints. The calls that
are open at that moment are then found on the stack.
"""

import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from time import monotonic
from types import CodeType, FrameType
from typing import Any, TypeVar

from . import forks

#: What a call leaves running may go on to work for others, as a task that serves a queue does.
LINGER_SECONDS = 1.0
SILENT_CALLS = 1000

_ID_LINE = re.compile(r"x-fission-request-id:[ \t]*([!-~]{1,192})[ \t]*", re.I)

Function = TypeVar("Function", bound=Callable[..., Any])


class CallTrace:
    #: By `monotonic`, or 0 while it runs.
    ended_at = 0.0
    _request_id = b""

    def __init__(self, header_lines: list[str]) -> None:
        self._header_lines = header_lines

    def request_id(self) -> bytes:
        if not self._request_id:
            found = next(filter(None, map(_ID_LINE.fullmatch, self._header_lines)), None)
            self._request_id = found[1].encode() if found else b"-"
        return self._request_id


current: ContextVar[CallTrace | None] = ContextVar("fissile.call", default=None)
#: Whether a call should `begin`.
is_followed = False
_calls = 0
_has_printed = False
_entries: set[CodeType] = set()


def runs_calls(function: Function) -> Function:
    """For a function that is on the stack throughout a call, with its local `header_lines`."""
    _entries.add(function.__code__)
    return function


def begin(header_lines: list[str]) -> None:
    global _calls, is_followed
    current.set(CallTrace(header_lines))
    _calls += 1
    if _calls == SILENT_CALLS and not _has_printed:
        is_followed = False


def end() -> None:
    if call := current.get():
        call.ended_at = monotonic()
        current.set(None)


def printing() -> CallTrace | None:
    """The call that is printing now, unless it may be working for another."""
    global _has_printed, is_followed
    _has_printed, is_followed = _calls > 0, True
    call = current.get() or (_from_stack() if _calls >= SILENT_CALLS else None)
    # A forked child has the context of the call that made it, whichever call it works for.
    if call is None or forks.is_child:
        return None
    return None if call.ended_at and monotonic() - call.ended_at > LINGER_SECONDS else call


def _from_stack() -> CallTrace | None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code not in _entries:
        frame = frame.f_back
    if frame and (header_lines := frame.f_locals.get("header_lines")):
        begin(header_lines)
    return current.get()
