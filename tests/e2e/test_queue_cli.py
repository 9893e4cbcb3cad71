"""The `mqtrigger` commands, with Fission's flags, columns and success lines."""

import json

import pytest

from tests.e2e.deliveries import await_condition
from tests.e2e.install import assert_refused, row, table
from tests.e2e.queues import NATS, ON_LOOPBACK, Function, Queue, started
from tests.harness.brokers.jetstream import JetStream

pytestmark = ON_LOOPBACK

COLUMNS = (
    "NAME FUNCTION_NAME MESSAGE_QUEUE_TYPE TOPIC RESPONSE_TOPIC ERROR_TOPIC MAX_RETRIES"
    " PUB_MSG_CONTENT_TYPE READY NAMESPACE"
)
SHOUT = "from flask import request\n\ndef main():\n    return request.get_data().upper()\n"


@pytest.fixture(scope="module")
def server(server):
    server.deploy("shout", code=server.write("shout.py", SHOUT))
    return server


@pytest.fixture
def create(server, name):
    """Tries to create the trigger `name`, which names no broker."""
    return lambda *flags: server.run("mqt", "create", "--name", name, "--function", "shout", *flags)


def test_a_triggers_life(server, tmp_path):
    with started(JetStream(tmp_path)) as brokers:
        queue = Queue(Function(server, "shout"), brokers[NATS]).with_topics()
        name = queue.name
        created = queue.command("create", *queue.flags(), "--maxretries", "3", "-c", "text/plain")
        assert created == f"trigger '{name}' created\n"
        queue.await_ready()
        queue.deliver("hello")
        assert queue.texts(queue.responses) == ["HELLO"]

        listing = server.cli("mqtrigger", "list")
        assert listing.splitlines()[0].split() == COLUMNS.split()
        cells = [name, "shout", NATS, name, queue.responses, queue.errors, "3", "text/plain"]
        assert list(row(listing, name).values()) == [*cells, "True", "default"]
        assert "Subscribed" in queue.command("get")

        before = json.loads(queue.command("get", "-o", "json"))["spec"]
        updated = queue.command("update", "--maxretries", "0", "--concurrency", "4")
        assert updated == f"message queue trigger '{name}' updated\n"
        after = server.read(queue.path)
        assert after["spec"] == before | {"maxRetries": 0}
        assert after["metadata"]["annotations"]["fissile/concurrency"] == "4"

        assert queue.command("delete") == f"trigger '{name}' deleted\n"
        assert name not in [cells["NAME"] for cells in table(server.cli("mqt", "list"))]
        assert_refused(server.run("mqt", "get", "--name", name), name)


def test_the_defaults_are_fissions(server, create, name):
    assert create("--topic", "orders").returncode == 0
    spec = server.read(f"triggers/messagequeue/{name}")["spec"]
    keys = ("messageQueueType", "mqtkind", "maxRetries", "contentType")
    assert [spec[key] for key in keys] == ["kafka", "keda", 0, "application/json"]
    assert (spec["functionref"]["type"], spec["functionref"]["name"]) == ("name", "shout")


@pytest.mark.parametrize(
    ("mqtype", "advice"),
    [
        ("stan", "retired"),
        ("nats-streaming", "retired"),
        *((mqtype, "not supported") for mqtype in ("rabbitmq", "aws-sqs-queue", "statestore")),
    ],
)
def test_another_type_is_stored_with_a_condition_that_says_what_to_use(
    server, create, name, mqtype, advice
):
    done = create("--topic", "orders", "--mqtype", mqtype)
    assert done.returncode == 0, done.stderr
    path = f"triggers/messagequeue/{name}"
    condition = await_condition(server, path, "Ready", "False", "UnsupportedType")
    for text in (done.stdout + done.stderr, condition["message"]):
        assert advice in text and "nats-jetstream" in text
    assert row(server.cli("mqt", "list"), name)["READY"] == "False"


@pytest.mark.parametrize(
    ("flags", "ignored"),
    [
        (["--maxreplicacount", "5"], "spec.maxReplicaCount"),
        (["--pollinginterval", "5"], "spec.pollingInterval"),
        (["--metadata", "lagThreshold=5"], "spec.metadata.lagThreshold"),
    ],
)
def test_kedas_scaling_settings_draw_a_warning(create, flags, ignored):
    done = create("--topic", "orders", *flags)
    assert done.returncode == 0, done.stderr
    assert f"Warning: {ignored}" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (["--topic", "two words"], "spec.topic"),
        (["--topic", "in", "--mqtype", NATS, "--resptopic", "out.*"], "spec.respTopic"),
        (["--topic", "new", "--mqtype", "azure-queue", "--errortopic", "Bad"], "spec.errorTopic"),
        (["--topic", "in", "--mqtkind", "other"], "spec.mqtkind"),
        (["--topic", "in", "--concurrency", "0"], "concurrency"),
        (["--topic", "in", "--retry-backoff", "soon"], "retry-backoff"),
    ],
)
def test_a_bad_trigger_is_refused_with_the_field_at_fault(server, create, name, flags, fault):
    assert_refused(create(*flags), fault)
    assert server.api("GET", f"/v2/triggers/messagequeue/{name}")[0] == 404
