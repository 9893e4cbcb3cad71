"""Figures over a longer time: their accuracy, and what they outlast."""

import json
import time

import pytest

from tests.e2e.install import row
from tests.e2e.traffic import burst, call, send
from tests.harness.clients import wait_until

DAY = 86_400


def totals(server, name, seconds=DAY):
    (found,) = (each for each in server.read(f"figures?range={seconds}") if each["name"] == name)
    return found


def await_calls(server, name, count):
    wait_until(lambda: totals(server, name)["calls"] >= count, f"{count} calls in the figures")
    assert totals(server, name)["calls"] == count
    return totals(server, name)


def test_percentiles_are_within_a_twentieth_of_the_truth(server, name):
    """The truth lies between the time that the function sleeps and the time that a client waits."""
    for seconds in (0.325, 0.455):
        function = f"{name}-{int(1000 * seconds)}"
        server.deploy(function, "--rpp", "8")
        began = time.monotonic()
        assert {answer.status for answer in burst([server], function, 4, sleep=seconds)} == {200}
        waited = time.monotonic() - began
        found = await_calls(server, function, 4)
        assert 0.95 * seconds <= found["p50"] <= found["p99"] <= 1.05 * waited


@pytest.mark.one_machine("a cluster's executor keeps them in memory")
@pytest.mark.parametrize("event", ["restart", pytest.param("reload", marks=pytest.mark.slow)])
def test_a_days_figures_outlast(start, event):
    server = start()
    server.deploy("hello")
    for _ in range(9):
        call(server, "hello")
    assert send(server, "hello", "POST", sleep=0.2, exit=1).status == 502
    before = await_calls(server, "hello", 10)
    assert before["errors"] == 1
    assert before["p50"] < 0.19 <= before["p99"]
    getattr(server, event)()

    after = await_calls(server, "hello", 10)
    for key in ("errors", "p50", "p99"):
        assert after[key] == before[key]
    call(server, "hello")
    await_calls(server, "hello", 11)
    (listed,) = json.loads(server.cli("top", "--since", "1h", "-o", "json"))
    assert (listed["calls"], listed["errors"]) == (11, 1)
    assert row(server.cli("top", "--since", "24h"), "hello")["P99"] != "-"
    for query in ("name=hello&range=3600", f"range={DAY}"):
        points = server.read(f"figures/history?{query}")
        assert len(points) <= 4
        assert sum(point["rate"] * point["seconds"] for point in points) == pytest.approx(11, 0.01)
        assert max(point["p99"] for point in points) >= 0.19

    server.cli("fn", "delete", "--name", "hello")
    server.cli("fn", "create", "--name", "hello", "--env", "python", "--code", server.probe())
    assert totals(server, "hello")["calls"] == 0


def test_a_range_that_is_not_understood_says_why(server):
    for path in ("figures", "figures/history"):
        for seconds in (DAY + 1, -1, "long"):
            assert server.api("GET", f"/v2/{path}?range={seconds}")[0] == 400, seconds
    done = server.run("top", "--since", "25h")
    assert done.returncode != 0 and "Error" in done.stderr.title()
