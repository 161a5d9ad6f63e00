"""--init random, and --size tiny: T5 from random weights."""

from dataclasses import replace
from typing import Any

from tokenizers import Tokenizer

import t5_load
from data import Row, Target
from model import T5, T5Config
from nanocogs.logical_form import canonical
from nanocogs.parsers import word_level
from nanocogs.settings import Recipe, Settings
from t5_load import Architecture

TINY = T5Config(d_model=300, d_kv=75, d_ff=512, num_layers=2, num_decoder_layers=2, num_heads=4)
# Adam moves a weight by about its rate a step. A position bias must grow to several units, or word order is not learnt.
RECIPE = Recipe(epochs=20, lr=3e-4, position_lr=0.1, batch_size=128, warmup=0.04, like_lengths=True, patience=4)


def tokenizer_for(target: Target, rows: list[Row], inputs: set[str], outputs: set[str]) -> Tokenizer:
    if target.settings.model:
        return t5_load.tokenizer_for(target, rows, inputs, outputs)
    renumbered = {word for row in rows for word in canonical(row.lf).split()} if target.notation.lfs else set()
    return word_level.tokenizer_for(target, rows, inputs, outputs | renumbered)


def config_for(target: Target, tokenizer: Tokenizer, **changes: Any) -> T5Config:
    settings = target.settings
    config = t5_load.t5_config(settings.model) if settings.model else replace(TINY, vocab_size=0)
    size = max(config.vocab_size, tokenizer.get_vocab_size())
    return replace(config, vocab_size=size, dropout_rate=settings.recipe.dropout, tie_word_embeddings=True, **changes)


def random_t5(settings: Settings) -> Architecture:
    def build(target: Target, tokenizer: Tokenizer) -> T5:
        return T5(config_for(target, tokenizer, num_tags=0))

    return Architecture(tokenizer_for, build, t5_load.load_t5, None if settings.target == "verbatim" else RECIPE)
