"""Which changes give a function new instances, and what its status says."""

import re

import pytest

from tests.e2e.building import source, submit, wait_at
from tests.e2e.install import BROKEN, EXAMPLES, EXECUTOR_TYPES, row
from tests.e2e.traffic import call
from tests.harness.clients import wait_until


def inspect(router, name):
    return call(router, name, inspect=1)


def await_roll(site, name, old, shows):
    """Every router comes to give an answer that `shows` the change, and the old instances end."""
    for router in site.routers:
        wait_until(lambda router=router: shows(inspect(router, name)), "the change")
    site.await_end(*old)


def in_use(site, name):
    return {call(router, name)["instance"] for router in site.routers}


@pytest.mark.parametrize("kind", EXECUTOR_TYPES)
def test_new_code_and_variables_answer_as_soon_as_the_update_returns(site, name, kind):
    site.deploy(name, "-e", "COLOUR=red", "-e", "SIZE=a=b c", kind=kind)
    assert inspect(site, name)["variables"]["SIZE"] == "a=b c"
    old = in_use(site, name)
    site.update(name, kind=kind, code=site.probe("v2"))
    assert {call(router, name)["version"] for router in site.routers} == {"v2"}
    site.update(name, "-e", "COLOUR=blue", kind=kind)
    for router in site.routers:
        variables = inspect(router, name)["variables"]
        assert (variables["COLOUR"], variables["SIZE"]) == ("blue", "a=b c")
    site.await_end(*old)


def test_a_new_entry_point_rolls_the_instances(site, name):
    site.deploy(name)
    old = in_use(site, name)
    site.update(name, "--entrypoint", "other")
    assert {call(router, name)["version"] for router in site.routers} == {"other"}
    site.await_end(*old)


def test_another_environment_or_a_change_to_it_rolls_the_instances(site, name):
    site.add_environment(name, "--poolsize", "1", "--runtime-env", "REGION=north")
    site.deploy(name)
    old = in_use(site, name)
    site.update(name, "--env", name)
    assert {inspect(r, name)["variables"]["REGION"] for r in site.routers} == {"north"}
    old |= in_use(site, name) | site.await_pool(name, 1)
    site.cli("env", "update", "--name", name, "--runtime-env", "REGION=south")
    await_roll(site, name, old, lambda facts: facts["variables"]["REGION"] == "south")


def test_a_function_can_change_its_language_and_its_executor_type(site, name):
    site.add_environment(name, "--poolsize", "0", image="nodejs")
    site.deploy(name)
    old = in_use(site, name)
    flags = ["--env", name, "--executortype", "newdeploy"]
    site.update(name, *flags, code=EXAMPLES / "nodejs/hello.js")
    assert {router.get(f"/{name}")[2] for router in site.routers} == {b"Hello, world!\n"}
    site.await_end(*old)


@pytest.mark.parametrize("kind", ["poolmgr", "newdeploy"])
def test_an_environments_container_and_podspec_give_variables(site, name, kind):
    def container(**variables):
        return {"name": name, "env": [{"name": k, "value": v} for k, v in variables.items()]}

    runtime = {
        "image": site.image("python"),
        "container": container(A="container", C="container"),
        "podspec": {"containers": [container(B="podspec")]},
    }
    spec = {"version": 3, "poolsize": 1, "runtime": runtime}
    site.create("environments", {"metadata": {"name": name}, "spec": spec})
    site.deploy(name, "-e", "C=function", env=name, kind=kind)
    variables = inspect(site.routers[-1], name)["variables"]
    assert [variables[key] for key in "ABC"] == ["container", "podspec", "function"]


@pytest.mark.parametrize("kind", ["poolmgr", "container"])
@pytest.mark.parametrize(("command", "folder"), [("secret", "secrets"), ("configmap", "configs")])
def test_a_changed_secret_or_config_map_rolls_its_users(site, name, kind, command, folder):
    site.cli(command, "create", "--name", name, "--from-literal", "key=old")
    site.deploy(name, f"--{command}", name, kind=kind)
    assert inspect(site, name)[folder] == {f"{site.namespace}/{name}/key": "old"}
    old = in_use(site, name)
    site.cli(command, "update", "--name", name, "--from-literal", "key=new")
    await_roll(
        site, name, old, lambda facts: facts[folder] == {f"{site.namespace}/{name}/key": "new"}
    )


def test_variables_from_secrets_and_config_maps_follow_them(site, name):
    site.cli("secret", "create", "--name", name, "--from-literal", "password=old")
    site.cli("configmap", "create", "--name", name, "--from-literal", "LEVEL=debug")
    site.deploy(name, "--env-from-secret", f"{name}/password:PASS", "--env-from-configmap", name)
    variables = inspect(site, name)["variables"]
    assert (variables["PASS"], variables["LEVEL"]) == ("old", "debug")
    old = in_use(site, name)
    site.cli("secret", "update", "--name", name, "--from-literal", "password=new")
    await_roll(site, name, old, lambda facts: facts["variables"]["PASS"] == "new")


def test_a_change_to_what_no_instance_loads_keeps_the_instance(site, name):
    site.add_environment(name, "--poolsize", "1")
    site.deploy(name, "--concurrency", "1", env=name)
    before = in_use(site, name)
    site.cli("env", "update", "--name", name, "--poolsize", "0")
    site.update(name, "--labels", "team=a", "--idletimeout", "300", code=site.probe())
    assert in_use(site, name) == before
    assert site.cold_starts(name) == 1


def test_a_call_in_flight_finishes_on_the_old_code(site, name, gate):
    site.deploy(name, "--concurrency", "2")
    gate.send(site.routers[-1:], name, method="POST")
    (old,) = gate.await_inside(1)
    site.update(name, code=site.probe("v2"))
    assert {call(router, name)["version"] for router in site.routers} == {"v2"}
    states = {site.identify(pod): pod["state"] for pod in site.read(f"functions/{name}/pods")}
    assert states[old] == "Draining"
    assert gate.open()[0].facts["version"] == "v1"
    site.await_end(old)


def test_a_function_made_again_under_its_name_has_only_the_new_code(site, name):
    site.deploy(name)
    old = in_use(site, name)
    site.cli("fn", "delete", "--name", name)
    site.cli("fn", "create", "--name", name, "--env", "python", "--code", site.probe("v2"))
    site.await_route(f"/{name}")
    assert {call(router, name)["version"] for router in site.routers} == {"v2"}
    site.await_end(*old)


def assert_shown(server, name, phase, ready):
    server.await_phase(name, phase)
    cells = row(server.cli("fn", "list"), name)
    assert (cells["STATUS"], cells["READY"]) == (phase, ready)
    report = server.cli("fn", "describe", "--name", name)
    assert re.search(rf"^Status: +{phase}$", report, re.MULTILINE)


def test_the_status_goes_from_deployed_to_available_and_back(server, name, gate):
    server.deploy(name, "--no-wait", "--idletimeout", "1")
    assert_shown(server, name, "Deployed", "Unknown")
    gate.send([server], name)
    assert_shown(server, name, "Available", "True")
    assert server.condition(f"functions/{name}", "PackageReady")["status"] == "True"
    gate.open()
    assert_shown(server, name, "Deployed", "True")


def test_a_function_that_never_loaded_is_failed_and_says_why(server, name):
    server.deploy(name, "--no-wait", code=server.probe(on_load=BROKEN))
    server.get(f"/{name}")
    assert_shown(server, name, "Failed", "False")
    assert "no database" in server.cli("fn", "describe", "--name", name)


def test_a_function_is_building_until_its_package_is_built(server, name, gate):
    submit(server, name, source(server, wait_at(gate), answer="built"))
    spec = {"environment": {"name": "python"}, "package": {"packageref": {"name": name}}}
    server.create("functions", {"metadata": {"name": name}, "spec": spec})
    assert_shown(server, name, "Building", "False")
    gate.open()
    server.await_phase(name, "Deployed")
    assert server.cli("fn", "test", "--name", name) == "built"
