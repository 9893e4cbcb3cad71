"""What becomes of a message on each broker: its call, its response, its retries and its end."""

import base64
import json
import re
import time
from itertools import pairwise

import pytest

from tests.e2e.deliveries import await_condition, await_metric, dlq
from tests.e2e.queues import *  # noqa: F403
from tests.e2e.queues import AZURE, KAFKA, NATS, ON_LOOPBACK, Function
from tests.harness.brokers.broker import Message
from tests.harness.clients import wait_until

pytestmark = ON_LOOPBACK

with_headers = pytest.mark.parametrize("queue", [KAFKA, NATS], indirect=True)
EVERY_BYTE = bytes(range(256))


def only(mqtype):
    return pytest.mark.parametrize("queue", [mqtype], indirect=True)


def attempts(calls, text):
    return [call.attempt for call in calls if call.body == text.encode()]


def lowered(message):
    return {name.lower(): value for name, value in message.headers.items()}


def await_next_second():
    """A trigger's creation is in seconds."""
    now = int(time.time())
    wait_until(lambda: time.time() >= now + 1, "the next second")


def test_a_message_is_posted_with_fissions_headers_and_its_response_is_published(queue):
    text = '{"order": "<7> & café"}'
    queue.subscribe().await_ready()
    (call,) = queue.deliver(text)
    assert (call.method, call.body.decode(), call.attempt, call.depth) == ("POST", text, 1, 0)
    assert re.fullmatch("[0-9a-f]{32}", call.id)
    assert call.headers["content-type"] == "application/json"
    named = [call.headers[f"x-fission-mqtrigger-{key}topic"] for key in ("", "resp", "error")]
    assert named == [queue.topic, queue.responses, queue.errors]
    assert (queue.texts(queue.responses), queue.texts(queue.errors)) == ([f"re:{text}"], [])
    assert queue.install.condition(queue.path, "BindingReady")["status"] == "True"


def test_messages_from_before_the_trigger_arrive_with_its_content_type(queue):
    queue.send("same", "same")
    queue.subscribe("--contenttype", "text/csv", responses=False, errors=False)
    calls = queue.deliver()
    assert [(call.body, call.headers["content-type"]) for call in calls] == [
        (b"same", "text/csv")
    ] * 2
    assert calls[0].id != calls[1].id


@with_headers
def test_headers_pass_both_ways_but_for_the_platforms_and_the_connections(queue):
    forged = {"X-Fission-Invocation-Id": "mine", "X-Fission-Invoke-Mode": "async"}
    forged |= {"X-Fissile-Token": "mine", "Transfer-Encoding": "gzip", "Content-Length": "1"}
    (call,) = queue.subscribe().deliver(Message(b"hello", {"X-Order": "7 of 9", **forged}))
    assert (call.body, call.headers["x-order"]) == (b"hello", "7 of 9")
    assert not [name for name, value in forged.items() if call.headers.get(name.lower()) == value]
    (response,) = queue.broker.read(queue.responses)
    headers = lowered(response)
    assert response.body == b"re:hello"
    assert (headers["x-answer"], headers["content-type"]) == ("yes", "text/plain")
    assert not headers.keys() & {"connection", "transfer-encoding", "keep-alive"}


@only(KAFKA)
def test_a_header_that_http_cannot_carry_does_not_hold_its_message_up(queue):
    odd = {"not a name": "x", "X-Lines": "a\r\nX-Smuggled: b", "X-Fine": "yes"}
    (call,) = queue.subscribe().deliver(Message(b"hello", odd))
    assert (call.status, call.headers["x-fine"]) == (200, "yes")
    assert "x-smuggled" not in call.headers


def test_binary_large_and_empty_bodies_are_kept(queue):
    """Azure's messages are text of at most 64 KiB, so there they go in base64."""
    is_azure = queue.broker.mqtype == AZURE
    encode = base64.b64encode if is_azure else bytes
    bodies = [EVERY_BYTE, EVERY_BYTE * (150 if is_azure else 3000), b""]
    queue.subscribe(messageEncoding="base64" if is_azure else None)
    calls = queue.deliver(*(Message(encode(body)) for body in [*bodies, b"size=0"]))
    assert sorted(call.body for call in calls) == sorted([*bodies, b"size=0"])
    responses = [encode(b""), *(encode(b"re:" + body) for body in bodies)]
    assert sorted(found.body for found in queue.broker.read(queue.responses)) == sorted(responses)


@only(AZURE)
def test_a_message_that_is_not_base64_goes_to_the_error_queue_in_that_queues_encoding(queue):
    assert queue.subscribe(messageEncoding="base64").deliver("not base64!") == []
    assert list(map(base64.b64decode, queue.texts(queue.errors))) == [b"not base64!"]


def test_a_message_has_max_retries_further_attempts_and_then_goes_to_the_error_topic(queue):
    texts = ["status=500", "status=400", "status=302", "failures=2", "status=202"]
    calls = queue.subscribe("--maxretries", "2").deliver(*texts)
    assert [attempts(calls, text) for text in texts] == [[1, 2, 3]] * 4 + [[1]]
    assert len({(call.body, call.id) for call in calls}) == len(texts)
    assert queue.texts(queue.errors) == ["status=302", "status=400", "status=500"]
    assert queue.texts(queue.responses) == ["re:failures=2", "re:status=202"]
    assert not queue.dead_letters()

    labels = {"trigger_namespace": "default", "trigger_name": queue.name}
    for outcome, count in {"delivered": 2, "retried": 8, "error_topic": 3}.items():
        series = {"source": "mq", "outcome": outcome, **labels}
        await_metric(queue.install, count, "fissile_trigger_deliveries_total", **series)
        assert queue.install.metric("fissile_trigger_deliveries_total", **series) == count
    await_metric(queue.install, len(texts), "fission_mqt_messages_processed_total", **labels)


@with_headers
def test_the_error_topic_gets_the_message_itself_and_the_cause(queue):
    body = b"status=503&" + EVERY_BYTE
    calls = queue.subscribe().deliver(Message(body, {"X-Order": "7"}, key=b"k"))
    (failed,) = queue.broker.read(queue.errors)
    headers = lowered(failed)
    assert (len(calls), failed.body, headers["x-order"]) == (1, body, "7")
    assert (headers["messagesource"], headers["recyclecounter"]) == (queue.topic, "1")
    assert "503" in headers["x-fissile-error"]
    assert failed.key == (b"k" if queue.broker.mqtype == KAFKA else None)


def test_a_message_that_always_fails_blocks_nothing(queue):
    """Kafka's order holds the others back while it has retries left, and no longer."""
    others = [f"n={number:02}" for number in range(40)]
    queue.subscribe("--maxretries", "3", "--concurrency", "2").send("status=500")
    calls = queue.deliver(*others)
    assert queue.texts(queue.errors) == ["status=500"]
    assert queue.texts(queue.responses) == [f"re:{text}" for text in others]
    assert len(calls) == 4 + len(others)


def test_without_an_error_topic_a_failed_message_is_a_dead_letter_that_can_be_redriven(queue):
    first, _ = queue.subscribe("--maxretries", "1", errors=False).deliver("status=500")
    (letter,) = queue.dead_letters()
    facts = [letter[key] for key in ("id", "function", "reason", "attempts")]
    assert facts == [first.id, queue.function.name, "RetriesExhausted", 2]
    shown = json.loads(queue.install.cli("fn", "dlq", "show", "--id", first.id))
    assert base64.b64decode(shown["body"]) == b"status=500"
    series = {"source": "mq", "outcome": "dead_letter", "trigger_name": queue.name}
    await_metric(queue.install, 1, "fissile_trigger_deliveries_total", **series)

    assert dlq(queue.install, "POST", "redrive", {"ids": [first.id]}) == (200, {"count": 1})
    again = queue.await_calls(3)[2]
    assert (again.body, again.attempt) == (b"status=500", 1)
    wait_until(queue.dead_letters, "it to be a dead letter again")


def test_the_response_to_a_redriven_message_is_published_with_its_key(queue):
    (call,) = queue.subscribe(errors=False).deliver(Message(b"failures=1", key=b"k"))
    queue.install.cli("fn", "dlq", "redrive", "--id", call.id)
    (response,) = wait_until(lambda: queue.broker.read(queue.responses), "the response")
    key = b"k" if queue.broker.mqtype == KAFKA else None
    assert (response.body, response.key, queue.dead_letters()) == (b"re:failures=1", key, [])


def test_a_response_that_can_never_fit_makes_a_dead_letter(queue):
    too_large = f"size={2 << 20}"
    queue.subscribe().deliver(too_large, "small")
    assert queue.texts(queue.responses) == ["re:small"]
    (letter,) = queue.dead_letters()
    assert letter["reason"] == "Undeliverable"


def test_a_long_call_keeps_its_lease_and_is_acknowledged_only_when_it_ends(all_queues):
    """Twice the leases of NATS and Azure. Kafka's heartbeats are apart from the calls."""
    for queue in all_queues:
        queue.subscribe(lease="4s").send(queue.gate)
    for queue in all_queues:
        queue.await_calls(1)
    assert all_queues[0].install.metric("fission_mqt_inprocess") == len(all_queues)
    time.sleep(8)
    for queue in all_queues:
        assert (queue.backlog(), queue.texts(queue.responses)) == (1, []), queue
        queue.open_gate()
    for queue in all_queues:
        assert len(queue.deliver()) == 1, queue
        assert queue.texts(queue.responses) == [f"re:{queue.gate}"]


@pytest.mark.parametrize("mqtype", [KAFKA, NATS, AZURE])
def test_calls_run_side_by_side_up_to_the_concurrency(new_queue, mqtype):
    queue = new_queue(mqtype).with_topics(partitions=6)
    queue.send(*(Message(queue.gate.encode(), partition=number % 6) for number in range(24)))
    queue.subscribe("--concurrency", "3").await_calls(3)
    queue.open_gate()
    calls = queue.deliver()
    at_once = [sum(other.began <= call.began < other.ended for other in calls) for call in calls]
    assert (len(calls), max(at_once)) == (24, 3)


def test_kafka_keeps_the_order_of_a_partition_while_the_others_go_on(new_queue):
    queue = new_queue(KAFKA).with_topics(partitions=3)
    texts = {
        partition: [f"p={partition}&n={n}&failures={int(n % 10 == 3)}" for n in range(200)]
        for partition in range(3)
    }
    texts[0][0] += f"&{queue.gate}"
    for partition, each in texts.items():
        key = b"key-%d" % partition
        queue.send(*(Message(text.encode(), key=key, partition=partition) for text in each))
    queue.subscribe("--maxretries", "1").await_acknowledgements(left=200)

    def calls_of(partition):
        return [call for call in queue.calls() if call.body.startswith(b"p=%d" % partition)]

    assert [call.status for call in calls_of(0)] == [None]
    lag = {"trigger_name": queue.name, "topic": queue.topic, "partition": "0"}
    await_metric(queue.install, 199, "fission_mqt_message_lag", **lag)
    queue.open_gate()
    queue.await_acknowledgements()
    responses = queue.broker.read(queue.responses)
    for partition, each in texts.items():
        calls = calls_of(partition)
        assert [call.body.decode() for call in calls if call.status == 200] == each
        assert all(earlier.ended < later.began for earlier, later in pairwise(calls))
        keyed = [found.body.decode() for found in responses if found.key == b"key-%d" % partition]
        assert keyed == [f"re:{text}" for text in each]


def test_kafka_takes_responses_that_fit_alone_but_not_in_one_batch(new_queue):
    queue, partitions = new_queue(KAFKA), 16
    queue.broker.create(queue.topic, partitions=partitions)
    queue.broker.create(queue.responses, **{"max.message.bytes": "2000"})
    text = f"size=1200&{queue.gate}".encode()
    queue.send(*(Message(text, partition=number % partitions) for number in range(64)))
    queue.subscribe(errors=False).await_calls(partitions)
    queue.open_gate()
    queue.await_acknowledgements()
    assert (len(queue.texts(queue.responses)), len(queue.dead_letters())) == (64, 0)


def test_kafka_calls_one_message_ahead_of_a_response_that_is_not_confirmed(new_queue):
    queue, texts = new_queue(KAFKA), [f"n={number}" for number in range(5)]
    queue.broker.create(queue.topic)
    queue.send(*texts)
    queue.subscribe(errors=False).await_calls(2)
    assert (queue.backlog(), len(queue.calls())) == (len(texts), 2)
    queue.broker.create(queue.responses)
    assert [call.body.decode() for call in queue.deliver()] == texts
    responses = [found.body.decode() for found in queue.broker.read(queue.responses)]
    assert responses == [f"re:{text}" for text in texts]


@only(KAFKA)
def test_kafkas_group_is_the_triggers_uid_and_latest_skips_what_came_before_it(queue):
    queue.send("before")
    await_next_second()
    queue.subscribe(consumerGroup=None, offsetResetPolicy="latest").send("after")
    group = queue.install.read(queue.path)["metadata"]["uid"]
    wait_until(lambda: queue.broker.backlog(queue.topic, group) == 0, "the group's commit")
    assert [call.body for call in queue.calls()] == [b"after"]


def test_kafka_starts_at_the_newest_for_fissions_kind_unless_told(new_queue):
    usual, told = (new_queue(KAFKA).with_topics() for _ in range(2))
    for queue in (usual, told):
        queue.send("before")
    await_next_second()
    usual.subscribe("--mqtkind", "fission")
    told.subscribe("--mqtkind", "fission", offsetResetPolicy="earliest")
    assert [call.body for call in usual.deliver("after")] == [b"after"]
    assert [call.body for call in told.deliver("after")] == [b"before", b"after"]


@only(KAFKA)
def test_a_tombstone_is_told_from_an_empty_message_and_stays_one_in_the_error_topic(queue):
    messages = [
        Message(b"", {"X-Orders": orders} | forged, b"k", is_tombstone=not forged)
        for orders in ("size=0", "size=2", "status=500")
        for forged in ({}, {"X-Fissile-Tombstone": "true"})
    ]
    calls = queue.subscribe().deliver(*messages)
    seen = [(call.body, call.headers.get("x-fissile-tombstone")) for call in calls]
    assert seen == [(b"", "true"), (b"", None)] * 3
    responses, errors = map(queue.broker.read, (queue.responses, queue.errors))
    assert [found.body for found in responses if not found.is_tombstone] == [b"", b"", b"xx", b"xx"]
    assert [(found.key, found.is_tombstone) for found in errors] == [(b"k", True), (b"k", False)]


@only(AZURE)
def test_an_azure_message_whose_retry_would_come_after_its_expiry_is_given_up_at_once(queue):
    queue.subscribe("--maxretries", "3", "--retry-backoff", "1m", errors=False)
    (call,) = queue.deliver(Message(b"status=500", lifetime=40))
    (letter,) = queue.dead_letters()
    assert (letter["id"], letter["reason"], letter["attempts"]) == (call.id, "EventAgeExceeded", 1)


def test_an_azure_message_that_expires_while_it_waits_is_kept_and_not_called(
    server, new_queue, name
):
    """One waits for its turn, and one for a function that does not exist."""
    busy = new_queue(AZURE).with_topics().subscribe("--concurrency", "1")
    early = new_queue(AZURE, Function(server, name)).with_topics().subscribe(errors=False)
    busy.send(busy.gate)
    busy.await_calls(1)
    await_condition(server, early.path, "BindingReady", "True", "Subscribed")
    for queue in (busy, early):
        queue.send(Message(b"brief", lifetime=5))
    expiry = time.time() + 5
    wait_until(lambda: time.time() > expiry, "their expiry")
    busy.open_gate()
    assert wait_until(lambda: busy.texts(busy.errors), "the error queue") == ["brief"]
    assert [call.body.decode() for call in busy.calls()] == [busy.gate]
    (letter,) = wait_until(early.dead_letters, "the dead letter")
    assert (letter["function"], letter["reason"]) == (name, "EventAgeExceeded")


@only(AZURE)
def test_an_azure_message_is_not_called_once_another_consumer_may_have_it(server, queue):
    queue.subscribe("--concurrency", "1", lease="2s").send(queue.gate)
    queue.await_calls(1)
    queue.send("waiting")
    wait_until(lambda: not queue.broker.has_visible(queue.topic), "the trigger to hold both")
    with server.executor_paused():
        wait_until(lambda: len(queue.texts(queue.topic)) == 2, "the test to have taken both")
    queue.open_gate()
    queue.send("later")
    assert [call.body.decode() for call in queue.await_calls(2)] == [queue.gate, "later"]


@only(NATS)
def test_a_nats_consumer_that_exists_is_used_as_it_is(queue):
    queue.send("before")
    queue.broker.add_consumer(queue.topic, queue.name, deliver_policy="new", ack_wait=77)
    calls = queue.subscribe(stream=queue.topic, lease="2s").deliver("after")
    assert [call.body for call in calls] == [b"after"]
    waits = {name: found.ack_wait for name, found in queue.broker.consumers(queue.topic).items()}
    assert waits == {queue.name: 77}


@only(NATS)
def test_nats_messages_come_whatever_part_of_a_requests_bytes_they_take(queue):
    """The consumer's own limit stands in for Fissile's, which would take 16 MiB to reach."""
    queue.broker.limit_requests(queue.topic, queue.name, max_bytes=2500)
    sizes = [1000, 1000, 1000, 5000, 1000]
    queue.send(*("x" * size for size in sizes))
    calls = queue.subscribe().deliver()
    assert sorted((len(call.body), call.attempt) for call in calls) == [
        (size, 1) for size in sorted(sizes)
    ]


@only(NATS)
def test_a_nats_consumer_goes_with_its_trigger_unless_the_user_named_it(queue):
    queue.subscribe().await_ready()
    queue.command("delete")
    queue.subscribe(consumer=None)
    wait_until(lambda: len(queue.broker.consumers(queue.topic)) == 2, "the second consumer")
    queue.await_ready()
    queue.command("delete")
    wait_until(lambda: list(queue.broker.consumers(queue.topic)) == [queue.name], "its end")


def test_a_function_that_does_not_exist_yet_costs_no_attempt(server, new_queue, name):
    late = Function(server, name)
    queues = [new_queue(mqtype, late).with_topics().subscribe() for mqtype in (KAFKA, NATS, AZURE)]
    for queue in queues:
        queue.send("early")
    for queue in queues:
        queue.await_delivering("False", "FunctionNotFound")
        assert name in queue.await_unready("FunctionNotFound")
        await_condition(server, queue.path, "BindingReady", "True", "Subscribed")
    late.deploy()
    for queue in queues:
        assert attempts(queue.deliver(), "early") == [1]
        assert queue.texts(queue.errors) == []
        queue.await_delivering("True", "Delivered")
        queue.await_ready()


def test_an_update_takes_effect_and_repeats_nothing(queue):
    queue.subscribe().deliver("first")
    queue.command("update", "--maxretries", "1", "--contenttype", "text/plain")
    generation = queue.install.read(queue.path)["metadata"]["generation"]
    wait_until(lambda: queue.await_ready().get("observedGeneration") == generation, "the update")
    calls = queue.deliver("failures=1")
    assert [(call.body, call.headers["content-type"]) for call in calls] == [
        (b"first", "application/json"),
        *[(b"failures=1", "text/plain")] * 2,
    ]
    assert queue.texts(queue.errors) == []


def test_a_deleted_trigger_leaves_later_messages_to_the_next(all_queues):
    install = all_queues[0].install

    def await_subscriptions(count):
        wait_until(lambda: install.metric("fission_mqt_subscriptions") == count, "subscriptions")

    for queue in all_queues:
        queue.subscribe(lease="2s").deliver("first")
        await_metric(install, 1, "fission_mqt_status", trigger_name=queue.name)
    await_subscriptions(len(all_queues))
    for queue in all_queues:
        queue.command("delete")
    await_subscriptions(0)
    for queue in all_queues:
        assert install.metric("fission_mqt_status", trigger_name=queue.name) == 0
        queue.send("second")
        queue.subscribe("--contenttype", "text/plain", lease="2s")
    for queue in all_queues:
        seen = [(call.body, call.headers["content-type"]) for call in queue.deliver()]
        assert seen == [(b"first", "application/json"), (b"second", "text/plain")], queue


def test_a_graceful_stop_finishes_its_calls_and_repeats_none(server, all_queues):
    for queue in all_queues:
        queue.subscribe("--concurrency", "2", lease="5s")
        queue.send(*(f"n={number}&{queue.gate}" for number in range(10)))
    for queue in all_queues:
        queue.await_calls(1)
    server.terminate()
    wait_until(lambda: "draining" in server.log(), "the drain")
    for queue in all_queues:
        queue.open_gate()
    assert server.wait() == 0
    server.start()
    for queue in all_queues:
        assert [call.status for call in queue.deliver()] == [200] * 10, queue
        assert (len(queue.texts(queue.responses)), queue.texts(queue.errors)) == (10, []), queue


@pytest.mark.slow
@only(NATS)
def test_a_trigger_that_names_a_version_waits_for_it_and_calls_it(queue):
    name = queue.function.name
    queue.subscribe().await_ready()
    queue.command("update", "--function", f"{name}:{name}-v1")
    queue.await_unready("FunctionNotFound")
    queue.send("early")
    queue.install.cli("fn", "publish", "--name", name)
    queue.await_ready()
    calls = queue.deliver("late")
    assert {(call.body, call.headers["x-fission-function-version"]) for call in calls} == {
        (b"early", f"{name}-v1"),
        (b"late", f"{name}-v1"),
    }
