"""Surprisal from left to right; and a user's table of stimuli, scored by word, by region or in minimal pairs."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import torch
from tokenizers import Tokenizer
from torch import Tensor
from tqdm import tqdm

import data
import prefixes
import probes
import stats
from cli import UserError, notice
from gpt2 import GPT2
from on_disk import OnDisk
from probes import MASK, Probe
from reader import ID, NAMES, Columns, Format, Table, by_name, plain, read_roles, tsv
from tables import percent
from training import pad

CHUNK = 2000  # sentences that are scored before any is written
MAX_TOKENS = 1024  # in a forward pass
MAX_NODES = 512  # in a tree of prefixes, whose attention grows with their square
CONDITIONS = ("condition", "uid", "category", "phenomenon", "paradigm")  # by the first of these, pairs are summed up
_LONG_CELL = 5000  # characters; to repeat a longer cell for each word would make the output quadratic
_STOP = r"[.?!…。।؟][\"'”’)]*$"
Words = list[tuple[str, float]]  # each with its surprisal in bits


class Scorer(Protocol):
    def check(self, sentence: str) -> None: ...

    def words(self, sentences: Sequence[str]) -> list[Words]: ...


def _start_token(tokenizer: Tokenizer, special: dict[str, int], configured: int | None) -> int:
    """The token that the tokenizer itself puts first, or else the one that it calls its start."""
    framed = tokenizer.encode("a")
    start = framed.ids[0] if framed.special_tokens_mask[:1] == [1] else special.get("bos_token")
    if start is not None:
        if configured not in (start, None):
            token = tokenizer.id_to_token(start)
            notice(f"each text follows the tokenizer's start token {token!r}, not config.json's number {configured}")
        return start
    start = special.get("eos_token", configured)
    if start is None or start not in range(tokenizer.get_vocab_size()):
        raise UserError("the tokenizer has no token to start a text with: name a bos_token in tokenizer_config.json")
    whose = "its end token" if "eos_token" in special else "config.json's"
    notice(f"the tokenizer has no start token, so each text follows {whose}, {tokenizer.id_to_token(start)!r}")
    return start


class LeftToRight:
    """Measures surprisal, in bits. A text follows the start token, and a word has the space before it."""

    masked = False

    def __init__(self, model: Any, tokenizer: Tokenizer, special: dict[str, int] | None = None) -> None:
        """`special` has the tokenizer's bos_token, eos_token and unk_token. Without it, the config names the start."""
        self.model = model.eval()
        self.tokenizer = tokenizer
        self.special = special or {}
        self.start = model.config.bos_token_id
        if special is not None:
            self.start = _start_token(tokenizer, special, self.start)
        if max(tokenizer.get_vocab_size(with_added_tokens=False) - 1, self.start) >= model.config.vocab_size:
            raise UserError("the tokenizer or the start token does not fit the model's config.json")
        tokenizer.encode_special_tokens = True  # a user's text that looks like one is only text
        self.unknown = self.special.get("unk_token")
        self.window = model.config.n_positions
        self.boundaries: list[int] = []  # the tokens before which a word ends, if `correct_boundaries` was called
        self.say_once = functools.cache(notice)

    def correct_boundaries(self) -> None:
        """From now on, the probability that a word ends counts for that word, and not for the next."""
        letter, tokens = self.pieces("a"), range(min(self.tokenizer.get_vocab_size(), self.model.config.vocab_size))
        written = self.tokenizer.decode_batch([[*letter, token] for token in tokens], skip_special_tokens=False)
        skip = len(self.tokenizer.decode(letter, skip_special_tokens=False))
        spaced = {token for token in tokens if written[token][skip : skip + 1].isspace()}
        if len(spaced) in (0, len(tokens)):
            raise UserError("this model needs no correction of boundaries: its tokens do not begin with their space")
        self.boundaries = sorted(spaced | {self.special.get("eos_token", self.start)})

    def pieces(self, text: str) -> list[int]:
        return self.tokenizer.encode(" ".join(text.split()), add_special_tokens=False).ids

    def check(self, sentence: str) -> None:
        probes.check_length(sentence)
        if max(self.pieces(sentence), default=0) >= self.model.config.vocab_size:
            raise UserError("the text has a token that the model lacks: the tokenizer does not fit it")

    def states(self, rows: Sequence[list[int]]) -> Iterator[tuple[Tensor, dict[int, list[int]]]]:
        """Pass by pass: some states, (N, D), and for some rows the number of the state that predicts each token."""
        device = self.model.embedding.weight.device
        if isinstance(self.model, GPT2):
            for tree in prefixes.trees(rows, self.start, MAX_NODES):
                yield self.model.encode(pad([tree.ids]).to(device), tree.sees().to(device))[0], tree.paths
            return
        for group in data.pieces(list(map(len, rows)), MAX_TOKENS, MAX_TOKENS / 20):
            x = self.model.encode(pad([[self.start, *rows[i][:-1]] for i in group]).to(device))
            places = {i: [n * x.shape[1] + t for t in range(len(rows[i]))] for n, i in enumerate(group)}
            yield x.flatten(0, 1), places

    @torch.inference_mode()
    def _predict(self, rows: list[list[int]], skips: list[int]) -> list[list[list[float]]]:
        """For each token of a row but its first `skip`: its surprisal, and that of any boundary in its place."""
        found: list[list[list[float]]] = [[] for _ in rows]
        for x, places in self.states(rows):
            states = [n for i in places for n in places[i][skips[i] :]]
            tokens = [token for i in places for token in rows[i][skips[i] :]]
            which = torch.tensor(states, dtype=torch.long, device=x.device)
            if len(set(states)) < 0.9 * len(x):  # else picking the states that are needed would cost more than it saves
                needed, which = which.unique(return_inverse=True)
                x = x[needed]
            logits = self.model.logits(x)
            log_p = torch.log_softmax(logits, -1, out=logits)
            both = torch.stack([log_p[which, tokens], log_p[:, self.boundaries].logsumexp(-1)[which]], -1)
            flat = iter((both / -math.log(2)).clamp(min=0).tolist())
            for i in places:
                found[i] = list(islice(flat, len(rows[i]) - skips[i]))
        return found

    def _slide(self, rows: Sequence[list[int]], skips: Sequence[int]) -> list[list[list[float]]]:
        """As `_predict`, for rows of any length. A window scores the tokens that the one before it did not reach."""
        stride = self.window // 2
        owners, windows, seen = [], [], []
        for i, row in enumerate(rows):
            done = skips[i]
            for left in range(0, len(row), stride):
                right = min(left + self.window, len(row))
                if right > done:
                    owners.append(i)
                    windows.append(row[left:right])
                    seen.append(done - left)
                    done = right
            if len(row) > self.window:
                self.say_once(f"long texts are scored through a window of {self.window} tokens, with stride {stride}")
        found: list[list[list[float]]] = [[] for _ in rows]
        for i, values in zip(owners, self._predict(windows, seen), strict=True):
            found[i] += values
        return found

    def bits(self, rows: Sequence[list[int]], skips: Sequence[int] = ()) -> list[list[float]]:
        """Of each token, given those before it. `skips` says how many of each row are only context."""
        skips = skips or [0] * len(rows)
        if not self.boundaries:
            return [[bits for bits, _ in values] for values in self._slide(rows, skips)]
        boundaries, found = set(self.boundaries), []
        ended = [[*row, self.boundaries[0]] for row in rows]  # the last word ends too
        for row, skip, values in zip(ended, skips, self._slide(ended, skips), strict=True):
            moved = [ends if token in boundaries else 0.0 for token, (_, ends) in zip(row[skip:], values, strict=True)]
            found.append([max(0.0, bits - moved[t]) + moved[t + 1] for t, (bits, _) in enumerate(values[:-1])])
        return found

    def words(self, sentences: Sequence[str]) -> list[Words]:
        """A token that spans two words, as ." does, counts for the first."""
        split = list(map(probes.spaced_words, sentences))
        encodings = self.tokenizer.encode_batch(["".join(words) for words in split], add_special_tokens=False)
        found = []
        for words, encoding, bits in zip(split, encodings, self.bits([e.ids for e in encodings]), strict=True):
            sums = map(math.fsum, probes.by_part(words, encoding.offsets, bits))
            found.append(list(zip(map(str.strip, words), sums, strict=True)))
        return found

    def probe(self, sentence: str, target: str, shift: int = 0) -> Probe:
        """A user's, checked. What follows the mask plays no part."""
        sentence = probes.one_mask(sentence)
        before, after = sentence.split(MASK)
        if shift or not target.strip():
            raise UserError("only a BERT takes a `shift`" if shift else "no target")
        probes.check_whole_words(before, target, after)
        if self.pieces(before + target)[: len(self.pieces(before))] != self.pieces(before):
            raise UserError("the tokenizer joins the target to what comes before it: put both in the target")
        self.check(before + target)
        return Probe(sentence, target, "", 0, 0)

    def target(self, probe: Probe) -> list[int]:
        before = probe.sentence.split(MASK)[0]
        return self.pieces(before + probe.target)[len(self.pieces(before)) :]

    def word(self, items: Sequence[Probe]) -> list[float]:
        """The surprisal of each target."""
        rows = [self.pieces(probe.sentence.split(MASK)[0] + probe.target) for probe in items]
        skips = [len(row) - len(self.target(probe)) for row, probe in zip(rows, items, strict=True)]
        return list(map(sum, self.bits(rows, skips)))


# ---------------------------------------------------------------- a user's table


def by_region(words: Words, regions: Sequence[str]) -> Words:
    """Sum a text's words over its regions, which are the text when joined by spaces."""
    left = iter(words)
    return [(text, sum(bits for _, bits in islice(left, len(probes.spaced_words(text))))) for text in regions]


def check_text(scorer: Scorer, text: str, where: str = "") -> None:
    try:
        if not text.strip() or MASK in text.upper():
            raise UserError(f"{MASK} is for probes" if text.strip() else "the sentence is empty")
        scorer.check(text)
    except UserError as error:
        raise UserError(f"{where}{error}") from error


def checked(scorer: Scorer, table: Table, columns: Sequence[int], added: Sequence[str]) -> list[str]:
    """The header to write. Every row is checked before the first is scored."""
    header = table.header or (["sentence"] if table.width == 1 else list(map(table.label, range(table.width))))
    for name in added:
        if plain(name) in map(plain, header):
            or_else = ", or if a row is part of a text, see --by" if name in ("position", "word") else ""
            raise UserError(f"{table.path} already has a {name} column: rename it{or_else}")
    for number, cells in table.rows:
        for i in columns:
            check_text(scorer, cells[i], f"{table.path}:{number}: ")
    return [*header, *added]


def _words_of(scorer: Scorer, texts: list[str], used: set[str]) -> list[Words]:
    """Each distinct text is scored once. Its words are also added to `used`."""
    distinct = list(dict.fromkeys(texts))
    found = dict(zip(distinct, scorer.words(distinct), strict=True))
    used.update(word for words in found.values() for word, _ in words)
    return [found[text] for text in texts]


def scored(scorer: Scorer, table: Table, columns: list[int], used: set[str]) -> Iterator[tuple[list[str], list[Words]]]:
    """Each row with the words of its sentences."""
    with tqdm(total=len(table.rows), unit=" rows", disable=None, leave=False) as bar:
        left = (cells for _, cells in table.rows)
        while rows := list(islice(left, CHUNK)):
            words = iter(_words_of(scorer, [cells[i] for cells in rows for i in columns], used))
            yield from ((cells, list(islice(words, len(columns)))) for cells in rows)
            bar.update(len(rows))


def line(cells: Sequence[object]) -> str:
    """A cell that a spreadsheet would run as a formula gets a ' before it."""
    return tsv([[re.sub(r"(?m)^(?=[=+@-].)(?![-+][\d.,eE+-]*$)", "'", str(cell)) for cell in cells]])


def _in_unit(bits: float, unit: str) -> str:
    return f"{bits if unit == 'bits' else bits * math.log(2):.4f}"


def _looks_like_regions(table: Table, column: int) -> bool:
    """Many rows stop short, and a header says why, or else texts seem to start or end in only some rows."""
    if table.holds(column, re.compile(_STOP), share=0.6):
        return False
    if any(re.search("region|zone|segment|roi|token|word", name.lower()) for name in table.header or []):
        return True
    return table.holds(column, re.compile("^[a-z]"), 0.3) and table.holds(column, re.compile(f"^[A-Z]|{_STOP}"), 0)


def word_by_word(
    scorer: Scorer, path: Path, given: Format, unit: str, used: set[str], spaces: bool = False
) -> Iterator[str]:
    """A line for each word of each row. With `spaces`, punctuation stays with its word."""
    names = {"sentence": NAMES["sentence"]}

    def unaided(table: Table) -> Columns:
        found = by_name(table, names, ["sentence"])
        if not found and not given.roles and table.column(["word"]) is not None:
            raise table.refusal("it has a word a row", "Name in --by the columns that tell its texts apart")
        return found

    table, columns = read_roles(path, given, names, ["sentence"], unaided, OnDisk)
    column = columns["sentence"]
    header = checked(scorer, table, [column], ["position", "word", f"surprisal_{unit}"])
    if _looks_like_regions(table, column):
        notice("warning: each row is scored as a new text; if rows are the words or regions of longer ones, see --by")
    yield line(header)
    for cells, (words,) in scored(scorer, table, [column], used):
        kept = [f"{cell[:60]}..." if len(cell) > _LONG_CELL else cell for cell in cells]
        for position, (word, bits) in enumerate(by_region(words, cells[column].split()) if spaces else words, 1):
            yield line([*kept, position, word, _in_unit(bits, unit)])


def _read_regions(path: Path, given: Format, by: list[str]) -> tuple[Table, int, list[int]]:
    """The table, the column of its text, and the columns `by`."""
    names = {"sentence": (*NAMES["sentence"], "word")}

    def unaided(table: Table) -> Columns:
        table = table.without([i for i in range(table.width) if i in map(table.find, by) or table.holds(i, ID, 0.9)])
        if sum(plain(name) in names["sentence"] for name in table.header or []) > 1:
            return {}  # such as a word beside its whole sentence
        return by_name(table, names, ["sentence"])

    table, columns = read_roles(path, given, names, ["sentence"], unaided, known=list(map(plain, by)))
    keys = []
    for name in by:
        place = table.find(name)
        if place is None or place == columns["sentence"]:
            raise table.refusal(f"beside its text, there is no column {name!r}", "Name one of these in --by")
        keys.append(place)
    return table, columns["sentence"], keys


def in_context(scorer: Scorer, path: Path, given: Format, unit: str, used: set[str], by: list[str]) -> Iterator[str]:
    """A line for each row. The rows that agree in the columns `by` are one text, in their order."""
    table, column, keys = _read_regions(path, given, by)
    header = checked(scorer, table, [], [f"surprisal_{unit}"])
    groups = defaultdict(list)
    for i, (number, cells) in enumerate(table.rows):
        groups[tuple(cells[key] for key in keys)].append(i)
        if keys and not any(cells[key] for key in keys):
            raise UserError(f"{path}:{number}: the row has nothing in the columns of --by, so it belongs to no text")
    regions = [[table.rows[i][1][column] for i in group] for group in groups.values()]
    texts = list(map(" ".join, regions))
    for group, text in zip(groups.values(), texts, strict=True):
        check_text(scorer, text, f"{path}:{table.rows[group[0]][0]}: ")
    notice(f"{len(table.rows):,} row(s) make {len(texts):,} text(s)")
    bits: dict[int, float] = {}
    for group, parts, words in zip(groups.values(), regions, _words_of(scorer, texts, used), strict=True):
        bits |= {i: value for i, (_, value) in zip(group, by_region(words, parts), strict=True)}
    yield line(header)
    yield from (line([*cells, _in_unit(bits[i], unit)]) for i, (_, cells) in enumerate(table.rows))


def minimal_pairs(scorer: Scorer, path: Path, given: Format, unit: str, used: set[str]) -> Iterator[str]:
    names = {"good": ["sentence good", "good"], "bad": ["sentence bad", "bad"], "category": CONDITIONS[:1]}
    table, roles = read_roles(path, given, names, ["good", "bad"], store=OnDisk)
    columns = [roles["good"], roles["bad"]]
    candidates = [roles.get("category"), *(table.column([name]) for name in CONDITIONS)]
    condition = next((i for i in candidates if i is not None), None)
    yield line(checked(scorer, table, columns, [f"good_{unit}", f"bad_{unit}"]))
    gaps = defaultdict(list)
    for cells, both in scored(scorer, table, columns, used):
        good, bad = (_in_unit(sum(bits for _, bits in words), unit) for words in both)
        gaps["" if condition is None else cells[condition]].append(float(bad) - float(good))
        yield line([*cells, good, bad])
    everything = [gap for values in gaps.values() for gap in values]
    for name, values in [*(gaps.items() if condition is not None else []), ("(all)", everything)]:
        right = sum(value > 0 for value in values)
        gap, half = stats.t_interval(values)
        share = f"{right}/{len(values)} pairs ({percent(100 * right / len(values))}%)"
        size = f"{gap:.2f}" if half is None else f"{gap:.2f} ± {half:.2f}"
        notice(f"{name}: the good one is likelier in {share}; bad minus good is {size} {unit}")
