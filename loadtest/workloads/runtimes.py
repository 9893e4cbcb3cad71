"""The CPU that a runtime spends on a request, beside the usual server of its language."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from functools import partial

from tests.harness.servers import Server, wait_until

from .. import functions, procfs, rounds, stats, tools
from ..generators import wrk
from ..peers import FISSILE
from ..plan import Plan
from ..report import Report
from ..scope import new_scope

BASELINES = tools.HERE / "baselines"
CONNECTIONS = 16
# Node compiles hot code only after some thousands of requests.
WARM_UP_SECONDS = 2
METHOD = (
    f"Hello world, {CONNECTIONS} connections, through the router. Each server is one instance on "
    "a core of its own, the baselines as container functions; `serve` and wrk share the other "
    "core. CPU is the instance's alone."
)


def flask(plan: Plan) -> Report:
    """the Python runtime beside Flask on gunicorn: CPU a request"""
    gunicorn = [sys.executable, "-m", "gunicorn", "--chdir", str(BASELINES)]
    gunicorn += ["--config", str(BASELINES / "flask_hello.py"), "flask_hello:app"]
    baselines = {"gunicorn gthread": [*gunicorn, "-k", "gthread"], "gunicorn sync": gunicorn}
    results = _play(plan, "python", baselines, at_a_time=1)
    report = _summarize(
        f"{METHOD} An instance gets one request at a time, which is the default. gunicorn has one "
        "worker and no access log; only gthread keeps connections open. The cheaper is judged.",
        results,
        "gunicorn gthread",
    )
    rivals = {name: results[name].cpu_us for name in baselines}
    best, ratio = stats.against_best(results[FISSILE].cpu_us, rivals)
    report.at_most(f"Python's CPU a request ÷ {best}", ratio, 0.5)
    return report


def express(plan: Plan) -> Report:
    """the Node.js runtime beside Express, set up as Fission does: CPU a request"""
    command = [tools.find("node"), str(BASELINES / "express.cjs")]
    baselines = {"Express": command, "Express, no log": [*command, "--quiet"]}
    results = _play(plan, "nodejs", baselines, at_a_time=CONNECTIONS)
    report = _summarize(
        f"{METHOD} An instance takes all {CONNECTIONS} at a time. Express 5 is set up as in "
        "Fission's image: four body parsers, two other routes, ETags and a pino line a request. "
        "Fissile's runtime logs no requests, so Express also runs without that line.",
        results,
        "Express",
    )
    ratio = stats.paired_ratio(results[FISSILE].cpu_us, results["Express"].cpu_us)
    report.at_most("Node.js's CPU a request ÷ Express", ratio, 0.25)
    return report


def _summarize(method: str, results: Mapping[str, rounds.Series], baseline: str) -> Report:
    report = rounds.summarize(method, results, baseline)
    report.tables[0] = [{"Server": row.pop("Proxy"), **row} for row in report.tables[0]]
    return report


def _play(
    plan: Plan, runtime: str, baselines: Mapping[str, Sequence[str]], at_a_time: int
) -> dict[str, rounds.Series]:
    with new_scope() as scope:
        server = scope.server("--router-threads", "1", prefix=tools.on_load_core())
        functions.add_environment(server, runtime, "--poolsize", "0")
        slots = ("--concurrency", "1", "--rpp", str(at_a_time))
        functions.deploy(server, "hello", functions.HELLO[runtime], *slots, runtime=runtime)
        contenders = {FISSILE: _contender(server, "hello")}
        for number, (label, command) in enumerate(baselines.items()):
            name = f"baseline-{number}"
            server.cli(
                *("fn", "run-container", "--name", name, "--command", shlex.join(command)),
                *("--minscale", "1", "--maxscale", "1"),
                *("--annotation", f"fissile/max-requests-per-instance={at_a_time}"),
            )
            server.cli("route", "create", "--name", name, "--function", name, "--url", f"/{name}")
            contenders[label] = _contender(server, name)
        return rounds.play(plan, contenders)


def _contender(server: Server, name: str) -> rounds.Contender:
    wait_until(lambda: server.get(f"/{name}")[2] == b"Hello, world!\n", f"the greeting of {name}")
    (instance,) = server.api("GET", f"/v2/functions/{name}/pods")[1]
    for thread in procfs.cpu_times(instance["pid"]):
        os.sched_setaffinity(thread, {tools.cores()[0]})
    load = partial(wrk, f"{server.url}/{name}", connections=CONNECTIONS)
    load(WARM_UP_SECONDS)
    return rounds.Contender(instance["pid"], load)
