"""The objects that the executor makes, found by their labels."""

from tests.harness.clients import wait_until
from tests.harness.kubernetes import is_ready, name_of

KINDS = ["deployments", "replicasets", "services", "horizontalpodautoscalers", "pods", "secrets"]
OWNED = {"fissile/owned": "true"}


def await_one(site, kind, **labels):
    def only():
        found = site.objects.select(kind, **labels)
        return found[0] if len(found) == 1 else None

    return wait_until(only, f"one of {kind} with {labels}")


def ready_pods(site, **labels):
    return {name_of(pod) for pod in site.objects.select("pods", **labels) if is_ready(pod)}


def containers(pod):
    """By name, wherever in the spec they are."""
    spec = pod["spec"]
    return {each["name"]: each for each in spec["containers"] + spec.get("initContainers", [])}


def everything(site, **labels):
    return {
        (kind, name_of(found)) for kind in KINDS for found in site.objects.select(kind, **labels)
    }


def restarts(pods):
    """Equal before and after only if the same containers of the same pods have run throughout."""
    return {
        pod["metadata"]["uid"]: sum(s["restartCount"] for s in pod["status"]["containerStatuses"])
        for pod in pods
        if is_ready(pod)
    }
