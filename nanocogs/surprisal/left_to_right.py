"""Experiment 1 with models that read from left to right: train_mlm.py --arch cbr, and --arch gpt2."""

import argparse
import math
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

import data
import devices
import hub
import measures
import probes
import t5_load
import training
import training_run
from cli import RANK, UserError, notice, settings, write_json
from data import Dataset, Row
from run_folder import Record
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
    if request.arch == "cbr" and request.model is not None:
        raise UserError("--arch cbr has no use for --model")
    only = {"cbr": "converged", "gpt2": "pretrained"}.get(request.arch)
    if only and set(request.recipe or ()) - {only}:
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
    limit = meter.model.config.n_positions
    examples = []
    for row, tags in zip(rows, tagged or [[]] * len(rows), strict=True):
        source = meter.pieces(row.sentence)
        if len(source) > limit:
            raise UserError(f"{row.sentence[:40]!r}... is longer than the limit of {limit} words")
        examples.append(Example(source, tags if len(tags) == len(source) else [0] * len(source)))
    return examples


def _dev_tokens(meter: LeftToRight, dev: list[Row]) -> list[list[int]]:
    return [meter.pieces(measures.as_normally_written(row.sentence)) for row in dev]


def results(meter: LeftToRight, dataset: Dataset, rows: list[Row], dev: list[Row], per_cell: int) -> Record:
    dev_tokens = [token for tokens in _dev_tokens(meter, dev) for token in tokens]
    return measures.surprisal_of(meter, measures.sources_of(dataset, rows, per_cell), rows, dev_tokens)


def folder_of(request: Request, dataset: Dataset, options: Options, *words: object) -> Path:
    return request.out or measures.default_folder("-".join(str(word) for word in words if word), dataset, options.seed)


def train_cbr(request: Request, dataset: Dataset, rows: list[Row], dev: list[Row], options: Options) -> list[Path]:
    if request.alpha and not data.has_lfs(rows):
        raise UserError(f"--alpha: supertags come from logical forms, and {dataset.name} has none")
    alpha = float(data.has_lfs(rows)) if request.alpha is None else request.alpha
    recipe = RECIPE.with_flags(options)
    device = devices.start(options.device)
    tokenizer = word_tokenizer(rows)
    tagged = supertags(rows) if alpha else None
    tags = 1 + max((tag for row in tagged or [] for tag in row), default=0)
    config = cbr.Config(tokenizer.get_vocab_size(), recipe.dropout, 256, request.attention or "learnt", tags, alpha)
    torch.manual_seed(recipe.seed)
    model = cbr.LanguageModel(config).to(device)
    meter = LeftToRight(model, tokenizer)
    examples, dev_examples = examples_of(rows, meter, tagged), examples_of(dev, meter)

    given_alpha = "" if request.alpha is None else f"alpha{alpha:g}"
    folder = folder_of(request, dataset, options, "cbr", request.attention, given_alpha)
    flags = {"arch": "cbr", "recipe": "converged", "attention": config.attention, "alpha": alpha}
    flags |= {"per_cell": request.per_cell} | asdict(recipe)
    with training_run.open_run(folder, "mlm", flags, dataset, options) as record:
        if not record["finished"]:
            precision = training_run.settle_precision(folder, record, device, options.precision)
            notice(f"training the cue-based model on {len(rows):,} sentences of {dataset.name}, in {precision}")
            state = training.train(model, examples, dev_examples, recipe, folder, options, None, precision)
            if RANK == 0:
                write_json(folder / "surprisal.json", results(meter, dataset, rows, dev, request.per_cell))
            training_run.finish(folder, record, model, tokenizer, state, vocabulary=measures.vocabulary(rows))
    return [folder]


def probe_gpt2(request: Request, dataset: Dataset, rows: list[Row], dev: list[Row], options: Options) -> list[Path]:
    """Any pretrained model that reads from left to right. It is untouched, so its run folder holds no copy."""
    source = request.model or GPT2
    device = devices.start(options.device)
    meter = open_model(source, device)
    if meter.masked:
        raise UserError(f"{source} is a masked model, and --arch gpt2 is for those that read from left to right")
    folder = folder_of(request, dataset, options, Path(source).name)
    flags = {"arch": "gpt2", "recipe": "pretrained", "model": source, "per_cell": request.per_cell}
    with training_run.open_run(folder, "mlm", flags | {"seed": options.seed}, dataset, options) as record:
        if not record["finished"] and RANK == 0:
            bits = [x for values in meter.bits(_dev_tokens(meter, dev)) for x in values]
            write_json(folder / "surprisal.json", results(meter, dataset, rows, dev, request.per_cell))
            record |= {"steps": 0, "examples_seen": 0, "seconds": 0.0, "dev_loss": sum(bits) / len(bits) * math.log(2)}
            record |= {"revision": hub.revision(source), "device": device.type}
            training_run.close(folder, record, "as the model is only probed")
    return [folder]


RUNNERS = {"cbr": train_cbr, "gpt2": probe_gpt2}


def run(args: argparse.Namespace) -> None:
    """`args` are the flags of train_mlm.py."""
    request = settings(Request, args)
    check(request)
    (folder,) = RUNNERS[request.arch](request, *measures.load_data(args), settings(Options, args))
    measures.print_tables({"cue-based" if request.arch == "cbr" else Path(request.model or GPT2).name: folder})
