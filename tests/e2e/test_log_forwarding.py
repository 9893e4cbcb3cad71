"""Functions' logs, sent on by OTLP."""

import time

import pytest

from tests.e2e.collector import collecting
from tests.e2e.logs import await_line, say
from tests.e2e.traffic import call
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("a cluster's logger sends them")

SEVERITY_ERROR = 17


@pytest.fixture
def collector():
    with collecting() as collector:
        yield collector


def await_text(collector, text):
    wait_until(lambda: text in collector.texts(), f"'{text}' at the collector")


def test_records_arrive_with_their_attributes_and_wait_while_the_collector_is_away(
    collector, start
):
    headers = {"OTEL_EXPORTER_OTLP_HEADERS": "X-Scope-OrgID=shop,Authorization=Basic%20abc"}
    server = start("--otlp-logs-url", collector.url, env=headers)
    server.deploy("hello")
    server.get("/hello?say=ERROR+gr%C3%BCn", headers={"X-Fission-Request-Id": "order-1"})
    await_text(collector, "ERROR grün")
    (record,) = collector.records
    assert record["attributes"] == {
        "service.name": "hello",
        "service.namespace": "default",
        "service.instance.id": await_line(server, "hello", "grün")["instance"],
        "request.id": "order-1",
    }
    assert record["severityNumber"] == SEVERITY_ERROR
    assert int(record["timeUnixNano"]) / 1e9 == pytest.approx(time.time(), abs=120)
    sent = [collector.headers[name] for name in ("Content-Type", "X-Scope-OrgID", "Authorization")]
    assert sent == ["application/json", "shop", "Basic abc"]

    collector.status = 503
    say(server, "hello", "while away")
    wait_until(lambda: collector.refusals, "a refusal")
    say(server, "hello", "still away")
    collector.status = 200
    await_text(collector, "still away")
    assert collector.texts() == ["ERROR grün", "while away", "still away"]


@pytest.mark.slow
def test_a_batch_that_can_never_be_taken_holds_up_no_other(collector, start):
    server = start(env={"OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": collector.url})
    server.deploy("hello")
    collector.status = 400
    say(server, "hello", "refused")
    wait_until(lambda: collector.refusals, "a refusal")
    collector.status = 200
    say(server, "hello", "taken")
    await_text(collector, "taken")
    assert collector.texts() == ["taken"]
    assert "400" in server.log()


@pytest.mark.slow
def test_each_record_is_sent_once_over_a_reload_and_a_stop(collector, start):
    server = start("--otlp-logs-url", collector.url)
    server.deploy("hello")
    say(server, "hello", "one")
    await_text(collector, "one")
    collector.status = None
    say(server, "hello", "two")
    wait_until(lambda: collector.refusals, "a refusal")
    server.reload()
    collector.status = 200
    await_text(collector, "two")
    call(server, "hello", say="three")
    server.stop()
    server.start()
    say(server, "hello", "four")
    await_text(collector, "four")
    assert collector.texts() == ["one", "two", "three", "four"]
