"""How every runtime marks its log. Each language's tests subclass `LogMarks`.

The language supplies a function that answers with any text, after it has acted on `do`:

nothing does nothing
say     prints `text` and a newline
part    prints `text` alone
levels  logs `one`, `two`, `three` and `four` at debug, info, warn and error
record  logs `text` at warn
wait    prints `before NAME`, creates the file `mark`, waits until the file `until` exists, and
        prints `after NAME`
fail    raises an error whose message is `on purpose`
"""

import json
import re
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlencode

import pytest
from mux_client import Link, call, request

from tests.harness.clients import wait_until

KEY = "0123456789abcdef"
ID_HEADER = "X-Fission-Request-Id"
_MARK = re.compile(rb"\[fissile (\S+) (\S+)\] (.*)", re.S)
_JSON_MARK = re.compile(rb'\{"fissile":"(\S+) (\S+?)",(.*)', re.S)


@dataclass
class Record:
    id: str
    level: str
    text: str


def parse(log):
    """The records of a log's whole lines. Bytes that are not UTF-8 become surrogates."""
    records = []
    for line in log.split(b"\n")[:-1]:
        parts = (b"-", b"-", line)
        if found := _MARK.fullmatch(line):
            parts = found.groups()
        elif found := _JSON_MARK.fullmatch(line):
            parts = (found[1], found[2], b"{" + found[3])
        record = Record(*(part.decode(errors="surrogateescape") for part in parts))
        if record.level == "+":
            assert records[-1].id == record.id, log
            records[-1].text += f"\n{record.text}"
        else:
            records.append(record)
    return records


class Printer:
    """A loaded `python_instance.Instance`, in any language, and its log from now on."""

    def __init__(self, instance):
        self._address = ("127.0.0.1", instance.port)
        self._file = instance.folder / "log"
        self._start = self._file.stat().st_size

    def link(self, *frames):
        return closing(Link(self._address, KEY, *frames))

    def ask(self, request_id, do, **query):
        with self.link(call_of(0, request_id, do, **query)) as link:
            return link.answer(0)

    def ask_over_http(self, request_id, do, **query):
        headers = {"X-Fissile-Key": KEY, ID_HEADER: request_id}
        return request(self._address, "GET", f"/?{urlencode({'do': do, **query})}", None, headers)

    def keep_quiet(self, calls):
        with self.link() as link:
            for _ in range(calls // 50):
                link.send(*(call_of(number, "quiet", "nothing") for number in range(50)))
                assert {link.answer(number).status for number in range(50)} == {200}

    @property
    def log(self):
        return self._file.read_bytes()[self._start :]

    def records(self, count):
        wait_until(lambda: len(parse(self.log)) >= count, f"{count} records")
        return parse(self.log)

    def expect(self, *wanted):
        """Each is an id, a level and a text."""
        found = self.records(len(wanted))
        assert found == [Record(*record) for record in wanted], found


def call_of(number, request_id, do, **query):
    return call(number, do, headers=[(ID_HEADER, request_id)] if request_id else [], **query)


class LogMarks:
    def launch(self, **members):
        """A context manager: an instance that has loaded the function, with these in the load."""
        raise NotImplementedError

    @pytest.fixture(scope="class")
    @classmethod
    def marking(cls):
        with cls().launch(key=KEY, slots=8, logMarks=True) as instance:
            yield instance

    @pytest.fixture
    def printer(self, marking):
        return Printer(marking)

    def test_each_line_has_the_id_on_either_transport(self, printer):
        printer.ask("linked", "say", text="één")
        printer.ask_over_http("plain", "say", text="")
        printer.expect(("linked", "-", "één"), ("plain", "-", ""))

    @pytest.mark.parametrize("request_id", [None, "a b", pytest.param("x" * 193, id="long")])
    def test_a_line_without_a_usable_id_has_no_mark(self, printer, request_id):
        printer.ask(request_id, "say", text="bare")
        printer.records(1)
        assert printer.log == b"bare\n", printer.log

    def test_json_stays_json_unless_the_id_would_break_it(self, printer):
        printer.ask("a]", "say", text='{"n": 1}')
        printer.ask('b"', "say", text='{"n": 2}')
        printer.ask("c", "say", text="{}")
        printer.expect(("a]", "-", '{"n": 1}'), ('b"', "-", '{"n": 2}'), ("c", "-", "{}"))
        first, second, _ = printer.log.splitlines()
        assert json.loads(first) == {"fissile": "a] -", "n": 1}, first
        assert second.startswith(b"[fissile "), second

    def test_an_unfinished_line_does_not_take_in_the_next_call(self, printer):
        printer.ask("a", "part", text="half")
        printer.ask("b", "say", text="whole")
        printer.expect(("a", "-", "half"), ("b", "-", "whole"))

    def test_a_logger_gives_levels(self, printer):
        printer.ask("a", "levels")
        found = [(r.id, r.level, r.text.split()[-1]) for r in printer.records(4)]
        levels = {"debug": "one", "info": "two", "warn": "three", "error": "four"}
        assert found == [("a", *pair) for pair in levels.items()], found

    def test_a_message_of_several_lines_is_one_record(self, printer):
        printer.ask("a", "record", text='first\n\n{"third": 3}')
        (found,) = printer.records(1)
        assert (found.id, found.level) == ("a", "warn"), found
        assert found.text.rstrip().endswith('first\n\n{"third": 3}'), found

    def test_an_exception_is_one_record(self, printer):
        assert printer.ask("a", "fail").status == 500
        (found,) = printer.records(1)
        assert (found.id, found.level) == ("a", "error"), found
        assert "on purpose" in found.text and "\n" in found.text, found

    def test_calls_at_once_keep_their_own_ids(self, printer, tmp_path):
        names, gate = "abcd", tmp_path / "gate"
        calls = [
            call_of(number, name, "wait", name=name, mark=tmp_path / name, until=gate)
            for number, name in enumerate(names)
        ]
        with printer.link(*calls) as link:
            wait_until(lambda: all((tmp_path / name).exists() for name in names), "all to begin")
            gate.touch()
            assert {link.answer(number).status for number in range(len(names))} == {200}
        found = sorted((record.id, record.text) for record in printer.records(2 * len(names)))
        assert found == [(n, f"{when} {n}") for n in names for when in ("after", "before")], found

    def test_nothing_is_marked_unless_the_load_asks(self):
        with self.launch(key=KEY, slots=1, logMarks=False) as instance:
            printer = Printer(instance)
            printer.ask("a", "record", text="one\ntwo")
            printer.ask("a", "say", text='{"n": 1}')
            printer.records(3)
            assert b"fissile" not in printer.log, printer.log
