"""Surprisal under a causal model, which reads from left to right. Shapes are as in model.py."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from tokenizers import Encoding, Tokenizer
from torch import Tensor

import data
from data import IGNORE, Example
from model import Model, at, collate
from nanocogs.cli import UserError, notice
from nanocogs.probes import Probe
from nanocogs.surprisal.gpt2 import first_with_prefix
from nanocogs.surprisal.text import around_mask

MAX_TOKENS = 1024  # in a forward pass


def start_token(tokenizer: Tokenizer, special: dict[str, int], configured: int | None) -> int:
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


class CausalMeter:
    """As train_mlm.Meter, but a word is given only the start token and the words before it."""

    masked = False
    takes_shift = False
    corrects = False  # whether every surprisal has its boundaries corrected

    def __init__(self, model: Model, tokenizer: Tokenizer, special: dict[str, int]) -> None:
        """`special` has the tokenizer's bos_token, eos_token and unk_token, where it has them."""
        self.model = model.eval()
        self.tokenizer = tokenizer
        self.start = start_token(tokenizer, special, model.config.bos_token_id)
        self.end = special.get("eos_token", self.start)
        self.unknown = special.get("unk_token")
        self.window = model.config.n_positions
        if max(tokenizer.get_vocab_size(with_added_tokens=False) - 1, self.start) >= model.config.vocab_size:
            raise UserError("the tokenizer or the start token does not fit the model's config.json")
        # How the tokenizer writes the space that a token begins with, if its tokens do so.
        self.space = next((token[0] for token in tokenizer.encode("a a").tokens if token[0] in "Ġ▁"), None)

    def pieces(self, text: str) -> list[int]:
        return self.tokenizer.encode(" ".join(text.split()), add_special_tokens=False).ids

    def target(self, probe: Probe) -> list[int]:
        before, target, _ = around_mask(probe.sentence, probe.target)
        return self.pieces(before + target)[len(self.pieces(before)) :]

    def word(self, items: Sequence[Probe]) -> list[float]:
        """The surprisal of each probe's target."""
        parts = [around_mask(probe.sentence, probe.target) for probe in items]
        rows = [self.pieces(before + target) for before, target, _ in parts]
        skips = [len(self.pieces(before)) for before, _, _ in parts]
        return [math.fsum(bits[-1]) for bits in self.bits(rows, skips, self.corrects)]

    def token_bits(self, texts: Sequence[Encoding], corrected: bool) -> list[list[list[float]]]:
        return self.bits([text.ids for text in texts], [0] * len(texts), corrected)

    def bits(self, rows: list[list[int]], skips: list[int], corrected: bool) -> list[list[list[float]]]:
        """For each row, a list of the surprisal of its tokens past `skip`; if `corrected`, a second with that done."""
        rows = [[*row, self.end] for row in rows] if corrected else rows  # the last word must end too
        windows = [list(self.windows(row, skip)) for row, skip in zip(rows, skips, strict=True)]
        predicted = iter(self.predict([example for examples in windows for example in examples], corrected))
        found = []
        for row, skip, examples in zip(rows, skips, windows, strict=True):
            values = [triple for _ in examples for triple in next(predicted)]
            plain = [triple[0] for triple in values]
            found.append([plain[:-1], self.correct(row[skip:], values, skip == 0)] if corrected else [plain])
        return found

    def windows(self, row: list[int], skip: int = 0) -> Iterator[Example]:
        """Each follows the start token, and scores the tokens that the one before it did not reach."""
        stride = self.window // 2
        if len(row) > self.window:
            notice(f"long texts are scored through a window of {self.window} tokens, with stride {stride}", once=True)
        for left in range(0, len(row), stride):
            right = min(left + self.window, len(row))
            if right > skip:
                yield Example([self.start, *row[left : right - 1]], [IGNORE] * (skip - left) + row[skip:right])
                skip = right

    @torch.inference_mode()
    def predict(self, examples: list[Example], with_kinds: bool) -> list[list[list[float]]]:
        """For each scored token: its surprisal, and `with_kinds`, that of either of the `kinds` in its place."""
        device = self.model.embedding.weight.device
        found: list[list[list[float]]] = [[] for _ in examples]
        order = sorted(range(len(examples)), key=lambda i: list(examples[i].source))  # like openings come together
        for group in data.by_length([examples[i].length for i in order], MAX_TOKENS, MAX_TOKENS / 50):
            batch = collate([examples[order[i]] for i in group], device)
            places, which = first_with_prefix(batch.source).flatten()[batch.scored].unique(return_inverse=True)
            logits = self.model.logits(at(self.model.encode(batch.source), places))  # (distinct prefixes, V)
            log_p = torch.log_softmax(logits, -1, out=logits)
            nats = -log_p[which, batch.target.flatten()[batch.scored]][:, None]  # (N, 1)
            if with_kinds:
                mass = self.kinds @ log_p.exp_().T  # (2, distinct prefixes)
                nats = torch.cat([nats, -mass.T[which].clamp(1e-37, 1).log()], 1)
            rows = (batch.scored // batch.source.shape[1]).tolist()
            for row, bits in zip(rows, (nats.abs() / math.log(2)).tolist(), strict=True):
                found[order[group[row]]].append(bits)
        return found

    @cached_property
    def spaced(self) -> set[int]:
        """The tokens that begin with a space, and so begin a word."""
        return {number for token, number in self.tokenizer.get_vocab().items() if token[:1] == self.space}

    @cached_property
    def kinds(self) -> Tensor:
        """(2, V): 1 for the spaced tokens, and 1 for the others. The end of the text is among both."""
        numbers = range(self.model.config.vocab_size)
        spaced = torch.tensor([number in self.spaced for number in numbers])
        kinds = torch.stack([spaced, ~spaced]).float()
        kinds[:, self.tokenizer.get_vocab_size() :] = 0  # spare rows of the embedding, which are no tokens
        kinds[:, self.end] = 1
        return kinds.to(self.model.embedding.weight.device)

    def correct(self, tokens: list[int], values: list[list[float]], starts_text: bool) -> list[float]:
        """Pimentel and Meister's (2024): that a word ends counts for that word, and that it begins is given."""
        corrected = []
        for t, (bits, of_spaced, of_others) in enumerate(values[:-1]):
            if tokens[t] in self.spaced:
                bits -= of_spaced
            elif t == 0 and starts_text:  # a first word has no space, so it competes only with tokens that have none
                bits -= of_others
            ends_word = tokens[t + 1] in self.spaced or t + 2 == len(tokens)
            corrected.append(max(0.0, bits) + (values[t + 1][1] if ends_word else 0.0))
        return corrected
