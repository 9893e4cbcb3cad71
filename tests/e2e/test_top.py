"""Each function's live figures, through the API and `fissile top`."""

import contextlib
import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import termios
import time

import pytest

from tests.e2e.install import row, table
from tests.e2e.traffic import Load, call, send
from tests.harness.clients import binary, fetch, wait_until

COLUMNS = ["NAME", "NAMESPACE", "RATE", "ERRORS", "P50", "P99", "INSTANCES", "BACKLOG"]
WINDOW = 5
# Of ten calls one is slow, and two fail.
UNEVEN = """\
import itertools, time
turns = itertools.cycle(range(10))

def main():
    turn = next(turns)
    time.sleep(0.35 if turn == 0 else 0.035)
    return "done", {3: 404, 7: 500}.get(turn, 200)
"""


def figures(server, name):
    (found,) = (each for each in server.read("figures") if each["name"] == name)
    return found


def await_figures(server, name, **expected):
    wait_until(lambda: figures(server, name).items() >= expected.items(), f"{expected}")
    return figures(server, name)


def test_the_figures_are_those_of_the_load_and_fall_when_it_ends(site, name):
    site.deploy(name, "--concurrency", "1", code=site.write("uneven.py", UNEVEN))
    site.deploy(f"{name}-idle", "--no-wait")
    with Load(site.routers[-1:], name, clients=1) as load:
        load.await_more(1)
        wait_until(lambda: load.sent[-1].began > load.sent[0].began + WINDOW + 1, "a full window")
        found, now = figures(site, name), time.monotonic()
        busiest, *_ = table(site.cli("top"))
        *_, last = table(site.cli("top", "--sort", "name"))
    rate = sum(now - WINDOW < sent.began < now for sent in load.sent) / WINDOW
    assert found["rate"] == pytest.approx(rate, rel=0.3)
    assert found["errorRate"] == pytest.approx(found["rate"] / 5, rel=0.3)
    assert 0.03 <= found["p50"] < 0.3 <= found["p99"] < 2
    assert (found["instances"], found["backlog"]) == (1, 0)
    assert (list(busiest), busiest["NAME"], busiest["INSTANCES"]) == (COLUMNS, name, "1")
    assert (last["NAME"], last["P99"], last["INSTANCES"]) == (f"{name}-idle", "-", "0")

    await_figures(site, name, calls=len(load.sent), errors=len(load.failures()))
    for query in (f"?name={name}", ""):
        points = site.read(f"figures/history{query}")
        times = [point["time"] for point in points]
        assert times == sorted(set(times))
        assert time.time() - 302 < times[0] <= times[-1] <= time.time()
        assert max(point["rate"] for point in points) > rate / 2
        assert max(point["p99"] or 0 for point in points) >= 0.3
    assert site.read(f"figures/history?name={name}-idle") == []
    await_figures(site, name, rate=0, errorRate=0, p50=None, p99=None, calls=len(load.sent))


def test_the_backlog_and_the_totals_are_of_all_routers(site, name, gate):
    site.deploy(name, "--concurrency", "2")
    gate.send(site.routers, name, 7)
    await_figures(site, name, instances=2, backlog=5)
    cells = row(site.cli("top", "--name", name), name)
    assert (cells["INSTANCES"], cells["BACKLOG"]) == ("2", "5")
    assert {answer.status for answer in gate.open()} == {200}
    await_figures(site, name, backlog=0, calls=7, errors=0)


def test_the_routers_own_failures_count_and_a_deleted_function_goes(server, name):
    server.deploy(name)
    assert send(server, name, "POST", exit=1).status == 502
    await_figures(server, name, calls=1, errors=1)
    server.cli("fn", "delete", "--name", name)
    wait_until(lambda: name not in server.cli("top"), "the function to go")
    server.cli("fn", "create", "--name", name, "--env", "python", "--code", server.probe())
    await_figures(server, name, calls=0, errors=0)


def test_top_keeps_to_its_namespace_and_prints_as_often_as_it_is_told(server, name):
    namespace = server.add_namespace(name)
    server.add_environment("python", "-n", namespace, "--poolsize", "0")
    code = ("--env", "python", "--code", server.probe(), "--no-wait")
    for where in (server.namespace, namespace):
        server.cli("fn", "create", "--name", name, "-n", where, *code)

    def namespaces(*flags):
        listed = json.loads(server.cli("top", "-o", "json", *flags))
        return {each["namespace"] for each in listed if each["name"] == name}

    server.soon(lambda: namespaces("-A") == {server.namespace, namespace}, "both functions")
    assert (namespaces(), namespaces("-n", namespace)) == ({server.namespace}, {namespace})
    printed = server.cli("top", "--count", "3", "--interval", "100ms")
    assert (printed.count("BACKLOG"), printed.count("\x1b")) == (3, 0)
    for flags in (["--sort", "size"], ["--interval", "soon"], ["--name", f"{name}-not"]):
        done = server.run("top", *flags)
        assert done.returncode != 0 and flags[1] in done.stderr
    for path in ("/v2/figures", "/v2/figures/history"):
        assert fetch(server.addresses["control"], path)[0] == 401


@contextlib.contextmanager
def on_a_terminal(server, *words):
    """The process, and a function that gives all that it has drawn."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 100, 0, 0))
    drawn = bytearray()

    def screen():
        while select.select([ours], [], [], 0)[0]:
            drawn.extend(os.read(ours, 65536))
        return drawn.decode(errors="replace")

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    # A shell's background job ignores SIGINT, and so would its children.
    command = ["env", "--default-signal=INT", binary(), *words]
    process = subprocess.Popen(command, env=server.client_env, **streams)
    try:
        yield process, screen
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_on_a_terminal_top_redraws_until_it_is_interrupted(server, name):
    with on_a_terminal(server, "top", "--interval", "100ms") as (process, screen):
        wait_until(screen, "the first table")
        server.deploy(name)
        call(server, name)
        wait_until(lambda: screen().count(name) > 1, "the function in two tables")
        assert "\x1b[H" in screen()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) in (0, -signal.SIGINT)
        for hide, restore in (("?25l", "?25h"), ("?1049h", "?1049l")):
            assert screen().rfind(restore) >= screen().rfind(hide)
