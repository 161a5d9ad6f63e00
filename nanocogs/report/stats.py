"""The statistics that the tables use. Every interval is a 95% one."""

import math
from collections.abc import Sequence

import numpy as np

Z = 1.959964
RESAMPLES = 1000


def wilson(correct: int, total: int) -> tuple[float, float]:
    """An interval for a proportion that stays sound at 0 and at 1."""
    centre = (correct + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(correct * (total - correct) / total + Z**2 / 4) / (total + Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and half the width of its interval by the normal approximation."""
    spread = float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
    return float(np.mean(values)), Z * spread / math.sqrt(len(values))


def paired_test(differences: Sequence[float], flips: int = 9999) -> float:
    """The two-sided p-value that paired differences centre on 0, by flipping their signs at random."""
    signs = np.random.default_rng(0).choice((-1.0, 1.0), (flips, len(differences)))
    as_large = np.abs(signs @ np.asarray(differences)) >= abs(sum(differences)) - 1e-9
    return (int(as_large.sum()) + 1) / (flips + 1)


def ranks(values: np.ndarray) -> np.ndarray:
    """Tied values share the mean of their ranks."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[which]


def spearman(x: Sequence[float], y: Sequence[float]) -> dict[str, float | None]:
    """Rank correlation with a bootstrap interval. It is None where either side does not vary."""

    def rho(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.corrcoef(ranks(a), ranks(b))[0, 1]) if np.ptp(a) and np.ptp(b) else math.nan

    a, b = np.asarray(x, float), np.asarray(y, float)
    if len(a) < 3 or math.isnan(rho(a, b)):
        return {"n": len(a), "rho": None, "low": None, "high": None}
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(a), size=len(a)) for _ in range(RESAMPLES))
    low, high = np.nanpercentile([rho(a[draw], b[draw]) for draw in draws], (2.5, 97.5))
    return {"n": len(a), "rho": rho(a, b), "low": float(low), "high": float(high)}


def t_value(freedom: float) -> float:
    """Student's, for any degrees of freedom. With t = sqrt(freedom) tan(angle), the density is a power of cos."""
    if freedom > 10_000:
        return Z
    edges = np.linspace(0, math.pi / 2, 10_001)
    area = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * area[-1], area, edges[1:]))


def t_interval(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean, and half the width of its interval by Student's t. One value has no interval."""
    mean, half = mean_interval(values)
    return mean, half / Z * t_value(len(values) - 1) if len(values) > 1 else None


def welch_half(variances: Sequence[tuple[float, float]]) -> float:
    """Half the interval of a sum of estimates, from each one's (variance, degrees of freedom).

    The variances add up, and Welch and Satterthwaite's formula gives the degrees of freedom of their sum.
    """
    total = sum(variance for variance, _ in variances)
    doubt = sum(variance**2 / freedom for variance, freedom in variances)
    return t_value(total**2 / doubt if doubt else math.inf) * math.sqrt(total)


def paired_half(gaps: Sequence[float]) -> float:
    """Half the interval of a difference in paired proportions. One more row each way keeps it sound near 0."""
    return Z * float(np.std([*gaps, -1, 1])) / math.sqrt(len(gaps) + 2)


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value; for two runs on the same rows, this is McNemar's."""
    n, log_factorial = wins + losses, lambda k: math.lgamma(k + 1)
    terms = (log_factorial(n) - log_factorial(k) - log_factorial(n - k) for k in range(min(wins, losses) + 1))
    return min(1.0, max(1e-300, 2 * sum(math.exp(term - n * math.log(2)) for term in terms)))


def holm(ps: Sequence[float]) -> list[float]:
    """The p-values, corrected for how many they are."""
    corrected, highest = [0.0] * len(ps), 0.0
    for rank, i in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        corrected[i] = highest = max(highest, min(1.0, (len(ps) - rank) * ps[i]))
    return corrected
