"""An install that is a `fissile serve`. An instance is known by its process id."""

import contextlib
import os
import shlex
import signal
import sys
from pathlib import Path

from harness.servers import Router, Server
from tests.e2e.install import Install, stopped


class MachineInstall(Install, Server):
    on_cluster = False
    namespace = "default"

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.routers = [self]

    def use_routers(self, count):
        for index in range(1, count):
            self.routers.append(Router(self.folder / f"router-{index}", self))

    def close(self):
        for router in self.routers[1:]:
            router.kill()
        self.stop()

    def add_namespace(self, stem):
        return stem

    def image(self, runtime):
        return runtime

    def container_flags(self, code):
        return ["--command", shlex.join([sys.executable, str(code)])]

    def soon(self, condition, what):
        assert condition(), what

    def identify(self, listed):
        return str(listed["pid"])

    def is_running(self, instance):
        """A zombie does not count: who reaps an orphan, and when, is up to the machine."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            status = Path(f"/proc/{instance}/status").read_text()
            # The first thread is a zombie while the others still hold the sockets open.
            return "State:\tZ" not in status or "Threads:\t1\n" not in status
        return False

    def kill_instance(self, instance):
        os.kill(int(instance), signal.SIGKILL)

    def executor_paused(self):
        return stopped(self.pid)

    def archive_file(self, digest):
        return self.data / "archives" / digest

    def archives(self):
        return {path.name for path in (self.data / "archives").rglob("*") if path.is_file()}
