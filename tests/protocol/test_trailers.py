"""A response's trailers pass wherever both sides can carry them. A request's are dropped."""

from tests.protocol.table import Case, Got, Seen, each_pair, run
from tests.protocol.wire import CHUNKED, HOST, chunks, request, response

FIELDS = [("X-Sum", "1"), ("X-Sum", "2"), ("X-Note", "caf\xe9")]
TRAILERS = [f"{name}: {value}" for name, value in FIELDS]
# They would change how a message is framed or routed. HTTP/2 itself forbids the second pair.
FRAMING = ["Content-Length: 1", f"Host: {HOST}"]
HTTP1_FRAMING = ["Transfer-Encoding: chunked", "Connection: close"]
# A server that merges trailers with headers would take these for the router's word.
FORGERIES = [
    "X-Forwarded-For: 192.0.2.1",
    "X_Forwarded_For: 192.0.2.1",
    "X-Real-Ip: 192.0.2.1",
    "X-Fission-Params-Admin: forged",
    "X-Fission-Function-Name: forged",
]


def up(name, *more, pieces=(b"x",), **options):
    sent = request("POST /origin", CHUNKED) + chunks(*pieces, trailers=[*more, *TRAILERS])
    return Case(name, sent, Seen(body=b"".join(pieces), trailers=[]), **options)


def down(name, *more, pieces=(b"x",), asked=(), headers=(), **options):
    answer = response("200 OK", CHUNKED, *headers) + chunks(*pieces, trailers=[*more, *TRAILERS])
    got = Got(200, b"".join(pieces), trailers=FIELDS)
    return Case(name, request("GET /origin", *asked), Seen(), got, answer, **options)


REQUESTS = [
    up("after a body"),
    up("without a body", pieces=()),
    up("after a large body", pieces=(bytes(300_000),)),
    up("with framing", *FRAMING),
    up("with HTTP/1's framing", *HTTP1_FRAMING, over=["http1"]),
    up("with the router's own headers", *FORGERIES),
]
RESPONSES = [
    down("announced and asked for", asked=["TE: trailers"], headers=["Trailer: X-Sum, X-Note"]),
    down("after a body"),
    down("without a body", pieces=()),
    down("after a large body", pieces=(bytes(300_000),)),
    down("after a stated length", headers=["Content-Length: 1"], over=["h2c"], to=["h2c"]),
    down("but for framing", *FRAMING),
    down("but for HTTP/1's framing", *HTTP1_FRAMING, to=["http1"]),
]


@each_pair(REQUESTS)
def test_a_requests_trailers_are_dropped(paired, case, protocol):
    run(paired, case, protocol)


@each_pair(RESPONSES)
def test_a_responses_trailers_pass(paired, case, protocol):
    run(paired, case, protocol)
