"""How the costs of one machine grow with ten times the functions and routes."""

import base64
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from statistics import median
from typing import Any

from tests.harness.servers import Server

from .. import fleet, functions, procfs, stats
from ..client import Client
from ..plan import Plan
from ..report import Report, Row, show
from ..scope import new_scope
from ..tools import Failure

STARTS = 3
READS = 7
CHANGES = 30
IDLE_SECONDS = 10
PATIENCE = 30
LONGEST_AFTERMATH = 120
# What the ratio between the sizes may be, with room for noise.
CONSTANT, LINEAR = 2, 12
# Below these, a ratio says nothing: a clock tick or one wake-up would double it.
NEGLIGIBLE = {"ms": 2, "%": 0.1}
SUBJECT = "changing"

Figures = dict[tuple[str, str], float]
"""By what was measured, and its unit."""


def scale(plan: Plan) -> Report:
    """1,000 and 10,000 functions and routes: start-up, one change, lists, a scrape, RSS and CPU"""
    few, many = max(plan.functions // 10, 1), plan.functions
    report = Report(
        "Each size has a new `serve`, with Python functions that each have a package and a route, "
        f"in one namespace, and were never called. It is restarted {STARTS} times, and left alone "
        f"for {IDLE_SECONDS} s. Each list and the scrape is then read {READS} times, and each "
        f"change is made {CHANGES} times, timed from its request to the first answer that shows "
        "it. Times are medians. CPU is that of `serve` itself until it is quiet again, as a mean."
    )
    rows: list[Row] = []
    for limit, small, large in zip((CONSTANT, LINEAR), _measure(few), _measure(many), strict=True):
        for what, unit in small:
            before, after = small[what, unit], large[what, unit]
            ratio = stats.divide(after, before)
            sizes: Row = {f"{few:,}": before, f"{many:,}": after}
            rows.append({"Cost": f"{what}, {unit}", **sizes, "Ratio": ratio})
            claim, floor = f"{what}: ratio ≤ {limit}", NEGLIGIBLE.get(unit, 0)
            claim += f", or under {floor} {unit}" if floor else ""
            measured = f"{show(ratio)}, at {show(after)} {unit}"
            report.check(claim, measured, ratio <= limit or after < floor)
    report.tables.append(rows)
    return report


def _measure(count: int) -> tuple[Figures, Figures]:
    """The costs that should not depend on the size, and those that may grow with it."""
    with new_scope() as scope:
        server = scope.server()
        functions.add_environment(server, "python")
        began = time.monotonic()
        paths = fleet.deploy(server, count)
        linear = {("Creating them", "s"): time.monotonic() - began}
        _rest(server, count)
        linear |= _restarts(server, count)
        constant = {("Idle CPU", "%"): _idle_percent(server)}
        linear["RSS", "MiB"] = procfs.own_rss(server.pid) / procfs.MIB
        linear |= _reads(server, paths[-1].removeprefix("/"))
        constant |= _changes(server)
    return constant, linear


def _rest(server: Server, count: int) -> None:
    """Statuses are gone through after a start, with pauses that a shorter look takes for rest."""
    fleet.wait_for_rest(server, "python", count)
    for _ in range(LONGEST_AFTERMATH):
        before = procfs.own_cpu_seconds(server.pid)
        time.sleep(1)
        if procfs.own_cpu_seconds(server.pid) - before < 0.015:
            return


def _restarts(server: Server, count: int) -> Figures:
    times, cpu = [], []
    for _ in range(STARTS):
        server.stop()
        times.append(_ms(server.start))
        if (routes := server.metric("fissile_router_routes")) < count:
            raise Failure(f"the server is ready with {routes:.0f} of {count} routes")
        _rest(server, count)
        cpu.append(1000 * procfs.own_cpu_seconds(server.pid))
    return {("Start-up to ready", "ms"): median(times), ("Start-up's CPU", "ms"): median(cpu)}


def _idle_percent(server: Server) -> float:
    before = procfs.cpu_times(server.pid)
    time.sleep(IDLE_SECONDS)
    spent = procfs.cpu_spent(before, procfs.cpu_times(server.pid))
    return 100 * sum(spent.values()) / (IDLE_SECONDS * 1e9)


def _reads(server: Server, last: str) -> Figures:
    def get(listener: str, path: str, expected: str) -> None:
        with closing(Client(server.addresses[listener])) as client:
            answer = client.request(path, headers={"Authorization": f"Bearer {server.token}"})
        if answer.status != 200 or expected.encode() not in answer.body:
            raise Failure(f"{path} gave {answer}")

    reads: dict[str, Callable[[], object]] = {
        "The API's list of functions": partial(get, "control", "/v2/functions", last),
        "`fn list`": partial(server.cli, "fn", "list"),
        "`route list`": partial(server.cli, "route", "list"),
        "`pkg list`": partial(server.cli, "pkg", "list"),
        "A scrape": partial(get, "metrics", "/metrics", "fissile_router_routes"),
    }
    return {(what, "ms"): median(_ms(read) for _ in range(READS)) for what, read in reads.items()}


def _changes(server: Server) -> Figures:
    subject, figures = _Subject(server), {}
    for what, change in {
        "A function's new variable": subject.set_variable,
        "A function's new code": subject.set_code,
        "A secret's new value": subject.set_secret,
        "A new route": subject.add_route,
    }.items():
        times = []
        procfs.wait_for_quiet(server.pid, timeout=PATIENCE)
        before = procfs.own_cpu_seconds(server.pid)
        for number in range(CHANGES):
            times.append(_ms(partial(change, number)))
            procfs.wait_for_quiet(server.pid, timeout=PATIENCE)
        spent = procfs.own_cpu_seconds(server.pid) - before
        figures[f"{what}, until live", "ms"] = median(times)
        figures[f"{what}, CPU", "ms"] = 1000 * spent / CHANGES
    return figures


def _ms(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return 1000 * (time.monotonic() - began)


class _Subject:
    """One more function, whose answer shows its code, its variable and its secret."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._write("POST", "secrets", stringData={"SECRET": ""})
        self._write("POST", "packages", spec=self._package(""))
        self._write("POST", "functions", spec=self._function(""))
        self._route(SUBJECT)

    def set_variable(self, number: int) -> None:
        self._write("PUT", f"functions/{SUBJECT}", spec=self._function(f"(variable {number})"))
        self._await(SUBJECT, f"(variable {number})")

    def set_code(self, number: int) -> None:
        self._write("PUT", f"packages/{SUBJECT}", spec=self._package(f"(code {number})"))
        self._await(SUBJECT, f"(code {number})")

    def set_secret(self, number: int) -> None:
        self._write("PUT", f"secrets/{SUBJECT}", stringData={"SECRET": f"(secret {number})"})
        self._await(SUBJECT, f"(secret {number})")

    def add_route(self, number: int) -> None:
        self._route(f"{SUBJECT}-{number}")

    def _route(self, name: str) -> None:
        target = {"type": "name", "name": SUBJECT}
        spec = {"relativeurl": f"/{name}", "methods": ["GET"], "functionref": target}
        self._write("POST", "triggers/http", metadata={"name": name}, spec=spec)
        self._await(name, "")

    @staticmethod
    def _package(mark: str) -> dict[str, Any]:
        code = f"from os import environ as e\ndef main(): return {mark!r} + e['WORD'] + e['SECRET']"
        literal = base64.b64encode(code.encode()).decode()
        return {"environment": {"name": "python"}, "deployment": {"literal": literal}}

    @staticmethod
    def _function(mark: str) -> dict[str, Any]:
        return {
            "environment": {"name": "python"},
            "package": {"packageref": {"name": SUBJECT}},
            "env": [{"name": "WORD", "value": f"word {mark}"}],
            "envFrom": [{"secretRef": {"name": SUBJECT}}],
        }

    def _write(self, method: str, path: str, **members: Any) -> None:
        resource = {"metadata": {"name": SUBJECT}, **members}
        status, answer = self._server.api(method, f"/v2/{path}", resource)
        if status not in (200, 201):
            raise Failure(f"{method} {path} gave {status}: {answer}")

    def _await(self, route: str, mark: str) -> None:
        deadline = time.monotonic() + PATIENCE
        with closing(Client(self._server.url)) as client:
            while True:
                answer = client.request(f"/{route}")
                if answer.status == 200 and mark.encode() in answer.body:
                    return
                if answer.ended > deadline:
                    raise Failure(f"after {PATIENCE} s /{route} still gives {answer}")
                # Polling without a pause would take a core from the change.
                time.sleep(0.002)
