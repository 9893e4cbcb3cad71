"""Provisioned instances, of a function or an alias, and their windows."""

import time
from datetime import datetime, timedelta, timezone

import pytest

from tests.e2e.deliveries import await_condition
from tests.e2e.install import BROKEN
from tests.e2e.traffic import call
from tests.e2e.versions import Versioned, awaiting
from tests.harness.clients import wait_until

IDLE = ["--idletimeout", "1"]
TARGET = "--provisioned-concurrency"


def window(name, opens_in, duration, target):
    """The flag for a window that opens each day, next or last so many seconds from now."""
    at = datetime.now(timezone.utc) + timedelta(seconds=opens_in)
    start = f"CRON_TZ=UTC {at.second} {at.minute} {at.hour} * * *"
    return f"--provisioned-schedule=name={name};start={start};duration={duration};target={target}"


def await_status(server, name, reason, ready, target, base):
    def found():
        status = server.status(name)
        numbers = [status.get(f"provisioned{it}", 0) for it in ("Ready", "Target", "SpecTarget")]
        return server.condition(f"functions/{name}", "Provisioned").get("reason"), *numbers

    expected = (f"Provisioned{reason}", ready, target, base)
    try:
        wait_until(lambda: found() == expected, "the status")
    except TimeoutError:
        assert found() == expected


def test_the_missing_ones_all_start_at_once_and_calls_find_them_ready(server, name, gate):
    """Each load goes on until all have begun."""
    on_load = f"witness({gate.arrivals.url!r}, INSTANCE); {awaiting(gate.opening)}"
    gate.opening.write()
    function = Versioned(server, name, on_load=on_load)
    gate.opening.delete()
    server.update(name, TARGET, "3", "--no-wait")
    loading = gate.await_inside(3)
    await_status(server, name, "Warming", 1, 3, 3)
    gate.open()
    await_status(server, name, "Satisfied", 3, 3, 3)
    function.cli("wait", "--for", "condition=Provisioned")
    assert call(server, name)["instance"] in loading
    assert (function.cold_calls(), server.instances(name)) == (0, set(loading))
    if not server.on_cluster:
        for metric in ("fission_provisioned_target", "fission_provisioned_ready"):
            assert server.metric(metric, function_name=name) == 3


@pytest.mark.slow
def test_they_outlast_idleness_a_crash_and_an_update_and_go_with_the_setting(server, name):
    function = Versioned(server, name, TARGET, "2", *IDLE)
    await_status(server, name, "Satisfied", 2, 2, 2)
    standing = server.instances(name)
    server.deploy(f"{name}-idle", *IDLE)
    server.await_instances(f"{name}-idle", 0)
    assert server.instances(name) == standing

    server.kill_instance(lost := standing.pop())
    wait_until(lambda: len(server.instances(name) - {lost}) == 2, "a replacement")
    function.update()
    assert server.await_instances(name, 2).isdisjoint(standing)
    server.update(name, TARGET, "0")
    server.await_instances(name, 0)
    assert "provisionedConcurrency" not in server.read(f"functions/{name}")["spec"]
    assert server.condition(f"functions/{name}", "Provisioned").get("status") != "True"


@pytest.mark.slow
def test_the_highest_open_window_is_the_target_and_concurrency_caps_it(server, name):
    windows = [window("low", -60, "1h", 1), window("high", -60, "1h", 2)]
    windows.append(window("closed", 7200, "1h", 9))
    Versioned(server, name, TARGET, "1", *windows)
    await_status(server, name, "Satisfied", 2, 2, 1)
    server.update(name, TARGET, "5")
    stored = server.read(f"functions/{name}")["spec"]["provisionedConcurrency"]
    assert [it["name"] for it in stored["windows"]] == ["low", "high", "closed"]
    await_status(server, name, "Clamped", 2, 2, 5)
    server.update(name, TARGET, "0")
    server.update(name, TARGET, "9", "--concurrency", "1")
    await_status(server, name, "Clamped", 1, 1, 9)


@pytest.mark.slow
def test_a_window_opens_and_closes_by_itself(server, name):
    lead = 15 if server.on_cluster else 4
    Versioned(server, name, *IDLE)
    opens = time.time() + lead - 1
    server.update(name, TARGET, "1", window("rush", lead, f"{lead}s", 3))
    await_status(server, name, "Satisfied", 3, 3, 1)
    assert time.time() >= opens
    await_status(server, name, "Satisfied", 1, 1, 1)
    server.await_instances(name, 1)


@pytest.mark.slow
def test_an_aliases_instances_follow_it_and_a_split_shares_them(server, name):
    function = Versioned(server, name, TARGET, "1", *IDLE).with_versions(2)

    def await_counts(*counts):
        def counted():
            versions = [pod["VERSION"] for pod in function.pods()]
            return tuple(versions.count(function.version(number)) for number in (1, 2))

        wait_until(lambda: counted() == counts, f"{counts} instances")

    # The function's own setting is in the versions, and does not apply to them.
    function.with_alias(2).served(function.alias)
    await_counts(0, 0)
    function.on_alias("update", TARGET, "4")
    await_counts(0, 4)
    function.move(1)
    assert len(function.pods("--version", "1")) == 4
    await_counts(4, 0)
    function.on_alias("update", "--weight", "75", "--secondary-version", "2")
    await_counts(3, 1)
    function.on_alias("update", "--clear-weight", TARGET, "1", window("now", -60, "1h", 2))
    await_counts(2, 0)
    # As in Fission, an aliased version that is not the newest keeps one.
    function.on_alias("update", TARGET, "0")
    await_counts(1, 0)
    function.on_alias("delete")
    await_counts(0, 0)


@pytest.mark.slow
def test_the_last_good_code_keeps_its_instances_over_a_failed_update(server, name):
    function = Versioned(server, name, TARGET, "2", *IDLE)
    await_condition(server, f"functions/{name}", "Provisioned", "True", "ProvisionedSatisfied")
    standing = server.instances(name)
    assert function.try_update(on_load=BROKEN).returncode == 1
    server.deploy(f"{name}-idle", *IDLE)
    server.await_instances(f"{name}-idle", 0)
    assert (server.instances(name) >= standing, function.served()) == (True, {"v1"})


@pytest.mark.slow
@pytest.mark.alone
def test_they_are_there_again_after_a_kill(start):
    server = start()
    function = Versioned(server, "shop", TARGET, "2").with_versions(1).with_alias(1, TARGET, "1")
    function.await_pods(3)
    server.kill()
    server.start()
    function.await_pods(3)
    assert len(function.pods("--version", "1")) == 1
