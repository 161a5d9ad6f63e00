"""A table as Markdown, LaTeX, CSV or HTML, and the page. In each, a cell's text stays text."""

import base64
import html
import re
from typing import NamedTuple

from nanocogs import files
from nanocogs.cli import printable
from nanocogs.tables import Table

MINOR = "  "  # starts the label of a row that only says more about the row above it
TITLE = "<title>nanocogs report</title>"
SMALL_TYPE = r"\centering\scriptsize\setlength{\tabcolsep}{3pt}"
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {"[": "{[}", "*": "{*}", "±": r"$\pm$", "|": r"\textbar{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}"}
STYLE = """
body { font: 15px/1.4 Helvetica, Arial, sans-serif; max-width: 76rem; margin: 1rem auto; padding: 0 1rem }
h2 { margin: 2.2rem 0 .4rem; border-bottom: 2px solid #ccd } h3 { font-size: 1rem; margin: 1.6rem 0 .3rem }
p { margin: .4rem 0; max-width: 60rem; overflow-wrap: anywhere }
.note { color: #455; font-size: 13px }
a, summary { color: #1558a8; cursor: pointer } nav a { margin-right: 1rem; white-space: nowrap }
table { border-collapse: collapse; font-size: 14px } th { border-bottom: 1px solid; vertical-align: bottom }
th, td { padding: .15rem .55rem; text-align: left } td { border-top: 1px solid #dde; vertical-align: baseline }
.n { text-align: right; font-variant-numeric: tabular-nums } td.n { white-space: nowrap } .wide { overflow-x: auto }
.minor td { border: 0; padding-block: 0; color: #566; font-size: 11px } .minor td:first-child { padding-left: 1.5rem }
td:first-child { min-width: 12rem } img { display: block; max-width: 100%; margin: 1.5rem 0 }
"""


class Figure(NamedTuple):
    name: str  # of its file, without .svg
    svg: str


class Section(NamedTuple):
    title: str
    introduction: str
    parts: list[Table | Figure]
    folded: list[Table]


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
    columns = f"p{{{0.3 / table.left**0.5:.2f}\\linewidth}}" * table.left + "r" * (len(header) - table.left)
    lines = [r"\begin{table}[!htbp]", SMALL_TYPE, rf"\makebox[\linewidth]{{\begin{{tabular}}{{{columns}}}", r"\hline"]
    lines += [" & ".join(header) + r" \\ \hline", *(" & ".join(row) + r" \\" for row in rows), r"\hline"]
    lines += [r"\end{tabular}}", rf"\caption{{{escape(table.title)}. {escape(table.note)}}}", r"\end{table}", ""]
    return "\n".join(lines)


def csv(table: Table) -> str:
    note = [[printable(table.note)]] if table.note else []
    return files.tsv([[printable(table.title)], *table.cells(), *note], guard=True, delimiter=",")


def _text(text: str) -> str:
    return html.escape(printable(text))


def image(figure: Figure) -> str:
    """Inside <img>, an SVG can run no script and fetch nothing."""
    content = base64.b64encode(figure.svg.encode()).decode()
    return f'<img alt="{_text(figure.name)}" src="data:image/svg+xml;base64,{content}">'


def _table(table: Table) -> str:
    lines = []
    for number, row in enumerate(table.cells()):
        tag = "td" if number else "th"
        cells = (f"<{tag}{' class=n' * (i >= table.left)}>{_text(cell)}</{tag}>" for i, cell in enumerate(row))
        lines.append(f"<tr{' class=minor' * row[0].startswith(MINOR)}>{''.join(cells)}</tr>\n")
    body = f"<div class=wide><table>\n{''.join(lines)}</table></div>"
    return f"<h3>{_text(table.title)}</h3>\n{body}\n<p class=note>{_text(table.note)}</p>"


def page(sections: list[Section]) -> str:
    lines = ["<!doctype html>", '<html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">']
    lines += [TITLE, f"<style>{STYLE}</style>", "<h1>nanocogs report</h1>"]
    lines += ["<nav>", *(f'<a href="#{i}">{_text(section.title)}</a>' for i, section in enumerate(sections)), "</nav>"]
    for i, section in enumerate(sections):
        lines += [f'<h2 id="{i}">{_text(section.title)}</h2>', f"<p>{_text(section.introduction)}</p>"]
        lines += [image(part) if isinstance(part, Figure) else _table(part) for part in section.parts]
        if section.folded:
            lines += ["<details><summary>Every category</summary>", *map(_table, section.folded), "</details>"]
    return "\n".join(lines) + "\n"
