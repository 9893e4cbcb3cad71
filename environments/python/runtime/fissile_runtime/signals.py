"""Keeps the instance's handling of signals from the processes that a function starts."""

import _signal  # type: ignore[import-not-found]
import os
import signal
import threading

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
#: Python ignores these, and `subprocess` restores them for a command.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def forget_inherited() -> None:
    """A server that was started by `nohup` or in the background passes on what it ignores."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals().difference(_IGNORED_BY_PYTHON):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def prepare_exec() -> None:
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)


def keep_from_forks(own_handler: object) -> None:
    """With `own_handler`, a child would survive `terminate()` and stop the instance instead."""
    forking = threading.local()

    # Held back, since Python drops a signal that comes before the child has run its hooks.
    def block() -> None:
        forking.mask = _signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def unblock() -> None:
        _signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def restore_defaults() -> None:
        signal.set_wakeup_fd(-1)
        if signal.getsignal(signal.SIGTERM) is own_handler:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) is own_handler:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore_defaults)
