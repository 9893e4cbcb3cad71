"""Who may open a path of the machine to a function. test_confinement.py has what it then sees."""

import json

import pytest

from tests.e2e.install import EXAMPLES, assert_refused
from tests.harness.clients import fetch

ONE_MACHINE = pytest.mark.one_machine("a cluster refuses every mount")
MOUNTS = "fissile/mounts"


def mounts(server, name):
    annotations = server.read(f"functions/{name}")["metadata"].get("annotations", {})
    return json.loads(annotations.get(MOUNTS, "[]"))


def test_a_mount_of_what_the_server_does_not_have_is_refused(server, name, tmp_path):
    host = tmp_path if server.on_cluster else tmp_path / "absent"
    code = ["--env", "python", "--code", server.probe()]
    done = server.run("fn", "create", "--name", name, *code, "--mount", f"{host}:{host}")
    assert_refused(done, "mount" if server.on_cluster else host)
    assert name not in server.cli("fn", "list")


@ONE_MACHINE
def test_mounts_are_added_and_removed_one_by_one(server, name, tmp_path, monkeypatch):
    one, two = tmp_path / "one", tmp_path / "two"
    one.mkdir()
    two.mkdir()
    monkeypatch.chdir(tmp_path)
    server.deploy(name, "--no-wait", "--mount", f"one:{one}")
    server.update(name, "--no-wait", "--mount", f"{two}:{two}:ro")
    for wrong in (f"{one}", f"{one}:relative", f"{one}:{one}:readonly"):
        assert server.try_update(name, "--mount", wrong).returncode != 0, wrong
    assert mounts(server, name) == [f"{one}:{one}", f"{two}:{two}:ro"]
    server.update(name, "--no-wait", "--mount", f"{one}-")
    assert mounts(server, name) == [f"{two}:{two}:ro"]


@pytest.fixture
def console(server):
    """Writes a resource with a console's session, and gives the status."""
    control, proof = server.addresses["control"], json.dumps({"token": server.token}).encode()
    session = json.loads(fetch(control, "/console/session", "POST", proof)[2])["session"]

    def write(method, path, resource):
        resource["metadata"].pop("resourceVersion", None)
        headers = {"Authorization": f"Bearer {session}"}
        return fetch(control, f"/v2/{path}", method, json.dumps(resource).encode(), headers)[0]

    return write


@ONE_MACHINE
def test_a_console_session_sets_no_mount_and_may_edit_the_rest(server, name, console, tmp_path):
    server.deploy(name, "--no-wait", "--mount", f"{tmp_path}:{tmp_path}:ro")
    function = server.read(path := f"functions/{name}")
    function["spec"]["functionTimeout"] = 7
    assert console("PUT", path, function) == 200
    copy = {"name": f"{name}-copy", "annotations": function["metadata"]["annotations"]}
    assert console("POST", "functions", {"metadata": copy, "spec": function["spec"]}) == 403
    function["metadata"]["annotations"][MOUNTS] = json.dumps([f"{tmp_path}:{tmp_path}"])
    assert console("PUT", path, function) == 403
    assert mounts(server, name) == [f"{tmp_path}:{tmp_path}:ro"]


@ONE_MACHINE
def test_a_console_session_changes_nothing_else_that_opens_a_path(server, name, console, tmp_path):
    server.deploy(name, "--no-wait", kind="container")
    path, runtime = f"functions/{name}", str(EXAMPLES / "own-environment/runtime")
    for change, status in [
        ({"command": [runtime]}, 403),
        ({"args": [runtime]}, 403),
        ({"workingDir": str(tmp_path)}, 403),
        ({"env": [{"name": "A", "value": "b"}]}, 200),
    ]:
        function = server.read(path)
        function["spec"]["podspec"]["containers"][0].update(change)
        assert console("PUT", path, function) == status, change

    server.add_environment(name, "--poolsize", "0")
    path, variables = f"environments/{name}", [{"name": "A", "value": str(tmp_path)}]
    for change, status in [
        ({"runtime": {"image": runtime}}, 403),
        ({"builder": {"image": str(tmp_path)}}, 403),
        ({"builder": {"container": {"env": variables}}}, 403),
        ({"poolsize": 1}, 200),
    ]:
        environment = server.read(path)
        environment["spec"].update(change)
        assert console("PUT", path, environment) == status, change
