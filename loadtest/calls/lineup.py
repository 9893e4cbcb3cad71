"""A language's stacks, which start once and take part in every case."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from .. import nginx, procfs, rounds, tls, tools
from ..peers import BEFORE
from ..plan import Plan
from ..scope import Scope
from . import stacks
from .cases import CASES, PLAIN, Case
from .languages import Language
from .stacks import Stack

DEFAULTS = "defaults"
SETTINGS = {DEFAULTS: (), "--rpp 64": ("--rpp", "64")}
# For a function that waits, the defaults go on adding instances for some seconds.
SCALING_SECONDS = 5


def earlier(setting: str) -> str:
    """The name of the stack that has this setting and the binary of `--before`."""
    return f"{BEFORE}, {setting}"


class Lineup:
    def __init__(self, plan: Plan, scope: Scope, language: Language) -> None:
        self._plan, self._scope, self._language = plan, scope, language
        self._identity = tls.new_identity(scope.folder("tls"))
        self._warm: set[int] = set()
        self._started: dict[tuple[str, int], Stack] = {}
        self.fissiles = [self._fissile(name, flags) for name, flags in SETTINGS.items()]
        if plan.before:
            with tools.using_binary(plan.before):
                self.fissiles += [self._fissile(earlier(n), flags) for n, flags in SETTINGS.items()]
        variants = list(filter(nginx.is_variant, plan.chosen_peers or ()))
        self._peers = {
            f"{variant} + {plain.name}": (variant, plain)
            for variant in variants or nginx.variants(["4x64k"])
            for plain in language.servers
        }

    def _fissile(self, name: str, flags: Sequence[str]) -> Stack:
        return stacks.fissile(self._scope, name, self._language, self._identity, *flags)

    def peers(self, case: Case) -> list[Stack]:
        found = []
        for name, (variant, plain) in self._peers.items():
            workers = plain.workers(case)
            if (name, workers) not in self._started:
                peer = stacks.peer(self._scope, name, variant, plain, workers, self._identity)
                self._started[name, workers] = peer
            found.append(self._started[name, workers])
        return found

    def keep_the_cheapest_peer(self) -> None:
        """By one round of plain calls."""
        if len(self._peers) > 1:
            case = CASES[PLAIN]
            results = self.play(case, self.peers(case), replace(self._plan, rounds=1))
            best = min(results, key=lambda name: median(results[name].cpu_us))
            self._peers = {best: self._peers[best]}

    def play(self, case: Case, players: Sequence[Stack], plan: Plan) -> dict[str, rounds.Series]:
        contenders = {stack.name: stack.contender(case) for stack in players}
        for stack in players:
            if seconds := self._warm_up_seconds(stack, case):
                contenders[stack.name].load(seconds)
                self._warm.add(stack.proxy.pid)
        # A pool that is being refilled would take the core from whoever runs first.
        for stack in self.fissiles:
            procfs.wait_for_quiet(stack.proxy.pid, SCALING_SECONDS)
        candidates = [name for name in contenders if name in self._peers]
        return rounds.play(plan, contenders, candidates, warm_up=False, allow_errors=True)

    def _warm_up_seconds(self, stack: Stack, case: Case) -> int:
        if case.waits and stack.name.endswith(DEFAULTS):
            return max(SCALING_SECONDS, self._language.warm_up_seconds)
        if self._plan.quick and stack.proxy.pid in self._warm:
            return 0
        return self._language.warm_up_seconds
