"""Requests that are refused, with the connection closed so that nothing behind them is read."""

import pytest

from tests.protocol.table import (
    HTTP1,
    Case,
    check_nothing_else_arrived,
    check_response,
    each,
    failure,
    run,
)
from tests.protocol.wire import CHUNKED, HOST, chunk, head, request

FOLLOWER = request("GET /origin/follower")
AMBIGUOUS = failure(400, "router", "ambiguous_framing")
BAD = failure(400, "router", "bad_request")
UNKNOWN = failure(501, "router", "not_implemented")


def post(*headers):
    return request("POST /origin", *headers) + b"0\r\n\r\n"


REQUESTS = [
    ("length then chunked", post("Content-Length: 5", CHUNKED), AMBIGUOUS),
    ("chunked then length", post(CHUNKED, "Content-Length: 5"), AMBIGUOUS),
    ("lengths that differ", post("Content-Length: 5", "Content-Length: 0"), AMBIGUOUS),
    ("lengths that agree", post("Content-Length: 5", "Content-Length: 5"), AMBIGUOUS),
    *(
        (f"length {value!r}", post(f"Content-Length: {value}"), AMBIGUOUS)
        for value in ("5, 5", "+5", "-5", "0x5", "5 5", "5.0", "", str(2**64 + 5))
    ),
    *(
        (f"coding {value!r}", post(f"Transfer-Encoding: {value}"), AMBIGUOUS)
        for value in ("identity", "chunked, gzip", "chunked, chunked", "xchunked", '"chunked"', "")
    ),
    ("chunked twice", post(CHUNKED, CHUNKED), AMBIGUOUS),
    ("unknown coding", post("Transfer-Encoding: gzip, chunked"), UNKNOWN),
    ("chunked HTTP/1.0", head("POST /origin HTTP/1.0", CHUNKED) + b"0\r\n\r\n", BAD),
    ("bare line feed", post("X-A: 1\nContent-Length: 5"), AMBIGUOUS),
    ("only line feeds", request("GET /origin").replace(b"\r", b""), AMBIGUOUS),
    ("bare carriage return", post("X-A: 1\rContent-Length: 5"), BAD),
    ("space before the colon", post("Transfer-Encoding : chunked"), BAD),
    ("folded line", post("Transfer-Encoding:", " chunked"), BAD),
    ("vertical tab", post("Transfer-Encoding:\vchunked"), BAD),
    ("space before the first header", head("GET /origin HTTP/1.1", f" Host: {HOST}"), BAD),
    ("NUL in a value", post("X-A: a\0b"), BAD),
    ("no name", post(": a"), BAD),
    ("no colon", post("X-A"), BAD),
    ("no Host", head("GET /origin HTTP/1.1"), BAD),
    ("two Hosts", request("GET /origin", "Host: other.test"), BAD),
    ("Host with a path", request("GET /origin", host="a/b"), BAD),
    ("Host with a user", request("GET /origin", host="a@b"), BAD),
    ("space in the target", request("GET /origin/a b"), BAD),
    ("control in the target", request("GET /origin/\x01"), BAD),
    ("fragment", request("GET /origin#a"), BAD),
    ("relative target", request("GET origin"), BAD),
    ("asterisk without OPTIONS", request("GET *"), BAD),
    ("bad method", request("G(T /origin"), BAD),
    ("no version", head("GET /origin"), BAD),
    ("lower-case version", head("GET /origin http/1.1", f"Host: {HOST}"), BAD),
    ("other version", head("GET /origin HTTP/3.0"), failure(505, "router", "unsupported_version")),
    ("CONNECT", request(f"CONNECT {HOST}:80", host=f"{HOST}:80"), UNKNOWN),
    ("other expectation", post("Expect: more"), failure(417, "router", "unknown_expectation")),
]


@each([Case(name, sent + FOLLOWER, got=got) for name, sent, got in REQUESTS], HTTP1)
def test_head_is_refused(site, case, protocol):
    run(site, case, protocol)


BAD_CHUNKS = {
    "not hexadecimal": b"g\r\nx\r\n0\r\n\r\n",
    "signed size": b"+1\r\nx\r\n0\r\n\r\n",
    "0x size": b"0x1\r\nx\r\n0\r\n\r\n",
    "no size": b"\r\nx\r\n0\r\n\r\n",
    "size overflows": b"10000000000000001\r\nx\r\n0\r\n\r\n",
    "longer than its size": b"1\r\nxyz\r\n0\r\n\r\n",
    "line feed after the size": b"1\nx\r\n0\r\n\r\n",
    "line feed after the data": b"1\r\nx\n0\r\n\r\n",
    "line feed in an extension": b"1;a\nb\r\nx\r\n0\r\n\r\n",
    "line feed ends the trailers": b"0\r\nX-A: 1\n\n",
    "endless extension": b"1;" + b"a" * 70000 + b"\r\nx\r\n0\r\n\r\n",
}


@pytest.mark.parametrize("rest", BAD_CHUNKS.values(), ids=BAD_CHUNKS)
def test_a_bad_chunk_is_refused_and_the_function_never_gets_a_whole_body(site, rest):
    client = site.connect()
    client.send(request("POST /origin", CHUNKED) + chunk(b"good"))
    call = site.origin.take()
    client.send(rest + FOLLOWER)
    call.check_cut_short()
    check_response(client.response(), AMBIGUOUS)
    assert client.read_to_close() == b""
    check_nothing_else_arrived(site)


def test_the_refusal_of_a_body_does_not_wait_for_a_busy_function(site):
    client = site.connect()
    client.send(request("POST /origin", CHUNKED) + chunk(b"good"))
    site.origin.take()
    check_response(client.ask(b"g\r\n"), AMBIGUOUS)


def test_an_unread_body_is_never_taken_for_a_request(site):
    client = site.connect()
    client.send(request("POST /nothing", body=FOLLOWER) + request("GET /", "Connection: close"))
    assert client.response().status == 404
    rest = client.read_to_close()
    assert rest == b"" or (rest.startswith(b"HTTP/1.1 200") and rest.count(b"HTTP/1.1") == 1)
    check_nothing_else_arrived(site)
