"""Data sets other than COGS and ReCOGS: a user's folder or file, SLOG, SCAN, and the builtin corpus."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from data import OLD_GEN, Dataset, Row, has_lfs, well_formed, words
from nanocogs import downloads
from nanocogs.cli import UserError, notice
from nanocogs.datasets import builtin, reader
from nanocogs.datasets.reader import AUTO, ID, NAMES, PARALLEL, SENTENCE, TERM, Columns, Table
from nanocogs.downloads import CHECKSUMS, LOCKED, SPLITS
from nanocogs.files import Format, Record, read_json, tsv

HELD_OUT = 20, 1000  # without a dev file: hold out 1 sentence of train in 20, and at most 1,000
MADE = "splits.json"  # in a folder that `nanocogs splits` wrote
SAMPLED = "Its sampled training pairs hold the held-out structures, so this measures the grammar's bias, handed on."
_NAMES = {role: NAMES[role] for role in ("sentence", "gold", "category")}


class Builtin(Dataset):
    def has(self, split: str) -> bool:
        return split in SPLITS

    def rows(self, split: str, bare: bool = False) -> list[Row]:
        self.file(split) if not self.has(split) else None
        return [Row(*row) for row in builtin.corpus()[split]]

    def content(self, split: str) -> bytes:
        return tsv(self.rows(split)).encode()

    def describe(self, split: str, trained_on: bool) -> Record:
        return super().describe(split, trained_on) | {"caveat": "The builtin corpus is not the benchmark."}


@dataclass(frozen=True)
class Folder(Dataset):
    format: Format = AUTO

    def content(self, split: str) -> bytes:
        return reader.content_of(self.file(split))

    def rows(self, split: str, bare: bool = False) -> list[Row]:
        return read_rows(self.file(split), self.format, bare, quiet=self.name in CHECKSUMS)

    def train_and_dev(self, bare: bool = False) -> tuple[list[Row], list[Row]]:
        if self.has("dev"):
            return super().train_and_dev(bare)
        rows = self.rows("train", bare)
        sentences = sorted({row.sentence for row in rows})
        if len(sentences) < 2:
            raise UserError(f"{self.name} has no dev file, and too few sentences to hold any out")
        held = _hold_out(sentences)
        notice(f"{self.name} has no dev file, so {len(held):,} of train's {len(sentences):,} sentences are held out")
        return [row for row in rows if row.sentence not in held], [row for row in rows if row.sentence in held]

    def record(self, splits: Sequence[str] = SPLITS) -> Record:
        record = super().record(splits)
        if self.format != AUTO:
            record["format"] = {flag: value for flag, value in asdict(self.format).items() if value}
        made = Path(self.name) / MADE
        if made.is_absolute() and made.is_file():
            record["made"] = read_json(made).get("flags", {})
        return record

    def describe(self, split: str, trained_on: bool) -> Record:
        about = super().describe(split, trained_on)
        made = self.record(()).get("made", {})
        if not self.benchmark and _could_pass_for_a_benchmark(self):
            about["caveat"] = f"{Path(self.name).name} is not the benchmark.{about['caveat']}"
        if trained_on and made.get("sample"):
            about["caveat"] += f" {SAMPLED}"
        if split == "gen" and made.get("fair"):
            about["caveat"] += " Its gen rows were drawn from the rules of --arch grammar."
        return about


def find(name: str, given: Format) -> Dataset:
    """A lone file is a training set."""
    if name == "builtin":
        return Builtin(name, {}, None)
    if name in CHECKSUMS:  # their layout is known, so `given` is for another file
        return Folder(name, split_files(downloads.fetch(name)), name)
    path = Path(name)
    files = {"train": path} if path.is_file() else split_files(path)
    if not files:
        known = ", ".join(["builtin", *CHECKSUMS])
        raise UserError(f"{name} is neither a file, a folder with train.tsv or train.src and .tgt, nor one of {known}")
    ids = downloads.blob_ids(reader.read_bytes(files["test"])) if "test" in files else set()
    benchmark = next((name for name, checksums in CHECKSUMS.items() if ids & set(checksums)), None)
    return Folder(str(path.resolve()), files, benchmark, given)


def split_files(folder: Path) -> dict[str, Path]:
    """The file of each split that a folder has; of parallel files, the sources. The last one found wins."""
    files = {"gen": folder / LOCKED} if (folder / LOCKED).is_file() else {}
    for split in SPLITS:
        stems = ("val", "valid", "dev") if split == "dev" else (split,)
        names = [name for stem in stems for side in PARALLEL for name in (f"{stem}.{side}", f"{side}-{stem}.txt")]
        names += [f"tasks_{split}_*.txt", *(f"{split}.{end}" for end in ("txt", "json", "jsonl", "csv", "tsv"))]
        for name in names:
            for found in sorted(folder.glob(f"{name}.gz")), sorted(folder.glob(name)):
                if len(found) > 1:
                    raise UserError(f"{found[0]} and {found[1].name} could each be {split}: keep one in the folder")
                if found and found[0].is_file():
                    files[split] = found[0]
    return files


def _could_pass_for_a_benchmark(dataset: Dataset) -> bool:
    """True of the builtin corpus, a sampled set and an altered copy of a published one; not of a user's own data."""
    records = [dataset.record()]
    made = Path(dataset.name) / MADE
    if made.is_file():
        records.append(read_json(made).get("source", {}))
    published_files = {checksum for checksums in CHECKSUMS.values() for checksum in checksums}
    for record in records:
        if Path(record.get("name", "")).name in ("builtin", *CHECKSUMS):
            return True
        if published_files & set(record.get("checksums", {}).values()) or record.get("made", {}).get("sample"):
            return True
    return "made" in records[-1]  # a split of a split, whose origin is not on record


def describe_file(path: Path) -> Record:
    """What a result says of gold that is a file."""
    content = reader.content_of(path) if path.is_file() else b""
    caveat = f"This is {OLD_GEN}." if downloads.OLD_COGS_GEN in downloads.blob_ids(content) else ""
    return {"gold": path.name, "split": None, "benchmark": None, "caveat": caveat, "checksum": downloads.blob_id(content)}


def read_rows(path: Path, given: Format = AUTO, bare: bool = False, quiet: bool = False) -> list[Row]:
    """The rows of a table or of parallel files. With `bare`, sentences alone will do."""
    if reader.targets_of(path):
        table, columns = reader.read_parallel(path, given)
    else:
        needed = ["sentence"] if bare else ["sentence", "gold"]
        table, columns = reader.read_roles(path, given, _NAMES, needed, lambda table: _layout(table, bare), quiet=quiet)
    if "gold" not in columns:
        sentences = [cells[columns["sentence"]] for _, cells in table.rows]
        return [Row(sentence, "", "all") for sentence in sentences if sentence]
    rows = []
    for _, cells in table.rows:
        category = cells[columns["category"]] if "category" in columns else "all"
        rows.append(Row(cells[columns["sentence"]], cells[columns["gold"]], category))
    lfs = has_lfs(rows)
    for (number, _), row in zip(table.rows, rows, strict=True):
        if fault := _fault(row, lfs):
            raise UserError(f"{path}:{number}: {fault}")
    return rows


def _layout(table: Table, bare: bool) -> Columns:
    """The columns by their names; or else as sentence, output and category, if no name or cell speaks against it."""
    named = reader.by_name(table, _NAMES, ["sentence"])
    if "sentence" in named and ("gold" in named or bare):
        return named
    in_order = dict(zip(_NAMES, range(table.width), strict=False))
    if table.width in (2, 3) and all(table.column(_NAMES[role]) == place for role, place in in_order.items()):
        return in_order  # the header says so, though the inputs are numbers
    header_agrees = table.header is None or (named and named.items() <= in_order.items())
    if table.width in (2, 3) and header_agrees and _cells_fit(table, bare):
        return in_order
    return named


def _cells_fit(table: Table, bare: bool) -> bool:
    """Whether the columns can be sentence, output and category."""
    has_terms = table.holds(1, TERM)
    numbered = table.holds(0, ID, share=0.9)
    swapped = table.holds(0, TERM) and not has_terms and table.holds(1, re.compile(r"[^\W\d]{2} [^\W\d]"))
    text_as_category = table.width == 3 and (table.holds(2, TERM) or table.holds(2, SENTENCE))
    # Where sentences alone will do, the second column may be the sentence, or the rest of it after a comma.
    cut_at_commas = table.kind.startswith(("comma", "semicolon")) and table.header is None
    sentence_second = table.holds(1, SENTENCE) and not table.holds(0, SENTENCE)
    in_doubt = bare and not has_terms and (cut_at_commas or sentence_second)
    return not (numbered or swapped or text_as_category or in_doubt)


def _fault(row: Row, lfs: bool) -> str:
    """What is wrong with a row, if anything."""
    if not all(row):
        missing = ("sentence", "logical form", "category")[row.index("")]
        return f"no {missing}; a row is a sentence, a logical form and a category"
    if lfs and (not well_formed(row.lf) or ("(" not in row.lf and len(row.sentence.split()) > 1)):
        return f"{row.lf[:60]!r} is not a logical form, as the other rows have"
    if row.category.endswith(".") and len(row.sentence.split()) == 1 < len(row.category.split()):
        return "the sentence is in the category's place; put it first, or see --columns"
    return ""


def _hold_out(sentences: list[str]) -> set[str]:
    """Sentences for a dev set: the same for any seed, and if possible none that holds a word's last use."""
    random.Random(0).shuffle(sentences)
    one_in, at_most = HELD_OUT
    wanted = min(max(1, len(sentences) // one_in), at_most)
    uses = Counter(word for sentence in sentences for word in set(words(sentence)))
    held: set[str] = set()
    for sentence in sentences:
        if len(held) < wanted and all(uses[word] > 1 for word in words(sentence)):
            held.add(sentence)
            uses.subtract(set(words(sentence)))
    return held or set(sentences[:wanted])
