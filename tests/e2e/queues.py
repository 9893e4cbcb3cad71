"""Message queue triggers on real brokers: their function, their topics and the fixtures."""

import contextlib
import json
import shlex
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.e2e.deliveries import Delivery, await_condition, dead_letters
from tests.harness.brokers.azurite import Azurite
from tests.harness.brokers.broker import Message, program
from tests.harness.brokers.jetstream import JetStream
from tests.harness.brokers.kafka import Kafka
from tests.harness.certificates import Authority
from tests.harness.clients import wait_until

__all__ = ["all_queues", "authority", "brokers", "function", "new_queue", "queue"]

ON_LOOPBACK = pytest.mark.one_machine("the brokers listen on this machine's loopback")
KAFKA, NATS, AZURE = TYPES = (Kafka.mqtype, JetStream.mqtype, Azurite.mqtype)
CONSUMER_KEYS = {KAFKA: "consumerGroup", NATS: "consumer"}
LEASE_KEYS = {NATS: "ackWait", AZURE: "visibilityTimeout"}
QUICK_RETRIES = ("--retry-backoff", "10ms")


@dataclass
class Call(Delivery):
    """`began` and `ended` are lines of the ledger, and so order the calls of a topic."""

    began: int
    ended: int | None = None
    status: int | None = None


class Function:
    """`queue_function.cjs`, in one instance that takes any number of calls at once."""

    def __init__(self, install, name):
        self.install, self.name = install, name
        self.folder = install.folder / name
        self.folder.mkdir()

    def deploy(self):
        code = Path(__file__).with_name("queue_function.cjs")
        command = shlex.join(map(str, [program("node"), code, self.folder]))
        flags = ["--minscale", "1", "--maxscale", "1", "--fntimeout", "300"]
        flags += ["--mount", f"{self.folder}:{self.folder}"]
        self.install.cli("fn", "run-container", "--name", self.name, "--command", command, *flags)
        return self


class Queue:
    """A trigger, and its three topics. All have new names, and nothing exists yet."""

    def __init__(self, function, broker):
        self.function, self.install, self.broker = function, function.install, broker
        self.name = self.topic = f"q{uuid.uuid4().hex[:8]}"
        self.responses, self.errors = f"{self.name}-responses", f"{self.name}-errors"
        self.path = f"triggers/messagequeue/{self.name}"
        self.gate = f"gate={self.name}"
        self._calls, self._lines, self._place = {}, 0, 0

    def __repr__(self):
        return f"<{self.broker.mqtype} {self.name}>"

    def with_topics(self, partitions=1):
        self.broker.create(self.topic, self.responses, self.errors, partitions=partitions)
        return self

    def flags(self, responses=True, errors=True, lease=None, **settings):
        """Those that create the trigger. A setting of None is left out."""
        mqtype = self.broker.mqtype
        flags = ["--function", self.function.name, "--mqtype", mqtype, "--topic", self.topic]
        flags += ["--resptopic", self.responses] if responses else []
        flags += ["--errortopic", self.errors] if errors else []
        usual = {CONSUMER_KEYS.get(mqtype): self.name, LEASE_KEYS.get(mqtype): lease}
        for key, value in (self.broker.settings() | usual | settings).items():
            flags += ["--metadata", f"{key}={value}"] if key and value else []
        return flags

    def command(self, verb, *flags):
        return self.install.cli("mqt", verb, "--name", self.name, *flags)

    def subscribe(self, *flags, **options):
        """Creates the trigger, and does not wait for it. The options are those of `flags`."""
        backoff = () if "--retry-backoff" in flags else QUICK_RETRIES
        self.command("create", *self.flags(**options), *backoff, *flags)
        return self

    def store_secret(self, verb, entries):
        """The Secret has the trigger's name."""
        files = (("--from-file", self.install.write(*entry)) for entry in entries.items())
        self.install.cli("secret", verb, "--name", self.name, *(w for pair in files for w in pair))

    def await_ready(self):
        return await_condition(self.install, self.path, "Ready", "True", "Subscribed")

    def await_unready(self, reason):
        """The condition's message."""
        return await_condition(self.install, self.path, "Ready", "False", reason)["message"]

    def await_delivering(self, status, reason):
        return await_condition(self.install, self.path, "Delivering", status, reason)["message"]

    def send(self, *messages):
        """Each is a `Message`, or its text."""
        each = (Message(one.encode()) if isinstance(one, str) else one for one in messages)
        self.broker.publish(self.topic, each)

    def open_gate(self, suffix=""):
        """Lets the calls answer whose message holds `gate` and this suffix; without one, all."""
        (self.function.folder / f"{self.name}{suffix}").touch()

    def calls(self):
        """In the order in which they began."""
        path = self.function.folder / f"{self.topic}.calls"
        with contextlib.suppress(FileNotFoundError), path.open("rb") as ledger:
            ledger.seek(self._place)
            for line in ledger:
                if not line.endswith(b"\n"):
                    break
                self._place += len(line)
                self._lines += 1
                self._note(**json.loads(line))
        return list(self._calls.values())

    def _note(self, call, status=None, **request):
        if request:
            self._calls[call] = Call(**request, began=self._lines)
        else:
            self._calls[call].ended, self._calls[call].status = self._lines, status

    def await_calls(self, count):
        wait_until(lambda: len(self.calls()) >= count, f"{count} calls from {self}")
        return self.calls()

    def await_acknowledgements(self, left=0, timeout=60):
        """Responses and errors are written first, so once this returns they can be read."""
        wait_until(lambda: self.backlog() <= left, f"the acknowledgements of {self}", timeout)

    def backlog(self):
        return self.broker.backlog(self.topic, self.name)

    def deliver(self, *messages):
        """Sends them, waits until all are acknowledged, and gives all calls so far."""
        self.send(*messages)
        self.await_acknowledgements()
        return self.calls()

    def texts(self, topic):
        """Sorted: only Kafka keeps an order."""
        return sorted(message.body.decode() for message in self.broker.read(topic))

    def dead_letters(self):
        return dead_letters(self.install, queue="mq", limit=1000)["messages"]


def for_each(brokers, action):
    """Side by side, since Kafka takes seconds."""
    with ThreadPoolExecutor() as threads:
        list(threads.map(action, brokers))


@contextlib.contextmanager
def started(*brokers):
    with contextlib.ExitStack() as stack:
        for broker in brokers:
            stack.callback(broker.close)
        for_each(brokers, lambda broker: broker.start())
        yield {broker.mqtype: broker for broker in brokers}


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def brokers(authority, tmp_path_factory):
    """By type. Their `settings` lead to a plain listener."""
    new = tmp_path_factory.mktemp
    with started(Kafka(new(KAFKA), authority), JetStream(new(NATS)), Azurite(new(AZURE))) as found:
        yield found


@pytest.fixture(scope="module")
def function(server):
    return Function(server, "consumer").deploy()


@pytest.fixture
def new_queue(function, brokers):
    """Makes a `Queue` on a broker or a type. Its trigger and dead letters end with the test."""
    made = []

    def make(broker, function=function):
        made.append(Queue(function, brokers.get(broker, broker)))
        return made[-1]

    yield make
    for each in made:
        each.open_gate()
        each.install.api("DELETE", f"/v2/{each.path}")
    if any(each.dead_letters() for each in made):
        function.install.cli("fn", "dlq", "purge", "--queue", "mq", "--all")


@pytest.fixture(params=TYPES)
def queue(request, new_queue):
    """On each broker in turn, with its topics."""
    return new_queue(request.param).with_topics()


@pytest.fixture
def all_queues(new_queue):
    """On all brokers at once, for a test that has to wait."""
    return [new_queue(mqtype).with_topics() for mqtype in TYPES]
