"""Exchanges in which the order of events matters: waiting, overlapping, ending early, leaving."""

import random

import pytest

from tests.harness.servers import wait_until
from tests.protocol.site import BACK_ENDS
from tests.protocol.table import (
    HTTP1,
    Case,
    check_nothing_else_arrived,
    digest,
    each_pair,
    over_pairs,
)
from tests.protocol.wire import (
    CHUNKED,
    HOST,
    LONG_START,
    OK,
    CutShortError,
    Wire,
    chunk,
    chunks,
    head,
    request,
    response,
    take,
)

EXPECT = "Expect: 100-continue"
LARGE = random.Random(2).randbytes(16 * 2**20)

over_http1 = pytest.mark.parametrize("protocol", HTTP1)


def echo_target(call):
    body = call.read().body
    call.finish(response("200 OK", body=call.request.target.encode() + body))


def first_interim(client, sent):
    """Sends a head alone. Gives the stream, if there is one, and the interim response."""
    if isinstance(client, Wire):
        client.send(sent)
        return None, client.read_head()
    stream = client.send(sent + (chunks() if CHUNKED.encode() in sent else b""), end=False)
    client.wait(lambda: client.messages[stream].interim or client.messages[stream].line)
    return stream, client.messages[stream].interim.pop(0)


@over_pairs("http1", "http1-tls", "h2c")
@pytest.mark.parametrize(
    ("framing", "body"),
    [("Content-Length: 4", b"body"), (CHUNKED, chunks(b"body"))],
    ids=["length", "chunked"],
)
def test_a_client_that_expects_100_gets_it_before_sending_its_body(paired, protocol, framing, body):
    client = paired.connect(protocol)
    with paired.origin.serving(lambda call: call.answer(response("100 Continue") + OK)) as seen:
        stream, interim = first_interim(client, request("POST /origin", EXPECT, framing))
        assert interim.status == 100
        client.send_data(stream, b"body", end=True) if stream else client.send(body)
        message = client.response(stream) if stream else client.response()
    assert (message.status, message.body, message.interim) == (200, b"ok", [])
    assert [(each.body, each.header("Expect")) for each in seen] == [(b"body", None)]


def test_a_client_that_expects_100_gets_a_refusal_in_its_place(site):
    sent = request("POST /nothing", EXPECT, "Content-Length: 4")
    old, new = site.connect(), site.connect("h2c")
    for message in (old.ask(sent), new.response(new.send(sent, end=False))):
        assert (message.status, message.interim) == (404, [])
    assert old.read_to_close() == b""


@over_pairs("http1", "h2c")
def test_early_hints_arrive_before_the_final_response_exists(paired, protocol):
    client = paired.connect(protocol)
    stream = client.send(request("GET /origin"))
    call = paired.origin.take()
    call.wire.send(response("103 Early Hints", "Link: </a.css>", "Link: </b.js>"))
    if stream:
        client.wait(lambda: client.messages[stream].interim)
    hints = client.messages[stream].interim[0] if stream else client.read_head()
    assert (hints.status, hints.values("Link")) == (103, ["</a.css>", "</b.js>"])
    call.finish()
    assert (client.response(stream) if stream else client.response()).body == b"ok"


PIPELINES = {
    "ordinary": [(request(f"GET /origin/{n}"), b"/%d" % n) for n in range(50)],
    "bodies": [
        (request("POST /origin/a", body=b"1"), b"/a1"),
        (request("POST /origin/b", CHUNKED) + chunks(b"2", b"3"), b"/b23"),
        (request("POST /origin/c", body=LARGE[:300_000]), b"/c" + LARGE[:300_000]),
        (request("GET /nothing"), b"404 page not found\n"),
        (request("GET /origin/d"), b"/d"),
    ],
    "mixed": [
        (request("GET /origin/a"), b"/a"),
        (request(f"POST http://{HOST}/origin/b", body=b"1"), b"/b1"),
        (request("POST /origin/c", body=b"2"), b"/c2"),
        (request("OPTIONS *"), b""),
        (request(f"POST http://{HOST}/origin/d", CHUNKED) + chunks(b"3"), b"/d3"),
        (request("GET /origin/e"), b"/e"),
        (head("GET /origin/f HTTP/1.0"), b"/f"),
    ],
}


@over_http1
@pytest.mark.parametrize("pipeline", PIPELINES.values(), ids=PIPELINES)
def test_pipelined_requests_are_answered_in_order(site, protocol, pipeline):
    client = site.connect(protocol)
    with site.origin.serving(echo_target):
        client.send(b"".join(sent for sent, _ in pipeline))
        for _, body in pipeline:
            assert digest(client.response().body) == digest(body)


def test_large_and_small_responses_may_follow_each_other_on_a_connection(site):
    client, long_header = site.connect(), "X-Long: " + "a" * 3000
    for size in [40_000, 0, 40_000, 900, 40_000, 20_000, 70_000, 32_768, 33_000]:
        for headers in [[], [long_header]]:
            body = random.Random(size).randbytes(size)
            client.send(request("GET /origin"))
            site.origin.take().answer(response("200 OK", *headers, body=body))
            assert digest(client.response().body) == digest(body)


def test_nothing_is_read_after_a_request_that_asks_to_close(site):
    client = site.connect()
    client.send(request("GET /origin", "Connection: close") + request("GET /origin/follower"))
    site.origin.take().answer()
    assert client.response().body == b"ok"
    assert client.read_to_close() == b""
    check_nothing_else_arrived(site)


def test_messages_may_come_a_byte_at_a_time(site):
    client = site.connect()
    for byte in request("POST /origin", CHUNKED) + chunks(b"ab", b"c"):
        client.send(bytes([byte]))
    call = site.origin.take()
    assert call.read().body == b"abc"
    for byte in response("200 OK", CHUNKED) + chunks(b"de", b"f"):
        call.wire.send(bytes([byte]))
    assert client.response().body == b"def"


def echo_as_it_comes(call):
    length = call.request.header("Content-Length")
    call.wire.send(response("200 OK", f"Content-Length: {length}" if length else CHUNKED))
    for piece in call.wire.pieces(call.request):
        call.wire.send(piece if length else chunk(piece))
    call.finish(b"" if length else chunks())


ECHOED = [
    Case("length", request("POST /origin", f"Content-Length: {2 * len(LARGE)}")),
    Case("chunked", request("POST /origin", CHUNKED)),
]


@each_pair(ECHOED)
def test_a_large_body_is_echoed_while_it_is_still_being_sent(paired, background, case, protocol):
    # The buffers and windows on the way hold less than 32 MiB, so each direction needs the other.
    body = LARGE + LARGE[::-1]
    sent = case.sent + (chunks(body) if case.name == "chunked" else body)
    client = paired.connect(protocol)
    with paired.origin.serving(echo_as_it_comes):
        if isinstance(client, Wire):
            sending = background.submit(client.send, sent)
            message = client.response()
            sending.result()
        else:
            message = client.ask(sent)
    assert digest(message.body) == digest(body)


@over_http1
def test_both_bodies_can_advance_in_turns(site, protocol):
    client = site.connect(protocol)
    client.send(request("POST /origin", CHUNKED))
    call = site.origin.take()
    call.wire.send(response("200 OK", CHUNKED))
    upward, downward = call.wire.pieces(call.request), client.pieces(client.read_head())
    for turn in (b"one", b"two", b"six"):
        client.send(chunk(turn))
        call.wire.send(chunk(take(upward, 3).upper()))
        assert take(downward, 3) == turn.upper()
    client.send(chunks())
    assert list(upward) == []
    call.finish(chunks())
    assert list(downward) == []


@over_pairs("http1", "http1-tls", "http1.0", "h2c", "h2")
@pytest.mark.parametrize("framing", ["chunked", "length", "close"])
def test_events_are_flushed_as_they_come(paired, protocol, framing):
    events = [b"data: %d\n\n" % n for n in range(3)]
    headers = {"chunked": [CHUNKED], "length": ["Content-Length: 27"], "close": []}[framing]
    client = paired.connect(protocol)
    stream = client.send(request("GET /origin"))
    call = paired.origin.take()
    call.wire.send(response("200 OK", "Content-Type: text/event-stream", *headers))
    if isinstance(client, Wire):
        body = client.pieces(client.read_head())
    else:
        client.wait(lambda: client.messages[stream].line)
    for event in events:
        call.wire.send(chunk(event) if framing == "chunked" else event)
        if isinstance(client, Wire):
            assert take(body, len(event)) == event
        else:
            client.wait(lambda event=event: client.messages[stream].body.endswith(event))


@over_http1
def test_an_early_answer_reaches_a_client_that_has_paused_its_upload(site, protocol):
    client = site.connect(protocol)
    client.send(request("POST /origin", "Content-Length: 1000000") + LONG_START)
    site.origin.take().wire.send(response("403 Forbidden", body=b"no"))
    message = client.response()
    assert (message.status, message.body) == (403, b"no")
    client.close()
    check_nothing_else_arrived(site)


@pytest.mark.parametrize("origin_closes", [False, True], ids=["stays", "closes"])
def test_an_early_answer_reaches_a_client_that_is_still_uploading(site, background, origin_closes):
    client = site.connect()
    background.submit(client.send, request("POST /origin", body=LARGE))
    call = site.origin.take()
    call.wire.send(response("413 Content Too Large", body=b"no"))
    if origin_closes:
        call.wire.close()
    message = client.response()
    assert (message.status, message.body) == (413, b"no")
    client.half_close()


BROKEN_BODIES = {
    "length": response("200 OK", "Content-Length: 100") + b"start",
    "large": response("200 OK", "Content-Length: 9000000") + LARGE[:2_000_000],
    "between chunks": response("200 OK", CHUNKED) + chunk(b"start"),
    "inside a chunk": response("200 OK", CHUNKED) + b"ff\r\nstart",
}


@over_pairs("http1", "http1-tls", "h2c", "h2")
@pytest.mark.parametrize("answer", BROKEN_BODIES.values(), ids=BROKEN_BODIES)
def test_a_response_that_breaks_off_never_looks_complete(paired, protocol, answer):
    def break_off(call):
        call.wire.send(answer)
        call.wire.close()

    # The reset of an HTTP/2 stream may overtake its head. A GET would then be sent again.
    sent = request("GET /origin" if paired.back_end == "http1" else "POST /origin")
    with paired.origin.serving(break_off) as seen:
        try:
            outcome = paired.connect(protocol).ask(sent).status
        except CutShortError:
            outcome = "cut short"
    assert outcome == "cut short" or (paired.back_end, outcome) == ("h2c", 502)
    assert len(seen) == 1


@pytest.mark.parametrize("fault", ["bad chunk", "reset"])
def test_a_response_that_goes_wrong_after_its_head_never_looks_complete(site, fault):
    client = site.connect()
    client.send(request("GET /origin"))
    origin = site.origin.take().wire
    origin.send(response("200 OK", CHUNKED) + chunk(b"start"))
    body = client.pieces(client.read_head())
    assert take(body, 5) == b"start"
    origin.reset() if fault == "reset" else origin.send(b"zz\r\n" + chunks())
    with pytest.raises(CutShortError):
        list(body)


@pytest.mark.parametrize(
    "sent", [request("GET /origin"), request("POST /origin", body=b"x")], ids=["GET", "POST"]
)
def test_a_client_that_half_closes_gets_its_answer(site, sent):
    client = site.connect()
    client.send(sent)
    client.half_close()
    site.origin.take().answer()
    assert client.response().body == b"ok"
    assert client.read_to_close() == b""


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(
    ("framing", "start"),
    [("Content-Length: 99999", LONG_START), (CHUNKED, chunk(b"abc"))],
    ids=["length", "chunked"],
)
def test_an_upload_that_is_abandoned_never_looks_complete(paired, framing, start):
    client = paired.connect()
    client.send(request("POST /origin", framing) + start)
    call = paired.origin.take()
    client.close()
    call.check_cut_short()


@pytest.fixture(scope="module")
def single(site):
    """The function `single`: one instance with one slot."""
    site.function(
        "single", "--maxscale", "1", "--annotation", "fissile/max-requests-per-instance=1"
    )
    return site


@pytest.mark.parametrize("way", ["close", "reset", "stream reset"])
def test_a_client_that_leaves_before_the_head_keeps_the_slot_until_the_answer(single, way):
    leaver = single.connect("h2c" if way == "stream reset" else "http1")
    stream = leaver.send(request("GET /single/first"))
    first = single.origin.take()
    leaver.cancel(stream) if stream else getattr(leaver, way)()
    waiter = single.connect()
    waiter.send(request("GET /single/second"))
    assert single.origin.poll(within=0.5) is None
    first.finish()
    second = single.origin.take()
    assert second.answer().target == "/second"
    assert second.wire.pid == first.wire.pid
    assert waiter.response().status == 200


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_a_client_that_leaves_after_the_head_ends_the_exchange(single, protocol):
    leaver = single.connect(protocol)
    stream = leaver.send(request("GET /single"))
    first = single.origin.take()
    first.wire.send(response("200 OK", CHUNKED) + chunk(b"start"))
    if stream:
        leaver.wait(lambda: leaver.messages[stream].body)
        leaver.cancel(stream)
    else:
        take(leaver.pieces(leaver.read_head()), 5)
        leaver.close()
    assert first.wire.read_to_close() == b""
    single.connect().send(request("GET /single"))
    second = single.origin.take()
    second.answer()
    assert second.wire.pid == first.wire.pid


def test_a_slot_is_held_until_the_body_ends(single):
    reader, waiter = single.connect(), single.connect()
    reader.send(request("GET /single"))
    first = single.origin.take()
    first.wire.send(response("200 OK", CHUNKED))
    reader.read_head()
    waiter.send(request("GET /single"))
    assert single.origin.poll(within=0.5) is None
    first.finish(chunks())
    single.origin.take().answer()
    assert waiter.response().status == 200


def test_a_client_that_leaves_mid_upload_is_counted_as_499(single):
    def counted():
        return single.server.metric(
            "fission_function_calls_total", function_name="single", code="499", method="PUT"
        )

    client = single.connect()
    client.send(request("PUT /single", "Content-Length: 99999") + LONG_START)
    call = single.origin.take()
    client.close()
    call.check_cut_short()
    assert wait_until(counted, "the count", timeout=15) == 1


def test_bytes_after_a_request_that_asks_for_a_close_do_not_cost_the_response(site):
    client = site.connect()
    client.send(request("POST /origin", "Connection: close", body=b"body"))
    call = site.origin.take()
    client.send(b"\r\n")
    call.answer(response("200 OK", body=b"whole"))
    assert client.response().body == b"whole"


def test_interim_responses_past_a_limit_are_dropped(site):
    client = site.connect("h2c")
    stream = client.send(request("GET /origin"))
    site.origin.take().answer(
        b"HTTP/1.1 102 Processing\r\n\r\n" * 1000 + response("204 No Content")
    )
    message = client.response(stream)
    assert (message.status, len(message.interim)) == (204, 64)
