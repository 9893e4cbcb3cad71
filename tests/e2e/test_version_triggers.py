"""Timers, async calls and destinations that name an alias or a version."""

import pytest

from tests.e2e.deliveries import ASYNC, QUICK_RETRIES, accepted, await_condition, internal
from tests.harness.clients import wait_until

VERSION = "x-fission-function-version"


@pytest.fixture
def aliased(server, recorder):
    """Makes a recorder with two versions, and the alias `<name>-prod` of the first."""

    def make(*flags):
        function = recorder(*flags)
        function.alias = f"{function.name}-prod"
        server.cli("fn", "publish", "--name", function.name)
        server.update(function.name, "-e", "WORD=two")
        server.cli("fn", "publish", "--name", function.name)
        flags = ["--name", function.alias, "--function", function.name, "--version", "1"]
        server.cli("alias", "create", *flags)
        return function

    return make


def move(function):
    function.install.cli("alias", "update", "--name", function.alias, "--version", "2")


def submit(function, target, query=""):
    path = f"{function.path}:{target}{query}"
    return accepted(internal(function.install, path, "POST", b"", ASYNC))


def versions(calls):
    return [call.headers.get(VERSION, "live").rpartition("-")[2] for call in calls]


@pytest.mark.slow
def test_a_function_is_told_its_name_and_version_and_no_caller_can_say_otherwise(server, aliased):
    function = aliased()
    for target in ("", f":{function.alias}", f":{function.name}-v2"):
        assert internal(server, f"{function.path}{target}/a?b", headers={VERSION: "x"})[0] == 200
    calls = function.calls()
    assert versions(calls) == ["live", "v1", "v2"]
    assert {(it.headers["x-fission-function-name"], it.target) for it in calls} == {
        (function.name, "/a?b")
    }


def test_a_queued_call_stays_with_the_version_that_its_alias_had(server, aliased):
    function = aliased(*QUICK_RETRIES, "--async-retry-max-attempts", "2")
    function.hold()
    early = submit(function, function.alias, "?status=500")
    function.await_calls(1)
    move(function)
    late = submit(function, function.alias)
    function.release()
    assert versions(function.await_calls(2, early)) == ["v1", "v1"]
    assert versions(function.await_calls(1, late)) == ["v2"]
    pinned = f"{function.name}:{function.name}-v1"
    wait_until(lambda: pinned in server.cli("fn", "dlq", "list"), "the dead letter")
    server.cli("fn", "dlq", "redrive", "--id", early)
    assert versions(function.await_calls(3, early))[2] == "v1"


@pytest.mark.slow
def test_a_queued_call_spares_its_version_and_without_it_runs_the_live_function(server, aliased):
    function = aliased(*QUICK_RETRIES, "--async-retry-max-attempts", "9")
    server.cli("alias", "delete", "--name", function.alias)
    function.hold()
    id = submit(function, f"{function.name}-v1", "?status=500&status=200")
    function.await_calls(1)
    collected = server.cli("fn", "gc-versions", "--name", function.name, "--keep", "1")
    assert collected == "deleted 0, skipped 1, retained 1\n"

    assert server.api("DELETE", f"/v2/functionversions/{function.name}-v1?force=true")[0] == 200
    server.soon(
        lambda: internal(server, f"{function.path}:{function.name}-v1/specialize")[1].get(
            "X-Fission-Route-Miss"
        ),
        "the version to go",
    )
    function.release()
    assert versions(function.await_calls(2, id)) == ["v1", "live"]
    assert server.on_cluster or server.metric("fission_async_version_fallback_total") == 1


@pytest.mark.slow
def test_a_timer_follows_its_alias(server, name, aliased):
    function = aliased()
    target = ["--function", f"{function.name}:{function.alias}"]
    server.cli("timer", "create", "--name", name, *target, "--cron", "* * * * * *")
    try:
        reference = server.read(f"triggers/time/{name}")["spec"]["functionref"]
        assert (reference["name"], reference["alias"]) == (function.name, function.alias)
        assert function.alias in server.cli("timer", "list")
        assert versions(function.await_calls(1))[0] == "v1"
        move(function)
        wait_until(lambda: versions(function.calls())[-1] == "v2", "a tick of the new version")
        server.cli("alias", "delete", "--name", function.alias)
        await_condition(server, f"triggers/time/{name}", "Ready", "False", "FunctionNotFound")
        assert "live" not in versions(function.calls())
    finally:
        server.cli("timer", "delete", "--name", name)


@pytest.mark.slow
def test_destinations_name_an_alias_or_a_version(aliased, recorder):
    destination = aliased()
    flags = ["--async-on-success", f"{destination.name}:{destination.alias}"]
    flags += ["--async-on-failure", f"{destination.name}:{destination.name}-v2"]
    function = recorder(*flags)
    function.submit()
    assert versions(destination.await_calls(1)) == ["v1"]
    function.submit("?status=400")
    assert versions(destination.await_calls(2)) == ["v1", "v2"]
