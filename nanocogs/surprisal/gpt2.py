"""GPT-2 and DistilGPT-2, for surprisal from left to right. Shapes are as in model.py."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import t5_load
from cli import UserError, read_json
from fast import Linear, linear
from hub import fetch
from model import HIDDEN, Attention

KNOWN = {  # the values that we compute as `transformers` does
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
}
RENAMES = {  # the hub's names to ours
    "wte": "embedding",
    "lm_head": "head",
    "wpe": "position",
    "h": "blocks",
    "ln_f": "norm",
    "ln_1": "attention_norm",
    "attn.c_attn": "attention.qkv",
    "attn.c_proj": "attention.o",
    "ln_2": "feed_forward_norm",
    "mlp.c_fc": "up",
    "mlp.c_proj": "down",
}


@dataclass(frozen=True)
class Config:
    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int = 0  # 0 is four times n_embd
    layer_norm_epsilon: float = 1e-5
    bos_token_id: int = 50256
    tie_word_embeddings: bool = True


class Block(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        head_width = c.n_embd // c.n_head
        self.attention_norm = nn.LayerNorm(c.n_embd, c.layer_norm_epsilon)
        self.attention = Attention(c.n_embd, c.n_head, head_width, 0.0, head_width**-0.5, bias=True)
        self.feed_forward_norm = nn.LayerNorm(c.n_embd, c.layer_norm_epsilon)
        self.up = Linear(c.n_embd, c.n_inner or 4 * c.n_embd)
        self.down = Linear(c.n_inner or 4 * c.n_embd, c.n_embd)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        x = x + self.attention.to_self(self.attention_norm(x), bias)
        return x + self.down(F.gelu(self.up(self.feed_forward_norm(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        self.config = c
        self.embedding = nn.Embedding(c.vocab_size, c.n_embd)
        self.position = nn.Embedding(c.n_positions, c.n_embd)
        self.blocks = nn.ModuleList(Block(c) for _ in range(c.n_layer))
        self.norm = nn.LayerNorm(c.n_embd, c.layer_norm_epsilon)
        self.head = None if c.tie_word_embeddings else nn.Embedding(c.vocab_size, c.n_embd)

    def encode(self, ids: Tensor, sees: Tensor | None = None) -> Tensor:
        """A token sees those that `sees`, (T, T), gives it, or else all up to itself. Their count is its position."""
        if sees is None:
            sees = ids.new_ones(ids.shape[1], ids.shape[1], dtype=torch.bool).tril()
        x, bias = self.embedding(ids) + self.position(sees.sum(1) - 1), ~sees * HIDDEN
        for block in self.blocks:
            x = block(x, bias)
        return self.norm(x)  # (B, T, D)

    def logits(self, x: Tensor) -> Tensor:
        return linear(x, (self.head or self.embedding).weight)


def load(source: str) -> GPT2:
    raw = {key: value for key, value in read_json(fetch(source, "config.json")).items() if value is not None}
    for key, known in KNOWN.items():
        if raw.get(key, known) != known:
            raise UserError(f"{source}: {key} is {raw[key]!r}; only {known} can be loaded")
    pattern = "|".join(rf"\b{re.escape(name)}\b" for name in RENAMES)
    tensors: dict[str, Tensor] = {}
    for key, tensor in t5_load.read_weights(source).items():
        name = re.sub(pattern, lambda found: RENAMES[found[0]], key.removeprefix("transformer."))
        tensor = tensor.T if ".c_" in key and tensor.dim() == 2 else tensor  # stored as (in, out)
        if "qkv" in name:
            tensors |= {name.replace("qkv", one): t.contiguous() for one, t in zip("qkv", tensor.chunk(3), strict=True)}
        elif not name.endswith(("attn.bias", "attn.masked_bias")):  # stored causal masks
            tensors[name] = tensor.contiguous()
    if "head.weight" in tensors:  # as in `transformers`, stored weights count whatever the config says
        raw["tie_word_embeddings"] = False
    try:
        with torch.device("meta"):
            model = GPT2(Config(**{key: raw[key] for key in asdict(Config()) if key in raw}))
    except (TypeError, RuntimeError, ArithmeticError) as error:
        raise UserError(f"{source}: config.json does not describe a GPT-2") from error
    return t5_load.fill(model, tensors, source)


def special_tokens(source: str) -> dict[str, str]:
    """By their names, as the tokenizer's files give them. GPT-2's own files give none, and mean these."""
    named = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
    for name in "special_tokens_map.json", "tokenizer_config.json":
        with suppress(UserError):
            named |= {key: token for key, token in read_json(fetch(source, name)).items() if key in named}
    return {key: token.get("content") if isinstance(token, dict) else token for key, token in named.items()}
