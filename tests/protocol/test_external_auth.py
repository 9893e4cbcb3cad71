"""A route that asks an authentication service about each request."""

import contextlib
import socket
import ssl
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.harness.certificates import Authority
from tests.harness.servers import Server, wait_until
from tests.protocol.guards import DENIED, NO_VERDICT, AuthService, basic, passes, stops
from tests.protocol.site import PROTOCOLS
from tests.protocol.table import Case, Got, Seen, check_headers, run
from tests.protocol.wire import HOST, request, response

LARGE = bytes(range(256)) * 1024
UNKNOWN = response(
    "401 Unauthorized", "WWW-Authenticate: Negotiate", "Set-Cookie: state=1", body=b"private"
)


@pytest.fixture
def service():
    with contextlib.closing(AuthService()) as service:
        yield service


@pytest.fixture
def asking(site, service):
    """Makes a route that asks the service at this path."""

    def make(at="/check", **settings):
        settings = {f"auth-{key.replace('_', '-')}": value for key, value in settings.items()}
        return site.guarded({"auth-url": service.url + at} | settings)

    return make


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_service_gets_the_head_and_the_function_the_body_too(site, service, asking, protocol):
    target = f"{asking()}/page?q=1"
    own = {"Authorization": "Bearer mine", "Cookie": "session=1"}
    claims = ["X-Original-URL: /open", "X_Original_Method: GET", "X-Real-IP: 192.0.2.1"]
    sent = request(f"POST {target}", *map(": ".join, own.items()), *claims, body=LARGE)
    run(site, Case("", sent, Seen("POST /page?q=1", own, LARGE)), protocol)
    [question] = service.asked
    assert (question.line, question.body) == ("GET /check HTTP/1.1", b"")
    scheme = "https" if protocol in ("http1-tls", "h2") else "http"
    told = {
        "Host": urlsplit(service.url).netloc,
        "X-Original-URL": f"{scheme}://{HOST}{target}",
        "X-Original-URI": target,
        "X-Original-Method": "POST",
        "X_Original_Method": None,
        "X-Forwarded-Host": HOST,
        "X-Forwarded-Proto": scheme,
        "X-Forwarded-For": "127.0.0.1",
        "X-Real-IP": "127.0.0.1",
    }
    check_headers(question, own | told)


def test_the_method_and_the_urls_variables(site, service, asking):
    path = asking("/check/$scheme?to=$escaped_request_uri", method="POST")
    run(site, Case("", request(f"GET {path}?a=1&to=%2F"), Seen("GET /?a=1&to=%2F")))
    [question] = service.asked
    asked = urlsplit(question.target)
    assert (question.method, asked.path) == ("POST", "/check/http")
    assert parse_qs(asked.query) == {"to": [f"{path}?a=1&to=%2F"]}


@pytest.mark.parametrize("dots", ["..", "%2e%2E"])
def test_a_clients_path_cannot_lead_out_of_the_services(site, service, asking, dots):
    path = asking("/check$request_uri")
    with site.origin.serving():
        site.connect().ask(request(f"GET {path}/{dots}/{dots}/open"))
    assert [question.target for question in service.asked] == ["/check/open"]


VERDICTS = {
    "401": (
        UNKNOWN,
        Got(401, b"unauthorized\n", {"WWW-Authenticate": "Negotiate", "Set-Cookie": "state=1"}),
    ),
    "403": (
        response("403 Forbidden", "X-Why: private", body=b"private"),
        Got(403, b"forbidden\n", {"X-Why": None}),
    ),
    "redirect": (response("302 Found", "Location: /open", body=b""), NO_VERDICT),
    "404": (response("404 Not Found", body=b""), NO_VERDICT),
    "503": (response("503 Service Unavailable", body=b""), NO_VERDICT),
    "hang-up": (b"", NO_VERDICT),
    "not HTTP": (b"nonsense\r\n\r\n", NO_VERDICT),
}


@pytest.mark.parametrize("protocol", ["http1", "h2"])
@pytest.mark.parametrize(("answer", "got"), VERDICTS.values(), ids=VERDICTS)
def test_anything_but_a_success_keeps_the_client_out(site, service, asking, answer, got, protocol):
    service.answer = answer
    stops(site, request(f"GET {asking()}"), got, protocol)
    assert len(service.asked) == 1


def test_a_service_that_is_down_keeps_everyone_out(site):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        path = site.guarded({"auth-url": f"http://127.0.0.1:{silent.getsockname()[1]}/"})
        stops(site, request(f"GET {path}"), NO_VERDICT)


def test_an_https_service_needs_a_certificate_for_its_name_from_a_given_authority(
    site, launch, tmp_path
):
    first, second, stranger = (Authority(tmp_path) for _ in range(3))
    bundle = tmp_path / "authorities.pem"
    bundle.write_text(first.certificate.read_text() + second.certificate.read_text())
    trusting = launch("--auth-ca", str(bundle))
    for where, identity, is_believed in [
        (trusting, second.issue("127.0.0.1"), True),
        (trusting, second.issue("other.test"), False),
        (trusting, stranger.issue("127.0.0.1"), False),
        (site, second.issue("127.0.0.1"), False),
    ]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity.certificate, identity.key)
        with contextlib.closing(AuthService(context)) as service:
            sent = request(f"GET {where.guarded({'auth-url': service.url})}")
            if is_believed:
                passes(where, sent)
            else:
                stops(where, sent, NO_VERDICT)
            assert len(service.asked) == int(is_believed)


@pytest.mark.parametrize("content", [None, "no certificate"], ids=["missing", "not PEM"])
def test_a_file_of_authorities_that_is_of_no_use_stops_the_start(tmp_path, content):
    file = tmp_path / "authorities.pem"
    if content:
        file.write_text(content)
    with pytest.raises(RuntimeError, match=r"Error: .*authorities\.pem"):
        Server(tmp_path, "--auth-ca", str(file)).stop()


def test_no_verdict_is_remembered(site, service, asking):
    sent, client = request(f"GET {asking()}", "Cookie: session=1"), site.connect()
    verdicts = [
        (response("204 No Content"), 200),
        (UNKNOWN, 401),
        (response("202 Accepted", body=LARGE), 200),
        (UNKNOWN, 401),
    ]
    with site.origin.serving():
        for service.answer, status in verdicts:
            assert client.ask(sent).status == status


def test_the_body_of_a_refused_request_is_never_taken_for_a_request(site, service, asking):
    service.answer = UNKNOWN
    stops(site, request(f"POST {asking()}", body=request("GET /origin")), Got(401, closed=None))


SIGN_INS = {
    "URL": ("https://login.test/start", "https://login.test/start", {}),
    "with a query": ("https://login.test/?app=1", "https://login.test/", {"app": ["1"]}),
    "path": ("/oauth2/start", "/oauth2/start", {}),
    "host": ("$scheme://$host/in", f"http://{HOST}/in", {}),
}


@pytest.mark.parametrize(("signin", "page", "query"), SIGN_INS.values(), ids=SIGN_INS)
def test_an_unknown_client_is_sent_to_sign_in(site, service, asking, signin, page, query):
    service.answer = UNKNOWN
    target = f"{asking(signin=signin)}/a%20b?c=d&e=f"
    redirect = Got(302, headers={"Set-Cookie": "state=1"})
    location = run(site, Case("", request(f"GET {target}"), got=redirect)).header("Location")
    where, _, given = location.partition("?")
    assert (where, parse_qs(given)) == (page, query | {"rd": [f"http://{HOST}{target}"]})


def test_a_sign_in_page_may_name_the_way_back_and_is_not_for_the_forbidden(site, service, asking):
    path = asking(signin="/in?rd=$escaped_request_uri")
    service.answer = UNKNOWN
    location = run(site, Case("", request(f"GET {path}"), got=Got(302))).header("Location")
    assert parse_qs(urlsplit(location).query) == {"rd": [path]}
    service.answer = response("403 Forbidden", body=b"")
    stops(site, request(f"GET {path}"), Got(403, headers={"Location": None}))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_only_the_service_can_set_the_listed_headers(site, service, asking, protocol):
    path = asking(response_headers="X-User, x-groups,X-Admin")
    vouched = ["X-User: ada", "X-Groups: a", "X-Groups: b", "X-Unlisted: 1", "Set-Cookie: fresh=1"]
    service.answer = response("200 OK", *vouched, body=b"")
    sent = request(f"GET {path}", "x-user: eve", "X-Admin: yes", "X_Admin: yes")
    absent = dict.fromkeys(["X-Admin", "X_Admin", "X-Unlisted", "Set-Cookie"])
    seen = Seen(headers={"X-User": ["ada"], "X-Groups": ["a", "b"]} | absent)
    answer = response("200 OK", "Set-Cookie: own=1", body=b"ok")
    message = run(site, Case("", sent, seen, Got(headers={"X-User": None}), answer), protocol)
    assert sorted(message.values("Set-Cookie")) == ["fresh=1", "own=1"]


def test_a_client_cannot_have_a_listed_header_dropped_on_the_way(site, service, asking):
    service.answer = response("200 OK", "X-User: ada", body=b"")
    sent = request(f"GET {asking(response_headers='X-User')}", "Connection: X-User")
    run(site, Case("", sent, Seen(headers={"X-User": "ada"})))


def test_what_was_vouched_for_is_gone_by_the_next_request(site, service, asking):
    path, client = asking(response_headers="X-User"), site.connect()
    service.answer = response("200 OK", "X-User: ada", "Set-Cookie: fresh=1", body=b"")
    with site.origin.serving() as seen:
        answers = [client.ask(request(f"GET {target}")) for target in (path, "/origin")]
    assert [message.header("X-User") for message in seen] == ["ada", None]
    assert [answer.header("Set-Cookie") for answer in answers] == ["fresh=1", None]


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_others_are_served_while_the_service_thinks(site, service, asking, background, protocol):
    sent, clients = request(f"GET {asking()}"), [site.connect(protocol) for _ in range(3)]
    service.willing.clear()
    waiting = [background.submit(client.ask, sent) for client in clients]
    wait_until(lambda: len(service.asked) == 3, "the questions")
    passes(site, request("GET /origin"))
    with site.origin.serving():
        service.willing.set()
        assert [answer.result().status for answer in waiting] == [200] * 3


def test_a_verdict_does_not_open_a_route_that_was_closed_meanwhile(site, service):
    name = site.route("origin", settings={"auth-url": service.url}, relativeurl="/meanwhile")
    client = site.connect()
    service.willing.clear()
    client.send(request("GET /meanwhile"))
    wait_until(lambda: service.asked, "the question")
    site.server.cli("route", "update", "--name", name, "--deny-source-range", "127.0.0.1")
    site.guarded({})  # Changes go live in their order.
    service.willing.set()
    assert client.response().status == 403


def test_a_request_that_waits_for_a_verdict_counts_once_against_the_rate(site, service):
    path = site.guarded({"auth-url": service.url, "limit-rps": "1", "limit-burst": "0"})
    passes(site, request(f"GET {path}"))


def test_the_service_is_asked_only_about_those_who_pass_the_other_guards(site, service):
    site.secret("before", {"auth": "ada:{PLAIN}word"})
    others = {"basic-auth-secret": "before", "allow-source-range": "127.0.0.1"}
    line = f"GET {site.guarded({'auth-url': service.url} | others)}"
    site.await_status(401, request(line, basic("ada", "wrong")))
    stops(site, request(line, basic("ada", "word")), DENIED, source="127.0.0.2")
    assert service.asked == []
    passes(site, request(line, basic("ada", "word")))
    service.answer = UNKNOWN
    stops(site, request(line, basic("ada", "word")), Got(401))
