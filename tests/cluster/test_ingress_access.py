"""The annotations of ingress-nginx that say who may come in, and how often."""

import base64
import hashlib
import ssl
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.cluster.edge import Edge, Visitor, new_name
from tests.cluster.networking import basic, ingress, path, rule, secret
from tests.harness.certificates import Authority
from tests.protocol.tools import tool

ELSEWHERE = "192.0.2.0/24"
# What the authentication service answers, by the client's header X-Key.
VERDICTS = {
    "good": (200, {"X-User": "ada", "X-Private": "no", "Set-Cookie": "session=fresh"}),
    "anonymous": (200, {}),
    "banned": (403, {}),
    "broken": (502, {}),
    None: (401, {"WWW-Authenticate": 'Bearer realm="sso"'}),
}


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    yield from Edge.open(release, tmp_path_factory)


@pytest.fixture(scope="module")
def sso(edge):
    """An authentication service, with its `url`."""
    service = edge.backend("sso", decide=lambda facts: VERDICTS[facts["headers"].get("x-key")])
    service.url = f"http://{edge.address}:{service.port}"
    return service


@pytest.mark.parametrize("name", ["whitelist-source-range", "allowlist-source-range"])
def test_only_the_listed_sources_come_in_whatever_a_client_claims(edge, name):
    assert edge.reached(edge.expose({name: f"{ELSEWHERE}, {edge.address}"})) == "a"
    closed, claim = edge.expose({name: ELSEWHERE}), "192.0.2.1"
    for headers in ({}, {"X-Forwarded-For": claim, "X-Real-IP": claim}):
        assert edge.ask(closed, headers=headers).refusal == (403, "source_denied")


def test_denylist_source_range_goes_before_what_is_allowed(edge):
    nginx = {"whitelist-source-range": "0.0.0.0/0", "denylist-source-range": f"{edge.address}/32"}
    assert edge.reached(edge.expose(nginx)) == 403
    assert edge.reached(edge.expose({"denylist-source-range": ELSEWHERE})) == "a"


def test_a_load_balancer_names_the_client_by_the_proxy_protocol(edge):
    host = edge.expose({"whitelist-source-range": ELSEWHERE})
    router = edge.own_router("--proxy-protocol-from=127.0.0.1/32")

    def ask_as(client):
        with closing(Visitor(router, host)) as visitor:
            visitor.sock.sendall(f"PROXY TCP4 {client} 127.0.0.1 40000 80\r\n".encode())
            return visitor.ask()

    assert ask_as("192.0.2.7").facts["headers"]["x-real-ip"] == "192.0.2.7"
    assert (ask_as("198.51.100.7").status, edge.reached(host, router=router)) == (403, 403)


def admitted(edge, host, most=300):
    """How many requests pass before one is refused for its rate, and that one's answer."""
    with closing(Visitor(edge, host)) as visitor:
        for count in range(most):
            if (answer := visitor.ask()).status != 200:
                assert answer.refusal == (429, "rate_limited")
                return count, answer
    return most, None


def test_limit_rps_allows_a_burst_of_five_seconds_and_then_its_rate(edge):
    host = edge.expose({"limit-rps": 2})
    count, refusal = admitted(edge, host)
    assert count > 10
    assert int(refusal.headers["Retry-After"]) >= 1
    edge.await_reached("a", host)


def test_limit_rpm_with_limit_burst_multiplier_is_for_each_router(edge):
    host = edge.expose({"limit-rpm": 1, "limit-burst-multiplier": 3})
    assert admitted(edge, host)[0] == 4
    assert edge.reached(host, router=edge.routers[1]) == "a"


@pytest.mark.parametrize("name", ["limit-whitelist", "limit-allowlist"])
def test_some_sources_have_no_limit(edge, name):
    assert admitted(edge, edge.expose({"limit-rpm": 1, name: edge.address}), 20)[0] == 20


def hashed(scheme, password):
    return tool("openssl", "passwd", scheme, password).strip()


def test_basic_authentication_follows_its_secret_and_is_shut_without_it(edge):
    host = edge.expose({"auth-type": "basic", "auth-secret": "users", "auth-realm": "Staff only"})
    assert edge.ask(host, headers=basic("apr", "pw")).refusal == (503, "auth_secret_unusable")

    users = {"apr": hashed("-apr1", "pw"), "five": hashed("-5", "pw"), "six": hashed("-6", "pw")}
    users["sha"] = "{SHA}" + base64.b64encode(hashlib.sha1(b"pw").digest()).decode()
    lines = "".join(f"{user}:{sum_}\n" for user, sum_ in users.items())
    edge.objects.create("secrets", secret("users", {"auth": lines}))
    edge.sync()
    for user in users:
        assert "authorization" not in edge.ask(host, headers=basic(user, "pw")).facts["headers"]
    for headers in ({}, basic("apr", "wrong"), basic("nobody", "pw"), {"Authorization": "Basic !"}):
        answer = edge.ask(host, headers=headers)
        assert (answer.status, answer.headers["WWW-Authenticate"]) == (
            401,
            'Basic realm="Staff only"',
        )

    edge.objects.patch("secrets", "users", secret("users", {"auth": f"apr:{hashed('-1', 'new')}"}))
    edge.await_reached(401, host, headers=basic("apr", "pw"))
    assert edge.ask(host, "/", "POST", basic("apr", "new"), b"body").facts["length"] == 4
    edge.objects.delete("secrets", "users")
    edge.await_reached(503, host, headers=basic("apr", "new"))


def test_auth_secret_type_auth_map_has_a_key_for_each_user(edge):
    edge.objects.create("secrets", secret("map", {"ada": hashed("-apr1", "lace")}))
    named = f"{edge.namespace}/map"
    host = edge.expose({"auth-type": "basic", "auth-secret": named, "auth-secret-type": "auth-map"})
    assert [edge.reached(host, headers=basic("ada", word)) for word in ("lace", "x")] == ["a", 401]


def test_no_spelling_of_a_path_gets_round_its_authentication(edge):
    host = edge.expose()
    edge.objects.create("secrets", secret("admins", {"auth": "ada:{PLAIN}lace"}))
    nginx = {"auth-type": "basic", "auth-secret": "admins"}
    edge.publish(ingress(new_name(), rule(host, path("/admin", "b")), nginx=nginx))
    targets = ["/admin", "//admin", "/x/../admin/", "/%61dmin", "/x/%2e%2e/admin", "/admin%2Fx"]
    assert {target: edge.reached(host, target) for target in targets} == dict.fromkeys(targets, 401)


def test_auth_url_decides_and_only_a_request_that_it_allows_arrives(edge, sso):
    edge.serve("private")
    host = edge.expose({"auth-url": f"{sso.url}/check?host=$host"}, path("/", "private"))
    refused = {key: edge.reached(host, headers={"X-Key": key}) for key in ("banned", "broken")}
    assert refused == {"banned": 403, "broken": 500}
    answer = edge.ask(host)
    assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, 'Bearer realm="sso"')
    assert edge.backends["private"].seen == []

    answer = edge.ask(host, "/a?b=c", "POST", {"X-Key": "good", "X-Original-URL": "/x"}, b"body")
    assert (answer.facts["length"], answer.headers["Set-Cookie"]) == (4, "session=fresh")
    asked = sso.seen[-1]
    assert (asked["method"], asked["target"], asked["length"]) == ("GET", f"/check?host={host}", 0)
    told = [asked["headers"][f"x-original-{name}"] for name in ("url", "method")]
    assert told == [f"http://{host}/a?b=c", "POST"]


def test_auth_response_headers_come_from_the_service_alone_which_is_asked_by_auth_method(edge, sso):
    nginx = {"auth-url": sso.url, "auth-response-headers": "X-User", "auth-method": "POST"}
    host = edge.expose(nginx)
    for key, user in (("good", "ada"), ("anonymous", None)):
        headers = edge.ask(host, headers={"X-Key": key, "X-User": "root"}).facts["headers"]
        assert (headers.get("x-user"), headers.get("x-private")) == (user, None)
    assert sso.seen[-1]["method"] == "POST"


def test_an_https_auth_url_is_believed_only_if_its_authority_is_given(edge, tmp_path):
    authority, context = Authority(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    identity = authority.issue(edge.address)
    context.load_cert_chain(identity.certificate, identity.key)
    service = edge.backend("private-sso", tls=context)
    host = edge.expose({"auth-url": f"https://{edge.address}:{service.port}/check"})
    assert (edge.ask(host).refusal, service.seen) == ((500, "auth_service_failed"), [])
    assert edge.reached(host, router=edge.own_router(f"--auth-ca={authority.certificate}")) == "a"


def test_auth_signin_is_where_a_stranger_is_sent_with_the_way_back(edge, sso):
    host = edge.expose({"auth-url": sso.url, "auth-signin": "https://$host/start"})
    answer = edge.ask(host, "/a?b=c&d")
    place = urlsplit(answer.headers["Location"])
    assert (answer.status, place.netloc, place.path) == (302, host, "/start")
    assert parse_qs(place.query) == {"rd": [f"http://{host}/a?b=c&d"]}
    assert edge.reached(host, headers={"X-Key": "banned"}) == 403


def test_a_preflight_needs_no_credentials_and_a_script_can_read_the_refusal(edge, sso):
    host, origin = edge.expose({"auth-url": sso.url, "enable-cors": "true"}), {"Origin": "http://a"}
    preflight = origin | {"Access-Control-Request-Method": "PUT"}
    assert edge.reached(host, method="OPTIONS", headers=preflight) == 204
    answer = edge.ask(host, headers=origin)
    assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (401, "*")
