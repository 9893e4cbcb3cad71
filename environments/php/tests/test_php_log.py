"""The marks in the PHP runtime's log."""

import contextlib

import pytest
from log_conformance import LogMarks

ACTIONS = """<?php
function act($logger) {
    switch ($_GET['do']) {
        case 'say': fwrite(STDERR, "{$_GET['text']}\\n"); break;
        case 'part': fwrite(STDOUT, $_GET['text']); break;
        case 'levels':
            $logger->debug('one'); $logger->notice('two');
            $logger->warning('three'); $logger->critical('four');
            break;
        case 'record': $logger->warning($_GET['text']); break;
        case 'wait':
            error_log("before {$_GET['name']}");
            fwrite(STDERR, 'after ');
            touch($_GET['mark']);
            while (!file_exists($_GET['until'])) { usleep(2000); }
            fwrite(STDERR, "{$_GET['name']}\\n");
            break;
        case 'fail': throw new Exception('on purpose');
        case 'run': eval($_GET['code']);
    }
    return 'done';
}
"""


class PhpMarks(LogMarks):
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _instances(cls, new_instance):
        cls.new_instance = new_instance

    @contextlib.contextmanager
    def launch(self, **members):
        with self.new_instance() as instance:
            instance.load(ACTIONS + self.ending, **members)
            yield instance

    def test_error_log_is_one_record_and_keeps_its_other_destinations(self, printer, tmp_path):
        code = f"""
            error_log('exact', 3, '{tmp_path}/exact');
            ini_set('error_log', '{tmp_path}/dated'); error_log('dated'); ini_restore('error_log');
            error_log("a\\n\\xff");
        """
        printer.ask("a", "run", code=code)
        printer.expect(("a", "-", "a\n\udcff"))
        assert (tmp_path / "exact").read_text() == "exact"
        assert (tmp_path / "dated").read_text().endswith("] dated\n")

    def test_the_streams_still_serve_child_processes(self, printer):
        code = "stream_isatty(STDERR); proc_close(proc_open(['echo', 'child'], [1 => STDERR], $_));"
        printer.ask("a", "run", code=code)
        printer.expect(("-", "-", "child"))

    def test_a_fatal_error_has_the_id(self, printer):
        code = "ini_set('memory_limit', '8M'); str_repeat('x', 1 << 24);"
        assert printer.ask("a", "run", code=code).status == 500
        _phps_own, found = printer.records(2)
        assert (found.id, found.level) == ("a", "error") and "memory" in found.text


class TestFunction(PhpMarks):
    ending = "function handler($context) { return act($context['logger']); }"

    def test_what_is_printed_beside_the_answer_has_the_id(self, printer):
        printer.ask("a", "run", code='echo "one\\ntwo";')
        printer.expect(("a", "-", "one"), ("a", "-", "two"))


class TestScript(PhpMarks):
    ending = "echo act($logger);"

    def test_a_stream_that_it_opens_is_marked(self, printer):
        printer.ask("a", "run", code="file_put_contents('php://stderr', 'opened');")
        printer.expect(("a", "-", "opened"))

    def test_its_own_handler_gets_an_exception(self, printer):
        code = "set_exception_handler(fn () => error_log('handled')); throw new Exception();"
        printer.ask("a", "run", code=code)
        printer.expect(("a", "-", "handled"))
