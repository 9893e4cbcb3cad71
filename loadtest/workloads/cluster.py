"""The chart in the cluster that `KUBECONFIG` names: cold starts, idleness, and warm calls."""

import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

from tests.harness.clients import wait_until
from tests.harness.kubernetes import Kubernetes, is_ready
from tests.harness.release import Release, Tenant, runtime_image

from .. import functions, procfs
from ..client import Answer, Client
from ..generators import wrk
from ..plan import Plan
from ..report import Report, Row
from ..scope import Scope, new_scope
from ..stats import percentile
from ..tools import Failure

SAMPLES = 100
POOL_SIZE = 3
BURST = 5 * POOL_SIZE
INSTANCES_PER_POD = 100
# By the number of functions that are called at once, the seconds in which all should answer.
SHARED_BURSTS = {BURST: 1, 100: 3}
SHARED_ROUNDS = 3
IDLE_SECONDS = 60
WARM_ROUNDS, WARM_SECONDS = 3, 5
READS = ("GET", "LIST", "WATCH", "CONNECT")
# What Fissile may write. Their subresources are written by Kubernetes' own controllers.
WRITABLE = ("configmaps", "deployments", "horizontalpodautoscalers", "pods", "secrets", "services")


def cluster(_plan: Plan) -> Report:
    """Cold starts, idle cost and warm rate of the chart, in the cluster that KUBECONFIG names"""
    report = Report(
        f"{SAMPLES} Python hello-world functions, each with code of its own, are called for the "
        f"first time through the router's Service. Before each, the pool of {POOL_SIZE} is full "
        "and the machine quiet. Times include the Python client's, on an open connection. Then "
        f"{BURST} more are called at the same moment. Next, with the pool and one loaded pod, the "
        f"install is left alone for {IDLE_SECONDS} s: writes are those that the API server counts "
        "for the kinds that Fissile may write, and RSS is read at the end. Last, wrk calls a hello "
        f"world with default settings over 64 connections, for {WARM_ROUNDS} rounds of "
        f"{WARM_SECONDS} s after a warm-up. Nothing is pinned."
    )
    with closing(Kubernetes()) as kubernetes, new_scope() as scope:
        release = Release(kubernetes)
        with closing(Tenant(release)) as tenant:
            _add_environment(tenant, "python")
            _one_at_a_time(report, scope, tenant)
            _tabulate(report, f"{BURST} at once", _burst(scope, tenant, "burst", BURST))
            _idle(report, scope, tenant)
            _add_environment(tenant, "nodejs")
            report.tables.append([_warm(report, scope, tenant, r) for r in ("python", "nodejs")])
    return report


def shared_pods(_plan: Plan) -> Report:
    """Bursts of cold starts with several instances a pod, in the cluster that KUBECONFIG names"""
    report = Report(
        "Python hello-world functions, each with code of its own, are called for the first time at "
        "the same moment, through the router's Service. Before each burst no function has a pod, "
        f"the pool of {POOL_SIZE} is full and the machine quiet. With {INSTANCES_PER_POD} "
        f"instances a pod, a row has the calls of {SHARED_ROUNDS} bursts, and a target is for the "
        "slowest of them all. Times include the Python client's, on an open connection."
    )
    with closing(Kubernetes()) as kubernetes, new_scope() as scope:
        release = Release(kubernetes)
        with closing(Tenant(release)) as tenant:
            _add_environment(tenant, "python", "--instances-per-pod", str(INSTANCES_PER_POD))
            for count, seconds in SHARED_BURSTS.items():
                stems = (f"shared-{count}-{number}" for number in range(SHARED_ROUNDS))
                answers = [each for stem in stems for each in _burst(scope, tenant, stem, count)]
                times = _tabulate(report, f"{count} at once, sharing a pod", answers)
                report.at_most(f"The last of {count} cold starts", max(times) / 1000, seconds, " s")
        with closing(Tenant(release)) as tenant:
            _add_environment(tenant, "python")
            _tabulate(report, f"{BURST} at once, a pod each", _burst(scope, tenant, "own", BURST))
    return report


def _add_environment(tenant: Tenant, runtime: str, *flags: str) -> None:
    image = ("--image", runtime_image(runtime))
    tenant.cli("env", "create", "--name", runtime, *image, "--poolsize", str(POOL_SIZE), *flags)


def _deploy(scope: Scope, tenant: Tenant, name: str, runtime: str = "python") -> str:
    code = functions.unique_hello(scope, name, runtime)
    path = functions.deploy(tenant, name, code, "--no-wait", runtime=runtime)
    # A method that the route lacks shows it without starting an instance.
    wait_until(
        lambda: all(
            router.get(path, method="DELETE")[0] == 405 for router in tenant.release.routers
        ),
        f"the route {path}",
    )
    return path


def _delete(tenant: Tenant, name: str) -> None:
    tenant.cli("route", "delete", "--name", name)
    tenant.cli("fn", "delete", "--name", name)


def _await_rest(tenant: Tenant, loaded: int = 0) -> None:
    """The pool is full, and no pod is starting or ending."""

    def at_rest() -> bool:
        pods = tenant.objects.select("pods")
        complete = len(pods) == POOL_SIZE + loaded and all(map(is_ready, pods))
        return complete and functions.pooled(tenant, "python") == POOL_SIZE

    wait_until(at_rest, "the pool to be refilled", 180)
    procfs.wait_for_quiet_machine()


def _connect(tenant: Tenant) -> Client:
    client = Client(tenant.release.service_url("router"), timeout=150)
    client.request("/readyz")
    return client


def _one_at_a_time(report: Report, scope: Scope, tenant: Tenant) -> None:
    answers = []
    for name in (f"single-{number}" for number in range(SAMPLES)):
        path = _deploy(scope, tenant, name)
        with closing(_connect(tenant)) as client:
            _await_rest(tenant)
            if functions.instances(tenant, name):
                raise Failure(f"{name} has an instance before its first request")
            answers.append(client.request(path))
        _delete(tenant, name)
    times = _tabulate(report, "One at a time", answers)
    report.at_most("Python cold start, p50", percentile(times, 50), 4, " ms")
    report.at_most("Python cold start, p99", percentile(times, 99), 50, " ms")


def _burst(scope: Scope, tenant: Tenant, stem: str, count: int) -> list[Answer]:
    names = [f"{stem}-{number}" for number in range(count)]
    paths = [_deploy(scope, tenant, name) for name in names]
    _await_rest(tenant)
    barrier = threading.Barrier(count, timeout=60)

    def first_call(path: str) -> Answer:
        with closing(_connect(tenant)) as client:
            barrier.wait()
            return client.request(path)

    with ThreadPoolExecutor(count) as pool:
        answers = list(pool.map(first_call, paths))
    for name in names:
        _delete(tenant, name)
    return answers


def _warm(report: Report, scope: Scope, tenant: Tenant, runtime: str) -> Row:
    name = f"warm-{runtime}"
    path = _deploy(scope, tenant, name, runtime)
    with closing(_connect(tenant)) as client:
        if (answer := client.request(path)).status != 200:
            raise Failure(f"{name} answered {answer}")
    url = tenant.release.service_url("router") + path
    _, *tallies = (wrk(url, WARM_SECONDS, pinned=False) for _ in range(1 + WARM_ROUNDS))
    rate, instances = median(each.rate for each in tallies), functions.instances(tenant, name)
    _delete(tenant, name)
    report.at_least(f"Warm calls a second to {runtime}", rate, 27_000)
    report.none(f"failed warm calls to {runtime}", sum(each.errors for each in tallies))
    return {"Warm": runtime, "Requests/s": rate, "Instances": instances}


def _tabulate(report: Report, what: str, answers: list[Answer]) -> list[float]:
    times, failed = [answer.ms for answer in answers], [a for a in answers if a.status != 200]
    row: Row = {"Cold starts": what, "Requests": len(answers), "Failed": len(failed)}
    row |= {f"p{p} ms": percentile(times, p) for p in (50, 90, 99)} | {"Slowest ms": max(times)}
    if not report.tables:
        report.tables.append([])
    report.tables[0].append(row)
    report.samples[what] = {"ms": times, "failures": list(map(str, failed))}
    report.none(f"failed cold starts, {what.lower()}", len(failed))
    return times


def writes_in(metrics: str) -> Counter[str]:
    """From the API server's metrics: requests by verb and resource, refused ones included."""
    writes: Counter[str] = Counter()
    for text, count in re.findall(
        r"^apiserver_request_total\{(.*)\} (\S+)$", metrics, re.MULTILINE
    ):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', text))
        resource = "/".join(filter(None, (labels["resource"], labels["subresource"])))
        ours = labels["group"] == "fission.io" or resource in (*WRITABLE, "deployments/scale")
        if ours and labels["verb"] not in READS:
            writes[f"{labels['verb']} {resource}"] += int(float(count))
    return writes


def _idle(report: Report, scope: Scope, tenant: Tenant) -> None:
    release = tenant.release
    functions.deploy(tenant, "idle", functions.unique_hello(scope, "idle"), "--idletimeout", "3600")
    _await_rest(tenant, loaded=1)

    def writes() -> Counter[str]:
        return writes_in(release.kubernetes.request("GET", "/metrics").decode())

    before = writes()
    time.sleep(IDLE_SECONDS)
    made = writes() - before
    report.samples["idle writes"] = dict(made)
    listed = ", ".join(f"{count} {what}" for what, count in made.items())
    report.check("No API writes but leases while idle", listed or "0", not made)

    release.settle()
    sizes = {
        component: [procfs.rss(release.process(pod)) / procfs.MIB for pod in pods]
        for component, pods in release.pods.items()
    }
    platform = sum(sum(sizes[component]) for component in ("router", "executor", "storagesvc"))
    pods = tenant.objects.select("pods")
    sizes["fetcher"] = [procfs.rss(release.process(pod, "fetcher")) / procfs.MIB for pod in pods]
    report.tables.append(
        [
            {"Idle": name, "Pods": len(each), "RSS MiB, all": sum(each), "Largest": max(each)}
            for name, each in sizes.items()
        ]
    )
    report.at_most("Idle RSS of all routers, executors and control", platform, 100, " MiB")
    report.at_most("Fetcher RSS", max(sizes["fetcher"]), 10, " MiB")
