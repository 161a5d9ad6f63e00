"""A grid of estimates as a table; a table as Markdown, LaTeX, CSV or HTML, where text stays text; the page."""

import base64
import html
import re
from collections.abc import Callable
from statistics import stdev
from typing import NamedTuple

from nanocogs import files
from nanocogs.cli import printable
from nanocogs.report.stats import Estimate, pooled
from nanocogs.tables import Table

MINOR = "  "  # starts the label of a row that only says more about the row above it
INTRODUCTION = """<p>The paper is Jabbar and Kapur's "A case for pre-training in Compositional Generalization tasks".
It studies structures that training lacks: a prepositional phrase (PP) on the subject, as in "The cat on a mat slept",
and deeply nested clauses (CPs) or PPs.</p>
<p>Tables 1 to 3 ask how much these surprise a language model. <i>As stated</i> is the paper's recipe, from random
weights; <i>continued</i> is the same from pretrained ones; <i>converged</i> trains longer, from random ones.</p>
<p>Table 4 asks whether a parser can write their meaning, in any order and with any variable numbers (semantic exact
match). The rows of test are like those of training, and those of gen differ on purpose: in "prim to obj", a word that
was trained alone is tested as an object. A <i>verbatim</i> parser writes the meaning as the data has it. Greedy
decoding is the paper's. With fresh variables, all unused numbers count as one choice.</p>"""
SMALL_TYPE = r"\centering\scriptsize\setlength{\tabcolsep}{3pt}"
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {"[": "{[}", "*": "{*}", "±": r"$\pm$", "|": r"\textbar{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}"}
STYLE = """
body { font: 15px/1.4 Helvetica, Arial, sans-serif; max-width: 76rem; margin: 1rem auto; padding: 0 1rem }
h2 { font-size: 1.1rem; margin: 2.2rem 0 .4rem; border-bottom: 2px solid #ccd }
p { margin: .4rem 0; max-width: 60rem; overflow-wrap: anywhere }
.note { color: #455; font-size: 13px } summary { color: #1558a8; cursor: pointer }
table { border-collapse: collapse; font-size: 14px } th { border-bottom: 1px solid; vertical-align: bottom }
th, td { padding: .15rem .55rem; text-align: left } td { border-top: 1px solid #dde; vertical-align: baseline }
.n { text-align: right; font-variant-numeric: tabular-nums } td.n { white-space: nowrap } .wide { overflow-x: auto }
.minor td { border: 0; padding-block: 0; color: #566; font-size: 11px } .minor td:first-child { padding-left: 1.5rem }
td:first-child { min-width: 12rem } img { max-width: 100%; margin-top: 1.5rem }
"""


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


def table_of(grid: Grid, show: Callable[[float], str]) -> Table:
    """Under each of our figures stand the number of its rows and its interval."""
    lines = [line for line in grid.ours if any(map(line.cells.get, grid.columns))]
    notes = dict(enumerate(dict.fromkeys(note for line in lines for note in line.notes), 1))
    rows = [[name, "", *(str(figures.get(c, "")) for c in grid.columns)] for name, figures in grid.theirs.items()]
    rows = [row for row in rows if any(row[1:])]
    for line in lines:
        marks = [number for number, note in notes.items() if note in line.notes]
        values, counts, intervals = zip(*(_cell(line.cells.get(c), show) for c in grid.columns), strict=True)
        rows.append([f"{line.name} {marks}" if marks else line.name, line.seeds, *values])
        rows += [[f"{MINOR}rows", "", *counts], [f"{MINOR}95% interval", "", *intervals]]
    text = f"{grid.note} With several seeds: mean ± standard deviation."
    text += "".join(f" [{number}] {note}" for number, note in notes.items())
    return Table(grid.title, ["system", "seeds", *grid.columns], rows, text, left=2)


def _cell(seeds: list[Estimate] | None, show: Callable[[float], str]) -> list[str]:
    if not seeds:
        return ["", "", ""]
    mean, low, high, rows = pooled(seeds)
    spread = f" ± {show(stdev(seed.value for seed in seeds))}" if len(seeds) > 1 else ""
    return [show(mean) + spread, f"{rows:,}", f"{show(low)} to {show(high)}"]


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


def _text(text: str) -> str:
    return html.escape(printable(text))


def _html(part: Table | str) -> str:
    if isinstance(part, str):  # inside <img>, an SVG can run no script and fetch nothing
        return f'<img alt=figure src="data:image/svg+xml;base64,{base64.b64encode(part.encode()).decode()}">'
    lines = [f"<h2>{_text(part.title)}</h2>", "<div class=wide><table>"]
    for number, row in enumerate(part.cells()):
        tag = "td" if number else "th"
        cells = (f"<{tag}{' class=n' if i >= part.left else ''}>{_text(cell)}</{tag}>" for i, cell in enumerate(row))
        lines.append(f"<tr{' class=minor' if row[0].startswith(MINOR) else ''}>{''.join(cells)}</tr>")
    return "\n".join([*lines, "</table></div>", f"<p class=note>{_text(part.note)}</p>"])


def files_of(parts: list[Table | str], folded: list[Table]) -> dict[str, str]:
    """The text of each file of a report, by name. A part that is not a table is an SVG."""
    page = ["<!doctype html>", '<html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">']
    page += ["<title>nanocogs report</title>", f"<style>{STYLE}</style>", "<h1>nanocogs report</h1>", INTRODUCTION]
    page += map(_html, parts)
    if folded:
        page += ["<details><summary>The other categories</summary>", *map(_html, folded), "</details>"]
    tables = [part for part in parts if isinstance(part, Table)] + folded
    figures = [part for part in parts if isinstance(part, str)]
    texts = {"index.html": "\n".join(page) + "\n"}
    texts["tables.md"] = "\n".join(map(markdown, tables))
    texts["tables.tex"] = "\\clearpage\n".join(map(latex, tables))  # LaTeX stops when too many wait for a page
    texts["tables.csv"] = "\n".join(map(csv, tables))
    return texts | {f"figure-{number}.svg": svg for number, svg in enumerate(figures, 1)}
