"""A user's pairs of sentence and gold: which file of a folder holds each split, and the rows of one file."""

import re
from fnmatch import fnmatch
from pathlib import Path

from data import OLD_GEN, Row, Source, share_of_lfs, well_formed
from nanocogs import downloads
from nanocogs.cli import UserError, counted, notice
from nanocogs.datasets import reader
from nanocogs.datasets.reader import AUTO, ID, NAMES, Columns, Table
from nanocogs.downloads import LOCKED, SPLITS
from nanocogs.files import Format

PARALLEL = {"input": "output", "in": "out", "source": "target", "src": "tgt"}  # train.src goes with train.tgt
_NAMES = {role: NAMES[role] for role in ("sentence", "gold", "category")}
_TERM = re.compile(r"\w\(|\( |\([^(]*\(")  # a cell with an LF or another bracketed term, but not "time (ms)"
_SENTENCE = re.compile(r"\s\S*[.?!]$")
_PHRASE = re.compile(r"[^\W\d]{2} [^\W\d]")


def split_files(folder: Path) -> dict[str, Path]:
    """The file of each split that a folder has; of parallel files, the sources. The first one found wins."""
    present = sorted(path for path in folder.glob("*") if path.is_file())
    files = {}
    for split in SPLITS:
        patterns = []
        for stem in ("dev", "valid", "val", "validation") if split == "dev" else (split,):
            patterns += [f"{stem}.{end}" for end in ("tsv", "csv", "jsonl", "json", "txt")] + [f"tasks_{stem}_*.txt"]
            patterns += [name for side in PARALLEL for name in (f"{side}-{stem}.txt", f"{stem}.{side}")]
        patterns = [name + end for name in patterns for end in ("", ".gz")] + ([LOCKED] if split == "gen" else [])
        matches = [found for name in patterns if (found := [path for path in present if fnmatch(path.name, name)])]
        if not matches:
            continue
        files[split], *rivals = matches[0]
        if rivals:
            raise UserError(f"{files[split]} and {rivals[0].name} could each be {split}: keep one in the folder")
        if matches[1:]:
            notice(f"{split} is {files[split]}; {matches[1][0].name} is not read", once=True)
    return files


def describe_file(path: Path) -> Source:
    content = content_of(path) if path.is_file() else b""
    source = Source(path.name, checksum=downloads.blob_id(content))
    return source.but(f"This is {OLD_GEN}.") if downloads.OLD_COGS_GEN in downloads.blob_ids(content) else source


def read_rows(path: Path, given: Format = AUTO, bare: bool = False, quiet: bool = False) -> list[Row]:
    """With `bare`, sentences alone will do."""
    table, columns = read_pairs(path, given, ["sentence"] if bare else ["sentence", "gold"], quiet)
    if "gold" in columns:
        return rows_of(table, columns)
    return [Row(cells[columns["sentence"]], "", "all") for _, cells in table.rows if cells[columns["sentence"]]]


def read_pairs(path: Path, given: Format, needed: list[str], quiet: bool = False) -> tuple[Table, Columns]:
    """A table or parallel files, and the place of each role."""
    if targets := _targets_of(path):
        return _parallel(path, targets, given), {"sentence": 0, "gold": 1}
    return reader.read_roles(path, given, _NAMES, needed, lambda table: _layout(table, needed), quiet=quiet)


def rows_of(table: Table, columns: Columns) -> list[Row]:
    """No cell may be empty; and among LFs, none may be ill-formed."""
    rows = []
    for number, cells in table.rows:
        item = {role: cells[columns[role]] for role in _NAMES if role in columns}
        for role in item:
            if not item[role]:
                raise UserError(f"{table.path}:{number}: the row has no {role}")
        rows.append(Row(item.get("sentence", ""), item["gold"], item.get("category", "all")))
    if share_of_lfs(rows) >= 0.9:
        for (number, _), row in zip(table.rows, rows, strict=True):
            if not well_formed(row.lf) or ("(" not in row.lf and " " in row.sentence):
                raise UserError(f"{table.path}:{number}: {row.lf[:60]!r} is not a logical form, as the other rows have")
    return rows


def _layout(table: Table, needed: list[str]) -> Columns:
    """The columns by their names; or else sentence, output and category, if no name or cell speaks against it."""
    in_order = dict(zip(_NAMES, range(table.width), strict=False))
    named = {}
    if table.header:
        named = reader.by_name(table, _NAMES, needed)
        if "gold" in named and "sentence" not in named and (place := table.column(_NAMES["sentence"])) is not None:
            named["sentence"] = place  # the header says so, though the inputs are numbers
        agrees = named and named.items() <= in_order.items() and reader.are_names(table.header)  # as input,program
        if named.keys() >= set(needed) or not agrees:
            return named
    if table.width == 1:
        return {needed[0]: 0}
    words_second = table.holds(1, _PHRASE) and not table.holds(1, _TERM)
    doubts = [
        table.width > 3 or table.holds(0, ID, share=0.9),  # ids first
        words_second and table.holds(0, _TERM),  # outputs first
        table.width == 3 and (table.holds(2, _TERM) or table.holds(2, _SENTENCE)),  # outputs last
        table.width == 3 and words_second and table.holds(2, _PHRASE) and not table.holds(0, _PHRASE),  # labels first
    ]
    if needed == ["sentence"] and not table.holds(1, _TERM):  # the second column may be the sentence, or the rest of it
        doubts.append(table.kind.startswith(("comma", "semicolon")))
        doubts.append(table.holds(1, _SENTENCE) and not table.holds(0, _SENTENCE))
    return named if any(doubts) else in_order


def _targets_of(path: Path) -> Path | None:
    """For parallel files such as train.src or src-train.txt, the file of targets."""
    for source, target in PARALLEL.items():
        name = re.sub(rf"^{source}(?=-)|(?<=\.){source}(?=(\.gz)?$)", target, path.name)
        if name != path.name and path.with_name(name).is_file():
            return path.with_name(name)
    return None


def content_of(path: Path) -> bytes:
    """What a check sum must cover: a file, and any parallel file of targets."""
    return b"".join(reader.read_bytes(file) for file in (path, _targets_of(path)) if file)


def _parallel(path: Path, other: Path, given: Format) -> Table:
    """Line n of the sources goes with line n of the targets."""
    sources, targets = (
        reader.lines_of(file, reader.read_text(file, given.encoding).rstrip()) for file in (path, other)
    )
    if len(sources) != len(targets):
        raise UserError(f"{path} has {len(sources):,} lines, but {other.name} has {len(targets):,}")
    pairs = ([source.strip(), target.strip()] for source, target in zip(sources, targets, strict=True))
    rows = [(number, pair) for number, pair in enumerate(pairs, 1) if any(pair)]
    if not rows:
        raise UserError(f"{path} has no rows")
    notice(f"{path}: {counted(len(rows), 'row')}, with gold on the same line of {other.name}", once=True)
    return Table(path, "parallel files", None, rows, len(sources))
