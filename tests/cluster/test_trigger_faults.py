"""Triggers lose nothing when their pods or their queue's are killed, or when the queue is full."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.changes import Changes
from tests.cluster.owned import restarts
from tests.e2e.deliveries import accepted
from tests.harness.clients import wait_until
from tests.harness.kubernetes import name_of

pytestmark = pytest.mark.alone


@contextlib.contextmanager
def ticking(function):
    """A timer fires before and after, and none of its ticks fires twice."""
    install, name = function.install, function.name
    install.cli("timer", "create", "--name", name, "--function", name, "--cron", "* * * * * *")
    function.await_calls(2)
    yield
    calls = function.await_calls(len(function.calls()) + 2)
    install.cli("timer", "delete", "--name", name)
    ticks = [call.headers["x-fissile-tick-time"] for call in calls]
    assert ticks == sorted(set(ticks))


@contextlib.contextmanager
def watching(function):
    """The watch goes on where it was, and what exists is not sent again."""
    changes = Changes(function)
    changes.add()
    changes.assert_delivered()
    # One event is inside the function, and more wait behind it.
    function.hold()
    changes.come_and_go()
    function.await_calls(2)
    yield changes
    function.release()
    changes.add()
    changes.assert_delivered()


@contextlib.contextmanager
def submitting(function):
    """Async calls are offered throughout. Each is refused clearly, or else delivered."""
    ids, done = [], threading.Event()

    def submit_until_done():
        while not done.wait(0.02):
            status, _, body = answer = function.offer()
            if status == 503:
                assert json.loads(body)["reason"] == "queue_unavailable"
            else:
                ids.append(accepted(answer))

    def await_more(count):
        goal = len(ids) + count
        wait_until(lambda: client.done() or len(ids) >= goal, "calls to be accepted")

    function.hold()
    with ThreadPoolExecutor(1) as pool:
        client = pool.submit(submit_until_done)
        try:
            # More than two replicas have in flight, so that some are still in the queue.
            await_more(80)
            yield
            function.release()
            await_more(10)
        finally:
            done.set()
    client.result()
    wait_until(lambda: set(ids) <= {call.id for call in function.calls()}, "every call", 120)
    assert function.dead_letters() == []


@pytest.fixture
def at_work(recorder):
    """A context in which a timer, a watch and async calls are at work. It gives the `Changes`."""

    @contextlib.contextmanager
    def all_three():
        ticks, events, calls = recorder(), recorder(), recorder()
        with ticking(ticks), watching(events) as changes, submitting(calls):
            yield changes

    return all_three


def test_when_the_leader_is_killed_another_replica_goes_on_where_it_was(server, at_work):
    release = server.release
    assert len(release.pods["triggers"]) == 2
    with at_work() as changes:
        leader = release.leader("triggers")
        release.kill(leader)
        changes.come_and_go()
    assert name_of(release.leader("triggers")) != name_of(leader)


def test_what_was_acknowledged_outlasts_a_kill_of_the_queue(server, at_work):
    """The triggers are not restarted, and so must find it again."""
    release = server.release
    replicas = release.pods["triggers"]
    with at_work() as changes:
        release.kill(release.pods["queue"][0])
        changes.come_and_go()
        release.settle()
    assert restarts(release.pods["triggers"]) == restarts(replicas)


def test_a_full_queue_refuses_clearly_and_recovers(server, recorder):
    arguments = server.release.pods["triggers"][0]["spec"]["containers"][0]["args"]
    bound, body = 16 << 20, bytes(256 << 10)
    assert f"--queue-max-bytes={bound}" in arguments
    function, other, ids = recorder(), recorder(), set()
    function.hold()
    while (answer := function.offer(body=body))[0] == 202:
        ids.add(accepted(answer))
        assert len(ids) * len(body) <= bound
    status, headers, refusal = answer
    assert (status, json.loads(refusal)["reason"]) == (503, "queue_full")
    assert int(headers["Retry-After"]) > 0
    # One function has half, which on NATS is an estimate.
    assert bound / 4 < len(ids) * len(body) < bound * 3 / 4
    other.await_calls(1, other.submit(body=body))

    function.release()
    wait_until(lambda: function.offer(body=body)[0] == 202, "room in the queue")
    wait_until(lambda: ids <= {call.id for call in function.calls()}, "every call")
