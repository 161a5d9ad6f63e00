"""What the parsers that are networks share: examples go through the one loop, and outputs through the one decoder."""

import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import data
import decode
import devices
import t5_load
import train_seq2seq
import training
import training_run
from cli import RANK, notice
from codec import MAX_SOURCE, MAX_TARGET, Codec, Example, check_lengths, check_reproducible  # noqa: F401
from data import Dataset, Row
from decode import CACHE_BYTES  # noqa: F401 (released here)
from fast import linear
from run_folder import Output, Record
from scoring import Result, Verdict
from systems import Spec, base, exposure, fresh_variables
from systems.trimming import Trimmed, tokens_of
from training import Model
from training_run import DEV_ROWS, Options, Recipe  # noqa: F401 (released here)

KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]  # cuDNN's is slow on new shapes
_KERNELS_LOCK = threading.Lock()  # the choice of kernels holds for the whole process


def examples_of(rows: list[Row], codec: Codec) -> list[Example]:
    return codec.examples(rows)


def tied_logits(x: Tensor, embedding: nn.Embedding, bias: Tensor | None, vocabulary: Tensor | None) -> Tensor:
    """Of all tokens, or of those in `vocabulary`. The embeddings are the output layer's weights."""
    if vocabulary is None:
        return linear(x, embedding.weight, bias)
    return linear(x, embedding.weight[vocabulary], None if bias is None else bias[vocabulary])


class Trainer(base.Trainer):
    """As it stands, of a model that writes each output as the data has it."""

    NEEDS_LFS, RECIPE, WRITES = False, Recipe(0, 0, 0), True
    MAX_TOKENS: int | None = None  # in a pass. A recurrent model is slow on the few rows that would otherwise fit

    def __init__(self, spec: Spec, dataset: Dataset, options: Options) -> None:
        super().__init__(spec, dataset, replace(options, max_tokens=options.max_tokens or self.MAX_TOKENS))
        self.device = devices.start(options.device)
        rows, dev = data.train_and_dev(dataset)
        rows = self.admit(rows)
        small = spec.init == "pretrained" and train_seq2seq.small_recipe(dataset, rows, options)
        self.recipe = (small or self.own_recipe(spec)).with_flags(options)
        self.learnt |= {"recipe": "small"} if small else {}
        dev, facts = training_run.dev_sample(dataset, dev, self.device, options)
        self.learnt |= facts
        self.exposed = exposure.read(spec, dataset, options)
        self.codec, self.examples, self.dev = self.encode(rows, data.with_nonce(dev) if spec.nonce else dev)
        self.exposure = exposure.Stage(self.exposed, rows, self.codec, MAX_SOURCE) if self.exposed else None
        check_lengths(self.examples + self.dev, self.codec)
        torch.manual_seed(options.seed)
        self.model = self.build(spec, self.codec, self.recipe).to(self.device)

    @classmethod
    def own_recipe(cls, spec: Spec) -> Recipe:
        return cls.RECIPE

    def tokenizer(self, rows: list[Row]) -> t5_load.Tokenizer:
        return t5_load.word_tokenizer(" ".join([*data.words(row.sentence), row.lf]) for row in rows + self.exposed)

    def encode(self, rows: list[Row], dev: list[Row]) -> tuple[Codec, list[Example], list[Example]]:
        codec = Codec(self.tokenizer(rows))
        check_reproducible(rows, codec)
        return codec, codec.examples(rows), codec.examples(dev)

    @classmethod
    @abstractmethod
    def build(cls, spec: Spec, codec: Codec, recipe: Recipe) -> Model: ...

    def flags(self) -> Record:
        return super().flags() | asdict(self.recipe) | (self.exposure.flags() if self.exposure else {})

    def save(self, folder: Path) -> None:
        """Any files beside the model and the tokenizer."""

    def train(self, folder: Path, record: Record) -> None:
        model, examples, dev, options = self.model, self.examples, self.dev, self.options
        trim = self.spec.trim_vocab
        record |= self.learnt
        record["vocabulary"] = sorted(tokens_of(examples, True)) if trim and self.WRITES else None
        if RANK == 0:
            self.save(folder)
        precision = training_run.begin(folder, record, model, self.codec.tokenizer, examples, options)
        if self.exposure:
            recipe = exposure.recipe_of(self.recipe, self.spec)
            record["exposure"] = self.exposure.train(model, recipe, folder, options, precision)
        trimmed = Trimmed(model, [examples, dev] if trim else [], self.WRITES)
        state = training.train(
            model, examples, dev, self.recipe, folder, options, precision=precision, save_weights=trimmed.save_weights
        )
        trimmed.restore()
        training_run.finish(folder, record, model, self.codec.tokenizer, state)


def as_published(spec: Spec, options: Options) -> Spec:
    """A new run of a baseline has Wu et al.'s model. A resumed one keeps the model that it has."""
    return replace(spec, as_published=options.resumed["flags"]["as_published"] if options.resumed else True)


@dataclass(eq=False)
class Parser(decode.Translator, base.Parser):
    """The paper's way of decoding, for any network, and with the other ways to choose a token."""

    NAMES_VARIABLES = True

    @abstractmethod
    def load(self, weights: str) -> Model: ...

    def open(self) -> None:
        device = devices.choose(self.device)
        self.weights = self.saved.weights
        model = self.load(self.weights).to(device)
        codec = Codec(t5_load.load_tokenizer(str(self.folder)))
        decode.Translator.__init__(self, model, codec, self.record, self.precision, self.max_length)
        if self.variables in ("fresh", "unshared"):
            self.numbers = fresh_variables.Numbers.of_run(self.record, codec, self.moved_data)

    def tune_process(self) -> None:
        devices.start(str(self.device))

    def parse(self, sentences: Sequence[str]) -> list[Output]:
        if self.device.type != "cuda":
            return super().parse(sentences)
        with _KERNELS_LOCK, sdpa_kernel(KERNELS):
            return super().parse(sentences)

    def run(self, sentences: Sequence[str], sources: list[Sequence[int]]) -> list[Output]:
        vocabulary = self.record.get("vocabulary")
        if self.variables == "greedy":
            choose = decode.within(self.model, vocabulary, sources) if vocabulary else None
        else:
            ids, scores = decode.scorer(self.model, vocabulary, sources)
            if self.variables == "sample":
                choose = fresh_variables.sampler(ids, scores, sentences, self.top_p, self.seed)
            else:
                choose = fresh_variables.chooser(self.numbers, ids, scores, len(sources), self.variables == "fresh")
        limits = [self.limit(source) for source in sources]
        written = decode.greedy(self.model, sources, limits, choose, guess=self.variables == "greedy")
        return [self.from_tokens(tokens) for tokens in written]

    def used_number_ratio(self, rows: list[Row]) -> float:
        numbers = fresh_variables.Numbers.of_run(self.record, self.codec, self.moved_data)
        with devices.autocast(self.device, self.precision):
            return fresh_variables.used_number_ratio(self.model, self.codec.examples(rows), numbers)

    def parse_one(self, sentence: str) -> str:
        if unread := [word for word in sentence.split() if not self.codec.reproduces(word)]:
            notice(f"the model's tokenizer does not know: {' '.join(unread)}")
        return super().parse_one(sentence)

    def review(self, verdicts: list[Verdict]) -> tuple[list[Verdict], Result]:
        if self.variables == "sample":
            return verdicts, {"top_p": self.top_p, "seed": self.seed}
        return verdicts, {"advice": decode.ADVICE} if self.NAMES_VARIABLES and self.variables == "greedy" else {}

    def depends_on(self) -> tuple[tuple[Any, ...], list[Path]]:
        sampling = (self.top_p, self.seed) if self.variables == "sample" else ()
        return (*self.settings(self.constrain, self.variables), *sampling), self.saved.files()
