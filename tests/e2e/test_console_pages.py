"""The console's routes, canaries, builds, triggers and dead letters."""

import re

import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import *  # noqa: F403
from tests.e2e.browsing import MARKUP, ONE_MACHINE
from tests.e2e.building import FAIL, source, submit, wait_at
from tests.e2e.canaries import Canary, add_functions
from tests.e2e.fixtures import running

pytestmark = ONE_MACHINE


@pytest.fixture(scope="module")
def server(release, tmp_path_factory):
    with running(release, tmp_path_factory.mktemp("server")) as install:
        add_functions(install)
        yield install


def steps(card):
    return card.get_by_role("list", name="Steps").locator("li:has(time) b")


def test_a_canary_is_watched_step_by_step_and_aborted(console, server, name):
    console.go("canaries")
    canary = Canary(server, name).create("--min-requests", "3", step=30, interval="1ms")
    card = console.card(name)
    expect(steps(card)).to_have_text(["30%"])
    expect(card).to_contain_text("Running")
    canary.call_new(3)
    expect(steps(card)).to_have_text(["30%", "60%"])
    expect(card).to_contain_text("0 of 3 calls failed")
    expect(card).to_contain_text(re.compile("60%new.*40%old"))

    console.press("Abort", card)
    console.confirm("Cancel")
    assert canary.weight() == 60
    console.press("Abort", card)
    console.confirm("Abort the canary")
    expect(steps(card)).to_have_text(["30%", "60%", "0%"])
    expect(card.locator("header")).to_contain_text("Aborted")
    expect(console.button("Abort", card)).to_have_count(0)
    canary.await_only("old")


def test_a_functions_own_canary_has_no_route_and_is_aborted(console, server, name):
    server.deploy(name)
    server.update(name, "--canary", "--no-wait", code=server.probe("v2"))
    console.go("canaries")
    card = console.card(f"{name}-canary")
    expect(card).to_contain_text(re.compile(f"20%{name}:{name}-v180%{name}Function{name}Namesp"))
    console.press("Abort", card)
    console.confirm("Abort the canary")
    expect(card.locator("header")).to_contain_text("Aborted")
    card.get_by_role("link", name=f"{name}-v1").click()
    console.expect_page(name)


def test_an_alias_and_its_versions_are_shown_wherever_they_are_used(console, server, name):
    for number in (1, 2):
        code = server.write(
            "main.py", f"def main():\n    print('said')\n    return '{number}', 400"
        )
        (server.deploy if number == 1 else server.update)(name, code=code)
        server.cli("fn", "publish", "--name", name)
    alias, first, second = f"{name}:{name}-prod", f"{name}-v1", f"{name}-v2"
    server.cli("alias", "create", "--name", f"{name}-prod", "--function", name, "--version", first)
    server.cli("route", "update", "--name", name, "--function", alias)
    server.cli("fn", "test", "--name", alias, "--async")

    console.go("dead-letters")
    console.row(name).get_by_role("link", name=f"{name}:{first}").click()
    console.expect_page(name)
    expect(console.card("Routes")).to_contain_text(alias)
    expect(console.card("Instances")).to_contain_text(first)
    console.go_to_function(name, "logs")
    expect(console.page.get_by_role("log")).to_contain_text(re.compile("v1 .*said"))
    server.cli("fn", "dlq", "purge")

    versions = ["--oldfn", first, "--newfn", second]
    server.cli("canary", "create", "--name", name, "--httptrigger", name, *versions)
    console.go("canaries")
    expect(console.card(name)).to_contain_text(f"20%{name}:{second}80%{name}:{first}")
    expect(console.card(name)).to_contain_text(f"Alias{name}-prod")


def test_weights_that_name_a_version_are_saved_with_it(console, server, name):
    server.cli("fn", "publish", "--name", "old")
    Canary(server, name, new="old:old-v1", weight=25)
    console.go("routes")
    console.press("Edit weights", console.row(name))
    console.dialog.get_by_label("old:old-v1").fill("75")
    console.confirm("Save")
    expect(console.row(name)).to_contain_text("old50%old:old-v150%")


def test_a_route_shows_its_weights_and_they_can_be_changed(console, server, name):
    route = Canary(server, name, weight=25)
    console.go("routes")
    expect(console.row(name)).to_contain_text(re.compile("new25%old75%.*Ready"))
    console.press("Edit weights", console.row(name))
    for function in ("new", "old"):
        console.dialog.get_by_label(function).fill("0")
    console.tolerate(422)
    console.press("Save")
    expect(console.dialog.get_by_role("alert")).to_contain_text("a weight above 0")
    assert route.weight() == 25
    console.dialog.get_by_label("new").fill("100")
    console.confirm("Save")
    expect(console.row(name)).to_contain_text("new100%old0%")
    route.await_only("new")


def test_a_builds_log_is_followed_to_its_failure_and_it_is_built_again(console, server, name, gate):
    submit(server, name, source(server, f"say({MARKUP!r})", wait_at(gate), FAIL))
    console.go("builds")
    expect(console.row(name)).to_contain_text("Running")
    console.row(name).get_by_role("link").click()
    log = console.page.get_by_role("log")
    console.expect_markup_as_text(log)
    gate.open()
    expect(log).to_contain_text("expected a semicolon")
    expect(console.card("Package")).to_contain_text("Failed")
    expect(console.page.get_by_role("alert")).to_contain_text("The build failed.")

    console.press("Rebuild")
    console.confirm("Rebuild")
    gate.await_inside(2)


def test_triggers_show_whether_they_work(console, server, recorder):
    function = recorder()
    flags = ["--name", function.name, "--function", function.name, "--cron", "@every 1s"]
    server.cli("timer", "create", *flags)
    console.go("triggers")
    timer = console.card("Timers").get_by_role("row").filter(has_text=function.name)
    expect(timer).to_contain_text(re.compile("@every 1s.*Ready"))
    server.api("DELETE", f"/v2/functions/{function.name}")
    expect(timer).to_contain_text("FunctionNotFound")


def test_a_dead_letter_is_read_redriven_and_purged(console, recorder):
    function = recorder()
    function.answer(400, body=MARKUP)
    id = function.submit("/order", MARKUP.encode(), {"X-Note": MARKUP})
    function.await_dead_letters(1)
    function.submit()
    function.await_dead_letters(2)
    console.go("dead-letters")
    rows = console.row(function.name)
    expect(rows).to_have_count(2)
    console.press("Show", rows.first)
    expect(console.dialog).to_contain_text(id)
    expect(console.dialog).to_contain_text(f"X-Note: {MARKUP}")
    console.expect_markup_as_text(console.dialog.get_by_role("definition").last)
    console.confirm("Close")

    function.answer(200)
    console.press("Redrive", rows.first)
    console.confirm("Redrive")
    assert function.await_calls(3)[-1].body == MARKUP.encode()
    expect(rows).to_have_count(1)
    console.press("Purge all")
    console.confirm("Purge")
    expect(console.page.get_by_role("heading", name="No dead letters")).to_be_visible()
    assert (function.dead_letters(), len(function.calls())) == ([], 3)
