"""A user's table of stimuli, scored by word, by region, in minimal pairs or at probes. Each job yields rows of TSV."""

import argparse
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tqdm import tqdm

from nanocogs.cli import UserError, counted, notice
from nanocogs.datasets.reader import Table, plain, read_roles
from nanocogs.files import Format
from nanocogs.probes import MASK
from nanocogs.surprisal import layout
from nanocogs.surprisal.causal import CausalMeter
from nanocogs.surprisal.masked import T5Meter
from nanocogs.surprisal.models import AnyMeter, check_text, checked_probe, score
from nanocogs.surprisal.text import CJK, STOP, one_mask, spaced_regions, spaced_words
from nanocogs.tables import percent
from train_mlm import as_normally_written

CHUNK = 2000  # texts that are scored before any is written
CONDITIONS = ("condition", "uid", "category", "phenomenon", "paradigm")  # by the first of these, pairs are summed up
LONG_CELL = 5000  # characters; to repeat a longer cell for each word would make the output quadratic
Rows = Iterator[Sequence[object]]  # the header, and then the rows. All the input is checked before the first


def word_by_word(meter: AnyMeter, args: argparse.Namespace) -> Rows:
    table, column = layout.read(args.sentences, Format.of(vars(args)), None)
    if not args.separate and (sign := layout.sign_of_parts(table, column)):
        advice = "Name in --by the columns that tell its texts apart ('' if it is one text)"
        raise table.refusal(sign, f"{advice}; or if each row is a text of its own, pass --separate")
    names = _measures(meter, args.unit)
    header = _header(table, ["position", "word", *names])
    _check_rows(meter, table, [column])
    yield header
    texts = [cells[column] for _, cells in table.rows]
    split = [spaced_words(text, args.words == "spaces") for text in texts]
    for (_, cells), words, bits in zip(table.rows, split, _scores(meter, split, args, len(names) > 1), strict=True):
        kept = [f"{cell[:60]}..." if len(cell) > LONG_CELL else cell for cell in cells]
        for position, (word, values) in enumerate(zip(words, bits, strict=True), 1):
            yield [*kept, position, word.strip(), *(_cell(value, args.unit) for value in values)]


def in_context(meter: AnyMeter, args: argparse.Namespace) -> Rows:
    table, column = layout.read(args.sentences, Format.of(vars(args)), args.by)
    names = _measures(meter, args.unit)
    header = _header(table, names)
    texts = layout.texts_of(table, column, args.by, args.order)
    split = []
    for text in texts:
        with _at(table, table.rows[text[0]][0]):
            split.append(spaced_regions([table.rows[row][1][column] for row in text], args.join))
            check_text(meter, "".join(split[-1]))
    notice(f"{counted(len(table.rows), 'row')} in {counted(len(texts), 'text')}, such as {''.join(split[0])[:80]!r}")
    by_row: dict[int, list[float]] = {}
    for text, bits in zip(texts, _scores(meter, split, args, len(names) > 1), strict=True):
        by_row.update(zip(text, bits, strict=True))
    yield header
    for row, (_, cells) in enumerate(table.rows):
        yield [*cells, *(_cell(value, args.unit) for value in by_row[row])]


def minimal_pairs(meter: AnyMeter, args: argparse.Namespace) -> Rows:
    names = {"good": ["sentence good", "good"], "bad": ["sentence bad", "bad"], "category": CONDITIONS[:1]}
    table, roles = read_roles(args.pairs, Format.of(vars(args)), names, ["good", "bad"])
    columns = [roles["good"], roles["bad"]]
    candidates = [roles.get("category"), *(table.column([name]) for name in CONDITIONS)]
    condition = next((place for place in candidates if place is not None), None)
    header = _header(table, [f"good_{args.unit}", f"bad_{args.unit}"])
    _check_rows(meter, table, columns)
    yield header
    scores = _scores(meter, [spaced_words(cells[i]) for _, cells in table.rows for i in columns], args)
    totals = (_cell(math.fsum(bits for (bits,) in words), args.unit) for words in scores)
    gaps = defaultdict(list)
    for (_, cells), good, bad in zip(table.rows, totals, totals, strict=True):  # each row takes the next two
        yield [*cells, good, bad]
        if good and bad:
            gaps[None if condition is None else cells[condition]].append(float(bad) - float(good))
    for name, values in [*gaps.items(), ("(all)", [gap for some in gaps.values() for gap in some])]:
        if name is not None and values:
            right = sum(gap > 0 for gap in values)
            share = f"{right}/{len(values)} pairs ({percent(100 * right / len(values))}%)"
            size = f"{sum(values) / len(values):.2f} {args.unit}"
            notice(f"{name}: the good one is likelier in {share}; bad minus good is {size} on average")


def at_probes(meter: AnyMeter, args: argparse.Namespace) -> Rows:
    names = {"sentence": ["sentence"], "target": ["target"]}
    table, columns = read_roles(args.probes, Format.of(vars(args)), names, list(names))
    header = _header(table, [f"surprisal_{args.unit}"])
    shifts = table.column(["shift"])
    items = []
    for line, cells in table.rows:
        with _at(table, line):
            sentence = one_mask(cells[columns["sentence"]])
            target = cells[columns["target"]]
            shift = "0" if shifts is None else cells[shifts] or "0"
            if not re.fullmatch(r"[0-9]{1,9}([.,]0+)?", shift):
                raise UserError(f"`shift` is a number of positions, not {shift!r}: rename the column if it is your own")
            whole = sentence.replace(MASK, target)
            if meter.masked and not args.as_written and not STOP.search(whole):
                sentence += "。" if re.search(f"[{CJK}]$", whole) else "."
                notice("probes without final punctuation get a full stop; --as-written leaves them alone", once=True)
            if isinstance(meter, T5Meter) and not args.as_written:  # as train_mlm.py gives them to it
                sentence = as_normally_written(sentence)
            items.append(checked_probe(meter, sentence, target, int(re.split("[.,]", shift)[0])))
    usable = [probe for probe in items if meter.takes_shift or not probe.shift]
    bits = dict(zip(usable, meter.word(usable), strict=True))
    yield header
    for (_, cells), probe in zip(table.rows, items, strict=True):
        yield [*cells, _cell(bits.get(probe, math.nan), args.unit)]
    if len(usable) < len(items):
        notice("only a BERT has position numbers to raise, so the rows with a `shift` get no value")
    _name_new_words([spaced_words(probe.whole) for probe in items], args)


def _measures(meter: AnyMeter, unit: str) -> list[str]:
    has_boundaries = isinstance(meter, CausalMeter) and meter.space
    return [f"surprisal_{unit}", f"corrected_{unit}"] if has_boundaries else [f"surprisal_{unit}"]


def _header(table: Table, added: list[str]) -> list[str]:
    header = table.header or (["sentence"] if table.width == 1 else list(map(table.label, range(table.width))))
    for name in added:
        if plain(name) in map(plain, header):
            or_else = ", or if a row is part of a text, see --by" if name in ("position", "word") else ""
            raise UserError(f"{table.path} already has a {name} column: rename it{or_else}")
    return [*header, *added]


@contextmanager
def _at(table: Table, line: int) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{table.path}:{line}: {error}") from error


def _check_rows(meter: AnyMeter, table: Table, columns: list[int]) -> None:
    for line, cells in table.rows:
        with _at(table, line):
            for column in columns:
                check_text(meter, cells[column])


def _scores(
    meter: AnyMeter, texts: list[list[str]], args: argparse.Namespace, also_corrected: bool = False
) -> Iterator[list[list[float]]]:
    """As `score`, a chunk at a time, and then with what a reader of the values should know."""
    unknown = set()
    for start in tqdm(range(0, len(texts), CHUNK), unit=f" × {CHUNK} texts", disable=None, leave=False):
        chunk = texts[start : start + CHUNK]
        for parts, bits in zip(chunk, score(meter, chunk, also_corrected), strict=True):
            unknown |= {part.strip() for part, values in zip(parts, bits, strict=True) if math.isnan(values[0])}
            yield bits
    if meter.masked:
        notice("this model is masked, so these are pseudo-surprisals: each word given all the others")
    if unknown:
        notice(f"the model's tokens cannot spell these, which get no value: {_listed(unknown)}")
    _name_new_words(texts, args)


def _name_new_words(texts: list[list[str]], args: argparse.Namespace) -> None:
    if args.vocabulary:
        used = {word.strip().lower() for parts in texts for word in spaced_words("".join(parts))}
        if new := used - set(args.vocabulary):
            notice(f"{counted(len(new), 'word')} that training never had: {_listed(new)}")


def _listed(words: set[str]) -> str:
    return ", ".join(sorted(words)[:30]) + ("..." if len(words) > 30 else "")


def _cell(bits: float, unit: str) -> str:
    return "" if math.isnan(bits) else f"{bits if unit == 'bits' else bits * math.log(2):.4f}"
