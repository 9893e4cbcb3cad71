"""The whole-path workloads: which answers pass, whose CPU counts, and how a case is judged."""

import subprocess
import sys

import pytest

from loadtest import procfs
from loadtest.calls.cases import CASES, DOWNLOAD
from loadtest.calls.outcome import Outcome, Result
from loadtest.generators import Tally
from loadtest.procfs import ENDED, ProcessTime, process_spent
from loadtest.report import Report
from loadtest.rounds import Sample, Series

PROXY, SERVER = 1, 2
# For each line that it reads, it runs a child that computes for 0.1 s and ends.
PARENT = """
import os, sys, time
for _ in sys.stdin:
    if not os.fork():
        while time.process_time() < 0.1:
            pass
        os._exit(0)
    os.wait()
    print(flush=True)
"""


@pytest.mark.parametrize(
    ("case", "body", "right"),
    [
        ("plain", b'{"caller": "Ada", "task": "greet"}\n', True),
        ("plain", b'{"task":"greet","caller":""}', False),
        ("plain", b"Hello, world!\n", False),
        ("post", b'{"task":"upload","caller":"Ada","received":2048}', True),
        ("post", b'{"task":"upload","caller":"Ada","received":0}', False),
        pytest.param("100k", DOWNLOAD, True, id="whole"),
        pytest.param("100k", DOWNLOAD[1:], False, id="short"),
    ],
)
def test_only_the_right_answer_passes(case, body, right):
    assert CASES[case].is_answered_by(body) == right


def test_a_process_that_starts_counts_in_full_and_one_that_ends_without_its_past():
    before = {1: ProcessTime(100, 10), 2: ProcessTime(900, 0)}
    after = {1: ProcessTime(150, 10 + 930), 3: ProcessTime(20, 0)}
    assert process_spent(before, after) == {1: 50, 3: 20, ENDED: 30}


def test_a_process_that_nobody_waited_for_does_not_lower_the_sum():
    before = {1: ProcessTime(100, 0), 2: ProcessTime(900, 0)}
    assert process_spent(before, {1: ProcessTime(150, 0)}) == {1: 50, ENDED: 0}


def test_a_child_that_starts_and_ends_between_two_readings_counts():
    command = [sys.executable, "-c", PARENT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        before = procfs.process_times(parent.pid)
        parent.stdin.write(b"\n")
        parent.stdin.flush()
        parent.stdout.readline()
        spent = process_spent(before, procfs.process_times(parent.pid))
    assert spent[parent.pid] > 0
    assert spent[ENDED] >= 80_000_000


def result(proxy_us, server_us, p50_us=100, errors=0, instances=None):
    tally = Tally(1000, 1, p50_us, p50_us, bad_statuses=errors, socket_errors=0)
    sample = Sample(tally, {PROXY: proxy_us * 10**6, SERVER: server_us * 10**6}, {}, 0)
    return Result(Series([sample]), [PROXY], instances)


def line(case, **defaults):
    results = {
        "defaults": result(**{"proxy_us": 5, "server_us": 5, "instances": 2, **defaults}),
        "--rpp 64": result(4, 4, p50_us=50, instances=1),
        "quick": result(10, 70, p50_us=60),
        "cheap": result(10, 30),
    }
    report = Report("")
    Outcome(case, results, limit=0.5).add_to(report)
    (only,) = report.summary
    return only


def test_a_line_has_both_settings_beside_the_cheapest_peer():
    expected = {
        "Peer": "cheap",
        "CPU ÷ peer": "0.250 / 0.200",
        "Router ÷ nginx": "0.500 / 0.400",
        "Instances": "2 / 1",
        "Met": "yes",
    }
    assert expected.items() <= line("plain").items()


@pytest.mark.parametrize(
    ("case", "defaults", "met"),
    [
        ("plain", {"server_us": 16}, "NO"),
        ("plain", {"proxy_us": 7}, "NO"),
        ("plain", {"errors": 1}, "NO"),
        ("post", {"proxy_us": 20, "server_us": 20}, "yes"),
        ("post", {"proxy_us": 20, "server_us": 21}, "NO"),
        ("one", {"server_us": 100, "p50_us": 60}, "yes"),
        ("one", {"p50_us": 61}, "NO"),
    ],
)
def test_each_case_is_held_to_its_own_target(case, defaults, met):
    assert line(case, **defaults)["Met"] == met
