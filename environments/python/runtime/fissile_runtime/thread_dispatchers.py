"""The dispatchers of a WSGI application, whose calls each keep a thread until they end."""

import math
from collections.abc import Callable
from functools import partial
from io import BytesIO
from time import monotonic

from .call import Call
from .dispatcher import PATIENT_SECONDS, SLOW_SECONDS, Dispatcher, Work
from .functions import Functions
from .handover import Handover
from .links import Links
from .request_head import add_request
from .response import fail, respond
from .thread_pool import Spawn
from .wire import Wire
from .wsgi import Refusal

#: Calls that take longer than this on average gain more from threads than the threads cost.
QUICK_SECONDS = 0.0002
#: Calls get threads while the time that recent ones took beyond that is over half of this.
MAX_EXCESS_SECONDS = 0.01


class _ThreadDispatcher(Dispatcher):
    def __init__(self, functions: Functions, links: Links, spawn: Spawn) -> None:
        super().__init__(functions, links, spawn)
        #: A response's `close` runs after its call has ended.
        self._unfinished: set[Call] = set()

    def has_work(self) -> bool:
        return super().has_work() or bool(self._unfinished)

    def _begin(self, work: Work) -> None:
        if isinstance(work, Handover):
            work.run()
            return
        environ = work.link.environ.copy()
        environ["wsgi.input"] = BytesIO(work.body)
        try:
            method, target, lines = work.request()
            add_request(environ, method, target, lines, len(work.head))
            app = self._functions.find(environ.get("HTTP_X_FISSION_FUNCTION_UID", ""))
        except Refusal as refusal:
            fail(work, refusal)
        else:
            self._unfinished.add(work)
            respond(app, environ, work)
            self._unfinished.remove(work)

    def _place_ready(self, now: float) -> float:
        """Gives each call a thread of its own."""
        while self._ready:
            work = self._ready.popleft()
            work.has_begun = True
            try:
                self._spawn(partial(self._begin, work))
            except RuntimeError as error:
                if isinstance(work, Call):
                    self._give_back(work)
                else:
                    work.refuse(Refusal(503, f"The instance cannot start a thread: {error}"))
        return math.inf


class PinnedDispatcher(_ThreadDispatcher):
    """With one slot, every call runs on the thread that imported the function."""

    #: What keeps that thread while other calls wait, and when they stop waiting for it.
    _blocker: Work | None = None
    _patience_ends = 0.0

    def run_request(self, serve: Callable[[], None]) -> None:
        work = Handover(serve)
        with self.lock:
            self._ready.append(work)
        self.wakeup.set()
        work.wait()

    def _place_ready(self, now: float) -> float:
        # The call before may just be tidying up after its answer. If it goes on, its client left.
        if self._ready and self._blocker is not self._running:
            self._blocker, self._patience_ends = self._running, now + PATIENT_SECONDS
        if self._ready and now < self._patience_ends:
            return self._patience_ends
        return super()._place_ready(now)


class PooledDispatcher(_ThreadDispatcher):
    """Any thread may be the runner. One that a call keeps is replaced, and goes when it ends."""

    _lone_call_seconds = SLOW_SECONDS
    _has_runner = False
    _excess_seconds = 0.0

    def open_link(self, wire: Wire) -> None:
        with self.lock:
            if not self._has_runner:
                self._spawn(self.run)
                self._has_runner = True
        super().open_link(wire)

    def _next(self) -> Work | None:
        if self._excess_seconds > MAX_EXCESS_SECONDS / 2:
            self._place_ready(0.0)
        return super()._next()

    def _begin(self, work: Work) -> None:
        if isinstance(work, Call):
            work.began = monotonic()
        super()._begin(work)

    def end(self, call: Call) -> None:
        # Measured before the answer is written, since the router may then take the processor.
        # One pause of the whole process must not look like a slow function either.
        seconds = monotonic() - call.began
        if seconds > QUICK_SECONDS or self._excess_seconds:
            excess = self._excess_seconds + min(seconds, SLOW_SECONDS) - QUICK_SECONDS
            self._excess_seconds = min(max(excess, 0.0), MAX_EXCESS_SECONDS)
        super().end(call)

    def _relieve_runner(self) -> None:
        # One slow call gives only itself a thread. With a second, all calls get one.
        self._excess_seconds += MAX_EXCESS_SECONDS / 2
        try:
            self._spawn(self.run)
        except RuntimeError:
            super()._relieve_runner()
        else:
            self._running = None
