"""T5's encoder and one linear layer, which gives each word its tag of frames."""

from collections.abc import Sequence
from typing import Any

from codec import Codec
from model import T5, Tagger
from systems import Spec, t5_frames
from systems.base import Output
from training import IGNORE, Example, Recipe, pad


class Trainer(t5_frames.Trainer):
    WRITES = False

    @staticmethod
    def example(sentence: str, tags: list[str], codec: Codec) -> Example:
        assert codec.frames
        source, labels = codec.source(sentence), map(codec.frames.tags.index, tags)
        by_place = dict(zip(codec.starts(sentence), labels, strict=True))
        return Example(source, [by_place.get(i, IGNORE) for i in range(len(source))])

    @classmethod
    def build(cls, spec: Spec, codec: Codec, recipe: Recipe, **changes: Any) -> T5 | Tagger:
        assert codec.frames
        return super().build(spec, codec, recipe, num_tags=len(codec.frames.tags))


class Parser(t5_frames.Parser):
    SLOW = False

    def room(self, sources: list[Sequence[int]]) -> tuple[list[int], int]:
        return [len(source) for source in sources], 2048

    def run(self, sentences: Sequence[str], sources: list[Sequence[int]]) -> list[Output]:
        logits = self.model.logits(self.model.encode(pad(sources).to(self.device))).float().cpu()
        return [
            self.from_scores(sentence, row[self.codec.starts(sentence)].log_softmax(-1).tolist())
            for sentence, row in zip(sentences, logits, strict=True)
        ]
