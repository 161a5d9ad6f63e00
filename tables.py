"""One kind of table, written as plain text, Markdown, CSV, LaTeX or HTML. In each, a cell's text stays text."""

import csv
import html
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import mean, stdev
from textwrap import wrap

from cli import printable

PAGE_WIDTH, PAGE_HEIGHT, LABEL_WIDTH, GAP = 84, 56, 22, 2  # in characters and lines of LaTeX's \scriptsize
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {"[": "{[}", "*": "{*}", "±": r"$\pm$", "|": r"\textbar{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}"}


def percent(value: float, digits: int = 1) -> str:
    """With more digits, rounded down, where it would otherwise show as 100 and is not."""
    text = f"{value:.{digits}f}"
    return f"{min(math.floor(value * 100), 9999) / 100:.2f}" if float(text) == 100 > value + 1e-9 else text


def spread(values: Sequence[float], digits: int = 1) -> str:
    """Mean ± standard deviation over seeds."""
    if not values:
        return ""
    text = percent(mean(values)) if digits == 1 else f"{mean(values):.{digits}f}"
    return f"{text} ± {stdev(values):.{digits}f}" if len(values) > 1 else text


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&$~#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.)", r"\\\1", printable(text))


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(c, c) for c in printable(text))


def latex_cell(lines: list[str], side: str) -> str:
    text = r" \\ ".join(map(latex_text, lines))
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}" if len(lines) > 1 else text


def chunks(sizes: list[int], room: int) -> list[list[int]]:
    """Indices in runs that fit the room. Each run starts with the first again: the header, or the labels."""
    runs = [[0]]
    for i in range(1, len(sizes)):
        if len(runs[-1]) > 1 and sum(sizes[j] for j in [*runs[-1], i]) > room:
            runs.append([0])
        runs[-1].append(i)
    return runs


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    left: int = 1  # so many columns are labels; the rest are figures, and align right
    remarks: tuple[str, ...] = ()  # what each row is: a column in Markdown, comments in LaTeX, a list in HTML

    def cells(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [
            [escape(cell) for cell in row] + [""] * (len(self.header) - len(row)) for row in [self.header, *self.rows]
        ]

    def without_empty_columns(self) -> "Table":
        kept = [column for column in zip(*self.cells(str), strict=True) if any(column[1:])]
        header, *rows = map(list, zip(*kept, strict=True))
        return replace(self, header=header, rows=rows)

    def text(self) -> str:
        cells = self.cells(printable)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join(c.ljust(widths[i]) if i < self.left else c.rjust(widths[i]) for i, c in enumerate(row)).rstrip()
            for row in cells
        ]
        rule = "-" * (sum(widths) + 2 * len(widths) - 2)
        return "\n".join([printable(self.title), lines[0], rule, *lines[1:], printable(self.note)]).rstrip() + "\n"

    def markdown(self) -> str:
        header, *rows = self.cells(markdown_text)
        rule = ["---" if i < self.left else "---:" for i in range(len(header))]
        remarks = ["what it is", "---", *map(markdown_text, self.remarks)] if self.remarks else []
        for row, remark in zip([header, rule, *rows], remarks, strict=False):
            row.append(remark)
        body = "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])
        return f"## {markdown_text(self.title)}\n\n{body}\n{markdown_text(self.note)}".rstrip() + "\n"

    def csv(self) -> str:
        """A cell that a spreadsheet would run as a formula gets a ' before it."""
        out = io.StringIO()
        for row in [self.title], *self.cells(str):
            csv.writer(out).writerow(re.sub(r"^(?=\s*[=+@-])(?![+-][\d.]+$)", "'", printable(cell)) for cell in row)
        return out.getvalue()

    def latex(self) -> str:
        """It needs no package. Long labels wrap, and what outgrows an article's page goes on in another table."""
        cells = self.cells(printable)
        widths = [max(map(len, [*re.split("[ _]", head), *column])) for head, *column in zip(*cells, strict=True)]
        word = max(len(word) for row in cells for word in row[0].split(" "))
        first = min(widths[0], max(LABEL_WIDTH, min(word, LABEL_WIDTH * 3 // 2)))
        others = (PAGE_WIDTH - first - GAP) // max(1, self.left - 1) - GAP if self.left == len(widths) else LABEL_WIDTH
        widths = [max(1, min(width, others) if i else first) for i, width in enumerate(widths)]
        parts: list[str] = []
        for columns in chunks([width + GAP for width in widths], PAGE_WIDTH):
            lines = [[wrap(row[i], widths[i]) or [""] for i in columns] for row in cells]
            for rows in chunks([max(map(len, row)) for row in lines], PAGE_HEIGHT - len(self.note) // PAGE_WIDTH):
                sides = ["l" if i < self.left else "r" for i in columns]
                header, *body = (" & ".join(map(latex_cell, lines[i], sides)) + r" \\" for i in rows)
                caption = f"{self.title}, continued" if parts else f"{self.title}. {self.note}".strip()
                start = [r"\begin{table}[!htbp]", r"\centering\scriptsize\setlength{\tabcolsep}{3pt}"]
                start += [rf"\begin{{tabular}}{{{''.join(sides)}}}", r"\hline", header, r"\hline"]
                end = [r"\hline", r"\end{tabular}", rf"\caption{{{latex_text(caption)}}}", r"\end{table}", ""]
                parts.append("\n".join([*start, *body, *end]))
        return "".join(f"% {latex_text(remark)}\n" for remark in self._explained()) + "\n".join(parts)

    def _explained(self) -> list[str]:
        return [f"{row[0]}: {remark}" for row, remark in zip(self.rows, self.remarks, strict=False)]

    def html(self) -> str:
        def escape(text: str) -> str:
            return html.escape(printable(text))

        lines: list[str] = []
        for row in self.cells(escape):
            tag = "td" if lines else "th"
            lines.append("".join(f"<{tag}{' class=n' * (i >= self.left)}>{c}</{tag}>" for i, c in enumerate(row)))
        body = "".join(f"<tr>{line}</tr>\n" for line in lines)
        text = f"<h3>{escape(self.title)}</h3>\n<div class=wide><table>\n{body}</table></div>\n"
        text += f"<p class=note>{escape(self.note)}</p>\n"
        if items := "".join(f"<li>{escape(remark)}</li>\n" for remark in self._explained()):
            text += f"<details class=note><summary>What each row is</summary><ul>\n{items}</ul></details>\n"
        return text


def latex_file(tables: Iterable[Table]) -> str:
    """LaTeX fails when too many floats wait for their pages, so every tenth is followed by a \\clearpage."""
    floats = re.split(r"(?<=\\end\{table\}\n)", "\n".join(table.latex() for table in tables))
    return "\\clearpage\n".join("".join(floats[i : i + 10]) for i in range(0, len(floats), 10))
