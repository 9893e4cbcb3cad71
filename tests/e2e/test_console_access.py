"""Who gets into the console, and what another site's page can do to it: nothing."""

import contextlib
import functools
import http.server
import json
import threading

import pytest
from playwright.sync_api import Route, expect

from tests.e2e.browsing import *  # noqa: F403
from tests.e2e.browsing import MARKUP, ONE_MACHINE, new_link
from tests.harness.clients import fetch, wait_until

pytestmark = ONE_MACHINE

SIGN_IN = "Sign in to Fissile"
ATTEMPT = "([url, options]) => fetch(url, options).then((answer) => answer.type, () => 'refused')"


@pytest.fixture
def neighbour(console, tmp_path):
    """A tab of the same browser on another port of the console's host, as a function's page is."""
    (tmp_path / "index.html").write_text("<!doctype html><title>Neighbour</title><body>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        with contextlib.closing(console.context.new_page()) as page:
            page.goto(f"http://127.0.0.1:{site.server_port}/")
            yield page
        site.shutdown()


def test_a_link_signs_in_once_and_leaves_no_secret_behind(visit, server):
    link = new_link(server)
    first, second = visit(server, signed_in=False), visit(server, signed_in=False)
    first.page.goto(link)
    first.expect_page("Functions")
    assert first.page.url == f"{first.origin}/console/#/"
    kept = first.context.storage_state()
    assert kept["cookies"] == [] and server.token not in link + json.dumps(kept)
    first.page.reload()
    first.expect_page("Functions")

    second.tolerate(401)
    second.page.goto(link)
    second.expect_page(SIGN_IN)
    expect(second.page.get_by_role("status")).to_contain_text("That link has been used")


def test_the_token_signs_in_where_the_user_was_going_and_signing_out_is_for_all_tabs(visit, server):
    console = visit(server, signed_in=False)
    console.page.goto(console.origin)
    console.expect_page(SIGN_IN)
    console.go("routes")
    console.tolerate(401)
    token = console.page.get_by_label("The install's token")
    token.fill("not the token")
    token.press("Enter")
    expect(console.page.get_by_role("alert")).to_have_text("That token is wrong.")
    token.fill(server.token)
    token.press("Enter")
    console.expect_page("Routes")
    assert server.token not in json.dumps(console.context.storage_state())

    other = console.context.new_page()
    other.goto(console.page.url)
    console.press("Sign out", other)
    console.page.bring_to_front()
    console.expect_page(SIGN_IN)
    assert console.page.evaluate("localStorage.length") == 0


def test_signing_out_revokes_a_copy_of_the_session(console):
    session = console.page.evaluate("localStorage['fissile.session']")
    headers = {"Authorization": f"Bearer {session}"}
    console.tolerate(401)
    console.press("Sign out")
    console.expect_page(SIGN_IN)
    wait_until(lambda: fetch(console.origin, "/v2/functions", headers=headers)[0] == 401, "a 401")
    expect(console.page.get_by_role("status")).to_have_count(0)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(Route.abort, "could not be reached"), (lambda call: call.fulfill(status=503), "503")],
    ids=["away", "failing"],
)
def test_a_session_that_could_not_be_revoked_is_forgotten_and_the_user_told(console, fault, cause):
    console.tolerate("ERR_FAILED", 503)
    console.page.route("**/console/session", lambda call: fault(call))
    console.press("Sign out")
    console.expect_page(SIGN_IN)
    for fragment in ("not revoked", cause, "--sign-out-all"):
        expect(console.page.get_by_role("status")).to_contain_text(fragment)
    assert console.page.evaluate("localStorage.length") == 0


def test_a_session_cannot_prolong_itself_and_one_that_is_refused_ends(console):
    session = console.page.evaluate("localStorage['fissile.session']")
    headers = {"Authorization": f"Bearer {session}"}
    assert fetch(console.origin, "/v2/functions", headers=headers)[0] == 200
    assert fetch(console.origin, "/v2/console/tickets", "POST", headers=headers)[0] == 401
    for proof in ("ticket", "token"):
        body = json.dumps({proof: session}).encode()
        assert fetch(console.origin, "/console/session", "POST", body)[0] == 401

    console.tolerate(401)
    console.page.evaluate("localStorage['fissile.session'] += '0'")
    expect(console.page.get_by_role("status").filter(has_text="session has ended")).to_be_visible()
    console.expect_page(SIGN_IN)


def test_another_origins_page_can_neither_read_nor_act(console, neighbour, server, name):
    server.add_environment(name, "--poolsize", "0")
    before = server.contents()
    collection = f"{console.origin}/v2/environments"
    spec = {"version": 3, "runtime": {"image": "python"}}
    planted = {"metadata": {"name": f"{name}-planted"}, "spec": spec}
    post = {"method": "POST", "body": json.dumps(planted)}

    def attempt(url, **options):
        return neighbour.evaluate(ATTEMPT, [url, {"credentials": "include", **options}])

    assert attempt(collection) == "refused"
    assert attempt(f"{collection}/{name}", method="DELETE") == "refused"
    # This one needs no leave of the server's, so it arrives.
    with neighbour.expect_response(collection) as sent:
        attempt(collection, mode="no-cors", **post)
    assert sent.value.status == 401
    assert neighbour.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    assert server.contents() == before
    server.create("environments", planted)


def test_another_origins_page_can_neither_frame_it_nor_hold_its_window(console, neighbour):
    address = f"{console.origin}/console/"
    frame = "(src) => document.body.append(Object.assign(document.createElement('iframe'), {src}))"
    with neighbour.expect_event("requestfailed", lambda request: request.url == address) as failed:
        neighbour.evaluate(frame, address)
    assert failed.value.failure == "net::ERR_BLOCKED_BY_RESPONSE"

    with console.context.expect_page() as opened:
        neighbour.evaluate("(url) => void (window.held = open(url))", address)
    expect(opened.value.get_by_role("heading", level=1)).to_have_text("Functions")
    assert opened.value.evaluate("opener") is None


def test_the_policy_refuses_markup_and_other_origins(console, neighbour):
    """What would hold even if a page had a flaw. It also shows that `faults` sees a breach."""
    write = "(text) => { try { document.body.innerHTML = text } catch ({name}) { return name } }"
    with console.page.expect_console_message(lambda said: "trusted-types" in said.text):
        assert console.page.evaluate(write, MARKUP) == "TypeError"
    with console.page.expect_console_message(lambda said: said.text == "connect-src"):
        assert console.page.evaluate(ATTEMPT, [neighbour.url, {"mode": "no-cors"}]) == "refused"
    assert all(directive in str(console.faults) for directive in ("trusted-types", "connect-src"))
    console.faults.clear()
