"""An environment's builder is a Deployment and a Service, and builds outlast its pods."""

import base64

import pytest

from tests.cluster import manifests
from tests.cluster.manifests import await_condition, kubectl
from tests.cluster.owned import await_one, everything, ready_pods
from tests.harness.clients import fetch, wait_until
from tests.harness.kubernetes import name_of

COPY = 'cp -r "$SRC_PKG" "$DEPLOY_PKG"'


def source(site, script, answer="built"):
    return site.zip(
        {"main.py": f"def main(): return {answer!r}", "build.sh": f"#!/bin/sh\n{script}"}
    )


def package(site, name, code, env="python"):
    literal = {"literal": base64.b64encode(code.read_bytes()).decode()}
    spec = {"environment": {"name": env}, "source": literal, "buildcmd": "./build.sh"}
    return manifests.resource("Package", name, spec)


def status(site, name):
    return site.objects.get("packages", name).get("status", {})


def test_kubectl_alone_builds_and_an_implied_builder_runs_only_while_there_is_a_source(site, name):
    kubectl(site, "apply", manifests.environment(site, name))
    await_one(site, "deployments", environmentName=name)
    assert everything(site, envName=name) == set()

    first = package(site, name, source(site, f"echo working; {COPY}", "one"), name)
    kubectl(site, "apply", first, manifests.function(site, name, name))
    await_condition(site, "packages", name, "BuildSucceeded", "True")
    assert status(site, name)["buildlog"].endswith("working\n")
    assert site.cli("fn", "test", "--name", name) == "one"
    labels = {"envName": name, "envNamespace": site.namespace, "owner": "buildermgr"}
    builder = [await_one(site, kind, **labels) for kind in ("deployments", "services")]
    assert len({name_of(each) for each in builder}) == 1
    assert kubectl(site, "apply", first).endswith(" unchanged\n")

    kubectl(site, "apply", package(site, name, source(site, COPY, "two"), name))
    wait_until(lambda: site.cli("fn", "test", "--name", name) == "two", "the second build")

    kubectl(site, "delete", first)
    wait_until(lambda: not everything(site, envName=name), "the builder to go")


def test_a_builder_that_cannot_start_fails_the_build_with_the_cause_until_it_is_put_right(
    site, name
):
    spec = {"image": "fissile/absent:test", "container": {"imagePullPolicy": "Never"}}
    environment = manifests.environment(site, name, poolsize=0)
    environment["spec"]["builder"] = spec
    kubectl(site, "apply", environment)
    create = ["pkg", "create", "--name", name, "--env", name, "--buildcmd", "./build.sh"]
    done = site.run(*create, "--src", source(site, COPY))
    assert done.returncode == 1
    assert "ErrImageNeverPull" in done.stderr

    # Any image with a shell will do: this one has no builder of its own in it.
    site.cli("env", "update", "--name", name, "--builder", site.image("python"))
    await_condition(site, "packages", name, "BuildSucceeded", "True")
    wait_until(lambda: len(site.objects.select("deployments", envName=name)) == 1, "one builder")


def test_a_build_sees_no_credential_and_cannot_order_another(site, name):
    script = """
        env
        cat /proc/$PPID/environ /var/run/secrets/kubernetes.io/serviceaccount/token
        wget -O - --post-data {} http://127.0.0.1:8000/v1/build
        exit 3
    """
    create = ["pkg", "create", "--name", name, "--env", "python", "--buildcmd", "./build.sh"]
    done = site.run(*create, "--src", source(site, script))
    assert done.returncode == 1
    for words in ("status 3", "SRC_PKG=/packages/", "Permission denied", "401"):
        assert words in done.stderr
    key = base64.b64decode(site.objects.get("secrets", "fissile-builder")["data"]["key"]).decode()
    assert key not in done.stderr
    assert site.token not in done.stderr


@pytest.mark.alone
def test_a_build_outlasts_the_executor_and_starts_again_when_its_pod_goes(site, name, note):
    site.release.need_network()
    script = f"until wget -qO - {note.url} | grep -q go; do sleep 0.2; done; {COPY}"
    kubectl(site, "apply", package(site, name, source(site, script)))
    wait_until(lambda: status(site, name).get("buildstatus") == "running", "the build to start")
    (pod,) = wait_until(lambda: ready_pods(site, envName="python"), "the builder")
    address = site.objects.get("pods", pod)["status"]["podIP"]
    assert fetch(f"http://{address}:8000", "/v1/build", "POST", b"{}")[0] == 401

    site.release.kill(site.release.leader())
    site.release.settle()
    site.cli("env", "pods", "--name", "python")
    assert ready_pods(site, envName="python") == {pod}

    site.objects.delete("pods", pod)
    wait_until(lambda: ready_pods(site, envName="python") - {pod}, "another builder")
    note.write("go")
    await_condition(site, "packages", name, "BuildSucceeded", "True")
    assert "Starting again" in status(site, name)["buildlog"]
