"""SIGTERM: fail readiness, keep accepting briefly, drain, and exit as soon as drained."""

import time

import pytest
from h2.errors import ErrorCodes

from tests.harness.servers import wait_until
from tests.protocol.wire import (
    CHUNKED,
    LONG_START,
    PATIENCE,
    CutShortError,
    chunk,
    chunks,
    refuses,
    request,
    response,
)

# Far longer than any test waits, so that an exit shows that the router did not sit it out.
LONG = ("--drain-timeout", "10m")
# A close frame with the code 1001.
GOING_AWAY = b"\x88\x02\x03\xe9"


def stop_accepting(site):
    site.server.process.terminate()
    wait_until(lambda: refuses(site.server.port()), "the listener to close")


def test_readiness_fails_first_while_new_connections_are_still_served(launch):
    site = launch("--drain-delay", "3s", *LONG)
    site.server.process.terminate()
    wait_until(lambda: site.server.get("/readyz")[0] == 503, "readiness to fail")
    assert site.server.get("/router-healthz")[0] == 200
    with site.origin.serving():
        message = site.connect().ask(request("GET /origin"))
    assert (message.body, message.header("Connection")) == (b"ok", "close")
    site.hang_up()
    assert site.server.process.wait(PATIENCE) == 0


def test_requests_in_flight_finish_and_idle_connections_do_not_delay_the_exit(launch):
    site = launch(*LONG)
    idle, idle_h2 = site.connect(), site.connect("h2")
    for client in (idle, idle_h2):
        client.ask(request("GET /"))
    waiting, uploading, reading = site.connect(), site.connect(), site.connect("http1-tls")
    multiplexed = site.connect("h2c")
    waiting.send(request("GET /origin/waiting"))
    uploading.send(request("POST /origin/uploading", body=LONG_START + b"dy")[:-2])
    held = site.connect()
    held.send(request("POST /origin/held", "Expect: 100-continue", "Content-Length: 4"))
    assert held.read_head().status == 100
    reading.send(request("GET /origin/reading"))
    stream = multiplexed.send(request("GET /origin/multiplexed"))
    calls = {call.request.target: call for call in (site.origin.take() for _ in range(4))}
    calls["/reading"].wire.send(response("200 OK", CHUNKED) + chunk(b"before"))

    stop_accepting(site)
    calls["/waiting"].answer()
    message = waiting.response()
    assert (message.body, message.header("Connection")) == (b"ok", "close")
    uploading.send(b"dy")
    assert calls["/uploading"].answer().body == LONG_START + b"dy"
    assert uploading.response().body == b"ok"
    held.send(b"body")
    assert site.origin.take().answer().body == b"body"
    assert held.response().body == b"ok"
    calls["/reading"].finish(chunks(b" and after"))
    assert reading.response().body == b"before and after"
    calls["/multiplexed"].answer()
    assert multiplexed.response(stream).body == b"ok"
    multiplexed.wait(lambda: multiplexed.goaway is not None)
    assert multiplexed.goaway == ErrorCodes.NO_ERROR
    assert site.server.process.wait(PATIENCE) == 0
    assert idle.read_to_close() == b""


def test_a_websocket_is_told_to_go_and_its_answer_is_waited_for(launch):
    site, upgrade = launch(*LONG), ("Connection: Upgrade", "Upgrade: websocket")
    client = site.connect()
    client.send(request("GET /origin", *upgrade))
    origin = site.origin.take().wire
    origin.send(response("101 Switching Protocols", *upgrade))
    assert client.response().status == 101
    stop_accepting(site)
    assert client.read(len(GOING_AWAY)) == GOING_AWAY
    client.send(b"still here")
    assert origin.read(10) == b"still here"
    client.close()
    assert site.server.process.wait(PATIENCE) == 0


def test_a_request_that_outlasts_the_drain_timeout_is_cut(launch):
    site = launch("--drain-timeout", "1s")
    client = site.connect()
    client.send(request("GET /origin"))
    site.origin.take().wire.send(response("200 OK", CHUNKED))
    began = time.monotonic()
    site.server.process.terminate()
    with pytest.raises(CutShortError):
        client.response()
    assert time.monotonic() - began >= 1
    assert site.server.process.wait(PATIENCE) == 0
