"""What a large route table costs."""

import json
import random
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from tests.harness.servers import Router, Server, wait_until

from .. import origin, procfs, rounds, stats, tools
from ..client import Client
from ..generators import wrk
from ..plan import Plan
from ..report import Report
from ..scope import Scope, new_scope

ROUTES = 10_000
ADDITIONS = 30
API_CONNECTIONS = 4
BASELINE = "1 route"


def routes(plan: Plan) -> Report:
    """10,000 routes against 1: CPU, RSS, and the time until a new route is live"""
    with new_scope() as scope:
        _, small = _platform(scope, 1)
        server, large = _platform(scope, ROUTES)
        everywhere = random.Random(plan.seed).sample(range(ROUTES), ROUTES)
        contenders = {
            BASELINE: _contender(scope, small, [0]),
            f"{ROUTES:,} routes, one called": _contender(scope, large, [ROUTES // 2]),
            f"{ROUTES:,} routes, all called": _contender(scope, large, everywhere),
        }
        results = rounds.play(plan, contenders)
        delays = [_ms_until_live(server, large, ROUTES + n) for n in range(ADDITIONS)]
        rss, peak = (read(large.pid) / procfs.MIB for read in (procfs.rss, procfs.peak_rss))

    method = (
        "GET of 14 bytes, 64 connections, exact routes to one function. Each table has a `serve`, "
        "an origin and a router of its own, which runs while the routes are created. "
        f"Then {ADDITIONS} routes are added singly, each timed from the API's answer to a 200."
    )
    report = rounds.summarize(method, results, BASELINE)
    report.tables.append(
        [
            {
                "New route p50 ms": stats.percentile(delays, 50),
                "Slowest ms": max(delays),
                "RSS MiB afterwards": rss,
                "Peak RSS MiB": peak,
            }
        ]
    )
    report.samples["new route ms"] = delays
    baseline = results.pop(BASELINE)
    for name, series in results.items():
        ratio = stats.paired_ratio(series.cpu_us, baseline.cpu_us)
        report.at_most(f"CPU with {name} ÷ {BASELINE}", ratio, 1.05)
    report.at_most("RSS", max(rss, *(series.rss_mib for series in results.values())), 60, " MiB")
    report.at_most("A new route is live, p50", stats.percentile(delays, 50), 30, " ms")
    report.at_most("A new route is live, slowest", max(delays), 30, " ms")
    return report


def _path(number: int) -> str:
    return f"/api/team{number % 100:02}/service{number:05}"


def _platform(scope: Scope, count: int) -> tuple[Server, Router]:
    server = origin.start(scope).server
    router = scope.router(server, "--router-threads", "1", prefix=tools.on_proxy_core())
    with ThreadPoolExecutor(API_CONNECTIONS) as pool:
        # In batches, so that an interrupt waits for a few and not for all.
        batches = [range(start, min(start + 250, count)) for start in range(0, count, 250)]
        list(pool.map(partial(_create, server), batches))
    wait_until(lambda: router.metric("fissile_router_routes") >= count, f"{count} routes")
    procfs.wait_for_quiet(server.pid, timeout=60)
    return server, router


def _create(server: Server, numbers: Sequence[int]) -> float:
    """Returns the time of the API's last answer."""
    headers = {"Authorization": f"Bearer {server.token}"}
    with closing(Client(server.addresses["control"])) as api:
        for number in numbers:
            route = {
                "metadata": {"name": f"route-{number}", "namespace": "default"},
                "spec": {
                    "relativeurl": _path(number),
                    "methods": ["GET"],
                    "functionref": {"type": "name", "name": origin.FUNCTION},
                },
            }
            answer = api.request("/v2/triggers/http", "POST", json.dumps(route).encode(), headers)
            if answer.status != 201:
                raise tools.Failure(f"route {number} was not created: {answer}")
    return answer.ended


def _contender(scope: Scope, router: Router, numbers: Sequence[int]) -> rounds.Contender:
    paths = scope.folder("paths") / "paths"
    paths.write_text("".join(f"{_path(number)}\n" for number in numbers))
    return rounds.Contender(router.pid, partial(wrk, router.url, paths=paths))


def _ms_until_live(server: Server, router: Router, number: int) -> float:
    procfs.wait_for_quiet(server.pid)
    with closing(Client(router.url)) as client:
        if (answer := client.request(_path(number))).status != 404:
            raise tools.Failure(f"a route that does not exist gave {answer}")
        created = _create(server, [number])
        while (answer := client.request(_path(number))).status != 200:
            if answer.ended - created > 10:
                raise tools.Failure(f"after 10 s a new route still gives {answer}")
            # Polling without a pause would take the core on which the table is built.
            time.sleep(0.001)
    return 1000 * (answer.ended - created)
