"""Under steady load, no change to a function, a route or a router fails or repeats a request."""

import time

import pytest

from tests.e2e.traffic import Load
from tests.harness.clients import wait_until

METHODS = ("GET", "POST")


@pytest.mark.alone
def test_many_updates_with_route_edits_and_a_router_restart(site, name, note):
    site.deploy(name, "--concurrency", "4", code=site.probe(0))
    # On a cluster every update starts up to four pods.
    updates, returned = 10 if site.on_cluster else 50, {}
    with Load(site.routers, name, 4, METHODS, pause=0.005, ledger=note.url) as load:
        for version in range(1, updates + 1):
            site.update(name, code=site.probe(version))
            returned[version] = time.monotonic()
            if version % 5 == 0:
                methods = [*METHODS, "PUT" if version % 2 else "PATCH"]
                site.edit(f"triggers/http/{name}", methods=methods)
            if version == updates // 2:
                for router in site.routers[1:]:
                    assert router.stop() == 0
                    router.start()
            load.await_more(4)
        wait_until(
            lambda: all(
                router.metric("fission_function_calls_total", function_name=name)
                for router in site.routers
            ),
            "calls through each router",
        )
    load.assert_flawless(note)
    for sent in load.sent:
        newest = max((v for v, when in returned.items() if when < sent.began), default=0)
        assert sent.answer.facts["version"] >= newest
        assert sent.answer.facts["calls"] == 1


@pytest.mark.parametrize("kind", ["newdeploy", "container"])
def test_scaling_up_down_to_zero_and_up_again(site, name, kind, note):
    site.deploy(name, "--idletimeout", "1", kind=kind)
    for _ in range(2):
        with Load(site.routers, name, 4, METHODS, ledger=note.url, sleep=0.01) as load:
            for least, most in ((3, 3), (0, 1)):
                site.update(name, "--minscale", str(least), "--maxscale", str(most), kind=kind)
                site.await_instances(name, most)
                load.await_more(40)
        load.assert_flawless(note)
        site.await_instances(name, 0)


def test_requests_that_meet_an_instance_as_it_goes_idle_all_succeed(site, name, note):
    """With no idle time at all, an instance is reaped about 0.3 s after its last request."""
    site.deploy(name, "--idletimeout", "0")
    for pause in (0.25, 0.3, 0.35, 0.4):
        with Load(site.routers[-1:], name, 1, ["POST"], pause, ledger=note.url) as load:
            load.await_more(4)
        load.assert_flawless(note)
