"""Published versions: what they keep, who may name them, and what cannot change them."""

import json

import pytest

from tests.e2e.archiving import BUILD, answer, inline, saying, source_zip
from tests.e2e.deliveries import await_condition, await_metric
from tests.e2e.install import assert_refused, row, table
from tests.e2e.traffic import call, send
from tests.e2e.versions import Versioned
from tests.harness.clients import wait_until

COLUMNS = ["NAME", "SEQUENCE", "DIGEST", "PUBLISHED", "ALIASED-BY", "AGE"]


def test_a_version_keeps_its_code_and_settings_while_the_function_moves_on(server, name):
    function = Versioned(server, name, "-e", "WORD=one")
    assert function.cli("publish", "--description", "the first").startswith(f"created {name}-v1\n")
    assert function.cli("publish").startswith(f"unchanged {name}-v1\n")
    function.update("-e", "WORD=two")
    assert function.publish() == f"{name}-v2"

    facts = json.loads(function.call_inside(f"{name}-v1", "?inspect=1")[2])
    assert (facts["version"], facts["variables"]["WORD"]) == ("v1", "one")
    assert function.served() == {"v2"}
    for spelling in (f"{name}-v1", "v1", "1"):
        assert "VERSION = 'v1'" in function.cli("get", "--version", spelling)
    for flags in (["--name", name, "--version", "1"], ["--name", f"{name}:{name}-v1"]):
        assert json.loads(server.cli("fn", "test", *flags))["version"] == "v1"
    assert "the first" in function.cli("describe", "--version", "1")
    assert [pod["VERSION"] for pod in function.pods("--version", "1")] == [f"{name}-v1"]

    listed = table(function.cli("versions"))
    assert list(listed[0]) == COLUMNS
    assert [(it["NAME"], it["SEQUENCE"], len(it["DIGEST"])) for it in listed] == [
        (f"{name}-v1", "1", 19),
        (f"{name}-v2", "2", 19),
    ]
    stored = server.read(f"functionversions/{name}-v1")
    assert stored["metadata"]["labels"]["fission.io/function-name"] == name
    assert stored["spec"]["functionUID"] == server.read(f"functions/{name}")["metadata"]["uid"]
    assert stored["spec"]["snapshot"]["package"]["packageref"]["name"] == f"{name}-v1-pkg"


def test_a_version_and_its_package_cannot_be_changed_nor_deleted_while_in_use(server, name):
    function = Versioned(server, name).with_versions(1).with_alias(1)
    for path, change in (
        (f"functionversions/{name}-v1", {"packageDigest": f"sha256:{'0' * 64}"}),
        (f"packages/{name}-v1-pkg", {"deployment": inline(saying("other").encode())}),
    ):
        resource = server.read(path)
        resource["spec"].update(change)
        del resource["metadata"]["resourceVersion"]
        assert server.api("PUT", f"/v2/{path}", resource)[0] == 422, path
        assert server.api("DELETE", f"/v2/{path}")[0] == 409, path
    # A collection would take the package from under it.
    assert_refused(server.run("fn", "create", "--name", f"{name}-b", "--pkg", f"{name}-v1-pkg"))
    server.cli("pkg", "delete", "--orphan")
    assert function.served(function.alias) == {"v1"}

    function.cli("delete")

    def left():
        found = [*server.read("functionversions"), *server.read("functionaliases")]
        found += [it for it in server.read("packages") if it["metadata"]["name"].endswith("-pkg")]
        return [it for it in found if it["metadata"]["name"].startswith(name)]

    server.soon(lambda: not left(), "the versions and aliases to go with their function")
    server.expect(404, f"/{function.alias}")


@pytest.mark.slow
def test_a_route_waits_for_its_version_and_never_takes_another_functions(server, name):
    function, other = Versioned(server, name), Versioned(server, f"{name}-b").with_versions(1)
    other.with_alias(1)
    references = {
        "later": {"version": f"{name}-v1"},
        "foreign-version": {"version": other.version(1)},
        "foreign-alias": {"alias": other.alias},
    }
    for route, reference in references.items():
        spec = {"relativeurl": f"/{name}-{route}", "methods": ["GET"]}
        spec["functionref"] = {"type": "name", "name": name, **reference}
        server.create("triggers/http", {"metadata": {"name": f"{name}-{route}"}, "spec": spec})
        path = f"triggers/http/{name}-{route}"
        await_condition(server, path, "Ready", "False", "FunctionNotFound")
        assert send(server, f"{name}-{route}").status == 404
    for target in (f"{name}-v1", other.version(1), other.alias):
        status, headers, _ = function.call_inside(target)
        assert (status, headers["X-Fission-Route-Miss"]) == (404, "1")

    function.publish()
    assert function.served(f"{name}-later") == {"v1"}
    assert send(server, f"{name}-foreign-version").status == 404


@pytest.mark.slow
def test_a_route_names_a_version_by_flag_or_splits_between_it_and_the_live_function(server, name):
    function = Versioned(server, name).with_versions(1)
    function.update()
    function.add_route(f"{name}-flag", "--function", name, "--function-version", f"{name}-v1")
    assert function.served(f"{name}-flag") == {"v1"}
    server.cli("route", "update", "--name", f"{name}-flag", "--function", name)
    server.soon(lambda: function.served(f"{name}-flag") == {"v2"}, "the live function")

    shares = ["--function", f"{name}:{name}-v1", "--weight", "50"]
    function.add_route(f"{name}-split", *shares, "--function", name, "--weight", "50")
    assert function.served(f"{name}-split", calls=10) == {"v1", "v2"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["newdeploy", "container"])
def test_a_version_has_its_minimum_of_instances_only_while_an_alias_serves_it(server, name, kind):
    scale = ["--minscale", "1", "--maxscale", "2", "--idletimeout", "1"]
    function = Versioned(server, name, *scale, kind=kind).with_versions(2)
    assert function.code_of(function.version(1)) == "v1"
    function.await_pods(0, "--version", "1")
    function.with_alias(1).await_pods(1, "--version", "1")
    function.move(2)
    function.await_pods(0, "--version", "1")
    assert len(function.pods("--version", "2")) == 1
    assert function.served(function.alias) == {"v2"}


@pytest.mark.slow
def test_a_built_package_is_published_as_built_and_never_built_again(server, name):
    source = ["--src", source_zip(server, "first"), *BUILD]
    server.cli("fn", "create", "--name", name, "--env", "python", *source, "--no-wait")
    server.cli("fn", "publish", "--name", name, "--wait")
    built = server.read(f"packages/{server.package_of(name)}")["spec"]["deployment"]
    failing = ["--src", source_zip(server, "second", "exit 1"), *BUILD]
    assert server.try_update(name, *failing).returncode == 1

    assert_refused(server.run("fn", "publish", "--name", name), "build")
    assert server.run("pkg", "rebuild", "--name", f"{name}-v1-pkg", "--force").returncode == 1
    assert server.read(f"packages/{name}-v1-pkg")["spec"]["deployment"] == built
    assert server.cli("fn", "test", "--name", name, "--version", "1").strip() == "first"


@pytest.mark.slow
def test_a_version_follows_its_secrets_content(server, name):
    server.cli("secret", "create", "--name", name, "--from-literal", "WORD=one")
    function = Versioned(server, name, "--env-from-secret", name).with_versions(1).with_alias(1)

    def word():
        return call(server, function.alias, inspect=1)["variables"]["WORD"]

    assert word() == "one"
    server.cli("secret", "update", "--name", name, "--from-literal", "WORD=two")
    wait_until(lambda: word() == "two", "the new content")
    assert function.cli("publish").startswith("unchanged")


@pytest.mark.slow
def test_a_secret_or_environment_that_only_a_version_uses_is_not_deleted_unasked(server, name):
    server.add_environment(name, "--poolsize", "0")
    server.cli("secret", "create", "--name", name, "--from-literal", "WORD=one")
    server.cli("secret", "create", "--name", f"{name}-new", "--from-literal", "WORD=two")
    server.deploy(name, "--secret", name, env=name)
    server.cli("fn", "publish", "--name", name)
    server.cli("alias", "create", "--name", name, "--function", name, "--version", "1")
    server.update(name, "--env", "python", "--secret", f"{name}-new")
    for kind in ("secret", "env"):
        assert_refused(server.run(kind, "delete", "--name", name), f"{name}-v1")


@pytest.mark.slow
@pytest.mark.one_machine("a cluster's volumes are claims")
def test_a_version_has_the_functions_volume_and_keeps_it_from_deletion(server, name):
    def code(text):
        source = f"def main():\n    open('/data/a', 'a').write({text!r})\n"
        return server.write("main.py", f"{source}    return open('/data/a').read()\n")

    server.deploy(name, "--volume", f"{name}:/data", code=code("1"))
    server.cli("fn", "publish", "--name", name)
    server.update(name, code=code("2"))
    assert answer(server, name) == "2"
    assert server.cli("fn", "test", "--name", name, "--version", "1").strip() == "21"
    server.update(name, "--volume", f"{name}-")
    assert_refused(server.run("volume", "delete", "--name", name), f"{name}-v1")
    assert f"{name}-v1" in server.cli("volume", "list")


@pytest.mark.slow
def test_auto_publishes_each_change_and_moves_no_alias(server, name):
    created = server.metric("fission_autopublish_total", result="created")
    function = Versioned(server, name, "--versioning", "auto")
    wait_until(lambda: function.numbers() == [1], "the first version")
    function.with_alias(1).update()
    wait_until(lambda: function.numbers() == [1, 2], "the second version")
    server.update(name, "--fntimeout", "7")
    wait_until(lambda: function.numbers() == [1, 2, 3], "a version of the new setting")
    assert function.served(function.alias) == {"v1"}
    assert "versioning" not in server.read(f"functionversions/{name}-v3")["spec"]["snapshot"]
    if not server.on_cluster:
        await_metric(server, created + 3, "fission_autopublish_total", result="created")

    server.update(name, "--versioning", "manual")
    function.update()
    assert function.cli("publish").startswith(f"created {name}-v4\n")
    server.update(name, "--versioning", "off")
    assert "versioning" not in server.read(f"functions/{name}")["spec"]


@pytest.mark.slow
def test_a_new_function_of_the_same_name_has_none_of_the_old_ones_versions(server, name):
    old = Versioned(server, name).with_versions(2)
    assert old.code_of(old.version(1)) == "v1"
    old.cli("delete")
    server.soon(lambda: server.api("GET", f"/v2/packages/{name}-v1-pkg")[0] == 404, "no package")
    server.cli("fn", "create", "--name", name, "--env", "python", "--code", server.probe("new"))
    assert old.publish() == f"{name}-v1"
    assert old.code_of(old.version(1)) == "new"


@pytest.mark.slow
def test_a_change_of_the_environment_shows_as_drift(server, name):
    server.add_environment(name, "--poolsize", "0")
    server.deploy(name, env=name)
    server.cli("fn", "publish", "--name", name)
    server.cli("alias", "create", "--name", f"{name}-prod", "--function", name, "--version", "1")
    path = f"functionaliases/{name}-prod"
    await_condition(server, path, "EnvDrift", "False", "EnvCurrent")
    server.cli("env", "update", "--name", name, "--graceperiod", "7")
    await_condition(server, path, "EnvDrift", "True", "EnvGenerationDrift")
    listed = row(server.cli("fn", "versions", "--name", name, "-o", "wide"), f"{name}-v1")
    assert (listed["ENVDRIFT"].lower(), listed["ALIASED-BY"]) == ("true", f"{name}-prod")
    impact = server.cli("env", "impact", "--name", name)
    assert f"{name}-v1" in impact and f"{name}-prod" in impact
