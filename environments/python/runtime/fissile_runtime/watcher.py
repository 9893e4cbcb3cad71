"""A thread that looks at a dispatcher at the times that it asks for, and otherwise sleeps."""

import math
import select
import threading
from collections.abc import Callable
from time import monotonic

from .thread_pool import Spawn
from .wakeup import Wakeup

#: Is told whether the links are ready. Gives the time of the next look, and whether links that
#: become ready before then should bring it forward.
Look = Callable[[bool], tuple[float, bool]]


class Watcher:
    def __init__(self, look: Look, lock: threading.Lock, links: int, spawn: Spawn) -> None:
        """`look` is called with `lock` held. `links` is their descriptor."""
        self.next_look = math.inf
        self._look = look
        self._lock = lock
        self._links = links
        self._spawn = spawn
        #: The thread makes it, so that a first call does not wait for that.
        self._wakeup: Wakeup | None = None
        self._is_started = False

    def look_by(self, time: float) -> None:
        """The caller holds the lock."""
        if time >= self.next_look:
            return
        if self._wakeup:
            self._wakeup.set()
        elif not self._is_started:
            try:
                self._spawn(self._watch)
            except RuntimeError:
                return  # The next call tries again.
            self._is_started = True
        self.next_look = time

    def _watch(self) -> None:
        try:
            wakeup = Wakeup()
        except OSError:  # Out of descriptors. The next call tries again.
            with self._lock:
                self._is_started, self.next_look = False, math.inf
            return
        with self._lock:
            self._wakeup = wakeup
        asleep, reading = select.poll(), select.poll()
        for events in (asleep, reading):
            events.register(wakeup.reader, select.POLLIN)
        reading.register(self._links, select.POLLIN)
        reads = False
        while True:
            wait = max(self.next_look - monotonic(), 0) * 1000
            ready = dict((reading if reads else asleep).poll(None if wait == math.inf else wait))
            if wakeup.reader in ready:
                wakeup.clear()
            with self._lock:
                if self._links in ready or monotonic() >= self.next_look:
                    self.next_look, reads = self._look(self._links in ready)
