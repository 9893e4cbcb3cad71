"""The commands for timers, and the schedules that cron expressions stand for."""

import json
import re
from datetime import datetime, timezone

import pytest

from tests.e2e.deliveries import await_condition
from tests.e2e.install import assert_refused, row, table

pytestmark = pytest.mark.one_machine("the commands do the same wherever the install runs")

NO_SERVER = {"FISSILE_URL": ""}
FRIDAY = "2027-01-01T10:20:30Z"
BERLIN = "CRON_TZ=Europe/Berlin"
SPRING, AUTUMN = "2027-03-27T12:00:00Z", "2027-10-30T12:00:00Z"

# An expression, where to start, and its next times in UTC, in 2027 unless they say otherwise.
SCHEDULES = [
    ("*/15 * * * *", FRIDAY, ["01-01 10:30:00", "01-01 10:45:00"]),
    ("*/15 * * * * *", FRIDAY, ["01-01 10:20:45", "01-01 10:21:00"]),
    ("5 4 * * *", FRIDAY, ["01-02 04:05:00", "01-03 04:05:00"]),
    ("5 4 * * * *", FRIDAY, ["01-01 11:04:05", "01-01 12:04:05"]),
    ("50/5 * * * *", FRIDAY, ["01-01 10:50:00", "01-01 10:55:00", "01-01 11:50:00"]),
    ("0 9-17/4,22 ? * ?", FRIDAY, ["01-01 13:00:00", "01-01 17:00:00", "01-01 22:00:00"]),
    ("0 0 * feb MON-tue", FRIDAY, ["02-01 00:00:00", "02-02 00:00:00", "02-08 00:00:00"]),
    ("0 0 * * 0", FRIDAY, ["01-03 00:00:00", "01-10 00:00:00"]),
    ("0 0 13 * FRI", FRIDAY, ["01-08 00:00:00", "01-13 00:00:00", "01-15 00:00:00"]),
    ("0 0 */1 * MON", FRIDAY, ["01-04 00:00:00", "01-11 00:00:00"]),
    ("0 0 13 * */1", FRIDAY, ["01-13 00:00:00", "02-13 00:00:00"]),
    ("0 0 * * 1/2", FRIDAY, ["01-04 00:00:00", "01-06 00:00:00", "01-08 00:00:00"]),
    ("0 0 31 * *", "2027-01-31T00:00:00Z", ["03-31 00:00:00", "05-31 00:00:00"]),
    ("0 0 29 2 *", FRIDAY, ["2028-02-29 00:00:00", "2032-02-29 00:00:00"]),
    ("@hourly", FRIDAY, ["01-01 11:00:00"]),
    ("@daily", FRIDAY, ["01-02 00:00:00"]),
    ("@midnight", FRIDAY, ["01-02 00:00:00"]),
    ("@weekly", FRIDAY, ["01-03 00:00:00"]),
    ("@monthly", FRIDAY, ["02-01 00:00:00"]),
    ("@yearly", FRIDAY, ["2028-01-01 00:00:00"]),
    ("@annually", FRIDAY, ["2028-01-01 00:00:00"]),
    ("@every 1h30m", FRIDAY, ["01-01 11:50:30", "01-01 13:20:30"]),
    ("TZ=Asia/Kolkata @daily", FRIDAY, ["01-01 18:30:00"]),
    (f"{BERLIN} 0 9 * * *", "2027-03-26T12:00:00Z", ["03-27 08:00:00", "03-28 07:00:00"]),
    # 02:30 is skipped in spring, and comes twice in autumn.
    (f"{BERLIN} 30 2 * * *", SPRING, ["03-28 01:00:00", "03-29 00:30:00"]),
    (f"{BERLIN} 30 2 * * *", AUTUMN, ["10-31 00:30:00", "11-01 01:30:00"]),
    (f"{BERLIN} 30 2 * * *", "2027-10-31T01:10:00Z", ["11-01 01:30:00"]),
    (f"{BERLIN} 30 * * * *", "2027-03-28T00:00:00Z", ["03-28 00:30:00", "03-28 01:30:00"]),
    (
        f"{BERLIN} 30 * * * *",
        "2027-10-31T00:00:00Z",
        ["10-31 00:30:00", "10-31 01:30:00", "10-31 02:30:00"],
    ),
]

BAD = [
    ("61 * * * *", "minute '61'"),
    ("61 * * * * *", "second '61'"),
    ("0 24 * * *", "hour '24'"),
    ("0 0 0 * *", "day of month '0'"),
    ("0 0 L * *", "day of month 'L'"),
    ("0 0 1 13 *", "month '13'"),
    ("0 0 * * MON#2", "day of week 'MON#2'"),
    ("*/0 * * * *", "minute '*/0'"),
    ("30-10 * * * *", "minute '30-10'"),
    ("* * * *", "fields"),
    ("0 0 0 1 1 * 2030", "fields"),
    ("0 0 30 2 *", "day of month"),
    ("@fortnightly", "@fortnightly"),
    ("@every soon", "soon"),
    ("CRON_TZ=Mars/Olympus @daily", "Mars/Olympus"),
]


def shown(server, cron, *flags):
    done = server.run("timer", "showschedule", "--cron", cron, *flags, **NO_SERVER)
    assert done.returncode == 0, done.stderr
    first, *rest = done.stdout.splitlines()
    assert first.startswith("Current Server Time: \t")
    times = []
    for number, line in enumerate(rest, 1):
        label, text = line.split("\t")
        assert label == f"Next {number} invocation: "
        times.append(datetime.fromisoformat(re.sub("Z$", "+00:00", text)))
    return times


@pytest.mark.parametrize(("cron", "start", "expected"), SCHEDULES)
def test_showschedule_gives_the_next_times(server, cron, start, expected):
    times = shown(server, cron, "--from", start, "--round", str(len(expected)))
    in_utc = [f"{time.astimezone(timezone.utc):%F %T}".removeprefix("2027-") for time in times]
    assert in_utc == expected


def test_showschedule_gives_one_time_from_now_by_default(server):
    before = datetime.now(timezone.utc)
    (time,) = shown(server, "@hourly")
    assert before < time
    assert (time - datetime.now(timezone.utc)).total_seconds() <= 3600


@pytest.mark.parametrize(("cron", "fault"), BAD)
def test_a_bad_expression_is_refused_with_the_field_at_fault(server, name, cron, fault):
    assert_refused(server.run("timer", "showschedule", "--cron", cron), fault)
    done = server.run("timer", "create", "--name", name, "--function", "f", "--cron", cron)
    assert_refused(done, "spec.cron", fault)
    assert server.api("GET", f"/v2/triggers/time/{name}")[0] == 404


def test_a_timer_is_created_listed_updated_and_deleted(server, name):
    path = f"triggers/time/{name}"
    output = server.cli("tt", "create", "--name", name, "--function", "f", "--cron", "@yearly")
    assert "Warning: function 'f' does not exist" in output
    assert f"trigger '{name}' created" in output
    spec = {"cron": "@yearly", "functionref": {"type": "name", "name": "f"}}
    spec |= {"method": "POST", "subpath": "/"}
    assert server.read(path)["spec"] == spec

    await_condition(server, path, "Scheduled", "True", "CronRegistered")
    await_condition(server, path, "Ready", "False", "FunctionNotFound")
    cells = {"NAME": name, "CRON": "@yearly", "FUNCTION_NAME": "f", "METHOD": "POST"}
    cells |= {"SUBPATH": "/", "READY": "False"}
    assert row(server.cli("timetrigger", "list"), name) == cells
    text = server.cli("timer", "get", "--name", name)
    assert "CronRegistered" in text
    assert re.search(r"^Last run:\s+never$", text, re.MULTILINE), text
    assert re.search(r"^Next run:\s+\d{4}-01-01T00:00:00Z", text, re.MULTILINE), text
    assert json.loads(server.cli("timer", "get", "--name", name, "-o", "json"))["spec"] == spec

    retries = ["--maxretries", "2", "--retry-backoff", "5s", "--retry-backoff-cap", "1m"]
    changes = ["--subpath", "/a", "--starting-deadline", "30s", *retries]
    output = server.cli("timer", "update", "--name", name, *changes)
    assert f"trigger '{name}' updated" in output
    assert_refused(server.run("timer", "update", "--name", name, "--cron", "61 * * * *"), "minute")
    stored = server.read(path)
    assert stored["spec"] == spec | {"subpath": "/a"}
    assert stored["metadata"]["annotations"] == {
        "fissile/max-retries": "2",
        "fissile/retry-backoff": "5s",
        "fissile/retry-backoff-cap": "1m",
        "fissile/starting-deadline": "30s",
    }

    assert server.cli("timer", "delete", "--name", name) == f"trigger '{name}' deleted\n"
    assert_refused(server.run("timer", "delete", "--name", name), name)
    server.cli("timer", "delete", "--name", name, "--ignorenotfound")


def test_the_timers_of_a_function_are_deleted_together(server, name):
    for suffix, function in (("a", name), ("b", name), ("c", "other")):
        flags = ["--name", f"{name}-{suffix}", "--function", function, "--cron", "@yearly"]
        server.cli("timer", "create", *flags)
    server.cli("timer", "delete", "--function", name)
    names = [cells["NAME"] for cells in table(server.cli("timer", "list"))]
    assert [each for each in names if each.startswith(name)] == [f"{name}-c"]
    assert_refused(server.run("timer", "delete", "--function", name), name)


@pytest.mark.parametrize(
    ("flags", "field"),
    [
        (["--method", "NOT A METHOD"], "method"),
        (["--subpath", "/a#b"], "spec.subpath"),
        (["--retry-backoff", "soon"], "retry-backoff"),
        (["--maxretries=-1"], "retries"),
        (["--starting-deadline", "soon"], "starting-deadline"),
    ],
)
def test_other_bad_settings_are_refused(server, name, flags, field):
    needed = ["--name", name, "--function", "f", "--cron", "@daily"]
    assert_refused(server.run("timer", "create", *needed, *flags), field)
