"""Timers and message queues as Kubernetes objects, and the chart's NATS as their durable queue."""

import base64
import contextlib
import json
import random

import pytest

from tests.cluster.manifests import await_condition, kubectl, reference, resource
from tests.harness.brokers.broker import Message
from tests.harness.brokers.jetstream import JetStream
from tests.harness.clients import wait_until
from tests.harness.kubernetes import command, is_ready, name_of

QUEUES = "messagequeuetriggers"
PORT = 4222


class NatsPod(JetStream):
    """A user's own broker, in their namespace. It wants a token."""

    def __init__(self, install):
        super().__init__(install.folder / "nats")
        self.install = install

    def start(self):
        release, objects = self.install.release, self.install.objects
        settings = {"data": {"nats.conf": "max_payload: 9MB"}}
        objects.create("configmaps", {"metadata": {"name": "nats"}, **settings})
        container = {
            "name": "nats",
            "image": release.pods["queue"][0]["spec"]["containers"][0]["image"],
            "args": ["-c", "/settings/nats.conf", "-js", "-sd", "/data", "--auth", self.password],
            "volumeMounts": [{"name": n, "mountPath": f"/{n}"} for n in ("settings", "data")],
            "startupProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1},
        }
        container["startupProbe"]["failureThreshold"] = 120
        volumes = [{"name": "settings", "configMap": {"name": "nats"}}, {"name": "data"}]
        spec = {"containers": [container], "volumes": volumes}
        objects.create("pods", {"metadata": {"name": "nats"}, "spec": spec})
        wait_until(lambda: is_ready(objects.get("pods", "nats")), "the broker's pod", 120)
        self.pod = objects.get("pods", "nats")
        (url,) = release.reach(self.pod, PORT)
        self.url = url.replace("http://", f"nats://{self.password}@")
        self._connect()

    def settings(self):
        return {"natsServer": f"nats://{self.pod['status']['podIP']}:{PORT}"}

    def credentials(self):
        return {"token": self.password}


@pytest.fixture(scope="module")
def broker(server):
    with contextlib.closing(NatsPod(server)) as broker:
        broker.start()
        yield broker


@pytest.fixture
def subscribe(server, broker, name):
    """Applies a trigger, as one is written for KEDA. It, its topic and its Secret have the name."""

    def subscribe(function, credentials, **more):
        broker.create(name)
        server.objects.create("secrets", {"metadata": {"name": name}, "stringData": credentials})
        spec = {
            "functionref": reference(function.name),
            "mqtkind": "keda",
            "messageQueueType": broker.mqtype,
            "topic": name,
            "metadata": broker.settings() | {"consumer": name},
            "secret": name,
        }
        kubectl(server, "apply", resource("MessageQueueTrigger", name, spec | more))

    yield subscribe
    server.objects.delete(QUEUES, name)
    server.cli("fn", "dlq", "purge")


def test_a_bad_cron_gets_a_condition_and_the_timer_runs_once_it_is_mended(server, name, recorder):
    function = recorder()
    spec = {"cron": "61 * * * *", "functionref": reference(function.name)}
    kubectl(server, "apply", resource("TimeTrigger", name, spec))
    for condition in ("Scheduled", "Ready"):
        refusal = await_condition(server, "timetriggers", name, condition, "False")
        assert refusal["reason"] == "InvalidCron"
        assert "minute '61'" in refusal["message"]

    mended = resource("TimeTrigger", name, spec | {"cron": "@every 1s"})
    kubectl(server, "apply", mended)
    ready = await_condition(server, "timetriggers", name, "Ready", "True")
    assert ready["reason"] == "CronRegistered"
    call = function.await_calls(1)[0]
    assert (call.method, call.headers["x-fission-timer-name"]) == ("POST", name)
    kubectl(server, "delete", mended)


def test_replicas_share_a_topic_whose_credential_follows_its_secret(
    server, name, recorder, broker, subscribe
):
    function, responses = recorder(), f"{name}-responses"
    broker.create(responses)
    subscribe(function, {"token": "outdated"}, respTopic=responses)
    assert await_condition(server, QUEUES, name, "Ready", "False")["reason"] == "BrokerUnavailable"
    server.objects.patch("secrets", name, {"stringData": broker.credentials()})
    await_condition(server, QUEUES, name, "Ready", "True")

    bodies = [b"%d" % number for number in range(50)]
    broker.publish(name, map(Message, bodies))
    wait_until(lambda: broker.backlog(name, name) == 0, "every message to be acknowledged")
    assert {call.body for call in function.calls()} == set(bodies)
    assert len(broker.read(responses)) == len(function.calls())

    pods, where = server.release.pods["triggers"], ["-n", server.release.namespace]
    logs = [command("kubectl", "logs", name_of(pod), *where) for pod in pods]
    assert broker.password not in "".join(logs) + json.dumps(server.objects.get(QUEUES, name))


def test_the_queue_holds_a_dead_letter_of_8_mib(server, name, recorder, broker, subscribe):
    function, body = recorder(), random.randbytes(8 << 20)
    function.answer(500)
    subscribe(function, broker.credentials())
    broker.publish(name, [Message(body)])
    (letter,) = function.await_dead_letters(1)
    shown = json.loads(server.cli("fn", "dlq", "show", "--id", letter["id"]))
    is_whole = base64.b64decode(shown["body"]) == body
    assert is_whole
    wait_until(lambda: broker.backlog(name, name) == 0, "the message to be acknowledged")
