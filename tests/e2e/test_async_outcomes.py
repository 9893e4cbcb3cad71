"""What becomes of an async call: retries, the age limit, and destinations."""

import base64
import json
from itertools import pairwise

from tests.e2e.deliveries import QUICK_RETRIES, await_metric
from tests.e2e.install import BROKEN
from tests.harness.clients import wait_until

PAYLOAD_LIMIT = 64 * 1024


def answering(*statuses):
    """The query that makes a recorder give these statuses, one for each attempt."""
    return "?" + "&".join(f"status={status}" for status in statuses)


def encoded(content):
    return base64.b64encode(content).decode()


def test_only_a_clients_error_is_final_and_the_rest_have_three_attempts(server, recorder):
    function = recorder(*QUICK_RETRIES)
    retries = server.metric("fission_async_retries_total")
    expected = dict.fromkeys((302, 408, 429, 500, 503), ("RetriesExhausted", 3))
    expected |= dict.fromkeys((400, 404, 422), ("Http4xx", 1))
    succeeded = [function.submit(answering(status)) for status in (200, 202, 204)]
    ids = {status: function.submit(answering(status)) for status in expected}

    letters = {letter["id"]: letter for letter in function.await_dead_letters(len(ids))}
    assert letters.keys() == set(ids.values())
    for status, (reason, attempts) in expected.items():
        letter = letters[ids[status]]
        assert (letter["reason"], letter["attempts"]) == (reason, attempts), status
        assert [call.attempt for call in function.calls(ids[status])] == [1, 2, 3][:attempts]
    assert [len(function.await_calls(1, id)) for id in succeeded] == [1, 1, 1]
    await_metric(server, retries + 10, "fission_async_retries_total")
    await_metric(server, 3, "fission_async_dlq_total", reason="Http4xx")
    await_metric(server, 5, "fission_async_dlq_total", reason="RetriesExhausted")


def test_pauses_double_and_each_attempt_has_the_whole_call(recorder):
    function = recorder("--async-retry-max-attempts", "5", "--async-retry-backoff", "100ms")
    function.answer(500, 500, 500, 200)
    id = function.submit("/a?b", b"order", {"X-Tenant": "shop"})
    calls = function.await_calls(4)
    assert {(c.id, c.target, c.body, c.headers["x-tenant"]) for c in calls} == {
        (id, "/a?b", b"order", "shop")
    }
    for (earlier, later), pause in zip(pairwise(calls), (0.1, 0.2, 0.4), strict=True):
        assert later.time - earlier.time >= 0.75 * pause


def test_a_functions_own_answer_cannot_pass_for_the_platforms(recorder):
    function = recorder(*QUICK_RETRIES)
    function.answer(503, headers={"X-Fission-Component": "executor", "X-Fission-Route-Miss": "1"})
    function.submit()
    function.submit(answering(404))
    letters = function.await_dead_letters(2)
    assert sorted(letter["attempts"] for letter in letters) == [1, 3]
    assert len(function.calls()) == 4


def test_a_call_that_is_too_old_is_given_up(recorder):
    function = recorder(
        *QUICK_RETRIES, "--async-retry-max-attempts", "100", "--async-max-age", "1s"
    )
    function.answer(500)
    id = function.submit()
    (letter,) = function.await_dead_letters(1)
    assert (letter["id"], letter["reason"]) == (id, "EventAgeExceeded")
    assert letter["attempts"] == len(function.calls())


def test_a_function_that_overruns_its_time_uses_its_attempts(recorder):
    function = recorder("--fntimeout", "1", "--async-retry-max-attempts", "1")
    function.hold()
    function.submit()
    assert function.await_dead_letters(1)[0]["reason"] == "RetriesExhausted"


def test_a_function_that_does_not_load_uses_its_attempts(server, name):
    flags = ["--env", "python", "--code", server.probe(on_load=BROKEN), "--no-wait"]
    server.cli("fn", "create", "--name", name, *flags, "--async-retry-max-attempts", "1")
    test = ["fn", "test", "--name", name, "--async"]
    server.soon(lambda: server.run(*test).returncode == 0, "the call to be accepted")
    wait_until(lambda: name in server.cli("fn", "dlq", "list"), "a dead letter")


def test_destinations_get_the_call_and_its_outcome(server, recorder):
    success, failure = recorder(), recorder()
    destinations = ["--async-on-success", success.name, "--async-on-failure", failure.name]
    function = recorder(*QUICK_RETRIES, *destinations)
    outcomes = [
        (success, (500, 201), "Success", 2),
        (failure, (500,), "RetriesExhausted", 3),
        (failure, (400,), "Http4xx", 1),
    ]
    for destination, statuses, condition, attempts in outcomes:
        before = len(destination.calls())
        id = function.submit(answering(*statuses), b"order")
        call = destination.await_calls(before + 1)[-1]
        assert (call.method, call.headers["content-type"]) == ("POST", "application/json")
        assert (call.depth, call.id != id) == (1, True)
        assert json.loads(call.body) == {
            "version": "1.0",
            "requestContext": {
                "invocationId": id,
                "functionRef": f"{server.namespace}/{function.name}",
                "condition": condition,
                "attempts": attempts,
                "depth": 0,
            },
            "requestPayload": encoded(b"order"),
            "responseContext": {"statusCode": statuses[-1]},
            "responsePayload": encoded(b"done"),
        }
    assert (len(success.calls()), len(failure.calls())) == (1, 2)
    function.await_dead_letters(2)
    await_metric(server, 3, "fission_async_destinations_total")


def test_a_destination_is_told_of_payloads_that_are_too_large(recorder):
    destination = recorder()
    function = recorder("--async-on-success", destination.name)
    function.answer(200, body="x" * (PAYLOAD_LIMIT + 1))
    function.submit(body=b"y" * (PAYLOAD_LIMIT + 1))
    result = json.loads(destination.await_calls(1)[0].body)
    assert result["requestPayloadOmitted"] is True
    assert not result.get("requestPayload")
    assert result["responseContext"] == {"statusCode": 200, "truncated": True}
    assert base64.b64decode(result["responsePayload"]) == b"x" * PAYLOAD_LIMIT


def test_a_destination_that_fails_has_its_own_retries_and_dead_letter(recorder):
    destination = recorder(*QUICK_RETRIES, "--async-retry-max-attempts", "2")
    destination.answer(500)
    function = recorder("--async-on-success", destination.name)
    function.submit()
    assert destination.await_dead_letters(1)[0]["attempts"] == 2
    assert (len(function.calls()), function.dead_letters()) == (1, [])


def test_a_chain_of_destinations_ends_at_depth_three(server, name, recorder):
    function = recorder("--async-on-success", f"{name}-0")
    capped = server.metric("fission_async_depth_cap_total")
    function.submit()
    await_metric(server, capped + 1, "fission_async_depth_cap_total")
    (letter,) = function.await_dead_letters(1)
    assert letter["reason"] == "Undeliverable"
    assert [call.depth for call in function.calls()] == [0, 1, 2, 3]

    server.cli("fn", "dlq", "redrive", "--id", letter["id"])
    (report,) = function.await_calls(1, letter["id"])
    assert json.loads(report.body)["requestContext"]["depth"] == 3
