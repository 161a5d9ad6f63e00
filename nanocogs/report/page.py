"""The report as one HTML page, which has no script and fetches nothing. Users' text stays text."""

import base64
import html
from typing import NamedTuple

from nanocogs.cli import printable
from nanocogs.report.formats import INTERVAL, ROWS
from nanocogs.tables import Table

STYLE = """
body { font: 15px/1.4 Helvetica, Arial, sans-serif; max-width: 76rem; margin: 1rem auto; padding: 0 1rem }
h2 { font-size: 1.3rem; margin: 2.4rem 0 .4rem; border-bottom: 2px solid #ccd } h3 { margin: 1.5rem 0 .3rem }
p { margin: .4rem 0; max-width: 60rem; overflow-wrap: anywhere } nav a { margin-right: 1.2rem }
.note, label { color: #455; font-size: 13px } a, summary { color: #1558a8; cursor: pointer } details { margin: .3rem 0 }
table { border-collapse: collapse; font-size: 14px } th { border-bottom: 1px solid; vertical-align: bottom }
th, td { padding: .15rem .55rem; text-align: left } td { border-top: 1px solid #dde; vertical-align: baseline }
.n { text-align: right; font-variant-numeric: tabular-nums } td.n { white-space: nowrap } .wide { overflow-x: auto }
.rows td, .interval td, .more td { border: 0 } .rows td, .interval td { padding-block: 0; color: #566; font-size: 11px }
.rows td:first-child, .interval td:first-child { padding-left: 1.5rem }
td:first-child { min-width: 12rem } td:nth-child(2):not(.n) { min-width: 5.5rem }
img { max-width: 100%; margin-top: 1rem } details details { margin-left: 1rem }
.wide:has(input:not(:checked)) .interval, #surprisal .wide:has(input:not(:checked)) .rows { display: none }
"""
CLASSES = {ROWS: "rows", INTERVAL: "interval", "": "more"}  # of a table's row, by its label


class Svg(NamedTuple):
    text: str


class Finding(NamedTuple):
    title: str
    about: list[str]
    text: str


class Fold(NamedTuple):
    summary: str
    parts: list["Part"]
    is_open: bool = False


Part = str | Table | Svg | Finding | Fold  # a string is a paragraph


class Section(NamedTuple):
    heading: str
    parts: list[Part]


def _text(text: str) -> str:
    return html.escape(printable(text))


def _table(table: Table) -> str:
    lines = [f"<h3>{_text(table.title)}</h3>" if table.title else "", "<div class=wide><table>"]
    for number, row in enumerate(table.cells()):
        tag = "td" if number else "th"
        cells = (f"<{tag}{' class=n' if i >= table.left else ''}>{_text(cell)}</{tag}>" for i, cell in enumerate(row))
        lines.append(f'<tr class="{CLASSES.get(row[0], "")}">{"".join(cells)}</tr>')
    lines.append("</table>")
    if any(row[0] == INTERVAL for row in table.rows):
        lines.append("<label><input type=checkbox> show the 95% intervals</label>")
    return "\n".join([*lines, "</div>", f"<p class=note>{_text(table.note)}</p>"])


def _html(part: Part) -> str:
    if isinstance(part, Table):
        return _table(part)
    if isinstance(part, Svg):  # inside <img>, an SVG can run no script and fetch nothing
        return f'<img alt=figure src="data:image/svg+xml;base64,{base64.b64encode(part.text.encode()).decode()}">'
    if isinstance(part, Finding):
        lines = [f"<h3>{_text(part.title)}</h3>", *map(_html, part.about)]
        return "\n".join([*lines, f"<p><strong>{_text(part.text)}</strong></p>"])
    if isinstance(part, Fold):
        start = f"<details{' open' if part.is_open else ''}><summary>{_text(part.summary)}</summary>"
        return "\n".join([start, *map(_html, part.parts), "</details>"])
    return f"<p>{_text(part)}</p>"


def page(introduction: str, sections: list[Section]) -> str:
    """An empty section is left out."""
    shown = {section.heading.lower().replace(" ", "-"): section for section in sections if section.parts}
    lines = ["<!doctype html>", '<html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">']
    lines += ["<title>nanocogs report</title>", f"<style>{STYLE}</style>", "<h1>nanocogs report</h1>"]
    links = (f'<a href="#{name}">{section.heading}</a>' for name, section in shown.items())
    lines += [_html(introduction), "<nav>", *links, "</nav>"]
    for name, (heading, parts) in shown.items():
        lines += [f"<section id={name}><h2>{heading}</h2>", *map(_html, parts), "</section>"]
    return "\n".join(lines) + "\n"
