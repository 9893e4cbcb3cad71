"""`wait`, for each kind that has conditions."""

import subprocess

import pytest

from tests.e2e.canaries import Canary, add_functions
from tests.e2e.deliveries import await_condition
from tests.e2e.install import assert_refused
from tests.harness.clients import binary

pytestmark = pytest.mark.one_machine("it reads conditions the same, whatever has set them")

# Longer than the harness lets a command run, so only a wait that ends by itself passes.
FOR_READY = ["--for", "condition=Ready", "--timeout", "1h"]


@pytest.fixture(scope="module")
def server(server):
    """It has an object `item` of each kind."""
    add_functions(server)
    Canary(server, "item").create(interval="1h")
    for command, *flags in (
        ["pkg", "--env", "python", "--code", server.probe()],
        ["fn", "--pkg", "item"],
        ["timer", "--function", "item", "--cron", "@yearly"],
        ["mqt", "--function", "item", "--topic", "orders", "--mqtype", "stan"],
        ["watch", "--function", "item"],
    ):
        server.cli(command, "create", "--name", "item", *flags)
    return server


@pytest.mark.parametrize(
    ("command", "condition", "line"),
    [
        ("fn", "Ready", "Function/item condition met: Ready=True"),
        ("fn", "Ready=True", "Function/item condition met: Ready=True"),
        ("fn", "PackageReady", "Function/item condition met: PackageReady=True"),
        ("pkg", "BuildSucceeded", "Package/item condition met: BuildSucceeded=True"),
        ("route", "RouteAdmitted", "HTTPTrigger/item condition met: RouteAdmitted=True"),
        ("timer", "Scheduled", "TimeTrigger/item condition met: Scheduled=True"),
        ("mqt", "Ready=False", "MessageQueueTrigger/item condition met: Ready=False"),
        ("watch", "Ready=False", "KubernetesWatchTrigger/item condition met: Ready=False"),
        ("canary", "Progressing", "CanaryConfig/item condition met: Progressing=True"),
    ],
)
def test_a_condition_that_holds_is_printed(server, command, condition, line):
    flags = ["--name", "item", "--for", f"condition={condition}", "--timeout", "20s"]
    assert server.cli(command, "wait", *flags) == f"{line}\n"


def test_waiting_for_a_function_that_nothing_has_called_loads_it(server, name):
    server.cli("fn", "create", "--name", name, "--pkg", "item", "--no-wait")
    server.cli("fn", "wait", "--name", name, "--for", "condition=Ready", "--timeout", "30s")
    assert server.instances(name)


def test_code_that_does_not_load_ends_the_wait_with_its_error(server, name):
    code = server.write("broken.py", "import not_a_module\n")
    server.add_environment(name, "--poolsize", "0")
    server.cli("fn", "create", "--name", name, "--env", name, "--code", code, "--no-wait")
    done = server.run("fn", "wait", "--name", name, "--for", "condition=Ready")
    assert_refused(done, "not_a_module")


@pytest.mark.parametrize("command", ["fn", "route", "timer"])
def test_a_function_or_its_trigger_is_not_ready_before_its_code_is_tried(server, name, command):
    server.deploy(name, "--no-wait", code=server.write("broken.py", "import not_a_module\n"))
    server.cli("timer", "create", "--name", name, "--function", name, "--cron", "@yearly")
    assert_refused(server.run(command, "wait", "--name", name, *FOR_READY), "not_a_module")


def test_the_last_good_revision_does_not_make_a_failed_update_ready(server, name):
    server.deploy(name)
    server.update(name, "--no-wait", code=server.write("broken.py", "import not_a_module\n"))
    for _ in ("as it loads", "when the failure is known"):
        assert_refused(server.run("fn", "wait", "--name", name, *FOR_READY), "not_a_module")
    assert server.get(f"/{name}")[0] == 200
    server.update(name, "--no-wait", code=server.probe("v2"))
    server.cli("fn", "wait", "--name", name, *FOR_READY)


def test_it_returns_when_the_condition_comes_to_hold(server, name):
    server.cli("route", "create", "--name", name, "--function", name, "--url", f"/{name}")
    await_condition(server, f"triggers/http/{name}", "Ready", "False", "FunctionNotFound")
    words = ["route", "wait", "--name", name, "--for", "condition=Ready"]
    assert_refused(server.run(*words, "--timeout", "200ms"), name, "Ready", "FunctionNotFound")
    with subprocess.Popen(
        [binary(), *words], env=server.client_env, stdout=subprocess.PIPE
    ) as wait:
        server.cli("fn", "create", "--name", name, "--pkg", "item")
        assert wait.communicate()[0].endswith(b" condition met: Ready=True\n")
    assert wait.returncode == 0


@pytest.mark.parametrize(
    ("name_given", "wanted", "fragment"),
    [
        ("absent", "condition=Ready", "absent"),
        ("item", "condition=Absent", "Absent"),
        ("item", "condition=Ready=False", "Ready"),
        ("item", "condition=Ready=Maybe", "Unknown"),
        ("item", "condition=", "condition="),
        ("item", "delete", "condition="),
    ],
)
def test_what_does_not_come_or_cannot_is_an_error(server, name_given, wanted, fragment):
    flags = ["--name", name_given, "--for", wanted, "--timeout", "200ms"]
    assert_refused(server.run("fn", "wait", *flags), fragment)
