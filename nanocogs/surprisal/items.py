"""Minimal pairs and probes, in the layouts that people save them in."""

import re
import shlex
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from nanocogs.cli import UserError
from nanocogs.datasets import roles
from nanocogs.datasets.columns import Job, Reading, kind
from nanocogs.datasets.reader import Table
from nanocogs.files import Format
from nanocogs.probes import MASK
from nanocogs.surprisal.layout import place_of
from nanocogs.surprisal.text import MARKED, UNSPACED

CONDITIONS = ("condition", "uid", "category", "phenomenon", "paradigm")  # by the first of these, pairs are summed up
_GOOD = re.compile(r"(?i).*=(good|gram|grammatical|acceptable)|(is.)?(good|grammatical|acceptab).*=(yes|y|1|true)")


def read_pairs(
    path: Path, given: Format, by: list[str] | None, good: str | None
) -> tuple[Table, list[int], int | None]:
    """A table with a pair a row, the places of its good and bad sentences, and that of its condition."""
    wide = Job(["good", "bad", "category"], ["good", "bad"])
    said = (given.roles or "").lower()
    is_long = good is not None or by is not None or bool(re.search(r"sentence *=", said))
    if not is_long:
        table, named = roles.open_table(path, given, wide)
        reading = Reading(table, wide, named)
        is_long = bool(reading.doubt and not said and _marks(table)) and len(reading.texts()) == 1
    if is_long:
        table, columns = roles.read(path, given, Job(["sentence", "category"], ["sentence"], also=["text"]))
        table = _widened(table, columns["sentence"], by, good)
        columns |= {"good": columns["sentence"], "bad": table.width - 1}
    else:
        columns = roles.settle(table, given, wide, named)
        roles.announce(table, columns)
    conditions = [columns.get("category") if "category" in said else None, *map(table.find, CONDITIONS)]
    return table, [columns["good"], columns["bad"]], next((place for place in conditions if place is not None), None)


def _marks(table: Table) -> list[str]:
    """What half of the rows have in a column of two values, as in grammatical=yes."""
    marks = []
    for place in range(table.width):
        counts = Counter(table.column(place))
        if list(counts.values()) == [len(table.rows) / 2] * 2 and kind(table, place) != "text":
            marks += [f"{table.label(place)}={value}" for value in counts]
    return marks


def _widened(table: Table, column: int, by: list[str] | None, good: str | None) -> Table:
    """Of pairs with a sentence a row: the good rows, each with its bad sentence in a further column."""
    marks = _marks(table)
    usual = [good] if good else list(filter(_GOOD.fullmatch, marks))
    name, _, value = usual[0].partition("=") if len(usual) == 1 else ("", "", "")
    mark = table.find(name)
    if mark is None or value not in table.column(mark):
        flags = " or ".join(f"--good {shlex.quote(mark)}" for mark in marks[:6])
        advice = f"Say which, as in {flags}" if flags else "Add a column that marks half of them, for --good"
        raise table.refusal("cannot tell which rows are the good ones", advice)
    shared = [i for i in range(table.width) if i not in (mark, column) and len(set(table.column(i))) < len(table.rows)]
    choices = [[place] for place in shared] + [shared]
    for keys in choices if by is None else [[place_of(table, key, column, "--by") for key in by]]:
        groups = defaultdict(list)
        for row, (line, cells) in enumerate(table.rows):
            groups[tuple(cells[key] for key in keys) or row // 2].append((cells[mark] != value, line, cells))
        pairs = list(map(sorted, groups.values()))
        if all([is_bad for is_bad, _, _ in pair] == [False, True] for pair in pairs):
            header = [*(table.header or map(table.label, range(table.width))), "sentence_bad"]
            rows = [(line, [*cells, bad[column]]) for (_, line, cells), (_, _, bad) in pairs]
            return replace(table, header=header, rows=rows)
    advice = "Name in --by the columns that a pair shares; or if its two rows follow each other, pass --by ''"
    raise table.refusal(f"cannot find one row with {usual[0]} and one without in each pair", advice)


def read_probes(path: Path, given: Format, where: str | None) -> tuple[Table, list[tuple[str, str]]]:
    """Each row's sentence, with its mask, and its target. That has a column, unless the sentences mark it.

    `where` is --target-at.
    """
    job = Job(["sentence", "target"], ["sentence", "target"], also=["text"])
    table, named = roles.open_table(path, given, job)
    if any(table.holds(place, MARKED, share=0.9) for place in range(table.width)):
        job = replace(job, needed=["sentence"])
    columns = roles.settle(table, given, job, named)
    roles.announce(table, columns)
    sentences = table.column(columns["sentence"])
    marked = ["".join(MARKED.findall(sentence)) for sentence in sentences]
    targets = table.column(columns["target"]) if "target" in columns else marked
    if not any(MASK in sentence.upper() for sentence in sentences):
        sentences = _masked(table, sentences, targets, where)
    return table, list(zip(sentences, targets, strict=True))


def _masked(table: Table, sentences: list[str], targets: list[str], where: str | None) -> list[str]:
    """Each target is at a blank or a mark; or each stands in its sentence once; or none does, and each follows it."""
    edge = rf"[^\W{UNSPACED}]"
    spans = []
    for sentence, target in zip(sentences, targets, strict=True):
        blanks = list(re.finditer(rf"{MARKED.pattern}|_{{2,}}|<mask>", sentence))
        copies = re.finditer(rf"(?i)(?<!{edge}){re.escape(target)}(?!{edge})", sentence) if target else []
        spans.append([] if where == "after" else [found.span() for found in blanks or copies])
    stands_in = where in ("first", "last") or any(spans)
    masked = []
    for (line, _), sentence, found in zip(table.rows, sentences, spans, strict=True):
        if (stands_in and not found) or (len(found) > 1 and not where):
            flags = "--target-at first or --target-at last or --target-at after" if all(spans) else "--target-at after"
            advice = f"write {MASK} for it in every row, or pass {flags}"
            raise UserError(f"{table.path}:{line}: the target is in the sentence {len(found)} time(s): {advice}")
        if found:
            start, end = found[-1 if where == "last" else 0]
            masked.append(sentence[:start] + MASK + sentence[end:])
        else:
            space = "" if re.search(f"[{UNSPACED}]$", sentence) else " "
            masked.append(sentence and sentence + space + MASK)
    return masked
