"""The statistics of several seeds, and of two systems on the same rows. Every interval is a 95% one."""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np

from nanocogs.tables import Z


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    rows: int  # or probes


def t_value(freedom: float) -> float:
    """Student's, for any degrees of freedom. With t = sqrt(freedom) tan(angle), the density is a power of cos."""
    if freedom > 10_000:
        return Z
    edges = np.linspace(0, math.pi / 2, 10_001)
    area = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * area[-1], area, edges[1:]))


def half_width(over_rows: float, *systems: Sequence[float]) -> float:
    """Widen half an interval over rows, so that it also covers the draw of each system's seeds.

    The variances add up, and Welch and Satterthwaite's formula gives the degrees of freedom of their sum.
    It is too wide where seeds differ only by chance on single rows, as both variances then hold that noise.
    """
    of_means = [(variance(seeds) / len(seeds), len(seeds) - 1) for seeds in systems if len(seeds) > 1]
    total = (over_rows / Z) ** 2 + sum(part for part, _ in of_means)
    doubt = sum(part**2 / freedom for part, freedom in of_means)
    return t_value(total**2 / doubt if doubt else math.inf) * math.sqrt(total)


def pooled(seeds: Sequence[Estimate]) -> Estimate:
    """The mean of per cents or of bits, with an interval that stays between 0 and 100. One seed keeps its own."""
    values, lows, highs, rows = zip(*seeds, strict=True)
    mean = fmean(values)
    low = mean - half_width(mean - fmean(lows), values)
    high = mean + half_width(fmean(highs) - mean, values)
    return Estimate(mean, max(0, low), min(100, high), rows[0])


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value; for two runs on the same rows, this is McNemar's."""
    n = wins + losses
    log_ways = (math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1) for k in range(min(wins, losses) + 1))
    return min(1.0, max(1e-300, 2 * sum(math.exp(ways - n * math.log(2)) for ways in log_ways)))


def holm(ps: Sequence[float]) -> list[float]:
    """The p-values, corrected for how many they are."""
    corrected = [0.0] * len(ps)
    highest = 0.0
    for rank, i in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        highest = max(highest, min(1.0, (len(ps) - rank) * ps[i]))
        corrected[i] = highest
    return corrected
