"""Cross-origin requests, with each kind of `corsConfig` and with none."""

import pytest

from tests.protocol.table import Case, Got, Seen, each, run
from tests.protocol.wire import request, response

FRIEND, STRANGER = "https://friend.test", "https://stranger.test"
CONFIGS = {
    "full": {
        "allowOrigins": ["https://first.test", FRIEND],
        "allowMethods": ["GET", "PUT"],
        "allowHeaders": ["X-A", "X-B"],
        "exposeHeaders": ["X-C", "X-D"],
        "allowCredentials": True,
        "maxAge": "10m",
    },
    "any": {"allowOrigins": ["*"]},
    "none": {"allowOrigins": []},
}
NAMES = ("Allow-Origin", "Allow-Methods", "Allow-Headers", "Allow-Credentials")
FORBIDDEN = Got(
    403, b"cross-origin requests not permitted\n", {"Access-Control-Allow-Origin": None}
)
OWN = response("200 OK", "Access-Control-Allow-Origin: https://own.test", body=b"ok")


@pytest.fixture(scope="module")
def routed(site):
    for name, config in CONFIGS.items():
        site.route(
            "origin", relativeurl=f"/cors/{name}", methods=["GET", "POST"], corsConfig=config
        )
    return site


def only(vary="Origin", **present):
    """These `Access-Control-` headers and no others."""
    values = dict.fromkeys((*NAMES, "Expose-Headers", "Max-Age"))
    values |= {name.replace("_", "-"): value for name, value in present.items()}
    return {f"Access-Control-{name}": value for name, value in values.items()} | {"Vary": vary}


def preflight(path, origin=FRIEND, method="POST"):
    return request(
        f"OPTIONS {path}", f"Origin: {origin}", f"Access-Control-Request-Method: {method}"
    )


def ordinary(name, path, origin, headers, **more):
    sent = request(f"GET {path}", f"Origin: {origin}")
    return Case(name, sent, Seen(headers={"Origin": origin}), Got(200, b"ok", headers), **more)


FULL = only(
    Allow_Origin=FRIEND,
    Allow_Methods="GET, PUT",
    Allow_Headers="X-A, X-B",
    Allow_Credentials="true",
    Max_Age="600",
)
ALLOWED = only(Allow_Origin=FRIEND, Allow_Credentials="true", Expose_Headers="X-C, X-D")
CASES = [
    Case("preflight", preflight("/cors/full"), got=Got(204, b"", FULL)),
    Case(
        "method is not checked", preflight("/cors/full", method="DELETE"), got=Got(204, b"", FULL)
    ),
    Case(
        "preflight of any origin",
        preflight("/cors/any"),
        got=Got(204, b"", only(None, Allow_Origin="*", Allow_Methods="GET, POST")),
    ),
    Case("preflight of a stranger", preflight("/cors/full", STRANGER), got=FORBIDDEN),
    Case("preflight of a longer name", preflight("/cors/full", f"{FRIEND}.other"), got=FORBIDDEN),
    Case("preflight with no origins", preflight("/cors/none"), got=FORBIDDEN),
    Case("preflight of a built-in path", preflight("/_version"), got=FORBIDDEN),
    Case("preflight without config", preflight("/origin"), Seen(), Got(200, b"ok", only())),
    Case("OPTIONS that is no preflight", request("OPTIONS /cors/full"), Seen()),
    ordinary("friend", "/cors/full", FRIEND, ALLOWED),
    ordinary("stranger", "/cors/full", STRANGER, only()),
    ordinary("any origin", "/cors/any", STRANGER, only(None, Allow_Origin="*")),
    ordinary("config overrides the function", "/cors/full", FRIEND, ALLOWED, answer=OWN),
    ordinary("no origins silences the function", "/cors/none", FRIEND, only(), answer=OWN),
    ordinary("no config", "/origin", FRIEND, only(Allow_Origin="https://own.test"), answer=OWN),
    Case(
        "a page can read the router's error",
        request("POST /cors/full", f"Origin: {FRIEND}"),
        Seen(),
        Got(502, headers=ALLOWED, closed=None),
        answer=b"",
        then_close=True,
    ),
]


@each(CASES, ["http1", "h2c"])
def test_cors(routed, case, protocol):
    run(routed, case, protocol)
