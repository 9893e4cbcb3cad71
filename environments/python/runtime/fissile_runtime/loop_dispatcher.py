"""The dispatcher of an ASGI application. The event loop's thread is the runner."""

import asyncio
import math
from collections import deque
from contextvars import Context
from time import monotonic
from typing import Any, cast

from . import event_loop, forks
from .asgi_link import Exchange
from .call import Call
from .dispatcher import SLOW_SECONDS, Dispatcher, Work
from .functions import Functions
from .link import Link
from .links import Links
from .thread_pool import Spawn
from .wire import Wire


class LoopDispatcher(Dispatcher):
    _loop: asyncio.AbstractEventLoop

    def __init__(self, functions: Functions, links: Links, spawn: Spawn, *, pinned: bool) -> None:
        """If `pinned`, the calling thread is going to `run` the loop."""
        super().__init__(functions, links, spawn)
        self._is_on_loop = pinned
        self._is_scheduled = False
        #: Each task copies the context in which it is made, so that must never be another call's.
        self._context = Context()
        if pinned:
            self._loop = event_loop.claim()

    def run(self) -> None:
        self._join_loop()
        event_loop.run(self._loop)

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def open_link(self, wire: Wire) -> None:
        with self.lock:
            if not self._is_on_loop:
                self._is_on_loop, self._loop = True, event_loop.running_loop()
                self._loop.call_soon_threadsafe(self._join_loop)
        super().open_link(wire)

    def _join_loop(self) -> None:
        self._context.run(self._loop.add_reader, self._links.fileno(), self._read)

    def _read(self) -> None:
        if forks.is_child:
            forks.leave()
        with self.lock:
            self._links.read(self._links.wait(0))
        self._run_ready()

    def _resume(self) -> None:
        self._is_scheduled = False
        self._run_ready()

    def _begin(self, work: Work) -> None:
        """Makes the call a task and takes its first step now, which for a quick one is the last."""
        exchange = Exchange(cast(Call, work), self._loop)
        queue: deque[asyncio.Handle] = cast(Any, self._loop)._ready
        before = len(queue)
        exchange.task = self._loop.create_task(exchange.run(self._functions))
        # `eager_start` does this from Python 3.12 on. Other threads append to the queue too, and
        # their callbacks must keep their order, so if one has, the task waits for the loop.
        if len(queue) == before + 1:
            step = queue[before]
            del queue[before]
            step._run()

    def _write_answer(self, link: Link) -> None:
        if self._is_stuck or not self._open_calls:
            self.flush(link)
        elif not self._is_scheduled:
            # Other tasks may end in this round of the loop, or one of them may block it.
            self._is_scheduled = True
            self._loop.call_soon(self._resume, context=self._context)
            self._watcher.look_by(monotonic() + SLOW_SECONDS)

    def _needs_stand_in(self) -> bool:
        # A task that has waited once may block the loop at any time, out of the runner's sight.
        return self._is_stuck or self._turns.is_slow

    def _place_ready(self, now: float) -> float:
        if self._ready and not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon_threadsafe(self._resume, context=self._context)
        return math.inf
