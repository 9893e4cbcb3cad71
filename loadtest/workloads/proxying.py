"""The cost of a request, beside other proxies."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median

from harness.servers import fetch

from .. import origin, procfs, rounds, stats, tls
from ..generators import Tally, h2load, wrk
from ..peers import FISSILE, HAPROXY, NGINX, RIVALS, Proxy
from ..plan import Plan
from ..report import Report, Row, show
from ..rounds import Contender, Series
from ..scope import new_scope
from ..tools import Failure

DIRECT = "no proxy"
# Few, because the bodies in flight when a round ends cost CPU and are not counted.
BULK_CONNECTIONS = 8


def get(plan: Plan) -> Report:
    """small GET, 64 connections: CPU and p99 beside every peer"""
    results = rounds.play(plan, _plaintext(plan, RIVALS, origin.SMALL, 64))
    return _against_both("GET of 14 bytes, 64 connections.", results)


def post(plan: Plan) -> Report:
    """1 KiB POST, 64 connections: CPU and p99 beside nginx and HAProxy"""
    results = rounds.play(plan, _plaintext(plan, [NGINX, HAPROXY], origin.UPLOAD, 64, 1024))
    return _against_both("POST of 1 KiB, 64 connections.", results)


def one(plan: Plan) -> Report:
    """one connection: latency added to that of the origin alone"""
    alone = plan.testbed.origin
    direct = Proxy(alone.pid, f"http://{alone.address}")
    contenders = _plaintext(plan, [NGINX], origin.SMALL, 1)
    results = rounds.play(plan, {**contenders, DIRECT: _contender(direct, origin.SMALL, 1)})
    method = f"GET of 14 bytes, one connection. The CPU and RSS of '{DIRECT}' are the origin's."
    report = rounds.summarize(method, results, NGINX)
    for row, series in zip(report.tables[0], results.values(), strict=True):
        row["Added p50 µs"] = stats.paired_difference(series.p50_us, results[DIRECT].p50_us)
    if NGINX in results:
        excess = stats.paired_difference(results[FISSILE].p50_us, results[NGINX].p50_us)
        report.at_most("Added p50, less nginx's", excess, 0, " µs")
    return report


def down(plan: Plan) -> Report:
    """1 MiB downloads"""
    results = rounds.play(plan, _plaintext(plan, [NGINX], origin.LARGE, BULK_CONNECTIONS))
    return _against_nginx(f"GET of 1 MiB, {BULK_CONNECTIONS} connections.", results, 0.6)


def up(plan: Plan) -> Report:
    """1 MiB uploads"""
    contenders = _plaintext(plan, [NGINX], origin.UPLOAD, BULK_CONNECTIONS, procfs.MIB)
    results = rounds.play(plan, contenders)
    return _against_nginx(f"POST of 1 MiB, {BULK_CONNECTIONS} connections.", results, 0.75)


def over_tls(plan: Plan) -> Report:
    """small GET over TLS, HTTP/1.1"""
    results = _secure(plan, "http/1.1", wrk)
    method = f"GET of 14 bytes, 64 connections made anew in each round; {tls.DESCRIPTION}."
    return _against_nginx(method, results, 1.0)


def h2(plan: Plan) -> Report:
    """small GET over HTTP/2 and TLS"""
    results = _secure(plan, "h2", partial(h2load, connections=8, streams=8))
    method = f"GET of 14 bytes, 8 connections of 8 streams, HTTP/1.1 upstream; {tls.DESCRIPTION}."
    return _against_nginx(method, results, 2.0)


def threads(plan: Plan) -> Report:
    """two router threads: the share of each"""
    with new_scope() as scope:
        router = scope.router(plan.testbed.origin.server, "--router-threads", "2")
        contender = _contender(Proxy(router.pid, router.url), origin.SMALL, 64)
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


def _contender(proxy: Proxy, path: str, connections: int, body: int = 0) -> Contender:
    # wrk does not look at bodies, and takes a redirect for success.
    status, _, answer = fetch(proxy.url, path, "POST" if body else "GET", bytes(body) or None)
    if (status, len(answer)) != (200, origin.SIZES[path]):
        raise Failure(f"{proxy.url}{path} gave {status} and {answer[:200]!r}")
    return Contender(proxy.pid, partial(wrk, proxy.url + path, connections=connections, body=body))


def _plaintext(
    plan: Plan, peers: Sequence[str], path: str, connections: int, body: int = 0
) -> dict[str, Contender]:
    return {
        name: _contender(plan.testbed.proxy(name), path, connections, body)
        for name in plan.proxies(*peers)
    }


def _secure(plan: Plan, protocol: str, generator: Callable[..., Tally]) -> dict[str, Series]:
    identity = plan.testbed.identity
    contenders = {}
    for name in plan.proxies(NGINX):
        proxy = plan.testbed.proxy(name)
        identity.check(proxy.tls_url, protocol)
        load = partial(generator, proxy.tls_url + origin.SMALL, env=identity.client_env)
        contenders[name] = Contender(proxy.pid, load)
    return rounds.play(plan, contenders)


def _against_nginx(method: str, results: Mapping[str, Series], limit: float) -> Report:
    report = rounds.summarize(method, results, NGINX)
    if NGINX in results:
        ratio = stats.paired_ratio(results[FISSILE].cpu_us, results[NGINX].cpu_us)
        report.at_most("CPU ÷ nginx's", ratio, limit)
    return report


def _against_both(method: str, results: Mapping[str, Series]) -> Report:
    report = rounds.summarize(method, results, NGINX)
    ours = results[FISSILE]
    if rivals := {name: results[name] for name in (NGINX, HAPROXY) if name in results}:
        among = f" (the better of {' and '.join(rivals)})" if len(rivals) > 1 else ""
        best, ratio = stats.against_best(ours.cpu_us, {n: s.cpu_us for n, s in rivals.items()})
        report.at_most(f"CPU ÷ {best}'s{among}", ratio, 0.9)
        best, ratio = stats.against_best(ours.p99_us, {n: s.p99_us for n, s in rivals.items()})
        report.at_most(f"p99 ÷ {best}'s{among}", ratio, 1.0)
    return report
