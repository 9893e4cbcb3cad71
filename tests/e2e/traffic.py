"""Calls to the probe: one, many at once, held open, or as steady load."""

import http.client
import json
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from tests.harness.clients import wait_until


@dataclass
class Answer:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def facts(self):
        assert self.status == 200, self.body
        return self.json

    @property
    def refusal(self):
        return self.status, self.json.get("reason")


def connect(router):
    return http.client.HTTPConnection(urlsplit(router.url).netloc, timeout=90)


def exchange(connection, name, method="GET", **query):
    body = b"payload" if method == "POST" else None
    connection.request(method, f"/{name}?{urlencode(query)}", body)
    response = connection.getresponse()
    return Answer(response.status, response.headers, response.read())


def send(router, name, method="GET", **query):
    connection = connect(router)
    try:
        return exchange(connection, name, method, **query)
    finally:
        connection.close()


def call(router, name, **query):
    """What the probe says to a request that must succeed."""
    return send(router, name, **query).facts


def burst(routers, name, count, **query):
    """`count` requests that set off together, dealt out to the routers."""
    barrier = threading.Barrier(count)

    def one(index):
        barrier.wait()
        return send(routers[index % len(routers)], name, **query)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(one, range(count)))


class Gate:
    """Keeps calls inside the probe until the test lets them go."""

    def __init__(self, arrivals, opening):
        self.arrivals, self.opening = arrivals, opening
        self.query = {"arrivals": arrivals.url, "gate": opening.url}
        self.pool = ThreadPoolExecutor(128)
        self.calls = []

    def send(self, routers, name, count=1, **query):
        for index in range(count):
            router = routers[index % len(routers)]
            self.calls.append(self.pool.submit(send, router, name, **self.query, **query))

    def inside(self):
        """How many calls each instance has taken."""
        return Counter(self.arrivals.read().split())

    def await_inside(self, count):
        wait_until(lambda: self.inside().total() >= count, f"{count} calls at the gate")
        return self.inside()

    def answered(self):
        return [call.result() for call in self.calls if call.done()]

    def open(self):
        self.opening.write()
        return [call.result() for call in self.calls]

    def close(self):
        self.opening.write()
        self.pool.shutdown()


@dataclass
class Service:
    """All of a cluster's routers, behind one address."""

    url: str


@dataclass
class Sent:
    entry: str
    method: str
    began: float
    ended: float
    answer: Answer


class Load:
    """Clients that each send one request after another, on a connection that they keep.

    Like a load balancer, a client opens a connection only to a router that says it is ready.
    A Service is such a balancer itself, and is not asked.
    A client never sends a request twice, so each failure shows.
    """

    def __init__(self, routers, name, clients, methods=("GET",), pause=0.0, **query):
        self.routers, self.name, self.pause, self.query = routers, name, pause, query
        self.sent = []
        self.done = threading.Event()
        self.threads = [
            threading.Thread(
                target=self._client, args=(index, methods[index // len(routers) % len(methods)])
            )
            for index in range(clients)
        ]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        for thread in self.threads:
            thread.join()

    def _ready_connection(self, first):
        if isinstance(self.routers[0], Service):
            return connect(self.routers[0])
        for offset in range(len(self.routers)):
            connection = connect(self.routers[(first + offset) % len(self.routers)])
            try:
                if exchange(connection, "readyz").status == 200 and connection.sock:
                    return connection
            except (OSError, http.client.HTTPException):
                pass
            connection.close()
        raise ConnectionError("no router is ready")

    def _client(self, index, method):
        connection = None
        while not self.done.wait(self.pause):
            entry, began = uuid.uuid4().hex, time.monotonic()
            try:
                connection = connection or self._ready_connection(index)
                answer = exchange(connection, self.name, method, entry=entry, **self.query)
            except (OSError, http.client.HTTPException) as error:
                answer = Answer(0, {}, repr(error).encode())
            self.sent.append(Sent(entry, method, began, time.monotonic(), answer))
            # Now and then it connects afresh, which brings it back to a router that restarted.
            if connection and (not answer.status or not connection.sock or entry[:2] == "00"):
                connection.close()
                connection = None
        if connection:
            connection.close()

    def await_more(self, count):
        goal = len(self.sent) + count
        wait_until(lambda: len(self.sent) >= goal, f"{count} more answers")

    def failures(self):
        answers = (sent.answer for sent in self.sent)
        return [(answer.status, answer.body) for answer in answers if answer.status != 200]

    def assert_flawless(self, ledger):
        """No request failed, and the note that was the `ledger` has each POST once."""
        assert self.failures() == []
        runs = Counter(ledger.read().split())
        assert {runs[sent.entry] for sent in self.sent if sent.method == "POST"} == {1}
