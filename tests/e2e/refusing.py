"""Runs a command as on a machine that lacks some means of confinement, by a seccomp filter.

    refusing.py namespaces[,landlock][,sockets] COMMAND...

Namespaces and other processes' sockets are refused as a container engine refuses them, and Landlock
as an old kernel does.
"""

import ctypes
import errno
import os
import platform
import struct
import sys

CLONE_AND_UNSHARE = {"x86_64": (56, 272), "aarch64": (220, 97)}
CLONE3, PIDFD_GETFD, LANDLOCK_CREATE_RULESET = 435, 438, 444
NEW_NAMESPACES = 0x7E020000
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
CALL, FIRST_ARGUMENT = 0, 16
ALLOW, FAIL = 0x7FFF0000, 0x50000
SET_SECCOMP, FILTER, SET_NO_NEW_PRIVS = 22, 2, 38


def absent(call):
    return [(LOAD, 0, 0, CALL), (IF_EQUAL, 0, 1, call), (RETURN, 0, 0, FAIL | errno.ENOSYS)]


def without_namespaces(call):
    flags = [(LOAD, 0, 0, FIRST_ARGUMENT), (IF_ANY_BIT, 0, 1, NEW_NAMESPACES)]
    return [(LOAD, 0, 0, CALL), (IF_EQUAL, 0, 3, call), *flags, (RETURN, 0, 0, FAIL | errno.EPERM)]


def refuse(means):
    clone, unshare = CLONE_AND_UNSHARE[platform.machine()]
    rules = {
        # A filter cannot read the flags of `clone3`. Without it, programs fall back on `clone`.
        "namespaces": absent(CLONE3) + without_namespaces(clone) + without_namespaces(unshare),
        "landlock": absent(LANDLOCK_CREATE_RULESET),
        "sockets": absent(PIDFD_GETFD),
    }
    steps = [*(step for name in means for step in rules[name]), (RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    if prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(SET_SECCOMP, FILTER, program, 0, 0):
        sys.exit(f"cannot set the filter: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    refuse(sys.argv[1].split(","))
    os.execvp(sys.argv[2], sys.argv[2:])
