"""Read anyone's file of predictions, in any of the usual layouts, and join it to gold. No prediction is repaired."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import data
from cli import UserError, notice
from data import Row, has_lfs, sentence_key
from logical_form import well_formed
from reader import NAMES, Format, Table, plain, read_table
from scoring import OLD_GEN, Result, describe_file, describe_split

Pairs = list[tuple[Row, str]]  # gold, prediction
ROLES = (*NAMES, "index")
INDEX = re.compile(r"|i|n|unnamed: 0|(\w+ )?(index|idx|id|row|line)")  # names of a column that numbers gold's rows
PREDICTED = re.compile(r"\b(predict|pred\b|hyp|generated|decoded)")  # in the name of a column that may be the outputs


@dataclass(frozen=True)
class Predictions:
    table: Table
    columns: dict[str, int]  # those of ROLES that the file has

    def items(self) -> list[tuple[int, dict[str, str]]]:
        return [(line, {name: cells[i] for name, i in self.columns.items()}) for line, cells in self.table.rows]


def read(path: Path, given: Format, named: str | None) -> Predictions:
    """`named` is the value of --columns."""
    table = read_table(path, given)
    width = len(table.rows[0][1])
    if named:
        names = [name.strip().lower() for name in named.split(",")]
        columns = {name: i for i, name in enumerate(names) if name != "skip"}
        if len(names) != width or len(columns) + names.count("skip") != width or not columns.keys() <= set(ROLES):
            raise UserError(f"--columns must name each of the {width} columns: {', '.join(ROLES)} (once each) or skip")
        if table.header is None and len(table.rows) > 1 and is_unknown_header(table):
            notice(f"{path}: line {table.rows[0][0]} is taken for a header")
            table = replace(table, rows=table.rows[1:])
    elif table.header:
        columns = by_header(table)
    else:
        columns = guess(table)
    if "prediction" not in columns:
        found = f" among {', '.join(table.header)}" if table.header and not named else ""
        raise UserError(
            f"{path}: cannot tell which column holds the predictions{found}; name all {width} with --columns"
        )
    layout = ", ".join(next((name for name in columns if columns[name] == i), "skip") for i in range(width))
    notice(f"{path}: {table.kind}, {'with' if table.header else 'no'} header; columns read as {layout}")
    return Predictions(table, columns)


def is_unknown_header(table: Table) -> bool:
    """The first of several columns' rows has no LF and no sentence in it."""
    first = table.rows[0][1]
    return len(first) > 1 and not any("(" in cell or cell.endswith(".") or len(cell.split()) > 3 for cell in first)


def content(column: Sequence[str]) -> str:
    """Whole numbers (I), other numbers or lists of them (N), LFs (L), single words (C) or other text (S)."""
    cells = [cell for cell in column if cell]
    if cells and all(cell.isdecimal() for cell in column):
        return "I"
    if all(re.fullmatch(r"(?i)(?:tensor|true|false|nan|inf|[-+\d.,e%\s\[\]()])+", cell) for cell in cells):
        return "N"
    if 5 * sum("(" in cell for cell in cells) >= len(cells):
        return "L"
    return "C" if all(len(cell.split()) == 1 for cell in cells) else "S"


def contents(table: Table) -> str:
    sample = table.rows[:: len(table.rows) // 2000 + 1]
    return "".join(map(content, zip(*(cells for _, cells in sample), strict=True)))


def by_header(table: Table) -> dict[str, int]:
    """A column has the role that its name gives only if it holds such things: not token ids, scores or labels."""
    kinds, header = contents(table), table.header or []
    numbers = [i for i, kind in enumerate(kinds) if kind in "IN" and any(cells[i] for _, cells in table.rows)]
    worded = replace(table, header=["" if i in numbers else name for i, name in enumerate(header)])
    found = {name: (table if name == "category" else worded).column(NAMES[name]) for name in NAMES}
    columns = {name: i for name, i in found.items() if i is not None}
    alike = [i for i, name in enumerate(worded.header or []) if PREDICTED.search(plain(name))]
    if "prediction" not in columns and len(alike) == 1:
        columns["prediction"] = alike[0]
    if "gold" in columns and "prediction" in columns and kinds[columns["gold"]] + kinds[columns["prediction"]] == "CL":
        columns.setdefault("category", columns.pop("gold"))
    indexes = [i for i, name in enumerate(header) if kinds[i] == "I" and INDEX.fullmatch(plain(name))]
    return columns | ({"index": indexes[-1]} if indexes else {})


def guess(table: Table) -> dict[str, int]:
    """Without a header, go by what the columns hold. Numbers are an index if they are whole, and else scores."""
    kinds = contents(table)
    if len(kinds) == 1:
        return {"prediction": 0}
    texts, words, whole = ([i for i, kind in enumerate(kinds) if kind in wanted] for wanted in ("SL", "C", "I"))
    shape = "".join(kinds[i] for i in texts)
    if is_unknown_header(table) or len(words) > 1 or not re.fullmatch("L|S|S[SL]|SLL|SSS", shape):
        return {}
    if words and words[0] < texts[0] and len(texts) == 1:  # it may be a sentence of one word, or an id
        return {}
    names = [["prediction"], ["sentence", "prediction"], ["sentence", "gold", "prediction"]][len(texts) - 1]
    counting = [i for i in whole if i == 0 or len({cells[i] for _, cells in table.rows}) == len(table.rows) > 1]
    columns = dict(zip(names, texts, strict=True)) | ({"category": words[0]} if words else {})
    return columns | ({"index": counting[0]} if counting else {})


def with_own_gold(file: Predictions) -> Pairs:
    items = file.items()
    pairs = [
        (Row(it.get("sentence", ""), it["gold"], it.get("category") or "all"), it["prediction"]) for _, it in items
    ]
    lfs = has_lfs([row for row, _ in pairs]) or has_lfs([Row("-", prediction, "") for _, prediction in pairs])
    for line, item in items:
        if not (well_formed(item["gold"]) if lfs else item["gold"]):
            where = f"{file.table.path}:{line}"
            raise UserError(f"{where}: the gold {item['gold'][:60]!r} is not a logical form; see --columns")
    return pairs


def by_index(file: Predictions) -> list[tuple[int, dict[str, str]]]:
    """The rows in gold's order. An index that is out of order must count them, from any start."""
    items = file.items()
    if "index" not in file.columns:
        return items
    numbers = [int(item["index"]) if re.fullmatch(r"\d{1,18}", item["index"]) else -1 for _, item in items]
    counts = max(numbers) - min(numbers) + 1 == len(numbers)
    if -1 in numbers or len(set(numbers)) < len(numbers) or not (counts or numbers == sorted(numbers)):
        raise UserError(
            f"{file.table.path}: column {file.columns['index'] + 1} does not number each row once; "
            "if the rows are in gold's order, call it skip in --columns"
        )
    return [item for _, item in sorted(zip(numbers, items, strict=True), key=lambda pair: pair[0])]


def in_order(file: Predictions, gold: list[Row]) -> Pairs:
    """Without sentences, a file has one line a gold row. If the counts agree only so, blank lines are outputs."""
    by_line = {line: item["prediction"] for line, item in by_index(file)}
    if len(by_line) == len(gold):
        return list(zip(gold, by_line.values(), strict=True))
    if file.table.lines == len(gold) and not file.table.header and list(by_line) == sorted(by_line):
        notice(f"{len(gold) - len(by_line)} blank lines count as empty predictions")
        return [(row, by_line.get(line, "")) for line, row in enumerate(gold, 1)]
    raise UserError(
        f"{file.table.path} has {len(by_line):,} predictions and no sentences to join them by, "
        f"but gold has {len(gold):,} rows; check --split, --data and --gold"
    )


def by_sentence(file: Predictions, gold: list[Row]) -> tuple[Pairs, dict[str, int]]:
    """Also counts the rows that are missing, repeated (the first is scored) or unknown."""
    free = defaultdict(list)
    for i, row in enumerate(gold):
        free[sentence_key(row.sentence)].append(i)
    joined, left = {}, dict[str, list[int]](repeated=[], unknown=[])
    for line, item in file.items():
        if candidates := free.get(sentence_key(item["sentence"])):  # gold may have a sentence more than once
            i = next((i for i in candidates if gold[i].category == item.get("category")), candidates[0])
            candidates.remove(i)
            joined[i] = item["prediction"]
        else:
            left["unknown" if candidates is None else "repeated"].append(line)
    if not joined:
        raise UserError(
            f"none of the sentences in {file.table.path} is in gold; name it with --gold, --data or --split"
        )
    for kind, lines in left.items():
        if lines:
            notice(f"{file.table.path}: {len(lines):,} {kind} sentence(s) not scored, the first at line {lines[0]}")
    counts = {"missing": len(gold) - len(joined)} | {kind: len(lines) for kind, lines in left.items()}
    return [(gold[i], joined[i]) for i in sorted(joined)], counts


def fit(file: Predictions, gold: list[Row]) -> int:
    """How well these gold rows suit the file, for choosing a split."""
    if "sentence" not in file.columns:
        return len(gold) in (len(file.table.rows), file.table.lines)
    known = {sentence_key(row.sentence) for row in gold}
    return sum(sentence_key(item["sentence"]) in known for _, item in file.items())


def with_gold(args: Any) -> tuple[Pairs, Result]:
    """Given the flags of evaluate.py: each prediction with its gold row, and what the result says of that gold."""
    file = read(path := Path(args.predictions or ""), Format.of(args), args.columns)
    if "gold" in file.columns and not (args.gold or args.data):
        notice("scoring against the file's own gold; --data or --gold would use another")
        pairs, about = with_own_gold(file), describe_file(path)
        if any(row.category == "obj_pp_to_subj_pp" and "x _" in row.lf for row, _ in pairs):
            about["caveat"] += f" The file's gold may be from {OLD_GEN}; --data cogs has the corrected file."
    else:
        if args.gold:
            gold, about = data.read_rows(args.gold, Format.of(args)), describe_file(args.gold)
        else:
            dataset = data.find(args.data, "recogs_v1", Format(args.encoding))
            names = [args.split] if args.split else [name for name in ("gen", "test", "dev") if dataset.has(name)]
            splits = {name: dataset.rows(name) for name in names or ["gen"]}
            fits = {name: fit(file, rows) for name, rows in splits.items()}
            split, *others = sorted(fits, key=fits.__getitem__, reverse=True)
            if others and fits[split] == fits[others[0]] > 0:
                raise UserError(f"{path} could be for {split} or for {others[0]}; say which with --split")
            gold, about = splits[split], describe_split(dataset, split, trained_on=False)
        if "sentence" in file.columns:
            pairs, counts = by_sentence(file, gold)
        else:
            pairs, counts = in_order(file, gold), {}
        if any(counts.values()):
            left = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
            about["caveat"] += f" The file has {len(pairs):,} of gold's {len(gold):,} rows: {left}."
        about |= counts
    return pairs, about
