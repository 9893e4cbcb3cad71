"""The HPA adds replicas when a function's pods really are busy."""

import contextlib
from pathlib import Path

import pytest

from tests.cluster import metrics_api
from tests.cluster.owned import ready_pods
from tests.e2e.notes import run_script
from tests.e2e.traffic import Load
from tests.harness.clients import wait_until
from tests.harness.kubernetes import command
from tests.harness.release import Tenant

API_SERVICE = "v1beta1.metrics.k8s.io"
SELF_SIGNED = "req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=metrics"


def register(stack, home, measured):
    cluster = home.release.kubernetes.objects()

    def create(kind, name, **members):
        cluster.create(kind, {"metadata": {"name": name}, **members})
        stack.callback(cluster.delete, kind, name)

    resources = ["nodes", "nodes/proxy", "pods"]
    rule = {"apiGroups": [""], "resources": resources, "verbs": ["get", "list"]}
    create("clusterroles", home.namespace, rules=[rule])
    create(
        "clusterrolebindings",
        home.namespace,
        roleRef={"kind": "ClusterRole", "name": home.namespace},
        subjects=[{"kind": "ServiceAccount", "name": "default", "namespace": home.namespace}],
    )
    certificate = command("openssl", *SELF_SIGNED.split(), "-keyout", "-", "-out", "-")
    script, port = Path(metrics_api.__file__), metrics_api.PORT
    run_script(home, "metrics", script, port, CERTIFICATE=certificate, MEASURED=measured)
    service = {"selector": {"app": "metrics"}, "ports": [{"port": port}]}
    home.objects.create("services", {"metadata": {"name": "metrics"}, "spec": service})
    spec = {
        "group": "metrics.k8s.io",
        "version": "v1beta1",
        "service": {"namespace": home.namespace, "name": "metrics", "port": port},
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    create("apiservices", API_SERVICE, spec=spec)


@pytest.fixture
def metrics(site):
    """The cluster's own metrics API, or else ours for the length of the test."""
    cluster = site.release.kubernetes.objects()

    def available():
        conditions = cluster.get("apiservices", API_SERVICE)["status"].get("conditions", [])
        return any((c["type"], c["status"]) == ("Available", "True") for c in conditions)

    with contextlib.ExitStack() as stack:
        if not cluster.find("apiservices", API_SERVICE):
            home = stack.enter_context(contextlib.closing(Tenant(site.release)))
            register(stack, home, site.namespace)
        wait_until(available, "the metrics API")
        yield


@pytest.mark.usefixtures("metrics")
def test_busy_functions_get_more_replicas_and_return_to_zero(site, name):
    """Both kinds at once, since the kubelet's figures and the HPA take most of a minute."""
    functions = {f"{name}-{kind}": kind for kind in ("newdeploy", "container")}
    scale = ["--minscale", "0", "--maxscale", "2", "--idletimeout", "3"]
    with contextlib.ExitStack() as stack:
        loads = {}
        for function, kind in functions.items():
            # A request so small that light load is over the target, and leaves the cores to others.
            site.deploy(function, *scale, "--mincpu", "5", "--targetcpu", "20", kind=kind)
            # Calls must overlap in a router, or the least loaded pod is always the first.
            loads[function] = stack.enter_context(Load(site.routers, function, 4, sleep=0.1))
        for function, load in loads.items():
            wait_until(
                lambda load=load: len({s.answer.facts["instance"] for s in load.sent[-40:]}) == 2,
                f"two pods of {function} to answer",
                180,
            )
            (hpa,) = site.objects.select("horizontalpodautoscalers", functionName=function)
            assert hpa["status"]["desiredReplicas"] == 2
    for function, load in loads.items():
        assert load.failures() == []
        wait_until(lambda f=function: not ready_pods(site, functionName=f), "zero replicas")
