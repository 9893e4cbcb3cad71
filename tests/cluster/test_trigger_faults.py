"""Triggers lose nothing when their pods or their queue's are killed, or when the queue is full."""

import contextlib
import json

import pytest

from tests.cluster.at_work import submitting, ticking, watching
from tests.cluster.owned import restarts
from tests.e2e.deliveries import accepted
from tests.harness.clients import wait_until
from tests.harness.kubernetes import name_of

pytestmark = pytest.mark.alone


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
