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
        self._wakeup = Wakeup()
        self._is_started = False

    def look_by(self, time: float) -> None:
        """The caller holds the lock."""
        if time >= self.next_look:
            return
        if self._is_started:
            self._wakeup.set()
        else:
            try:
                self._spawn(self._watch)
            except RuntimeError:
                return  # The next call tries again.
            self._is_started = True
        self.next_look = time

    def close(self) -> None:
        self._wakeup.close()

    def _watch(self) -> None:
        asleep, reading = select.poll(), select.poll()
        for events in (asleep, reading):
            events.register(self._wakeup.reader, select.POLLIN)
        reading.register(self._links, select.POLLIN)
        reads = False
        while True:
            wait = max(self.next_look - monotonic(), 0) * 1000
            ready = dict((reading if reads else asleep).poll(None if wait == math.inf else wait))
            if self._wakeup.reader in ready:
                self._wakeup.clear()
            with self._lock:
                if self._links in ready or monotonic() >= self.next_look:
                    self.next_look, reads = self._look(self._links in ready)
