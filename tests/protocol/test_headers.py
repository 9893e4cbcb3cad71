"""What the router adds to, removes from and leaves alone in both heads."""

import json
import re
import time
from email.utils import parsedate_to_datetime

import pytest

from tests.protocol.table import (
    ALL_PAIRS,
    BROKEN,
    HTTP1,
    NOT_FOUND,
    UUID,
    Case,
    Got,
    Seen,
    each,
    each_pair,
    run,
)
from tests.protocol.wire import HOST, request, response

ID = "X-Fission-Request-Id"
DATE = re.compile(r"[A-Z][a-z]{2}, \d\d [A-Z][a-z]{2} \d{4} \d\d:\d\d:\d\d GMT")
LONG_AGO = "Mon, 01 Jan 2001 00:00:00 GMT"
CLAIMS = [
    "X-Forwarded-For: 192.0.2.1",
    "X-Forwarded-For: 192.0.2.2",
    "X-Forwarded-Host: claimed.test",
    "X-Forwarded-Proto: claimed",
    "X-Forwarded-Port: 1",
    "X-Real-Ip: 192.0.2.1",
    "Forwarded: for=192.0.2.1",
]
FORGERIES = [
    "X-Fission-Params-Admin: forged",
    "x-fission-function-name: forged",
    "X-Fission-Function-Namespace: forged",
    "X-Fission-Full-Url: /forged",
    "X_Fission_Params_Admin: forged",
    "X_Forwarded_For: forged",
]
UNFORGED = {
    "X-Fission-Params-Admin": None,
    "X-Fission-Function-Namespace": "default",
    "X-Fission-Full-Url": "/origin",
    "X_Fission_Params_Admin": None,
    "X_Forwarded_For": None,
}
# Applications that were written for ingress-nginx believe these, and CGI makes HTTP_PROXY of one.
NGINXS = [
    "Proxy",
    "X-Scheme",
    "X-Forwarded-Scheme",
    "X-Original-Forwarded-For",
    "X-Original-Forwarded-Host",
]
UNCLAIMED = {
    "X-Forwarded-For": "127.0.0.1",
    "X-Forwarded-Host": HOST,
    "X-Forwarded-Proto": re.compile("https?"),
    "X-Forwarded-Port": None,
    "X-Real-Ip": None,
    "Forwarded": f"host={HOST};",
}


def upward(name, sent, seen, host=HOST, **more):
    return Case(name, request("GET /origin", *sent, host=host), Seen(headers=seen), **more)


def downward(name, sent, got, **more):
    answer = response("200 OK", *sent, body=b"ok")
    return Case(name, request("GET /origin"), Seen(), Got(200, b"ok", got), answer, **more)


CASES = [
    upward("nothing is invented", [], {"User-Agent": None, "Accept-Encoding": None}),
    upward("no body is invented", [], {"Content-Length": None, "Transfer-Encoding": None}),
    upward("forwarding", [], UNCLAIMED),
    upward("client's host", [], {"Host": "One.test:81"}, host="One.test:81"),
    upward("IPv6 host", [], {"Forwarded": 'host="[::1]:81";'}, host="[::1]:81"),
    upward("http", [], {"X-Forwarded-Proto": "http"}, over=["http1", "h2c"]),
    upward("https", [], {"X-Forwarded-Proto": "https"}, over=["http1-tls", "h2"]),
    upward("authorization", ["Authorization: Bearer mine"], {"Authorization": "Bearer mine"}),
    upward("repeats keep their order", ["X-A: 2", "X-B: 0", "X-A: 1"], {"X-A": "2, 1"}),
    upward("empty value", ["X-A:"], {"X-A": ""}),
    upward("bytes past ASCII", ["X-A: caf\xe9"], {"X-A": "caf\xe9"}),
    upward("long value", ["X-A: " + "a" * 20000], {"X-A": "a" * 20000}),
    upward("cookies", ["Cookie: a=1", "Cookie: b=2"], {"Cookie": ["a=1; b=2"]}, over=["h2c", "h2"]),
    upward("claims are replaced", CLAIMS, UNCLAIMED),
    upward("forgeries are replaced", FORGERIES, UNFORGED),
    upward("nginx's are dropped", [f"{name}: forged" for name in NGINXS], dict.fromkeys(NGINXS)),
    upward("other underscores pass", ["My_Header: 1"], {"My_Header": "1"}),
    upward(
        "hop-by-hop",
        ["Connection: x-hop", "X-Hop: 1", "Keep-Alive: 5", "TE: gzip", "Proxy-Authorization: x"],
        dict.fromkeys(["X-Hop", "Keep-Alive", "TE", "Proxy-Authorization", "Connection"]),
        over=HTTP1,
    ),
    upward(
        "Connection cannot remove the router's own",
        ["Connection: X-Forwarded-For, X-Fission-Full-Url, Host"],
        {"X-Forwarded-For": "127.0.0.1", "X-Fission-Full-Url": "/origin", "Host": HOST},
        over=HTTP1,
    ),
    upward("Upgrade without Connection", ["Upgrade: websocket"], {"Upgrade": None}, over=HTTP1),
    upward(
        "h2c upgrade is declined",
        ["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"],
        {"Upgrade": None, "HTTP2-Settings": None},
        over=HTTP1,
    ),
    upward("own id", [f"{ID}: mine-1"], {ID: "mine-1"}, got=Got(headers={ID: "mine-1"})),
    upward("longest id", [f"{ID}: {'a' * 192}"], {ID: "a" * 192}),
    upward("too long an id", [f"{ID}: {'a' * 193}"], {ID: UUID}, got=Got(headers={ID: UUID})),
    upward("id with a space", [f"{ID}: a b"], {ID: UUID}),
    upward("empty id", [f"{ID}:"], {ID: UUID}),
    downward("added", [], {"X-Content-Type-Options": "nosniff", "Vary": "Origin", "Date": DATE}),
    downward("own Date", [f"Date: {LONG_AGO}"], {"Date": [LONG_AGO]}),
    downward("own Date that is none", ["Date: yesterday"], {"Date": ["yesterday"]}),
    downward("not invented", [], {"Content-Type": None, "Server": None, "Content-Length": "2"}),
    downward("own nosniff", ["X-Content-Type-Options: x"], {"X-Content-Type-Options": "x"}),
    downward("own Vary", ["Vary: Accept"], {"Vary": "Accept, Origin"}),
    downward("own Vary by origin", ["Vary: origin"], {"Vary": "origin"}),
    downward("Set-Cookie", ["Set-Cookie: a=1", "Set-Cookie: b=2"], {"Set-Cookie": ["a=1", "b=2"]}),
    downward("function's id", [f"{ID}: other"], {ID: UUID}),
    downward("route miss", ["X-Fission-Route-Miss: 1"], {"X-Fission-Route-Miss": None}),
    downward("long response value", ["X-A: " + "a" * 20000], {"X-A": "a" * 20000}),
    downward(
        "response hop-by-hop",
        ["Connection: x-hop", "X-Hop: 1", "Keep-Alive: timeout=5", "Proxy-Authenticate: x"],
        dict.fromkeys(["X-Hop", "Keep-Alive", "Proxy-Authenticate"]),
        to=["http1"],
    ),
]


@each_pair(CASES, ALL_PAIRS)
def test_headers(paired, case, protocol):
    run(paired, case, protocol)


UNDATED = [
    Case("function's response", request("GET /origin"), Seen()),
    Case("probe", request("GET /router-healthz")),
    Case("no route", request("GET /nothing"), got=NOT_FOUND),
    Case("refusal", request("GET /origin", "Expect: more"), got=Got(417, closed=True)),
    Case("failure", request("POST /origin"), Seen(), BROKEN, b"", then_close=True),
]


@each_pair(UNDATED)
def test_any_other_response_gets_the_routers_date_once(paired, case, protocol):
    began = time.time()
    [date] = run(paired, case, protocol).values("Date")
    assert DATE.fullmatch(date)
    # It is in whole seconds, and may come from a clock that is read once a second.
    assert began - 2 <= parsedate_to_datetime(date).timestamp() <= time.time()


def test_each_request_gets_a_new_id_that_both_sides_see(site):
    client = site.connect()
    with site.origin.serving() as seen:
        ids = [client.ask(request("GET /origin")).header(ID) for _ in range(20)]
    assert [message.header(ID) for message in seen] == ids
    assert len(set(filter(UUID.fullmatch, ids))) == 20


def test_the_function_is_identified_in_fissions_spelling(site):
    site.route("origin", relativeurl="/spelling/{userId}/{user_name}")
    metadata = json.loads(site.server.cli("fn", "getmeta", "--name", "origin", "-o", "json"))
    site.connect().send(request("GET /spelling/7/ada", "x-ODD-case: 1"))
    headers = dict(site.origin.take().answer().headers)
    assert headers["X-Fission-Params-Userid"] == "7"
    assert headers["X-Fission-Params-User_name"] == "ada"
    assert headers["X-Fission-Function-Uid"] == metadata["metadata"]["uid"]
    assert headers["X-Fission-Function-Resourceversion"].isdigit()
    assert headers["x-ODD-case"] == "1"


@pytest.fixture(scope="module")
def trusting(launch):
    return launch("--trusted-proxy", "127.0.0.2/31")


BELIEVED = {
    "X-Forwarded-For": "192.0.2.1, 192.0.2.2, 127.0.0.3",
    "X-Forwarded-Host": "claimed.test",
    "X-Forwarded-Proto": "claimed",
    "X-Forwarded-Port": "1",
    "X-Real-Ip": "192.0.2.2",
    "Forwarded": "for=192.0.2.1",
}
FROM_A_PROXY = [
    upward("claims are believed", CLAIMS, BELIEVED),
    upward("a client that is named once", ["X-Real-Ip: 192.0.2.1"], {"X-Real-Ip": "192.0.2.1"}),
    upward("no claims", [], UNCLAIMED | {"X-Forwarded-For": "127.0.0.3"}),
    upward("forgeries are still replaced", FORGERIES, UNFORGED),
]


@each(FROM_A_PROXY, ["http1", "h2c"])
def test_trusted_proxy(trusting, case, protocol):
    run(trusting, case, protocol, source="127.0.0.3")


@each([upward("claims are replaced", CLAIMS, UNCLAIMED)], ["http1", "h2c"])
def test_peer_outside_the_trusted_network(trusting, case, protocol):
    run(trusting, case, protocol)
