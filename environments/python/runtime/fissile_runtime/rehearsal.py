"""Loads and calls a sample function ahead of demand, so that a cold start does nothing new.

In the parent this runs imports, fills caches and lets the interpreter specialize its bytecode. In a
forked child it takes the page faults, which would otherwise be most of the cold start.
"""

import json
import os
import socket
from collections.abc import Callable

from . import event_loop
from .connection import Connection
from .frames import ANSWER, CALL, CONSTANTS, HEADER, SWITCHING
from .framework import Framework
from .handover import Handover
from .main_thread import MainThread
from .request_head import LOOPBACK
from .response import answer_plainly
from .runtime import Runtime
from .tracebacks import describe
from .trial import request, serve

#: The interpreter rewrites a function's bytecode once it has run about this often.
ROUNDS = 10

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "rehearsal")
_KEY = "rehearsal"
_GET = request("GET", "/?name=world", "", f"X-Fissile-Key: {_KEY}")
_POST = request("POST", "/", '{"name": "world"}', f"X-Fissile-Key: {_KEY}")


def _frame(kind: int, head: bytes) -> bytes:
    return HEADER.pack(len(head), 0, len(head) * (kind == CALL), kind, 0, 0) + head


_LINK = (
    request("GET", "/", "", f"X-Fissile-Mux: {_KEY}")
    + _frame(CONSTANTS, b"X-Fission-Function-Name: rehearsal\r\n")
    + _frame(CALL, b"GET /?name=world\r\nHost: localhost\r\nAccept: */*\r\n")
)


class _ThisThread(MainThread):
    def call(self, work: Callable[[], None]) -> None:
        job = Handover(work)
        job.run()
        job.wait()


class Rehearsal:
    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._app = framework.new_app()
        self._module = f"{framework.name.lower()}_function"

    def in_full(self) -> None:
        for _ in range(ROUNDS):
            self._play(_FOLDER, 0, _GET, _POST)
            self.briefly()
        describe(Exception())

    def briefly(self) -> None:
        self._play(os.path.join(_FOLDER, f"{self._module}.py"), 1)

    def _play(self, package: str, slots: int, *requests: bytes) -> None:
        """With one slot, it also makes a call on a link."""
        entry_point = f"{self._module}.main"
        load = {"filepath": package, "functionName": entry_point, "key": _KEY, "slots": slots}
        thread = _ThisThread()
        # Its calls are quick, so it needs no watcher, and a parent must have no other thread.
        runtime = Runtime(
            thread, lambda _: None, self._framework, self._app, code_folder=_FOLDER, bearer=_KEY
        )
        bearer = f"Authorization: Bearer {_KEY}"
        serve(
            runtime.handle, request("POST", "/v2/specialize", json.dumps(load), bearer), *requests
        )
        if slots == 1:
            _call_on_link(runtime, thread)
        event_loop.close()
        runtime.close()
        thread.close()


def probe() -> None:
    """The least that a connection's thread does."""
    serve(lambda _, writer: answer_plainly(writer, 200, "OK"), _GET)


def _call_on_link(runtime: Runtime, thread: MainThread) -> None:
    client, server = socket.socketpair()
    with client:
        client.sendall(_LINK)
        connection = Connection(server, LOOPBACK, LOOPBACK, runtime.handle)
        if runtime.opens_link(connection.wire.peek(len(_LINK))):
            connection.serve()
        if dispatcher := thread.work():
            dispatcher.stop()  # It still runs the calls that it has.
            dispatcher.run()
        *_, kind, _, status = HEADER.unpack_from(
            client.recv(4096, socket.MSG_DONTWAIT), len(SWITCHING)
        )
    if (kind, status) != (ANSWER, 200):
        raise RuntimeError("a trial call failed")
