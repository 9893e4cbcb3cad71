"""An update that does not load never takes a working function down."""

import base64

import pytest

from tests.e2e.install import BROKEN, EXECUTOR_TYPES, assert_refused
from tests.e2e.traffic import Load, call
from tests.harness.clients import wait_until


def break_by_cli(site, name, kind="poolmgr"):
    done = site.try_update(name, kind=kind, code=site.probe("bad", on_load=BROKEN))
    assert_refused(done, "no database", "last good revision")


def break_by_api(site, name):
    literal = base64.b64encode(site.probe("bad", on_load=BROKEN).read_bytes()).decode()
    site.edit(f"packages/{site.package_of(name)}", deployment={"literal": literal})


def versions(site, name):
    return {call(router, name)["version"] for router in site.routers}


def await_cause(site, name, cause):
    def told():
        loaded = site.condition(f"functions/{name}", "RevisionLoaded")
        return loaded.get("status") == "False" and cause in loaded["message"]

    wait_until(told, f"the cause '{cause}'")
    report = site.cli("fn", "describe", "--name", name)
    assert cause in report
    assert "the last good revision" in report


@pytest.mark.parametrize("kind", EXECUTOR_TYPES)
def test_no_request_fails_during_a_failed_update_and_its_repair(site, name, kind):
    site.deploy(name, kind=kind)
    with Load(site.routers, name, clients=2, pause=0.01) as load:
        break_by_cli(site, name, kind)
        await_cause(site, name, "no database")
        assert versions(site, name) == {"v1"}
        site.update(name, kind=kind, code=site.probe("v2"))
        assert versions(site, name) == {"v2"}
    assert load.failures() == []
    assert site.status(name)["phase"] == "Available"


@pytest.mark.parametrize("breaks", [break_by_cli, break_by_api])
def test_the_last_good_code_scales_and_returns_after_idleness(site, name, breaks, gate):
    site.deploy(name, "--idletimeout", "1", "--concurrency", "3")
    breaks(site, name)
    assert versions(site, name) == {"v1"}
    await_cause(site, name, "no database")
    site.await_instances(name, 0)
    gate.send(site.routers, name, 3)
    assert len(gate.await_inside(3)) == 3
    assert {answer.facts["version"] for answer in gate.open()} == {"v1"}


def test_an_idle_function_survives_an_update_that_nothing_has_tried(site, name):
    site.deploy(name, "--idletimeout", "1")
    site.await_instances(name, 0)
    break_by_api(site, name)
    assert versions(site, name) == {"v1"}
    await_cause(site, name, "no database")


@pytest.mark.parametrize(
    "spec",
    [
        {"secrets": [{"name": "absent"}]},
        {"environment": {"name": "absent"}},
        {"package": {"packageref": {"name": "absent"}}},
    ],
    ids=lambda spec: next(iter(spec)),
)
def test_a_reference_to_nothing_leaves_the_last_good_revision_serving(site, name, spec):
    site.deploy(name, "--idletimeout", "1")
    site.edit(f"functions/{name}", **spec)
    await_cause(site, name, "absent")
    site.await_instances(name, 0)
    assert versions(site, name) == {"v1"}


def test_an_update_that_hangs_as_it_loads_holds_up_no_request(site, name):
    site.deploy(name, "--annotation", "fissile/load-timeout=600")
    hanging = site.probe("bad", on_load="print('loading', flush=True); time.sleep(600)")
    site.update(name, "--no-wait", code=hanging)
    wait_until(lambda: "loading" in site.cli("fn", "log", "--name", name), "the attempt to load")
    assert versions(site, name) == {"v1"}
    site.update(name, code=site.probe("v2"))
    assert versions(site, name) == {"v2"}


@pytest.mark.alone
def test_the_last_good_revision_and_the_cause_outlive_a_kill(start):
    server = start()
    server.cli("secret", "create", "--name", "key", "--from-literal", "value=hunter2")
    server.deploy("by-cli", "--secret", "key", "--env-from-secret", "key")
    server.deploy("by-api", code=server.large_zip(server.probe().read_text()))
    break_by_cli(server, "by-cli")
    break_by_api(server, "by-api")
    await_cause(server, "by-api", "no database")
    server.kill()
    server.start()
    for name in ("by-cli", "by-api"):
        await_cause(server, name, "no database")
        assert versions(server, name) == {"v1"}
    assert call(server, "by-cli", inspect=1)["secrets"] == {
        f"{server.namespace}/key/value": "hunter2"
    }
    assert "hunter2" not in str(server.read("functions"))
