"""The cost of a small request over HTTP/1.1, beside other proxies."""

import re
from collections.abc import Mapping
from statistics import median

from .. import comparison, nginx, origin, procfs, rounds, stats
from ..comparison import http1
from ..peers import DIRECT, FISSILE, HAPROXY, NGINX, RIVALS, Proxy
from ..plan import Plan
from ..report import Report, Row, show
from ..rounds import Contender, Series
from ..scope import new_scope
from ..tools import Failure


def get(plan: Plan) -> Report:
    """small GET, 64 connections: CPU and p99 beside every peer"""
    results = comparison.play(plan, http1(origin.SMALL), peers=RIVALS)
    return _with_haproxy("GET of 14 bytes, 64 connections.", results, 0.85)


def post(plan: Plan) -> Report:
    """1 KiB POST, 64 connections: CPU and p99 beside nginx and HAProxy"""
    results = comparison.play(plan, http1(origin.UPLOAD, body=1024), peers=[NGINX, HAPROXY])
    return _with_haproxy("POST of 1 KiB, 64 connections.", results, 0.9)


def connect(plan: Plan) -> Report:
    """small GET, a new connection for each request"""
    load = http1(origin.SMALL, headers={"Connection": "close"})
    results = comparison.play(plan, load, [*nginx.SMALL_BODIES, "unbuffered-4k-deferred"])
    method = (
        "GET of 14 bytes with `Connection: close`, 64 at a time. Upstream connections are kept."
    )
    return comparison.judge(method, results, 0.9)


def one(plan: Plan) -> Report:
    """one connection: latency added to that of the origin alone"""
    results = comparison.play(plan, http1(origin.SMALL, connections=1), also=[DIRECT])
    method = f"GET of 14 bytes, one connection. The CPU and RSS of '{DIRECT}' are the origin's."
    report, finalists = comparison.describe(method, results), comparison.finalists(results)
    for row, series in zip(report.tables[0], finalists.values(), strict=True):
        row["Added p50 µs"] = stats.paired_difference(series.p50_us, results[DIRECT].p50_us)
    if rivals := [series for name, series in finalists.items() if nginx.is_variant(name)]:
        excess = max(stats.paired_difference(results[FISSILE].p50_us, s.p50_us) for s in rivals)
        report.at_most("Added p50, less the quickest nginx's", excess, 0, " µs")
    return report


def threads(plan: Plan) -> Report:
    """two router threads: the share of each"""
    with new_scope() as scope:
        router = scope.router(plan.testbed.origin.server, "--router-threads", "2")
        contender = Contender(router.pid, http1(origin.SMALL)(Proxy(router.pid, router.url)))
        results = rounds.play(plan, {FISSILE: contender})
        samples = results[FISSILE].samples
        names = {thread: procfs.thread_name(thread) for thread in samples[0].thread_ns}
    method = "GET of 14 bytes, 64 connections, two unpinned threads. Shares of the router's CPU."
    report = rounds.summarize(method, results, NGINX)
    workers = {thread: name for thread, name in names.items() if re.fullmatch(r"router-\d+", name)}
    if len(workers) != 2:
        raise Failure(f"expected two threads named router-N among {sorted(names.values())}")
    rows: list[Row] = []
    for thread, name in workers.items():
        shares = [100 * s.thread_ns[thread] / sum(s.thread_ns.values()) for s in samples]
        share = median(shares)
        rows.append({"Thread": name, "Median %": share, "Least": min(shares), "Most": max(shares)})
        report.check(f"{name} takes 40-60% of the CPU", f"{show(share)}%", 40 <= share <= 60)
    report.tables.append(rows)
    return report


def _with_haproxy(method: str, results: Mapping[str, Series], limit: float) -> Report:
    report, ours = comparison.judge(method, results, limit), results[FISSILE]
    if HAPROXY in results:
        ratio = stats.paired_ratio(ours.cpu_us, results[HAPROXY].cpu_us)
        report.at_most(f"CPU ÷ {HAPROXY}'s", ratio, 0.9)
    names = (comparison.cheapest_nginx(results), HAPROXY)
    if rivals := {name: series.p99_us for name, series in results.items() if name in names}:
        best, ratio = stats.against_best(ours.p99_us, rivals)
        among = f" (the better of {' and '.join(rivals)})" if len(rivals) > 1 else ""
        report.at_most(f"p99 ÷ {best}'s{among}", ratio, 1.0)
    return report
