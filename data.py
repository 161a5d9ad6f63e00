"""Find, download and read a data set; make batches. Nothing here needs torch."""

import hashlib
import http.client
import os
import random
import re
import time
import urllib.error
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import benchmarks
import grammar
from benchmarks import CHECKSUMS
from cli import UserError, atomic, notice, read_json
from logical_form import has_variables, squeeze, well_formed
from reader import AUTO, MAX_BYTES, NAMES, Format, read_bytes, read_table, tsv

SPLITS = ("train", "dev", "test", "gen")
UPSTREAM = benchmarks.RECOGS
ATTEMPTS, TIMEOUT = 3, 20  # for each download; seconds without an answer
HELD_OUT = 20, 1000  # without a dev file: one sentence of train in so many, and at most so many
# Each form of the words that the lexical categories hold out, and the made-up string that --nonce puts in its place.
NONCE = {
    "hedgehog": "vorpnick", "cockroach": "zindlet", "shark": "thramp", "cobra": "glusk", "hippo": "plovit",
    "Lina": "Quenzo", "Charlie": "Drafnel", "Paula": "Yorvik",
    "crawl": "snerf", "crawled": "snerfed", "bake": "frull", "baked": "frulled", "bless": "trosk",
    "blessed": "trosked", "shatter": "klimmer", "shattered": "klimmered", "ship": "brelt", "shipped": "brelted",
    "squeeze": "dwarp", "squeezed": "dwarped", "teleport": "mofflish", "teleported": "mofflished",
}  # fmt: skip
AMBIGUOUS = "+ambiguous"  # ends the category of a row whose last PP may modify the noun or the verb
MADE = "splits.json"  # in a folder that splits.py wrote
WORD = re.compile(r"\[MASK\]|\w+(?:['’-]\w+)*|\S")
_HELD_OUT = re.compile(rf"\b({'|'.join(NONCE)})\b")


class Row(NamedTuple):
    sentence: str
    lf: str  # or any other output
    category: str

    @property
    def kind(self) -> str:
        return self.category.removesuffix(AMBIGUOUS)


@dataclass(frozen=True)
class Dataset:
    name: str  # a known name, or a folder's absolute path
    files: dict[str, Path]  # by split; empty for builtin
    benchmark: str | None  # the published data set that this is, if any
    format: Format = AUTO

    def has(self, split: str) -> bool:
        return split in self.files or (self.name == "builtin" and split in SPLITS)

    def rows(self, split: str, nonce: bool = False, bare: bool = False) -> list[Row]:
        """With `bare`, a file of sentences alone will do."""
        if not self.has(split):
            raise UserError(f"{self.name} has no {split} file; its splits are {', '.join(filter(self.has, SPLITS))}")
        if self.name == "builtin":
            rows = [Row(*row) for row in grammar.corpus()[split]]
        else:
            rows = read_rows(self.files[split], self.format, bare)
        return with_nonce(rows) if nonce else rows

    def content(self, split: str) -> bytes:
        return tsv(self.rows(split)).encode() if self.name == "builtin" else read_bytes(self.files[split])

    def checksum(self, split: str) -> str:
        return blob_id(self.content(split))

    def record(self, splits: Sequence[str] = SPLITS) -> dict[str, Any]:
        contents = {split: self.content(split) for split in splits if self.has(split)}
        official = [
            split for split in contents if blob_ids(contents[split]) & set(CHECKSUMS.get(self.benchmark or "", ()))
        ]
        sums = {split: blob_id(content) for split, content in contents.items()}
        record = {"name": self.name, "benchmark": self.benchmark, "checksums": sums, "official": official}
        made = Path(self.name) / MADE
        return record | ({"made": read_json(made).get("flags", {})} if made.is_absolute() and made.is_file() else {})


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def blob_ids(content: bytes) -> set[str]:
    """As it is, and as it was before git on Windows checked it out."""
    return {blob_id(content), blob_id(content.replace(b"\r\n", b"\n"))}


def split_files(folder: Path) -> dict[str, Path]:
    files = {"gen": folder / benchmarks.LOCKED} if (folder / benchmarks.LOCKED).is_file() else {}
    for split in SPLITS:
        for name in f"tasks_{split}_*.txt", *(f"{split}.{end}" for end in ("txt", "json", "jsonl", "csv", "tsv")):
            for found in sorted(folder.glob(f"{name}.gz")), sorted(folder.glob(name)):  # the last one found wins
                if len(found) > 1:
                    raise UserError(f"{found[0]} and {found[1].name} could each be {split}: keep one in the folder")
                if found and found[0].is_file():
                    files[split] = found[0]
    return files


def find(name: str | None, default: str, given: Format = AUTO) -> Dataset:
    """The data that the user named, or else the default, or else builtin. A lone file is a training set."""
    if name is None:
        try:
            return find(default, default, given)
        except UserError as error:
            notice(f"{error}. Going on with the builtin corpus, which is not the benchmark.")
            name = "builtin"
    if name == "builtin":
        return Dataset(name, {}, None)
    if name not in CHECKSUMS:
        if not (files := {"train": Path(name)} if Path(name).is_file() else split_files(Path(name))):
            known = ", ".join(CHECKSUMS)
            raise UserError(f"{name} is neither a folder with train.tsv, dev.tsv..., a file, nor builtin, {known}")
        test = blob_ids(read_bytes(files["test"])) if "test" in files else set()
        benchmark = next((known for known, sums in CHECKSUMS.items() if test & set(sums)), None)
        return Dataset(str(Path(name).resolve()), files, benchmark, given)
    if (root := os.environ.get("NANOCOGS_DATA")) and (files := split_files(Path(root) / name)):
        return Dataset(name, files, name, given)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nanocogs" / name
    repository, pattern = benchmarks.SOURCES[name]
    for split, checksum in zip(SPLITS, CHECKSUMS[name], strict=True):
        source = benchmarks.LOCKED if (name, split) == ("slog", "gen") else pattern.format(split)
        path = cache / Path(source).name
        if checksum and not (path.is_file() and blob_id(path.read_bytes()) == checksum):
            download(f"{os.environ.get('NANOCOGS_URL', repository)}/{source}", path, checksum)
    return Dataset(name, split_files(cache), name)


def download(url: str, path: Path, checksum: str) -> None:
    for attempt in range(ATTEMPTS):
        time.sleep(attempt / 2)
        try:
            with urllib.request.urlopen(url, timeout=TIMEOUT) as response:
                content, deadline = bytearray(), time.monotonic() + 30 * TIMEOUT
                while len(content) <= MAX_BYTES and (chunk := response.read1(2**20)):
                    content += chunk
                    if time.monotonic() > deadline:
                        raise TimeoutError("timed out")
                cause = "it was cut short" if getattr(response, "length", 0) else "its check sum is wrong"
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = str(error.reason if type(error) is urllib.error.URLError else error)
            continue
        if blob_id(bytes(content)) == checksum:
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(path) as scratch:
                scratch.write_bytes(content)
            return notice(f"downloaded {path}")
    raise UserError(f"cannot download {url}: {cause} (NANOCOGS_DATA can name a folder that holds a copy)")


def read_rows(path: Path, given: Format = AUTO, bare: bool = False) -> list[Row]:
    """A file of sentence, output and category: in that order, or under a header. The category may be left out."""
    table = read_table(path, given)
    places = [table.column(NAMES[name]) for name in ("sentence", "gold", "category")]
    width = len(table.rows[0][1])
    if bare and places[1] is None and (width == 1 or places[0] is not None):
        return [Row(cells[places[0] or 0], "", "all") for _, cells in table.rows if cells[places[0] or 0]]
    if None in places[:2]:
        if width > 3:
            raise UserError(
                f"{path}: cannot tell which of its {width} columns to read; head them sentence, lf, category"
            )
        places = [i if i < width else None for i in range(3)]
    rows = [Row(*("" if i is None else cells[i] for i in places)) for _, cells in table.rows]
    lfs = has_lfs(rows)
    if not lfs and has_lfs([Row(row.lf, other, "") for row in rows[:99] for other in [row.category or row.sentence]]):
        raise UserError(f"{path}: the logical forms are not in the second column; put them there, or add a header")
    for (number, _), (sentence, lf, category) in zip(table.rows, rows, strict=True):
        if not sentence or not lf or (not category and places[2] is not None):
            missing = "sentence" if not sentence else "logical form" if not lf else "category"
            raise UserError(f"{path}:{number}: no {missing}; a row is a sentence, a logical form and a category")
        if lfs and (not well_formed(lf) or ("(" not in lf and len(sentence.split()) > 1)):
            raise UserError(f"{path}:{number}: {lf[:60]!r} is not a logical form, as the other rows have")
        if category.endswith(".") and len(sentence.split()) == 1 < len(category.split()):
            raise UserError(f"{path}:{number}: the sentence is in the category's place; put it first, or add a header")
    return rows if places[2] is not None else [row._replace(category="all") for row in rows]


def has_lfs(rows: Sequence[Row]) -> bool:
    """Whether the outputs are logical forms with variables, going by a sample. Any others are mere strings."""
    outputs = [row.lf for row in rows[:: len(rows) // 500 + 1] if row.lf != row.sentence]  # a name is its own LF
    return 2 * sum(map(has_variables, outputs)) >= len(outputs)


def train_and_dev(dataset: Dataset, bare: bool = False) -> tuple[list[Row], list[Row]]:
    """Without a dev file, whole sentences of train are held out: the same for any seed, and none that a word needs."""
    rows = dataset.rows("train", bare=bare)
    if dataset.has("dev"):
        return rows, dataset.rows("dev", bare=bare)
    sentences, held = sorted({row.sentence for row in rows}), set[str]()
    random.Random(0).shuffle(sentences)
    uses = Counter(word for sentence in sentences for word in set(words(sentence)))
    wanted = min(max(1, len(sentences) // HELD_OUT[0]), HELD_OUT[1])
    for sentence in sentences:
        if len(held) < wanted and all(uses[word] > 1 for word in words(sentence)):
            held.add(sentence)
            uses.subtract(set(words(sentence)))
    if len(sentences) < 2:
        raise UserError(f"{dataset.name} has no dev file, and too few sentences to hold any out")
    held = held or set(sentences[:wanted])
    notice(f"{dataset.name} has no dev file, so {len(held):,} of train's {len(sentences):,} sentences are held out")
    return [row for row in rows if row.sentence not in held], [row for row in rows if row.sentence in held]


def with_nonce(rows: list[Row]) -> list[Row]:
    def replace(text: str) -> str:
        return _HELD_OUT.sub(lambda found: NONCE[found[0]], text)

    return [Row(replace(row.sentence), replace(row.lf), row.category) for row in rows]


def words(sentence: str) -> list[str]:
    """Split typed text as the data sets are split: punctuation stands apart."""
    return WORD.findall(sentence)


def typed(text: str) -> str:
    """Ordinary text as the data sets write it: a capital first, and a full stop that stands apart."""
    parts = words(text)
    if len(parts) > 1:
        parts[0] = parts[0][0].upper() + parts[0][1:]
        parts = parts[: -1 if parts[-1] in (".", "!") else None] + ["."] * (parts[-1] != "?")
    return " ".join(parts)


def sentence_key(sentence: str) -> str:
    """Equal for sentences that differ only in spacing, letter case or a final full stop."""
    return squeeze(sentence).removesuffix(".").casefold()


def refuse_overlap(dataset: Dataset, train: list[Row], bare: bool = False, where: str = "train") -> None:
    seen = {sentence_key(row.sentence) for row in train}
    for split in filter(dataset.has, ("test", "gen")):
        if leaked := [row.sentence for row in dataset.rows(split, bare=bare) if sentence_key(row.sentence) in seen]:
            raise UserError(
                f"{len(leaked)} {split} sentence(s) occur in {where}, such as {leaked[0]!r}, "
                "so the scores would not measure generalization; --allow-overlap trains all the same"
            )


def sample(rows: list[Row], limit: int | None) -> list[Row]:
    """`limit` rows of each category, in file order. The sample is fixed, and a smaller one lies within a larger."""
    groups = defaultdict(list)
    for i, row in enumerate(rows):
        groups[row.kind].append((hashlib.sha256(sentence_key(row.sentence).encode()).digest(), i))
    return [rows[i] for i in sorted(i for group in groups.values() for _, i in sorted(group)[:limit])]


def batches(lengths: Sequence[int], size: int, rng: random.Random, like_lengths: bool) -> list[list[int]]:
    """One epoch, as lists of indices: wholly random, or with each batch drawn from examples of like length."""
    order = list(range(len(lengths)))
    rng.shuffle(order)
    if like_lengths:
        pools = (order[i : i + 16 * size] for i in range(0, len(order), 16 * size))
        order = [i for pool in pools for i in sorted(pool, key=lengths.__getitem__)]
    epoch = [order[i : i + size] for i in range(0, len(order), size)]
    rng.shuffle(epoch)
    return epoch


def pieces(lengths: Sequence[int], max_tokens: int, max_padding: float = float("inf")) -> list[list[int]]:
    """Group indices, longest first, so that no group outgrows `max_tokens` once padded or wastes `max_padding`."""
    groups: list[list[int]] = []
    longest = padding = 0
    for i in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        padding += longest - lengths[i]
        if not groups or (len(groups[-1]) + 1) * longest > max_tokens or padding > max_padding:
            groups.append([])
            longest, padding = lengths[i], 0
        groups[-1].append(i)
    return groups
