"""From an Ingress's back end to an endpoint: ports, readiness, balance and ExternalName."""

import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.edge import Edge, ingress_of
from tests.cluster.networking import endpoint_slice, path, service
from tests.harness.clients import wait_until


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    yield from Edge.open(release, tmp_path_factory)


@pytest.fixture
def refusing(edge):
    """A port that is taken, and on which nothing listens."""
    with socket.socket() as bound:
        bound.bind((edge.address, 0))
        yield bound.getsockname()[1]


def spread(edge, host, count=12, **options):
    return Counter(edge.reached(host, **options) for _ in range(count))


def test_a_port_is_the_services_by_name_or_by_number(edge):
    edge.objects.create("services", service("two", {"web": 80, "admin": 9000}, type="ClusterIP"))
    targets = {"admin": edge.backends["b"].port, "web": edge.backends["a"].port}
    edge.objects.create("endpointslices", endpoint_slice("two", "two", edge.address, targets))
    expected = {"web": "a", 80: "a", "admin": "b", 9000: "b"}
    host = edge.expose({}, *(path(f"/{port}", "two", port=port) for port in expected))
    assert {port: edge.reached(host, f"/{port}") for port in expected} == expected


def test_a_port_may_also_be_the_services_target_port(edge):
    new = service("targeted", {"web": 80, "admin": 9000})
    for port, target in zip(new["spec"]["ports"], (8080, "console"), strict=True):
        port["targetPort"] = target
    edge.objects.create("services", new)
    ports = {"web": edge.backends["a"].port, "admin": edge.backends["b"].port}
    edge.objects.create("endpointslices", endpoint_slice("both", "targeted", edge.address, ports))
    expected = {8080: "a", "console": "b"}
    host = edge.expose({}, *(path(f"/{port}", "targeted", port=port) for port in expected))
    assert {port: edge.reached(host, f"/{port}") for port in expected} == expected


def test_idle_endpoints_take_turns_and_a_busy_one_is_passed_over(edge):
    backends = [edge.backend(name) for name in ("one", "two", "three")]
    edge.serve("balanced", *(backend.port for backend in backends))
    host = edge.expose({}, path("/", "balanced"))
    assert spread(edge, host).keys() == {"one", "two", "three"}
    with ThreadPoolExecutor(2) as pool:
        try:
            calls = []
            for count in (1, 2):
                calls.append(pool.submit(edge.reached, host, headers={"X-Act": "hold"}))
                wait_until(lambda n=count: sum(len(b.held) for b in backends) == n, "a held call")
            (idle,) = (backend.name for backend in backends if not backend.held)
            assert spread(edge, host).keys() == {idle}
        finally:
            for backend in backends:
                backend.let_go.set()
    assert {call.result() for call in calls} == {"one", "two", "three"} - {idle}


def test_only_ready_endpoints_are_used_or_failing_those_the_ones_that_still_serve(edge):
    def mark(index, **conditions):
        endpoints = [{"addresses": [edge.address], "conditions": conditions}]
        edge.objects.patch("endpointslices", f"mixed-{index}", {"endpoints": endpoints})
        edge.sync()

    edge.serve("mixed", *(edge.backends[name].port for name in "abc"))
    host = edge.expose({}, path("/", "mixed"))
    mark(0, ready=False, serving=False)
    mark(1, ready=False, serving=True, terminating=True)
    assert spread(edge, host).keys() == {"c"}
    edge.objects.delete("endpointslices", "mixed-2")
    edge.sync()
    assert spread(edge, host).keys() == {"b"}
    mark(0, ready=True)
    assert spread(edge, host).keys() == {"a"}


def test_an_endpoint_that_refuses_costs_no_request_not_even_a_post(edge, refusing):
    edge.serve("limping", refusing, edge.backend("sound").port)
    host = edge.expose({}, path("/", "limping"))
    assert spread(edge, host, method="POST", body=b"payload") == {"sound": 12}
    assert [facts["length"] for facts in edge.backends["sound"].seen] == [7] * 12


def test_with_nothing_to_connect_to_the_answer_is_502(edge, refusing):
    edge.serve("down", refusing)
    assert edge.reached(edge.expose({}, path("/", "down"))) == 502


def test_a_back_end_that_is_missing_gives_503_and_a_warning_until_it_comes(edge):
    edge.objects.create("services", service("empty"))
    paths = [path("/service", "late"), path("/port", "a", port=81), path("/endpoints", "empty")]
    host = edge.expose({}, *paths)
    for each in paths:
        assert edge.ask(host, each["path"]).refusal == (503, "no_endpoints")
    edge.await_warning(ingress_of(host), "BackendUnusable", "late")
    edge.await_warning(ingress_of(host), "BackendUnusable", "81")
    edge.serve("late")
    edge.await_reached("late", host, "/service")


def test_an_external_name_is_followed_only_where_that_is_allowed(edge):
    """The name is that of a headless Service, so it resolves to this machine."""
    name, port = f"b.{edge.namespace}.svc.cluster.local", edge.backends["b"].port
    outside = service("outside", {"web": port}, type="ExternalName", externalName=name)
    edge.objects.create("services", outside)
    paths = [path("/named", "outside", port="web"), path("/numbered", "outside", port=port)]
    host = edge.expose({}, *paths)
    strict = edge.own_router()
    for each in paths:
        edge.await_reached("b", host, each["path"])
        assert edge.ask(host, each["path"]).facts["headers"]["host"] == host
        assert edge.reached(host, each["path"], router=strict) == 503
