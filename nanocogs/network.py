"""Around evaluate.Parser: batches that fit the memory, limits of length, and misses that no weights could avoid."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import data
from data import Codec, Row, Target
from nanocogs import fresh_variables, identity, runs
from nanocogs.cli import UserError, counted, is_out_of_memory, notice
from nanocogs.parsing import AnyParser, Output
from nanocogs.scores import Score, Verdict
from nanocogs.settings import Decoding
from nanocogs.strings import string_match


class Network(AnyParser):
    def __init__(self, run: runs.Run, model: Any, codec: Codec, target: Target, precision: str | None = None) -> None:
        """It decodes where `model` is, and by default in the run's precision."""
        from nanocogs import devices  # only here, as it needs torch

        self.run = run
        self.model = model
        self.codec = codec
        self.target = target
        self.weights = identity.of_weights(model)
        self.machine = devices.Machine(model.embedding.weight.device, precision or run.facts.precision)
        self.hardware = self.machine.describe()
        self.is_slow = run.settings.head == "decoder" and run.settings.target != "frames"

    @abstractmethod
    def write(self, sentences: Sequence[str], decoding: Decoding) -> list[Output]: ...

    def parse(self, sentences: Sequence[str], decoding: Decoding) -> list[Output]:
        """If fp16 overflows, it goes on in fp32; and if memory runs out, with the batch's two halves."""
        try:
            with self.machine.decoding():
                return self.write(sentences, decoding)
        except FloatingPointError as error:
            notice(f"{error}, so decoding goes on in fp32")
            self.machine = replace(self.machine, precision="fp32")
            self.hardware = self.machine.describe() | {"precision": "fp16, then fp32"}
            return self.parse(sentences, decoding)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error) or len(sentences) == 1:
                raise
        half = len(sentences) // 2
        return self.parse(sentences[:half], decoding) + self.parse(sentences[half:], decoding)

    def fingerprint(self) -> object:
        model = self.weights, self.model.config, self.codec.tokenizer.to_str()
        return model, self.run.facts.id, self.run.notation, self.machine.device.type, self.machine.precision

    def max_length(self, source: Sequence[int], decoding: Decoding) -> int:
        """The most tokens that may be written. It follows from the input and from training, and never from gold."""
        notation = self.run.notation
        per_source_token = max(18, 2 * notation.stretch)  # 18 is ample for the LFs of COGS and its kin
        usual = max(per_source_token * len(source), notation.longest_output) + 48
        return min(decoding.max_length or usual, getattr(self.model, "max_length", 20_000))

    def batches(self, sentences: Sequence[str], decoding: Decoding) -> Iterator[list[str]]:
        """Of like length, so that the KV cache fits in memory."""
        sources = [self.codec.source(sentence) for sentence in sentences]
        lengths = [(len(source) + self.max_length(source, decoding)) * decoding.beams for source in sources]
        # A key projection has H * K rows, so this is layers * H * K: the numbers in one token's cached keys.
        keys = sum(len(w) for name, w in self.model.named_parameters() if re.match(r"decoder.*attention\.k\.w", name))
        max_tokens = self.machine.room() // (2 * max(keys, 512))  # 2: keys and values
        for group in data.by_length(lengths, max_tokens):
            yield [sentences[i] for i in group]

    def parse_one(self, sentence: str, decoding: Decoding) -> str:
        if unread := [word for word in data.input_words(sentence, self.codec.inputs) if not self.codec.can_read(word)]:
            notice(f"the model's tokenizer does not know: {' '.join(unread)}")
        (output,) = self.parse([sentence], decoding)
        if output.hit_limit:
            notice("this output hit the length limit")
        return output.lf

    def with_cause(self, verdict: Verdict) -> Verdict:
        return verdict._replace(cause="unwritable") if verdict.cause and not self.can_write(verdict.row) else verdict

    def review(self, score: Score) -> Score:
        unwritable = score.overall.causes.get("unwritable", 0)
        unreadable = sum(self.codec.unknown in self.codec.source(row.sentence) for row in score.gold.rows)
        if unwritable:
            score = score.noting(remark=f"The model cannot write the gold of {counted(unwritable, 'row')}.")
        if unreadable:
            score = score.noting(remark=f"In {counted(unreadable, 'row')}, it reads a part of the input as <unk>.")
        return score.noting(unwritable=unwritable, unreadable=unreadable)

    def can_write(self, row: Row) -> bool:
        """Whether the tokens that it may choose can spell the row's target, within the usual limit of length."""
        text = self.target.encode(row)
        tokens = self.codec.encode(text.split())
        source = self.codec.source(row.sentence)
        vocabulary = self.run.facts.vocabulary
        if vocabulary and not set(tokens) - set(source) <= set(vocabulary):
            return False
        return len(tokens) <= self.max_length(source, Decoding()) and string_match(text, self.codec.text(tokens[:-1]))

    @cached_property
    def numbers(self) -> fresh_variables.Numbers:
        notation = self.run.notation
        verbatim_lfs = self.run.settings.target == "verbatim" and notation.lfs
        if not (verbatim_lfs or notation.random_variables):
            raise UserError(f"{self.run.home} does not choose its variables: only a model of verbatim LFs does")
        numbers = notation.numbers
        if not numbers:  # an earlier release did not record them
            numbers, _ = fresh_variables.describe(self.run.dataset().rows("train"), self.target.encode)
        return fresh_variables.Numbers.of(numbers, self.codec)
