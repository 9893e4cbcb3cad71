"""The `canary` commands, with Fission's flags, columns and success lines."""

import json

import pytest
import yaml

from tests.e2e.canaries import Canary, add_functions
from tests.e2e.install import assert_refused, row, table

pytestmark = pytest.mark.one_machine("the commands do the same wherever the install runs")

COLUMNS = (
    "NAME TRIGGER FUNCTION-N FUNCTION-N-1 WEIGHT-INCREMENT INTERVAL FAILURE-THRESHOLD FAILURE-TYPE"
    " STATUS"
)


@pytest.fixture(scope="module")
def server(server):
    add_functions(server)
    return server


@pytest.fixture
def canary(server, name):
    return Canary(server, name)


def test_a_canarys_life(server, canary, name):
    assert canary.command("create", *canary.subject()) == f"canary config '{name}' created\n"
    assert canary.read()["spec"] == {
        "trigger": name,
        "newfunction": "new",
        "oldfunction": "old",
        "weightincrement": 20,
        "duration": "2m",
        "failurethreshold": 10,
        "failureType": "status-code",
    }
    canary.await_steps(20)
    cells = row(server.cli("canary", "list"), name)
    assert list(cells) == [*COLUMNS.split(), "READY"]
    assert " ".join(cells.values()) == f"{name} {name} new old 20 2m 10 status-code pending False"
    for verb, flags, done in [("update", ["--step", "5"], "updated"), ("abort", [], "aborted")]:
        assert canary.command(verb, *flags) == f"canary config '{name}' {done}\n"
    canary.await_end("aborted")
    assert canary.command("delete") == f"canary config '{name}' deleted\n"
    assert name not in server.cli("canary", "list")
    assert_refused(server.run("canary", "delete", "--name", name), name)
    canary.command("delete", "--ignorenotfound")


def test_get_shows_each_step_with_its_reason_and_what_it_waits_for(canary):
    canary.create("--min-requests", "3").await_steps(50)
    canary.call_new(3)
    canary.await_message("at 100%")
    summary, history = canary.command("get").split("\n\n", 1)
    (cells,) = table(summary)
    assert (list(cells), cells["STATUS"]) == (COLUMNS.split(), "pending")
    *lines, message = filter(None, history.splitlines())
    steps = table("\n".join(lines))
    assert list(steps[0]) == ["TIME", "WEIGHT", "REASON"]
    assert [(step["WEIGHT"].rstrip("%"), step["REASON"]) for step in steps] == [
        ("50", "started"),
        ("100", "0 of 3 calls failed"),
    ]
    assert "waiting for 3 calls of new at 100%" in message
    for form, parse in (("json", json.loads), ("yaml", yaml.safe_load)):
        shown = parse(canary.command("get", "-o", form))
        assert (shown["kind"], len(shown["status"]["steps"])) == ("CanaryConfig", 2)


@pytest.mark.parametrize("interval", ["--internal", "--interval"])
def test_short_names(server, canary, name, interval):
    subject = ["--httptrigger", name, "--newfn", "new", "--oldfn", "old"]
    settings = ["--step", "30", interval, "1h30m", "--threshold", "0"]
    server.cli("canary-config", "create", "--name", name, *subject, *settings)
    spec = canary.read()["spec"]
    assert (spec["weightincrement"], spec["duration"], spec["failurethreshold"]) == (30, "1h30m", 0)


def test_gates_are_annotations_and_an_update_changes_only_what_it_names(server, canary, name):
    gates = {"min-requests": "7", "max-p99-ratio": "1.5", "query": "up == 0", "query-max": "0.5"}
    flags = [f"--{key}={value}" for key, value in gates.items()]
    flags += ["--labels", "team=shop", "--annotation", "note=kept", "--threshold", "3"]
    done = server.run("canary", "create", "--name", name, *canary.subject(), *flags)
    assert done.returncode == 0, done.stderr
    assert "no --prometheus-url" in done.stdout
    before = canary.read()
    annotations = {f"fissile/{key}": value for key, value in gates.items()} | {"note": "kept"}
    annotations["fissile/client-errors"] = "excess"
    assert before["metadata"]["annotations"] == annotations
    canary.command("update", "--increment-interval", "5m", "--min-requests", "9")
    after = canary.read()
    assert after["spec"] == before["spec"] | {"duration": "5m"}
    assert after["metadata"]["annotations"] == annotations | {"fissile/min-requests": "9"}
    assert after["metadata"]["labels"] == {"team": "shop"}


@pytest.fixture(scope="module")
def refuses(server):
    """Runs a `create` that differs from a good one in some flags, and must leave nothing."""
    good = {"--httptrigger": Canary(server, "weighted").name, "--newfn": "new", "--oldfn": "old"}
    server.route("old")

    def check(changes, fragment):
        flags = [f"{flag}={value}" for flag, value in (good | changes).items()]
        assert_refused(server.run("canary", "create", "--name", "mistaken", *flags), fragment)
        assert server.api("GET", "/v2/canaryconfigs/mistaken")[0] == 404

    return check


MISTAKES = [
    ({"--httptrigger": "absent"}, "absent"),
    ({"--httptrigger": "old"}, "weights"),
    ({"--newfn": "third"}, "third"),
    ({"--oldfn": "third"}, "third"),
    ({"--newfn": "old"}, "old"),
    ({"--step": "101"}, "100"),
    ({"--step": "many"}, "many"),
    ({"--threshold": "101"}, "100"),
    ({"--interval": "soon"}, "duration"),
    ({"--interval": "0s"}, "duration"),
    ({"--interval": "-1m"}, "duration"),
    ({"--interval": "30"}, "duration"),
    ({"--min-requests": "0"}, "min-requests"),
    ({"--max-p99-ratio": "0.5"}, "max-p99-ratio"),
    ({"--query": "up", "--query-max": "NaN"}, "query-max"),
]


@pytest.mark.parametrize(("changes", "fragment"), MISTAKES, ids=str)
def test_a_mistake_is_refused(refuses, changes, fragment):
    refuses(changes, fragment)


@pytest.mark.parametrize("verb", ["get", "update", "abort"])
def test_a_canary_that_does_not_exist_is_named(server, verb):
    assert_refused(server.run("canary", verb, "--name", "absent"), "absent")


def test_an_abort_of_a_canary_that_has_succeeded_does_not_claim_to_undo_it(server, canary, name):
    with canary.load():
        canary.create("--min-requests", "1", step=100).await_end("succeeded")
    assert_refused(server.run("canary", "abort", "--name", name), "succeeded")
    assert canary.weight() == 100


def weights(server, name):
    found = server.read(f"triggers/http/{name}")["spec"]["functionref"]["functionweights"]
    return {function: weight for function, weight in found.items() if weight}


def add_function(server, name):
    server.cli("fn", "create", "--name", name, "--pkg", server.package_of("old"), "--no-wait")


def set_weights(server, name, shares):
    flags = [
        word for one, share in shares.items() for word in ("--function", one, "--weight", share)
    ]
    server.cli("route", "update", "--name", name, *flags)


@pytest.mark.parametrize(
    "shares",
    [{"new": "50", "old": "40"}, {"new": "90"}],
    ids=["beside the old one", "in place of the old one"],
)
def test_an_abort_restores_the_old_function_though_a_third_makes_the_canary_hold(
    server, canary, name, shares
):
    add_function(server, name)
    canary.create(interval="1h").await_steps(50)
    set_weights(server, name, shares | {name: "10"})
    canary.await_message("no other function")
    canary.command("abort")
    assert weights(server, name) == {"old": 90, name: 10}
    canary.await_only("old")


def test_an_abort_says_so_when_the_old_function_is_gone(server, name):
    add_function(server, name)
    server.cli("route", "create", "--name", name, "--url", f"/{name}", "--function", name)
    set_weights(server, name, {"new": "50", name: "50"})
    subject = ["--httptrigger", name, "--newfn", "new", "--oldfn", name]
    server.cli("canary", "create", "--name", name, *subject, "--interval", "1h")
    server.cli("fn", "delete", "--name", name)
    done = server.run("canary", "abort", "--name", name)
    assert_refused(done, f"'{name}'", "does not exist")
    assert "aborted" not in done.stdout
    assert server.get(f"/{name}")[2] == b"new"
