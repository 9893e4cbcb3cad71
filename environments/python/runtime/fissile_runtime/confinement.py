"""The system calls that give a forked instance its own processes and folders.

The executor has confined the parent, but left it the right to make namespaces and the view of all
instances' folders. A child uses both once, and gives them up before it runs any function. Where
there are no namespaces, it takes on a Landlock ruleset that has only its own folder.
"""

import contextlib
import ctypes
import os
import signal

_CLONE_NEWNS = 0x20000
_CLONE_NEWIPC = 0x8000000
_CLONE_NEWPID = 0x20000000
_MNT_DETACH = 2
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_GET_CHILD_SUBREAPER = 37
_SYS_LANDLOCK_RESTRICT_SELF = 446
_CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)
# Looked up in the parent, so that each child does not pay for it.
_unshare, _setns, _mount, _umount = _libc.unshare, _libc.setns, _libc.mount, _libc.umount2
_prctl, _capset, _syscall = _libc.prctl, _libc.capset, _libc.syscall
_fork = ctypes.PyDLL(None, use_errno=True).fork
_HEADER = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
_NO_CAPABILITIES = (ctypes.c_uint32 * 6)()


def _check(result: int, step: str) -> None:
    if result != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot {step}: {os.strerror(number)}")


def fork() -> int:
    """As `os.fork`, for a process with one thread, whose child calls `os.fork` before it does much.

    Python's hooks run only then, since the pages that they write would stay with each init.
    """
    pid: int = _fork()
    _check(min(pid, 0), "fork")
    return pid


def fork_into_namespace() -> int:
    """As `fork`, but the child is the first process of a namespace of its own."""
    own = os.open("/proc/self/ns/pid", os.O_RDONLY)
    pid = -1
    try:
        _check(_unshare(_CLONE_NEWPID), "make a process namespace")
        pid = fork()
    finally:
        if pid != 0:
            _check(_setns(own, _CLONE_NEWPID), "return to the parent's process namespace")
        os.close(own)
    return pid


def enter(mounts: list[tuple[str, str, str, int, str]], hidden: str) -> None:
    """Calls `mount` with each of `mounts`, and then takes `hidden` and every privilege away."""
    _check(_unshare(_CLONE_NEWNS | _CLONE_NEWIPC), "make a mount namespace")
    for source, target, kind, flags, options in mounts:
        names = map(os.fsencode, (source, target, kind))
        _check(_mount(*names, ctypes.c_ulong(flags), options.encode()), f"mount {target}")
    _check(_umount(os.fsencode(hidden), _MNT_DETACH), "hide the other instances")
    _check(_capset(_HEADER, _NO_CAPABILITIES), "drop privileges")


def restrict(ruleset: int) -> None:
    arguments = map(ctypes.c_long, (_SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0))
    _check(_syscall(*arguments), "take on the Landlock ruleset")
    os.close(ruleset)


def keep_orphans() -> None:
    """All that the instance starts then stays its descendant, where the executor counts it."""
    _check(_prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)), "keep its orphans")


def keeps_orphans() -> bool:
    answer = ctypes.c_int()
    return _prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(answer)) == 0 and bool(answer.value)


def end_with_parent() -> None:
    _check(_prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)), "follow the parent")


def kill(handle: int) -> None:
    with contextlib.suppress(OSError):
        signal.pidfd_send_signal(handle, signal.SIGKILL)
