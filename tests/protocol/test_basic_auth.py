"""A route's basic authentication, against an htpasswd file in a secret."""

import base64
import hashlib
import json
import uuid

import pytest

from tests.protocol.guards import NO_SECRET, basic, passes, stops
from tests.protocol.site import PROTOCOLS
from tests.protocol.table import Case, Got, Seen, each, run
from tests.protocol.tools import tool
from tests.protocol.wire import CHUNKED, chunks, request

PASSWORD = "open sesame"
# By libxcrypt. The three prefixes differ only for passwords that are very long or not ASCII.
BCRYPT = "$04$EXnwI0i7dpcJsWoc2Gm9E.tPaXnp.XSJDMYQ1mqTpSEUE9v4nRkTi"
CHALLENGE = Got(401, headers={"WWW-Authenticate": 'Basic realm="Staff only"'})
ADA = basic("ada", PASSWORD)
LARGE = bytes(range(256)) * 1024


def openssl(scheme, password=PASSWORD, *flags):
    return tool("openssl", "passwd", scheme, *flags, password).strip()


def sha1(password):
    return "{SHA}" + base64.b64encode(hashlib.sha1(password.encode()).digest()).decode()


def protected(site, file, **spec):
    """A route, and the name of its secret. Without a `file` there is no such secret."""
    name = f"s{uuid.uuid4().hex}"
    if file is not None:
        site.secret(name, {"auth": file})
    path = site.guarded({"basic-auth-secret": name, "basic-auth-realm": "Staff only"}, **spec)
    return path, name


def check_only(site, path, user, password):
    site.await_status(200, request(f"GET {path}", basic(user, password)))
    for wrong in (password + "!", password[:-1], ""):
        stops(site, request(f"GET {path}", basic(user, wrong)), CHALLENGE)


HASHES = {
    "bcrypt 2a": lambda: f"$2a{BCRYPT}",
    "bcrypt 2b": lambda: f"$2b{BCRYPT}",
    "bcrypt 2y": lambda: f"$2y{BCRYPT}",
    "apr1": lambda: openssl("-apr1"),
    "MD5": lambda: openssl("-1"),
    "SHA-256": lambda: openssl("-5"),
    "SHA-512": lambda: openssl("-6"),
    "with rounds": lambda: openssl("-6", PASSWORD, "-salt", "rounds=1000$pepper"),
    "short salt": lambda: openssl("-5", PASSWORD, "-salt", "abcde"),
    "SHA-1": lambda: sha1(PASSWORD),
    "plain": lambda: "{PLAIN}" + PASSWORD,
}


@pytest.mark.parametrize("hashed", HASHES.values(), ids=HASHES)
def test_each_kind_of_hash(site, hashed):
    path, _ = protected(site, f"ada:{(stored := hashed())}\n")
    check_only(site, path, "ada", PASSWORD)
    stops(site, request(f"GET {path}", basic("ada", stored)), CHALLENGE)


@pytest.mark.parametrize("password", ["xy", "a:b:c", "Grüße", "sixteen letters!", "long " * 20])
def test_passwords_of_any_shape(site, password):
    path, _ = protected(site, f"zoë:{openssl('-apr1', password)}")
    check_only(site, path, "zoë", password)


def test_a_file_from_windows_with_comments_and_lines_of_no_use(site):
    hashed = sha1(PASSWORD)
    lines = [f"ada:{hashed}", "", f"#gone:{hashed}", "nonsense", "bare:word", "empty:"]
    lines += ["broken:$2y$99$", "cut:$apr1$", "short:$6$", f"bob:{sha1('his own')}:a comment"]
    path, _ = protected(site, "\ufeff" + "\r\n".join(lines) + "\r\n")
    check_only(site, path, "ada", PASSWORD)
    check_only(site, path, "bob", "his own")
    refused = [(user, PASSWORD) for user in ("gone", "#gone", "bob", "broken", "cut", "short")]
    for user, password in [*refused, ("bare", "word"), ("empty", ""), ("nonsense", "")]:
        stops(site, request(f"GET {path}", basic(user, password)), CHALLENGE)


@pytest.fixture(scope="module")
def staff(site):
    site.secret("staff", {"auth": f"ada:$2y{BCRYPT}"})
    settings = {"basic-auth-secret": "staff", "basic-auth-realm": "Staff only"}
    cors = {"allowOrigins": ["https://app.test"]}
    site.route("origin", settings=settings, prefix="/staff", corsConfig=cors)
    site.await_status(401, request("GET /staff"))
    return site


def refused(name, *headers):
    return Case(name, request("GET /staff", *headers), got=CHALLENGE)


CASES = [
    Case("the password stays", request("GET /staff", ADA), Seen(headers={"Authorization": None})),
    Case("scheme in other letters", request("GET /staff", ADA.replace("Basic", "bASIC")), Seen()),
    refused("no credentials"),
    refused("unknown user", basic("eve", PASSWORD)),
    refused("user in other letters", basic("Ada", PASSWORD)),
    refused("no user", basic("", PASSWORD)),
    refused("no colon", "Authorization: Basic YWRh"),
    refused("not base64", "Authorization: Basic !!!"),
    refused("not UTF-8", "Authorization: Basic //46/w=="),
    refused("nothing after the scheme", "Authorization: Basic"),
    refused("other scheme", ADA.replace("Basic", "Bearer")),
    refused("for a proxy", f"Proxy-{ADA}"),
    refused("huge password", basic("ada", "x" * 5000)),
    Case(
        "a preflight needs none",
        request("OPTIONS /staff", "Origin: https://app.test", "Access-Control-Request-Method: GET"),
        got=Got(204),
    ),
    Case(
        "a browser can read the challenge",
        request("GET /staff", "Origin: https://app.test"),
        got=Got(401, headers={"Access-Control-Allow-Origin": "https://app.test"}),
    ),
    Case(
        "upgrade",
        request("GET /staff", "Connection: Upgrade", "Upgrade: websocket"),
        got=Got(401, closed=None),
        over=["http1"],
    ),
]


@each(CASES, ["http1", "h2"])
def test_credentials(staff, case, protocol):
    run(staff, case, protocol)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_body_waits_while_the_password_is_hashed(site, protocol):
    path, _ = protected(site, f"ada:$2y{BCRYPT}\nbob:$2y{BCRYPT}")
    site.await_status(401, request(f"GET {path}"))
    run(site, Case("", request(f"POST {path}", ADA, body=LARGE), Seen(body=LARGE)), protocol)
    sent = request(f"POST {path}", basic("bob", PASSWORD), CHUNKED) + chunks(b"one", b"two")
    run(site, Case("", sent, Seen(body=b"onetwo")), protocol)


def test_a_password_counts_for_one_request_of_a_pipeline(site):
    path, _ = protected(site, f"ada:$2y{BCRYPT}")
    site.await_status(401, request(f"GET {path}"))
    client, given = site.connect(), [[ADA], [], [basic("ada", "wrong")], [ADA]]
    with site.origin.serving() as seen:
        client.send(b"".join(request(f"GET {path}", *headers) for headers in given))
        assert [client.response().status for _ in given] == [200, 401, 401, 200]
    assert len(seen) == 2


def test_a_password_that_opened_one_route_does_not_open_another(staff):
    path, _ = protected(staff, f"ada:{sha1('another')}")
    passes(staff, request("GET /staff", ADA))
    staff.await_status(401, request(f"GET {path}"))
    stops(staff, request(f"GET {path}", ADA), CHALLENGE)


def test_the_realm_is_the_triggers_name_unless_it_is_set(staff):
    name = staff.route("origin", settings={"basic-auth-secret": "default/staff"}, prefix="/named")
    challenge = Got(401, headers={"WWW-Authenticate": f'Basic realm="{name}"'})
    stops(staff, request("GET /named"), challenge)


def test_the_route_follows_its_secret_and_is_closed_without_one(site):
    path, secret = protected(site, None)
    old, new = request(f"GET {path}", ADA), request(f"GET {path}", basic("ada", "rotated"))
    stops(site, old, NO_SECRET)
    stops(site, request(f"GET {path}"), NO_SECRET)
    site.secret(secret, {"auth": f"ada:$2y{BCRYPT}"})
    site.await_status(200, old)
    site.secret(secret, {"auth": f"ada:{sha1('rotated')}"})
    site.await_status(200, new)
    stops(site, old, CHALLENGE)
    site.server.cli("secret", "delete", "--name", secret, "--force")
    site.await_status(503, new)
    stops(site, new, NO_SECRET)


USELESS = {
    "empty": {"auth": ""},
    "under another key": {"users": f"ada:{sha1(PASSWORD)}"},
    "a key for each user": {"ada": sha1(PASSWORD)},
    "unknown hash": {"auth": f"ada:{PASSWORD}"},
    "for JWTs": {"jwt-key": PASSWORD},
}


@pytest.mark.parametrize("values", USELESS.values(), ids=USELESS)
def test_a_secret_that_is_spoiled_closes_the_route(site, values):
    path, secret = protected(site, f"ada:{sha1(PASSWORD)}")
    site.await_status(200, sent := request(f"GET {path}", ADA))
    site.secret(secret, values)
    site.await_status(503, sent)
    stops(site, sent, NO_SECRET)


def test_a_secret_of_that_name_in_another_namespace_is_not_used(site):
    site.secret("elsewhere", {"auth": f"ada:{sha1(PASSWORD)}"}, namespace="other")
    path = site.guarded({"basic-auth-secret": "elsewhere"})
    stops(site, request(f"GET {path}", ADA), NO_SECRET)


def test_wrong_passwords_count_against_the_rate(staff):
    path = staff.guarded({"basic-auth-secret": "staff", "limit-rps": "1", "limit-burst": "2"})
    staff.await_status(429, request(f"GET {path}", basic("ada", "wrong")))


def test_a_flood_of_wrong_passwords_is_refused_and_holds_up_no_other_login(site):
    costly = BCRYPT.replace("$04$", "$11$")
    flooded, _ = protected(site, f"eve:$2y{costly}\nada:$2y{BCRYPT}")
    other, _ = protected(site, f"ada:$2y{BCRYPT}")
    for path in (flooded, other):
        site.await_status(401, request(f"GET {path}"))
    flood = [site.connect() for _ in range(100)]
    for number, client in enumerate(flood):
        client.send(request(f"GET {flooded}", basic("eve", f"guess {number}")))
    with site.origin.serving():
        assert site.connect().ask(request(f"GET {other}", ADA)).status == 200
        assert site.connect(source="127.0.0.2").ask(request(f"GET {flooded}", ADA)).status == 200
    assert not all(client.is_readable() for client in flood[-50:-10])
    answers = [client.response() for client in flood]
    assert {answer.status for answer in answers} == {401, 429}
    refusals = [json.loads(answer.body) for answer in answers if answer.status == 429]
    assert {refusal["reason"] for refusal in refusals} == {"too_many_logins"}
