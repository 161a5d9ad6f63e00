"""What the flags of the three commands say, as frozen values. A field's default is that of its flag."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from nanocogs.cli import Given, pick
from nanocogs.files import Format

T = TypeVar("T")
PRECISIONS = "auto", "fp32", "bf16", "fp16"

# ---------------------------------------------------------------- training


@dataclass(frozen=True)
class Recipe:
    """AdamW, with a learning rate that falls linearly to 0 after its warm-up. With no epochs, nothing is trained."""

    epochs: int = 0
    lr: float = 0
    batch_size: int = 0
    warmup: float = 0.0  # as a share of the schedule
    dropout: float = 0.1
    like_lengths: bool = False  # whether a batch is drawn from examples of like length
    patience: int = 0  # stop after this many dev checks without a new best; 0 is never
    max_steps: int | None = None
    minutes: float | None = None
    seed: int = 0
    position_lr: float | None = None  # a peak rate of their own for T5's tables of relative positions
    weight_decay: float = 0.0
    clip: float | None = 1.0  # the gradient's largest norm
    keep: str = "best"  # the weights that did best on dev, or the "last"
    from_pretrained: bool = False  # for a language model. A parser has Settings.init
    title: str | None = None  # such as "converged", if it has one

    def steps(self, examples: int) -> int:
        steps = self.epochs * math.ceil(examples / self.batch_size)
        return min(steps, self.max_steps or steps)


@dataclass(frozen=True)
class Job:
    """How one command goes about a run. The command that resumes it may differ in all of this."""

    data: str | None = None  # a run knows its data by its check sums, so it may move
    format: Format = Format()
    allow_overlap: bool = False
    out: Path | None = None
    stem: str = ""  # without --out, the folder's name begins so
    resume: bool = False
    overwrite: bool = False
    device: str | None = None
    precision: str = "auto"
    max_tokens: int | None = None
    save_every: int | None = None
    tensorboard: bool = False
    snapshots: bool = False
    usual: Recipe = Recipe()  # before the flags changed it
    given: frozenset[str] = frozenset()  # the names of the settings that the user typed


@dataclass(frozen=True)
class Settings:
    """Of one run. All but `job` is in its record, and stays the same to its end."""

    kind: str  # "parser" or "mlm"
    recipe: Recipe = Recipe()
    job: Job = Job()
    name: str | None = None  # the user's own, for a variant
    arch: str = "t5"
    model: str = ""  # a hub name or a folder, if it needs one
    attention: str | None = None  # of the cue-based model, if it is ablated

    # Of a parser.
    size: str | None = None
    init: str | None = None
    target: str = "verbatim"
    head: str = "decoder"
    trim_vocab: bool | None = None
    nonce: bool = False
    expose: str | None = None
    expose_steps: int | None = None
    expose_checksum: str | None = None
    as_published: bool = False  # a baseline is built as its authors' was

    # Of a language model.
    per_cell: int = 100
    alpha: float | None = None

    @staticmethod
    def of(given: Given, **defaults: Any) -> "Settings":
        job = pick(Job, defaults | given, format=Format.of(given), given=frozenset(given))
        return pick(Settings, defaults | given, recipe=pick(Recipe, given), job=job)

    def with_recipe(self, usual: Recipe) -> "Settings":
        """With that recipe, but for what the user gave. Where nothing is trained, only the seed counts."""
        given = self.job.given if usual.epochs else self.job.given & {"seed", "title"}
        return replace(self, recipe=_with(usual, self.recipe, given), job=replace(self.job, usual=usual))

    def changes(self) -> list[str]:
        """The fields of the usual recipe that the flags have changed, but for the seed."""
        usual = replace(self.job.usual, seed=self.recipe.seed, title=self.recipe.title)
        return [name for name, value in vars(self.recipe).items() if value != getattr(usual, name)]

    def resuming(self, stored: "Settings") -> "Settings":
        """The stored settings, with what the user gave on top. If they are then the same, she means that run."""
        recipe = self.with_recipe(stored.recipe).recipe
        return replace(_with(stored, self, self.job.given), recipe=recipe, job=self.job)

    def within(self, subfolder: str) -> "Settings":
        """As one of several runs, for which --out is the parent."""
        return replace(self, job=replace(self.job, out=self.job.out and self.job.out / subfolder))

    def folder(self, data_name: str) -> Path:
        """By default, as in runs/base-verbatim-recogs_v1-seed0."""
        parts = self.job.stem, self.name, Path(data_name).name, f"seed{self.recipe.seed}"
        return self.job.out or Path("runs", "-".join(filter(None, parts)))

    @property
    def is_pretrained(self) -> bool:
        """Whether it starts from the weights of `model`."""
        return self.init == "pretrained" or self.recipe.from_pretrained


def _with(old: Any, new: T, names: frozenset[str]) -> T:
    """`old`, with these fields of `new`."""
    return replace(old, **{field.name: getattr(new, field.name) for field in fields(old) if field.name in names})


# ---------------------------------------------------------------- scoring


@dataclass(frozen=True)
class Decoding:
    """How outputs are written."""

    rule: str = "greedy"  # one of scores.RULES; or until a parser is opened, "usual", for whichever suit it
    max_length: int | None = None
    constrain: bool = True  # for frames
    beams: int = 1
    top_p: float = 1.0  # of sampling
    seed: int = 0  # likewise

    @staticmethod
    def of(given: Given) -> "Decoding":
        rules = {"greedy": "greedy", "fresh_variables": "fresh", "no_shared_piece": "unshared", "sample": "sample"}
        rules["beams"] = "greedy" if given.get("beams") == 1 else "beams"
        rule = next((rule for flag, rule in rules.items() if flag in given), "usual")
        return pick(Decoding, given, rule=rule, constrain="unconstrained" not in given)


@dataclass(frozen=True)
class Metric:
    name: str = "auto"  # one of scores.METRICS; or else, until gold is read, whichever suits it
    ignore_case: bool = False
    ignore_spaces: bool = False


@dataclass(frozen=True)
class Selection:
    """Which of gold's rows are scored."""

    category: list[str] | None = None
    limit: int | None = None
    skip: int | None = None


@dataclass(frozen=True)
class Options:
    """Of evaluate.py, whose --help explains them."""

    run: Path | None = None
    step: int | None = None
    predictions: Path | None = None
    missing: str | None = None
    extract: bool = False

    data: str | None = None
    split: str | None = None
    gold: Path | None = None
    format: Format = Format()
    selection: Selection = Selection()
    allow_overlap: bool = False
    sentence: str | None = None
    readings: bool = False

    device: str | None = None
    precision: str = "auto"
    decoding: Decoding = Decoding("usual")
    metric: Metric = Metric()

    name: str | None = None
    number_ratio: bool = False
    errors: int = 0
    verdicts: Path | None = None
    json: bool = False
