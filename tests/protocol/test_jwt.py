"""JWT authentication on the public listeners."""

import json

import jwt
import pytest

from tests.protocol.table import Case, Got, Seen, each, failure, run
from tests.protocol.wire import CHUNKED, chunks, request

KEY, PASSWORD = "k" * 64, "open sesame"
LOGIN = json.dumps({"username": "admin", "password": PASSWORD}).encode()
LONG_AGO, FAR_AHEAD = 10**9, 10**10
NO_TOKEN = Got(
    401,
    b"unauthorized: no token: send the header 'Authorization: Bearer <token>'\n",
    {"WWW-Authenticate": "Bearer"},
)
MALFORMED = Got(401, b"unauthorized: malformed token\n", {"WWW-Authenticate": "Bearer"})
OUT_OF_TIME = Got(401, b"unauthorized: token is either expired or not active yet\n")
WRONG_LOGIN = Got(401, b"unauthorized: invalid username or password\n")


@pytest.fixture(scope="module")
def guarded(launch):
    return launch("--auth", AUTH_PASSWORD=PASSWORD, JWT_SIGNING_KEY=KEY)


def bearer(key=KEY, algorithm="HS256", **claims):
    return f"Bearer {jwt.encode({'exp': FAR_AHEAD} | claims, key, algorithm)}"


def call(authorization, line="GET /origin"):
    return request(line, f"Authorization: {authorization}")


def login(body):
    return request("POST /auth/login", body=body)


CASES = [
    Case("valid", call(bearer()), Seen(headers={"Authorization": bearer()})),
    Case("other claims do not count", call(bearer(iss="other", aud="other")), Seen()),
    Case("no token", request("GET /origin"), got=NO_TOKEN),
    Case("not a token", call("Bearer nonsense"), got=MALFORMED),
    Case("other scheme", call("Basic YTpi"), got=NO_TOKEN),
    Case("expired", call(bearer(exp=LONG_AGO)), got=OUT_OF_TIME),
    Case("not active yet", call(bearer(nbf=FAR_AHEAD - 1)), got=OUT_OF_TIME),
    Case("other key", call(bearer("x" * 64)), got=Got(401)),
    Case("other algorithm", call(bearer(algorithm="HS512")), got=Got(401)),
    Case("unsigned", call(bearer(None, "none")), got=Got(401)),
    Case("before routing", request("GET /nothing"), got=NO_TOKEN),
    Case("then routing", call(bearer(), "GET /nothing"), got=Got(404)),
    Case("version", request("GET /_version"), got=NO_TOKEN),
    Case("liveness is open", request("GET /router-healthz")),
    Case("readiness is open", request("GET /readyz")),
    Case("below an open path", request("GET /readyz/../origin"), got=NO_TOKEN),
    Case(
        "before CORS",
        request("OPTIONS /origin", "Origin: https://a.test", "Access-Control-Request-Method: GET"),
        got=NO_TOKEN,
    ),
    Case(
        "upgrade",
        request("GET /origin", "Connection: Upgrade", "Upgrade: websocket"),
        got=Got(401, closed=None),
        over=["http1"],
    ),
    Case("login", login(LOGIN), got=Got(201)),
    Case("chunked login", request("POST /auth/login", CHUNKED) + chunks(LOGIN), got=Got(201)),
    Case("wrong password", login(LOGIN.replace(b"sesame", b"s")), got=WRONG_LOGIN),
    Case("wrong user", login(LOGIN.replace(b"admin", b"other")), got=WRONG_LOGIN),
    Case("empty login", login(b"{}"), got=WRONG_LOGIN),
    Case("login that is not JSON", login(b"{"), got=Got(400)),
    Case("login by GET", request("GET /auth/login"), got=Got(405, headers={"Allow": "POST"})),
    Case(
        "huge login",
        login(b" " * 20000 + LOGIN),
        got=failure(413, "router", "body_too_large", "authenticated-body-size"),
    ),
]


@each(CASES, ["http1", "h2"])
def test_jwt(guarded, case, protocol):
    run(guarded, case, protocol)


def check_token(site, token, issuer, lifetime):
    claims = jwt.decode(token, KEY, ["HS256"], issuer=issuer)
    assert claims["exp"] - claims["nbf"] == lifetime
    run(site, Case("", call(f"Bearer {token}"), Seen()))


def test_a_login_gives_a_token_that_opens_routes(guarded):
    answer = json.loads(guarded.connect().ask(login(LOGIN)).body)
    assert answer["tokentype"] == "Bearer"
    check_token(guarded, answer["accesstoken"], "fission", 120)


def test_a_login_may_wait_for_100(guarded):
    client = guarded.connect()
    client.send(
        request("POST /auth/login", "Expect: 100-continue", f"Content-Length: {len(LOGIN)}")
    )
    assert client.read_head().status == 100
    client.send(LOGIN)
    assert client.response().status == 201


def test_a_token_counts_for_one_request_and_not_for_its_connection(guarded):
    client = guarded.connect()
    assert client.ask(call(bearer(), "GET /")).status == 200
    assert client.ask(request("GET /")).status == 401


def test_neither_listener_takes_the_others_token(guarded):
    run(guarded, Case("", call(f"Bearer {guarded.server.token}"), got=Got(401)))
    sent = call(bearer(), "GET /fission-function/origin")
    run(guarded, Case("", sent, got=Got(401)), listener="internal")


def test_token_create_logs_in(guarded):
    words = ["token", "create", "--username", "admin", "--password"]
    check_token(guarded, guarded.server.cli(*words, PASSWORD).strip(), "fission", 120)
    refused = guarded.server.run(*words, "wrong")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "invalid username or password" in refused.stderr


def test_the_login_can_be_configured(launch):
    flags = ["--auth", "--auth-login-path", "/in", "--jwt-lifetime", "5m", "--jwt-issuer", "us"]
    site = launch(*flags, AUTH_USERNAME="ada", AUTH_PASSWORD=PASSWORD, JWT_SIGNING_KEY=KEY)
    user = ["--username", "ada", "--password", PASSWORD]
    check_token(
        site, site.server.cli("token", "create", *user, "--authuri", "/in").strip(), "us", 300
    )
    run(site, Case("", request("POST /auth/login"), got=NO_TOKEN))
