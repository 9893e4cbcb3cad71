"""A route's rules on its clients' addresses: source ranges and rates, also behind a proxy."""

import json
import time

import pytest

from tests.harness.servers import wait_until
from tests.protocol.guards import DENIED, LIMITED, passes, stops
from tests.protocol.site import PROTOCOLS
from tests.protocol.table import Got, check_response
from tests.protocol.wire import request

PROXY, STRANGER = "127.0.0.3", "127.0.0.9"
ORIGIN = "https://app.test"


@pytest.fixture(scope="module")
def site(launch):
    return launch("--trusted-proxy", "127.0.0.2/31")


def check(site, is_let_in, sent, protocol="http1", **where):
    if is_let_in:
        passes(site, sent, protocol, **where)
    else:
        stops(site, sent, DENIED, protocol, **where)


RANGES = {
    "allowed": ({"allow-source-range": "127.0.0.4/31, 127.0.0.7"}, {4, 5, 7}),
    "denied": ({"deny-source-range": "127.0.0.4/31,::1"}, {6, 7}),
    "both": ({"allow-source-range": "127.0.0.4/31", "deny-source-range": "127.0.0.5"}, {4}),
    "other family": ({"allow-source-range": "::/0"}, set()),
}


@pytest.mark.parametrize("protocol", ["http1", "h2"])
@pytest.mark.parametrize(("settings", "let_in"), RANGES.values(), ids=RANGES)
def test_source_ranges(site, settings, let_in, protocol):
    sent = request(f"GET {site.guarded(settings)}")
    for host in range(4, 8):
        check(site, host in let_in, sent, protocol, source=f"127.0.0.{host}")


@pytest.fixture(scope="module")
def office(site):
    """A route for an office only, and one for all but the office."""
    network = "192.0.2.0/24,2001:db8::/32"
    return [site.guarded({f"{rule}-source-range": network}) for rule in ("allow", "deny")]


# The lines of X-Forwarded-For, and whether they name the office. `None` if they name no one.
FORWARDED = {
    "inside": (["192.0.2.1"], True),
    "outside": (["198.51.100.1"], False),
    "the proxy itself": ([], False),
    "IPv6": (["2001:db8::1"], True),
    "mapped IPv4": (["::ffff:192.0.2.1"], True),
    "with a port": (["192.0.2.1:4711"], True),
    "through two proxies": (["192.0.2.1, 127.0.0.2"], True),
    "a client's own claim": (["192.0.2.1, 198.51.100.1"], False),
    "a claim on its own line": (["192.0.2.1", "198.51.100.1"], False),
    "a claim to be a proxy": (["192.0.2.1, 127.0.0.2, 198.51.100.1"], False),
    "nonsense before the client": (["nonsense, 192.0.2.1"], True),
    "nonsense for the client": (["192.0.2.1, unknown"], None),
}


@pytest.mark.parametrize(("lines", "is_inside"), FORWARDED.values(), ids=FORWARDED)
def test_behind_a_trusted_proxy_the_last_other_hop_counts(site, office, lines, is_inside):
    headers = [f"X-Forwarded-For: {line}" for line in lines]
    check(site, is_inside is True, request(f"GET {office[0]}", *headers), source=PROXY)
    check(site, is_inside is False, request(f"GET {office[1]}", *headers), source=PROXY)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_what_another_peer_claims_counts_for_nothing(site, office, protocol):
    claims = ["X-Forwarded-For: 192.0.2.1", "X-Real-IP: 192.0.2.1", "Forwarded: for=192.0.2.1"]
    stops(site, request(f"GET {office[0]}", *claims), DENIED, protocol, source=STRANGER)
    passes(site, request(f"GET {office[1]}", *claims), protocol, source=STRANGER)


def test_each_request_on_a_proxys_connection_is_judged_alone(site, office):
    client = site.connect(source=PROXY)
    senders = ["192.0.2.1", "198.51.100.1", "192.0.2.2"]
    sent = [request(f"GET {office[0]}", f"X-Forwarded-For: {sender}") for sender in senders]
    with site.origin.serving():
        assert [client.ask(one).status for one in sent] == [200, 403, 200]


def test_the_body_of_a_refused_request_is_never_taken_for_a_request(site, office):
    sent = request(f"POST {office[0]}", body=request("GET /origin"))
    stops(site, sent, Got(403, closed=None))


def test_a_browser_can_read_the_refusal_and_a_preflight_is_refused_too(site):
    path = site.guarded({"deny-source-range": STRANGER}, corsConfig={"allowOrigins": [ORIGIN]})
    readable = Got(403, headers={"Access-Control-Allow-Origin": ORIGIN})
    stops(site, request(f"GET {path}", f"Origin: {ORIGIN}"), readable, source=STRANGER)
    asking = [f"Origin: {ORIGIN}", "Access-Control-Request-Method: GET"]
    stops(site, request(f"OPTIONS {path}", *asking), Got(403), source=STRANGER)


def test_a_changed_range_applies_to_open_connections(site):
    name = site.route("origin", relativeurl="/changing")
    client, sent = site.connect(), request("GET /changing")
    with site.origin.serving():
        assert client.ask(sent).status == 200
        site.server.cli("route", "update", "--name", name, "--deny-source-range", "127.0.0.1")
        wait_until(lambda: client.ask(sent).status == 403, "the range to apply")
        site.server.cli("route", "update", "--name", name, "--deny-source-range", "")
        wait_until(lambda: client.ask(sent).status == 200, "the range to go")


def exhaust(send, began, rate, burst):
    """Sends until one is refused. A slow machine earns more requests meanwhile, and no more."""
    admitted = 0
    while (answer := send(admitted)).status == 200:
        admitted += 1
        assert admitted <= 1 + burst + rate * (time.monotonic() - began)
    assert admitted >= 1 + burst
    check_response(answer, LIMITED)
    assert int(answer.header("Retry-After")) >= 1
    return admitted


@pytest.mark.parametrize("protocol", ["http1", "h2"])
@pytest.mark.parametrize(
    ("settings", "burst"), [({}, 10), ({"limit-burst": "3"}, 3), ({"limit-burst": "0"}, 0)]
)
def test_a_client_gets_its_burst_over_all_its_connections(site, settings, burst, protocol):
    sent = request(f"GET {site.guarded({'limit-rps': '2'} | settings)}")
    clients = [site.connect(protocol) for _ in range(3)]
    with site.origin.serving() as seen:
        admitted = exhaust(lambda turn: clients[turn % 3].ask(sent), time.monotonic(), 2, burst)
    assert len(seen) == admitted


def test_the_allowance_comes_back_though_the_client_keeps_asking(site):
    sent = request(f"GET {site.guarded({'limit-rps': '5', 'limit-burst': '0'})}")
    client = site.connect()
    with site.origin.serving():
        exhaust(lambda _: client.ask(sent), time.monotonic(), 5, 0)
    site.await_status(200, sent)


SLOW = {"limit-rps": "1", "limit-burst": "4"}


def test_each_client_has_an_allowance_of_its_own_on_each_route(site):
    paths = [site.guarded(SLOW) for _ in range(2)]
    with site.origin.serving():
        for path, source in [(paths[0], STRANGER), (paths[0], "127.0.0.8"), (paths[1], STRANGER)]:
            client, sent = site.connect(source=source), request(f"GET {path}")
            exhaust(lambda _, client=client, sent=sent: client.ask(sent), time.monotonic(), 1, 4)


def test_a_rate_goes_by_the_client_that_a_trusted_proxy_names_and_by_no_other_claim(site):
    path, proxy, stranger = site.guarded(SLOW), *(site.connect(source=s) for s in (PROXY, STRANGER))

    def send(client, address):
        return client.ask(request(f"GET {path}", f"X-Forwarded-For: {address}"))

    with site.origin.serving():
        exhaust(lambda _: send(proxy, "192.0.2.1"), time.monotonic(), 1, 4)
        exhaust(lambda _: send(proxy, "192.0.2.2"), time.monotonic(), 1, 4)
        exhaust(lambda turn: send(proxy, f"2001:db8::{turn}"), time.monotonic(), 1, 4)
        exhaust(lambda turn: send(stranger, f"198.51.100.{turn}"), time.monotonic(), 1, 4)


def test_a_change_of_other_routes_gives_no_new_allowance(site):
    sent, client = request(f"GET {site.guarded(SLOW)}"), site.connect()
    began = time.monotonic()
    with site.origin.serving() as seen:
        for _ in range(12):
            site.guarded({})
            client.ask(sent)
    assert len(seen) <= 5 + (time.monotonic() - began)


def test_a_rate_of_zero_is_no_limit(site):
    sent, client = request(f"GET {site.guarded({'limit-rps': '0'})}"), site.connect()
    with site.origin.serving():
        assert {client.ask(sent).status for _ in range(20)} == {200}


def test_a_denied_source_is_never_told_to_try_again(site):
    sent = request(f"GET {site.guarded(SLOW | {'deny-source-range': STRANGER})}")
    client = site.connect(source=STRANGER)
    assert {json.loads(client.ask(sent).body)["reason"] for _ in range(10)} == {"source_denied"}
