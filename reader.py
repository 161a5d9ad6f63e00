"""The one reader of users' tables (data sets, predictions, probes), however they were saved; and their writer.

It guesses only where one reading fits. Otherwise it stops, and names the line and the flag that settles it.
"""

import argparse
import csv
import gzip
import io
import json
import re
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import charset_normalizer

import benchmarks
from cli import UserError, notice

MAX_BYTES = 2**30  # after unpacking; ReCOGS's train.tsv has 30 MB
MAX_LINE = 100_000  # characters; ReCOGS's longest line has about 1,300
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]  # any other needs --encoding
DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "none": "\0"}
NAMES = {  # what people call each column
    "sentence": ("sentence", "input", "input sentence", "source", "src", "text"),
    "gold": ("gold", "gold lf", "lf", "logical form", "output", "target", "tgt", "reference", "label"),
    "prediction": ("prediction", "pred", "predicted", "predicted lf", "logical form predicted", "hypothesis"),
    "category": ("category", "type", "gen type", "generalization type", "distribution"),
}
SCAN_LINE = re.compile(r"\s*IN:(.*?)\sOUT:(.*)")
Line = tuple[int, list[str]]  # line number, cells
Store = Callable[[Iterable[Any]], Sequence[Any]]  # what holds the lines and the rows: list, or OnDisk


@dataclass(frozen=True)
class Format:
    """What the user has said about a file. None is for the reader to find out."""

    encoding: str | None = None
    delimiter: str | None = None
    quotes: str | None = None

    @staticmethod
    def add_flags(flags: argparse.ArgumentParser) -> None:
        group = flags.add_argument_group("for a file that can be read in two ways")
        group.add_argument("--encoding", help="such as utf-8 or cp1251")
        group.add_argument("--delimiter", choices=DELIMITERS, help="what separates cells")
        group.add_argument("--columns", metavar="A,B,...", help="of --predictions: the role of each column")
        group.add_argument("--quotes", choices=("csv", "literal"), help='whether " wraps a cell or is plain text')

    @staticmethod
    def of(args: Any) -> "Format":
        return Format(args.encoding, args.delimiter, args.quotes)


AUTO = Format()


@dataclass(frozen=True)
class Table:
    path: Path
    kind: str  # such as "tab-separated"
    header: list[str] | None
    rows: Sequence[Line]  # no blank ones; all of one width
    lines: int  # in the file, blank ones too

    def column(self, names: Collection[str]) -> int | None:
        """The place of the column that goes by one of `names`; the first name wins over the others."""
        header = [plain(cell) for cell in self.header or []]
        first = next(iter(names))
        found = [i for i, name in enumerate(header) if name == first or (name in names and first not in header)]
        if len(found) > 1:
            both = " and ".join(repr(header[i]) for i in found)
            raise UserError(f"{self.path}: {both} could each be the {first} column; name just one of them {first!r}")
        return found[0] if found else None


def plain(name: str) -> str:
    return " ".join(name.replace("_", " ").replace("-", " ").lower().split()).removesuffix("s")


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
                if line >= 2**20:  # do not unpack the rest of it
                    raise UserError(f"{path} has a line longer than the limit of {MAX_LINE:,} characters")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is a damaged gzip file: {error}") from error
    return b"".join(chunks)


def unlock(path: Path) -> bytes:
    """SLOG's gen set, which is unpacked in memory alone."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(benchmarks.LOCKED_MEMBER, pwd=benchmarks.PASSWORD) as file:
            return file.read(MAX_BYTES)
    except (KeyError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is not SLOG's locked gen set: {error}") from error


def read_text(path: Path, encoding: str | None) -> str:
    raw = unlock(path) if path.name == benchmarks.LOCKED else read_bytes(path)
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path} is a spreadsheet or an archive: save it as TSV or CSV")
    if not encoding:  # LFs have so much punctuation that the default threshold would take them for noise
        found = charset_normalizer.from_bytes(raw, threshold=1, cp_isolation=ENCODINGS).best()
        if (encoding := found.encoding if found else "utf-8") == "cp1252":
            notice(f"{path} is not UTF-8, so it is read as Windows-1252; --encoding names another")
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}:{line}: not {encoding} text; name its encoding with --encoding") from error
    except LookupError as error:
        raise UserError(f"--encoding: there is no text encoding called {encoding!r}") from error
    if "\0" in text:
        raise UserError(f"{path} is not text: it holds NUL bytes; if it is, name its encoding with --encoding")
    text = unicodedata.normalize("NFC", text)  # an accent that is saved apart from its letter would split the word
    return text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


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
    """A header is an early row that names a known column, and no LF comes before it."""
    for i, (_, cells) in enumerate(rows[:20]):
        if any(re.search(r"\(\s*(x\s*_\s*)?\d+\s*,", cell) for cell in cells):
            break
        titles_above = all(sum(map(bool, above)) < max(2, sum(map(bool, cells))) for _, above in rows[:i])
        known = sum(plain(cell) in names for cell in cells if cell)
        likely = known and titles_above and not any("(" in cell for cell in cells)
        if known > 1 or (likely and (sum(map(bool, cells)) > 1 or find_header(rows[i + 1 : 20], names) is None)):
            return i
    return None


def is_row(line: str, cells: list[str]) -> bool:
    """Whether these are a row's cells, and not the pieces of one LF: the first is in quotes, or has none of the LF."""
    return len(cells) > 1 and "(" in line and ("(" not in cells[0] or line.lstrip().startswith(f'"{cells[0]}"'))


def find_delimiter(path: Path, lines: Sequence[str], names: Collection[str]) -> str:
    """LFs are full of commas and semicolons, so counting those would mislead."""
    head = list(islice((line for line in lines if line.strip()), 200))
    fits = []
    for name in "tab", "comma", "semicolon":
        loose = csv.reader(head, delimiter=DELIMITERS[name], skipinitialspace=True)
        try:
            rows = [(0, [cell.strip() for cell in row]) for row in loose]
        except csv.Error:
            continue
        header = find_header(rows, names)
        if header is not None and len(rows[header][1]) > 1:
            return name
        if name == "tab" and 2 * sum("\t" in line.strip() for line in head) >= len(head):
            return name
        if 2 * sum(map(is_row, head, (cells for _, cells in rows))) > len(rows):
            fits.append(name)
        elif ".csv" in path.suffixes and "(" not in "".join(head) and {len(cells) for _, cells in rows} in ({2}, {3}):
            fits.append(name)  # pairs of plain strings
    if len(fits) > 1:
        raise UserError(f"{path}: its cells could be separated by {' or by '.join(fits)}; say which with --delimiter")
    return fits[0] if fits else "none"


def flat(item: dict[str, Any]) -> dict[str, str]:
    """The text of each field. An object within gives its own fields, as in Hugging Face's files for translation."""
    inner = {key: text for value in item.values() if isinstance(value, dict) for key, text in flat(value).items()}
    own = {key: value for key, value in item.items() if not isinstance(value, dict)}
    return inner | {key: "" if value is None else str(value).strip() for key, value in own.items()}


def read_json_rows(path: Path, lines: Sequence[str], store: Store = list) -> Table:
    def fields(number: int, line: str) -> dict[str, str]:
        try:
            return flat(json.loads(line))
        except (ValueError, AttributeError, RecursionError) as error:
            raise UserError(f"{path}:{number}: not a JSON object, as each line of JSON Lines must be") from error

    objects = store((number, fields(number, line)) for number, line in enumerate(lines, 1) if line.strip())
    header = list({key: None for _, item in objects for key in item})
    rows = store((number, [item.get(key, "") for key in header]) for number, item in objects)
    return Table(path, "JSON Lines", header, rows, len(lines))


def read_scan_rows(path: Path, lines: Sequence[str], store: Store = list) -> Table:
    def cells(number: int, line: str) -> list[str]:
        if not (found := SCAN_LINE.match(line)):
            raise UserError(f"{path}:{number}: not `IN: ... OUT: ...`, as each line in SCAN's format must be")
        return [cell.strip() for cell in found.groups()]

    rows = store((number, cells(number, line)) for number, line in enumerate(lines, 1) if line.strip())
    return Table(path, "SCAN's format", None, rows, len(lines))


def read_table(
    path: Path, given: Format = AUTO, names: Collection[str] = sum(NAMES.values(), ()), store: Store = list
) -> Table:
    """`names` are the column names by which a header is known."""
    lines = store(line[0] for line in re.finditer("(?m)^.*", read_text(path, given.encoding).removesuffix("\n")))
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise UserError(f"{path}:{number}: the line is longer than the limit of {MAX_LINE:,} characters")
    start_lines = list(islice((line for line in lines if line.strip()), 3))
    if not given.delimiter and any(re.match(r'\s*\{\s*".*\}\s*$', line) for line in start_lines):
        return read_json_rows(path, lines, store)
    if not given.delimiter and any(map(SCAN_LINE.match, start_lines)):
        return read_scan_rows(path, lines, store)
    if not given.delimiter and re.match(r'\s*(\[\s*(\{|"|$)|\{\s*("|$))', "".join(start_lines[:1])):
        raise UserError(f"{path} looks like JSON: save it as JSON Lines, one object a line, or name its --delimiter")
    name = given.delimiter or find_delimiter(path, lines, names)
    delimiter = DELIMITERS[name]
    speech = name == "none" and any(re.match(r'\s*"[^"]*"[^"]*\w', line) for line in lines)  # "Go," she said.
    rows = store(split(path, lines, delimiter, quoted=given.quotes == "csv" or not (given.quotes or speech)))
    header, start = None, find_header(rows, names)
    if start is not None:
        header = rows[start][1]
        rows = store(
            row for row in islice(rows, start + 1, None) if row[1] != header
        )  # joined files repeat their header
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
    return Table(path, "one column" if name == "none" else f"{name}-separated", header, rows, len(lines))


def tsv(rows: Iterable[Sequence[object]]) -> str:
    out = io.StringIO()
    unified = ([re.sub(r"\r\n?", "\n", str(cell)) for cell in row] for row in rows)  # csv would not quote a lone CR
    csv.writer(out, delimiter="\t", lineterminator="\n").writerows(unified)
    return out.getvalue()
