"""The paper's parser: T5, fine-tuned to write each logical form as the data has it."""

from dataclasses import replace
from typing import Any

import hub
import t5_load
from cli import UserError
from codec import Codec
from data import Row
from model import EOS, PAD, T5, T5Config, Tagger
from systems import Spec, network
from targets import canonical
from training import Recipe

PAPER = Recipe(epochs=4, lr=3e-4, batch_size=64, patience=3)


class Trainer(network.Trainer):
    RECIPE, TRIM = PAPER, False

    @classmethod
    def settle(cls, spec: Spec) -> Spec:
        if spec.size == "tiny" and spec.init == "pretrained":
            raise UserError("--size tiny has no pretrained weights: drop --init pretrained")
        size = spec.size or (None if spec.model else "small")
        init = spec.init or ("random" if size == "tiny" else "pretrained")
        trim = cls.TRIM if spec.trim_vocab is None else spec.trim_vocab
        return replace(
            spec, size=size, model=spec.model or t5_load.T5_NAMES.get(size or ""), init=init, trim_vocab=trim
        )

    def tokenizer(self, rows: list[Row]) -> t5_load.Tokenizer:
        if not self.spec.model:  # one vocabulary for every target, so that their models are of one size
            return super().tokenizer([row._replace(lf=f"{row.lf} {canonical(row.lf)}") for row in rows])
        t5_load.read_config(self.spec.model, "t5")  # so that a wrong model is called that, and not a missing tokenizer
        self.learnt["revision"] = hub.revision(self.spec.model)
        return t5_load.load_tokenizer(self.spec.model)

    @classmethod
    def build(cls, spec: Spec, codec: Codec, recipe: Recipe, **changes: Any) -> T5 | Tagger:
        changes["dropout_rate"], words = recipe.dropout, codec.tokenizer.get_vocab_size()
        if not spec.model:
            config = replace(t5_load.TINY, vocab_size=words, **changes)
        else:
            config = T5Config(**t5_load.read_config(spec.model, "t5") | changes)
        if config.num_tags and "num_tags" not in changes:
            raise UserError(f"{spec.model} is a tagger, which has no decoder")
        if (codec.id("<pad>"), codec.id("</s>")) != (PAD, EOS) or words > config.vocab_size:
            raise UserError(f"the tokenizer of {spec.model} does not fit a T5 of its config.json")
        if spec.model and spec.init == "pretrained":
            return t5_load.load_t5(spec.model, **changes)
        return Tagger(config) if config.num_tags else T5(config)


class Parser(network.Parser):
    def load(self, weights: str) -> T5 | Tagger:
        return t5_load.load_t5(str(self.folder), weights)
