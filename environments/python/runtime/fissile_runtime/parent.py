"""The warmed process from which instances are forked, on one machine and in a pod that has several.

The executor sends a message with three descriptors for each instance: a channel, the listening
socket and the output. The parent answers on the channel with a descriptor for the child, and later
with its wait status. The child alone reads its settings from the channel, so the parent never holds
anything that one instance must not learn of another.
"""

import fcntl
import json
import os
import select
import socket
import sys
import traceback
from dataclasses import dataclass

from . import confinement, init

MAX_SETTINGS_BYTES = 64 * 1024
#: With the settings come a Landlock ruleset, if there is one, and then those that they number.
MAX_DESCRIPTORS = 3


@dataclass(frozen=True)
class _Child:
    pid: int
    channel: socket.socket


def fork_instances(control: socket.socket) -> None:
    """Returns only in a child, which is then as an instance that was started by itself."""
    confined = os.environ.pop("FISSILE_NAMESPACES", "") == "1"
    children: dict[int, _Child] = {}
    events = select.poll()
    events.register(control, select.POLLIN)
    while True:
        for ready, _ in events.poll():
            if ready in children:
                events.unregister(ready)
                _report_end(ready, children.pop(ready))
                continue
            message, descriptors, _, _ = socket.recv_fds(control, 1, 3)
            if not message:
                os._exit(0)
            channel = socket.socket(fileno=descriptors[0])
            try:
                pid = confinement.fork_into_namespace() if confined else confinement.fork()
            except OSError as error:
                _tell(channel, str(error))
                channel.close()
                pid = -1
            if pid == 0:
                control.close()
                for handle, sibling in children.items():
                    os.close(handle)
                    sibling.channel.close()
                _become_instance(channel, *descriptors[1:], confined=confined)
                return
            for descriptor in descriptors[1:]:
                os.close(descriptor)
            if pid > 0:
                handle = os.pidfd_open(pid)
                children[handle] = _Child(pid, channel)
                events.register(handle, select.POLLIN)
                _tell(channel, "started", handle)


def _tell(channel: socket.socket, text: str, *descriptors: int) -> None:
    try:
        socket.send_fds(channel, [text.encode()], descriptors)
    except OSError:
        # The executor has given the instance up, and nothing else would end it.
        for descriptor in descriptors:
            confinement.kill(descriptor)


def _report_end(handle: int, child: _Child) -> None:
    _tell(child.channel, str(init.instance_status(os.waitpid(child.pid, 0)[1])))
    child.channel.close()
    os.close(handle)


def _clear_of(numbers: list[int], descriptor: int) -> int:
    """A parent of hundreds of instances receives descriptors under any number."""
    if descriptor not in numbers:
        return descriptor
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1)
    os.close(descriptor)
    return moved


def _become_instance(channel: socket.socket, listener: int, output: int, *, confined: bool) -> None:
    try:
        confinement.end_with_parent()
        confinement.keep_orphans()
        os.setsid()
        for stream in (1, 2):
            os.dup2(output, stream)
        os.close(output)
        with channel:
            message, given, _, _ = socket.recv_fds(channel, MAX_SETTINGS_BYTES, MAX_DESCRIPTORS)
        settings = json.loads(message)
        numbers = settings.get("descriptors", [])
        listener, *given = (_clear_of(numbers, each) for each in (listener, *given))
        for number in reversed(numbers):
            os.dup2(descriptor := given.pop(), number)
            os.close(descriptor)
        for ruleset in given:
            confinement.restrict(ruleset)
        if confined:
            confinement.enter(settings["mounts"], settings["hidden"])
        os.chdir(settings["folder"])
        init.start(listener)
        os.environ.update(settings["variables"], FISSILE_LISTEN_FD=str(listener))
        if tempfile := sys.modules.get("tempfile"):
            tempfile.tempdir = None  # type: ignore[attr-defined]
    except BaseException:
        traceback.print_exc()
        os._exit(1)
