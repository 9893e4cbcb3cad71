"""Well-formed messages of every shape in RFC 9110 and 9112, and responses that are not."""

import random

from tests.protocol.table import (
    ALL_PAIRS,
    BROKEN,
    HTTP1,
    Case,
    Got,
    Seen,
    each,
    each_pair,
    failure,
    run,
)
from tests.protocol.wire import CHUNKED, HOST, OK, chunks, head, request, response

GET = request("GET /origin")
POST_CHUNKED = request("POST /origin", CHUNKED)
OK_CHUNKED = response("200 OK", CHUNKED)
LARGE = random.Random(1).randbytes(3 * 2**20 + 1)
LARGE_CHUNKS = chunks(*(LARGE[at : at + 100_003] for at in range(0, len(LARGE), 100_003)))
LIKE_A_REQUEST = b"0\r\n\r\n" + request("GET /origin/inner")


def up(name, sent, body, **more):
    return Case(name, sent, Seen(body=body), Got(200, b"ok"), **more)


def down(name, answer, got, sent=GET, **more):
    """POST, where the answer is broken, keeps the retry rule out of it."""
    sent = request("POST /origin") if got is BROKEN else sent
    return Case(name, sent, Seen(), got, answer, **more)


def old(name, *headers, got, answer=OK, **more):
    return down(name, answer, got, head("GET /origin HTTP/1.0", *headers), over=HTTP1, **more)


ORDINARY = [
    *(
        up(method, request(f"{method} /origin", body=b"body"), b"body")
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
    ),
    up("POST without a length", request("POST /origin"), b""),
    Case("zero length", request("POST /origin", body=b""), Seen(headers={"Content-Length": "0"})),
    up("body like a request", request("POST /origin", body=LIKE_A_REQUEST), LIKE_A_REQUEST),
    up("large upload", request("PUT /origin", body=LARGE), LARGE),
    up("chunked upload", POST_CHUNKED + chunks(b"a", b"bc"), b"abc"),
    up("empty chunked upload", POST_CHUNKED + chunks(), b""),
    up("chunk like a request", POST_CHUNKED + chunks(LIKE_A_REQUEST), LIKE_A_REQUEST),
    up("large chunked upload", POST_CHUNKED + LARGE_CHUNKS, LARGE),
    up("many small chunks", POST_CHUNKED + chunks(*[b"a"] * 3000), b"a" * 3000),
    up("chunk extension", POST_CHUNKED + b'1;a="b"\r\nx\r\n0;z\r\n\r\n', b"x", over=HTTP1),
    up("chunk size spelling", POST_CHUNKED + b"00A\r\n0123456789\r\n00\r\n\r\n", b"0123456789"),
    up(
        "coding in capitals",
        request("POST /origin", "transfer-encoding: CHUNKED") + chunks(b"x"),
        b"x",
        over=HTTP1,
    ),
    down("empty", response("200 OK", body=b""), Got(200, b"", {"Content-Length": "0"})),
    down("large download", response("200 OK", body=LARGE), Got(200, LARGE)),
    down("chunked download", OK_CHUNKED + chunks(b"a", b"bc"), Got(200, b"abc")),
    down("empty chunked download", OK_CHUNKED + chunks(), Got(200, b"")),
    down("large chunked download", OK_CHUNKED + LARGE_CHUNKS, Got(200, LARGE)),
    down(
        "response chunk extension",
        OK_CHUNKED + b"1;a=b\r\nx\r\n0\r\n\r\n",
        Got(200, b"x"),
        to=["http1"],
    ),
    down(
        "close-delimited",
        response("200 OK") + b"all",
        Got(200, b"all", closed=None),
        then_close=True,
    ),
    down(
        "large close-delimited",
        response("200 OK") + LARGE,
        Got(200, LARGE, closed=None),
        then_close=True,
    ),
    down(
        "HTTP/1.0 origin",
        head("HTTP/1.0 200 OK", "Content-Length: 2") + b"ok",
        Got(200, b"ok"),
        then_close=True,
        to=["http1"],
    ),
    down(
        "origin's close is its own",
        response("200 OK", "Connection: close", body=b"ok"),
        Got(200, b"ok"),
        then_close=True,
        to=["http1"],
    ),
    down("204", response("204 No Content"), Got(204, b"", {"Transfer-Encoding": None})),
    down(
        "204 with a length",
        response("204 No Content", body=b""),
        Got(204, b"", {"Content-Length": None}),
    ),
    down("304", response("304 Not Modified", 'ETag: "a"'), Got(304, b"", {"ETag": '"a"'})),
    down(
        "304 with a length",
        response("304 Not Modified", "Content-Length: 9"),
        Got(304, b"", {"Content-Length": "9"}),
        over=HTTP1,
    ),
    down(
        "HEAD keeps the length",
        response("200 OK", "Content-Length: 9"),
        Got(200, b"", {"Content-Length": "9"}),
        request("HEAD /origin"),
    ),
    down("HEAD of chunked", OK_CHUNKED, Got(200, b""), request("HEAD /origin")),
    down("HEAD without framing", response("200 OK"), Got(200, b""), request("HEAD /origin")),
    down(
        "interim responses",
        response("102 Processing") + response("103 Early Hints", "Link: </a>") + OK,
        Got(200, b"ok", {"Link": None}, interim=[102, 103]),
    ),
    down(
        "redirect is not followed",
        response("302 Found", "Location: /origin/next", body=b""),
        Got(302, b"", {"Location": "/origin/next"}),
    ),
    down(
        "function's own failure",
        response("503 Service Unavailable", body=b"mine"),
        Got(503, b"mine", {"X-Fission-Component": None}),
    ),
    down("unknown status without a reason", response("599 ", body=b"x"), Got(599, b"x")),
    down(
        "content coding is left alone",
        response("200 OK", "Content-Encoding: gzip", body=b"opaque"),
        Got(200, b"opaque", {"Content-Encoding": "gzip"}),
    ),
    down(
        "client asks to close",
        OK,
        Got(closed=True),
        request("GET /origin", "Connection: close"),
        over=HTTP1,
    ),
]

UNUSUAL = [
    old("HTTP/1.0", f"Host: {HOST}", got=Got(200, b"ok", closed=True)),
    old("HTTP/1.0 without a host", got=Got(200, b"ok", closed=True)),
    old("HTTP/1.0 keep-alive", "Connection: keep-alive", got=Got(200, b"ok", closed=None)),
    old(
        "HTTP/1.0 gets no chunks",
        "Connection: keep-alive",
        got=Got(200, b"abc", {"Transfer-Encoding": None}, closed=True),
        answer=OK_CHUNKED + chunks(b"a", b"bc"),
    ),
    Case(
        "HTTP/1.0 has no expectations",
        head("POST /origin HTTP/1.0", "Expect: 100-continue", "Content-Length: 1") + b"x",
        Seen(body=b"x"),
        Got(closed=True),
        over=HTTP1,
    ),
    Case(
        "absolute form that contradicts Host",
        request("GET http://target.test/origin/a?b"),
        got=failure(400, "router", "bad_request"),
        over=HTTP1,
    ),
    Case(
        "absolute form",
        request(f"GET http://{HOST}/origin/a?b"),
        Seen("GET /a?b", {"Host": HOST, "X-Fission-Full-Url": "/origin/a?b"}),
        over=HTTP1,
    ),
    Case("asterisk form", request("OPTIONS *"), got=Got(204)),
    Case("empty line first", b"\r\n" + GET, Seen("GET /"), over=HTTP1),
    Case(
        "upgrade that the origin declines",
        request("GET /origin", "Connection: Upgrade", "Upgrade: other"),
        Seen(headers={"Upgrade": "other"}),
        Got(200, b"ok", closed=None),
        over=HTTP1,
    ),
    down(
        "100 that nobody expects",
        response("100 Continue") + OK,
        Got(200, b"ok"),
    ),
    down(
        "chunks override a response's length",
        response("200 OK", "Content-Length: 1", CHUNKED) + chunks(b"abc"),
        Got(200, b"abc"),
        then_close=True,
    ),
    down("bytes past the response", OK + response("200 OK", body=b"extra"), Got(200, b"ok")),
    down("no answer", b"", BROKEN, then_close=True),
    down("half a head", b"HTTP/1.1 200 OK\r\nContent-", BROKEN, then_close=True),
    down("not HTTP", b"SSH-2.0-other\r\n\r\n", BROKEN),
    down("two lengths", response("200 OK", "Content-Length: 1", body=b"ab"), BROKEN),
    down("bad length", response("200 OK", "Content-Length: x"), BROKEN),
    down("unknown coding", response("200 OK", "Transfer-Encoding: gzip"), BROKEN),
    down(
        "unasked upgrade",
        response("101 Switching Protocols", "Connection: Upgrade", "Upgrade: other"),
        BROKEN,
    ),
]


@each_pair(ORDINARY, ALL_PAIRS)
def test_ordinary_message(paired, case, protocol):
    run(paired, case, protocol)


@each(UNUSUAL)
def test_unusual_message(site, case, protocol):
    run(site, case, protocol)
