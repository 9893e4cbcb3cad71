"""Takes calls from the links and begins them, at once or in turn.

One thread, the runner, reads the links and runs their calls itself, because passing a call to
another thread costs more than a quick function does. A watcher steps in when a call keeps the
runner for too long: it writes the answers that are ready, returns the calls that wait their turn,
and sees that the links are still read. Subclasses say which thread is the runner.
"""

import math
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic

from . import forks
from .call import Call
from .frames import IN_TURN, RETURN, SWITCHING, signal_frame
from .functions import Functions
from .handover import Handover
from .link import Link
from .links import Links
from .thread_pool import Spawn
from .turns import Turns
from .watcher import Watcher
from .wire import Wire

#: With `poll`'s rounding and the wait for the GIL, the watcher acts after about 3 ms.
SLOW_SECONDS = 0.002
#: For a runner that cannot be replaced, so that a function that is merely not quick wakes nobody.
PATIENT_SECONDS = 0.25

Work = Call | Handover


class Dispatcher:
    #: How long a call may keep the runner when no answer and no other call waits for it.
    _lone_call_seconds = PATIENT_SECONDS

    def __init__(self, functions: Functions, links: Links, spawn: Spawn) -> None:
        self.lock = threading.Lock()
        self.wakeup = links.wakeup
        self._functions = functions
        self._spawn = spawn
        self._links = links
        self._watcher = Watcher(self._look, self.lock, links.fileno(), spawn)
        self._ready: deque[Work] = deque()
        self._turns = Turns(links)
        self._open_calls = 0
        #: What keeps the runner, and when the watcher steps in.
        self._running: Work | None = None
        self._deadline = 0.0
        #: Whether the watcher reads the links until the runner is back.
        self._is_stuck = False
        self._is_draining = self._is_stopped = False

    def run(self) -> None:
        """Makes this thread the runner, until it is stopped or replaced."""
        while self._run_ready() and not self._is_stopped:
            events = self._links.wait(None)
            with self.lock:
                self._links.read(events)

    def stop(self) -> None:
        self._is_stopped = True
        self.wakeup.set()

    def run_request(self, serve: Callable[[], None]) -> None:
        """Serves a call that came over HTTP, on the thread that suits the function."""
        serve()

    def open_link(self, wire: Wire) -> None:
        wire.send(SWITCHING)
        link = Link(self, wire.detach(), wire.environ)
        with self.lock:
            self._links.add(link, wire.pending)
        self.wakeup.set()

    def drain(self) -> None:
        """Calls that come from now on are returned, so that a busy link cannot keep the process."""
        self._is_draining = True

    def has_work(self) -> bool:
        with self.lock:
            return bool(self._open_calls or self._links.have_output())

    def will_block(self, call: Call) -> None:
        """The call waits for a frame, so another thread must read the links."""
        with self.lock:
            if call is self._running and not self._is_stuck:
                self._deadline = 0.0
                self._watcher.look_by(0.0)

    # The caller of these holds the lock.

    def admit(self, call: Call) -> None:
        self._open_calls += 1
        if self._is_draining:
            self._give_back(call)
        elif call.flags & IN_TURN:
            self._turns.waiting.append(call)
        else:
            self._ready.append(call)

    def cancel(self, call: Call) -> None:
        if call.has_begun:
            call.cancel()
        else:
            (self._turns.waiting if call.flags & IN_TURN else self._ready).remove(call)
            self._give_back(call)

    def end(self, call: Call) -> None:
        """Its last frame is in the output."""
        self._forget(call)
        if call is not self._running:
            self._write_answer(call.link)
        elif self._is_stuck:
            # The runner is about to be back, so the calls that follow this answer can wait for it.
            self._is_stuck, self._deadline = False, monotonic() + SLOW_SECONDS
            self._watcher.look_by(self._deadline)
            self.flush(call.link)
        elif not (self._ready or self._turns.waiting):
            # The function may work on after its answer, and there is no batch to join.
            self.flush(call.link)

    def flush(self, link: Link) -> None:
        self._links.flush(link)
        if link.is_full and self._running:
            self._deadline = min(self._deadline, monotonic() + SLOW_SECONDS)
            self._watcher.look_by(self._deadline)

    def _forget(self, call: Call) -> None:
        call.has_ended = True
        del call.link.calls[call.number]
        self._open_calls -= 1
        if call is self._turns.current:
            self._turns.end()

    def _give_back(self, call: Call) -> None:
        if call.link.is_open:
            call.link.output.append(signal_frame(RETURN, call.number))
        self._forget(call)

    def _give_back_waiting(self) -> None:
        while self._turns.waiting:
            self._give_back(self._turns.waiting.popleft())

    def _run_ready(self) -> bool:
        """Runs calls until none can begin, and tells whether this thread is still the runner."""
        work: Work | None = None
        while True:
            if forks.is_child:
                forks.leave()
            with self.lock:
                if work is not None:
                    if work is not self._running:
                        return False
                    self._running, self._is_stuck = None, False
                work = self._running = self._next()
                if work is None:
                    self._links.flush_all()
                    return True
                if self._deadline < self._watcher.next_look:
                    self._watcher.look_by(self._deadline)
            self._begin(work)

    def _next(self) -> Work | None:
        turns = self._turns
        if self._ready:
            work = self._ready.popleft()
            work.has_begun = True
            lone = not (self._ready or turns.waiting or self._links.have_output())
            self._deadline = monotonic() + (self._lone_call_seconds if lone else SLOW_SECONDS)
            return work
        if turns.is_slow:
            self._give_back_waiting()
        elif turns.waiting and turns.current is None and (call := turns.begin()):
            self._deadline = turns.deadline = monotonic() + SLOW_SECONDS
            return call
        return None

    def _look(self, links_are_ready: bool) -> tuple[float, bool]:
        now, turns = monotonic(), self._turns
        if turns.current and now >= turns.deadline:
            turns.is_slow = True
        if self._running and now >= self._deadline and not self._is_stuck:
            self._relieve_runner()
        next_look, stands_in = math.inf, self._needs_stand_in()
        if stands_in:
            if links_are_ready:
                self._links.read(self._links.wait(0))
            next_look = self._place_ready(now)
        if stands_in or turns.is_slow:
            self._give_back_waiting()
        self._links.flush_all()
        # Also for a call that is over, which spares the runner from waking the watcher for each.
        for deadline in (self._deadline, turns.deadline):
            if deadline > now:
                next_look = min(next_look, deadline)
        return next_look, stands_in

    # What subclasses decide. All but `_begin` are called with the lock held.

    def _begin(self, work: Work) -> None:
        raise NotImplementedError

    def _write_answer(self, link: Link) -> None:
        """For a call that has ended outside the runner's batch."""
        self.flush(link)

    def _relieve_runner(self) -> None:
        self._is_stuck = True

    def _needs_stand_in(self) -> bool:
        return self._is_stuck

    def _place_ready(self, now: float) -> float:
        """Finds a thread for the calls that the watcher has read. Gives the time to try again."""
        raise NotImplementedError
