"""The data: rows of sentence and logical form (LF), the data sets that hold them, and batches.

    dataset = find("cogs", default="cogs")     # a published name, a folder of your own, or "builtin"
    for sentence, lf, category in dataset.rows("train"): ...

The paper needs only the first part of this file. Nothing here needs torch.
"""

import hashlib
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import benchmarks
import reader
from benchmarks import ATTEMPTS, CHECKSUMS, SPLITS, TIMEOUT, blob_id, blob_ids, download, split_files  # noqa: F401
from cli import UserError, notice, read_json
from logical_form import has_variables, squeeze, well_formed
from reader import AUTO, ID, NAMES, SENTENCE, TERM, Columns, Format, Table

UPSTREAM = benchmarks.RECOGS
HELD_OUT = 20, 1000  # without a dev file: one sentence of train in so many, and at most so many
AMBIGUOUS = "+ambiguous"  # ends the category of a row whose last PP may modify the noun or the verb
MADE = "splits.json"  # in a folder that splits.py wrote
WORD = re.compile(r"\[MASK\]|\w+(?:['’-]\w+)*|\S")
_NAMES = {role: NAMES[role] for role in ("sentence", "gold", "category")}


class Row(NamedTuple):
    sentence: str
    lf: str  # or any other output
    category: str  # in the gen split, the kind of generalization that the row tests

    @property
    def kind(self) -> str:
        """The category, without any mark of ambiguity."""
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
        """With `nonce`, the held-out words are made-up ones. With `bare`, a file of sentences alone will do."""
        if not self.has(split):
            raise UserError(f"{self.name} has no {split} file; its splits are {', '.join(filter(self.has, SPLITS))}")
        if self.name == "builtin":
            import grammar

            rows = [Row(*row) for row in grammar.corpus()[split]]
        else:
            rows = read_rows(self.files[split], self.format, bare, quiet=self.name in CHECKSUMS)
        return with_nonce(rows) if nonce else rows

    def content(self, split: str) -> bytes:
        """The bytes that a split's check sum is taken of."""
        if self.name == "builtin":
            return reader.tsv(self.rows(split)).encode()
        return reader.content_of(self.files[split])

    def checksum(self, split: str) -> str:
        return blob_id(self.content(split))

    def record(self, splits: Sequence[str] = SPLITS) -> dict[str, Any]:
        """What a run notes about its data. `of_run` finds the data again from it."""
        record: dict[str, Any] = {"name": self.name, "benchmark": self.benchmark, "checksums": {}, "official": []}
        for split in filter(self.has, splits):
            content = self.content(split)
            record["checksums"][split] = blob_id(content)
            if self.benchmark and blob_ids(content) & set(CHECKSUMS.get(self.benchmark, ())):
                record["official"].append(split)
        if self.format != AUTO:
            record["format"] = {flag: value for flag, value in asdict(self.format).items() if value}
        made = Path(self.name) / MADE
        if made.is_absolute() and made.is_file():
            record["made"] = read_json(made).get("flags", {})
        return record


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
    if name in CHECKSUMS:  # their layout is known, so `given` is for another file
        return Dataset(name, benchmarks.fetch(name), name)
    path = Path(name)
    files = {"train": path} if path.is_file() else split_files(path)
    if not files:
        known = ", ".join(["builtin", *CHECKSUMS])
        raise UserError(f"{name} is neither a file, a folder with train.tsv or train.src and .tgt, nor one of {known}")
    benchmark = benchmarks.with_test_file(reader.read_bytes(files["test"])) if "test" in files else None
    return Dataset(str(path.resolve()), files, benchmark, given)


def of_run(record: dict[str, Any], given: Format = AUTO) -> Dataset:
    """The data set of a run's record["data"], read as it was for training, but for any flag in `given`."""
    flags = record.get("format", {}) | {flag: value for flag, value in asdict(Format.of(given)).items() if value}
    return find(record["name"], "", Format(**flags))


def train_and_dev(dataset: Dataset, bare: bool = False) -> tuple[list[Row], list[Row]]:
    """The rows to train on, and the rows to watch the loss on."""
    rows = dataset.rows("train", bare=bare)
    if dataset.has("dev"):
        return rows, dataset.rows("dev", bare=bare)
    sentences = sorted({row.sentence for row in rows})
    if len(sentences) < 2:
        raise UserError(f"{dataset.name} has no dev file, and too few sentences to hold any out")
    held = _hold_out(sentences)
    notice(f"{dataset.name} has no dev file, so {len(held):,} of train's {len(sentences):,} sentences are held out")
    return [row for row in rows if row.sentence not in held], [row for row in rows if row.sentence in held]


def refuse_overlap(dataset: Dataset, train: list[Row], bare: bool = False, where: str = "train") -> None:
    """Stop if a sentence of test or gen is among those trained on."""
    seen = {sentence_key(row.sentence) for row in train}
    for split in filter(dataset.has, ("test", "gen")):
        leaked = [row.sentence for row in dataset.rows(split, bare=bare) if sentence_key(row.sentence) in seen]
        if leaked:
            raise UserError(
                f"{len(leaked)} {split} sentence(s) occur in {where}, such as {leaked[0]!r}, "
                "so the scores would not measure generalization; --allow-overlap trains all the same"
            )


def sample(rows: list[Row], limit: int | None) -> list[Row]:
    """`limit` rows of each category, in file order. The sample is fixed, and a smaller one lies within a larger."""
    categories = defaultdict(list)
    for i, row in enumerate(rows):
        rank = hashlib.sha256(sentence_key(row.sentence).encode()).digest()  # as good as random, but always the same
        categories[row.kind].append((rank, i))
    chosen = [i for ranked in categories.values() for _, i in sorted(ranked)[:limit]]
    return [rows[i] for i in sorted(chosen)]


def batches(lengths: Sequence[int], size: int, rng: random.Random, like_lengths: bool) -> list[list[int]]:
    """One epoch, as lists of indices: wholly random, or with each batch drawn from examples of like length."""
    order = list(range(len(lengths)))
    rng.shuffle(order)
    if like_lengths:  # less padding: sort within each pool of 16 batches
        pools = [order[i : i + 16 * size] for i in range(0, len(order), 16 * size)]
        order = [i for pool in pools for i in sorted(pool, key=lambda i: lengths[i])]
    epoch = [order[i : i + size] for i in range(0, len(order), size)]
    rng.shuffle(epoch)
    return epoch


def pieces(lengths: Sequence[int], max_tokens: int, max_padding: float = float("inf")) -> list[list[int]]:
    """Cut a batch into micro-batches, longest first: none outgrows `max_tokens` once padded or wastes `max_padding`."""
    groups: list[list[int]] = []
    longest = padding = 0  # of the last group
    for i in sorted(range(len(lengths)), key=lambda i: lengths[i], reverse=True):
        padding += longest - lengths[i]
        if not groups or (len(groups[-1]) + 1) * longest > max_tokens or padding > max_padding:
            groups.append([])
            longest = lengths[i]
            padding = 0
        groups[-1].append(i)
    return groups


def words(sentence: str) -> list[str]:
    """Split typed text as the data sets are split: punctuation stands apart."""
    return WORD.findall(sentence)


def typed(text: str) -> str:
    """Ordinary text as the data sets write it: a capital first, and a full stop that stands apart."""
    parts = words(text)
    if len(parts) > 1:
        parts[0] = parts[0][0].upper() + parts[0][1:]
        if parts[-1] == "!":
            parts[-1] = "."
        if parts[-1] not in (".", "?"):
            parts.append(".")
    return " ".join(parts)


def sentence_key(sentence: str) -> str:
    """Equal for sentences that differ only in spacing, letter case or a final full stop."""
    return squeeze(sentence).removesuffix(".").casefold()


# From a file to rows. The published files are sentence, LF and category between tabs; the rest is for users' own.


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


def has_lfs(rows: Sequence[Row]) -> bool:
    """Whether the outputs are logical forms with variables, going by a sample. Any others are mere strings."""
    outputs = [row.lf for row in rows[:: len(rows) // 500 + 1] if row.lf != row.sentence]  # a name is its own LF
    return 2 * sum(map(has_variables, outputs)) >= len(outputs)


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


# Each form of the words that the lexical categories hold out, and the made-up string that --nonce puts in its place.
NONCE = {
    "hedgehog": "vorpnick", "cockroach": "zindlet", "shark": "thramp", "cobra": "glusk", "hippo": "plovit",
    "Lina": "Quenzo", "Charlie": "Drafnel", "Paula": "Yorvik",
    "crawl": "snerf", "crawled": "snerfed", "bake": "frull", "baked": "frulled", "bless": "trosk",
    "blessed": "trosked", "shatter": "klimmer", "shattered": "klimmered", "ship": "brelt", "shipped": "brelted",
    "squeeze": "dwarp", "squeezed": "dwarped", "teleport": "mofflish", "teleported": "mofflished",
}  # fmt: skip
_HELD_OUT_WORD = re.compile(rf"\b({'|'.join(NONCE)})\b")


def with_nonce(rows: list[Row]) -> list[Row]:
    """The rows with made-up words, which a pretrained model cannot have met."""

    def made_up(text: str) -> str:
        return _HELD_OUT_WORD.sub(lambda found: NONCE[found[0]], text)

    return [Row(made_up(row.sentence), made_up(row.lf), row.category) for row in rows]
