"""What it costs to see what functions do: a large scrape, and a flood of log lines."""

import asyncio
import json
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from tests.harness.servers import Server, binary

from .. import fleet, functions, openloop, procfs, tools
from ..client import Answer, Client
from ..plan import Plan
from ..procfs import MIB
from ..report import Report, Row
from ..scope import Scope, new_scope
from ..stats import percentile

T = TypeVar("T")

REQUESTS_A_SECOND = 500
SECONDS = 10
SCRAPE_INTERVAL = 1
CALLERS = 4
LINES_A_SECOND = 100_000
LINE_BYTES = 100
DROPPED = "fissile_function_log_dropped_lines_total"


def scrape(plan: Plan) -> Report:
    """a scrape of 10,000 functions that have all been called, under load"""
    with new_scope() as scope:
        server = scope.server()
        functions.add_environment(server, "python")
        paths = fleet.deploy(server, plan.functions)
        fleet.wait_for_rest(server, "python", plan.functions)
        _call_each(server, paths)
        procfs.wait_for_quiet(server.pid, timeout=30)
        _, calm = _under_load(server, paths[-1], lambda: None)
        rss = procfs.own_rss(server.pid) / MIB
        procfs.reset_peak_rss(server.pid)
        times, disturbed = _under_load(server, paths[-1], lambda: _scrapes(server))
        peak = procfs.own_peak_rss(server.pid) / MIB
        _curl(server, text := scope.folder("scrape") / "metrics")
        size = text.stat().st_size / MIB
        series, called = count_series(text)
    if called != plan.functions:
        raise tools.Failure(f"the scrape has calls of {called} of {plan.functions} functions")

    report = Report(
        f"{plan.functions:,} Python functions, each with a route, are called once, which starts an "
        f"instance of each. One of them then gets {REQUESTS_A_SECOND} requests a second for "
        f"{SECONDS} s, twice. The second time, curl reads /metrics of `serve` into /dev/null once "
        "a second. Nothing is pinned. RSS is that of `serve` itself."
    )
    cost: Row = {"Functions": called, "Series": series, "MiB": size}
    cost |= {"Scrape p50 ms": percentile(times, 50), "Slowest ms": max(times)}
    report.tables.append([cost | {"RSS MiB before": rss, "Peak RSS MiB": peak}])
    report.tables.append(
        [{"Load": "Alone", **_latency(calm)}, {"Load": "With scrapes", **_latency(disturbed)}]
    )
    report.samples["scrape ms"] = times
    report.at_most("The slowest scrape", max(times), 250, " ms")
    report.none("failed requests", _failed([*calm, *disturbed]))
    return report


def _call_each(server: Server, paths: Sequence[str]) -> None:
    def call(path: str) -> None:
        with closing(Client(server.url)) as client:
            if (answer := client.request(path)).status != 200:
                raise tools.Failure(f"{path} gave {answer}")

    pool = ThreadPoolExecutor(CALLERS)
    try:
        list(pool.map(call, paths))
    finally:
        pool.shutdown(cancel_futures=True)


def _curl(server: Server, output: Path) -> float:
    """Milliseconds to the last byte, without curl's own start."""
    flags = ("--silent", "--show-error", "--fail", "--noproxy", "*", "--write-out", "%{time_total}")
    url = f"{server.addresses['metrics']}/metrics"
    return 1000 * float(tools.run([tools.find("curl"), *flags, "--output", output, url]))


def _scrapes(server: Server) -> list[float]:
    began, times = time.monotonic(), []
    while (now := time.monotonic()) - began < SECONDS:
        times.append(_curl(server, Path("/dev/null")))
        time.sleep(max(now + SCRAPE_INTERVAL - time.monotonic(), 0))
    return times


def count_series(scraped: Path) -> tuple[int, int]:
    """All series, and the functions that have a count of calls."""
    series, called = 0, set()
    with scraped.open("rb") as lines:
        for line in lines:
            series += not line.startswith((b"#", b"\n"))
            if line.startswith(b"fission_function_calls_total{"):
                called.add(line.partition(b'function_name="')[2].partition(b'"')[0])
    return series, len(called)


def _under_load(server: Server, path: str, work: Callable[[], T]) -> tuple[T, list[Answer]]:
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(work)
        answers = asyncio.run(openloop.offer(server.url, path, REQUESTS_A_SECOND, SECONDS))
        return outcome.result(), answers


def _failed(answers: Sequence[Answer]) -> int:
    return sum(answer.status != 200 for answer in answers)


def _latency(answers: Sequence[Answer]) -> Row:
    times = [answer.ms for answer in answers]
    row: Row = {f"Request p{p} ms": percentile(times, p) for p in (50, 99)}
    return row | {"Slowest ms": max(times), "Failed": _failed(answers)}


def flood(_plan: Plan) -> Report:
    """a function that prints 100,000 lines a second: its rate, a neighbour's latency, and RSS"""
    report = Report(
        f"A Python function prints lines of {LINE_BYTES} bytes, each with a write of its own, for "
        f"{SECONDS} s at a time. Meanwhile another gets {REQUESTS_A_SECOND} requests a second. The "
        "follower is `fn log --follow` into a pipe that nobody reads. The longest pause is that of "
        "100 lines. RSS and CPU are those of `serve` itself, and nothing is pinned."
    )
    with new_scope() as scope:
        server = scope.server()
        functions.add_environment(server, "python")
        code = tools.render("printer.py", scope.folder("printer"), width=LINE_BYTES - 1)
        functions.deploy(server, "printer", code)
        neighbour = functions.deploy(server, "neighbour", functions.HELLO["python"])
        _, calm = _under_load(server, neighbour, lambda: None)
        rss = procfs.own_rss(server.pid) / MIB
        rows: list[Row] = [{"Printing": "None", **_latency(calm), "Peak RSS MiB": rss}]
        report.tables.append(rows)
        printed = 0
        for name, rate, followed in (
            ("Paced", LINES_A_SECOND, False),
            ("Paced, with a follower", LINES_A_SECOND, True),
            ("Flat out", math.inf, False),
        ):
            with new_scope() as followers:
                if followed:
                    _follow_without_reading(followers, server)
                lines, row = _print(server, neighbour, rate)
            printed += lines
            rows.append({"Printing": name, **row})
        procfs.wait_for_quiet(server.pid)
        kept = len(server.api("GET", f"/v2/functions/printer/logs?count={printed}")[1])
        dropped = int(server.metric(DROPPED, function_name="printer"))

    def column(name: str, among: Sequence[Row]) -> list[float]:
        return [float(row[name]) for row in among]

    slowest = min(column("Lines a second", rows[1:3]))
    enough = 0.99 * LINES_A_SECOND
    report.check(f"It prints ≥ {enough:,.0f} lines a second", f"{slowest:,.0f}", slowest >= enough)
    quiet, *loud = column("Request p99 ms", rows[:3])
    report.at_most("The neighbour's p99 grows by", max(loud) - quiet, 5, " ms")
    report.at_most("Peak RSS growth", max(column("Peak RSS MiB", rows)) - rss, 8, " MiB")
    report.none("failed requests", int(sum(column("Failed", rows))))
    report.none("lines that are neither kept nor counted as dropped", printed - kept - dropped)
    return report


def _follow_without_reading(scope: Scope, server: Server) -> None:
    command = ["sh", "-c", '"$0" fn log --name printer --follow | sleep 600', str(binary())]
    scope.spawn(command, scope.folder("follower") / "log", server.client_env)


def _print(server: Server, neighbour: str, rate: float) -> tuple[int, Row]:
    procfs.reset_peak_rss(server.pid)
    before = procfs.own_cpu_seconds(server.pid)
    (status, _, body), answers = _under_load(
        server, neighbour, lambda: server.get(f"/printer?rate={rate}&seconds={SECONDS}")
    )
    if status != 200:
        raise tools.Failure(f"the function that prints gave {status} and {body!r}")
    done = json.loads(body)
    return done["lines"], {
        **_latency(answers),
        "Peak RSS MiB": procfs.own_peak_rss(server.pid) / MIB,
        "CPU %": 100 * (procfs.own_cpu_seconds(server.pid) - before) / SECONDS,
        "Lines a second": done["lines"] / done["seconds"],
        "Longest pause ms": 1000 * done["worst"],
    }
