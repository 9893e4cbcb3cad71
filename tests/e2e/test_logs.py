"""Functions' logs, through `fn log` and through the API."""

import contextlib
import http.client
import json
import re
import subprocess
from urllib.parse import urlencode, urlsplit

import pytest

from tests.e2e.install import BROKEN, assert_refused
from tests.e2e.traffic import call, send
from tests.harness.clients import binary, fetch, wait_until

DROPPED = "fissile_function_log_dropped_lines_total"
KEPT_BYTES = 512 * 1024
LONGEST_LINE = 8 * 1024
in_memory = pytest.mark.one_machine("a cluster keeps its logs in the pods' files")

# Prints the lines that a request asks for, or else its body.
PRINTER = """\
import itertools, sys, threading
from flask import request

def count(numbers):
    for number in numbers:
        sys.stdout.write(f"{number:099}\\n")
    sys.stdout.flush()

def main():
    if "flood" in request.args:
        threading.Thread(target=count, args=[itertools.count()], daemon=True).start()
    count(range(int(request.args.get("lines", 0))))
    sys.stdout.buffer.write(request.get_data())
    sys.stdout.flush()
    return "printed"
"""


def log(server, name, *flags):
    return server.cli("fn", "log", "--name", name, *flags).splitlines()


def entries(server, name, **query):
    return server.read(f"functions/{name}/logs?{urlencode(query)}")


def await_line(server, name, text):
    found = wait_until(lambda: entries(server, name, filter=text), f"'{text}' in the log")
    return found[-1]


def say(server, name, *lines):
    """Gives the last as the log has it."""
    call(server, name, say="\n".join(lines))
    return await_line(server, name, lines[-1])


def deploy_printer(server, name):
    server.deploy(name, "--concurrency", "1", code=server.write("printer.py", PRINTER))


@contextlib.contextmanager
def following(server, name, **query):
    """The lines of the API's stream, as they come."""
    control = http.client.HTTPConnection(urlsplit(server.addresses["control"]).netloc, timeout=60)
    with contextlib.closing(control):
        path = server.scoped(f"/v2/functions/{name}/logs/follow?{urlencode(query)}")
        control.request("GET", path, headers={"Authorization": f"Bearer {server.token}"})
        response = control.getresponse()
        assert response.status == 200
        yield (json.loads(line) for line in response if line.strip())


@pytest.mark.parametrize("kind", ["poolmgr", "newdeploy", "container"])
def test_the_log_starts_with_what_is_printed_while_loading(server, name, kind):
    both = "import sys; print('first', flush=True); print('warning', file=sys.stderr, flush=True)"
    server.deploy(name, kind=kind, code=server.probe(on_load=both))
    say(server, name, "called")
    await_line(server, name, "warning")
    assert {"first", "warning", "called"} <= set(log(server, name))


def test_the_log_has_why_a_function_never_loaded(server, name):
    code = server.probe(on_load=f"print('connecting', flush=True)\n{BROKEN}")
    server.deploy(name, "--no-wait", code=code)
    assert send(server, name).status == 503
    await_line(server, name, "RuntimeError: no database")
    server.await_instances(name, 0)
    assert {"connecting", "RuntimeError: no database"} <= set(log(server, name, "--since", "1h"))


def test_the_last_words_of_an_instance_outlast_it(server, name):
    server.deploy(name, "--concurrency", "1")
    assert send(server, name, "POST", say="last words", exit=3).status == 502
    gone = await_line(server, name, "last words")["instance"]
    successor = say(server, name, "hello again")["instance"]
    assert successor != gone
    assert log(server, name, "--pod", gone)[0] == "last words"
    assert log(server, name, "--pod", successor) == ["hello again"]


def test_count_since_and_filter_select_lines(server, name):
    server.deploy(name, "--concurrency", "1")
    early, late = ([f"{stem} {n}" for n in range(30)] for stem in ("early", "late"))
    say(server, name, *early)
    say(server, name, "a.c [x]", "abc", "A.C", *late)
    since = await_line(server, name, "a.c")["time"]

    assert log(server, name) == late[-20:]
    assert log(server, name, "--recordcount", "2") == late[-2:]
    assert log(server, name, "--since", since) == ["a.c [x]", "abc", "A.C", *late]
    assert log(server, name, "--since", since, "--recordcount", "1") == late[-1:]
    assert log(server, name, "--since", "10m")[:30] == early
    assert log(server, name, "--since", "2999-01-01T00:00:00Z") == []
    assert log(server, name, "--filter", "a.c") == ["a.c [x]"]
    assert log(server, name, "--filter", "early", "--recordcount", "2") == early[-2:]
    assert log(server, name, "--filter", "early", "--since", since) == []


def test_a_follower_gets_the_end_of_the_log_and_then_each_new_line_once(server, name):
    server.deploy(name, "--concurrency", "1")
    say(server, name, "kept 1", "kept 2", "other")
    with following(server, name, count=1, filter="kept") as lines:
        assert next(lines)["text"] == "kept 2"
        call(server, name, say="other\nkept 3")
        assert next(lines)["text"] == "kept 3"
        server.update(name, code=server.probe("v2", on_load="print('kept 4', flush=True)"))
        assert next(lines)["text"] == "kept 4"
        server.cli("fn", "delete", "--name", name)
        assert list(lines) == []


def test_following_ends_when_its_reader_leaves(server, name):
    server.deploy(name)
    say(server, name, "one")
    command = [binary(), "fn", "log", "--name", name, "-f"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=server.client_env, **pipes) as follower:
        try:
            assert follower.stdout.readline() == b"one\n"
            follower.stdout.close()
            wait_until(lambda: call(server, name, say="more") and follower.poll() is not None, "it")
            assert follower.stderr.read() == b""
        finally:
            follower.kill()


def test_a_function_has_nothing_of_another_that_had_its_name(server, name, gate):
    server.deploy(name)
    say(server, name, "of the first")
    gate.send([server], name, say="late, of the first")
    gate.await_inside(1)
    server.cli("fn", "delete", "--name", name)
    server.cli("fn", "create", "--name", name, "--env", "python", "--code", server.probe())
    server.expect(200, f"/{name}")
    say(server, name, "of the second")
    assert log(server, name) == ["of the second"]

    assert [answer.status for answer in gate.open()] == [200]
    server.await_instances(name, 1)
    say(server, name, "again")
    assert log(server, name) == ["of the second", "again"]


@in_memory
def test_odd_bytes_and_long_lines_are_kept_as_text(server, name):
    deploy_printer(server, name)
    long = "x" + "é" * LONGEST_LINE
    server.get(f"/{name}", method="POST", body=b"\xff<b>\n\n" + f"{long}\nend\n".encode())
    await_line(server, name, "end")
    odd, empty, *pieces, _ = (entry["text"] for entry in entries(server, name))
    assert (odd, empty, "".join(pieces)) == ("\ufffd<b>", "", long)
    assert max(len(piece.encode()) for piece in pieces) <= LONGEST_LINE


@in_memory
def test_past_its_bound_the_log_drops_the_oldest_lines_and_counts_them(server, name):
    deploy_printer(server, name)
    count = 2 * KEPT_BYTES // 100
    assert send(server, name, lines=count).status == 200
    await_line(server, name, f"{count - 1:099}")
    kept = entries(server, name, count=count)
    dropped = count - len(kept)
    assert KEPT_BYTES / 3 < 100 * len(kept) <= KEPT_BYTES
    assert [int(entry["text"]) for entry in kept] == list(range(dropped, count))
    assert [entry["dropped"] for entry in kept if "dropped" in entry] == [dropped]
    assert server.metric(DROPPED, function_name=name) == dropped

    done = server.run("fn", "log", "--name", name, "--since", "1h")
    assert len(done.stdout.splitlines()) == len(kept)
    assert re.search(rf"\b{dropped}\b.* dropped", done.stderr)
    assert server.run("fn", "log", "--name", name).stderr == ""


@in_memory
def test_a_flood_and_a_follower_that_does_not_read_stall_nothing(server, name):
    quiet = f"{name}-quiet"
    server.deploy(quiet)
    say(server, quiet, "before")
    deploy_printer(server, name)
    send(server, name, lines=1)
    await_line(server, name, "0")
    with following(server, name) as lines:
        assert int(next(lines)["text"]) == 0
        assert send(server, name, flood=1).status == 200
        # More than the sockets between it and the follower hold.
        wait_until(lambda: server.metric(DROPPED, function_name=name) > 200_000, "the flood")
        assert send(server, name).body == b"printed"
        say(server, quiet, "during")
        assert log(server, quiet) == ["before", "during"]

        last, missed = -1, 0
        while not missed:
            entry = next(lines)
            missed = entry.get("dropped", 0)
            assert int(entry["text"]) == last + missed + 1
            last += 1


def test_a_request_for_a_log_that_is_not_understood_says_why(server, name):
    assert_refused(server.run("fn", "log", "--name", name), name)
    assert_refused(server.run("fn", "log", "--name", name, "--follow"), name)
    server.deploy(name, "--no-wait")
    assert log(server, name) == []
    done = server.run("fn", "log", "--name", name, "--since", "yesterday")
    assert done.returncode != 0 and "--since" in done.stderr
    assert_refused(server.run("fn", "log", "--name", name, "--dbtype", "influxdb"), "InfluxDB")
    for route in ("logs", "logs/follow"):
        path = f"/v2/functions/{name}/{route}"
        assert fetch(server.addresses["control"], path)[0] == 401
        for query in ("count=many", "count=-1", "since=yesterday"):
            assert server.api("GET", f"{path}?{query}")[0] == 400, query
        assert server.api("GET", f"/v2/functions/{name}-not/{route}")[0] == 404
