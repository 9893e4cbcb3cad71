"""How soon a rollback is live, for an alias and for a function's own history."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import product

from tests.harness.servers import Server, wait_until

from .. import functions, tools
from ..client import Answer, Client
from ..plan import Plan
from ..reloading.posts import Kind, posting
from ..report import Report, Row
from ..scope import Scope, new_scope
from ..stats import percentile
from ..traffic import failures

ROUNDS = 40
CLIENTS = 4
PAUSE = 0.004
# Between rollbacks, so that the pool is full again and a late answer of the wrong code is seen.
CALM_SECONDS = 0.25
LIMIT_MS = 20
FUNCTION, ALIAS = "app", "prod"
API, CLI = "API", "CLI"


@dataclass(frozen=True)
class Subject:
    name: str
    has_alias: bool
    waits_for_idle: bool = False
    """Each round waits until the version to go back to has lost its instances."""


SUBJECTS = (
    Subject("an alias", has_alias=True),
    Subject("an alias, to a version that has stopped", has_alias=True, waits_for_idle=True),
    Subject("a function", has_alias=False),
)


@dataclass(frozen=True)
class Round:
    asked: float
    returned: float
    restored: bytes
    """What the code that it goes back to answers."""
    answers: Sequence[Answer]
    """Those that ended after it was asked for, and before the next one was."""

    @property
    def live_ms(self) -> float:
        """Until the first answer of the restored code that no other code's answer follows."""
        good = [answer for answer in self.answers if answer.status == 200]
        last_wrong = max((a.ended for a in good if a.body != self.restored), default=self.asked)
        if not (later := [answer.ended for answer in good if answer.ended > last_wrong]):
            raise tools.Failure("a rollback was never live")
        return 1000 * (min(later) - self.asked)

    @property
    def stale(self) -> int:
        """Requests that began after it had returned, and met the other code."""
        after = [a for a in self.answers if a.status == 200 and a.started >= self.returned]
        return sum(answer.body != self.restored for answer in after)


def rollback(_plan: Plan) -> Report:
    """rollbacks of an alias and of a function under POST load: the time until they are live"""
    report = Report(
        f"{CLIENTS} clients post to a Python function through the router of an unpinned `serve`, "
        f"pause {1000 * PAUSE:g} ms and never retry. It is rolled back {ROUNDS} times, to and fro. "
        "A rollback is live at the first answer of the restored code that no answer of the other "
        "code follows. Times run from the API's request, on an open connection, or from the start "
        "of the CLI's process. Only the API's are judged."
    )
    rows: list[Row] = []
    answers: list[Answer] = []
    stale = 0
    for subject, way in product(SUBJECTS, (API, CLI)):
        if subject.waits_for_idle and way == CLI:
            continue
        rounds, seen = _play(subject, way)
        live = report.samples[f"{subject.name}, {way}, ms"] = [one.live_ms for one in rounds]
        returns = [1000 * (one.returned - one.asked) for one in rounds]
        rows.append(
            {
                "Rollback of": subject.name,
                "By": way,
                "Live p50 ms": percentile(live, 50),
                "Live slowest ms": max(live),
                "Returns p50 ms": percentile(returns, 50),
                "Returns slowest ms": max(returns),
                "POSTs": len(seen),
                "Slowest POST ms": max(answer.ms for answer in seen),
            }
        )
        if way == API:
            what = f"A rollback of {subject.name}, p50"
            report.at_most(what, percentile(live, 50), LIMIT_MS, " ms")
        answers += seen
        stale += sum(one.stale for one in rounds)
    report.tables = [rows, failures(answers)]
    report.none("failed requests", sum(answer.status != 200 for answer in answers))
    report.none("wrong code after a rollback returned", stale)
    return report


def _play(subject: Subject, way: str) -> tuple[list[Round], list[Answer]]:
    with new_scope() as scope:
        server = scope.server()
        path = _deploy(scope, server, subject)
        load = CLIENTS * [Kind("POSTs", PAUSE, path=path)]
        with (
            closing(Client(server.addresses["control"])) as api,
            posting(server.url, load) as posts,
        ):
            api.request("/healthz")
            roll_back = _command(server, api, subject, way)
            times = []
            for _ in range(ROUNDS):
                time.sleep(CALM_SECONDS)
                if subject.waits_for_idle:
                    wait_until(partial(_runs_one_version, server), "the other version to stop")
                asked = time.monotonic()
                roll_back()
                times.append((asked, time.monotonic()))
            time.sleep(CALM_SECONDS)
    answers = [post.answer for post in posts]
    ends = [*(asked for asked, _ in times[1:]), time.monotonic()]
    rounds = [
        Round(
            asked, returned, b"%d" % (1 + turn % 2), [a for a in answers if asked < a.ended < end]
        )
        for turn, ((asked, returned), end) in enumerate(zip(times, ends, strict=True))
    ]
    return rounds, answers


def _deploy(scope: Scope, server: Server, subject: Subject) -> str:
    """Code that answers 1, and then code that answers 2. Returns the route's path."""
    code = partial(tools.render, "numbered.py", scope.folder("code"))
    functions.add_environment(server, "python")
    flags = ["--idletimeout", "1"] if subject.waits_for_idle else []
    path = functions.deploy(server, FUNCTION, code(number=1), *flags)
    if subject.has_alias:
        functions.add_alias(server, FUNCTION, ALIAS, functions.publish(server, FUNCTION))
        server.cli("route", "update", "--name", FUNCTION, "--function", f"{FUNCTION}:{ALIAS}")
    server.cli("fn", "update", "--name", FUNCTION, "--code", code(number=2))
    if subject.has_alias:
        version = functions.publish(server, FUNCTION)
        server.cli("alias", "update", "--name", ALIAS, "--version", version)
    return path


def _command(server: Server, api: Client, subject: Subject, way: str) -> Callable[[], object]:
    if way == CLI:
        flags = ["--alias", ALIAS] if subject.has_alias else []
        return partial(server.cli, "fn", "rollback", "--name", FUNCTION, *flags)
    resource = f"functionaliases/{ALIAS}" if subject.has_alias else f"functions/{FUNCTION}"
    headers = {"Authorization": f"Bearer {server.token}", "Content-Type": "application/json"}

    def post() -> None:
        answer = api.request(f"/v2/{resource}/rollback", "POST", b"{}", headers)
        if answer.status != 200:
            raise tools.Failure(f"the rollback of {subject.name} gave {answer}")

    return post


def _runs_one_version(server: Server) -> bool:
    pods = server.api("GET", f"/v2/functions/{FUNCTION}/pods")[1]
    return len({pod.get("version") for pod in pods}) == 1
