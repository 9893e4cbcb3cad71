"""What the chart gives to Prometheus, Grafana and a collector of traces."""

import json

import pytest
import yaml

from tests.chart.rendering import CHART, COMPONENTS, EVERYTHING, NAMESPACE, Release
from tests.e2e.prometheus import promtool

KINDS = {"podMonitor": "PodMonitor", "alerts": "PrometheusRule", "dashboard": "ConfigMap"}
ALERTS = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())


def only(part, **values):
    """The one object that this part of `monitoring` adds."""
    (found,) = Release({f"monitoring.{part}": {"enabled": True, **values}}).all(*KINDS.values())
    assert found["kind"] == KINDS[part]
    return found


def test_nothing_is_made_or_exported_until_asked_for():
    release = Release()
    assert not release.all(*KINDS.values())
    for flag in ("--otlp-endpoint", "--trace-ratio", "--access-log", "--no-async-header"):
        assert release.flags("router", flag) == []


@pytest.mark.parametrize("part", KINDS)
def test_each_object_takes_the_labels_by_which_it_is_found(part):
    metadata = only(part, labels={"release": "stack", "app.kubernetes.io/name": "x"})["metadata"]
    labels = metadata["labels"]
    assert (labels["release"], labels["app.kubernetes.io/name"]) == ("stack", "fissile")
    assert metadata["namespace"] == NAMESPACE


def test_the_monitor_scrapes_each_component_as_the_job_that_the_alerts_name():
    release = Release({**EVERYTHING, "monitoring.podMonitor.interval": "15s"})
    monitor = release.spec("PodMonitor", "fissile")
    assert monitor["podMetricsEndpoints"] == [
        {"port": "metrics", "honorLabels": True, "interval": "15s"}
    ]
    (among,) = monitor["selector"]["matchExpressions"]
    candidates = release.selected(monitor["selector"]["matchLabels"])
    scraped = [name for name in candidates if release.labels(name)[among["key"]] in among["values"]]
    assert scraped == [*COMPONENTS, "logger"]
    for name in scraped:
        assert {"name": "metrics", "containerPort": 8080} in release.container(name)["ports"]
        assert f'up{{job="{release.labels(name)[monitor["jobLabel"]]}"}}' in str(ALERTS)


def test_the_monitor_asks_for_native_histograms_only_when_told_to():
    """An older operator's CRD lacks the field, and so would refuse even a `false`."""
    assert "scrapeNativeHistograms" not in only("podMonitor")["spec"]
    assert only("podMonitor", nativeHistograms=True)["spec"]["scrapeNativeHistograms"] is True


def test_the_rule_is_the_file_of_alerts_and_prometheus_takes_it(tmp_path):
    spec = only("alerts")["spec"]
    assert spec == ALERTS
    (tmp_path / "rules").write_text(json.dumps(spec))
    assert promtool("check", "rules", tmp_path / "rules") == ""


def test_alerts_are_left_out_by_name():
    first, *rest, last = ALERTS["groups"][0]["rules"]
    (group,) = only("alerts", disabled=[first["alert"], last["alert"]])["spec"]["groups"]
    assert group["rules"] == rest


def test_the_dashboard_is_whole_and_where_grafanas_sidecar_looks():
    found = only("dashboard", namespace="grafana", annotations={"grafana_folder": "Functions"})
    assert found["data"] == {"fissile.json": (CHART / "monitoring/dashboard.json").read_text()}
    metadata = found["metadata"]
    assert (metadata["namespace"], metadata["labels"]["grafana_dashboard"]) == ("grafana", "1")
    assert metadata["annotations"] == {"grafana_folder": "Functions"}


@pytest.mark.parametrize("ratio", [0, 0.00001, 1, "0.25"])
def test_the_router_is_told_where_spans_go_and_how_many(ratio):
    endpoint = "http://collector.example.test:4318"
    release = Release({"router.tracing": {"endpoint": endpoint, "ratio": ratio}})
    assert release.flags("router", "--otlp-endpoint") == [endpoint]
    assert list(map(float, release.flags("router", "--trace-ratio"))) == [float(ratio)]
    assert "OTEL_EXPORTER_OTLP_HEADERS" not in release.secrets("router")


def test_the_collectors_headers_come_from_a_secret_and_the_access_log_goes_to_standard_output():
    release = Release(EVERYTHING)
    assert release.secrets("router")["OTEL_EXPORTER_OTLP_HEADERS"] == ("otlp", "headers")
    assert release.flags("router", "--access-log") == ["-"]
