"""The Transformer baseline of Wu, Manning and Potts (2023): BERT's blocks, 2 + 2 layers, absolute positions."""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from data import MAX_SOURCE, MAX_TARGET, Target
from model import NEG_INF, Attention, Batch, Cache, Memory, at, init_as_bert, padding_bias
from nanocogs.fast import Dropout, Linear, linear
from nanocogs.parsers import word_level
from nanocogs.settings import Recipe, Settings
from t5_load import Architecture

RECIPE = Recipe(epochs=200, lr=1e-4, batch_size=128, warmup=0.1, weight_decay=0.01, clip=None)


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
        scale = head_width**-0.5
        self.attention = Attention(c.width, c.heads, head_width, c.dropout, scale, linear_bias=True)
        self.cross = Attention(c.width, c.heads, head_width, c.dropout, scale, linear_bias=True) if decoder else None
        self.up = Linear(c.width, c.inner_width)
        self.down = Linear(c.inner_width, c.width)
        self.norms = nn.ModuleList(nn.LayerNorm(c.width, 1e-12) for _ in range(2 + decoder))
        self.dropout = Dropout(c.dropout)

    def forward(self, x: Tensor, bias: Tensor, memory: Memory | None = None, cache: Tensor | None = None) -> Tensor:
        x = self.norms[0](x + self.dropout(self.attention.self_attention(x, bias, cache)))
        if self.cross and memory:
            x = self.norms[1](x + self.dropout(self.cross(x, *memory)))
        return self.norms[-1](x + self.dropout(self.down(F.gelu(self.up(x)))))


class Embedding(nn.Embedding):
    """Words and their positions."""

    def __init__(self, c: Config, positions: int) -> None:
        super().__init__(c.vocab_size, c.width)
        self.places = nn.Embedding(positions, c.width)
        self.norm = nn.LayerNorm(c.width, 1e-12)
        self.dropout = Dropout(c.dropout)

    def forward(self, ids: Tensor, start: int = 0) -> Tensor:
        return self.dropout(self.norm(super().forward(ids) + self.places.weight[start : start + ids.shape[1]]))


class Transformer(nn.Module):
    max_length = MAX_TARGET  # it has no later positions

    def __init__(self, c: Config) -> None:
        super().__init__()
        self.config = c
        self.source_embedding = Embedding(c, MAX_SOURCE)
        self.embedding = Embedding(c, MAX_TARGET)
        self.encoder = nn.ModuleList(Block(c, decoder=False) for _ in range(c.layers))
        self.decoder = nn.ModuleList(Block(c, decoder=True) for _ in range(c.layers))
        self.head = nn.Sequential()
        self.output_bias = None
        if c.as_published:
            self.head = nn.Sequential(Linear(c.width, c.width), nn.GELU(), nn.LayerNorm(c.width, 1e-12))
            self.output_bias = nn.Parameter(torch.zeros(c.vocab_size))
        init_as_bert(self)

    def read(self, source: Tensor) -> list[Memory]:
        x = self.source_embedding(source)
        bias = padding_bias(source)
        for block in self.encoder:
            x = block(x, bias)
        return [Memory(*b.cross.keys_values(x), bias) for b in self.decoder if isinstance(b, Block) and b.cross]

    def decode(self, ids: Tensor, memory: list[Memory], cache: Tensor | None = None) -> Tensor:
        end = ids.shape[1] if cache is None else cache.shape[-2]
        start = end - ids.shape[1]
        positions = torch.arange(end, device=ids.device)
        x = self.embedding(ids, start)
        bias = (positions > positions[start:, None]) * NEG_INF
        for i, block in enumerate(self.decoder):
            x = block(x, bias[None, None], memory[i], None if cache is None else cache[i])
        return x

    def begin(self, source: Tensor, max_length: int) -> Cache:
        return Cache(self.read(source), max_length)

    def step(self, ids: Tensor, cache: Cache) -> Tensor:
        return self.logits(self.decode(ids, *cache.grow(*ids.shape)))

    def logits(self, x: Tensor) -> Tensor:
        return linear(self.head(x), self.embedding.weight, self.output_bias)

    def forward(self, batch: Batch) -> Tensor:
        return batch.loss(self.logits(at(self.decode(batch.decoder_input, self.read(batch.source)), batch.scored)))


def architecture(settings: Settings) -> Architecture:
    def build(target: Target, tokenizer: Tokenizer) -> Transformer:
        return Transformer(
            Config(tokenizer.get_vocab_size(), settings.recipe.dropout, as_published=settings.as_published)
        )

    load = partial(word_level.load, config=Config, network=Transformer)
    return Architecture(word_level.tokenizer_for, build, load, RECIPE)
