"""A user's table of stimuli, scored by word, by region, in minimal pairs or at probes. Each job yields rows of TSV."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from nanocogs.cli import UserError, counted, notice
from nanocogs.datasets.reader import Table, plain
from nanocogs.files import Format
from nanocogs.probes import MASK
from nanocogs.surprisal import items, layout
from nanocogs.surprisal.causal import CausalMeter
from nanocogs.surprisal.masked import T5Meter
from nanocogs.surprisal.models import AnyMeter, check_text, checked_probe, score
from nanocogs.surprisal.text import CJK, STOP, one_mask, spaced_regions, spaced_words, unmarked
from nanocogs.tables import percent
from train_mlm import as_normally_written

CHUNK = 2000  # texts that are scored before any is written
LONG_CELL = 5000  # characters; to repeat a longer cell for each word would make the output quadratic
Rows = Iterator[Sequence[object]]  # the header, and then the rows. All the input is checked before the first


@dataclass(frozen=True)
class Options:
    """The flags of `surprisal`, with their defaults."""

    run: str
    job: str  # the flag that names the file: sentences, pairs, probes or verdicts
    path: Path
    format: Format
    by: list[str] | None = None
    order: list[str] | None = None
    join: str | None = None
    good: str | None = None
    target_at: str | None = None
    separate: bool = False
    words: str = "punctuation"
    correct_boundaries: bool = False
    window: int | None = None
    unit: str = "bits"
    as_written: bool = False
    device: str | None = None
    vocabulary: Sequence[str] | None = None  # no flag: the words that the model was trained on, if we trained it


def word_by_word(meter: AnyMeter, options: Options) -> Rows:
    table, column = layout.read(options.path, options.format, None)
    if not options.separate and (sign := layout.sign_of_parts(table, column)):
        advice = "Name in --by the columns that tell its texts apart, or pass --by '' if it is one text"
        raise table.refusal(sign, f"{advice}; or if each row is a text of its own, pass --separate")
    names = _measures(meter, options.unit)
    header = _header(table, ["position", "word", *names])
    _check_rows(meter, table, [column])
    yield header
    split = [spaced_words(cell, options.words == "spaces") for cell in _texts(table, column, options)]
    for (_, cells), words, bits in zip(table.rows, split, _scores(meter, split, options, len(names) > 1), strict=True):
        kept = [f"{cell[:60]}..." if len(cell) > LONG_CELL else cell for cell in cells]
        for position, (word, values) in enumerate(zip(words, bits, strict=True), 1):
            yield [*kept, position, word.strip(), *(_cell(value, options.unit) for value in values)]


def in_context(meter: AnyMeter, options: Options) -> Rows:
    table, column = layout.read(options.path, options.format, options.by)
    names = _measures(meter, options.unit)
    header = _header(table, names)
    texts = layout.texts_of(table, column, options.by or [], options.order)
    regions = _texts(table, column, options)
    split = []
    for rows in texts:
        with _at(table, table.rows[rows[0]][0]):
            split.append(spaced_regions([regions[row] for row in rows], options.join))
            check_text(meter, "".join(split[-1]))
    notice(f"{counted(len(table.rows), 'row')} in {counted(len(texts), 'text')}, such as {''.join(split[0])[:80]!r}")
    by_row: dict[int, list[float]] = {}
    for rows, bits in zip(texts, _scores(meter, split, options, len(names) > 1), strict=True):
        by_row.update(zip(rows, bits, strict=True))
    yield header
    for row, (_, cells) in enumerate(table.rows):
        yield [*cells, *(_cell(value, options.unit) for value in by_row[row])]


def minimal_pairs(meter: AnyMeter, options: Options) -> Rows:
    table, columns, condition = items.read_pairs(options.path, options.format, options.by, options.good)
    header = _header(table, [f"good_{options.unit}", f"bad_{options.unit}"])
    _check_rows(meter, table, columns)
    yield header
    sentences = zip(*(_texts(table, column, options) for column in columns), strict=True)
    scores = _scores(meter, [spaced_words(sentence) for pair in sentences for sentence in pair], options)
    totals = (_cell(math.fsum(bits for (bits,) in words), options.unit) for words in scores)
    gaps = defaultdict(list)
    for (_, cells), good, bad in zip(table.rows, totals, totals, strict=True):  # each row takes the next two
        yield [*cells, good, bad]
        if good and bad:
            gaps[None if condition is None else cells[condition]].append(float(bad) - float(good))
    for name, values in [*gaps.items(), ("(all)", [gap for some in gaps.values() for gap in some])]:
        if name is not None and values:
            right = sum(gap > 0 for gap in values)
            share = f"{right}/{len(values)} pairs ({percent(100 * right / len(values))}%)"
            size = f"{sum(values) / len(values):.2f} {options.unit}"
            notice(f"{name}: the good one is likelier in {share}; bad minus good is {size} on average")


def at_probes(meter: AnyMeter, options: Options) -> Rows:
    table, probes = items.read_probes(options.path, options.format, options.target_at)
    header = _header(table, [f"surprisal_{options.unit}"])
    shifts = table.find("shift")
    checked = []
    for (line, cells), (sentence, target) in zip(table.rows, probes, strict=True):
        with _at(table, line):
            sentence = one_mask(sentence if options.as_written else unmarked(sentence))
            shift = "0" if shifts is None else cells[shifts] or "0"
            if not re.fullmatch(r"[0-9]{1,9}([.,]0+)?", shift):
                raise UserError(f"`shift` is a number of positions, not {shift!r}: rename the column if it is your own")
            whole = sentence.replace(MASK, target)
            if meter.masked and not options.as_written and not STOP.search(whole):
                sentence += "。" if re.search(f"[{CJK}]$", whole) else "."
                notice("probes without final punctuation get a full stop; --as-written leaves them alone", once=True)
            if isinstance(meter, T5Meter) and not options.as_written:  # as train_mlm.py gives them to it
                sentence = as_normally_written(sentence)
            checked.append(checked_probe(meter, sentence, target, int(re.split("[.,]", shift)[0])))
    usable = [probe for probe in checked if meter.takes_shift or not probe.shift]
    bits = dict(zip(usable, meter.word(usable), strict=True))
    yield header
    for (_, cells), probe in zip(table.rows, checked, strict=True):
        yield [*cells, _cell(bits.get(probe, math.nan), options.unit)]
    if len(usable) < len(checked):
        notice("only a BERT has position numbers to raise, so the rows with a `shift` get no value")
    _name_new_words([spaced_words(probe.whole) for probe in checked], options)


def _texts(table: Table, column: int, options: Options) -> list[str]:
    cells = table.column(column)
    texts = cells if options.as_written else list(map(unmarked, cells))
    if texts != cells:
        notice("marks such as the stars of *word* are not scored; --as-written scores them", once=True)
    return texts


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
    meter: AnyMeter, texts: list[list[str]], options: Options, also_corrected: bool = False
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
    _name_new_words(texts, options)


def _name_new_words(texts: list[list[str]], options: Options) -> None:
    if options.vocabulary:
        used = {word.strip().lower() for parts in texts for word in spaced_words("".join(parts))}
        if new := used - set(options.vocabulary):
            notice(f"{counted(len(new), 'word')} that training never had: {_listed(new)}")


def _listed(words: set[str]) -> str:
    return ", ".join(sorted(words)[:30]) + ("..." if len(words) > 30 else "")


def _cell(bits: float, unit: str) -> str:
    return "" if math.isnan(bits) else f"{bits if unit == 'bits' else bits * math.log(2):.4f}"
