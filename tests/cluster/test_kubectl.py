"""`kubectl apply` is a full client, and what it writes meets the same validator."""

import pytest

from tests.cluster import apiserver, manifests
from tests.cluster.manifests import application, await_condition, kubectl
from tests.cluster.owned import await_one, containers, everything
from tests.e2e.traffic import Load, call, send
from tests.harness.clients import wait_until
from tests.harness.kubernetes import command


def await_version(site, name, version):
    for router in site.routers:
        wait_until(lambda router=router: call(router, name)["version"] == version, version)


def test_a_function_is_created_changed_and_deleted_with_kubectl_alone(site, name):
    # In the order that is least convenient: each comes before what it refers to.
    resources = [*reversed(application(site, name, env=name)), manifests.environment(site, name)]
    kubectl(site, "apply", *resources)
    await_condition(site, "functions", name, "PackageReady", "True")
    site.await_route(f"/{name}")
    wait_until(lambda: send(site, name).status == 200, "an answer")
    for kind in ("packages", "functions", "httptriggers"):
        await_condition(site, kind, name, "Ready", "True")
    assert site.objects.get("packages", name)["status"]["buildstatus"] == "none"
    listed = command("kubectl", "get", "fn,pkg", name, "-n", site.namespace, "-o", "name")
    assert listed.split() == [f"function.fission.io/{name}", f"package.fission.io/{name}"]
    assert kubectl(site, "apply", *resources).count(" unchanged\n") == len(resources)

    kubectl(site, "apply", manifests.package(site, name, site.probe("v2"), name))
    await_version(site, name, "v2")

    kubectl(site, "delete", *resources)
    site.expect(404, f"/{name}")
    wait_until(lambda: not everything(site, environmentName=name), "its pods to go")


def test_invalid_objects_get_a_condition_and_harm_nothing_else(site, name):
    bad = f"{name}-bad"
    elsewhere = {"name": "key", "namespace": "kube-system"}
    package = manifests.package(site, bad, site.probe())
    package["spec"]["deployment"]["checksum"] = {"type": "sha256", "sum": "not hex"}
    faults = [
        ("environments", manifests.environment(site, bad, image=""), "spec.runtime.image"),
        ("packages", package, "spec.deployment.checksum"),
        ("functions", manifests.function(site, bad, secrets=[elsewhere]), "spec.secrets[0]"),
        ("httptriggers", manifests.trigger(bad, relativeurl="/{id:[}"), "spec.relativeurl"),
    ]
    site.deploy(name, "--concurrency", "1")
    with Load(site.routers, name, clients=2, pause=0.02) as load:
        kubectl(site, "apply", *(resource for _, resource, _ in faults))
        for kind, _, field in faults:
            assert field in await_condition(site, kind, bad, "Valid", "False")["message"]
        assert bad in site.cli("fn", "list")
        assert everything(site, environmentName=bad) == set()
        site.update(name, code=site.probe("v2"))
        load.await_more(10)
    assert load.failures() == []

    kubectl(site, "apply", *application(site, bad))
    site.await_route(f"/{bad}")
    wait_until(lambda: send(site, bad).status == 200, "the repaired function to answer")
    for path in (f"packages/{bad}", f"functions/{bad}", f"triggers/http/{bad}"):
        wait_until(
            lambda path=path: site.condition(path, "Valid").get("status") != "False",
            f"{path} to count as valid",
        )


def test_an_edit_that_makes_a_function_invalid_leaves_it_serving(site, name):
    site.deploy(name)
    before = call(site, name)["instance"]
    site.objects.patch("functions", name, {"spec": {"requestsPerPod": -1}})
    invalid = await_condition(site, "functions", name, "Valid", "False")
    assert "spec.requestsPerPod" in invalid["message"]
    assert call(site, name)["instance"] == before


def test_an_edit_that_makes_a_function_unreadable_leaves_it_serving_on_every_router(site, name):
    site.deploy(name, "--concurrency", "1")
    before = call(site, name)["instance"]
    strategy = {"ExecutionStrategy": {"ExecutorType": "unknown"}}
    site.objects.patch("functions", name, {"spec": {"InvokeStrategy": strategy}})
    await_condition(site, "functions", name, "Valid", "False")
    # A router that serves this one has seen the edit.
    site.deploy(f"{name}-later")
    await_version(site, f"{name}-later", "v1")
    assert {call(router, name)["instance"] for router in site.routers} == {before}
    site.objects.delete("functions", name)


def test_a_status_that_is_refused_delays_no_other_and_is_written_when_it_may_be(site, name):
    def apply(name, **metadata):
        resources = [*application(site, name), manifests.environment(site, name, image="")]
        for resource in resources:
            resource["metadata"] |= metadata
        kubectl(site, "apply", *resources)

    conditions = {
        "functions": ("PackageReady", "True"),
        "packages": ("Ready", "True"),
        "httptriggers": ("Ready", "True"),
        "environments": ("Valid", "False"),
    }
    # The first in every order.
    refused, other = f"{name}-a", f"{name}-b"
    with apiserver.refusing_statuses(site, name) as labels:
        apply(refused, labels=labels)
        apply(other)
        for kind, condition in conditions.items():
            await_condition(site, kind, other, *condition)
        site.await_route(f"/{refused}")
        assert call(site, refused)["version"] == "v1"
        assert [kind for kind in conditions if "status" in site.objects.get(kind, refused)] == []
    for kind, condition in conditions.items():
        await_condition(site, kind, refused, *condition)


def test_a_route_with_a_near_miss_of_a_guard_is_not_served(site, name):
    *others, route = application(site, name)
    kubectl(site, "apply", *others, route)
    site.await_route(f"/{name}")
    route["metadata"]["annotations"] = {"fissile.io/jwt-secret": "key"}
    kubectl(site, "apply", route)
    invalid = await_condition(site, "httptriggers", name, "Valid", "False")
    assert "fissile/jwt-secret" in invalid["message"]
    for router in site.routers:
        wait_until(lambda router=router: send(router, name).status == 404, "the route to close")


def test_a_setting_that_is_not_honoured_is_named_in_a_condition(site, name):
    kubectl(site, "apply", *application(site, name, tool={"description": "Adds numbers"}))
    valid = await_condition(site, "functions", name, "Valid", "True")
    assert valid["reason"] == "SettingsIgnored"
    assert "spec.tool" in valid["message"]


def volume(**source):
    return {"volumes": [{"name": "extra", **source}]}


def sidecar(**settings):
    return {"containers": [{"name": "sidecar", "image": "absent", **settings}]}


TOKEN = {"sources": [{"serviceAccountToken": {"path": "token"}}]}
FORBIDDEN = {
    "hostNetwork": {"hostNetwork": True},
    "hostPID": {"hostPID": True},
    "serviceAccountName": {"serviceAccountName": "default"},
    "hostPath": volume(hostPath={"path": "/nonexistent"}),
    "projected": volume(projected=TOKEN),
    "secretName": volume(secret={"secretName": "fissile-fetcher"}),
    "secretRef": sidecar(envFrom=[{"secretRef": {"name": "fission-internal-auth"}}]),
    "privileged": sidecar(securityContext={"privileged": True}),
    "capabilities": sidecar(securityContext={"capabilities": {"add": ["SYS_ADMIN"]}}),
}


@pytest.mark.parametrize("setting", FORBIDDEN)
def test_a_pod_setting_that_breaks_confinement_is_refused(site, name, setting):
    podspec = {"containers": [{"name": name}]} | FORBIDDEN[setting]
    environment = manifests.environment(site, name, podspec=podspec)
    site.objects.create("environments", environment)
    invalid = await_condition(site, "environments", name, "Valid", "False")
    assert "spec.runtime.podspec" in invalid["message"]
    assert everything(site, environmentName=name) == set()
    environment["metadata"]["name"] = f"{name}-by-api"
    assert site.api("POST", "/v2/environments", environment)[0] == 422


def test_allowed_pod_settings_are_merged_and_the_rest_reported(site, name):
    mount = {"name": "extra", "mountPath": "/scratch"}
    toleration = {"key": "functions", "operator": "Exists", "effect": "NoSchedule"}
    podspec = {
        "containers": [{"name": name, "volumeMounts": [mount]}],
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [toleration],
        **volume(emptyDir={}),
        "automountServiceAccountToken": True,
    }
    container = {"name": name, "resources": {"limits": {"memory": "200Mi"}}}
    environment = manifests.environment(site, name, podspec=podspec, container=container)
    kubectl(site, "apply", environment)
    pod = await_one(site, "pods", environmentName=name)
    assert pod["spec"]["nodeSelector"] == podspec["nodeSelector"]
    assert toleration in pod["spec"]["tolerations"]
    runtime = containers(pod)[name]
    assert runtime["resources"]["limits"]["memory"] == "200Mi"
    assert {"/scratch", "/userfunc"} <= {each["mountPath"] for each in runtime["volumeMounts"]}
    valid = await_condition(site, "environments", name, "Valid", "True")
    assert "automountServiceAccountToken" in valid["message"]
    assert pod["spec"]["automountServiceAccountToken"] is False
    site.await_pool(name, 1)
