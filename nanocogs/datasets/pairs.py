"""A user's pairs of sentence and gold: which file of a folder holds each split, and the rows of one file."""

import re
import shlex
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path

from data import OLD_GEN, Row, Source, has_lfs, share_of_lfs, squeeze, well_formed
from nanocogs import downloads
from nanocogs.cli import UserError, counted, notice
from nanocogs.datasets import reader, roles
from nanocogs.datasets.columns import FULL_SENTENCE, Columns, Job, is_formal
from nanocogs.datasets.reader import AUTO, Table
from nanocogs.downloads import LOCKED, SPLITS
from nanocogs.files import Format

PARALLEL = "input,output in,out source,target src,tgt src,trg input,target inputs,targets encode,decode".split()
_TABLES = "tsv", "csv", "jsonl", "json"
_ROLES = "sentence", "gold", "category"
_UNCUT = "parallel files", "SCAN's format"  # kinds of table whose columns are in no doubt
PAIRS = Job(_ROLES, ["sentence", "gold"])
GOLD = Job(_ROLES, ["gold"])


def split_files(folder: Path, given: Format = AUTO) -> dict[str, Path]:
    """The file of each split that a folder has; of parallel files, the sources. The first one found wins."""
    present = sorted(path for path in folder.glob("*") if path.is_file())
    files = {}
    unread: list[Path] = []
    for split in SPLITS:
        stems = ("dev", "valid", "val", "validation") if split == "dev" else (split,)
        patterns = []
        for stem in stems:
            patterns += [f"{stem}.{end}" for end in (*_TABLES, "txt")] + [f"tasks_{stem}_*.txt"]
            sides = dict.fromkeys(pair.split(",")[0] for pair in PARALLEL)
            patterns += [name for side in sides for name in (f"{side}-{stem}.txt", f"{stem}.{side}")]
        patterns = [name + end for name in patterns for end in ("", ".gz")] + ([LOCKED] if split == "gen" else [])
        matches = [found for name in patterns if (found := [path for path in present if fnmatch(path.name, name)])]
        others = [path for path in present if set(stems) & set(re.split("[._-]", path.name))]
        sources = [path for path in others if _targets_of(path, given)]
        if sources and (given.parallel or not matches):
            matches = [sources]
        unread = unread if unread[1:] else [path for path in others if reader.suffix(path)[1:] not in _TABLES]
        if not matches:
            continue
        files[split], *rivals = matches[0]
        if rivals:
            raise UserError(f"{files[split]} and {rivals[0].name} could each be {split}: keep one in the folder")
        if matches[1:]:
            notice(f"{split} is {files[split]}; {matches[1][0].name} is not read", once=True)
    if unread[1:] and not files:
        flags = _parallel_flag(unread[0], unread[1]), _parallel_flag(unread[1], unread[0])
        raise UserError(f"{folder} may hold parallel files: name the sentences' first, as in {' or '.join(flags)}")
    return files


def describe_file(path: Path, given: Format = AUTO) -> Source:
    content = content_of(path, given) if path.is_file() else b""
    source = Source(path.name, checksum=downloads.blob_id(content))
    return source.but(f"This is {OLD_GEN}.") if downloads.OLD_COGS_GEN in downloads.blob_ids(content) else source


def read_rows(path: Path, given: Format = AUTO, bare: bool = False, quiet: bool = False) -> list[Row]:
    """With `bare`, sentences alone will do."""
    table, columns = read_pairs(path, given, ["sentence"] if bare else ["sentence", "gold"], quiet)
    if bare:
        _refuse_fragments(table, given, columns)
    else:
        refuse_conflicts(table, given, columns)
    if "gold" in columns:
        return rows_of(table, columns)
    return [Row(cells[columns["sentence"]], "", "all") for _, cells in table.rows if cells[columns["sentence"]]]


def read_pairs(path: Path, given: Format, needed: list[str], quiet: bool = False) -> tuple[Table, Columns]:
    """A table or parallel files, and the place of each role."""
    if targets := _targets_of(path, given):
        return _parallel(path, targets, given), {"sentence": 0, "gold": 1}
    is_source = any(path.suffix == f".{pair.split(',')[0]}" for pair in PARALLEL)
    needs_targets = "gold" in needed and (is_source or "sentence" in needed) and not given.roles
    if needs_targets and path.is_file() and reader.suffix(path)[1:] not in _TABLES:
        others = sorted(other for other in path.parent.iterdir() if other.stem == path.stem and other != path)
        if others and reader.read_table(path, given).width == 1:
            flags = " or ".join(_parallel_flag(path, other) for other in others[:5])
            raise UserError(f"{path} may hold only the sentences: name the file of outputs too, as in {flags}")
    return roles.read(path, given, Job(_ROLES, needed), quiet)


def gist(output: str) -> str:
    """Equal for LFs that differ only in their variables and order, as ReCOGS's copies of one do."""
    return " ".join(sorted(re.findall(r"[^\W\d]+", output)))


def refuse_conflicts(table: Table, given: Format, columns: Columns) -> None:
    """Where most sentences have several outputs, their column is the wrong one, or is only part of the input."""
    if table.kind in _UNCUT or "sentence" in (given.roles or "").lower():
        return
    outputs = defaultdict(list)
    for _, cells in table.rows:
        outputs[cells[columns["sentence"]]].append(cells[columns["gold"]])
    outputs.pop("", None)  # `rows_of` names their lines
    groups = list(outputs.values())[:: len(outputs) // 1000 + 1]
    if has_lfs([Row("", group[0], "") for group in groups]):
        groups = [list(map(gist, group)) for group in groups]
    if 2 * sum(len(group) for group in groups if len(set(map(squeeze, group))) > 1) > sum(map(len, groups)):
        raise roles.question(table, given, PAIRS, columns, "most sentences have several outputs")


def _refuse_fragments(table: Table, given: Format, columns: Columns) -> None:
    """Where sentences alone will do, what was taken for their gold may be the sentence, or the rest of it."""
    if "gold" not in columns or table.header or given.roles or table.kind in _UNCUT:
        return
    ends_it = table.holds(columns["gold"], FULL_SENTENCE) and not table.holds(columns["sentence"], FULL_SENTENCE)
    if not is_formal(table, columns["gold"]) and (ends_it or table.kind.startswith(("comma", "semicolon"))):
        flags = [roles.flag(table, given, {"sentence": columns[role]}) for role in ("sentence", "gold")]
        raise table.refusal("its sentences may be cut in two", f"Pass {' or '.join(flags)} or --delimiter none")


def rows_of(table: Table, columns: Columns) -> list[Row]:
    """No cell may be empty; and among LFs, none may be ill-formed."""
    rows = []
    for number, cells in table.rows:
        item = {role: cells[columns[role]] for role in _ROLES if role in columns}
        for role in item:
            if not item[role]:
                raise UserError(f"{table.path}:{number}: the row has no {role}")
        rows.append(Row(item.get("sentence", ""), item["gold"], item.get("category", "all")))
    if share_of_lfs(rows) >= 0.9:
        for (number, _), row in zip(table.rows, rows, strict=True):
            if not well_formed(row.lf) or ("(" not in row.lf and " " in row.sentence):
                raise UserError(f"{table.path}:{number}: {row.lf[:60]!r} is not a logical form, as the other rows have")
    return rows


def _targets_of(path: Path, given: Format) -> Path | None:
    """For parallel files such as train.src or src-train.txt, the file of targets."""
    if given.parallel:
        source, _, target = (Path(name.strip()).name for name in given.parallel.partition(","))
        found = re.fullmatch(rf"(.*[._-])?{re.escape(source)}([._-].*)?", path.name)
        if not target or source == target:
            raise UserError("--parallel takes two names with a comma between them, as in --parallel en,de")
        return path.with_name(f"{found[1] or ''}{target}{found[2] or ''}") if found else None
    for source, target in (pair.split(",") for pair in PARALLEL):
        name = re.sub(rf"^{source}(?=-|\.txt)|(?<=[._]){source}(?=(\.txt)?(\.gz)?$)", target, path.name)
        if name != path.name and path.with_name(name).is_file():
            return path.with_name(name)
    return None


def _parallel_flag(source: Path, target: Path) -> str:
    """With only the parts of their names that differ, so that it fits each split."""
    a, b = (re.split("[._-]", path.name) for path in (source, target))
    differing = [",".join(parts) for parts in zip(a, b, strict=False) if parts[0] != parts[1]]
    pair = differing[0] if len(differing) == 1 and len(a) == len(b) else f"{source.name},{target.name}"
    return f"--parallel {shlex.quote(pair)}"


def content_of(path: Path, given: Format = AUTO) -> bytes:
    """What a check sum must cover: a file, and any parallel file of targets."""
    return b"".join(reader.read_bytes(file) for file in (path, _targets_of(path, given)) if file)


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
