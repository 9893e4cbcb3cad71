"""What a route to an alias costs the router, beside a route to the function itself."""

from statistics import median

from tests.harness.servers import Server

from .. import functions, origin, rounds, stats, tools
from ..comparison import http1
from ..peers import Proxy
from ..plan import Plan
from ..report import Report, Row
from ..rounds import Contender
from ..scope import new_scope

PLAIN, CONTROL, ALIAS = "plain", "plain again", "alias"
WEIGHTED, SPLIT = "two functions", "split alias"
# Two back ends cost more than one, whatever chooses between them.
BASELINES = {ALIAS: PLAIN, SPLIT: WEIGHTED}
TWIN = "twin"


def aliased(plan: Plan) -> Report:
    """small GET on a route to an alias, and to a split one, beside a plain route"""
    function = origin.FUNCTION
    targets = {
        PLAIN: [function],
        CONTROL: [function],
        ALIAS: [f"{function}:whole"],
        WEIGHTED: [function, "--weight", "50", "--function", TWIN, "--weight", "50"],
        SPLIT: [f"{function}:split"],
    }
    hosts = {name: f"route-{number}.test" for number, name in enumerate(targets)}
    with new_scope() as scope:
        server = origin.start(scope).server
        _copy(server, function, TWIN)
        first = functions.publish(server, function)
        server.cli("fn", "update-container", "--name", function, "-e", "VERSION=2")
        split = ["--weight", "50", "--secondary-version", functions.publish(server, function)]
        functions.add_alias(server, function, "whole", first)
        functions.add_alias(server, function, "split", first, *split)
        for name, host in hosts.items():
            rules = ["--host", host, "--prefix", origin.PREFIX, "--keepprefix"]
            server.cli("route", "create", "--function", *targets[name], *rules)
        router = scope.router(server, "--router-threads", "1", prefix=tools.on_proxy_core())
        proxy = Proxy(router.pid, router.url)
        contenders = {
            name: Contender(router.pid, http1(origin.SMALL, headers={"Host": host})(proxy))
            for name, host in hosts.items()
        }
        results = rounds.play(plan, contenders)

    report = Report(
        "GET of 14 bytes, 64 connections, through one router with a route for each row. The last "
        f"two give half to each of two back ends. The row '{CONTROL}' shows the noise."
    )
    plain = results[PLAIN].cpu_us
    rows: list[Row] = [
        {
            "Route": name,
            "CPU µs a request": median(series.cpu_us),
            f"CPU ÷ {PLAIN}": stats.paired_ratio(series.cpu_us, plain),
            "Quartiles": stats.quartiles(series.cpu_us, plain),
            "Requests/s": median(series.rates),
        }
        for name, series in results.items()
    ]
    report.tables.append(rows)
    report.samples = {f"{name} CPU µs": series.cpu_us for name, series in results.items()}
    for name, baseline in BASELINES.items():
        ratio = stats.paired_ratio(results[name].cpu_us, results[baseline].cpu_us)
        report.at_most(f"CPU of the {name} ÷ {baseline}", ratio, 1)
    return report


def _copy(server: Server, function: str, name: str) -> None:
    original = server.api("GET", f"/v2/functions/{function}")[1]
    metadata = {"name": name, "annotations": original["metadata"].get("annotations")}
    copy = {"metadata": metadata, "spec": original["spec"]}
    status, answer = server.api("POST", "/v2/functions", copy)
    if status != 201:
        raise tools.Failure(f"{name} was not created: {answer}")
