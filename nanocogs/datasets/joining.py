"""Read anyone's file of predictions, and join its rows to gold's."""

import re
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import data
from data import OLD_GEN, Row, Source
from nanocogs.cli import UserError, counted, notice
from nanocogs.datasets import pairs, reader
from nanocogs.datasets.reader import AUTO, NAMES, Columns, Table, plain
from nanocogs.files import Format
from nanocogs.scores import VERDICT_COLUMNS, Verdict

Answers = dict[int, str]  # a row's place in gold -> its prediction


class Joined(NamedTuple):
    gold: list[Row]  # all of it
    source: Source
    answers: Answers
    repeated: int = 0  # rows of the file that are not scored, since an earlier one has their sentence
    unknown: int = 0  # and since gold lacks it


def join(path: Path, given: Format, gold_file: Path | None, data_name: str | None, split: str | None) -> Joined:
    """The last three are --gold, --data and --split."""
    names = {role: NAMES.get(role, ()) for role in (*NAMES, "index")}
    table, columns = reader.read_roles(path, given, names, ["prediction"], _layout)
    (_, first), *rest = table.rows
    if rest and not table.header and table.width == 1 and plain(first[0]) in NAMES["prediction"]:  # it is no output
        table = replace(table, header=first, rows=rest)
    if (table.header or [])[:6] == list(VERDICT_COLUMNS):
        table = _unguarded(table)
    columns = {role: i for role, i in columns.items() if role == "prediction" or any(c[i] for _, c in table.rows)}
    outputs = [cells[columns["prediction"]] for _, cells in table.rows]
    if "gold" in columns and not (gold_file or data_name):
        notice("scoring against the file's own gold; --data or --gold would use another")
        gold, source = pairs.rows_of(table, columns), pairs.describe_file(table.path)
        if any(row.category == "obj_pp_to_subj_pp" and "x _" in row.lf for row in gold):
            source = source.but(f"The file's gold may be from {OLD_GEN}; --data cogs has the corrected file.")
        return Joined(gold, source, dict(enumerate(outputs)))

    if given.delimiter == "none" and not (gold_file and reader.suffix(gold_file) not in (".tsv", ".csv", ".jsonl")):
        given = replace(given, delimiter=None)  # it is meant for the predictions
    if gold_file:
        gold, source = _gold_file(gold_file, given, "sentence" in columns), pairs.describe_file(gold_file)
    else:
        dataset = data.find(data_name or "recogs_v1", given=given)
        split, gold = (split, dataset.rows(split)) if split else _best_split(dataset, table, columns)
        source = dataset.describe(split, trained_on=False)
    are_lines = table.kind == "one column" or not gold[0].sentence
    if are_lines and not given.quotes and _quoted_as_csv(outputs) != _quoted_as_csv([row.lf for row in gold]):
        raise UserError(f"{table.path} or its gold is quoted as in CSV; pass --quotes csv, or --quotes literal")
    if "sentence" not in columns or not gold[0].sentence:
        return Joined(gold, source, _in_order(table, columns, len(gold)))
    return Joined(gold, source, *_by_sentence(table, columns, gold))


def _gold_file(path: Path, given: Format, by_sentence: bool) -> list[Row]:
    """Pairs; or outputs alone, which can be joined only by their order."""
    table, columns = pairs.read_pairs(path, given, ["gold"])
    if by_sentence and "sentence" not in columns and table.width > 1:
        raise table.refusal("cannot tell which column holds the sentence", "Say which with --columns sentence=COLUMN")
    if table.kind == "one column" and not table.header:
        for expected, (line, (output,)) in enumerate(table.rows, 1):
            if line != expected or "\t" in output:
                raise UserError(f"{path}:{expected}: gold of one output a line may have no blank line and no tab")
    return pairs.rows_of(table, columns)


def _best_split(dataset: data.Dataset, table: Table, columns: Columns) -> tuple[str, list[Row]]:
    """The one that has most of the file's sentences, or else its number of rows."""
    splits = {name: dataset.rows(name) for name in ("gen", "test", "dev") if dataset.has(name)}
    if not splits:
        raise UserError(f"{dataset.name} has no gen, test or dev file; --gold takes a lone file")
    if "sentence" in columns:
        sentences = {_loosely(cells[columns["sentence"]]) for _, cells in table.rows}
        fits = {name: len(sentences & {_loosely(row.sentence) for row in rows}) for name, rows in splits.items()}
    else:
        fits = {name: len(rows) in (len(table.rows), table.lines) for name, rows in splits.items()}
    best, *rivals = [name for name in fits if fits[name] == max(fits.values())]
    if rivals and (fits[best] or ("index" in columns and "sentence" not in columns)):
        raise UserError(f"{table.path} could be for {best} or for {rivals[0]}; say which with --split")
    return best, splits[best]


def _quoted_as_csv(lines: list[str]) -> bool:
    """Plain lines keep their quotes. But pandas quotes each line that has a comma, even in a file called .txt."""
    return {line[0] == line[-1] == '"' for line in lines if "," in line or '"' in line} == {True}


def refuse_wrong_columns(path: Path, gold: list[Row], answers: Answers) -> None:
    """Where no prediction is right, look for signs that either file has another layout than it was taken to have."""
    sentences = {row.sentence for row in gold}
    inputs = sum(
        text in sentences if gold[i].sentence else gold[i].lf.endswith(f" {text}") for i, text in answers.items()
    )
    scores = all(map(_NUMBERS.fullmatch, answers.values())) and not any(_NUMBERS.fullmatch(row.lf) for row in gold)
    if scores or 3 * inputs > len(answers):
        sign = "all are numbers, unlike gold" if scores else "many stand elsewhere in gold's rows"
        advice = "say in --columns which column holds the prediction, or which holds the gold"
        raise UserError(f"{path}: no prediction is right, and {sign}; {advice}")


# ---------------------------------------------------------------- the role of each column

_NUMBERS = re.compile(r"(?i)(?:tensor|true|false|nan|inf|[-+\d.,e%\s\[\]()])+")  # one, or a list of them
_WHOLE = re.compile(r"^\d+$")
_INDEX = re.compile(r"|i|n|unnamed: 0|(\w+ )?(index|idx|id|row|line)")  # names of a column that numbers gold's rows
_PREDICTED = re.compile(r"\b(predict|pred\b|hyp|generated|decoded)")  # as in generated_text
_LAYOUTS = {  # without a header, by the `_kind` of each column but the index. Numbers at the end are scores
    ".|LN": "prediction",
    "S.|S[SL]N": "sentence prediction",
    "S[SL]W": "sentence prediction category",
    "(SLL|SSS)N?": "sentence gold prediction",
    "(SLL|SSS)W": "sentence gold prediction category",
}


def _kind(table: Table, place: int) -> str:
    """Numbers or lists of them (N), LFs (L), single words (W) or other text (S)."""
    cells = [cells[place] for _, cells in table.rows[:: len(table.rows) // 2000 + 1] if cells[place]]
    if all(map(_NUMBERS.fullmatch, cells)):
        return "N"
    if 5 * sum("(" in cell for cell in cells) >= len(cells):
        return "L"
    return "W" if all(len(cell.split()) == 1 for cell in cells) else "S"


def _row_number(cell: str) -> int:
    """The last number in a cell such as 2, H-2 or row_2; or -1."""
    found = re.search(r"(?<!\d)(\d{1,18})\D*$", cell[-80:].removesuffix(".0"))
    return int(found[1]) if found else -1


def _counts_rows(table: Table, place: int) -> bool:
    numbers = sorted(_row_number(cells[place]) for _, cells in table.rows)
    return numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _layout(table: Table) -> Columns:
    """The roles that the header names, or else those of a documented layout."""
    kinds = [_kind(table, place) for place in range(table.width)]
    if table.header:
        return _by_header(table, kinds)
    if table.width == 3 and kinds[0] in "SW" and any(cells[1] == cells[2] != "" for _, cells in table.rows):
        return {"sentence": 0, "gold": 1, "prediction": 2}  # whatever their kind, some of the outputs are right
    if kinds[1:] == ["N"] and _counts_rows(table, 1):
        return {"prediction": 0, "index": 1}
    index = {"index": 0} if table.width > 1 and table.holds(0, _WHOLE, share=0.99) else {}
    for pattern, roles in _LAYOUTS.items():
        if re.fullmatch(pattern, "".join(kinds[len(index) :])):
            return {role: place for place, role in enumerate(roles.split(), len(index))} | index
    return {}


def _by_header(table: Table, kinds: list[str]) -> Columns:
    """A column of numbers has the role that it is named for only if no text has it, as it may hold scores or ids."""
    numeric = [i for i, kind in enumerate(kinds) if kind == "N"]
    lists = [i for i in numeric if table.holds(i, re.compile(r"\["))]
    columns = {}
    for role, names in NAMES.items():
        place = table.without(numeric).column(names)
        if place is None:
            place = table.without(lists if role == "sentence" else []).column(names)
        if place is not None:
            columns[role] = place
    alike = [i for i, name in enumerate(table.header or []) if _PREDICTED.search(plain(name)) and i not in numeric]
    if len(alike) == 1:
        columns.setdefault("prediction", alike[0])
    if "gold" in columns and "prediction" in columns and plain(table.label(columns["gold"])) != "gold":
        gold, prediction = columns["gold"], columns["prediction"]
        signs_of_ids = [gold in lists, plain(table.label(gold)) == "label", prediction not in numeric]
        if gold in numeric and sum(signs_of_ids) >= 2:
            del columns["gold"]
        elif kinds[gold] == "W" and table.holds(prediction, re.compile(r"\)$"), share=0.2):  # single words beside LFs
            columns.setdefault("category", columns.pop("gold"))
    for i, name in enumerate(table.header or []):
        if _INDEX.fullmatch(plain(name)) and (table.holds(i, _WHOLE, share=0.99) or _counts_rows(table, i)):
            columns["index"] = i
    return columns


# ---------------------------------------------------------------- joining predictions to gold

_LOOSE = str.maketrans({"'": " ' ", "’": " ' ", "-": " - ", "İ": "i", "ı": "i"})


def _in_order(table: Table, columns: Columns, count: int) -> Answers:
    """By the index, or else by the line. If the counts agree only so, blank lines are outputs."""
    outputs = [cells[columns["prediction"]] for _, cells in table.rows]
    if "index" in columns:
        numbers = [_row_number(cells[columns["index"]]) for _, cells in table.rows]
        if len(numbers) == count and numbers == sorted(set(numbers)):  # in order, whatever the ids
            return dict(enumerate(outputs))
        start = 0 if 0 in numbers else 1  # known only if the first or the last row is there
        valid = {number for number in numbers if start <= number < start + count}
        if (start and count not in numbers) or len(valid) < len(numbers):
            cause = f"its index does not number each row once, from 0 or 1, among gold's {count:,}"
            raise table.refusal(cause, "Check --split; if the rows are in gold's order, put `index=` in --columns")
        return {number - start: output for number, output in zip(numbers, outputs, strict=True)}
    if len(outputs) == count:
        return dict(enumerate(outputs))
    if table.width == 1 and table.lines - bool(table.header) == count and not any("\n" in text for text in outputs):
        notice(f"{counted(count - len(outputs), 'blank line')} in {table.path}: each counts as an empty prediction")
        by_line = {line - 1 - bool(table.header): cells[0] for line, cells in table.rows}
        return dict.fromkeys(range(count), "") | by_line
    raise UserError(
        f"{table.path} has {counted(len(outputs), 'prediction')} and no sentences to join them by, "
        f"but gold has {counted(count, 'row')}; check --split, --data and --gold"
    )


def _loosely(sentence: str) -> str:
    """As `data.sentence_key`, whatever the spaces around a hyphen or an apostrophe, and the dot on a Turkish i."""
    return data.sentence_key(sentence.translate(_LOOSE))


def _by_sentence(table: Table, columns: Columns, gold: list[Row]) -> tuple[Answers, int, int]:
    """Also counts the rows that are repeated (the first is scored), and those that are unknown."""
    keys: list[Callable[[Row], object]] = [  # gold may have like sentences, so the closest are joined first
        lambda row: (row.sentence, row.lf),
        lambda row: (row.sentence, row.category),
        lambda row: row.sentence,
        lambda row: (_loosely(row.sentence), row.category),
        lambda row: _loosely(row.sentence),
    ]
    places = [columns.get(role) for role in ("sentence", "gold", "category")]
    left = {n: Row(*("" if i is None else cells[i] for i in places)) for n, (_, cells) in enumerate(table.rows)}
    answers: Answers = {}
    for key in keys:
        free = defaultdict[object, deque[int]](deque)
        for i, row in enumerate(gold):
            if left and i not in answers:
                free[key(row)].append(i)
        for n in list(left):
            if fitting := free[key(left[n])]:
                answers[fitting.popleft()] = table.rows[n][1][columns["prediction"]]
                del left[n]
    if not answers:
        advice = "Name it with --gold, --data or --split; or to join by order, --columns sentence=,prediction=COLUMN"
        raise table.refusal("none of its sentences is in gold", advice)
    known = {_loosely(row.sentence) for row in gold} if left else set()
    repeated = sum(_loosely(row.sentence) in known for row in left.values())
    return answers, repeated, len(left) - repeated


# ---------------------------------------------------------------- files of verdicts


def _unguarded(table: Table) -> Table:
    """Without the ' that guards a cell from spreadsheets (`files.FORMULA`), also where it stands before a number."""
    guard = re.compile(r"(?m)^'(?=(?:'|[^\S\n])*[=+@-])")
    return replace(table, rows=[(line, [guard.sub("", cell) for cell in cells]) for line, cells in table.rows])


def read_verdicts(path: Path, given: Format = AUTO) -> list[Verdict]:
    """As evaluate.py wrote them, or as a spreadsheet saved them again."""
    table = _unguarded(reader.read_table(path, replace(given, quotes=given.quotes or "csv"), VERDICT_COLUMNS))
    places = {name: table.column([name]) for name in VERDICT_COLUMNS}
    if any(places[name] is None for name in ("sentence", "gold", "category", "score")):
        raise UserError(f"{path} is not a file of verdicts: evaluate.py writes one into a run, or to --verdicts")
    verdicts = []
    for line, cells in table.rows:
        sentence, gold, prediction, category, score, cause = ("" if i is None else cells[i] for i in places.values())
        number = {"true": "1", "false": "0"}.get(score.lower(), score.replace(",", "."))
        if not re.fullmatch(r"(?i)([0-9]+\.?[0-9]*|\.[0-9]+)(e-[0-9]+)?", number) or float(number) > 1:
            raise UserError(f"{path}:{line}: the score {score!r} is not a number from 0 to 1")
        cause = (cause or "miss") if float(number) < 1 else ""
        verdicts.append(Verdict(Row(sentence, gold, category), prediction, float(number), cause))
    return verdicts
