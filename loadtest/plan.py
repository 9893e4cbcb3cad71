"""What every workload is given: the options, and the servers that workloads share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .peers import BEFORE, FISSILE, Testbed
from .scope import Scope


@dataclass
class Plan:
    rounds: int
    seconds: int
    seed: int
    ingresses: int
    messages: int
    functions: int
    kills: int
    reloads: int
    log_size: int
    """In MiB."""
    quick: bool
    cases: list[str]
    """Of the `call-` workloads."""
    chosen_peers: list[str] | None
    before: Path | None
    """Another `fissile` to measure beside the first."""
    scope: Scope

    @cached_property
    def testbed(self) -> Testbed:
        return Testbed(self.scope, before=self.before)

    def proxies(self, *usual_peers: str) -> list[str]:
        """Each Fissile, and either the peers that were asked for or the workload's own."""
        peers = usual_peers if self.chosen_peers is None else self.chosen_peers
        return list(dict.fromkeys([FISSILE, *([BEFORE] if self.before else []), *peers]))
