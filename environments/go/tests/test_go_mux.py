"""The link's conformance suite, with one thread for goroutines and with several."""

import contextlib
import functools
from pathlib import Path

from go_function import Instance, build
from log_conformance import call_of, parse
from mux_client import Link
from mux_conformance import KEY, Conformance, Trailers

FUNCTION = Path(__file__).parent / "functions" / "conformance" / "function.go"


@functools.cache
def binary():
    return build(FUNCTION.read_text()).binary


class TestOneThread(Conformance, Trailers):
    threads = "1"

    @contextlib.contextmanager
    def launch(self, folder, listener, key, slots):
        variables = {"FISSILE_CALL_KEY": key, "GOMAXPROCS": self.threads}
        with Instance(binary(), listener=listener, **variables) as instance:
            assert instance.reported == b"m"
            yield instance.process


class TestSeveralThreads(TestOneThread):
    threads = "4"


def test_a_panic_is_one_record_with_the_id():
    with Instance(binary(), FISSILE_CALL_KEY=KEY, FISSILE_LOG_MARKS="1") as instance:
        with contextlib.closing(Link(instance.address, KEY, call_of(0, "a", "fail"))) as link:
            assert link.answer(0).status == 500
        (found,) = parse(instance.log.encode())
    assert (found.id, found.level) == ("a", "error")
    assert found.text.startswith("panic serving GET /") and "main.Handler" in found.text
