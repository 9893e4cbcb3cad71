"""The pool manager's pods: their Deployment, their labels, their shapes and their restarts."""

import os
import signal

import pytest

from tests.cluster.owned import OWNED, await_one, containers, everything, ready_pods
from tests.e2e.traffic import call
from tests.harness.clients import wait_until
from tests.harness.kubernetes import container_status, name_of

SHARED_FOLDERS = {"/userfunc", "/secrets", "/configs"}


def has_labels(site, pod, **labels):
    return labels.items() <= site.objects.get("pods", pod)["metadata"]["labels"].items()


def test_a_pool_is_a_deployment_and_a_claimed_pod_leaves_it(site, name):
    site.add_environment(name, "--poolsize", "1")
    (warm,) = site.await_pool(name, 1)
    deployment = await_one(site, "deployments", environmentName=name, **OWNED)
    assert name_of(deployment).startswith(f"poolmgr-{name}-")
    assert deployment["spec"]["replicas"] == 1
    pod = site.objects.get("pods", warm)
    assert containers(pod).keys() == {name, "fetcher"}
    for container in containers(pod).values():
        assert {mount["mountPath"] for mount in container["volumeMounts"]} >= SHARED_FOLDERS
    generic = {
        "executorType": "poolmgr",
        "environmentName": name,
        "environmentNamespace": site.namespace,
        "environmentUid": site.objects.get("environments", name)["metadata"]["uid"],
    }
    assert has_labels(site, warm, managed="true", **generic)
    assert "functionName" not in pod["metadata"]["labels"]

    site.deploy(name, "--no-wait", env=name)
    assert call(site, name)["instance"] == warm
    specialized = {
        "functionName": name,
        "functionNamespace": site.namespace,
        "functionUid": site.objects.get("functions", name)["metadata"]["uid"],
    }
    wait_until(lambda: has_labels(site, warm, managed="false", **generic, **specialized), "labels")
    assert site.await_pool(name, 1) != {warm}

    site.cli("env", "update", "--name", name, "--poolsize", "0")
    wait_until(lambda: not ready_pods(site, environmentName=name, managed="true"), "an empty pool")
    assert call(site, name)["instance"] == warm

    site.cli("fn", "delete", "--name", name)
    site.cli("env", "delete", "--name", name)
    wait_until(lambda: not everything(site, environmentName=name), "nothing to be left")


def test_a_function_with_resources_of_its_own_gets_a_pool_of_that_shape(site, name):
    def memory_limit(pod):
        resources = containers(site.objects.get("pods", pod))[name]["resources"]
        return resources["limits"]["memory"]

    def pools():
        return site.objects.select("deployments", environmentName=name)

    site.add_environment(name, "--poolsize", "1", "--maxmemory", "100")
    site.deploy(name, "--maxmemory", "200", "--no-wait", env=name)
    warm = {memory_limit(pod): pod for pod in site.await_pool(name, 2)}
    assert warm.keys() == {"100Mi", "200Mi"}
    assert len(pools()) == 2
    assert call(site, name)["instance"] == warm["200Mi"]

    site.cli("fn", "delete", "--name", name)
    wait_until(lambda: len(pools()) == 1, "the pool that nothing needs to go")
    assert site.await_pool(name, 1) == {warm["100Mi"]}


@pytest.mark.parametrize("victim", ["runtime", "fetcher"])
def test_a_pod_with_a_restarted_container_is_not_taken_as_loaded(site, name, victim):
    site.deploy(name, "--concurrency", "1")
    loaded = call(site, name)["instance"]
    container = "fetcher" if victim == "fetcher" else "python"
    os.kill(site.release.process(site.objects.get("pods", loaded), container), signal.SIGKILL)

    def restarted_or_gone():
        pod = site.objects.find("pods", loaded)
        return not pod or container_status(pod, container)["restartCount"]

    wait_until(restarted_or_gone, "Kubernetes to notice")
    for router in site.routers:
        assert call(router, name, method="POST")["version"] == "v1"
    wait_until(lambda: not site.objects.find("pods", loaded), "the pod to be deleted")
    assert call(site, name, method="POST")["instance"] != loaded


def test_a_loaded_pod_that_someone_deletes_is_replaced(site, name):
    site.deploy(name, "--concurrency", "1")
    deleted = call(site, name)["instance"]
    site.objects.delete("pods", deleted)
    wait_until(lambda: call(site, name, method="POST")["instance"] != deleted, "another pod")
    site.await_end(deleted)
