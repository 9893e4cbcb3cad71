"""One run: the reloads, the traffic around them, and the count of what went wrong."""

import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.harness.servers import Server, binary, wait_until

from ..tools import Failure
from .builds import Program
from .posts import KINDS, Post, posting
from .site import Site
from .streams import BROKEN, Download, EventStream, Stream, WebSocket

STREAMS: tuple[Callable[[str], Stream], ...] = (Download, EventStream, WebSocket)


@dataclass
class Outcome:
    posts: list[Post] = field(default_factory=list)
    reload_seconds: list[float] = field(default_factory=list)
    streams: int = 0
    broken_streams: list[str] = field(default_factory=list)
    ticks: int = 0
    faults: dict[str, int] = field(default_factory=dict)
    """Each should be 0."""

    def failures(self) -> list[str]:
        failed = (post for post in self.posts if not post.is_accepted)
        return [*(f"{post.kind.name}: {post.answer}" for post in failed), *self.broken_streams]


def changing_builds(server: Server, program: Program, other: Path) -> Callable[[], None]:
    """Reloads the server. Every second reload changes the build, to the other one or back."""
    turns = itertools.cycle([other, None, binary(), None])

    def reload() -> None:
        if build := next(turns):
            program.install(build)
        server.reload()
        if not program.is_run_by(server.pid):
            raise Failure(f"after a reload, nothing runs the file that is now at {program.path}")

    return reload


def reload_under_load(site: Site, url: str, reload: Callable[[], None], count: int) -> Outcome:
    """One of each stream spans each reload, and a further event stream and WebSocket span all."""
    outcome = Outcome()
    instances, loads, began = site.instances(), site.loads(), _next_tick(site)
    with posting(url) as outcome.posts, ExitStack() as stack:
        lasting = _open(stack, url, STREAMS[1:])
        for _ in range(count):
            _await_every_kind(outcome.posts)
            with ExitStack() as inner:
                streams = _open(inner, url, STREAMS)
                started = time.monotonic()
                reload()
                outcome.reload_seconds.append(time.monotonic() - started)
                _await_every_kind(outcome.posts)
                _check(streams, outcome)
        ended = _next_tick(site)
        _check(lasting, outcome)

    accepted = {post.body for post in outcome.posts if post.is_accepted}
    with suppress(TimeoutError):
        wait_until(lambda: accepted <= site.calls().keys(), "the async calls")
    calls, ticks = site.calls(), site.ticks()
    refused = sum(post.is_refused for post in outcome.posts)
    outcome.ticks = ended - began
    outcome.faults = {
        "refused": refused,
        "failed": len(outcome.failures()) - refused,
        "accepted and not run": len(accepted - calls.keys()),
        "run twice": sum(calls[post.body] > 1 for post in outcome.posts),
        "ticks missed": sum(ticks[second] == 0 for second in range(began, ended)),
        "ticks run twice": sum(ticks[second] > 1 for second in range(began, ended)),
        "cold starts": max(site.loads() - loads, len(site.instances() ^ instances)),
    }
    return outcome


def _next_tick(site: Site) -> int:
    now = time.time()
    return wait_until(lambda: max((due for due in site.ticks() if due > now), default=0), "a tick")


def _await_every_kind(posts: Sequence[Post]) -> None:
    before = len(posts)
    wait_until(lambda: len({post.kind.name for post in posts[before:]}) == len(KINDS), "answers")


def _open(stack: ExitStack, url: str, kinds: Sequence[Callable[[str], Stream]]) -> list[Stream]:
    return [stack.enter_context(closing(kind(url))) for kind in kinds]


def _check(streams: Sequence[Stream], outcome: Outcome) -> None:
    for stream in streams:
        outcome.streams += 1
        try:
            stream.check()
        except BROKEN as error:
            outcome.broken_streams.append(f"{type(stream).__name__}: {error!r}")
