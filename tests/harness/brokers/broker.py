"""What every broker is: a process that keeps its data and its ports over a restart, and topics."""

import os
import secrets
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tests.harness.certificates import Authority, Identity
from tests.harness.clients import ROOT, wait_until
from tests.harness.ports import HOST

USER = "fissile"


@dataclass(frozen=True)
class Message:
    """A broker drops what it has no place for. Only Kafka has keys, partitions and tombstones."""

    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    key: bytes | None = None
    partition: int | None = None
    is_tombstone: bool = False
    lifetime: int | None = None
    """The seconds after which it expires, on Azure."""


def installed(path: Path) -> Path:
    if not path.exists():
        raise RuntimeError(f"{path} is missing; run: scripts/setup test")
    return path


def program(name: str) -> Path:
    tools = ROOT / ".tools/bin"
    return installed(Path(shutil.which(name, path=f"{tools}:{os.environ['PATH']}") or tools / name))


class Broker(ABC):
    """It runs from `start` on. With an `authority` it has TLS, and there wants credentials."""

    mqtype: str
    """A trigger's `messageQueueType`."""
    ready_line: str
    """What it logs once it serves."""

    def __init__(self, folder: Path, authority: Authority | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.authority = folder, authority
        self.identity: Identity | None = authority.issue(HOST) if authority else None
        self.password = secrets.token_hex(16)
        self.process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def _prepare(self) -> Sequence[str | Path]:
        """Writes what it needs, and gives its command line."""

    @property
    def _env(self) -> dict[str, str]:
        return {}

    def _connect(self) -> None:  # noqa: B027
        """Connects this object's own client, if that holds a connection."""

    def _disconnect(self) -> None:  # noqa: B027
        """Undoes `_connect`, if that was done."""

    def start(self) -> None:
        """Starts it, or starts it again, and waits until it serves."""
        log = self.folder / "log"
        if log.exists():
            log.replace(self.folder / "earlier-log")
        with log.open("w") as output:
            self.process = process = subprocess.Popen(
                self._prepare(),
                cwd=self.folder,
                env={**os.environ, **self._env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

        def serves() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"{self.mqtype} ended:\n{log.read_text()}")
            return self.ready_line in log.read_text(errors="replace")

        try:
            wait_until(serves, f"{self.mqtype} to start", timeout=180)
            self._connect()
        except BaseException:
            self.close()
            raise

    def stop(self) -> None:
        """SIGTERM, after which it has all that it confirmed. Azurite would not after SIGKILL."""
        try:
            self._disconnect()
            if self.process:
                self.process.terminate()
                self.process.wait(120)
        finally:
            self.close()

    def close(self) -> None:
        try:
            self._disconnect()
        finally:
            if self.process:
                self.process.kill()
                self.process.wait()

    @abstractmethod
    def settings(self) -> dict[str, str]:
        """A trigger's metadata: where the broker is."""

    @abstractmethod
    def credentials(self) -> dict[str, str]:
        """A trigger's Secret, which with `settings` connects over TLS."""

    @abstractmethod
    def create(self, *topics: str, partitions: int = 1) -> None: ...

    @abstractmethod
    def publish(self, topic: str, messages: Iterable[Message]) -> None:
        """Returns once the broker has confirmed them all."""

    @abstractmethod
    def read(self, topic: str) -> list[Message]:
        """All that has been written to a topic that no trigger consumes."""

    @abstractmethod
    def backlog(self, topic: str, consumer: str) -> int:
        """How many messages that consumer has not acknowledged."""
