"""The access log: one line of JSON a request, for which no request waits."""

import json
import os
import re
import time
from datetime import datetime

import pytest

from tests.harness.servers import wait_until
from tests.protocol.site import PROTOCOLS
from tests.protocol.tools import tool
from tests.protocol.wire import CHUNKED, HOST, PATIENCE, chunk, chunks, request, response

DROPPED = "fissile_access_log_dropped_total"
BUFFERED_LINES = 16_384
TRACE = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("access") / "access.log"


@pytest.fixture(scope="module")
def logged(launch, log):
    return launch("--access-log", str(log), "--trusted-proxy", "127.0.0.2")


def lines(file):
    whole = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    return [json.loads(line.decode()) for line in whole]


def line_of(file, answer):
    id = answer.header("X-Fission-Request-Id")

    def written():
        return [line for line in lines(file) if line.get("requestId") == id]

    (line,) = wait_until(written, f"the line of {id}", PATIENCE)
    return line


def ask(site, sent, protocol="http1", **where):
    with site.origin.serving():
        return site.connect(protocol, **where).ask(sent)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_line_says_who_asked_for_what_and_holds_no_secret(logged, log, protocol):
    secret = ["Authorization: Bearer s3cret", "Cookie: a=s3cret"]
    headers = ["User-Agent: tester/1", f"traceparent: 00-{TRACE}-b7ad6b7169203331-01", *secret]
    began = time.time()
    answer = ask(logged, request("PUT /origin/a?key=s3cret", *headers, body=b"s3cret"), protocol)
    line = line_of(log, answer)
    written = datetime.fromisoformat(re.sub(r"\.\d+", "", line.pop("time")).replace("Z", "+00:00"))
    assert int(began) - 1 <= written.timestamp() <= time.time()
    assert 0 <= line.pop("waitMs") <= line.pop("headMs") <= line.pop("totalMs")
    assert line == {
        "client": "127.0.0.1",
        "method": "PUT",
        "host": HOST,
        "path": "/origin/a",
        "status": 200,
        "requestId": answer.header("X-Fission-Request-Id"),
        "traceId": TRACE,
        "userAgent": "tester/1",
        "route": "/origin",
        "namespace": "default",
        "function": "origin",
    }


def test_only_a_trusted_proxy_names_the_client(logged, log):
    sent = request("GET /origin", "X-Forwarded-For: 192.0.2.7")
    answers = [ask(logged, sent, source=source) for source in ("127.0.0.1", "127.0.0.2")]
    assert [line_of(log, answer)["client"] for answer in answers] == ["127.0.0.1", "192.0.2.7"]


def test_a_line_is_written_when_the_body_ends(logged, log):
    client = logged.connect()
    client.send(request("GET /origin/slow"))
    call = logged.origin.take()
    call.wire.send(response("200 OK", CHUNKED) + chunk(b"a"))
    answer, headed = client.read_head(), time.monotonic()
    line_of(log, ask(logged, request("GET /origin")))
    assert "/origin/slow" not in log.read_text()
    open_ms = 1000 * (time.monotonic() - headed)
    call.finish(chunks())
    line = line_of(log, client.read_body(answer))
    assert line["totalMs"] - line["headMs"] >= open_ms - 0.01


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_refusals_are_logged_and_probes_are_not(logged, log, protocol):
    line_of(log, ask(logged, request("GET /origin")))
    before, client = len(lines(log)), logged.connect(protocol)
    for path in ("/readyz", "/router-healthz", "/nowhere"):
        client.ask(request(f"GET {path}"))
    with logged.origin.serving(lambda call: call.answer(b"?\r\n")):
        line_of(log, client.ask(request("GET /origin")))
    assert [(line["path"], line["status"], line.get("route")) for line in lines(log)[before:]] == [
        ("/nowhere", 404, None),
        ("/origin", 502, "/origin"),
    ]


def test_a_client_that_leaves_is_logged(logged, log):
    client = logged.connect()
    client.send(request("POST /origin/left", CHUNKED) + chunk(b"start"))
    call = logged.origin.take()
    client.reset()
    call.check_cut_short()
    found = wait_until(lambda: [x for x in lines(log) if x["path"] == "/origin/left"], "its line")
    assert [line["status"] for line in found] == [499]


@pytest.mark.parametrize("protocol", ["http1", "h2c"])
def test_what_a_client_writes_stays_text(logged, log, protocol):
    forged, path = '\\","status":999}\t{"a":"<b>', "/origin/%0a%22%1b[2J"
    headers = [f"User-Agent: {forged}\xff\xc2", 'X-Fission-Request-Id: a"b\\' + protocol]
    line = line_of(log, ask(logged, request(f"GET {path}", *headers), protocol))
    assert (line["status"], line["path"]) == (200, path)
    assert line["userAgent"].startswith(forged)


def test_a_file_that_is_moved_away_is_opened_anew_and_no_line_is_lost(logged, log):
    answers, older = [ask(logged, request("GET /origin"))], log.with_suffix(".1")
    line_of(log, answers[0])
    log.rename(older)

    def reopened():
        answers.append(ask(logged, request("GET /origin")))
        return lines(log)

    wait_until(reopened, "a new file", PATIENCE)
    answers.append(ask(logged, request("GET /origin")))
    line_of(log, answers[-1])
    ids = [line.get("requestId") for line in lines(older) + lines(log)]
    assert ids[-len(answers) :] == [answer.header("X-Fission-Request-Id") for answer in answers]


def test_a_file_that_is_emptied_is_written_from_its_start(logged, log):
    line_of(log, ask(logged, request("GET /origin")))
    os.truncate(log, 0)
    assert [line_of(log, ask(logged, request("GET /origin")))] == lines(log)


def test_a_dash_is_standard_output_and_has_the_last_line_at_the_end(launch):
    site = launch("--access-log", "-", "--drain-delay", "0s")
    id = ask(site, request("GET /origin")).header("X-Fission-Request-Id")
    assert site.server.stop() == 0
    assert id in (site.folder / "out").read_text().splitlines()[-1]


@pytest.mark.parametrize("opened", [True, False], ids=["unread", "unopened"])
def test_a_pipe_that_nobody_reads_holds_up_nothing(launch, tmp_path, request, opened):
    os.mkfifo(pipe := tmp_path / "pipe")
    if opened:
        reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        request.addfinalizer(lambda: os.close(reader))
    site, count = launch("--access-log", str(pipe)), 2 * BUFFERED_LINES if opened else 100
    summary = tool("h2load", "--h1", f"-n{count}", "-c2", "-m16", f"{site.server.url}/nowhere")
    assert f" {count} 4xx" in summary
    with site.origin.serving():
        assert site.server.get("/origin")[0] == 200
    assert not opened or 0 < site.server.metric(DROPPED) <= count - BUFFERED_LINES + 1
    assert site.server.stop(PATIENCE) == 0
