"""Answers a request on an HTTP connection with an ASGI application.

The application runs on the event loop. It sends errands to the connection's thread, which does all
the reading and writing, so a slow client never holds up the loop.
"""

import asyncio
from collections.abc import Iterator
from queue import Empty, SimpleQueue

from . import current_call, event_loop, forks
from .asgi import AsgiApplication, Message, request_scope
from .log_marks import end_call
from .tracebacks import log_failure
from .wire import RECEIVE_BYTES, Disconnected, Wire
from .wsgi import Environ, Refusal, StartResponse, plain_text

#: How often a connection that waits for the application looks whether its client has left.
WATCH_SECONDS = 0.25

_READ = "fissile.read"
_ENDED = "fissile.ended"


class Exchange:
    """One request. Iterating over it, on the connection's thread, gives the response's body."""

    def __init__(
        self, application: AsgiApplication, environ: Environ, start_response: StartResponse
    ) -> None:
        self._application = application
        self._environ = environ
        self._start_response = start_response
        self._loop = event_loop.running_loop()
        self._errands: SimpleQueue[Message] = SimpleQueue()
        self._refusal: Refusal | None = None
        # The rest belongs to the loop.
        self._changed = asyncio.Event()
        self._head: Message | None = None
        self._received: Message | None = None
        self._more_body = True
        self._reading = False
        self._unwritten = 0
        self._over = False
        if environ.get("CONTENT_LENGTH", "0") == "0" and "HTTP_TRANSFER_ENCODING" not in environ:
            self._take(b"", more=False)

    def __iter__(self) -> Iterator[bytes]:
        event_loop.unfinished.add(self)
        self._loop.call_soon_threadsafe(self._begin, request_scope(self._environ))
        started = False
        while (errand := self._next_errand())["type"] != _ENDED:
            if errand["type"] == _READ:
                self._read()
                continue
            if not started:
                if self._refusal:
                    raise self._refusal
                self._start_response(errand["head"]["status"], errand["head"].get("headers", ()))
                started = True
            yield errand.get("body", b"")
            if not errand.get("more_body"):
                return
            self._loop.call_soon_threadsafe(self._written)
        if started:
            raise Disconnected  # Only closing tells the client that the body is not whole.
        yield from plain_text(self._start_response, 500, "Internal Server Error")

    def close(self) -> None:
        if not self._over:
            self._loop.call_soon_threadsafe(self._end)

    def _next_errand(self) -> Message:
        wire: Wire = self._environ["fissile.wire"]
        while True:
            try:
                return self._errands.get(timeout=WATCH_SECONDS)
            except Empty:
                if wire.has_ended():
                    self.close()

    def _read(self) -> None:
        try:
            data = self._environ["wsgi.input"].read1(RECEIVE_BYTES)
        except Refusal as refusal:
            self._refusal = refusal
            self.close()
        else:
            self._loop.call_soon_threadsafe(self._take, data, bool(data))

    def _begin(self, scope: Message) -> None:
        self._task = self._loop.create_task(self._run(scope))

    async def _run(self, scope: Message) -> None:
        # Background tasks run here, after the connection's thread is done with the call.
        current_call.begin(self._environ["fissile.header_lines"])
        try:
            await self._application(scope, self._receive, self._send)
        except BaseException as error:  # `sys.exit()` in a function fails only its request.
            if self._refusal is None:
                log_failure(self._environ, error)
        finally:
            self._errands.put({"type": _ENDED})
            event_loop.unfinished.discard(self)
            del self._task
            end_call()

    async def _receive(self) -> Message:
        while self._received is None and not self._over:
            if self._more_body and not self._reading:
                self._reading = True
                self._errands.put({"type": _READ})
            await self._next_change()
        message, self._received = self._received, None
        return message or {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if forks.is_child:
            forks.leave()
        if message["type"] == "http.response.start":
            self._head = message
            return
        self._errands.put({**message, "head": self._head})
        if not message.get("more_body"):
            self._end()
        elif self._over:
            await asyncio.sleep(0)  # Lets the task that watches for the disconnect stop a stream.
        else:
            self._unwritten += 1
            while self._unwritten and not self._over:
                await self._next_change()

    async def _next_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _take(self, data: bytes, more: bool) -> None:
        self._received = {"type": "http.request", "body": data, "more_body": more}
        self._more_body = more
        self._reading = False
        self._changed.set()

    def _written(self) -> None:
        self._unwritten -= 1
        self._changed.set()

    def _end(self) -> None:
        self._over = True
        self._changed.set()
