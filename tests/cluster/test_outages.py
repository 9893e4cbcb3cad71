"""What is warm serves on while the API server, the executor or a pod does not answer."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster import apiserver
from tests.cluster.manifests import await_condition
from tests.cluster.owned import ready_pods, restarts
from tests.e2e.archiving import bearer
from tests.e2e.install import PROBE, stopped
from tests.e2e.traffic import Load, call
from tests.harness.clients import fetch, wait_until
from tests.harness.kubernetes import name_of

pytestmark = pytest.mark.alone

LEADING = ("executor", "triggers")
# Far more than a claim takes, and less than a call to a silent API server is waited for.
CLAIM_TIMEOUT = 10


def leases(release):
    return {name: release.objects.get("leases", f"fissile-{name}")["spec"] for name in LEADING}


def components(release):
    release.settle()
    return restarts(pod for pods in release.pods.values() for pod in pods)


def claim(router, name):
    status, _, body = router.get(f"/{name}", timeout=CLAIM_TIMEOUT)
    assert status == 200, body
    return json.loads(body)["instance"]


@pytest.mark.parametrize(
    ("seconds", "idle_timeout"), [(20, 12), pytest.param(300, 120, marks=pytest.mark.slow)]
)
def test_without_the_api_server_functions_stay_warm_pools_are_claimed_and_timers_fire(
    site, name, recorder, seconds, idle_timeout
):
    apiserver.need_own()
    release = site.release
    # With no pool, nothing but its one instance can serve a warm function.
    site.add_environment(name, "--poolsize", "0")
    warm = {kind: f"{name}-{kind}" for kind in ("poolmgr", "newdeploy")}
    for kind, function in warm.items():
        site.deploy(function, "--idletimeout", str(idle_timeout), "--no-wait", kind=kind, env=name)
    cold = [f"{name}-inline", f"{name}-stored"]
    for function, code in zip(cold, [site.probe(), site.large_zip(PROBE.read_text())], strict=True):
        site.deploy(function, "--no-wait", "--idletimeout", "3600", code=code)
        await_condition(site, "functions", function, "PackageReady", "True")
    ticker = recorder(on=site)
    site.cli("timer", "create", "--name", name, "--function", ticker.name, "--cron", "@every 1s")
    ticker.await_calls(1)
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda function: call(site, function), warm.values()))
    pool = site.await_pool("python", 2)
    (executor,) = release.reach(release.leader(), 8888)
    load = json.dumps({"namespace": site.namespace, "name": ticker.name}).encode()
    headers = bearer(site) | {"Content-Type": "application/json"}
    pods, before = components(release), leases(release)
    instances = {function: call(site, function)["instance"] for function in warm.values()}

    def assert_served():
        for router in reversed(site.routers):
            assert {each: call(router, each)["instance"] for each in instances} == instances
        ticker.await_calls(len(ticker.calls()) + 1)

    with ThreadPoolExecutor() as threads, apiserver.paused():
        end = time.monotonic() + seconds
        time.sleep(idle_timeout + 3)
        # It reads from the API server, and must hold up nothing else.
        loading = threads.submit(fetch, executor, "/v2/executor/load", "POST", load, headers)
        assert_served()
        claimed = dict(zip(cold, map(claim, site.routers, cold), strict=True))
        assert set(claimed.values()) == pool
        instances |= claimed
        assert_served()
        while time.monotonic() < end:
            assert_served()
    assert loading.result()[0] == 200

    paused_at = leases(release)
    wait_until(
        lambda: all(lease != paused_at[key] for key, lease in leases(release).items()), "renewals"
    )
    for key, lease in leases(release).items():
        assert lease | {"renewTime": ""} == before[key] | {"renewTime": ""}
    # After a long outage Kubernetes takes every pod's `Ready` back, until the node has reported.
    end = time.monotonic() + seconds / 10
    while time.monotonic() < end:
        for router in site.routers:
            assert {each: call(router, each)["instance"] for each in instances} == instances
    release.settle()
    wait_until(lambda: len(site.warm("python") - pool) == 2, "the pool to fill again")
    for function, pod in claimed.items():
        assert ready_pods(site, functionName=function) == {pod}
    assert_served()
    assert components(release) == pods
    site.cli("timer", "delete", "--name", name)


def test_pods_that_answer_serve_on_when_their_node_misses_its_reports(site, name):
    site.deploy(name)
    site.deploy(f"{name}-cold", "--no-wait")
    loaded, pool = call(site, name)["instance"], site.await_pool("python", 2)
    # As the node controller writes it. The kubelet takes it back within 10 s.
    for pod in {loaded, *pool}:
        conditions = site.objects.get("pods", pod)["status"]["conditions"]
        taken_back = [
            it | {"status": "False"} if it["type"] == "Ready" else it for it in conditions
        ]
        site.objects.patch("pods", f"{pod}/status", {"status": {"conditions": taken_back}})
    assert call(site, f"{name}-cold")["instance"] in pool
    wait_until(lambda: ready_pods(site, functionName=name), "the kubelet's report")
    assert {call(router, name)["instance"] for router in site.routers} == {loaded}


def test_without_the_executor_routers_share_a_functions_slots_and_never_exceed_them(site, name):
    slots = {f"{name}-one": 1, f"{name}-two": 2}
    for function, count in slots.items():
        site.deploy(function, "--concurrency", "1", "--rpp", str(count))
    instances = {function: call(site, function)["instance"] for function in slots}
    assert fetch(site.addresses["metrics"], "/v2/slots", "POST", b"{}")[0] == 401

    with contextlib.ExitStack() as loading:
        with site.executor_paused():
            for router in reversed(site.routers * 2):
                assert {each: call(router, each)["instance"] for each in slots} == instances
            loads = [
                loading.enter_context(Load([router], function, 3, sleep=0.02))
                for function in slots
                for router in site.routers
            ]
            for load in loads:
                load.await_more(10)
        # The executor must learn where the slots have gone.
        site.deploy(name)
        for load in loads:
            load.await_more(10)
    for load in loads:
        assert load.failures() == []
        answers = [sent.answer.facts for sent in load.sent]
        assert {facts["instance"] for facts in answers} == {instances[load.name]}
        assert max(facts["calls"] for facts in answers) <= slots[load.name]


@pytest.mark.parametrize("kind", ["poolmgr", "newdeploy"])
def test_a_new_leader_adopts_a_pod_that_answers_it_late(site, name, kind):
    release = site.release
    flags = ["--concurrency", "1"] if kind == "poolmgr" else ["--minscale", "0", "--maxscale", "1"]
    site.deploy(name, *flags, kind=kind)
    loaded, leader = call(site, name)["instance"], name_of(release.leader())
    wait_until(lambda: ready_pods(site, functionName=name), "its labels")
    with stopped(release.process(site.objects.get("pods", loaded), "fetcher")):
        release.objects.delete("pods", leader)
        release.settle()
        # It answers only when it has asked every pod once.
        assert site.instances(name) == set()
        assert ready_pods(site, functionName=name) == {loaded}
    assert site.await_instances(name, 1) == {loaded}
    assert {call(router, name)["instance"] for router in site.routers} == {loaded}
