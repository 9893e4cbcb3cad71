"""Each limit lets through what fits, and refuses the rest with its status and its name."""

import time

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from tests.harness.servers import wait_until
from tests.protocol.site import PROTOCOLS
from tests.protocol.table import (
    HTTP1,
    Case,
    Seen,
    check_nothing_else_arrived,
    check_response,
    each,
    failure,
    run,
)
from tests.protocol.wire import (
    CHUNKED,
    LONG_START,
    CutShortError,
    chunk,
    chunks,
    request,
    response,
)

HEAD_TOO_LARGE = failure(431, "router", "head_too_large", "max-head-size")
TOO_MANY_HEADERS = failure(431, "router", "too_many_headers", "max-headers")
TARGET_TOO_LONG = failure(414, "router", "target_too_long", "max-head-size")
BODY_TOO_LARGE = failure(413, "router", "body_too_large", "max-body-size")
HEAD_TIMEOUT = failure(408, "router", "head_timeout", "head-timeout")
CLIENT_TIMEOUT = failure(408, "router", "client_timeout", "client-timeout")


def head_of(size):
    return request("GET /origin", "X-A: " + "a" * (size - len(request("GET /origin", "X-A: "))))


def with_headers(count):
    """`Host` is one of them."""
    return request("GET /origin", *(f"X-{n}: 1" for n in range(count - 1)))


def head_cases(size, count):
    long_target = request(f"GET /origin/{'a' * size}")
    return [
        Case("largest head", head_of(size), Seen(), over=HTTP1),
        Case("one byte more", head_of(size + 1), got=HEAD_TOO_LARGE, over=HTTP1),
        Case("much larger head", head_of(size + 1000), got=HEAD_TOO_LARGE),
        Case("long target", long_target, got=TARGET_TOO_LONG, over=HTTP1),
        Case("long :path header", long_target, got=HEAD_TOO_LARGE, over=["h2c", "h2"]),
        Case("most headers", with_headers(count), Seen(headers={f"X-{count - 2}": "1"})),
        Case("one header more", with_headers(count + 1), got=TOO_MANY_HEADERS),
    ]


@each(head_cases(32768, 100))
def test_default_limit(site, case, protocol):
    run(site, case, protocol)


@pytest.fixture(scope="module")
def small(launch):
    sizes = ["--max-head-size", "2048", "--max-headers", "20", "--max-body-size", "1000"]
    return launch(*sizes, "--max-h2-streams", "3")


FITS = b"x" * 1000
BODIES = [
    Case("largest body", request("POST /origin", body=FITS), Seen(body=FITS)),
    Case(
        "largest chunked",
        request("POST /origin", CHUNKED) + chunks(*[b"x"] * 1000),
        Seen(body=FITS),
    ),
    Case("larger body", request("POST /origin", body=FITS + b"x"), got=BODY_TOO_LARGE),
    Case("far larger body", request("POST /origin", body=FITS * 2000), got=BODY_TOO_LARGE),
    Case(
        "no 100 for a larger body",
        request("POST /origin", "Expect: 100-continue", "Content-Length: 1001"),
        got=BODY_TOO_LARGE,
        over=HTTP1,
    ),
]


@each(head_cases(2048, 20) + BODIES)
def test_chosen_limit(small, case, protocol):
    run(small, case, protocol)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_body_without_a_length_is_refused_when_it_passes_the_limit(small, protocol):
    client = small.connect(protocol)
    if protocol in HTTP1:
        client.send(request("POST /origin", CHUNKED) + chunk(FITS))
        call = small.origin.take()
        client.send(chunks(b"x"))
        call.check_cut_short()
        check_response(client.response(), BODY_TOO_LARGE)
    else:
        stream = client.send(request("POST /origin", CHUNKED) + chunks(FITS), end=False)
        call = small.origin.take()
        client.send_data(stream, b"x", end=True)
        call.check_cut_short()
        check_response(client.response(stream), BODY_TOO_LARGE)


def test_a_stream_past_the_limit_is_refused_and_the_others_go_on(small):
    client = small.connect("h2c")
    # Sent before the router's settings are read, as a client that ignores them would.
    *streams, surplus = [client.send(request("GET /origin")) for _ in range(4)]
    client.wait(lambda: surplus in client.resets)
    assert client.resets[surplus] == ErrorCodes.REFUSED_STREAM
    assert client.h2.remote_settings.max_concurrent_streams == 3
    for call in [small.origin.take() for _ in streams]:
        call.answer()
    assert [client.response(stream).status for stream in streams] == [200] * 3


def test_resetting_streams_does_not_get_round_their_limit(small):
    client, calls = small.connect("h2c"), []
    for _ in range(6):
        stream = client.send(request("GET /origin"))
        calls.append(small.origin.take())
        client.cancel(stream)
    refused = client.ask(request("GET /origin"))
    check_response(refused, failure(429, "router", "too_many_streams", "max-h2-streams"))
    for call in calls:
        call.answer()
    wait_until(lambda: client.ask(request("GET /")).status == 200, "the calls to end")


def test_a_connection_past_the_limit_is_refused_until_another_closes(launch):
    site = launch("--max-connections", "3")

    def admitted():
        client = site.connect()
        if client.ask(request("GET /")).status == 200:
            return client
        client.close()
        return None

    held = [wait_until(admitted, "room for a connection") for _ in range(3)]
    surplus = site.connect()
    message = surplus.ask(request("GET /origin"))
    check_response(message, failure(503, "router", "too_many_connections", "max-connections"))
    assert surplus.read_to_close() == b""
    surplus.close()
    assert held[0].ask(request("GET /")).status == 200
    held[0].close()
    wait_until(admitted, "room for a connection")


def test_the_internal_listener_has_a_count_of_its_own_so_timers_go_on(launch):
    site = launch("--max-connections", "3")

    def is_refused(listener):
        return site.connect(listener=listener).ask(request("GET /router-healthz")).status == 503

    for _ in range(2):  # The connection that asked whether it was ready may have counted at first.
        assert any(is_refused("router") for _ in range(4))
    site.server.cli("timer", "create", "--name", "t", "--function", "origin", "--cron", "@every 1s")
    assert site.origin.take().answer().header("X-Fission-Timer-Name") == "t"
    site.server.cli("timer", "delete", "--name", "t")
    assert any(is_refused("internal") for _ in range(4))


def test_a_request_past_the_queue_is_refused_and_the_others_are_served(site):
    limits = ["fissile/max-requests-per-instance=1", "fissile/queue-length=1"]
    site.function("queue", "--maxscale", "1", *(f"--annotation={limit}" for limit in limits))
    served, *others = [site.connect() for _ in range(3)]
    served.send(request("GET /queue"))
    call = site.origin.take()
    for client in others:
        client.send(request("GET /queue"))
    refused = wait_until(lambda: next(filter(lambda c: c.is_readable(), others), None), "a refusal")
    message = refused.response()
    check_response(message, failure(429, "executor", "capacity_exceeded", "fissile/queue-length"))
    assert message.header("Retry-After") == "1"
    call.answer()
    site.origin.take().answer()
    others.remove(refused)
    assert [client.response().status for client in (served, *others)] == [200, 200]


@pytest.fixture(scope="module")
def hasty(launch):
    return launch("--head-timeout", "1s", "--client-timeout", "1s", "--idle-timeout", "1500ms")


@pytest.mark.parametrize("reused", [False, True], ids=["new", "reused"])
def test_a_head_that_trickles_in_is_cut_off(hasty, reused):
    began = time.monotonic()
    client = hasty.connect()
    if reused:
        client.ask(request("GET /"))
    client.send(b"GET /origin HTTP/1.1\r\nX-A: ")
    while not client.is_readable(within=0.1):
        assert time.monotonic() - began < 15
        client.send(b"a")
    check_response(client.response(), HEAD_TIMEOUT)
    assert time.monotonic() - began >= 1
    assert client.read_to_close() == b""


@pytest.mark.parametrize("listener", ["router", "tls"])
def test_a_connection_that_never_speaks_is_closed(hasty, listener):
    assert hasty.connect(listener=listener).read_to_close() == b""


def test_an_idle_connection_is_closed_without_a_word(hasty):
    client, began = hasty.connect(), time.monotonic()
    client.ask(request("GET /"))
    assert client.read_to_close() == b""
    assert time.monotonic() - began >= 1.5


def test_an_idle_http2_connection_is_closed_with_goaway(hasty):
    clients = [hasty.connect(protocol) for protocol in ("h2c", "h2")]
    for client in clients:
        client.ask(request("GET /"))
    for client in clients:
        with pytest.raises((CutShortError, ConnectionError)):
            client.wait(lambda: False)
        assert client.goaway == ErrorCodes.NO_ERROR


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
@pytest.mark.parametrize("part", [b"abc", LONG_START], ids=["before-its-slot", "in-its-slot"])
def test_a_body_that_stalls_is_cut_off(hasty, protocol, part):
    client = hasty.connect(protocol)
    sent = request("POST /origin", f"Content-Length: {len(part) + 6}") + part
    message = (
        client.ask(sent) if protocol == "http1" else client.response(client.send(sent, end=False))
    )
    check_response(message, CLIENT_TIMEOUT)
    if part == LONG_START:
        hasty.origin.take().check_cut_short()
    check_nothing_else_arrived(hasty)


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_a_client_that_stops_reading_is_cut_off_and_holds_the_origin_back(hasty, protocol):
    hasty.connect(protocol).send(request("GET /origin"))
    origin = hasty.origin.take().wire
    origin.send(response("200 OK", f"Content-Length: {2**28}"))
    with pytest.raises(ConnectionError):
        for _ in range(2**7):
            origin.send(bytes(2**20))


def test_a_stream_whose_window_stays_shut_is_reset_though_its_response_has_been_read(hasty):
    client = hasty.connect("h2c")
    client.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 0})
    stream = client.send(request("GET /origin"))
    hasty.origin.take().answer(response("200 OK", body=bytes(20_000)))
    with pytest.raises(CutShortError):
        client.response(stream)


def test_a_slow_function_is_not_taken_for_a_slow_or_idle_client(hasty):
    old, new = hasty.connect(), hasty.connect("h2c")
    old.send(request("POST /origin", body=b"x"))
    stream = new.send(request("POST /origin", body=b"x"))
    calls = [hasty.origin.take(), hasty.origin.take()]
    assert not old.is_readable(within=2)
    for call in calls:
        call.answer()
    assert (old.response().body, new.response(stream).body) == (b"ok", b"ok")
