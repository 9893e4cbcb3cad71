"""An upgrade from the last release, by the manual's commands, keeps warm pods and all data."""

import contextlib
import os
from pathlib import Path

import pytest

from tests.cluster import lifecycle
from tests.cluster.changes import Changes
from tests.cluster.owned import restarts
from tests.e2e.deliveries import Recorder
from tests.e2e.fixtures import running
from tests.e2e.install import EXECUTOR_TYPES, PROBE
from tests.e2e.traffic import Load, Service, call
from tests.harness.clients import ROOT, wait_until
from tests.harness.kubernetes import OutOfReach, command
from tests.harness.release import Release

pytestmark = pytest.mark.alone

NAMESPACE = "fission-upgraded"
RELEASED = Path(os.environ.get("CLUSTER_HOME", "")) / "released"
# A `newdeploy` function's Deployment names the fetcher's image, and so gets a rolling update.
KEPT = ["poolmgr", "container"]


def apply_crds(checkout):
    crds = checkout / "charts/fissile/crds"
    command("kubectl", "apply", "--server-side", "--force-conflicts", "-f", crds)


def remove_later_crds(checkout):
    for crd in (ROOT / "charts/fissile/crds").iterdir():
        if not (checkout / crd.relative_to(ROOT)).exists():
            command("kubectl", "delete", "-f", crd)


def apply_chart(checkout, *flags):
    apply_crds(checkout)
    chart = checkout / "charts/fissile"
    command("helm", "upgrade", "fissile", chart, "--namespace", NAMESPACE, "--wait", *flags)


@contextlib.contextmanager
def released_in_place_of(release):
    """In a namespace of its own, so that it finds nothing that a later version has written."""
    source = RELEASED / "source"
    values = "image.tag=released,control.persistence.storageClass=spare"
    values += ",queue.nats.persistence.storageClass=spare"
    with lifecycle.installed_anew_afterwards(release) as helm:
        helm("uninstall")
        try:
            remove_later_crds(source)
            flags = ["--install", "--create-namespace", "--skip-crds", "--set", values]
            apply_chart(source, *flags, "--values", source / "tests/cluster/values.yaml")
            yield Release(release.kubernetes)
        finally:
            command("helm", "uninstall", "fissile", "-n", NAMESPACE, "--no-hooks", "--wait")
            apply_crds(ROOT)


@pytest.fixture
def old(release, tmp_path, monkeypatch):
    """An install of the last release, used with that release's CLI and runtime."""
    if not (RELEASED / "fissile").exists():
        raise OutOfReach("it needs scripts/cluster-test --with-release")
    monkeypatch.setenv("FISSION_NAMESPACE", NAMESPACE)
    monkeypatch.setenv("FISSILE_BIN", str(RELEASED / "fissile"))
    monkeypatch.setenv("FISSILE_ENV_IMAGE", "fissile/{}-env:released")
    with released_in_place_of(release) as older, running(older, tmp_path, routers=2) as site:
        yield site


def test_it_fails_no_request_and_keeps_the_pods_resources_archives_and_queue(
    old, new_note, monkeypatch
):
    site, release, ledger = old, old.release, new_note()
    for kind in EXECUTOR_TYPES:
        one = ["--concurrency", "1", "--rpp", "4"] if kind == "poolmgr" else ["--minscale", "1"]
        site.deploy(kind, *one, "--idletimeout", "3600", kind=kind)
    archive = ["--env", "python", "--deploy", site.large_zip(PROBE.read_text())]
    site.cli("fn", "create", "--name", "cold", *archive, "--no-wait")
    site.route("cold")
    site.cli("secret", "create", "--name", "kept", "--from-literal", "key=value")
    changes = Changes(Recorder(site, new_note, "watcher"))
    changes.add()
    changes.assert_delivered()
    function = Recorder(site, new_note, "queued", "--async-retry-backoff", "1s")
    dead = function.submit("?status=400")
    function.await_dead_letters(1)
    function.hold()
    # More than the replicas have in flight, so that some are still in the queue.
    waiting = {function.submit() for _ in range(80)}

    def pods():
        return [restarts(site.objects.select("pods", functionName=kind)) for kind in KEPT]

    instances = [call(site, kind)["instance"] for kind in KEPT]
    rolled = call(site, "newdeploy")["instance"]
    before = pods(), site.contents()
    with contextlib.ExitStack() as stack:
        routers = [Service(release.service_url("router"))]
        loads = [
            stack.enter_context(Load(routers, kind, 2, ("GET", "POST"), 0.05, ledger=ledger.url))
            for kind in EXECUTOR_TYPES
        ]
        apply_chart(ROOT, "--reset-then-reuse-values", "--set", "image.tag=test")
        function.release()
        release.settle()
        monkeypatch.undo()
        wait_until(lambda: site.api("GET", "/v2/functions/cold/pods")[0] == 200, "an executor")
        call(site, "cold")
        site.await_end(rolled)
    for load in loads:
        load.assert_flawless(ledger)

    assert (pods(), site.contents()) == before
    assert [call(site, kind)["instance"] for kind in KEPT] == instances
    assert [site.cold_starts(kind) for kind in KEPT] == [0, 0]
    wait_until(lambda: waiting <= {each.id for each in function.calls()}, "every async call")
    assert [letter["id"] for letter in function.dead_letters()] == [dead]
    changes.add()
    changes.assert_delivered()

    # What the last release ran is the first entry of a history.
    for name in KEPT:
        site.update(name, kind=name, code=site.probe("v2"))
        site.cli("fn", "publish", "--name", name)
        site.cli("fn", "rollback", "--name", name)
        assert call(site, name)["version"] == "v1"
        assert '"v2"' in site.cli("fn", "test", "--name", f"{name}:{name}-v1")
