"""A table as plain text, and the statistics in its cells. Every interval is a 95% one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nanocogs.cli import printable

Z = 1.959964


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]  # a short one ends in empty cells
    note: str = ""
    left: int = 1  # so many columns are labels; the rest are figures, and align right

    def cells(self) -> list[list[str]]:
        """The header and the rows, all of one width."""
        width = len(self.header)
        return [[*map(printable, row), *[""] * (width - len(row))] for row in [self.header, *self.rows]]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.cells(), strict=True)]
        lines = []
        for row in self.cells():
            padded = [cell.ljust(widths[i]) if i < self.left else cell.rjust(widths[i]) for i, cell in enumerate(row)]
            lines.append("  ".join(padded).rstrip())
        rule = "-" * (sum(widths) + 2 * len(widths) - 2)
        return "\n".join([printable(self.title), lines[0], rule, *lines[1:], printable(self.note)]).rstrip() + "\n"


def percent(value: float) -> str:
    """With one more digit, rounded down, where it would otherwise show as 100 and is not."""
    if 99.95 <= value < 100 - 1e-9:
        return f"{math.floor(value * 100) / 100:.2f}"
    return f"{value:.1f}"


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
