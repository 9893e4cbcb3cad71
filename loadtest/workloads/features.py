"""The cost of a small request with a feature on, beside nginx doing the nearest thing."""

import os
from collections.abc import Callable

from tests.harness.servers import fetch, wait_until

from .. import comparison, credentials, origin
from ..comparison import Load, http1
from ..generators import Tally
from ..peers import Proxy
from ..plan import Plan
from ..report import Report
from ..scenario import REQUESTS_A_SECOND, Scenario
from ..tools import Failure


def access_log(plan: Plan) -> Report:
    """small GET with the access log on"""
    method = (
        "Each proxy writes a line of JSON with the same members to a file, nginx through a buffer "
        "of 256 KiB. A round lasts until the file has a line for every request."
    )
    return _compare(plan, Scenario.ACCESS_LOG, _logged, method)


def jwt(plan: Plan) -> Report:
    """small GET on a route that wants a JWT"""
    method = (
        "Every request has the same HS256 token. Neither build of nginx reads JWTs, so it checks "
        "an expiry and a keyed MD5 of the token with `secure_link`, which is less work."
    )
    return _compare(plan, Scenario.JWT, _authenticated, method)


def rate_limit(plan: Plan) -> Report:
    """small GET on a route with a rate limit that is never reached"""
    method = f"A client may make {REQUESTS_A_SECOND:,} requests a second; nginx has `limit_req`."
    return _compare(plan, Scenario.RATE_LIMIT, http1(origin.SMALL), method)


def _compare(plan: Plan, scenario: Scenario, load: Load, method: str) -> Report:
    results = comparison.play(plan, load, scenario=scenario)
    return comparison.judge(f"GET of 14 bytes, 64 connections. {method}", results, 0.85)


def _logged(proxy: Proxy) -> Callable[[int], Tally]:
    if not (log := proxy.access_log):
        raise Failure(f"{proxy.url} has no access log")
    load = http1(origin.SMALL)(proxy)

    def run(seconds: int) -> Tally:
        tally = load(seconds)
        # A line that is dropped, or written after the round, would cost nothing.
        wanted = f"{tally.requests} lines in {log}"
        wait_until(lambda: log.read_bytes().count(b"\n") >= tally.requests, wanted, timeout=5)
        os.truncate(log, 0)
        return tally

    return run


def _authenticated(proxy: Proxy) -> Callable[[int], Tally]:
    headers = credentials.headers()
    wrong = headers | {"Authorization": headers["Authorization"][:-8] + "A" * 8}
    if (status := fetch(proxy.url, origin.SMALL, headers=wrong)[0]) != 401:
        raise Failure(f"{proxy.url} gave {status} for a wrong signature")
    return http1(origin.SMALL, headers=headers)(proxy)
