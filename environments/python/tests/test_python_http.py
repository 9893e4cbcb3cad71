"""HTTP/1.1 on the wire, concurrency, and stopping."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from python_instance import PATIENCE_SECONDS, Instance, read_until, wait_until

FUNCTION = """
    import threading
    from flask import request

    crowd = threading.Barrier(200)
    released = threading.Event()

    def stream(fail):
        yield "first"
        if fail:
            raise ValueError
        released.wait()
        yield "second"

    def main():
        match request.path:
            case "/echo":
                return request.get_data()
            case "/status":
                return "body", int(request.query_string)
            case "/stream":
                return stream(request.query_string)
            case "/release":
                released.set()
            case "/crowd":
                crowd.wait(60)
        return "done"
"""
LAST = b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n"
CHUNKED = b"POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n"


@pytest.fixture(scope="module")
def instance():
    with Instance() as started:
        started.load(FUNCTION)
        yield started


@pytest.mark.parametrize(
    ("first", "body"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b"done"),
        (b"HEAD / HTTP/1.1\r\n\r\n", b""),
        (b"HEAD /stream HTTP/1.1\r\n\r\n", b""),
        (b"GET /status?204 HTTP/1.1\r\n\r\n", b""),
        (b"GET /status?304 HTTP/1.1\r\n\r\n", b""),
        (b"POST / HTTP/1.1\r\nContent-Length: 6\r\n\r\nunread", b"done"),
        (CHUNKED + b"\r\n2;x=y\r\nab\r\n1\r\nc\r\n0\r\nTrailer: 1\r\n\r\n", b"abc"),
        pytest.param(b"GET / HTTP/1.1\r\nA: " + b"a" * 65536 + b"\r\n\r\n", b"done", id="64 KiB"),
    ],
)
def test_the_next_request_follows_on_the_same_connection(instance, first, body):
    _, between, last = instance.send_raw(first + LAST).split(b"\r\n\r\n")
    assert between.startswith(body + b"HTTP/1.1 200 OK")
    assert last == b"done"


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nA : b\r\n\r\n", 400),
        (b"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400),
        (b"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (CHUNKED + b"Content-Length: 1\r\n\r\n", 400),
        (CHUNKED + b"\r\nzz\r\n", 400),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 501),
        pytest.param(b"GET / HTTP/1.1\r\nA: " + b"a" * 200_000, 431, id="huge head"),
        (b"GET / HTTP/1.0\r\n\r\n", 200),
    ],
)
def test_requests_that_end_the_connection(instance, sent, status):
    assert instance.send_raw(sent).startswith(b"HTTP/1.1 %d " % status)


def test_large_bodies_read_or_not(instance):
    body = bytes(range(256)) * 32768
    assert instance.request("/echo", "POST", body).body == body
    assert instance.request("/echo", "POST", iter([body, body])).body == body * 2
    assert instance.request("/", "POST", body).text == "done"
    assert instance.request("/", "POST", iter([body])).text == "done"


def test_a_stream_is_sent_as_it_is_made(instance):
    with instance.connect() as client:
        client.sendall(b"GET /stream HTTP/1.1\r\n\r\n")
        read_until(client, b"first\r\n")
        instance.request("/release")
        read_until(client, b"second\r\n0\r\n\r\n")


def test_a_failed_stream_does_not_look_complete(instance):
    assert instance.send_raw(b"GET /stream?fail HTTP/1.1\r\n\r\n").endswith(b"first\r\n")


def test_200_requests_run_at_once(instance):
    with ThreadPoolExecutor(200) as pool:
        answers = pool.map(instance.request, ["/crowd"] * 200)
    assert {answer.status for answer in answers} == {200}


def test_sigterm_finishes_the_request_in_flight_and_ignores_idle_connections():
    with Instance() as instance, instance.connect() as _idle, instance.connect() as busy:
        instance.load(FUNCTION)
        busy.sendall(b"POST /echo HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")
        read_until(busy, b"100 Continue\r\n\r\n")
        instance.process.terminate()
        wait_until(instance.refuses_connections)
        busy.sendall(b"late")
        assert b"Connection: close" in read_until(busy, b"late")
        assert instance.process.wait(PATIENCE_SECONDS) == 0
