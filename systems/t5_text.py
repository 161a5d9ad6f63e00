"""T5 writing each output as the data has it: the paper's parser, for when a flag adds something to it."""

from dataclasses import replace
from typing import Any

import hub
import t5_load
from codec import Codec, check_t5
from data import Row
from model import T5, T5Config, Tagger
from systems import Spec, network
from targets import canonical
from train_seq2seq import PAPER
from training_run import Recipe


class Trainer(network.Trainer):
    RECIPE, TRIM = PAPER, False

    @classmethod
    def settle(cls, spec: Spec) -> Spec:
        return spec.with_t5_defaults(cls.TRIM)

    def tokenizer(self, rows: list[Row]) -> t5_load.Tokenizer:
        if not self.spec.model:  # one vocabulary for every target, so that their models are of one size
            return super().tokenizer([row._replace(lf=f"{row.lf} {canonical(row.lf)}") for row in rows])
        t5_load.read_config(self.spec.model, "t5")  # so that a wrong model is called that, and not a missing tokenizer
        self.learnt["revision"] = hub.revision(self.spec.model)
        return t5_load.with_characters(t5_load.load_tokenizer(self.spec.model), (row.lf for row in rows))

    @classmethod
    def build(cls, spec: Spec, codec: Codec, recipe: Recipe, **changes: Any) -> T5 | Tagger:
        changes["dropout_rate"] = recipe.dropout
        old_size = size = codec.tokenizer.get_vocab_size()
        if spec.model:
            config = T5Config(**t5_load.read_config(spec.model, "t5") | changes)
            tokenizer = t5_load.load_tokenizer(spec.model)
            check_t5(spec.model, config, tokenizer, tagger="num_tags" in changes)
            old_size = tokenizer.get_vocab_size()
        else:
            config = replace(t5_load.TINY, vocab_size=size, **changes)
        if spec.model and spec.init == "pretrained":
            model = t5_load.load_t5(spec.model, **changes)
        else:
            model = Tagger(config) if config.num_tags else T5(config)
        t5_load.embed_new_tokens(model, old_size, size)
        return model


class Parser(network.Parser):
    SLOW = True

    def load(self, weights: str) -> T5 | Tagger:
        return t5_load.load_t5(str(self.folder), weights)
