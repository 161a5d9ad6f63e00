"""Which rows of a user's table make one text. A word that is scored after the wrong words gets a wrong number, so a
table is refused where it speaks against what the flags say.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from nanocogs.cli import UserError
from nanocogs.datasets import roles
from nanocogs.datasets.columns import Job, kind
from nanocogs.datasets.reader import Table, plain
from nanocogs.files import Format
from nanocogs.surprisal.text import STOP, UNSPACED

# Of a column's name, in small letters alone: zone, wordinsentencenumber, workerid.
_INDEX = "(n|no|nr|num|number|id|idx|ix|index|pos|position|order)?"
_SCOPE = "((in|within)?(sent|sentence|line|text|item|story|trial|passage))?"
_REGION = "(region|segment|chunk|roi|aoi)"
_NUMBERING = re.compile(f"{_SCOPE}(word|token|zone|ia|interestarea|{_REGION}){_INDEX}{_SCOPE}{_INDEX}|pos|position")
_MAYBE_WHOLE = re.compile("segment|chunk|pos")  # these may also number whole texts
_LABEL = re.compile(
    f"(subject|subj|participant|reader|worker|condition|cond|version|item)(name|{_INDEX})"
)  # one a text
_NUMBER = re.compile(r"[A-Za-z]{0,8}[ _]?(-?[0-9]{1,9})(?:[.,]0+)?")  # 3, 3.0, R3
# In a line that is taken for one sentence: a separator that no space follows, a lone number, or a number at its head.
_FIELDS = re.compile(rf"[\t|]|[;,][^\W\d{UNSPACED}]|[;,] ?\d+ ?(;|$)|^\d+ ?;|^([a-z]\S* +)?\(?\d+[a-z]?[.):,]? +[A-Z]")

Text = list[int]  # the numbers of its rows, from 0, in their order


def read(path: Path, given: Format, by: list[str] | None) -> tuple[Table, int]:
    """The table, and the column of its text."""
    job = Job(["sentence"], ["sentence"], also=("text", "word", "content"), keys=by or ())
    table, columns = roles.read(path, given, job)
    if by is not None and not given.roles:
        _refuse_twins(table, job, columns["sentence"])
    if table.kind == "one column" and not given.delimiter and table.holds(0, _FIELDS, 0.6):
        advice = f"Pass {roles.cuts(table)} to score whole lines"
        raise table.refusal("its lines seem to hold numbers or labels beside their text", advice)
    first = table.rows[0][1][0]
    if not table.header and not given.roles and table.width == 1 and plain(first) in ("sentence", "text", "word"):
        if plain(first) == "sentence" and by is None:
            return read(path, replace(given, roles=f"sentence={first}"), by)
        flag = roles.flag(table, given, {}, sentence=first)
        advice = f"Pass {flag} if it is one, or --columns sentence=1 if it is to be scored"
        raise table.refusal("its first line may be a header", advice)
    return table, columns["sentence"]


def _refuse_twins(table: Table, job: Job, column: int) -> None:
    """Such as a word beside its whole sentence, or beside itself with the punctuation that it was shown with."""
    words = table.sample(column)
    bare = [re.sub(r"\W", "", word.lower()) for word in words]
    for place in set(range(table.width)) - {column, *map(table.find, job.keys)}:
        cells = table.sample(place)
        is_fuller = len("".join(cells)) > len("".join(words)) and bare == [re.sub(r"\W", "", c.lower()) for c in cells]
        if is_fuller or (table.name(place) in ("sentence", *job.also) and kind(table, place) != "numbers"):
            flags = [roles.flag(table, Format(), {"sentence": one}) for one in (column, place)]
            raise table.refusal("two columns may be its text", f"Say which with {' or '.join(flags)}")


def _share(facts: Iterable[object]) -> float:
    values = list(map(bool, facts))
    return sum(values) / max(1, len(values))


def _name(table: Table, place: int) -> str:
    return re.sub("[^a-z]", "", table.header[place].lower()) if table.header else ""


def _numbers(table: Table, place: int) -> dict[int, int]:
    """By row, of the cells that hold one."""
    found = (_NUMBER.fullmatch(cells[place]) for _, cells in table.rows)
    return {row: int(number[1]) for row, number in enumerate(found) if number}


def sign_of_parts(table: Table, column: int) -> str:
    """Why the rows seem to be the words or regions of longer texts, if they do."""
    cells = [cells[column] for _, cells in table.rows if cells[column]]
    if len(cells) < 2:
        return ""
    counted_anew = False  # whether some column counts up, and starts again
    for place in range(table.width):
        numbers = list(_numbers(table, place).values())
        if _share(b == a + 1 for a, b in pairwise(numbers)) >= 0.3 and min(numbers) <= 1:
            repeats = len(set(numbers)) < len(numbers)
            counted_anew |= repeats
            if _NUMBERING.fullmatch(_name(table, place)) and (repeats or not _MAYBE_WHOLE.match(_name(table, place))):
                return f"{table.label(place)!r} numbers words or regions"
    if _share(map(STOP.search, cells)) > 0.6:
        return ""
    sizes = [len(cell.split()) + len(re.findall(f"[{UNSPACED}]", cell)) // 3 for cell in cells]  # in words, roughly
    if _share(size == 1 for size in sizes) > 0.5:
        return "most rows hold a single word"
    opens = [cell.lstrip("\"'“‘(")[:1].isupper() and not cell.isupper() for cell in cells]  # as a sentence does
    runs_on = _share(not STOP.search(cell) and not opens[i] for i, cell in enumerate(cells[:-1], 1)) >= 0.3
    short = sum(sizes) < 2.5 * len(sizes) and (table.width > 2 or not all(cell[0].islower() for cell in cells))
    if runs_on and (short or counted_anew or any(map(STOP.search, cells))):
        return "sentences seem to run on from row to row"
    return ""


def texts_of(table: Table, column: int, by: list[str], order: list[str] | None) -> list[Text]:
    """The rows that agree in the columns `by` are one text. With `order`, the user vouches for that."""
    keys = [place_of(table, name, column, "--by") for name in by]
    groups = defaultdict(list)
    for row, (line, cells) in enumerate(table.rows):
        if keys and not any(cells[key] for key in keys):
            raise UserError(f"{table.path}:{line}: the row has nothing in the columns of --by, so it is of no text")
        groups[tuple(cells[key] for key in keys)].append(row)
    texts = list(groups.values())
    if order is not None:
        return _sorted(table, texts, [place_of(table, name, column, "--order") for name in order]) if order else texts
    for row, fault in _faults(table, column, keys, texts):
        advice = "Name in --by every column that tells two texts apart, and no other; or if it is right as it is"
        advice += ", pass --order with the columns that number a text's rows, or --order '' for the file's order"
        raise UserError(f"{table.path}:{table.rows[row][0]}: {fault}. {advice}")
    return texts


def place_of(table: Table, name: str, column: int, flag: str) -> int:
    place = table.find(name)
    if place is None or place == column:
        example = f"{flag} {shlex.quote(table.label(int(column == 0)) if table.width > 1 else '')}"
        raise table.refusal(f"beside its text, there is no column {name!r}", f"Name one of these, as in {example}")
    return place


def _sorted(table: Table, texts: list[Text], places: list[int]) -> list[Text]:
    columns = [_numbers(table, place) for place in places]
    for text in texts:
        rows = {}
        for row in text:
            key = tuple(numbers.get(row) for numbers in columns)
            if None in key or key in rows:
                fault = "no number" if None in key else "the number of another row of its text; see --by"
                raise UserError(f"{table.path}:{table.rows[row][0]}: in the columns of --order, the row has {fault}")
            rows[key] = row
        text[:] = [rows[key] for key in sorted(rows)]
    return texts


def _numberings(table: Table, column: int, keys: list[int], texts: list[Text]) -> dict[int, dict[int, int]]:
    """The columns that number words or regions: by their names, or else by how they count within most texts."""

    def counts(values: list[int]) -> bool:
        top = max(values, default=0)
        has_all = top > 1 and set(values) - {0} == set(range(1, min(top, len(values)) + 1))
        return has_all and (2 < len(set(values)) == len(values) or _share(a < b for a, b in pairwise(values)) > 0.5)

    named = {}
    unnamed = {}
    for place in set(range(table.width)) - {column}:
        numbers = _numbers(table, place)
        by_text = [[numbers[row] for row in text if row in numbers] for text in texts]
        varies = place in keys or any(len(set(values)) > 1 for values in by_text)
        if _NUMBERING.fullmatch(_name(table, place)) and varies and set(numbers.values()) - {0, 1}:  # or it is a flag
            named[place] = numbers
        elif _share(map(counts, by_text)) > 0.5:
            unnamed[place] = numbers
    of_texts = {place: named[place] for place in named if not re.search("sent|line", _name(table, place))}
    return of_texts or named or unnamed  # a count within each sentence may start again in a text


def _faults(table: Table, column: int, keys: list[int], texts: list[Text]) -> Iterator[tuple[int, str]]:
    """What speaks against these texts, with the row that shows it."""
    words = table.column(column)
    if len(texts) == len(words) and (sign := sign_of_parts(table, column)):
        yield 0, f"--by makes each row a text of its own, but {sign}"
    numberings = _numberings(table, column, keys, texts)
    for place, numbers in numberings.items():
        if place not in keys:
            yield from _miscounts(table, place, numbers, words, texts)
        elif len(texts) < len(words) and not _MAYBE_WHOLE.match(_name(table, place)):
            yield 0, f"--by cuts the texts by {table.label(place)!r}, which numbers their words or regions"

    # Without numbers that start anew in each text, only the labels and the words can show that two were joined.
    if not any(len(set(numbers.values())) < len(numbers) for numbers in numberings.values()):
        labels = [place for place in range(table.width) if keys and _LABEL.fullmatch(_name(table, place))]
        for text in texts:
            for place in labels:
                if len({table.rows[row][1][place] for row in text} - {""}) > 1:
                    yield text[0], f"{table.label(place)!r} changes within this text"
            for a, b in pairwise(text):
                if b > a + 1 and STOP.search(words[a]):
                    yield b, f"this row would go on with a text that ended at line {table.rows[a][0]}"
            joined = "".join(f"{words[row]}\n" for row in text)
            if len({words[row] for row in text}) > 1 and f"\n{joined}" in (joined * 2)[:-1]:  # it is its own rotation
                yield text[0], "this text is the same rows over again"


def _miscounts(
    table: Table, place: int, numbers: dict[int, int], words: list[str], texts: list[Text]
) -> Iterator[tuple[int, str]]:
    """Numbers must rise within a text. A condition may lack a region, but a text may not lack a word."""
    label = repr(table.label(place))
    texts = [rows for text in texts if (rows := [row for row in text if row in numbers])]
    steps = [step for text in texts for step in pairwise(text)]
    single_words = _share(" " not in word for word in words) > 0.9
    shared = single_words and re.search(_REGION, _name(table, place))  # a region's words may share its number
    counts_words = single_words and not (shared and any(numbers[a] == numbers[b] for a, b in steps))
    for a, b in steps:
        may_share = (shared or not re.search(r"\w", words[b])) and words[a] != words[b]  # so may a word and its comma
        if numbers[b] < numbers[a] or (numbers[b] == numbers[a] and not may_share):
            yield b, f"within one text, {label} goes from {numbers[a]} to {numbers[b]}"
        if numbers[b] > numbers[a] + 1 and counts_words:
            yield b, f"within one text, {label} skips from {numbers[a]} to {numbers[b]}, so words are missing"

    # A text starts where the count does, or goes on from one that has ended.
    first = 1 if counts_words else max(1, min(numbers.values()))
    unpunctuated = not any(map(STOP.search, words)) and len(set(numbers.values())) == len(numbers)
    ends = {numbers[text[-1]] for text in texts if unpunctuated or not words[text[-1]][-1:].isalnum()}
    for row, *_ in texts:
        if numbers[row] > first and numbers[row] - 1 not in ends:
            yield row, f"this text starts at {label} {numbers[row]}, so its opening is missing"
