"""The first request to a function, when its environment's pool is warm."""

from contextlib import closing

from harness.servers import Server, wait_until

from .. import functions, procfs
from ..client import Answer, Client
from ..plan import Plan
from ..report import Report, Row
from ..scope import Scope, new_scope
from ..stats import percentile
from ..tools import Failure

FUNCTIONS = 40
WARM_CALLS = 20
POOL_SIZE = 3


def cold(_plan: Plan) -> Report:
    """Python and Node.js cold starts from a warm pool, beside warm requests"""
    report = Report(
        f"{FUNCTIONS} hello-world functions a runtime, each with code of its own, through the "
        f"router of an unpinned `serve`. Before each, the pool of {POOL_SIZE} is full and the "
        f"platform quiet; after it come {WARM_CALLS} warm requests. Times include the Python "
        f"client's, on an open connection. Of {FUNCTIONS} samples, p99 is the slowest."
    )
    rows: list[Row] = []
    failed = 0
    with new_scope() as scope:
        server = scope.server()
        for runtime in functions.HELLO:
            functions.add_environment(server, runtime, "--poolsize", str(POOL_SIZE))
            calls = [_first_calls(scope, server, runtime, n) for n in range(FUNCTIONS)]
            failed += sum(answer.status != 200 for each in calls for answer in each)
            first = [each[0].ms for each in calls]
            later = [answer.ms for each in calls for answer in each[1:]]
            rows.append(
                {
                    "Runtime": runtime,
                    **{f"Cold p{p} ms": percentile(first, p) for p in (50, 99)},
                    **{f"Warm p{p} ms": percentile(later, p) for p in (50, 99)},
                }
            )
            report.samples[f"{runtime} cold ms"] = first
            if runtime == "python":
                report.at_most("Python cold start, p50", percentile(first, 50), 5, " ms")
                report.at_most("Python cold start, p99", percentile(first, 99), 20, " ms")
            else:
                report.at_most("Node.js cold start, p50", percentile(first, 50), 15, " ms")
    report.tables.append(rows)
    report.none("failed requests", failed)
    return report


def _first_calls(scope: Scope, server: Server, runtime: str, number: int) -> list[Answer]:
    name = f"{runtime}-{number}"
    code = functions.unique_hello(scope, name, runtime)
    path = functions.deploy(server, name, code, "--no-wait", runtime=runtime)
    wait_until(lambda: functions.pooled(server, runtime) >= POOL_SIZE, f"the {runtime} pool")
    if functions.instances(server, name):
        raise Failure(f"{name} has an instance before its first request")
    with closing(Client(server.url)) as client:
        client.request("/readyz")
        procfs.wait_for_quiet(server.pid)
        answers = [client.request(path)]
        # The pool is being refilled, which is no part of a warm request.
        procfs.wait_for_quiet(server.pid)
        answers += [client.request(path) for _ in range(WARM_CALLS)]
    server.cli("route", "delete", "--name", name)
    server.cli("fn", "delete", "--name", name)
    return answers
