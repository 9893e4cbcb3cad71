"""The queue of async calls on one machine: what outlasts a kill, its bounds and its fairness."""

import contextlib
import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.deliveries import ASYNC, accepted
from tests.e2e.install import assert_refused
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("the queue is a file of `serve`, and its flags bound it")

DEPTH = "fission_async_queue_depth"


def await_depth(server, depth):
    wait_until(lambda: server.metric(DEPTH) == depth, f"{depth} calls in the queue")


def fill(function):
    """The ids of the calls that it gets into the queue, where they stay, before one is refused."""
    function.hold()
    ids = set()
    while (answer := function.offer())[0] == 202:
        ids.add(accepted(answer))
        assert len(ids) < 100
    assert (answer[0], json.loads(answer[2])["reason"]) == (503, "queue_full")
    return ids


def test_every_accepted_call_is_delivered_after_kills(start, recorder):
    server = start()
    function = recorder(on=server)
    ids, done = [], threading.Event()

    def submit_until_done(_):
        while not done.wait(0.005):
            with contextlib.suppress(OSError, http.client.HTTPException):
                answer = function.offer()
                if answer[0] == 202:
                    ids.append(accepted(answer))

    def await_more():
        goal = len(ids) + 100
        wait_until(lambda: len(ids) >= goal, "more calls to be accepted")

    with ThreadPoolExecutor(4) as pool:
        clients = pool.map(submit_until_done, range(4))
        try:
            # The first kill meets calls as they flow, and the second a backlog and calls at work.
            for before_the_kill in (function.release, function.hold):
                before_the_kill()
                await_more()
                server.kill()
                function.release()
                server.start()
        finally:
            done.set()
        list(clients)
    wait_until(lambda: set(ids) <= {call.id for call in function.calls()}, "every call")
    await_depth(server, 0)
    assert function.dead_letters() == []


def test_attempts_keys_and_dead_letters_outlast_a_kill(start, recorder):
    server = start()
    function = recorder("--async-retry-backoff", "5s", on=server)
    key = {"X-Fission-Dedup-Key": "once"}
    dead = function.submit("?status=400", headers=key)
    function.await_dead_letters(1)
    waiting = function.submit("?status=500&status=200")
    wait_until(lambda: server.metric("fission_async_retries_total"), "the first attempt to fail")
    function.await_calls(1, function.submit())
    server.kill()

    server.start()
    assert function.submit(headers=key) == dead
    assert [call.attempt for call in function.await_calls(2, waiting)] == [1, 2]
    assert [letter["id"] for letter in function.dead_letters()] == [dead]


def test_a_stop_lets_a_call_finish_and_does_not_repeat_it(start, recorder):
    server = start()
    function = recorder(on=server)
    function.hold()
    first = function.submit()
    function.await_calls(1)
    server.terminate()
    function.release()
    assert server.wait() == 0

    server.start()
    last = function.submit()
    function.await_calls(1, last)
    await_depth(server, 0)
    assert [call.id for call in function.calls()] == [first, last]


@pytest.mark.parametrize(
    ("flag", "bound", "size"),
    [("--queue-max-calls", 5, 1), ("--queue-max-bytes", 550_000, 100_000)],
)
def test_a_full_queue_refuses_clearly_and_recovers(start, recorder, flag, bound, size):
    """A function that is alone has half of the bound."""
    server = start(flag, str(bound))
    function = recorder(on=server)
    function.hold()
    ids = {function.submit(body=bytes(size)) for _ in range(3)}
    key = {"X-Fission-Dedup-Key": "refused at first"}
    status, headers, body = function.offer(body=bytes(size), headers=key)
    assert (status, json.loads(body)["reason"]) == (503, "queue_full")
    assert int(headers["Retry-After"]) > 0
    assert "X-Fission-Invocation-Id" not in headers
    await_depth(server, 3)
    wait_until(lambda: server.metric("fission_async_oldest_age_seconds") > 0, "an age")

    function.release()
    await_depth(server, 0)
    ids.add(function.submit(body=bytes(size), headers=key))
    assert {call.id for call in function.await_calls(4)} == ids


def test_a_function_leaves_room_for_others_also_after_a_kill(start, recorder):
    server = start("--queue-max-calls", "8")
    first, *others = functions = [recorder(on=server) for _ in range(4)]
    ids = [fill(first)]
    server.kill()
    server.start()
    assert first.offer()[0] == 503
    ids += map(fill, others)
    assert list(map(len, ids)) == [4, 2, 1, 1]

    for function in functions:
        function.release()
    await_depth(server, 0)
    assert [{call.id for call in function.calls()} for function in functions] == ids
    assert len(fill(others[-1])) == 4


def test_a_call_is_kept_while_the_dead_letters_are_full(start, recorder):
    """They are full for the function that has half of them, and for no other."""
    server = start("--queue-max-calls", "4")
    function, other = recorder(on=server), recorder(on=server)
    function.answer(400)
    for count in (1, 2):
        function.submit()
        function.await_dead_letters(count)
        await_depth(server, 0)
    last = function.submit()
    function.await_calls(1, last)
    function.await_calls(1, function.submit("?status=200"))
    other.submit("?status=400")
    other.await_dead_letters(1)
    await_depth(server, 1)
    assert len(function.dead_letters()) == 2

    server.cli("fn", "dlq", "purge")
    assert [letter["id"] for letter in function.await_dead_letters(1)] == [last]


def test_a_letter_stays_when_the_queue_has_no_room_to_redrive_it(start, recorder):
    server = start("--queue-max-calls", "4")
    function = recorder(on=server)
    function.answer(400)
    id = function.submit()
    function.await_dead_letters(1)
    await_depth(server, 0)
    function.answer(200)
    fill(function)
    assert_refused(server.run("fn", "dlq", "redrive", "--all"), "full")
    assert [letter["id"] for letter in function.dead_letters()] == [id]

    function.release()
    await_depth(server, 0)
    assert server.cli("fn", "dlq", "redrive", "--all") == "1 dead letter redriven\n"
    function.await_calls(2, id)


def test_a_slow_function_takes_only_its_share_and_blocks_no_other(start, recorder):
    server = start("--async-concurrency", "4")
    slow, brisk = recorder(on=server), recorder(on=server)
    slow.hold()
    ids = {slow.submit() for _ in range(200)}
    slow.await_calls(4)
    brisk.await_calls(1, brisk.submit())
    assert len(slow.calls()) == 4
    slow.release()
    assert sorted(call.id for call in slow.await_calls(200)) == sorted(ids)


def test_a_function_without_a_free_slot_uses_no_attempts(start, recorder):
    server = start()
    function = recorder("--async-retry-max-attempts", "1", on=server)
    limits = ["--rpp", "1", "--concurrency", "1", "--annotation", "fissile/queue-length=1"]
    server.update(function.name, *limits)
    function.hold()
    ids = {function.submit() for _ in range(6)}
    failures = "fission_invocation_failures_total"
    wait_until(lambda: server.metric(failures, reason="capacity_exceeded"), "a refusal")
    function.release()
    assert {(call.id, call.attempt) for call in function.await_calls(6)} == {(id, 1) for id in ids}


def test_a_second_router_stores_calls_in_the_same_queue(start, recorder):
    server = start(routers=2)
    function = recorder(on=server)
    second, path = server.routers[1], function.route()
    function.await_calls(1, accepted(second.get(path, headers=ASYNC)))

    server.kill()
    status, headers, body = second.get(path, headers=ASYNC)
    assert (status, json.loads(body)["reason"]) == (503, "queue_unavailable")
    assert int(headers["Retry-After"]) > 0
