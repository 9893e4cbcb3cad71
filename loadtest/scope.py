"""A temporary folder and the processes started for it, which all end when it is left."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.harness.servers import Process, Router, Server


class Scope:
    def __init__(self, root: Path, stack: ExitStack) -> None:
        self.root = root
        self.stack = stack

    def folder(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.root))

    def server(
        self,
        *flags: str,
        prefix: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        program: Path | None = None,
    ) -> Server:
        server = Server(self.folder("serve"), *flags, prefix=prefix, env=env, program=program)
        self.stack.callback(_stop, server)
        return server

    def router(
        self,
        server: Server,
        *flags: str,
        prefix: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> Router:
        router = Router(self.folder("router"), server, *flags, prefix=prefix, env=env)
        self.stack.callback(_stop, router)
        return router

    def spawn(
        self, command: Sequence[str], log: Path, env: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        """Starts a program in a process group of its own, so that its workers end with it."""
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.stack.callback(_kill_group, process)
        return process


@contextmanager
def new_scope() -> Iterator[Scope]:
    with tempfile.TemporaryDirectory(prefix="fissile-loadtest-") as root, ExitStack() as stack:
        yield Scope(Path(root), stack)


def _stop(process: Process) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.stop(timeout=10)


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
