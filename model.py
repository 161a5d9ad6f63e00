"""BERT and T5, written by hand. t5_load.py moves weights in and out, and fast.py has our Linear, Dropout and RMSNorm.

Shapes: B rows, S source tokens, T target tokens, D model width, H heads, K head width, V vocabulary.
Token 0 is padding in both models. Config fields keep the names that the hub's config.json gives them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cli import moved
from fast import Dropout, Linear, RMSNorm, fused_is_slow, linear, summed_cross_entropy

PAD, EOS = 0, 1  # EOS is T5's; its decoder starts from PAD
HIDDEN = -1e9  # added to an attention score to hide that key


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int, dropout: float, scale: float, bias: bool) -> None:
        super().__init__()
        self.heads, self.scale = heads, scale
        self.q, self.k, self.v = (Linear(width, heads * head_width, bias) for _ in range(3))
        self.o = Linear(heads * head_width, width, bias)
        self.dropout = Dropout(dropout)

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (B, T, H * K) -> (B, H, T, K)

    def keys_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.split(self.k(x)).contiguous(), self.split(self.v(x)).contiguous()

    def to_self(self, x: Tensor, bias: Tensor, cache: Tensor | None = None) -> Tensor:
        k, v = self.keys_values(x)
        if cache is not None:  # (2, B, H, tokens so far, K): the last slots are for x
            cache[0, :, :, -x.shape[1] :], cache[1, :, :, -x.shape[1] :] = k, v
            k, v = cache[0], cache[1]
        return self(x, k, v, bias)

    def forward(self, x: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        q = self.split(self.q(x))
        if x.is_cpu and (self.training or fused_is_slow(q, k)):  # that kernel has no dropout, nor a gradient for bias
            y = self.dropout(torch.add(bias.to(q.dtype), q @ k.contiguous().mT, alpha=self.scale).softmax(-1)) @ v
        else:
            p = self.dropout.p if self.training else 0.0
            y = F.scaled_dot_product_attention(q, k, v, bias.to(q.dtype).contiguous(), p, scale=self.scale)
        return self.o(y.transpose(1, 2).flatten(2))


class Batch(NamedTuple):
    source: Tensor  # (B, S)
    target: Tensor  # (B, T) for a decoder; for an encoder (B, S), one label a token
    scored: Tensor  # the places in target.flatten() that count: the head runs on these alone

    @property
    def previous(self) -> Tensor:
        return F.pad(self.target[:, :-1], (1, 0), value=PAD)  # what a decoder is fed

    def loss(self, logits: Tensor) -> Tensor:
        """Summed cross-entropy, in nats, given the logits at the scored places."""
        return summed_cross_entropy(logits, self.target.flatten()[self.scored])


def at(x: Tensor, places: Tensor) -> Tensor:
    return x.flatten(0, 1).index_select(0, places)  # (B, T, D) -> (places, D)


def padding_bias(ids: Tensor) -> Tensor:
    return (ids == PAD)[:, None, None, :] * HIDDEN  # (B, 1, 1, S)


# ---------------------------------------------------------------- BERT


@dataclass(frozen=True)
class BertConfig:
    vocab_size: int = 30522
    hidden_size: int = 128
    num_hidden_layers: int = 2
    num_attention_heads: int = 2
    intermediate_size: int = 512
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_shift: int = 0  # ours: in training, each sentence starts at a random position up to this


class BertBlock(nn.Module):
    def __init__(self, c: BertConfig) -> None:
        super().__init__()
        width, heads = c.hidden_size, c.num_attention_heads
        scale = (width // heads) ** -0.5
        self.attention = Attention(width, heads, width // heads, c.attention_probs_dropout_prob, scale, bias=True)
        self.attention_norm = nn.LayerNorm(width, c.layer_norm_eps)
        self.up = nn.Linear(width, c.intermediate_size)
        self.down = nn.Linear(c.intermediate_size, width)
        self.feed_forward_norm = nn.LayerNorm(width, c.layer_norm_eps)
        self.dropout = Dropout(c.hidden_dropout_prob)

    def forward(self, x: Tensor, bias: Tensor, places: Tensor | None) -> Tensor:
        attended = self.attention.to_self(x, bias)
        if places is not None:  # from here on, each token is on its own
            x, attended = at(x, places), at(attended, places)
        x = self.attention_norm(x + self.dropout(attended))
        return self.feed_forward_norm(x + self.dropout(self.down(F.gelu(self.up(x)))))


class Bert(nn.Module):
    """BERT with its masked-language-model head, which is tied to the embedding."""

    def __init__(self, c: BertConfig) -> None:
        super().__init__()
        self.config = c
        self.embedding = nn.Embedding(c.vocab_size, c.hidden_size)
        self.position = nn.Embedding(c.max_position_embeddings, c.hidden_size)
        self.segment = nn.Embedding(c.type_vocab_size, c.hidden_size)
        self.embedding_norm = nn.LayerNorm(c.hidden_size, c.layer_norm_eps)
        self.dropout = Dropout(c.hidden_dropout_prob)
        self.blocks = nn.ModuleList(BertBlock(c) for _ in range(c.num_hidden_layers))
        self.transform = nn.Linear(c.hidden_size, c.hidden_size)
        self.transform_norm = nn.LayerNorm(c.hidden_size, c.layer_norm_eps)
        self.head_bias = nn.Parameter(torch.zeros(c.vocab_size))
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def encode(self, ids: Tensor, shift: Tensor | int = 0, places: Tensor | None = None) -> Tensor:
        """`shift`, a number or (B, 1), moves every token but [CLS] to the right. `places` asks for those alone."""
        if self.training and self.config.max_shift:
            shift = torch.randint(self.config.max_shift + 1, (len(ids), 1), device=ids.device)
        positions = torch.arange(ids.shape[1], device=ids.device)
        words = F.embedding(ids, self.embedding.weight, sparse=ids.is_cpu)  # its gradient joins the head's dense one
        x = words + self.position(positions + shift * (positions > 0)) + self.segment.weight[0]
        x, bias = self.dropout(self.embedding_norm(x)), padding_bias(ids)
        for block in self.blocks:
            x = block(x, bias, places if block is self.blocks[-1] else None)
        return x  # (B, S, D), or (places, D)

    def logits(self, x: Tensor) -> Tensor:
        return F.linear(self.transform_norm(F.gelu(self.transform(x))), self.embedding.weight, self.head_bias)

    def forward(self, batch: Batch) -> Tensor:
        return batch.loss(self.logits(self.encode(batch.source, places=batch.scored)))


# ---------------------------------------------------------------- T5


@dataclass(frozen=True)
class T5Config:
    vocab_size: int = 32128
    d_model: int = 512
    d_kv: int = 64
    d_ff: int = 2048
    num_layers: int = 6
    num_decoder_layers: int = 6
    num_heads: int = 8
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    dropout_rate: float = 0.1
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"  # or "gated-gelu", as in Flan
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool = True
    num_tags: int = 0  # ours: more than 0 for a Tagger


class RelativeBias(nn.Embedding):
    """T5's only sense of position: a learned score for each head and each bucket of distances."""

    def __init__(self, c: T5Config, causal: bool) -> None:
        super().__init__(c.relative_attention_num_buckets, c.num_heads)
        nn.init.normal_(self.weight, std=c.d_model**-0.5)
        self.causal, self.max_distance = causal, c.relative_attention_max_distance

    def between(self, start: int, end: int) -> Tensor:
        """The bias of queries start..end over keys 0..end, as (1, H, queries, keys)."""
        positions = torch.arange(end, device=self.weight.device)
        ahead = positions - positions[start:, None]
        buckets = self.num_embeddings if self.causal else self.num_embeddings // 2  # for one direction
        near, distance = buckets // 2, ahead.abs()  # a near distance has its own bucket; far ones share, by logarithm
        far = near + (distance.clamp(min=near) / near).log() / math.log(self.max_distance / near) * (buckets - near)
        bucket = torch.where(distance < near, distance, far.long().clamp(max=buckets - 1))
        if self.causal:
            return self(bucket).permute(2, 0, 1)[None].contiguous() + (ahead > 0) * HIDDEN
        return self(bucket + (ahead > 0) * buckets).permute(2, 0, 1)[None].contiguous()


class FeedForward(nn.Module):
    def __init__(self, c: T5Config) -> None:
        super().__init__()
        self.gate = Linear(c.d_model, c.d_ff, bias=False) if c.feed_forward_proj == "gated-gelu" else None
        self.up = Linear(c.d_model, c.d_ff, bias=False)
        self.down = Linear(c.d_ff, c.d_model, bias=False)
        self.dropout = Dropout(c.dropout_rate)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.up(x).relu_() if self.gate is None else F.gelu(self.gate(x), approximate="tanh") * self.up(x)
        return self.down(self.dropout(inner))


class Memory(NamedTuple):
    """The source as one decoder block sees it, projected once however many tokens are decoded."""

    keys: Tensor  # (B, H, S, K)
    values: Tensor
    bias: Tensor


class Cache:
    """What a Transformer's decoder keeps between steps. The rows that are still being written are the first."""

    def __init__(self, memory: list[Memory], room: int) -> None:
        rows, heads, _, head_width = memory[0].keys.shape
        self.memory, self.length = memory, 0
        self.past = memory[0].keys.new_empty(len(memory), 2, rows, heads, room, head_width)

    def grow(self, rows: int, tokens: int) -> tuple[list[Memory], Tensor]:
        """The live rows' memory, and their keys and values with slots for so many more tokens."""
        self.length += tokens
        live = [Memory(*(tensor[:rows] for tensor in layer)) for layer in self.memory]
        return live, self.past[:, :, :rows, :, : self.length]

    def move(self, source: int, slot: int) -> None:
        self.past[:, :, slot, :, : self.length] = self.past[:, :, source, :, : self.length]
        for layer in self.memory:
            for tensor in layer:
                tensor[slot] = tensor[source]


class T5Block(nn.Module):
    def __init__(self, c: T5Config, decoder: bool) -> None:
        super().__init__()
        self.attention_norm = RMSNorm(c.d_model, c.layer_norm_epsilon)
        self.attention = Attention(c.d_model, c.num_heads, c.d_kv, c.dropout_rate, scale=1.0, bias=False)
        if decoder:
            self.cross_norm = RMSNorm(c.d_model, c.layer_norm_epsilon)
            self.cross = Attention(c.d_model, c.num_heads, c.d_kv, c.dropout_rate, scale=1.0, bias=False)
        self.feed_forward_norm = RMSNorm(c.d_model, c.layer_norm_epsilon)
        self.feed_forward = FeedForward(c)
        self.dropout = Dropout(c.dropout_rate)
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear):  # small queries stand in for the scale that T5's attention lacks
                nn.init.normal_(layer.weight, std=(layer.in_features * (c.d_kv if name.endswith(".q") else 1)) ** -0.5)

    def forward(self, x: Tensor, bias: Tensor, memory: Memory | None, cache: Tensor | None) -> Tensor:
        x = x + self.dropout(self.attention.to_self(self.attention_norm(x), bias, cache))
        if memory is not None:
            x = x + self.dropout(self.cross(self.cross_norm(x), *memory))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class T5Stack(nn.Module):
    def __init__(self, c: T5Config, decoder: bool) -> None:
        super().__init__()
        self.position = RelativeBias(c, causal=decoder)
        self.blocks = nn.ModuleList(
            T5Block(c, decoder) for _ in range(c.num_decoder_layers if decoder else c.num_layers)
        )
        self.norm = RMSNorm(c.d_model, c.layer_norm_epsilon)
        self.dropout = Dropout(c.dropout_rate)

    def forward(
        self, x: Tensor, bias: Tensor, memory: list[Memory] | None = None, cache: Tensor | None = None
    ) -> Tensor:
        x = self.dropout(x)
        for i, block in enumerate(self.blocks):
            x = block(x, bias, None if memory is None else memory[i], None if cache is None else cache[i])
        return self.dropout(self.norm(x))


class T5Encoder(nn.Module):
    def __init__(self, c: T5Config) -> None:
        super().__init__()
        self.config = c
        self.embedding = nn.Embedding(c.vocab_size, c.d_model)
        self.encoder = T5Stack(c, decoder=False)

    def encode(self, ids: Tensor) -> Tensor:
        bias = self.encoder.position.between(0, ids.shape[1]) + padding_bias(ids)
        return self.encoder(self.embedding(ids), bias)  # (B, S, D)


class Tagger(T5Encoder):
    """T5's encoder and one linear layer, which gives each word a tag."""

    def __init__(self, c: T5Config) -> None:
        super().__init__(c)
        self.classifier = nn.Linear(c.d_model, c.num_tags)

    def logits(self, x: Tensor) -> Tensor:
        return self.classifier(x)

    def forward(self, batch: Batch) -> Tensor:
        return batch.loss(self.logits(at(self.encode(batch.source), batch.scored)))


class T5(T5Encoder):
    def __init__(self, c: T5Config) -> None:
        super().__init__(c)
        self.decoder = T5Stack(c, decoder=True)
        self.head = None if c.tie_word_embeddings else nn.Embedding(c.vocab_size, c.d_model)

    def read(self, source: Tensor) -> list[Memory]:
        x, bias = self.encode(source), padding_bias(source)
        blocks = [block for block in self.decoder.blocks if isinstance(block, T5Block)]
        return [Memory(*block.cross.keys_values(x), bias) for block in blocks]

    def decode(self, ids: Tensor, memory: list[Memory], cache: Tensor | None = None) -> Tensor:
        """With a cache, (layers, 2, B, H, tokens so far, K), `ids` are only the last of those tokens."""
        end = ids.shape[1] if cache is None else cache.shape[-2]
        return self.decoder(self.embedding(ids), self.decoder.position.between(end - ids.shape[1], end), memory, cache)

    def begin(self, source: Tensor, room: int) -> Cache:
        return Cache(self.read(source), room)

    def step(self, ids: Tensor, cache: Cache) -> Tensor:
        return self.decode(ids, *cache.grow(*ids.shape))

    def logits(self, x: Tensor, vocabulary: Tensor | None = None) -> Tensor:
        """Scores of all tokens, or of those in `vocabulary`."""
        weight = (self.embedding if self.head is None else self.head).weight
        x = x * self.config.d_model**-0.5 if self.config.scale_decoder_outputs else x
        return linear(x, weight if vocabulary is None else weight[vocabulary])

    def forward(self, batch: Batch) -> Tensor:
        return batch.loss(self.logits(at(self.decode(batch.previous, self.read(batch.source)), batch.scored)))


Model = Bert | Tagger | T5  # calling any of them on a Batch gives its summed loss
__getattr__ = moved("model")
