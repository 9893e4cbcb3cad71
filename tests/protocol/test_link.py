"""The router's side of the multiplexed link, with the test as the runtime."""

import sys
from pathlib import Path

import pytest
from mux_client import (
    ANSWER,
    BEGIN,
    CALL,
    CANCEL,
    CONSTANTS,
    DATA,
    END,
    FIRST_WINDOW,
    HEADER,
    RESET,
    RETURN,
    TRAILERS,
    WINDOW,
    parse_lines,
)

from tests.protocol.site import FUNCTIONS, METHODS
from tests.protocol.wire import CHUNKED, CutShortError, chunks, request, take

over_both = pytest.mark.parametrize("protocol", ["http1", "h2c"])


@pytest.fixture(scope="module")
def linked(launch):
    """Its functions `many` and `one` have one instance each, with 8 slots and with 1."""
    site = launch("--router-threads", "1")
    (runtime := site.folder / "runtime/run").parent.mkdir()
    runtime.write_text(f"#!{sys.executable} -IS\n{(FUNCTIONS / 'link_runtime.py').read_text()}")
    runtime.chmod(0o755)
    (code := site.folder / "code").write_text(site.origin.path)
    site.server.cli("env", "create", "--name", "link", "--image", runtime, "--poolsize", "0")
    shown = Path(site.origin.path).parent
    for name, slots in [("many", "8"), ("one", "1")]:
        flags = ["--rpp", slots, "--concurrency", "1", "--mount", f"{shown}:{shown}"]
        site.server.cli("fn", "create", "--name", name, "--env", "link", "--code", code, *flags)
        site.route(name, prefix=f"/{name}", methods=METHODS)
    return site


def frame(kind, number, head=b"", body=b"", flags=0, status=0):
    count = len(head) if kind == ANSWER else 0
    return HEADER.pack(len(head + body), number, count, kind, flags, status) + head + body


def answer(number, *lines, body=b"", flags=END, status=200, reason=""):
    head = "".join(f"{line}\r\n" for line in [reason, *lines]).encode("latin-1")
    return frame(ANSWER, number, head, body, flags, status)


class Runtime:
    """The next link that the router opens."""

    def __init__(self, site):
        opening = site.origin.take()
        self.wire, self.key = opening.wire, opening.request.header("X-Fissile-Mux")
        self.constants = []
        self.wire.send(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")

    def frame(self):
        length, number, count, kind, _, _ = HEADER.unpack(self.wire.read(HEADER.size))
        return kind, number, count, self.wire.read(length)

    def call(self):
        """Its number, first line, headers and body."""
        while (found := self.frame())[0] == CONSTANTS:
            self.constants.append(dict(parse_lines(found[3])))
        kind, number, count, payload = found
        assert kind == CALL
        line, _, rest = payload[:count].partition(b"\r\n")
        return number, line.decode(), dict(parse_lines(rest)), payload[count:]


def begin(site, sent, protocol="http1"):
    """The runtime, the call's number, and a function that gives the client's response."""
    client = site.connect(protocol)
    stream = client.send(sent)
    runtime = Runtime(site)
    return runtime, runtime.call()[0], lambda: client.response(stream or sent.split()[0].decode())


def test_calls_share_a_link_and_its_constants_and_are_answered_in_any_order(linked):
    clients = {f"GET /{n}?q": linked.connect() for n in range(8)}
    for line, client in clients.items():
        client.send(request(line.replace(" ", " /many"), "X-Fissile-Key: a", "X-Fissile-Mux: b"))
    runtime = Runtime(linked)
    calls = [runtime.call() for _ in clients]
    for number, line, headers, _ in reversed(calls):
        assert not [
            name for name in headers if name.startswith(("x-fissile", "x-fission-function"))
        ]
        runtime.wire.send(answer(number, body=line.encode()))
        assert clients[line].response().body == line.encode()
    assert [it["x-fission-function-name"] for it in runtime.constants] == ["many"]


def test_a_small_body_takes_the_link_and_a_large_one_or_an_upgrade_shows_the_key(linked):
    client = linked.connect()
    client.send(request("POST /many", CHUNKED) + chunks(b"ab", b"c"))
    runtime = Runtime(linked)
    number, _, headers, body = runtime.call()
    assert (body, headers["content-length"], headers.get("transfer-encoding")) == (
        b"abc",
        "3",
        None,
    )
    runtime.wire.send(answer(number))
    assert client.response().status == 200
    upgrade = "Connection: Upgrade", "Upgrade: fissile-mux/1", "X-Fissile-Mux: guess"
    for sent in [request("POST /many", body=bytes(65_537)), request("GET /many", *upgrade)]:
        client.send(sent)
        seen = linked.origin.take().answer()
        assert (seen.values("X-Fissile-Key"), seen.values("X-Fissile-Mux")) == ([runtime.key], [])
        assert client.response().status == 200


@over_both
def test_interim_answers_pieces_and_trailers_pass(linked, protocol):
    runtime, number, response = begin(linked, request("GET /many", "TE: trailers"), protocol)
    runtime.wire.send(
        answer(number, "Link: </a>", status=103, flags=0)
        + answer(number, "Connection: x", "X: 1", body=b"a", flags=0, status=201, reason="Made")
        + frame(DATA, number, body=b"b")
        + frame(TRAILERS, number, b"x-sum: 1\r\ncontent-length: 9\r\n")
    )
    got = response()
    assert (got.status, got.body, got.trailers) == (201, b"ab", [("x-sum", "1")])
    assert ([it.status for it in got.interim], got.header("X")) == ([103], None)
    assert got.header("Date") and (protocol == "h2c" or got.line.endswith("201 Made"))


@pytest.mark.parametrize(
    ("method", "status", "stated", "length"),
    [
        ("HEAD", 200, "7", "7"),
        ("HEAD", 200, None, None),
        ("GET", 204, None, None),
        ("GET", 200, None, "0"),
    ],
)
def test_an_answer_without_a_body_has_the_right_length(linked, method, status, stated, length):
    runtime, number, response = begin(linked, request(f"{method} /many"))
    runtime.wire.send(answer(number, *[f"Content-Length: {stated}"] * bool(stated), status=status))
    got = response()
    assert (got.status, got.header("Content-Length"), got.body) == (status, length, b"")


BAD_HEADS = {
    "a line break in the reason": answer(0, reason="OK\nSet-Cookie: a"),
    "an empty line": answer(0, "", "A: b"),
    "a name with a space": answer(0, "A b: c"),
    "two lengths": answer(0, "Content-Length: 0", "Content-Length: 1"),
    "a switch of protocols": answer(0, status=101, flags=0),
    "data before the head": frame(DATA, 0, body=b"x"),
    "another's number": answer(77),
    "an unknown type": frame(99, 0),
    "more than the window": answer(0, body=bytes(FIRST_WINDOW + 1))[: HEADER.size],
    "a return after the beginning": frame(BEGIN, 0) + frame(RETURN, 0),
    "a reset": frame(RESET, 0),
}


@pytest.mark.parametrize("frames", BAD_HEADS.values(), ids=BAD_HEADS)
def test_what_is_no_answer_gives_502(linked, frames):
    runtime, number, response = begin(linked, request("POST /many"))
    assert number == 0
    runtime.wire.send(frames)
    with linked.origin.serving():
        assert response().status == 502


BROKEN_BODIES = {
    "a reset": ([], frame(RESET, 0)),
    "a closed link": ([], b""),
    "less than was stated": (["Content-Length: 3"], frame(DATA, 0, body=b"b", flags=END)),
    "more than was stated": (["Content-Length: 3"], frame(DATA, 0, body=b"bcd", flags=END)),
    "bad trailers": ([], frame(TRAILERS, 0, b"a b\r\n")),
}


@over_both
@pytest.mark.parametrize(("lines", "rest"), BROKEN_BODIES.values(), ids=BROKEN_BODIES)
def test_an_answer_that_breaks_off_never_looks_complete(linked, protocol, lines, rest):
    runtime, number, response = begin(linked, request("GET /many"), protocol)
    runtime.wire.send(answer(number, *lines, body=b"a", flags=0) + rest)
    if not rest:
        runtime.wire.close()
    with pytest.raises(CutShortError):
        response()


def test_a_client_that_stops_reading_stops_its_credit_and_holds_up_no_other(linked):
    runtime, number, _ = begin(linked, request("GET /many"))
    runtime.wire.send(answer(number, flags=0))
    window, sent = FIRST_WINDOW, 0
    while window:
        runtime.wire.send(frame(DATA, number, body=bytes(window)))
        window, sent = 0, sent + window
        assert sent < 64 << 20
        if runtime.wire.is_readable(within=0.5):
            kind, _, window, _ = runtime.frame()
            assert kind == WINDOW
    other = linked.connect()
    other.send(request("GET /many"))
    runtime.wire.send(answer(runtime.call()[0], body=b"other"))
    assert other.response().body == b"other"


def test_a_call_whose_client_has_left_is_cancelled_and_keeps_its_slot_until_it_ends(linked):
    leaver, follower = linked.connect(), linked.connect()
    leaver.send(request("GET /one"))
    runtime = Runtime(linked)
    number = runtime.call()[0]
    runtime.wire.send(answer(number, body=b"a", flags=0))
    assert take(leaver.pieces(leaver.read_head()), 1) == b"a"
    leaver.close()
    assert runtime.frame()[:2] == (CANCEL, number)
    follower.send(request("GET /one"))
    assert not runtime.wire.is_readable(within=0.2)
    runtime.wire.send(frame(DATA, number, body=b"late") + frame(RESET, number))
    runtime.wire.send(answer(runtime.call()[0], body=b"own"))
    assert follower.response().body == b"own"


def test_a_call_that_a_stopping_instance_returns_goes_to_another_whatever_its_method(linked):
    stopping, number, response = begin(linked, request("POST /one", body=b"body"))
    stopping.wire.send(frame(RETURN, number))
    runtime = Runtime(linked)
    assert runtime.wire.pid != stopping.wire.pid
    number, _, _, body = runtime.call()
    runtime.wire.send(answer(number, body=body))
    assert response().body == b"body"


def test_an_instance_that_declines_the_link_is_retired_and_loses_no_call(linked):
    client = linked.connect()
    client.send(request("POST /one"))
    stranger = linked.origin.take().wire
    stranger.send(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
    runtime = Runtime(linked)
    runtime.wire.send(answer(runtime.call()[0]))
    assert client.response().status == 200
    assert runtime.wire.pid != stranger.pid


def test_when_a_link_closes_a_get_is_sent_again_and_a_post_is_not(linked):
    runtime, _, posted = begin(linked, request("POST /many"))
    getter = linked.connect()
    getter.send(request("GET /many"))
    runtime.call()
    runtime.wire.close()
    runtime = Runtime(linked)
    number, line, _, _ = runtime.call()
    runtime.wire.send(answer(number))
    assert (line, getter.response().status) == ("GET /", 200)
    with linked.origin.serving() as seen:
        assert posted().status == 502
    assert seen == []
