"""Read anyone's file of predictions and join it to gold. No prediction is repaired, though one may be extracted."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import data
import reader
from cli import UserError, notice
from data import Row, has_lfs, sentence_key
from logical_form import squeeze, well_formed
from reader import NAMES, Format, Table, plain
from scoring import OLD_GEN, VERDICT_COLUMNS, Result, describe_file, describe_split, unguarded

Pairs = list[tuple[Row, str]]  # gold, prediction
ROLES = (*NAMES, "index")
INDEX = re.compile(r"|i|n|unnamed: 0|(\w+ )?(index|idx|id|row|line)")  # names of a column that numbers gold's rows
PREDICTED = re.compile(r"\b(predict|pred\b|hyp|generated|decoded)")  # in the name of a column that may be the outputs

# The parts of a chat reply. A block may have been cut off before its closing fence.
_CODE_BLOCK = re.compile(r"```+(?:[\w+-]*[ \t]*\n(?!```))?(.*?)(?:```+|\Z)", re.DOTALL)
_INLINE_CODE = re.compile(r"`([^`\n]+)`")
_LABEL = re.compile(r"^[#*_ ]{0,9}[^\W\d_]+([ '’][^\W\d_]+){0,9}(\*\*)?:(\s|\*\*)|(?i:^(answer|output):)")
_BOLD = re.compile(r"^\*\*((?:(?!\*\*).)+)\*\*$")


@dataclass(frozen=True)
class Predictions:
    table: Table
    columns: dict[str, int]  # those of ROLES that the file has

    def items(self) -> list[tuple[int, dict[str, str]]]:
        return [(line, {name: cells[i] for name, i in self.columns.items()}) for line, cells in self.table.rows]


def read(path: Path, given: Format, named: str | None) -> Predictions:
    """`named` is the value of --columns, if `given` does not carry it."""
    names = {role: NAMES.get(role, ()) for role in ROLES}
    table, columns = reader.read_roles(path, replace(given, roles=named or given.roles), names, ["prediction"], guess)
    if table.header == list(VERDICT_COLUMNS):  # our own file, in which a ' guards cells from spreadsheets
        table = replace(table, rows=[(line, list(map(unguarded, cells))) for line, cells in table.rows])
    return Predictions(table, columns)


def is_unknown_header(table: Table) -> bool:
    """Whether the first row holds mere names."""
    return reader.find_unknown_header(table.rows) == 0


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
    worded = table.without(numbers)
    found = {name: (table if name == "category" else worded).column(NAMES[name]) for name in NAMES}
    columns = {name: i for name, i in found.items() if i is not None}
    alike = [i for i, name in enumerate(worded.header or []) if PREDICTED.search(plain(name))]
    if "prediction" not in columns and len(alike) == 1:
        columns["prediction"] = alike[0]
    if "gold" in columns and "prediction" in columns and kinds[columns["gold"]] + kinds[columns["prediction"]] == "CL":
        columns.setdefault("category", columns.pop("gold"))
    for i in (i for i, name in enumerate(header) if INDEX.fullmatch(plain(name))):
        counted = sorted(_row_number(cells[i]) for _, cells in table.rows)
        if kinds[i] == "I" or counted in (list(range(len(counted))), list(range(1, len(counted) + 1))):
            columns["index"] = i
    return columns


def _row_number(cell: str) -> int:
    """The last number in a cell such as 2, H-2 or row_2; or -1."""
    found = re.search(r"(?<!\d)(\d{1,18})\D*$", cell[-80:].removesuffix(".0"))
    return int(found[1]) if found else -1


def guess(table: Table) -> dict[str, int]:
    """The documented layouts. Without a header, numbers are an index if they are whole, and else scores."""
    if table.header:
        return by_header(table)
    kinds = contents(table)
    if len(kinds) == 1:
        return {"prediction": 0}
    texts, words, whole = ([i for i, kind in enumerate(kinds) if kind in wanted] for wanted in ("SL", "C", "I"))
    shape = "".join(kinds[i] for i in texts)
    if len(words) > 1 or not re.fullmatch("L|S|S[SL]|SLL|SSS", shape):
        return {}
    if words and words[0] < texts[0] and len(texts) == 1:  # it may be a sentence of one word, or an id
        return {}
    names = [["prediction"], ["sentence", "prediction"], ["sentence", "gold", "prediction"]][len(texts) - 1]
    counting = [i for i in whole if i == 0 or len({cells[i] for _, cells in table.rows}) == len(table.rows) > 1]
    columns = dict(zip(names, texts, strict=True)) | ({"category": words[0]} if words else {})
    return columns | ({"index": counting[0]} if counting else {})


def with_own_gold(file: Predictions) -> Pairs:
    items = file.items()
    rows = [Row(item.get("sentence", ""), item["gold"], item.get("category") or "all") for _, item in items]
    pairs = [(row, item["prediction"]) for row, (_, item) in zip(rows, items, strict=True)]
    lfs = has_lfs(rows) or has_lfs([Row("-", prediction, "") for _, prediction in pairs])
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
    numbers = [_row_number(item["index"]) for _, item in items]
    counts = max(numbers) - min(numbers) + 1 == len(numbers)
    if -1 in numbers or len(set(numbers)) < len(numbers) or not (counts or numbers == sorted(numbers)):
        raise UserError(
            f"{file.table.path}: column {file.columns['index'] + 1} does not number each row once; "
            "if the rows are in gold's order, put `index=` in --columns, with no column after it"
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
            f"none of the sentences in {file.table.path} is in gold; name it with --gold, --data or --split, "
            "or to join by order put `sentence=` in --columns, with no column after it"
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


def _extract(reply: str) -> str:
    """The answer in a chat reply: the last code block, else the last inline code, else the last line; less a label."""
    for pattern in _CODE_BLOCK, _INLINE_CODE:
        if code := [found.strip() for found in pattern.findall(reply) if found.strip()]:
            return _LABEL.sub("", code[-1]).strip()
    last_line = _BOLD.sub(r"\1", reply.strip().rpartition("\n")[2].strip())
    return _BOLD.sub(r"\1", _LABEL.sub("", last_line).strip())


def _extracted(file: Predictions) -> Predictions:
    place = file.columns["prediction"]
    rows = [(line, [*cells[:place], _extract(cells[place]), *cells[place + 1 :]]) for line, cells in file.table.rows]
    return replace(file, table=replace(file.table, rows=rows))


def _advice(pairs: Pairs) -> str:
    """To try --extract, if a tenth of the predictions have a chat reply's wrapping and their gold has none."""
    misses = [(row.lf, text) for row, text in pairs if squeeze(text) != squeeze(row.lf) and not well_formed(text)]
    wrapped = sum(_extract(text) != text and _extract(gold) == gold for gold, text in misses)
    if 10 * wrapped < len(pairs):
        return ""
    return f" {wrapped:,} of the {len(pairs):,} predictions look like chat replies: try --extract."


def _gold_rows(file: Predictions, args: Any) -> tuple[list[Row], Result]:
    """Those of --gold, or of the split that is named or that fits the file best."""
    if args.gold:
        return data.read_rows(args.gold, Format.of(args)), describe_file(args.gold)
    dataset = data.find(args.data, "recogs_v1", Format.of(args))
    names = [args.split] if args.split else [name for name in ("gen", "test", "dev") if dataset.has(name)]
    splits = {name: dataset.rows(name) for name in names or ["gen"]}
    fits = {name: fit(file, rows) for name, rows in splits.items()}
    split, *others = sorted(fits, key=lambda name: fits[name], reverse=True)
    if others and fits[split] == fits[others[0]] > 0:
        raise UserError(f"{file.table.path} could be for {split} or for {others[0]}; say which with --split")
    return splits[split], describe_split(dataset, split, trained_on=False)


def with_gold(args: Any) -> tuple[Pairs, Result]:
    """Given the flags of evaluate.py: each prediction with its gold row, and what the result says of that gold."""
    path = Path(args.predictions)
    file = read(path, Format.of(args), None)
    if args.extract:
        file = _extracted(file)
    if "gold" in file.columns and not (args.gold or args.data):
        notice("scoring against the file's own gold; --data or --gold would use another")
        pairs, about = with_own_gold(file), describe_file(path)
        if any(row.category == "obj_pp_to_subj_pp" and "x _" in row.lf for row, _ in pairs):
            about["caveat"] += f" The file's gold may be from {OLD_GEN}; --data cogs has the corrected file."
    else:
        gold, about = _gold_rows(file, args)
        pairs, counts = by_sentence(file, gold) if "sentence" in file.columns else (in_order(file, gold), {})
        if any(counts.values()):
            left = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
            about["caveat"] += f" The file has {len(pairs):,} of gold's {len(gold):,} rows: {left}."
        about |= counts
    if args.extract:
        about["extract"] = True
        about["caveat"] += " Each answer was taken out of its reply by --extract."
    else:
        about["caveat"] += _advice(pairs)
    return pairs, about
