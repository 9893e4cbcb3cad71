"""Timers at work: what they send and when, and what becomes of a tick that is late or fails."""

import re
from itertools import pairwise

import pytest

from tests.e2e.deliveries import await_condition
from tests.e2e.install import BROKEN
from tests.e2e.ticks import await_last_run, await_outcome, logs_a_skip, seconds, tick
from tests.harness.clients import wait_until

EVERY_SECOND = "* * * * * *"


@pytest.fixture
def timer(server, name):
    """Makes a timer for a recorder or a name, and names it. All are deleted after the test."""
    made = []

    def make(function, *flags, cron=EVERY_SECOND):
        made.append(f"{name}-timer-{len(made)}")
        target = ["--function", getattr(function, "name", function)]
        server.cli("timer", "create", "--name", made[-1], *target, "--cron", cron, *flags)
        return made[-1]

    yield make
    for each in made:
        server.api("DELETE", f"/v2/triggers/time/{each}")


def test_a_tick_is_an_empty_post_that_names_its_timer_time_and_id(server, recorder, timer):
    function = recorder()
    name = timer(function)
    calls = function.await_calls(3)
    for call in calls:
        assert (call.method, call.target, call.body) == ("POST", "/", b"")
        assert call.headers["x-fission-timer-name"] == name
        assert (call.attempt, call.depth) == (1, 0)
        assert re.fullmatch("[0-9a-f]{32}", call.id)
        assert tick(call) % 1 == 0
        assert server.token not in str(call.headers)
    assert len({call.id for call in calls}) == len(calls)
    assert all(tick(earlier) < tick(later) for earlier, later in pairwise(calls))

    path = f"triggers/time/{name}"
    for kind in ("Scheduled", "Ready"):
        await_condition(server, path, kind, "True", "CronRegistered")
    await_condition(server, path, "Delivering", "True", "Delivered")
    await_outcome(server, name, "delivered", 3)
    assert seconds(await_last_run(server, name, "Succeeded")["time"]) in map(tick, function.calls())


def test_six_fields_start_with_seconds_and_every_counts_from_creation(server, recorder, timer):
    even, spaced, by_minute = recorder(), recorder(), recorder()
    timer(by_minute, cron="* * * * *")
    timer(even, cron="*/2 * * * * *")
    name = timer(spaced, cron="@every 2s")
    created = seconds(server.read(f"triggers/time/{name}")["metadata"]["creationTimestamp"])
    assert {tick(call) % 2 for call in even.await_calls(2)} == {0}
    assert {(tick(call) - created) % 2 for call in spaced.await_calls(2)} == {0}
    assert tick(spaced.calls()[0]) > created
    assert all(tick(call) % 60 == 0 for call in by_minute.calls())
    assert all(call.time >= tick(call) for call in even.calls() + spaced.calls())


def test_the_method_and_subpath_are_sent_and_two_timers_share_no_id(recorder, timer):
    function = recorder()
    timer(function, "--method", "PUT", "--subpath", "/reports/daily?full=1")
    timer(function, "--method", "GET", "--subpath", "bare")
    lines = {("PUT", "/reports/daily?full=1"), ("GET", "/bare")}
    wait_until(lambda: {(c.method, c.target) for c in function.calls()} == lines, "both timers")
    calls = function.await_calls(4)
    assert len({call.id for call in calls}) == len(calls)


def test_a_slow_call_delays_no_other_timer_and_its_own_skips_to_the_latest_tick(
    server, recorder, timer
):
    slow, brisk = recorder(), recorder()
    slow.hold()
    name = timer(slow)
    (held,) = slow.await_calls(1)
    timer(brisk)
    wait_until(lambda: any(tick(c) >= tick(held) + 3 for c in brisk.calls()), "the other timer")
    assert len(slow.calls()) == 1

    slow.release()
    assert tick(slow.await_calls(2)[1]) >= tick(held) + 3
    await_outcome(server, name, "skipped", 2)
    assert server.on_cluster or logs_a_skip(server, name)


def test_an_update_and_a_deletion_take_effect(server, recorder, timer):
    first, second, clock = recorder(), recorder(), recorder()
    timer(clock)
    name = timer(first, cron="@yearly")
    await_condition(server, f"triggers/time/{name}", "Ready", "True", "CronRegistered")
    server.cli("timer", "update", "--name", name, "--cron", EVERY_SECOND)
    first.await_calls(1)
    server.cli("timer", "update", "--name", name, "--function", second.name, "--method", "GET")
    assert second.await_calls(1)[0].method == "GET"
    ticks = [tick(call) for call in first.calls() + second.calls()]
    assert len(set(ticks)) == len(ticks)

    server.cli("timer", "delete", "--name", name)
    last = tick(clock.await_calls(len(clock.calls()) + 3)[-1])
    assert all(tick(call) < last for call in first.calls() + second.calls())


def test_a_timer_that_is_made_again_during_a_call_keeps_its_metrics(server, recorder, timer):
    function = recorder()
    function.hold()
    name = timer(function)
    function.await_calls(1)
    server.cli("timer", "delete", "--name", name)
    flags = ["--name", name, "--function", function.name, "--cron", EVERY_SECOND]
    server.cli("timer", "create", *flags)
    function.await_calls(2)
    function.release()
    function.await_calls(3)
    await_outcome(server, name, "delivered", 2)


def test_a_failed_tick_is_not_retried_but_kept_and_can_be_redriven(server, recorder, timer):
    function = recorder()
    function.answer(500)
    name = timer(function, "--subpath", "/report")
    letter = function.await_dead_letters(1)[0]
    assert (letter["reason"], letter["attempts"]) == ("RetriesExhausted", 1)
    assert letter in function.dead_letters(queue="timer")
    assert function.dead_letters(queue="async") == []
    condition = await_condition(
        server, f"triggers/time/{name}", "Delivering", "False", "CallFailed"
    )
    assert "500" in condition["message"]
    assert "500" in await_last_run(server, name, "Failed")["message"]
    await_outcome(server, name, "dead_letter")

    function.answer(200)
    await_condition(server, f"triggers/time/{name}", "Delivering", "True", "Delivered")
    server.cli("fn", "dlq", "redrive", "--id", letter["id"])
    failed, again = function.await_calls(2, letter["id"])
    assert (again.target, tick(again)) == ("/report", tick(failed))
    assert again.headers["x-fission-timer-name"] == name


def test_a_timer_with_retries_repeats_a_tick_under_its_id(server, recorder, timer):
    function = recorder()
    function.answer(500, 404, 302)
    name = timer(function, "--maxretries", "2", "--retry-backoff", "20ms")
    calls = function.await_calls(3, function.await_calls(1)[0].id)
    assert [call.attempt for call in calls] == [1, 2, 3]
    assert len({tick(call) for call in calls}) == 1
    await_outcome(server, name, "retried", 2)
    await_outcome(server, name, "delivered")
    assert function.dead_letters() == []


def test_a_timer_waits_for_a_function_that_does_not_exist_yet(server, name, recorder, timer):
    path = f"triggers/time/{timer(f'{name}-0', '--retry-backoff', '50ms')}"
    for kind in ("Ready", "Delivering"):
        await_condition(server, path, kind, "False", "FunctionNotFound")
    function = recorder()
    assert function.await_calls(1)[0].attempt == 1
    await_condition(server, path, "Delivering", "True", "Delivered")
    await_condition(server, path, "Ready", "True", "CronRegistered")
    assert function.dead_letters() == []


def test_between_its_ticks_a_timer_is_ready_only_while_its_function_is(server, name, timer):
    path = f"triggers/time/{timer(name, cron='@yearly')}"

    def await_unready(reason):
        assert name in await_condition(server, path, "Ready", "False", reason)["message"]
        await_condition(server, path, "Scheduled", "True", "CronRegistered")

    await_unready("FunctionNotFound")
    code = ["--env", "python", "--code", server.probe(on_load=BROKEN), "--no-wait"]
    server.cli("fn", "create", "--name", name, *code)
    server.soon(lambda: server.api("POST", f"/v2/functions/{name}/load")[0] == 422, "a failure")
    await_unready("FunctionNotReady")
    server.update(name, code=server.probe())
    await_condition(server, path, "Ready", "True", "CronRegistered")
    server.cli("fn", "delete", "--name", name)
    await_unready("FunctionNotFound")


@pytest.mark.one_machine("a cluster's timers fail over between replicas")
def test_no_tick_fires_twice_across_kills_and_a_stop(start, recorder):
    server = start()
    quick, held = recorder(on=server), recorder(on=server)
    held.hold()
    for function in (quick, held):
        flags = ["--name", function.name, "--function", function.name, "--cron", EVERY_SECOND]
        server.cli("timer", "create", *flags)

    for round, end in enumerate((server.kill, server.kill, server.stop), 1):
        quick.await_calls(len(quick.calls()) + 1)
        held.await_calls(round)
        if end == server.stop:
            held.release()
        end()
        server.start()
    for function in (quick, held):
        calls = function.await_calls(len(function.calls()) + 1)
        assert len({tick(call) for call in calls}) == len(calls)
