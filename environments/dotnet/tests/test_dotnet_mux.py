"""The C# runtime's side of the link."""

import contextlib
import subprocess

import pytest
from mux_client import CANCEL, IN_TURN, RESET, RETURN, call, frame, load
from mux_conformance import Conformance

from tests.harness.clients import wait_until


def make_quick(link):
    """After these calls, the next run on the thread that reads the link."""
    for _ in range(40):
        link.send(*(call(number, "bytes", size=1) for number in range(50)))
        assert {link.answer(number).status for number in range(50)} == {200}


class TestLink(Conformance):
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def programs(cls, dotnet, installed, functions):
        cls.command = [dotnet, installed / "runtime/out/Fissile.Runtime.dll"]
        cls.package = functions

    @contextlib.contextmanager
    def launch(self, folder, listener, key, slots):
        variables = {"FISSILE_LISTEN_FD": str(listener.fileno()), "TMPDIR": str(folder)}
        with subprocess.Popen(self.command, env=variables, pass_fds=[listener.fileno()]) as process:
            try:
                members = {"filepath": str(self.package), "functionName": "Conformance"}
                assert load(listener.getsockname(), key, slots, "", **members) == "key, mux"
                yield process
            finally:
                process.kill()

    # A C# function chooses no status and no headers, and its result is sent only once it is
    # whole. The next three tests take the place of those that need more.

    def test_answers_without_a_body(self, either):
        answer = either.link().ask("bytes", method="HEAD", size=5)
        assert (answer.status, answer.body, answer.values("content-length")) == (200, b"", ["5"])

    def test_a_failure_is_a_500_and_after_the_head_it_is_a_reset(self, either):
        link = either.link()
        assert [link.ask(do).status for do in ("fail", "break", "echo")] == [500, 500, 200]

    def test_a_piece_is_sent_when_it_is_made(self, either):
        assert either.link().ask("stream", pieces=3, size=2).body == b"x" * 6

    @pytest.mark.parametrize("how", ["wait", "spin", "await"])
    def test_a_quick_function_that_turns_slow_holds_up_no_other_call(self, many, gate, how):
        link = many.link()
        make_quick(link)
        link.send(call(1, "echo"), call(2, how, until=gate), call(3, "echo"))
        assert [link.answer(number).status for number in (1, 3)] == [200, 200]
        assert many.link().ask("echo").status == 200
        gate.touch()
        assert link.answer(2).body == b"done"

    def test_calls_are_returned_behind_one_that_awaits(self, one, gate):
        link = one.link(call(1, "await", IN_TURN, until=gate), call(2, "echo", IN_TURN))
        assert link.answer(2).ending == RETURN
        gate.touch()
        assert link.answer(1).body == b"done"

    def test_a_cancelled_call_ends_only_when_its_function_has_returned(self, many, gate, tmp_path):
        link = many.link(call(1, "wait", until=gate, mark=tmp_path / "mark"))
        wait_until((tmp_path / "mark").exists, "the call to begin")
        link.send(frame(CANCEL, 1))
        assert link.ask("echo").status == 200
        assert not link.so_far(1).ending
        gate.touch()
        assert link.answer(1).ending == RESET

    def test_answers_wait_for_a_router_that_reads_late(self, many):
        link = many.link(*(call(number, "bytes", size=200_000 + number) for number in range(32)))
        assert many.link().ask("echo").status == 200
        for number in range(32):
            assert link.answer(number).body == b"x" * (200_000 + number)

    def test_an_exit_loses_no_answer_that_was_ready(self):
        with self.started(slots=1) as instance:
            link = instance.link()

            def has_exited():
                link.send(call(0, "bytes", IN_TURN, size=1), call(1, "exit", IN_TURN))
                assert link.answer(0).body == b"x"
                while not link.so_far(1).ending:
                    if not link.read():
                        return True
                return link.answer(1).ending != RETURN

            wait_until(has_exited, "the first call to be quick")
            assert instance.process.wait(60) == 3
