"""Experiment 1: train BERT-tiny on COGS's sentences, and measure its surprisal at unfamiliar structures.

A probe is a sentence with one word masked, and its surprisal is -log2 p(that word). The probes set a prepositional
phrase on the subject, which training lacks, against one on the object: "The cat [on] a mat saw the girl". Others nest
such phrases, or clauses, ever deeper. probes.py makes them, and a cell is its set of one structure at one depth.

python train_mlm.py                        paper, converged and pretrained, side by side
python train_mlm.py --recipe converged --seed 1
python train_mlm.py --data sentences.txt   one sentence a line
python train_mlm.py --arch cbr             the cue-based retrieval model, which reads from left to right
python train_mlm.py --arch gpt2            DistilGPT-2, or any such --model, untouched
"""

import argparse
import math
import random
from dataclasses import asdict, replace
from pathlib import Path

import torch

import data
import devices
import hub
import measures
import probes
import t5_load
import training
import training_run
from cli import Argv, Flags, UserError, command, moved, notice, number, settings
from data import Row
from model import Bert, BertConfig
from surprisal import Meter
from training import IGNORE, Corrupt, Example, Recipe, State
from training_run import Options

RECIPES = {
    "paper": Recipe(epochs=3, lr=5e-5, batch_size=128),  # from random weights, as the paper states it
    "converged": Recipe(epochs=10, lr=2e-3, batch_size=128, warmup=0.04),  # until held-out loss levels off
    "pretrained": Recipe(epochs=0, lr=0, batch_size=0),  # the hub's weights, untouched
    "shifted": Recipe(epochs=20, lr=1e-3, batch_size=128, warmup=0.04),  # a control for unfamiliar positions
}
MAX_SHIFT = 48  # "shifted" moves each sentence right by up to this, so that no probe's mask is at a new position
__getattr__ = moved("train_mlm")  # keeps old imports working: see released.py


def parse_flags(argv: Argv) -> argparse.Namespace:
    flags = Flags(__doc__)
    add = flags.add_argument
    add("--recipe", action="extend", nargs="+", choices=RECIPES, help="may be repeated; --out is then the parent")
    add("--arch", choices=("bert", "cbr", "gpt2"), default="bert", help="the kind of model (bert)")
    add("--model", default=t5_load.BERT_TINY, metavar="HUB_NAME_OR_DIR", help="the BERT to copy, or the model to probe")
    add("--attention", choices=("learnt", "uniform", "none"), help="for cbr: uniform and none are ablations (learnt)")
    add("--alpha", type=number(float, 0), help="for cbr: the weight of the supertag loss (1, or 0 without LFs)")
    add("--per-cell", type=number(int, 1), default=probes.PER_CELL, help=f"probes of each kind ({probes.PER_CELL})")
    training_run.add_flags(flags, "cogs")
    args = flags.parse_args(argv)
    for name in "attention", "alpha":
        if args.arch != "cbr" and getattr(args, name) is not None:
            raise UserError(f"--arch {args.arch} has no use for --{name}")
    if args.arch == "bert":
        args.recipe = args.recipe or ["paper", "converged", "pretrained"]
    elif args.model == t5_load.BERT_TINY:
        args.model = None
    return args


def choose_recipe(name: str, options: Options) -> Recipe:
    if name == "pretrained":
        return replace(RECIPES[name], seed=options.seed)
    return RECIPES[name].with_flags(options)


def build_model(name: str, recipe: Recipe, source: str) -> Bert:
    """The BERT `source` for the recipe `pretrained`. For any other, one of its shape with random weights."""
    if name == "pretrained":
        return t5_load.load_bert(source)
    config = BertConfig(**t5_load.read_config(source, "bert"))
    config = replace(config, hidden_dropout_prob=recipe.dropout, attention_probs_dropout_prob=recipe.dropout)
    torch.manual_seed(recipe.seed)
    model = Bert(replace(config, max_shift=MAX_SHIFT if name == "shifted" else 0))
    if name == "shifted":  # sinusoidal positions: from random ones, it would hardly learn which words are neighbours
        positions, width = model.position.weight.shape
        frequencies = 100 ** -torch.linspace(0, 1, width // 2)  # from 1 down to 1/100, in quarter turns a position
        angles = torch.arange(positions)[:, None] * frequencies * math.pi / 2  # (positions, width / 2)
        waves = torch.cat([angles.sin(), angles.cos()], 1)
        model.position.weight.data = 0.012 * waves  # a little smaller than the word embeddings, whose std is 0.02
    return model


def encode(rows: list[Row], meter: Meter, shifted: bool) -> list[Example]:
    """Each sentence's tokens, between [CLS] and [SEP]. It has no target until it is masked."""
    limit = meter.model.config.max_position_embeddings - (MAX_SHIFT if shifted else 0)
    examples = []
    for row in rows:
        tokens = [meter.start, *meter.pieces(row.sentence), meter.end]
        if len(tokens) > limit:
            raise UserError(f"{row.sentence[:40]!r}... is longer than the {limit} tokens that the model has room for")
        examples.append(Example(tokens, ()))
    return examples


def masker(mask: int, vocab_size: int) -> Corrupt:
    """BERT's task: predict 15% of the tokens, of which 80% are masked, 10% replaced at random and 10% left."""

    def corrupt(example: Example, rng: random.Random) -> Example:
        source = list(example.source)
        target = [IGNORE] * len(source)
        for i in range(1, len(source) - 1):  # never [CLS] or [SEP]
            if rng.random() < 0.15:
                target[i] = source[i]
                draw = rng.random()
                if draw < 0.8:
                    source[i] = mask
                elif draw < 0.9:
                    source[i] = rng.randrange(1, vocab_size)
        return Example(source, target)

    return corrupt


def folder_for(name: str, args: argparse.Namespace, dataset: data.Dataset) -> Path:
    if args.out is None:
        return measures.default_folder(name, dataset, args.seed)
    return args.out / name if len(set(args.recipe)) > 1 else args.out


@command
def main(argv: Argv = None) -> None:
    args = parse_flags(argv)
    if args.arch != "bert":
        import left_to_right

        return left_to_right.run(args)
    options = settings(Options, args)
    device = devices.start(options.device)

    # The data: only the sentences. Their logical forms serve to make the probes.
    dataset, rows, dev_rows = measures.load_data(args)

    # A BERT for each recipe, and their tokenizer.
    recipes = {name: choose_recipe(name, options) for name in args.recipe}
    models = {name: build_model(name, recipe, args.model).to(device) for name, recipe in recipes.items()}
    tokenizer = t5_load.load_tokenizer(args.model)
    meter = Meter(models[args.recipe[0]], tokenizer)  # a Meter measures surprisal; this one only tokenizes

    # Encode. A training sentence is masked anew each time that it is drawn, and dev once, alike for every run.
    corrupt = masker(meter.mask, meter.model.config.vocab_size)
    examples = encode(rows, meter, "shifted" in recipes)
    rng = random.Random(0)
    dev = [corrupt(example, rng) for example in encode(dev_rows, meter, "shifted" in recipes)]
    dev_tokens = [token for example in dev for token in example.target if token != IGNORE]  # for a unigram baseline
    probe_sets = measures.sources_of(dataset, rows, args.per_cell, meter.is_one_token)

    # Train, measure and save.
    folders = {name: folder_for(name, args, dataset) for name in recipes}
    for name, recipe in recipes.items():
        model, folder = models[name], folders[name]
        flags = {"arch": "bert", "recipe": name, "model": args.model, "per_cell": args.per_cell} | asdict(recipe)
        with training_run.open_run(folder, "mlm", flags, dataset, options) as record:
            if record["finished"]:
                continue
            if recipe.epochs:
                precision = training_run.settle_precision(folder, record, device, options.precision)
                notice(f"training `{name}` on {len(rows):,} sentences of {dataset.name}, on {device} in {precision}")
                state = training.train(model, examples, dev, recipe, folder, options, corrupt, precision)
            else:
                state = State(dev_loss=training.mean_loss(model, dev))
            measures.write_surprisal(folder, Meter(model, tokenizer), probe_sets, rows, dev_tokens)
            record["vocabulary"] = measures.vocabulary(rows) if recipe.epochs else None
            training_run.finish(folder, record, model, tokenizer, state, revision=hub.revision(args.model))
    measures.print_tables(folders)


if __name__ == "__main__":
    main()
