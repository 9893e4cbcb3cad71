"""What it costs to see what functions do: a large scrape, and a flood of log lines."""

import asyncio
import json
import math
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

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
FORMATS = {
    "text": "text/plain",
    "native": "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;"
    "encoding=delimited",
}
CALLERS = 4
LINES_A_SECOND = 100_000
LINE_BYTES = 100
MOST_RECORDS = 100_000
DROPPED = "fissile_function_log_dropped_lines_total"


def scrape(plan: Plan) -> Report:
    """a text and a native scrape of 10,000 functions that have all been called, under load"""
    report = Report(
        f"{plan.functions:,} Python functions, each with a route, are called once, which starts an "
        f"instance of each. One of them then gets {REQUESTS_A_SECOND} requests a second for "
        f"{SECONDS} s: alone, and for each format while curl reads /metrics of `serve` into "
        "/dev/null once a second, uncompressed. Nothing is pinned. RSS is that of `serve` itself."
    )
    costs: dict[str, Row] = {}
    with new_scope() as scope:
        server = scope.server()
        functions.add_environment(server, "python")
        paths = fleet.deploy(server, plan.functions)
        fleet.wait_for_rest(server, "python", plan.functions)
        _call_each(server, paths)
        procfs.wait_for_quiet(server.pid, timeout=30)
        loads = {"Alone": _under_load(server, paths[-1], lambda: None)[1]}
        for name, accept in FORMATS.items():
            rss = procfs.own_rss(server.pid) / MIB
            procfs.reset_peak_rss(server.pid)
            times, answers = _under_load(server, paths[-1], partial(_scrapes, server, accept))
            peak = procfs.own_peak_rss(server.pid) / MIB
            _curl(server, accept, scraped := scope.folder("scrape") / "metrics")
            if (called := count_called(scraped)) != plan.functions:
                raise tools.Failure(f"the {name} scrape has {called} of {plan.functions} functions")
            costs[name] = {
                "Format": name,
                "MiB": scraped.stat().st_size / MIB,
                "Scrape p50 ms": percentile(times, 50),
                "Slowest ms": max(times),
                "RSS MiB before": rss,
                "Peak RSS MiB": peak,
            }
            loads[f"With {name} scrapes"] = answers
            report.samples[f"{name} scrape ms"] = times

    report.tables.append(list(costs.values()))
    report.tables.append([{"Load": name, **_latency(answers)} for name, answers in loads.items()])
    report.at_most("The slowest text scrape", float(costs["text"]["Slowest ms"]), 250, " ms")
    report.at_most("The slowest native scrape", float(costs["native"]["Slowest ms"]), 60, " ms")
    report.at_most("A native scrape", float(costs["native"]["MiB"]), 15, " MiB")
    report.none("failed requests", sum(map(_failed, loads.values())))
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


def _curl(server: Server, accept: str, output: Path) -> float:
    """Milliseconds to the last byte, without curl's own start."""
    flags = ["--silent", "--show-error", "--fail", "--noproxy", "*", "--output", str(output)]
    flags += ["--header", f"Accept: {accept}", "--write-out", "%{time_total} %{content_type}"]
    printed = tools.run([tools.find("curl"), *flags, f"{server.addresses['metrics']}/metrics"])
    seconds, _, content_type = printed.partition(" ")
    if not content_type.startswith(accept.partition(";")[0]):
        raise tools.Failure(f"a scrape for {accept} got {content_type}")
    return 1000 * float(seconds)


def _scrapes(server: Server, accept: str) -> list[float]:
    began, times = time.monotonic(), []
    while (now := time.monotonic()) - began < SECONDS:
        times.append(_curl(server, accept, Path("/dev/null")))
        time.sleep(max(now + SCRAPE_INTERVAL - time.monotonic(), 0))
    return times


def count_called(scraped: Path) -> int:
    """The functions of the fleet that have a count of calls, in either format."""
    content = scraped.read_bytes()
    family = re.search(
        rb"fission_function_calls_total.*?(?=fissi(?:on|le)_(?!function_calls))", content, re.DOTALL
    )
    return len(set(re.findall(rb"hello-\d+", family[0]))) if family else 0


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
        kept = _count_records(server)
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


def _count_records(server: Server) -> int:
    """One answer has only the newest, so it goes back page by page."""
    count, oldest, query = 0, math.inf, {"count": MOST_RECORDS}
    while True:
        page = server.api("GET", f"/v2/functions/printer/logs?{urlencode(query)}")[1]
        if not (older := [record for record in page if record["sequence"] < oldest]):
            return count
        count, oldest = count + len(older), older[0]["sequence"]
        query["until"] = older[0]["time"]


def _follow_without_reading(scope: Scope, server: Server) -> None:
    command = ["sh", "-c", '"$0" fn log --name printer --follow | sleep 600', str(binary())]
    scope.spawn(command, scope.folder("follower") / "log", server.client_env)


def _print(server: Server, neighbour: str, rate: float) -> tuple[int, Row]:
    dropped = server.metric(DROPPED)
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
        "Dropped": int(server.metric(DROPPED) - dropped),
        "Longest pause ms": 1000 * done["worst"],
    }
