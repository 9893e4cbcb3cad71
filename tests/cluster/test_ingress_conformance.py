"""The behaviour that the 25 scenarios of Kubernetes' Ingress conformance suite ask for.

The suite is kubernetes-sigs/ingress-controller-conformance. It has 16 scenarios on paths, 6 on
hosts, and one each on the class, the default back end and balance.
"""

from contextlib import closing

import pytest

from tests.cluster.edge import Edge, Visitor, ingress_of, new_name
from tests.cluster.networking import ingress, path, rule, tls, to
from tests.harness.clients import wait_until
from tests.protocol.tools import tool

SITES = {
    "exact": [path("/cart", "a", "Exact")],
    "prefix": [path("/cart", "a"), path("/api/v1", "b"), path("/api", "c")],
    "both": [path("/cart", "a"), path("/cart", "b", "Exact")],
    "slashed": [path("/api/v1/", "a"), path("/cart/", "b", "Exact")],
}
# Two of the scenarios ask the same, so 15 requests show all 16.
REQUESTS = [
    ("exact", "/cart", "a"),
    ("exact", "/cart/", 404),
    ("exact", "/CART", 404),
    ("exact", "/till", 404),
    ("prefix", "/cart", "a"),
    ("prefix", "/cart/", "a"),
    ("prefix", "/CART", 404),
    ("prefix", "/api/v1", "b"),
    ("prefix", "/api/v1/items", "b"),
    ("prefix", "/api/items", "c"),
    ("prefix", "/apiary", 404),
    ("both", "/cart", "b"),
    ("slashed", "/api/v1", "a"),
    ("slashed", "/api/v1/", "a"),
    ("slashed", "/cart", 404),
]


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    yield from Edge.open(release, tmp_path_factory)


def await_address(edge, name):
    (address,) = wait_until(lambda: edge.published_at(name), f"the address of {name}", 30)
    return address


@pytest.fixture(scope="module")
def sites(edge):
    """One Ingress has them all, and each host is a single label."""
    hosts = {site: f"{site}-{edge.namespace}" for site in SITES}
    edge.publish(ingress("paths", *(rule(hosts[site], *SITES[site]) for site in SITES)))
    await_address(edge, "paths")
    return hosts


@pytest.mark.parametrize(("kind", "target", "expected"), REQUESTS)
def test_a_path_is_matched_by_its_type(edge, sites, kind, target, expected):
    assert edge.reached(sites[kind], target) == expected


@pytest.fixture(scope="module")
def certificate(edge):
    """It is for a host that leads to `b`. The same Ingress has a wildcard, which leads to `a`."""
    host = edge.host("shop.secure")
    certificate = edge.certify("shop", host)
    rules = rule(edge.host("*.wild")), rule(host, path("/", "b", port="http"))
    edge.publish(ingress("hosts", *rules, tls=tls("shop", host)))
    return certificate


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_a_client_that_verifies_and_follows_redirects_reaches_a_host_with_tls(
    edge, certificate, tmp_path, scheme
):
    host, address = certificate.name, await_address(edge, "hosts")
    words = ["-qsSL", "--cacert", certificate.chain, f"{scheme}://{host}/{scheme}"]
    words += [word for port in (80, 443) for word in ("--resolve", f"{host}:{port}:{address}")]
    assert tool("curl", *words, "-o", tmp_path / "body", "-w", "%{http_code}") == "200"
    facts = edge.backends["b"].seen[-1]
    assert (facts["target"], facts["headers"]["host"]) == (f"/{scheme}", host)


@pytest.mark.usefixtures("certificate")
def test_a_wildcard_stands_for_a_label_and_the_back_end_gets_the_whole_name(edge):
    facts = edge.ask(host := edge.host("one.wild")).facts
    assert (facts["name"], facts["headers"]["host"]) == ("a", host)


@pytest.mark.usefixtures("certificate")
@pytest.mark.parametrize("labels", ["other.secure", "two.one.wild", "wild"])
def test_any_other_host_is_not_found(edge, labels):
    assert edge.reached(edge.host(labels)) == 404


def test_an_ingress_of_a_class_that_does_not_exist_gets_no_address_and_no_request(edge):
    host = edge.expose(ingressClassName=new_name())
    await_address(edge, ingress_of(edge.expose()))
    assert (edge.published_at(ingress_of(host)), edge.reached(host)) == ([], 404)


@pytest.mark.alone
def test_an_ingress_without_rules_spreads_every_request_over_its_service(release, tmp_path):
    """It takes whatever has no route, in the whole cluster."""
    with closing(Edge(release, tmp_path)) as edge:
        replicas = {f"replica-{number}" for number in range(10)}
        edge.serve("rest", *(edge.backend(name).port for name in replicas))
        edge.publish(ingress("rest", defaultBackend=to("rest")))
        await_address(edge, "rest")
        assert {edge.reached(edge.host()) for _ in range(100)} == replicas

        for method, host, target in [
            ("GET", "unknown", "/"),
            ("GET", "unknown", "/page"),
            ("POST", "stranger", "/"),
            ("PUT", "192.0.2.1", "/item"),
            ("DELETE", "stranger", "/item"),
            ("PATCH", "unknown", "/item"),
        ]:
            answer = edge.ask(host, target, method, {"User-Agent": "tester/1"})
            facts = answer.facts
            assert facts["name"] in replicas
            assert (facts["method"], facts["target"]) == (method, target)
            assert (facts["version"], facts["headers"]["user-agent"]) == ("HTTP/1.1", "tester/1")
            for name in ("Content-Length", "Content-Type", "Date", "Server"):
                assert answer.headers[name], name
        with closing(Visitor(edge, "unknown")) as visitor:
            assert visitor.begin().version == 11

        edge.objects.delete("ingresses", "rest")
        edge.await_reached(404, edge.host())
