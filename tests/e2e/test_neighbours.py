"""What one function or client takes of a machine has a bound, so that the others go on."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tests.e2e.confining import MEANS, OWN_MOUNTS, await_fault, confined_by, post, shell
from tests.e2e.fixtures import running
from tests.e2e.install import EXAMPLES
from tests.e2e.traffic import Load, call
from tests.harness.clients import wait_until
from tests.protocol.wire import CHUNKED, Wire, chunk, chunks, request

pytestmark = pytest.mark.one_machine("a cluster's nodes and quotas do this")

MIB = 1 << 20
DETACHED = "({}) >/dev/null 2>&1 &"
THREADS = (
    "import threading as t, time; t.stack_size(1 << 16)\n"
    "for _ in range({}): t.Thread(target=time.sleep, args=[90]).start()"
)
EXCESSES = {
    "tmpdir": ("head -c 9M /dev/zero >$TMPDIR/file", "temporary files"),
    "two-folders": ("head -c 5M /dev/zero | tee $HOME/a >$TMPDIR/b", "temporary files"),
    "unlinked": (
        "exec 3>$TMPDIR/file; rm $TMPDIR/file; head -c 9M /dev/zero >&3; sleep 90",
        "temporary files",
    ),
    "processes": ("for _ in $(seq 40); do sleep 90 & done; wait", "processes"),
    "orphans": ("for _ in $(seq 40); do sleep 90 & done", "processes"),
    "threads": (f"python3 -c '{THREADS.format(40)}'", "processes"),
}


def exceed(server, excesses):
    """Each is a command and its fault. Each gets a function, whose instance must be killed."""
    doomed = []
    for name, (command, _) in excesses.items():
        shell(server, name)
        doomed += server.instances(name)
        post(server, name, DETACHED.format(command))
    for name, (_, cause) in excesses.items():
        await_fault(server, name, cause)
    server.await_end(*doomed)


@pytest.mark.parametrize("means", MEANS)
def test_an_instance_past_its_bytes_or_processes_is_killed_and_one_within_is_not(start, means):
    server = start("--max-temp-size", "8", "--max-processes", "32", prefix=confined_by(means))
    modest = shell(server, "modest")
    modest("head -c 6M /dev/zero >$TMPDIR/file")
    modest(DETACHED.format("for _ in $(seq 16); do sleep 90 & done"))
    exceed(server, EXCESSES)
    assert modest("wc -c <$TMPDIR/file") == str(6 * MIB)
    assert post(server, "tmpdir", "true")[0] == 200


def test_both_bounds_hold_by_default(server):
    excesses = {
        "bytes": ("fallocate -l 513M $TMPDIR/file", "temporary files"),
        "threads": (f"python3 -c '{THREADS.format(1024)}'", "processes"),
    }
    exceed(server, excesses)


@pytest.fixture
def on_small_disk(tmp_path):
    """An install whose data is on a tmpfs, which only it and the test see."""
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo mounted && exec cat'
    command = [*confined_by("namespaces"), *OWN_MOUNTS, "sh", "-c", script, disk]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        (tmp_path / "data").symlink_to(Path(f"/proc/{holder.pid}/root{disk}"))
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        with running(None, tmp_path, "--data-dir", str(disk), prefix=enter) as install:
            yield install


def test_the_instance_that_fills_the_disk_is_killed_and_all_else_goes_on(on_small_disk, recorder):
    server = on_small_disk
    modest, called = shell(server, "modest"), recorder("--no-wait", on=server)
    modest("head -c 1M /dev/zero >$TMPDIR/file")
    exceed(server, {"culprit": ("head -c 64M /dev/zero >$TMPDIR/file", "temporary files")})
    wait_until(lambda: os.statvfs(server.data).f_bavail, "room on the disk")
    called.await_calls(1, called.submit())
    server.update("culprit", code=server.probe("v2"))
    server.cli("fn", "delete", "--name", "culprit")
    assert modest("wc -c <$TMPDIR/file") == str(MIB)


def test_deletes_work_on_a_full_disk_and_the_reserve_comes_back(on_small_disk, recorder):
    server = on_small_disk
    failing = recorder(on=server)
    failing.answer(400)
    failing.submit()
    failing.await_dead_letters(1)
    reserve, ballast = server.data / "reserve", server.data / "ballast"

    def is_refused(name):
        return server.api("POST", "/v2/configmaps", {"metadata": {"name": name}})[0] >= 500

    def is_whole():
        with contextlib.suppress(FileNotFoundError):
            return reserve.stat().st_blocks * 512 >= 8 * MIB

    for number, words in enumerate([["dlq", "purge"], ["delete", "--name", failing.name]]):
        with pytest.raises(OSError, match="No space"):
            ballast.write_bytes(bytes(64 * MIB))
        # The store's files may have some room left inside them.
        assert any(is_refused(f"filler-{number}-{count}") for count in range(2000))
        server.cli("fn", *words)
        ballast.unlink()
        assert not is_refused(f"after-{number}")
        wait_until(is_whole, "the reserve")
    assert (failing.dead_letters(), server.read("functions")) == ([], [])


def test_the_caches_that_were_used_longest_ago_go_until_all_fit(start, tmp_path):
    caches = tmp_path / "cache"
    server = start("--max-build-cache", "5", python=False, env={"XDG_CACHE_HOME": str(caches)})
    for name in ("first", "second", "third"):
        server.add_environment(name, "--poolsize", "0", image="binary")
    for name in ("first", "second", "first", "third"):
        file = f"$FISSILE_BUILD_CACHE/module/{name}.mark"
        # Go makes its modules' folders read-only.
        fill = f"mkdir $(dirname {file}); head -c 2M /dev/zero >{file}; chmod a-w $(dirname {file})"
        code = server.zip({"build.sh": f'test -e {file} || {{ {fill}; }}; date >"$DEPLOY_PKG"'})
        server.cli("pkg", "create", "--env", name, "--src", code)

    def kept():
        return {file for _, _, files in os.walk(caches) for file in files if file.endswith(".mark")}

    wait_until(lambda: len(kept()) < 3, "a cache to go")
    assert kept() == {"first.mark", "third.mark"}


@pytest.fixture
def stall():
    """Gives connections that have each sent this much of a request."""
    with contextlib.ExitStack() as stack:

        def connect(server, count, sent, source="127.0.0.1"):
            address = ("127.0.0.1", server.port())
            clients = [
                Wire(socket.create_connection(address, None, (source, 0))) for _ in range(count)
            ]
            for client in clients:
                stack.callback(client.close)
                client.send(sent)
            return clients

        yield connect


def test_258_uploads_that_stall_start_no_instance_and_evict_no_neighbour(start, stall):
    server = start("--max-instances", "4")
    server.deploy("target", "--no-wait")
    server.deploy("neighbour")
    before = server.instances("neighbour")
    clients = stall(server, 258, request("POST /target", "Content-Length: 100") + b"abc")
    time.sleep(1)  # Time for instances to start, were they going to.
    assert server.instances("target") == set()
    assert {call(server, "neighbour")["instance"]} == before
    assert clients[0].ask(bytes(97)).status == 200


STALLS = {
    "large": (f"Content-Length: {2**17}", bytes(2**17 - 1), b"x"),
    "chunked": (CHUNKED, chunk(b"abc"), chunks()),
}


@pytest.mark.parametrize(("framing", "part", "rest"), STALLS.values(), ids=STALLS)
def test_uploads_that_stall_in_their_slots_hold_only_a_few_instances(
    server, name, stall, framing, part, rest
):
    code = "from flask import request\ndef main(): return str(len(request.get_data()))"
    server.deploy(name, code=server.write("reader.py", code))
    sent = request(f"POST /{name}", framing) + part
    clients = stall(server, 4, sent)
    server.await_instances(name, 4)
    time.sleep(1)  # Longer than an upload may pause.
    clients += stall(server, 20, sent)
    time.sleep(1)  # Time for instances to start, were they going to.
    assert server.cold_starts(name) == 4
    assert server.get(f"/{name}", method="POST", body=b"whole")[2] == b"5"
    (other,) = stall(server, 1, sent, source="127.0.0.2")
    assert other.ask(rest).status == 200
    for client in clients:
        client.send(rest)
    assert {client.response().status for client in clients} == {200}


def test_at_the_cap_a_function_with_no_instance_waits_for_no_call_of_another(start, gate):
    server = start("--max-instances", "2")
    for name in ("greedy", "modest"):
        server.deploy(name, "--no-wait")
    gate.send([server], "greedy", 2)
    gate.await_inside(2)
    assert server.get("/modest", timeout=30)[0] == 200
    assert gate.answered() == []
    assert [answer.status for answer in gate.open()] == [200, 200]
    server.await_instances("greedy", 1)


@pytest.fixture
def busy_cores():
    """Up to two cores, each of which has a process that never sleeps."""
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))[:2]]
    with contextlib.ExitStack() as stack:
        for core in cores:
            command = ["timeout", "120", "taskset", "-c", core, "sh", "-c", "while :; do :; done"]
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        yield cores


def test_on_busy_cores_a_function_grows_only_if_it_waits_for_something_else(
    start, gate, busy_cores
):
    server = start(prefix=["taskset", "-c", ",".join(busy_cores)])
    server.add_environment("nodejs", image="nodejs")
    server.deploy("waiting")
    work = "const t = process.cpuUsage(); while (process.cpuUsage(t).user < 5000);"
    source = f"module.exports = async () => {{ {work} return {{ status: 200, body: '' }} }}"
    busy = server.write("busy.js", source)
    for name, code, calls in (("hello", EXAMPLES / "nodejs/hello.js", 100), ("busy", busy, 20)):
        server.deploy(name, env="nodejs", code=code)
        with Load([server], name, clients=64) as load:
            for _ in range(10):
                load.await_more(calls)
                assert len(server.instances(name)) <= 2 * len(busy_cores)
        assert load.failures() == []
    gate.send([server], "waiting", 8)
    assert len(gate.await_inside(8)) == 8
