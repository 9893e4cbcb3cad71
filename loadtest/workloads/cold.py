"""The first request to a function, when its environment's pool is warm."""

from contextlib import closing
from pathlib import Path

from tests.harness.servers import Server, wait_until

from .. import functions, procfs
from ..calls.apps import App
from ..calls.cases import CASES, PLAIN
from ..calls.languages import LANGUAGES
from ..client import Answer, Client
from ..plan import Plan
from ..report import Report, Row
from ..scope import Scope, new_scope
from ..stats import percentile
from ..tools import Failure

FUNCTIONS = 40
WARM_CALLS = 20
POOL_SIZE = 3
APPS = 15
#: What an app's cold start may take beyond its import.
APP_ALLOWANCE_MS = 5
COMPILED = {"go", "rust", "csharp"}
# By row: what is measured, a percentile, and its limit in milliseconds.
TARGETS = {
    "python": [("Python cold start", 50, 2), ("Python cold start", 99, 20)],
    "nodejs": [("Node.js cold start", 50, 3)],
    "go": [("Go cold start", 50, 3)],
    "go, cached": [("Go cold start, cached", 50, 3)],
    "rust": [("Rust cold start", 50, 15)],
    "rust, cached": [("Rust cold start, cached", 50, 15)],
}


def cold(_plan: Plan) -> Report:
    """Python and Node.js cold starts from a warm pool, beside warm requests"""
    return _cold_starts("python", "nodejs")


def compiled(_plan: Plan) -> Report:
    """The same for Go and Rust"""
    return _cold_starts("go", "rust")


def others(_plan: Plan) -> Report:
    """The same for C#, PHP and a shell script, without a target"""
    return _cold_starts("csharp", "php", "binary")


def apps(_plan: Plan) -> Report:
    """Cold starts of the Flask, FastAPI and Express apps, beside their own import time"""
    report = Report(
        f"{APPS} copies of each app of the `call-` workloads, started as in `cold`. An import is "
        "timed inside a new interpreter, with bytecode for its libraries: the whole of it, and the "
        "part that is left when the framework has been imported."
    )
    rows: list[Row] = []
    failed = 0
    with new_scope() as scope:
        server = scope.server()
        for runtime, app in ((each.runtime, each.app) for each in LANGUAGES if each.app):
            functions.add_environment(server, runtime, "--poolsize", str(POOL_SIZE))
            names = [f"{app.name}-{number}" for number in range(APPS)]
            calls = [_first_calls(server, runtime, n, app.copy(scope, n), app) for n in names]
            failed += sum(answer.status != 200 for each in calls for answer in each)
            first = report.samples[f"{app.name} cold ms"] = [each[0].ms for each in calls]
            whole, own = app.import_ms(scope)
            cold = {f"Cold p{p} ms": percentile(first, p) for p in (50, 99)}
            rows.append({"App": app.name, **cold, "Import ms": whole, "Without framework ms": own})
            limit = round(whole + APP_ALLOWANCE_MS, 1)
            report.at_most(f"{app.name} cold start, p50", percentile(first, 50), limit, " ms")
    report.tables.append(rows)
    report.none("failed requests", failed)
    return report


def _cold_starts(*runtimes: str) -> Report:
    report = Report(
        f"{FUNCTIONS} hello-world functions a runtime, each with code of its own, through the "
        f"router of an unpinned `serve`. Before each, the pool of {POOL_SIZE} is full and the "
        f"platform quiet; after it come {WARM_CALLS} warm requests. Times include the Python "
        f"client's, on an open connection. Of {FUNCTIONS} samples, p99 is the slowest."
    )
    if COMPILED.intersection(runtimes):
        report.method += (
            " Compiled code is built once, and each function has its zip under another digest, so "
            "a start reads, verifies and unpacks it. In the cached rows an earlier start has."
        )
    rows: list[Row] = []
    failed = 0
    with new_scope() as scope:
        server = scope.server()
        for runtime in runtimes:
            functions.add_environment(server, runtime, "--poolsize", str(POOL_SIZE))
            for label, code in _series(scope, server, runtime).items():
                calls = [_first_calls(server, runtime, *one) for one in code]
                failed += sum(answer.status != 200 for each in calls for answer in each)
                first = [each[0].ms for each in calls]
                later = [answer.ms for each in calls for answer in each[1:]]
                rows.append(
                    {
                        "Runtime": label,
                        **{f"Cold p{p} ms": percentile(first, p) for p in (50, 99)},
                        **{f"Warm p{p} ms": percentile(later, p) for p in (50, 99)},
                    }
                )
                report.samples[f"{label} cold ms"] = first
                for what, p, limit in TARGETS.get(label, []):
                    report.at_most(f"{what}, p{p}", percentile(first, p), limit, " ms")
    report.tables.append(rows)
    report.none("failed requests", failed)
    return report


def _series(scope: Scope, server: Server, runtime: str) -> dict[str, list[tuple[str, Path]]]:
    """For each row, its functions' names and code."""
    names = [f"{runtime}-{number}" for number in range(FUNCTIONS)]
    if runtime not in COMPILED:
        return {runtime: [(name, functions.unique_hello(scope, name, runtime)) for name in names]}
    built = functions.built(scope, server, runtime, functions.HELLO[runtime])
    copies = [(name, functions.unique_copy(scope, name, built)) for name in names]
    return {
        runtime: copies,
        f"{runtime}, cached": [(f"{name}-cached", copies[-1][1]) for name in names],
    }


def _first_calls(
    server: Server, runtime: str, name: str, code: Path, app: App | None = None
) -> list[Answer]:
    flags, headers = (app.flags, CASES[PLAIN].headers) if app else ((), {})
    path = functions.deploy(server, name, code, "--no-wait", *flags, runtime=runtime)
    path += f"?task={CASES[PLAIN].task}" if app else ""
    wait_until(lambda: functions.pooled(server, runtime) >= POOL_SIZE, f"the {runtime} pool")
    if functions.instances(server, name):
        raise Failure(f"{name} has an instance before its first request")
    with closing(Client(server.url)) as client:
        client.request("/readyz")
        procfs.wait_for_quiet(server.pid)
        answers = [client.request(path, headers=headers)]
        # The pool is being refilled, which is no part of a warm request.
        procfs.wait_for_quiet(server.pid)
        answers += [client.request(path, headers=headers) for _ in range(WARM_CALLS)]
    server.cli("route", "delete", "--name", name)
    server.cli("fn", "delete", "--name", name)
    return answers
