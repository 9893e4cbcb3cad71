"""The marks in the Node.js runtime's log."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from log_conformance import KEY, LogMarks, Printer
from python_instance import Instance

TESTS = Path(__file__).parent


class NodeInstance(Instance):
    def _start(self, _script, listener, log, variables):
        self.process = subprocess.Popen(
            ["node", TESTS.parent / "runtime/main.cjs"],
            env={
                "PATH": os.environ["PATH"],
                "FISSILE_LISTEN_FD": str(listener.fileno()),
                "FISSILE_AWAITED": "1",
                **variables,
            },
            pass_fds=[listener.fileno()],
            stdout=log,
            stderr=log,
        )


class TestNodejs(LogMarks):
    @contextlib.contextmanager
    def launch(self, **members):
        with NodeInstance() as instance:
            instance.load(TESTS / "log-function.cjs", **members)
            yield instance

    @pytest.mark.parametrize(
        ("code", "texts"),
        [
            ("console.log('a\\nb')", ["a\nb"]),
            ("console.group('a'); console.dir(1); console.groupEnd()", ["a", "  1"]),
            ("process.stdout.write('a'); process.stdout.write('b\\nc\\n')", ["ab", "c"]),
            ("process.stdout.write('a'); process.stderr.write('b\\n')", ["a", "b"]),
            ("process.stdout.write(new Uint8Array([255, 10]))", ["\udcff"]),
            ("for (const b of Buffer.from('é\\n')) process.stdout.write(Buffer.of(b))", ["é"]),
            ("process.stdout.write('610a', 'hex', () => console.log('b'))", ["a", "b"]),
            ("process.stdout.write('a\\n', () => console.log('b'))", ["a", "b"]),
        ],
    )
    def test_each_way_to_print_is_marked(self, printer, code, texts):
        assert printer.ask("a", "run", code=code).status == 200
        printer.expect(*(("a", "-", text) for text in texts))

    def test_an_error_in_a_timer_is_its_calls(self, printer):
        printer.ask("a", "run", code="new Promise(() => setTimeout(() => { throw Error() }))")
        (found,) = printer.records(1)
        assert (found.id, found.level) == ("a", "error")

    def test_a_timer_has_the_id_of_its_call_until_that_is_long_over(self, printer):
        leave = (
            "for (const ms of [0, 1200]) setTimeout(() => (console.log(ms), global.ms = ms), ms)"
        )
        printer.ask("a", "run", code=leave)
        printer.ask("b", "run", code="(async () => { while (!global.ms) await sleep(5) })()")
        printer.expect(("a", "-", "0"), ("-", "-", "1200"))

    def test_a_connection_does_not_lend_the_id_of_the_call_that_opened_it(self, printer):
        connect = """new Promise((resolve) => {
            const net = require("node:net");
            const echo = net.createServer((peer) => peer.pipe(peer)).listen(0, "127.0.0.1", () => {
                global.pooled = net.connect(echo.address().port, "127.0.0.1", resolve);
                pooled.on("data", (data) => console.log(String(data)));
            });
        })"""
        printer.ask("a", "run", code=connect)
        printer.ask("b", "run", code="pooled.write('for b')")
        printer.expect(("-", "-", "for b"))

    def test_a_busy_instance_has_ids_from_the_call_after_its_first_late_line(self):
        late = "sleep(1).then(() => console.log('late'))"
        with self.launch(key=KEY, slots=64, logMarks=True) as instance:
            printer = Printer(instance)
            printer.keep_quiet(2000)
            printer.ask("a", "say", text="at once")
            printer.ask("b", "run", code=late)
            printer.ask("c", "run", code=late)
            first, second, third = printer.records(3)
        # A machine that is too slow to make the instance busy knows the second too.
        assert (first.id, second.id, third.id) in [("a", "-", "c"), ("a", "b", "c")]
