"""Starts a runtime as a parent, unconfined, and forks instances from it as the executor does."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from python_instance import PATIENCE_SECONDS, Instance


def _message_pair():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.settimeout(PATIENCE_SECONDS)
    return ours, theirs


class Parent:
    def __init__(self, script):
        self.control, theirs = _message_pair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, script],
                env={"PATH": os.environ["PATH"], "FISSILE_FORK_FD": str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.control.close()
        self.process.kill()
        self.process.wait()


class Child(Instance):
    def _start(self, parent, listener, log, variables):
        self._channel, theirs = _message_pair()
        with theirs:
            socket.send_fds(
                parent.control, [b"f"], [theirs.fileno(), listener.fileno(), log.fileno()]
            )
        settings = {"folder": str(self.folder), "variables": variables}
        self._channel.send(json.dumps(settings).encode())
        word, handles, _, _ = socket.recv_fds(self._channel, 256, 1)
        assert word == b"started"
        (self.handle,) = handles

    def _stop(self):
        with suppress(ProcessLookupError):
            self.signal(signal.SIGKILL)
        os.close(self.handle)
        self._channel.close()

    def signal(self, number):
        signal.pidfd_send_signal(self.handle, number)

    def exit_code(self):
        return os.waitstatus_to_exitcode(int(self._channel.recv(256)))
