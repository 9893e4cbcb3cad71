"""The logger's DaemonSet, its OTLP receiver, and the InfluxDB that the control service reads."""

import pytest

from tests.chart.rendering import INFLUXDB, NAMESPACE, OTLP_LOGS, Release, notes

ENABLED = {"logger.enabled": True, "logger.influxdb.url": INFLUXDB}
LOGIN = {"INFLUXDB_USERNAME": ("login", "username"), "INFLUXDB_PASSWORD": ("login", "password")}


def test_until_it_is_enabled_nothing_knows_of_influxdb_or_mounts_a_nodes_folder():
    text = Release({"logger.influxdb": {"url": INFLUXDB, "secret": "login"}}).text.lower()
    assert [word for word in ("logger", "influxdb", "hostpath") if word in text] == []


def test_the_control_service_reads_where_the_logger_writes():
    release = Release(
        {**ENABLED, "logger.influxdb.database": "a", "logger.influxdb.secret": "login"}
    )
    for name in ("logger", "storagesvc"):
        assert release.flags(name, "--influxdb-url") == [INFLUXDB]
        assert release.flags(name, "--influxdb-database") == ["a"]
        assert release.secrets(name).items() >= LOGIN.items()


def test_with_otlp_alone_nothing_knows_of_influxdb():
    otlp = {"url": OTLP_LOGS, "headersSecret": "loki"}
    values = {"logger": {"enabled": True, "otlp": otlp, "influxdb": {"secret": "login"}}}
    release = Release(values)
    assert release.flags("logger", "--otlp-logs-url") == [OTLP_LOGS]
    assert release.secrets("logger") == {"OTEL_EXPORTER_OTLP_HEADERS": ("loki", "headers")}
    assert "influxdb" not in (release.text + notes(values)).lower()


def test_it_can_write_to_both():
    values = {**ENABLED, "logger.otlp.url": OTLP_LOGS}
    flags = [Release(values).flags("logger", f) for f in ("--otlp-logs-url", "--influxdb-url")]
    assert flags == [[OTLP_LOGS], [INFLUXDB]]
    assert "go to your OTLP receiver and InfluxDB." in notes(values)


def test_it_needs_no_login_and_never_has_the_installs_token():
    assert Release(ENABLED).secrets("logger") == {}


@pytest.mark.parametrize("retention", ["1h", "8760h", "0", 0])
def test_the_retention_is_passed_on(retention):
    release = Release({**ENABLED, "logger.influxdb.retention": retention})
    assert release.flags("logger", "--retention") == [str(retention)]


def test_of_the_node_it_reads_the_logs_and_writes_only_its_own_folder():
    release = Release({**ENABLED, "logger.logDir": "/logs", "logger.stateDir": "/var/lib/own/"})
    folders = {v["name"]: v["hostPath"]["path"] for v in release.pod("logger")["volumes"]}
    mounts = {
        mount["mountPath"]: (folders[mount["name"]], mount.get("readOnly", False))
        for mount in release.container("logger")["volumeMounts"]
    }
    (logs,), (state,) = (release.flags("logger", flag) for flag in ("--log-dir", "--state-dir"))
    assert mounts == {logs: ("/logs", True), state: (f"/var/lib/own/{NAMESPACE}", False)}


def test_it_is_root_but_as_confined_as_the_others_and_the_notes_say_what_that_needs():
    release = Release(ENABLED)
    assert release.pod("logger")["securityContext"] == {
        "runAsUser": 0,
        "runAsGroup": 0,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    logger, router = (release.container(name)["securityContext"] for name in ("logger", "router"))
    assert logger == router
    assert ("`privileged`" in notes(ENABLED), "`privileged`" in notes()) == (True, False)


def test_it_runs_on_every_node_wherever_the_other_components_are_kept():
    kept = {"nodeSelector": {"pool": "system"}, "tolerations": [{"key": "system"}]}
    release = Release({**ENABLED, **kept, "image.pullSecret": "pull", "priorityClassName": "high"})
    assert release.pod("router").items() >= kept.items()
    pod = release.pod("logger")
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert pod["tolerations"] == [{"operator": "Exists"}]
    assert (pod["imagePullSecrets"], pod["priorityClassName"]) == ([{"name": "pull"}], "high")
