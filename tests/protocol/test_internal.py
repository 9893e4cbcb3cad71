"""The internal listener: its paths, and its three ways to authenticate."""

import hashlib
import hmac
import json
import time

import pytest
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from tests.harness.servers import wait_until
from tests.protocol.table import Case, Got, Seen, each, failure, run
from tests.protocol.wire import CHUNKED, PATIENCE, chunks, request, response

TOKEN = "0123456789abcdef" * 4
BEARER, HEADER = f"Authorization: Bearer {TOKEN}", f"X-Fissile-Token: {TOKEN}"
PATH = "/fission-function/origin"
CREDENTIALS = ["Authorization", "X-Fissile-Token", "X-Fission-Auth-Signature"]
NO_CREDENTIAL = dict.fromkeys(CREDENTIALS)
MISS = Got(404, headers={"X-Fission-Route-Miss": "1"})
REFUSED = Got(401, closed=None)


@pytest.fixture(scope="module")
def internal(launch):
    site = launch(FISSILE_TOKEN=TOKEN)
    site.function("elsewhere", "--namespace", "team")
    # Routes and functions reach the router's table in order.
    site.route("origin", relativeurl="/after")
    return site


def call(line, *headers):
    return request(line, HEADER, *headers)


CASES = [
    Case("bearer", request(f"GET {PATH}", BEARER), Seen(headers=NO_CREDENTIAL)),
    Case("header", call(f"GET {PATH}"), Seen(headers=NO_CREDENTIAL)),
    Case("both", call(f"GET {PATH}", BEARER), Seen(headers=NO_CREDENTIAL)),
    Case(
        "caller's own authorization",
        call(f"GET {PATH}", "Authorization: Bearer mine"),
        Seen(headers=NO_CREDENTIAL | {"Authorization": "Bearer mine"}),
    ),
    Case("no token", request(f"GET {PATH}"), got=REFUSED),
    Case("short token", request(f"GET {PATH}", BEARER[:-1]), got=REFUSED),
    Case("long token", request(f"GET {PATH}", f"{HEADER}0"), got=REFUSED),
    Case("empty token", request(f"GET {PATH}", "X-Fissile-Token:"), got=REFUSED),
    Case("before routing", request("GET /fission-function/nothing"), got=REFUSED),
    Case("probes are open", request("GET /router-healthz")),
    Case("subpath", call(f"GET {PATH}/a/b?c"), Seen("GET /a/b?c")),
    Case("any method", call(f"PURGE {PATH}"), Seen()),
    Case(
        "namespace",
        call("GET /fission-function/team/elsewhere/a"),
        Seen("GET /a", {"X-Fission-Function-Namespace": "team"}, function="elsewhere"),
    ),
    Case("namespace left out", call("GET /fission-function/elsewhere"), got=MISS),
    Case("default namespace spelled", call("GET /fission-function/default/origin"), got=MISS),
    Case("unknown function", call(f"GET {PATH}s"), got=MISS),
    Case("public route", call("GET /origin"), got=MISS),
    Case(
        "preflight",
        call(f"OPTIONS {PATH}", "Origin: https://a.test", "Access-Control-Request-Method: GET"),
        got=Got(403),
    ),
    Case(
        "no CORS",
        call(f"GET {PATH}", "Origin: https://a.test"),
        Seen(),
        Got(headers={"Access-Control-Allow-Origin": None}),
        response("200 OK", "Access-Control-Allow-Origin: *", body=b""),
    ),
]


@each(CASES, ["http1", "h2c"])
def test_internal(internal, case, protocol):
    run(internal, case, protocol, listener="internal")


def test_the_token_opens_no_internal_path_on_the_public_listener(internal):
    run(internal, Case("", call(f"GET {PATH}", BEARER), got=Got(404)))


def signature(line, body, age=0, service="router-internal", master=TOKEN):
    key = HKDF(SHA256(), 32, None, f"fission-internal-v1:{service}".encode()).derive(
        master.encode()
    )
    now = int(time.time()) - age
    text = "\n".join([*line.split(), hashlib.sha256(body).hexdigest(), str(now - now % 60)])
    mac = hmac.new(key, text.encode(), "sha256").hexdigest()
    return f"X-Fission-Auth-Timestamp: {now}", f"X-Fission-Auth-Signature: {mac}"


LINE = f"POST {PATH}/a?b=%20"
BODIES = {"empty": b"", "small": b"body", "large": bytes(range(256)) * 8192}


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
@pytest.mark.parametrize("framing", ["length", "chunked"])
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_signed_call_passes_without_its_signature(internal, protocol, framing, body):
    headers = signature(LINE, body, age=30)
    sent = request(LINE, *headers, body=body)
    if framing == "chunked":
        sent = request(LINE, *headers, CHUNKED) + chunks(*filter(None, [body]))
    seen = Seen("POST /a?b=%20", NO_CREDENTIAL, body)
    case = Case("", sent, seen)
    if framing == "chunked" and len(body) > 64 * 1024:
        case = Case(
            "", sent, got=failure(413, "router", "body_too_large", "authenticated-body-size")
        )
    run(internal, case, protocol, listener="internal")


WRONG = {
    "body": {"body": b"other"},
    "method": {"line": LINE.replace("POST", "PUT")},
    "query": {"line": f"{LINE}1"},
    "past": {"age": 120},
    "future": {"age": -120},
    "service": {"service": "executor"},
    "master": {"master": "other"},
}


@pytest.mark.parametrize("change", WRONG.values(), ids=WRONG)
def test_a_signature_for_something_else_is_refused(internal, change):
    headers = signature(**{"line": LINE, "body": b"body"} | change)
    sent = request(LINE, *headers, body=b"body")
    run(internal, Case("", sent, got=REFUSED), listener="internal")


def test_a_signed_body_has_a_limit(internal):
    sent = request(LINE, *signature(LINE, b""), f"Content-Length: {64 * 2**20 + 1}")
    got = failure(413, "router", "body_too_large", "authenticated-body-size")
    run(internal, Case("", sent, got=got), listener="internal")


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_large_signed_bodies_share_a_bound_that_holds_up_no_other_call(internal, protocol):
    def signed(body):
        return request(LINE, *signature(LINE, body), body=body)

    def ask(sent):
        return internal.connect(protocol, listener="internal").ask(sent)

    def hold(mib):
        """Of two that cannot both fit, one is refused before it has sent any of its body."""
        clients = [internal.connect(listener="internal") for _ in range(2)]
        for client in clients:
            client.send(request(LINE, *signature(LINE, b""), f"Content-Length: {mib << 20}"))
        refused = wait_until(lambda: [c for c in clients if c.is_readable()], "a refusal", PATIENCE)
        assert refused[0].response().status == 503
        return next(client for client in clients if client is not refused[0])

    holders, large = [hold(64), hold(32)], BODIES["large"]
    refusal = ask(signed(large))
    assert (refusal.status, json.loads(refusal.body)["reason"]) == (503, "too_many_signed_bodies")
    with internal.origin.serving():
        assert ask(signed(large[: 64 * 1024])).status == 200
        assert ask(request(LINE, HEADER, body=large)).status == 200
        for holder in holders:
            assert not holder.is_readable()
            holder.half_close()
            holder.read_to_close()
        assert ask(signed(large)).status == 200
