"""How soon provisioned instances are ready, and what their start costs a neighbour."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from tests.harness.servers import Server

from .. import fleet, functions
from ..client import Answer, Client
from ..plan import Plan
from ..report import Report, Row
from ..scope import new_scope
from ..stats import percentile
from ..tools import Failure
from ..traffic import failures

INSTANCES = 20
TRIALS = 10
POLL_SECONDS = 0.005
MOST_SECONDS = 60
FUNCTION = "provisioned"


@dataclass(frozen=True)
class Trial:
    ready_ms: float
    at_rest: Answer
    meanwhile: Answer
    overlaps: bool
    """The neighbour's call began before the instances were ready."""


def provisioned(_plan: Plan) -> Report:
    """20 provisioned instances: the time until all are ready, and a neighbour's cold start"""
    report = Report(
        f"A cold hello-world function is given {INSTANCES} provisioned instances through the API, "
        f"which is then asked for them every {1000 * POLL_SECONDS:g} ms. Once the first is seen, "
        "another cold function of the environment is called. A third was called before, at rest. "
        f"Each of {TRIALS} trials has a new, unpinned `serve` with the default pool."
    )
    rows: list[Row] = []
    answers: list[Answer] = []
    late = 0
    for runtime in ("python", "nodejs"):
        trials = [_trial(runtime) for _ in range(TRIALS)]
        series = {
            "All ready": [trial.ready_ms for trial in trials],
            "Cold start at rest": [trial.at_rest.ms for trial in trials],
            "Cold start meanwhile": [trial.meanwhile.ms for trial in trials],
        }
        for what, times in series.items():
            figures = {"p50 ms": percentile(times, 50), "Slowest ms": max(times)}
            rows.append({"Runtime": runtime, "What": what, **figures})
            report.samples[f"{runtime}: {what}, ms"] = times
        answers += [answer for trial in trials for answer in (trial.at_rest, trial.meanwhile)]
        late += sum(not trial.overlaps for trial in trials)
    report.tables = [rows, failures(answers)]
    report.none("failed requests", sum(answer.status != 200 for answer in answers))
    report.none("neighbour that was called too late to count", late)
    return report


def _trial(runtime: str) -> Trial:
    with new_scope() as scope, ThreadPoolExecutor(1) as background:
        server = scope.server()
        functions.add_environment(server, runtime)
        _, first, second = (
            functions.deploy(
                server,
                name,
                functions.unique_hello(scope, name, runtime),
                "--no-wait",
                runtime=runtime,
            )
            for name in (FUNCTION, "first", "second")
        )
        with closing(Client(server.url)) as client:
            client.request("/readyz")
            fleet.wait_for_rest(server, runtime, routes=3)
            at_rest = client.request(first)
            fleet.wait_for_rest(server, runtime, routes=3)
            asked = _provision(server)
            _await_ready(server, 1)
            call = background.submit(client.request, second)
            ready = _await_ready(server, INSTANCES)
            meanwhile = call.result()
    return Trial(1000 * (ready - asked), at_rest, meanwhile, meanwhile.started < ready)


def _provision(server: Server) -> float:
    """Returns when it asked."""
    path = f"/v2/functions/{FUNCTION}"
    function = server.api("GET", path)[1]
    function["spec"]["provisionedConcurrency"] = {"target": INSTANCES}
    asked = time.monotonic()
    status, answer = server.api("PUT", path, function)
    if status != 200:
        raise Failure(f"{FUNCTION} was not updated: {answer}")
    return asked


def _await_ready(server: Server, count: int) -> float:
    """Returns when it saw them. `wait_until` would look too seldom."""
    deadline = time.monotonic() + MOST_SECONDS
    while time.monotonic() < deadline:
        pods = server.api("GET", f"/v2/functions/{FUNCTION}/pods")[1]
        if sum(pod["state"] == "Running" for pod in pods) >= count:
            return time.monotonic()
        time.sleep(POLL_SECONDS)
    raise Failure(f"{count} instances were not ready in {MOST_SECONDS} s")
