"""A secret or a config map is not taken from under what needs it, unless by force."""

import base64

import pytest

from tests.e2e.deliveries import await_condition
from tests.e2e.install import assert_refused
from tests.e2e.traffic import call
from tests.harness.clients import wait_until

same_on_a_cluster = pytest.mark.one_machine("control and the CLI do this the same over any store")

NEEDS_A_NUMBER = "int(os.environ['LIMIT'])"
NEEDS_A_KEY = "os.environ['KEY']"
# A command that makes a user of the secret or config map `{}`.
USERS = {
    "files": ("secret", "fn create --pkg code --no-wait --secret {}"),
    "variables": ("secret", "fn create --pkg code --no-wait --env-from-secret {}"),
    "one variable": ("secret", "fn create --pkg code --no-wait --env-from-secret {}/auth:A"),
    "jwt": ("secret", "route create --function absent --url /{} --jwt-secret {}"),
    "passwords": ("secret", "route create --function absent --url /{} --basic-auth-secret {}"),
    "broker": ("secret", "mqt create --function absent --topic a --mqtype stan --secret {}"),
    "config files": ("configmap", "fn create --pkg code --no-wait --configmap {}"),
    "config variables": ("configmap", "fn create --pkg code --no-wait --env-from-configmap {}"),
}


@pytest.fixture(scope="module")
def server(server):
    server.cli("pkg", "create", "--name", "code", "--env", "python", "--code", server.probe())
    return server


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=same_on_a_cluster if case != "files" else ()) for case in USERS],
)
def test_one_in_use_is_deleted_only_once_its_user_is_gone(server, name, case):
    command, creation = USERS[case]
    words, user = creation.replace("{}", name).split(), f"{name}-user"
    server.cli(command, "create", "--name", name, "--from-literal", "auth=ada:{PLAIN}word")
    server.cli(*words, "--name", user)
    assert_refused(server.run(command, "delete", "--name", name), user, "--force")
    server.read(f"{command}s/{name}")
    server.cli(words[0], "delete", "--name", user)
    server.cli(command, "delete", "--name", name)


@same_on_a_cluster
def test_the_api_refuses_it_too_and_force_deletes_it(server, name):
    for command in ("secret", "configmap"):
        server.cli(command, "create", "--name", name, "--from-literal", "A=1")
    sources = [{"secretRef": {"name": name}}, {"configMapRef": {"name": name}}]
    runtime = {"image": "python", "container": {"name": "python", "envFrom": sources}}
    spec = {"version": 3, "poolsize": 0, "runtime": runtime}
    server.create("environments", {"metadata": {"name": f"{name}-user"}, "spec": spec})
    for collection in ("secrets", "configmaps"):
        status, refusal = server.api("DELETE", f"/v2/{collection}/{name}")
        assert (status, refusal["reason"]) == (409, "InUse")
        assert f"{name}-user" in refusal["message"]
    server.cli("secret", "delete", "--name", name, "--force")
    server.api("DELETE", f"/v2/configmaps/{name}?force=true")
    for collection in ("secrets", "configmaps"):
        assert server.api("GET", f"/v2/{collection}/{name}")[0] == 404


@same_on_a_cluster
def test_a_user_in_another_namespace_does_not_count(server, name):
    server.cli("fn", "create", "--name", name, "--pkg", "code", "--no-wait", "--secret", name)
    server.cli("secret", "create", "--name", name, "-n", "other")
    server.cli("secret", "delete", "--name", name, "-n", "other")


@pytest.mark.parametrize("command", ["secret", pytest.param("configmap", marks=same_on_a_cluster)])
def test_an_update_waits_for_its_users_and_is_undone_if_one_no_longer_loads(server, name, command):
    def update(*flags):
        return server.run(command, "update", "--name", name, *flags)

    def stored():
        value = server.read(f"{command}s/{name}")["data"]["LIMIT"]
        return base64.b64decode(value).decode() if command == "secret" else value

    def seen():
        return call(server, name, inspect=1)["variables"]["LIMIT"]

    server.cli(command, "create", "--name", name, "--from-literal", "LIMIT=1")
    server.deploy(name, f"--env-from-{command}", name, code=server.probe(on_load=NEEDS_A_NUMBER))
    assert update("--from-literal", "LIMIT=2").returncode == 0
    assert seen() == "2"

    assert_refused(update("--from-literal", "LIMIT=many"), name, "ValueError", "--force")
    assert (stored(), seen()) == ("2", "2")
    assert_refused(update("--remove", "LIMIT"), name, "KeyError")
    assert (stored(), seen()) == ("2", "2")
    wait_until(lambda: server.status(name)["phase"] == "Available", "the function to recover")

    assert update("--from-literal", "LIMIT=many", "--force").returncode == 0
    assert stored() == "many"


@same_on_a_cluster
def test_a_user_that_did_not_load_before_does_not_stop_an_update(server, name):
    server.cli("secret", "create", "--name", name, "--from-literal", "LIMIT=many")
    code = server.probe(on_load=NEEDS_A_NUMBER)
    server.deploy(name, "--env-from-secret", name, "--no-wait", code=code)
    assert server.get(f"/{name}")[0] == 503
    server.await_phase(name, "Failed")
    server.cli("secret", "update", "--name", name, "--from-literal", "LIMIT=more")
    server.cli("secret", "update", "--name", name, "--from-literal", "LIMIT=3")
    assert server.get(f"/{name}")[0] == 200


@same_on_a_cluster
def test_under_a_last_good_revision_only_an_update_that_mends_the_spec_is_kept(server, name):
    words = ["secret", "update", "--name", name, "--from-literal"]
    server.cli("secret", "create", "--name", name, "--from-literal", "LIMIT=1")
    server.deploy(name, "--env-from-secret", name, code=server.probe(on_load=NEEDS_A_NUMBER))
    assert_refused(server.try_update(name, code=server.probe("v2", NEEDS_A_KEY)), "KEY")
    server.await_phase(name, "Failed")
    before = server.read(f"secrets/{name}")["data"]
    assert_refused(server.run(*words, "LIMIT=many"), name, "last good revision", "--force")
    assert server.read(f"secrets/{name}")["data"] == before
    assert call(server, name)["version"] == "v1"
    server.cli(*words, "KEY=given")
    assert call(server, name)["version"] == "v2"


@same_on_a_cluster
@pytest.mark.parametrize("change", ["--remove=auth", "--from-literal=auth=no users"])
def test_an_update_cannot_take_a_guards_passwords_away(server, name, change):
    server.cli("secret", "create", "--name", name, "--from-literal", "auth=ada:{PLAIN}word")
    flags = ["--function", "absent", "--url", f"/{name}", "--basic-auth-secret", name]
    server.cli("route", "create", "--name", f"{name}-user", *flags)
    before = server.read(f"secrets/{name}")["data"]
    done = server.run("secret", "update", "--name", name, change)
    assert_refused(done, f"{name}-user", "--force")
    assert server.read(f"secrets/{name}")["data"] == before
    server.cli("secret", "update", "--name", name, change, "--force")


@same_on_a_cluster
def test_a_route_is_ready_only_while_its_guards_secret_has_the_key(server, name):
    def await_ready(status, reason):
        await_condition(server, f"triggers/http/{name}", "Ready", status, reason)

    server.deploy(name)
    server.cli("route", "update", "--name", name, "--basic-auth-secret", name)
    await_ready("False", "SecretNotFound")
    assert server.condition(f"triggers/http/{name}", "RouteAdmitted")["status"] == "True"
    server.cli("secret", "create", "--name", name, "--from-literal", "auth=ada:{PLAIN}word")
    await_ready("True", "RouteAdmitted")
    server.cli("secret", "update", "--name", name, "--remove", "auth", "--force")
    await_ready("False", "SecretNotFound")
