"""What named tokens may do with versions, aliases and history, and what these must not show."""

import base64

import pytest

from tests.e2e.archiving import BUILD, request, saying, source_zip
from tests.e2e.install import assert_refused, digest
from tests.e2e.tokens import Holder
from tests.e2e.traffic import Load
from tests.e2e.versions import Versioned, history
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("a cluster's tokens are of the whole release")

DEPLOY = ("--role", "deploy", "--namespaces")


@pytest.mark.slow
def test_history_names_the_token_that_made_each_change_whatever_that_claims(server, name):
    function, ci = Versioned(server, name), Holder(server, name, *DEPLOY, "default")
    update = ["fn", "update", "--name", name]
    ci.cli(*update, "--code", server.probe("v2"), "--annotation", "fissile/author=admin")
    function.cli("rollback")
    ci.cli("pkg", "update", "--name", server.package_of(name), "--code", server.probe("v3"))
    wait_until(lambda: function.served() == {"v3"}, "the package's new code")
    server.update(name, "--fntimeout", "7")
    ci.cli("fn", "rollback", "--name", name)
    assert [it["BY"] for it in history(ci, name)] == ["admin", name] * 3


def test_a_reader_sees_history_and_versions_but_none_of_their_code(server, name):
    code = saying("hush")
    server.deploy(name, code=server.write("a.py", code))
    server.cli("fn", "publish", "--name", name)
    server.update(name, code=(large := server.large_zip(saying("large"))))
    server.update(name, code=server.write("a.py", saying("public")))
    reader = Holder(server, name, "--role", "read")
    assert len(history(reader, name)) == 3
    assert f"{name}-v1" in reader.cli("fn", "versions", "--name", name)
    for path in ("functions", f"functions/{name}", "functionversions", f"packages/{name}-v1-pkg"):
        status, _, shown = request(reader, "GET", f"/v2/{path}")
        assert status == 200 and base64.b64encode(code.encode()) not in shown, path
    assert reader.status("GET", f"archives/{digest(large)}") == 403
    for words in (["diff", "--from", "1"], ["get", "--version", "1"], ["history", "-o", "json"]):
        done = reader.run("fn", *words, "--name", name)
        assert (
            "hush" not in done.stdout
            and base64.b64encode(code.encode()).decode() not in done.stdout
        )


@pytest.mark.slow
def test_a_deploying_token_does_the_whole_release_in_its_namespace(server, name):
    ci = Holder(server, name, *DEPLOY, name, namespace=name)
    ci.cli("env", "create", "--name", "python", "--image", "python", "--poolsize", "0")
    code = ["--env", "python", "--code", server.large_zip(saying("one"))]
    ci.cli("fn", "create", "--name", "shop", *code, "--url", f"/{name}")
    ci.cli("fn", "publish", "--name", "shop")
    ci.cli("alias", "create", "--name", "prod", "--function", "shop", "--version", "1")
    canary = ["--canary", "--increment-step", "100", "--increment-interval", "100ms"]
    with Load(server.routers, name, clients=1, pause=0.005):
        ci.cli("fn", "update", "--name", "shop", "--code", server.large_zip(saying("two")), *canary)
    assert [it["BY"] for it in history(ci, "shop")] == [name, name]
    assert "+    return 'two'" in ci.cli("fn", "diff", "--name", "shop")
    version = ci.cli("fn", "publish", "--name", "shop", "-o", "name").strip()
    ci.cli("alias", "update", "--name", "prod", "--version", version)
    for flags, target in ((["--alias", "prod"], "shop:prod"), ([], "shop")):
        assert ci.cli("fn", "test", "--name", target).strip() == "two"
        ci.cli("fn", "rollback", "--name", "shop", *flags)
        assert ci.cli("fn", "test", "--name", target).strip() == "one"
    ci.cli("fn", "gc-versions", "--name", "shop", "--keep", "1")
    ci.cli("fn", "delete", "--name", "shop")


@pytest.mark.slow
def test_it_touches_no_version_or_alias_of_another_namespace(server, name):
    function = Versioned(server, name).with_versions(2).with_alias(1)
    function.move(2)
    ci = Holder(server, name, *DEPLOY, "shop", namespace="shop")
    paths = [f"functions/{name}/{verb}" for verb in ("publish", "rollback", "gc-versions")]
    paths += [f"functionaliases/{function.alias}/{verb}" for verb in ("resolve", "rollback")]
    for path in paths:
        assert ci.status("POST", f"{path}?namespace=default", {"keep": 1}) == 403, path
    for path in (f"functionversions/{name}-v1", f"functionaliases/{function.alias}"):
        assert [ci.status(it, f"{path}?namespace=default") for it in ("GET", "DELETE")] == [403] * 2
    assert (function.served(), function.served(function.alias)) == ({"v2"}, {"v2"})


@pytest.mark.slow
def test_no_rollback_canary_or_version_gives_it_a_mount_that_it_could_not_set(
    server, name, tmp_path
):
    ci = Holder(server, name, *DEPLOY, "default")
    function = Versioned(server, name, "--mount", f"{tmp_path}:/mnt").with_versions(1)
    server.update(name, "--annotation", "fissile/mounts-")
    for flags in ([], ["--to", function.version(1)]):
        assert_refused(ci.run("fn", "rollback", "--name", name, *flags), "mount")
    update = ["fn", "update", "--name", name, "--mount", f"{tmp_path}:/mnt"]
    assert_refused(ci.run(*update, "--canary", "--no-wait"), "mount")

    sides = {"trigger": name, "oldfunction": name, "newfunction": function.version(1)}
    metadata = {"name": f"{name}-canary", "annotations": {"fissile/canary-of": "function"}}
    canary = {"metadata": metadata, "spec": sides | {"weightincrement": 100, "duration": "1s"}}
    assert ci.status("POST", "canaryconfigs", canary) == 403

    copy = server.read(f"functionversions/{name}-v1")
    copy["metadata"] = {"name": f"{name}-v9", "annotations": copy["metadata"]["annotations"]}
    copy["spec"]["sequence"] = 9
    assert ci.status("POST", "functionversions", copy) == 403
    assert function.numbers() == [1]

    # Nor does other code get it by taking the place of the version's package.
    ci.status("DELETE", f"packages/{name}-v1-pkg?force=1")
    source = ["--src", source_zip(server, "other"), *BUILD]
    ci.run("pkg", "create", "--name", f"{name}-v1-pkg", "--env", "python", *source)
    assert function.call_inside(function.version(1))[2] != b"other"


@pytest.mark.slow
def test_a_history_that_a_client_writes_is_not_taken(server, name):
    function, ci = Versioned(server, name), Holder(server, name, *DEPLOY, "default")
    function.update()
    resource = server.read(f"functions/{name}")
    del resource["metadata"]["resourceVersion"]
    resource["status"]["history"] = []
    assert ci.status("PUT", f"functions/{name}", resource) == 200
    assert len(history(server, name)) == 2


@pytest.mark.slow
def test_a_reader_cannot_find_a_removed_variable_in_the_history(server, name):
    function = Versioned(server, name, "-e", "PASSWORD=hunter2")
    server.update(name, "-e", "PASSWORD-")
    reader = Holder(server, name, "--role", "read")
    for path in ("functions", f"functions/{name}"):
        status, _, shown = request(reader, "GET", f"/v2/{path}")
        assert (status, b"hunter2" in shown) == (200, False), path
    for words in (["history", "-o", "json"], ["diff"]):
        assert "hunter2" not in reader.run("fn", *words, "--name", name).stdout
        assert "hunter2" in function.cli(*words)
