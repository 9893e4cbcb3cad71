"""Versions, aliases and provisioned instances as Kubernetes' objects and pods."""

import time

import pytest

from tests.cluster import manifests
from tests.cluster.lifecycle import replace_executor
from tests.cluster.manifests import application, await_condition, kubectl, reference
from tests.cluster.owned import await_one, everything, ready_pods, restarts
from tests.e2e.install import BROKEN, EXECUTOR_TYPES, table
from tests.e2e.traffic import Load, call, send
from tests.harness.clients import wait_until
from tests.harness.kubernetes import command, name_of

VERSION = "fission.io/function-version"


def await_object(site, kind, name):
    return wait_until(lambda: site.objects.find(kind, name), f"{kind}/{name}")


def owners(site, kind, name):
    references = site.objects.get(kind, name)["metadata"].get("ownerReferences", [])
    return [(each["kind"], each["name"]) for each in references]


def await_code(site, route, code):
    """`code` is what the probe calls its version."""

    def serves(router):
        answer = send(router, route)
        return answer.status == 200 and answer.facts["version"] == code

    wait_until(lambda: all(map(serves, site.routers)), f"{code} at /{route}")


def add_route(site, route, function, **pin):
    site.objects.create(
        "httptriggers", manifests.trigger(route, functionref=reference(function, **pin))
    )


def publish_two(site, name, *flags, kind="poolmgr"):
    """The alias `<name>-prod` has `v1` of two versions, and a route of its name."""
    site.deploy(name, *flags, kind=kind)
    site.cli("fn", "publish", "--name", name)
    site.update(name, kind=kind, code=site.probe("v2"))
    site.cli("fn", "publish", "--name", name)
    alias = f"{name}-prod"
    site.cli("alias", "create", "--name", alias, "--function", name, "--version", "v1")
    add_route(site, alias, name, alias=alias)
    site.await_route(f"/{alias}")
    return alias


def point(site, alias, version):
    site.objects.patch("functionaliases", alias, {"spec": {"version": version}})


def test_a_release_is_made_moved_and_deleted_with_kubectl_alone(site, name):
    alias, first, second = (f"{name}-{suffix}" for suffix in ("prod", "v1", "v2"))
    route = manifests.trigger(alias, functionref=reference(name, alias=alias))
    # The route and the alias come before the version that they need.
    resources = application(site, name, versioning={"mode": "auto"})
    kubectl(site, "apply", route, manifests.alias(alias, name, first), *resources)
    await_condition(site, "functionaliases", alias, "Resolved", "True")
    await_code(site, alias, "v1")
    assert owners(site, "functionversions", first) == [("Function", name)]
    assert owners(site, "packages", f"{first}-pkg") == [("FunctionVersion", first)]
    wait_until(lambda: owners(site, "functionaliases", alias) == [("Function", name)], "an owner")
    pod = site.objects.get("pods", call(site, alias)["instance"])
    wait_until(lambda: name_of(pod) in ready_pods(site, **{VERSION: first}), "the pod's label")

    kubectl(site, "apply", manifests.package(site, name, site.probe("v2")))
    await_object(site, "functionversions", second)
    assert call(site, alias)["version"] == "v1"
    kubectl(site, "apply", manifests.alias(alias, name, second))
    await_code(site, alias, "v2")
    history = site.objects.get("functionaliases", alias)["status"]["history"]
    assert [entry["version"] for entry in history] == [first]
    (listed,) = table(command("kubectl", "get", "fnalias", alias, "-n", site.namespace))
    assert (listed["FUNCTION"], listed["RESOLVEDVERSION"]) == (name, second)

    kubectl(site, "delete", manifests.function(site, name))

    def left():
        kinds = ("functionversions", "functionaliases", "packages")
        found = (name_of(each) for kind in kinds for each in site.objects.select(kind))
        return [each for each in found if each.startswith(f"{name}-")]

    wait_until(lambda: not left(), "its versions, their packages and its alias to go")
    site.expect(404, f"/{alias}")


@pytest.mark.alone
def test_an_alias_stays_where_it_was_if_its_target_is_missing_or_does_not_load(site, name):
    alias = publish_two(site, name)
    site.update(name, "--no-wait", code=site.probe("v3", on_load=BROKEN))
    site.cli("fn", "publish", "--name", name)

    def has_reason(reason):
        return site.condition(f"functionaliases/{alias}", "Resolved").get("reason") == reason

    with Load(site.routers, alias, 2, ("POST",), 0.02) as load:
        load.await_more(4)
        for version, reason in (("v9", "VersionNotFound"), ("v3", "LoadFailed")):
            point(site, alias, f"{name}-{version}")
            wait_until(lambda reason=reason: has_reason(reason), reason)
            load.await_more(4)
    assert {sent.answer.facts["version"] for sent in load.sent} == {"v1"}
    refused = await_condition(site, "functionaliases", alias, "Resolved", "False")
    assert "no database" in refused["message"]

    point(site, alias, f"{name}-v2")
    await_condition(site, "functionaliases", alias, "Resolved", "True")
    await_code(site, alias, "v2")

    # Only the API can refuse this.
    site.objects.delete("functionversions", f"{name}-v2")
    site.expect(404, f"/{alias}")
    closed = await_condition(site, "httptriggers", alias, "Ready", "False")
    assert closed["reason"] == "FunctionNotFound"


@pytest.mark.alone
def test_kubectl_cannot_change_what_a_version_runs(site, name):
    publish_two(site, name)
    with pytest.raises(RuntimeError, match="422"):
        change = {"spec": {"snapshot": {"package": {"packageref": {"name": f"{name}-v2-pkg"}}}}}
        site.objects.patch("functionversions", f"{name}-v1", change)

    kubectl(site, "apply", manifests.package(site, f"{name}-v1-pkg", site.probe("changed")))
    # A router that has this route, and an executor that serves it, have seen the package.
    site.deploy(f"{name}-later")
    assert send(site, f"{name}-prod").refusal == (503, "specialization_failed")


@pytest.mark.alone
def test_a_change_by_kubectl_is_in_the_history_and_can_be_rolled_back(site, name):
    def history():
        return table(site.cli("fn", "history", "--name", name))

    site.deploy(name)
    kubectl(site, "apply", manifests.package(site, site.package_of(name), site.probe("v2")))
    await_code(site, name, "v2")
    wait_until(lambda: len(history()) == 2, "a second entry")
    assert history()[1]["BY"] == "-"
    site.cli("fn", "rollback", "--name", name)
    assert [call(router, name)["version"] for router in site.routers] == ["v1", "v1"]
    assert [entry["BY"] for entry in history()] == ["admin", "-", "admin"]


@pytest.mark.alone
@pytest.mark.parametrize("kind", EXECUTOR_TYPES)
def test_a_version_has_pods_of_its_own_which_go_with_it(site, name, kind):
    site.deploy(name, kind=kind)
    site.cli("fn", "publish", "--name", name)
    site.update(name, kind=kind, code=site.probe("v2"))
    version = f"{name}-v1"
    add_route(site, version, name, version=version)
    site.await_route(f"/{version}")
    old, live = call(site, version), call(site, name)
    assert (old["version"], live["version"]) == ("v1", "v2")
    pod = await_one(site, "pods", functionName=name, **{VERSION: version})
    assert name_of(pod) == old["instance"] != live["instance"]
    listed = table(site.cli("fn", "pods", "--name", name, "--version", "v1"))
    assert [(each["NAME"], each["VERSION"]) for each in listed] == [(old["instance"], version)]
    for service in site.objects.select("services", functionName=name):
        assert len(ready_pods(site, **service["spec"]["selector"])) == 1, service["spec"]

    site.objects.delete("functionversions", version)
    site.expect(404, f"/{version}")
    refused = await_condition(site, "httptriggers", version, "Ready", "False")
    assert refused["reason"] == "FunctionNotFound"
    wait_until(lambda: not everything(site, **{VERSION: version}), "its objects to go")
    assert call(site, name)["instance"] == live["instance"]


@pytest.mark.alone
@pytest.mark.parametrize("kind", EXECUTOR_TYPES)
def test_under_load_an_alias_has_moved_on_each_router_when_the_command_returns(
    site, name, kind, note
):
    one = ["--concurrency", "1", "--rpp", "4"] if kind == "poolmgr" else ["--maxscale", "1"]
    alias = publish_two(site, name, *one, kind=kind)
    move = ["alias", "update", "--name", alias, "--version", "v2"], "v2"
    back = ["fn", "rollback", "--name", name, "--alias", alias], "v1"
    with Load(site.routers, alias, 4, ("POST",), 0.01, ledger=note.url) as load:
        load.await_more(8)
        for words, code in (move, back) * 2:
            site.cli(*words)
            returned = time.monotonic()
            assert ready_pods(site, **{VERSION: f"{name}-{code}"})
            load.await_more(30)
            since = [sent.answer for sent in load.sent if sent.began > returned]
            assert {answer.facts["version"] for answer in since} == {code}
    load.assert_flawless(note)


@pytest.mark.alone
def test_a_new_executor_adopts_the_pods_of_versions(site, name):
    routes = []
    for kind in EXECUTOR_TYPES:
        one = ["--concurrency", "1"] if kind == "poolmgr" else ["--minscale", "1"]
        routes += [f"{name}-{kind}", publish_two(site, f"{name}-{kind}", *one, kind=kind)]

    def serving():
        answers = (call(site, route) for route in routes)
        return [(facts["version"], facts["instance"]) for facts in answers]

    before = serving()
    assert [code for code, _ in before] == ["v2", "v1"] * len(EXECUTOR_TYPES)
    pods = restarts(site.objects.get("pods", pod) for _, pod in before)
    replace_executor(site)

    def known():
        return {pod for kind in EXECUTOR_TYPES for pod in site.instances(f"{name}-{kind}")}

    wait_until(lambda: known() >= {pod for _, pod in before}, "the pods to be adopted")
    assert serving() == before
    assert restarts(site.objects.get("pods", pod) for _, pod in before) == pods
    assert [site.cold_starts(f"{name}-{kind}") for kind in EXECUTOR_TYPES] == [0, 0, 0]


@pytest.mark.alone
def test_provisioned_pods_exceed_the_pool_are_replaced_and_outlast_the_executor(site, name):
    def provision(settings):
        site.objects.patch("functions", name, {"spec": {"provisionedConcurrency": settings}})

    kubectl(site, "apply", *application(site, name, idletimeout=1))
    provision({"target": 4})
    await_condition(site, "functions", name, "Provisioned", "True")
    status = site.objects.get("functions", name)["status"]
    assert (status["provisionedReady"], status["provisionedTarget"]) == (4, 4)
    deleted, *_ = site.await_instances(name, 4)
    site.objects.delete("pods", deleted)
    site.await_end(deleted)
    wait_until(lambda: len(ready_pods(site, functionName=name)) == 4, "a pod in its place")

    pods = site.await_instances(name, 4)
    replace_executor(site)
    assert site.await_instances(name, 4) == pods
    assert call(site, name)["instance"] in pods
    assert ready_pods(site, functionName=name) == pods

    provision(None)
    site.await_end(*pods)


@pytest.mark.alone
def test_an_aliass_provisioned_pods_move_with_it(site, name):
    alias = publish_two(site, name, "--idletimeout", "1")

    def counts():
        return [len(ready_pods(site, **{VERSION: f"{name}-{code}"})) for code in ("v1", "v2")]

    site.cli("alias", "update", "--name", alias, "--provisioned-concurrency", "2")
    wait_until(lambda: counts() == [2, 0], "two pods of the first version")
    point(site, alias, f"{name}-v2")
    wait_until(lambda: counts() == [0, 2], "two pods of the second version")


@pytest.mark.alone
@pytest.mark.parametrize("kind", ["poolmgr", "newdeploy"])
def test_a_version_and_a_function_of_the_same_long_name_keep_apart(site, name, kind):
    """The version's name is as long as a label's value may be."""
    function = name.ljust(60, "x")
    version = f"{function}-v1"
    site.deploy(function, kind=kind)
    site.cli("fn", "publish", "--name", function)
    site.deploy(version, kind=kind, code=site.probe("namesake"))
    add_route(site, name, function, version=version)
    site.await_route(f"/{name}")
    answers = [call(site, route) for route in (function, name, version)]
    assert [facts["version"] for facts in answers] == ["v1", "v1", "namesake"]
    assert len({facts["instance"] for facts in answers}) == 3
