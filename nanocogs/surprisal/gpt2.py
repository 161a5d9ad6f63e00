"""GPT-2 and DistilGPT-2, which need no `transformers`. Shapes are as in model.py, and P counts distinct prefixes."""

import re
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import t5_load
from model import Batch, at
from nanocogs import hub
from nanocogs.cli import UserError
from nanocogs.fast import Linear, linear
from nanocogs.files import read_json

SUPPORTED = {  # the values that we compute as `transformers` does
    "activation_function": ["gelu_new"],
    "scale_attn_weights": [True],
    "scale_attn_by_inverse_layer_idx": [False],
    "add_cross_attention": [False],
}
RENAMES = {  # the hub's names to ours
    "wte": "embedding",
    "lm_head": "head",
    "wpe": "position",
    "h": "blocks",
    "ln_f": "norm",
    "ln_1": "attention_norm",
    "attn.c_attn": "qkv",
    "attn.c_proj": "o",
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


def first_with_prefix(ids: Tensor) -> Tensor:
    """(B, T): for each token, the flat place of the first in its column whose row is the same up to there.

    A causal model gives both the same state, so neighbouring rows that open alike can share the work.
    """
    rows = ids.cpu()
    differs = (rows != rows.roll(1, 0)).cumsum(1) > 0  # from the row above, here or earlier
    differs[0] = True
    places = torch.arange(rows.numel()).view_as(rows)
    return (places * differs).cummax(0).values.to(ids.device)


class Block(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        self.heads = c.n_head
        self.attention_norm = nn.LayerNorm(c.n_embd, c.layer_norm_epsilon)
        self.qkv = Linear(c.n_embd, 3 * c.n_embd)
        self.o = Linear(c.n_embd, c.n_embd)
        self.feed_forward_norm = nn.LayerNorm(c.n_embd, c.layer_norm_epsilon)
        self.up = Linear(c.n_embd, c.n_inner or 4 * c.n_embd)
        self.down = Linear(c.n_inner or 4 * c.n_embd, c.n_embd)

    def forward(self, x: Tensor, places: Tensor, which: Tensor) -> Tensor:
        """x, (P, D), is of the tokens at `places`. Only attention needs whole rows: `which`, (B, T), lays x out so."""
        qkv = self.qkv(self.attention_norm(x))[which]  # (B, T, 3 * D)
        q, k, v = qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)  # each (B, H, T, K)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)  # (B, T, D)
        x = x + self.o(at(attended, places))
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

    def encode(self, ids: Tensor) -> Tensor:
        places, which = first_with_prefix(ids).unique(return_inverse=True)
        x = self.embedding(ids.flatten()[places]) + self.position(places % ids.shape[1])  # (P, D)
        for block in self.blocks:
            x = block(x, places, which)
        return self.norm(x)[which]  # (B, T, D)

    def logits(self, x: Tensor) -> Tensor:
        return linear(x, (self.head or self.embedding).weight)

    def forward(self, batch: Batch) -> Tensor:
        return batch.loss(self.logits(at(self.encode(batch.source), batch.scored)))


def load(source: str) -> GPT2:
    fields = t5_load.checked(read_json(hub.fetch(source, "config.json")), "gpt2", Config(), SUPPORTED, source)
    pattern = "|".join(rf"\b{re.escape(name)}\b" for name in RENAMES)
    tensors: dict[str, Tensor] = {}
    for key, tensor in t5_load.read_weights(source).items():
        if not key.endswith((".attn.bias", ".attn.masked_bias")):  # stored causal masks
            name = re.sub(pattern, lambda found: RENAMES[found[0]], key.removeprefix("transformer."))
            tensors[name] = tensor.T.contiguous() if ".c_" in key and tensor.dim() == 2 else tensor  # it was (in, out)
    if "head.weight" in tensors:  # as in `transformers`, stored weights count whatever the config says
        fields["tie_word_embeddings"] = False
    config = Config(**fields)
    if config.n_embd % max(1, config.n_head) or not config.n_head:
        raise UserError(f"{source}: n_embd is no multiple of n_head, {config.n_head}")
    with torch.device("meta"):
        model = GPT2(config)
    return t5_load.fill(model, tensors, source)


def special_tokens(source: str) -> dict[str, str]:
    """By their names, as the tokenizer's files give them. GPT-2's own files give none, and mean these."""
    named = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
    for name in "special_tokens_map.json", "tokenizer_config.json":
        if path := hub.find(source, name):
            named |= {key: token for key, token in read_json(path).items() if key in named}
    return {key: token.get("content") if isinstance(token, dict) else token for key, token in named.items()}
