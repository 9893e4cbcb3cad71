"""Talking to an install, wherever it runs: its listeners, its API and the CLI."""

import http.client
import json
import os
import re
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parents[2]

T = TypeVar("T")


def binary() -> Path:
    """The binary under test: `FISSILE_BIN`, or the debug build."""
    return Path(os.environ.get("FISSILE_BIN") or ROOT / "target/debug/fissile")


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """Polls until `condition` gives something true, and returns that."""
    began = time.monotonic()
    while not (outcome := condition()):
        waited = time.monotonic() - began
        if waited > timeout:
            raise TimeoutError(f"waited {timeout} s for {what}")
        # Asking a cluster 50 times a second takes the CPU from what is being waited for.
        time.sleep(min(max(waited / 8, 0.02), 0.25))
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


class Listeners(ABC):
    """Something with a router in it."""

    @property
    @abstractmethod
    def addresses(self) -> Mapping[str, str]:
        """The URL of `router`, `internal` and `metrics`, and maybe of `tls` and `control`."""

    @property
    def url(self) -> str:
        return self.addresses["router"]

    def port(self, listener: str = "router") -> int:
        return urlsplit(self.addresses[listener]).port or 0

    def get(self, path: str, **options: Any) -> tuple[int, http.client.HTTPMessage, bytes]:
        """A request to the public listener; the options are those of `fetch`."""
        return fetch(self.url, path, **options)

    def scrape(self) -> str:
        return fetch(self.addresses["metrics"], "/metrics")[2].decode()

    def metric(self, name: str, **labels: str) -> float:
        """The sum of a metric's series that have these labels."""
        series = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.scrape(), re.MULTILINE)
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for found, value in series if all(w in found for w in wanted))


class Client(Listeners):
    """A user of a whole install, who has its token."""

    @property
    @abstractmethod
    def token(self) -> str: ...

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

    def scoped(self, path: str) -> str:
        """An API path, confined to what is this user's."""
        return path

    def api(self, method: str, path: str, body: Any = None) -> tuple[int, Any]:
        """A call to the REST API: the status and the parsed answer."""
        content = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self.token}"}
        control = self.addresses["control"]
        status, _, answer = fetch(control, self.scoped(path), method, content, headers)
        return status, json.loads(answer) if answer else None
