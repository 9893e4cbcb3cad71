"""Runs work from connection threads on the main thread, one job at a time.

Functions are imported there because module-level code may need it: `signal.signal` and
`asyncio.get_event_loop` fail on any other thread.
"""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import TypeVar

Result = TypeVar("Result")


class MainThread:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def call(self, work: Callable[[], Result]) -> Result:
        outcome: Future[Result] = Future()

        def job() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

        self._jobs.put(job)
        return outcome.result()

    def stop(self) -> None:
        """Safe in a signal handler, since `SimpleQueue.put` is reentrant."""
        self._jobs.put(None)

    def work_until_stopped(self) -> None:
        while job := self._jobs.get():
            job()

    def work_for(self, seconds: float) -> None:
        """Runs the next job, if one arrives in time."""
        with contextlib.suppress(Empty):
            if job := self._jobs.get(timeout=seconds):
                job()
