"""Shuffled, paired rounds: every contender runs once in each, in a new order."""

import random
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from statistics import median

from . import procfs, stats
from .generators import Tally
from .plan import Plan
from .report import Report, Row
from .tools import Failure


@dataclass(frozen=True)
class Contender:
    pid: int
    load: Callable[[int], Tally]
    """Runs for so many seconds."""


@dataclass(frozen=True)
class Sample:
    tally: Tally
    thread_ns: dict[int, int]
    rss: int


@dataclass(frozen=True)
class Series:
    """One contender's samples, in the order of the rounds."""

    samples: list[Sample]

    @property
    def cpu_us(self) -> list[float]:
        return [sum(s.thread_ns.values()) / 1000 / s.tally.requests for s in self.samples]

    @property
    def p50_us(self) -> list[float]:
        return [sample.tally.p50_us for sample in self.samples]

    @property
    def p99_us(self) -> list[float]:
        return [sample.tally.p99_us for sample in self.samples]

    @property
    def rss_mib(self) -> float:
        return max(sample.rss for sample in self.samples) / procfs.MIB


def play(plan: Plan, contenders: Mapping[str, Contender]) -> dict[str, Series]:
    for contender in contenders.values():
        contender.load(1)
    results = {name: Series([]) for name in contenders}
    chance = random.Random(plan.seed)
    for _ in range(plan.rounds):
        for name in chance.sample(list(contenders), len(contenders)):
            results[name].samples.append(_measure(name, contenders[name], plan.seconds))
    return results


def _measure(name: str, contender: Contender, seconds: int) -> Sample:
    before = procfs.cpu_times(contender.pid)
    tally = contender.load(seconds)
    spent = procfs.cpu_spent(before, procfs.cpu_times(contender.pid))
    if not tally.requests:
        raise Failure(f"{name} answered no request in {seconds} s: {tally}")
    return Sample(tally, spent, procfs.rss(contender.pid))


def summarize(method: str, results: Mapping[str, Series], baseline: str) -> Report:
    """A row for each contender, with ratios to the baseline if that ran."""
    rows = []
    for name, series in results.items():
        tallies = [sample.tally for sample in series.samples]
        row: Row = {"Proxy": name, "CPU µs a request": median(series.cpu_us)}
        if base := results.get(baseline):
            each = stats.ratios(series.cpu_us, base.cpu_us)
            quartiles = (f"{stats.percentile(each, percent):.2f}" for percent in (25, 75))
            row[f"CPU ÷ {baseline}"] = stats.paired_ratio(series.cpu_us, base.cpu_us)
            row["Quartiles"] = "-".join(quartiles)
        row |= {
            "Requests/s": median(tally.requests / tally.seconds for tally in tallies),
            "p50 µs": median(series.p50_us),
            "p99 µs": median(series.p99_us),
            "RSS MiB": series.rss_mib,
            "Bad statuses": sum(tally.bad_statuses for tally in tallies),
            "Socket errors": sum(tally.socket_errors for tally in tallies),
        }
        rows.append(row)
    report = Report(method, [rows])
    report.samples = {name: asdict(series)["samples"] for name, series in results.items()}
    # An error is cheaper than an answer, so any makes the comparison unsound.
    report.none(
        "errors", sum(s.tally.errors for series in results.values() for s in series.samples)
    )
    return report
