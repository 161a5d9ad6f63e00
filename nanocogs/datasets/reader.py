"""The one reader of users' tables (pairs, predictions, stimuli), however they were saved. See docs/data.md.

`read_roles` goes from bytes to text, to a table, to the role of each column. It reads a table unaided only if the
header has our names or the layout is a documented one. It refuses any other, and names the flag that settles it.
"""

import csv
import gzip
import io
import json
import re
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from nanocogs import downloads
from nanocogs.cli import UserError, counted, notice
from nanocogs.files import Format, decode

MAX_BYTES = 2**30  # after unpacking; ReCOGS's train.tsv has 30 MB
MAX_LINE = 100_000  # characters; ReCOGS's longest line has about 1,300
DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "none": "\0"}
NAMES = {  # what people call each column
    "sentence": ("sentence", "input", "input sentence", "source", "src", "text"),
    "gold": ("gold", "gold lf", "lf", "logical form", "output", "target", "tgt", "reference", "label"),
    "prediction": ("prediction", "pred", "predicted", "predicted lf", "logical form predicted", "hypothesis"),
    "category": ("category", "type", "gen type", "generalization type", "distribution"),
}
ROLES = (*NAMES, "index", "good", "bad", "target")
AUTO = Format()

# Kinds of cell, for `Table.holds`.
ID = re.compile(r"^(?=.*\d)[\w.#:/-]{1,80}$")  # 17, H-2, ab01
TERM = re.compile(r"\w\(|\( |\([^(]*\(")  # an LF or another bracketed term, but not "time (ms)"
SENTENCE = re.compile(r"\s\S*[.?!]$")
_NAME = re.compile(r"^[^\W\d][^\s(]*( [^\s(]+){0,2}( \(\w+\))?(?<![.?!])$")  # up to three words, and a unit
_HEADINGS = "question answer query program sql utterance command action prompt completion response word".split()
_SCAN_LINE = re.compile(r"\s*IN:(.*?)\sOUT:(.*)")

Line = tuple[int, list[str]]  # line number, cells
Columns = dict[str, int]  # role -> its place in a row
Names = Mapping[str, Sequence[str]]  # role -> what a header may call it


@dataclass(frozen=True)
class Table:
    path: Path
    kind: str  # such as "tab-separated"
    header: list[str] | None
    rows: list[Line]  # no blank ones; all of one width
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
        return sum(bool(kind.search(cell)) for cell in cells) > share * len(cells)

    def column(self, names: Collection[str]) -> int | None:
        """The place of the column that goes by one of `names`. The first name wins, and in JSON the outermost field."""
        first = next(iter(names))
        ranks = {}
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
        if column and self.header and self.header.count(column) == 1:
            return self.header.index(column)
        return self.column([plain(column)]) if column else None

    def without(self, places: Collection[int]) -> "Table":
        """The same table, in which these columns have no name."""
        header = self.header and ["" if place in places else name for place, name in enumerate(self.header)]
        return replace(self, header=header)

    def refusal(self, cause: str, advice: str) -> UserError:
        """An error that shows the first row, so that the user can tell the columns apart."""
        first = self.rows[0][1][:40]
        cells = [f"{self.label(place)}={cell[:30] + '...' * (len(cell) > 30)!r}" for place, cell in enumerate(first)]
        return UserError(f"{self.path}: {cause}. Read as {self.kind}, it starts {', '.join(cells)}. {advice}")


def plain(name: str) -> str:
    """A column's name, whatever its letter case, number and way of joining words."""
    return " ".join(name.replace("_", " ").replace("-", " ").lower().split()).removesuffix("s")


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


# ---------------------------------------------------------------- from bytes to text


def read_bytes(path: Path) -> bytes:
    content = bytearray()
    with open(path, "rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            while chunk := stream.read(2**20):
                content += chunk
                if max(len(content), path.stat().st_size) > MAX_BYTES:
                    raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is a damaged gzip file: {error}") from error
    return bytes(content)


def _unlock(path: Path) -> bytes:
    """SLOG's gen set, which is unpacked in memory alone. Its password is public."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("generalization_sets/gen_cogsLF.tsv", pwd=b"SLOG") as file:
            return file.read(MAX_BYTES)
    except (KeyError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is not SLOG's locked gen set: {error}") from error


def read_text(path: Path, encoding: str | None) -> str:
    content = _unlock(path) if path.name == downloads.LOCKED else read_bytes(path)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or suffix(path) == ".parquet":
        raise UserError(f"{path} is a spreadsheet, an archive or Parquet: save it as TSV or CSV")
    with suppress(UserError):  # one --encoding serves all of a command's files, and must not garble those in Unicode
        if encoding and not re.search("[\0\x1b]", decode(content, path)):
            encoding = None
    text = decode(content, path, encoding)
    if "\0" in text:
        raise UserError(f"{path} holds NUL bytes; if it is text, name its --encoding, such as utf-16-le or utf-32")
    return re.sub(r"\r\r?\n|\r", "\n", _clean(text))


def _clean(text: str) -> str:
    """Undo what cannot be seen: byte order marks, no-break spaces, and accents that are saved apart from a letter."""
    return unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\xa0", " ")


def lines_of(path: Path, text: str) -> list[str]:
    lines = text.removesuffix("\n").split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise UserError(f"{path}:{number}: the line is longer than the limit of {MAX_LINE:,} characters")
    return lines


# ---------------------------------------------------------------- from text to a table


def read_table(path: Path, given: Format = AUTO, names: Collection[str] = sum(NAMES.values(), ())) -> Table:
    """`names` are the column names by which a header is known, besides those in --columns."""
    return _table(path, read_text(path, given.encoding), given, names, named_columns(given).values())


def _table(path: Path, text: str, given: Format, names: Collection[str], columns: Collection[str]) -> Table:
    """`columns` are the names and numbers in --columns."""
    is_array = not given.delimiter and re.match(r'\s*\[\s*(\{|"|\[\s*"|\]\s*$)', text)
    if is_array:  # it is read as JSON Lines, with an item a line
        try:
            text = "\n".join(json.dumps(item, ensure_ascii=False) for item in json.loads(text))
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not a valid JSON array ({error}); mend it, or name its --delimiter") from error
    lines = lines_of(path, text)
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    if not filled:
        raise UserError(f"{path} has no rows")
    if filled[0][1].startswith("```") and filled[-1][1] == "```" and text.count("```") == 2:
        raise UserError(f"{path} is wrapped in a code fence: delete the two lines of ```")
    start = [] if given.delimiter else [line for _, line in filled[:3]]
    if is_array or any(suffix(path) == ".jsonl" or re.match(r'\{\s*"[^"]*"\s*:|\{$', line) for line in start):
        return Table(path, "JSON", *_json_rows(path, filled, columns), len(lines))
    if any(map(_SCAN_LINE.match, start)):
        return Table(path, "SCAN's format", None, list(_scan_rows(path, filled)), len(lines))

    wanted = [plain(column) for column in columns if column and not column.isdecimal()]
    numbered = [int(column[:9]) - 1 for column in columns if column.isdecimal()]
    delimiter = given.delimiter or _find_delimiter(path, text, names, wanted)
    quoted = given.quotes == "csv" if given.quotes else _quotes_wrap_cells(path, text, delimiter)
    rows = list(_split(path, text, DELIMITERS[delimiter], quoted))
    header = None
    left_out = []
    if (at := _find_header(path, rows, names, wanted, numbered)) is not None:
        header = rows[at][1]
        is_word_list = len(header) == 1 and not any(" " in cells[0] for _, cells in rows[:20])  # it may hold "word"
        repeats = set() if is_word_list else {number for number, cells in rows[at + 1 :] if cells == header}
        left_out = [number for number, _ in rows[:at]] + sorted(repeats)
        rows = [(number, cells) for number, cells in rows[at + 1 :] if number not in repeats]
    if not rows:
        raise UserError(f"{path} has no rows")

    widths = Counter(max(i for i, cell in enumerate(cells, 1) if cell) for _, cells in rows)
    width = len(header) if header else max(w for w in widths if 20 * widths[w] >= max(widths.values()))  # no rare one
    for number, cells in rows:
        if any(cells[width:]):
            advice = f"quote any cell that holds a {delimiter}, or name another --delimiter"
            raise UserError(f"{path}:{number}: {len(cells)} cells where the table has {width} columns; {advice}")
    rows = [(number, cells[:width] + [""] * (width - len(cells))) for number, cells in rows]
    kind = "one column" if delimiter == "none" else f"{delimiter}-separated"
    return Table(path, kind, header, rows, len(lines), left_out)


def _wrapped(delimiters: str) -> re.Pattern[str]:
    """A whole cell in CSV's quotes, with any spaces around it. Its group is what is inside."""
    return re.compile(rf'(?<![^\n{delimiters}]) *+"((?:[^"]++|"")*+)" *+(?![^\n{delimiters}])')


def _find_delimiter(path: Path, text: str, names: Collection[str], wanted: Collection[str]) -> str:
    """LFs and sentences are full of commas and semicolons, so counting those would mislead."""
    unquoted = _wrapped("\t,;").sub(lambda cell: re.sub(r"[\n\t,;()]", "", cell[1]), text[: 10 * MAX_LINE])
    lines = [line.strip(" ") for line in unquoted.split("\n") if line.strip("\t,; ")][:200]
    is_csv = suffix(path) == ".csv"

    def is_row(cells: list[str]) -> bool:
        """Whether these are a row's cells, and not the pieces of a sentence or of an LF."""
        if len(cells) < 2 or cells[0].count("(") > cells[0].count(")"):
            return False
        signs = [is_csv, not cells[1].startswith(" "), "(" not in cells[0]]
        return sum(signs) >= 2

    fits = []
    for name in "tab", "comma", "semicolon":
        rows = [line.split(DELIMITERS[name]) for line in lines]
        at = _named_row(rows, names, wanted)
        if at is not None and 2 * sum(len(cells) > 1 for cells in rows[at + 1 :]) >= len(rows[at + 1 :]):
            return name
        if name == "tab" and 2 * sum("\t" in line.strip() for line in lines) >= len(lines):
            return name
        widths = Counter(len(cells) for cells in rows if is_row(cells))
        is_regular = max(widths.values(), default=0) >= 0.9 * len(rows) and (len(rows) > 1 or "(" in text or is_csv)
        unspaced = sum(is_row(cells) and not cells[1].startswith(" ") for cells in rows)
        if is_regular or (is_csv and 2 * unspaced > len(rows)):
            fits.append(name)
    if len(fits) > 1:
        raise UserError(f"{path}: its cells could be separated by {' or by '.join(fits)}; say which with --delimiter")
    return fits[0] if fits else "none"


def _quotes_wrap_cells(path: Path, text: str, delimiter: str) -> bool:
    """They do in CSV. Between tabs they do if they stand as a program puts them: on all text, or only where needed."""
    if delimiter in ("comma", "semicolon"):
        return True
    if '"' not in text or (delimiter == "none" and suffix(path) not in (".csv", ".tsv")):
        return False
    cells = list(_wrapped("\t").finditer(text))
    rest = _wrapped("\t").sub("", text)
    on_all_text = not re.search(r"(?i)\b(?!(nan?|true|false)\b)[^\W\d]", rest)
    needs_them = {'"', "\t", "\n"} | {mark for mark in ",;" if mark not in rest}  # Excel also quotes these two
    for cell in cells:
        holds_rows = "\n" in cell[1] and re.search(r"\S\t", cell[1])  # a stray quote has paired up with one far below
        if '"' in rest or holds_rows or not (on_all_text or not cell[1] or needs_them & set(cell[1])):
            line = text.count("\n", 0, cell.start()) + 1
            advice = "pass --quotes literal if they belong to the text, or --quotes csv if they only wrap it"
            raise UserError(f"{path}:{line}: a cell is in quotation marks; {advice}")
    return bool(cells)


def _split(path: Path, text: str, delimiter: str, quoted: bool) -> Iterator[Line]:
    """The rows that are not blank, with their cells trimmed."""
    if quoted:  # strict CSV allows no spaces after a closing quote, but padded files have them
        text = _wrapped(delimiter).sub(r'"\1"', text)
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, strict=True)
    number = 1
    try:
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                yield number, cells
            number = rows.line_num + 1
    except csv.Error as error:
        raise UserError(f'{path}:{number}: broken quotes; if " is plain text, pass --quotes literal') from error


def _named_row(rows: list[list[str]], names: Collection[str], wanted: Collection[str]) -> int | None:
    """The first row with several cells, if it names a column. Or else an early one that names two."""
    is_first = True
    for i, cells in enumerate(rows[:20]):
        if any(cells[1:]):
            known = sum(plain(cell) in names or plain(cell) in wanted for cell in cells)
            has_data = any(TERM.search(cell) or SENTENCE.search(cell) for cell in cells)
            if known > 1 or (is_first and known and (not has_data or set(map(plain, cells)) & set(wanted))):
                return i
            is_first = False
    return None


def _find_header(
    path: Path, rows: list[Line], names: Collection[str], wanted: Collection[str], numbered: list[int]
) -> int | None:
    """`wanted` are the names in --columns, and `numbered` the places that it gives by number."""
    top = [cells for _, cells in rows[:200]]
    first = next((i for i, cells in enumerate(top[:20]) if any(cells[1:])), None)
    if first is None:  # one column
        name = plain(top[0][0]) if top else ""
        return 0 if name in wanted or (name in names and suffix(path) in (".csv", ".tsv")) else None
    row, *below = top[first:]
    filled = [cell for cell in row if cell]
    if filled == [str(i) for i in range(len(filled))] and not all(ID.search(cells[-1]) for cells in below):
        return first  # as pandas heads columns that have no name
    at = _named_row(top, names, wanted)
    has_rows_above = at is not None and any(sum(map(bool, cells)) >= sum(map(bool, top[at])) for cells in top[first:at])
    if numbered and not wanted:  # every row is data, unless it cannot be
        if at is not None and not has_rows_above:
            ours = {i for i, cell in enumerate(top[at]) if plain(cell) in names}
            if len(ours) > 1 or ours >= set(numbered):
                return at
        heads_row_numbers = below and all(cells[0].isdecimal() for cells in below)
        return first if heads_row_numbers and looks_like_header(row, below) else None
    if at is None:  # a header without our names leads to a refusal that lists them
        return first if looks_like_header(row, below) else None
    if has_rows_above:
        advice = "delete them, or number the columns in --columns, which makes every row data"
        raise UserError(f"{path}:{rows[at][0]}: this looks like a header, but there are rows above it; {advice}")
    return at


def looks_like_header(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row holds mere names: a usual heading, or one that is unlike the cells under it."""
    names = [name for name in row if name]
    words = " ".join(map(plain, names)).split()
    usual = sum(word in _HEADINGS for word in words)
    if len(words) - usual > 2 * len(names) or len(set(names)) < len(names) or not all(map(_NAME.search, names)):
        return False
    mixed_case = len({name.isupper() for name in names}) > 1  # as in a first pair "jump", "JUMP"
    unlike = False
    all_recur = True
    for place, name in enumerate(row):
        cells = [cells[place] for cells in below if cells[place:] and cells[place]]
        alike = [cell for cell in cells if _NAME.search(cell) and (mixed_case or cell.count(" ") <= name.count(" "))]
        unlike |= 2 * len(alike) < len(cells)
        all_recur &= set(name.split()) <= set(" ".join(cells).split())
    return not all_recur and (unlike or usual > 0)


class _Several(str):
    """The text of a JSON list that holds several strings or objects. No role can use it whole."""


def _flat(item: Any, wanted: Collection[str], path: str = "") -> dict[str, str]:
    """The text of each field, by its dotted path. A list is opened if it holds one object, or a `wanted` path."""
    if isinstance(item, list):
        one_object = len(item) == 1 and isinstance(item[0], dict)
        if not path or one_object or any(name.startswith(f"{path}.") for name in wanted):
            item = {str(i): value for i, value in enumerate(item)}
        elif len(item) < 2:
            return _flat(item[0] if item else None, wanted, path)
        elif isinstance(item[0], str | dict | list):
            return {path: _Several(item)}
    if not isinstance(item, dict):
        return {path: "" if item is None else _clean(str(item)).encode(errors="replace").decode().strip()}
    fields: dict[str, str] = {}
    for key, value in item.items():
        fields |= _flat(value, wanted, f"{path}.{key}" if path else key)
    return fields


def _json_rows(
    path: Path, lines: list[tuple[int, str]], wanted: Collection[str]
) -> tuple[list[str] | None, list[Line]]:
    """The header and the rows. Each line is an object; or without a header, each is a list of cells or a string."""
    opening = lines[0][1][0]

    def fields(number: int, line: str) -> dict[str, str]:
        with suppress(ValueError, RecursionError):
            if opening in '{["' and line.startswith((opening, "null")):
                return _flat(json.loads(line), wanted)
        advice = "save an array or one object a line; for plain lines, pass --delimiter none"
        raise UserError(f"{path}:{number}: not a JSON object; {advice}")

    objects = [(number, fields(number, line)) for number, line in lines]
    header = list(dict.fromkeys(key for _, item in objects for key in item))
    if not header or len(header) * len(objects) > MAX_BYTES // 8:
        raise UserError(f"{path} is no table: its objects have {len(header):,} different fields")
    rows = [(number, [item.get(key, "") for key in header]) for number, item in objects]
    return header if opening == "{" else None, rows


def _scan_rows(path: Path, lines: list[tuple[int, str]]) -> Iterator[Line]:
    for number, line in lines:
        if not (found := _SCAN_LINE.match(line)):
            raise UserError(f"{path}:{number}: not `IN: ... OUT: ...`, as each line in SCAN's format must be")
        yield number, [cell.strip() for cell in found.groups()]


# ---------------------------------------------------------------- from a table to the role of each column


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


def read_roles(
    path: Path,
    given: Format,
    names: Names,
    needed: Sequence[str],
    unaided: Callable[[Table], Columns] | None = None,
    known: Collection[str] = (),
    quiet: bool = False,
) -> tuple[Table, Columns]:
    """A table and the place of each role of `names` that it has, or a refusal if it lacks a `needed` one.

    `unaided` finds the roles that --columns leaves open; without it, `by_name` does. `known` are further names by which
    a header is known.
    """
    text = read_text(path, given.encoding)
    named = named_columns(given)
    if not given.shared and (unused := named.keys() - names.keys()):
        raise UserError(f"--columns: {path} has no use for {min(unused)}, only for {', '.join(names)}")
    # Of two files, --columns is for the one whose output it names. The other takes the names it has, numbers at need.
    output = "prediction" if named.keys() & {"prediction", "index"} else "gold"
    is_other = given.shared and not (output in needed and named.keys() & {output, "index"})

    def read(mine: dict[str, str]) -> tuple[Table, Columns]:
        table = _table(path, text, given, {*chain(*names.values()), *known}, mine.values())
        if is_other:
            mine = {r: c for r, c in mine.items() if table.find(c) is not None or (not c and "prediction" in needed)}
        elif given.roles and "=" not in given.roles:  # it lists every column, so the other roles have none
            if given.roles.count(",") + 1 != table.width:
                raise table.refusal(f"it has {table.width} columns", "Give --columns a role or skip for each")
            first, *below = [cells for _, cells in table.rows[:200]]
            if not table.header and table.width > 1 and looks_like_header(first, below):
                raise table.refusal("its first row may be a header", _advice(table, needed))
            mine = dict.fromkeys(names, "") | mine
        return table, _columns(table, names, needed, unaided or (lambda table: by_name(table, names, needed)), mine)

    mine = {role: column for role, column in named.items() if role in names}
    try:
        table, columns = read({role: column for role, column in mine.items() if not (is_other and column.isdecimal())})
    except UserError:
        if not is_other:
            raise
        table, columns = read(mine)
    if not quiet:
        parts = [counted(len(table.rows), "row"), table.kind, "with a header" if table.header else "no header"]
        parts.append("columns " + ",".join(f"{role}={table.label(place)}" for role, place in columns.items()))
        if table.left_out:
            parts.append(f"titles or repeated headers left out at line(s) {', '.join(map(str, table.left_out[:20]))}")
        notice(f"{path}: {'; '.join(parts)}", once=True)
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
        raise table.refusal(f"cannot tell which column holds the {' and the '.join(things)}", _advice(table, needed))
    for number, cells in table.rows if table.kind == "JSON" else ():
        for role in columns.keys() & {*needed, "gold"}:
            if isinstance(cells[columns[role]], _Several):
                choice = f"--columns {role}={table.label(columns[role])}.N, from 0"
                raise UserError(f"{table.path}:{number}: the {role} is a list; choose item N with {choice}")
    return columns


def _advice(table: Table, needed: Sequence[str]) -> str:
    if table.width < len(needed):
        return f"Put the {' and the '.join(needed)} on one line with a tab between, or name its --delimiter"
    flag = "--columns " + ",".join(f"{role}=COLUMN" for role in needed)
    if table.kind == "JSON":
        return f"Say which with {flag}; if each whole line is meant, pass --delimiter none"
    advice = f"Say which with {flag}: by name if the file has a header, and by number from 1 if every row is data"
    if table.header is None and table.kind.startswith(("comma", "semicolon")) and len(needed) == 1:
        advice += f". If each line is one {needed[0]}, pass --delimiter none"
    return advice
