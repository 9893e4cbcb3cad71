"""The CLI with nothing but a kubeconfig."""

import json
import os
import subprocess

import pytest

from tests.e2e.install import PROBE, assert_refused, row, table
from tests.harness.clients import binary, wait_until


@pytest.fixture
def run(site, tmp_path):
    env = {key: value for key, value in os.environ.items() if key not in site.client_env}
    env["FISSILE_DATA_DIR"] = str(tmp_path)

    def run(*words):
        words = [binary(), *words, "--namespace", site.namespace]
        return subprocess.run(words, env=env, capture_output=True, text=True, timeout=120)

    return run


@pytest.fixture
def cli(run):
    def cli(*words):
        done = run(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return cli


def test_a_function_is_deployed_called_and_read_with_only_a_kubeconfig(site, name, cli):
    code = site.large_zip(PROBE.read_text())
    cli("env", "create", "--name", name, "--image", site.image("python"), "--poolsize", "0")
    cli("fn", "create", "--name", name, "--env", name, "--deploy", code)
    cli("route", "create", "--name", name, "--function", name, "--url", f"/{name}")
    assert site.objects.get("functions", name)["spec"]["environment"]["name"] == name
    site.expect(200, f"/{name}")

    facts = json.loads(cli("fn", "test", "--name", name, "--query", "say=from the pod"))
    assert row(cli("fn", "pods", "--name", name), facts["instance"])["STATUS"] == "Running"
    wait_until(lambda: "from the pod\n" in cli("fn", "log", "--name", name), "the line in the log")
    cli("fn", "delete", "--name", name)
    assert table(cli("fn", "list")) == []


def test_async_calls_and_dead_letters_need_only_a_kubeconfig_too(site, recorder, cli):
    function = recorder(on=site)
    function.answer(400)
    id = cli("fn", "test", "--name", function.name, "--async").split()[-1]
    function.await_dead_letters(1)
    assert [cells["ID"] for cells in table(cli("fn", "dlq", "list"))] == [id]
    assert json.loads(cli("fn", "dlq", "show", "--id", id))["reason"] == "Http4xx"
    assert cli("fn", "dlq", "redrive", "--id", id) == "1 dead letter redriven\n"
    function.await_calls(2, id)
    function.await_dead_letters(1)
    assert cli("fn", "dlq", "purge") == "1 dead letter purged\n"


def test_a_context_that_does_not_exist_is_named(run):
    assert_refused(run("fn", "list", "--kube-context", "absent"), "absent")
