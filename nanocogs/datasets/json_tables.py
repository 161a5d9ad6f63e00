"""JSON as a table: which values are its rows, and the cells of each."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from nanocogs.cli import UserError
from nanocogs.files import clean

MAX_FIELDS = 200  # beyond this, fields that few rows have are left out, or the table would grow quadratically
_NO_TOKEN = re.compile(r"\S \S|\w\(.")


def rows_in(path: Path, document: Any, chosen: str | None) -> list[Any]:
    """An array; an object that wraps one; an object of columns; or one with a row for each id or sentence."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    tables = [key for key, value in lists.items() if isinstance(value[0], dict)]
    if len(tables) > 1 and chosen not in tables:
        flags = " or ".join(f"--table {shlex.quote(key)}" for key in tables[:6])
        raise UserError(f"{path} holds several tables: say which, as in {flags}")
    if tables:
        return lists[chosen if chosen in tables else tables[0]]
    if "columns" in lists and "data" in lists and all(isinstance(row, list) for row in lists["data"]):
        return [dict(zip(map(str, lists["columns"]), row, strict=False)) for row in lists["data"]]
    columns = {key: dict(enumerate(value)) for key, value in lists.items()}
    columns = columns or {key: value for key, value in document.items() if _is_numbered(value)}
    if len({tuple(column) for column in columns.values()}) == 1:
        return [{key: column[row] for key, column in columns.items()} for row in next(iter(columns.values()))]
    if _is_numbered(document) or any(len(key.split()) > 3 for key in document):
        name = "id" if _is_numbered(document) and " " not in "".join(document) else "sentence"
        return [{name: key, "value": value} for key, value in document.items()]
    return [document]


def _is_numbered(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(key[-1:].isdecimal() for key in value)


def _fields(item: Any, path: str = "") -> Iterator[tuple[str, str | list[str]]]:
    """Each field by its dotted path. A list of strings or numbers is one field; of any other, 100 items are kept."""
    if isinstance(item, list) and item and all(isinstance(part, str) for part in item):
        yield path, item
    elif isinstance(item, list) and path and len(item) > 1 and isinstance(item[0], int | float):
        yield path, str(item)
    elif isinstance(item, list | dict):
        if path and len(item) > 1 and all(isinstance(part, list) for part in item):  # such as tokens with their types
            for i, parts in enumerate(zip(*item, strict=False)):
                if all(isinstance(part, str) for part in parts):
                    yield f"{path}.*.{i}", " ".join(parts)
        for key, value in item.items() if isinstance(item, dict) else enumerate(item[:100]):
            yield from _fields(value, f"{path}.{key}" if path else str(key))
    elif item is not None or path.isdecimal():
        yield path, "" if item is None else str(item)


def _token_lists(objects: list[dict[str, str | list[str]]], wanted: Collection[str]) -> set[str]:
    """The paths whose lists are the tokens of one text. Other lists hold several texts, such as a beam's."""
    lists = defaultdict(list)
    for fields in objects:
        for path, value in fields.items():
            if isinstance(value, list):
                lists[path].append(value)
    if len(set(map(len, lists[""]))) == 1:  # whole rows of one length are cells
        del lists[""]
    by_item = {column.rpartition(".")[0] for column in wanted if "." in column}
    parts = {path: [part for value in values for part in value] for path, values in lists.items()}
    paths = {path for path in parts if 5 * sum(bool(_NO_TOKEN.search(part)) for part in parts[path]) < len(parts[path])}
    return (paths - by_item) | {path for path in wanted if path}


def table(
    path: Path, items: list[tuple[int, Any]], wanted: Collection[str]
) -> tuple[list[str] | None, list[tuple[int, list[str]]]]:
    """The header and the rows. Each item is an object; or without a header, each is a list of cells or a string."""
    kind = type(items[0][1])
    for number, item in items:
        if kind not in (dict, list, str) or not isinstance(item, kind | None):
            raise UserError(f"{path}:{number}: not a JSON object; for plain lines, pass --delimiter none")
    objects = [dict(_fields(item)) for _, item in items]
    tokens = _token_lists(objects, wanted)
    rows: list[dict[str, str]] = [{} for _ in objects]
    for row, fields in zip(rows, objects, strict=True):
        for key, value in fields.items():
            if isinstance(value, str) or key in tokens:
                row[key] = value if isinstance(value, str) else " ".join(value)
            else:
                row |= {f"{key}.{i}".lstrip("."): part for i, part in enumerate(value[:100])}
    counts = Counter(key for row in rows for key in row)
    keys = [key for key in counts if len(counts) <= MAX_FIELDS or 50 * counts[key] > len(rows) or key in wanted]
    if not keys:
        raise UserError(f"{path} is no table, as its objects share no field; for plain lines, pass --delimiter none")
    header = []
    for name in keys:
        while name.endswith(".0") and name not in wanted and f"{name[:-2]}.1" not in counts:  # a list of one string
            name = name[:-2]
        header.append(name)
    cells = [[clean(row.get(key, "")).encode(errors="replace").decode().strip() for key in keys] for row in rows]
    return header if kind is dict else None, [(number, row) for (number, _), row in zip(items, cells, strict=True)]
