"""The paper's two models: BERT, which fills in masked words, and T5, which writes a sentence's logical form.

Calling a model on a Batch gives its loss, and `generate`, at the end, is greedy decoding. This file needs only
PyTorch, so you can copy it. The scripts call `fast.accelerate`, which swaps PyTorch's layers for faster ones.
It replaces no line of this file, so your edits always run.

Shapes: B rows, S source tokens, T target tokens, D model width, H heads, K head width, V vocabulary, and
N scored tokens. Config fields keep their names in the hub's config.json, and a checkpoint
knows the parameters by their names and their order.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PAD = 0  # T5's decoder also starts from it
EOS = 1  # ends each of T5's sources and targets
IGNORE = -100  # a label that is not scored
NEG_INF = -1e9  # added to a score, it gives that key or token no weight
FP16_HEADROOM = 32  # see FeedForward. Dividing by a power of two loses no digits
Ids = Sequence[int]  # the tokens of one text
Model = Any  # one of the two, or an addition like them: it has an `embedding`, and turns a Batch into a loss


class Batch(NamedTuple):
    source: Tensor  # (B, S)
    target: Tensor  # (B, T) for a decoder; for an encoder (B, S), one label a token
    scored: Tensor  # (N,): the places in target.flatten() that are in the loss: no padding, and for BERT only 15%

    @property
    def decoder_input(self) -> Tensor:
        """What a decoder is fed in training: the target, shifted right by one (teacher forcing)."""
        return F.pad(self.target[:, :-1], (1, 0), value=PAD)

    def loss(self, logits: Tensor) -> Tensor:
        """Every model's loss: summed over the scored places, in nats, given their (N, V) logits."""
        labels = self.target.flatten()[self.scored]
        return F.cross_entropy(logits.float(), labels, reduction="sum")  # in fp32, even under autocast


def collate(examples: Sequence[tuple[Ids, Ids]], device: torch.device) -> Batch:
    """Each example is a source and its target."""
    source = pad([source for source, _ in examples])  # (B, S)
    target = pad([target for _, target in examples], IGNORE)  # (B, T)
    scored = (target != IGNORE).flatten().nonzero()[:, 0]
    tensors = [source, target.clamp(min=PAD), scored]
    if device.type == "cuda":  # from pinned memory, the copy does not make the host wait
        tensors = [tensor.pin_memory() for tensor in tensors]
    return Batch(*(tensor.to(device, non_blocking=device.type == "cuda") for tensor in tensors))


def pad(rows: Sequence[Ids], value: int = PAD) -> Tensor:
    longest = max(map(len, rows))
    return torch.tensor([[*row] + [value] * (longest - len(row)) for row in rows], dtype=torch.long)


def at(x: Tensor, places: Tensor) -> Tensor:
    """The vectors at these places of the flattened batch."""
    return x.flatten(0, 1).index_select(0, places)  # (B, T, D) -> (N, D)


def padding_bias(ids: Tensor) -> Tensor:
    """Added to the attention scores, this hides the padding."""
    return (ids == PAD)[:, None, None, :] * NEG_INF  # (B, 1, 1, S)


class Attention(nn.Module):
    """Multi-head attention: softmax(scale * queries @ keys.T + bias) @ values. All masking is in the bias."""

    def __init__(
        self, width: int, heads: int, head_width: int, dropout: float, scale: float, linear_bias: bool
    ) -> None:
        super().__init__()
        self.heads = heads
        self.scale = scale
        self.dropout_rate = dropout  # of the softmax's weights
        self.q = nn.Linear(width, heads * head_width, linear_bias)
        self.k = nn.Linear(width, heads * head_width, linear_bias)
        self.v = nn.Linear(width, heads * head_width, linear_bias)
        self.o = nn.Linear(heads * head_width, width, linear_bias)

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (B, T, H * K) -> (B, H, T, K)

    def keys_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.split(self.k(x)).contiguous(), self.split(self.v(x)).contiguous()

    def forward(self, x: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        """The tokens x, (B, T, D), attend to these keys and values, each (B, H, S, K)."""
        q = self.split(self.q(x))  # (B, H, T, K)
        bias = bias.to(q.dtype).contiguous()
        dropout = self.dropout_rate if self.training else 0.0
        y = F.scaled_dot_product_attention(q, k, v, bias, dropout, scale=self.scale)  # (B, H, T, K)
        return self.o(y.transpose(1, 2).flatten(2))  # (B, T, D)

    def self_attention(self, x: Tensor, bias: Tensor, cache: Tensor | None = None) -> Tensor:
        """Self-attention. With a KV cache, (2, B, H, length, K), put x's keys and values last, and attend to all."""
        k, v = self.keys_values(x)
        if cache is None:
            return self(x, k, v, bias)
        new = x.shape[1]
        cache[0, :, :, -new:] = k
        cache[1, :, :, -new:] = v
        return self(x, cache[0], cache[1], bias)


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
    """Attention, then a feed-forward layer. Each is added to its input, and the sum is normalized (post-norm)."""

    def __init__(self, c: BertConfig) -> None:
        super().__init__()
        width = c.hidden_size
        heads = c.num_attention_heads
        scale = (width // heads) ** -0.5
        self.attention = Attention(
            width, heads, width // heads, c.attention_probs_dropout_prob, scale, linear_bias=True
        )
        self.attention_norm = nn.LayerNorm(width, c.layer_norm_eps)
        self.up = nn.Linear(width, c.intermediate_size)
        self.down = nn.Linear(c.intermediate_size, width)
        self.feed_forward_norm = nn.LayerNorm(width, c.layer_norm_eps)
        self.dropout = nn.Dropout(c.hidden_dropout_prob)

    def forward(self, x: Tensor, bias: Tensor, places: Tensor | None) -> Tensor:
        attended = self.attention.self_attention(x, bias)
        if places is not None:  # the rest treats each token on its own, so the last block can drop all others
            x = at(x, places)
            attended = at(attended, places)
        x = self.attention_norm(x + self.dropout(attended))
        fed_forward = self.down(F.gelu(self.up(x)))
        return self.feed_forward_norm(x + self.dropout(fed_forward))


def init_as_bert(model: nn.Module) -> None:
    """Small normal weights, and biases of zero."""
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
        if isinstance(module, nn.Linear):
            nn.init.zeros_(module.bias)


class Bert(nn.Module):
    """BERT with its masked-language-model head, which is tied to the embedding."""

    def __init__(self, c: BertConfig) -> None:
        super().__init__()
        self.config = c
        self.embedding = nn.Embedding(c.vocab_size, c.hidden_size)
        self.position = nn.Embedding(c.max_position_embeddings, c.hidden_size)
        self.segment = nn.Embedding(c.type_vocab_size, c.hidden_size)
        self.embedding_norm = nn.LayerNorm(c.hidden_size, c.layer_norm_eps)
        self.dropout = nn.Dropout(c.hidden_dropout_prob)
        self.blocks = nn.ModuleList(BertBlock(c) for _ in range(c.num_hidden_layers))
        self.transform = nn.Linear(c.hidden_size, c.hidden_size)
        self.transform_norm = nn.LayerNorm(c.hidden_size, c.layer_norm_eps)
        self.head_bias = nn.Parameter(torch.zeros(c.vocab_size))
        init_as_bert(self)

    def encode(self, ids: Tensor, shift: Tensor | int = 0, places: Tensor | None = None) -> Tensor:
        """From ids, (B, S), to a vector for each token, (B, S, D); or for those at `places` alone, (N, D).

        `shift`, a number or (B, 1), moves every token but [CLS] so many positions to the right.
        """
        if self.training and self.config.max_shift:
            shift = torch.randint(self.config.max_shift + 1, (len(ids), 1), device=ids.device)
        positions = torch.arange(ids.shape[1], device=ids.device)
        positions = positions + shift * (positions > 0)
        words = F.embedding(ids, self.embedding.weight, sparse=ids.is_cpu)  # cheaper to add to the head's gradient
        x = words + self.position(positions) + self.segment.weight[0]  # all our text is BERT's first segment
        x = self.dropout(self.embedding_norm(x))
        bias = padding_bias(ids)
        for block in self.blocks:
            x = block(x, bias, places if block is self.blocks[-1] else None)
        return x

    def logits(self, x: Tensor) -> Tensor:
        x = self.transform_norm(F.gelu(self.transform(x)))
        return F.linear(x, self.embedding.weight, self.head_bias)  # (..., D) -> (..., V)

    def forward(self, batch: Batch) -> Tensor:
        x = self.encode(batch.source, places=batch.scored)  # (N, D), at the masked words
        return batch.loss(self.logits(x))


# ---------------------------------------------------------------- T5


@dataclass(frozen=True)
class T5Config:
    vocab_size: int = 32128
    d_model: int = 512  # D
    d_kv: int = 64  # K
    d_ff: int = 2048  # the width inside a feed-forward layer
    num_layers: int = 6  # of the encoder
    num_decoder_layers: int = 6
    num_heads: int = 8
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    dropout_rate: float = 0.1
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"  # or "gated-gelu", as in Flan
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool = True
    num_tags: int = 0  # ours: more than 0 for --head tagger, which has no decoder


class RelativeBias(nn.Embedding):
    """T5's only sense of position: a learned score for each head and each bucket of distances."""

    def __init__(self, c: T5Config, causal: bool) -> None:
        super().__init__(c.relative_attention_num_buckets, c.num_heads)
        nn.init.normal_(self.weight, std=c.d_model**-0.5)
        self.causal = causal
        self.max_distance = c.relative_attention_max_distance

    def _bucket(self, distance: Tensor, buckets: int) -> Tensor:
        """Half of the buckets hold one near distance each. Far distances share the rest, on a log scale."""
        near = buckets // 2
        how_far = (distance.clamp(min=near) / near).log() / math.log(self.max_distance / near)  # 1 at max_distance
        far = (near + how_far * (buckets - near)).long().clamp(max=buckets - 1)
        return torch.where(distance < near, distance, far)

    def between(self, start: int, end: int) -> Tensor:
        """The bias of queries start..end over keys 0..end, as (1, H, queries, keys)."""
        positions = torch.arange(end, device=self.weight.device)
        offset = positions - positions[start:, None]  # (queries, keys)
        ahead = offset > 0  # whether the key comes after the query
        if self.causal:
            bucket = self._bucket(offset.abs(), self.num_embeddings)
        else:  # each direction has half of the buckets
            half = self.num_embeddings // 2
            bucket = self._bucket(offset.abs(), half) + ahead * half
        bias = self(bucket).permute(2, 0, 1)[None].contiguous()
        return bias + ahead * NEG_INF if self.causal else bias


class FeedForward(nn.Module):
    def __init__(self, c: T5Config) -> None:
        super().__init__()
        self.gate = nn.Linear(c.d_model, c.d_ff, bias=False) if c.feed_forward_proj == "gated-gelu" else None
        self.up = nn.Linear(c.d_model, c.d_ff, bias=False)
        self.down = nn.Linear(c.d_ff, c.d_model, bias=False)
        self.dropout = nn.Dropout(c.dropout_rate)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.up(x)  # (B, T, d_ff)
        in_fp16 = hidden.dtype == torch.float16
        if in_fp16:  # T5's output here can pass fp16's largest number, so it is made smaller, and restored in fp32
            hidden = hidden / FP16_HEADROOM
        hidden = hidden.relu_() if self.gate is None else F.gelu(self.gate(x), approximate="tanh") * hidden
        y = self.down(self.dropout(hidden))  # (B, T, D)
        return y.float() * FP16_HEADROOM if in_fp16 else y


class Memory(NamedTuple):
    """One decoder block's keys and values for cross-attention, computed once from the encoder's output."""

    keys: Tensor  # (B, H, S, K)
    values: Tensor  # (B, H, S, K)
    bias: Tensor  # (B, 1, 1, S), which hides the source's padding


class Cache:
    """The KV cache: what a decoder keeps between steps, for up to `max_length` tokens. Unfinished rows come first."""

    def __init__(self, memory: list[Memory], max_length: int) -> None:
        rows, heads, _, head_width = memory[0].keys.shape
        self.length = 0  # tokens so far
        self.max_length = max_length
        self.past = memory[0].keys.new_empty(len(memory), 2, rows, heads, max_length, head_width)  # 2: keys, values
        self.memory = torch.stack([torch.stack([keys, values]) for keys, values, _ in memory])  # of the source
        self.memory_bias = memory[0].bias

    def grow(self, rows: int, tokens: int) -> tuple[list[Memory], Tensor]:
        """Lengthen the cache by `tokens`. Returns views of the first `rows` rows, whose new slots attention fills."""
        self.length += tokens
        bias = self.memory_bias[:rows]
        memory = [Memory(keys, values, bias) for keys, values in self.memory[:, :, :rows]]
        return memory, self.past[:, :, :rows, :, : self.length]

    def move(self, from_slots: Tensor, to_slots: Tensor) -> None:
        """Copy some rows of the batch over others, all at once."""
        for tensor in self.past[:, :, :, :, : self.length], self.memory:
            tensor.index_copy_(2, to_slots, tensor.index_select(2, from_slots))
        self.memory_bias[to_slots] = self.memory_bias[from_slots]


class T5Block(nn.Module):
    """Self-attention, a decoder's attention to the source, and a feed-forward layer; each after a norm (pre-norm)."""

    def __init__(self, c: T5Config, decoder: bool) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(c.d_model, c.layer_norm_epsilon)
        self.attention = Attention(c.d_model, c.num_heads, c.d_kv, c.dropout_rate, scale=1.0, linear_bias=False)
        if decoder:
            self.cross_norm = nn.RMSNorm(c.d_model, c.layer_norm_epsilon)
            self.cross = Attention(c.d_model, c.num_heads, c.d_kv, c.dropout_rate, scale=1.0, linear_bias=False)
        self.feed_forward_norm = nn.RMSNorm(c.d_model, c.layer_norm_epsilon)
        self.feed_forward = FeedForward(c)
        self.dropout = nn.Dropout(c.dropout_rate)
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear):
                shrink = c.d_kv if name.endswith(".q") else 1  # small queries stand in for the scale that T5 lacks
                nn.init.normal_(layer.weight, std=(layer.in_features * shrink) ** -0.5)

    def forward(self, x: Tensor, bias: Tensor, memory: Memory | None, cache: Tensor | None) -> Tensor:
        x = x + self.dropout(self.attention.self_attention(self.attention_norm(x), bias, cache))
        if memory is not None:
            x = x + self.dropout(self.cross(self.cross_norm(x), *memory))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class T5Stack(nn.Module):
    """The encoder or the decoder. All its blocks share one position bias."""

    def __init__(self, c: T5Config, decoder: bool) -> None:
        super().__init__()
        self.position = RelativeBias(c, causal=decoder)
        layers = c.num_decoder_layers if decoder else c.num_layers
        self.blocks = nn.ModuleList(T5Block(c, decoder) for _ in range(layers))
        self.norm = nn.RMSNorm(c.d_model, c.layer_norm_epsilon)
        self.dropout = nn.Dropout(c.dropout_rate)

    def forward(
        self, x: Tensor, bias: Tensor, memory: list[Memory] | None = None, cache: Tensor | None = None
    ) -> Tensor:
        x = self.dropout(x)
        for i, block in enumerate(self.blocks):
            its_memory = None if memory is None else memory[i]
            its_cache = None if cache is None else cache[i]
            x = block(x, bias, its_memory, its_cache)
        return self.dropout(self.norm(x))


class T5Encoder(nn.Module):
    def __init__(self, c: T5Config) -> None:
        super().__init__()
        self.config = c
        self.embedding = nn.Embedding(c.vocab_size, c.d_model)
        self.encoder = T5Stack(c, decoder=False)

    def encode(self, ids: Tensor) -> Tensor:
        bias = self.encoder.position.between(0, ids.shape[1]) + padding_bias(ids)  # (B, H, S, S)
        return self.encoder(self.embedding(ids), bias)  # (B, S, D)


class T5(T5Encoder):
    """Training calls `forward`. Decoding calls `begin` once, and then `step` for each token."""

    def __init__(self, c: T5Config) -> None:
        super().__init__(c)
        self.decoder = T5Stack(c, decoder=True)
        self.head = None if c.tie_word_embeddings else nn.Embedding(c.vocab_size, c.d_model)

    def forward(self, batch: Batch) -> Tensor:
        memory = self.read(batch.source)
        x = self.decode(batch.decoder_input, memory)  # (B, T, D)
        logits = self.logits(at(x, batch.scored))  # (N, V)
        return batch.loss(logits)

    def read(self, source: Tensor) -> list[Memory]:
        """Encode the source, and give each decoder block its keys and values of it."""
        x = self.encode(source)
        bias = padding_bias(source)
        blocks = cast(list[T5Block], self.decoder.blocks)
        return [Memory(*block.cross.keys_values(x), bias) for block in blocks]

    def decode(self, ids: Tensor, memory: list[Memory], cache: Tensor | None = None) -> Tensor:
        """From ids, (B, T), to (B, T, D). With a cache, (layers, 2, B, H, length, K), `ids` has only new tokens."""
        end = ids.shape[1] if cache is None else cache.shape[-2]
        start = end - ids.shape[1]
        return self.decoder(self.embedding(ids), self.decoder.position.between(start, end), memory, cache)

    def logits(self, x: Tensor) -> Tensor:
        weight = self.embedding.weight if self.head is None else self.head.weight  # (V, D)
        if self.config.scale_decoder_outputs:
            x = x * self.config.d_model**-0.5
        return F.linear(x, weight)  # (..., D) -> (..., V)

    def begin(self, source: Tensor, max_length: int) -> Cache:
        """Read the source, and make a cache for writing up to `max_length` tokens."""
        return Cache(self.read(source), max_length)

    def step(self, ids: Tensor, cache: Cache) -> Tensor:
        """From the newest tokens of the unfinished rows, (rows, T), to the logits of the next, (rows, T, V)."""
        rows, tokens = ids.shape
        memory, past = cache.grow(rows, tokens)
        return self.logits(self.decode(ids, memory, past))


# ---------------------------------------------------------------- decoding

Rule = Callable[[Tensor, list[int], list[list[int]]], list[int]]  # chooses the next tokens, as `greedy` does


def adjust(logits: Tensor, written: list[list[int]]) -> Tensor:
    """The place to forbid or favour tokens. The paper changes nothing. `generate` and beam search both call this.

    logits[i] is for the token that follows written[i], and has a column for each id of the tokenizer.
    """
    return logits  # (rows, V)


def greedy(logits: Tensor, rows: list[int], outputs: list[list[int]]) -> list[int]:
    """The paper's decoding rule: the likeliest token.

    logits[i] is of row number rows[i], whose tokens so far are outputs[rows[i]].
    """
    return logits.max(-1).indices.tolist()  # (rows, V) -> a token for each row


@torch.inference_mode()
def generate(model: Model, sources: list[Ids], max_lengths: list[int], rule: Rule = greedy) -> list[list[int]]:
    """The tokens that the model writes for each source, up to EOS or that row's greatest length.

    At each step a row is fed its last token, and `rule` chooses the next from the logits.
    """
    device = model.embedding.weight.device
    cache = model.begin(pad(sources).to(device), max(max_lengths))
    outputs: list[list[int]] = [[] for _ in sources]
    rows = list(range(len(sources)))  # those that are still being written, in the cache's order
    while rows:
        written = [outputs[row] for row in rows]
        last_tokens = [tokens[-1:] or [PAD] for tokens in written]  # a decoder starts from PAD
        logits = model.step(torch.tensor(last_tokens, device=device), cache)[:, -1].float()  # (rows, V)
        logits = adjust(logits, written)
        for row, token in zip(rows, rule(logits, rows, outputs), strict=True):
            outputs[row].append(token)
        finished = {row for row in rows if outputs[row][-1] == EOS or len(outputs[row]) == max_lengths[row]}
        rows = drop_rows(finished, rows, cache, device)
    return outputs


def drop_rows(finished: set[int], rows: list[int], cache: Cache, device: torch.device) -> list[int]:
    """The finished rows leave the batch, and the last rows take their slots in the cache. Returns the rows left."""
    left = rows[: len(rows) - len(finished)]
    to_slots = [slot for slot, row in enumerate(left) if row in finished]
    from_slots = [slot for slot in range(len(left), len(rows)) if rows[slot] not in finished]
    if to_slots:
        cache.move(*torch.tensor([from_slots, to_slots], device=device))
    for to_slot, from_slot in zip(to_slots, from_slots, strict=True):
        left[to_slot] = rows[from_slot]
    return left
