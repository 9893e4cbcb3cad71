"""Functions' logs on one machine's disk: what they outlast, and their bounds."""

import re

import pytest

from tests.e2e.logs import DROPPED, await_line, deploy_printer, entries, following, log, say
from tests.e2e.traffic import call, send
from tests.harness.clients import wait_until

pytestmark = pytest.mark.one_machine("a cluster keeps its logs in the pods' files")

MIB = 1 << 20
LINE_BYTES = 100
MOST_RECORDS = 100_000


def test_a_log_outlasts_a_kill_and_that_of_a_deleted_function_does_not(start):
    server = start()
    for name in ("kept", "deleted"):
        server.deploy(name)
        say(server, name, f"ERROR from {name}")
    before = entries(server, "kept")
    server.cli("fn", "delete", "--name", "deleted")
    server.kill()
    server.start()
    assert entries(server, "kept") == before
    assert entries(server, "kept", requestId=before[0]["requestId"], level="error") == before
    later = say(server, "kept", "later")
    assert entries(server, "kept", after=before[-1]["sequence"]) == [later]
    server.cli("fn", "create", "--name", "deleted", "--env", "python", "--code", server.probe())
    assert log(server, "deleted") == []


@pytest.mark.slow
def test_no_line_is_lost_repeated_or_split_by_reloads_or_a_stop(start):
    server = start()
    steady = """
import itertools, threading, time
def count():
    for number in itertools.count():
        print(f"number {number}", flush=True)
        time.sleep(0.001)
threading.Thread(target=count, daemon=True).start()
"""

    def await_more():
        goal = len(entries(server, "steady", count=MOST_RECORDS)) + 100
        wait_until(lambda: len(entries(server, "steady", count=MOST_RECORDS)) > goal, "more lines")

    server.deploy("steady", code=server.probe(on_load=steady))
    for _ in range(4):
        await_more()
        server.reload()
    await_more()
    call(server, "steady", say="last words")
    server.stop()
    server.start()
    assert log(server, "steady", "--filter", "last words") != []
    found = entries(server, "steady", count=MOST_RECORDS, filter="number")
    assert [entry["text"] for entry in found] == [f"number {n}" for n in range(len(found))]


def test_past_its_size_the_largest_log_loses_its_oldest_lines_and_they_are_counted(start):
    server = start("--max-log-size", "2")
    server.deploy("quiet")
    say(server, "quiet", "older than all the others")
    deploy_printer(server, "loud")
    count = 4 * MIB // LINE_BYTES
    assert send(server, "loud", lines=count).status == 200
    await_line(server, "loud", f"{count - 1:099}")

    def within_the_bound():
        kept = entries(server, "loud", count=count)
        is_counted = server.metric(DROPPED, function_name="loud") == count - len(kept)
        return is_counted and len(kept) * LINE_BYTES <= 2 * MIB and kept

    kept = wait_until(within_the_bound, "the oldest lines to go")
    assert len(kept) * LINE_BYTES > MIB / 2
    assert [int(entry["text"]) for entry in kept] == list(range(count - len(kept), count))
    assert log(server, "quiet") == ["older than all the others"]


@pytest.mark.slow
def test_the_file_stays_near_its_bound(start):
    server = start("--max-log-size", "8")
    deploy_printer(server, "loud")
    for turn in range(40):
        assert send(server, "loud", lines=2 * MIB // LINE_BYTES).status == 200
        server.get("/loud", method="POST", body=f"turn {turn}\n".encode())
        await_line(server, "loud", f"turn {turn}")
    assert sum(file.stat().st_size for file in server.data.glob("logs.db*")) < 32 * MIB


@pytest.mark.slow
def test_lines_past_the_retention_go(start):
    server = start("--log-retention", "3s")
    server.deploy("hello")
    say(server, "hello", "old")
    wait_until(lambda: log(server, "hello") == [], "the line to go", 150)
    say(server, "hello", "new")
    assert log(server, "hello") == ["new"]


@pytest.mark.slow
def test_one_answer_has_the_newest_records_up_to_its_limit(server, name):
    deploy_printer(server, name)
    for turn in range(11):
        assert send(server, name, lines=MOST_RECORDS // 10).status == 200
        server.get(f"/{name}", method="POST", body=f"turn {turn}\n".encode())
        await_line(server, name, f"turn {turn}")
    found = entries(server, name, count=10 * MOST_RECORDS)
    assert (len(found), found[-1]["text"]) == (MOST_RECORDS, "turn 10")


@pytest.mark.slow
def test_a_flood_and_a_follower_that_does_not_read_stall_nothing(start):
    server = start("--max-log-size", "2")
    server.deploy("quiet")
    say(server, "quiet", "before")
    deploy_printer(server, "loud")
    send(server, "loud", lines=1)
    await_line(server, "loud", "0")
    with following(server, "loud") as lines:
        assert int(next(lines)["text"]) == 0
        assert send(server, "loud", flood=1).status == 200
        # More than the sockets between it and the follower hold.
        wait_until(lambda: server.metric(DROPPED, function_name="loud") > 200_000, "the flood")
        assert send(server, "loud").body == b"printed"
        say(server, "quiet", "during")
        assert log(server, "quiet") == ["before", "during"]

        last, missed = -1, 0
        while not missed:
            entry = next(lines)
            missed = entry.get("dropped", 0)
            assert int(entry["text"]) == last + missed + 1
            last += 1
    done = server.run("fn", "log", "--name", "loud", "--since", "1h")
    assert re.search(r"\b\d+\b.* dropped", done.stderr)
