"""The arithmetic behind the load test's verdicts."""

import math

import pytest

from loadtest import stats
from loadtest.client import Answer
from loadtest.procfs import cpu_spent
from loadtest.report import Report, show, table
from loadtest.workloads.continuity import count_stale
from loadtest.workloads.rollbacks import Round
from loadtest.workloads.scaling import goodput


@pytest.mark.parametrize(("percent", "expected"), [(0, 1), (50, 20), (99, 40), (100, 40)])
def test_a_percentile_is_a_value_that_was_seen(percent: int, expected: int) -> None:
    assert stats.percentile(range(40, 0, -1), percent) == expected


def test_a_ratio_is_taken_within_each_round() -> None:
    # The ratio of the two medians would be 2.
    assert stats.paired_ratio([1, 20, 30], [2, 40, 10]) == 0.5


def test_a_difference_is_taken_within_each_round() -> None:
    assert stats.paired_difference([1, 20, 30], [2, 21, 10]) == -1


def test_the_better_rival_is_chosen_once_for_all_rounds() -> None:
    rivals = {"steady": [10, 10, 10], "lucky once": [1, 20, 20]}
    assert stats.against_best([9, 9, 9], rivals) == ("steady", 0.9)


def test_what_was_not_measured_meets_no_target() -> None:
    report = Report("")
    report.at_most("p50", stats.percentile([], 50), 1)
    report.at_most("ratio", stats.paired_ratio([1, 1, 1], [0, 2, 2]), 1)
    assert [target.met for target in report.targets] == [False, False]


def test_cpu_counts_new_threads_and_is_not_lowered_by_ended_ones() -> None:
    assert cpu_spent({1: 100, 2: 900}, {1: 150, 3: 20}) == {1: 50, 3: 20}


def test_a_rollback_is_live_once_no_answer_of_the_other_code_follows() -> None:
    calls = [(b"1", 0, 1), (b"2", 1, 2), (b"2", 3, 4), (b"1", 4, 5), (b"1", 5, 6)]
    rollback = Round(0, 2.5, b"1", [Answer(200, *call) for call in calls])
    assert (rollback.live_ms, rollback.stale) == (5000, 1)


def test_goodput_counts_successes_that_end_in_the_window() -> None:
    ends = [(200, 0.5), (200, 1.5), (429, 2), (200, 3.5)]
    assert goodput([Answer(status, b"", 0, end) for status, end in ends], 1, 3) == 0.5


@pytest.mark.parametrize(
    ("version", "started", "stale"), [(b"0", 9, 0), (b"1", 9, 0), (b"0", 11, 1), (b"1", 21, 1)]
)
def test_code_is_stale_once_its_update_has_returned(
    version: bytes, started: int, stale: int
) -> None:
    assert count_stale([Answer(200, version, started, 30)], returns=[10, 20]) == stale


def test_figures_have_three_digits_and_counts_all_of_theirs() -> None:
    cells = [0.8214, 4.716, 33.26, 1248.4, 7, math.nan]
    assert [show(cell) for cell in cells] == ["0.821", "4.72", "33.3", "1,248", "7", "-"]


def test_a_table_has_the_columns_of_all_its_rows() -> None:
    assert table([{"a": 1}, {"b": "x"}]) == "| a | b |\n| --- | --- |\n| 1 |  |\n|  | x |"
