"""Runs work from connection threads on the main thread, one job at a time, until a signal comes.

Functions are imported there because module-level code may need it: `signal.signal` and
`asyncio.get_event_loop` fail on any other thread.
"""

import os
import select
import signal
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue


class MainThread:
    def __init__(self) -> None:
        self._jobs: deque[tuple[Callable[[], None], SimpleQueue[Exception | None]]] = deque()
        self._stopped = False
        # A wait on a lock would miss a signal that came just before it, or to another thread.
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        self._events = select.poll()
        self._events.register(self._reader, select.POLLIN)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)

    def call(self, work: Callable[[], None]) -> None:
        outcome: SimpleQueue[Exception | None] = SimpleQueue()
        self._jobs.append((work, outcome))
        os.write(self._writer, b"\0")
        if error := outcome.get():
            raise error

    def work_until_stopped(self) -> None:
        while not self._stopped:
            self.work_for(None)

    def work_for(self, seconds: float | None) -> None:
        """Runs the jobs that arrive in time."""
        # Set each time, because a function's own event loop may have unset it.
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        if self._events.poll(None if seconds is None else seconds * 1000):
            os.read(self._reader, 256)
        while self._jobs:
            work, outcome = self._jobs.popleft()
            try:
                work()
            except Exception as error:
                outcome.put(error)
            else:
                outcome.put(None)

    def _stop(self, *_: object) -> None:
        self._stopped = True
        os.write(self._writer, b"\0")
