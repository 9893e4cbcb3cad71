"""What a workload found, and its Markdown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Cell = str | int | float
Row = dict[str, Cell]


@dataclass(frozen=True)
class Target:
    claim: str
    measured: str
    met: bool


@dataclass
class Report:
    method: str
    tables: list[list[Row]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    samples: dict[str, Any] = field(default_factory=dict)
    """Single measurements, for `--json` only."""
    summary: list[Row] = field(default_factory=list)
    """Its lines in a table of comparisons with nginx, if it is one."""

    def at_most(self, what: str, value: float, limit: float, unit: str = "") -> None:
        self.check(f"{what} ≤ {limit:g}{unit}", f"{show(value)}{unit}", value <= limit)

    def at_least(self, what: str, value: float, limit: int) -> None:
        self.check(f"{what} ≥ {show(limit)}", show(value), value >= limit)

    def none(self, what: str, count: int) -> None:
        self.check(f"No {what}", show(count), count == 0)

    def check(self, claim: str, measured: str, met: bool) -> None:
        self.targets.append(Target(claim, measured, met))

    def markdown(self) -> str:
        verdicts = [[verdict(target) for target in self.targets]]
        return "\n\n".join([self.method, *map(table, filter(None, self.tables + verdicts))])


def verdict(target: Target) -> Row:
    return {
        "Target": target.claim,
        "Measured": target.measured,
        "Met": "yes" if target.met else "NO",
    }


def show(cell: Cell) -> str:
    """Three significant digits for a measurement, and all of them for a count."""
    if isinstance(cell, str):
        return cell
    if math.isnan(cell):
        return "-"
    if isinstance(cell, int) or abs(cell) >= 100:
        return f"{cell:,.0f}"
    return f"{cell:.{1 if abs(cell) >= 10 else 2 if abs(cell) >= 1 else 3}f}"


def table(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [[show(row.get(column, "")) for column in columns] for row in rows]
    return "\n".join(
        f"| {' | '.join(line)} |" for line in [columns, ["---"] * len(columns), *cells]
    )
