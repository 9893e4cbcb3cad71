"""Steady GETs and POSTs in the background, spread over routers as a load balancer would."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from tests.harness.servers import Process

from .client import Answer, Client
from .report import Row

METHODS = ("GET", "GET", "POST", "POST")
PAUSE = 0.005
PROBE_INTERVAL = 0.05
MOST_SECONDS = 600


class Traffic:
    """A client for each of `METHODS`. Every POST's body is unique, and nothing is retried."""

    def __init__(self, routers: Sequence[Process], path: str) -> None:
        self.answers: list[Answer] = []
        self.ready = [router.url for router in routers]
        self._routers = routers
        self._path = path
        self._stopped = threading.Event()
        self._deadline = time.monotonic() + MOST_SECONDS

    @contextmanager
    def running(self) -> Iterator[None]:
        threads = [threading.Thread(target=self._call, args=each) for each in enumerate(METHODS)]
        threads.append(threading.Thread(target=self._probe))
        try:
            for thread in threads:
                thread.start()
            yield
        finally:
            self._stopped.set()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()

    def _goes_on_after(self, seconds: float) -> bool:
        return not self._stopped.wait(seconds) and time.monotonic() < self._deadline

    def _probe(self) -> None:
        while self._goes_on_after(PROBE_INTERVAL):
            urls = [router.url for router in self._routers]
            # With none ready, requests go on, so that they count as failures.
            self.ready = list(filter(_is_ready, urls)) or urls

    def _call(self, number: int, method: str) -> None:
        clients: dict[str, Client] = {}
        for turn in itertools.count():
            if not self._goes_on_after(PAUSE):
                break
            ready = self.ready
            for url in clients.keys() - ready:
                clients.pop(url).close()
            url = ready[turn % len(ready)]
            if url not in clients:
                clients[url] = Client(url)
            body = f"{number}-{turn}".encode() if method == "POST" else None
            self.answers.append(clients[url].request(self._path, method, body))
        for client in clients.values():
            client.close()


def _is_ready(url: str) -> bool:
    with closing(Client(url, timeout=2)) as client:
        return client.request("/readyz").status == 200


def failures(answers: Sequence[Answer]) -> list[Row]:
    """A row for each status other than 200, with one example."""
    by_status = defaultdict(list)
    for answer in answers:
        if answer.status != 200:
            by_status[answer.status].append(answer)
    return [{"Failure": str(each[0]), "Count": len(each)} for each in by_status.values()]
