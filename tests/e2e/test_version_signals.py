"""Logs and metrics tell a function's versions apart."""

import pytest

from tests.e2e.collector import collecting
from tests.e2e.install import table
from tests.e2e.logs import await_line, entries, following, log
from tests.e2e.prometheus import Scrape
from tests.e2e.traffic import call
from tests.e2e.versions import Versioned
from tests.harness.clients import wait_until

CALLS = "fission_function_calls_total"


def test_a_functions_log_and_metrics_have_its_versions_by_name(server, name):
    function = Versioned(server, name).with_versions(2).with_alias(1)
    v1, v2 = map(function.version, (1, 2))
    call(server, name, say="live")
    call(server, function.alias, say="first")
    function.call_inside(v2, "?say=second")
    records = [await_line(server, name, text) for text in ("live", "first", "second")]
    assert [record.get("version") for record in records] == [None, v1, v2]
    assert sorted(log(server, name)) == ["first", "live", "second"]
    assert log(server, name, "--version", "2") == ["second"]
    assert log(server, name, "--alias", function.alias) == ["first"]
    assert log(server, f"{name}:{function.alias}") == ["first"]
    assert f"@{v1}" in log(server, name, "-d", "--version", "v1")[0]
    assert {it["text"] for it in entries(server, name, version=f"{v1},{v2}")} == {"first", "second"}
    with following(server, name, version=v2) as lines:
        assert next(lines)["text"] == "second"
        call(server, function.alias, say="not this")
        function.call_inside(v2, "?say=this")
        assert next(lines)["text"] == "this"

    scrape = Scrape(server.scrape())
    counts = [scrape.total(CALLS, function_name=name, function_version=it) for it in ("", v1, v2)]
    assert counts == [1, 2, 2]
    names = {labels.get("function_name", "") for _, labels, _ in scrape.samples}
    assert {it for it in names if name in it} == {name}
    Scrape(server.routers[0].scrape()).assert_valid()

    def listed():
        return [
            (it["NAME"], it["INSTANCES"]) for it in table(server.cli("top")) if name in it["NAME"]
        ]

    wait_until(lambda: listed() == [(name, "3")], "one row for all versions")


@pytest.mark.slow
@pytest.mark.one_machine("tests/cluster/test_monitoring.py scrapes the components")
def test_a_scrape_has_the_newest_twenty_versions_and_those_in_use(server, name):
    function = Versioned(server, name, "--idletimeout", "1")
    for number in range(1, 25):
        server.edit(f"functions/{name}", functionTimeout=100 + number)
        assert function.code_of(function.publish()) == "v1"
    function.with_alias(2)
    server.await_instances(name, 0)

    def scraped():
        series = Scrape(server.scrape()).series(CALLS, function_name=name)
        return {labels["function_version"] for labels, _ in series} - {""}

    expected = set(map(function.version, [2, *range(5, 25)]))
    wait_until(lambda: scraped() == expected, "the labels of 21 versions")
    function.cli("gc-versions", "--keep", "1")
    wait_until(lambda: scraped() == set(map(function.version, [2, 24])), "the others to go")


@pytest.mark.slow
@pytest.mark.one_machine("a cluster's logger sends them")
def test_a_forwarded_record_has_its_version(start):
    with collecting() as collector:
        function = Versioned(start("--otlp-logs-url", collector.url), "shop").with_versions(1)
        function.call_inside("shop-v1", "?say=hello")
        (record,) = wait_until(lambda: collector.records, "the record")
    attributes = record["attributes"]
    assert (attributes["service.name"], attributes["service.version"]) == ("shop", "shop-v1")


@pytest.mark.slow
@pytest.mark.one_machine("without a logger, a cluster's logs go with their pods")
def test_a_version_that_has_been_collected_keeps_its_log(server, name):
    function = Versioned(server, name).with_versions(2)
    function.call_inside(function.version(1), "?say=last+words")
    await_line(server, name, "last words")
    function.cli("gc-versions", "--keep", "1")
    assert log(server, name, "--version", "1") == ["last words"]
