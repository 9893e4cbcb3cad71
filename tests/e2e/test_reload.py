"""A reload of `serve`: nothing is missed, and one that fails changes nothing."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from loadtest import procfs
from loadtest.reloading.builds import Program, another_build
from loadtest.reloading.run import changing_builds, reload_under_load
from loadtest.reloading.site import Site
from loadtest.reloading.streams import EventStream
from tests.e2e.archiving import BUILD, COPY, answer, saying
from tests.e2e.fixtures import running
from tests.e2e.install import assert_refused
from tests.e2e.reloading import await_generations, generations
from tests.e2e.traffic import Load, call, connect, exchange, send
from tests.harness.clients import binary, wait_until
from tests.harness.ports import HOST, accepts, free_ports

pytestmark = pytest.mark.one_machine("a cluster replaces pods")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("program"))


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    (path := tmp_path_factory.mktemp("settings") / "fissile.env").touch()
    return path


@pytest.fixture(scope="module")
def server(tmp_path_factory, program, settings):
    """It has the function `hello`, and an empty file of settings."""
    flags = ("--settings", str(settings), "--max-headers", "50")
    options = {"program": program.path, "env": {"FISSILE_MAX_BODY_SIZE": "1000"}}
    with running(None, tmp_path_factory.mktemp("server"), *flags, **options) as install:
        install.deploy("hello", "--concurrency", "1", "--idletimeout", "3600")
        yield install


@pytest.fixture(autouse=True)
def restored(program, settings):
    yield
    program.install(binary())
    settings.write_text("")


@pytest.mark.parametrize("count", [4, pytest.param(20, marks=pytest.mark.slow)])
def test_reloads_under_load_miss_nothing(start, tmp_path, count):
    program = Program(tmp_path)
    server = start(program=program.path)
    site, addresses = Site(server, tmp_path), server.addresses
    reload = changing_builds(server, program, other := another_build(tmp_path))
    outcome = reload_under_load(site, server.url, reload, count)
    assert outcome.failures() == []
    assert outcome.faults == dict.fromkeys(outcome.faults, 0)
    assert outcome.streams == 3 * count + 2
    assert outcome.ticks > 0
    assert server.addresses == addresses
    assert server.log().count("reloaded: ") == count
    await_generations(server, 1)
    for large in (other, program.path):
        large.unlink()


def assert_serves_on(server, cause):
    """A reload fails for this cause, which the command and the log both give."""
    instance, logged = call(server, "hello")["instance"], len(server.log())
    serving, addresses = generations(server), server.addresses
    assert_refused(server.try_reload(), cause)
    assert cause in server.log()[logged:].partition("cannot reload: ")[2]
    assert server.addresses == addresses
    assert call(server, "hello")["instance"] == instance
    server.cli("configmap", "create", "--name", "still-writable", "--from-literal", "a=1")
    server.cli("configmap", "delete", "--name", "still-writable")
    wait_until(lambda: generations(server) <= serving, "the failed generation to end")


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        (None, 0, "No such file"),
        ("#!/bin/sh\n", 0o644, "Permission denied"),
        ("#!/bin/sh\nexit 7\n", 0o755, "7"),
        ("#!/bin/sh\nkill -KILL $$\n", 0o755, "KILL"),
    ],
    ids=["missing", "not-executable", "fails", "killed"],
)
def test_with_a_broken_binary_the_old_one_serves_on(server, program, content, mode, cause):
    program.path.unlink()
    if content:
        program.path.write_text(content)
        program.path.chmod(mode)
    assert_serves_on(server, cause)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("FISSILE_MAX_INSTANCES=plenty", "plenty"),
        ("FISSILE_TLS_ADDR=127.0.0.1:0\nFISSILE_TLS_CERT=/no.crt\nFISSILE_TLS_KEY=/no.key", "/no."),
        ("these are no settings", "fissile.env"),
        (None, "fissile.env"),
    ],
    ids=["bad-value", "no-certificate", "bad-line", "no-file"],
)
def test_with_bad_settings_the_old_one_serves_on(server, settings, line, cause):
    settings.unlink()
    if line:
        settings.write_text(f"{line}\n")
    assert_serves_on(server, cause)


def test_with_a_port_that_is_taken_the_old_one_serves_on(server, settings):
    with socket.create_server((HOST, 0)) as taken:
        address = f"{HOST}:{taken.getsockname()[1]}"
        settings.write_text(f"FISSILE_INTERNAL_ADDR={address}\n")
        assert_serves_on(server, address)


def test_sighup_applies_the_file_over_the_environment_and_under_the_flags(server, settings):
    def status(size):
        headers = {f"X-{number}": "a" for number in range(20)}
        return server.get("/hello", method="POST", body=bytes(size), headers=headers)[0]

    instance, reloads = call(server, "hello")["instance"], server.log().count("reloaded: ")
    assert (status(1000), status(1001)) == (200, 413)
    old, (new,) = server.port("internal"), free_ports(1)
    lines = ["# Limits", "FISSILE_MAX_BODY_SIZE=2000", "", "FISSILE_MAX_HEADERS=10"]
    settings.write_text("\n".join([*lines, f"FISSILE_INTERNAL_ADDR={HOST}:{new}\n"]))
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: server.log().count("reloaded: ") > reloads, "the reload")
    assert (status(2000), status(2001)) == (200, 413)
    assert accepts(new)
    wait_until(lambda: not accepts(old), "the old port to close")
    assert call(server, "hello")["instance"] == instance

    settings.write_text("")
    server.reload()
    assert (status(1000), status(1001)) == (200, 413)


@pytest.mark.slow
def test_a_build_a_follower_and_a_call_that_are_under_way_go_on(server, name, gate):
    begun, finish = gate.arrivals, gate.opening
    script = f"""
        curl -sf --noproxy '*' -d begun {begun.url}
        curl -sf --noproxy '*' '{finish.url}?wait'
        {COPY}
    """
    source = server.zip({"main.py": saying("built"), "build.sh": script})
    command = [binary(), "fn", "log", "--name", name, "--follow", "--filter", "word"]
    server.deploy(name, "--concurrency", "1")
    with (
        ThreadPoolExecutor() as pool,
        subprocess.Popen(command, env=server.client_env, stdout=subprocess.PIPE) as follower,
    ):
        try:
            call(server, name, say="word 1")
            assert pool.submit(follower.stdout.readline).result(60) == b"word 1\n"
            gate.send([server], name, say="word 2")
            gate.await_inside(1)
            flags = ["--env", "python", "--src", source, *BUILD, "--url", f"/{name}-built"]
            creation = pool.submit(server.cli, "fn", "create", "--name", f"{name}-built", *flags)
            wait_until(lambda: "begun" in begun.read(), "the build")
            server.reload()

            # The one slot is taken, in whichever generation a call arrives.
            waiting = pool.submit(call, server, name, say="word 3")
            with pytest.raises(TimeoutError):
                wait_until(waiting.done, "an early answer", 0.3)
            (first,) = gate.open()
            assert waiting.result()["instance"] == first.facts["instance"]
            for line in (b"word 2\n", b"word 3\n"):
                assert pool.submit(follower.stdout.readline).result(60) == line
            creation.result()
            assert answer(server, f"{name}-built") == "built"
        finally:
            gate.opening.write()
            follower.kill()


def test_writes_and_updates_during_a_reload_succeed_and_take_effect(server, name):
    reloaded = threading.Event()

    def until_reloaded(step):
        """Gives the number of steps, of which the last began after the reload."""
        for number in itertools.count():
            is_last = reloaded.is_set()
            step(number)
            if is_last:
                return number + 1
            reloaded.wait(0.02)
        raise AssertionError

    def write(number):
        server.create("configmaps", {"metadata": {"name": f"{name}-{number}"}})

    def update(number):
        server.update(name, code=server.probe(f"u{number}"))
        assert call(server, name)["version"] == f"u{number}"

    server.deploy(name)
    with ThreadPoolExecutor() as pool:
        writes, updates = (pool.submit(until_reloaded, step) for step in (write, update))
        try:
            server.reload()
        finally:
            reloaded.set()
    assert call(server, name)["version"] == f"u{updates.result() - 1}"
    stored = {found["metadata"]["name"] for found in server.read("configmaps")}
    assert stored >= {f"{name}-{number}" for number in range(writes.result())}
    server.await_instances(name, 1)


@pytest.mark.slow
def test_a_kept_connection_is_closed_with_its_next_answer_or_when_it_is_idle(server):
    used, idle = connect(server), connect(server)
    for connection in (used, idle):
        assert exchange(connection, "hello").status == 200
    server.reload()
    last = exchange(used, "hello", "POST")
    assert (last.status, last.headers["Connection"]) == (200, "close")
    assert idle.sock.recv(1) == b""
    idle.close()


@pytest.mark.slow
def test_reloads_that_are_asked_for_together_all_get_an_answer(server):
    instance = call(server, "hello")["instance"]
    with ThreadPoolExecutor() as pool:
        asked = [pool.submit(server.try_reload) for _ in range(3)]
    assert [(each.result().returncode, each.result().stderr) for each in asked] == [(0, "")] * 3
    await_generations(server, 1)
    assert call(server, "hello")["instance"] == instance


@pytest.mark.slow
def test_a_further_router_serves_through_a_reload(start):
    server = start(routers=2)
    server.deploy("hello", "--concurrency", "1")
    with Load(server.routers, "hello", clients=4, methods=("GET", "POST"), pause=0.01) as load:
        for _ in range(3):
            server.reload()
            load.await_more(40)
    assert load.failures() == []
    facts = [sent.answer.facts for sent in load.sent]
    assert {fact["calls"] for fact in facts} == {1}
    assert len({fact["instance"] for fact in facts}) == 1


@pytest.mark.slow
def test_a_generation_ends_though_an_earlier_one_still_has_a_stream(start, tmp_path):
    server = start()
    Site(server, tmp_path, "events")
    with contextlib.closing(EventStream(server.url)) as stream:
        for _ in range(3):
            server.reload()
        await_generations(server, 1)
        stream.check()


@pytest.mark.slow
def test_a_new_token_takes_effect_and_the_instances_are_replaced(start, tmp_path):
    (settings := tmp_path / "settings").touch()
    server = start("--settings", str(settings))
    server.deploy("hello")
    old = call(server, "hello")["instance"]
    settings.write_text(f"FISSILE_TOKEN={(token := 'a-new-token-' * 3)}\n")
    server.reload()
    assert server.api("GET", "/v2/functions")[0] == 401
    assert server.run("fn", "list", FISSILE_TOKEN=token).returncode == 0
    assert call(server, "hello")["instance"] != old
    server.await_end(old)


@pytest.mark.slow
def test_no_descriptors_processes_or_folders_pile_up(start):
    def usage():
        (serving,) = await_generations(server, 1)
        server.await_pool("python", 2)
        family = procfs.family(server.pid)
        return {
            "descriptors of the first process": len(os.listdir(f"/proc/{server.pid}/fd")),
            "descriptors of the generation": len(os.listdir(f"/proc/{serving}/fd")),
            "processes": len(family),
            "zombies": sum(not procfs.title(pid) for pid in family),
            "scratch folders": len(list((server.data / "scratch").iterdir())),
            "instances' folders": len(list(server.data.glob("scratch/*/instances/*"))),
        }

    def reload(times):
        for _ in range(times):
            server.reload()
            assert send(server, "hello").status == send(server, "container").status == 200

    server = start()
    server.deploy("hello")
    server.deploy("container", kind="container")
    reload(2)
    before = usage() | {"zombies": 0}
    reload(8)
    with contextlib.suppress(TimeoutError):
        wait_until(lambda: all(usage()[key] <= before[key] for key in before), "the leftovers", 30)
    assert {key: (before[key], now) for key, now in usage().items() if now > before[key]} == {}


def test_without_a_server_upgrade_says_so(server, tmp_path):
    assert_refused(server.run("upgrade", "--data-dir", tmp_path), tmp_path)
    assert list(tmp_path.iterdir()) == []
