"""The one reader of users' tables (data sets, predictions, stimuli), however they were saved; and their writer.

`read_roles` goes from bytes to text, to a table, to the role of each column. It reads a table unaided only if the
header has our names or the layout is a documented one. It refuses any other, and names the flag that settles it.
"""

import csv
import gzip
import json
import re
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from shlex import quote
from typing import Any, Literal

from nanocogs import downloads
from nanocogs.cli import UserError, notice
from nanocogs.files import Format, decode

MAX_BYTES = 2**30  # after unpacking; ReCOGS's train.tsv has 30 MB
MAX_LINE = 100_000  # characters; ReCOGS's longest line has about 1,300
PARALLEL = {"src": "tgt", "source": "target", "in": "out", "input": "output"}  # train.src goes with train.tgt
LOCKED_MEMBER, PASSWORD = "generalization_sets/gen_cogsLF.tsv", b"SLOG"  # the password is public
DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "none": "\0"}
NAMES = {  # what people call each column
    "sentence": ("sentence", "input", "input sentence", "source", "src", "text"),
    "gold": ("gold", "gold lf", "lf", "logical form", "output", "target", "tgt", "reference", "label"),
    "prediction": ("prediction", "pred", "predicted", "predicted lf", "logical form predicted", "hypothesis"),
    "category": ("category", "type", "gen type", "generalization type", "distribution"),
}
ROLES = (*NAMES, "index", "good", "bad", "target")
SCAN_LINE = re.compile(r"\s*IN:(.*?)\sOUT:(.*)")

# Kinds of cell, for `Table.holds`.
ID = re.compile(r"^(?=.*\d)[\w.#:/-]{1,80}$")  # 17, H-2, ab01
TERM = re.compile(r"\w\(|\( |\(.*\(")  # an LF or another bracketed term, but not "time (ms)"
SENTENCE = re.compile(r" .*\.$")
_NAME = re.compile(r"^[^\W\d][^\s(]*( [^\s(]+){0,2}( \(\w+\))?(?<![.?!])$")  # up to three words, and a unit

Line = tuple[int, list[str]]  # line number, cells
Columns = dict[str, int]  # role -> its place in a row
Names = Mapping[str, Sequence[str]]  # role -> what a header may call it
Store = Callable[[Iterable[Any]], Sequence[Any]]  # what holds the lines and the rows: list, or OnDisk


def named_columns(given: Format) -> dict[str, str]:
    """--columns as role -> column. Its form without `=` lists the role of every column, or `skip`."""
    parts = [part.strip() for part in given.roles.split(",")] if given.roles else []
    if "=" not in (given.roles or ""):
        parts = [f"{role}={number}" for number, role in enumerate(parts, 1) if role.lower() != "skip"]
    named: dict[str, str] = {}
    for part in parts:
        role, equals, column = part.partition("=")
        role = role.strip().lower()
        if not equals or role not in ROLES or role in named:
            raise UserError(f"--columns: expected ROLE=COLUMN, each role at most once, not {part!r}; see --help")
        named[role] = column.strip()
    return named


AUTO = Format()


@dataclass(frozen=True)
class Table:
    path: Path
    kind: str  # such as "tab-separated"
    header: list[str] | None
    rows: Sequence[Line]  # no blank ones; all of one width
    lines: int  # in the file, blank ones too
    left_out: Sequence[int] = ()  # the lines of titles and of repeated headers

    @property
    def width(self) -> int:
        return len(self.rows[0][1])

    def label(self, place: int) -> str:
        """A column as --columns would name it."""
        name = self.header[place] if self.header else ""
        usable = name and "," not in name and not name.isdecimal() and (self.header or []).count(name) == 1
        return name if usable else str(place + 1)

    def holds(self, place: int, kind: re.Pattern[str], share: float = 0.5) -> bool:
        """Whether more than this share of a column's first cells are of a kind."""
        cells = [cells[place] for _, cells in self.rows[:200]]
        return sum(bool(kind.search(cell[:500])) for cell in cells) > share * len(cells)

    def column(self, names: Collection[str]) -> int | None:
        """The place of the column that goes by one of `names`. The first name wins, and in JSON the outermost field."""
        first, ranks = next(iter(names)), {}
        for place, name in enumerate(self.header or []):
            *outer, last = name.split(".") if self.kind == "JSON" else [name]
            if plain(last) in names and not any(map(str.isdecimal, outer)):
                ranks[place] = (plain(last) != first, len(outer))
        found = [place for place in ranks if ranks[place] == min(ranks.values())]
        if len(found) > 1:
            both = " and ".join(repr(self.label(place)) for place in found)
            raise UserError(f"{self.path}: {both} could each be the {first} column; rename one, or see --columns")
        return found[0] if found else None

    def find(self, column: str) -> int | None:
        """The place of a column that the user gave by its name, its path or its number from 1."""
        if re.fullmatch(r"\d{1,9}", column):
            return int(column) - 1 if 1 <= int(column) <= self.width else None
        if self.header and self.header.count(column) == 1:
            return self.header.index(column)
        return self.column([plain(column)]) if column else None

    def without(self, places: Collection[int]) -> "Table":
        """The same table, in which these columns have no name."""
        header = self.header and ["" if place in places else name for place, name in enumerate(self.header)]
        return replace(self, header=header)

    def refusal(self, cause: str, advice: str) -> UserError:
        """An error that shows the first row, so that the user can tell the columns apart."""
        first = self.rows[0][1]
        cells = [f"{self.label(place)}={cell[:30] + '...' * (len(cell) > 30)!r}" for place, cell in enumerate(first)]
        return UserError(f"{self.path}: {cause}. Read as {self.kind}, it starts {', '.join(cells[:40])}. {advice}")


def plain(name: str) -> str:
    """A column's name, whatever its letter case, number and way of joining words."""
    return " ".join(name.replace("_", " ").replace("-", " ").lower().split()).removesuffix("s")


def _say_once(message: str) -> None:
    notice(message, once=True)


# From bytes to text.


def read_bytes(path: Path) -> bytes:
    too_big = UserError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    if path.stat().st_size > MAX_BYTES:
        raise too_big
    chunks, size, line = [], 0, 0
    with open(path, "rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            while chunk := stream.read(2**20):
                chunks.append(chunk)
                size += len(chunk)
                line = 0 if b"\n" in chunk or b"\r" in chunk else line + len(chunk)
                if size > MAX_BYTES:
                    raise too_big
                if line >= 2**20 and b"[" not in chunks[0][:8]:  # a JSON array may be one line
                    raise UserError(f"{path} has a line longer than the limit of {MAX_LINE:,} characters")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is a damaged gzip file: {error}") from error
    return b"".join(chunks)


def unlock(path: Path) -> bytes:
    """SLOG's gen set, which is unpacked in memory alone."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(LOCKED_MEMBER, pwd=PASSWORD) as file:
            return file.read(MAX_BYTES)
    except (KeyError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is not SLOG's locked gen set: {error}") from error


def read_text(path: Path, encoding: str | None) -> str:
    raw = unlock(path) if path.name == downloads.LOCKED else read_bytes(path)
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path} is a spreadsheet or an archive: save it as TSV or CSV")
    text = decode(raw, path, encoding)
    if "\0" in text:
        raise UserError(f"{path} holds NUL bytes; if it is text, name its --encoding, such as utf-16-le or utf-32")
    return _clean(text).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _clean(text: str) -> str:
    """Undo what cannot be seen: byte order marks, no-break spaces, and accents that are saved apart from a letter."""
    return unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\xa0", " ")


def _lines_of(path: Path, text: str) -> Iterator[str]:
    for number, line in enumerate(re.finditer("(?m)^.*", text.removesuffix("\n")), 1):
        if len(line[0]) > MAX_LINE:
            raise UserError(f"{path}:{number}: the line is longer than the limit of {MAX_LINE:,} characters")
        yield line[0]


# From text to a table.


def read_table(
    path: Path, given: Format = AUTO, names: Collection[str] = sum(NAMES.values(), ()), store: Store = list
) -> Table:
    """`names` are the column names by which a header is known, besides those in --columns."""
    text = read_text(path, given.encoding)
    if re.match(r"\s*```\w*\n", text) and text.count("```") == 2 and text.rstrip().endswith("```"):
        raise UserError(f"{path} is wrapped in a code fence: delete the two lines of ```")
    wanted = [column for column in named_columns(given).values() if column and not column.isdecimal()]
    is_array = not given.delimiter and re.match(r'\s*\[\s*(\{|"|\[\s*"|\]\s*$)', text)
    if is_array:  # it is read as JSON Lines, with an item a line
        try:
            text = "\n".join(json.dumps(item, ensure_ascii=False) for item in json.loads(text))
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not a valid JSON array ({error}); mend it, or name its --delimiter") from error
    lines = store(_lines_of(path, text))
    start = [] if given.delimiter else list(islice(filter(str.strip, lines), 3))
    if is_array or any(re.match(r'\s*\{\s*".*\}\s*$', line) for line in start):
        return read_json_rows(path, lines, store, wanted)
    if any(map(SCAN_LINE.match, start)):
        return read_scan_rows(path, lines, store)
    if start and re.match(r'\s*\{\s*("|$)', start[0]):
        raise UserError(f"{path} looks like one JSON object: save an array or JSON Lines, or name its --delimiter")
    return _read_delimited(path, lines, given, {*names, *map(plain, wanted)}, store)


def _read_delimited(path: Path, lines: Sequence[str], given: Format, names: Collection[str], store: Store) -> Table:
    name = given.delimiter or find_delimiter(path, lines, names)
    delimiter = DELIMITERS[name]
    speech = name == "none" and any(re.match(r'\s*"[^"]*"[^"]*\w', line) for line in lines)  # "Go," she said.
    rows = store(split(path, lines, delimiter, quoted=given.quotes == "csv" or not (given.quotes or speech)))
    header, left_out = None, []
    start = find_header(rows, names)
    if start is None:
        start = find_unknown_header(rows)
    if start is not None:
        header = rows[start][1]
        left_out = [number for number, _ in rows[:start]]
        rows = store(islice(rows, start + 1, None))
        if len(header) > 1 or any(" " in cells[0] for _, cells in rows[:20]):  # a list of words may hold "word"
            left_out += [number for number, cells in rows if cells == header]  # joined files repeat their header
            rows = store(row for row in rows if row[1] != header)
    if not rows:
        raise UserError(f"{path} has no rows")

    filled = Counter(max(i for i, cell in enumerate(cells, 1) if cell) for _, cells in rows)
    width = len(header) if header else max(w for w in filled if 20 * filled[w] >= max(filled.values()))
    for number, cells in rows:
        if any(cells[width:]):
            raise UserError(
                f"{path}:{number}: {len(cells)} cells where the table has {width} columns; "
                f"quote any cell that holds a {name}, or name another --delimiter"
            )
        # A stray quote can pair up with another far below, and swallow the rows between them.
        wide = [cell for cell in cells if "\n" in cell and cell.count(delimiter) >= width - 1 and not given.quotes]
        if any(name in ("tab", "none") or re.search(rf"\n[^\n(]*\w \.{delimiter}", cell) for cell in wide):
            raise UserError(f"{path}:{number}: a quoted cell seems to hold whole rows; pass --quotes csv or literal")
    rows = store((number, cells[:width] + [""] * (width - len(cells))) for number, cells in rows)
    return Table(path, "one column" if name == "none" else f"{name}-separated", header, rows, len(lines), left_out)


def split(path: Path, lines: Sequence[str], delimiter: str, quoted: bool) -> Iterator[Line]:
    """The rows that are not blank, with their cells trimmed."""
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    # Strict CSV allows no spaces after a closing quote, but padded files have them.
    padding = re.compile(rf'" +(?={delimiter}|$)')
    ended = ((padding.sub('"', line) if quoted and '"' in line else line) + "\n" for line in lines)
    rows, number = csv.reader(ended, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True), 1
    try:
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                yield number, cells
            number = rows.line_num + 1
    except csv.Error as error:
        raise UserError(
            f'{path}:{number}: broken quotes ({error}); if " is plain text, pass --quotes literal'
        ) from error


def find_header(rows: Sequence[Line], names: Collection[str]) -> int | None:
    """Which early row names a known column, with nothing but titles above it."""
    top = [[cell[:500] for cell in cells if cell] for _, cells in rows[:20]]
    for i, cells in enumerate(top):
        if any(re.search(r"\(\s*(x\s*_\s*)?\d+\s*,", cell) for cell in cells):  # the LFs have begun
            break
        known = sum(plain(cell) in names for cell in cells)
        if known > 1:
            return i
        if not known or any(TERM.search(cell) or SENTENCE.search(cell) for cell in cells):
            continue
        if len(cells) > 1 and all(len(above) < len(cells) for above in top[:i]):
            return i
        # A lone name may itself be a title, or a line among sentences.
        named_below = [below for below in top[i + 1 :] if any(plain(cell) in names for cell in below)]
        is_title = any(len(below) > 1 or below is top[i + 1] for below in named_below)
        set_apart = i < 2 or rows[i][0] - rows[i - 1][0] > 1
        titles_above = all(len(above) == 1 and not re.search(r"^[a-z]|[.?!]\W*$", above[0]) for above in top[:i])
        if len(cells) == 1 and not is_title and set_apart and titles_above:
            return i
    return None


def _are_names(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    numbered = filled == [str(i) for i in range(len(filled))]  # as pandas heads columns that have no name
    named = all(_NAME.search(cell) for cell in filled)
    return len(cells) > 1 and len(set(filled)) == len(filled) and (named or numbered)


def find_unknown_header(rows: Sequence[Line]) -> int | None:
    """Which row, below any titles, holds mere names, one of them unlike the cells under it."""
    top = [cells for _, cells in rows[:200]]
    start = next((i for i, cells in enumerate(top[:20]) if any(cells[1:])), None)
    if start is None or not _are_names(top[start]):
        return None
    mixed_case = len({name.isupper() for name in top[start] if name}) > 1  # as in a first pair "jump", "JUMP"
    unlike, recurs = [], []
    for place, name in enumerate(top[start]):
        below = [cells[place] for cells in top[start + 1 :] if cells[place:] and cells[place]]
        alike = [cell for cell in below if _NAME.search(cell) and (mixed_case or cell.count(" ") <= name.count(" "))]
        unlike.append(2 * len(alike) < len(below))
        recurs.append(set(name.split()) <= set(" ".join(below).split()))
    return start if any(unlike) and not all(recurs) else None


def is_row(line: str, cells: list[str]) -> bool:
    """Whether these are a row's cells, and not the pieces of one LF: the first is in quotes, or has none of the LF."""
    return len(cells) > 1 and "(" in line and ("(" not in cells[0] or line.lstrip().startswith(f'"{cells[0]}"'))


def find_delimiter(path: Path, lines: Sequence[str], names: Collection[str]) -> str:
    """LFs and sentences are full of commas and semicolons, so counting those would mislead."""
    head = list(islice(filter(str.strip, lines), 200))
    fits = []
    for name in "tab", "comma", "semicolon":
        try:
            loose = list(csv.reader(head, delimiter=DELIMITERS[name], skipinitialspace=True))
        except csv.Error:
            continue
        rows = [(0, [cell.strip() for cell in cells]) for cells in loose]
        header = find_header(rows, names)
        if header is not None and len(rows[header][1]) > 1:
            return name
        if name == "tab" and 2 * sum("\t" in line.strip() for line in head) >= len(head):
            return name
        if 2 * sum(map(is_row, head, (cells for _, cells in rows))) > len(rows):
            fits.append(name)
        elif len({len(cells) for cells in loose}) == 1 < len(loose[0]) and not TERM.search(head[0][:500]):
            unspaced = len(rows) > 1 and DELIMITERS[name] + " " not in head[0]
            numbered = all(ID.search(cells[0]) for cells in loose)
            if ".csv" in map(str.lower, path.suffixes) or (unspaced and (numbered or _are_names(loose[0]))):
                fits.append(name)
    if len(fits) > 1:
        raise UserError(f"{path}: its cells could be separated by {' or by '.join(fits)}; say which with --delimiter")
    return fits[0] if fits else "none"


class _Several(str):
    """The text of a JSON list that holds several strings or objects. No role can use it whole."""


def flat(item: Any, wanted: Collection[str] = (), path: str = "") -> dict[str, str]:
    """The text of each field, by its dotted path. A list is opened if it holds one object, or a `wanted` path."""
    if isinstance(item, list):
        one_object = len(item) == 1 and isinstance(item[0], dict)
        if not path or one_object or any(name.startswith(f"{path}.") for name in wanted):
            item = {str(i): value for i, value in enumerate(item)}
        elif len(item) < 2:
            return flat(item[0] if item else None, wanted, path)
        elif isinstance(item[0], str | dict | list):
            return {path: _Several(item)}
    if not isinstance(item, dict):
        return {path: "" if item is None else _clean(str(item)).encode(errors="replace").decode().strip()}
    fields: dict[str, str] = {}
    for key, value in item.items():
        fields |= flat(value, wanted, f"{path}.{key}" if path else key)
    return fields


def read_json_rows(path: Path, lines: Sequence[str], store: Store = list, wanted: Collection[str] = ()) -> Table:
    """Each line is an object; or in a table without a header, each is a list of cells or a string."""
    kind = next(filter(str.strip, lines), "").lstrip()[:1]

    def fields(number: int, line: str) -> dict[str, str]:
        with suppress(ValueError, RecursionError):
            if kind in '{["' and line.lstrip().startswith((kind, "null")):
                return flat(json.loads(line), wanted)
        raise UserError(f"{path}:{number}: not a JSON object, as each line of JSON Lines or item of an array must be")

    objects = store((number, fields(number, line)) for number, line in enumerate(lines, 1) if line.strip())
    header = list(dict.fromkeys(key for _, item in objects for key in item))
    if not header:
        raise UserError(f"{path} has no rows")
    if len(header) * len(objects) > MAX_BYTES // 8:
        raise UserError(f"{path} has too many different fields for a table: {len(header):,}")
    rows = store((number, [item.get(key, "") for key in header]) for number, item in objects)
    return Table(path, "JSON", header if kind == "{" else None, rows, len(lines))


def read_scan_rows(path: Path, lines: Sequence[str], store: Store = list) -> Table:
    def cells(number: int, line: str) -> list[str]:
        if not (found := SCAN_LINE.match(line)):
            raise UserError(f"{path}:{number}: not `IN: ... OUT: ...`, as each line in SCAN's format must be")
        return [cell.strip() for cell in found.groups()]

    rows = store((number, cells(number, line)) for number, line in enumerate(lines, 1) if line.strip())
    return Table(path, "SCAN's format", None, rows, len(lines))


def targets_of(path: Path) -> Path | None:
    """For parallel files such as train.src or src-train.txt, the file of targets."""
    for source, target in PARALLEL.items():
        name = re.sub(rf"^{source}(?=-)|(?<=\.){source}(?=(\.gz)?$)", target, path.name)
        if name != path.name and path.with_name(name).is_file():
            return path.with_name(name)
    return None


def content_of(path: Path) -> bytes:
    """What a check sum must cover: a file, and any parallel file of targets."""
    return b"".join(read_bytes(file) for file in (path, targets_of(path)) if file)


def read_parallel(path: Path, given: Format) -> tuple[Table, Columns]:
    """Line n of the sources goes with line n of the targets."""
    other = targets_of(path) or path
    sources, targets = (list(_lines_of(file, read_text(file, given.encoding).rstrip())) for file in (path, other))
    if len(sources) != len(targets):
        raise UserError(f"{path} has {len(sources):,} lines, but {other.name} has {len(targets):,}")
    pairs = ([source.strip(), target.strip()] for source, target in zip(sources, targets, strict=True))
    rows = [(number, pair) for number, pair in enumerate(pairs, 1) if any(pair)]
    if not rows:
        raise UserError(f"{path} has no rows")
    _say_once(f"{path}: {len(rows):,} row(s); one sentence a line, with gold on the same line of {other.name}")
    return Table(path, "parallel files", None, rows, len(sources)), {"sentence": 0, "gold": 1}


# From a table to the role of each column.


def read_roles(
    path: Path,
    given: Format,
    names: Names,
    needed: Sequence[str],
    unaided: Callable[[Table], Columns] | None = None,
    store: Store = list,
    known: Collection[str] = (),
    quiet: bool = False,
) -> tuple[Table, Columns]:
    """A table and the place of each role of `names` that it has, or a refusal if it lacks a `needed` one.

    `unaided` finds the roles that --columns leaves open; without it, `by_name` does. `known` are further names by which
    a header is known.
    """
    table = read_table(path, given, {*chain(*names.values()), *known}, store)
    named = named_columns(given)
    unused = named.keys() - names.keys()
    if unused and not given.shared:
        raise UserError(f"--columns: {path} has no use for {min(unused)}, only for {', '.join(names)}")
    mine = {role: column for role, column in named.items() if role in names}
    find = partial(_columns, table, names, needed, unaided or partial(by_name, names=names, needed=needed))

    # Of two files, --columns is for the one whose output it names. The other takes its own names, and numbers at need.
    output = "prediction" if named.keys() & {"prediction", "index"} else "gold"
    if given.shared and not (output in needed and named.keys() & {output, "index"}):
        present = {role: column for role, column in mine.items() if table.find(column) is not None}
        try:
            columns = find({role: column for role, column in present.items() if not column.isdecimal()})
        except UserError:
            columns = find(present)
    elif given.roles and "=" not in given.roles:  # it lists every column, so the other roles have none
        if given.roles.count(",") + 1 != table.width:
            raise table.refusal(f"it has {table.width} columns", "Give --columns a role or skip for each")
        columns = find(dict.fromkeys(names, "") | mine)
    else:
        columns = find(mine)
    if not quiet:
        header = "with a header" if table.header else "no header"
        how = f"{len(table.rows):,} row(s); {table.kind}; {header}; columns {_spell(table, columns)}"
        if table.left_out:
            how += f"; titles or repeated headers left out at line(s) {', '.join(map(str, table.left_out[:20]))}"
        _say_once(f"{path}: {how}")
    return table, columns


def by_name(table: Table, names: Names, needed: Sequence[str]) -> Columns:
    """The roles that the header names, or the role of a lone column. A column of ids holds no sentences."""
    ids = [place for place in range(table.width) if table.holds(place, ID, share=0.9)]
    if table.header is None:
        return {needed[0]: 0} if table.width == 1 and not ids else {}
    texts = table.without(ids)
    found = {role: (texts if role in ("sentence", "good", "bad") else table).column(names[role]) for role in names}
    return {role: place for role, place in found.items() if place is not None}


def _columns(
    table: Table, names: Names, needed: Sequence[str], unaided: Callable[[Table], Columns], named: dict[str, str]
) -> Columns:
    """The `named` columns, and for the other roles those that are found unaided. A role named "" gets no column."""
    columns = {}
    for role, column in named.items():
        if (place := table.find(column)) is not None:
            columns[role] = place
        elif column:
            raise table.refusal(f"there is no column {column!r}", "Name one of these in --columns, or see --delimiter")
    if len(set(columns.values())) < len(columns):
        raise UserError(f"--columns gives two roles to one column of {table.path}")
    if table.header or not columns:
        settled = {name for role in named for name in names[role]}
        rivals = [i for i, name in enumerate(table.header or []) if plain(name.split(".")[-1]) in settled]
        found = unaided(table.without([*columns.values(), *rivals]))
        columns |= {role: place for role, place in found.items() if role not in named and place not in columns.values()}

    if missing := [role for role in needed if role not in columns]:
        things = [f"{role} sentence" if role in ("good", "bad") else role for role in missing]
        cause = f"cannot tell which column holds the {' and the '.join(things)}"
        raise table.refusal(cause, _advice(table, columns, names, needed))
    for number, cells in table.rows if table.kind == "JSON" else ():
        for role in needed:
            if isinstance(cells[columns[role]], _Several):
                choice = quote(f"{role}={table.label(columns[role])}.0")
                raise UserError(f"{table.path}:{number}: the {role} is a list; choose an item: --columns {choice}")
    return columns


def _advice(table: Table, found: Columns, names: Names, needed: Sequence[str]) -> str:
    """How to go on: mostly a --columns to copy. This guess is only ever shown, as the user knows if it is right."""
    if table.width < len(needed):
        return f"Put the {' and the '.join(needed)} on one line, with a tab between, and name them in --columns"

    def suits(role: str, place: int) -> tuple[int, ...]:
        is_text = bool(table.rows[0][1][place]) and not table.holds(place, ID)
        is_free = place not in found.values()
        name_fits = role[:4] in table.label(place).lower()
        terms_fit = table.holds(place, TERM) == (role in ("gold", "prediction"))
        has_phrases = table.holds(place, re.compile(" "))
        return is_text, is_free, name_fits, terms_fit, has_phrases, place if role == "prediction" else -place

    columns = {role: found[role] for role in needed if role in found}
    for role in needed:
        if role not in columns:
            columns[role] = max(set(range(table.width)) - set(columns.values()), key=partial(suits, role))
    if "index" in names and table.holds(0, ID):
        columns = {"index": found.get("index", 0)} | columns
    flag = f"--columns {quote(_spell(table, columns))}"
    if table.header is None and table.kind.startswith(("comma", "semicolon")) and len(needed) == 1:
        return f"If each line is one {needed[0]}, call the file .txt or pass --delimiter none. Or else try {flag}"
    return f"Say which, as in {flag}"


def _spell(table: Table, columns: Columns) -> str:
    return ",".join(f"{role}={table.label(place)}" for role, place in columns.items())
