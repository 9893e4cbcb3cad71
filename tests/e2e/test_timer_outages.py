"""Ticks that fall while the server is down, and a tick that a crash interrupts."""

import json
import re
import sqlite3
import time
from contextlib import closing

import pytest

from tests.e2e.deliveries import await_condition
from tests.e2e.ticks import DELIVERIES, await_last_run, await_outcome, logs_a_skip, seconds, tick

pytestmark = pytest.mark.one_machine("an outage is written into the queue's file")

DAY = 24 * 3600
LATEST = int(time.time()) - DAY // 2
DAILY = time.strftime("%S %M %H * * *", time.gmtime(LATEST))


@pytest.fixture
def server(start):
    return start("--drain-delay", "0s")


def add_timer(function, name, *flags):
    """Its latest tick was 12 hours ago, before it existed. A tick's path is the timer's name."""
    target = ["--function", function.name, "--subpath", f"/{name}"]
    function.install.cli("timer", "create", "--name", name, *target, "--cron", DAILY, *flags)
    await_condition(function.install, f"triggers/time/{name}", "Ready", "True", "CronRegistered")


def miss(server, ticks):
    """Restarts the server as if it had been down since just before that many ticks."""
    server.stop()
    with closing(sqlite3.connect(server.data / "queue.db")) as database, database:
        for key, value in database.execute("SELECT key, value FROM marks").fetchall():
            mark = json.loads(value) | {"second": LATEST - (ticks - 1) * DAY - 1}
            change = "UPDATE marks SET value = ? WHERE key = ?"
            database.execute(change, (json.dumps(mark).encode(), key))
    server.start()


def runs(server, timer):
    """The time and the outcome of the last run, and the time of the next, by `timer get`."""
    text = server.cli("timer", "get", "--name", timer)
    found = re.search(r"^Last run:\s+(\S+)\s+(\w+).*\nNext run:\s+(\S+)", text, re.MULTILINE)
    assert found, text
    return seconds(found[1]), found[2], seconds(found[3])


def test_an_old_timer_that_the_queue_has_no_record_of_repeats_no_tick(server, recorder):
    """As after a takeover, where another platform has fired it."""
    function = recorder(on=server)
    add_timer(function, "moved")
    born = server.read("triggers/time/moved")["metadata"]["creationTimestamp"]
    server.stop()
    with closing(sqlite3.connect(server.data / "queue.db")) as database, database:
        database.execute("DELETE FROM marks")
    with closing(sqlite3.connect(server.data / "store.db")) as database, database:
        database.execute("UPDATE objects SET json = replace(json, ?, ?)", (born, "2020" + born[4:]))
    server.start()
    assert server.read("triggers/time/moved")["metadata"]["creationTimestamp"] < "2021"
    function.await_calls(1, last := function.submit())
    assert [call.id for call in function.calls()] == [last]


def test_the_latest_missed_tick_fires_however_late_unless_its_deadline_has_passed(server, recorder):
    function = recorder(on=server)
    add_timer(function, "patient")
    add_timer(function, "lenient", "--starting-deadline", "13h")
    add_timer(function, "strict", "--starting-deadline", "11h")
    miss(server, 3)

    expected = {"patient": ("Succeeded", 2), "lenient": ("Succeeded", 2), "strict": ("Skipped", 3)}
    for timer, (outcome, skipped) in expected.items():
        await_last_run(server, timer, outcome)
        await_outcome(server, timer, "skipped", skipped)
        assert server.metric(DELIVERIES, trigger_name=timer, outcome="skipped") == skipped
        assert logs_a_skip(server, timer)

    # What is done, or skipped, is neither done again nor taken for interrupted.
    server.kill()
    server.start()
    function.await_calls(1, last := function.submit())
    for timer, (outcome, _) in expected.items():
        assert runs(server, timer) == (LATEST, outcome, LATEST + DAY)
    ticks = sorted((call.target, tick(call)) for call in function.calls() if call.id != last)
    assert ticks == [("/lenient", LATEST), ("/patient", LATEST)]
    assert server.metric(DELIVERIES, outcome="skipped") == 0
    assert function.dead_letters() == []


def test_a_tick_that_a_crash_interrupts_is_one_dead_letter_and_can_be_redriven(server, recorder):
    function = recorder(on=server)
    function.hold()
    add_timer(function, "report")
    miss(server, 1)
    (call,) = function.await_calls(1)
    for _ in range(2):
        server.kill()
        function.release()
        server.start()
        await_last_run(server, "report", "Interrupted")
        (letter,) = function.await_dead_letters(1)
        assert (letter["id"], letter["reason"]) == (call.id, "Interrupted")
    assert runs(server, "report") == (LATEST, "Interrupted", LATEST + DAY)
    assert (function.dead_letters(queue="timer"), len(function.calls())) == ([letter], 1)

    server.cli("fn", "dlq", "redrive", "--id", call.id)
    _, again = function.await_calls(2, call.id)
    assert (again.target, tick(again)) == ("/report", LATEST)
    assert again.headers["x-fission-timer-name"] == "report"
