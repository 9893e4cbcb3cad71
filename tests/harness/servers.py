"""`fissile serve` and `fissile router` as child processes, on free loopback ports."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.harness.clients import ROOT, Client, Listeners, binary, fetch, wait_until

__all__ = ["ROOT", "Process", "Router", "Server", "binary", "fetch", "wait_until"]

FREE_PORTS = {"--router-addr": "127.0.0.1:0", "--metrics-addr": "127.0.0.1:0"}


class Process(Listeners):
    """What both servers are: a process with a router in it."""

    def __init__(
        self,
        folder: Path,
        command: Sequence[str],
        env: Mapping[str, str],
        pass_fds: Sequence[int] = (),
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.command = list(command)
        self.env = {
            k: v for k, v in os.environ.items() if k not in ("FISSILE_URL", "FISSILE_TOKEN")
        }
        self.env.update(env)
        self._pass_fds = pass_fds
        self._addresses: dict[str, str] = {}
        self._predecessors: list[subprocess.Popen[bytes]] = []
        self.start()

    def start(self) -> None:
        """Starts it, or starts it again, and waits until it is ready."""
        with (self.folder / "out").open("w") as out, (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=log,
                pass_fds=self._pass_fds,
            )
        try:
            self._addresses = wait_until(self._announced_if_alive, "the server's addresses")
            wait_until(lambda: self.get("/readyz")[0] == 200, "/readyz", timeout=60)
        except BaseException:
            self.kill()
            raise

    def _announced_if_alive(self) -> dict[str, str] | None:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.command} ended:\n{self.log()}")
        return self._announced()

    def _announced(self) -> dict[str, str] | None:
        line = (self.folder / "out").read_text()
        return dict(json.loads(line)) if line.endswith("\n") else None

    @property
    def addresses(self) -> Mapping[str, str]:
        return self._addresses

    @property
    def pid(self) -> int:
        return self.process.pid

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def terminate(self) -> None:
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)

    def restart(self) -> subprocess.Popen[bytes]:
        """SIGTERM, and a start at once. Gives the old process, which may still be draining."""
        self._predecessors.append(self.process)
        self.terminate()
        self.start()
        return self._predecessors[-1]

    def stop(self, timeout: float = 90) -> int:
        """SIGTERM, and then its exit status."""
        self.terminate()
        return self.wait(timeout)

    def wait(self, timeout: float = 90) -> int:
        """Its exit status. It is killed if it has none in time."""
        try:
            return self.process.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        for process in (*self._predecessors, self.process):
            process.kill()
            process.wait()


def _with_defaults(flags: Sequence[str], defaults: Mapping[str, str]) -> list[str]:
    return [*flags, *(word for pair in defaults.items() if pair[0] not in flags for word in pair)]


class Server(Process, Client):
    """`fissile serve`, with its data in `folder`. `prefix` is a wrapper such as `taskset`.

    `program` is the path to start it from, for one who will put another build there.
    """

    def __init__(
        self,
        folder: Path,
        *flags: str,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        program: Path | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.data = folder / "data"
        defaults = {**FREE_PORTS, "--control-addr": "127.0.0.1:0", "--data-dir": str(self.data)}
        command = [*prefix, str(program or binary()), "serve", *_with_defaults(flags, defaults)]
        super().__init__(folder, command, env or {}, pass_fds)

    def start(self) -> None:
        (self.data / "addresses.json").unlink(missing_ok=True)
        super().start()

    def _announced(self) -> dict[str, str] | None:
        note = self.data / "addresses.json"
        return dict(json.loads(note.read_text())) if note.exists() else None

    def try_reload(self) -> subprocess.CompletedProcess[str]:
        done = self.run("upgrade", "--data-dir", self.data)
        self._addresses = self._announced() or {}
        return done

    def reload(self) -> None:
        """Returns once the new generation serves."""
        if (done := self.try_reload()).returncode != 0:
            raise RuntimeError(f"the reload failed:\n{done.stderr}\n{self.log()}")

    @property
    def token(self) -> str:
        return self.env.get("FISSILE_TOKEN") or (self.data / "token").read_text().strip()


class Router(Process):
    """`fissile router`, attached to a server."""

    def __init__(
        self,
        folder: Path,
        server: Server,
        *flags: str,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
    ) -> None:
        command = [*prefix, str(binary()), "router", *_with_defaults(flags, FREE_PORTS)]
        super().__init__(folder, command, {**server.client_env, **(env or {})})
