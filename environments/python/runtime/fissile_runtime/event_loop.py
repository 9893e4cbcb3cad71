"""Runs `async def` functions on one event loop, so that requests can share what is bound to it.

The loop is made when first needed, and has a thread from its first task on, unless it was
claimed by one.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from . import forks

#: The requests whose tasks have not ended, though their responses may have.
unfinished: set[object] = set()

_lock = threading.RLock()
_loop: asyncio.AbstractEventLoop | None = None
_thread: threading.Thread | None = None


def loop() -> asyncio.AbstractEventLoop:
    """The loop, which module-level code may still run by itself."""
    global _loop
    with _lock:
        if _loop is None or _loop.is_closed():
            # Not the policy's, which a module may have set: the dispatcher relies on its insides.
            _loop = asyncio.SelectorEventLoop()
        return _loop


def running_loop() -> asyncio.AbstractEventLoop:
    global _thread
    with _lock:
        if _thread is None:
            _thread = threading.Thread(target=run, args=(loop(),), name="event loop", daemon=True)
            _thread.start()
        return loop()


def claim() -> asyncio.AbstractEventLoop:
    """The loop, which the calling thread is going to `run`."""
    global _thread
    with _lock:
        _thread = threading.current_thread()
        return loop()


def close() -> None:
    """Leaves no thread and no descriptor, which forked children would share."""
    global _loop, _thread
    if _loop is not None:
        if _thread is not None and _thread is not threading.current_thread():
            _loop.call_soon_threadsafe(_loop.stop)
            _thread.join()
        _loop.close()
    _loop = _thread = None


def blocking(function: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
    """The task inherits the caller's context variables, and with them Flask's `request`."""

    async def task(*args: Any, **kwargs: Any) -> Any:
        try:
            return await function(*args, **kwargs)
        finally:
            if forks.is_child:
                forks.leave()

    def call(*args: Any, **kwargs: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(task(*args, **kwargs), running_loop()).result()

    return call


def run(events: asyncio.AbstractEventLoop) -> None:
    while True:
        try:
            return events.run_forever()
        except (SystemExit, KeyboardInterrupt):
            continue  # asyncio lets these out of a task, after failing the task with them.
