"""The kinds of call: what a client sends, and the answer that it must get."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

FUNCTION = "call"
PATH = f"/{FUNCTION}"
CALLER = "Ada"
# As each program in `programs/` has it.
DOWNLOAD = b"x" * 102_400
BROWSER = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.0.0 Safari/537.36",
    "Accept": "application/json, text/plain, */*",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-GB,en;q=0.9,de;q=0.8",
    "Referer": "https://shop.example.com/orders/2027/01?page=2&sort=newest",
    "Origin": "https://shop.example.com",
    "Sec-Ch-Ua": '"Chromium";v="140", "Not=A?Brand";v="24", "Google Chrome";v="140"',
    "Sec-Ch-Ua-Mobile": "?0",
    "Sec-Ch-Ua-Platform": '"Linux"',
    "Sec-Fetch-Dest": "empty",
    "Sec-Fetch-Mode": "cors",
    "Sec-Fetch-Site": "same-origin",
    "Priority": "u=1, i",
    "Cookie": f"session={'5f3a' * 32}; csrf={'c91e' * 16}; theme=dark; visitor={'7b' * 60}",
}


@dataclass(frozen=True)
class Case:
    description: str
    task: str = "greet"
    """The query parameter, which also chooses what else the function does."""
    connections: int = 64
    body: int = 0
    more_headers: Mapping[str, str] = field(default_factory=dict)
    http2: bool = False

    @property
    def target(self) -> str:
        return f"{PATH}?task={self.task}"

    @property
    def headers(self) -> dict[str, str]:
        content = {"Content-Type": "application/octet-stream"} if self.body else {}
        return {"X-Caller": CALLER, **content, **self.more_headers}

    @property
    def waits(self) -> bool:
        return self.task == "wait"

    def is_answered_by(self, body: bytes) -> bool:
        if self.task == "download":
            return body == DOWNLOAD
        received = {"received": self.body} if self.body else {}
        try:
            return bool(json.loads(body) == {"task": self.task, "caller": CALLER, **received})
        except ValueError:
            return False


PLAIN = "plain"
# In the order they run. The last two leave instances behind, which would be counted in others.
CASES = {
    PLAIN: Case("a GET, 64 connections"),
    "one": Case("one connection", connections=1),
    "browser": Case("a browser's headers", more_headers=BROWSER),
    "post": Case("a POST of 2 KiB", task="upload", body=2048),
    "100k": Case("a response of 100 KiB", task="download"),
    "h2": Case("HTTP/2 over TLS, 8 connections of 8 streams", http2=True),
    "1000": Case("1,000 connections", connections=1000),
    "wait": Case("a function that awaits 10 ms", task="wait"),
}
