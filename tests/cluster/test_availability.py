"""Under load no request fails while the platform's own parts are replaced, killed or upgraded."""

import contextlib
import json
import uuid

import pytest

from tests.cluster import apiserver, lifecycle
from tests.cluster.changes import Changes
from tests.cluster.manifests import await_condition, reference, resource
from tests.cluster.networking import ingress, rule
from tests.cluster.owned import OWNED, restarts
from tests.e2e.archiving import stored
from tests.e2e.install import EXECUTOR_TYPES
from tests.e2e.traffic import Load, Service, call
from tests.harness.clients import fetch, wait_until
from tests.harness.kubernetes import command, name_of
from tests.harness.release import CREDENTIALS

pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def functions(site):
    """By executor type, a function with exactly one pod."""
    names = {kind: f"{site.namespace}-{kind}" for kind in EXECUTOR_TYPES}
    for kind, name in names.items():
        one = ["--concurrency", "1", "--rpp", "4"] if kind == "poolmgr" else ["--minscale", "1"]
        site.deploy(name, *one, "--idletimeout", "3600", kind=kind)
    return names


@pytest.fixture
def steady_load(site, functions, note):
    """A context through which every function is called, and no call may fail or be repeated."""

    @contextlib.contextmanager
    def under_load():
        release = site.release
        routers = [Service(release.service_url("router"))] if release.direct else site.routers
        with contextlib.ExitStack() as stack:
            loads = [
                stack.enter_context(Load(routers, name, 2, ("GET", "POST"), 0.02, ledger=note.url))
                for name in functions.values()
            ]
            for load in loads:
                load.await_more(10)
            yield loads
            for load in loads:
                load.await_more(10)
        for load in loads:
            load.assert_flawless(note)

    return under_load


@contextlib.contextmanager
def keeping_pods(site, functions):
    """The loaded pods and those of the pool are the same afterwards, and are known as such."""

    def known():
        return [site.warm("python"), *map(site.instances, functions.values())]

    site.await_pool("python", 2)
    for name in functions.values():
        site.await_instances(name, 1)
    before, pods = known(), restarts(site.objects.select("pods", **OWNED))
    yield
    lifecycle.await_executor(site)
    wait_until(lambda: known() == before, "the pods to be adopted")
    assert pods.items() <= restarts(site.objects.select("pods", **OWNED)).items()
    assert cold_start(site) in before[0]
    assert [{call(site, name)["instance"]} for name in functions.values()] == before[1:]
    for name in functions.values():
        assert site.cold_starts(name) == 0


def cold_start(site):
    """Deploys and calls a new function, and gives the pod that answered."""
    name = f"t{uuid.uuid4().hex[:8]}"
    site.deploy(name, "--no-wait")
    return call(site.routers[-1], name)["instance"]


def listens(release, pod):
    try:
        fetch(release.reach(pod, 8888)[0], "/", timeout=5)
    except OSError:
        return False
    return True


def test_through_an_update_of_each_function(site, functions, steady_load):
    with steady_load() as loads:
        for kind, name in functions.items():
            (old,) = site.await_instances(name, 1)
            site.update(name, kind=kind, code=site.probe("v2"))
            site.await_end(old)
    for load in loads:
        versions = [sent.answer.facts["version"] for sent in load.sent]
        assert (versions[0], versions[-1]) == ("v1", "v2")


def test_through_a_rollout_of_the_routers_which_are_ready_only_with_their_routes(
    site, functions, steady_load
):
    release = site.release
    release.need_network()
    old = set(map(name_of, release.pods["router"]))
    first_answers = {}

    def each_new_router_has_turned_ready():
        for pod in release.objects.select("pods", application="fission-router"):
            if name_of(pod) not in old | first_answers.keys() and pod["status"].get("podIP"):
                (url,) = release.reach(pod, 8888)
                with contextlib.suppress(OSError):
                    if fetch(url, "/readyz", timeout=1)[0] == 200:
                        first_answers[name_of(pod)] = fetch(url, f"/{functions['poolmgr']}")[0]
        return len(first_answers) == len(old)

    with steady_load():
        command("kubectl", "rollout", "restart", "deployment/router", "-n", release.namespace)
        wait_until(each_new_router_has_turned_ready, "the new routers", 120)
        release.settle()
    assert set(first_answers.values()) == {200}
    assert set(map(name_of, release.pods["router"])) == first_answers.keys()


def test_through_a_kill_of_the_executor_whose_successor_adopts_the_pods(
    site, functions, steady_load
):
    with steady_load(), keeping_pods(site, functions):
        lifecycle.replace_executor(site)


def test_of_two_executors_one_leads_and_the_other_takes_over(site, functions, steady_load):
    release = site.release
    replicas = len(release.pods["executor"])
    release.scale("executor", 2)
    try:
        leader = release.leader()
        (standby,) = (pod for pod in release.pods["executor"] if name_of(pod) != name_of(leader))
        assert (listens(release, leader), listens(release, standby)) == (True, False)
        with steady_load(), keeping_pods(site, functions):
            # Scaling down removes the pod that is said to cost least.
            cost = {"controller.kubernetes.io/pod-deletion-cost": "-1"}
            release.objects.patch("pods", name_of(leader), {"metadata": {"annotations": cost}})
            release.scale("executor", 1)
            wait_until(lambda: name_of(release.leader()) == name_of(standby), "the takeover")
    finally:
        release.scale("executor", replicas)


def test_through_a_restart_of_the_api_server_after_which_changes_are_seen(
    site, functions, steady_load, recorder
):
    apiserver.need_own()
    release, name = site.release, functions["poolmgr"]
    pods = {component: restarts(pods) for component, pods in release.pods.items()}
    changes = Changes(recorder(on=site))
    changes.add()
    changes.assert_delivered()
    with steady_load():
        apiserver.restart()
        changes.add()
        release.settle()
        lifecycle.await_executor(site)
        cold_start(site)
        site.update(name, code=site.probe("v3"))
        assert {call(router, name)["version"] for router in site.routers} == {"v3"}
    changes.assert_delivered()
    release.settle()
    assert {component: restarts(pods) for component, pods in release.pods.items()} == pods


def tenant_with_a_function(start):
    """The function has the namespace's name, and no pod."""
    tenant = start(python=False)
    tenant.add_environment("python", "--poolsize", "0")
    tenant.deploy(tenant.namespace, "--no-wait")
    return tenant


@pytest.fixture
def outsider(site, start):
    """Another tenant, with a function. It and `site` each get an Ingress."""
    other = tenant_with_a_function(start)
    for tenant in (other, site):
        host = f"{tenant.namespace}.test"
        redirecting = ingress("web", rule(host), nginx={"force-ssl-redirect": "true"})
        tenant.objects.create("ingresses", redirecting)
    return other


def may_read_secrets(release, component, namespace):
    account = release.pods[component][0]["spec"]["serviceAccountName"]
    attributes = {"namespace": namespace, "verb": "get", "resource": "secrets"}
    user = f"system:serviceaccount:{release.namespace}:{account}"
    review = {"spec": {"user": user, "resourceAttributes": attributes}}
    return release.kubernetes.objects().create("subjectaccessreviews", review)["status"]["allowed"]


def assert_only_served(site, other):
    assert site.get(f"/{other.namespace}")[0] == 404
    hosts = [{"Host": f"{tenant.namespace}.test"} for tenant in (site, other)]
    assert [site.get("/web", headers=host)[0] for host in hosts] == [308, 404]
    site.objects.create("ingresses", ingress("later", rule(f"later.{site.namespace}.test")))
    wait_until(
        lambda: site.objects.get("ingresses", "later")["status"]["loadBalancer"], "an address"
    )
    timer = resource("TimeTrigger", "later", {"cron": "@yearly", "functionref": reference("none")})
    for tenant in (other, site):
        tenant.objects.create("timetriggers", timer)
    await_condition(site, "timetriggers", "later", "Scheduled", "True")
    assert "status" not in other.objects.get("timetriggers", "later")
    for component in ("executor", "triggers"):
        allowed = [may_read_secrets(site.release, component, t.namespace) for t in (site, other)]
        assert allowed == [True, False]


def assert_the_rest_are_served(site, functions, locked, deleted, archives):
    """`locked` takes the release's rights away for a while. `archives` are not the site's."""
    release, path = site.release, f"/{locked.namespace}"
    with lifecycle.without_rights(locked):
        wait_until(lambda: not release.kubernetes.objects().find("namespaces", deleted), deleted)
        lifecycle.replace_pods(release)
        lifecycle.await_executor(site)
        cold_start(site)
        for router in site.routers:
            assert {router.get(f"/{name}")[0] for name in functions.values()} == {200}
        lifecycle.assert_reported(site, {locked.namespace, deleted})
        lifecycle.assert_collected_only_where_seen(site, archives)
        # Only the last router is old enough to know the route.
        assert [router.get(path, method="DELETE")[0] for router in site.routers] == [404, 405]
    wait_until(lambda: all(router.get(path)[0] == 200 for router in site.routers), path)
    wait_until(lambda: lifecycle.refused_namespaces(site) == {deleted}, "one to be allowed again")


def test_through_a_helm_upgrade_that_keeps_all_state_and_narrows_the_namespaces(
    site, functions, steady_load, recorder, outsider, start, subtests
):
    """With all that needs a list of namespaces, since each upgrade replaces every pod."""
    release = site.release
    release.need_network()

    def pods():
        return {pod["metadata"]["uid"] for pods in release.pods.values() for pod in pods}

    credentials, old = release.objects.get("secrets", CREDENTIALS), pods()
    function = recorder("--idletimeout", "3600", on=site)
    dead = function.submit("?status=400")
    function.await_dead_letters(1)
    changes = Changes(recorder("--idletimeout", "3600", on=site))
    changes.add()
    changes.assert_delivered()
    locked, deleted = tenant_with_a_function(start), site.add_namespace("deleted")
    archives = {lifecycle.store_archive(tenant) for tenant in (outsider, locked)}
    archives.add(lifecycle.store_without_owner(outsider))
    earlier = lifecycle.store_without_owner(site)
    watched = json.dumps([site.namespace, locked.namespace, deleted])
    with lifecycle.installed_anew_afterwards(release) as helm:
        with steady_load(), keeping_pods(site, functions):
            annotation = f'podAnnotations={{"upgrade":"{uuid.uuid4().hex}"}}'
            release.upgrade(annotation, f"watchNamespaces={watched}")
        site.namespaces.remove(deleted)
        release.kubernetes.objects().delete("namespaces", deleted)
        assert old.isdisjoint(pods())
        assert credentials["data"].keys() == {"secret", "password", "jwtSigningKey"}
        assert release.objects.get("secrets", CREDENTIALS)["data"] == credentials["data"]
        changes.add()
        changes.assert_delivered()
        assert [letter["id"] for letter in function.dead_letters()] == [dead]
        assert_only_served(site, outsider)
        assert earlier in set(site.read("archives")) - set(locked.read("archives"))
        with subtests.test("a refused namespace is reported, and the rest are served"):
            assert_the_rest_are_served(site, functions, locked, deleted, archives)
        with subtests.test("an uninstall leaves no pod, and keeps the resources"):
            lifecycle.assert_uninstalled_whole(helm, site, locked)
    assert release.objects.get("secrets", CREDENTIALS)["data"] == credentials["data"]
    assert archives <= stored(site)
    assert site.get(f"/{functions['poolmgr']}")[0] == 200
