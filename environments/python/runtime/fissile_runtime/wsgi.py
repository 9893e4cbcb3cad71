"""The WSGI types that the server and the applications share, and plain-text answers."""

from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any

Environ = dict[str, Any]
Headers = list[tuple[str, str]]
StartResponse = Callable[..., Callable[[bytes], object]]
Application = Callable[[Environ, StartResponse], Iterable[bytes]]


class Refusal(Exception):
    """A request that the runtime answers by itself, with the reason as the body."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def plain_text(
    start_response: StartResponse, status: int, text: str, *more: tuple[str, str]
) -> list[bytes]:
    body = (text.rstrip("\n") + "\n").encode(errors="backslashreplace")
    headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
    start_response(f"{status} {HTTPStatus(status).phrase}", [*headers, *more])
    return [body]
