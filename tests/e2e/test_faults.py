"""Crashes, hangs, code that does not load, clients that leave, and too many requests."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlencode

import pytest

from tests.e2e.install import BROKEN, assert_refused, stopped
from tests.e2e.traffic import Load, burst, call, connect, send
from tests.harness.clients import wait_until


def await_fault(site, name, cause):
    wait_until(lambda: cause in site.status(name).get("lastFault", ""), f"the fault '{cause}'")
    assert cause in site.cli("fn", "describe", "--name", name)


@pytest.mark.parametrize("kind", ["poolmgr", "container"])
def test_a_crash_is_reported_frees_its_slot_and_repeats_no_post(site, name, kind, note):
    site.deploy(name, *(["--concurrency", "1"] if kind == "poolmgr" else []), kind=kind)
    before = site.instances(name)
    answer = send(site.routers[-1], name, "POST", exit=3, ledger=note.url, entry="once")
    assert answer.refusal == (502, "function_error")
    await_fault(site, name, "exited with status 3")
    assert before.isdisjoint(call(router, name)["instance"] for router in site.routers)
    assert note.read() == "once\n"
    assert "exited with status 3" in site.cli("fn", "log", "--name", name)


def test_a_killed_instance_fails_only_the_call_that_was_in_it(site, name, gate):
    site.deploy(name, "--concurrency", "1")
    gate.send(site.routers[-1:], name, method="POST")
    (victim,) = gate.await_inside(1)
    gate.send(site.routers, name, 4, method="POST")
    site.kill_instance(victim)
    await_fault(site, name, "SIGKILL, as happens when memory runs out")
    assert [answer.status for answer in gate.open()] == [502, 200, 200, 200, 200]


@pytest.mark.one_machine("it holds up the process that reports an instance's end")
def test_a_killed_instance_is_counted_though_the_router_notices_first(server, name):
    server.deploy(name)
    dead = call(server, name)["instance"]
    parent = subprocess.check_output(["ps", "-o", "ppid=", "-p", str(server.process_of(dead))])
    with ThreadPoolExecutor() as pool, stopped(int(parent)):
        server.kill_instance(dead)
        server.await_end(dead)
        answer = pool.submit(call, server, name)
        wait_until(lambda: server.status(name).get("lastFault"), "the router's report")
    assert answer.result()["instance"] != dead
    wait_until(lambda: dead not in server.instances(name), "the dead instance to leave the list")
    crashes = partial(server.metric, "fissile_instance_crashes_total", function_name=name)
    assert wait_until(crashes, "the crash to be counted") == 1


def test_at_the_time_limit_the_client_gets_504_and_the_instance_is_retired(site, name):
    site.deploy(name, "--fntimeout", "2", "--concurrency", "1")
    (stuck,) = site.instances(name)
    answer = send(site.routers[-1], name, sleep=600)
    assert answer.refusal == (504, "function_timeout")
    assert answer.json["limit"] == "functionTimeout"
    await_fault(site, name, "time limit")
    assert call(site, name)["instance"] != stuck
    site.await_end(stuck)


def test_a_client_that_leaves_neither_frees_the_slot_nor_retires_the_instance(site, name, gate):
    site.deploy(name, "--concurrency", "1")
    leaver = connect(site.routers[-1])
    leaver.request("GET", f"/{name}?{urlencode(gate.query)}")
    (instance,) = gate.await_inside(1)
    leaver.close()
    gate.send(site.routers, name, 2)
    time.sleep(1)  # Time for a router to hand out the slot, were it going to.
    assert gate.inside() == {instance: 1}
    facts = [answer.facts for answer in gate.open()]
    assert [(fact["instance"], fact["calls"]) for fact in facts] == [(instance, 1), (instance, 1)]


def test_code_that_does_not_load_fails_its_waiters_and_spares_the_pool(site, name):
    site.add_environment(name, "--poolsize", "3")
    site.deploy(name, "--no-wait", env=name, code=site.probe(on_load=BROKEN))
    warm = site.await_pool(name, 3)
    began = time.monotonic()
    answers = [answer for _ in range(4) for answer in burst(site.routers, name, 25)]
    seconds = time.monotonic() - began
    assert {answer.refusal for answer in answers} == {(503, "specialization_failed")}
    attempts = site.metric("fission_function_cold_start_errors_total", function_name=name)
    assert 1 <= attempts <= 2 + seconds
    assert len(warm - site.warm(name)) <= attempts
    assert b"no database" not in answers[0].body
    assert_refused(site.run("fn", "test", "--name", name), "503", "no database")
    site.await_pool(name, 3)


def test_a_function_recovers_unaided_once_it_can_load(site, name, note):
    site.deploy(name, "--no-wait", code=site.probe(on_load=f"witness({note.url!r})"))
    assert send(site.routers[-1], name).refusal == (503, "specialization_failed")
    site.await_phase(name, "Failed")
    note.write()
    wait_until(lambda: send(site.routers[-1], name).status == 200, "an answer")
    site.await_phase(name, "Available")


def test_loading_that_hangs_is_ended_at_its_time_limit(site, name, note):
    code = site.probe(on_load=f"witness({note.url!r}, INSTANCE); time.sleep(600)")
    site.await_pool("python", 2)
    site.deploy(name, "--no-wait", "--annotation", "fissile/load-timeout=5", code=code)
    answers = burst(site.routers, name, 4)
    assert {answer.refusal for answer in answers} == {(503, "specialization_failed")}
    site.await_phase(name, "Failed")
    cause = site.condition(f"functions/{name}", "RevisionLoaded")["message"]
    assert "within 5s" in cause
    assert "fissile/load-timeout" in cause
    site.await_end(note.read().split()[0])


def test_requests_past_the_queue_length_get_429_and_the_queued_are_served(site, name, gate):
    site.deploy(name, "--concurrency", "1", "--annotation", "fissile/queue-length=3")
    router = site.routers[-1]
    gate.send([router], name)
    gate.await_inside(1)
    gate.send([router], name, 10)
    wait_until(lambda: len(gate.answered()) >= 7, "7 refusals")
    for answer in gate.answered():
        assert answer.refusal == (429, "capacity_exceeded")
        assert answer.json["limit"] == "fissile/queue-length"
        assert int(answer.headers["Retry-After"]) >= 1
    assert sorted(answer.status for answer in gate.open()) == [200] * 4 + [429] * 7


def test_overload_is_shed_with_429_while_work_goes_on_and_others_are_unharmed(site, name):
    neighbour = f"{name}-neighbour"
    site.deploy(name, "--concurrency", "2")
    site.deploy(neighbour)
    # The function can do 10 calls a second. Unhindered, these clients would send five times that.
    flood = Load(site.routers, name, clients=60, pause=1, sleep=0.2)

    def served():
        return [sent.answer.facts for sent in flood.sent[:] if sent.answer.status == 200]

    with Load(site.routers, neighbour, clients=2, pause=0.02) as others, flood:
        wait_until(lambda: len(flood.failures()) >= 20, "refusals", 60)
        goal = len(served()) + 10
        wait_until(lambda: len(served()) >= goal, "answers during the overload")
    assert {status for status, _ in flood.failures()} == {429}
    assert {fact["calls"] for fact in served()} == {1}
    assert site.cold_starts(name) == 2
    assert others.sent
    assert others.failures() == []
    assert {send(router, name).status for router in site.routers} == {200}
