"""Surprisal under a model that sees both sides of a word: train_mlm.py's, for any masked model and any text."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import torch
from tokenizers import Encoding, Tokenizer
from torch import Tensor, nn

from data import EOS, PAD
from model import T5, Batch, Bert, Model, at, pad
from nanocogs.cli import UserError, notice
from nanocogs.probes import Probe
from nanocogs.surprisal.text import around_mask, by_part
from train_mlm import Meter, Query, surprisal_of

Gap = list[list[int]]  # the tokens before a word, its own, and those after it


class MaskedMeter(Meter):
    """Only BERT's tokenizer treats a word alike wherever it stands, so this one tokenizes whole texts."""

    def __init__(self, model: Model, tokenizer: Tokenizer, special: dict[str, int]) -> None:
        """`special` has the tokenizer's cls_token, sep_token, mask_token and unk_token."""
        if not special.keys() >= {"cls_token", "sep_token", "mask_token"}:
            raise UserError("the tokenizer of a masked model needs a cls_token, a sep_token and a mask_token")
        self.model = model.eval()
        self.tokenizer = tokenizer
        self.start, self.end, self.mask = special["cls_token"], special["sep_token"], special["mask_token"]
        self.unknown = special.get("unk_token")
        self.takes_shift = isinstance(model, Bert)
        self.window = getattr(model.config, "max_position_embeddings", 512)  # T5 has no limit, but was trained on 512

    def pieces(self, text: str) -> list[int]:
        return self.tokenizer.encode(" ".join(text.split()), add_special_tokens=False).ids

    def gap(self, probe: Probe) -> Gap:
        parts = around_mask(probe.sentence, probe.target)
        encoding = self.tokenizer.encode("".join(parts), add_special_tokens=False)
        return by_part(parts, encoding.offsets, encoding.ids)

    def target(self, probe: Probe) -> list[int]:
        return self.gap(probe)[1]

    def queries(self, probe: Probe) -> list[Query]:
        gap = self.gap(probe)
        length = sum(map(len, gap)) + 2 + probe.shift
        if length > self.window:
            raise UserError(f"{probe.sentence[:40]!r}... takes {length} positions, and the model has {self.window}")
        return self.in_turn(gap, probe.shift)

    def gaps(self, text: Encoding) -> Iterator[Gap]:
        """One for each of the tokenizer's own words, as in Kauf and Ivanova (2023). To BERT's, well-known is three.

        In a text that is too long for the model, a word stands in the middle of a window of its own.
        """
        tokens = text.ids
        size = self.window - 2
        if len(tokens) > size:
            notice(f"long texts are scored through a window of {self.window} tokens, centred on each word", once=True)
        start = 0
        for _, word in groupby(text.word_ids):
            end = start + len(list(word))
            left = max(0, min((start + end - size) // 2, len(tokens) - size))
            yield [tokens[left:start], tokens[start:end], tokens[end : left + size]]
            start = end

    def token_bits(self, texts: Sequence[Encoding], corrected: bool) -> list[list[list[float]]]:
        """Pseudo-surprisal: each token is given all the other words, and its own word's earlier tokens."""
        queries = (query for text in texts for gap in self.gaps(text) for query in self.in_turn(gap))
        bits: list[float] = []
        while some := list(islice(queries, 8192)):  # each holds a whole window, so only some are held at a time
            bits += surprisal_of(self.model, some)
        left = iter(bits)
        return [[list(islice(left, len(text)))] for text in texts]


class Infiller(nn.Module):
    """A T5 at the task of its pretraining, with the methods of a BERT.

    The encoder reads `The cat <extra_id_0> a mat slept.`, and the decoder writes `<extra_id_0> on`.
    """

    def __init__(self, t5: T5, sentinel: int) -> None:
        super().__init__()
        self.t5 = t5
        self.sentinel = sentinel
        self.config = t5.config
        self.embedding = t5.embedding

    def states(self, source: Tensor, written: Sequence[Sequence[int]]) -> Tensor:
        """(B, T, D). State t predicts the token that follows t of those written after the sentinel."""
        previous = pad([[PAD, self.sentinel, *tokens] for tokens in written]).to(source.device)
        return self.t5.decode(previous, self.t5.read(source))[:, 1:]

    def encode(self, ids: Tensor, shift: Tensor, places: Tensor) -> Tensor:
        """A row is the source up to its EOS, and then the word's tokens so far. Returns its last state: (B, D)."""
        rows = ids.tolist()
        sources = [row[: row.index(EOS) + 1] for row in rows]
        written = [row[row.index(EOS) + 1 :] for row in rows]
        x = self.states(pad(sources).to(ids.device), written)
        return torch.stack([x[i, len(tokens)] for i, tokens in enumerate(written)])

    def logits(self, x: Tensor) -> Tensor:
        return self.t5.logits(x)

    def forward(self, batch: Batch) -> Tensor:
        """The source has the sentinel, and the target is the word."""
        return batch.loss(self.logits(at(self.states(batch.source, batch.target[:, :-1].tolist()), batch.scored)))


class T5Meter(MaskedMeter):
    """One sentinel stands for the word. The sentinel that would close it is not scored: that one's surprisal tells how
    long the gaps of pretraining were, and no other kind of model is charged for a gap's length.
    """

    def __init__(self, t5: T5, tokenizer: Tokenizer) -> None:
        ids = tokenizer.get_vocab()
        sentinel = ids.get("▁<extra_id_0>", ids.get("<extra_id_0>"))  # the first is mT5's
        if sentinel is None or ids.get("</s>") != EOS or "<unk>" not in ids:
            raise UserError("the tokenizer of a T5 needs <extra_id_0>, <unk>, and </s> as token 1")
        special = {"cls_token": PAD, "sep_token": EOS, "mask_token": sentinel, "unk_token": ids["<unk>"]}
        super().__init__(Infiller(t5, sentinel), tokenizer, special)

    def in_turn(self, gap: Gap, shift: int = 0) -> list[Query]:
        before, word, after = gap
        return [Query([*before, self.mask, *after, EOS, *word[:i]], 0, [token], 0) for i, token in enumerate(word)]
