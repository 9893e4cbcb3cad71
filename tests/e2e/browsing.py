"""The console in headless Chromium, watched for whatever no page of it may do."""

import contextlib
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

__all__ = ["browser", "console", "visit"]

ONE_MACHINE = pytest.mark.one_machine("the console's pages are the same wherever control runs")
PATIENCE_MS = 60_000
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
MARKUP = "<img id=planted src=x onerror=alert(1)><script>alert(2)</script><b>&amp;</b>"
REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) => console.error(event.violatedDirective));
"""


@pytest.fixture(scope="module")
def browser():
    """One for each module, since Playwright holds the thread's event loop while it runs."""
    program = shutil.which("chromium")
    assert program, "the console's tests need chromium, which `scripts/setup test` installs"
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=program)) as launched,
    ):
        yield launched


@pytest.fixture
def visit(request, browser):
    """Opens an install's console in a new profile, and fails the test if that misbehaves."""
    # So the pages close before the function of that name is deleted under them.
    if "name" in request.fixturenames:
        request.getfixturevalue("name")
    opened = []

    def open_console(install, device=DESKTOP, signed_in=True, **options):
        opened.append(Console(browser.new_context(**device, **options), install))
        if signed_in:
            opened[-1].sign_in()
        return opened[-1]

    yield open_console
    for each in opened:
        each.context.close()
    faults = [fault for each in opened for fault in each.faults]
    assert not faults, faults


@pytest.fixture
def console(visit, server):
    return visit(server)


def new_link(install):
    return install.cli("console", "--no-open").strip()


class Console:
    """A tab. `faults` has its errors, its breaches of policy and its requests to other origins."""

    def __init__(self, context, install):
        context.set_default_timeout(PATIENCE_MS)
        self.context, self.install, self.origin = context, install, install.addresses["control"]
        self.faults, self._tolerated = [], []
        self.page = page = context.new_page()
        page.add_init_script(REPORT_VIOLATIONS)
        page.on("console", self._note_message)
        page.on("request", self._note_request)
        page.on("pageerror", lambda error: self.faults.append(f"uncaught: {error.stack}"))
        page.on("dialog", self._note_dialog)

    def tolerate(self, *failures):
        """Chromium logs each failed request. These statuses or `ERR_` codes are expected."""
        self._tolerated += map(str, failures)

    def _note_message(self, message):
        failed = re.match(r"Failed to load resource: .*?(\d{3}|ERR_\w+)", message.text)
        if message.type == "error" and not (failed and failed[1] in self._tolerated):
            self.faults.append(f"logged: {message.text} ({message.location['url']})")

    def _note_request(self, request):
        if not request.url.startswith(f"{self.origin}/"):
            self.faults.append(f"requested: {request.url}")

    def _note_dialog(self, dialog):
        self.faults.append(f"opened: {dialog.type} {dialog.message}")
        dialog.dismiss()

    def sign_in(self):
        self.page.goto(new_link(self.install))
        self.expect_page("Functions")

    def go(self, path):
        self.page.goto(f"{self.origin}/console/#/{path}")

    def go_to_function(self, name, tab=""):
        self.go(f"functions/default/{name}/{tab}")
        self.expect_page(name)

    def expect_page(self, title):
        expect(self.page.get_by_role("heading", level=1)).to_have_text(title)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def field(self, label):
        return self.page.get_by_role("textbox", name=label, exact=True)

    def row(self, text):
        return self.page.get_by_role("row").filter(has_text=text)

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    @property
    def response(self):
        """What the test form shows."""
        return self.page.get_by_role("group", name="Response")

    def button(self, label, within=None):
        return (within or self.page).get_by_role("button", name=label, exact=True)

    def press(self, label, within=None):
        self.button(label, within).click()

    def confirm(self, verb):
        self.press(verb, self.dialog)
        expect(self.dialog).to_have_count(0)

    def tab_to(self, target):
        """Presses Tab until it has the focus."""
        expect(target).to_be_visible()
        for _ in range(60):
            if target.evaluate("(element) => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab does not reach {target}")

    def expect_markup_as_text(self, place):
        expect(place).to_contain_text(MARKUP)
        assert self.page.locator("#planted, body script").count() == 0
