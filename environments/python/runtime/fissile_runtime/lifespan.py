"""ASGI's lifespan: an application's startup before its first request, and its shutdown."""

import asyncio
import sys
from typing import Any

from . import event_loop
from .asgi import AsgiApplication, Message
from .entry_point import LoadError
from .log_marks import write_error
from .tracebacks import describe


class _Unsupported(Exception):
    """The application takes the lifespan for a request."""


class Lifespan:
    """For the thread that runs the event loop, while the loop is not running."""

    def __init__(self, application: AsgiApplication) -> None:
        #: What the application has put here is in each request's scope.
        self.state: dict[str, Any] = {}
        self._application = application
        self._loop = event_loop.loop()
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._reply: asyncio.Future[Message] = self._loop.create_future()
        self._error: BaseException | None = None

    def start(self) -> None:
        self._task = self._loop.create_task(self._run())
        if failure := self._announce("startup"):
            raise LoadError(f"The application failed to start.\n{failure}")
        # By the specification, an exception means that the application has no lifespan.
        has_listened = self._events.empty()
        if has_listened and self._error and not isinstance(self._error, _Unsupported):
            sys.stderr.write(f"Serving without a lifespan, which raised:\n{describe(self._error)}")

    def stop(self) -> None:
        if not self._task.done() and (failure := self._announce("shutdown")):
            write_error(f"The application failed to shut down.\n{failure}\n")

    def _announce(self, event: str) -> str | None:
        """Waits for the application's reply, and gives its words if it has failed."""
        self._reply = self._loop.create_future()
        self._events.put_nowait({"type": f"lifespan.{event}"})
        either: list[asyncio.Future[Any]] = [self._reply, self._task]
        self._loop.run_until_complete(asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED))
        if not (self._reply.done() and self._reply.result()["type"].endswith(".failed")):
            return None
        # Starlette's message is a traceback that is mostly its own frames, and then it raises.
        message = str(self._reply.result().get("message") or "It gave no reason.")
        return describe(self._error) if self._error else message

    async def _run(self) -> None:
        scope = {
            "type": "lifespan",
            "asgi": {"version": "3.0", "spec_version": "2.0"},
            "state": self.state,
        }
        try:
            await self._application(scope, self._events.get, self._send)
        except BaseException as error:  # `sys.exit()` must not end the runtime.
            self._error = error

    async def _send(self, message: Message) -> None:
        if not message["type"].startswith("lifespan."):
            raise _Unsupported
        if not self._reply.done():
            self._reply.set_result(message)
