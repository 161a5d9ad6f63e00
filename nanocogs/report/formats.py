"""A grid of estimates as a table; a table for the terminal, or as Markdown, LaTeX or CSV, where text stays text."""

import re
import textwrap
from collections.abc import Callable
from dataclasses import replace
from statistics import stdev
from typing import NamedTuple

from nanocogs import files
from nanocogs.cli import printable
from nanocogs.report.stats import Estimate, pooled
from nanocogs.tables import Table

ROWS, INTERVAL = "  rows", "  95% interval"  # the labels of rows that only say more about the row above them
SMALL_TYPE = r"\centering\scriptsize\setlength{\tabcolsep}{3pt}"
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {"[": "{[}", "*": "{*}", "±": r"$\pm$", "|": r"\textbar{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}"}


class Line(NamedTuple):
    name: str
    seeds: str
    cells: dict[str, list[Estimate]]  # by column, one for each seed
    notes: list[str]


class Grid(NamedTuple):
    """What a table of results and its figure show."""

    title: str
    columns: list[str]
    ours: list[Line]
    theirs: dict[str, dict[str, float]]  # published figures, by system and column
    note: str


def which_seeds(numbers: str) -> str:
    """A bare 0 would read as none."""
    return numbers and f"{'seeds' if ',' in numbers else 'seed'} {numbers}"


def table_of(grid: Grid, show: Callable[[float], str]) -> Table:
    """Under each of our figures stand the number of its rows and its interval."""
    lines = [line for line in grid.ours if any(map(line.cells.get, grid.columns))]
    notes = dict(enumerate(dict.fromkeys(note for line in lines for note in line.notes), 1))
    rows = [[name, "", *(str(figures.get(c, "")) for c in grid.columns)] for name, figures in grid.theirs.items()]
    rows = [row for row in rows if any(row[1:])]
    for line in lines:
        marks = [number for number, note in notes.items() if note in line.notes]
        values, counts, intervals = zip(*(_cell(line.cells.get(c), show) for c in grid.columns), strict=True)
        rows.append([f"{line.name} {marks}" if marks else line.name, which_seeds(line.seeds), *values])
        rows += [[ROWS, "", *counts], [INTERVAL, "", *intervals]]
    text = grid.note
    if any("," in line.seeds for line in lines):
        text += " With several seeds: mean ± standard deviation."
    text += "".join(f" [{number}] {note}" for number, note in notes.items())
    return Table(grid.title, ["system", "seeds", *grid.columns], rows, text, left=2)


def _cell(seeds: list[Estimate] | None, show: Callable[[float], str]) -> list[str]:
    if not seeds:
        return ["", "", ""]
    mean, low, high, rows = pooled(seeds)
    spread = f" ± {show(stdev(seed.value for seed in seeds))}" if len(seeds) > 1 else ""
    return [show(mean) + spread, f"{rows:,}", f"{show(low)} to {show(high)}"]


def headline(grid: Grid, show: Callable[[float], str]) -> Table:
    """For the terminal: our figures and the published ones, without rows and intervals."""
    table = table_of(grid, show)
    table = replace(table, rows=[row for row in table.rows if row[0] not in (ROWS, INTERVAL)], left=1)
    return narrow(table, without=["seeds"])


def narrow(table: Table, without: list[str]) -> Table:
    """Within 80 columns: less these ones, and with each long label on several lines."""
    kept = [i for i, name in enumerate(table.header) if name not in without]
    header, *rows = ([row[i] for i in kept] for row in table.cells())
    figures = sum(2 + max(len(row[i]) for row in [header, *rows]) for i in range(1, len(header)))
    lines = []
    for label, *cells in rows:
        first, *rest = textwrap.wrap(label, max(16, 80 - figures), subsequent_indent="  ") or [""]
        lines += [[first, *cells], *([line] for line in rest)]
    return replace(table, header=header, rows=lines)


def markdown(table: Table) -> str:
    def escape(text: str) -> str:
        """Also whatever would become a link. An underscore inside a word is safe."""
        return re.sub(r"([\\`*\[\]<>|&$~#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.)", r"\\\1", printable(text))

    header, *rows = ([escape(cell) for cell in row] for row in table.cells())
    rule = ["---" if i < table.left else "---:" for i in range(len(header))]
    body = "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])
    return f"## {escape(table.title)}\n\n{body}\n{escape(table.note)}".rstrip() + "\n"


def latex(table: Table) -> str:
    """It needs no package."""

    def escape(text: str) -> str:
        return "".join(_LATEX.get(c, c) for c in printable(text))

    header, *rows = ([escape(cell) for cell in row] for row in table.cells())
    header = [r"\shortstack{" + cell.replace(" ", r"\\ ") + "}" for cell in header]  # a word a line
    columns = r"p{0.3\linewidth}" + r"p{0.1\linewidth}" * (table.left - 1) + "r" * (len(header) - table.left)
    lines = [r"\begin{table}[!htbp]", SMALL_TYPE, rf"\makebox[\linewidth]{{\begin{{tabular}}{{{columns}}}", r"\hline"]
    lines += [" & ".join(header) + r" \\ \hline", *(" & ".join(row) + r" \\" for row in rows), r"\hline"]
    lines += [r"\end{tabular}}", rf"\caption{{{escape(table.title)}. {escape(table.note)}}}", r"\end{table}", ""]
    return "\n".join(lines)


def csv(table: Table) -> str:
    note = [[printable(table.note)]] if table.note else []
    return files.tsv([[printable(table.title)], *table.cells(), *note], guard=True, delimiter=",")


def files_of(tables: list[Table]) -> dict[str, str]:
    return {
        "tables.md": "\n".join(map(markdown, tables)),
        "tables.tex": "\\clearpage\n".join(map(latex, tables)),  # LaTeX stops when too many wait for a page
        "tables.csv": "\n".join(map(csv, tables)),
    }
