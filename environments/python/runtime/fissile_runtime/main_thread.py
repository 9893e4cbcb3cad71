"""Runs work from other threads on the main thread, one job at a time, until it is stopped.

Functions are imported there because module-level code may need it: `signal.signal` and
`asyncio.get_event_loop` fail on any other thread.
"""

import select
import signal
from collections import deque
from collections.abc import Callable

from .dispatcher import Dispatcher
from .handover import Handover
from .loop_dispatcher import LoopDispatcher
from .wakeup import Wakeup


class MainThread:
    def __init__(self) -> None:
        self._jobs: deque[Handover] = deque()
        self._stopped = False
        self._dispatcher: Dispatcher | None = None
        # A wait on a lock would miss a signal that came just before it, or to another thread.
        self._wakeup = Wakeup()
        self._events = select.poll()
        self._events.register(self._wakeup.reader, select.POLLIN)

    def call(self, work: Callable[[], None]) -> None:
        job = Handover(work)
        self._jobs.append(job)
        self._wakeup.set()
        job.wait()

    def dedicate_to(self, dispatcher: Dispatcher) -> None:
        """For a job to call. The thread then takes no other."""
        self._dispatcher = dispatcher

    def work(self) -> Dispatcher | None:
        """Returns when stopped, or with the dispatcher that the thread is to run from now on."""
        while not (self._stopped or self._dispatcher):
            # Set each time, because a function's own event loop may have unset it.
            signal.set_wakeup_fd(self._wakeup.writer, warn_on_full_buffer=False)
            self._events.poll()
            self._wakeup.clear()
            while self._jobs:
                self._jobs.popleft().run()
        return None if self._stopped else self._dispatcher

    def pass_signals_to(self, dispatcher: Dispatcher) -> None:
        """They go on waking the event loop itself, if the function has given that handlers."""
        earlier = signal.set_wakeup_fd(dispatcher.wakeup.writer, warn_on_full_buffer=False)
        if isinstance(dispatcher, LoopDispatcher) and earlier not in (-1, self._wakeup.writer):
            signal.set_wakeup_fd(earlier, warn_on_full_buffer=False)

    def stop(self) -> None:
        self._stopped = True
        self._wakeup.set()
        if self._dispatcher:
            self._dispatcher.stop()

    def close(self) -> None:
        self._wakeup.close()
