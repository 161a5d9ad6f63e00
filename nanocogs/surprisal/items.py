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
from nanocogs.surprisal.text import MARKED, STOP, UNSPACED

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
        is_long = bool(reading.doubt and not said and _marks(table)) and list(reading.kinds.values()).count("text") == 1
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


def read_probes(path: Path, given: Format) -> tuple[Table, list[tuple[str, str]]]:
    """Each row's sentence, with its mask, and its target. That has a column, unless the sentences mark it."""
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
        sentences = _masked(table, sentences, targets)
    return table, list(zip(sentences, targets, strict=True))


def _masked(table: Table, sentences: list[str], targets: list[str]) -> list[str]:
    """A target is at a blank or a mark; or it stands in its sentence once; or else it follows its sentence."""
    edge = rf"[^\W{UNSPACED}]"
    found = []
    for sentence, target in zip(sentences, targets, strict=True):
        masked, count = re.subn(rf"{MARKED.pattern}|_{{2,}}|<mask>", MASK, sentence)
        if not count and target:
            masked, count = re.subn(rf"(?i)(?<!{edge}){re.escape(target)}(?!{edge})", MASK, sentence)
        found.append((masked, count))
    is_mixed = len({count for _, count in found}) > 1
    sentences = []
    for (line, _), (masked, count) in zip(table.rows, found, strict=True):
        is_whole = bool(STOP.search(masked)) or masked.endswith(MASK)
        if count > 1 or (is_mixed and is_whole != bool(count)):
            raise UserError(f"{table.path}:{line}: the target is in the sentence {count} time(s): write {MASK} for it")
        space = "" if re.search(f"[{UNSPACED}]$", masked) else " "
        sentences.append(masked if count or not masked else masked + space + MASK)
    return sentences
