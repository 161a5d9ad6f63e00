"""Experiment 1 with other models than BERT: train_mlm.py --arch t5, gpt2 and cbr."""

import argparse
import random
from collections.abc import Callable
from pathlib import Path

from tokenizers import Regex, normalizers, pre_tokenizers

import data
import t5_load
from data import IGNORE, PAD, Example, Row
from nanocogs.cli import UserError
from nanocogs.files import Record
from nanocogs.probes import Probe
from nanocogs.surprisal.causal import CausalMeter
from nanocogs.surprisal.masked import T5Meter
from nanocogs.surprisal.models import open_model
from train_mlm import RECIPES, Query, Task, as_normally_written
from train_seq2seq import Recipe

CBR_RECIPE = Recipe(epochs=6, lr=2e-3, batch_size=128, warmup=0.04, like_lengths=True)
DEFAULT_MODELS = {"t5": t5_load.T5_NAMES["small"], "gpt2": "distilbert/distilgpt2"}
MakeTask = Callable[[Record, list[Row], list[Row]], Task]


def choose(args: argparse.Namespace, rows: list[Row]) -> tuple[dict[str, tuple[Recipe, Record]], MakeTask]:
    """The one run that the flags ask for, by its name, and what makes its task. This fills in the default --model."""
    recipe = "converged" if args.arch == "cbr" else "pretrained"
    if set(args.recipe) - {recipe}:
        raise UserError(f"--arch {args.arch} has only the recipe `{recipe}`")
    if args.arch != "cbr":
        args.model = args.model or DEFAULT_MODELS[args.arch]
        variant = RECIPES[recipe], {"recipe": recipe, "model": args.model}
        return {Path(args.model).name: variant}, infilling if args.arch == "t5" else left_to_right

    if args.model:
        raise UserError("--arch cbr has no use for --model")
    if args.alpha and not data.has_lfs(rows):
        raise UserError("--alpha: supertags come from logical forms, and this data has none")
    alpha = float(data.has_lfs(rows)) if args.alpha is None else args.alpha
    name = f"cbr-{args.attention}" if args.attention else "cbr"
    name += "" if args.alpha is None else f"-alpha{alpha:g}"
    return {name: (CBR_RECIPE, {"recipe": recipe, "attention": args.attention or "learnt", "alpha": alpha})}, cue_based


def untrained(meter: CausalMeter | T5Meter, dev: list[Example]) -> Task:
    return Task(meter, [], dev, [token for example in dev for token in example.target if token != IGNORE])


class NormallyWritten(T5Meter):
    """T5 sees the full stop after the word, and would be surprised by the space that COGS puts before it."""

    def queries(self, probe: Probe) -> list[Query]:
        return super().queries(probe._replace(sentence=as_normally_written(probe.sentence)))


def infilling(flags: Record, rows: list[Row], dev_rows: list[Row]) -> Task:
    """A pretrained T5. Dev loss is of one word of each sentence, which is drawn alike for every run."""
    meter = NormallyWritten(t5_load.load_t5(flags["model"]), t5_load.load_tokenizer(flags["model"]))
    meter.tokenizer.encode_special_tokens = True
    rng = random.Random(0)
    dev = []
    for row in dev_rows:
        encoding = meter.tokenizer.encode(as_normally_written(row.sentence), add_special_tokens=False)
        before, word, after = rng.choice(list(meter.gaps(encoding)))
        dev.append(Example([*before, meter.mask, *after, meter.end], word))
    return untrained(meter, dev)


def left_to_right(flags: Record, rows: list[Row], dev_rows: list[Row]) -> Task:
    """Any pretrained causal model. Dev loss is of every token."""
    meter = open_model(flags["model"], "cpu")
    if not isinstance(meter, CausalMeter):
        raise UserError(f"{flags['model']} is masked, and --arch gpt2 is for models that read from left to right")
    sentences = [meter.pieces(as_normally_written(row.sentence)) for row in dev_rows]
    return untrained(meter, [example for tokens in sentences for example in meter.windows(tokens)])


def cue_based(flags: Record, rows: list[Row], dev_rows: list[Row]) -> Task:
    """It learns to predict each word, and the supertag of each: its tag in the frames target."""
    from nanocogs.parsers import cbr, tags, word_level

    # Its tokenizer is uncased, as BERT-tiny's is, and splits typed text as the data sets are split.
    tokenizer = word_level.word_tokenizer(" ".join(data.words(row.sentence.lower())) for row in rows)
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(data.WORD.pattern), "removed", invert=True)

    supertags: list[list[int]] = [[] for _ in rows]  # numbered from 1
    if flags["alpha"]:
        frames, tagged = tags.Frames.fit(rows)
        numbers = {tag: i for i, tag in enumerate(frames.tags, 1)}
        supertags = [[numbers.get(tag, 0) for tag in row or []] for row in tagged]
    count = 1 + max((tag for row in supertags for tag in row), default=0)
    config = cbr.Config(tokenizer.get_vocab_size(), flags["dropout"], 256, flags["attention"], count, flags["alpha"])
    meter = CausalMeter(cbr.LanguageModel(config), tokenizer, {"bos_token": PAD})

    def encode(row: Row, its_tags: list[int]) -> Example:
        source = meter.pieces(row.sentence)
        if len(source) > config.n_positions:
            raise UserError(f"{row.sentence[:40]!r}... is longer than the limit of {config.n_positions} words")
        return Example(source, its_tags if len(its_tags) == len(source) else [0] * len(source))

    dev = [encode(row, []) for row in dev_rows]
    return Task(meter, list(map(encode, rows, supertags)), dev, [token for example in dev for token in example.source])
