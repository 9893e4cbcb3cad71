"""Listeners and endpoints of either family. The test cluster's pods have IPv6 only on loopback."""

import socket
import sys

import pytest

from tests.cluster.backend import Backend
from tests.cluster.edge import PRIVATE_CLASS, Edge
from tests.cluster.networking import endpoint_slice, ingress, path, rule, service
from tests.cluster.owned import await_one
from tests.harness.kubernetes import OutOfReach, command, name_of

NODE_IPV6 = "fd00:10:244::1"  # See scripts/cluster.
CONNECT = """
import socket, sys
for port in sys.argv[1:]:
    with socket.socket(socket.AF_INET6) as probe:
        print(probe.connect_ex(("::1", int(port))))
"""


class Backend6(Backend):
    address_family = socket.AF_INET6


@pytest.fixture(autouse=True)
def node_has_ipv6():
    try:
        socket.create_server((NODE_IPV6, 0), family=socket.AF_INET6).close()
    except OSError as error:
        raise OutOfReach("it needs the node of scripts/cluster, on a kernel with IPv6") from error


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    yield from Edge.open(release, tmp_path_factory)


def closed_ports(python, ports):
    """Those on which nothing accepts at ::1. `python` runs one in a pod's network."""
    errors = command(*python, "-c", CONNECT, *map(str, ports)).split()
    return [port for port, error in zip(ports, errors, strict=True) if error != "0"]


def test_every_port_of_the_components_and_of_their_pods_takes_ipv6(server, name):
    release = server.release
    for component, (pod, *_) in release.pods.items():
        ports = [port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]]
        python = ["nsenter", "--net", f"--target={release.process(pod)}", sys.executable]
        assert closed_ports(python, ports) == [], component

    source = server.zip({"main.py": "def main(): return 'built'"})
    server.cli("fn", "create", "--name", name, "--env", "python", "--src", source)
    for labels, ports in [
        ({"functionName": name}, [8888, 8000]),
        ({"owner": "buildermgr"}, [8000]),
    ]:
        pod = name_of(await_one(server, "pods", **labels))
        python = ["kubectl", "exec", pod, "--namespace", server.namespace, "--", "python3"]
        assert closed_ports(python, ports) == [], pod


def test_a_service_is_reached_by_ipv6_only_if_it_has_no_ipv4_endpoint(edge):
    backend = Backend6("six", (NODE_IPV6, 0))
    edge.cleanup.callback(backend.close)
    edge.objects.create("services", service("six"))
    for name in ("six", "a"):
        endpoints = endpoint_slice(f"{name}-ipv6", name, NODE_IPV6, {"http": backend.port})
        edge.objects.create("endpointslices", endpoints | {"addressType": "IPv6"})
    host = edge.host()
    paths = path("/six", "six"), path("/both", "a")
    edge.publish(ingress("both", rule(host, *paths), ingressClassName=PRIVATE_CLASS))

    # Unlike the release's, it is on the node, and so reaches both families.
    router = edge.own_router()
    assert edge.reached(host, "/six", router=router) == "six"
    assert {edge.reached(host, "/both", router=router) for _ in range(10)} == {"a"}
