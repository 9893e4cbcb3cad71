"""More cold calls at once than the pool has instances."""

from collections.abc import Callable
from functools import partial

from tests.harness.servers import Server

from .. import fleet, functions, tools
from ..client import Answer
from ..plan import Plan
from ..report import Report, Row
from ..scope import Scope, new_scope
from ..stats import percentile
from ..traffic import failures

TRIALS = 3
CALLS = 64
FUNCTIONS = 100
SLEEPERS = {"python": "sleeper.py", "nodejs": "sleeper.js"}
LAST_ANSWER_SECONDS = {"python": 3, "nodejs": 2}
METHOD = (
    f"Settings and the pool are the defaults. Each of {TRIALS} trials has a new, unpinned `serve`, "
    "whose pool has not yet grown. Times run from the first request; the slowest trial is judged."
)


def burst(_plan: Plan) -> Report:
    """64 calls at once to a cold function that sleeps 1 s"""

    def deploy(runtime: str, scope: Scope, server: Server) -> list[str]:
        code = tools.render(SLEEPERS[runtime], scope.folder("code"), seconds=1)
        return CALLS * [functions.deploy(server, "sleeper", code, "--no-wait", runtime=runtime)]

    report = Report(f"{CALLS} calls at once to a cold function that sleeps 1 s. {METHOD}")
    for runtime in SLEEPERS:
        _judge(report, runtime, partial(deploy, runtime), LAST_ANSWER_SECONDS[runtime])
    return report


def crowd(_plan: Plan) -> Report:
    """100 different cold Python functions, called at once"""
    report = Report(
        f"{FUNCTIONS} cold hello-world functions, each with code of its own, get one call each, "
        f"all at once. {METHOD}"
    )
    _judge(report, "python", lambda _, server: fleet.deploy(server, FUNCTIONS), limit=2)
    return report


def _judge(
    report: Report, runtime: str, deploy: Callable[[Scope, Server], list[str]], limit: float
) -> None:
    rows: list[Row] = []
    answers: list[Answer] = []
    lasts = []
    for _ in range(TRIALS):
        with new_scope() as scope:
            server = scope.server()
            functions.add_environment(server, runtime)
            paths = deploy(scope, server)
            fleet.wait_for_rest(server, runtime, len(set(paths)))
            if fleet.loaded(server, runtime):
                raise tools.Failure("a function has an instance before its first request")
            trial = fleet.call_at_once(server, paths)
            instances = len(fleet.loaded(server, runtime))
        began = min(answer.started for answer in trial)
        seconds = [answer.ended - began for answer in trial]
        rows.append(
            {
                "Runtime": runtime,
                "First answer s": min(seconds),
                "p50 s": percentile(seconds, 50),
                "Last answer s": max(seconds),
                "Instances": instances,
            }
        )
        answers += trial
        lasts.append(max(seconds))
    report.tables += [rows, failures(answers)]
    report.at_most(f"The last answer of {runtime}", max(lasts), limit, " s")
    report.none(f"failed requests to {runtime}", sum(answer.status != 200 for answer in answers))
