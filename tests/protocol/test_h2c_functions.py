"""Functions that speak HTTP/2: shared connections, and time limits as gRPC reports them."""

import select
from collections import Counter

import grpc
import pytest

from tests.harness.servers import wait_until
from tests.protocol.site import H2C
from tests.protocol.table import check_response, failure
from tests.protocol.wire import (
    CHUNKED,
    PATIENCE,
    CutShortError,
    chunk,
    chunks,
    request,
    response,
    take,
)

over_both = pytest.mark.parametrize("protocol", ["http1", "h2c"])


class Crowd:
    """Requests that are sent at once: on one HTTP/2 connection, or each on its own of HTTP/1."""

    def __init__(self, site, protocol, count):
        shared = site.connect(protocol) if protocol == "h2c" else None
        self.sent = {}
        for target in (f"/{number}" for number in range(count)):
            client = shared or site.connect(protocol)
            stream = client.send(request(f"POST /origin{target}", body=target.encode()))
            self.sent[target] = client, stream

    def check_echoed(self):
        for target, (client, stream) in self.sent.items():
            message = client.response(stream) if stream else client.response()
            assert (message.status, message.body) == (200, target.encode())


def echo(call):
    call.finish(response("200 OK", body=call.read().body))


@over_both
def test_many_requests_at_once_share_a_few_connections(h2c_site, protocol):
    crowd = Crowd(h2c_site, protocol, 64)
    calls = [h2c_site.origin.take() for _ in crowd.sent]
    for call in reversed(calls):
        echo(call)
    crowd.check_echoed()
    assert len({call.wire.server for call in calls}) <= 4


@over_both
@pytest.mark.parametrize("limit", [1, 4])
def test_more_requests_than_a_connection_takes_all_succeed_once(h2c_site, protocol, limit):
    h2c_site.origin.max_streams = limit
    crowd = Crowd(h2c_site, protocol, 32)
    held = [h2c_site.origin.take() for _ in range(limit)]
    for call in held:
        echo(call)
    with h2c_site.origin.serving(echo) as seen:
        crowd.check_echoed()
    assert len(held) + len(seen) == 32


@over_both
def test_a_client_that_leaves_ends_its_stream_and_no_other_on_the_connection(h2c_site, protocol):
    crowd = Crowd(h2c_site, protocol, 16)
    calls = [h2c_site.origin.take() for _ in crowd.sent]
    for call in calls:
        call.read()
        call.wire.send(response("200 OK", CHUNKED) + chunk(b"/"))
    [(busiest, streams)] = Counter(call.wire.server for call in calls).most_common(1)
    assert streams > 1
    calls.remove(left := next(call for call in calls if call.wire.server is busiest))
    leaver, stream = crowd.sent.pop(left.request.target)
    if stream:
        leaver.wait(lambda: leaver.messages[stream].body)
        leaver.cancel(stream)
    else:
        take(leaver.pieces(leaver.read_head()), 1)
        leaver.close()
    assert left.wire.read_to_close() == b""
    for call in calls:
        call.finish(chunks(call.request.body[1:]))
    crowd.check_echoed()


def posting(site, protocol):
    """A function that makes a POST, which must run once, and gives the connection that it took."""
    client = site.connect(protocol)

    def post():
        stream = client.send(request("POST /origin", body=b"body"))
        call = site.origin.take()
        assert call.answer().body == b"body"
        assert (client.response(stream) if stream else client.response()).status == 200
        return call.wire.server

    return post


@over_both
@pytest.mark.parametrize("closes", [False, True], ids=["stays", "closes"])
def test_a_goaway_between_calls_loses_no_request(h2c_site, protocol, closes):
    post = posting(h2c_site, protocol)
    server = post()
    for _ in range(3):
        wait_until(server.is_idle, "the last stream to end")
        server.go_away()
        if closes:
            server.close()
        server, left = post(), server
        assert server is not left


@over_both
def test_a_request_that_a_goaway_excludes_is_sent_again_whatever_its_method(h2c_site, protocol):
    post = posting(h2c_site, protocol)

    def has_crossed():
        server = post()
        server.leaves_at_next_request = True
        return post() is not server and server.has_left

    assert wait_until(has_crossed, "a request on a connection that was used before", PATIENCE)


@over_both
def test_a_goaway_lets_the_streams_before_it_finish(h2c_site, protocol):
    crowd = Crowd(h2c_site, protocol, 4)
    calls = [h2c_site.origin.take() for _ in crowd.sent]
    for server in {call.wire.server for call in calls}:
        server.go_away()
    for call in calls:
        echo(call)
    crowd.check_echoed()


LIMITED = {
    "total": ("--fntimeout=1",),
    "idle": ("--streaming", "--streamingidletimeout=1"),
    "longest": ("--streaming", "--streamingmaxduration=1"),
}
GRPC = "Content-Type: application/grpc"
NOTE = b"\0\0\0\0\x01a"


@pytest.fixture(scope="module")
def limited(h2c_site):
    for name, flags in LIMITED.items():
        h2c_site.function(name, *flags)
    return h2c_site


@pytest.mark.parametrize("begun", [False, True], ids=["before the head", "in mid-stream"])
def test_a_grpc_call_at_its_time_limit_ends_with_deadline_exceeded(limited, begun):
    client, streams = limited.connect("h2c"), {}
    for name in LIMITED:
        streams[name] = client.send(request(f"POST /{name}/Each", GRPC, "TE: trailers", body=NOTE))
        call = limited.origin.take()
        if begun:
            call.wire.send(response("200 OK", GRPC, CHUNKED) + chunk(NOTE))
    for name, stream in streams.items():
        message = client.response(stream)
        assert (message.status, message.header("Content-Type")) == (200, "application/grpc"), name
        assert message.body == (NOTE if begun else b""), name
        # A response without a message may carry its status in its head.
        assert dict(message.trailers or message.headers).get("grpc-status") == "4", name


def test_a_real_grpc_client_is_told_of_the_time_limit(limited):
    address = f"127.0.0.1:{limited.server.port()}"
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        # It has no deadline of its own, which would end in the same status.
        outcome = channel.unary_unary("/total/Once").future(b"a")
        limited.origin.take()
        assert outcome.exception(PATIENCE).code() == grpc.StatusCode.DEADLINE_EXCEEDED


def test_any_other_call_at_its_time_limit_gets_504(limited):
    client = limited.connect("h2c")
    stream = client.send(request("POST /total"))
    limited.origin.take()
    got = failure(504, "timeout", "function_timeout", "functionTimeout")
    check_response(client.response(stream), got)


def test_a_grpc_response_that_cannot_end_with_trailers_is_seen_to_be_cut(limited):
    client = limited.connect()
    client.send(request("POST /total/Each", GRPC, body=NOTE))
    limited.origin.take().wire.send(response("200 OK", GRPC, "Content-Length: 100") + NOTE)
    with pytest.raises(CutShortError):
        client.response()


def test_a_host_that_http2_cannot_carry_is_the_clients_fault(h2c_site):
    assert h2c_site.connect().ask(b"GET /origin HTTP/1.1\r\nHost: [\r\n\r\n").status == 400
    assert h2c_site.origin.poll(within=0.05) is None


def test_a_function_that_is_slow_to_speak_on_a_new_connection_keeps_its_instance(launch):
    site = launch()
    site.function("busy", H2C, "--annotation=fissile/max-requests-per-instance=8")
    instances = site.server.api("GET", "/v2/functions/busy/pods")[1]
    client = site.connect()
    client.send(request("GET /busy"))
    # The origin sends its settings only once it is asked for a request. A connection may take 5 s.
    assert not select.select([client.socket], [], [], 6)[0]
    site.origin.take().answer()
    assert client.response().status == 200
    assert site.server.api("GET", "/v2/functions/busy/pods")[1] == instances
