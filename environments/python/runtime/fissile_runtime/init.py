"""A process in front of the instance, which reaps the orphans that come to it.

An instance cannot do that itself: it cannot tell an orphan from a child whose exit status the
function has yet to ask for.
"""

import _signal  # type: ignore[import-not-found]
import os
import signal
from typing import NoReturn

from . import confinement

#: An init cannot die of a signal in its own namespace, so it adds the number to this, as shells do.
SIGNALLED = 128

_AWAITED = frozenset(
    (
        signal.SIGCHLD,
        signal.SIGHUP,
        signal.SIGINT,
        signal.SIGQUIT,
        signal.SIGTERM,
        signal.SIGUSR1,
        signal.SIGUSR2,
    )
)


def start_if_needed() -> None:
    """For a runtime that has just been started. A parent's children each `start` their own."""
    if not os.environ.get("FISSILE_FORK_FD") and (os.getpid() == 1 or confinement.keeps_orphans()):
        start(int(listener) if (listener := os.environ.get("FISSILE_LISTEN_FD")) else None)


def start(listener: int | None) -> None:
    """Returns in a new process. `listener` is the socket that the executor has handed over."""
    mask = _signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    if instance := os.fork():
        if listener is not None:
            os.close(listener)
        # The executor sends SIGTERM to the process group, and a kubelet only to this process.
        _supervise(instance, group_is_stopped=listener is not None)
    confinement.end_with_parent()
    _signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _supervise(instance: int, group_is_stopped: bool) -> NoReturn:
    if signal.SIGTERM in _signal.sigpending():  # It may have come before the fork.
        os.kill(instance, signal.SIGTERM)
    while True:
        number = _signal.sigwait(_AWAITED)
        if number == signal.SIGCHLD:
            _reap(instance)
        elif not (number == signal.SIGTERM and group_is_stopped):
            os.kill(instance, number)


def _reap(instance: int) -> None:
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == instance:
            code = os.waitstatus_to_exitcode(ended[1])
            os._exit(code if code >= 0 else SIGNALLED - code)


def instance_status(status: int) -> int:
    """The wait status of an instance, from that of its init."""
    number = os.waitstatus_to_exitcode(status) - SIGNALLED
    return number if 0 < number < signal.SIGRTMIN else status
