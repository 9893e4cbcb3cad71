"""Aliases in a spec folder, and what `spec apply` does beside versions and history."""

import pytest

from tests.e2e.archiving import answer
from tests.e2e.install import assert_refused
from tests.e2e.projects import *  # noqa: F403
from tests.e2e.projects import UNCHANGED, resource

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def two_versions(project, name):
    for text in ("one", "two"):
        project.add_function(name, text)
        project.apply("--wait")
        project.cli("fn", "publish", "--name", name)


def test_an_alias_in_the_folder_moves_with_its_file_and_is_pruned(project, server, name):
    flags = ["--name", "prod", "--function", name, "--version", "1"]
    assert "kind: FunctionAlias" in project.cli("alias", "create", *flags, "--dry")
    project.cli("alias", "create", *flags, "--spec")
    route = ["--name", "prod", "--url", f"/{name}-prod", "--function", f"{name}:prod"]
    project.cli("route", "create", *route, "--spec")
    assert project.names("FunctionAlias") == []
    assert "1 FunctionAlias created: prod" in project.apply("--wait")
    server.await_route(f"/{name}-prod")
    assert answer(server, f"{name}-prod") == "one"
    assert project.apply("--delete") == [UNCHANGED]
    assert project.names("FunctionVersion") == [f"{name}-v1", f"{name}-v2"]

    (file,) = (it for it in project.specs.iterdir() if "kind: FunctionAlias" in it.read_text())
    file.write_text(file.read_text().replace(f"{name}-v1", f"{name}-v2"))
    assert project.apply("--wait") == ["1 FunctionAlias updated: prod"]
    assert answer(server, f"{name}-prod") == "two"

    file.write_text(file.read_text().replace(f"{name}-v2", f"{name}-v9"))
    assert_refused(project.run("spec", "apply", "--wait"), f"{name}-v9")
    assert answer(server, f"{name}-prod") == "two"
    project.cli("spec", "destroy")
    server.soon(lambda: project.objects() == {}, "the versions to go too")


def test_an_alias_of_the_folder_is_rolled_back_only_with_detach(project, name):
    spec = {"functionName": name, "version": f"{name}-v2"}
    project.declare("prod", resource("FunctionAlias", "prod", **spec))
    project.apply("--wait")
    rollback = ["fn", "rollback", "--name", name, "--alias", "prod", "--to", f"{name}-v1"]
    assert_refused(project.run(*rollback), "--detach")
    project.cli(*rollback, "--detach")
    assert project.cli("fn", "test", "--name", f"{name}:prod").strip() == "one"
    assert "fission-uid" not in project.stored()["FunctionAlias", "prod"]["metadata"]["annotations"]


def test_an_apply_after_a_rollback_puts_the_folders_code_back(project, server, name):
    project.cli("fn", "rollback", "--name", name)
    assert answer(server, name) == "one"
    assert project.apply("--wait") != [UNCHANGED]
    assert (answer(server, name), project.apply()) == ("two", [UNCHANGED])
