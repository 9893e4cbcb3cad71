"""How many instances load gets, and what happens to load beyond the last one."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.harness.servers import Router

from .. import functions, procfs, tools
from ..client import Answer
from ..generators import wrk
from ..openloop import offer
from ..plan import Plan
from ..report import Report, Row, show
from ..scope import new_scope
from ..stats import divide, percentile
from ..traffic import failures

SETTLE_SECONDS = 15

INSTANCES = 4
SERVICE_SECONDS = 0.05
CAPACITY = INSTANCES / SERVICE_SECONDS
BYSTANDER_RATE = 20
# A queue must stand for 2 s before requests are refused. Steady state is judged after that.
ONSET_SECONDS = 4


def settle(_plan: Plan) -> Report:
    """64 clients on a hello-world function with default settings: instances"""
    with new_scope() as scope, ThreadPoolExecutor(1) as background:
        server = scope.server()
        functions.add_environment(server, "python")
        path = functions.deploy(server, "hello", functions.HELLO["python"])
        load = background.submit(wrk, server.url + path, SETTLE_SECONDS, pinned=False)
        counts = []
        while not load.done():
            counts.append(functions.instances(server, "hello"))
            time.sleep(0.1)
        tally = load.result()
    report = Report(
        f"64 connections call a Python function for {SETTLE_SECONDS} s through the router of an "
        "unpinned `serve`. Instances are counted ten times a second, for as long as the load lasts."
    )
    row: Row = {
        "Instances at the peak": max(counts),
        "At the end": counts[-1],
        "Requests/s": tally.requests / tally.seconds,
        "p50 ms": tally.p50_us / 1000,
        "p99 ms": tally.p99_us / 1000,
    }
    report.tables.append([row])
    report.samples["instances"] = counts
    report.at_most("Instances at the end", counts[-1], 8)
    report.none("errors", tally.errors)
    return report


@dataclass(frozen=True)
class Phase:
    factor: int
    seconds: int
    answers: list[Answer]
    bystander: list[Answer]
    rss_mib: list[float]
    """At the start, and after each second."""

    def times(self, status: int) -> list[float]:
        return [answer.ms for answer in self.answers if answer.status == status]

    @property
    def goodput(self) -> float:
        start = self.answers[0].started
        return goodput(self.answers, start + ONSET_SECONDS, start + self.seconds)

    def row(self) -> Row:
        return {
            "Offered/s": round(self.factor * CAPACITY),
            "Seconds": self.seconds,
            "Goodput/s": self.goodput,
            **{f"200 p{p} ms": percentile(self.times(200), p) for p in (50, 99)},
            "429s": len(self.times(429)),
            **{f"429 p{p} ms": percentile(self.times(429), p) for p in (50, 99)},
            "Second function p99 ms": percentile([answer.ms for answer in self.bystander], 99),
        }


def goodput(answers: Sequence[Answer], start: float, end: float) -> float:
    """Successes a second that ended in the window: a queue drained later earns nothing."""
    return sum(a.status == 200 and start <= a.ended < end for a in answers) / (end - start)


def overload(_plan: Plan) -> Report:
    """a function offered once and five times its capacity: goodput, 429s and RSS"""
    with new_scope() as scope:
        server = scope.server()
        functions.add_environment(server, "python")
        code = tools.render("sleeper.py", scope.folder("code"), seconds=SERVICE_SECONDS)
        busy = functions.deploy(server, "busy", code, "--concurrency", str(INSTANCES), "--rpp", "1")
        other = functions.deploy(server, "other", functions.HELLO["python"])
        router = scope.router(server, "--router-threads", "1")
        # The first run starts the instances, and the second keeps them all busy.
        for _ in range(2):
            saturated = wrk(router.url + busy, 2, connections=2 * INSTANCES, pinned=False)
        full = asyncio.run(_phase(router, busy, other, factor=1, seconds=8))
        over = asyncio.run(_phase(router, busy, other, factor=5, seconds=14))

    peak = max((saturated.requests - saturated.errors) / saturated.seconds, full.goodput)
    report = Report(
        f"A function of {INSTANCES} instances that takes {SERVICE_SECONDS} s has a capacity of "
        f"{CAPACITY:g}/s. Requests arrive evenly at a separate router, and are timed from when "
        f"they were due; a second function gets {BYSTANDER_RATE}/s. Goodput and RSS growth leave "
        f"out the first {ONSET_SECONDS} s. Peak goodput, the better of a closed loop and the first "
        f"row, was {show(peak)}/s."
    )
    unexpected = [answer for answer in full.answers + over.answers if answer.status != 429]
    bystander = full.bystander + over.bystander
    memory: Row = {"Second of overload": "Router RSS MiB"}
    memory |= {str(second): rss for second, rss in enumerate(over.rss_mib) if second % 2 == 0}
    report.tables = [[full.row(), over.row()], [memory], failures(unexpected + bystander)]
    share = 100 * divide(over.goodput, peak)
    report.check("Goodput in overload ≥ 90% of the peak", f"{show(share)}%", share >= 90)
    report.at_most("Time to a 429, p50", percentile(over.times(429), 50), 100, " ms")
    growth = max(over.rss_mib[ONSET_SECONDS:]) - over.rss_mib[ONSET_SECONDS]
    report.at_most("RSS growth in overload", growth, 2, " MiB")
    report.none("answers but 200 and 429", sum(answer.status != 200 for answer in unexpected))
    report.none("failures of the second function", sum(a.status != 200 for a in bystander))
    return report


async def _phase(router: Router, busy: str, other: str, factor: int, seconds: int) -> Phase:
    async def watch_rss() -> list[float]:
        sizes = [procfs.rss(router.pid)]
        for _ in range(seconds):
            await asyncio.sleep(1)
            sizes.append(await asyncio.to_thread(procfs.rss, router.pid))
        return [size / procfs.MIB for size in sizes]

    rss_mib, answers, bystander = await asyncio.gather(
        watch_rss(),
        offer(router.url, busy, factor * CAPACITY, seconds),
        offer(router.url, other, BYSTANDER_RATE, seconds),
    )
    return Phase(factor, seconds, answers, bystander, rss_mib)
