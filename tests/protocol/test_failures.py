"""A function's time limits, the form of the router's errors, and how calls are counted."""

import json
import time

import pytest

from tests.harness.servers import wait_until
from tests.protocol.table import BROKEN, Case, Got, Seen, check_response, failure, run
from tests.protocol.wire import CHUNKED, CutShortError, chunk, chunks, request, response, take

DEBUG = "X-Fission-Debug: true"
LIMITED = {
    "total": ("--fntimeout=1",),
    "idle": ("--streaming", "--streamingidletimeout=1"),
    "longest": ("--streaming", "--streamingmaxduration=1"),
}
REFUSALS = {
    "total": failure(504, "timeout", "function_timeout", "functionTimeout"),
    "idle": failure(504, "timeout", "stream_idle", "streaming.idleTimeoutSeconds"),
    "longest": failure(504, "timeout", "stream_max_duration", "streaming.maxDurationSeconds"),
}


@pytest.fixture(scope="module")
def limited(site):
    for name, flags in LIMITED.items():
        site.function(name, *flags)
    return site


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
@pytest.mark.parametrize("function", LIMITED)
def test_a_silent_function_is_a_504_that_names_the_limit(limited, function, protocol):
    began = time.monotonic()
    with limited.origin.serving(lambda _: None) as seen:
        message = limited.connect(protocol).ask(request(f"GET /{function}"))
    check_response(message, REFUSALS[function])
    assert time.monotonic() - began >= 1
    assert len(seen) == 1


@pytest.mark.parametrize("function", LIMITED)
def test_a_limit_that_passes_after_the_head_cuts_the_body(limited, function):
    client = limited.connect()
    client.send(request(f"GET /{function}"))
    origin = limited.origin.take().wire
    origin.send(response("200 OK", CHUNKED))
    body = client.pieces(client.read_head())
    with pytest.raises((CutShortError, ConnectionError)):
        for _ in range(100):
            if function != "idle" and not origin.is_readable(within=0.1):
                origin.send(chunk(b"x"))
            next(body)


def test_a_stream_that_keeps_talking_outlives_the_other_limits(site):
    site.function("talker", "--fntimeout=1", "--streaming", "--streamingidletimeout=2")
    client = site.connect()
    client.send(request("GET /talker"))
    call = site.origin.take()
    call.wire.send(response("200 OK", CHUNKED))
    body, end = client.pieces(client.read_head()), time.monotonic() + 2.5
    while time.monotonic() < end:
        assert not call.wire.is_readable(within=0.1)
        call.wire.send(chunk(b"x"))
        assert take(body, 1) == b"x"
    call.finish(chunks())
    assert list(body) == []


def broken(*headers, got):
    return Case("", request("POST /origin", *headers), Seen(), got, b"", then_close=True)


def test_an_error_carries_the_clients_request_id(site):
    message = run(site, broken('X-Fission-Request-Id: a"b', got=BROKEN))
    assert json.loads(message.body)["requestId"] == 'a"b'


def test_a_cause_is_told_only_if_the_install_allows_it_and_the_client_asks(site, launch):
    debugging = launch("--debug-errors")
    run(site, broken(DEBUG, got=BROKEN))
    run(debugging, broken(got=BROKEN))
    message = run(debugging, broken(DEBUG, got=Got(502, closed=None)))
    assert "closed the connection" in json.loads(message.body)["message"]


def test_errors_can_be_plain_text(launch):
    site = launch("--structured-errors", "false")
    run(site, broken(got=Got(502, b"error sending request to function\n", closed=None)))
    site.function("late", "--fntimeout=1")
    message = site.connect().ask(request("GET /late"))
    check_response(message, Got(504, b"no response from function before timeout\n"))


def test_a_function_that_cannot_load_is_a_503_that_keeps_its_cause_private(site):
    site.python("unloadable", "raise ValueError('private')", "--no-wait")
    message = site.connect().ask(request("GET /unloadable", DEBUG))
    check_response(message, failure(503, "executor", "specialization_failed"))
    assert message.header("Retry-After") == "1"


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_calls_are_counted_by_function_template_method_and_status(site, protocol):
    path = f"/counted/{protocol}/{{id}}"
    site.route("origin", relativeurl=path, methods=["GET", "POST"])
    failures = {"component": "function", "reason": "function_error"}
    failures_before = site.server.metric("fission_invocation_failures_total", **failures)
    for number, status in enumerate([200, 200, 399, 400]):
        sent = request(f"GET /counted/{protocol}/{number}")
        run(site, Case("", sent, Seen(), Got(status), response(f"{status} X", body=b"")), protocol)
    sent = request(f"POST /counted/{protocol}/0")
    run(site, Case("", sent, Seen(), BROKEN, b"", then_close=True), protocol)

    def counted(name, **labels):
        function = {"function_name": "origin", "function_namespace": "default"}
        return site.server.metric(f"fission_function_{name}", path=path, **function, **labels)

    wait_until(lambda: counted("calls_total") == 5, "five calls")
    assert counted("calls_total", method="GET", code="200") == 2
    assert counted("calls_total", method="POST", code="502") == 1
    assert [counted("errors_total", code=code) for code in ("399", "400", "502")] == [0, 1, 1]
    assert counted("overhead_seconds_count") == counted("overhead_seconds_bucket", le="+Inf") == 5
    assert counted("overhead_seconds_sum") > 0
    assert (
        site.server.metric("fission_invocation_failures_total", **failures) == failures_before + 1
    )
