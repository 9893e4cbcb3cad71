"""Which back end gets a request, by the Ingress page of Kubernetes' documentation."""

from contextlib import closing

import pytest

from tests.cluster.edge import PRIVATE_CLASS, Edge, new_name
from tests.cluster.networking import ingress, path, rule, to

# The paths of one host, which lead to `a`, `b` and `c` in turn, and where requests end.
PATHS = {
    # The page's table of examples.
    "Prefix /": {"/": "a", "/any": "a", "/any/thing/": "a"},
    "Exact /foo": {"/foo": "a", "/bar": 404, "/foo/": 404},
    "Exact /foo/": {"/foo": 404, "/foo/": "a"},
    "Prefix /foo": {"/foo": "a", "/foo/": "a"},
    "Prefix /foo/": {"/foo": "a", "/foo/": "a"},
    "Prefix /aaa/bb": {"/aaa/bbb": 404},
    "Prefix /aaa/bbb": {
        "/aaa/bbb": "a",
        "/aaa/bbb/": "a",
        "/aaa/bbb/ccc": "a",
        "/aaa/bbbxyz": 404,
    },
    "Prefix /aaa/bbb/": {"/aaa/bbb": "a"},
    "Prefix /, Prefix /aaa": {"/aaa/ccc": "b"},
    "Prefix /, Prefix /aaa, Prefix /aaa/bbb": {"/aaa/bbb": "c", "/ccc": "a"},
    "Prefix /aaa": {"/ccc": 404, "/": 404},
    "Prefix /foo, Exact /foo": {"/foo": "b", "/foo/": "a", "/foo/bar": "a"},
    # Its text: case counts, elements are whole, and the longest path wins in any order.
    "Exact /Foo, Prefix /Bar": {"/Foo": "a", "/foo": 404, "/Bar/x": "b", "/bar/x": 404},
    "Prefix /foo/bar": {"/foo/bar/baz": "a", "/foo/barbaz": 404, "/foo": 404},
    "Prefix /aaa/bbb, Prefix /aaa, Prefix /": {"/aaa/bbb/c": "a", "/aaa/b": "b", "/aaab": "c"},
    "Exact /foo, Prefix /foo": {"/foo": "a", "/foo?x=/y": "a", "/foo/x": "b"},
    "Exact /, Prefix /": {"/": "a", "/x": "b"},
    # It leaves this type to the controller, which takes it as Prefix.
    "ImplementationSpecific /foo": {"/foo": "a", "/foo/bar": "a", "/foobar": 404},
    "ImplementationSpecific /a.c, Prefix /{id}": {"/a.c": "a", "/abc": 404, "/%7Bid%7D": "b"},
    # A path is matched as its Service will read it.
    "Prefix /open, Prefix /admin": {"/open/../admin": "b", "//admin": "b", "/%61dmin": "b"},
    # On a host of its own, an Ingress has the paths that the router answers elsewhere.
    "Prefix /readyz, Prefix /router-healthz": {"/readyz": "a", "/router-healthz": "b"},
}
TARGETS = ["/", "/a/b/?q=1&q=%20+&", "/a%2Fb/%7e%C3%A9", "//a//b/./c/../d", "/a;v?", "/specialize"]


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    yield from Edge.open(release, tmp_path_factory)


@pytest.fixture(scope="module")
def hosts(edge):
    def paths(text):
        pairs = (part.split() for part in text.split(", "))
        return [path(p, service, kind) for service, (kind, p) in zip("abc", pairs, strict=False)]

    hosts = {text: edge.host() for text in PATHS}
    edge.publish(*(ingress(new_name(), rule(hosts[text], *paths(text))) for text in PATHS))
    return hosts


@pytest.mark.parametrize("paths", PATHS)
def test_paths(edge, hosts, paths):
    assert {target: edge.reached(hosts[paths], target) for target in PATHS[paths]} == PATHS[paths]


def test_a_wildcard_is_one_label_and_yields_to_the_whole_name(edge):
    domain = edge.host()
    own = rule(f"own.{domain}", path("/", "b"))
    edge.publish(ingress("wild", rule(f"*.{domain}")), ingress("own", own))
    expected = {
        f"bar.{domain}": "a",
        f"baz.bar.{domain}": 404,
        domain: 404,
        f"bar{domain}": 404,
        f"own.{domain}": "b",
        f"OWN.{domain}:8080": "b",
    }
    assert {host: edge.reached(host, "/x") for host in expected} == expected


def test_one_ingress_has_many_hosts_and_one_host_many_ingresses(edge):
    first, second = edge.host(), edge.host()
    edge.publish(
        ingress("virtual", rule(first), rule(second, path("/", "b"))),
        ingress("fanout", rule(first, path("/bar", "c"))),
    )
    asked = [(first, "/"), (second, "/"), (first, "/bar"), (second, "/bar"), (edge.host(), "/")]
    assert [edge.reached(*each) for each in asked] == ["a", "b", "c", "b", 404]


def test_a_change_and_a_deletion_take_effect(edge):
    host = edge.host()
    edge.publish(ingress("changing", rule(host, path("/old"))))
    edge.objects.patch("ingresses", "changing", ingress("changing", rule(host, path("/new", "b"))))
    edge.await_reached("b", host, "/new")
    assert edge.reached(host, "/old") == 404
    edge.objects.delete("ingresses", "changing")
    edge.await_reached(404, host, "/new")


@pytest.fixture
def apart(release, tmp_path):
    """With a router of its own, for Ingresses that would take other tests' requests."""
    with closing(Edge(release, tmp_path)) as edge:
        edge.routers = [edge.own_router()]
        yield edge


def test_rules_without_a_host_and_default_back_ends_take_what_is_left(apart):
    edge = apart
    edge.serve("rest")
    named, other, private = edge.host(), edge.host(), {"ingressClassName": PRIVATE_CLASS}
    edge.publish(
        ingress("named", rule(named, path("/aaa")), defaultBackend=to("b"), **private),
        ingress("any", rule("", path("/aaa", "c"), path("/shared", "c")), **private),
    )
    expected = {
        (named, "/aaa"): "a",
        (named, "/shared"): "b",
        (named, "/ccc"): "b",
        (other, "/aaa"): "c",
        ("192.0.2.1", "/aaa"): "c",
        (other, "/ccc"): "b",
    }
    assert {asked: edge.reached(*asked) for asked in expected} == expected

    edge.publish(ingress("single", defaultBackend=to("rest"), **private))
    expected |= {(other, "/ccc"): "rest", (other, "/"): "rest"}
    assert {asked: edge.reached(*asked) for asked in expected} == expected
    assert b"rest" not in edge.ask("192.0.2.1", "/readyz").body


def test_a_named_hosts_requests_stay_within_its_own_rules(apart):
    edge, private = apart, {"ingressClassName": PRIVATE_CLASS}
    edge.serve("rest")
    bare, own, ruleless, wild = (f"{x}.{edge.host('site')}" for x in ("bare", "own", "none", "x"))
    edge.publish(
        ingress("ruleless", {"host": ruleless}, defaultBackend=to("b"), **private),
        ingress("bare", rule(bare, path("/app")), **private),
        ingress("own", rule(own, path("/app")), defaultBackend=to("b"), **private),
        ingress("wild", rule(f"*.{edge.host('site')}", path("/wild", "c")), **private),
        ingress("any", rule("", path("/any", "c")), **private),
        ingress("single", defaultBackend=to("rest"), **private),
    )
    expected = {
        bare: ["a", 404, 404, 404],
        own: ["a", "b", "b", "b"],
        ruleless: ["b", "b", "b", "b"],
        wild: [404, "c", 404, 404],
        edge.host(): ["rest", "rest", "c", "rest"],
    }
    # The router resolves `..` before it chooses, on a way of its own.
    for start in ("", "/x/.."):
        targets = [start + target for target in ("/app", "/wild", "/any", "/else")]
        found = {host: [edge.reached(host, target) for target in targets] for host in expected}
        assert found == expected, start

    edge.objects.delete("ingresses", "bare")
    edge.await_reached("c", bare, "/wild")


def test_a_default_back_end_without_rules_is_never_rewritten(apart):
    spec = {"defaultBackend": to("b"), "ingressClassName": PRIVATE_CLASS}
    apart.publish(ingress("single", nginx={"rewrite-target": "/"}, **spec))
    assert apart.ask(apart.host(), "/a/b?c").facts["target"] == "/a/b?c"


@pytest.mark.parametrize("secure", [False, True])
def test_the_target_and_the_host_arrive_unchanged(edge, secure):
    name = new_name()
    edge.certify(name, edge.host(name))
    spec = {"nginx": {"ssl-redirect": "false"}, "tls": [{"secretName": name}]}
    edge.publish(ingress(name, rule(edge.host(name)), **spec))
    host = f"{edge.host(name).title()}:8080"
    for target in TARGETS:
        answer = edge.ask(edge.host(name), target, "POST", {"Host": host}, b"12345", secure=secure)
        facts = answer.facts
        assert (facts["target"], facts["headers"]["host"], facts["length"]) == (target, host, 5)
        assert "fission" not in str([*facts["headers"], *answer.headers]).lower()


def test_a_back_end_is_told_who_asked_and_a_client_cannot_forge_that(edge):
    host = edge.expose()
    told = {
        "x-forwarded-for": edge.address,
        "x-real-ip": edge.address,
        "x-forwarded-host": host,
        "x-forwarded-proto": "http",
        "x-forwarded-port": "80",
    }
    for sent in ({}, dict.fromkeys(told, "192.0.2.1")):
        headers = edge.ask(host, headers=sent).facts["headers"]
        assert {name: headers[name] for name in told} == told
        assert headers["x-request-id"]


def test_requests_are_counted_by_ingress_and_service(edge):
    host = edge.host()
    edge.publish(ingress("counted", rule(host)))
    assert [edge.reached(host) for _ in range(3)] == ["a"] * 3
    labels = {"namespace": edge.namespace, "ingress": "counted", "service": "a", "code": "200"}
    assert edge.routers[0].metric("fissile_ingress_requests_total", **labels) == 3
