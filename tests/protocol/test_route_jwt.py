"""A route's own JWTs, and how its guards go with those of the install."""

import base64
import contextlib
import hmac
import json
import uuid

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.protocol.guards import DENIED, NO_SECRET, AuthService, basic, passes, stops
from tests.protocol.table import Case, Got, Seen, each, run
from tests.protocol.wire import request, response

KEY, OTHER_KEY, INSTALLS_KEY = "k" * 64, "o" * 64, "i" * 64
LONG_AGO, FAR_AHEAD = 10**9, 10**10


def unauthorized(why):
    return Got(401, f"unauthorized: {why}\n".encode(), {"WWW-Authenticate": "Bearer"})


NO_TOKEN = unauthorized("no token: send the header 'Authorization: Bearer <token>'")
MALFORMED = unauthorized("malformed token")
OUT_OF_TIME = unauthorized("token is either expired or not active yet")
BADLY_SIGNED = unauthorized("token signature is invalid")
MISADDRESSED = unauthorized("token has another issuer or audience")


def bearer(key=KEY, algorithm="HS256", **claims):
    return f"Authorization: Bearer {jwt.encode(claims, key, algorithm)}"


def protected(site, key):
    """A route, and the name of its secret."""
    site.secret(name := f"s{uuid.uuid4().hex}", {"jwt-key": key})
    path = site.guarded({"jwt-secret": name})
    site.await_status(401, request(f"GET {path}"))
    return path, name


@pytest.fixture(scope="module")
def keyed(site):
    site.secret("signing", {"jwt-key": KEY})
    claims = {"jwt-issuer": "us", "jwt-audience": "shop"}
    site.route("origin", settings={"jwt-secret": "signing"}, prefix="/any")
    site.route("origin", settings={"jwt-secret": "signing"} | claims, prefix="/ours")
    site.await_status(401, request("GET /ours"))
    return site


def good(name, path, header):
    seen = Seen(headers={"Authorization": header.partition(": ")[2]})
    return Case(name, request(f"GET {path}", header), seen)


def bad(name, path, header, got):
    return Case(name, request(f"GET {path}", header), got=got)


CASES = [
    good("no claims", "/any", bearer()),
    good("in time", "/any", bearer(nbf=LONG_AGO, exp=FAR_AHEAD)),
    good("HS384", "/any", bearer(algorithm="HS384")),
    good("HS512", "/any", bearer(algorithm="HS512")),
    good("for anyone", "/any", bearer(iss="them", aud="bank")),
    bad("no token", "/any", "X-Other: 1", NO_TOKEN),
    bad("not a token", "/any", "Authorization: Bearer a.b.c", MALFORMED),
    bad("other scheme", "/any", basic("ada", KEY), NO_TOKEN),
    bad("expired", "/any", bearer(exp=LONG_AGO), OUT_OF_TIME),
    bad("expired at a fraction", "/any", bearer(exp=LONG_AGO + 0.5), OUT_OF_TIME),
    bad("expiry as text", "/any", bearer(exp=str(LONG_AGO)), Got(401)),
    bad("expired before 1970", "/any", bearer(exp=-1), Got(401)),
    bad("not active yet", "/any", bearer(nbf=FAR_AHEAD), OUT_OF_TIME),
    bad("other key", "/any", bearer(OTHER_KEY), BADLY_SIGNED),
    bad("unsigned", "/any", bearer(None, "none"), Got(401)),
    good("issuer and audience", "/ours", bearer(iss="us", aud="shop")),
    good("one of its audiences", "/ours", bearer(iss="us", aud=["bank", "shop"])),
    bad("other issuer", "/ours", bearer(iss="them", aud="shop"), MISADDRESSED),
    bad("other audience", "/ours", bearer(iss="us", aud="bank"), MISADDRESSED),
    bad("no issuer", "/ours", bearer(aud="shop"), MISADDRESSED),
    bad("no audience", "/ours", bearer(iss="us"), MISADDRESSED),
    bad("audience as a number", "/ours", bearer(iss="us", aud=1), Got(401)),
]


@each(CASES, ["http1", "h2"])
def test_tokens(keyed, case, protocol):
    run(keyed, case, protocol)


PAIRS = {
    "RS256 RS512 PS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "ES384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


def signed_with_text(text):
    """PyJWT refuses to take a public key for a shared secret, as the router must."""

    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    content = encode(json.dumps({"alg": "HS256", "typ": "JWT"}).encode()) + b"." + encode(b"{}")
    token = content + b"." + encode(hmac.digest(text, content, "sha256"))
    return f"Authorization: Bearer {token.decode()}"


@pytest.mark.parametrize(("algorithms", "generate"), PAIRS.items(), ids=PAIRS)
def test_a_public_key_takes_only_what_its_private_half_signed(site, algorithms, generate):
    key, other = generate(), generate()
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    line = f"GET {protected(site, public.decode())[0]}"
    for algorithm in algorithms.split():
        passes(site, request(line, bearer(key, algorithm)))
        stops(site, request(line, bearer(other, algorithm)), BADLY_SIGNED)
    for text in (public, public.strip()):
        stops(site, request(line, signed_with_text(text)), BADLY_SIGNED)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_files_last_line_break_is_no_part_of_the_key(site, ending):
    passes(site, request(f"GET {protected(site, KEY + ending)[0]}", bearer()))


def test_the_route_follows_its_secret_and_is_closed_without_one(site):
    path, secret = protected(site, KEY)
    old, new = (request(f"GET {path}", bearer(key)) for key in (KEY, OTHER_KEY))
    passes(site, old)
    site.secret(secret, {"jwt-key": OTHER_KEY})
    site.await_status(200, new)
    stops(site, old, BADLY_SIGNED)
    site.server.cli("secret", "delete", "--name", secret, "--force")
    site.await_status(503, new)
    stops(site, new, NO_SECRET)


USELESS = {
    "empty": {"jwt-key": ""},
    "only a line break": {"jwt-key": "\n"},
    "broken PEM": {"jwt-key": "-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----\n"},
    "under another key": {"key": KEY},
    "for passwords": {"auth": "ada:{PLAIN}word"},
}


@pytest.mark.parametrize("values", USELESS.values(), ids=USELESS)
def test_a_secret_that_is_spoiled_closes_the_route(site, values):
    path, secret = protected(site, KEY)
    site.secret(secret, values)
    site.await_status(503, request(f"GET {path}", bearer()))
    for text in values.values():
        stops(site, request(f"GET {path}", signed_with_text(text.encode())), NO_SECRET)


@pytest.fixture(scope="module")
def locked(launch):
    """A site with JWTs for the whole install."""
    site = launch("--auth", AUTH_PASSWORD="open sesame", JWT_SIGNING_KEY=INSTALLS_KEY)
    site.secret("own", {"jwt-key": KEY, "auth": "ada:{PLAIN}word"})
    return site


INSTALLS = bearer(INSTALLS_KEY, exp=FAR_AHEAD)


@pytest.mark.parametrize(
    ("setting", "own"), [("jwt-secret", bearer()), ("basic-auth-secret", basic("ada", "word"))]
)
def test_a_routes_own_authentication_takes_the_place_of_the_installs(locked, setting, own):
    path = locked.guarded({setting: "own"})
    locked.await_status(200, request(f"GET {path}", own))
    stops(locked, request(f"GET {path}", INSTALLS), Got(401))
    stops(locked, request(f"GET {path}"), Got(401))
    stops(locked, request("GET /origin", own), Got(401))


def test_so_does_an_authentication_service(locked):
    with contextlib.closing(AuthService()) as service:
        path = locked.guarded({"auth-url": service.url})
        passes(locked, request(f"GET {path}"))
        service.answer = response("403 Forbidden", body=b"")
        stops(locked, request(f"GET {path}", INSTALLS), Got(403))


def test_the_installs_token_does_not_stand_in_for_a_missing_secret(locked):
    stops(locked, request(f"GET {locked.guarded({'jwt-secret': 'absent'})}", INSTALLS), NO_SECRET)


def test_ranges_and_rates_come_on_top_of_the_installs_token(locked):
    path = locked.guarded({"allow-source-range": "127.0.0.1", "limit-rps": "100"})
    passes(locked, request(f"GET {path}", INSTALLS))
    stops(locked, request(f"GET {path}"), NO_TOKEN)
    stops(locked, request(f"GET {path}", INSTALLS), DENIED, source="127.0.0.2")


def test_a_route_with_its_own_authentication_does_not_open_the_routers_paths(locked):
    host = "everything.test"
    locked.route("origin", settings={"jwt-secret": "own"}, relativeurl="/{any}", host=host)
    locked.await_status(200, request("GET /page", bearer(), host=host))
    stops(locked, request("GET /_version", host=host), Got(401))
