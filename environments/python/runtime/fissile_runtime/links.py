"""The open links of an instance, and the one descriptor on which a thread waits for them all.

The dispatcher's lock guards all of it but `wait`.
"""

import select

from .link import Link
from .wakeup import Wakeup

MAX_EVENTS = 32

Events = list[tuple[int, int]]


class Links:
    def __init__(self) -> None:
        #: Ends a `wait`.
        self.wakeup = Wakeup()
        self._links: dict[int, Link] = {}
        self._epoll = select.epoll()
        self._epoll.register(self.wakeup.reader, select.EPOLLIN)

    def fileno(self) -> int:
        return self._epoll.fileno()

    def add(self, link: Link, received: bytes) -> None:
        self._epoll.register(link.socket, select.EPOLLIN)
        self._links[link.socket.fileno()] = link
        try:
            link.take(received)
        except OSError:
            self._drop(link)

    def wait(self, seconds: float | None) -> Events:
        return self._epoll.poll(seconds, MAX_EVENTS)

    def read(self, events: Events) -> None:
        for descriptor, _ in events:
            if link := self._links.get(descriptor):
                try:
                    link.receive()
                except OSError:
                    self._drop(link)
            elif descriptor == self.wakeup.reader:
                self.wakeup.clear()

    def flush(self, link: Link, *, wait: bool = False) -> None:
        """What the socket does not take is written when `wait` has reported room for it."""
        try:
            link.write(wait=wait)
        except OSError:
            self._drop(link)
        if link.is_open and link.is_full != bool(link.output):
            link.is_full = not link.is_full
            self._epoll.modify(link.socket, select.EPOLLIN | select.EPOLLOUT * link.is_full)

    def flush_all(self) -> None:
        for link in tuple(self._links.values()):
            if link.output:
                self.flush(link)

    def have_output(self) -> bool:
        return any(link.output for link in self._links.values())

    def close(self) -> None:
        for link in tuple(self._links.values()):
            self._drop(link)
        self._epoll.close()
        self.wakeup.close()

    def _drop(self, link: Link) -> None:
        link.is_open = False
        link.output.clear()
        del self._links[link.socket.fileno()]
        self._epoll.unregister(link.socket)
        link.socket.close()
        for call in tuple(link.calls.values()):
            link.dispatcher.cancel(call)
