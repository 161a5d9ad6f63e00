"""What the parsers that are networks share: examples go through the one loop, and outputs through the one decoder."""

import math
import random
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import data
import decode
import devices
import fast
import run_folder
import t5_load
import training
import training_run
from cli import RANK, UserError, notice
from codec import Codec
from data import Dataset, Row
from model import EOS
from progress import State
from run_folder import Record
from scoring import Result, Verdict
from systems import Spec, base, exposure, fresh_variables
from systems.base import Output
from systems.trimming import Trimmed, tokens_of
from training import Example, Model, Recipe
from training_run import Options

DEV_ROWS = {"cpu": 256}  # elsewhere, 3,000
MAX_SOURCE, MAX_TARGET = 1024, 2048  # tokens in a sentence, and in an output that is trained on
CACHE_BYTES = 3 * 2**29  # for a batch's keys and values on CPU, were every row to reach its limit
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]  # cuDNN's is slow on new shapes


def check_reproducible(rows: list[Row], codec: Codec) -> None:
    """T5's tokenizer turns characters such as { and < into <unk>, and no output could then be right."""
    texts = [" ".join(data.words(row.sentence)) if codec.frames else row.lf for row in rows]
    for word in sorted({word for text in texts for word in text.split()}):
        if not codec.reproduces(word):
            row = next(row for row, text in zip(rows, texts, strict=True) if word in text.split())
            raise UserError(f"the tokenizer cannot reproduce {word!r}, in the training row {row.sentence!r}")


def examples_of(rows: list[Row], codec: Codec) -> list[Example]:
    return [Example(codec.source(row.sentence), codec.encode(row.lf.split())) for row in rows]


class Trainer(base.Trainer):
    """As it stands, of a model that writes each output as the data has it."""

    NEEDS_LFS, RECIPE, WRITES = False, Recipe(0, 0, 0), True
    MAX_TOKENS: int | None = None  # in a pass. A recurrent model is slow on the few rows that would otherwise fit

    def __init__(self, spec: Spec, dataset: Dataset, options: Options) -> None:
        super().__init__(spec, dataset, replace(options, max_tokens=options.max_tokens or self.MAX_TOKENS))
        self.recipe, self.device = self.own_recipe(spec).with_flags(options), devices.start(options.device)
        rows, dev = data.train_and_dev(dataset)
        rows, dev = self.admit(rows), data.with_nonce(dev) if spec.nonce else dev
        if not dataset.has("dev"):
            self.learnt["held_out"] = len(dev)
        dev = random.Random(0).sample(dev, min(len(dev), DEV_ROWS.get(self.device.type, 3000)))
        self.exposed = exposure.read(spec, dataset, options)
        self.codec, self.examples, self.dev = self.encode(rows, dev)
        self.exposure = exposure.Stage(self.exposed, rows, self.codec, MAX_SOURCE) if self.exposed else None
        for source, target in self.examples + self.dev:
            if len(source) > MAX_SOURCE or len(target) > MAX_TARGET:
                size = f"{len(source):,} tokens and its output {len(target):,}; the limits are {MAX_SOURCE:,}"
                raise UserError(f"the row {self.codec.text(source)[:40]!r}... has {size} and {MAX_TARGET:,}")
        if not self.learnt["lfs"]:
            self.learnt["stretch"] = math.ceil(max(len(target) / len(source) for source, target in self.examples))
        torch.manual_seed(options.seed)
        self.model = self.build(spec, self.codec, self.recipe).to(self.device)

    @classmethod
    def own_recipe(cls, spec: Spec) -> Recipe:
        return cls.RECIPE

    def tokenizer(self, rows: list[Row]) -> t5_load.Tokenizer:
        return t5_load.word_tokenizer(" ".join([*data.words(row.sentence), row.lf]) for row in rows + self.exposed)

    def encode(self, rows: list[Row], dev: list[Row]) -> tuple[Codec, list[Example], list[Example]]:
        check_reproducible(rows, codec := Codec(self.tokenizer(rows)))
        return codec, examples_of(rows, codec), examples_of(dev, codec)

    @classmethod
    @abstractmethod
    def build(cls, spec: Spec, codec: Codec, recipe: Recipe) -> Model: ...

    def flags(self) -> Record:
        return super().flags() | asdict(self.recipe) | (self.exposure.flags() if self.exposure else {})

    def save(self, folder: Path) -> None:
        """Any files beside the model and the tokenizer."""

    def train(self, folder: Path, record: Record) -> None:
        model, examples, dev, trim = self.model, self.examples, self.dev, self.spec.trim_vocab
        precision = training_run.settle_precision(folder, record, self.device, self.options.precision)
        size = f"{sum(p.numel() for p in model.parameters()):,} parameters on {len(examples):,} rows"
        notice(f"training {size} of {self.dataset.name}, on {self.device} in {precision}, into {folder}")
        if self.exposure:
            recipe = exposure.recipe_of(self.recipe, self.spec)
            self.learnt["exposure"] = self.exposure.train(model, recipe, folder, self.options, precision)
        vocabulary = sorted(tokens_of(examples, True)) if trim and self.WRITES else None
        trimmed = Trimmed(model, [examples, dev] if trim else [], self.WRITES)

        def snapshot(state: State) -> None:
            if self.options.snapshots and RANK == 0 and not state.stopped_by:
                with trimmed.whole():
                    t5_load.save_weights(folder / f"snapshot-{state.steps}.safetensors", model)

        state = training.train(model, examples, dev, self.recipe, folder, self.options, None, precision, snapshot)
        trimmed.restore()
        if RANK == 0:
            self.save(folder)
        training_run.finish(folder, record, model, self.codec.tokenizer, state, vocabulary=vocabulary, **self.learnt)


class Parser(base.Parser):
    NAMES_VARIABLES = True

    @abstractmethod
    def load(self, weights: str) -> Model: ...

    def open(self) -> None:
        self.device = devices.choose(self.device)
        if self.precision == "auto" and devices.best_precision(self.device) == "fp32":
            self.precision = "fp32"
        self.precision = devices.choose_precision(self.device, self.precision, self.record)
        self.weights = f"snapshot-{self.step}.safetensors" if self.step else "model.safetensors"
        if self.step and not (self.folder / self.weights).exists():
            steps = sorted(int(path.stem.split("-")[1]) for path in self.folder.glob("snapshot-*.safetensors"))
            raise UserError(f"{self.folder} has no snapshot of step {self.step}; --snapshots kept these: {steps}")
        self.model = self.load(self.weights).to(self.device)
        if self.precision == "bf16" and self.device.type == "cpu":
            fast.round_matrices(self.model)
        self.codec = Codec(t5_load.load_tokenizer(str(self.folder)))
        if self.variables != "greedy":
            rows = data.find(self.record["data"]["name"], "").rows("train")
            self.numbers = fresh_variables.Numbers.of(rows, self.codec)

    def tune_process(self) -> None:
        devices.start(str(self.device))

    def limit(self, source: Sequence[int]) -> int:
        """The most tokens that a decoder may write. It follows from the input, and for mere strings from training."""
        return self.max_length or max(18, 2 * self.record.get("stretch", 0)) * len(source) + 48

    def room(self, sources: list[Sequence[int]]) -> tuple[list[int], int]:
        """The room that each source takes in a batch, and the room in one."""
        keys = sum(len(w) for name, w in self.model.named_parameters() if re.match(r"decoder.*attention\.k\.w", name))
        per_token = 2 * max(keys, 512) * (2 if self.precision == "bf16" else 4)  # bytes, of keys and values
        return [self.limit(source) + len(source) for source in sources], CACHE_BYTES // per_token

    def batches(self, sentences: Sequence[str]) -> Iterator[list[str]]:
        sources = [self.codec.source(sentence) for sentence in sentences]
        for sentence, source in zip(sentences, sources, strict=True):
            if len(source) > MAX_SOURCE:
                raise UserError(f"{sentence[:40]!r}... has {len(source)} tokens; the limit is {MAX_SOURCE}")
        lengths, room = self.room(sources)
        for group in data.pieces(lengths, room * (4 if self.device.type == "cuda" else 1)):
            yield [sentences[i] for i in group]

    @torch.inference_mode()
    def parse(self, sentences: Sequence[str]) -> list[Output]:
        with devices.autocast(self.device, self.precision), sdpa_kernel(KERNELS):
            return self.run(sentences, [self.codec.source(sentence) for sentence in sentences])

    def run(self, sentences: Sequence[str], sources: list[Sequence[int]]) -> list[Output]:
        vocabulary, limits = self.record.get("vocabulary"), [self.limit(source) for source in sources]
        if self.variables == "greedy":
            choose = decode.within(self.model, vocabulary, sources) if vocabulary else None
        else:
            scores = decode.scorer(self.model, vocabulary, sources)
            choose = fresh_variables.chooser(self.numbers, *scores, len(sources), pool=self.variables == "fresh")
        written = decode.greedy(self.model, sources, limits, choose, guess=self.variables == "greedy")
        return [self.from_tokens(tokens) for tokens in written]

    def from_tokens(self, tokens: list[int]) -> Output:
        hit_limit = tokens[-1] != EOS
        return Output(self.text(tokens if hit_limit else tokens[:-1]), hit_limit)

    def text(self, tokens: list[int]) -> str:
        return self.codec.text(tokens)

    def parse_one(self, sentence: str) -> str:
        if unread := [word for word in sentence.split() if not self.codec.reproduces(word)]:
            notice(f"the model's tokenizer does not know: {' '.join(unread)}")
        return super().parse_one(sentence)

    def review(self, verdicts: list[Verdict]) -> tuple[list[Verdict], Result]:
        greedy = self.NAMES_VARIABLES and self.variables == "greedy"
        return verdicts, {"advice": {"shared variable": "try --fresh-variables"}} if greedy else {}

    def depends_on(self) -> tuple[tuple[Any, ...], list[Path]]:
        settings = self.constrain, self.max_length, self.device.type, self.record.get("vocabulary")
        usual = (self.precision, self.variables) == (devices.choose_precision(self.device, "auto", {}), "greedy")
        files = (self.folder / name.replace("model.safetensors", self.weights) for name in run_folder.MODEL_FILES)
        return settings if usual else (*settings, self.precision, self.variables), list(filter(Path.exists, files))
