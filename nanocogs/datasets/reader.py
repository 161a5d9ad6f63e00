"""The one reader of users' tables, however they were saved: from bytes to text to cells. See docs/data.md."""

import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nanocogs import downloads
from nanocogs.cli import UserError
from nanocogs.datasets import json_tables
from nanocogs.files import Format, clean, decode

MAX_BYTES = 2**30  # after unpacking; ReCOGS's train.tsv has 30 MB
MAX_LINE = 100_000  # characters; ReCOGS's longest line has about 1,300
DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "space": " ", "none": "\0"}
NAMES = {  # one of these makes a row a header. With other names here, stored runs would resume on other rows
    "sentence": ("sentence", "input", "input sentence", "source", "src", "text"),
    "gold": ("gold", "gold lf", "lf", "logical form", "output", "target", "tgt", "reference", "label"),
    "prediction": ("prediction", "pred", "predicted", "predicted lf", "logical form predicted", "hypothesis"),
    "category": ("category", "type", "gen type", "generalization type", "distribution"),
}
AUTO = Format()
ID = re.compile(r"^(?=.*\d)[\w.#:/-]{1,80}$")  # a cell such as 17, H-2 or ab01
_NAME = re.compile(r"[^\W\d][^\s(]*( [^\s(]+){0,2}( \(\w+\))?(?<![.?!])")  # up to three words, and a unit
_HEADINGS = set("question answer query program sql utterance command action prompt completion response word".split())
_HEADINGS |= set("parse model output prediction stimulu expected english".split())
_JSON_LINE = re.compile(r'\{\s*"[^"]*"\s*:|\{$')
_JSON_ARRAY = re.compile(r'\s*\[\s*(\{|"|\[\s*["{]|\]\s*$)')
_R_TABLE = re.compile(
    r'"[\w.]+"( "[\w.]+")*\n"\d+" |"[\w.]+"( "[\w.]+")+\n'
)  # as write.table saves one, between spaces
_SCAN_LINE = re.compile(r"\s*IN:(.*?)\sOUT:(.*)")

Line = tuple[int, list[str]]  # line number, cells


@dataclass(frozen=True)
class Table:
    path: Path
    kind: str  # such as "tab-separated"
    header: list[str] | None
    rows: list[Line]  # no blank ones; all of one width
    lines: int  # in the file, blank ones too
    left_out: Sequence[int] = ()  # the lines of titles and of repeated headers
    may_be_data: bool = False  # whether the header is in doubt

    @property
    def width(self) -> int:
        return len(self.rows[0][1])

    def column(self, place: int) -> list[str]:
        return [cells[place] for _, cells in self.rows]

    def sample(self, place: int) -> list[str]:
        """Up to 1,000 cells from all over a column."""
        return [cells[place] for _, cells in self.rows[:: len(self.rows) // 1000 + 1]]

    def label(self, place: int) -> str:
        """A column as --columns would name it."""
        name = self.header[place] if self.header else ""
        usable = name and "," not in name and not name.isdecimal() and (self.header or []).count(name) == 1
        return name if usable else str(place + 1)

    def name(self, place: int) -> str:
        """A column's plain name. In JSON that is the last key of its path."""
        name = self.header[place] if self.header else ""
        return plain(name.rstrip(".*0123456789").split(".")[-1] if self.depth(place) else name)

    def is_called(self, place: int, names: str) -> bool:
        """Whether a column's plain name fits this regular expression."""
        return bool(self.header and re.fullmatch(names, self.name(place)))

    def depth(self, place: int) -> int:
        """How deep in JSON a column lies."""
        return self.header[place].count(".") if self.header and self.kind == "JSON" else 0

    def holds(self, place: int, kind: re.Pattern[str], share: float = 0.5) -> bool:
        """Whether more than this share of a column's filled cells are of a kind."""
        cells = list(filter(None, self.sample(place)))
        return sum(bool(kind.search(cell)) for cell in cells) > share * len(cells)

    def find(self, column: str) -> int | None:
        """The place of a column that the user gave by its name, its path or its number from 1."""
        if re.fullmatch(r"[1-9]\d{0,8}", column):
            return int(column) - 1 if int(column) <= self.width else None
        header = self.header or []
        alike = [place for place in range(len(header)) if column and self.name(place) == plain(column)]
        outermost = [place for place in alike if not self.depth(place)]
        found = [place for place in range(len(header)) if column and header[place] == column] or outermost or alike
        return found[0] if len(found) == 1 else None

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
    if is_utf8 and clean(text) != clean(content.decode()):  # one --encoding serves all of a command's files
        raise UserError(f"{path} is UTF-8, which --encoding would garble: save all your files as UTF-8, and drop it")
    if "\0" in text:
        raise UserError(f"{path} holds NUL bytes; if it is text, pass --encoding utf-16-le, or --encoding utf-32")
    return re.sub(r"\r\r?\n|\r", "\n", clean(text))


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
    start = [] if given.delimiter else re.findall(r"(?m)^[ \t]*(\S.*)", text[:MAX_LINE])[:3]
    if start and start[0].startswith("```") and text.rstrip().endswith("\n```") and text.count("```") == 2:
        raise UserError(f"{path} is wrapped in a code fence: delete the two lines of ```, or pass --delimiter none")
    if start and (_JSON_ARRAY.match(text) or suffix(path) == ".jsonl" or any(map(_JSON_LINE.match, start))):
        items = _json_items(path, text, given.table)
        return Table(path, "JSON", *json_tables.table(path, items, columns), items[-1][0])
    lines = lines_of(path, text)
    if any(map(_SCAN_LINE.match, start)):
        return Table(path, "SCAN's format", None, list(_scan_rows(path, lines)), len(lines))

    delimiter = given.delimiter or _find_delimiter(path, text, {*names, *_names_in(columns)})
    quoted = given.quotes == "csv" if given.quotes else _quotes_wrap_cells(path, text, delimiter)
    rows = list(_split(path, text, DELIMITERS[delimiter], quoted))
    header = None
    left_out = set()
    at = _find_header(path, rows[:200], names, columns) if rows else None
    if rows[1:] and are_names(rows[0][1]) and all(_has_row_name(cells, rows[0][1]) for _, cells in rows[1:]):
        rows[0][1].insert(0, "")
        at = 0
    if at is not None:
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
            advice = f"quote any cell that holds a {delimiter}, or for whole lines pass --delimiter none"
            raise UserError(f"{path}:{number}: {len(cells)} cells where the table has {width} columns; {advice}")
    rows = [(number, cells[:width] + [""] * (width - len(cells))) for number, cells in rows]
    kind = "one column" if delimiter == "none" else f"{delimiter}-separated"
    is_doubtful = header and all(header) and not _names_in(columns) and _header_odds(header, rows[:200]) < 0.9
    return Table(path, kind, header, rows, len(lines), sorted(left_out), bool(is_doubtful))


def _has_row_name(cells: list[str], header: list[str]) -> bool:
    """R's write.table puts a number before each row, and nothing above it."""
    return len(cells) == len(header) + 1 and cells[0].isdecimal()


def _names_in(columns: Collection[str]) -> set[str]:
    return {plain(column) for column in columns if column == "0" or (column and not column.isdecimal())}


def _wrapped(delimiters: str) -> re.Pattern[str]:
    """A whole cell in CSV's quotes, with any spaces around it. Its group is what is inside."""
    return re.compile(rf'(?<![^\n{delimiters}]) *+"((?:[^"]++|"")*+)" *+(?![^\n{delimiters}])')


def _find_delimiter(path: Path, text: str, names: Collection[str]) -> str:
    """The header's; or else a tab; or else one that cuts the lines alike, and not in the midst of a sentence or LF."""
    if _R_TABLE.match(text):
        return "space"
    unquoted = _wrapped("\t,;").sub(lambda cell: re.sub(r"[\n\t,;()]", "", cell[1]), text[: 10 * MAX_LINE])
    lines = [line.strip(" ") for line in unquoted.split("\n") if line.strip("\t,; ")][:200]
    is_csv = suffix(path) == ".csv"
    if is_csv and lines and all(line.endswith(",") for line in lines):
        return "comma"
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
        raise UserError(f"{path}: its cells can be cut in two ways; pass --delimiter {' or --delimiter '.join(fits)}")
    return fits[0] if fits else "none"


def _quotes_wrap_cells(path: Path, text: str, delimiter: str) -> bool:
    """They do in CSV. Between tabs they do if they stand as a program puts them: on all text, or only where needed."""
    if delimiter in ("comma", "semicolon", "space"):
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
    if quoted and delimiter == " ":  # R puts a backslash before a quote within a cell
        text = text.replace('\\"', '""')
    elif quoted:  # strict CSV allows no spaces after a closing quote, but padded files have them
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
    at = next((i for i, (_, cells) in enumerate(rows[:20]) if any(cells[1:])), 0)
    row, below = rows[at][1], rows[at + 1 :]
    if not any(row[1:]):  # one column
        name = plain(row[0])
        is_usual = name in names or _is_numbered(row, below) or (not any(columns) and set(name.split()) <= _HEADINGS)
        return 0 if name in wanted or (is_usual and suffix(path) in (".csv", ".tsv")) else None
    if _is_numbered(row, below):
        return at
    named = {str(number) for number, cell in enumerate(row, 1) if plain(cell) in {*names, *wanted}}
    if any(columns) and not wanted:  # numbers alone
        return at if len(named) > 1 or named >= set(filter(None, columns)) else None
    for number, cells in rows[at + 1 : 20]:
        if len(named) < 2 and sum(plain(cell) in {*names, *wanted} for cell in cells) > 1:
            advice = "delete them; or if every row is data, number the columns, as in --columns sentence=1"
            raise UserError(f"{path}:{number}: this looks like a header, but there are rows above it; {advice}")
    return at if named or _header_odds(row, below) > 0.5 else None


def _is_numbered(row: list[str], below: list[Line]) -> bool:
    """As pandas heads columns that have no name."""
    filled = [cell for cell in row if cell]
    return filled == [str(i) for i in range(len(filled))] and not all(ID.search(cells[-1]) for _, cells in below)


def _header_odds(row: list[str], below: list[Line]) -> float:
    """From 0 to 1, how surely a row holds mere names: usual ones, or words that do not recur, above longer rows."""
    words = " ".join(row).split()
    usual = _HEADINGS.union(*NAMES.values())
    unusual = [word for word in plain(" ".join(row)).split() if word not in usual]
    names = list(filter(None, row))
    if not are_names(row) or len(set(names)) < len(names) or len(unusual) > 2 * len(row):
        return _is_numbered(row, below)
    heads_numbers = below and all(cells[0].isdecimal() for _, cells in below)
    if heads_numbers or not unusual or any(plain(cell) in usual for cell in row):
        return 1
    recurring = set(words) & {word for _, cells in below for word in " ".join(cells).split()}
    unlike = sum(not are_names(cells) or len(" ".join(cells).split()) > len(words) for _, cells in below)
    if recurring == set(words) or not unlike:
        return 0
    return min(unlike / len(below), 0.6 if recurring or len(below) < 3 else 1)


def are_names(cells: list[str]) -> bool:
    return all(_NAME.fullmatch(cell) for cell in cells if cell)


def _json_items(path: Path, text: str, key: str | None) -> list[tuple[int, Any]]:
    """Each row's JSON value, with its number. The file is one document, or has a value on each line."""
    number = 1
    items = []
    try:
        document, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
        if not text[end:].strip() and (suffix(path) != ".jsonl" or _JSON_ARRAY.match(text)):
            rows = json_tables.rows_in(path, document, key)
            text = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
        for number, line in enumerate(lines_of(path, text), 1):
            items += [(number, json.loads(line))] if line.strip() else []
    except (ValueError, RecursionError) as error:
        number += getattr(error, "lineno", 1) - 1
        raise UserError(f"{path}:{number}: not valid JSON; for plain lines, pass --delimiter none") from error
    if not items:
        raise UserError(f"{path} has no rows")
    return items


def _scan_rows(path: Path, lines: list[str]) -> Iterator[Line]:
    for number, line in enumerate(lines, 1):
        if found := _SCAN_LINE.match(line):
            yield number, [cell.strip() for cell in found.groups()]
        elif line.strip():
            raise UserError(f"{path}:{number}: not `IN: ... OUT: ...` as above; for whole lines, pass --delimiter none")
