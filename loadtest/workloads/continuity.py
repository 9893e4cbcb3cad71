"""Requests while the platform changes under them, or stops."""

import bisect
import signal
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial

from tests.harness.servers import Router, Server, wait_until

from .. import functions, tools
from ..client import Answer, Client
from ..plan import Plan
from ..report import Report, Row, show
from ..scope import new_scope
from ..stats import percentile
from ..traffic import METHODS, PROBE_INTERVAL, Traffic, failures

UPDATES = 50
CALM_SECONDS = 2
MOST_OUTAGE_SECONDS = 150


def updates(_plan: Plan) -> Report:
    """50 updates, route edits and a router's restart, under GET and POST load"""
    with new_scope() as scope:
        server = scope.server()
        functions.add_environment(server, "python")
        folder = scope.folder("code")
        journal = folder / "journal"
        journal.touch()
        code = partial(tools.render, "recorder.py", folder, journal=journal)
        path = functions.deploy(server, "app", code(version=0), "--mount", f"{journal}:{journal}")
        routers = [scope.router(server, "--router-threads", "1") for _ in range(2)]
        traffic = Traffic(routers, path)
        durations, returns = [], []
        with traffic.running():
            time.sleep(CALM_SECONDS)
            began = time.monotonic()
            for version in range(1, UPDATES + 1):
                started = time.monotonic()
                server.cli("fn", "update", "--name", "app", "--code", code(version=version))
                returns.append(time.monotonic())
                durations.append(1000 * (returns[-1] - started))
                _edit_route(server, version)
                if version == UPDATES // 2:
                    _restart(routers[0], traffic)
            time.sleep(0.5)
        runs = Counter(journal.read_text().split())

    report = Report(
        f"{len(METHODS)} clients, half of them posting, call a Python function through two routers "
        f"and never retry. Like a load balancer, they check `/readyz` every {PROBE_INTERVAL} s. "
        f"Each of {UPDATES} `fn update`s is followed by a route edit; halfway, a router gets "
        "SIGTERM and is started again."
    )
    answers = traffic.answers
    phases = {
        "Before": [answer for answer in answers if answer.started < began],
        "During the changes": [answer for answer in answers if answer.started >= began],
    }
    timing: Row = {f"`fn update` p{p} ms": percentile(durations, p) for p in (50, 99)}
    report.tables = [_phases(phases), [{**timing, "POSTs run": len(runs)}], failures(answers)]
    report.samples["update ms"] = durations
    report.none("failed requests", sum(answer.status != 200 for answer in answers))
    report.none("POSTs run twice", sum(count > 1 for count in runs.values()))
    report.none("old code after an update returned", count_stale(answers, returns))
    return report


def count_stale(answers: Sequence[Answer], returns: Sequence[float]) -> int:
    """Answers from a version older than the last whose update had returned at their start."""
    return sum(
        int(answer.body) < bisect.bisect(returns, answer.started)
        for answer in answers
        if answer.status == 200
    )


def _edit_route(server: Server, turn: int) -> None:
    methods = ("GET", "POST", "PUT" if turn % 2 else "DELETE")
    server.cli("route", "update", "--name", "app", *(f"--method={method}" for method in methods))


def _restart(router: Router, traffic: Traffic) -> None:
    if status := router.stop():
        raise tools.Failure(f"the router ended with status {status}:\n{router.log()}")
    router.start()
    wait_until(lambda: router.url in traffic.ready, "the new router to take traffic")


def outage(_plan: Plan) -> Report:
    """`serve` stopped: warm requests, the wait for a cold one's 503, and recovery"""
    with new_scope() as scope:
        server = scope.server()
        functions.add_environment(server, "python")
        warm_path = functions.deploy(server, "warm", functions.HELLO["python"])
        cold_path = functions.deploy(server, "cold", functions.HELLO["python"], "--no-wait")
        router = scope.router(server, "--router-threads", "1")
        traffic = Traffic([router], warm_path)
        with traffic.running(), closing(Client(router.url, MOST_OUTAGE_SECONDS)) as client:
            time.sleep(CALM_SECONDS)
            try:
                server.process.send_signal(signal.SIGSTOP)
                stopped = time.monotonic()
                refusal = client.request(cold_path)
            finally:
                server.process.send_signal(signal.SIGCONT)
            resumed = time.monotonic()
            wait_until(lambda: client.request(cold_path).status == 200, "recovery", timeout=60)
            recovery_ms = 1000 * (time.monotonic() - resumed)
            time.sleep(CALM_SECONDS)

    report = Report(
        f"{len(METHODS)} clients call a warm function through a separate router. `serve` gets "
        "SIGSTOP, a cold function is called, and when that call ends `serve` gets SIGCONT."
    )
    answers = traffic.answers
    phases = {
        "Before": [answer for answer in answers if answer.started < stopped],
        "Stopped": [answer for answer in answers if stopped <= answer.started < resumed],
        "After": [answer for answer in answers if resumed <= answer.started],
    }
    cold: Row = {
        "Cold function's answer": str(refusal),
        "After s": refusal.ms / 1000,
        "From SIGCONT to its first 200, ms": recovery_ms,
    }
    report.tables = [_phases(phases), [cold], failures(answers)]
    report.none("failed warm requests", sum(answer.status != 200 for answer in answers))
    measured = f"{refusal.status} after {show(refusal.ms / 1000)} s"
    report.check("A cold function gets 503", measured, refusal.status == 503)
    report.check("It recovers unaided", f"{show(recovery_ms)} ms", met=True)
    return report


def _phases(phases: Mapping[str, Sequence[Answer]]) -> list[Row]:
    def row(name: str, answers: Sequence[Answer]) -> Row:
        times = [answer.ms for answer in answers]
        return {
            "Phase": name,
            "Requests": len(answers),
            "Failed": sum(answer.status != 200 for answer in answers),
            "p50 ms": percentile(times, 50),
            "p99 ms": percentile(times, 99),
            "Slowest ms": percentile(times, 100),
        }

    return [row(name, answers) for name, answers in phases.items()]
