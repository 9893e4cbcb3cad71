"""The pool manager's limits, which are exact however many routers there are."""

import time

import pytest
from websockets.sync.client import connect as open_websocket

from tests.e2e.install import EXAMPLES
from tests.e2e.traffic import Load, burst, call, connect, exchange
from tests.harness.clients import wait_until


@pytest.mark.alone
def test_100_calls_share_10_instances_one_at_a_time(site, name, gate):
    site.deploy(name, "--concurrency", "10", "--rpp", "1", "--no-wait")
    gate.send(site.routers, name, 100, sleep=0.02)
    assert list(gate.await_inside(10).values()) == [1] * 10
    facts = [answer.facts for answer in gate.open()]
    assert {fact["calls"] for fact in facts} == {1}
    assert len({fact["instance"] for fact in facts}) == 10
    assert site.cold_starts(name) == 10


def test_instances_fill_up_to_requests_per_pod_and_no_further(site, name, gate):
    site.deploy(name, "--concurrency", "2", "--rpp", "3")
    gate.send(site.routers, name, 24, sleep=0.02)
    assert list(gate.await_inside(6).values()) == [3, 3]
    assert max(answer.facts["calls"] for answer in gate.open()) == 3
    assert site.cold_starts(name) == 2


def test_a_single_slot_serves_every_router_in_turn(site, name):
    site.deploy(name, "--concurrency", "1")
    with Load(site.routers, name, clients=4, sleep=0.002) as load:
        wait_until(
            lambda: all(
                router.metric("fission_function_calls_total", function_name=name) >= 50
                for router in site.routers
            ),
            "50 calls through each router",
        )
    assert load.failures() == []
    assert {sent.answer.facts["calls"] for sent in load.sent} == {1}
    assert site.cold_starts(name) == 1


def test_a_router_that_has_fallen_silent_gets_the_slot_back(site, name):
    site.deploy(name, "--concurrency", "1")
    instances = set()
    for router in site.routers * 2:
        instances.add(call(router, name)["instance"])
        time.sleep(0.3)  # Long enough for the other router to stop reporting on the function.
    assert len(instances) == 1


def test_a_request_does_not_wait_behind_another_routers_call(site, name, gate):
    site.deploy(name)
    gate.send(site.routers[:1], name)
    (busy,) = gate.await_inside(1)
    time.sleep(0.3)  # Longer than a router's turn with a slot that others want.
    assert call(site.routers[-1], name)["instance"] != busy
    assert gate.open()[0].status == 200


def test_once_only_gives_each_request_an_instance_that_then_ends(site, name):
    site.deploy(name, "--onceonly")
    instances = [call(router, name)["instance"] for router in site.routers * 2]
    instances += [answer.facts["instance"] for answer in burst(site.routers, name, 6)]
    assert len(set(instances)) == len(instances)
    site.await_end(*instances)


def test_an_idle_instance_ends_and_the_next_request_starts_another(site, name):
    site.deploy(name, "--idletimeout", "1")
    before = {call(router, name)["instance"] for router in site.routers}
    site.await_instances(name, 0)
    site.await_end(*before)
    assert before.isdisjoint(call(router, name)["instance"] for router in site.routers)


def test_retained_instances_outlast_the_idle_timeout(site, name, gate):
    site.deploy(name, "--idletimeout", "1", "--retainpods", "2", "--concurrency", "4")
    gate.send(site.routers, name, 4)
    started = set(gate.await_inside(4))
    gate.open()
    retained = site.await_instances(name, 2)
    time.sleep(2)
    assert site.instances(name) == retained < started
    assert call(site.routers[-1], name)["instance"] in retained


def test_retain_pods_starts_no_instance(site, name):
    site.deploy(name, "--retainpods", "3", "--no-wait")
    site.await_phase(name, "Deployed")
    call(site.routers[-1], name)
    assert site.cold_starts(name) == 1


def test_a_call_longer_than_the_idle_timeout_keeps_its_instance(site, name, gate):
    site.deploy(name, "--idletimeout", "1", "--no-wait")
    gate.send(site.routers[-1:], name)
    (instance,) = gate.await_inside(1)
    time.sleep(2.5)
    pods = site.read(f"functions/{name}/pods")
    assert [(site.identify(pod), pod["state"]) for pod in pods] == [(instance, "Running")]
    assert gate.open()[0].facts["instance"] == instance


def test_a_silent_websocket_keeps_its_instance_until_it_closes(site, name):
    site.deploy(name, "--idletimeout", "1", "--fntimeout", "2", "--entrypoint", "echo")
    url = site.routers[-1].url.replace("http://", "ws://")
    with open_websocket(f"{url}/{name}", proxy=None, ping_interval=None) as socket:
        socket.send("first")
        instance = socket.recv(30).split()[0]
        time.sleep(3)
        socket.send("second")
        assert socket.recv(30) == f"{instance} second"
        assert site.is_running(instance)
    site.await_end(instance)


def test_functions_of_an_infinite_environment_share_one_process(site, name):
    site.add_environment(name, "--poolsize", "1")
    site.edit(f"environments/{name}", allowedFunctionsPerContainer="infinite")
    first, second = f"{name}-a", f"{name}-b"
    for function in (first, second):
        site.deploy(function, env=name, code=site.probe(function))
    facts = [call(router, function) for router in site.routers for function in (first, second)]
    assert [fact["version"] for fact in facts] == [first, second] * len(site.routers)
    (instance,) = {fact["instance"] for fact in facts}

    site.update(first, code=site.probe("v2"))
    assert call(site.routers[-1], first)["version"] == "v2"
    site.cli("fn", "delete", "--name", first)
    survivors = [answer.facts for answer in burst(site.routers, second, 8)]
    assert {(fact["instance"], fact["version"]) for fact in survivors} == {(instance, second)}


def test_1000_calls_in_a_row_use_one_instance_and_one_upstream_connection(site, name):
    site.deploy(name)
    connection = connect(site.routers[-1])
    facts = [exchange(connection, name).facts for _ in range(1000)]
    connection.close()
    assert len({(fact["instance"], fact["peer"]) for fact in facts}) == 1
    assert site.cold_starts(name) == 1


@pytest.mark.alone
def test_64_clients_of_a_quick_function_settle_at_8_instances_or_fewer(site, name):
    site.add_environment(name, image="nodejs")
    site.deploy(name, env=name, code=EXAMPLES / "nodejs/hello.js")
    with Load(site.routers, name, clients=64) as load:

        def settled():
            counts = []
            for _ in range(10):
                load.await_more(300)
                counts.append(len(site.instances(name)))
            return max(counts) <= 8

        wait_until(settled, "3,000 calls in a row on at most 8 instances", 240)
    assert load.failures() == []
