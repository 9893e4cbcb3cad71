"""Every page of the console: empty and full, on a phone, light and dark, and by keyboard."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import *  # noqa: F403
from tests.e2e.browsing import DESKTOP, MARKUP, ONE_MACHINE, PHONE
from tests.e2e.building import FAIL, await_build, source, submit, text_of
from tests.e2e.canaries import Canary, add_functions
from tests.e2e.deliveries import ASYNC, accepted, dead_letters, internal
from tests.e2e.fixtures import running
from tests.harness.clients import wait_until

pytestmark = ONE_MACHINE

LONG = "a" * 63
WIDE = f"{MARKUP} {'w' * 300}"
# Each page, and a text that it has once it has loaded.
PAGES = {
    "functions": LONG,
    "functions/new": "Create function",
    f"functions/default/{LONG}": f"/{LONG}",
    f"functions/default/{LONG}/code": WIDE,
    f"functions/default/{LONG}/logs": WIDE,
    "routes": "Edit weights",
    "canaries": "Abort",
    "builds": LONG,
    f"builds/default/{LONG}": WIDE,
    "triggers": "@hourly",
    "dead-letters": "Redrive all",
    "nowhere": "There is no such page",
}
EMPTY_PAGES = {
    "functions": "fissile fn create",
    "functions/new": "fissile env create",
    "routes": "fissile route create",
    "canaries": "hello.py --canary",
    "builds": "fissile fn create",
    "triggers": "fissile timer create",
    "dead-letters": "fissile fn dlq list",
}
BRIGHTNESS = r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)"


@pytest.fixture(scope="module")
def server(release, tmp_path_factory):
    """Has something on every page, with the longest names and lines that are hard to wrap."""
    with running(release, tmp_path_factory.mktemp("server")) as install:
        add_functions(install)
        code = f"print({WIDE!r}, flush=True)\ndef main():\n    return 'no', 400\n"
        install.deploy(LONG, code=install.write("wide.py", code))
        install.cli("timer", "create", "--name", LONG, "--function", LONG, "--cron", "@hourly")
        Canary(install, "b" * 63, new=LONG).create(interval="1h")
        accepted(internal(install, f"/fission-function/{LONG}", "POST", b"", ASYNC))
        submit(install, LONG, source(install, f"say({WIDE!r})", FAIL))
        await_build(install, LONG, "failed")
        wait_until(lambda: dead_letters(install)["messages"], "a dead letter")
        yield install


def tour(console, pages):
    width = console.page.viewport_size["width"]
    for path, text in pages.items():
        console.go(path)
        expect(console.page.get_by_role("main")).to_contain_text(text)
        expect(console.page.get_by_text("Loading…")).to_have_count(0)
        assert console.page.evaluate("document.documentElement.scrollWidth") <= width, path
        assert console.page.locator("#planted").count() == 0, path


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_every_page_loads_cleanly_and_none_scrolls_sideways(visit, server, device):
    tour(visit(server, device), PAGES)


def test_an_empty_page_gives_a_command_and_a_lost_server_is_told_of(visit, start):
    install = start(python=False)
    console = visit(install, PHONE)
    tour(console, EMPTY_PAGES)
    console.tolerate("ERR_INTERNET_DISCONNECTED")
    banner = console.page.get_by_text("The server does not answer.")
    console.context.set_offline(True)
    console.go("routes")
    expect(banner).to_be_visible()
    console.context.set_offline(False)
    expect(console.page.get_by_text("No routes yet")).to_be_visible()
    expect(banner).to_have_count(0)


def test_a_namespace_narrows_the_lists_and_is_never_markup_or_shell(console):
    expect(console.row(LONG)).to_be_visible()
    console.go("functions?namespace=shop")
    expect(console.page.get_by_role("main")).to_contain_text("--url /hello --namespace shop")
    picker = console.page.get_by_role("combobox", name="Namespace")
    picker.select_option("default")
    console.page.get_by_role("searchbox").fill("old")
    expect(console.page.locator("tbody").get_by_role("link")).to_have_text(["old"])

    console.tolerate(400)
    console.go(f"routes?{urlencode({'namespace': MARKUP})}")
    console.expect_markup_as_text(picker)
    expect(console.page.get_by_text("Loading…")).to_have_count(0)
    expect(console.page.locator(".command").filter(has_text="<")).to_have_count(0)


def test_the_theme_is_the_systems_until_it_is_switched(visit, server):
    console = visit(server, color_scheme="dark")
    assert console.page.evaluate(BRIGHTNESS) < 50
    console.press("Switch theme")
    console.page.reload()
    console.expect_page("Functions")
    assert console.page.evaluate(BRIGHTNESS) > 200


def test_a_function_is_found_edited_deployed_and_called_by_keyboard(console, server, name):
    server.deploy(name, code=server.write("hello.py", "def main():\n    return 'one'\n"))
    page, keys = console.page, console.page.keyboard
    link = page.get_by_role("link", name=name)
    console.tab_to(link)
    assert link.evaluate("(link) => getComputedStyle(link).outlineStyle") == "solid"
    # The focus outlasts the list's updates.
    server.cli("fn", "create", "--name", f"{name}-2", "--env", "python", "--code", server.probe())
    expect(console.row(f"{name}-2")).to_be_visible()
    keys.press("Enter")
    console.expect_page(name)

    chart = page.get_by_role("figure", name="Latency")
    console.tab_to(chart)
    keys.press("ArrowLeft")
    expect(chart).to_contain_text(re.compile(r"\d\d:\d\d:\d\d"))
    console.tab_to(page.get_by_role("link", name="Code and test"))
    keys.press("Enter")
    console.tab_to(console.field("Code"))
    keys.press("ControlOrMeta+a")
    keys.type("def main():\n")
    keys.press("Tab")
    keys.type("return 'typed'")
    console.tolerate(409)
    keys.press("Control+Enter")
    expect(console.card("Code")).to_contain_text("Deployed.")
    assert text_of(server, f"/{name}") == "typed"
    keys.press("Escape")
    console.tab_to(console.button("Send"))
    keys.press("Enter")
    expect(console.response).to_contain_text("typed")

    console.tab_to(page.get_by_role("link", name="Canaries"))
    keys.press("Enter")
    console.tab_to(console.button("Abort"))
    keys.press("Enter")
    expect(console.button("Cancel")).to_be_focused()
    keys.press("Escape")
    expect(console.button("Abort")).to_be_focused()
