"""What a soak needs of an install, wherever it runs, and the faults that are the same anywhere."""

import os
import select
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from tests.harness.clients import Client, wait_until

from ..procfs import PROC
from .balancer import Balancer
from .record import Fault
from .schedule import Step
from .usage import Usage

ENVIRONMENT = "python"
Instance = dict[str, Any]


class Site(ABC):
    client: Client
    balancer: Balancer
    image: str
    host: str
    """This machine's address, as instances and triggers know it."""
    fault_spacing: float
    deploy_spacing: float

    @property
    @abstractmethod
    def faults(self) -> Mapping[str, Callable[[Step], Fault]]:
        """Each injects one, and returns when it is over."""

    @abstractmethod
    def usage(self) -> Usage: ...

    def has_no_leavers(self) -> bool:
        """An instance that has been stopped is no longer listed, but may take a while to end."""
        return True

    @abstractmethod
    def process_of(self, instance: Instance) -> int: ...

    def instances(self) -> list[Instance]:
        """Empty while the executor is away."""
        status, listed = self.client.api("GET", f"/v2/environments/{ENVIRONMENT}/pods")
        return list(listed) if status == 200 else []

    def kill_instance(self, step: Step) -> Fault:
        def attempt() -> Fault | None:
            running = [each for each in self.instances() if each["state"] == "Running"]
            if not running:
                return None
            running.sort(key=lambda each: (each["function"], each["name"]))
            victim = running[step.choice % len(running)]
            # It may end by itself first, after a deploy.
            with suppress(ProcessLookupError, FileNotFoundError):
                pid = self.process_of(victim)
                return kill_instances(step, pid, [pid], [victim["function"].partition("-")[0]])
            return None

        return wait_until(attempt, "an instance to kill")


def kill_instances(step: Step, pid: int, doomed: Sequence[int], functions: Sequence[str]) -> Fault:
    """Kills `pid`, with which the `doomed` end."""
    namespaces = set()
    for each in doomed:
        with suppress(FileNotFoundError):
            namespaces.add((PROC / str(each) / "ns/pid").stat().st_ino)
    began = time.monotonic()
    with ending(doomed):
        os.kill(pid, signal.SIGKILL)
    struck = time.monotonic()
    return Fault(step.kind, began, struck, struck, "", frozenset(namespaces), frozenset(functions))


@contextmanager
def ending(pids: Sequence[int]) -> Iterator[None]:
    """Afterwards waits until these processes have ended."""
    handles = []
    for pid in pids:
        with suppress(ProcessLookupError):
            handles.append(os.pidfd_open(pid))
    try:
        yield
        if not all(select.select([handle], [], [], 60)[0] for handle in handles):
            raise TimeoutError(f"one of the processes {pids} outlived the kill")
    finally:
        for handle in handles:
            os.close(handle)


@contextmanager
def paused(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def hold(step: Step, condition: AbstractContextManager[None], target: str = "") -> Fault:
    began = time.monotonic()
    with condition:
        time.sleep(step.hold)
    return Fault(step.kind, began, began, time.monotonic(), target)
