"""T5 writing each LF with its variables renumbered by first appearance, so that all of the loss can be learnt."""

from dataclasses import replace

from codec import Codec
from data import Row
from systems import Spec, network, t5_text
from targets import canonical, distinct
from training import Example, Recipe

OURS = Recipe(epochs=3, lr=1e-3, batch_size=32, warmup=0.04, like_lengths=True)
# Adam moves a weight by about its rate a step. A position bias must grow to several units, or word order is not learnt.
SCRATCH = replace(OURS, epochs=20, lr=3e-4, position_lr=0.1, batch_size=128, patience=4)


def examples_of(rows: list[Row], codec: Codec) -> list[Example]:
    return network.examples_of([row._replace(lf=canonical(row.lf)) for row in rows], codec)


class Trainer(t5_text.Trainer):
    NEEDS_LFS, TRIM, RECIPE = True, True, replace(OURS, epochs=4, dropout=0.0)

    @classmethod
    def own_recipe(cls, spec: Spec) -> Recipe:
        return SCRATCH if spec.init == "random" else cls.RECIPE

    def admit(self, rows: list[Row]) -> list[Row]:
        return super().admit(distinct(rows))

    def encode(self, rows: list[Row], dev: list[Row]) -> tuple[Codec, list[Example], list[Example]]:
        network.check_reproducible(rows, codec := Codec(self.tokenizer(rows)))
        return codec, examples_of(rows, codec), examples_of(dev, codec)


class Parser(t5_text.Parser):
    NAMES_VARIABLES = False
