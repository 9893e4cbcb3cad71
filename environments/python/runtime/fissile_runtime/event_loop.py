"""Runs `async def` functions on one event loop, so that requests can share what is bound to it."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any

_loop = asyncio.new_event_loop()


def _run_loop() -> None:
    while True:
        try:
            _loop.run_forever()
        except (SystemExit, KeyboardInterrupt):
            continue  # asyncio lets these out of a task, after failing the task with them.


threading.Thread(target=_run_loop, name="event loop", daemon=True).start()


def blocking(function: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
    """The task inherits the caller's context variables, and with them Flask's `request`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(function(*args, **kwargs), _loop).result()

    return call
