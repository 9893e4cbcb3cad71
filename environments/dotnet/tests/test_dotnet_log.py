"""The marks in the C# runtime's log."""

import contextlib

import pytest
from log_conformance import LogMarks


class TestLog(LogMarks):
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _programs(cls, new_instance, functions):
        cls.new_instance, cls.package = staticmethod(new_instance), functions

    @contextlib.contextmanager
    def launch(self, **members):
        with self.new_instance() as instance:
            instance.load(self.package, "Printer", **members)
            yield instance

    def test_a_line_may_come_a_character_at_a_time(self, printer):
        printer.ask("a", "characters", text="é😀")
        printer.expect(("a", "-", "é😀1"))
