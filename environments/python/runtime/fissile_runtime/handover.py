"""Work that one thread waits for while another runs it."""

from collections.abc import Callable
from queue import SimpleQueue


class Handover:
    def __init__(self, work: Callable[[], None]) -> None:
        self.has_begun = False
        self._work = work
        self._outcome: SimpleQueue[Exception | None] = SimpleQueue()

    def run(self) -> None:
        try:
            self._work()
        except Exception as error:
            self._outcome.put(error)
        else:
            self._outcome.put(None)

    def refuse(self, error: Exception) -> None:
        self._outcome.put(error)

    def wait(self) -> None:
        if error := self._outcome.get():
            raise error
