"""Answers a call on a link with an ASGI application, all on the event loop."""

import asyncio
from functools import partial
from typing import Any, cast

from . import current_call, event_loop
from .asgi import Message, add_request
from .call import Call
from .functions import Functions
from .log_marks import end_call
from .request_head import header_pairs
from .response import as_bytes, fail
from .tracebacks import log_failure
from .wire import Disconnected
from .wsgi import Refusal


class Exchange:
    #: The loop refers to a task only weakly.
    task: "asyncio.Task[None] | None" = None
    _changed: asyncio.Event | None = None
    _has_received = False

    def __init__(self, call: Call, loop: asyncio.AbstractEventLoop) -> None:
        self._call = call
        self._loop = loop
        event_loop.unfinished.add(self)

    @current_call.runs_calls
    async def run(self, functions: Functions) -> None:
        call, refusal = self._call, None
        method, target, header_lines = call.request()
        if current_call.is_followed:
            current_call.begin(header_lines)
        try:
            scope, headers = call.link.scope.copy(), header_pairs(header_lines, len(call.head))
            add_request(scope, method, target, headers)
            uid = dict(headers).get(b"x-fission-function-uid", b"") if functions.shared else b""
            app = cast(Any, functions.find(uid.decode("latin-1")))
            await app.asgi(scope, self._receive, self._send)
        except Refusal as error:
            refusal = error.with_traceback(None)
        except BaseException as error:  # `sys.exit()` in a function fails only its request.
            log_failure({"REQUEST_METHOD": method, "REQUEST_URI": target}, error)
        if current_call.current.get():
            end_call()
        if not call.has_ended:
            fail(call, refusal)
        if self._changed:
            self._changed.set()
        event_loop.unfinished.discard(self)
        self.task = None

    async def _receive(self) -> Message:
        call = self._call
        if not self._has_received:
            self._has_received = True
            return {"type": "http.request", "body": call.body, "more_body": False}
        changed = self._changes()
        while not (call.is_cancelled or call.has_ended):
            changed.clear()
            await changed.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        call = self._call
        if message["type"] == "http.response.start":
            call.start_response(message["status"], message.get("headers", ()))
            return
        body, last = message.get("body", b""), not message.get("more_body")
        try:
            rest = call.offer(as_bytes(body), last) if body or last else None
            while rest:
                changed = self._changes()
                while not call.may_offer():
                    changed.clear()
                    await changed.wait()
                rest = call.offer(rest, last)
        except Disconnected:
            if last:
                call.abort()
        if call.has_ended and self._changed:
            self._changed.set()
        if not last:
            await asyncio.sleep(0)  # Lets other tasks run, such as the one that stops a stream.

    def _changes(self) -> asyncio.Event:
        """Is set, on the loop, after each change of the call."""
        if self._changed is None:
            self._changed = asyncio.Event()
            self._call.on_change = partial(self._loop.call_soon_threadsafe, self._changed.set)
        return self._changed
