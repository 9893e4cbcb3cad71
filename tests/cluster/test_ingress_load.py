"""Routes, certificates and pods change under load, and no client notices."""

import contextlib
import hashlib
import itertools
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from websockets.sync.client import connect

from tests.cluster import backend
from tests.cluster.edge import Edge, Visitor, new_name, presented
from tests.cluster.networking import ingress, path, rule, tls
from tests.harness.clients import wait_until
from tests.harness.kubernetes import is_ready

pytestmark = pytest.mark.alone

CHANGES = 1000
LABELS = {"app": "shop"}


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    yield from Edge.open(release, tmp_path_factory)


class Repeating:
    """Does each of its jobs again and again, in a thread of its own. Any error fails the test."""

    def __init__(self, pause):
        self.pause, self.done, self.runs = pause, threading.Event(), []
        self.pool = ThreadPoolExecutor(32)

    def add(self, job):
        """Gives the list of the job's results, which grows."""
        results = []

        def repeat():
            while not self.done.wait(self.pause):
                results.append(job())

        self.runs.append((self.pool.submit(repeat), results))
        return results

    def await_more(self, count):
        for run, results in self.runs:
            goal = len(results) + count
            wait_until(lambda r=run, got=results, n=goal: r.done() or len(got) >= n, "more load")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.done.set()
        self.pool.shutdown()
        for run, _ in self.runs:
            run.result()


def deployment(edge, version):
    """As a careful user writes it: a pod outlasts its endpoint, and finishes what it has begun."""
    container = {
        "name": "shop",
        "image": edge.image("python"),
        "command": ["python3", "-c", Path(backend.__file__).read_text()],
        "env": [{"name": "VERSION", "value": version}],
        "ports": [{"name": "web", "containerPort": 8888}],
        "readinessProbe": {"tcpSocket": {"port": "web"}, "periodSeconds": 1, "failureThreshold": 1},
        "lifecycle": {"preStop": {"sleep": {"seconds": 3}}},
    }
    pod = {"containers": [container], "terminationGracePeriodSeconds": 300}
    spec = {
        "replicas": 2,
        "selector": {"matchLabels": LABELS},
        "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": LABELS}, "spec": pod},
    }
    return {"metadata": {"name": "shop"}, "spec": spec}


def await_pods(edge, version):
    def versions():
        ready = filter(is_ready, edge.objects.select("pods", **LABELS))
        return [pod["spec"]["containers"][0]["env"][0]["value"] for pod in ready]

    wait_until(lambda: versions() == [version] * 2, f"two pods of {version}", 120)


def serving(edge):
    """The addresses of the pods that pass their probe, terminating or not."""
    slices = edge.objects.select("endpointslices", **{"kubernetes.io/service-name": "shop"})
    endpoints = (one for each in slices for one in each["endpoints"] or [])
    return {one["addresses"][0] for one in endpoints if one["conditions"]["serving"]}


def shop(host, *more, seconds=60):
    nginx = {"ssl-redirect": "false", "proxy-read-timeout": seconds}
    return ingress("shop", rule(host, path("/", "shop"), *more), nginx=nginx, tls=tls("shop", host))


def route_changes(edge, host):
    """Makes one change at each step: beside the busy route, on other hosts, and to itself."""
    for index in itertools.count():
        name = f"passing-{index}"
        yield edge.objects.create("ingresses", ingress(name, rule(host, path(f"/{name}"))))
        yield edge.objects.patch("ingresses", name, ingress(name, rule(edge.host(name))))
        change = shop(host, path(f"/extra-{index}", "b"), seconds=61 + index)
        yield edge.objects.patch("ingresses", "shop", change)
        yield edge.objects.delete("ingresses", name)


def test_route_changes_a_renewal_and_a_rollout_fail_no_request_and_cut_no_stream(edge):
    host = edge.host()
    edge.objects.create("deployments", deployment(edge, "v1"))
    spec = {"selector": LABELS, "ports": [{"port": 80, "targetPort": "web"}]}
    edge.objects.create("services", {"metadata": {"name": "shop"}, "spec": spec})
    certificate = edge.certify("shop", host)
    await_pods(edge, "v1")
    old = {pod["status"]["podIP"] for pod in edge.objects.select("pods", **LABELS)}
    edge.publish(shop(host))
    edge.await_reached("v1", host)

    with contextlib.ExitStack() as stack:

        def visitor(router, secure):
            return stack.enter_context(contextlib.closing(Visitor(router, host, secure)))

        def asking(client, **options):
            return lambda: client.ask(**options).facts["name"]

        def echo():
            websocket.send(word := new_name())
            assert websocket.recv(30) == word

        # Both streams are with pods of v1, which go on with them after they have been replaced.
        plain = socket.create_connection(edge.addresses["tls"].removeprefix("http://").split(":"))
        # This client hangs if a TLS 1.3 ticket comes on one of its threads as the other writes.
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.check_hostname, trust.verify_mode = False, ssl.CERT_NONE
        trust.maximum_version = ssl.TLSVersion.TLSv1_2
        websocket = stack.enter_context(connect(f"wss://{host}/", sock=plain, ssl=trust))
        download = visitor(edge.routers[-1], False).begin(headers={"X-Act": "download"})
        digest = hashlib.sha256()
        kept = [
            asking(visitor(router, secure), **options)
            for router in edge.routers
            for secure in (False, True)
            for options in ({}, {"method": "POST", "body": b"order"})
        ]
        with Repeating(0.04) as load:
            versions = [load.add(job) for job in kept]
            versions.append(load.add(lambda: edge.ask(host, secure=True).facts["name"]))
            load.add(echo)
            load.add(lambda: digest.update(download.read(4096)))
            load.await_more(3)

            for count, _ in zip(range(CHANGES), route_changes(edge, host), strict=False):
                if count == CHANGES // 10:
                    edge.objects.patch("deployments", "shop", deployment(edge, "v2"))
                if count == CHANGES // 2:
                    edge.renew("shop", certificate)
            await_pods(edge, "v2")
            edge.await_reached("b", host, f"/extra-{CHANGES // 4 - 1}")
            wait_until(lambda: old.isdisjoint(serving(edge)), "the old pods to stop serving")
            edge.sync()
            load.await_more(5)

        assert {(seen[0], seen[-1]) for seen in versions} == {("v1", "v2")}
        assert {presented(router, host) for router in edge.routers} == {certificate.der}
        echo()
        assert download.length > 0
        digest.update(download.read())
        assert digest.digest() == hashlib.sha256(backend.BLOCK * backend.BLOCKS).digest()


def test_a_new_route_goes_from_404_to_200_with_nothing_between(edge):
    """Each comes with a new Service, so a router may hear of the three objects in any order."""
    for _ in range(10):
        host = edge.host(name := new_name())
        with contextlib.ExitStack() as stack:
            visitors = [
                stack.enter_context(contextlib.closing(Visitor(router, host)))
                for router in edge.routers
            ]
            with Repeating(0) as load:
                seen = [load.add(lambda v=visitor: v.ask("/new").status) for visitor in visitors]
                load.await_more(1)
                edge.serve(name, edge.backends["a"].port)
                edge.objects.create("ingresses", ingress(name, rule(host, path("/", name))))
                edge.await_reached("a", host)
                load.await_more(3)
        for statuses in seen:
            assert [status for status, _ in itertools.groupby(statuses)] == [404, 200]
