"""The cue-based model as a tagger: it gives each word its tag of frames, with one retrieval a word.

A tag depends on later words too. So the model reads the sentence backwards, then a separator, and then forwards, and
tags on that last pass. Reading twice is our design, and not Timkey and Linzen's.
"""

from typing import Any

import torch
from torch import Tensor, nn

import t5_load
from codec import Codec
from model import PAD, Batch, at
from systems import Spec, cbr, t5_tagger
from training_run import Recipe


class Tagger(cbr.CBR):
    def __init__(self, c: cbr.Config) -> None:
        super().__init__(c)
        self.classifier = nn.Linear(c.width, c.tags)

    def encode(self, ids: Tensor) -> Tensor:
        """Each row ends in EOS, which serves as the separator. (B, S) -> (B, S, D)"""
        places = torch.arange(ids.shape[1], device=ids.device)
        words = (ids != PAD).sum(1, keepdim=True) - 1
        backwards = ids.gather(1, torch.where(places < words, words - 1 - places, places))
        return self.step(ids, self.begin(backwards))

    def logits(self, x: Tensor, vocabulary: Tensor | None = None) -> Tensor:
        return self.classifier(x)

    def forward(self, batch: Batch) -> Tensor:
        return batch.loss(self.logits(at(self.encode(batch.source), batch.scored)))


class Trainer(t5_tagger.Trainer):
    RECIPE = Recipe(epochs=4, lr=2e-3, batch_size=32, warmup=0.04, like_lengths=True)
    MAX_TOKENS = cbr.Trainer.MAX_TOKENS

    @classmethod
    def settle(cls, spec: Spec) -> Spec:
        return cbr.Trainer.settle(spec)

    @classmethod
    def build(cls, spec: Spec, codec: Codec, recipe: Recipe, **changes: Any) -> Any:
        assert codec.frames
        size = codec.tokenizer.get_vocab_size()
        return Tagger(cbr.Config(size, recipe.dropout, 128, spec.attention or "learnt", len(codec.frames.tags)))


class Parser(t5_tagger.Parser):
    def load(self, weights: str) -> Any:
        return t5_load.load_own(self.folder, weights, cbr.Config, Tagger)
