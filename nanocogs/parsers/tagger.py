"""--head tagger: T5's encoder and one linear layer, which gives each word its tag of frames."""

from dataclasses import replace

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

import t5_load
from data import Target
from model import Batch, T5Config, T5Encoder, at
from nanocogs.parsers import scratch
from nanocogs.settings import Settings
from t5_load import Architecture


class Tagger(T5Encoder):
    def __init__(self, c: T5Config) -> None:
        super().__init__(c)
        self.classifier = nn.Linear(c.d_model, c.num_tags)

    def logits(self, x: Tensor) -> Tensor:
        return self.classifier(x)  # (..., D) -> (..., tags)

    def forward(self, batch: Batch) -> Tensor:
        x = self.encode(batch.source)
        return batch.loss(self.logits(at(x, batch.scored)))


def load(source: str, weights: str = t5_load.WEIGHTS, new: T5Config | None = None) -> Tagger:
    """A trained tagger; or with the config `new`, a T5's encoder under a new classifier."""
    tensors = t5_load.read_t5_weights(source, weights)
    if new:
        tensors = {key: tensor for key, tensor in tensors.items() if not key.startswith(("decoder.", "lm_head."))}
        tensors |= nn.Linear(new.d_model, new.num_tags).state_dict(prefix="classifier.")
    with torch.device("meta"):
        model = Tagger(new or t5_load.t5_config(source))
    return t5_load.fill(model, tensors, source)


def of_t5(settings: Settings) -> Architecture:
    def build(target: Target, tokenizer: Tokenizer) -> Tagger:
        config = scratch.config_for(target, tokenizer, num_tags=target.learnt["tags"])
        if settings.init == "random":
            return Tagger(config)
        source = settings.model
        model = load(source, new=replace(config, vocab_size=t5_load.t5_config(source).vocab_size))
        t5_load.embed_new_tokens(model, t5_load.load_tokenizer(source).get_vocab_size(), tokenizer.get_vocab_size())
        return model

    return Architecture(scratch.tokenizer_for, build, load, scratch.RECIPE if settings.init == "random" else None)
