"""`--canary` on an update or a deploy, and a canary that moves an alias."""

import contextlib

import pytest

from tests.e2e.archiving import BUILD, saying, source_zip
from tests.e2e.building import folder_of, in_background, text_of
from tests.e2e.canaries import Canary
from tests.e2e.deliveries import internal
from tests.e2e.install import BROKEN, assert_refused
from tests.e2e.traffic import Load, call
from tests.e2e.versions import Versioned, revisions
from tests.harness.clients import wait_until

PACE = ["--increment-step", "50", "--increment-interval", "300ms", "--min-requests", "5"]
QUICK = ["--canary", *PACE]
HOLDING = ["--canary", "--increment-step", "50", "--increment-interval", "1h"]
FAILING = "def main():\n    return 'bad', 500\n"
# For `on_load`: the probe then fails each call.
FAILS_CALLS = "uuid = None"


class Watched(Canary):
    """A canary that a command has made, by its name."""

    def __init__(self, install, name):
        self.install, self.name = install, name


def load(server, route):
    return Load(server.routers, route, clients=2, pause=0.005)


def state(server, name):
    """What a canary must not touch before it succeeds."""
    package = server.read(f"packages/{server.package_of(name)}")
    return server.read(f"functions/{name}")["spec"], package["spec"], revisions(server, name)


def holding(server, name):
    """A function whose second code has half of the calls, for an hour."""
    function, canary = Versioned(server, name), Watched(server, f"{name}-canary")
    function.update(*HOLDING, "--no-wait")
    canary.await_steps(50)
    wait_until(lambda: function.served(calls=4) == {"v1", "v2"}, "both codes")
    return function, canary


@pytest.mark.parametrize("kind", ["poolmgr", pytest.param("container", marks=pytest.mark.slow)])
def test_good_code_is_stepped_up_and_becomes_the_function(server, name, kind):
    function = Versioned(server, name, kind=kind)
    with load(server, name) as calls:
        printed = function.update(*QUICK, "-e", "WORD=two")
        assert function.served(calls=8) == {"v2"}
    assert calls.failures() == []
    assert "50%" in printed and "100%" in printed
    canary = Watched(server, f"{name}-canary")
    assert (canary.status()["status"], canary.steps()[:2]) == ("succeeded", [50, 100])
    assert server.read(f"functions/{name}")["spec"]["env"] == [{"name": "WORD", "value": "two"}]
    assert revisions(server, name) == "1 2*"
    function.cli("rollback")
    assert function.served() == {"v1"}


def test_a_bad_deploy_ends_on_the_old_code_with_exit_1(server, name):
    folder = folder_of(server, {"main.py": saying("good")}, name)
    server.cli("deploy", folder, *QUICK)
    assert server.api("GET", f"/v2/canaryconfigs/{name}-canary")[0] == 404
    server.cli("deploy", folder, *QUICK)
    assert server.api("GET", f"/v2/canaryconfigs/{name}-canary")[0] == 404
    before = state(server, name)

    (folder / "main.py").write_text(FAILING)
    with load(server, f"{name}/") as calls:
        done = server.run("deploy", folder, *QUICK)
        assert {text_of(server, f"/{name}/") for _ in range(8)} == {"good"}
    assert_refused(done, "calls failed")
    assert set(calls.failures()) == {(500, b"bad")}
    assert state(server, name) == before
    assert Watched(server, f"{name}-canary").status()["status"] == "failed"


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["load", "build"])
def test_code_that_does_not_load_or_build_gets_no_traffic(server, name, fault):
    function = Versioned(server, name)
    before = state(server, name)
    unbuildable = ["--src", source_zip(server, "new", "echo no compiler; exit 1"), *BUILD]
    with load(server, name) as calls:
        if fault == "load":
            assert_refused(function.try_update(*QUICK, on_load=BROKEN), "no database")
        else:
            done = server.try_update(name, *unbuildable, *QUICK)
            assert (done.returncode, "no compiler" in done.stdout + done.stderr) == (1, True)
        calls.await_more(4)
    assert {sent.answer.facts["version"] for sent in calls.sent} == {"v1"}
    assert state(server, name) == before


@pytest.mark.slow
def test_a_source_is_built_once_for_its_canary_and_its_promotion(server, name, note):
    count = f"python3 -c \"import urllib.request as r; r.urlopen('{note.url}', b'built ')\""
    script = f'{count} && mkdir -p "$DEPLOY_PKG" && cp main.py "$DEPLOY_PKG"'
    server.deploy(name, code=server.write("main.py", saying("old")))
    with load(server, name) as calls:
        server.update(name, "--src", source_zip(server, "new", script), *BUILD, *QUICK)
    assert (calls.failures(), text_of(server, f"/{name}")) == ([], "new")
    assert note.read().split() == ["built"]


@pytest.mark.slow
def test_the_share_is_of_every_call_of_the_bare_name_and_of_no_alias(server, name):
    function = Versioned(server, name).with_versions(1).with_alias(1)
    before = state(server, name)
    function.update(*HOLDING, "--no-wait")
    Watched(server, f"{name}-canary").await_steps(50)
    path = "/fission-function" + ("" if server.namespace == "default" else f"/{server.namespace}")

    def new_inside():
        return sum(b'"v2"' in internal(server, f"{path}/{name}")[2] for _ in range(20))

    wait_until(lambda: 8 <= new_inside() <= 12, "half of the internal calls")
    assert function.served(function.alias, calls=8) == {"v1"}
    assert state(server, name) == before
    described = function.cli("describe")
    assert "50%" in described and function.alias in described
    server.update(name, "--provisioned-concurrency", "1")
    function.cli("gc-versions", "--keep", "1")
    assert function.numbers() == [1, 2]
    assert function.served(calls=4) == {"v1", "v2"}


ENDINGS = {
    "rollback": (lambda function, _: function.cli("rollback"), "v1"),
    "update": (lambda function, _: function.update(), "v3"),
    "abort": (lambda _, canary: canary.command("abort"), "v1"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "code"), ENDINGS.values(), ids=ENDINGS)
def test_a_running_canary_gives_way(server, name, ending, code):
    function, canary = holding(server, name)
    ending(function, canary)
    assert function.served(calls=8) == {code}
    canary.await_end("aborted")


@pytest.mark.slow
def test_deleting_a_canary_or_starting_another_ends_its_share(server, name):
    function, canary = holding(server, name)
    function.update(*HOLDING, "--no-wait")
    wait_until(lambda: function.served(calls=8) == {"v1", "v3"}, "the newer code")
    wait_until(lambda: function.numbers() == [2], "the collection of the older draft", 150)
    canary.command("delete")
    server.soon(lambda: function.served(calls=8) == {"v1"}, "only the old code")


@pytest.mark.slow
def test_the_command_that_follows_an_aborted_canary_exits_1(server, name):
    function = Versioned(server, name)
    words = ["fn", "update", "--name", name, "--code", server.probe("v2"), *HOLDING]
    with in_background(server, *words) as (command, printed):
        wait_until(lambda: "50%" in printed(), "the first step")
        function.cli("rollback")
        assert command.wait(60) == 1, printed()
    assert function.served(calls=8) == {"v1"}


@pytest.mark.slow
@pytest.mark.alone
def test_a_canary_goes_on_without_its_command_and_after_a_kill_of_the_server(start):
    server = start()
    function, canary = Versioned(server, "shop"), Watched(server, "shop-canary")
    words = ["fn", "update", "--name", "shop", "--code", server.probe("v2"), *QUICK]
    with in_background(server, *words) as (_, printed):
        wait_until(lambda: "50%" in printed(), "the first step")
    server.kill()
    server.start()
    with load(server, "shop"):
        canary.await_end("succeeded")
    assert (function.served(calls=8), revisions(server, "shop")) == ({"v2"}, "1 2*")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on_load", "outcome", "number"),
    [("", "succeeded", 2), (FAILS_CALLS, "failed", 1)],
    ids=["good", "bad"],
)
def test_a_canary_on_a_route_to_an_alias_moves_the_alias(server, name, on_load, outcome, number):
    function = Versioned(server, name).with_versions(1).with_alias(1)
    function.update(on_load=on_load)
    subject = ["--oldfunction", function.version(1), "--newfunction", function.publish()]
    canary = Watched(server, name)
    with contextlib.ExitStack() as stack:
        canary.command("create", "--httptrigger", function.alias, *subject, *PACE)
        stack.callback(canary.command, "delete")
        canary.await_steps(50)
        wait_until(lambda: function.read_alias()["spec"].get("weight") == 50, "the split")
        assert function.read_alias()["spec"]["secondaryVersion"] == function.version(2)
        with load(server, function.alias):
            canary.await_end(outcome)
    expected = {"functionName": name, "version": function.version(number)}
    assert function.read_alias()["spec"] == expected
    assert function.served(function.alias, calls=8) == {f"v{number}"}


@pytest.mark.slow
def test_a_promotion_leaves_alone_another_function_of_the_same_package(server, name):
    function, other = Versioned(server, name), f"{name}-other"
    server.cli("fn", "create", "--name", other, "--pkg", server.package_of(name))
    server.route(other)
    with load(server, name):
        function.update(*QUICK)
    assert (function.served(), function.served(other)) == ({"v2"}, {"v1"})
    assert server.package_of(name) != server.package_of(other)


@pytest.mark.slow
def test_the_latency_gate_rolls_back_slow_code(server, name):
    function = Versioned(server, name)
    code = server.write(
        "a.py", "import time\ndef main():\n    time.sleep(0.5)\n    return 'slow'\n"
    )
    with load(server, name):
        done = server.try_update(name, *QUICK, "--max-p99-ratio", "1.5", code=code)
    assert_refused(done, "p99")
    assert function.served(calls=8) == {"v1"}


@pytest.mark.slow
def test_a_promoted_version_that_is_then_published_is_no_draft(server, name):
    function = Versioned(server, name)
    with load(server, name):
        function.update(*QUICK)
    version = server.read(f"functionversions/{function.publish('--description', 'kept')}")
    assert "fissile/draft" not in version["metadata"]["annotations"]
    assert version["metadata"]["annotations"]["fission.io/description"] == "kept"


@pytest.mark.slow
def test_a_write_during_the_last_step_aborts_the_canary_and_stays(server, name):
    function = Versioned(server, name)
    last_step = ["--canary", "--increment-step", "100", "--increment-interval", "1h", "--no-wait"]
    server.update(name, "-e", "WORD=canary", *last_step)
    canary = Watched(server, f"{name}-canary")
    canary.await_steps(100)
    server.edit(f"functions/{name}", env=[{"name": "WORD", "value": "hotfix"}])
    canary.await_end("aborted")
    wait_until(
        lambda: call(server, name, inspect=1)["variables"].get("WORD") == "hotfix", "the fix"
    )
    assert "canary" not in function.cli("diff")
