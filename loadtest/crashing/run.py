"""Starts the clients, kills the server, restarts it and audits it, again and again."""

import json
import signal
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random

from tests.harness.servers import Server, wait_until

from ..scope import Scope, new_scope
from ..tools import Failure
from . import clients
from .audit import Audit
from .ledger import Key, Ledger
from .life import Killed, Life

BUILD = "Build"
NAMESPACES = ("red", "green", "blue")
# A life is measured in answers, so that a slow machine does as much in it as a fast one.
ANSWERS = (10, 90)
# After one kill in this many, the next start is killed too.
KILLED_STARTS = 5

Step = Callable[[Life, Random], None]
STEPS: list[Step] = [
    *(partial(clients.develop, namespace) for namespace in NAMESPACES),
    clients.configure,
    clients.upload,
    clients.collect,
    clients.call_later,
]


@dataclass
class Outcome:
    kills: int = 0
    killed_starts: int = 0
    answered: Counter[str] = field(default_factory=Counter)
    hit: Counter[str] = field(default_factory=Counter)
    """For each kind of operation, the kills that found one in flight."""
    last_good_revisions: int = 0
    broken: list[str] = field(default_factory=list)
    """The promises that the last kill broke. The run ends at the first kill that breaks any."""


def crash(kills: int, seed: int) -> Outcome:
    """The seed decides what the clients do and when the kills come, but not how they interleave."""
    outcome, ledger, random = Outcome(), Ledger(), Random(seed)
    with new_scope() as scope:
        server = scope.server("--gc-interval", "0", "--drain-delay", "0s")
        journal = scope.folder("sink") / "journal"
        _furnish(Life(server, ledger, collects=False), journal)
        audit, start_seconds = Audit(server, ledger, journal), 0.0
        while outcome.kills < kills and not outcome.broken:
            life = Life(server, ledger, collects=outcome.kills % 2 == 1)
            _live(life, random)
            outcome.kills += 1
            if outcome.kills % KILLED_STARTS == 0:
                _kill_a_start(scope, server, random.random() * start_seconds)
                outcome.killed_starts += 1
            began = time.monotonic()
            server.start()
            start_seconds = time.monotonic() - began
            outcome.broken += audit.after_restart()
            outcome.answered += life.answered
            outcome.hit.update(life.interrupted)
            # No client has written yet, so these builds were left by the kill.
            outcome.hit[BUILD] += server.metric("fissile_builds_total") > 0
        outcome.broken = outcome.broken or list(audit.at_the_end())
        outcome.last_good_revisions = audit.last_good_revisions
    return outcome


def _furnish(life: Life, journal: Path) -> None:
    """The environments, and the function that takes the async calls."""
    for namespace in ("default", *NAMESPACES):
        key = Key("environments", namespace, clients.ENVIRONMENT["name"])
        clients.write(life, key, "", spec={"version": 3, "runtime": {"image": "binary"}})
    journal.touch()
    code = f"read -r body\ncase $body in {clients.REFUSED}*) exit 1;; esac\n"
    code += f"echo \"$body\" >> '{journal}'\n"
    deployment = clients.inline(f"#!/bin/sh\n{code}".encode())
    settings = {"requestsPerPod": 64, "invocation": {"retry": {"maxAttempts": 1}}}
    annotations = {
        "functions": {"fissile/mounts": json.dumps([f"{journal}:{journal}"])},
        "triggers/http": {"fissile/async-header": "true"},
    }
    for collection, spec in {
        "packages": {"environment": clients.ENVIRONMENT, "deployment": deployment},
        "functions": clients.function_spec(clients.SINK) | settings,
        "triggers/http": clients.route_spec(clients.SINK, f"/{clients.SINK}"),
    }.items():
        key = Key(collection, "default", clients.SINK)
        clients.write(life, key, "", annotations.get(collection), spec=spec)
    wait_until(lambda: life.server.get(f"/{clients.SINK}")[0] == 200, "the sink")
    read = partial(life.server.api, "GET", f"/v2/functions/{clients.SINK}")
    wait_until(lambda: "lastGood" in read()[1].get("status", {}), "the sink's last good revision")


def _live(life: Life, random: Random) -> None:
    if life.collects:
        for key in life.ledger.archives():
            life.ledger.propose(key, None)

    def repeat(step: Step, own: Random) -> None:
        try:
            with suppress(Killed):
                while True:
                    step(life, own)
        finally:
            with life.progress:
                life.ending.set()
                life.progress.notify_all()

    answers, delay = random.randint(*ANSWERS), random.uniform(0, 0.01)
    with ThreadPoolExecutor(len(STEPS)) as pool:
        try:
            running = [pool.submit(repeat, step, Random(random.random())) for step in STEPS]
            with life.progress:
                life.progress.wait_for(
                    lambda: life.ending.is_set() or life.answered.total() >= answers
                )
            time.sleep(delay)
        finally:
            life.ending.set()
            life.server.kill()
    if life.server.process.returncode != -signal.SIGKILL:
        raise Failure(f"the server ended by itself:\n{life.server.log()[-2000:]}")
    for client in running:
        client.result()


def _kill_a_start(scope: Scope, server: Server, seconds: float) -> None:
    with new_scope() as brief:
        brief.spawn(server.command, scope.folder("start") / "log", server.env)
        time.sleep(seconds)
