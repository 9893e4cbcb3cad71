"""Describes an exception in the user's terms: their frames, under the names they know."""

import contextlib
import linecache
import os
import sys
from traceback import StackSummary, TracebackException

from . import forks
from .log_marks import write_error
from .sources import package_roots
from .wsgi import Environ

_OWN_FILES = (os.path.dirname(__file__) + os.sep, "<frozen importlib")
_CALLERS = (
    "anyio",
    "concurrent",
    "django",
    "fastapi",
    "flask",
    "importlib",
    "starlette",
    "werkzeug",
)


def describe(error: BaseException) -> str:
    if isinstance(error, SyntaxError) and not error.text and error.filename and error.lineno:
        error.text = linecache.getline(error.filename, error.lineno) or None
    report = TracebackException.from_exception(error)
    _trim(report)
    text = "".join(report.format())
    for root in sorted(package_roots, key=len, reverse=True):
        text = text.replace(root + os.sep, "")
    return text


def log_failure(environ: Environ, error: BaseException) -> None:
    if forks.is_child:
        forks.leave(error)
    request = f"{environ['REQUEST_METHOD']} {environ['REQUEST_URI'].partition('?')[0]}"
    # A function that has closed the log must not also end the thread that serves other calls.
    with contextlib.suppress(OSError, ValueError):
        write_error(f"The function failed on {request}\n{describe(error)}")


def _trim(report: TracebackException) -> None:
    frames = [frame for frame in report.stack if not frame.filename.startswith(_OWN_FILES)]
    folders = (getattr(sys.modules.get(name), "__path__", ()) for name in _CALLERS)
    callers = tuple(folder + os.sep for paths in folders for folder in paths)
    while frames and frames[0].filename.startswith(callers):
        del frames[0]
    report.stack = StackSummary.from_list(frames)
    members = getattr(report, "exceptions", None) or ()
    for linked in (report.__cause__, report.__context__, *members):
        if linked is not None:
            _trim(linked)
