"""Prometheus scrapes each component: the metrics and panels that only a cluster has."""

import pytest

from tests.cluster.edge import Edge, ingress_of
from tests.cluster.networking import path
from tests.e2e.dashboard import INGRESS_PANELS, lines, undocumented
from tests.e2e.prometheus import Scrape, catch_up, scraping_both_ways
from tests.e2e.traffic import call
from tests.harness.clients import fetch, wait_until
from tests.harness.release import METRICS_PORT


@pytest.fixture(scope="module")
def edge(release, tmp_path_factory):
    yield from Edge.open(release, tmp_path_factory)


def targets(release):
    """The component of each URL."""
    pods = ((name, pod) for name, own in release.pods.items() if name != "queue" for pod in own)
    return {release.reach(pod, METRICS_PORT)[0]: name for name, pod in pods}


def scrapes(release):
    for url, component in targets(release).items():
        yield component, Scrape(fetch(url, "/metrics")[2].decode())


def assert_shown(prometheus, edge, name, host):
    def shown(title):
        return lines(prometheus, title, namespace=edge.namespace)

    requests, p99, endpoints = map(shown, INGRESS_PANELS)
    here = f"{edge.namespace}/"
    assert requests[f"{here}{ingress_of(host)}: 200"] > 0
    assert p99[here + ingress_of(host)] > 0
    assert (endpoints[f"{here}a:80"], endpoints[f"{here}absent:80"]) == (1, 0)
    assert shown("Requests by function").keys() == shown("p99 by function").keys() == {here + name}
    assert shown("Instances") == {here + name: 1}
    assert shown("Warm pools")[f"{here}python wanted"] == 1


def test_the_dashboard_joins_what_the_components_report(release, edge, name, tmp_path):
    with scraping_both_ways(tmp_path, *targets(release), interval="1s") as scrapers:
        edge.add_environment("python", "--poolsize", "1")
        edge.deploy(name, "--concurrency", "1")
        host = edge.expose({}, path("/", "a"), path("/none", "absent"))
        for _ in range(2):
            for router in edge.routers:
                call(router, name)
                assert edge.reached(host, router=router) == "a"
            catch_up(scrapers)
        for prometheus in scrapers.values():
            assert_shown(prometheus, edge, name, host)

    for component, scrape in scrapes(release):
        scrape.assert_valid()
        assert undocumented(scrape) == set()
        assert component == "triggers" or scrape.total("http_requests_total") > 0

    for kind in ("ingresses", "httptriggers", "functions", "environments"):
        edge.objects.delete_all(kind)
    wait_until(
        lambda: not any(scrape.mentions(edge.namespace) for _, scrape in scrapes(release)),
        "the namespace's series to go",
    )
