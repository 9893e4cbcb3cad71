"""Aliases: they move only to a version that is ready, and every router follows at once."""

import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.building import in_background
from tests.e2e.deliveries import await_condition
from tests.e2e.fixtures import running
from tests.e2e.install import assert_refused, row
from tests.e2e.traffic import Load, call
from tests.e2e.versions import Versioned, awaiting, needing
from tests.harness.clients import wait_until

COLUMNS = "NAME FUNCTION VERSION PACKAGE-DIGEST WEIGHT SECONDARY-VERSION RESOLVED-VERSION"


@pytest.fixture(scope="module")
def server(release, tmp_path_factory):
    with running(release, tmp_path_factory.mktemp("server"), routers=2) as install:
        yield install


def test_an_alias_moves_and_a_second_rollback_undoes_the_first(server, name):
    function = Versioned(server, name).with_versions(2).with_alias(1)
    alias, (v1, v2) = function.alias, map(function.version, (1, 2))
    assert function.pods("--alias", alias) == []
    assert (function.served(alias), function.code_of(alias)) == ({"v1"}, "v1")
    assert function.move(2).startswith(f"function alias '{alias}' updated\n")
    assert function.served(alias) == {"v2"}
    for old, new in ((v2, v1), (v1, v2)):
        line = function.cli("rollback", "--alias", alias)
        assert line == f"function alias '{alias}' rolled back: {old} -> {new}\n"
        assert function.served(alias) == {new[-2:]}

    cells = row(server.cli("alias", "list", "--function", name), alias)
    assert list(cells)[:7] == COLUMNS.split()
    assert (cells["FUNCTION"], cells["VERSION"], cells["RESOLVED-VERSION"]) == (name, v2, v2)
    _, earlier = function.on_alias("get").split("HISTORY:")
    assert re.findall(rf"{name}-v\d", earlier) == [v1, v2, v1]
    function.on_alias("wait", "--for", "condition=Resolved")
    assert function.on_alias("delete") == f"function alias '{alias}' deleted\n"
    server.expect(404, f"/{alias}")


def test_a_move_starts_as_many_instances_as_are_in_use_so_no_call_meets_a_cold_start(
    server, name, gate
):
    function = Versioned(server, name).with_versions(2).with_alias(1)
    gate.send(server.routers, function.alias, 3)
    gate.await_inside(3)
    cold = function.cold_calls()
    function.move(2)
    assert len(function.pods("--version", "2")) >= 3
    ready = server.instances(name)
    gate.send(server.routers, function.alias, 3)
    assert gate.await_inside(6).keys() <= ready
    assert Counter(answer.facts["version"] for answer in gate.open()) == {"v1": 3, "v2": 3}
    assert function.cold_calls() == cold


@pytest.mark.slow
def test_an_update_and_a_rollback_of_a_busy_function_are_warm_too(server, name, gate):
    function = Versioned(server, name)
    gate.send(server.routers, name, 3)
    gate.await_inside(3)
    for held, change in ((6, function.update), (9, lambda: function.cli("rollback"))):
        change()
        ready = server.instances(name)
        gate.send(server.routers, name, 3)
        # A rollback may find its instances still draining, and so busy.
        assert len(gate.await_inside(held).keys() - ready) == 0
    assert Counter(answer.facts["version"] for answer in gate.open()) == {"v1": 6, "v2": 3}


@pytest.mark.parametrize("rounds", [2, pytest.param(50, marks=pytest.mark.slow)])
def test_publishes_moves_and_rollbacks_under_load_fail_nothing_and_hold_once_they_return(
    server, name, note, rounds
):
    rounds = min(rounds, 10) if server.on_cluster else rounds
    function = Versioned(server, name, "--concurrency", "4", "--idletimeout", "2")
    function.with_versions(1).with_alias(1)
    alias = function.alias
    # For each route: when a command began, when it returned, and the code that it left there.
    changes = {route: [(0.0, 0.0, "v1")] for route in (name, alias)}

    def change(route, number, command):
        began = time.monotonic()
        command()
        changes[route].append((began, time.monotonic(), f"v{number}"))
        assert function.served(route) == {f"v{number}"}
        loads[route].await_more(4)

    loads = {
        route: Load(server.routers, route, 2, ["POST"], pause=0.005, ledger=note.url)
        for route in changes
    }
    with loads[name], loads[alias]:
        aliased = live = 1
        for number in range(2, rounds + 2):
            change(name, number, function.update)
            assert function.publish() == function.version(number)
            change(alias, number, lambda number=number: function.move(number))
            change(alias, aliased, lambda: function.cli("rollback", "--alias", alias))
            if number % 2:
                change(alias, number, lambda: function.cli("rollback", "--alias", alias))
                change(name, live, lambda: function.cli("rollback"))
                aliased = number
            else:
                live = number

    for route, load in loads.items():
        load.assert_flawless(note)
        # A call has the code of the last command that had returned, or of one that overlaps it.
        for sent in load.sent:
            *_, settled = (code for _, end, code in changes[route] if end <= sent.began)
            overlapping = {
                code
                for began, end, code in changes[route]
                if began < sent.ended and end > sent.began
            }
            assert sent.answer.facts["version"] in {settled, *overlapping}


@pytest.mark.slow
def test_a_version_that_does_not_load_gets_no_traffic(server, name, note):
    function = Versioned(server, name).with_versions(1).with_alias(1)
    note.write()
    function.update(on_load=needing(note))
    function.publish()
    note.delete()
    with Load(server.routers, function.alias, 2, pause=0.005) as load:
        assert_refused(function.try_on_alias("update", "--version", "2"), "LookupError")
        # A command that failed must not take effect later. A write of the spec is tried again.
        assert function.read_alias()["spec"]["version"] == function.version(1)
        path = f"functionaliases/{function.alias}"
        server.edit(path, version=function.version(2))
        await_condition(server, path, "Resolved", "False", "LoadFailed")
        function.cli("rollback", "--alias", function.alias)
        load.await_more(4)
    assert {sent.answer.facts["version"] for sent in load.sent} == {"v1"}
    assert function.read_alias()["spec"]["version"] == function.version(1)
    await_condition(server, path, "Resolved", "True", "Resolved")


@pytest.mark.slow
@pytest.mark.parametrize("by", ["command", "api"])
def test_the_old_version_serves_for_as_long_as_the_new_one_loads(server, name, note, by):
    function = Versioned(server, name).with_versions(1).with_alias(1)
    note.write()
    function.update(on_load=f"print('loading', flush=True); {awaiting(note)}")
    function.publish()
    note.delete()

    def assert_holds_until_loaded():
        wait_until(lambda: "loading" in function.cli("log", "--version", "2"), "the load to begin")
        assert function.served(function.alias) == {"v1"}
        assert function.read_alias()["status"]["resolvedVersion"] == function.version(1)
        note.write()

    assert function.served(function.alias) == {"v1"}
    if by == "api":
        server.edit(f"functionaliases/{function.alias}", version=function.version(2))
        assert_holds_until_loaded()
        wait_until(lambda: function.served(function.alias) == {"v2"}, "the controller's move")
        return
    words = ["alias", "update", "--name", function.alias, "--version", "2"]
    with in_background(server, *words) as (command, printed):
        assert_holds_until_loaded()
        assert command.wait(60) == 0, printed()
    assert function.served(function.alias) == {"v2"}


@pytest.mark.slow
def test_a_split_deals_calls_out_by_weight_and_a_rollback_clears_it(server, name):
    function = Versioned(server, name).with_versions(3).with_alias(1)
    split = ["--weight", "75", "--secondary-version", function.version(3)]
    function.move(2, *split)
    for router in server.routers:
        codes = Counter(call(router, function.alias)["version"] for _ in range(40))
        assert codes.keys() == {"v2", "v3"} and codes["v2"] == pytest.approx(30, abs=2)
    function.on_alias("update", "--clear-weight")
    assert function.served(function.alias, calls=8) == {"v2"}
    function.on_alias("update", *split)
    function.cli("rollback", "--alias", function.alias)
    assert function.served(function.alias, calls=8) == {"v2"}
    assert function.read_alias()["spec"] == {"functionName": name, "version": function.version(2)}
    function.move(3, "--weight", "10", "--secondary-version", "2")
    function.cli("rollback", "--alias", function.alias)
    assert function.served(function.alias, calls=8) == {"v2"}
    function.cli("rollback", "--alias", function.alias, "--to", function.version(3))
    assert function.served(function.alias) == {"v3"}


@pytest.mark.slow
def test_a_digest_resolves_to_its_newest_version_and_an_unmatched_one_moves_nothing(server, name):
    function = Versioned(server, name).with_versions(2).with_alias(1)
    digest = server.read(f"functionversions/{name}-v2")["spec"]["packageDigest"]
    function.on_alias("update", "--package-digest", digest)
    assert function.served(function.alias) == {"v2"}
    server.update(name, "--fntimeout", "7")
    function.publish()

    def resolved():
        return function.read_alias()["status"]["resolvedVersion"]

    wait_until(lambda: resolved() == f"{name}-v3", "the newer version of that digest")
    path = f"functionaliases/{function.alias}"
    server.edit(path, packageDigest=f"sha256:{'0' * 64}")
    await_condition(server, path, "Resolved", "False", "DigestUnmatched")
    assert (resolved(), function.served(function.alias)) == (f"{name}-v3", {"v2"})


@pytest.mark.slow
def test_commands_at_the_same_time_make_one_version_and_leave_the_alias_whole(server, name):
    function = Versioned(server, name).with_versions(3).with_alias(1)
    function.update()
    with ThreadPoolExecutor() as pool, Load(server.routers, function.alias, 2, pause=0.005) as load:
        assert set(pool.map(lambda _: function.publish(), range(4))) == {function.version(4)}
        moves = pool.map(lambda to: function.try_on_alias("update", "--version", to), "234")
        assert 0 in [done.returncode for done in moves]
    alias = function.read_alias()
    assert alias["status"]["resolvedVersion"] == alias["spec"]["version"]
    assert (load.failures(), function.served(function.alias)) == (
        [],
        {alias["spec"]["version"][-2:]},
    )


@pytest.mark.slow
@pytest.mark.one_machine("a cluster replaces pods")
def test_a_reload_keeps_a_versions_instance_and_finishes_a_move(start, note):
    server = start()
    function = Versioned(server, "shop").with_versions(1).with_alias(1)
    note.write()
    function.update(on_load=awaiting(note))
    function.publish()
    note.delete()
    instance = call(server, function.alias)["instance"]
    with Load(server.routers, function.alias, 1, pause=0.005) as load:
        server.edit(f"functionaliases/{function.alias}", version="shop-v2")
        server.reload()
        load.await_more(4)
        assert {sent.answer.facts["version"] for sent in load.sent} == {"v1"}
        assert instance in server.instances("shop")
        note.write()
        wait_until(lambda: function.served(function.alias) == {"v2"}, "the move")
    assert load.failures() == []


@pytest.mark.slow
def test_a_change_of_the_live_function_warns_if_its_routes_all_call_an_alias(server, name):
    function = Versioned(server, name).with_versions(2).with_alias(2)
    assert "Warning" not in function.cli("rollback")
    server.cli("route", "delete", "--name", name)
    for printed in (function.cli("rollback"), function.update("--canary", "--no-wait")):
        assert re.search(f"^Warning: .*{function.alias}", printed, re.MULTILINE), printed
