"""Queued calls and dead letters, in an export and its import."""

import pytest

from tests.e2e.deliveries import QUICK_RETRIES, Recorder, dead_letters, dlq
from tests.e2e.fixtures import running
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("it needs whole installs, and a cluster has one")

QUEUED = "fission_async_queue_depth"
ONE_AT_A_TIME = ("--async-concurrency", "1", "--drain-delay", "0s")


class Source:
    """A dead letter in each of two namespaces, and two calls that are queued in `default`."""

    def __init__(self, install, new_note):
        self.install = install
        install.add_environment("python", "-n", "shop", "--poolsize", "0")
        self.function, self.other = (
            Recorder(install, new_note, "orders", *QUICK_RETRIES, namespace=namespace)
            for namespace in ("default", "shop")
        )
        self.dead = self.function.submit("/a?status=400", b"\xff dead", {"X-Tenant": "a"}, "PUT")
        self.other.submit("?status=400")
        for function in (self.function, self.other):
            function.await_dead_letters(1)
        self.function.hold()
        self.queued = [
            self.function.submit(f"/b?n={n}", b"\xff queued", {"X-Tenant": "b"}) for n in (0, 1)
        ]
        self.function.await_calls(2)

    def export(self, *flags):
        path = self.install.write("backup.tar", "")
        self.install.cli("export", "-o", path, *flags)
        return path


@pytest.fixture(scope="module")
def source(tmp_path_factory, new_note):
    with running(None, tmp_path_factory.mktemp("source"), *ONE_AT_A_TIME) as install:
        source = Source(install, new_note)
        yield source
        install.kill()


@pytest.fixture
def target(start):
    return start(*ONE_AT_A_TIME, "--drain-timeout", "1s", python=False)


def letters(install):
    return [(it["namespace"], it["id"]) for it in dead_letters(install)["messages"]]


@pytest.mark.parametrize(
    ("exporting", "importing"),
    [
        (["--no-queue"], []),
        ([], ["--no-queue"]),
        pytest.param([], ["--dry-run"], marks=pytest.mark.slow),
    ],
    ids=["export", "import", "dry-run"],
)
def test_they_can_be_left_out(source, target, exporting, importing):
    target.cli("import", source.export(*exporting), *importing)
    assert (letters(target), target.metric(QUEUED)) == ([], 0)
    assert len(source.function.calls()) == 2


@pytest.mark.slow
def test_the_install_that_they_came_from_makes_no_call_again_unasked(start, recorder, tmp_path):
    install, file = start("--drain-delay", "0s"), tmp_path / "backup.tar"
    function = recorder(on=install)
    function.hold()
    id = function.submit()
    install.cli("export", "-o", file)
    function.release()
    wait_until(lambda: function.calls() and install.metric(QUEUED) == 0, "the delivery")
    assert "--requeue" in install.cli("import", file)
    assert (install.metric(QUEUED), len(function.calls())) == (0, 1)
    install.cli("import", file, "--requeue")
    function.await_calls(2, id)


@pytest.mark.slow
def test_those_of_one_namespace_move_into_another(source, target):
    target.cli("import", source.export("-n", "shop"), "--into", "moved")
    ((namespace, id),) = letters(target)
    assert namespace == "moved"
    source.other.hold()
    assert dlq(target, "POST", "redrive", {"all": True}) == (200, {"count": 1})
    assert source.other.await_calls(2, id)[1].headers["x-fission-function-namespace"] == "moved"
    source.other.release()


def test_they_arrive_whole_and_once_however_often_they_are_imported(source, target):
    function, file = source.function, source.export()
    before = len(function.calls())
    for _ in range(2):
        target.cli("import", file)
    assert letters(target) == letters(source.install)
    shown = [dlq(each, "GET", "show", id=source.dead) for each in (source.install, target)]
    assert shown[0] == shown[1]
    wait_until(lambda: target.metric(QUEUED) == 2, "two queued calls")

    # The source would deliver its own too.
    source.install.kill()
    function.release()
    wait_until(lambda: target.metric(QUEUED) == 0, "the deliveries")
    calls = function.calls()[before:]
    assert sorted((call.target, call.id) for call in calls) == [
        (f"/b?n={n}", id) for n, id in enumerate(source.queued)
    ]
    assert {(call.body, call.headers["x-tenant"]) for call in calls} == {(b"\xff queued", "b")}
