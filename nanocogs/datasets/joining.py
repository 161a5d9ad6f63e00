"""Read anyone's file of predictions, and join its rows to gold's."""

import os
import re
import shlex
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import data
from data import OLD_GEN, Row, Source
from nanocogs.cli import UserError, counted, notice
from nanocogs.datasets import pairs, reader, roles
from nanocogs.datasets.columns import FORMAL, NUMBER, Columns, Job, Named, called, counts_rows, kind, row_number
from nanocogs.datasets.reader import AUTO, NAMES, Table, plain
from nanocogs.files import Format
from nanocogs.scores import VERDICT_COLUMNS, Verdict

Answers = dict[int, str]  # a row's place in gold -> its prediction
JOB = Job((*NAMES, "index"), ["prediction"])
SCORED = "gen", "test", "dev"
_NAME_GOLD = "Name its gold with --gold, --data or --split"
_WHOLE = re.compile(r"^\d+$")


class Joined(NamedTuple):
    gold: list[Row]  # all of it
    source: Source
    answers: Answers
    repeated: int = 0  # rows of the file that are not scored, since an earlier one has their sentence
    unknown: int = 0  # and since gold lacks it


def join(path: Path, given: Format, gold_file: Path | None, data_name: str | None, split: str | None) -> Joined:
    """The last three are --gold, --data and --split."""
    table, named = roles.open_table(path, given, JOB)
    if (table.header or [])[: len(VERDICT_COLUMNS)] == list(VERDICT_COLUMNS):
        table = _unguarded(table)
    if {"S-0", "H-0"} <= {cell.split("\t")[0] for cell in table.column(0)}:
        raise UserError(f"{path} is all that fairseq prints: keep its outputs with grep ^H- {shlex.quote(str(path))}")
    if not (gold_file or data_name or split):
        columns = _filled(table, roles.settle(table, given, JOB, named))
        if "gold" in columns:
            return _with_own_gold(table, given, columns)

    for_gold = given
    if given.delimiter == "none" and not (gold_file and reader.suffix(gold_file) not in (".tsv", ".csv", ".jsonl")):
        for_gold = replace(given, delimiter=None)  # it is meant for the predictions
    if gold_file:
        gold_table, gold_columns = _gold_file(gold_file, for_gold)
        splits = {"": pairs.rows_of(gold_table, gold_columns)}
    else:
        dataset = data.find(data_name or "recogs_v1", given=for_gold)
        splits = {name: dataset.rows(name) for name in ([split] if split else filter(dataset.has, SCORED))}
        if not splits:
            raise UserError(f"{dataset.name} has no gen, test or dev file; --gold takes a lone file")
    if table.width == 1 and not table.header and not given.roles:
        table = _with_any_header(table, splits)
    table, columns = _beside_gold(table, given, named, [row for rows in splits.values() for row in rows])
    roles.announce(table, columns)
    split = _best_split(splits, table, given, columns)
    source = pairs.describe_file(gold_file, given) if gold_file else dataset.describe(split, trained_on=False)
    joined = _joined(table, given, named, columns, splits[split], source)
    _refuse_all_wrong(table, given, columns, joined, gold_table if gold_file else None)
    is_reordered = [joined.answers[i] for i in sorted(joined.answers)] != table.column(columns["prediction"])
    if gold_file and "sentence" in columns and "sentence" in gold_columns and is_reordered:
        pairs.refuse_conflicts(gold_table, for_gold, gold_columns)
    return joined


def _joined(table: Table, given: Format, named: Named, columns: Columns, gold: list[Row], source: Source) -> Joined:
    are_lines = table.kind == "one column" or not gold[0].sentence
    outputs = table.column(columns["prediction"])
    if are_lines and not given.quotes and _quoted_as_csv(outputs) != _quoted_as_csv([row.lf for row in gold]):
        raise UserError(f"{table.path} or its gold is quoted as in CSV; pass --quotes csv, or --quotes literal")
    if "sentence" in columns and gold[0].sentence:
        joined = Joined(gold, source, *_by_sentence(table, given, columns, gold))
    else:
        joined = Joined(gold, source, _in_order(table, given, columns, len(gold)))
        if "index" not in named and "sentence" not in named:
            _refuse_another_order(table, given, columns, joined)
    if "prediction" not in named:
        _refuse_rivals(table, given, columns, joined)
    return joined


def _filled(table: Table, columns: Columns) -> Columns:
    return {role: i for role, i in columns.items() if role == "prediction" or any(table.column(i))}


def _with_own_gold(table: Table, given: Format, columns: Columns) -> Joined:
    roles.announce(table, columns)
    notice("scoring against the file's own gold; --data, --split or --gold would use another")
    gold, source = pairs.rows_of(table, columns), pairs.describe_file(table.path)
    if any(row.category == "obj_pp_to_subj_pp" and "x _" in row.lf for row in gold):
        source = source.but(f"The file's gold may be from {OLD_GEN}; --data cogs has the corrected file.")
    joined = Joined(gold, source, dict(enumerate(table.column(columns["prediction"]))))
    _refuse_all_wrong(table, given, columns, joined)
    return joined


def _gold_file(path: Path, given: Format) -> tuple[Table, Columns]:
    """Pairs; or outputs alone, which can be joined only by their order."""
    table, columns = pairs.read_pairs(path, given, ["gold"])
    if "sentence" in columns and not all(table.column(columns["sentence"])):
        table, columns = pairs.read_pairs(path, given, ["sentence", "gold"])  # it may be only a part of the input
    if table.kind == "one column" and not table.header:
        for expected, (line, (output,)) in enumerate(table.rows, 1):
            if line != expected or "\t" in output:
                raise UserError(f"{path}:{expected}: gold of one output a line may have no blank line and no tab")
    return table, columns


def _best_split(splits: dict[str, list[Row]], table: Table, given: Format, columns: Columns) -> str:
    """The one that has most of the file's sentences, or else its number of rows."""
    if "sentence" in columns:
        sentences = {_loosely(cells[columns["sentence"]]) for _, cells in table.rows}
        fits = {name: len(sentences & {_loosely(row.sentence) for row in rows}) for name, rows in splits.items()}
    else:
        fits = {name: len(rows) in (len(table.rows), table.lines) for name, rows in splits.items()}
    best, *rivals = [name for name in fits if fits[name] == max(fits.values())]
    if rivals and (fits[best] or ("index" in columns and "sentence" not in columns)):
        advice = f"Say which, as in --split {best} or --split {rivals[0]}{_or_own_gold(table, given, columns)}"
        raise table.refusal("it fits several splits", advice)
    return best


def _quoted_as_csv(lines: list[str]) -> bool:
    """Plain lines keep their quotes. But pandas quotes each line that has a comma, even in a file called .txt."""
    return {line[0] == line[-1] == '"' for line in lines if "," in line or '"' in line} == {True}


# ---------------------------------------------------------------- checks of the outcome


def refuse_wrong_columns(path: Path, gold: list[Row], answers: Answers) -> None:
    """Where no prediction is right and gold has no sentences, its lines may be the sentences, or begin with them."""
    are_formal = 2 * sum(bool(FORMAL.search(text)) for text in answers.values()) > len(answers)
    is_prose = are_formal and not any(FORMAL.search(row.lf) for row in gold)
    are_endings = 3 * sum(gold[i].lf.endswith(f" {text}") for i, text in answers.items()) > len(answers)
    if not gold[0].sentence and (is_prose or are_endings):
        advice = "name the file of outputs with --gold; or if gold holds no sentences, pass --columns sentence="
        raise UserError(f"{path}: no prediction is right, and gold looks like sentences; {advice}")


def _refuse_all_wrong(table: Table, given: Format, columns: Columns, joined: Joined, gold: Table | None = None) -> None:
    """Where no prediction is even nearly right, look for signs of a wrong column in its file, or in `gold`'s."""
    texts = [text.casefold() for text in joined.answers.values()]
    golds = [joined.gold[i].lf.casefold() for i in joined.answers]
    if given.roles or any(map(_are_close, texts, golds)):
        return
    rows = [cells for _, cells in gold.rows] if gold else joined.gold
    elsewhere = {cell.casefold() for cells in rows for cell in cells if cell}
    elsewhere -= {row.lf.casefold() for row in joined.gold}
    are_labels = 2 * len(set(golds)) <= len(golds) < 2 * len(set(texts)) and " " not in "".join(golds)
    if all(map(NUMBER.match, texts)) and not any(map(NUMBER.match, golds)):
        sign = "all are numbers, unlike gold"
    elif 3 * sum(text in elsewhere for text in texts) > len(texts):
        sign = "many stand elsewhere in gold's rows"
    elif are_labels and not any(map(" ".join(texts).__contains__, set(golds))):
        sign = "gold is a few labels that none has"
    else:
        return
    flags = _offers(table, given, JOB, columns) + (_offers(gold, given, pairs.GOLD, {}) if gold else [])
    raise table.refusal(f"no prediction is right, and {sign}", f"Say which column is meant with {' or '.join(flags)}")


def _are_close(text: str, gold: str) -> bool:
    return data.squeeze(text) == data.squeeze(gold) or pairs.gist(text) == pairs.gist(gold) != ""


def _offers(table: Table, given: Format, job: Job, found: Columns) -> list[str]:
    return [roles.flag(table, given, reading) for reading in roles.likeliest(table, job, found, job.needed)]


def _refuse_another_order(table: Table, given: Format, columns: Columns, joined: Joined) -> None:
    """Most predictions are some row's gold, but hardly any is its own row's."""
    golds = [pairs.gist(row.lf) for row in joined.gold]
    outputs = {i: pairs.gist(text) for i, text in joined.answers.items()}
    known = len(set(outputs.values()) & set(golds))
    if known > max(2, len(outputs) / 2) and 4 * sum(golds[i] == text for i, text in outputs.items()) <= known:
        flag = roles.flag(table, given, {"prediction": columns["prediction"]}, index="")
        advice = f"Add a column of sentences; or if the order is right, pass {flag}"
        raise table.refusal("its rows seem to be in another order than gold's", advice)


def _refuse_rivals(table: Table, given: Format, columns: Columns, joined: Joined) -> None:
    """Predictions that no name vouches for may be the file's copy of gold, beside the real ones."""
    place = columns["prediction"]
    if called(table, JOB, "prediction", [place]):
        return
    squeezed = [list(map(data.squeeze, table.sample(i))) for i in range(table.width)]
    golds = {data.squeeze(row.lf) for row in joined.gold}
    categories = {data.squeeze(row.category) for row in joined.gold}
    is_perfect = all(_are_close(text, joined.gold[i].lf) for i, text in joined.answers.items())
    for other, cells in enumerate(squeezed):
        is_known = other in (columns.get("sentence"), columns.get("index")) or set(cells) <= categories
        is_unlike = kind(table, other) == "numbers" != kind(table, place)
        scores_otherwise = is_perfect and cells != squeezed[place] and not is_known and not is_unlike
        is_no_gold = other == columns.get("gold") and sum(cell in golds for cell in cells) < 0.9 * len(cells)
        if scores_otherwise or is_no_gold:
            flags = [roles.flag(table, given, {"prediction": one}) for one in (place, other)]
            raise table.refusal("two columns may be the prediction", f"Say which with {' or '.join(flags)}")


# ---------------------------------------------------------------- what ties a prediction to its row of gold


def _beside_gold(table: Table, given: Format, named: Named, gold: list[Row]) -> tuple[Table, Columns]:
    """A column whose cells are gold's sentences is the sentence, whatever its name, and within any prompt."""
    sentences = {_loosely(row.sentence) for row in gold} - {""}
    found = {role: place for role, place in named.items() if role != "sentence" or place is not None}
    taken = [place for role, place in named.items() if role != "sentence"]
    taken += called(table, JOB, "prediction", range(table.width))
    inputs = [named.get("sentence"), *called(table, JOB, "sentence", range(table.width))]
    places = [place for place in range(table.width) if place not in taken and table.width > 1]
    cut = slice(None)
    most = min(len(table.sample(0)), len(sentences)) // 5
    for place in sorted(places, key=lambda place: place not in inputs):
        for part in slice(None), _within_prompt(table.column(place)):
            known = len({_loosely(cell[part]) for cell in table.sample(place)} & sentences)
            if known > most:
                most, cut, found["sentence"] = known, part, place
    columns = _filled(table, roles.settle(table, given, replace(JOB, gold_elsewhere=True), found))
    place = columns.get("sentence", 0)
    is_named = called(table, JOB, "sentence", [place]) and not re.search(r"\.\d", table.label(place))  # nor in a list
    if named.get("sentence", 0) is None or (table.header and "sentence" not in found and not is_named):
        columns.pop("sentence", None)
    rows = [(line, [*cells[:place], cells[place][cut].strip(), *cells[place + 1 :]]) for line, cells in table.rows]
    return replace(table, rows=rows), columns | _index(table, named, columns)


def _within_prompt(cells: list[str]) -> slice:
    """Leaves out what all cells have up to a colon or a line's end, as `parse:`, and the lines that all end with."""
    start = os.path.commonprefix(cells)
    end = os.path.commonprefix([cell[::-1] for cell in cells])
    return slice(max(start.rfind(":"), start.rfind("\n")) + 1, -(end.rfind("\n") + 1) or None)


def _with_any_header(table: Table, splits: dict[str, list[Row]]) -> Table:
    """A lone column's first line is a header if it is a name that no output has, and the counts agree only so."""
    (_, first), *rest = table.rows
    counts = {len(rows) for rows in splits.values()}
    is_header = plain(first[0]) in map(plain, NAMES["prediction"])
    if (reader.are_names(first) or first == ["0"]) and counts & {len(rest), table.lines - 1}:
        outputs = [row.lf for rows in splits.values() for row in rows] + [cells[0] for _, cells in rest]
        is_new = set(first[0].split()).isdisjoint(word for output in outputs for word in output.split())
        if is_new and not is_header and counts & {len(table.rows), table.lines}:
            flags = [roles.flag(table, AUTO, {}, prediction=column) for column in (first[0], "1")]
            raise table.refusal("its first line may be a header", f"Pass {flags[0]} if it is one, or else {flags[1]}")
        is_header |= is_new
    return replace(table, header=first, rows=rest) if rest and is_header else table


def _index(table: Table, named: Named, columns: Columns) -> Columns:
    """Numbers that count the rows; or any whole numbers under an index's name, or first in a row."""
    free = [place for place in range(table.width) if place not in columns.values() and "index" not in named]
    for place in reversed(called(table, JOB, "index", free)) if table.header else free:
        may_skip = not table.depth(place) if table.header else (place == 0 and "prediction" not in named)
        is_whole = may_skip and table.holds(place, _WHOLE, share=0.99)
        if is_whole or (counts_rows(table, place) and not table.holds(place, re.compile(" "))):
            return {"index": place}
    return {}


# ---------------------------------------------------------------- joining predictions to gold

_LOOSE = str.maketrans({"'": " ' ", "’": " ' ", "-": " - ", "İ": "i", "ı": "i"})


def _in_order(table: Table, given: Format, columns: Columns, count: int) -> Answers:
    """By the index, or else by the line. If the counts agree only so, blank lines are outputs."""
    outputs = table.column(columns["prediction"])
    if "index" in columns:
        numbers = [row_number(cells[columns["index"]]) for _, cells in table.rows]
        if len(numbers) == count and numbers == sorted(set(numbers)):  # in order, whatever the ids
            return dict(enumerate(outputs))
        start = 0 if 0 in numbers else 1  # known only if the first or the last row is there
        valid = {number for number in numbers if start <= number < start + count}
        if (start and count not in numbers) or len(valid) < len(numbers):
            cause = f"its index does not number each row once, from 0 or 1, among gold's {count:,}"
            raise table.refusal(cause, _other_joins(table, given, columns, "index"))
        return {number - start: output for number, output in zip(numbers, outputs, strict=True)}
    if len(outputs) == count:
        return dict(enumerate(outputs))
    fills_lines = count + bool(table.header) in (table.lines, table.rows[-1][0])
    if table.width == 1 and fills_lines and not any("\n" in text for text in outputs):
        notice(f"{counted(count - len(outputs), 'blank line')} in {table.path}: each counts as an empty prediction")
        by_line = {line - 1 - bool(table.header): cells[0] for line, cells in table.rows}
        return dict.fromkeys(range(count), "") | by_line
    cause = f"it has {counted(len(outputs), 'prediction')} and no sentences to join them by, but gold has {count:,}"
    raise table.refusal(cause, _NAME_GOLD + _or_own_gold(table, given, columns))


def _other_joins(table: Table, given: Format, columns: Columns, role: str) -> str:
    """The advice where the rows cannot be joined by this role."""
    flag = roles.flag(table, given, {"prediction": columns["prediction"]}, **{role: ""})
    return f"{_NAME_GOLD}{_or_own_gold(table, given, columns)}; or to join by order, pass {flag}"


def _or_own_gold(table: Table, given: Format, columns: Columns) -> str:
    """The end of a refusal that another column, taken as gold, would settle."""
    if table.width == 1 or "gold" in columns:
        return ""
    readings = roles.likeliest(table, JOB, columns, ["gold", "prediction"])[:2]
    flags = " or ".join(roles.flag(table, given, reading) for reading in readings)
    return f"; or if the file has its own gold, name no other, and pass {flags}"


def _loosely(sentence: str) -> str:
    """As `data.sentence_key`, whatever the spaces around a hyphen or an apostrophe, and the dot on a Turkish i."""
    return data.sentence_key(sentence.translate(_LOOSE))


def _by_sentence(table: Table, given: Format, columns: Columns, gold: list[Row]) -> tuple[Answers, int, int]:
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
        raise table.refusal("none of its sentences is in gold", _other_joins(table, given, columns, "sentence"))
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
    places = {name: table.find(name) for name in VERDICT_COLUMNS}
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
