"""Quantiles are true in native histograms and in `top`, and both formats count the same."""

import json
import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.prometheus import Scrape, catch_up, scraping_both_ways
from tests.e2e.traffic import call, send
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("tests/cluster/test_monitoring.py scrapes the components")

# Both are in one classic bucket.
SLEEPS = {"fast": 0.325, "slow": 0.455}
QUANTILES = {"p50": 0.5, "p99": 0.99}
TOLERANCE = 0.05


@pytest.fixture(scope="module")
def scrapers(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    with scraping_both_ways(folder, server.addresses["metrics"], interval="500ms") as scrapers:
        yield scrapers


@pytest.fixture(scope="module")
def measured(server, scrapers):
    """By function, the sorted times of all its calls, as its client saw them."""

    def timed(name):
        began = time.monotonic()
        call(server, name, sleep=SLEEPS[name])
        return time.monotonic() - began

    for name in SLEEPS:
        server.deploy(name, "--minscale", "1", "--maxscale", "1", "--rpp", "4", kind="newdeploy")
    server.deploy("crashing")
    assert send(server, "crashing", "POST", exit=1).status == 502
    with ThreadPoolExecutor(4) as pool:
        times = {name: sorted(pool.map(timed, [name] * 20)) for name in SLEEPS}
    catch_up(scrapers)
    return times


def assert_true(found, name, times):
    """The router's time is between the function's and the client's, however busy the machine."""
    for key, quantile in QUANTILES.items():
        clients = times[math.ceil(quantile * len(times)) - 1]
        print(f"{name} {key}: {found[key]:.4f} s, and {clients:.4f} s for the client")
        assert SLEEPS[name] * (1 - TOLERANCE) <= found[key] <= clients * (1 + TOLERANCE), key


@pytest.mark.parametrize("name", SLEEPS)
def test_a_native_histogram_has_the_clients_quantiles(scrapers, measured, name):
    series, found = f'fissile_request_seconds{{function_name="{name}"}}', {}
    for key, quantile in QUANTILES.items():
        ((_, found[key]),) = scrapers["native"].query(f"histogram_quantile({quantile}, {series})")
    assert_true(found, name, measured[name])


@pytest.mark.parametrize("name", SLEEPS)
def test_top_has_the_clients_quantiles(server, measured, name):
    def counted():
        (found,) = json.loads(server.cli("top", "--name", name, "--since", "1h", "-o", "json"))
        return found["calls"] == len(measured[name]) and found

    assert_true(wait_until(counted, "every call to be counted"), name, measured[name])


def values(prometheus, expression):
    """By the series' labels. `rate` and its like drop the name, so this does too."""
    found = prometheus.query(expression)
    return {json.dumps({**labels, "__name__": ""}, sort_keys=True): v for labels, v in found}


def test_both_formats_have_the_same_series_counts_and_sums(server, scrapers, measured):
    classic, native = scrapers["classic"], scrapers["native"]
    types, finer = Scrape(server.scrape()).types, set()
    for metric, kind in types.items():
        if kind != "histogram":
            assert values(native, metric).keys() == values(classic, metric).keys(), metric
            assert kind == "gauge" or values(native, metric) == values(classic, metric), metric
            continue
        for part in ("count", "sum"):
            either = values(native, f"histogram_{part}({metric}) or {metric}_{part}")
            assert either == pytest.approx(values(classic, f"{metric}_{part}"), abs=1e-6), metric
        if native.query(f"histogram_count({metric})"):
            assert native.query(f"{metric}_bucket") == []
            finer.add(metric)
    assert finer >= {"fissile_request_seconds", "fission_function_running_seconds"}
    ((_, calls),) = native.query('histogram_count(fissile_request_seconds{function_name="slow"})')
    assert calls == len(measured["slow"])


def test_a_failure_names_its_function_in_both_formats(server, scrapers, measured):
    for prometheus in scrapers.values():
        ((labels, count),) = prometheus.query("fission_invocation_failures_total > 0")
        named = (labels["function_namespace"], labels["function_name"], count)
        assert named == (server.namespace, "crashing", 1)
