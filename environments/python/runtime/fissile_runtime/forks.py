"""Ends a function's forked child when it comes back into the runtime.

It shares the instance's sockets, so it would answer its parent's call and take others.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

is_child = False


def watch() -> None:
    """Every fork from now on is a function's."""
    os.register_at_fork(after_in_child=_mark)


def _mark() -> None:
    global is_child
    is_child = True


def ending_children(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that is called on a thread which is not the runtime's."""

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        finally:
            if is_child:
                leave()

    return call


def leave(error: BaseException | None = None) -> NoReturn:
    """Exits as a script would that ended with `error`, or with the exception being handled."""
    error, status = error or sys.exc_info()[1], 1
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
    finally:
        exit_now(status)


def exit_now(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)
