"""Read anyone's file of predictions, in any of the usual layouts, and join it to gold. No prediction is repaired."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from cli import UserError, notice
from data import Row, sentence_key
from logical_form import well_formed
from reader import NAMES, Format, Table, read_table

Pairs = list[tuple[Row, str]]  # gold, prediction


@dataclass(frozen=True)
class Predictions:
    table: Table
    columns: dict[str, int]  # sentence, gold, prediction, category: those that the file has

    def items(self) -> list[tuple[int, dict[str, str]]]:
        return [(line, {name: cells[i] for name, i in self.columns.items()}) for line, cells in self.table.rows]


def read(path: Path, given: Format, named: str | None) -> Predictions:
    """`named` is the value of --columns."""
    table = read_table(path, given)
    width = len(table.rows[0][1])
    if named:
        names = [name.strip().lower() for name in named.split(",")]
        columns = {name: i for i, name in enumerate(names) if name != "skip"}
        if len(names) != width or len(columns) + names.count("skip") != width or not columns.keys() <= NAMES.keys():
            raise UserError(f"--columns must name each of the {width} columns: {', '.join(NAMES)} (once each) or skip")
        if table.header is None and len(table.rows) > 1 and is_unknown_header(table):
            notice(f"{path}: line {table.rows[0][0]} is taken for a header")
            table.rows.pop(0)
    elif table.header:
        columns = {name: i for name in NAMES if (i := table.column(NAMES[name])) is not None}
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


def guess(table: Table) -> dict[str, int]:
    """Without a header, go by what the columns hold: LFs (L), numbers (N), categories (C) or other text (S)."""
    shape = ""
    for column in zip(*(cells for _, cells in table.rows[:2000]), strict=True):
        if all(cell.isdecimal() for cell in column):
            shape += "N"
        elif 5 * sum("(" in cell for cell in column) >= len(column):
            shape += "L"
        else:
            shape += "C" if all(len(cell.split()) == 1 for cell in column) else "S"
    layouts = {
        "L": ["prediction"],
        "S": ["prediction"],
        "SL": ["sentence", "prediction"],
        "SLC": ["sentence", "prediction", "category"],
        "SLL": ["sentence", "gold", "prediction"],
        "SLLC": ["sentence", "gold", "prediction", "category"],
    }
    start = int(shape.startswith("N"))  # a row index
    unknown_header = is_unknown_header(table)
    return {} if unknown_header else {name: i for i, name in enumerate(layouts.get(shape[start:], []), start)}


def with_own_gold(file: Predictions) -> Pairs:
    pairs = []
    for line, item in file.items():
        if not well_formed(item["gold"]):
            where = f"{file.table.path}:{line}"
            raise UserError(f"{where}: the gold {item['gold'][:60]!r} is not a logical form; see --columns")
        pairs.append((Row(item.get("sentence", ""), item["gold"], item.get("category") or "all"), item["prediction"]))
    return pairs


def in_order(file: Predictions, gold: list[Row]) -> Pairs:
    """Without sentences, a file has one line a gold row. If the counts agree only so, blank lines are outputs."""
    by_line = {line: item["prediction"] for line, item in file.items()}
    if len(by_line) == len(gold):
        return list(zip(gold, by_line.values(), strict=True))
    if file.table.lines == len(gold) and not file.table.header:
        notice(f"{len(gold) - len(by_line)} blank lines count as empty predictions")
        return [(row, by_line.get(line, "")) for line, row in enumerate(gold, 1)]
    raise UserError(
        f"{file.table.path} has {len(by_line):,} predictions and no sentences to join them by, "
        f"but gold has {len(gold):,} rows; check --split and --data"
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
        raise UserError(f"none of the sentences in {file.table.path} is in gold; check --split, --data and --columns")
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
