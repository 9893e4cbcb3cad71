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
    def __init__(self, parent, numbered=None, **variables):
        """`numbered` has descriptors by the numbers that the child is to have them under."""
        self._numbered = numbered or {}
        super().__init__(parent, **variables)

    def _start(self, parent, listener, log, variables):
        self._channel, theirs = _message_pair()
        with theirs:
            socket.send_fds(
                parent.control, [b"f"], [theirs.fileno(), listener.fileno(), log.fileno()]
            )
        settings = {"folder": str(self.folder), "variables": variables}
        settings["descriptors"] = list(self._numbered)
        socket.send_fds(self._channel, [json.dumps(settings).encode()], self._numbered.values())
        word, handles, _, _ = socket.recv_fds(self._channel, 256, 1)
        assert word == b"started"
        (self.handle,) = handles

    def _stop(self):
        with suppress(ProcessLookupError):
            # With what it has started. Once it has been reaped, its number is -1.
            if (group := self.init_pid()) > 0:
                os.killpg(group, signal.SIGKILL)
        with suppress(ProcessLookupError):
            self.signal(signal.SIGKILL)
        os.close(self.handle)
        self._channel.close()

    def init_pid(self):
        with open(f"/proc/self/fdinfo/{self.handle}") as facts:
            return int(facts.read().partition("Pid:")[2].split()[0])

    def server_pid(self):
        with open(f"/proc/{self.init_pid()}/task/{self.init_pid()}/children") as children:
            return int(children.read().split()[0])

    def terminate(self):
        os.killpg(self.init_pid(), signal.SIGTERM)

    def signal(self, number):
        signal.pidfd_send_signal(self.handle, number)

    def exit_code(self):
        return os.waitstatus_to_exitcode(int(self._channel.recv(256)))
