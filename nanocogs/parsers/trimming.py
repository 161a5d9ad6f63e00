"""--trim-vocab: train only those rows of T5's embedding, and so of its softmax, that the examples use."""

from array import array
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

import t5_load
from data import EOS, PAD, Example
from model import NEG_INF, T5, Model, Rule, pad
from nanocogs.progress import SaveWeights
from nanocogs.runs import Run


def trim(model: Model, examples: list[Example], dev: list[Example], run: Run) -> SaveWeights:
    """Cut the model's tables down, and renumber the examples in place. Returns the way to save the whole model."""
    has_decoder = isinstance(model, T5)  # or else the targets are tags

    def tokens_of(examples: list[Example]) -> set[int]:
        tokens = {PAD, EOS}
        for source, target in examples:
            tokens.update(source, target if has_decoder else ())
        return tokens

    run.save(vocabulary=sorted(tokens_of(examples)) if has_decoder else None)
    kept = sorted(tokens_of(examples + dev))
    renumber = {token: i for i, token in enumerate(kept)}.__getitem__  # PAD and EOS keep their numbers
    for rows in examples, dev:
        for i, (source, target) in enumerate(rows):
            target = array("i", map(renumber, target)) if has_decoder else target
            rows[i] = Example(array("i", map(renumber, source)), target)
    whole = {name: table.weight.detach() for name, table in model.named_children() if isinstance(table, nn.Embedding)}
    for name, weight in whole.items():
        model.get_submodule(name).weight = nn.Parameter(weight[kept])

    def save_weights(path: Path, model: Model) -> None:
        """With the trained rows put back into the whole tables, so that the model still reads any word."""
        tensors = model.state_dict()
        for name, weight in whole.items():
            weight[kept] = tensors[f"{name}.weight"]
            tensors[f"{name}.weight"] = weight
        t5_load.write_tensors(path, {t5_load.hub_name(name, model.config): value for name, value in tensors.items()})

    return save_weights


class Narrowed:
    """A T5 for decoding these sources. A row may write training's tokens, and those of its own source."""

    def __init__(self, model: T5, vocabulary: list[int], sources: list[Sequence[int]]) -> None:
        self.model = model
        self.embedding = model.embedding
        self.begin = model.begin
        self.step = model.step
        device = model.embedding.weight.device
        self.ids = torch.tensor(sorted(set(vocabulary).union(*sources)), device=device)
        in_source = (pad(sources).to(device)[:, :, None] == self.ids).any(1)  # (B, ids)
        in_training = torch.isin(self.ids, self.ids.new_tensor(vocabulary))
        self.bias = ~(in_source | in_training) * NEG_INF

    def logits(self, x: Tensor) -> Tensor:
        """Only those of tokens that some row may write are computed."""
        some = self.model.logits(x, self.ids)
        return some.new_full((*x.shape[:-1], self.embedding.num_embeddings), NEG_INF).index_copy_(-1, self.ids, some)

    def hide_others(self, logits: Tensor, rows: list[int]) -> Tensor:
        """The tokens that only other rows may write."""
        return logits.index_add_(1, self.ids, self.bias[rows].to(logits.dtype))

    def restrict(self, rule: Rule) -> Rule:
        return lambda logits, rows, outputs: rule(self.hide_others(logits, rows), rows, outputs)
