"""The statistics. Rounds are paired: the n-th values of two series were taken side by side."""

import math
from collections.abc import Mapping, Sequence
from statistics import median


def percentile(values: Sequence[float], percent: float) -> float:
    """By nearest rank, so always a value that was seen. NaN if there is none."""
    if not values:
        return math.nan
    return sorted(values)[max(math.ceil(len(values) * percent / 100), 1) - 1]


def divide(dividend: float, divisor: float) -> float:
    """NaN, which meets no target, when the divisor is zero."""
    return dividend / divisor if divisor else math.nan


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [divide(a, b) for a, b in zip(ours, theirs, strict=True)]


def paired_ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """The median of each round's ratio: what slows a whole round cancels out."""
    each = ratios(ours, theirs)
    return math.nan if any(map(math.isnan, each)) else median(each)


def quartiles(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The range of the middle half of the rounds' ratios."""
    return "-".join(f"{percentile(ratios(ours, theirs), percent):.2f}" for percent in (25, 75))


def paired_difference(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return median(a - b for a, b in zip(ours, theirs, strict=True))


def against_best(ours: Sequence[float], rivals: Mapping[str, Sequence[float]]) -> tuple[str, float]:
    """The rival that costs least over all rounds, and our ratio to it.

    Taking the cheaper rival of each round would credit them with the noise.
    """
    each = {name: paired_ratio(ours, theirs) for name, theirs in rivals.items()}
    return max(each.items(), key=lambda pair: pair[1])
