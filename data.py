"""The data: rows of sentence and logical form (LF), their token ids, and batches. Nothing here needs torch.

    for sentence, lf, category in find("cogs").rows("train"): ...

"The cat slept ." has the LF `* cat ( 3 ) ; sleep ( 7 ) AND agent ( 7 , 3 )`: 3 is a cat, 7 is a sleeping, and 3 is the
agent of 7. Each of the three terms is a conjunct, and the numbers are variables. The star marks "the", and
`nmod . on ( 3 , 6 )` would say that 3 is on 6. That is ReCOGS, which draws the numbers at random. COGS has the same
sentences, and numbers a thing by its word's place: this cat is `x _ 1`. The splits dev and test are like train. The
split gen combines words and structures in ways that train does not.

For the paper, read Row, Dataset, `parse`, Codec and `batches`. Most of the rest serves a user's own data.
"""

import functools
import gzip
import hashlib
import itertools
import math
import random
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

from tokenizers import Tokenizer

from nanocogs import downloads, files, plugins
from nanocogs.cli import UserError, counted, notice
from nanocogs.downloads import CHECKSUMS, SPLITS
from nanocogs.files import Format, Record
from nanocogs.settings import Recipe, Settings

# ---------------------------------------------------------------- rows and data sets

THREE_COLUMN_SETS = "cogs", "cogs_variable_free", "recogs_v1", "recogs_v2", "recogs_positional_index"
STANDARD_SETS = *CHECKSUMS, "builtin"
AMBIGUOUS = "+ambiguous"  # in a split of our making, it ends the category of a row that has two readings
OLD_GEN = "COGS's gen.tsv from before September 2022, in which 51 subject-PP golds are wrong"


class Row(NamedTuple):
    sentence: str
    lf: str  # or any other output
    category: str  # in the gen split, the kind of generalization that the row tests

    @property
    def kind(self) -> str:
        return self.category.removesuffix(AMBIGUOUS)


@dataclass(frozen=True)
class Source:
    """Where some gold rows are from, as their score will say."""

    name: str
    split: str | None = None
    benchmark: str | None = None
    checksum: str | None = None
    caveats: tuple[str, ...] = ()  # why a reader could take the score for what it is not

    def but(self, caveat: str) -> "Source":
        return replace(self, caveats=(*self.caveats, caveat))


@dataclass(frozen=True)
class Dataset:
    """COGS or ReCOGS, where a line is a sentence, its LF and its category. Other kinds of data are subclasses."""

    name: str
    files: dict[str, Path]  # by split
    benchmark: str | None  # the published data set that this is, if any

    def has(self, split: str) -> bool:
        return split in self.files

    def file(self, split: str) -> Path:
        if not self.has(split):
            raise UserError(f"{self.name} has no {split} file; its splits are {', '.join(self.files) or 'none'}")
        return self.files[split]

    def content(self, split: str) -> bytes:
        path = self.file(split)
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    def rows(self, split: str, bare: bool = False) -> list[Row]:
        """`bare` is for the other kinds: it lets a user's file hold sentences alone."""
        rows = []
        for number, line in enumerate(files.decode(self.content(split), self.file(split)).splitlines(), 1):
            cells = line.split("\t")
            if len(cells) == 3 and all(cells):
                rows.append(Row(*cells))
            elif line.strip():
                raise UserError(f"{self.file(split)}:{number}: not a sentence, an LF and a category, between tabs")
        if not rows:
            raise UserError(f"{self.file(split)} has no rows")
        return rows

    def train_and_dev(self, bare: bool = False) -> tuple[list[Row], list[Row]]:
        """The rows to train on, and the rows to watch the loss on."""
        return self.rows("train", bare), self.rows("dev", bare)

    def checksums(self, splits: Sequence[str] = SPLITS) -> dict[str, str]:
        return {split: downloads.blob_id(self.content(split)) for split in splits if self.has(split)}

    def is_official(self, split: str) -> bool:
        """Whether its file is the published one, bit for bit."""
        return bool(downloads.blob_ids(self.content(split)) & set(CHECKSUMS.get(self.benchmark or "", ())))

    def record(self) -> Record:
        """What a run notes of its data."""
        checksums = self.checksums()
        official = list(filter(self.is_official, checksums))
        return {"name": self.name, "benchmark": self.benchmark, "checksums": checksums, "official": official}

    def describe(self, split: str, trained_on: bool) -> Source:
        checksums = self.checksums(("train", split) if trained_on else (split,))
        source = Source(f"{self.benchmark or Path(self.name).name} {split}", split, self.benchmark, checksums[split])
        changed = [name for name in checksums if not self.is_official(name)]
        if self.benchmark and changed:
            source = source.but(f"Not the published files, by their check sums: {', '.join(changed)}.")
        if downloads.OLD_COGS_GEN in downloads.blob_ids(self.content(split)):
            source = source.but(f"This is {OLD_GEN}.")
        return source


def find(name: str | None, default: str = "", given: Format | None = None) -> Dataset:
    """The data that the user named; or else the default; or else, without a network, the builtin corpus."""
    if name is None:
        try:
            return standard(default)
        except downloads.Unreachable as error:
            notice(f"{error}. Going on with the builtin corpus, which is not the benchmark.")
            return standard("builtin")
    if name.removeprefix("standard:") not in STANDARD_SETS:
        return plugins.dataset(name, given or Format())
    dataset = standard(name.removeprefix("standard:"))
    if Path(name).exists():  # the user has a folder of the same name
        plugins.refuse_namesake(dataset)
    return dataset


def standard(name: str) -> Dataset:
    """One of STANDARD_SETS. It is downloaded on first use."""
    if name not in THREE_COLUMN_SETS:
        return plugins.dataset(name, Format())
    folder = downloads.fetch(name)
    paths = [folder / f"{split}{end}" for split in SPLITS for end in (".tsv.gz", ".tsv")]
    return Dataset(name, {path.name.split(".")[0]: path for path in paths if path.is_file()}, name)


def refuse_overlap(dataset: Dataset, seen: dict[str, list[Row]], bare: bool = False) -> None:
    """Stop if a sentence of test or gen is among the rows that have a say in the weights."""
    keys = {
        name: {sentence_key(sentence) for sentence in {row.sentence for row in rows}} for name, rows in seen.items()
    }
    for split in filter(dataset.has, ("test", "gen")):
        held_out = {sentence_key(row.sentence): row.sentence for row in dataset.rows(split, bare)}
        for name in seen:
            if leaked := [sentence for key, sentence in held_out.items() if key in keys[name]]:
                raise UserError(
                    f"{name} holds {counted(len(leaked), f'{split} sentence')}, such as {leaked[0]!r}, "
                    "so the scores would not measure generalization; --allow-overlap trains all the same"
                )


def sample(rows: list[Row], limit: int | None) -> list[Row]:
    """`limit` rows of each category, in file order. The sample is fixed, and a smaller one lies within a larger."""
    categories = defaultdict(list)
    for i, row in enumerate(rows):
        text = squeeze(row.sentence).removesuffix(".").casefold()
        rank = hashlib.sha256(text.encode()).digest()  # as good as random, but always the same
        categories[row.kind].append((rank, i))
    chosen = [i for ranked in categories.values() for _, i in sorted(ranked)[:limit]]
    return [rows[i] for i in sorted(chosen)]


# ---------------------------------------------------------------- words

# A word is letters, with any apostrophes, hyphens and combining marks (such as Hindi's vowels) inside it.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x10000)) if unicodedata.category(c).startswith("M"))
WORD = re.compile(rf"\[MASK\]|\w+(?:(?:['’-]\w|[{_MARKS}])\w*)*|\S")


def words(sentence: str) -> list[str]:
    """Split text as COGS is split: punctuation stands apart."""
    return WORD.findall(sentence)


def squeeze(text: str) -> str:
    """Without any white space."""
    return "".join(text.split())


def sentence_key(sentence: str) -> str:
    """Equal for sentences that differ only in letter case, a final full stop or the spaces around punctuation."""
    return " ".join(words(sentence.casefold())).removesuffix(" .")


# ---------------------------------------------------------------- logical forms

Conjunct = tuple[str, tuple[str, ...]]  # a predicate and its arguments: ("*cat", ("3",)), ("nmod.on", ("3", "6"))
CONJUNCT = r"\*?[^(),;*]+\([^(),;]+(?:,[^(),;]+)*\)"  # without spaces: *cat(3), nmod.on(3,6)
_WHOLE_LF = re.compile(rf"{CONJUNCT}(?:(?:;|AND){CONJUNCT})*")
_PREDICATE_AND_ARGUMENTS = re.compile(r"([^(]+)\(([^)]+)\)(?:;|AND)?")
is_variable = re.compile(r"(?:x_)?[0-9]+").fullmatch  # any other argument is a constant, such as a name in COGS


@functools.lru_cache(maxsize=8)  # scoring one row asks for the same two many times
def parse(lf: str) -> tuple[Conjunct, ...]:
    """The conjuncts; or none, for the LF of a lone word and for anything ill-formed. Spaces never count."""
    text = squeeze(lf)
    if text.startswith("LAMBDA") or not _WHOLE_LF.fullmatch(text):
        return ()
    pairs = _PREDICATE_AND_ARGUMENTS.findall(text)
    return tuple((predicate, tuple(arguments.split(","))) for predicate, arguments in pairs)


def variables(conjuncts: Sequence[Conjunct]) -> list[str]:
    """In order of appearance. Beside variables such as `x _ 1`, a bare number is a value: `age ( x _ 1 , 20 )`."""
    found = dict.fromkeys(x for _, arguments in conjuncts for x in arguments if is_variable(x))
    return [x for x in found if x.startswith("x_")] or list(found)


def is_primitive(lf: str) -> bool:
    """Whether this is the LF of a lone word: `LAMBDA a . shark ( a )`, or a name."""
    return re.fullmatch(r"(?s)LAMBDA.+|\w+", lf.strip()) is not None


def well_formed(lf: str) -> bool:
    return is_primitive(lf) or bool(parse(lf))


def _has_variables(row: Row) -> bool | None:
    """Whether the output's numbers are variables, and not values; None if it cannot tell. For a user's data."""
    conjuncts = parse(row.lf)
    uses = Counter(x for _, arguments in conjuncts for x in set(arguments) if is_variable(x))
    said = sentence_key(row.sentence).split()
    if row.lf.startswith("LAMBDA") or any(x.startswith("x_") for x in uses):
        return True
    if row.lf == row.sentence:  # a name is its own LF
        return None
    if len(conjuncts) == len(uses) == 1 and [conjuncts[0][0].lstrip("*").casefold()] == said[-1:]:
        return None  # "a cat": cat ( 3 )
    if uses.keys() & said:
        return False  # "move 3 to 5": pick ( 3 ) ; move ( 3 , 5 ) ; drop ( 5 )
    if all(len(arguments) == 1 for _, arguments in conjuncts):
        return False  # forward ( 3 ) ; left ( 3 ), or any text that has no conjuncts
    return min(uses.values(), default=0) > 1  # each number links two conjuncts, unlike those of add ( 1 , 2 )


def share_of_lfs(rows: Sequence[Row]) -> float:
    """Of a sample of the rows, the share whose outputs are LFs with variables. Any others are mere strings."""
    votes = [_has_variables(row) for row in rows[:: len(rows) // 2000 + 1]]
    return votes.count(True) / max(1, len(votes) - votes.count(None))


def has_lfs(rows: Sequence[Row]) -> bool:
    return share_of_lfs(rows) >= 0.5


def depth(lf: str, role: str) -> int:
    """The depth of recursion: the longest chain of `ccomp` conjuncts (CPs), or of `nmod` with a preposition (PPs)."""
    pattern = re.compile(r"(^|\.)nmod\." if role == "nmod" else rf"(^|\.){role}$")
    chain = [(arguments[0], arguments[-1]) for predicate, arguments in parse(lf) if pattern.search(predicate)]
    length = 0
    while chain:  # take the first link off every chain
        length += 1
        ends = {end for _, end in chain}
        rest = [(start, end) for start, end in chain if start in ends]
        chain = rest if len(rest) < len(chain) else []  # or else it is a ring
    return length


@dataclass(frozen=True)
class Notation:
    """How a parser's training rows are written. Its run keeps this, so that decoding needs no training data."""

    lfs: bool = True  # whether the outputs are LFs, or else mere strings
    inputs: str = "as written"  # how an input is cut into words: see SPLITTERS
    punctuated: bool = False  # whether a sentence that is typed gets a full stop
    random_variables: bool = False  # whether they are numbered at random, as in ReCOGS
    numbers: Record | None = None  # those that serve as variables: see fresh_variables.py
    longest_output: int = 0  # in tokens
    stretch: int = 0  # of outputs that are no LFs: the most tokens for each token of input


def notation_of(rows: list[Row]) -> Notation:
    """Whether the outputs are LFs, and whether punctuation stands apart in the inputs, as it does in COGS."""
    sentences = [sentence.split() for sentence in {row.sentence for row in rows}]
    used = {word for sentence in sentences for word in sentence}
    detached = all(words(word) == [word] for word in used) and bool(used & set(".,?!"))
    stops = sum(sentence[-1] in (".", "?") for sentence in sentences)
    return Notation(has_lfs(rows), inputs="words" if detached else "as written", punctuated=2 * stops > len(sentences))


# ---------------------------------------------------------------- token ids

PAD, EOS, IGNORE = 0, 1, -100  # as in model.py: padding, the end of a text, and a label that is not scored
MAX_SOURCE, MAX_TARGET = 1024, 2048  # tokens in a sentence, and in an output that is trained on
SPLITTERS: dict[str, Callable[[str], list[str]]] = {  # how a run's inputs are cut into words
    "as written": str.split,
    "words": words,
    "letters": re.compile(r"\[MASK\]|\w+(?:['’-]\w+)*|\S").findall,  # only in runs of earlier releases
}


def input_words(sentence: str, inputs: str) -> list[str]:
    """What a parser reads for this sentence, in training and in decoding."""
    return SPLITTERS[inputs](sentence)


class Example(NamedTuple):
    """A row as token ids."""

    source: Sequence[int]
    target: Sequence[int]

    @property
    def length(self) -> int:
        return max(len(self.source), len(self.target))


class Codec:
    """Between text and T5's token ids."""

    def __init__(self, tokenizer: Tokenizer, inputs: str = "as written") -> None:
        self.tokenizer = tokenizer
        self.inputs = inputs
        self.unknown = tokenizer.token_to_id("<unk>")
        self.known: dict[str, list[int]] = {}  # T5 tokenizes word by word, and the words are few

    def word(self, word: str) -> list[int]:
        if word not in self.known:
            self.known[word] = self.tokenizer.encode(word, add_special_tokens=False).ids
        return self.known[word]

    def encode(self, words: Sequence[str]) -> Sequence[int]:
        return array("i", [token for word in words for token in self.word(word)] + [EOS])  # half a list's size

    def source(self, sentence: str) -> Sequence[int]:
        ids = self.encode(input_words(sentence, self.inputs))
        if len(ids) > MAX_SOURCE:
            raise UserError(f"{sentence[:40]!r}... has {len(ids):,} tokens; the limit is {MAX_SOURCE:,}")
        return ids

    def examples(self, rows: Sequence[Row]) -> list[Example]:
        examples = []
        for row in rows:
            target = self.encode(row.lf.split())
            if len(target) > MAX_TARGET:
                size = f"{len(target):,} tokens; the limit is {MAX_TARGET:,}"
                raise UserError(f"the output of {row.sentence[:40]!r}... has {size}")
            examples.append(Example(self.source(row.sentence), target))
        return examples

    def text(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False)

    def can_read(self, word: str) -> bool:
        return self.unknown not in self.word(word)

    def can_write(self, word: str) -> bool:
        """Whether the word's tokens spell it, with a space before it."""
        ids = self.word(word)
        return self.text(ids + ids).strip() == f"{word} {word}" and not {PAD, EOS, self.unknown} & set(ids)


@dataclass
class Target:
    """What a model is taught to write for a row, and the way back to an LF. The paper's is the LF itself.

    So `encode` and `decode` do nothing here. `--target NAME` takes a subclass in which they do.
    """

    settings: Settings  # of the run
    folder: Path  # of the run
    notation: Notation
    learnt: Record  # what `fit` puts here is saved in the run's record, for `decode`
    recipe: ClassVar[Recipe | None] = None  # its own, if the paper's does not suit it

    def fit(self, rows: list[Row]) -> list[Row]:
        """Learn what is needed from the training rows. Returns those to train on."""
        return rows

    def encode(self, row: Row) -> str:
        return row.lf

    def decode(self, text: str) -> str:
        return text

    def examples(self, rows: list[Row], codec: Codec) -> list[Example]:
        return codec.examples([row._replace(lf=self.encode(row)) for row in rows])


# ---------------------------------------------------------------- batches


def batches(
    examples: list[Example], size: int, seed: int, like_lengths: bool = False, start: int = 0
) -> Iterator[tuple[list[Example], random.Random]]:
    """Each step's batch from step `start` on, without end, and a generator for all else that is random in that step.

    Both follow from the seed and the step's number, so a resumed run is bit for bit the run that was left alone.
    """
    per_epoch = math.ceil(len(examples) / size)
    for epoch in itertools.count(start // per_epoch):
        rng = random.Random(f"{seed} epoch {epoch}")
        order = examples.copy()
        rng.shuffle(order)
        if like_lengths:  # less padding: sort within each pool of 16 batches
            pools = [order[i : i + 16 * size] for i in range(0, len(order), 16 * size)]
            order = [example for pool in pools for example in sorted(pool, key=lambda example: example.length)]
        drawn = [order[i : i + size] for i in range(0, len(order), size)]
        rng.shuffle(drawn)
        for step, batch in enumerate(drawn, epoch * per_epoch):
            if step >= start:
                yield batch, random.Random(f"{seed} step {step}")


def by_length(lengths: Sequence[int], max_tokens: int, max_padding: float = math.inf) -> list[list[int]]:
    """Group indices, longest first, so that no group outgrows `max_tokens` once padded, or wastes `max_padding`."""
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


def count_labels(examples: Sequence[Example]) -> int:
    return max(1, sum(len(example.target) - example.target.count(IGNORE) for example in examples))
