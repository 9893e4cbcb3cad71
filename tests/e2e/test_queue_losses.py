"""No message is lost, whatever fails: `serve`, the broker or the function.

The function's minute down passes while the other test runs. `pytest -rP` prints the duplicates.
"""

import contextlib
import threading
from collections import Counter
from urllib.parse import parse_qs

import pytest

from tests.e2e.fixtures import running
from tests.e2e.queues import *  # noqa: F403
from tests.e2e.queues import AZURE, ON_LOOPBACK, TYPES, Function, Queue, for_each
from tests.harness.brokers.broker import Message
from tests.harness.clients import wait_until

pytestmark = [ON_LOOPBACK, pytest.mark.slow]

MESSAGES = 10_000
POISON_EVERY = 250
PARTITIONS = 4
# Azurite scans all its messages on each request, so it is fed as it drains.
PORTION = 200
OUTAGE_SECONDS = 60
WAITING = [f"n={number:02}" for number in range(20)]


@pytest.fixture(scope="module", autouse=True)
def outage(brokers, tmp_path_factory):
    """Queues whose function crashes from now on, for a minute, in a `serve` of their own."""
    with running(None, tmp_path_factory.mktemp("outage"), python=False) as install:
        function = Function(install, "consumer").deploy()
        down = function.folder / "down"
        down.touch()
        queues = [Queue(function, broker).with_topics(PARTITIONS) for broker in brokers.values()]
        for queue in queues:
            retries = ("--maxretries", "200", "--retry-backoff", "200ms")
            queue.subscribe(*retries, "--retry-backoff-cap", "4s", "--concurrency", "4")
            queue.send(*WAITING)
        recovery = threading.Timer(OUTAGE_SECONDS, down.unlink)
        recovery.start()
        with contextlib.ExitStack() as stack:
            stack.callback(recovery.cancel)
            for queue in queues:
                queue.await_delivering("False", "CallFailed")
            yield queues


class Stream:
    """Numbered messages into a queue, of which a few always fail."""

    def __init__(self, queue):
        self.queue, self.sent = queue, []

    def send(self, count, orders=""):
        numbers = range(len(self.sent), len(self.sent) + count)
        texts = [f"n={n}&status={200 if n % POISON_EVERY else 500}&{orders}" for n in numbers]
        pairs = zip(texts, numbers, strict=True)
        self.queue.send(*(Message(text.encode(), partition=n % PARTITIONS) for text, n in pairs))
        self.sent += texts

    def await_answers(self, unanswered=0):
        def is_answered():
            answered = {call.content for call in self.queue.calls() if call.status}
            return len(answered) >= len(self.sent) - unanswered

        wait_until(is_answered, f"the answers to {len(self.sent)} messages of {self.queue}", 120)

    def send_up_to(self, total):
        while len(self.sent) < total:
            if self.queue.broker.mqtype == AZURE:
                self.await_answers(unanswered=PORTION)
            self.send(min(PORTION, total - len(self.sent)))

    def hold(self, suffix):
        """One message that is in a call until its gate opens, and a rush behind another gate."""
        self.await_answers()
        self.send(1, f"{self.queue.gate}{suffix}")
        last = self.sent[-1].encode()
        wait_until(lambda: last in (call.body for call in self.queue.calls()[-100:]), "the call")
        self.send(PORTION, f"{self.queue.gate}{suffix}-rush")


def kill(server, _):
    server.kill()
    server.start()


def restart_brokers(_, brokers):
    for_each(brokers.values(), lambda broker: (broker.stop(), broker.start()))


def test_ten_thousand_messages_outlast_three_kills_and_a_restart_of_the_broker(
    server, brokers, new_queue, record_property
):
    streams = []
    for mqtype in TYPES:
        queue = new_queue(mqtype).with_topics(PARTITIONS)
        # Azurite would take as long again to store the responses.
        queue.subscribe("--maxretries", "2", responses=mqtype != AZURE, lease="5s")
        streams.append(Stream(queue))
    faults = [kill, kill, restart_brokers, kill]
    for stage, fault in enumerate(faults, 1):
        for stream in streams:
            stream.send_up_to(MESSAGES * stage // (len(faults) + 1))
        for stream in streams:
            stream.hold(f"-{stage}")
        # The fault comes in the middle of the rush, with calls, writes and acknowledgements due.
        for stream in streams:
            stream.queue.open_gate(f"-{stage}-rush")
        streams[0].await_answers(unanswered=PORTION - 10)
        fault(server, brokers)
        for stream in streams:
            stream.queue.open_gate(f"-{stage}")
    for stream in streams:
        stream.send_up_to(MESSAGES)

    for stream in streams:
        stream.queue.await_acknowledgements(timeout=120)
        duplicates = check_and_count_duplicates(stream.queue, set(stream.sent))
        print(f"{stream.queue.broker.mqtype}: none of {MESSAGES} lost; duplicates: {duplicates}")
        record_property(f"duplicates of {stream.queue.broker.mqtype}", duplicates)


def check_and_count_duplicates(queue, sent):
    poison = {text for text in sent if parse_qs(text)["status"] == ["500"]}
    assert (len(sent), len(poison)) == (MESSAGES, MESSAGES // POISON_EVERY)
    calls, errors = queue.calls(), queue.texts(queue.errors)
    successes = Counter(call.body.decode() for call in calls if call.status == 200)
    assert sorted(successes.keys() ^ (sent - poison)) == [], queue
    assert set(errors) == poison, queue
    assert not queue.dead_letters()
    # A function can tell a duplicate by its id.
    assert len({(call.content, call.id) for call in calls}) == MESSAGES, queue
    assert len({call.id for call in calls}) == MESSAGES, queue
    duplicates = {"calls": successes.total() - len(successes), "errors": len(errors) - len(poison)}
    if queue.broker.mqtype != AZURE:
        responses = queue.texts(queue.responses)
        assert sorted(set(responses) ^ {f"re:{text}" for text in successes}) == [], queue
        duplicates["responses"] = len(responses) - len(successes)
    return duplicates


def test_a_function_that_is_down_for_a_minute_loses_nothing_that_has_retries_left(outage):
    for queue in outage:
        queue.await_acknowledgements(timeout=OUTAGE_SECONDS + 120)
        assert set(queue.texts(queue.responses)) == {f"re:{text}" for text in WAITING}, queue
        assert (queue.texts(queue.errors), queue.dead_letters()) == ([], []), queue
        assert max(call.attempt for call in queue.calls()) > 1, queue
        queue.await_delivering("True", "Delivered")
