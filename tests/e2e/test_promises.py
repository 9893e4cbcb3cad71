"""The tests and workloads that the manual names as proof exist."""

import re

import pytest

from loadtest.workloads import WORKLOADS
from tests.harness.clients import ROOT

pytestmark = pytest.mark.one_machine("it needs no install")

PAGES = [ROOT / "docs/promises.md", ROOT / "docs/security.md"]
# `path::name`, where a class may come before the name. `::name` is in the file last named.
TEST = re.compile(r"`([\w/.-]+\.(?:py|rs))?(?:::\w+)*?::(\w+)`")
WORKLOAD_LIST = re.compile(r"\b[Ww]orkloads? ((?:`[\w-]+`(?:, | and )?)+)")


def cited_tests(text):
    path = ""
    for named, name in TEST.findall(text):
        yield (path := named or path), name


def is_a_test(path, name):
    if path.endswith(".rs"):
        definition = rf"#\[(tokio::)?test\b.*\n(\s*#\[.*\n)*\s*(async )?fn {name}\("
    else:
        definition = rf"\bdef (?=test_){name}\("
    return (ROOT / path).is_file() and re.search(definition, (ROOT / path).read_text())


def test_every_test_that_is_cited_exists():
    cited = [test for page in PAGES for test in cited_tests(page.read_text())]
    assert cited
    assert [f"{path}::{name}" for path, name in cited if not is_a_test(path, name)] == []


def test_every_workload_that_is_cited_exists():
    lists = [found for page in PAGES for found in WORKLOAD_LIST.findall(page.read_text())]
    cited = {name for found in lists for name in re.findall(r"`([\w-]+)`", found)}
    assert cited
    assert cited - WORKLOADS.keys() == set()


def test_every_promise_names_what_holds_it_or_says_that_nothing_does():
    tables = re.findall(r"\| Held by \|\n.*\n((?:\|.*\n)+)", PAGES[0].read_text())
    rows = [row for table in tables for row in table.splitlines() if not row.startswith("| **")]
    unproven = [row for row in rows if not (TEST.search(row) or WORKLOAD_LIST.search(row))]
    assert rows
    assert [row for row in unproven if "No test" not in row] == []
