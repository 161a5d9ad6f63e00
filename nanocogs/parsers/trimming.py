"""--trim-vocab: train only those rows of T5's embedding, and so of its softmax, that the examples use.

From outside, the model stays whole. It takes the codec's ids, its logits have a column for every token, and its
state_dict has the whole tables. Only `table.weight`, which the optimizer gets, has fewer rows.
"""

import copy
from collections.abc import Sequence
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from data import EOS, IGNORE, PAD, Example
from model import NEG_INF, T5, Model
from nanocogs import fast


class Table(nn.Embedding):
    """An embedding whose `weight` has the rows of some tokens. The others keep their vectors as they were."""

    tokens: Tensor  # of the rows of `weight`
    rows: Tensor  # of each token, or -1
    whole: Tensor

    @staticmethod
    def cut(table: nn.Embedding, tokens: list[int]) -> None:
        """In place. The parameter stays the same object, so one that was frozen still is."""
        whole = table.state_dict()["weight"]
        kept = torch.tensor(tokens, device=whole.device)
        rows = kept.new_full((len(whole),), -1).index_copy(0, kept, torch.arange(len(kept), device=whole.device))
        table.__class__ = Table
        table.weight.grad = None
        table.weight.data = whole[kept]
        for name, tensor in ("tokens", kept), ("rows", rows), ("whole", whole):
            table.register_buffer(name, tensor, persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        rows = self.rows[ids]
        return torch.where(rows[..., None] >= 0, super().forward(rows.clamp(min=0)), self.whole[ids])

    def widen(self, logits: Tensor) -> Tensor:
        """From a column for each row of `weight` to one for each token. In fp32, since fp16 cannot hold NEG_INF."""
        some = logits.float()
        return some.new_full((*some.shape[:-1], len(self.rows)), NEG_INF).index_copy_(-1, self.tokens, some)

    def _save_to_state_dict(self, state: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        state[f"{prefix}weight"] = self.whole.index_copy(0, self.tokens, self.weight.detach())

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        weight = state.get(f"{prefix}weight")
        if weight is not None and len(weight) == len(self.whole):  # an earlier release's checkpoint has only the rows
            state[f"{prefix}weight"] = weight.to(self.tokens.device)[self.tokens]
        super()._load_from_state_dict(state, prefix, *others)


class Logits(Tensor):
    """Stands for the logits of every token, of which those outside the table are NEG_INF.

    F.cross_entropy needs only the table's columns, and that is the saving. Any other use gets them all.
    """

    computed: Tensor
    table: Table | None  # until they have been widened

    @staticmethod
    def of(values: Tensor, table: Table | None) -> "Logits":
        logits = values.as_subclass(Logits)
        logits.computed = values
        logits.table = table
        return logits

    def widened(self) -> Tensor:
        if self.table is not None:
            self.computed = self.table.widen(self.computed)
            self.table = None
        return self.computed

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        first = args[0] if args else None
        if isinstance(first, Logits) and first.table is not None:
            if function is Tensor.float:
                return Logits.of(first.computed.float(), first.table)
            if function is F.cross_entropy and not args[1].is_floating_point():
                rows = first.table.rows[args[1].clamp(min=0)].masked_fill(args[1] == options["ignore_index"], IGNORE)
                if options["weight"] is not None:
                    options["weight"] = options["weight"][first.table.tokens]
                return fast.cross_entropy(first.computed, rows, **options | {"ignore_index": IGNORE})
        args, options = tree_map_only(Logits, Logits.widened, (args, options))
        return function(*args, **options)


class Trimmed:
    def logits(self: Model, *inputs: Any, **named: Any) -> Tensor:
        some = cast(Model, super()).logits(*inputs, **named)
        return self.embedding.widen(some) if torch.compiler.is_compiling() else Logits.of(some, self.embedding)


def _tables(model: Model) -> dict[str, nn.Embedding]:
    """The embedding, and a head that is not tied to it."""
    return {name: table for name, table in model.named_children() if isinstance(table, nn.Embedding)}


def _cut(model: Model, tokens: list[int]) -> None:
    for table in _tables(model).values():
        Table.cut(table, tokens)
    if isinstance(model, T5):
        model.__class__ = fast.around(Trimmed, type(model))


def trim(model: Model, examples: list[Example], dev: list[Example]) -> list[int] | None:
    """In place, to the tokens of these examples. Returns the tokens that a decoder is taught."""
    has_decoder = isinstance(model, T5)  # or else the targets are tags

    def tokens_of(examples: list[Example]) -> list[int]:
        tokens = {PAD, EOS}
        for source, target in examples:
            tokens.update(source, target if has_decoder else ())
        return sorted(tokens)

    _cut(model, tokens_of(examples + dev))
    return tokens_of(examples) if has_decoder else None


class Narrowed:
    """A T5 for decoding these sources once. A row may write training's tokens, and those of its own source.

    It stands for the model's cache too, so as to follow its rows as they move.
    """

    def __init__(self, model: T5, vocabulary: list[int], sources: list[Sequence[int]]) -> None:
        self.vocabulary = vocabulary
        self.model = copy.copy(model)  # with the same layers, but tables of its own
        self.model._modules = model._modules.copy()
        for name, table in _tables(model).items():
            setattr(self.model, name, nn.Embedding.from_pretrained(table.state_dict()["weight"]))
        _cut(self.model, sorted(set(vocabulary).union(*sources)))
        self.embedding = cast(Table, self.model.embedding)

    def begin(self, source: Tensor, max_length: int) -> "Narrowed":
        tokens = self.embedding.tokens
        in_source = (source[:, :, None] == tokens).any(1)  # (B, tokens)
        in_training = torch.isin(tokens, tokens.new_tensor(self.vocabulary))
        self.bias = ~(in_source | in_training) * NEG_INF
        self.cache = self.model.begin(source, max_length)
        return self

    def move(self, from_slots: Tensor, to_slots: Tensor) -> None:
        self.cache.move(from_slots, to_slots)
        self.bias[to_slots] = self.bias[from_slots]

    def step(self, ids: Tensor, _: object) -> Tensor:
        logits = self.model.step(ids, self.cache)  # (rows, T, V)
        bias = self.bias[: len(ids), None].expand(-1, ids.shape[1], -1)
        return logits.index_add_(2, self.embedding.tokens, bias)
