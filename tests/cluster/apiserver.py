"""Faults of the test cluster's API server."""

import contextlib
import os
from pathlib import Path

from tests.cluster.manifests import kubectl
from tests.harness.clients import ROOT, wait_until
from tests.harness.kubernetes import ApiError, OutOfReach, command

ADMISSION = "admissionregistration.k8s.io/v1"
REFUSED = "fissile.test/refused"


def need_own():
    if not (Path(os.environ.get("KUBECONFIG", "")).parent / "node.pid").exists():
        raise OutOfReach("only the API server of scripts/cluster can be paused or restarted")


def restart():
    command(ROOT / "scripts/cluster", "restart-apiserver")


@contextlib.contextmanager
def paused():
    """It answers nothing meanwhile, to the test either."""
    command(ROOT / "scripts/cluster", "pause-apiserver")
    try:
        yield
    finally:
        command(ROOT / "scripts/cluster", "resume-apiserver")


@contextlib.contextmanager
def refusing_statuses(site, name):
    """Gives labels. A write to the status of a resource that has them gets 403."""
    labels = {REFUSED: name}
    rules = [
        {"apiGroups": [group], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": [kind]}
        for group, kind in [("fission.io", "*/status"), ("", "configmaps")]
    ]
    policy = {
        "matchConstraints": {"resourceRules": rules, "objectSelector": {"matchLabels": labels}},
        "validations": [{"expression": "false", "reason": "Forbidden"}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    named = {"apiVersion": ADMISSION, "metadata": {"name": name}}
    objects = [
        named | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        named | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]

    def is_in_force():
        try:
            site.objects.patch("configmaps", name, {"data": {"a": "b"}})
        except ApiError as error:
            return error.status == 403
        return False

    site.objects.create("configmaps", {"metadata": {"name": name, "labels": labels}})
    kubectl(site, "apply", *objects)
    try:
        wait_until(is_in_force, "the policy")
        yield labels
    finally:
        kubectl(site, "delete", *objects)
