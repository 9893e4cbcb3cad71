"""The retry rule, and the life of idle connections to an instance."""

import os
import signal
import time

import pytest

from tests.harness.servers import wait_until
from tests.protocol.site import FUNCTIONS
from tests.protocol.table import BROKEN, Got, check_nothing_else_arrived, check_response
from tests.protocol.wire import CHUNKED, chunks, refuses, request, response

KIB_64 = bytes(range(256)) * 256
RESENDS = "fissile_router_resends_total"

over_both = pytest.mark.parametrize("protocol", ["http1", "h2c"])


def attempts(site, protocol, sent, *mishaps):
    """The origin closes after sending each of `mishaps` in turn, and then answers properly."""
    remaining = list(mishaps)

    def handle(call):
        call.read()
        if remaining:
            call.wire.send(remaining.pop(0))
            call.wire.close()
        else:
            call.finish()

    before = site.server.metric(RESENDS)
    with site.origin.serving(handle) as seen:
        message = site.connect(protocol).ask(sent)
    check_nothing_else_arrived(site)
    assert site.server.metric(RESENDS) - before == len(seen) - 1
    return message, seen


RESENT = {
    **{method: request(f"{method} /origin") for method in ("GET", "HEAD", "OPTIONS", "DELETE")},
    "PUT": request("PUT /origin", body=b"body"),
    "PUT of 64 KiB": request("PUT /origin", body=KIB_64),
    "chunked PUT": request("PUT /origin", CHUNKED) + chunks(b"bo", b"dy"),
}


@over_both
@pytest.mark.parametrize("sent", RESENT.values(), ids=RESENT)
def test_an_idempotent_request_without_any_answer_is_sent_again_unchanged(site, protocol, sent):
    message, seen = attempts(site, protocol, sent, b"")
    assert message.status == 200
    assert seen == [seen[0]] * 2


NOT_RESENT = {
    "POST": (request("POST /origin", body=b"body"), b""),
    "POST without a body": (request("POST /origin"), b""),
    "PATCH": (request("PATCH /origin", body=b"body"), b""),
    "PUT over 64 KiB": (request("PUT /origin", body=KIB_64 + b"x"), b""),
    "chunked PUT over 64 KiB": (request("PUT /origin", CHUNKED) + chunks(KIB_64, b"x"), b""),
    "after one byte": (request("GET /origin"), b"H"),
    "after half a head": (request("GET /origin"), b"HTTP/1.1 200 OK\r\n"),
    "after a 1xx": (request("GET /origin"), response("103 Early Hints")),
    "after nonsense": (request("GET /origin"), b"nonsense\r\n\r\n"),
}


@over_both
@pytest.mark.parametrize(("sent", "mishap"), NOT_RESENT.values(), ids=NOT_RESENT)
def test_any_other_request_that_may_have_arrived_is_not_sent_again(site, protocol, sent, mishap):
    message, seen = attempts(site, protocol, sent, mishap)
    assert len(seen) == 1
    message.interim.clear()
    check_response(message, BROKEN)


@over_both
def test_a_request_is_sent_again_only_once(site, protocol):
    message, seen = attempts(site, protocol, request("GET /origin"), b"", b"")
    check_response(message, BROKEN)
    assert len(seen) == 2


def test_no_status_is_a_reason_to_send_again(site):
    answer = response("502 Bad Gateway", "Connection: close", body=b"mine")
    message, seen = attempts(site, "http1", request("GET /origin"), answer)
    assert (message.body, len(seen)) == (b"mine", 1)


@pytest.mark.parametrize(("method", "status", "count"), [("GET", 200, 2), ("POST", 502, 1)])
def test_the_rule_is_the_same_on_a_connection_that_was_reused(site, method, status, count):
    client = site.connect()
    client.send(request("GET /origin"))
    site.origin.take().answer()
    client.response()
    client.send(request(f"{method} /origin"))
    site.origin.take().wire.reset()
    with site.origin.serving() as again:
        assert client.response().status == status
    assert 1 + len(again) == count


@pytest.mark.parametrize(("once", "runs"), [("true", 1), ("false", 2)])
def test_a_once_only_function_is_never_run_again(site, tmp_path, once, runs):
    record = tmp_path / "runs"
    code = f"""import os
def main():
    with open({str(record)!r}, "a") as record:
        record.write("x")
    os._exit(1)
"""
    site.python(f"once-{once}", code, f"--onceonly={once}", f"--mount={tmp_path}:{tmp_path}")
    message = site.connect().ask(request(f"GET /once-{once}"))
    check_response(message, BROKEN)
    assert record.read_text() == "x" * runs


def test_a_request_that_could_not_connect_goes_to_another_instance_whatever_it_is(site):
    site.function("refusing")
    client = site.connect()
    client.send(request("GET /refusing"))
    first = site.origin.take()
    first.answer(response("200 OK", "Connection: close", body=b""))
    client.response()
    os.kill(first.wire.pid, signal.SIGUSR1)
    wait_until(lambda: refuses(first.wire.port), "the instance to close its port")
    with site.origin.serving() as seen:
        check_response(client.ask(request("POST /refusing", body=KIB_64 * 4)), Got(200, b"ok"))
    assert [message.body for message in seen] == [KIB_64 * 4]


def test_a_waiting_request_is_not_sent_to_an_instance_that_is_dying(site):
    one_slot = ("--annotation", "fissile/max-requests-per-instance=1")
    site.container("dying", "-IS", FUNCTIONS / "slow_death.py", flags=one_slot)
    fatal, waiting = site.connect(), site.connect()
    check_response(fatal.ask(request("GET /dying")), Got(200, b"ok"))
    fatal.send(request("PATCH /dying"))
    waiting.send(request("POST /dying"))
    check_response(fatal.response(), BROKEN)
    check_response(waiting.response(), Got(200, b"ok"))


def connection_of(site, client, method):
    client.send(request(f"{method} /origin"))
    call = site.origin.take()
    call.answer()
    assert client.response().status == 200
    return call.wire


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_fresh_connection_is_reused(site, method):
    client = site.connect()
    assert len({connection_of(site, client, method) for _ in range(20)}) < 5


def test_a_post_does_not_risk_a_connection_that_was_idle_for_a_second(site):
    client = site.connect()
    first = connection_of(site, client, "POST")
    time.sleep(1.1)
    assert connection_of(site, client, "POST") is not first


def test_a_connection_that_the_instance_closed_while_idle_costs_no_request(site):
    client = site.connect()
    first = connection_of(site, client, "POST")
    first.half_close()
    client.ask(request("GET /router-healthz"))
    site.origin.idle.remove(first)
    assert connection_of(site, client, "POST") is not first


def test_an_idle_connection_is_dropped_before_five_seconds(site):
    idle = connection_of(site, site.connect(), "GET")
    assert idle.is_readable(within=4.9)
    assert idle.read_to_close() == b""
