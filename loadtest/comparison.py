"""Fissile beside its peers under one load, judged against the cheapest variant of nginx."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median

from tests.harness.servers import fetch

from . import nginx, origin, rounds, stats
from .generators import Tally, wrk
from .peers import BEFORE, FISSILE, NGINX, PLAIN_ONLY, Proxy, Testbed
from .plan import Plan
from .report import Report, Row, verdict
from .rounds import QUALIFYING_ROUNDS, Contender, Series
from .scenario import Scenario
from .scope import new_scope
from .tools import Failure

# Checks that a proxy answers as it should, and returns what loads it for so many seconds.
Load = Callable[[Proxy], Callable[[int], Tally]]


def http1(
    path: str, connections: int = 64, body: int = 0, headers: Mapping[str, str] | None = None
) -> Load:
    def load(proxy: Proxy) -> Callable[[int], Tally]:
        # wrk does not look at bodies, and takes a redirect for success.
        method = "POST" if body else "GET"
        status, _, answer = fetch(proxy.url, path, method, bytes(body) or None, headers)
        if (status, len(answer)) != (200, origin.SIZES[path]):
            raise Failure(f"{proxy.url}{path} gave {status} and {answer[:200]!r}")
        return partial(wrk, proxy.url + path, connections=connections, body=body, headers=headers)

    return load


def play(
    plan: Plan,
    load: Load,
    tunings: Sequence[str] = nginx.SMALL_BODIES,
    scenario: Scenario = Scenario.PLAIN,
    peers: Sequence[str] = (NGINX,),
    also: Sequence[str] = (),
) -> dict[str, Series]:
    """On a new testbed. `--peers` replaces `peers`, but not `also`."""
    names = []
    for name in (*plan.proxies(*peers), *also):
        if name == NGINX:
            names += nginx.variants(tunings)
        elif scenario is Scenario.PLAIN or name not in PLAIN_ONLY:
            names.append(name)
    with new_scope() as scope:
        testbed = Testbed(scope, scenario, plan.before)
        proxies = {name: testbed.proxy(name, scope) for name in dict.fromkeys(names)}
        contenders = {name: Contender(proxy.pid, load(proxy)) for name, proxy in proxies.items()}
        return rounds.play(plan, contenders, list(filter(nginx.is_variant, contenders)))


def finalists(results: Mapping[str, Series]) -> dict[str, Series]:
    """Those that ran in every round."""
    count = len(results[FISSILE].samples)
    return {name: series for name, series in results.items() if len(series.samples) == count}


def cheapest_nginx(results: Mapping[str, Series]) -> str | None:
    rivals = {name: s.cpu_us for name, s in finalists(results).items() if nginx.is_variant(name)}
    return stats.against_best(results[FISSILE].cpu_us, rivals)[0] if rivals else None


def describe(method: str, results: Mapping[str, Series]) -> Report:
    """The finalists' table, and what each variant cost while qualifying if any dropped out."""
    report = rounds.summarize(method, finalists(results), cheapest_nginx(results) or BEFORE)
    if len(finalists(results)) < len(results):
        column = f"CPU µs a request in the first {QUALIFYING_ROUNDS} rounds"
        report.tables.append(
            [
                {"Variant": name, column: median(series.cpu_us[:QUALIFYING_ROUNDS])}
                for name, series in results.items()
                if nginx.is_variant(name)
            ]
        )
    return report


def judge(method: str, results: Mapping[str, Series], limit: float) -> Report:
    """Fissile's CPU a request may be `limit` times the cheapest nginx's."""
    report, ours = describe(method, results), results[FISSILE].cpu_us
    summary: Row = {"Fissile µs": median(ours)}
    if best := cheapest_nginx(results):
        theirs = results[best].cpu_us
        ratio = stats.paired_ratio(ours, theirs)
        report.at_most(f"CPU ÷ {best}'s", ratio, limit)
        summary |= {
            "nginx µs": median(theirs),
            "÷ nginx": ratio,
            "Quartiles": stats.quartiles(ours, theirs),
            "Target": f"{limit:g}",
            "Met": verdict(report.targets[-1])["Met"],
            "Cheapest": best,
        }
    if BEFORE in results:
        before = results[BEFORE].cpu_us
        summary |= {
            "Before µs": median(before),
            "÷ before": stats.paired_ratio(ours, before),
            "Its quartiles": stats.quartiles(ours, before),
        }
    report.summary = [summary]
    return report
