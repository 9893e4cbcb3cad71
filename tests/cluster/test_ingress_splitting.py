"""The annotations of ingress-nginx for cookie affinity and for canaries."""

from collections import Counter
from contextlib import closing

import pytest

from tests.cluster.edge import Edge, Visitor, new_name
from tests.cluster.networking import NGINX, endpoint_slice, ingress, path, rule, service

AFFINITY = {"affinity": "cookie"}


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    yield from Edge.open(release, tmp_path_factory)


def spread(edge, host, count=10, headers=None, target="/"):
    """Who answers `count` requests to each router."""
    names = Counter()
    for router in edge.routers:
        with closing(Visitor(router, host)) as visitor:
            names.update(visitor.ask(target, headers=headers).facts["name"] for _ in range(count))
    return names


def cookie_of(answer):
    return {"Cookie": f"other=1; {answer.headers['Set-Cookie'].partition(';')[0]}"}


def with_canary(edge, nginx, main=None):
    """A host whose main Ingress leads to `a` and whose canary to `b`, and the canary's name."""
    host, name = edge.expose(main, path("/"), path("/only-main")), new_name()
    edge.publish(ingress(name, rule(host, path("/", "b")), nginx={"canary": "true", **nginx}))
    return host, name


def test_affinity_keeps_a_client_on_its_endpoint_on_every_router_until_that_goes(edge):
    edge.serve("sticky", *(edge.backends[name].port for name in "abc"))
    host = edge.expose(AFFINITY, path("/", "sticky"))
    assert spread(edge, host).keys() == set("abc")
    first = edge.ask(host)
    name, cookie = first.facts["name"], cookie_of(first)
    assert first.headers["Set-Cookie"].startswith("INGRESSCOOKIE=")
    assert spread(edge, host, headers=cookie).keys() == {name}
    assert "Set-Cookie" not in edge.ask(host, headers=cookie).headers
    assert "Set-Cookie" in edge.ask(host, headers={"Cookie": "INGRESSCOOKIE=nonsense"}).headers

    edge.objects.delete("endpointslices", f"sticky-{'abc'.index(name)}")
    edge.sync()
    moved = edge.ask(host, headers=cookie)
    assert moved.facts["name"] != name
    assert spread(edge, host, headers=cookie_of(moved)).keys() == {moved.facts["name"]}


@pytest.mark.parametrize(
    ("settings", "name", "attributes"),
    [
        ({"expires": 60}, "INGRESSCOOKIE", {"Path=/shop", "Max-Age=60"}),
        (
            {
                "name": "route",
                "path": "/",
                "max-age": 600,
                "domain": "example.test",
                "samesite": "Strict",
                "secure": "true",
            },
            "route",
            {"Path=/", "Max-Age=600", "Domain=example.test", "SameSite=Strict", "Secure"},
        ),
    ],
)
def test_the_session_cookie_annotations_shape_the_cookie(edge, settings, name, attributes):
    nginx = {f"session-cookie-{key}": value for key, value in settings.items()}
    host = edge.expose(AFFINITY | nginx, path("/shop"))
    pair, *rest = edge.ask(host, "/shop/cart").headers["Set-Cookie"].split("; ")
    assert (pair.partition("=")[0], set(rest)) == (name, attributes | {"HttpOnly"})


def test_the_cookie_is_secure_when_it_is_set_over_https(edge):
    def marks(host, secure):
        return edge.ask(host, secure=secure).headers["Set-Cookie"].split("; ").count("Secure")

    usual, always = edge.expose(AFFINITY), edge.expose(AFFINITY | {"session-cookie-secure": "true"})
    assert [marks(usual, False), marks(usual, True), marks(always, True)] == [0, 1, 1]


def test_canary_weight_is_exact_and_follows_changes(edge):
    host, name = with_canary(edge, {"canary-weight": 30})
    shares = spread(edge, host, 500)
    assert abs(100 * shares["b"] / shares.total() - 30) <= 1
    assert spread(edge, host, target="/only-main").keys() == {"a"}
    for weight, expected in (("0", "a"), ("100", "b")):
        change = {"metadata": {"annotations": {f"{NGINX}canary-weight": weight}}}
        edge.objects.patch("ingresses", name, change)
        edge.sync()
        assert spread(edge, host, 20).keys() == {expected}
    edge.objects.delete("ingresses", name)
    edge.await_reached("a", host)


@pytest.mark.parametrize(("weight", "total", "percent"), [(300, 400, 75), (30, 40, 30)])
def test_canary_weight_total_is_at_least_100(edge, weight, total, percent):
    host, _ = with_canary(edge, {"canary-weight": weight, "canary-weight-total": total})
    shares = spread(edge, host, 100)
    assert abs(100 * shares["b"] / shares.total() - percent) <= 3


def test_the_main_service_takes_all_while_the_canarys_has_no_endpoint(edge):
    edge.objects.create("services", service("unready"))
    host, pinned = edge.expose(), {"X-Canary": "always"}
    nginx = {"canary": "true", "canary-weight": 50, "canary-by-header": "X-Canary"}
    edge.publish(ingress(new_name(), rule(host, path("/", "unready")), nginx=nginx))

    def answering():
        return [set(spread(edge, host, headers=headers)) for headers in ({}, pinned)]

    assert answering() == [{"a"}, {"a"}]
    ports = {"http": edge.backends["b"].port}
    edge.objects.create("endpointslices", endpoint_slice("unready", "unready", edge.address, ports))
    edge.sync()
    assert answering() == [{"a", "b"}, {"b"}]
    edge.objects.delete("services", "unready")
    edge.sync()
    assert answering() == [{"a"}, {"a"}]


@pytest.mark.parametrize(
    ("nginx", "expected"),
    [
        ({}, {"always": "b", "never": "a", "other": "a"}),
        ({"canary-weight": 100}, {"always": "b", "never": "a", "other": "b"}),
        ({"canary-by-header-value": "beta"}, {"beta": "b", "always": "a", "betas": "a"}),
        ({"canary-by-header-pattern": "^eu-[0-9]+$"}, {"eu-1": "b", "us-1": "a", "always": "a"}),
        (
            {"canary-by-header-pattern": "eu", "canary-by-header-value": "us"},
            {"eu": "a", "us": "b"},
        ),
    ],
)
def test_canary_by_header(edge, nginx, expected):
    host, _ = with_canary(edge, {"canary-by-header": "X-Canary", **nginx})
    assert {
        value: edge.reached(host, headers={"x-canary": value}) for value in expected
    } == expected


def test_canary_by_cookie_comes_after_the_header_and_before_the_weight(edge):
    nginx = {"canary-by-header": "X-Canary", "canary-by-cookie": "beta", "canary-weight": 50}
    host, _ = with_canary(edge, nginx)
    for headers, expected in [
        ({"Cookie": "x=1; beta=always"}, {"b"}),
        ({"Cookie": "beta=never"}, {"a"}),
        ({"Cookie": "beta=always", "X-Canary": "never"}, {"a"}),
        ({"Cookie": "beta=always", "X-Canary": "other"}, {"b"}),
        ({"Cookie": "beta=other"}, {"a", "b"}),
    ]:
        assert spread(edge, host, headers=headers).keys() == expected, headers


def test_with_affinity_a_client_stays_on_its_side_of_a_canary(edge):
    host, _ = with_canary(edge, {"canary-weight": 50}, main=AFFINITY)
    answers = {answer.facts["name"]: answer for answer in (edge.ask(host) for _ in range(6))}
    for name in "ab":
        assert spread(edge, host, headers=cookie_of(answers[name])).keys() == {name}


def test_an_affinity_cookie_goes_before_the_canarys_header_and_cookie(edge):
    nginx = {"canary-by-header": "X-Canary", "canary-by-cookie": "beta"}
    host, _ = with_canary(edge, nginx, main=AFFINITY)
    for name, first, then in (("a", "never", "always"), ("b", "always", "never")):
        cookie = cookie_of(edge.ask(host, headers={"X-Canary": first}))["Cookie"]
        for sent in ({"Cookie": cookie, "X-Canary": then}, {"Cookie": f"{cookie}; beta={then}"}):
            assert spread(edge, host, 2, sent).keys() == {name}, sent


def test_a_canary_is_behind_the_main_ingresss_guard_and_serves_nothing_alone(edge):
    closed = {"whitelist-source-range": "192.0.2.0/24"}
    host, _ = with_canary(edge, {"canary-weight": 100}, main=closed)
    assert edge.reached(host) == 403
    assert edge.reached(edge.expose({"canary": "true", "canary-weight": 100})) == 404
