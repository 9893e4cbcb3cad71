"""The clients of functions. Each makes one call after another, and checks every answer."""

import json
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect

from tests.harness.brokers.broker import Broker, Message

from ..client import NO_ANSWER, Answer, Client
from ..procfs import MIB
from .balancer import Balancer, Member
from .estate import CHANGING, ECHO, STEADY, TOPIC
from .record import BROKEN, BROKER, HUNG, WRONG, Call, Record

TIMEOUT = 90
DOTS = ECHOES = 10
RECONNECTS = 0.1


def failure_of(answer: Answer) -> str:
    """For an answer that is not the one that was wanted."""
    if answer.status == NO_ANSWER:
        return HUNG if answer.body.startswith(b"TimeoutError") else BROKEN
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(answer.body)["reason"])
    return WRONG


class Caller:
    def __init__(self, name: str, seed: int, balancer: Balancer, record: Record) -> None:
        self._name, self._balancer, self._record = name, balancer, record
        self._chance = random.Random(f"{seed} {name}")
        self._count = 0
        self._connections: dict[Member, Client] = {}

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _begin(self, kind: str, method: str, function: str = "") -> tuple[Call, Member]:
        self._count += 1
        function = function or self._chance.choice((STEADY, CHANGING))
        began = time.monotonic()
        router = self._chance.choice(self._balancer.routers())
        call = Call(kind, f"{self._name}-{self._count}", router.name, began, 0, function, method)
        return call, router

    def _end(self, call: Call, failure: str = "", detail: str = "") -> None:
        ended = time.monotonic()
        self._record.calls.append(replace(call, ended=ended, failure=failure, detail=detail))

    def _send(self, call: Call, router: Member, query: str, body: bytes, **headers: str) -> Answer:
        if self._chance.random() < RECONNECTS:
            self.close()
        client = self._connections.setdefault(router, Client(router.url, TIMEOUT))
        path = f"/{call.function}?id={call.id}{query}"
        return client.request(path, call.method, body or None, headers)

    def _exchange(self, kind: str, body: bytes = b"", query: str = "", tail: bytes = b"") -> None:
        call, router = self._begin(kind, "POST" if body else "GET")
        answer = self._send(call, router, query, body)
        version, _, rest = answer.body.partition(b" ")
        if answer.status == 200 and rest == f"{call.id} ".encode() + body + tail:
            self._end(replace(call, version=int(version)))
        else:
            self._end(call, failure_of(answer), str(answer))

    def get(self) -> None:
        self._exchange("small GET")

    def post(self) -> None:
        """It stays in the function for a while, so that kills meet POSTs there."""
        self._exchange("small POST", b"payload", "&sleep=0.1")

    def large(self) -> None:
        self._exchange("large POST", self._chance.randbytes(self._chance.randint(MIB // 8, MIB)))

    def stream(self) -> None:
        self._exchange("stream", query=f"&dots={DOTS}", tail=b"." * DOTS)

    def submit(self) -> None:
        call, router = self._begin("async", "POST")
        answer = self._send(call, router, "", b"payload", **{"X-Fission-Invoke-Mode": "async"})
        self._end(call, *(() if answer.status == 202 else (failure_of(answer), str(answer))))

    def websocket(self) -> None:
        call, router = self._begin("WebSocket", "GET", ECHO)
        url = f"ws{router.url.removeprefix('http')}/{ECHO}"
        try:
            with connect(url, proxy=None, open_timeout=TIMEOUT, ping_interval=None) as socket:
                for message in (call.id, *map(str, range(ECHOES))):
                    socket.send(message)
                    if (echo := socket.recv(TIMEOUT)) != message:
                        return self._end(call, WRONG, repr(echo))
                    time.sleep(0.1)
        except InvalidStatus as error:
            answer = Answer(error.response.status_code, bytes(error.response.body), 0, 0)
            return self._end(call, failure_of(answer), str(answer))
        except (OSError, WebSocketException) as error:
            return self._end(call, HUNG if isinstance(error, TimeoutError) else BROKEN, repr(error))
        return self._end(call)

    def publish(self, broker: Broker) -> None:
        call, _ = self._begin("message", "POST", CHANGING)
        broker.publish(TOPIC, [Message(call.id.encode())])
        self._end(replace(call, via=BROKER))


def mix(broker: Broker) -> dict[str, tuple[Callable[[Caller], None], float]]:
    """By name, what each client does, and the seconds that it rests between calls."""
    return {
        "get-a": (Caller.get, 0.1),
        "get-b": (Caller.get, 0.1),
        "post-a": (Caller.post, 0.02),
        "post-b": (Caller.post, 0.02),
        "post-c": (Caller.post, 0.02),
        "large": (Caller.large, 0.5),
        "stream": (Caller.stream, 0.05),
        "websocket": (Caller.websocket, 0.05),
        "async": (Caller.submit, 0.2),
        "message": (lambda caller: caller.publish(broker), 0.2),
    }
