"""Shuffled, paired rounds: every contender runs once in each, in a new order."""

import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import median

from . import procfs, stats
from .generators import Tally
from .plan import Plan
from .report import Report, Row
from .tools import Failure

QUALIFYING_ROUNDS = 3
FINALISTS = 3


@dataclass(frozen=True)
class Contender:
    pid: int
    load: Callable[[int], Tally]
    """Runs for so many seconds."""
    others: Sequence[int] = ()
    """Further processes whose CPU counts, with their descendants'."""


@dataclass(frozen=True)
class Sample:
    tally: Tally
    process_ns: dict[int, int]
    thread_ns: dict[int, int]
    rss: int


@dataclass(frozen=True)
class Series:
    """One contender's samples, in the order of the rounds."""

    samples: list[Sample]

    @property
    def cpu_us(self) -> list[float]:
        return [sum(s.process_ns.values()) / 1000 / s.tally.requests for s in self.samples]

    def cpu_us_of(self, pids: Collection[int]) -> list[float]:
        return [sum(s.process_ns[p] for p in pids) / 1000 / s.tally.requests for s in self.samples]

    @property
    def rates(self) -> list[float]:
        return [sample.tally.rate for sample in self.samples]

    @property
    def errors(self) -> int:
        return sum(sample.tally.errors for sample in self.samples)

    @property
    def p50_us(self) -> list[float]:
        return [sample.tally.p50_us for sample in self.samples]

    @property
    def p99_us(self) -> list[float]:
        return [sample.tally.p99_us for sample in self.samples]

    @property
    def rss_mib(self) -> float:
        return max(sample.rss for sample in self.samples) / procfs.MIB


def play(
    plan: Plan,
    contenders: Mapping[str, Contender],
    candidates: Collection[str] = (),
    warm_up: bool = True,
    allow_errors: bool = False,
) -> dict[str, Series]:
    """Of the `candidates`, only the cheapest few go on after the qualifying rounds."""
    if warm_up:
        for contender in contenders.values():
            contender.load(1)
    results = {name: Series([]) for name in contenders}
    playing, chance = list(contenders), random.Random(plan.seed)
    for number in range(plan.rounds):
        if number == QUALIFYING_ROUNDS:
            ranking = sorted(candidates, key=lambda name: median(results[name].cpu_us))
            playing = [name for name in playing if name not in ranking[FINALISTS:]]
        for name in chance.sample(playing, len(playing)):
            sample = _measure(name, contenders[name], plan.seconds)
            # An error is cheaper than an answer, so any makes the comparison unsound.
            if sample.tally.errors and not allow_errors:
                raise Failure(f"{sample.tally.errors} requests to {name} failed: {sample.tally}")
            results[name].samples.append(sample)
    return results


def _measure(name: str, contender: Contender, seconds: int) -> Sample:
    pids = (contender.pid, *contender.others)
    threads_before, before = procfs.cpu_times(contender.pid), procfs.process_times(*pids)
    tally = contender.load(seconds)
    spent = procfs.process_spent(before, procfs.process_times(*pids))
    by_thread = procfs.cpu_spent(threads_before, procfs.cpu_times(contender.pid))
    if not tally.requests:
        raise Failure(f"{name} answered no request in {seconds} s: {tally}")
    return Sample(tally, spent, by_thread, procfs.rss(contender.pid))


def summarize(method: str, results: Mapping[str, Series], baseline: str) -> Report:
    """A row for each contender, with ratios to the baseline if that ran."""
    rows = []
    for name, series in results.items():
        row: Row = {"Proxy": name, "CPU µs a request": median(series.cpu_us)}
        if base := results.get(baseline):
            row[f"CPU ÷ {baseline}"] = stats.paired_ratio(series.cpu_us, base.cpu_us)
            row["Quartiles"] = stats.quartiles(series.cpu_us, base.cpu_us)
        row |= {
            "Requests/s": median(series.rates),
            "p50 µs": median(series.p50_us),
            "p99 µs": median(series.p99_us),
            "RSS MiB": series.rss_mib,
        }
        rows.append(row)
    report = Report(method, [rows])
    report.samples = {name: asdict(series)["samples"] for name, series in results.items()}
    return report
