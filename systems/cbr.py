"""The cue-based retrieval model of Timkey and Linzen (2023): a recurrent network that makes one retrieval a word.

It has one layer and one head, and no positions, gates or residuals. As a parser, which is our own design, it reads the
sentence and goes on to write the output. left_to_right.py trains it as a language model. Shapes are as in model.py.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import t5_load
from codec import Codec
from fast import Dropout, Linear, summed_cross_entropy
from model import HIDDEN, PAD, Batch, at
from systems import Spec, network
from training import Recipe

ATTENTIONS = ("learnt", "uniform", "none")  # the last two are its authors' ablations


@dataclass(frozen=True)
class Config:
    vocab_size: int
    dropout: float = 0.1
    width: int = 256
    attention: str = "learnt"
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

    def move(self, row: int, slot: int) -> None:
        for tensor in self.h, self.keys, self.values, self.bias:
            tensor[slot] = tensor[row]


def block(inputs: int, outputs: int, dropout: float) -> nn.Module:
    return nn.Sequential(Linear(inputs, outputs), nn.LayerNorm(outputs), nn.Tanh(), Dropout(dropout))


class CBR(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        self.config, d = c, c.width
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

    def step(self, ids: Tensor, state: State, padding: Tensor | None = None) -> Tensor:
        """Feed the state's first rows these tokens, one at a time. Returns h after each: (rows, T, D)."""
        h, keys, values, bias = (tensor[: len(ids)] for tensor in (state.h, state.keys, state.values, state.bias))
        padding, hs = torch.zeros_like(ids, dtype=torch.bool) if padding is None else padding, []
        for e, skip in zip(self.embedding(ids).unbind(1), padding.split(1, 1), strict=True):
            q = self.cue(torch.cat([e, h], -1))
            a = self.retrieve(q, keys, values, bias)
            k, v, new = self.update(torch.cat([e, q, a, h], -1)).chunk(3, -1)
            keys, values = (torch.cat([past.to(x.dtype), x[:, None]], 1) for past, x in ((keys, k), (values, v)))
            h, bias = torch.where(skip, h, new), torch.cat([bias, skip * HIDDEN], 1)
            hs.append(h)
        state.h, state.keys, state.values, state.bias = h, keys, values, bias
        return torch.stack(hs, 1)

    def blank(self, rows: int) -> State:
        zeros, d = self.embedding.weight.new_zeros, self.config.width
        return State(zeros(rows, d), zeros(rows, 0, d), zeros(rows, 0, d), zeros(rows, 0))

    def begin(self, source: Tensor, room: int = 0) -> State:
        self.step(source, state := self.blank(len(source)), source == PAD)
        return state

    def logits(self, x: Tensor, vocabulary: Tensor | None = None) -> Tensor:
        return network.tied_logits(x, self.embedding, None, vocabulary)

    def forward(self, batch: Batch) -> Tensor:
        return batch.loss(self.logits(at(self.step(batch.previous, self.begin(batch.source)), batch.scored)))


class LanguageModel(CBR):
    """The state before a word predicts that word, and the state after it predicts its supertag."""

    def __init__(self, c: Config) -> None:
        super().__init__(c)
        self.tagger = nn.Linear(c.width, c.tags) if c.alpha else None

    def encode(self, ids: Tensor) -> Tensor:
        return self.step(ids, self.blank(len(ids)))

    def forward(self, batch: Batch) -> Tensor:
        """The source is the words, and the target their tags. Dev loss is of the words alone."""
        h = self.encode(F.pad(batch.source, (1, 0), value=self.config.bos_token_id))
        words, tags = batch.source.flatten()[batch.scored], batch.target.flatten()[batch.scored]
        loss = summed_cross_entropy(self.logits(at(h[:, :-1], batch.scored)), words)
        if not (self.training and self.tagger):
            return loss
        tag_loss = F.cross_entropy(self.tagger(at(h[:, 1:], batch.scored)), tags, ignore_index=0, reduction="sum")
        return (loss + self.config.alpha * tag_loss) / (1 + self.config.alpha)


class Trainer(network.Trainer):
    RECIPE, MAX_TOKENS = Recipe(epochs=50, lr=2e-3, batch_size=64, warmup=0.04, like_lengths=True), 8192

    @classmethod
    def build(cls, spec: Spec, codec: Codec, recipe: Recipe) -> CBR:
        return CBR(Config(codec.tokenizer.get_vocab_size(), recipe.dropout, attention=spec.attention or "learnt"))


class Parser(network.Parser):
    def load(self, weights: str) -> CBR:
        return t5_load.load_own(self.folder, weights, Config, CBR)
