"""Mistakes with versions, aliases and provisioning are refused by name, and change nothing."""

import shlex

import pytest

from tests.e2e.install import assert_refused
from tests.e2e.versions import Versioned

pytestmark = pytest.mark.one_machine("the CLI or the validator refuses it, wherever that runs")

NEW = "alias create --name new --function shop"
UPDATE = "fn update --name shop"
SCHEDULE = f"{UPDATE} --provisioned-concurrency 1 --provisioned-schedule"
WINDOW = "name=a;start=@daily;duration=1h;target=2"
# Each command, and a part of its message.
MISTAKES = {
    "fn publish --name absent": "absent",
    "fn versions --name absent": "absent",
    "fn history --name absent": "absent",
    "fn rollback --name absent": "absent",
    "fn rollback --name shop --to 9": "9",
    "fn rollback --name shop --to other-v1": "other-v1",
    "fn rollback --name shop --alias absent": "absent",
    "fn rollback --name shop --alias shop-prod": "shop-prod",
    "fn rollback --name shop --alias shop-prod --to other-v1": "other-v1",
    "fn rollback --name other --alias shop-prod --to shop-v2": "shop-prod",
    "fn diff --name shop --from yesterday": "yesterday",
    "fn gc-versions --name shop --keep 0": "keep",
    "fn get --name shop --version 9": "shop-v9",
    "fn test --name shop --version 9": "shop-v9",
    "fn test --name shop:absent": "absent",
    "fn test --name other --alias shop-prod": "shop-prod",
    "fn test --name shop --alias shop-prod --version 1": "--version",
    "fn log --name shop --alias absent": "absent",
    NEW: "version",
    f"{NEW} --version 9": "shop-v9",
    f"{NEW} --version other-v1": "other-v1",
    f"{NEW} --version 1 --package-digest sha256:{'0' * 64}": "version",
    f"{NEW} --package-digest abc": "sha256",
    f"{NEW} --version 1 --weight 50": "secondary",
    f"{NEW} --version 1 --weight 101 --secondary-version 2": "100",
    f"{NEW} --version 1 --weight 50 --secondary-version 1": "secondary",
    "alias create --name new --function absent --version 1": "absent",
    "alias create --name shop-v7 --function shop --version 1": "name of a version",
    "alias create --name shop-prod --function other --version 1": "exists",
    "alias create --name No:Name --function shop --version 1": "name",
    "alias update --name absent --version 1": "absent",
    "alias update --name shop-prod --version 9": "shop-v9",
    "route create --url /a --function shop:": "shop:",
    "route create --url /a --function shop:a:b": "a:b",
    "route create --url /a --function shop --function-alias a --function-version shop-v1": "alias",
    f"{UPDATE} --versioning sometimes": "sometimes",
    f"{UPDATE} --versioning auto --retain-versions 0": "retain",
    f"{UPDATE} --provisioned-concurrency -1": "provisioned-concurrency",
    f"{UPDATE} --provisioned-schedule {WINDOW}": "provisioned-concurrency",
    f"{SCHEDULE} name=a;start=@daily;target=2": "duration",
    f"{SCHEDULE} {WINDOW.replace('@daily', 'never')}": "start",
    f"{SCHEDULE} {WINDOW.replace('1h', 'long')}": "duration",
    f"{SCHEDULE} {WINDOW} --provisioned-schedule {WINDOW}": "name",
    f"{UPDATE} --fntimeout 7 --increment-step 50": "--canary",
    f"{UPDATE} --fntimeout 7 --canary --increment-step 101": "100",
    f"{UPDATE} --fntimeout 7 --canary --increment-interval soon": "duration",
    f"{UPDATE} --fntimeout 7 --canary --spec": "--spec",
}


def specs(server):
    collections = ["functions", "packages", "functionversions", "functionaliases", "triggers/http"]
    found = (it for path in [*collections, "canaryconfigs"] for it in server.read(path))
    return {it["metadata"]["uid"]: it["spec"] for it in found}


@pytest.fixture(scope="module")
def server(server):
    Versioned(server, "shop").with_versions(2).with_alias(1)
    Versioned(server, "other", "--no-wait").publish()
    return server


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_is_refused(server, command):
    before = specs(server)
    assert_refused(server.run(*shlex.split(command)), MISTAKES[command])
    assert specs(server) == before


def test_provisioning_of_another_executor_draws_a_warning(server, name):
    flags = ["--executortype", "newdeploy", "--provisioned-concurrency", "1", "--no-wait"]
    code = ["--env", "python", "--code", server.probe()]
    assert "only to poolmgr" in server.cli("fn", "create", "--name", name, *code, *flags)


def test_several_instances_a_pod_draw_a_warning_on_one_machine(server):
    create = ["env", "create", "--name", "dense", "--image", "python", "--poolsize", "0"]
    for count in ("0", "1001"):
        assert_refused(server.run(*create, "--instances-per-pod", count), "1000")
    done = server.run(*create, "--instances-per-pod", "8")
    assert (done.returncode, "instances-per-pod" in done.stdout + done.stderr) == (0, True)
    annotations = server.read("environments/dense")["metadata"]["annotations"]
    assert annotations["fissile/instances-per-pod"] == "8"
