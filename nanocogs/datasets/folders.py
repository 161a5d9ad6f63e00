"""Data sets other than COGS and ReCOGS: a user's folder or file, SLOG, SCAN, and the builtin corpus."""

import random
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from data import SPLITTERS, Dataset, Row, Source
from nanocogs import downloads
from nanocogs.cli import UserError, notice
from nanocogs.datasets import builtin, pairs, reader
from nanocogs.datasets.reader import AUTO
from nanocogs.downloads import CHECKSUMS, SPLITS
from nanocogs.files import Format, Record, read_json, tsv

HELD_OUT = 20, 1000  # without a dev file: hold out 1 sentence of train in 20, and at most 1,000
MADE = "splits.json"  # in a folder that `nanocogs splits` wrote
SAMPLED = "Its sampled training pairs hold the held-out structures, so this measures the grammar's bias, handed on."


class Builtin(Dataset):
    def has(self, split: str) -> bool:
        return split in SPLITS

    def rows(self, split: str, bare: bool = False) -> list[Row]:
        if not self.has(split):
            raise UserError(f"builtin has no {split} split; its splits are {', '.join(SPLITS)}")
        return [Row(*row) for row in builtin.corpus()[split]]

    def content(self, split: str) -> bytes:
        return tsv(self.rows(split)).encode()

    def describe(self, split: str, trained_on: bool) -> Source:
        return super().describe(split, trained_on).but("The builtin corpus is not the benchmark.")


@dataclass(frozen=True)
class Folder(Dataset):
    format: Format = AUTO

    def content(self, split: str) -> bytes:
        return pairs.content_of(self.file(split), self.format)

    def rows(self, split: str, bare: bool = False) -> list[Row]:
        return pairs.read_rows(self.file(split), self.format, bare, quiet=self.name in CHECKSUMS)

    def train_and_dev(self, bare: bool = False) -> tuple[list[Row], list[Row]]:
        if self.has("dev"):
            return super().train_and_dev(bare)
        rows = self.rows("train", bare)
        sentences = sorted({row.sentence for row in rows})
        if len(sentences) < 2:
            raise UserError(f"{self.name} has no dev file, and too few sentences to hold any out")
        held = _hold_out(sentences)
        notice(
            f"{self.name} has no dev file, so {len(held):,} of train's {len(sentences):,} sentences are held out",
            once=True,
        )
        return [row for row in rows if row.sentence not in held], [row for row in rows if row.sentence in held]

    def record(self) -> Record:
        record = super().record()
        if self.format != AUTO:
            record["format"] = {flag: value for flag, value in asdict(self.format).items() if value}
        if not self.has("dev"):
            record["dev_held_out"] = True
        if made := self._made():
            record["made"] = made.get("flags", {})
        return record

    def describe(self, split: str, trained_on: bool) -> Source:
        source = super().describe(split, trained_on)
        flags = self._made().get("flags", {})
        if not self.benchmark and self._could_pass_for_a_benchmark():
            source = source.but(f"{Path(self.name).name} is not the benchmark.")
        if trained_on and flags.get("sample"):
            source = source.but(SAMPLED)
        if split == "gen" and flags.get("fair"):
            source = source.but("Its gen rows were drawn from the rules of --arch grammar.")
        return source

    def _made(self) -> Record:
        path = Path(self.name) / MADE
        return read_json(path) if path.is_absolute() and path.is_file() else {}

    def _could_pass_for_a_benchmark(self) -> bool:
        """True of a sampled set and of an altered copy of a published one; not of a user's own data."""
        source = self._made().get("source", {})
        published_files = {checksum for checksums in CHECKSUMS.values() for checksum in checksums}
        for record in self.record(), source:
            if Path(record.get("name", "")).name in ("builtin", *CHECKSUMS):
                return True
            if published_files & set(record.get("checksums", {}).values()) or record.get("made", {}).get("sample"):
                return True
        return "made" in source  # a split of a split, whose origin is not on record


def find(name: str, given: Format) -> Dataset:
    """A lone file is a training set."""
    if name == "builtin":
        return Builtin(name, {}, None)
    if name in CHECKSUMS:  # their layout is known, so `given` is for another file
        return Folder(name, pairs.split_files(downloads.fetch(name)), name)
    path = Path(name)
    files = {"train": path} if path.is_file() else pairs.split_files(path, given)
    if not files:
        known = ", ".join(["builtin", *CHECKSUMS])
        raise UserError(f"{name} is neither a file, a folder with train.tsv or train.src and .tgt, nor one of {known}")
    ids = downloads.blob_ids(reader.read_bytes(files["test"])) if "test" in files else set()
    benchmark = next((name for name, checksums in CHECKSUMS.items() if ids & set(checksums)), None)
    return Folder(str(path.resolve()), files, benchmark, given)


def refuse_namesake(standard: Dataset) -> None:
    """The user gave a standard set's name, which is also that of a file or folder here. If they differ, ask."""
    name = standard.name
    if Path(name).is_dir() and not pairs.split_files(Path(name)):  # it holds no data
        return
    if not find(f"./{name}", AUTO).checksums().items() <= standard.checksums().items():
        raise UserError(
            f"./{name} differs from the standard {name}; say which: --data ./{name} or --data standard:{name}"
        )


def _hold_out(sentences: list[str]) -> set[str]:
    """Sentences for a dev set: the same for any seed, and if possible none that holds a word's last use."""
    words = SPLITTERS["letters"]  # with other words, a stored run would resume on other rows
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
