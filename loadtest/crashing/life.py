"""One run of the server, from its start to its kill, as its clients see it."""

import json
import threading
from collections import Counter
from contextlib import closing
from typing import Any

from tests.harness.servers import Server

from ..client import NO_ANSWER, Answer, Client
from ..tools import Failure
from .ledger import Ledger


class Killed(Exception):
    """Ends a client."""


class Life:
    """In a life that `collects`, garbage has no grace period, and so is really removed.

    Functions are called only in the others, since the grace period is what keeps a revision's
    archive between its load and its record in the status.
    """

    def __init__(self, server: Server, ledger: Ledger, *, collects: bool) -> None:
        self.server, self.ledger, self.collects = server, ledger, collects
        self.ending = threading.Event()
        self.answered: Counter[str] = Counter()
        self.interrupted: set[str] = set()
        self.progress = threading.Condition()
        self._token = server.token

    def request(
        self,
        kind: str,
        listener: str,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: dict[str, str] | None = None,
    ) -> Answer:
        if self.ending.is_set():
            raise Killed
        with closing(Client(self.server.addresses[listener], timeout=120)) as client:
            answer = client.request(path, method, body, headers)
        if answer.status == NO_ANSWER:
            if not self.ending.is_set():
                raise Failure(f"before the kill, {method} {path} gave {answer}")
            if not answer.body.startswith(b"ConnectionRefusedError"):
                self.interrupted.add(kind)
            raise Killed
        with self.progress:
            self.answered[kind] += 1
            self.progress.notify_all()
        return answer

    def api(self, kind: str, method: str, path: str, body: Any = None) -> Any:
        """The parsed answer, or `False` if an archive was collected before its package came."""
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self._token}"}
        answer = self.request(kind, "control", method, f"/v2/{path}", content, headers)
        if self.collects and answer.status == 422 and b"is not in storage" in answer.body:
            return False
        if answer.status not in (200, 201):
            raise Failure(f"{method} /v2/{path} gave {answer}")
        return json.loads(answer.body or "null")

    def pause(self, seconds: float) -> None:
        if self.ending.wait(seconds):
            raise Killed
