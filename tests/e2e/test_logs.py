"""Functions' logs, through `fn log` and through the API."""

import itertools
import subprocess
from urllib.parse import urlencode

import pytest

from tests.e2e.install import BROKEN, assert_refused
from tests.e2e.logs import await_line, deploy_printer, entries, following, log, say
from tests.e2e.traffic import call, send
from tests.harness.clients import binary, fetch, wait_until

LONGEST_LINE = 8 * 1024
BAD_NUMBERS = ("count=many", "count=-1", "context=-1")
on_disk = pytest.mark.one_machine("a cluster keeps its logs in the pods' files")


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
    assert log(server, name, "--filter", "a.c") == ["a.c [x]", "A.C"]
    assert log(server, name, "--filter", "early", "--recordcount", "2") == early[-2:]
    assert log(server, name, "--filter", "early", "--since", since) == []


def test_request_level_time_and_context_select_records(server, name):
    def texts(**query):
        return [entry["text"] for entry in entries(server, name, **query)]

    server.deploy(name, "--concurrency", "1")
    calls = {
        "first": ["DEBUG one", "two, of no level", "WARN three Ærø"],
        "second": ['{"level":"error","msg":"four"}', "level=info five"],
        "second-too": ["six", "seven", "ERROR eight"],
    }
    for id, lines in calls.items():
        path = f"/{name}?{urlencode({'say': chr(10).join(lines)})}"
        assert server.get(path, headers={"X-Fission-Request-Id": id})[0] == 200
        await_line(server, name, lines[-1])
    one, two, three, four, five, six, seven, eight = every = [*itertools.chain(*calls.values())]

    for id, lines in calls.items():
        assert log(server, name, "--request-id", id) == lines
    assert log(server, name, "--request-id", "sec") == []
    assert log(server, name, "--level", "debug") == every
    assert log(server, name, "--level", "info") == every[1:]
    assert log(server, name, "--level", "warn") == [three, four, eight]
    assert log(server, name, "--level", "error", "--recordcount", "1") == [eight]
    assert log(server, name, "--level", "warn", "--request-id", "second") == [four]
    assert log(server, name, "--filter", "THREE æRØ") == [three]
    assert texts(filter="%") == texts(filter="_") == []

    middle = await_line(server, name, five)["time"]
    assert log(server, name, "--until", middle) == [one, two, three, four, five]
    assert texts(until="2020-01-01T00:00:00Z") == []
    assert log(server, name, "--until", "1h") == []
    assert texts(since=middle, until=middle)[-1:] == [five]

    assert log(server, name, "--filter", "five", "-C", "1") == [four, five, six]
    found = entries(server, name, level="warn", context=1)
    assert [entry["text"] for entry in found] == [two, three, four, five, seven, eight]
    assert [entry["text"] for entry in found if entry.get("context")] == [two, five, seven]
    assert texts(requestId="first", context=100) == every

    details = [line.split(maxsplit=4)[2:] for line in log(server, name, "-d")]
    assert details[:2] == [["debug", "first", one], ["-", "first", two]]


def test_a_follower_gets_only_the_request_and_the_level_that_it_asks_for(server, name):
    server.deploy(name, "--concurrency", "1")
    with following(server, name, requestId="mine", level="warn") as lines:
        for id, text in [("other", "ERROR+a"), ("mine", "INFO+b"), ("mine", "ERROR+c")]:
            server.get(f"/{name}?say={text}", headers={"X-Fission-Request-Id": id})
        wanted = {"text": "ERROR c", "level": "error", "requestId": "mine"}
        assert next(lines).items() >= wanted.items()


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


@on_disk
def test_odd_bytes_and_long_lines_are_kept_as_text(server, name):
    deploy_printer(server, name)
    long = "x" + "é" * LONGEST_LINE
    server.get(f"/{name}", method="POST", body=b"\xff<b>\n\n" + f"{long}\nend\n".encode())
    await_line(server, name, "end")
    odd, empty, *pieces, _ = (entry["text"] for entry in entries(server, name))
    assert (odd, empty, "".join(pieces)) == ("\ufffd<b>", "", long)
    assert max(len(piece.encode()) for piece in pieces) <= LONGEST_LINE


def test_a_request_for_a_log_that_is_not_understood_says_why(server, name):
    assert_refused(server.run("fn", "log", "--name", name), name)
    assert_refused(server.run("fn", "log", "--name", name, "--follow"), name)
    server.deploy(name, "--no-wait")
    assert log(server, name) == []
    done = server.run("fn", "log", "--name", name, "--since", "yesterday")
    assert done.returncode != 0 and "--since" in done.stderr
    for flags in (["--level", "loud"], ["--until", "soon"], ["--follow", "-C", "1"]):
        done = server.run("fn", "log", "--name", name, *flags)
        assert done.returncode != 0 and flags[0] in done.stderr
    assert_refused(server.run("fn", "log", "--name", name, "--dbtype", "influxdb"), "InfluxDB")
    for route in ("logs", "logs/follow"):
        path = f"/v2/functions/{name}/{route}"
        assert fetch(server.addresses["control"], path)[0] == 401
        for query in (*BAD_NUMBERS, "since=yesterday", "until=soon", "level=loud"):
            assert server.api("GET", f"{path}?{query}")[0] == 400, query
        assert server.api("GET", f"/v2/functions/{name}-not/{route}")[0] == 404
