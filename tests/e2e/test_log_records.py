"""What the runtimes know of a line, from `print` to the API: its request id, level and record."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from tests.e2e.building import publish
from tests.harness.clients import fetch, wait_until

AT_ONCE = 6
JSON_LINE = '{"level":"error", "message": "é"}'

# Each prints `say`, warns of `warn`, or fails. With `meet`, calls print before and after all
# of them have begun.
PYTHON = """\
import threading
from flask import current_app, request

barrier = threading.Barrier(AT_ONCE)

def main():
    if name := request.args.get("meet"):
        print("before", name)
        barrier.wait(60)
        print("after", name)
    elif text := request.args.get("say"):
        print(text)
    elif text := request.args.get("warn"):
        current_app.logger.warning(text)
    else:
        raise ValueError("on purpose")
    return "done"
"""
NODEJS = """\
const waiting = [];

module.exports = async ({ request: { query } }) => {
  if (query.meet) {
    console.log("before", query.meet);
    await new Promise((resolve) => {
      if (waiting.push(resolve) === AT_ONCE) waiting.splice(0).forEach((go) => go());
    });
    console.log("after", query.meet);
  } else if (query.say) console.log(query.say);
  else if (query.warn) console.warn(query.warn);
  else throw new Error("on purpose");
  return { status: 200, body: "done" };
};
"""
PHP = """<?php
function handler($context) {
    if ($name = $_GET['meet'] ?? '') {
        error_log("before $name");
        touch(sys_get_temp_dir() . "/met-$name");
        while (count(glob(sys_get_temp_dir() . '/met-*')) < AT_ONCE) { usleep(5000); }
        fwrite(STDERR, "after $name\\n");
    } elseif (isset($_GET['say'])) { error_log($_GET['say']); }
    elseif (isset($_GET['warn'])) { $context['logger']->warning($_GET['warn']); }
    else { throw new Exception('on purpose'); }
    return 'done';
}
"""
GO = """\
package main

import "net/http"

func Handler(http.ResponseWriter, *http.Request) { panic("on purpose") }
"""
FUNCTIONS = {"python": ("py", PYTHON), "nodejs": ("js", NODEJS), "php": ("php", PHP)}


class Function:
    def __init__(self, server, image, extension, code):
        self._server, self.name = server, f"printer-{image}"
        if image != "python":
            server.add_environment(image, "--poolsize", "1", image=image)
        file = server.write(f"printer.{extension}", code.replace("AT_ONCE", str(AT_ONCE)))
        scale = ["--concurrency", "1", "--requestsperpod", str(AT_ONCE)]
        publish(server, self.name, "--env", image, "--code", file, *scale)

    def call(self, **query):
        """The id that the router has given the call."""
        _, headers, _ = fetch(self._server.url, f"/{self.name}?{urlencode(query)}")
        return headers["X-Fission-Request-Id"]

    def records(self, request_id, count=1):
        def found():
            records = self._server.read(f"functions/{self.name}/logs?requestId={request_id}")
            return len(records) >= count and records

        return wait_until(found, f"{count} records of {request_id}")

    def expect_traceback(self):
        (record,) = self.records(self.call())
        assert record["level"] == "error"
        assert "on purpose" in record["text"] and record["text"].count("\n") >= 2
        assert "[fissile" not in record["text"]


@pytest.fixture(scope="module", params=FUNCTIONS)
def function(server, request):
    return Function(server, request.param, *FUNCTIONS[request.param])


def test_calls_at_once_each_have_their_own_lines(function):
    with ThreadPoolExecutor(AT_ONCE) as pool:
        ids = list(pool.map(lambda number: function.call(meet=f"n{number}"), range(AT_ONCE)))
    for number, request_id in enumerate(ids):
        texts = [record["text"] for record in function.records(request_id, 2)]
        assert texts == [f"before n{number}", f"after n{number}"]


def test_an_exception_is_one_record_of_its_call(function):
    function.expect_traceback()


def test_a_json_line_is_unchanged_and_gives_its_own_level(function):
    (record,) = function.records(function.call(say=JSON_LINE))
    assert (record["text"], record["level"]) == (JSON_LINE, json.loads(JSON_LINE)["level"])


def test_a_logger_gives_the_level_and_a_plain_line_has_none(function):
    (plain,) = function.records(function.call(say="plain"))
    assert (plain["text"], plain.get("level")) == ("plain", None)
    (warning,) = function.records(function.call(warn="ERROR ahead\nin two lines"))
    assert warning["level"] == "warn"
    assert warning["text"].rstrip().endswith("ERROR ahead\nin two lines")


@pytest.mark.slow
def test_a_go_panic_is_one_record_of_its_call(server):
    Function(server, "go", "go", GO).expect_traceback()
