"""What one case measured, as rows and as verdicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from .. import stats
from ..report import Cell, Report, Row, show
from ..rounds import Series
from .cases import CASES, PLAIN
from .lineup import DEFAULTS, SETTINGS, earlier

ROUTER_LIMIT = 0.6


@dataclass(frozen=True)
class Result:
    series: Series
    proxy_pids: Sequence[int]
    instances: int | None
    """After the last round. A peer has none."""

    @property
    def proxy_us(self) -> list[float]:
        return self.series.cpu_us_of(self.proxy_pids)


@dataclass(frozen=True)
class Outcome:
    case: str
    results: Mapping[str, Result]
    """Of the stacks that ran in every round."""
    limit: float
    """The language's, for the plain case."""

    @cached_property
    def peer(self) -> str:
        """The cheapest, or the quickest where latency is judged."""
        peers = [name for name, result in self.results.items() if result.instances is None]
        ours = self._judged(DEFAULTS)
        return stats.against_best(ours, {name: self._judged(name) for name in peers})[0]

    @property
    def _is_about_latency(self) -> bool:
        return CASES[self.case].connections == 1

    @property
    def _target(self) -> tuple[str, float]:
        return "p50" if self._is_about_latency else "CPU", self.limit if self.case == PLAIN else 1

    def _judged(self, name: str) -> list[float]:
        series = self.results[name].series
        return series.p50_us if self._is_about_latency else series.cpu_us

    def _figures(self, name: str) -> Row:
        ours, theirs = self.results[name], self.results[self.peer]
        series, base = ours.series, theirs.series
        return {
            "CPU µs": median(series.cpu_us),
            "CPU ÷ peer": stats.paired_ratio(series.cpu_us, base.cpu_us),
            "Quartiles": stats.quartiles(series.cpu_us, base.cpu_us),
            "Router µs": median(ours.proxy_us),
            "Router ÷ nginx": stats.paired_ratio(ours.proxy_us, theirs.proxy_us),
            "Requests/s": median(series.rates),
            "p50 µs": median(series.p50_us),
            "p50 ÷ peer": stats.paired_ratio(series.p50_us, base.p50_us),
            "p99 µs": median(series.p99_us),
            "Instances": "" if ours.instances is None else ours.instances,
            "Errors": series.errors,
        }

    def add_to(self, report: Report) -> None:
        figures = {name: self._figures(name) for name in self.results}
        report.tables.append([{"Case": self.case, "Stack": n, **row} for n, row in figures.items()])
        first, (what, limit) = len(report.targets), self._target
        for name in SETTINGS:
            ratio = float(figures[name][f"{what} ÷ peer"])
            report.at_most(f"{self.case}, {name}: {what} ÷ {self.peer}'s", ratio, limit)
            if self.case == PLAIN:
                share = float(figures[name]["Router ÷ nginx"])
                report.at_most(f"{self.case}, {name}: router's CPU ÷ nginx's", share, ROUTER_LIMIT)
        errors = sum(result.series.errors for result in self.results.values())
        report.none(f"failed requests in {self.case}", errors)
        met = all(target.met for target in report.targets[first:])
        report.summary.append(self._line(figures, errors, met))

    def _line(self, figures: Mapping[str, Row], errors: int, met: bool) -> Row:
        def both(cell: Callable[[str], Cell]) -> str:
            return " / ".join(show(cell(name)) for name in SETTINGS)

        def column(title: str) -> str:
            return both(lambda name: figures[name][title])

        def against_before(name: str) -> float:
            return stats.paired_ratio(self._judged(name), self._judged(earlier(name)))

        what, limit = self._target
        router = f", router {ROUTER_LIMIT:g}" if self.case == PLAIN else ""
        line: Row = {"Case": self.case, "CPU µs": column("CPU µs")}
        line["Peer µs"] = figures[self.peer]["CPU µs"]
        line |= {title: column(title) for title in ("CPU ÷ peer", "Router ÷ nginx", "p50 ÷ peer")}
        line["Requests/s"] = column("Requests/s")
        line["Peer's"] = figures[self.peer]["Requests/s"]
        line |= {"Instances": column("Instances"), "Errors": errors}
        line |= {"Target": f"{what} {limit:g}{router}", "Met": "yes" if met else "NO"}
        if all(earlier(name) in self.results for name in SETTINGS):
            line["÷ before"] = both(against_before)
        return {**line, "Peer": self.peer}
