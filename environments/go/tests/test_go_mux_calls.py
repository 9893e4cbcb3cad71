"""On a link, the request and the writer behave as those of net/http do."""

import contextlib
import http.client
import os
import socket
import tempfile
from pathlib import Path

import pytest
from go_function import PATIENCE_SECONDS, Instance, build, handler
from mux_client import (
    ANSWER,
    CANCEL,
    HEADER,
    IN_TURN,
    RESET,
    RETURN,
    Link,
    call,
    connect,
    frame,
    opening,
    request,
)
from python_instance import read_until, wait_until

FUNCTION = Path(__file__).parent / "functions" / "answers" / "function.go"
KEY = "key"
ADDED_BY_THE_ROUTER = {"date", "content-length", "transfer-encoding"}


@pytest.fixture(scope="module")
def binary():
    return build(FUNCTION.read_text()).binary


@pytest.fixture
def instance(binary):
    # Without preemption, calls that compute can overlap only on threads of their own.
    variables = {"FISSILE_CALL_KEY": KEY, "GOMAXPROCS": "2", "GODEBUG": "asyncpreemptoff=1"}
    with tempfile.TemporaryDirectory() as folder:
        listener = socket.create_server(f"{folder}/socket", family=socket.AF_UNIX)
        with Instance(binary, listener=listener, **variables) as started:
            yield started


@pytest.fixture
def link(instance):
    with contextlib.closing(Link(instance.address, KEY)) as opened:
        yield opened


def over_http(instance, do, method="GET"):
    return request(instance.address, method, f"/?do={do}", headers={"X-Fissile-Key": KEY})


def without_framing(headers):
    named = [(name.lower(), value) for name, value in headers]
    return sorted(pair for pair in named if pair[0] not in ADDED_BY_THE_ROUTER)


@pytest.mark.parametrize("body", [None, b"", b"body"])
@pytest.mark.parametrize("path", ["/", "//a/../%2F%20b", "http://other.test/a"])
def test_the_request_is_the_same(instance, link, path, body):
    headers = [("x-tWICE", "1"), ("X-Twice", "2"), ("a_b-9c", ""), ("Pragma", "no-cache")]
    client = http.client.HTTPConnection("function")
    with instance.connect() as client.sock:
        client.putrequest("PUT", f"{path}?do=request", skip_host=True, skip_accept_encoding=True)
        length = [] if body is None else [("Content-Length", len(body))]
        for header in [("Host", "example.test"), ("X-Fissile-Key", KEY), *headers, *length]:
            client.putheader(*header)
        client.endheaders(body)
        expected = client.getresponse().read()
    assert link.ask("request", 0, "PUT", path, headers, body).body == expected
    assert expected.endswith(b"true 127.0.0.1:0 127.0.0.1:0\n")


def test_a_target_that_go_cannot_parse_gets_400(link):
    assert link.ask("request", path="/%zz").status == 400


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize(
    "do",
    [
        *("nothing", "sniff", "sniff-long", "untyped", "encoded", "late-header", "odd-headers"),
        *("not-modified", "too-long", "bad-length", "bad-status", "range", "controls"),
        *("hijack", "hijack-midway", "panic"),
    ],
)
def test_the_answer_is_the_same(instance, link, do, method):
    status, headers, body = over_http(instance, do, method)
    answer = link.ask(do, method=method)
    assert answer.ending != RESET
    assert (answer.status, answer.body) == (status, body)
    assert without_framing(answer.headers) == without_framing(headers.items())


@pytest.mark.parametrize(
    ("do", "logged"),
    [
        ("not-modified", "response status code does not allow body"),
        ("too-long", "wrote more than the declared Content-Length"),
        ("hijack", "connection has been hijacked\n"),
        ("late-header", "superfluous response.WriteHeader call from main.Handler (function.go:"),
        ("panic", "panic serving GET /: broken"),
    ],
)
def test_a_mistake_is_reported(instance, link, do, logged):
    link.ask(do)
    assert logged in instance.log


def test_an_answer_to_head_states_the_length(link):
    assert link.ask("sniff", method="HEAD").values("content-length") == ["6"]


@pytest.mark.parametrize("flags", [0, IN_TURN])
@pytest.mark.parametrize("do", ["abort", "too-short", "hijack-panic", "many-headers", "goexit"])
def test_a_broken_answer_is_reset_and_the_link_lives_on(link, do, flags):
    assert link.ask(do, flags).ending == RESET
    wait_until(lambda: link.ask("nothing", flags).status == 200)


def test_early_hints_are_sent_at_once(instance):
    with connect(instance.address) as client:
        client.sendall(opening(KEY) + call(7, "hints"))
        read_until(client, b"\r\n\r\n")
        head = b"\r\nLink: </a.css>\r\n"
        assert (
            read_until(client, head) == HEADER.pack(len(head), 7, len(head), ANSWER, 0, 103) + head
        )


def test_a_trailer_need_not_be_declared(link):
    assert link.ask("late-trailer").trailers == [("x-sum", "1  2")]


def test_what_overflows_the_buffer_is_sent_without_a_flush(link):
    link.send(call(0, "unflushed"))
    assert link.read_until(0, lambda answer: len(answer.body) == 5000).status == 200


@pytest.mark.parametrize("how", ["cancel", "close"])
@pytest.mark.parametrize("flags", [0, IN_TURN])
def test_the_context_ends_when_the_client_leaves(instance, link, flags, how):
    link.send(call(0, "until-cancelled", flags))
    link.read_until(0, lambda answer: answer.status)
    link.send(frame(CANCEL, 0)) if how == "cancel" else link.close()
    wait_until(lambda: "cancelled: context canceled true true" in instance.log)


def test_the_context_ends_with_the_call_and_the_request_stays_valid(instance, link):
    link.ask("outlive", headers=[("X-Kept", "first")])
    link.ask("nothing", headers=[("X-Kept", "other")])
    wait_until(lambda: "outlived: first" in instance.log)


def test_a_write_deadline_ends_the_wait_for_credit(instance, link):
    link.send(call(0, "deadline"))
    assert link.read_until(0, lambda answer: answer.ending).ending == RESET
    assert "deadline: true context canceled" in instance.log


def test_calls_that_compute_run_in_parallel(link):
    link.send(call(0, "meet"), call(1, "meet"))
    assert [link.answer(number).status for number in (0, 1)] == [200, 200]


def test_a_link_that_is_not_read_holds_up_no_other_and_may_close(instance, link):
    with contextlib.closing(Link(instance.address, KEY)) as unread:
        unread.send(*(call(number, "fill") for number in range(16)))
        wait_until(lambda: instance.log.count("filling") == 16)
        assert link.ask("sniff").body == b"<html>"
    wait_until(lambda: instance.log.count("filled") == 16)


def test_after_a_busy_time_a_call_that_computes_is_still_preempted(binary):
    with (
        Instance(binary, FISSILE_CALL_KEY=KEY, GOMAXPROCS="1", GOGC="off") as instance,
        contextlib.closing(Link(instance.address, KEY)) as link,
    ):
        for _ in range(1000):
            link.ask("nothing")
        link.send(call(0, "meet"), call(1, "meet"))
        link.socket.settimeout(PATIENCE_SECONDS / 4)  # Go's sysmon wakes by itself after a minute.
        assert [link.answer(number).status for number in (0, 1)] == [200, 200]


@pytest.mark.parametrize(("variables", "threads"), [({}, b"2"), ({"GOMAXPROCS": "1"}, b"1")])
def test_calls_in_turn_get_a_second_thread_unless_the_user_has_chosen_one(variables, threads):
    binary = build(handler("runtime.GOMAXPROCS(0)", "runtime")).binary
    processors = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(processors)])
    try:
        instance = Instance(binary, FISSILE_CALL_KEY=KEY, **variables)
    finally:
        os.sched_setaffinity(0, processors)
    with instance, contextlib.closing(Link(instance.address, KEY)) as link:
        assert link.ask("nothing", IN_TURN).body == threads


def test_after_sigterm_new_calls_are_returned(instance, link):
    link.send(call(1, "until-cancelled"))
    link.read_until(1, lambda answer: answer.status)
    instance.process.terminate()
    wait_until(lambda: link.ask("nothing").ending == RETURN)
    link.send(frame(CANCEL, 1))
    assert link.answer(1).ending == RESET
    assert instance.process.wait(PATIENCE_SECONDS) == 0


@pytest.mark.parametrize("flags", [0, IN_TURN])
@pytest.mark.parametrize(
    ("do", "method", "size"),
    [
        ("work-on", "GET", 2),
        ("work-on", "HEAD", 0),
        ("work-on-empty", "GET", 0),
        ("work-on-long", "GET", 50000),
    ],
)
def test_a_whole_answer_ends_its_call_while_the_handler_works_on(
    instance, link, tmp_path, do, method, size, flags
):
    gate = tmp_path / "gate"
    answer = link.ask(do, flags, method, headers=[("X-Gate", str(gate))])
    assert answer.ending != RESET and len(answer.body) == size
    assert link.ask("sniff", flags).body == b"<html>"
    instance.process.terminate()
    wait_until(lambda: link.ask("nothing").ending == RETURN)
    gate.touch()
    assert instance.process.wait(PATIENCE_SECONDS) == 0
    assert "worked on: <nil> <nil>" in instance.log
