"""What a Service is told of its client, and what the router adds to the response."""

from urllib.parse import urlsplit

import pytest

from tests.cluster.edge import Edge
from tests.cluster.networking import ingress, path, rule, tls
from tests.protocol.tools import tool

HSTS = "Strict-Transport-Security"
USUAL_HSTS = "max-age=31536000; includeSubDomains"
OWN_HEADERS = {HSTS: "max-age=1", "Server": "own/1"}
FORGED = dict.fromkeys(
    [
        *("X-Real-IP", "X-Scheme", "X-Forwarded-Scheme", "Proxy"),
        *("X-Original-Forwarded-For", "X-Original-Forwarded-Host", "X_Real_IP", "Remote_User"),
    ],
    "forged",
)


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    yield from Edge.open(release, tmp_path_factory)


@pytest.fixture(scope="module")
def routers(edge):
    """Routers with other settings."""
    return {
        "trusting": edge.own_router("--trusted-proxy=127.0.0.1/32", "--hsts=max-age=60"),
        "without HSTS": edge.own_router("--hsts="),
    }


@pytest.fixture(scope="module")
def sso(edge):
    return edge.backend("sso")


@pytest.fixture(scope="module")
def host(edge, sso):
    """It is under `tls`, and also serves plain requests. `/asking` has authentication."""
    host, nginx = edge.host(), {"ssl-redirect": "false", "proxy-body-size": "1k"}
    edge.certify("site", host)
    edge.serve("opinionated", decide=lambda _: (200, OWN_HEADERS))
    paths = path("/plain"), path("/own", "opinionated"), path("/down", "absent")
    asking = {"ssl-redirect": "false", "auth-url": f"http://{edge.address}:{sso.port}"}
    closed = {"whitelist-source-range": "192.0.2.0/24"}
    edge.publish(
        ingress("site", rule(host, *paths), nginx=nginx, tls=tls("site", host)),
        ingress("asking", rule(host, path("/asking")), nginx=asking),
        ingress("closed", rule(host, path("/closed")), nginx=closed),
    )
    return host


def told(headers):
    """Those that a client would like to forge."""
    return {name: headers[name.lower()] for name in FORGED if name.lower() in headers}


def assert_unforged(headers):
    assert "forged" not in headers.values()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_service_gets_the_scheme_and_the_client_from_the_router_alone(edge, host, sso, scheme):
    expected = {"X-Real-IP": edge.address, "X-Scheme": scheme, "X-Forwarded-Scheme": scheme}
    for target in ("/plain", "/asking"):
        for sent in ({}, FORGED, FORGED | {"X-Forwarded-For": "192.0.2.1"}):
            answer = edge.ask(host, target, headers=sent, secure=scheme == "https")
            assert told(answer.facts["headers"]) == expected
    assert_unforged(sso.seen[-1]["headers"])
    assert sso.seen[-1]["headers"]["x-real-ip"] == edge.address


def test_behind_a_trusted_proxy_they_are_those_of_the_resolved_client(edge, host, sso, routers):
    def heard(target, sent):
        answer = edge.ask(host, target, headers=FORGED | sent, router=routers["trusting"])
        return told(answer.facts["headers"])

    # The proxy has appended its peer to what that one claimed.
    forwarded = {"X-Forwarded-For": "198.51.100.1, 192.0.2.7", "X-Forwarded-Proto": "https"}
    for target in ("/plain", "/asking"):
        assert heard(target, forwarded) == {
            **dict.fromkeys(["X-Real-IP", "X-Original-Forwarded-For"], "192.0.2.7"),
            **dict.fromkeys(["X-Scheme", "X-Forwarded-Scheme"], "https"),
        }
    assert_unforged(sso.seen[-1]["headers"])
    assert sso.seen[-1]["headers"]["x-real-ip"] == "192.0.2.7"
    assert edge.backends["a"].seen[-1]["headers"]["x-forwarded-for"] == "192.0.2.7, 127.0.0.1"
    assert heard("/plain", {}) == {
        "X-Real-IP": "127.0.0.1",
        **dict.fromkeys(["X-Scheme", "X-Forwarded-Scheme"], "http"),
    }


@pytest.mark.parametrize(
    ("target", "body", "status"),
    [
        ("/plain", None, 200),
        ("/own", None, 200),
        ("/asking", None, 200),
        ("/closed", None, 403),
        ("/nowhere", None, 404),
        ("/plain", bytes(1025), 413),
        ("/down", None, 503),
    ],
    ids=["plain", "its own", "authenticated", "403", "404", "413", "503"],
)
def test_every_https_response_of_a_host_under_tls_has_hsts_once(edge, host, target, body, status):
    answer = edge.ask(host, target, "POST" if body else "GET", body=body, secure=True)
    assert (answer.status, answer.headers.get_all(HSTS)) == (status, [USUAL_HSTS])


def test_http2_gets_hsts_and_a_server_too(edge, host, tmp_path):
    port = edge.routers[0].port("tls")
    address = urlsplit(edge.routers[0].addresses["tls"]).hostname
    words = ["-qsSk", "--http2", "--resolve", f"{host}:{port}:{address}", "-o", tmp_path / "body"]
    head = tool("curl", *words, "-D", "-", f"https://{host}:{port}/plain").splitlines()
    assert head[0].startswith("HTTP/2 200")
    assert {f"{HSTS.lower()}: {USUAL_HSTS}", "server: fissile"} <= set(head)


def test_plain_responses_and_other_hosts_get_no_hsts(edge, host):
    for answer in (edge.ask(host, "/plain"), edge.ask(edge.expose(), secure=True)):
        assert (answer.status, answer.headers[HSTS]) == (200, None)


def test_the_install_changes_hsts_or_leaves_it_to_the_back_end(edge, host, routers):
    def given(router):
        answers = (edge.ask(host, to, router=router, secure=True) for to in ("/plain", "/own"))
        return [answer.headers.get_all(HSTS) for answer in answers]

    assert given(routers["trusting"]) == [["max-age=60"], ["max-age=60"]]
    assert given(routers["without HSTS"]) == [None, [OWN_HEADERS[HSTS]]]


def test_a_response_without_a_server_gets_one(edge, host):
    answers = (edge.ask(host, target) for target in ("/plain", "/own"))
    assert [answer.headers.get_all("Server") for answer in answers] == [["fissile"], ["own/1"]]
