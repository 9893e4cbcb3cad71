"""Contexts in which a timer, a watch or async calls are at work, and must lose nothing."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.cluster.changes import Changes
from tests.e2e.deliveries import accepted
from tests.harness.clients import wait_until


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
