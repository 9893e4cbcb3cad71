"""Warm pools, cold starts, and the cap on a machine's instances."""

import pytest

from tests.e2e.traffic import Load, burst, call
from tests.harness.clients import wait_until


def test_200_first_requests_make_one_call_to_the_executor_and_one_instance(server, name):
    server.deploy(name, "--no-wait", "--rpp", "200")
    assert server.instances(name) == set()
    instances = {answer.facts["instance"] for answer in burst([server], name, 200)}
    assert instances == server.instances(name)
    assert len(instances) == 1
    assert server.metric("fissile_executor_capacity_requests_total", function_name=name) == 1
    assert server.cold_starts(name) == 1


def test_a_cold_start_takes_a_warm_process_and_the_pool_is_refilled(server, name):
    server.add_environment(name, "--poolsize", "2")
    warm = server.await_pool(name, 2)
    server.deploy(name, "--no-wait", env=name)
    instance = call(server, name)["instance"]
    assert instance in warm
    assert server.await_pool(name, 2) & warm == warm - {instance}


def test_a_pool_follows_its_size_and_ends_with_its_environment(server, name):
    server.add_environment(name, "--poolsize", "3", "--version", "1")
    warm = server.await_pool(name, 3)
    server.cli("env", "update", "--name", name, "--poolsize", "1")
    server.await_end(*(warm - server.await_pool(name, 1)))
    server.cli("env", "delete", "--name", name)
    server.await_end(*warm)


def test_a_pool_without_a_size_grows_after_a_burst_of_cold_starts(server, name):
    server.add_environment(name, image="nodejs")
    server.await_pool(name, 2)
    code = server.write("hello.js", "module.exports = async () => ({ status: 200, body: {} });")
    server.deploy(name, "--no-wait", "--onceonly", env=name, code=code)
    assert {answer.status for answer in burst([server], name, 6)} == {200}
    wait_until(lambda: 2 < len(server.warm(name)) <= 16, "a larger pool")


def test_dead_warm_processes_are_replaced(server, name):
    server.add_environment(name, "--poolsize", "2")
    dead = server.await_pool(name, 2)
    for instance in dead:
        server.kill_instance(instance)
    wait_until(lambda: len(server.warm(name) - dead) == 2, "two new warm processes")
    server.deploy(name, env=name)
    assert call(server, name)["instance"] not in dead


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_the_request_after_an_instance_died_gets_a_new_one(server, name, method):
    server.deploy(name)
    dead = call(server, name)["instance"]
    server.kill_instance(dead)
    server.await_end(dead)
    assert call(server, name, method=method)["instance"] != dead
    wait_until(lambda: dead not in server.instances(name), "the dead instance to leave the list")
    assert server.metric("fissile_instance_crashes_total", function_name=name) == 1


@pytest.mark.parametrize("kind", ["newdeploy", "container"])
def test_a_dead_instance_below_the_minimum_is_replaced_unasked(server, name, kind):
    server.deploy(name, "--minscale", "1", kind=kind)
    (dead,) = server.instances(name)
    server.kill_instance(dead)
    (new,) = wait_until(lambda: server.instances(name) - {dead}, "a new instance")
    assert call(server, name)["instance"] == new


@pytest.mark.one_machine("it needs every instance under the cap to be its own")
@pytest.mark.parametrize("routers", [1, 2])
def test_at_the_machines_cap_an_idle_instance_makes_room_and_a_busy_one_stays(start, gate, routers):
    server = start("--max-instances", "2", routers=routers)
    router = server.routers[-1]
    for name in ("busy", "idle", "new"):
        server.deploy(name, "--no-wait")
    gate.send([router], "busy")
    (busy,) = gate.await_inside(1)
    idle = call(router, "idle")["instance"]
    new = call(router, "new")["instance"]
    server.await_end(idle)
    assert [server.instances(name) for name in ("busy", "idle", "new")] == [{busy}, set(), {new}]
    assert gate.open()[0].facts["instance"] == busy


@pytest.mark.one_machine("it needs every instance under the cap to be its own")
def test_at_the_cap_a_function_under_load_does_not_starve_another(start):
    server = start("--max-instances", "2")
    for name in ("greedy", "modest"):
        server.deploy(name, "--no-wait")
    with Load([server], "greedy", clients=4, sleep=0.05) as load:
        server.await_instances("greedy", 2)
        assert call(server, "modest")["version"] == "v1"
    assert load.failures() == []
