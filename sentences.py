"""Whole sentences, word by word or in minimal pairs, under a masked model or one that reads from left to right."""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import torch
from tokenizers import Tokenizer
from torch import Tensor
from tqdm import tqdm

import data
import prefixes
import stats
from cli import UserError, notice
from gpt2 import GPT2
from on_disk import OnDisk
from probes import MASK, Probe, one_mask
from reader import NAMES, Format, Table, plain, read_table, tsv
from tables import percent
from training import pad

if TYPE_CHECKING:
    from systems.cbr import LanguageModel

CHUNK, MAX_TOKENS = 2000, 1024  # sentences scored before any is written; tokens in a forward pass
MAX_NODES = 512  # in a tree of prefixes, whose attention grows with their square
CONDITIONS = ("condition", "uid", "category", "phenomenon", "paradigm")  # by the first of these, pairs are summed up
Words = list[tuple[str, float]]  # each with its surprisal in bits


class Scorer(Protocol):
    def check(self, sentence: str) -> None: ...

    def words(self, sentences: Sequence[str]) -> list[Words]: ...


class LeftToRight:
    """Measures surprisal, in bits. A sentence follows the start token, and a word has the space before it."""

    masked = False

    def __init__(self, model: "GPT2 | LanguageModel", tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer = model.eval(), tokenizer
        if max(tokenizer.get_vocab_size() - 1, model.config.bos_token_id) >= model.config.vocab_size:
            raise UserError("the tokenizer or the start token does not fit the model's config.json")
        tokenizer.encode_special_tokens = True  # a user's text that looks like one is only text

    def pieces(self, text: str) -> list[int]:
        return self.tokenizer.encode(" ".join(text.split()), add_special_tokens=False).ids

    def written(self, sentence: str) -> str:
        return sentence

    def check(self, sentence: str) -> None:
        if (length := len(self.pieces(sentence))) > self.model.config.n_positions:
            raise UserError(f"the sentence takes {length} positions, and the model has {self.model.config.n_positions}")

    def states(self, rows: Sequence[list[int]]) -> Iterator[tuple[Tensor, dict[int, list[int]]]]:
        """Pass by pass: some states, (N, D), and for some rows the number of the state that predicts each piece."""
        device, start = self.model.embedding.weight.device, self.model.config.bos_token_id
        if isinstance(self.model, GPT2):
            for tree in prefixes.trees(rows, start, MAX_NODES):
                yield self.model.encode(pad([tree.ids]).to(device), tree.sees().to(device))[0], tree.paths
            return
        for group in data.pieces(list(map(len, rows)), MAX_TOKENS, MAX_TOKENS / 20):
            x = self.model.encode(pad([[start, *rows[i][:-1]] for i in group]).to(device))
            places = {i: [n * x.shape[1] + t for t in range(len(rows[i]))] for n, i in enumerate(group)}
            yield x.flatten(0, 1), places

    @torch.inference_mode()
    def bits(self, rows: Sequence[list[int]]) -> list[list[float]]:
        """Of each piece, given those before it."""
        found = [list[float]() for _ in rows]
        for x, places in self.states(rows):
            logits = self.model.logits(x)
            states, pieces = [n for i in places for n in places[i]], [piece for i in places for piece in rows[i]]
            log_p = torch.log_softmax(logits, -1, out=logits)[states, pieces]
            flat = iter((log_p / -math.log(2)).clamp(min=0).tolist())
            for i in places:
                found[i] = list(islice(flat, len(rows[i])))
        return found

    def words(self, sentences: Sequence[str]) -> list[Words]:
        """A piece that spans two words, as ." does, counts for the first."""
        texts, scored = [" ".join(sentence.split()) for sentence in sentences], []
        encodings = self.tokenizer.encode_batch(texts, add_special_tokens=False)
        for text, encoding, bits in zip(texts, encodings, self.bits([e.ids for e in encodings]), strict=True):
            words = list(data.WORD.finditer(text))
            ends, sums = [word.end() for word in words[:-1]], [0.0] * len(words)
            for (start, _), value in zip(encoding.offsets, bits, strict=True):
                sums[bisect_right(ends, start)] += value
            scored.append([(word[0], value) for word, value in zip(words, sums, strict=True)])
        return scored

    def probe(self, sentence: str, target: str, shift: int = 0) -> Probe:
        """A user's, checked. What follows the mask plays no part."""
        before, after = (sentence := one_mask(sentence)).split(MASK)
        if shift or not target.strip():
            raise UserError("only a masked model takes a `shift`" if shift else "no target")
        if re.search(r"\w\Z", before) and re.match(r"\w", target) or re.match(r"\w\w", target[-1] + after):
            raise UserError(f"{MASK} must stand for whole words: put all of the word in the target")
        if self.pieces(before + target)[: len(self.pieces(before))] != self.pieces(before):
            raise UserError("the tokenizer joins the target to what comes before it: put both in the target")
        self.check(before + target)
        return Probe(sentence, target, "", 0, 0)

    def target(self, probe: Probe) -> list[int]:
        before = probe.sentence.split(MASK)[0]
        return self.pieces(before + probe.target)[len(self.pieces(before)) :]

    def word(self, items: Sequence[Probe]) -> list[float]:
        """The surprisal of each target."""
        rows = self.bits([self.pieces(probe.sentence.split(MASK)[0] + probe.target) for probe in items])
        return [sum(bits[-len(self.target(probe)) :]) for probe, bits in zip(items, rows, strict=True)]


def checked(scorer: Scorer, table: Table, columns: Sequence[int], added: Sequence[str]) -> list[str]:
    """The header to write. Every row is checked before the first is scored."""
    header = table.header or ["sentence"]
    if taken := [name for name in added if plain(name) in map(plain, header)]:
        raise UserError(f"{table.path} already has a {taken[0]} column: rename it")
    for line, cells in table.rows:
        try:
            for sentence in (cells[i] for i in columns):
                if not sentence or MASK in sentence.upper():
                    raise UserError(f"{MASK} is for --probes" if sentence else "the sentence is empty")
                scorer.check(sentence)
        except UserError as error:
            raise UserError(f"{table.path}:{line}: {error}") from error
    return [*header, *added]


def scored(scorer: Scorer, table: Table, columns: list[int], used: set[str]) -> Iterator[tuple[list[str], list[Words]]]:
    """Each row with its sentences' words. These are also added to `used`."""
    with tqdm(total=len(table.rows), unit=" rows", disable=None, leave=False) as bar:
        left = (cells for _, cells in table.rows)
        while rows := list(islice(left, CHUNK)):
            words = iter(found := scorer.words([cells[i] for cells in rows for i in columns]))
            used.update(word.lower() for sentence in found for word, _ in sentence)
            yield from ((cells, list(islice(words, len(columns)))) for cells in rows)
            bar.update(len(rows))


def line(cells: Sequence[object]) -> str:
    """A cell that a spreadsheet would run as a formula gets a ' before it."""
    return tsv([[re.sub(r"(?m)^(?=[=+@-].)(?![-+][\d.,eE+-]*$)", "'", str(cell)) for cell in cells]])


def word_by_word(scorer: Scorer, path: Path, given: Format, unit: str, used: set[str]) -> Iterator[str]:
    table, scale = read_table(path, given, NAMES["sentence"], OnDisk), 1 if unit == "bits" else math.log(2)
    if (column := table.column(NAMES["sentence"])) is None and len(table.rows[0][1]) > 1:
        raise UserError(f"{path} needs a header with a `sentence` column, or else one sentence a line")
    yield line(checked(scorer, table, [column or 0], ["position", "word", f"surprisal_{unit}"]))
    for cells, (words,) in scored(scorer, table, [column or 0], used):
        yield from (line([*cells, i, word, f"{bits * scale:.4f}"]) for i, (word, bits) in enumerate(words, 1))


def minimal_pairs(scorer: Scorer, path: Path, given: Format, unit: str, used: set[str]) -> Iterator[str]:
    names, scale = ("sentence good", "sentence bad"), 1 if unit == "bits" else math.log(2)
    table = read_table(path, given, names, OnDisk)
    if len(columns := [i for name in names if (i := table.column([name])) is not None]) < 2:
        raise UserError(f"{path} needs a header with a `sentence_good` and a `sentence_bad` column")
    condition = next((i for name in CONDITIONS if (i := table.column([name])) is not None), None)
    yield line(checked(scorer, table, columns, [f"good_{unit}", f"bad_{unit}"]))
    gaps = defaultdict(list)
    for cells, both in scored(scorer, table, columns, used):
        good, bad = (scale * sum(bits for _, bits in words) for words in both)
        gaps["" if condition is None else cells[condition]].append(round(bad, 4) - round(good, 4))
        yield line([*cells, f"{good:.4f}", f"{bad:.4f}"])
    everything = [gap for values in gaps.values() for gap in values]
    for name, values in [*(gaps.items() if condition is not None else []), ("(all)", everything)]:
        right, (gap, half) = sum(value > 0 for value in values), stats.mean_interval(values)
        share = f"{right}/{len(values)} pairs ({percent(100 * right / len(values))}%)"
        notice(f"{name}: the good one is likelier in {share}; bad less good is {gap:.2f} ± {half:.2f} {unit}")
