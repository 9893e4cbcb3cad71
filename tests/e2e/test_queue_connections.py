"""How a trigger reaches its broker, over TLS too, and what its status says when it cannot."""

import base64
import json
import secrets

import pytest

from tests.e2e.deliveries import ASYNC, accepted, internal
from tests.e2e.queues import *  # noqa: F403
from tests.e2e.queues import AZURE, KAFKA, NATS, ON_LOOPBACK, TYPES, Function, for_each, started
from tests.harness.brokers.azurite import Azurite
from tests.harness.brokers.jetstream import JetStream
from tests.harness.certificates import Authority
from tests.harness.clients import wait_until

pytestmark = ON_LOOPBACK

PASSWORD_KEYS = {KAFKA: "password", NATS: "password", AZURE: "accountKey"}


@pytest.fixture(scope="module")
def guarded(brokers, authority, tmp_path_factory):
    """The brokers that want TLS and credentials, by type."""
    new = tmp_path_factory.mktemp
    with started(JetStream(new(NATS), authority), Azurite(new(AZURE), authority)) as found:
        yield {KAFKA: brokers[KAFKA], **found}


def with_secret(queue, entries, **settings):
    queue.store_secret("create", entries)
    return queue.with_topics().subscribe("--secret", queue.name, **settings)


def assert_flows(queue):
    queue.deliver("fine", "status=500")
    assert queue.texts(queue.responses) == ["re:fine"], queue
    assert queue.texts(queue.errors) == ["status=500"], queue


@pytest.mark.parametrize("mqtype", TYPES)
def test_tls_and_credentials_come_from_a_secret_which_wins(new_queue, guarded, mqtype):
    broker, overridden = guarded[mqtype], {PASSWORD_KEYS[mqtype]: "d3Jvbmc="}
    assert_flows(with_secret(new_queue(broker), broker.credentials(), **overridden))


@pytest.mark.parametrize("mechanism", ["plaintext", "scram_sha256"])
def test_kafka_takes_other_mechanisms_and_keys_in_any_case(new_queue, guarded, mechanism):
    entries = guarded[KAFKA].credentials() | {"sasl": mechanism}
    entries["BOOTSTRAP_SERVERS"] = entries.pop("bootstrapServers")
    entries["user-name"] = entries.pop("username")
    assert_flows(with_secret(new_queue(KAFKA), entries, bootstrapServers=None))


def test_kafka_takes_a_client_certificate_with_an_encrypted_key(new_queue, guarded, authority):
    client = authority.issue("client", password="open sesame")
    files = {"ca": authority.certificate, "cert": client.certificate, "key": client.key}
    entries = {key: path.read_text() for key, path in files.items()}
    entries |= {"tls": "enable", "keyPassword": "open sesame"}
    address = guarded[KAFKA].listeners["MUTUAL"]
    assert_flows(with_secret(new_queue(KAFKA), entries, bootstrapServers=address))


def test_a_wrong_password_or_authority_shows_in_the_status_until_the_secret_is_corrected(
    server, new_queue, guarded, tmp_path
):
    wrong = base64.b64encode(secrets.token_bytes(24)).decode()
    stranger = Authority(tmp_path).certificate.read_text()
    queues = [
        with_secret(new_queue(broker), broker.credentials() | fault)
        for mqtype, broker in guarded.items()
        for fault in ({PASSWORD_KEYS[mqtype]: wrong}, {"ca": stranger})
    ]
    for queue, cause in zip(queues, ["auth", "certificate"] * len(guarded), strict=True):
        queue.send("waiting")
        wait_until(
            lambda: cause in queue.await_unready("BrokerUnavailable").lower(),  # noqa: B023
            f"'{cause}' in the status of {queue}",
        )
        assert not queue.calls()
    told = json.dumps(server.read("triggers/messagequeue")) + server.scrape()
    for queue in queues:
        queue.store_secret("update", queue.broker.credentials())
    for queue in queues:
        queue.await_ready()
        assert [call.body for call in queue.deliver()] == [b"waiting"]
    for password in (wrong, *(broker.password for broker in guarded.values())):
        assert password not in told + server.log()


@pytest.mark.parametrize(
    ("mqtype", "settings", "fault"),
    [
        (KAFKA, {"bootstrapServers": None}, "bootstrapServers"),
        (KAFKA, {"sasl": "kerberos"}, "sasl"),
        (KAFKA, {"offsetResetPolicy": "soonest"}, "offsetResetPolicy"),
        (NATS, {"natsServer": None}, "natsServer"),
        (NATS, {"ackWait": "soon"}, "ackWait"),
        (AZURE, {"connection": None}, "connection"),
        (AZURE, {"messageEncoding": "rot13"}, "messageEncoding"),
    ],
)
def test_a_bad_setting_is_named_in_the_status(new_queue, mqtype, settings, fault):
    queue = new_queue(mqtype).with_topics().subscribe(**settings)
    assert fault in queue.await_unready("InvalidSettings")


def test_a_missing_secret_or_topic_is_waited_for_and_a_missing_response_topic_loses_nothing(
    new_queue,
):
    """Each takes some seconds, so they take them together."""
    no_secret = new_queue(NATS).with_topics()
    no_secret.subscribe("--secret", no_secret.name)
    no_topic = [new_queue(mqtype).subscribe() for mqtype in TYPES]
    no_responses = [new_queue(mqtype) for mqtype in TYPES]
    for queue in no_responses:
        queue.broker.create(queue.topic)
        queue.subscribe().send("unanswerable")

    assert no_secret.name in no_secret.await_unready("InvalidSettings")
    no_secret.store_secret("create", {"ackWait": "5s"})
    for queue in no_topic:
        assert queue.topic in queue.await_unready("TopicUnavailable")
        queue.with_topics()
    for queue in [*no_topic, no_secret]:
        queue.await_ready()
        assert_flows(queue)
    for queue in no_responses:
        (call,) = queue.deliver()
        reasons = {letter["id"]: letter["reason"] for letter in queue.dead_letters()}
        assert reasons[call.id] == "Undeliverable"
        assert queue.responses in queue.await_delivering("False", "WriteFailed")


def test_a_lost_broker_shows_in_the_status_and_is_found_again(brokers, new_queue, all_queues):
    """One trigger on each is idle, one has a response to write, and one is made meanwhile."""
    busy = [new_queue(mqtype).with_topics().subscribe() for mqtype in TYPES]
    newcomers = [new_queue(mqtype).with_topics() for mqtype in TYPES]
    for idle, queue in zip(all_queues, busy, strict=True):
        idle.subscribe()
        queue.send(queue.gate)
    for idle, queue in zip(all_queues, busy, strict=True):
        idle.await_ready()
        queue.await_calls(1)
    for_each(brokers.values(), lambda broker: broker.stop())
    try:
        for queue, newcomer in zip(busy, newcomers, strict=True):
            queue.open_gate()
            newcomer.subscribe()
        for queue in all_queues + newcomers:
            queue.await_unready("BrokerUnavailable")
            assert queue.install.metric("fission_mqt_status", trigger_name=queue.name) == 0
    finally:
        for_each(brokers.values(), lambda broker: broker.start())
    for queue in all_queues + newcomers:
        queue.await_ready()
        assert_flows(queue)
    for queue in busy:
        queue.await_acknowledgements()
        assert set(queue.texts(queue.responses)) == {f"re:{queue.gate}"}, queue
        assert not queue.dead_letters()


def test_the_installs_own_kafka_serves_fissions_kind_and_async_destinations(
    start, brokers, new_queue, tmp_path
):
    entries = brokers[KAFKA].credentials()
    address, folder = entries.pop("bootstrapServers"), tmp_path / "kafka"
    folder.mkdir()
    for key, value in entries.items():
        (folder / key).write_text(value)
    install = start("--kafka-brokers", address, "--kafka-secret-dir", str(folder), python=False)
    function = Function(install, "consumer").deploy()

    queue = new_queue(KAFKA, function).with_topics()
    # The install's credentials are used on its own terms.
    queue.subscribe("--mqtkind", "fission", bootstrapServers=None, tls="disable")
    queue.deliver("fine", "status=202")
    assert queue.texts(queue.responses) == ["re:fine"]
    assert queue.texts(queue.errors) == ["status=202"]
    # A trigger that names a broker of its own is not lent the install's credentials.
    borrower = new_queue(KAFKA, function).with_topics().subscribe(bootstrapServers=address)

    ends = new_queue(KAFKA, function).with_topics()
    destinations = {"onSuccess": ends.responses, "onFailure": ends.errors}
    topics = {
        key: {"topic": {"messageQueueType": KAFKA, "topic": topic}}
        for key, topic in destinations.items()
    }
    install.edit(f"functions/{function.name}", invocation=topics)
    for topic, body in ((ends.responses, b"fine"), (ends.errors, b"status=400")):
        id = accepted(internal(install, f"/fission-function/{function.name}", "POST", body, ASYNC))
        (record,) = wait_until(lambda: ends.texts(topic), f"a record in {topic}")  # noqa: B023
        assert json.loads(record)["requestContext"]["invocationId"] == id
    borrower.await_unready("BrokerUnavailable")
