"""An install that is a `fissile serve`."""

import contextlib
import os
import shlex
import signal
import sys
from pathlib import Path

from tests.e2e.install import Install, stopped
from tests.e2e.probe import process_name
from tests.harness.servers import Router, Server


class MachineInstall(Install, Server):
    on_cluster = False
    namespace = "default"

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.routers = [self]
        self.names = {}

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
        with contextlib.suppress(OSError):
            self.names[listed["name"]] = process_name(listed["pid"])
        return self.names.get(listed["name"], listed["name"])

    def process_of(self, instance):
        """Its id here, or None."""
        started = f" {instance.partition('-')[0]} "
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (
                    started in (process / "stat").read_text()
                    and process_name(process.name) == instance
                ):
                    return int(process.name)
        return None

    def is_running(self, instance):
        """A zombie does not count: who reaps an orphan, and when, is up to the machine."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            status = Path(f"/proc/{self.process_of(instance)}/status").read_text()
            # The first thread is a zombie while the others still hold the sockets open.
            return "State:\tZ" not in status or "Threads:\t1\n" not in status
        return False

    def kill_instance(self, instance):
        os.kill(self.process_of(instance), signal.SIGKILL)

    def executor_paused(self):
        return stopped(self.pid)

    def archive_file(self, digest):
        return self.data / "archives" / digest

    def archives(self):
        return {path.name for path in (self.data / "archives").rglob("*") if path.is_file()}
