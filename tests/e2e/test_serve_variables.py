"""The servers' settings as variables."""

import contextlib
import json
import os
import re
import subprocess

import pytest

from tests.e2e.commandline import Offline
from tests.e2e.install import assert_refused
from tests.harness.clients import binary, fetch, wait_until
from tests.harness.ports import free_ports

pytestmark = pytest.mark.one_machine("it is about the settings of `serve`")

# Fission's and OpenTelemetry's names.
OTHER_NAMES = {
    "auth": "AUTHENTICATION_ENABLED",
    "structured-errors": "ROUTER_STRUCTURED_ERRORS",
    "otlp-endpoint": "OTEL_EXPORTER_OTLP_ENDPOINT",
    "otlp-logs-url": "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT",
}
NOT_SETTINGS = {"help", "namespace", "kube-context", "verbosity"}
LISTENERS = ["router", "control", "metrics", "internal"]


@pytest.fixture
def offline(tmp_path):
    with contextlib.closing(Offline(tmp_path)) as offline:
        yield offline


@pytest.fixture
def addresses():
    ports = free_ports(len(LISTENERS))
    return {name: f"127.0.0.1:{port}" for name, port in zip(LISTENERS, ports, strict=True)}


@pytest.fixture
def settings(tmp_path, addresses):
    env = {f"FISSILE_{name.upper()}_ADDR": address for name, address in addresses.items()}
    return env | {"FISSILE_DATA_DIR": str(tmp_path / "data"), "FISSILE_DRAIN_DELAY": "0s"}


@pytest.mark.parametrize("command", ["serve", "router"])
def test_help_names_a_variable_for_each_flag(offline, command):
    _, *parts = re.split(r"^ {2,6}(?:-\w, )?--([\w-]+)", offline.cli(command, "--help"), flags=re.M)
    named = {
        flag: "".join(re.findall(r"\[env:\s+(\w+)", text))
        for flag, text in zip(parts[::2], parts[1::2], strict=True)
        if flag not in NOT_SETTINGS
    }
    assert "router-addr" in named
    usual = {flag: f"FISSILE_{flag.upper().replace('-', '_')}" for flag in named}
    assert named == {flag: OTHER_NAMES.get(flag, name) for flag, name in usual.items()}


def test_serve_is_set_by_variables_and_a_flag_wins(tmp_path, settings, addresses):
    log = tmp_path / "access.log"
    settings |= {"FISSILE_ACCESS_LOG": str(log), "FISSILE_MAX_HEADERS": "8"}
    settings |= {"FISSILE_DEBUG_ERRORS": "true", "FISSILE_MAX_INSTANCES": ""}
    command = [binary(), "serve", "--max-headers", "20"]
    with subprocess.Popen(command, env=os.environ | settings) as process:
        try:
            note = tmp_path / "data/addresses.json"
            wait_until(lambda: note.exists() or process.poll() is not None, "the addresses")
            announced = json.loads(note.read_text())
            for name, address in addresses.items():
                assert announced[name] == f"http://{address}"
            wait_until(lambda: fetch(announced["router"], "/readyz")[0] == 200, "/readyz")
            for count, status in ((12, 404), (24, 431)):
                headers = {f"X-{number}": "1" for number in range(count)}
                assert fetch(announced["router"], "/nothing", headers=headers)[0] == status
            wait_until(lambda: "/nothing" in log.read_text(), "the access log")
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("variable", "flag"),
    [("FISSILE_MAX_INSTANCES", "--max-instances"), ("FISSILE_DEBUG_ERRORS", "--debug-errors")],
)
def test_a_bad_value_is_refused_by_the_settings_name(offline, settings, variable, flag):
    assert_refused(offline.run("serve", **settings, **{variable: "plenty"}), flag, "plenty")
