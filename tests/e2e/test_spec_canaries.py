"""`spec apply` leaves alone the weights that a canary has written, and applies canaries."""

import pytest

from tests.e2e.projects import *  # noqa: F403
from tests.e2e.projects import UNCHANGED, resource, same_on_a_cluster
from tests.e2e.traffic import Load
from tests.harness.clients import wait_until


@pytest.fixture(autouse=True)
def shop(project, name):
    for function in ("old", "new"):
        project.add_function(function, function)
    declare_route(project, name, new=0)


def declare_route(project, name, new, methods=("GET",)):
    reference = {"type": "function-weights", "functionweights": {"old": 100 - new, "new": new}}
    spec = {"relativeurl": f"/{name}", "methods": list(methods), "functionref": reference}
    project.declare("shop", resource("HTTPTrigger", "shop", **spec))


def weight(project):
    path = f"triggers/http/shop?namespace={project.namespace}"
    return project.server.read(path)["spec"]["functionref"]["functionweights"].get("new", 0)


def state(project):
    canary = project.server.read(f"canaryconfigs/shop?namespace={project.namespace}")
    return canary.get("status", {}).get("status")


def create_canary(project, *flags):
    subject = ["--httptrigger", "shop", "--newfn", "new", "--oldfn", "old"]
    project.cli("canary", "create", "--name", "shop", *subject, *flags)


def test_an_unchanged_file_keeps_what_a_canary_reached_and_a_changed_one_wins(project, name):
    project.apply()
    project.server.await_route(f"/{name}")
    with Load(project.server.routers, name, clients=1, pause=0.005):
        create_canary(project, "--step", "100", "--interval", "300ms", "--min-requests", "1")
        wait_until(lambda: state(project) == "succeeded", "the canary to succeed")
    assert (project.apply(), weight(project)) == ([UNCHANGED], 100)

    project.cli("canary", "delete", "--name", "shop")
    for methods in (["GET", "POST"], ["GET"]):
        declare_route(project, name, new=0, methods=methods)
        assert (project.apply(), weight(project)) == (["1 HTTPTrigger updated: shop"], 100)
    for new in (30, 0):
        declare_route(project, name, new=new)
        assert (project.apply(), weight(project)) == (["1 HTTPTrigger updated: shop"], new)


@same_on_a_cluster
def test_weights_that_were_set_by_hand_are_put_back(project):
    project.apply()
    shares = ["--function", "old", "--weight", "60", "--function", "new", "--weight", "40"]
    project.cli("route", "update", "--name", "shop", *shares)
    assert (project.apply(), weight(project)) == (["1 HTTPTrigger updated: shop"], 0)


@same_on_a_cluster
def test_a_canary_in_the_folder_runs_stays_aborted_and_is_pruned(project):
    create_canary(project, "--spec", "--step", "50", "--interval", "1h")
    assert project.objects() == {}
    assert project.apply()[-1] == "1 CanaryConfig created: shop"
    wait_until(lambda: weight(project) == 50, "the first step")
    assert (project.apply(), weight(project)) == ([UNCHANGED], 50)

    project.cli("canary", "abort", "--name", "shop")
    assert (project.apply(), state(project), weight(project)) == ([UNCHANGED], "aborted", 0)

    file = project.specs / "canary-shop.yaml"
    file.write_text(file.read_text().replace("weightincrement: 50", "weightincrement: 25"))
    assert project.apply() == ["1 CanaryConfig updated: shop"]
    wait_until(lambda: weight(project) == 25, "a new start")

    file.unlink()
    assert project.apply("--delete") == ["1 CanaryConfig deleted: shop"]
