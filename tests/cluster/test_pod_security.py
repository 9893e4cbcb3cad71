"""Pods of our images meet the `restricted` standard as any user, and others may still be root."""

import json
from pathlib import Path

import pytest

from tests.cluster import manifests
from tests.cluster.manifests import kubectl
from tests.cluster.owned import OWNED, await_one
from tests.e2e.archiving import BUILD, COPY, answer, serve_package
from tests.e2e.traffic import call
from tests.harness.kubernetes import command

INSIDER = Path(__file__).with_name("insider.py")
ROOT_IMAGE = "test/busybox:1"
IMAGES_USER = 65532
# As OpenShift assigns them.
ASSIGNED = {"runAsUser": 1_000_680_000, "runAsGroup": 0}
WHO = """
import os

def main():
    return f"{open(os.path.dirname(__file__) + '/builder').read().strip()} {os.getuid()}"
"""


@pytest.fixture
def restricted(start):
    tenant = start(python=False)
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespaces = tenant.release.kubernetes.objects()
    namespaces.patch("namespaces", tenant.namespace, {"metadata": {"labels": labels}})
    return tenant


def users(site, name, env):
    """Builds and calls a function. Gives the users of its build and of its runtime."""
    source = site.zip({"main.py": WHO, "build.sh": f'{COPY} && id -u >"$DEPLOY_PKG/builder"'})
    site.cli("pkg", "create", "--name", name, "--env", env, "--src", source, *BUILD)
    serve_package(site, name)
    return [int(user) for user in answer(site, name).split()]


def add_environment(site, name, context, **builder):
    """Its runtime's and its builder's pods have this security context."""
    podspec = {"containers": [], "securityContext": context}
    environment = manifests.environment(site, name, poolsize=0, podspec=podspec)
    image = site.image("python").replace("-env", "-builder")
    environment["spec"]["builder"] = {"image": image, "podspec": podspec} | builder
    kubectl(site, "apply", environment)


def test_functions_and_builds_run_where_restricted_is_enforced_and_name_no_user(restricted, name):
    with pytest.raises(RuntimeError, match="violates PodSecurity"):
        command("kubectl", "run", "plain", f"--image={ROOT_IMAGE}", "-n", restricted.namespace)
    restricted.add_environment("python", "--poolsize", "1")
    restricted.await_pool("python", 1)
    assert users(restricted, name, "python") == [IMAGES_USER] * 2
    for kind in ("poolmgr", "newdeploy"):
        restricted.deploy(f"{name}-{kind}", kind=kind)
        assert call(restricted, f"{name}-{kind}")["version"] == "v1"
    await_one(restricted, "pods", owner="buildermgr")
    specs = json.dumps([pod["spec"] for pod in restricted.objects.select("pods", **OWNED)])
    assert [key for key in ("runAsUser", "runAsGroup", "fsGroup") if key in specs] == []


def test_our_images_work_as_a_user_that_the_cluster_assigns(restricted, name):
    add_environment(restricted, name, ASSIGNED)
    assert users(restricted, name, name) == [ASSIGNED["runAsUser"]] * 2


def test_an_environment_may_ask_for_root_in_an_ordinary_namespace(server, name):
    add_environment(server, name, {"runAsUser": 0})
    assert users(server, name, name) == [0, 0]


def test_a_root_image_runs_in_an_ordinary_namespace(server, name):
    add_environment(server, name, {}, image=ROOT_IMAGE)
    assert users(server, name, name) == [0, IMAGES_USER]

    serve = f"sh -c 'id -u | tee /tmp/index.html /tmp/{name}-root; exec httpd -f -p 8888 -h /tmp'"
    flags = ["--image", ROOT_IMAGE, "--command", serve, "--graceperiod", "1"]
    server.cli("fn", "run-container", "--name", f"{name}-root", *flags)
    server.route(f"{name}-root")
    assert answer(server, f"{name}-root") == "0\n"


def test_no_other_pod_can_load_code_into_a_warm_runtime_of_ours(server, name):
    """The test cluster enforces no NetworkPolicy, so the runtimes are on their own."""
    server.deploy(name, code=INSIDER)
    runtimes = {f"{name}-{each}": each for each in ("python", "nodejs", "php", "dotnet", "binary")}
    for environment, image in runtimes.items():
        server.add_environment(environment, "--poolsize", "1", image=image)
    for environment in runtimes:
        (warm,) = server.await_pool(environment, 1)
        address = server.objects.get("pods", warm)["status"]["podIP"]
        targets = {"8888/specialize": 403, "8888/v2/specialize": 403, "8000/v1/load": 401}
        found = {each: call(server, name, post=f"http://{address}:{each}") for each in targets}
        assert {each: facts["status"] for each, facts in found.items()} == targets, environment
