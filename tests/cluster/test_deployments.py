"""newdeploy and container functions: a Deployment, a Service and an HPA, kept as they should be."""

import pytest

from tests.cluster.owned import OWNED, await_one, containers, everything, ready_pods
from tests.e2e.traffic import Load, call
from tests.harness.clients import wait_until
from tests.harness.kubernetes import name_of

HPAS = "horizontalpodautoscalers"

pytestmark = pytest.mark.parametrize("kind", ["newdeploy", "container"])


def test_the_objects_follow_the_function_and_nothing_is_left_of_it(site, name, kind):
    before = everything(site, **OWNED)
    scale = ["--minscale", "1", "--maxscale", "3", "--mincpu", "20", "--targetcpu", "60"]
    site.deploy(name, *scale, kind=kind)
    labels = {"functionName": name, "functionNamespace": site.namespace, "executorType": kind}
    deployment, service, hpa = (
        await_one(site, each, **labels, **OWNED) for each in ("deployments", "services", HPAS)
    )
    assert hpa["spec"]["scaleTargetRef"]["name"] == name_of(deployment)
    assert (hpa["spec"]["minReplicas"], hpa["spec"]["maxReplicas"]) == (1, 3)
    (metric,) = hpa["spec"]["metrics"]
    measured = metric.get("resource") or metric["containerResource"]
    assert (measured["name"], measured["target"]["averageUtilization"]) == ("cpu", 60)
    pod = await_one(site, "pods", **service["spec"]["selector"])
    runtime = containers(pod)[name if kind == "container" else "python"]
    assert runtime["resources"]["requests"]["cpu"] == "20m"
    assert call(site, name)["instance"] == name_of(pod)
    assert [entry["address"] for entry in site.read(f"functions/{name}/pods")] == [
        f"{site.objects.get('pods', name_of(pod))['status']['podIP']}:8888"
    ]

    site.update(name, "--maxscale", "2", kind=kind, code=site.probe("v2"))
    site.await_end(name_of(pod))
    rolled = await_one(site, "deployments", **labels)

    def hpa_follows():
        spec = await_one(site, HPAS, **labels)["spec"]
        return (spec["scaleTargetRef"]["name"], spec["maxReplicas"]) == (name_of(rolled), 2)

    wait_until(hpa_follows, "the HPA to follow")
    assert await_one(site, "services", **labels)["metadata"]["uid"] == service["metadata"]["uid"]

    site.cli("fn", "delete", "--name", name)

    def left():
        made = everything(site, **OWNED) - before - everything(site, managed="true")
        return made - {("secrets", "fissile-fetcher")} | everything(site, functionName=name)

    wait_until(lambda: not left(), "nothing to be left")


def test_it_goes_to_zero_replicas_and_comes_back_for_a_request(site, name, kind):
    site.deploy(name, "--minscale", "0", "--maxscale", "2", "--idletimeout", "1", kind=kind)
    first = call(site, name)["instance"]
    wait_until(lambda: not site.objects.select("pods", functionName=name), "no pods")
    assert await_one(site, "deployments", functionName=name)["spec"]["replicas"] == 0
    assert call(site.routers[-1], name, method="POST")["instance"] != first


def test_drift_is_repaired(site, name, kind):
    site.deploy(name, "--minscale", "1", "--maxscale", "2", kind=kind)

    def current(objects):
        return await_one(site, objects, functionName=name)

    def assert_undone(objects, change, member):
        before = current(objects)
        site.objects.patch(objects, name_of(before), {"spec": {member: change}})
        wanted = before["spec"][member]
        wait_until(lambda: current(objects)["spec"][member] == wanted, f"{objects}' {member}")

    assert_undone(HPAS, 9, "maxReplicas")
    assert_undone("services", {"functionName": "other"}, "selector")
    assert_undone("deployments", {"spec": {"nodeSelector": {"absent": "label"}}}, "template")
    assert_undone("deployments", 0, "replicas")
    for objects in ("services", HPAS, "deployments"):
        before = current(objects)["metadata"]
        site.objects.delete(objects, before["name"])
        wait_until(
            lambda objects=objects, uid=before["uid"]: current(objects)["metadata"]["uid"] != uid,
            f"new {objects}",
        )
    assert call(site, name)["version"] == "v1"


def test_requests_follow_the_ready_pods_and_none_fails_as_they_change(site, name, kind, note):
    site.deploy(name, "--minscale", "1", "--maxscale", "2", kind=kind)
    first = call(site, name)["instance"]
    with Load(site.routers, name, 4, ("GET", "POST"), 0.02, ledger=note.url, sleep=0.05) as load:

        def answering():
            latest = (sent.answer for sent in load.sent[-40:])
            return {answer.facts["instance"] for answer in latest}

        # As the HPA does it.
        scale = name_of(await_one(site, "deployments", functionName=name)) + "/scale"
        site.objects.patch("deployments", scale, {"spec": {"replicas": 2}})
        wait_until(lambda: len(answering()) == 2, "both pods to answer")
        site.objects.delete("pods", first)
        site.await_end(first)
        wait_until(lambda: len(answering() - {first}) == 2, "the replacement to answer")
        assert answering() - {first} == ready_pods(site, functionName=name)
    load.assert_flawless(note)
