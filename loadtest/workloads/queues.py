"""Message queue triggers and async calls, with a trivial function: their rates and their memory."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count
from statistics import median

from tests.harness.brokers.broker import Broker, Message
from tests.harness.brokers.jetstream import JetStream
from tests.harness.brokers.kafka import Kafka
from tests.harness.servers import Server, wait_until

from .. import functions, procfs, stats
from ..generators import Tally, wrk
from ..plan import Plan
from ..procfs import MIB
from ..report import Report, Row, show
from ..scope import Scope, new_scope
from ..tools import Failure

FUNCTION = "hello"
BODY = 256
AT_A_TIME = 32
ROUNDS = 3
BURST_SECONDS = 3
STALL_SECONDS = 5
LONGEST_DRAIN_SECONDS = 80
SETTING = (
    f"The function is one instance of Node.js's hello world, which gets {BODY} bytes, "
    f"{AT_A_TIME} calls at a time. Nothing is pinned: all processes share the cores."
)
PRELOADED = f"The messages are in the broker beforehand; Kafka's topic has {AT_A_TIME} partitions."


@dataclass(frozen=True)
class Reading:
    time: float
    processed: float
    rss_mib: float


class Site:
    """`serve` with the function, which is warm."""

    def __init__(self, scope: Scope) -> None:
        self.server: Server = scope.server()
        functions.add_environment(self.server, "nodejs", "--poolsize", "0")
        slots = ("--concurrency", "1", "--rpp", str(AT_A_TIME))
        code = functions.HELLO["nodejs"]
        self.path = functions.deploy(self.server, FUNCTION, code, *slots, runtime="nodejs")
        wait_until(lambda: self.server.get(self.path)[0] == 200, "the function")
        self.post(self.path)

    def post(self, path: str) -> Tally:
        return wrk(self.server.url + path, BURST_SECONDS, AT_A_TIME, BODY, pinned=False)


class Topic:
    """A backlog, which any number of triggers can each consume from its start."""

    def __init__(self, site: Site, broker: Broker, name: str, size: int) -> None:
        self.server, self.broker, self.name, self.size = site.server, broker, name, size
        self._triggers = (f"{name}-{number}" for number in count())
        broker.create(name, partitions=AT_A_TIME)
        body = b"x" * BODY
        broker.publish(name, (Message(body, partition=n % AT_A_TIME) for n in range(size)))

    @contextmanager
    def trigger(self, *flags: str, function: str = FUNCTION) -> Iterator[str]:
        name = next(self._triggers)
        key = "consumerGroup" if isinstance(self.broker, Kafka) else "consumer"
        settings = {**self.broker.settings(), key: name}
        self.server.cli(
            *("mqt", "create", "--name", name, "--function", function, "--topic", self.name),
            *("--mqtype", self.broker.mqtype, "--concurrency", str(AT_A_TIME), *flags),
            *("--contenttype", "application/octet-stream"),
            *(f"--metadata={key}={value}" for key, value in settings.items()),
        )
        yield name
        self.server.cli("mqt", "delete", "--name", name)

    def watch(self, trigger: str, seconds: float) -> list[Reading]:
        """Until the trigger has processed all, or the time is up."""
        readings: list[Reading] = []
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            done = self.server.metric("fission_mqt_messages_processed_total", trigger_name=trigger)
            readings.append(Reading(time.monotonic(), done, procfs.own_rss(self.server.pid) / MIB))
            if done >= self.size:
                break
            time.sleep(0.1)
        return readings

    def stall(self) -> list[Reading]:
        with self.trigger(function="absent") as name:
            return self.watch(name, STALL_SECONDS)

    def drain(self, *flags: str) -> list[Reading]:
        with self.trigger(*flags) as name:
            readings = self.watch(name, LONGEST_DRAIN_SECONDS)
            if readings[-1].processed >= self.size:
                wait_until(lambda: not self.broker.backlog(self.name, name), "acknowledgements")
        return readings


def rate(readings: list[Reading]) -> float:
    """Messages a second, from the last reading before any was processed: not the subscribing."""
    first = next((each for each in reversed(readings) if not each.processed), readings[0])
    last = readings[-1]
    return stats.divide(last.processed - first.processed, last.time - first.time)


@contextmanager
def _site_with(kind: type[Broker]) -> Iterator[tuple[Site, Broker]]:
    with new_scope() as scope:
        broker = scope.stack.enter_context(closing(kind(scope.folder(kind.mqtype))))
        broker.start()
        yield Site(scope), broker


def _failures(server: Server) -> int:
    series = "fissile_trigger_deliveries_total"
    return int(server.metric(series) - server.metric(series, outcome="delivered"))


def _throughput(plan: Plan, kind: type[Broker]) -> Report:
    direct, plain, answered = "Direct HTTP", "Trigger", "Trigger with a response topic"
    rates: dict[str, list[float]] = {direct: [], plain: [], answered: []}
    size, failures = max(plan.messages // 10, 1), 0
    with _site_with(kind) as (site, broker):
        topic = Topic(site, broker, "input", size)
        broker.create("output", partitions=AT_A_TIME)
        for _ in range(ROUNDS):
            tally = site.post(site.path)
            failures += tally.errors
            rates[direct].append(tally.rate)
            rates[plain].append(rate(topic.drain()))
            rates[answered].append(rate(topic.drain("--resptopic", "output")))
        failures += _failures(site.server)
    report = Report(
        f"{SETTING} {PRELOADED} In each of {ROUNDS} rounds, wrk POSTs through the router for "
        f"{BURST_SECONDS} s, and then each new trigger consumes {size:,} messages.",
        [_rate_rows(rates, direct)],
        samples=dict(rates),
    )
    report.at_least("Messages a second", median(rates[plain]), 25_000)
    report.none("failed calls", failures)
    return report


def _rate_rows(rates: dict[str, list[float]], baseline: str) -> list[Row]:
    return [
        {
            "Source": source,
            "Calls/s": median(each),
            "Range": f"{show(min(each))}-{show(max(each))}",
            "÷ direct": stats.paired_ratio(each, rates[baseline]),
        }
        for source, each in rates.items()
    ]


def _memory(plan: Plan, kind: type[Broker]) -> Report:
    with _site_with(kind) as (site, broker):
        shallow = Topic(site, broker, "shallow", max(plan.messages // 10, 1))
        deep = Topic(site, broker, "deep", plan.messages)
        idle = procfs.own_rss(site.server.pid) / MIB
        # The small backlog must fill the client's read-ahead too, or that would count as growth.
        usual = shallow.stall() + shallow.drain()
        stalled, draining = deep.stall(), deep.drain()
    if not draining[-1].processed:
        raise Failure(f"no message was processed in {LONGEST_DRAIN_SECONDS} s")
    half = len(draining) // 2
    phases = {
        f"{shallow.size:,}, stalled and then consumed": usual,
        f"{deep.size:,}, stalled": stalled,
        f"{deep.size:,}, first half of the time": draining[: half + 1],
        f"{deep.size:,}, second half": draining[half:],
    }
    peaks = {phase: max(each.rss_mib for each in readings) for phase, readings in phases.items()}
    rows: list[Row] = [
        {"Backlog": phase, "Processed": int(phases[phase][-1].processed), "Peak RSS MiB": peak}
        for phase, peak in peaks.items()
    ]
    report = Report(
        f"{SETTING} {PRELOADED} The large backlog is {deep.size * BODY / MIB:.0f} MiB, and is "
        f"consumed for at most {LONGEST_DRAIN_SECONDS} s. A stalled trigger has no function. RSS "
        f"is that of `serve` alone, read ten times a second. Before any trigger: {idle:.0f} MiB.",
        [rows],
        samples={"RSS MiB": [each.rss_mib for each in usual + stalled + draining]},
    )
    small, *large = peaks.values()
    report.at_most("Peak RSS over that with the small backlog", max(large) - small, 16, " MiB")
    return report


def nats(plan: Plan) -> Report:
    """messages a second from NATS JetStream, beside direct HTTP"""
    return _throughput(plan, JetStream)


def kafka(plan: Plan) -> Report:
    """messages a second from Kafka, beside direct HTTP"""
    return _throughput(plan, Kafka)


def nats_deep(plan: Plan) -> Report:
    """a backlog of a million in NATS JetStream: RSS growth"""
    return _memory(plan, JetStream)


def kafka_deep(plan: Plan) -> Report:
    """a backlog of a million in Kafka: RSS growth"""
    return _memory(plan, Kafka)


def async_calls(_plan: Plan) -> Report:
    """async calls accepted and delivered a second, beside direct HTTP"""
    direct, accepted, delivered = "Direct HTTP", "Async, accepted", "Async, delivered"
    rates: dict[str, list[float]] = {direct: [], accepted: [], delivered: []}
    tallies: list[Tally] = []
    with new_scope() as scope:
        site = Site(scope)
        route = ("--url", "/later", "--method", "POST", "--invocation-mode", "async")
        site.server.cli("route", "create", "--name", "later", "--function", FUNCTION, *route)

        def deliveries() -> float:
            return site.server.metric("fission_async_deliveries_total")

        for _ in range(ROUNDS):
            tallies.append(tally := site.post(site.path))
            rates[direct].append(tally.rate)
            before, began = deliveries(), time.monotonic()
            tallies.append(tally := site.post("/later"))
            rates[accepted].append(tally.rate)
            due = before + tally.requests - tally.bad_statuses
            wait_until(lambda: deliveries() >= due, "the deliveries", 120)  # noqa: B023
            rates[delivered].append((due - before) / (time.monotonic() - began))
        dead = int(site.server.metric("fission_async_dlq_total"))
    report = Report(
        f"{SETTING} In each of {ROUNDS} rounds, wrk POSTs for {BURST_SECONDS} s to an ordinary "
        "route, and as long to an async one. Calls are delivered while others are accepted; the "
        "rate of delivery is over the time from the first request to the last delivery.",
        [_rate_rows(rates, direct)],
        samples=dict(rates),
    )
    report.at_least("Async calls delivered a second", median(rates[delivered]), 15_000)
    report.none("refused calls or dead letters", sum(each.errors for each in tallies) + dead)
    return report
