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
from pathlib import Path
from typing import Any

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
ID = re.compile(r"^(?=.*\d)[\w.#:/-]{1,80}$")  # a cell such as 17, H-2 or ab01
_NAME = re.compile(r"[^\W\d][^\s(]*( [^\s(]+){0,2}( \(\w+\))?(?<![.?!])")  # up to three words, and a unit
_HEADINGS = "question answer query program sql utterance command action prompt completion response word".split()
_JSON_LINE = re.compile(r'\{\s*"[^"]*"\s*:|\{$')
_SCAN_LINE = re.compile(r"\s*IN:(.*?)\sOUT:(.*)")

Line = tuple[int, list[str]]  # line number, cells
Lines = list[tuple[int, str]]  # each with its number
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
    with open(path, "rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            if path.stat().st_size > MAX_BYTES or len(content := stream.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is a damaged gzip file: {error}") from error
    return content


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
    text = decode(content, path, encoding)
    is_utf8 = encoding and not content.isascii() and content.decode(errors="ignore").encode() == content
    if is_utf8 and _clean(text) != _clean(content.decode()):  # one --encoding serves all of a command's files
        raise UserError(f"{path} is UTF-8, which --encoding would garble: save all your files as UTF-8, and drop it")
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


def read_table(
    path: Path, given: Format = AUTO, names: Collection[str] = sum(NAMES.values(), ()), columns: Collection[str] = ()
) -> Table:
    """A header is known by one of `names`, or by `columns`: the names and numbers in --columns."""
    text = read_text(path, given.encoding)
    is_array = not given.delimiter and re.match(r'\s*\[\s*(\{|"|\[\s*"|\]\s*$)', text)
    if is_array:  # it is read as JSON Lines, with an item a line
        try:
            text = "\n".join(json.dumps(item, ensure_ascii=False) for item in json.loads(text))
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not a valid JSON array ({error}); mend it, or name its --delimiter") from error
    lines = lines_of(path, text)
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    if filled and filled[0][1].startswith("```") and filled[-1][1] == "```" and text.count("```") == 2:
        raise UserError(f"{path} is wrapped in a code fence: delete the two lines of ```")
    start = [] if given.delimiter else [line for _, line in filled[:3]]
    if start and (is_array or suffix(path) == ".jsonl" or any(map(_JSON_LINE.match, start))):
        return Table(path, "JSON", *_json_rows(path, filled, columns), len(lines))
    if any(map(_SCAN_LINE.match, start)):
        return Table(path, "SCAN's format", None, list(_scan_rows(path, filled)), len(lines))

    delimiter = given.delimiter or _find_delimiter(path, text, {*names, *_names_in(columns)})
    quoted = given.quotes == "csv" if given.quotes else _quotes_wrap_cells(path, text, delimiter)
    rows = list(_split(path, text, DELIMITERS[delimiter], quoted))
    header = None
    left_out = set()
    if rows and (at := _find_header(path, rows[:200], names, columns)) is not None:
        header = rows[at][1]
        is_word_list = len(header) == 1 and not any(" " in cells[0] for _, cells in rows[:20])  # it may hold "word"
        repeats = [] if is_word_list else [row for row in rows[at + 1 :] if row[1] == header]
        left_out = {number for number, _ in rows[:at] + repeats}
        rows = [(number, cells) for number, cells in rows[at + 1 :] if number not in left_out]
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
    return Table(path, kind, header, rows, len(lines), sorted(left_out))


def _names_in(columns: Collection[str]) -> set[str]:
    return {plain(column) for column in columns if column and not column.isdecimal()}


def _wrapped(delimiters: str) -> re.Pattern[str]:
    """A whole cell in CSV's quotes, with any spaces around it. Its group is what is inside."""
    return re.compile(rf'(?<![^\n{delimiters}]) *+"((?:[^"]++|"")*+)" *+(?![^\n{delimiters}])')


def _find_delimiter(path: Path, text: str, names: Collection[str]) -> str:
    """The header's; or else a tab; or else one that cuts the lines alike, and not in the midst of a sentence or LF."""
    unquoted = _wrapped("\t,;").sub(lambda cell: re.sub(r"[\n\t,;()]", "", cell[1]), text[: 10 * MAX_LINE])
    lines = [line.strip(" ") for line in unquoted.split("\n") if line.strip("\t,; ")][:200]
    is_csv = suffix(path) == ".csv"
    fits = []
    for name in "tab", "comma", "semicolon":
        rows = [cells for line in lines if len(cells := line.split(DELIMITERS[name])) > 1]
        if not any(any(cells[1:]) for cells in rows):  # a semicolon may end each line
            continue
        named = [plain(cell) in names for cell in rows[0]]
        has_header = all(named) or (any(named) and not rows[0][1].startswith(" "))
        has_tabs = name == "tab" and 2 * sum("\t" in line.strip() for line in lines) >= len(lines)
        if has_tabs or (has_header and 2 * len(rows) >= len(lines)):
            return name
        rows = [cells for cells in rows if cells[0].count("(") <= cells[0].count(")")]  # not within brackets
        unspaced = [cells for cells in rows if not cells[1].startswith(" ")]  # as prose has a space after a comma
        widths = Counter(len(cells) for cells in (rows if is_csv else unspaced) if "(" not in cells[0])
        is_regular = max(widths.values(), default=0) >= 0.9 * len(lines) and (len(lines) > 1 or "(" in text or is_csv)
        if is_regular or (is_csv and 2 * len(unspaced) > len(lines)):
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
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, quotechar='"' if quoted else None, strict=True)
    number = 1
    try:
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                yield number, cells
            number = rows.line_num + 1
    except csv.Error as error:
        raise UserError(f'{path}:{number}: broken quotes; if " is plain text, pass --quotes literal') from error


def _find_header(path: Path, rows: list[Line], names: Collection[str], columns: Collection[str]) -> int | None:
    """The first row with several cells, if it names a column. With column numbers, our names must leave no doubt."""
    wanted = _names_in(columns)
    at = next((i for i, (_, cells) in enumerate(rows[:20]) if any(cells[1:])), None)
    if at is None:  # one column
        name = plain(rows[0][1][0])
        return 0 if name in wanted or (name in names and suffix(path) in (".csv", ".tsv")) else None
    row, *below = [cells for _, cells in rows[at:]]
    filled = [cell for cell in row if cell]
    if filled == [str(i) for i in range(len(filled))] and not all(ID.search(cells[-1]) for cells in below):
        return at  # as pandas heads columns that have no name
    named = {str(number) for number, cell in enumerate(row, 1) if plain(cell) in {*names, *wanted}}
    if any(columns) and not wanted:  # numbers alone
        return at if len(named) > 1 or named >= set(filter(None, columns)) else None
    for number, cells in rows[at + 1 : 20]:
        if len(named) < 2 and sum(plain(cell) in {*names, *wanted} for cell in cells) > 1:
            advice = "delete them, or number the columns in --columns, which makes every row data"
            raise UserError(f"{path}:{number}: this looks like a header, but there are rows above it; {advice}")
    return at if named or _looks_like_header(row, below) else None  # without our names, it leads to a refusal


def _looks_like_header(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row holds mere names: a usual heading, or words that do not recur, above rows of another kind."""
    words = " ".join(row).split()
    unusual = [word for word in plain(" ".join(row)).split() if word not in _HEADINGS]
    if not are_names(row) or len(set(row)) < len(row) or len(unusual) > 2 * len(row):
        return False
    unlike = sum(not are_names(cells) or len(" ".join(cells).split()) > len(words) for cells in below)
    recur = set(words) <= {word for cells in below for word in " ".join(cells).split()}
    return any(plain(cell) in _HEADINGS for cell in row) or (2 * unlike > len(below) and not recur)


def are_names(cells: list[str]) -> bool:
    return all(_NAME.fullmatch(cell) for cell in cells if cell)


def _flat(item: Any, path: str = "") -> dict[str, str]:
    """The text of each field, by its dotted path. A list of numbers is one field; of any other, 100 items are kept."""
    if isinstance(item, list) and not (path and len(item) > 1 and isinstance(item[0], int | float)):
        item = dict(enumerate(item[:100]))
    if isinstance(item, dict):
        parts = (_flat(value, f"{path}.{key}" if path else str(key)) for key, value in item.items())
        return {name: text for part in parts for name, text in part.items()}
    if item is None:
        return {path: ""} if path.isdecimal() else {}  # an empty cell, or else no field
    return {path: _clean(str(item)).encode(errors="replace").decode().strip()}


def _json_rows(path: Path, lines: Lines, wanted: Collection[str]) -> tuple[list[str] | None, list[Line]]:
    """The header and the rows. Each line is an object; or without a header, each is a list of cells or a string."""
    opening = lines[0][1][0]

    def fields(number: int, line: str) -> dict[str, str]:
        with suppress(ValueError, RecursionError):
            if opening in '{["' and line.startswith((opening, "null")):
                return _flat(json.loads(line))
        advice = "save an array or one object a line; for plain lines, pass --delimiter none"
        raise UserError(f"{path}:{number}: not a JSON object; {advice}")

    objects = [(number, fields(number, line)) for number, line in lines]
    header = list(dict.fromkeys(key for _, item in objects for key in item))
    if not header or len(header) * len(objects) > MAX_BYTES // 8:
        raise UserError(f"{path} is no table: its objects have {len(header):,} different fields")
    rows = [(number, [item.get(key, "") for key in header]) for number, item in objects]
    for place, name in enumerate(header):  # a list of one string is that string
        while name.endswith(".0") and name not in wanted and f"{name[:-2]}.1" not in header:
            name = name[:-2]
        header[place] = name
    return header if opening == "{" else None, rows


def _scan_rows(path: Path, lines: Lines) -> Iterator[Line]:
    for number, line in lines:
        if not (found := _SCAN_LINE.match(line)):
            raise UserError(f"{path}:{number}: not `IN: ... OUT: ...`, as each line in SCAN's format must be")
        yield number, [cell.strip() for cell in found.groups()]


# ---------------------------------------------------------------- from a table to the role of each column


def _named_columns(given: Format) -> dict[str, str]:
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

    `unaided` (or else `by_name`) finds the roles that --columns leaves open. `known` are further names of columns.
    """
    named = _named_columns(given)
    if not given.shared and (unused := named.keys() - names.keys()):
        raise UserError(f"--columns: {path} has no use for {min(unused)}, only for {', '.join(names)}")
    # Of two files, --columns is for the one whose output it names. The other takes the names it has, numbers at need.
    output = "prediction" if named.keys() & {"prediction", "index"} else "gold"
    is_other = given.shared and not (output in needed and named.keys() & {output, "index"})
    named = {role: column for role, column in named.items() if role in names}

    def read(mine: dict[str, str]) -> tuple[Table, Columns]:
        table = read_table(path, given, set(known).union(*names.values()), mine.values())
        if is_other:
            mine = {r: c for r, c in mine.items() if table.find(c) is not None or (not c and "prediction" in needed)}
        elif given.roles and "=" not in given.roles:  # it lists every column, so the other roles have none
            if given.roles.count(",") + 1 != table.width:
                raise table.refusal(f"it has {table.width} columns", "Give --columns a role or skip for each")
            mine = dict.fromkeys(names, "") | mine
        columns = _columns(table, names, mine, unaided or (lambda table: by_name(table, names, needed)))
        if missing := [role for role in needed if role not in columns]:
            flag = "--columns " + ",".join(f"{role}=COLUMN" for role in needed)
            advice = f"Say which with {flag}: by name if the file has a header, and by number if every row is data"
            cause = f"cannot tell which column holds the {' and the '.join(missing)}"
            raise table.refusal(cause, f"{advice}. If it is cut wrongly, name its --delimiter, or none for whole lines")
        parts = [counted(len(table.rows), "row"), table.kind, "with a header" if table.header else "no header"]
        parts.append("columns " + ",".join(f"{role}={table.label(place)}" for role, place in columns.items()))
        if table.left_out:
            parts.append(f"titles or repeated headers left out at line(s) {', '.join(map(str, table.left_out[:20]))}")
        if not quiet:
            notice(f"{path}: {'; '.join(parts)}", once=True)
        return table, columns

    if is_other and any(column.isdecimal() for column in named.values()):
        with suppress(UserError):
            return read({role: column for role, column in named.items() if not column.isdecimal()})
    return read(named)


def by_name(table: Table, names: Names, needed: Sequence[str]) -> Columns:
    """The roles that the header names, or the role of a lone column. A column of ids holds no sentences."""
    ids = [place for place in range(table.width) if table.holds(place, ID, share=0.9)]
    if table.header is None:
        return {needed[0]: 0} if table.width == 1 and not ids else {}
    texts = table.without(ids)
    found = {role: (texts if role in ("sentence", "good", "bad") else table).column(names[role]) for role in names}
    return {role: place for role, place in found.items() if place is not None}


def _columns(table: Table, names: Names, named: dict[str, str], unaided: Callable[[Table], Columns]) -> Columns:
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
    return columns
