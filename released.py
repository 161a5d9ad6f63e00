"""Names that a release had in another file. That file's __getattr__ finds them here; nothing else needs this one."""

import argparse
import functools
import random
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

import devices
import hub
import measures
import systems
import t5_load
import train_mlm
import training
import training_run
from cli import duration, settings
from codec import Codec
from data import Dataset, Row
from model import T5, Tagger
from progress import DEV_CHECKS, LOG_EVERY, SAVE_SECONDS, metrics_log, save_checkpoint
from surprisal import Meter
from systems import Spec, network, t5_canonical, t5_frames, t5_tagger
from systems.base import VERSION, Output, read_stored, stored_lines
from systems.network import CACHE_BYTES, DEV_ROWS, MAX_SOURCE, check_reproducible
from systems.t5_canonical import OURS, SCRATCH
from systems.t5_frames import check_expressible
from systems.t5_text import PAPER
from systems.trimming import Trimmed, tokens_of
from training import Example, Recipe

NAMES = {
    "train_mlm": ["train_berts"],
    "training": "duration DEV_CHECKS LOG_EVERY SAVE_SECONDS metrics_log save_checkpoint".split(),
    "decode": "VERSION MAX_SOURCE CACHE_BYTES Output Parser stored_lines read_stored".split(),
    "train_seq2seq": """OURS RECIPES SCRATCH DEV_ROWS choose_recipe default_folder make_examples build_model
        check_expressible check_reproducible tokens_of trim""".split(),
}
RECIPES = {"verbatim": PAPER, "canonical": t5_canonical.Trainer.RECIPE}
RECIPES |= dict.fromkeys(("frames", "tagger"), t5_frames.Trainer.RECIPE)


def _trainer(args: Any) -> Any:
    return systems.module(settings(Spec, args)).Trainer


def choose_recipe(args: Any) -> Recipe:
    return _trainer(args).own_recipe(settings(Spec, args)).with_flags(args)


def default_folder(args: Any, dataset: Dataset) -> Path:
    return Path("runs") / settings(Spec, args).folder_name(dataset.name, args.seed)


def make_examples(rows: list[Row], tagged: t5_frames.Tagged, codec: Codec, args: Any) -> list[Example]:
    if codec.frames:
        return systems.module(Spec(head=args.head, target="frames")).Trainer.examples_of(rows, tagged, codec)
    return (t5_canonical if args.target == "canonical" else network).examples_of(rows, codec)


def build_model(args: Any, codec: Codec, recipe: Recipe) -> T5 | Tagger:
    torch.manual_seed(recipe.seed)
    return _trainer(args).build(settings(Spec, args), codec, recipe)


def trim(model: T5 | Tagger, *sets: list[Example]) -> Callable[[], None]:
    return Trimmed(model, sets, isinstance(model, T5)).restore


def train_berts(args: Any, dataset: Dataset, rows: list[Row], dev_rows: list[Row], options: Any) -> list[Path]:
    """As train_mlm.main, on rows that are loaded already."""
    device, tokenizer = devices.start(options.device), t5_load.load_tokenizer(args.model)
    given = argparse.Namespace(out=args.out, recipe=args.recipe, seed=options.seed)
    folders = {name: train_mlm.folder_for(name, given, dataset) for name in args.recipe}
    for name, folder in folders.items():
        recipe = train_mlm.choose_recipe(name, options)
        model = train_mlm.build_model(name, recipe, args.model).to(device)
        meter = Meter(model, tokenizer)
        corrupt, rng = train_mlm.masker(meter.mask, model.config.vocab_size), random.Random(0)
        examples = train_mlm.encode(rows, meter, name == "shifted")
        dev = [corrupt(example, rng) for example in train_mlm.encode(dev_rows, meter, name == "shifted")]
        flags = {"arch": "bert", "recipe": name, "model": args.model, "per_cell": args.per_cell} | asdict(recipe)
        with training_run.open_run(folder, "mlm", flags, dataset, options) as record:
            if record["finished"]:
                continue
            if recipe.epochs:
                precision = training_run.settle_precision(folder, record, device, options.precision)
                state = training.train(model, examples, dev, recipe, folder, options, corrupt, precision)
                record["vocabulary"] = measures.vocabulary(rows)
            else:
                state = training.State(dev_loss=training.mean_loss(model, dev))
            sources = measures.sources_of(dataset, rows, args.per_cell, meter.is_one_token)
            dev_tokens = [token for example in dev for token in example.target if token != training.IGNORE]
            measures.write_surprisal(folder, Meter(model, tokenizer), sources, rows, dev_tokens)
            training_run.finish(folder, record, model, tokenizer, state, revision=hub.revision(args.model))
    return list(folders.values())


def _of_its_system(name: str) -> Any:
    @functools.wraps(getattr(t5_tagger.Parser, name))
    def method(self: "Parser", *args: Any, **keywords: Any) -> Any:
        return getattr(self._system, name)(self, *args, **keywords)

    return method


class Parser(t5_tagger.Parser):
    """One class for a T5 run with any target. It tunes the process, as a command does."""

    frames: Any = None
    open, limit, room, run, text, review = map(_of_its_system, ("open", "limit", "room", "run", "text", "review"))

    def __new__(cls, folder: Path, device: Any = None, constrain: bool = True, max_length: Any = None) -> Any:
        system = systems.parser_class(folder)
        if issubclass(cls, system):
            return super().__new__(cls)
        other = system(folder, device, constrain, max_length)  # it is no T5
        other.tune_process()
        return other

    def __init__(self, folder: Path, device: str | None = None, constrain: bool = True, max_length: int | None = None):
        self._system = systems.parser_class(folder)
        self.NAMES_VARIABLES = self._system.NAMES_VARIABLES
        super().__init__(folder, device, constrain, max_length)
        self.tune_process()
