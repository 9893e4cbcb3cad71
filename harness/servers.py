"""`fissile serve` and `fissile router` as child processes, on free loopback ports."""

import http.client
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parent.parent
FREE_PORTS = {"--router-addr": "127.0.0.1:0", "--metrics-addr": "127.0.0.1:0"}

T = TypeVar("T")


def binary() -> Path:
    """The binary under test: `FISSILE_BIN`, or the debug build."""
    return Path(os.environ.get("FISSILE_BIN") or ROOT / "target/debug/fissile")


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = 30) -> T:
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (outcome := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return outcome


def fetch(
    base: str,
    path: str,
    method: str = "GET",
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = 150,
) -> tuple[int, http.client.HTTPMessage, bytes]:
    """One request on a connection of its own: the status, the headers and the body."""
    connection = http.client.HTTPConnection(urlsplit(base).netloc, timeout=timeout)
    try:
        connection.request(method, path, body, dict(headers or {}))
        response = connection.getresponse()
        return response.status, response.headers, response.read()
    finally:
        connection.close()


class Process:
    """What both servers are: a process with a router in it."""

    def __init__(self, folder: Path, command: Sequence[str], env: Mapping[str, str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.command = list(command)
        self.env = {
            k: v for k, v in os.environ.items() if k not in ("FISSILE_URL", "FISSILE_TOKEN")
        }
        self.env.update(env)
        self.addresses: dict[str, str] = {}
        self.start()

    def start(self) -> None:
        """Starts it, or starts it again, and waits until it is ready."""
        with (self.folder / "out").open("w") as out, (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.env, stdin=subprocess.DEVNULL, stdout=out, stderr=log
            )
        try:
            self.addresses = wait_until(self._announced_if_alive, "the server's addresses")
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
    def pid(self) -> int:
        return self.process.pid

    @property
    def url(self) -> str:
        return self.addresses["router"]

    def port(self, listener: str = "router") -> int:
        """The port of `router`, `internal`, `tls`, `metrics` or `control`."""
        return urlsplit(self.addresses[listener]).port or 0

    def get(self, path: str, **options: Any) -> tuple[int, http.client.HTTPMessage, bytes]:
        """A request to the public listener; the options are those of `fetch`."""
        return fetch(self.url, path, **options)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of a metric's series that have these labels."""
        text = fetch(self.addresses["metrics"], "/metrics")[2].decode()
        series = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for found, value in series if all(w in found for w in wanted))

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def stop(self, timeout: float = 90) -> int:
        """SIGTERM, and then its exit status."""
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)
        try:
            return self.process.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def _with_defaults(flags: Sequence[str], defaults: Mapping[str, str]) -> list[str]:
    return [*flags, *(word for pair in defaults.items() if pair[0] not in flags for word in pair)]


class Server(Process):
    """`fissile serve`, with its data in `folder`. `prefix` is a wrapper such as `taskset`."""

    def __init__(
        self,
        folder: Path,
        *flags: str,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
    ) -> None:
        self.data = folder / "data"
        defaults = {**FREE_PORTS, "--control-addr": "127.0.0.1:0", "--data-dir": str(self.data)}
        command = [*prefix, str(binary()), "serve", *_with_defaults(flags, defaults)]
        super().__init__(folder, command, env or {})

    def start(self) -> None:
        (self.data / "addresses.json").unlink(missing_ok=True)
        super().start()

    def _announced(self) -> dict[str, str] | None:
        note = self.data / "addresses.json"
        return dict(json.loads(note.read_text())) if note.exists() else None

    @property
    def token(self) -> str:
        return self.env.get("FISSILE_TOKEN") or (self.data / "token").read_text().strip()

    @property
    def client_env(self) -> dict[str, str]:
        return {"FISSILE_URL": self.addresses["control"], "FISSILE_TOKEN": self.token}

    def run(self, *words: str | Path, **env: str) -> subprocess.CompletedProcess[str]:
        """A CLI command, whatever its outcome."""
        return subprocess.run(
            [binary(), *words],
            env={**os.environ, **self.client_env, **env},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
            check=False,
        )

    def cli(self, *words: str | Path) -> str:
        """A CLI command that must succeed, and its output."""
        done = self.run(*words)
        if done.returncode != 0:
            raise RuntimeError(f"fissile {' '.join(map(str, words))}:\n{done.stderr}")
        return done.stdout

    def api(self, method: str, path: str, body: Any = None) -> tuple[int, Any]:
        """A call to the REST API: the status and the parsed answer."""
        content = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self.token}"}
        status, _, answer = fetch(self.addresses["control"], path, method, content, headers)
        return status, json.loads(answer) if answer else None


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
