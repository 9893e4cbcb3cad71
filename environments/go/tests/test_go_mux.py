"""The link's conformance suite, with one thread for goroutines and with several."""

import contextlib
import functools
from pathlib import Path

from go_function import Instance, build
from mux_conformance import Conformance, Trailers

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
