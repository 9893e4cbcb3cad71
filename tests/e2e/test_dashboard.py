"""The dashboard and the alerts, in a real Prometheus with classic histograms, and with native."""

import contextlib
import re
import time
from pathlib import Path

import pytest

from tests.e2e.building import await_build, source, submit
from tests.e2e.canaries import Canary, add_functions
from tests.e2e.dashboard import (
    ALERTS,
    INGRESS_PANELS,
    ONLY_ON_A_CLUSTER,
    PANELS,
    VARIABLES,
    expand,
    lines,
    metrics_of_alerts,
    undocumented,
)
from tests.e2e.deliveries import await_metric
from tests.e2e.prometheus import FORMATS, Scrape, catch_up, promtool, scraping_both_ways
from tests.e2e.traffic import burst, call, send
from tests.harness.brokers.jetstream import JetStream
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("tests/cluster/test_monitoring.py scrapes the components")

DELAY = 0.5
# The most that one bucket of `fissile_request_seconds` is wider than the one before.
BUCKET_RATIO = 5 / 3


def strain(server):
    """A cold start, a queue, a refusal to grow and a crash."""
    assert {answer.status for answer in burst([server], "single", 2, sleep=0.05)} == {200}
    assert {answer.status for answer in burst([server], "single", 4, sleep=0.05)} == {200}
    (instance,) = server.instances("single")
    assert send(server, "single", "POST", exit=1).status == 502
    wait_until(lambda: instance not in server.instances("single"), "the crash to be noticed")


@pytest.fixture(scope="module")
def scrapers(server, tmp_path_factory):
    """They have seen a bit of everything. A rate needs a series to grow after its first sample."""
    folder = tmp_path_factory.mktemp("prometheus")
    with (
        scraping_both_ways(folder, server.addresses["metrics"], interval="500ms") as scrapers,
        contextlib.closing(JetStream(tmp_path_factory.mktemp("nats"))) as broker,
    ):
        broker.start()
        broker.create("orders")
        add_functions(server)
        consume = ["--mqtype", broker.mqtype, "--topic", "orders", "--function", "old"]
        server.cli(
            "mqt", "create", "--name", "orders", *consume, f"--metadata=natsServer={broker.url}"
        )
        server.cli("timer", "create", "--name", "tick", "--function", "old", "--cron", "@every 1s")
        Canary(server, "rollout").create(step=30, interval="1h").await_steps(30)
        submit(server, "built", source(server))
        await_build(server, "built", "succeeded")
        server.deploy("single", "--concurrency", "1")
        server.deploy("delayed", "--rpp", "8")
        call(server, "delayed")
        # The second begins without an instance.
        strain(server)
        strain(server)
        await_metric(server, 1, "fission_mqt_status")
        wait_until(lambda: "fission_mqt_message_lag" in server.scrape(), "the broker's lag")
        catch_up(scrapers)
        strain(server)
        catch_up(scrapers)
        yield scrapers


@pytest.fixture(params=FORMATS)
def prometheus(request, scrapers):
    return scrapers[request.param]


@pytest.mark.parametrize("title", [title for title in PANELS if title not in INGRESS_PANELS])
def test_every_query_of_a_panel_has_data(prometheus, title):
    assert lines(prometheus, title).keys() == lines(prometheus, title, namespace="default").keys()


def test_the_panels_show_what_happened(prometheus):
    assert 0 < lines(prometheus, "Server errors")["Server errors"] < 1
    assert lines(prometheus, "Weight of the new function") == {"default/rollout": 30}
    assert lines(prometheus, "Canaries by state") == {"pending": 1}
    assert lines(prometheus, "Instances")["default/delayed"] == 1
    assert lines(prometheus, "Warm pools")["default/python wanted"] == 2
    assert lines(prometheus, "Errors by function").keys() == {"default/single"}
    assert len(lines(prometheus, "Failures by cause", function="single")) == 1
    assert lines(prometheus, "Requests that waited for a start")["default/single"] > 0
    starts = lines(prometheus, "Starts and crashes", function="single")
    assert {legend for legend, rate in starts.items() if rate} == {"started", "crashed"}


def test_a_delay_in_one_call_of_twenty_is_the_p99_and_not_the_p90(server, prometheus):
    began = time.monotonic()
    assert {answer.status for answer in burst([server], "delayed", 5, sleep=DELAY)} == {200}
    slowest = time.monotonic() - began
    for _ in range(95):
        call(server, "delayed")
    prometheus.catch_up()
    total = lines(prometheus, "Total time", function="delayed")
    assert total["p50"] <= total["p90"] < DELAY <= total["p99"] <= slowest * BUCKET_RATIO
    assert lines(prometheus, "p99 by function")["default/delayed"] == pytest.approx(
        total["p99"], 0.05
    )
    assert lines(prometheus, "Server errors", function="delayed") == {"Server errors": 0}


def test_the_variables_offer_the_namespaces_and_their_functions(prometheus):
    def offered(variable, **chosen):
        query = expand(VARIABLES[variable]["query"], **chosen)
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        return {labels[label] for labels, _ in prometheus.query(selector)}

    assert offered("namespace") == {"default"}
    assert offered("function") >= {"single", "delayed"}
    assert offered("function", namespace="elsewhere") == set()


def test_the_scrape_is_valid_documented_and_has_what_the_alerts_read(server, scrapers):
    scrape = Scrape(server.scrape())
    scrape.assert_valid()
    assert undocumented(scrape) == set()
    absent = metrics_of_alerts() - scrape.types.keys()
    assert {name for name in absent if not name.startswith(ONLY_ON_A_CLUSTER)} == set()


def test_each_alert_fires_when_it_should():
    cases = Path(__file__).with_name("alert_cases.yaml")
    assert promtool("check", "rules", "--lint-fatal", ALERTS) == ""
    assert promtool("test", "rules", cases) == ""
    for name in re.findall(r"alert: (\w+)", ALERTS.read_text()):
        assert f'alertname="{name}"' in cases.read_text()
