"""--target canonical: a normal form of each output, which spares the model a chore that says nothing of meaning.

An LF's variables are renumbered by first appearance. A bracketed term loses its brackets: see prefix_notation.py.
"""

import data
from data import Row
from nanocogs.logical_form import canonical, distinct
from nanocogs.parsers import prefix_notation
from nanocogs.settings import Recipe


class Target(data.Target):
    recipe = Recipe(epochs=4, lr=1e-3, batch_size=32, warmup=0.04, like_lengths=True, dropout=0.0)

    def fit(self, rows: list[Row]) -> list[Row]:
        if self.notation.lfs:
            return distinct(rows)
        self.learnt["arities"] = prefix_notation.arities_of([row.lf for row in rows])
        return list(dict.fromkeys(rows))

    def encode(self, row: Row) -> str:
        return canonical(row.lf) if self.notation.lfs else prefix_notation.shorten(row.lf, self.learnt["arities"])

    def decode(self, text: str) -> str:
        """Renumbering needs no way back, since the metric ignores names."""
        return text if self.notation.lfs else prefix_notation.restore(text, self.learnt["arities"])
