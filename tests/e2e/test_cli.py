"""The client commands: their success lines, their columns and their effects."""

import json
import re
import subprocess

import pytest
import yaml

from tests.e2e.install import CLUSTERS_OWN, EXAMPLES, assert_refused, row, table
from tests.e2e.traffic import call
from tests.harness.clients import binary, wait_until

HELLO = EXAMPLES / "python/hello.py"
COLUMNS = {
    "env": "NAME IMAGE BUILDER_IMAGE POOLSIZE MINCPU MAXCPU MINMEMORY MAXMEMORY EXTNET GRACETIME"
    " NAMESPACE",
    "pkg": "NAME BUILD_STATUS ENV LASTUPDATEDAT READY NAMESPACE",
    "fn": "NAME ENV EXECUTORTYPE MINSCALE MAXSCALE MINCPU MAXCPU MINMEMORY MAXMEMORY SECRETS"
    " CONFIGMAPS READY NAMESPACE STATUS",
    "route": "NAME METHOD URL FUNCTION(s) INGRESS HOST PATH TLS ANNOTATIONS READY NAMESPACE",
    "secret": "NAME KEYS NAMESPACE",
    "configmap": "NAME KEYS NAMESPACE",
}
KINDS = {
    "env": "Environment",
    "pkg": "Package",
    "fn": "Function",
    "route": "HTTPTrigger",
    "secret": "Secret",
    "configmap": "ConfigMap",
}


@pytest.fixture(scope="module")
def namespace(server):
    return server.add_namespace("shop")


@pytest.fixture(scope="module")
def shop(server, namespace):
    """Runs a command in a second namespace, which has one resource `item` of each kind."""

    def run(*words):
        return server.cli(*words, "--namespace", namespace)

    for command, *flags in (
        ["env", "--image", server.image("python"), "--poolsize", "0"],
        ["pkg", "--env", "item", "--code", HELLO],
        ["fn", "--pkg", "item"],
        ["route", "--function", "item", "--url", "/shop"],
        ["secret", "--from-literal", "answer=no"],
        ["configmap", "--from-literal", "answer=no", "--from-literal", "mode=0755"],
    ):
        run(command, "create", "--name", "item", *flags)
    server.await_route("/shop")
    return run


@pytest.mark.parametrize("command", COLUMNS)
def test_a_list_has_its_columns_and_wide_adds_the_age(shop, namespace, command):
    (cells,) = table(shop(command, "list"))
    assert list(cells) == COLUMNS[command].split()
    assert (cells["NAME"], cells["NAMESPACE"]) == ("item", namespace)
    assert re.fullmatch(r"\d+[sm]", row(shop(command, "list", "-o", "wide"), "item")["AGE"])


@pytest.mark.parametrize("command", KINDS)
@pytest.mark.parametrize(("form", "parse"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_json_and_yaml_give_the_stored_resource(server, shop, namespace, command, form, parse):
    collection = "triggers/http" if command == "route" else f"{KINDS[command].lower()}s"
    stored = server.read(f"{collection}/item?namespace={namespace}")
    assert stored["kind"] == KINDS[command]
    everything = parse(shop(command, "list", "-o", form))
    (listed,) = (found for found in everything if found["metadata"]["name"] != CLUSTERS_OWN)
    for shown in (listed, parse(shop(command, "get", "--name", "item", "-o", form))):
        for member in ("apiVersion", "kind", "spec", "data"):
            assert shown.get(member) == stored.get(member)
        for member in ("name", "uid", "creationTimestamp"):
            assert shown["metadata"][member] == stored["metadata"][member]
    assert parse(server.cli(command, "list", "-n", "empty", "-o", form)) == []


@pytest.mark.parametrize("command", KINDS)
def test_a_resource_is_seen_only_in_its_namespace(server, shop, namespace, command):
    assert_refused(server.run(command, "get", "--name", "item"), "'item'", "not found")
    assert_refused(server.run(command, "delete", "--name", "item"), "'item'", "not found")
    assert server.cli(command, "delete", "--name", "item", "--ignorenotfound") == ""
    assert "item" not in [cells["NAME"] for cells in table(server.cli(command, "list"))]
    everywhere = table(server.cli(command, "list", "-A"))
    assert ("item", namespace) in [(cells["NAME"], cells["NAMESPACE"]) for cells in everywhere]
    assert row(server.run(command, "list", FISSION_DEFAULT_NAMESPACE=namespace).stdout, "item")


def test_functions_of_one_name_in_two_namespaces_are_two_functions(server, shop, name):
    server.deploy(name)
    shop("fn", "create", "--name", name, "--pkg", "item")
    assert shop("fn", "test", "--name", name) == "Hello, world!\n"
    shop("fn", "delete", "--name", name)
    assert json.loads(server.cli("fn", "test", "--name", name))["version"] == "v1"
    assert server.get("/shop")[2] == b"Hello, world!\n"


def test_the_life_of_an_environment(server, name):
    def env(verb, *flags):
        return server.cli("env", verb, "--name", name, *flags)

    image = server.image("python")
    assert env("create", "--image", image) == f"environment '{name}' created\n"
    assert table(env("get")) == [{"NAME": name, "IMAGE": image}]
    assert row(server.cli("env", "list"), name)["POOLSIZE"] == "auto"
    assert env("update", "--poolsize", "1", "--period", "7") == f"environment '{name}' updated\n"
    cells = row(server.cli("env", "list"), name)
    assert (cells["IMAGE"], cells["POOLSIZE"], cells["GRACETIME"]) == (image, "1", "7")
    server.await_pool(name, 1)
    assert [cells["MANAGED"] for cells in table(env("pods"))] == ["true"]

    server.deploy(name, "--no-wait", env=name)
    assert_refused(server.run("env", "delete", "--name", name), f"function '{name}'", "--force")
    assert env("delete", "--force") == f"environment '{name}' deleted\n"
    assert server.api("GET", f"/v2/environments/{name}")[0] == 404


def test_the_life_of_a_package(server, name):
    def pkg(verb, *flags):
        return server.cli("pkg", verb, "--name", name, *flags)

    assert pkg("create", "--env", "python", "--code", HELLO) == f"Package '{name}' created\n"
    assert pkg("getdeploy") == HELLO.read_text()
    assert re.search(r"^Environment: +python\nStatus: +none$", pkg("info"), re.MULTILINE)
    assert row(server.cli("pkg", "list", "--orphan"), name)["ENV"] == "python"

    users = [f"{name}-a", f"{name}-b"]
    for user in users:
        server.cli("fn", "create", "--name", user, "--pkg", name, "--url", f"/{user}")
    assert name not in server.cli("pkg", "list", "--orphan")
    code = server.probe("v2")
    assert_refused(server.run("pkg", "update", "--name", name, "--code", code), *users, "--force")
    assert_refused(server.try_update(users[0], code=code), users[1], "--force")
    assert pkg("update", "--code", code, "--force") == f"Package '{name}' updated\n"
    for user in users:
        wait_until(lambda user=user: b'"v2"' in server.get(f"/{user}")[2], "the new code")

    assert_refused(server.run("pkg", "delete", "--name", name), users[0], "--force")
    assert pkg("delete", "--force") == f"Package '{name}' deleted\n"


def test_the_life_of_a_function(server, name):
    def fn(verb, *flags):
        return server.cli("fn", verb, "--name", name, *flags)

    lines = fn("create", "--env", "python", "--code", HELLO, "--url", f"/{name}", "--rpp", "4")
    package = server.package_of(name)
    assert lines.splitlines() == [
        f"Package '{package}' created",
        f"function '{name}' created",
        f"route created: [GET] /{name} -> {name}",
    ]
    assert fn("get") == HELLO.read_text()
    cells = row(server.cli("fn", "list"), name)
    assert (cells["ENV"], cells["EXECUTORTYPE"], cells["READY"]) == ("python", "poolmgr", "True")

    before = server.read(f"functions/{name}")["spec"]
    assert fn("update", "--fntimeout", "9", "--labels", "team=a") == f"Function '{name}' updated\n"
    assert server.read(f"functions/{name}")["spec"] == {**before, "functionTimeout": 9}
    assert "team=a" in fn("getmeta")

    instances = server.instances(name)
    assert fn("delete") == f"function '{name}' deleted\n"
    server.expect(404, f"/{name}")
    server.await_end(*instances)
    assert len(table(server.cli("route", "list", "--function", name))) == 1
    assert f"Package '{package}' deleted\n" in server.cli("pkg", "delete", "--orphan")


def test_the_life_of_a_route(server, name):
    def route(verb, *flags):
        return server.cli("route", verb, "--name", name, *flags)

    server.cli("fn", "create", "--name", name, "--env", "python", "--code", HELLO)
    assert route("create", "--function", name, "--url", name) == f"trigger '{name}' created\n"
    server.expect(200, f"/{name}")
    cells = row(route("get"), name)
    assert (cells["METHOD"], cells["URL"], cells["FUNCTION(s)"]) == ("[GET]", f"/{name}", name)

    change = ["--prefix", f"/{name}-new/", "--method", "post", "--host", "shop.example"]
    assert route("update", *change) == f"trigger '{name}' updated\n"
    path, host = f"/{name}-new/deep", {"Host": "shop.example"}
    server.expect(404, f"/{name}")
    server.expect(404, path, method="POST")
    server.expect(405, path, headers=host)
    server.expect(200, path, method="POST", headers=host)

    assert route("delete") == f"trigger '{name}' deleted\n"
    server.expect(404, path, method="POST", headers=host)


def test_a_route_to_a_missing_function_only_warns(server, name):
    output = server.cli("route", "create", "--name", name, "--function", name, "--url", name)
    assert output.startswith(f"Warning: function '{name}' does not exist")
    assert output.endswith(f"trigger '{name}' created\n")


@pytest.mark.parametrize(("command", "shown"), [("secret", "<5 bytes>"), ("configmap", "third")])
def test_the_life_of_a_secret_or_a_config_map(server, name, command, shown):
    def run(verb, *flags):
        return server.cli(command, verb, "--name", name, *flags)

    entries = ["--from-literal", "a=first", "--from-file", server.write("b.txt", "second")]
    assert run("create", *entries) == f"{command} '{name}' created\n"
    assert row(server.cli(command, "list"), name)["KEYS"] == "a,b.txt"
    change = ["--from-literal", "a=third", "--remove", "b.txt"]
    assert run("update", *change) == f"{command} '{name}' updated\n"
    assert table(run("get")) == [{"KEY": "a", "VALUE": shown}]
    assert run("delete") == f"{command} '{name}' deleted\n"
    assert server.api("GET", f"/v2/{command}s/{name}")[0] == 404


def test_an_update_changes_only_the_variables_that_it_names(server, name):
    def variables(*flags):
        server.update(name, *flags)
        found = call(server, name, inspect=1)["variables"]
        return {key: found[key] for key in "ABCDE" if key in found}

    for command, setting in (("secret", "D=4"), ("configmap", "E=5")):
        for each in (name, f"{name}-b"):
            server.cli(command, "create", "--name", each, "--from-literal", setting)
    server.deploy(name, "-e", "A=1", "-e", "B=2", "--env-from-secret", name, "--no-wait")
    assert variables("-e", "C=3") == {"A": "1", "B": "2", "C": "3", "D": "4"}
    more = ["--env-from-secret", f"{name}-b/D:C", "--env-from-configmap", name]
    assert variables("-e", "A-", "-e", "B=x-", *more) == {"B": "x-", "C": "4", "D": "4", "E": "5"}
    fewer = ["--env-from-secret", f"{name}-", "--env-from-configmap", f"{name}-"]
    assert variables(*fewer) == {"B": "x-", "C": "4"}


@pytest.mark.parametrize("command", ["env", "fn", "route"])
def test_an_update_changes_only_the_labels_and_annotations_that_it_names(shop, command):
    def update(*flags):
        shop(command, "update", "--name", "item", *flags)
        metadata = json.loads(shop(command, "get", "--name", "item", "-o", "json"))["metadata"]
        return [
            {key: value for key, value in metadata.get(part, {}).items() if key in ("a", "b", "c")}
            for part in ("labels", "annotations")
        ]

    update("--labels", "a=1,b=2", "--annotation", "a=1", "--annotation", "b=2")
    assert update("--labels", "c=3", "--annotation", "c=3") == [{"a": "1", "b": "2", "c": "3"}] * 2
    assert update("--labels", "a-,c=4", "--annotation", "b-") == [
        {"b": "2", "c": "4"},
        {"a": "1", "c": "3"},
    ]


@pytest.mark.parametrize("part", ["runtime", "builder"])
def test_an_update_changes_only_the_environments_variables_that_it_names(server, name, part):
    flag = f"--{part}-env"
    server.add_environment(name, "--poolsize", "0", flag, "A=1", flag, "B=2")
    server.cli("env", "update", "--name", name, flag, "C=3", flag, "A-")
    variables = server.read(f"environments/{name}")["spec"][part]["container"]["env"]
    assert {one["name"]: one["value"] for one in variables} == {"B": "2", "C": "3"}


@pytest.mark.parametrize("command", ["secret", "configmap"])
def test_a_new_list_of_secrets_or_config_maps_warns_of_those_it_drops(server, name, command):
    for each in (f"{name}-old", f"{name}-new"):
        server.cli(command, "create", "--name", each)
    server.deploy(name, f"--{command}", f"{name}-old", "--no-wait")
    output = server.cli("fn", "update", "--name", name, f"--{command}", f"{name}-new", "--no-wait")
    assert re.search(f"^Warning: .*{name}-old", output, re.MULTILINE), output


def test_without_scale_flags_newdeploy_has_0_to_10_instances(server, name):
    server.deploy(name, "--no-wait", kind="newdeploy")
    cells = row(server.cli("fn", "list"), name)
    assert (cells["EXECUTORTYPE"], cells["MINSCALE"], cells["MAXSCALE"]) == ("newdeploy", "0", "10")


@pytest.mark.one_machine("a cluster honours resources")
def test_a_setting_without_effect_is_reported(server, name):
    flags = ["--env", "python", "--code", HELLO, "--maxcpu", "500", "--no-wait"]
    assert "Warning: spec.resources" in server.cli("fn", "create", "--name", name, *flags)


def test_fn_test_sends_the_request_that_its_flags_describe(server, name):
    code = server.write(
        "echo.py",
        "from flask import request as r\n"
        "def main():\n"
        "    return [r.method, r.path, r.args['q'], r.headers['X-Size'], r.get_data(True, True)]\n",
    )
    server.cli("fn", "create", "--name", name, "--env", "python", "--code", code)
    flags = ["--method", "put", "--subpath", "/a/b", "-q", "q=x&y z", "-H", "X-Size: L", "-b", "hi"]
    done = server.run("fn", "test", "--name", name, *flags)
    assert json.loads(done.stdout) == ["PUT", "/a/b", "x&y z", "L", "hi"]
    assert re.fullmatch(r"Request ID: \S+\n", done.stderr)


def test_fn_test_shows_the_traceback_of_a_call_that_fails(server, name):
    server.deploy(name, code=server.write("sums.py", "def main():\n    return 1 / 0\n"))
    done = server.run("fn", "test", "--name", name)
    assert_refused(done, "500", "sums.py", "line 2", "ZeroDivisionError")


def test_pods_and_describe_name_the_instance_that_answers(server, name):
    server.deploy(name)
    (pod,) = json.loads(server.cli("fn", "pods", "--name", name, "-o", "json"))
    assert (server.identify(pod), pod["state"]) == (call(server, name)["instance"], "Running")
    assert table(server.cli("fn", "pods", "--name", name)) == [
        {
            "NAME": pod["name"],
            "NAMESPACE": server.namespace,
            "READY": "1/1",
            "STATUS": "Running",
            "IP": pod["address"],
            "EXECUTORTYPE": "poolmgr",
            "MANAGED": "false",
            "SERVED": "true",
            "VERSION": "<none>",
        }
    ]
    report = server.cli("fn", "describe", "--name", name)
    assert pod["name"] in report
    assert server.package_of(name) in report


def test_the_log_has_what_instances_printed_even_after_they_end(server, name):
    def log(*flags):
        return server.cli("fn", "log", "--name", name, *flags).splitlines()

    server.deploy(name, "--concurrency", "1")
    (pod,) = server.read(f"functions/{name}/pods")
    for word in ("one", "two", "three"):
        call(server, name, say=word)
    server.update(name, code=server.probe("v2"))
    server.await_end(server.identify(pod))
    assert log() == ["one", "two", "three"]
    assert log("--reverse", "--recordcount", "2") == ["three", "two"]
    _time, instance, level, _request_id, text = log("--detail")[0].split()
    assert (instance, level, text) == (pod["name"], "-", "one")
    assert log("--pod", "another") == []


def test_following_the_log_prints_new_lines(server, name, tmp_path):
    server.deploy(name)
    printed = tmp_path / "printed"
    command = [binary(), "fn", "log", "--name", name, "--follow"]
    with (
        printed.open("w") as out,
        subprocess.Popen(command, env=server.client_env, stdout=out) as p,
    ):
        try:
            for expected in ("one\n", "one\ntwo\n"):
                call(server, name, say=expected.split()[-1])
                wait_until(lambda text=expected: printed.read_text() == text, "the new line")
        finally:
            p.kill()
