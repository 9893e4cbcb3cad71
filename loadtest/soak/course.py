"""A soak from start to end: warm up, take a baseline, inject the faults, and come to rest."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial

from tests.harness.brokers.jetstream import JetStream
from tests.harness.clients import wait_until

from ..scope import Scope
from . import callers, estate, judge, schedule, usage
from .record import Record
from .site import Site
from .witness import witnessing
from .writers import Api, Deployer, Scribe

Task = tuple[Callable[[], None], float]

WRITE_PAUSE = 0.25
LEAST_CALM = 2.0
# A router closes its idle connections to instances within this.
IDLE_CONNECTION_SECONDS = 4
REST_TIMEOUT = 120


@contextmanager
def _repeating(tasks: Sequence[Task]) -> Iterator[None]:
    """Runs each task over and over on a thread of its own, with its pause between."""
    done = threading.Event()

    def repeat(task: Callable[[], None], pause: float) -> None:
        task()
        while not done.wait(pause):
            task()

    with ThreadPoolExecutor(len(tasks)) as pool:
        threads = [pool.submit(repeat, *task) for task in tasks]
        try:
            yield
        finally:
            done.set()
    for thread in threads:
        thread.result()


class Soak:
    def __init__(self, scope: Scope, site: Site, record: Record, seed: int) -> None:
        self._site, self._record, self._seed = site, record, seed
        broker = scope.stack.enter_context(closing(JetStream(scope.root / "nats", host=site.host)))
        broker.start()
        estate.create(site, scope.stack.enter_context(witnessing(site.host, record)), broker)
        api = Api(site, record)
        self._scribe, self._deployer = Scribe(api, record, seed), Deployer(api, record)
        self._callers = []
        self._tasks: list[Task] = [
            (self._scribe.write, WRITE_PAUSE),
            (self._deployer.deploy, site.deploy_spacing),
        ]
        for name, (action, pause) in callers.mix(broker).items():
            self._callers.append(callers.Caller(name, seed, site.balancer, record))
            self._tasks.append((partial(action, self._callers[-1]), pause))

    @contextmanager
    def _traffic(self) -> Iterator[None]:
        with _repeating(self._tasks):
            yield
        for caller in self._callers:
            caller.close()

    def _is_at_rest(self) -> bool:
        return not judge.undelivered(self._record) and estate.is_at_rest(self._site)

    def warm_up(self, seconds: float) -> usage.Usage:
        """Gives the baseline."""
        with self._traffic():
            time.sleep(seconds)
        quiet = time.monotonic() + IDLE_CONNECTION_SECONDS
        wait_until(self._is_at_rest, "rest after the warm-up", REST_TIMEOUT)
        time.sleep(max(quiet - time.monotonic(), 0))
        wait_until(self._site.has_no_leavers, "stopped instances to be gone", REST_TIMEOUT)
        return self._site.usage()

    def inject(self, seconds: float) -> None:
        """One fault at a time. One that overruns delays the next, and none is left out."""
        faults = self._site.faults
        with self._traffic():
            began = time.monotonic()
            for step in schedule.plan(list(faults), seconds, self._site.fault_spacing, self._seed):
                time.sleep(max(began + step.at - time.monotonic(), LEAST_CALM))
                print(f"{time.monotonic() - began:6.1f} s  {step.kind}", file=sys.stderr)
                self._record.faults.append(faults[step.kind](step))
            time.sleep(max(began + seconds - time.monotonic(), LEAST_CALM))

    def come_to_rest(self, baseline: usage.Usage) -> usage.Usage:
        """Gives what is held at the end. What has not settled in time is for the report."""
        self._scribe.read_all()
        self._deployer.read_back()
        with suppress(TimeoutError):
            wait_until(
                lambda: self._is_at_rest() and not usage.excess(baseline, self._site.usage()),
                "the baseline",
                REST_TIMEOUT,
            )
        return self._site.usage()
