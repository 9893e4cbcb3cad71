"""A kept-alive connection that times its requests and never repeats one."""

import http.client
import time
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

NO_ANSWER = 0


@dataclass(frozen=True)
class Answer:
    status: int
    """`NO_ANSWER` after a socket error, which `body` then names."""
    body: bytes
    started: float
    ended: float

    @property
    def ms(self) -> float:
        return 1000 * (self.ended - self.started)

    def __str__(self) -> str:
        return f"{self.status} {self.body[:200].decode(errors='replace').strip()}"


class Client:
    def __init__(self, url: str, timeout: float = 30) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=timeout)

    def request(
        self,
        path: str,
        method: str = "GET",
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Answer:
        started = time.monotonic()
        try:
            self._connection.request(method, path, body, dict(headers or {}))
            response = self._connection.getresponse()
            return Answer(response.status, response.read(), started, time.monotonic())
        except (OSError, http.client.HTTPException) as error:
            self.close()
            return Answer(NO_ANSWER, repr(error).encode(), started, time.monotonic())

    def close(self) -> None:
        self._connection.close()
