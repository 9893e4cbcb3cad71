"""newdeploy and container functions, between `MinScale` and `MaxScale`."""

import time

import pytest

from tests.e2e.traffic import call

ONE_AT_A_TIME = ["--annotation", "fissile/max-requests-per-instance=1"]

pytestmark = pytest.mark.parametrize("kind", ["newdeploy", "container"])


@pytest.mark.one_machine("above one replica a cluster scales by its HPA, not by the queue")
def test_it_scales_to_the_maximum_then_to_zero_and_back(site, name, kind, gate):
    scale = ["--minscale", "0", "--maxscale", "3", "--idletimeout", "1"]
    site.deploy(name, *scale, *ONE_AT_A_TIME, "--no-wait", kind=kind)
    gate.send(site.routers, name, 9)
    inside = gate.await_inside(3)
    assert list(inside.values()) == [1, 1, 1]
    assert {answer.facts["calls"] for answer in gate.open()} == {1}
    assert site.cold_starts(name) == 3
    site.await_instances(name, 0)
    site.await_end(*inside)
    assert inside.keys().isdisjoint(call(router, name)["instance"] for router in site.routers)


def test_the_minimum_starts_unasked_stays_when_idle_and_follows_updates(site, name, kind):
    scale = ["--minscale", "2", "--maxscale", "3", "--idletimeout", "1"]
    site.deploy(name, *scale, "--no-wait", kind=kind)
    standing = site.await_instances(name, 2)
    time.sleep(2)
    assert site.instances(name) == standing
    site.update(name, "--minscale", "3", kind=kind)
    assert site.await_instances(name, 3) > standing
    site.update(name, "--minscale", "1", "--maxscale", "1", kind=kind)
    (last,) = site.await_instances(name, 1)
    assert {call(router, name)["instance"] for router in site.routers} == {last}


def test_each_request_goes_to_the_least_loaded_instance(site, name, kind, gate):
    site.deploy(name, "--minscale", "3", "--maxscale", "3", kind=kind)
    instances = site.await_instances(name, 3)
    for count in range(1, 7):
        gate.send([site.routers[count % len(site.routers)]], name)
        gate.await_inside(count)
    assert gate.inside() == dict.fromkeys(instances, 2)
    assert {answer.status for answer in gate.open()} == {200}


def test_without_a_limit_an_instance_takes_calls_side_by_side(site, name, kind, gate):
    site.deploy(name, "--minscale", "1", "--maxscale", "1", kind=kind)
    gate.send(site.routers, name, 8)
    assert list(gate.await_inside(8).values()) == [8]
    assert {answer.status for answer in gate.open()} == {200}


def test_lowering_the_maximum_lets_calls_in_flight_finish(site, name, kind, gate):
    site.deploy(name, "--minscale", "2", "--maxscale", "2", *ONE_AT_A_TIME, kind=kind)
    gate.send(site.routers, name, 2)
    busy = set(gate.await_inside(2))
    site.update(name, "--minscale", "1", "--maxscale", "1", kind=kind)
    assert {answer.facts["instance"] for answer in gate.open()} == busy
    site.await_instances(name, 1)
