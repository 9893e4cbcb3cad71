"""Async calls on the wire: how their bodies are read, and what is decided before one is stored."""

import json
import re

import pytest

from tests.protocol.guards import DENIED, LIMITED, basic
from tests.protocol.site import H2C, PROTOCOLS
from tests.protocol.table import (
    HTTP1,
    NOT_FOUND,
    Got,
    Seen,
    check_ending,
    check_headers,
    check_nothing_else_arrived,
    check_response,
    digest,
    failure,
)
from tests.protocol.wire import CHUNKED, chunk, chunks, head, request

ASYNC, EXPECT = "X-Fission-Invoke-Mode: async", "Expect: 100-continue"
ID = "X-Fission-Invocation-Id"
ACCEPTED = Got(202, headers={ID: re.compile("[0-9a-f]{32}"), "Content-Type": "application/json"})
TOO_LARGE = failure(413, "router", "body_too_large", "async-body-size")
LARGEST = bytes(range(256)) * 1024
FRIEND = "https://friend.test"
CREDENTIALS = ["Authorization", "Proxy-Authorization", "Cookie"]

over_all = pytest.mark.parametrize("protocol", PROTOCOLS)
over_http1 = pytest.mark.parametrize("protocol", HTTP1)


@pytest.fixture(scope="module")
def site(launch):
    """A site of its own, where a delivery that is left over can meet no other module's test."""
    return launch("--async-header")


@pytest.fixture(scope="module")
def strict(launch):
    """One that leaves the header to each route, as is the default."""
    return launch("--public-function-paths")


def post(*headers, body=None, path="/origin"):
    return request(f"POST {path}", ASYNC, *headers, body=body)


def check_delivered(site, answer, seen):
    """The call was accepted, and now reaches the function like this."""
    assert answer.status == 202, answer.body
    check_headers(answer, ACCEPTED.headers)
    assert json.loads(answer.body) == {"invocationId": answer.header(ID)}
    call = site.origin.take().answer()
    assert call.line == f"{seen.line or 'POST /'} HTTP/1.1"
    check_headers(call, {ID: answer.header(ID), "X-Fission-Invoke-Mode": None, **seen.headers})
    assert digest(call.body) == digest(seen.body)


def check_nothing_was_stored(site):
    """A call that is stored now must be the next to arrive, and the last."""
    check_delivered(site, site.connect().ask(post(path="/origin/next")), Seen("POST /next"))
    check_nothing_else_arrived(site)


def check_refused(site, sent, got, protocol="http1", **where):
    client = site.connect(protocol, **where)
    answer = client.ask(sent)
    check_response(answer, got)
    assert answer.header(ID) is None
    if protocol in HTTP1:
        check_ending(client, answer, got)
    check_nothing_was_stored(site)


STORED = {
    "no body": (request("GET /origin/a?b=%2F", ASYNC), Seen("GET /a?b=%2F")),
    "length": (post(body=b"body"), Seen(body=b"body")),
    "chunks": (post(CHUNKED) + chunks(b"one", b"two"), Seen(body=b"onetwo")),
    "no chunks": (post(CHUNKED) + chunks(), Seen()),
    "largest": (post(body=LARGEST), Seen(body=LARGEST)),
    "largest in chunks": (post(CHUNKED) + chunks(LARGEST[:9], LARGEST[9:]), Seen(body=LARGEST)),
    "mode in capitals": (request("POST /origin", "X-Fission-Invoke-Mode: ASYNC"), Seen()),
    "repeated header": (post("X-A: 1", "X-A: 2"), Seen(headers={"X-A": "1, 2"})),
    "header that is not UTF-8": (post("X-A: caf\xe9"), Seen(headers={"X-A": "caf\xe9"})),
    "headers of any name": (
        post("Stripe-Signature: t=1,v1=ab", "Idempotency-Key: 7"),
        Seen(headers={"Stripe-Signature": "t=1,v1=ab", "Idempotency-Key": "7"}),
    ),
    "credentials": (
        post(*(f"{name}: secret" for name in CREDENTIALS)),
        Seen(headers=dict.fromkeys(CREDENTIALS)),
    ),
    "encoded body": (
        post("Content-Encoding: gzip", body=b"\x1f\x8b"),
        Seen(headers={"Content-Encoding": "gzip"}, body=b"\x1f\x8b"),
    ),
}


@over_all
@pytest.mark.parametrize(("sent", "seen"), STORED.values(), ids=STORED)
def test_a_call_is_stored_and_its_connection_goes_on(site, protocol, sent, seen):
    client = site.connect(protocol)
    check_delivered(site, client.ask(sent), seen)
    assert client.ask(request("GET /router-healthz")).status == 200


@over_http1
def test_the_headers_of_one_hop_are_not_stored(site, protocol):
    hop = {"Hop": "1", "X-Hop": "1", "Keep-Alive": "timeout=5", "Proxy-Connection": "keep-alive"}
    sent = post("Connection: hop, x-hop", *map(": ".join, hop.items()))
    check_delivered(site, site.connect(protocol).ask(sent), Seen(headers=dict.fromkeys(hop)))


def test_http_1_0_can_ask_too(site):
    sent = head("POST /origin HTTP/1.0", ASYNC, "Content-Length: 1") + b"x"
    check_delivered(site, site.connect().ask(sent), Seen(body=b"x"))


def test_the_answer_to_head_has_the_id_and_no_body(site):
    client = site.connect()
    answer = client.ask(request("HEAD /origin", ASYNC))
    check_response(answer, ACCEPTED)
    check_ending(client, answer, ACCEPTED)
    assert site.origin.take().answer().method == "HEAD"


def test_calls_in_a_pipeline_are_answered_in_order(site):
    client = site.connect()
    client.send(post(body=b"1") + request("GET /router-healthz") + post(CHUNKED) + chunks(b"2"))
    first, probe, second = (client.response() for _ in range(3))
    assert (first.status, probe.status, second.status) == (202, 200, 202)
    calls = [site.origin.take().answer() for _ in range(2)]
    bodies = {call.header(ID): call.body for call in calls}
    assert bodies == {first.header(ID): b"1", second.header(ID): b"2"}


@over_http1
def test_a_client_may_wait_for_100(site, protocol):
    client = site.connect(protocol)
    client.send(post(EXPECT, "Content-Length: 4"))
    assert client.read_head().status == 100
    client.send(b"body")
    check_delivered(site, client.response(), Seen(headers={"Expect": None}, body=b"body"))


@over_http1
def test_a_body_that_is_announced_too_large_gets_no_100(site, protocol):
    check_refused(site, post(EXPECT, f"Content-Length: {len(LARGEST) + 1}"), TOO_LARGE, protocol)


@over_all
@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_one_byte_too_many_is_refused(site, protocol, framing):
    sent = (
        post(CHUNKED) + chunks(LARGEST, b"!") if framing == "chunked" else post(body=LARGEST + b"!")
    )
    check_refused(site, sent, TOO_LARGE, protocol)


@pytest.mark.parametrize(
    "start",
    [post("Content-Length: 9") + b"half", post(CHUNKED) + chunk(b"half")],
    ids=["length", "chunked"],
)
def test_a_body_that_is_cut_short_is_not_stored(site, start):
    client = site.connect()
    client.send(start)
    client.half_close()
    assert b" 202 " not in client.read_to_close()
    check_nothing_was_stored(site)


def test_a_stream_that_is_reset_is_not_stored(site):
    client = site.connect("h2c")
    client.cancel(client.send(post(CHUNKED) + chunks(b"half"), end=False))
    check_nothing_was_stored(site)


def test_a_path_that_is_closed_to_clients_is_not_stored(site):
    site.python("runtime", "def main():\n    return ''\n")
    for path in ("/nowhere", "/runtime/v2/specialize"):
        check_refused(site, request(f"GET {path}", ASYNC), NOT_FOUND)


def test_an_ordinary_call_cannot_pose_as_a_delivery(site):
    names = [ID, "X-Fission-Invocation-Attempt", "X-Fission-Invocation-Depth"]
    client = site.connect()
    client.send(request("GET /origin", *(f"{name}: 1" for name in names)))
    check_headers(site.origin.take().answer(), dict.fromkeys(names))
    assert client.response().status == 200


def test_the_internal_listener_wants_its_token_first(site):
    path, where = "/fission-function/origin/a", {"listener": "internal"}
    check_refused(site, post(path=path), Got(401, closed=None), **where)
    answer = site.connect(**where).ask(post(f"X-Fissile-Token: {site.server.token}", path=path))
    check_delivered(site, answer, Seen("POST /a", {"X-Fissile-Token": None, "Authorization": None}))


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_ranges_and_rates_come_before_the_queue(site, protocol):
    closed = site.guarded({"allow-source-range": "127.0.0.2"}, invocationMode="async")
    check_refused(site, request(f"GET {closed}"), DENIED, protocol)
    answer = site.connect(protocol, source="127.0.0.2").ask(request(f"GET {closed}"))
    check_delivered(site, answer, Seen("GET /", {"X-Forwarded-For": re.compile(r"127\.0\.0\.2.*")}))

    limited = site.guarded({"limit-rps": "1", "limit-burst": "1"})
    client = site.connect(protocol)
    while (answer := client.ask(post(path=limited))).status == 202:
        check_delivered(site, answer, Seen())
    check_response(answer, LIMITED)
    check_nothing_was_stored(site)


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_a_password_is_checked_before_the_queue_and_is_not_stored(site, protocol):
    site.secret("staff", {"auth": "ada:{PLAIN}sesame"})
    path = site.guarded({"basic-auth-secret": "staff"})
    site.await_status(401, request(f"GET {path}"))
    check_refused(
        site, post(basic("ada", "wrong"), body=b"x", path=path), Got(401, closed=None), protocol
    )
    answer = site.connect(protocol).ask(post(basic("ada", "sesame"), body=b"body", path=path))
    check_delivered(site, answer, Seen(headers={"Authorization": None}, body=b"body"))


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_a_preflight_is_answered_and_the_202_has_cors_headers(site, protocol):
    cors = {"allowOrigins": [FRIEND], "exposeHeaders": [ID]}
    path = site.guarded({}, corsConfig=cors, invocationMode="async")
    allowed = {"Access-Control-Allow-Origin": FRIEND}
    preflight = request(
        f"OPTIONS {path}", f"Origin: {FRIEND}", "Access-Control-Request-Method: PUT"
    )
    check_refused(site, preflight, Got(204, headers=allowed), protocol)

    answer = site.connect(protocol).ask(request(f"PUT {path}", f"Origin: {FRIEND}"))
    check_headers(answer, allowed | {"Access-Control-Expose-Headers": ID})
    check_delivered(site, answer, Seen("PUT /"))


@over_all
def test_by_default_the_header_works_only_on_a_route_that_allows_it(strict, protocol):
    closed, allowed = (strict.guarded({"async-header": value}) for value in ("false", "true"))
    for path in ("/origin", "/fission-function/origin", closed):
        answer = strict.connect(protocol).ask(post(body=b"refused", path=path))
        assert (answer.status, answer.header(ID)) == (501, None), path
        assert "--async-header" in json.loads(answer.body)["message"]
    answer = strict.connect(protocol).ask(post(body=b"1", path=allowed))
    check_delivered(strict, answer, Seen(body=b"1"))
    check_nothing_else_arrived(strict)


def test_without_the_header_only_async_routes_and_internal_calls_are_stored(launch):
    site = launch("--no-async-header")
    for path in ("/origin", site.guarded({"async-header": "true"})):
        assert site.connect().ask(post(path=path)).status == 501
    path = site.guarded({}, invocationMode="async")
    check_delivered(site, site.connect().ask(post(body=b"1", path=path)), Seen(body=b"1"))
    token, path = f"X-Fissile-Token: {site.server.token}", "/fission-function/origin"
    answer = site.connect(listener="internal").ask(post(token, body=b"2", path=path))
    check_delivered(site, answer, Seen(body=b"2"))
    check_nothing_else_arrived(site)


def test_the_installs_jwt_comes_before_the_queue(launch):
    site = launch("--auth", "--async-header", AUTH_PASSWORD="sesame", JWT_SIGNING_KEY="k" * 32)
    assert site.connect().ask(post()).status == 401
    token = site.server.cli("token", "create", "--username", "admin", "--password", "sesame")
    answer = site.connect().ask(post(f"Authorization: Bearer {token.strip()}", body=b"body"))
    check_delivered(site, answer, Seen(body=b"body"))
    check_nothing_else_arrived(site)


def test_a_call_is_delivered_to_a_function_that_speaks_http2(site):
    site.function("h2c", H2C)
    answer = site.connect().ask(post(body=b"body", path="/h2c/a?b"))
    assert answer.status == 202
    call = site.origin.take().answer()
    assert (call.line, call.body) == ("POST /a?b HTTP/2", b"body")
    assert call.header(ID) == answer.header(ID)
