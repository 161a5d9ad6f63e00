"""The cue-based retrieval model of Timkey and Linzen (2023): a recurrent network that makes one retrieval a word.

It has one layer and one head, and no positions, gates or residuals. As a parser, which is our own design, it reads the
sentence and goes on to write the output. train_mlm.py trains it as a language model. Shapes are as in model.py.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from data import PAD, Target
from model import NEG_INF, Batch, at
from nanocogs.fast import Dropout, Linear, linear
from nanocogs.parsers import word_level
from nanocogs.settings import Recipe, Settings
from t5_load import Architecture

RECIPE = Recipe(epochs=50, lr=2e-3, batch_size=64, warmup=0.04, like_lengths=True)
TAGGER_RECIPE = Recipe(epochs=4, lr=2e-3, batch_size=32, warmup=0.04, like_lengths=True)


@dataclass(frozen=True)
class Config:
    vocab_size: int
    dropout: float = 0.1
    width: int = 256
    attention: str = "learnt"  # or its authors' ablations, "uniform" and "none"
    tags: int = 0  # a language model's supertags; tag 0 stands for one that is not known
    alpha: float = 0.0  # their weight in its loss
    bos_token_id: int = PAD
    n_positions: int = 1024  # only a limit: the time for a sentence grows with the square of its length
    model_type: str = "cbr"


@dataclass
class State:
    h: Tensor  # (B, D)
    keys: Tensor  # (B, tokens so far, D)
    values: Tensor
    bias: Tensor  # (B, tokens so far): hides a source's padding

    def move(self, from_slots: Tensor, to_slots: Tensor) -> None:
        for tensor in self.h, self.keys, self.values, self.bias:
            tensor[to_slots] = tensor[from_slots]


def block(inputs: int, outputs: int, dropout: float) -> nn.Module:
    return nn.Sequential(Linear(inputs, outputs), nn.LayerNorm(outputs), nn.Tanh(), Dropout(dropout))


class CBR(nn.Module):
    max_tokens: int | None = 8192  # in a pass. A recurrent network is slow on the few rows that would otherwise fit

    def __init__(self, c: Config) -> None:
        super().__init__()
        self.config = c
        d = c.width
        self.embedding = nn.Embedding(c.vocab_size, d)
        self.cue = block(2 * d, d, c.dropout)
        self.update = nn.Sequential(block(4 * d, 4 * d, c.dropout), block(4 * d, 3 * d, c.dropout))
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)

    def retrieve(self, q: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
        """The earlier words' values, weighted by how well their keys match the cue. The first word gets zeros."""
        if self.config.attention == "none" or not keys.shape[1]:
            return torch.zeros_like(q)
        if self.config.attention == "learnt":
            bias = bias + (keys * q[:, None]).sum(-1) * self.config.width**-0.5
        return (bias.softmax(-1).to(values.dtype)[..., None] * values).sum(1)

    def feed(self, ids: Tensor, state: State, padding: Tensor | None = None) -> Tensor:
        """Feed the state's first rows these tokens, one at a time. Returns h after each: (rows, T, D)."""
        h, keys, values, bias = (tensor[: len(ids)] for tensor in (state.h, state.keys, state.values, state.bias))
        if padding is None:
            padding = torch.zeros_like(ids, dtype=torch.bool)
        hs = []
        for e, skip in zip(self.embedding(ids).unbind(1), padding.split(1, 1), strict=True):
            q = self.cue(torch.cat([e, h], -1))
            a = self.retrieve(q, keys, values, bias)
            k, v, new = self.update(torch.cat([e, q, a, h], -1)).chunk(3, -1)
            keys = torch.cat([keys.to(k.dtype), k[:, None]], 1)
            values = torch.cat([values.to(v.dtype), v[:, None]], 1)
            bias = torch.cat([bias, skip * NEG_INF], 1)
            h = torch.where(skip, h, new)
            hs.append(h)
        state.h, state.keys, state.values, state.bias = h, keys, values, bias
        return torch.stack(hs, 1)

    def blank(self, rows: int) -> State:
        zeros = self.embedding.weight.new_zeros
        d = self.config.width
        return State(zeros(rows, d), zeros(rows, 0, d), zeros(rows, 0, d), zeros(rows, 0))

    def read(self, source: Tensor) -> State:
        state = self.blank(len(source))
        self.feed(source, state, source == PAD)
        return state

    def logits(self, x: Tensor) -> Tensor:
        return linear(x, self.embedding.weight)

    def forward(self, batch: Batch) -> Tensor:
        return batch.loss(self.logits(at(self.feed(batch.decoder_input, self.read(batch.source)), batch.scored)))

    def begin(self, source: Tensor, max_length: int) -> State:
        return self.read(source)

    def step(self, ids: Tensor, state: State) -> Tensor:
        return self.logits(self.feed(ids, state))


class LanguageModel(CBR):
    """The state before a word predicts that word, and the state after it predicts its supertag."""

    max_tokens = None

    def __init__(self, c: Config) -> None:
        super().__init__(c)
        self.tagger = nn.Linear(c.width, c.tags) if c.alpha else None

    def encode(self, ids: Tensor) -> Tensor:
        return self.feed(ids, self.blank(len(ids)))

    def forward(self, batch: Batch) -> Tensor:
        """The source is the words, and the target their tags. Dev loss is of the words alone."""
        h = self.encode(F.pad(batch.source, (1, 0), value=self.config.bos_token_id))
        loss = batch._replace(target=batch.source).loss(self.logits(at(h[:, :-1], batch.scored)))
        if not (self.training and self.tagger):
            return loss
        tags = batch.target.flatten()[batch.scored]
        tag_logits = self.tagger(at(h[:, 1:], batch.scored)).float()
        tag_loss = F.cross_entropy(tag_logits, tags, ignore_index=0, reduction="sum")
        return (loss + self.config.alpha * tag_loss) / (1 + self.config.alpha)


class Tagger(CBR):
    """It gives each word its tag of frames. A tag depends on later words too, so the model reads the sentence
    backwards, then a separator, and then forwards, and tags on that last pass. Reading twice is our design.
    """

    def __init__(self, c: Config) -> None:
        super().__init__(c)
        self.classifier = nn.Linear(c.width, c.tags)

    def encode(self, ids: Tensor) -> Tensor:
        """Each row ends in EOS, which serves as the separator. (B, S) -> (B, S, D)"""
        places = torch.arange(ids.shape[1], device=ids.device)
        words = (ids != PAD).sum(1, keepdim=True) - 1
        backwards = ids.gather(1, torch.where(places < words, words - 1 - places, places))
        return self.feed(ids, self.read(backwards))

    def logits(self, x: Tensor) -> Tensor:
        return self.classifier(x)

    def forward(self, batch: Batch) -> Tensor:
        return batch.loss(self.logits(at(self.encode(batch.source), batch.scored)))


def architecture(settings: Settings) -> Architecture:
    is_tagger = settings.head == "tagger"

    def build(target: Target, tokenizer: Tokenizer) -> CBR:
        config = Config(tokenizer.get_vocab_size(), settings.recipe.dropout, attention=settings.attention or "learnt")
        return Tagger(replace(config, width=128, tags=target.learnt["tags"])) if is_tagger else CBR(config)

    load = partial(word_level.load, config=Config, network=Tagger if is_tagger else CBR)
    return Architecture(word_level.tokenizer_for, build, load, TAGGER_RECIPE if is_tagger else RECIPE)
