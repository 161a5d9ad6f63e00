"""A table as plain text, and the statistics in its cells. Every interval is a 95% one."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from nanocogs.cli import printable, wrapped

Z = 1.959964
NARROWEST_LABEL = 24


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

    def text(self, width: int = 80) -> str:
        """If it is too wide, its headings take two lines; then its labels do; and then it is cut into parts."""
        header, *rows = self.cells()
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        if _total(widths) > width:
            widths = [max(map(len, column)) for column in zip(map(_longer_half, header), *rows, strict=True)]
        for i in range(self.left):
            widths[i] = min(widths[i], max(NARROWEST_LABEL, width - _total(widths) + widths[i]))

        parts = [[0]]  # the columns of each. All begin with the first
        for i in range(1, len(header)):
            if len(parts[-1]) > 1 and _total([widths[j] for j in [*parts[-1], i]]) > width:
                parts.append([0])
            parts[-1].append(i)
        lines = [wrapped(self.title, width)]
        for columns in parts:
            lines += self._lines(header, columns, widths)
            lines.append("-" * _total([widths[i] for i in columns]))
            lines += [line for row in rows for line in self._lines(row, columns, widths)]
            lines.append("")
        return "\n".join([*lines[:-1], wrapped(self.note, width, indent="")]).rstrip() + "\n"

    def _lines(self, row: list[str], columns: list[int], widths: list[int]) -> list[str]:
        lines = []
        for cells in zip_longest(*(_broken(row[i], widths[i]) for i in columns), fillvalue=""):
            aligned = [str.ljust if i < self.left else str.rjust for i in columns]
            padded = [align(cell, widths[i]) for align, cell, i in zip(aligned, cells, columns, strict=True)]
            lines.append("  ".join(padded).rstrip())
        return lines


def _total(widths: list[int]) -> int:
    return sum(widths) + 2 * (len(widths) - 1)


def _longer_half(heading: str) -> str:
    """Where it is broken at the space nearest to its middle."""
    spaces = [i for i, character in enumerate(heading) if character == " "]
    return min((max(heading[:i], heading[i + 1 :], key=len) for i in spaces), key=len, default=heading)


def _broken(cell: str, width: int) -> list[str]:
    """Into lines, at a space or before an underscore."""
    if len(cell) <= width:
        return [cell]
    lines = textwrap.wrap(cell.replace("_", " _"), width, break_on_hyphens=False)
    return [line.replace(" _", "_") for line in lines]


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
