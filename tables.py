"""One kind of table, written as plain text, Markdown, LaTeX or HTML. In each, a cell's text stays text."""

import html
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from cli import printable

_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {"[": "{[}", "*": "{*}", "±": r"$\pm$", "|": r"\textbar{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}"}


def percent(value: float, digits: int = 1) -> str:
    """With more digits, rounded down, where it would otherwise show as 100 and is not."""
    text = f"{value:.{digits}f}"
    return f"{min(math.floor(value * 100), 9999) / 100:.2f}" if float(text) == 100 > value + 1e-9 else text


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&$~#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.)", r"\\\1", printable(text))


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(c, c) for c in printable(text))


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    left: int = 1  # so many columns are labels; the rest are figures, and align right

    def cells(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [
            [escape(cell) for cell in row] + [""] * (len(self.header) - len(row)) for row in [self.header, *self.rows]
        ]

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
        body = "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])
        return f"## {markdown_text(self.title)}\n\n{body}\n{markdown_text(self.note)}".rstrip() + "\n"

    def latex(self) -> str:
        header, *rows = (" & ".join(row) + r" \\" for row in self.cells(latex_text))
        columns = "l" * self.left + "r" * (len(self.header) - self.left)
        caption = latex_text(f"{self.title}. {self.note}".strip())
        lines = [r"\begin{table}", r"\centering\small", rf"\begin{{tabular}}{{{columns}}}"]
        lines += [r"\hline", header, r"\hline", *rows, r"\hline"]
        return "\n".join([*lines, r"\end{tabular}", rf"\caption{{{caption}}}", r"\end{table}", ""])

    def html(self) -> str:
        def line(row: list[str], tag: str) -> str:
            return "".join(f"<{tag}{' class=n' * (i >= self.left)}>{cell}</{tag}>" for i, cell in enumerate(row))

        header, *rows = self.cells(lambda text: html.escape(printable(text)))
        body = "".join(f"<tr>{line(row, 'td')}</tr>\n" for row in rows)
        table = f"<div class=wide><table>\n<tr>{line(header, 'th')}</tr>\n{body}</table></div>"
        return f"<h3>{html.escape(self.title)}</h3>\n{table}\n<p class=note>{html.escape(self.note)}</p>\n"
