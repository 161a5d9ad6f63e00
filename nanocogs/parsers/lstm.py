"""The LSTM baseline of Wu, Manning and Potts (2023): 2 + 2 layers, one direction, dot attention, no input feeding."""

from dataclasses import dataclass
from functools import partial

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from data import PAD, Target
from model import NEG_INF, Batch, at
from nanocogs.fast import Dropout, Linear, linear
from nanocogs.parsers import word_level
from nanocogs.settings import Recipe, Settings
from t5_load import Architecture

RECIPE = Recipe(epochs=200, lr=8e-4, batch_size=512, warmup=0.1, dropout=0.3, weight_decay=0.01, clip=None)


@dataclass(frozen=True)
class Config:
    vocab_size: int
    dropout: float = 0.3
    width: int = 512
    layers: int = 2
    as_published: bool = False  # with biases, embeddings from N(0, 1), and dropout only on these and on the memory


@dataclass
class State:
    memory: Tensor  # (B, S, D): the encoder's last layer
    bias: Tensor  # (B, 1, S)
    hidden: Tensor  # (B, layers, 2, D): each layer's h and c

    def move(self, from_slots: Tensor, to_slots: Tensor) -> None:
        for tensor in self.memory, self.bias, self.hidden:
            tensor[to_slots] = tensor[from_slots]


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.input = Linear(width, 4 * width)
        self.recurrent = Linear(width, 4 * width, bias=False)

    def forward(self, x: Tensor, start: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
        """Every h, (B, T, D), and each row's h and c after its token number `last`."""
        h, c = start.unbind(1)
        hs = []
        cs = []
        for gates in self.input(x).unbind(1):
            enter, forget, new, show = (gates + self.recurrent(h)).float().chunk(4, -1)
            c = forget.sigmoid() * c + enter.sigmoid() * new.tanh()
            h = show.sigmoid() * c.tanh()
            cs.append(c)
            hs.append(h)
        x = torch.stack(hs, 1)
        rows = torch.arange(len(x), device=x.device)
        return x, torch.stack([x[rows, last], torch.stack(cs, 1)[rows, last]], 1)


class LSTM(nn.Module):
    max_tokens = 8192  # in a pass. A recurrent network is slow on the few rows that would otherwise fit

    def __init__(self, c: Config) -> None:
        super().__init__()
        self.config = c
        self.dropout = Dropout(c.dropout)
        self.source_embedding = nn.Embedding(c.vocab_size, c.width)
        self.embedding = nn.Embedding(c.vocab_size, c.width)
        self.encoder = nn.ModuleList(Layer(c.width) for _ in range(c.layers))
        self.decoder = nn.ModuleList(Layer(c.width) for _ in range(c.layers))
        self.mix = Linear(2 * c.width, c.width, bias=c.as_published)
        self.output_bias = nn.Parameter(torch.zeros(c.vocab_size)) if c.as_published else None
        self.memory_dropout = Dropout(c.dropout if c.as_published else 0)
        self.layer_dropout = Dropout(0 if c.as_published else c.dropout)
        if not c.as_published:
            for table in self.source_embedding, self.embedding:
                nn.init.uniform_(table.weight, -0.1, 0.1)

    def run(self, layers: nn.ModuleList, x: Tensor, hidden: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
        ends: list[Tensor] = []
        for layer, start in zip(layers, hidden.unbind(1), strict=True):
            x, end = layer(self.layer_dropout(x) if ends else self.dropout(x), start, last)
            ends.append(end)
        return x, torch.stack(ends, 1)

    def read(self, source: Tensor) -> State:
        zeros = torch.zeros(len(source), self.config.layers, 2, self.config.width, device=source.device)
        memory, hidden = self.run(self.encoder, self.source_embedding(source), zeros, (source != PAD).sum(1) - 1)
        return State(self.memory_dropout(memory), (source == PAD)[:, None] * NEG_INF, hidden)

    def decode(self, ids: Tensor, state: State) -> Tensor:
        memory, bias, hidden = (tensor[: len(ids)] for tensor in (state.memory, state.bias, state.hidden))
        x, state.hidden = self.run(self.decoder, self.embedding(ids), hidden, ids.new_tensor(-1))
        context = (x @ memory.mT + bias).softmax(-1) @ memory
        return self.layer_dropout(self.mix(torch.cat([x, context], -1)).tanh())

    def logits(self, x: Tensor) -> Tensor:
        return linear(x, self.embedding.weight, self.output_bias)

    def forward(self, batch: Batch) -> Tensor:
        return batch.loss(self.logits(at(self.decode(batch.decoder_input, self.read(batch.source)), batch.scored)))

    def begin(self, source: Tensor, max_length: int) -> State:
        return self.read(source)

    def step(self, ids: Tensor, state: State) -> Tensor:
        return self.logits(self.decode(ids, state))


def architecture(settings: Settings) -> Architecture:
    def build(target: Target, tokenizer: Tokenizer) -> LSTM:
        return LSTM(Config(tokenizer.get_vocab_size(), settings.recipe.dropout, as_published=settings.as_published))

    load = partial(word_level.load, config=Config, network=LSTM)
    return Architecture(word_level.tokenizer_for, build, load, RECIPE)
