"""Experiment 1 with models that read from left to right: train_mlm.py --arch cbr, and --arch gpt2."""

import math
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

import data
import devices
import hub
import probes
import t5_load
import training
import training_run
from cli import RANK, UserError, notice, write_json
from data import Dataset, Row
from measures import measure, profile, sources_of
from sentences import LeftToRight
from surprisal import open_model
from systems import cbr
from targets import Frames
from training import Example, Recipe
from training_run import Options

RECIPE = Recipe(epochs=6, lr=2e-3, batch_size=128, warmup=0.04, like_lengths=True)
GPT2 = "distilbert/distilgpt2"


@dataclass(frozen=True)
class Request:
    """The flags of train_mlm.py that say which model."""

    arch: str = "cbr"
    model: str | None = None
    attention: str | None = None
    alpha: float | None = None
    per_cell: int = probes.PER_CELL
    out: Path | None = None
    recipe: list[str] | None = None


def check(request: Request) -> None:
    """Refuse the flags that this kind of model has no use for."""
    for name in {"bert": ("attention", "alpha"), "cbr": ("model",), "gpt2": ("attention", "alpha")}[request.arch]:
        if getattr(request, name) is not None:
            raise UserError(f"--arch {request.arch} has no use for --{name}")
    if (only := {"cbr": "converged", "gpt2": "pretrained"}.get(request.arch)) and set(request.recipe or ()) - {only}:
        raise UserError(f"--arch {request.arch} has only the recipe `{only}`")


def word_tokenizer(rows: list[Row]) -> Tokenizer:
    """Uncased, as BERT-tiny is. It splits typed text as the data sets are split."""
    tokenizer = t5_load.word_tokenizer(" ".join(data.words(row.sentence.lower())) for row in rows)
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(data.WORD.pattern), "removed", invert=True)
    return tokenizer


def supertags(rows: list[Row]) -> list[list[int]]:
    """Each word's tag in the frames target, numbered from 1. A row that has none gets zeros."""
    frames, tagged = Frames.fit(rows)
    numbers = {tag: i for i, tag in enumerate(frames.tags, 1)}
    return [[numbers.get(tag, 0) for tag in tags or []] for tags in tagged]


def examples_of(rows: list[Row], meter: LeftToRight, tagged: list[list[int]] | None = None) -> list[Example]:
    sources = [meter.pieces(row.sentence) for row in rows]
    for row in (row for row, source in zip(rows, sources, strict=True) if len(source) > meter.model.config.n_positions):
        raise UserError(f"{row.sentence[:40]!r}... is longer than the limit of {meter.model.config.n_positions} words")
    pairs = zip(sources, tagged or [[]] * len(rows), strict=True)
    return [Example(source, tags if len(tags) == len(source) else [0] * len(source)) for source, tags in pairs]


def results(meter: LeftToRight, dataset: Dataset, rows: list[Row], dev: list[Row], per_cell: int) -> dict[str, Any]:
    """As for a BERT."""
    counts = Counter(piece for row in rows for piece in meter.pieces(row.sentence))
    size = meter.tokenizer.get_vocab_size()
    total, uniform = counts.total() + size, math.log2(size)
    unigram = {token: math.log2(total / (counts[token] + 1)) for token in range(size)}
    held_out = [unigram[piece] for row in dev for piece in meter.pieces(row.sentence)]
    sources = sources_of(dataset, rows, per_cell)
    measured = {key: measure(meter, items, [], unigram) for key, items in sources.items()}
    about = {"unit": "bits", "prepositions": [], "uniform": uniform, "profile": profile(meter, rows, sources)}
    return about | {"unigram": sum(held_out) / len(held_out)} | measured


def folder_of(request: Request, dataset: Dataset, options: Options, *words: object) -> Path:
    name = "-".join(map(str, ["mlm", *filter(None, words), Path(dataset.name).name, f"seed{options.seed}"]))
    return request.out or Path("runs") / name


def train_cbr(request: Request, dataset: Dataset, rows: list[Row], dev: list[Row], options: Options) -> list[Path]:
    if request.alpha and not data.has_lfs(rows):
        raise UserError(f"--alpha: supertags come from logical forms, and {dataset.name} has none")
    alpha, attention = float(data.has_lfs(rows)) if request.alpha is None else request.alpha, request.attention
    recipe, device, tokenizer = RECIPE.with_flags(options), devices.start(options.device), word_tokenizer(rows)
    tagged = supertags(rows) if alpha else None
    tags = 1 + max((tag for row in tagged or [] for tag in row), default=0)
    config = cbr.Config(tokenizer.get_vocab_size(), recipe.dropout, 256, attention or "learnt", tags, alpha)
    torch.manual_seed(recipe.seed)
    meter = LeftToRight(model := cbr.LanguageModel(config).to(device), tokenizer)
    examples, watched = examples_of(rows, meter, tagged), examples_of(dev, meter)
    folder = folder_of(request, dataset, options, "cbr", attention, "" if request.alpha is None else f"alpha{alpha:g}")
    flags = {"arch": "cbr", "recipe": "converged", "attention": config.attention, "alpha": alpha}
    flags |= {"per_cell": request.per_cell} | asdict(recipe)
    with training_run.open_run(folder, "mlm", flags, dataset, options) as record:
        if not record["finished"]:
            precision = training_run.settle_precision(folder, record, device, options.precision)
            notice(f"training the cue-based model on {len(rows):,} sentences of {dataset.name}, in {precision}")
            state = training.train(model, examples, watched, recipe, folder, options, None, precision)
            if RANK == 0:
                write_json(folder / "surprisal.json", results(meter, dataset, rows, dev, request.per_cell))
            vocabulary = sorted({word.lower() for row in rows for word in data.words(row.sentence)})
            training_run.finish(folder, record, model, tokenizer, state, vocabulary=vocabulary)
    return [folder]


def probe_gpt2(request: Request, dataset: Dataset, rows: list[Row], dev: list[Row], options: Options) -> list[Path]:
    """Untouched, so its run folder names the model and holds no copy."""
    source = request.model or GPT2
    meter = open_model(source, device := devices.start(options.device))
    if not isinstance(meter, LeftToRight):
        raise UserError(f"{source} is a BERT, and not a GPT-2: drop --arch gpt2")
    folder = folder_of(request, dataset, options, Path(source).name)
    flags = {
        "arch": "gpt2",
        "recipe": "pretrained",
        "model": source,
        "per_cell": request.per_cell,
        "seed": options.seed,
    }
    with training_run.open_run(folder, "mlm", flags, dataset, options) as record:
        if not record["finished"] and RANK == 0:
            bits = [x for row in meter.bits([meter.pieces(row.sentence) for row in dev]) for x in row]
            write_json(folder / "surprisal.json", results(meter, dataset, rows, dev, request.per_cell))
            record |= {"steps": 0, "examples_seen": 0, "seconds": 0.0, "dev_loss": sum(bits) / len(bits) * math.log(2)}
            record |= {"revision": hub.revision(source), "device": device.type}
            training_run.close(folder, record, "as the model is only probed")
    return [folder]


RUNNERS = {"cbr": train_cbr, "gpt2": probe_gpt2}
