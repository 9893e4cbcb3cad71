"""A canary moves traffic on evidence: forward, back, or not at all."""

import re
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from tests.e2e.canaries import Canary, add_functions
from tests.e2e.fixtures import running
from tests.e2e.install import BROKEN, row
from tests.e2e.traffic import Load, send
from tests.harness.clients import wait_until

JUDGEMENT = pytest.mark.one_machine("a canary's judgement is the same wherever it runs")


@pytest.fixture(scope="module")
def server(release, tmp_path_factory):
    with running(release, tmp_path_factory.mktemp("server"), routers=2) as install:
        add_functions(install)
        yield install


@pytest.fixture
def canary(server, name):
    return Canary(server, name)


def test_a_good_canary_reaches_everyone_step_by_step_and_no_request_fails(canary):
    with canary.load() as load:
        assert re.fullmatch(r"0 of \d+ calls failed", canary.create(step=40).await_end("succeeded"))
    assert load.failures() == []
    assert (canary.steps(), canary.weight()) == ([40, 80, 100, 100], 100)
    times = [step["time"].replace("Z", "+00:00") for step in canary.status()["steps"]]
    for before, after in pairwise(map(datetime.fromisoformat, times)):
        assert after - before >= timedelta(milliseconds=299)
    assert canary.conditions() == {
        "Progressing": ("False", "Succeeded"),
        "Ready": ("True", "Succeeded"),
    }
    canary.await_only("new")


@JUDGEMENT
@pytest.mark.parametrize(
    ("flags", "outcome"), [([], "succeeded"), (["--client-errors", "all"], "failed")]
)
def test_the_4xx_that_the_old_function_gives_too_count_only_by_fissions_rule(
    server, canary, flags, outcome
):
    with Load(server.routers, canary.name, clients=2, pause=0.005, status=404, both=1):
        canary.create(*flags).await_end(outcome)
    assert canary.weight() == (100 if outcome == "succeeded" else 0)


@pytest.mark.parametrize("status", [500, pytest.param(404, marks=JUDGEMENT)])
def test_a_failing_canary_rolls_back_long_before_its_interval(canary, status):
    with canary.load(status=status):
        assert "over the threshold of 10%" in canary.create(interval="1h").await_end("failed")
    assert (canary.steps(), canary.weight()) == ([50, 0], 0)
    assert canary.conditions() == {"Progressing": ("False", "Failed"), "Ready": ("False", "Failed")}
    canary.await_only("old")


def test_a_function_that_cannot_load_counts_as_failing(server, name):
    code = server.probe(on_load=BROKEN)
    server.cli("fn", "create", "--name", name, "--env", "python", "--code", code, "--no-wait")
    canary = Canary(server, name, new=name).create("--min-requests", "5", interval="1h")
    with canary.load() as load:
        assert "100% is over the threshold" in canary.await_end("failed")
    assert {status for status, _ in load.failures()} == {503}
    canary.await_only("old")


@JUDGEMENT
@pytest.mark.parametrize(("failures", "steps"), [(2, [50, 100]), (3, [50, 0])])
def test_failures_are_tolerated_up_to_the_threshold(canary, failures, steps):
    canary.create().await_steps(50)
    canary.call_new(failures, status=500)
    canary.call_new(20 - failures)
    canary.await_steps(*steps)
    assert f"{failures} of 20 calls failed" in canary.status()["steps"][-1]["reason"]


@JUDGEMENT
def test_failures_on_another_route_do_not_count(server, canary, name):
    other = Canary(server, f"{name}-other", weight=50)
    with canary.load(), other.load(status=500) as load:
        wait_until(load.failures, "failures")
        canary.create("--failure-threshold", "0", step=100).await_end("succeeded")


def test_an_idle_canary_holds_until_the_routers_together_have_its_calls_at_the_last_step_too(
    canary,
):
    canary.create().await_message("waiting for 20 calls of new at 50%")
    assert canary.conditions() == {
        "Progressing": ("True", "InProgress"),
        "Ready": ("False", "InProgress"),
    }
    canary.call_new(19)
    canary.assert_holds("waiting for 20 calls of new at 50%", 50)
    canary.call_new(1)
    canary.assert_holds("waiting for 20 calls of new at 100%", 50, 100)
    with canary.load():
        canary.await_end("succeeded")


@JUDGEMENT
def test_a_canary_can_still_fail_at_the_last_step(canary):
    canary.create(step=100).await_steps(100)
    with canary.load(status=500):
        canary.await_end("failed")
    canary.await_only("old")


@JUDGEMENT
def test_calls_alone_do_not_end_a_step_and_a_shorter_interval_applies_at_once(canary):
    canary.create("--min-requests", "5", interval="1h").await_steps(50)
    canary.call_new(10)
    canary.assert_holds("waiting for the interval", 50)
    canary.command("update", "--increment-interval", "300ms", "--increment-step", "25")
    canary.await_steps(50, 75)


def test_a_slow_canary_rolls_back_by_the_p99_gate(server, canary):
    canary.await_only("old")
    canary.create("--max-p99-ratio", "1.5", "--min-requests", "4", interval="1h")
    canary.await_message("waiting for 4 calls of old")
    assert canary.weight() == 0
    assert {send(server, canary.name).body for _ in range(4)} == {b"old"}
    canary.await_steps(50)
    # The limit follows the machine's speed, and so must the delay.
    delay = 4 * max(canary.status()["baselineMicros"] / 1e6, 0.05)
    with canary.load(sleep=delay) as load:
        assert re.match(r"p99 .* is over the limit", canary.await_end("failed"))
    assert load.failures() == []
    assert (canary.steps(), canary.weight()) == ([50, 0], 0)


@JUDGEMENT
def test_a_quick_canary_passes_the_p99_gate_also_once_the_old_function_has_no_traffic(canary):
    with canary.load():
        reason = canary.create("--max-p99-ratio", "1000", step=100).await_end("succeeded")
    assert "p99" in reason


def test_an_abort_puts_the_old_function_back(server, canary):
    canary.create(interval="1h").await_steps(50)
    canary.call_new(2)
    canary.command("abort")
    canary.await_end("aborted")
    assert (canary.steps(), canary.weight()) == ([50, 0], 0)
    assert canary.conditions()["Ready"] == ("False", "Aborted")
    assert row(server.cli("canary", "list"), canary.name)["STATUS"] == "aborted"
    assert "aborted on request" in canary.command("get")
    canary.await_only("old")


@JUDGEMENT
@pytest.mark.parametrize("outcome", ["failed", "aborted"])
def test_a_changed_spec_starts_an_ended_canary_again(canary, outcome):
    canary.create(interval="1h").await_steps(50)
    if outcome == "failed":
        canary.call_new(20, status=500)
    else:
        canary.command("abort")
    canary.await_end(outcome)
    canary.command("update", "--increment-step", "100", "--increment-interval", "300ms")
    canary.await_message("waiting for 20 calls of new at 100%")
    with canary.load():
        canary.await_end("succeeded")


@JUDGEMENT
def test_weights_that_are_set_by_hand_become_steps_and_none_is_an_abort(server, name):
    canary = Canary(server, name, weight=10).create(interval="1h")
    canary.await_steps(10)
    canary.set_weight(70)
    canary.await_steps(10, 70)
    canary.set_weight(0)
    canary.await_end("aborted")


@JUDGEMENT
def test_a_second_canary_waits_for_the_trigger_and_a_deleted_one_leaves_its_weights(server, canary):
    canary.create(interval="1h").await_steps(50)
    second = f"{canary.name}-second"
    server.cli("canary", "create", "--name", second, *canary.subject())

    def status():
        return server.read(f"canaryconfigs/{second}").get("status", {})

    wait_until(lambda: canary.name in status().get("message", ""), "the second to wait")
    assert "steps" not in status()
    canary.command("delete")
    assert [step["weight"] for step in wait_until(lambda: status().get("steps"), "a step")] == [50]


@JUDGEMENT
def test_a_canary_holds_while_its_trigger_is_gone(server, canary):
    canary.create().await_steps(50)
    server.cli("route", "delete", "--name", canary.name)
    canary.await_message("does not exist")
    with Canary(server, canary.name, weight=50).load():
        canary.await_end("succeeded")


@JUDGEMENT
def test_a_p99_gate_that_can_get_no_baseline_says_what_to_do(server, name):
    canary = Canary(server, name, weight=100).create("--max-p99-ratio", "2")
    canary.await_message("give it some or drop the p99 gate")
    canary.command("update", "--max-p99-ratio", "")
    canary.await_message("waiting for 20 calls of new at 100%")


def test_without_its_new_function_a_canary_rolls_back_and_does_not_start_again(server, name):
    code = server.probe()
    server.cli("fn", "create", "--name", name, "--env", "python", "--code", code, "--no-wait")
    canary = Canary(server, name, new=name).create(interval="1h")
    canary.await_steps(50)
    server.cli("fn", "delete", "--name", name)
    assert canary.await_end("failed") == f"function '{name}' does not exist"
    canary.await_only("old")
    canary.command("update", "--increment-step", "10")
    wait_until(lambda: canary.status()["status"] == "pending", "a new start")
    canary.await_message("does not exist")
    assert (canary.steps(), canary.weight()) == ([], 0)


@pytest.mark.alone
def test_after_a_restart_a_canary_goes_on_and_an_ended_one_stays_ended(server, start, name):
    if not server.on_cluster:
        # A second router would not find `serve` on its new port.
        add_functions(server := start())
    going, ended = (
        Canary(server, f"{name}-{which}").create("--min-requests", "5", step=40)
        for which in ("going", "ended")
    )
    ended.await_steps(40)
    ended.call_new(5, status=500)
    ended.await_end("failed")
    going.call_new(5)
    going.await_steps(40, 80)
    before, last_word = going.status()["steps"], ended.status()
    server.kill()
    server.start()
    assert going.weight() == 80
    with going.load():
        going.await_end("succeeded")
    assert going.steps() == [40, 80, 100, 100]
    assert going.status()["steps"][:2] == before
    assert (ended.status(), ended.weight()) == (last_word, 0)
    assert send(server, ended.name).body == b"old"
