"""POSTs in the background. Each has a body of its own, and none is sent again."""

import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from ..client import Answer, Client

ASYNC = {"X-Fission-Invoke-Mode": "async"}


@dataclass(frozen=True)
class Kind:
    name: str
    pause: float
    keeps_alive: bool = True
    path: str = "/post"
    headers: dict[str, str] = field(default_factory=dict)
    status: int = 200


NEW = Kind("POSTs on new connections", 0.01, keeps_alive=False)
KEPT = Kind("POSTs on kept connections", 0.005)
# These take long enough that one is in flight at every moment.
SLOW = Kind("Slow POSTs", 0, path="/post?sleep=0.3")
QUEUED = Kind("Async calls", 0.05, path="/post?sleep=0.2", headers=ASYNC, status=202)
KINDS = (NEW, KEPT, SLOW, QUEUED)


@dataclass(frozen=True)
class Post:
    kind: Kind
    body: str
    answer: Answer

    @property
    def is_accepted(self) -> bool:
        return self.answer.status == self.kind.status

    @property
    def is_refused(self) -> bool:
        return self.answer.body.startswith(b"ConnectionRefusedError")


@contextmanager
def posting(url: str, kinds: Sequence[Kind] = KINDS) -> Iterator[list[Post]]:
    """A client for each kind. The list grows meanwhile."""
    posts: list[Post] = []
    stopped = threading.Event()

    def post(kind: Kind) -> None:
        with closing(Client(url, timeout=60)) as client:
            while not stopped.wait(kind.pause):
                body = uuid.uuid4().hex
                answer = client.request(kind.path, "POST", body.encode(), kind.headers)
                posts.append(Post(kind, body, answer))
                if not kind.keeps_alive:
                    client.close()

    threads = [threading.Thread(target=post, args=[kind]) for kind in kinds]
    for thread in threads:
        thread.start()
    try:
        yield posts
    finally:
        stopped.set()
        for thread in threads:
            thread.join()
