"""What only HTTP/2 has: concurrent streams, resets, and gRPC to functions that speak it."""

import queue
from contextlib import closing

import grpc
import pytest

from tests.protocol.http2 import GOAWAY, SETTINGS, WINDOW_UPDATE
from tests.protocol.site import FUNCTIONS, H2C
from tests.protocol.table import check_nothing_else_arrived
from tests.protocol.tools import tool
from tests.protocol.wire import CHUNKED, HOST, PATIENCE, Wire, chunks, request, response


@pytest.mark.parametrize("protocol", ["h2c", "h2"])
def test_streams_are_served_at_once_and_answered_in_any_order(site, protocol):
    client = site.connect(protocol)
    streams = {f"/{n}": client.send(request(f"GET /origin/{n}")) for n in range(20)}
    for call in reversed([site.origin.take() for _ in streams]):
        target = call.request.target
        call.answer(response("200 OK", body=target.encode()))
        assert client.response(streams[target]).body == target.encode()
    assert client.h2.remote_settings.max_concurrent_streams == 128


def test_a_reset_upload_never_looks_complete_and_spares_the_connection(site):
    client = site.connect("h2c")
    stream = client.send(request("POST /origin", CHUNKED) + chunks(b"start"), end=False)
    call = site.origin.take()
    client.cancel(stream)
    call.check_cut_short()
    assert client.ask(request("GET /")).status == 200


MALFORMED = {
    "capital in a name": [("X-A", "1")],
    "line break in a value": [("x-a", "1\r\nx-b: 2")],
    "transfer-encoding": [("transfer-encoding", "chunked")],
    "connection": [("connection", "close")],
    "length without a body": [("content-length", "5")],
    "second path": [(":path", "/origin/other")],
}


@pytest.mark.parametrize("fields", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_request_reaches_no_function(site, fields):
    client = site.connect("h2c")
    start = [(":method", "POST"), (":scheme", "http"), (":authority", HOST), (":path", "/origin")]
    client.h2.send_headers(1, start + fields, end_stream=True)
    client.wait(lambda: client.resets or client.goaway or client.ended)
    assert not client.ended or client.response(1).status == 400
    check_nothing_else_arrived(site)


BAD_PREFACES = {
    "nonsense": b"INVALID CONNECTION PREFACE\r\n\r\n",
    "HTTP/1.1": request("GET /router-healthz", "Connection: close"),
    "wrong ending": b"PRI * HTTP/2.0\r\n\r\nXX\r\n\r\n",
}


@pytest.mark.parametrize("preface", BAD_PREFACES.values(), ids=BAD_PREFACES)
def test_a_bad_preface_after_alpn_chose_http2_gets_no_http1_answer(site, preface):
    with closing(Wire(site.dial_tls("h2"))) as client:
        client.send(preface)
        rest = client.read_to_close()
    while rest:
        assert rest[3] in (SETTINGS, WINDOW_UPDATE, GOAWAY), rest
        rest = rest[9 + int.from_bytes(rest[:3], "big") :]


@pytest.fixture(scope="module")
def echo(site):
    site.container("grpc", FUNCTIONS / "grpc_echo.py", flags=(H2C,))
    site.route("grpc", prefix="/protocol.Echo", keepPrefix=True, methods=["POST"])
    return site


@pytest.fixture(params=["h2c", "tls"])
def channel(echo, request):
    options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", HOST)]
    if request.param == "h2c":
        opened = grpc.insecure_channel(f"127.0.0.1:{echo.server.port()}", options[:1])
    else:
        trust = grpc.ssl_channel_credentials(echo.certificate.chain.read_bytes())
        opened = grpc.secure_channel(f"127.0.0.1:{echo.server.port('tls')}", trust, options)
    with opened:
        yield opened


@pytest.mark.parametrize("size", [0, 5, 3 * 2**20])
def test_a_unary_call_carries_its_message_and_metadata(channel, size):
    once, note = channel.unary_unary("/protocol.Echo/Once"), b"n" * size
    answer, call = once.with_call(note, PATIENCE, [("colour", "red")])
    assert answer == note
    assert dict(call.initial_metadata())["function"] == "grpc"
    assert dict(call.trailing_metadata())["colour"] == "red"


def test_a_status_without_a_message_passes(channel):
    with pytest.raises(grpc.RpcError) as raised:
        channel.unary_unary("/protocol.Echo/Fail")(b"", PATIENCE)
    assert (raised.value.code(), raised.value.details()) == (
        grpc.StatusCode.NOT_FOUND,
        "no such note",
    )


def test_either_side_can_stream(channel):
    assert list(channel.unary_stream("/protocol.Echo/Thrice")(b"a", PATIENCE)) == [b"a"] * 3
    assert channel.stream_unary("/protocol.Echo/Last")(iter([b"a", b"b"]), PATIENCE) == b"b"


def test_both_sides_can_stream_in_turns(channel):
    notes = queue.SimpleQueue()
    answers = channel.stream_stream("/protocol.Echo/Each")(iter(notes.get, None), PATIENCE)
    try:
        for note in (b"a", b"b", b"c"):
            notes.put(note)
            assert next(answers) == note
    finally:
        notes.put(None)
    assert list(answers) == []
    assert answers.code() == grpc.StatusCode.OK


def test_an_http1_client_reaches_a_function_that_speaks_http2(echo):
    framed = b"\0\0\0\0\x01a"
    headers = ["Content-Type: application/grpc", "TE: trailers"]
    message = echo.connect().ask(request("POST /protocol.Echo/Once", *headers, body=framed))
    assert (message.status, message.body) == (200, framed)


@pytest.mark.parametrize(("method", "count"), [("Once", 1), ("Thrice", 3)])
@pytest.mark.parametrize("listener", ["router", "tls"])
def test_grpcurl(echo, listener, method, count):
    secure = ["-cacert", echo.certificate.chain, "-authority", HOST]
    output = tool(
        "grpcurl",
        *(secure if listener == "tls" else ["-plaintext"]),
        *("-import-path", FUNCTIONS, "-proto", "echo.proto", "-d", '{"text": "hello"}'),
        f"127.0.0.1:{echo.server.port(listener)}",
        f"protocol.Echo/{method}",
    )
    assert "".join(output.split()) == '{"text":"hello"}' * count
