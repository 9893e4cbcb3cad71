"""The calls that run one at a time, and what must be written before the next of them begins.

The dispatcher's lock guards all of it.
"""

import sys
from collections import deque

from .call import Call
from .frames import ANNOUNCE, BEGIN, UNREPEATABLE, signal_frame
from .link import Link
from .links import Links

#: How long a function that computes keeps the GIL from the watcher. Python's own 5 ms is too long.
SWITCH_SECONDS = 0.0005


class Turns:
    def __init__(self, links: Links) -> None:
        self.waiting: deque[Call] = deque()
        self.current: Call | None = None
        #: When the current call counts as slow, and whether the watcher has found that it does.
        self.deadline = 0.0
        self.is_slow = False
        self._links = links
        #: The link with an answer that the next call's crash must not lose.
        self._owed: Link | None = None

    def begin(self) -> Call | None:
        """Gives the turn to the first call that waits, unless all have lost their links."""
        if not self.deadline:
            sys.setswitchinterval(min(sys.getswitchinterval(), SWITCH_SECONDS))
        while self.waiting:
            call = self.waiting[0]
            announces = call.flags & ANNOUNCE
            owed, self._owed = self._owed, None
            if owed and not (announces and owed is call.link):
                self._links.flush(owed, wait=True)
            if announces:
                call.link.output.append(signal_frame(BEGIN, call.number))
                self._links.flush(call.link, wait=True)
            # A write that fails closes its link, which takes that link's calls out of the queue.
            if not call.has_ended:
                self.current, call.has_begun = call, True
                return self.waiting.popleft()
        return None

    def end(self) -> None:
        if self.current and self.current.flags & UNREPEATABLE:
            self._owed = self.current.link
        self.current, self.is_slow = None, False
