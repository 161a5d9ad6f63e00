"""--trim-vocab: train on the rows of the embedding, and so of the softmax, that the examples use."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torch import nn

import t5_load
from codec import Example
from model import EOS, PAD, Model


def tokens_of(examples: list[Example], decoder: bool) -> set[int]:
    tokens = {PAD, EOS}
    for source, target in examples:
        tokens.update(source, target if decoder else ())
    return tokens


class Trimmed:
    """Cuts the model's tables down to the tokens of these examples, if any, which are renumbered in place."""

    def __init__(self, model: nn.Module, sets: Sequence[list[Example]], decoder: bool) -> None:
        self.kept = sorted(set().union(*(tokens_of(examples, decoder) for examples in sets)))
        renumber = {token: i for i, token in enumerate(self.kept)}.__getitem__  # PAD and EOS keep their numbers
        for examples in sets:
            for i, (source, target) in enumerate(examples):
                target = array("i", map(renumber, target)) if decoder else target
                examples[i] = Example(array("i", map(renumber, source)), target)
        self.tables = {table: table.weight for table in model.children() if sets and isinstance(table, nn.Embedding)}
        for table, weight in self.tables.items():
            table.weight = nn.Parameter(weight.detach()[self.kept])

    def restore(self) -> None:
        """Put the trained rows back into the whole tables, so that the model still reads any word."""
        for table, weight in self.tables.items():
            weight.data[self.kept] = table.weight.detach()
            table.weight = weight

    def save_weights(self, path: Path, model: Model) -> None:
        with self.whole():
            t5_load.save_weights(path, model)

    @contextmanager
    def whole(self) -> Iterator[None]:
        cut = {table: table.weight for table in self.tables}
        self.restore()
        yield
        for table, weight in cut.items():
            table.weight = weight
