"""A function in the console: writing, deploying, calling and watching it."""

import re

from playwright.sync_api import expect

from tests.e2e.browsing import *  # noqa: F403
from tests.e2e.browsing import MARKUP, ONE_MACHINE
from tests.e2e.building import COMMAND, PRELUDE, download, files_of, publish, text_of
from tests.e2e.traffic import Load
from tests.harness.clients import fetch

pytestmark = ONE_MACHINE

SPEAKER = """\
from flask import request

def main():
    print(request.get_data(as_text=True), flush=True)
    return "said"
"""
WORKER = """\
from flask import current_app, request

def main():
    print("Working on", request.args["job"])
    current_app.logger.warning("slow")
    return str(1 / int(request.args["job"]))
"""


def answering(text):
    return f"def main():\n    return {text!r}\n"


def deploy(console, source):
    # The page starts again if the server has written a status meanwhile.
    console.tolerate(409)
    console.field("Code").fill(source)
    console.press("Deploy")


def test_a_function_is_written_deployed_and_called(console, server, name):
    console.page.get_by_role("link", name="New function").click()
    expect(console.field("Code")).to_have_value(re.compile("Hello, world!"))
    console.field("Name").fill(name)
    console.field("Route (optional)").fill(f"/{name}")

    console.tolerate(422)
    before = server.contents()
    console.field("Code").fill("def main(:\n")
    console.press("Create function")
    expect(console.page.get_by_role("alert")).to_contain_text("SyntaxError")
    assert server.contents() == before

    console.field("Code").fill(answering("grüße"))
    console.press("Create function")
    console.expect_page(name)
    expect(console.field("Code")).to_have_value(answering("grüße"))
    console.press("Send")
    expect(console.response).to_contain_text(re.compile("Status 200.*grüße"))
    assert text_of(server, f"/{name}") == "grüße"


def test_a_broken_deploy_shows_its_error_and_the_old_code_serves_on(console, server, name):
    server.deploy(name, code=server.write("hello.py", answering("one")))
    console.go_to_function(name, "code")
    expect(console.field("Code")).to_have_value(answering("one"))

    console.tolerate(422)
    deploy(console, f"raise RuntimeError({MARKUP!r})\n")
    failure = console.card("Code").get_by_role("alert")
    expect(failure).to_contain_text("The code does not load. The last good revision goes on")
    console.expect_markup_as_text(failure)
    assert text_of(server, f"/{name}") == "one"

    deploy(console, answering("two"))
    expect(console.card("Code")).to_contain_text("Deployed.")
    assert text_of(server, f"/{name}") == "two"
    assert server.cli("fn", "get", "--name", name) == answering("two")


def test_a_source_is_built_again_with_its_log_shown(console, server, name):
    def script(answer, *steps):
        ending = f"deploy.mkdir(); (deploy / 'main.py').write_text({answering(answer)!r})"
        return "\n".join([PRELUDE, *steps, ending])

    source = server.zip({"build.py": script("one")})
    publish(server, name, "--env", "python", "--src", source, "--buildcmd", COMMAND)
    console.go_to_function(name, "code")
    expect(console.field("Code")).to_have_value(script("one"))
    deploy(console, script("two", "sys.exit('expected a semicolon')"))
    expect(console.card("Code").get_by_role("alert")).to_contain_text("does not build")
    expect(console.page.get_by_role("log")).to_contain_text("expected a semicolon")
    assert text_of(server, f"/{name}") == "one"

    deploy(console, script("two"))
    expect(console.card("Code")).to_contain_text("Deployed.")
    assert text_of(server, f"/{name}") == "two"
    stored = files_of(download(server, "getsrc", server.package_of(name)))
    assert stored == {"build.py": script("two").encode()}

    # A rollback brings back a source with its build, and the source is still what is edited.
    server.cli("fn", "rollback", "--name", name)
    console.page.reload()
    expect(console.field("Code")).to_have_value(script("one"))
    deploy(console, script("three"))
    expect(console.card("Code")).to_contain_text("Deployed.")
    assert text_of(server, f"/{name}") == "three"


def test_edits_outlast_a_change_of_page_and_replace_nothing_unasked(console, server, name):
    server.deploy(name, code=server.write("hello.py", answering("one")))
    console.go_to_function(name, "code")
    console.field("Code").fill(answering("mine"))
    console.page.get_by_role("link", name="Logs").click()
    expect(console.card("Logs")).to_be_visible()
    server.update(name, code=server.write("hello.py", answering("theirs")))
    console.page.go_back()
    expect(console.field("Code")).to_have_value(answering("mine"))

    console.press("Deploy")
    expect(console.dialog).to_contain_text("The code has changed since you opened it")
    console.confirm("Cancel")
    console.press("Discard edits")
    console.confirm("Discard")
    expect(console.field("Code")).to_have_value(answering("theirs"))
    assert text_of(server, f"/{name}") == "theirs"


def test_the_test_form_sends_what_is_typed_and_shows_the_answer_as_text(console, recorder):
    function = recorder()
    function.answer(418, body=MARKUP, headers={"Content-Type": "text/html", "X-Pot": "blue"})
    console.go_to_function(function.name, "code")
    console.field("Headers").fill("no colon")
    console.press("Send")
    expect(console.response).to_contain_text("Write each header as")

    console.page.get_by_role("combobox", name="Method").select_option("PUT")
    console.field("Path and query").fill("/a?b=c d")
    console.field("Headers").fill("X-Size: L\nX-Milk: oat")
    console.field("Body").fill("thé")
    console.press("Send")
    expect(console.response).to_contain_text("Status 418")
    console.expect_markup_as_text(console.response)
    console.response.get_by_text(re.compile(r"\d+ headers")).click()
    expect(console.response.get_by_text("x-pot: blue")).to_be_visible()
    (seen,) = function.calls()
    assert (seen.method, seen.target, seen.body) == ("PUT", "/a?b=c%20d", "thé".encode())
    assert (seen.headers["x-size"], seen.headers["x-milk"]) == ("L", "oat")

    function.hold()
    console.press("Send")
    function.await_calls(2)
    console.press("Stop")
    expect(console.response).to_contain_text("Stopped before the function answered")


def test_logs_come_live_and_markup_in_them_stays_text(console, server, name):
    def say(text):
        assert text_of(server, f"/{name}", method="POST", body=text.encode()) == "said"

    server.deploy(name, code=server.write("speaker.py", SPEAKER))
    say("said before")
    console.go_to_function(name, "logs")
    log = console.page.get_by_role("log")
    lines = log.locator(".text").filter(has_text="said")
    expect(lines).to_have_text(["said before"])
    say(f"said {MARKUP}")
    console.expect_markup_as_text(log)

    console.press("Pause")
    expect(console.card("Logs")).to_contain_text("Paused")
    say("\x1b[31msaid meanwhile\x1b[0m")
    console.press("Resume")
    expect(lines).to_have_text(["said before", f"said {MARKUP}", "said meanwhile"])

    console.page.get_by_role("searchbox", name="Filter").fill("meanwhile")
    expect(lines).to_have_text(["said meanwhile"])
    say("\n".join(f"meanwhile {number}" for number in range(1500)))
    expect(log.locator(".text").last).to_have_text("meanwhile 1499")
    assert log.locator(".text").count() == 1000


def test_records_are_whole_and_are_found_by_text_level_and_request(console, server, name):
    server.deploy(name, code=server.write("worker.py", WORKER))
    for job in range(2):
        headers = {"X-Fission-Request-Id": f"job-{job}"}
        fetch(server.url, f"/{name}?job={job}", headers=headers)
    console.go_to_function(name, "logs")
    page = console.page
    texts = page.get_by_role("log").locator(".text")
    traceback = re.compile(r"Traceback.*\n[^$]*\nZeroDivisionError")

    page.get_by_role("searchbox", name="Filter").fill("WORKING")
    expect(texts).to_have_text(["Working on 0", "Working on 1"])
    page.get_by_role("button", name="job-0").click()
    expect(page.get_by_role("searchbox", name="Request id")).to_have_value("job-0")
    expect(texts).to_have_text(["Working on 0", re.compile("slow"), traceback])
    expect(page.locator(".level")).to_have_text(["warn", "error"])

    page.get_by_role("searchbox", name="Request id").fill("")
    page.get_by_role("combobox", name="Level").select_option("Errors")
    expect(texts).to_have_text([traceback])


def test_traffic_shows_in_the_overview_the_charts_and_the_instances(console, server, name):
    above_zero = re.compile(r"^[\d.]*[1-9]")
    server.deploy(name)
    with Load(server.routers, name, clients=1, pause=0.05):
        expect(console.row(name).locator("[data-label='Rate/s']")).to_have_text(above_zero)
        expect(console.row(name)).to_contain_text("Available")
        console.row(name).get_by_role("link").click()
        console.expect_page(name)
        for title in ("Requests a second", "Latency", "Capacity"):
            chart = console.page.get_by_role("figure", name=title)
            expect(chart.get_by_role("definition").first).to_have_text(above_zero)
        for label, seconds in [("1 hour", 3600), ("1 day", 86400)]:
            with console.page.expect_response(re.compile(rf"history\?.*range={seconds}")):
                console.page.get_by_role("combobox", name="Time range").select_option(label)
            chart = console.page.get_by_role("figure", name="Latency")
            expect(chart).to_contain_text(f"{label} ago")
            expect(chart.get_by_role("definition").first).to_have_text(above_zero)
    instance = server.read(f"functions/{name}/pods")[0]
    expect(console.card("Instances")).to_contain_text(instance["name"])
    expect(console.card("Routes")).to_contain_text(f"/{name}")

    console.tolerate(404)
    server.cli("fn", "delete", "--name", name)
    expect(console.page.get_by_role("alert").first).to_contain_text("not found")
