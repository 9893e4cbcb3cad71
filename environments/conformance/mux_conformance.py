"""What every runtime must do on the link. Each language's tests subclass `Conformance`.

The language supplies a function. It first creates the file that the query parameter `mark` names,
if there is one, and then acts on `do`:

echo      JSON: `method`, `q` (that parameter), `headers` (by names in lower case), `body` (hex)
bytes     `size` times `x`, in one piece
stream    `pieces` times `size` times `x`, each sent as it is made; with `until`, it waits after the
          first until that file exists
wait      sleeps in short steps until the file `until` exists, and answers `done`
spin      the same, but it never sleeps or yields
overlap   JSON: how many calls of this kind it has ever had at once. Each yields the processor once
status    no body, the status `code`, and `Set-Cookie` twice, with `a=1` and `b=2`
fail      raises an error
break     sends `x`, and then raises an error
die       ends the whole instance with SIGKILL
trailers  `x`, and the trailer `X-Sum: 1` (for `Trailers` only)
"""

import contextlib
import json
import random
import signal
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from mux_client import (
    ANNOUNCE,
    CALL,
    CANCEL,
    CONSTANTS,
    FIRST_WINDOW,
    HEADER,
    IN_TURN,
    PATIENCE_SECONDS,
    RESET,
    RETURN,
    UNREPEATABLE,
    WINDOW,
    Link,
    call,
    frame,
    lines,
    request,
)

from tests.harness.clients import wait_until

KEY = "0123456789abcdef0123456789abcdef"
ANNOUNCED = IN_TURN | UNREPEATABLE | ANNOUNCE


@dataclass
class Instance:
    address: object
    process: object
    links: contextlib.ExitStack

    def link(self, *frames):
        return self.links.enter_context(contextlib.closing(Link(self.address, KEY, *frames)))

    def get(self, target, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return request(self.address, "GET", target, headers=named)


class Conformance:
    def launch(self, folder, listener, key, slots):
        """A context manager: the process that serves the function on `listener`, once it does."""
        raise NotImplementedError

    @contextlib.contextmanager
    def started(self, slots, family=socket.AF_UNIX):
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with socket.socket(family) as listener:
                listener.bind(f"{folder}/socket" if family == socket.AF_UNIX else ("127.0.0.1", 0))
                listener.listen(64)
                address = listener.getsockname()
                process = stack.enter_context(self.launch(folder, listener, KEY, slots))
            yield Instance(address, process, stack)

    @pytest.fixture(scope="class")
    @classmethod
    def many(cls):
        with cls().started(slots=64) as instance:
            yield instance

    @pytest.fixture(scope="class")
    @classmethod
    def one(cls):
        with cls().started(slots=1) as instance:
            yield instance

    @pytest.fixture(params=["one", "many"])
    def either(self, request):
        return request.getfixturevalue(request.param)

    @pytest.fixture
    def gate(self, tmp_path):
        """A file that calls wait for. None is left waiting."""
        yield tmp_path / "gate"
        (tmp_path / "gate").touch()

    def test_only_the_key_reaches_the_function_which_never_sees_it(self, either, tmp_path):
        marked = f"/?do=echo&mark={tmp_path}/mark"
        upgrade = {"Connection": "Upgrade", "Upgrade": "fissile-mux/1"}
        for headers in [{}, {"X_Fissile_Key": KEY[1:]}, upgrade, upgrade | {"X_Fissile_Mux": "x"}]:
            assert either.get(marked, **headers)[0] == 403, headers
        assert either.get(f"/healthz?do=echo&mark={tmp_path}/mark")[0] == 200
        assert not (tmp_path / "mark").exists()
        assert either.get(marked, X_Fissile_Key=KEY, **upgrade)[0] != 101
        status, _, body = either.get(marked, X_Fissile_Key=KEY)
        assert status == 200
        assert "x-fissile-key" not in json.loads(body)["headers"]

    def test_a_call_is_what_the_same_request_is_over_http(self, either):
        # No runtime decodes a body of this type, so the function gets its bytes.
        headers = [("X-Mixed-Case", "caf\xe9"), ("x-empty", ""), ("Content-Type", "image/x-any")]
        body = bytes(range(256)) * 256
        seen = either.link().ask("echo", 0, "PUT", "/a%20b", headers, body, q="ü &=").json
        keyed = [*headers, ("Host", "example.test"), ("X-Fissile-Key", KEY)]
        plain = request(either.address, "PUT", "/a%20b?do=echo&q=%C3%BC+%26%3D", body, keyed)
        over_http = json.loads(plain[2])
        del over_http["headers"]["accept-encoding"]
        assert seen == over_http
        assert (seen["method"], seen["q"], seen["body"]) == ("PUT", "ü &=", body.hex())

    def test_a_load_is_not_taken_on_the_link(self, either):
        assert either.link().ask("echo", 0, "POST", "/v2/specialize", body=b"{}").status >= 200
        assert either.link().ask("echo", q="still").json["q"] == "still"

    def test_constants_are_on_every_later_call_until_they_are_replaced(self, either):
        link = either.link(frame(CONSTANTS, payload=lines([("X-A", "1"), ("X-B", "2")])))
        assert [link.ask("echo").json["headers"]["x-b"] for _ in range(2)] == ["2", "2"]
        link.send(call(1, "echo"), frame(CONSTANTS, payload=lines([("X-A", "3")])), call(2, "echo"))
        before, after = (link.answer(number).json["headers"] for number in (1, 2))
        assert (before["x-a"], after["x-a"], "x-b" in after) == ("1", "3", False)
        assert "x-a" not in either.link().ask("echo").json["headers"]

    @pytest.mark.parametrize("family", [socket.AF_UNIX, socket.AF_INET], ids=["unix", "tcp"])
    def test_frames_may_come_with_the_opening_and_be_split_anywhere(self, family):
        with self.started(64, family) as instance:
            link, chance = instance.link(call(100, "echo", q="first")), random.Random(1)
            calls = (call(n, "echo", 0, "POST", body=b"b" * n, q=n) for n in range(50))
            rest = b"".join(calls)
            while rest:
                size = chance.choice([1, 7, 16, 300])
                link.send(rest[:size])
                rest = rest[size:]
            assert link.answer(100).json["q"] == "first"
            for number in range(50):
                seen = link.answer(number).json
                assert (seen["q"], seen["body"]) == (str(number), "62" * number)

    def test_answers_without_a_body(self, either):
        link = either.link()
        for code in (204, 304):
            answer = link.ask("status", code=code)
            assert (answer.status, answer.body) == (code, b"")
            assert answer.values("set-cookie") == ["a=1", "b=2"]
        answer = link.ask("bytes", method="HEAD", size=5)
        assert (answer.status, answer.body) == (200, b"")

    def test_a_failure_is_a_500_and_after_the_head_it_is_a_reset(self, either):
        link = either.link()
        assert link.ask("fail").status == 500
        assert link.ask("break").ending == RESET
        assert link.ask("echo").status == 200

    @pytest.mark.parametrize("size", [0, FIRST_WINDOW, FIRST_WINDOW + 1, 5 << 20])
    def test_a_body_of_any_size_keeps_to_its_window(self, either, size):
        assert either.link().ask("bytes", size=size).body == b"x" * size

    def test_a_piece_is_sent_when_it_is_made(self, either, gate):
        link = either.link(call(1, "stream", pieces=3, size=2, until=gate))
        link.read_until(1, lambda answer: answer.body == b"xx")
        gate.touch()
        assert link.answer(1).body == b"x" * 6

    def test_a_slow_call_and_an_empty_window_hold_up_no_other(self, many, gate):
        link = many.link(
            call(1, "echo"),
            call(2, "wait", until=gate),
            call(3, "stream", pieces=64, size=65536),
            call(4, "echo"),
        )
        assert [link.answer(number).status for number in (1, 4)] == [200, 200]
        link.read_until(3, lambda answer: answer.window == 0)
        assert link.ask("echo").status == 200
        gate.touch()
        assert (link.answer(2).body, len(link.answer(3).body)) == (b"done", 64 * 65536)

    def test_as_many_calls_run_at_once_as_there_are_slots(self, many, gate, tmp_path):
        marks = [tmp_path / str(number) for number in range(16)]
        link = many.link(*(call(n, "wait", until=gate, mark=it) for n, it in enumerate(marks)))
        wait_until(lambda: all(mark.exists() for mark in marks), "all calls to begin")
        gate.touch()
        assert {bytes(link.answer(number).body) for number in range(16)} == {b"done"}

    def test_a_cancelled_call_ends_and_its_number_can_be_used_again(self, either):
        link = either.link(call(0, "stream", pieces=1024, size=65536))
        link.read_until(0, lambda answer: answer.window == 0)
        link.send(frame(CANCEL, 0))
        link.read_until(0, lambda answer: answer.ending)
        link.answer(0)
        link.send(frame(CANCEL, 0), frame(WINDOW, 0, count=1), frame(CANCEL, 77))
        assert link.ask("bytes", size=3).body == b"xxx"

    def test_a_link_that_closes_frees_the_turn(self, one):
        link = one.link(call(0, "stream", IN_TURN, pieces=1024, size=65536))
        link.read_until(0, lambda answer: answer.window == 0)
        link.close()
        other = one.link()
        wait_until(lambda: other.ask("echo", IN_TURN).status == 200, "the turn")

    @pytest.mark.parametrize(
        "bad",
        [frame(200), HEADER.pack(2 << 20, 0, 0, CALL, 0, 0), frame(CALL, 0, b"GET /\r\n", 99)],
        ids=["type", "length", "count"],
    )
    def test_a_bad_frame_closes_its_link_and_no_other(self, either, bad):
        good, link = either.link(), either.link()
        link.send(bad)
        assert not link.read()
        assert good.ask("echo").status == 200

    def test_calls_in_turn_never_overlap_whatever_their_links(self, one):
        links, counts = [one.link(), one.link()], []
        while len(counts) < 100:
            for link in links:
                link.send(*(call(number, "overlap", IN_TURN) for number in range(10)))
            answers = [link.answer(number) for link in links for number in range(10)]
            counts += [answer.json for answer in answers if answer.ending != RETURN]
        assert set(counts) == {1}

    @pytest.mark.parametrize("how", ["wait", "spin"])
    def test_behind_a_slow_call_answers_come_and_calls_are_returned(self, one, gate, tmp_path, how):
        link, other, never = one.link(), one.link(), tmp_path / "never"

        def slow_call_has_begun():
            link.send(
                call(1, "echo", IN_TURN),
                call(2, how, IN_TURN, until=gate, mark=tmp_path / "slow"),
                call(3, "echo", ANNOUNCED, mark=never),
            )
            assert link.answer(1).status == 200
            third = link.answer(3)
            assert (third.ending, third.was_announced) == (RETURN, False)
            # On a busy machine the first call may have counted as slow.
            if link.so_far(2).ending == RETURN:
                return not link.answer(2)
            return True

        wait_until(slow_call_has_begun, "the first call to be quick")
        assert other.ask("echo", IN_TURN, mark=never).ending == RETURN
        gate.touch()
        assert link.answer(2).body == b"done"
        wait_until(lambda: other.ask("echo", IN_TURN).status == 200, "the turn")
        assert not never.exists()

    def test_after_a_crash_it_is_known_which_announced_calls_had_begun(self, tmp_path):
        with self.started(slots=1) as instance:
            link, marks = instance.link(), [tmp_path / str(number) for number in range(4)]

            def has_crashed():
                link.send(
                    call(0, "echo", IN_TURN | UNREPEATABLE),
                    call(1, "die", ANNOUNCED, mark=marks[1]),
                    call(2, "echo", ANNOUNCED, mark=marks[2]),
                )
                assert link.answer(0).status == 200
                while link.so_far(1).ending != RETURN:
                    if not link.read():
                        return True
                link.answer(1), link.answer(2)
                return False

            wait_until(has_crashed, "the first call to be quick")
            assert [link.so_far(number).was_announced for number in (1, 2)] == [True, False]
            assert [marks[number].exists() for number in (1, 2)] == [True, False]

    def test_a_crash_loses_no_answer_to_a_call_that_cannot_be_repeated(self):
        with self.started(slots=1) as instance:
            link = instance.link(call(0, "echo", IN_TURN | UNREPEATABLE), call(1, "die", IN_TURN))
            assert link.answer(0).status == 200

    def test_at_sigterm_it_ends_its_calls_and_an_idle_link_does_not_keep_it(self, gate, tmp_path):
        with self.started(slots=64) as instance:
            instance.link()
            link = instance.link(call(0, "wait", until=gate, mark=tmp_path / "mark"))
            wait_until((tmp_path / "mark").exists, "the call to begin")
            instance.process.send_signal(signal.SIGTERM)
            gate.touch()
            assert link.answer(0).body == b"done"
            assert instance.process.wait(PATIENCE_SECONDS) == 0


class Trailers:
    """For a language in which a function can send them."""

    def test_trailers_end_a_call(self, either):
        answer = either.link().ask("trailers")
        assert (answer.body, answer.trailers) == (b"x", [("x-sum", "1")])
