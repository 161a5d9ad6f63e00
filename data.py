"""Find, download and read a data set; make batches. Nothing here needs torch."""

import hashlib
import http.client
import os
import random
import re
import time
import urllib.error
import urllib.request
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import grammar
from cli import UserError, atomic, notice
from logical_form import squeeze, well_formed
from reader import AUTO, MAX_BYTES, NAMES, Format, read_bytes, read_table, tsv

SPLITS = ("train", "dev", "test", "gen")
UPSTREAM = "https://raw.githubusercontent.com/frankaging/ReCOGS/1b6eca8ff4dca5fd2fb284a7d470998af5083beb"
ATTEMPTS, TIMEOUT = 3, 20  # for each download; seconds without an answer
CHECKSUMS = {  # git blob ids, in the order of SPLITS
    "cogs": (
        "eb101d5755415c4eea7071fb37d32ed56e610ef8",
        "a1b43fa194defad85fe8e3bbcfbae2f6d10e56ee",
        "0a954e9bde5089a186241f5cbf627bb7b2faef7b",
        "a54a3c9b5f46464daf9b10fc6df7133796f1f293",
    ),
    "recogs_v1": (
        "10310c9979147932da155ae59ffde952d8859fd9",
        "0b1a62cab59051d28c0fa990be732ac95c930064",
        "93a5e13d4c26611b0c0afad3c81cd10734cac47f",
        "97891090f40c8c97dcf47b4dde82b18ac9a59190",
    ),
    "recogs_v2": (
        "00f417bd1b842c39af407aec3d5c4af38dd85513",
        "7917de48c9a1ab6bdc223cf96be635cded0fd053",
        "b0f5d77d6d3449725c5ca7ef47c0d77caf0cb77a",
        "55ba4299dfb120816b3598e4e8e186c05df323f8",
    ),
    "recogs_positional_index": (
        "249c6500b0b3164241a1ac9956dd21c88329b309",
        "ed9bfbfd2311c4c748195c8cf0b475de09bd7756",
        "db5ac37b148d926f20c51c20aaa2e0852ad3596d",
        "e975fba6db19d81b759bc08b7ea217ea14e259f3",
    ),
}
# Each form of the words that the lexical categories hold out, and the made-up string that --nonce puts in its place.
NONCE = {
    "hedgehog": "vorpnick", "cockroach": "zindlet", "shark": "thramp", "cobra": "glusk", "hippo": "plovit",
    "Lina": "Quenzo", "Charlie": "Drafnel", "Paula": "Yorvik",
    "crawl": "snerf", "crawled": "snerfed", "bake": "frull", "baked": "frulled", "bless": "trosk",
    "blessed": "trosked", "shatter": "klimmer", "shattered": "klimmered", "ship": "brelt", "shipped": "brelted",
    "squeeze": "dwarp", "squeezed": "dwarped", "teleport": "mofflish", "teleported": "mofflished",
}  # fmt: skip
_HELD_OUT = re.compile(rf"\b({'|'.join(NONCE)})\b")


class Row(NamedTuple):
    sentence: str
    lf: str
    category: str


@dataclass(frozen=True)
class Dataset:
    name: str  # a known name, or a folder's absolute path
    files: dict[str, Path]  # by split; empty for builtin
    benchmark: str | None  # the published data set that this is, if any
    format: Format = AUTO

    def has(self, split: str) -> bool:
        return split in self.files or self.name == "builtin"

    def rows(self, split: str, nonce: bool = False) -> list[Row]:
        if not self.has(split):
            raise UserError(f"{self.name} has no {split}.tsv")
        if self.name == "builtin":
            rows = [Row(*row) for row in grammar.corpus()[split]]
        else:
            rows = read_rows(self.files[split], self.format)
        return with_nonce(rows) if nonce else rows

    def checksum(self, split: str) -> str:
        return blob_id(tsv(self.rows(split)).encode() if self.name == "builtin" else read_bytes(self.files[split]))

    def record(self, splits: Sequence[str] = SPLITS) -> dict[str, Any]:
        sums = {split: self.checksum(split) for split in splits if self.has(split)}
        official = [split for split in sums if sums[split] in CHECKSUMS.get(self.benchmark or "", ())]
        return {"name": self.name, "benchmark": self.benchmark, "checksums": sums, "official": official}


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def split_files(folder: Path) -> dict[str, Path]:
    endings = (".jsonl.gz", ".jsonl", ".csv.gz", ".csv", ".tsv.gz", ".tsv")  # the last one found wins
    return {split: path for split in SPLITS for end in endings if (path := folder / f"{split}{end}").is_file()}


def find(name: str | None, default: str, given: Format = AUTO) -> Dataset:
    """The data that the user named, or else the default, or else builtin."""
    if name is None:
        try:
            return find(default, default, given)
        except UserError as error:
            notice(f"{error}. Going on with the builtin corpus, which is not the benchmark.")
            name = "builtin"
    if name == "builtin":
        return Dataset(name, {}, None)
    if name not in CHECKSUMS:
        if not (files := split_files(Path(name))):
            raise UserError(
                f"{name} is neither a folder with train.tsv, dev.tsv... nor builtin, {', '.join(CHECKSUMS)}"
            )
        test = blob_id(read_bytes(files["test"])) if "test" in files else None
        benchmark = next((known for known, sums in CHECKSUMS.items() if test in sums), None)
        return Dataset(str(Path(name).resolve()), files, benchmark, given)
    if (root := os.environ.get("NANOCOGS_DATA")) and (files := split_files(Path(root) / name)):
        return Dataset(name, files, name, given)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nanocogs" / name
    for split, checksum in zip(SPLITS, CHECKSUMS[name], strict=True):
        path = cache / f"{split}.tsv"
        if not path.is_file() or blob_id(path.read_bytes()) != checksum:
            download(f"{os.environ.get('NANOCOGS_URL', UPSTREAM)}/{name}/{split}.tsv", path, checksum)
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
                cause = "it was cut short" if response.length else "its check sum is wrong"
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = str(error.reason if type(error) is urllib.error.URLError else error)
            continue
        if blob_id(bytes(content)) == checksum:
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(path) as scratch:
                scratch.write_bytes(content)
            return notice(f"downloaded {path}")
    raise UserError(f"cannot download {url}: {cause} (NANOCOGS_DATA can name a folder that holds a copy)")


def read_rows(path: Path, given: Format = AUTO) -> list[Row]:
    """A file of sentence, LF and category: in that order, or under a header. The category may be left out."""
    table = read_table(path, given)
    places = [table.column(NAMES[name]) for name in ("sentence", "gold", "category")]
    width = len(table.rows[0][1])
    if None in places[:2]:
        if width > 3:
            raise UserError(
                f"{path}: cannot tell which of its {width} columns to read; head them sentence, lf, category"
            )
        places = [i if i < width else None for i in range(3)]
    rows = []
    for number, cells in table.rows:
        sentence, lf, category = ("" if i is None else cells[i] for i in places)
        if not sentence or not lf or (not category and places[2] is not None):
            missing = "sentence" if not sentence else "logical form" if not lf else "category"
            raise UserError(f"{path}:{number}: no {missing}; a row is a sentence, a logical form and a category")
        if not well_formed(lf) or ("(" not in lf and len(sentence.split()) > 1):
            raise UserError(f"{path}:{number}: {lf[:60]!r} is not a logical form")
        if category.endswith(".") and len(sentence.split()) == 1 < len(category.split()):
            raise UserError(f"{path}:{number}: the sentence is in the category's place; put it first, or add a header")
        rows.append(Row(sentence, lf, category or "all"))
    return rows


def with_nonce(rows: list[Row]) -> list[Row]:
    def replace(text: str) -> str:
        return _HELD_OUT.sub(lambda found: NONCE[found[0]], text)

    return [Row(replace(row.sentence), replace(row.lf), row.category) for row in rows]


def words(sentence: str) -> list[str]:
    """Split typed text as the data sets are split: punctuation stands apart."""
    return re.findall(r"\[MASK\]|\w+(?:['’-]\w+)*|\S", sentence)


def sentence_key(sentence: str) -> str:
    """Equal for sentences that differ only in spacing, letter case or a final full stop."""
    return squeeze(sentence).removesuffix(".").casefold()


def refuse_overlap(dataset: Dataset, train: list[Row]) -> None:
    seen = {sentence_key(row.sentence) for row in train}
    for split in filter(dataset.has, ("test", "gen")):
        if leaked := [row.sentence for row in dataset.rows(split) if sentence_key(row.sentence) in seen]:
            raise UserError(
                f"{len(leaked)} {split} sentence(s) occur in train, such as {leaked[0]!r}, "
                "so the scores would not measure generalization; --allow-overlap trains all the same"
            )


def sample(rows: list[Row], limit: int | None) -> list[Row]:
    """`limit` rows of each category, in file order. The sample is fixed, and a smaller one lies within a larger."""
    groups = defaultdict(list)
    for i, row in enumerate(rows):
        groups[row.category].append((hashlib.sha256(sentence_key(row.sentence).encode()).digest(), i))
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
