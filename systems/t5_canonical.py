"""T5 writing a normal form of each output, which spares it a chore that says nothing of meaning.

An LF's variables are renumbered by first appearance. A bracketed term loses its brackets: see prefix_notation.py.
"""

from dataclasses import replace

from codec import Codec, Example, check_reproducible
from data import Row, has_lfs
from systems import Spec, prefix_notation, t5_text
from targets import canonical, distinct
from training_run import Recipe

OURS = Recipe(epochs=3, lr=1e-3, batch_size=32, warmup=0.04, like_lengths=True)
# Adam moves a weight by about its rate a step. A position bias must grow to several units, or word order is not learnt.
SCRATCH = replace(OURS, epochs=20, lr=3e-4, position_lr=0.1, batch_size=128, patience=4)


def examples_of(rows: list[Row], codec: Codec) -> list[Example]:
    return codec.examples([row._replace(lf=canonical(row.lf)) for row in rows])


class Trainer(t5_text.Trainer):
    NEEDS_LFS, TRIM, RECIPE = True, True, replace(OURS, epochs=4, dropout=0.0)

    @classmethod
    def own_recipe(cls, spec: Spec) -> Recipe:
        return SCRATCH if spec.init == "random" else cls.RECIPE

    def admit(self, rows: list[Row]) -> list[Row]:
        if self.spec.target != "canonical" or has_lfs(rows):
            return super().admit(distinct(rows))
        self.NEEDS_LFS = False
        self.learnt["arities"] = prefix_notation.arities_of([row.lf for row in rows])
        return super().admit(list(dict.fromkeys(rows)))

    def encode(self, rows: list[Row], dev: list[Row]) -> tuple[Codec, list[Example], list[Example]]:
        if arities := self.learnt.get("arities"):
            rows = [row._replace(lf=prefix_notation.shorten(row.lf, arities)) for row in rows]
            dev = [row._replace(lf=prefix_notation.shorten(row.lf, arities)) for row in dev]
            return super().encode(rows, dev)
        codec = Codec(self.tokenizer(rows))
        check_reproducible(rows, codec)
        return codec, examples_of(rows, codec), examples_of(dev, codec)


class Parser(t5_text.Parser):
    NAMES_VARIABLES = False

    def text(self, tokens: list[int]) -> str:
        text, arities = super().text(tokens), self.record.get("arities")
        return prefix_notation.restore(text, arities) if arities else text
