"""The Transformer baseline of Wu, Manning and Potts (2023): BERT's blocks, 2 + 2 layers, absolute positions."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import t5_load
from codec import Codec
from data import Dataset
from fast import Dropout, Linear
from model import HIDDEN, Attention, Batch, Cache, Memory, at, init_as_bert, padding_bias
from systems import Spec, network
from training import Recipe
from training_run import Options


@dataclass(frozen=True)
class Config:
    vocab_size: int
    dropout: float = 0.1
    width: int = 300
    layers: int = 2
    heads: int = 4
    inner_width: int = 512
    as_published: bool = False  # with BERT's output head


class Block(nn.Module):
    def __init__(self, c: Config, decoder: bool) -> None:
        super().__init__()
        head_width = c.width // c.heads
        self.attention, *cross = (
            Attention(c.width, c.heads, head_width, c.dropout, head_width**-0.5, bias=True) for _ in range(1 + decoder)
        )
        self.cross = cross[0] if decoder else None
        self.up, self.down = Linear(c.width, c.inner_width), Linear(c.inner_width, c.width)
        self.norms = nn.ModuleList(nn.LayerNorm(c.width, 1e-12) for _ in range(2 + decoder))
        self.dropout = Dropout(c.dropout)

    def forward(self, x: Tensor, bias: Tensor, memory: Memory | None = None, cache: Tensor | None = None) -> Tensor:
        x = self.norms[0](x + self.dropout(self.attention.to_self(x, bias, cache)))
        if self.cross and memory:
            x = self.norms[1](x + self.dropout(self.cross(x, *memory)))
        return self.norms[-1](x + self.dropout(self.down(F.gelu(self.up(x)))))


class Embedding(nn.Embedding):
    """Words and their positions."""

    def __init__(self, c: Config, positions: int) -> None:
        super().__init__(c.vocab_size, c.width)
        self.places = nn.Embedding(positions, c.width)
        self.norm, self.dropout = nn.LayerNorm(c.width, 1e-12), Dropout(c.dropout)

    def forward(self, ids: Tensor, start: int = 0) -> Tensor:
        return self.dropout(self.norm(super().forward(ids) + self.places.weight[start : start + ids.shape[1]]))


class Transformer(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        self.config = c
        self.source_embedding, self.embedding = Embedding(c, network.MAX_SOURCE), Embedding(c, network.MAX_TARGET)
        self.encoder, self.decoder = (nn.ModuleList(Block(c, side) for _ in range(c.layers)) for side in (False, True))
        self.head = nn.Sequential()
        self.output_bias = None
        if c.as_published:
            self.head = nn.Sequential(Linear(c.width, c.width), nn.GELU(), nn.LayerNorm(c.width, 1e-12))
            self.output_bias = nn.Parameter(torch.zeros(c.vocab_size))
        init_as_bert(self)

    def read(self, source: Tensor) -> list[Memory]:
        x, bias = self.source_embedding(source), padding_bias(source)
        for block in self.encoder:
            x = block(x, bias)
        return [Memory(*b.cross.keys_values(x), bias) for b in self.decoder if isinstance(b, Block) and b.cross]

    def decode(self, ids: Tensor, memory: list[Memory], cache: Tensor | None = None) -> Tensor:
        end = ids.shape[1] if cache is None else cache.shape[-2]
        start, positions = end - ids.shape[1], torch.arange(end, device=ids.device)
        x, bias = self.embedding(ids, start), (positions > positions[start:, None]) * HIDDEN
        for i, block in enumerate(self.decoder):
            x = block(x, bias[None, None], memory[i], None if cache is None else cache[i])
        return x

    def begin(self, source: Tensor, room: int) -> Cache:
        return Cache(self.read(source), room)

    def step(self, ids: Tensor, cache: Cache) -> Tensor:
        return self.decode(ids, *cache.grow(*ids.shape))

    def logits(self, x: Tensor, vocabulary: Tensor | None = None) -> Tensor:
        return network.tied_logits(self.head(x), self.embedding, self.output_bias, vocabulary)

    def forward(self, batch: Batch) -> Tensor:
        return batch.loss(self.logits(at(self.decode(batch.previous, self.read(batch.source)), batch.scored)))


class Trainer(network.Trainer):
    RECIPE = Recipe(epochs=200, lr=1e-4, batch_size=128, warmup=0.1, weight_decay=0.01, clip=None)

    def __init__(self, spec: Spec, dataset: Dataset, options: Options) -> None:
        super().__init__(network.as_published(spec, options), dataset, options)

    @classmethod
    def build(cls, spec: Spec, codec: Codec, recipe: Recipe) -> Transformer:
        return Transformer(Config(codec.tokenizer.get_vocab_size(), recipe.dropout, as_published=spec.as_published))


class Parser(network.Parser):
    def load(self, weights: str) -> Transformer:
        return t5_load.load_own(self.folder, weights, Config, Transformer)

    def limit(self, source: Sequence[int]) -> int:
        return min(super().limit(source), network.MAX_TARGET)  # it has no later positions
