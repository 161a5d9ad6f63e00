"""Experiment 1: train BERT-tiny on COGS's sentences, and measure its surprisal at unfamiliar structures.

    python train_mlm.py                      paper, converged and pretrained, side by side
    python train_mlm.py --recipe converged --seed 1
    python train_mlm.py --data sentences.txt   one sentence a line
    python train_mlm.py --arch cbr             the cue-based retrieval model, which reads from left to right
    python train_mlm.py --arch gpt2            DistilGPT-2, untouched

paper       from random weights, 3 epochs at 5e-5
converged   from random weights, until held-out loss levels off
pretrained  the hub's BERT-tiny, untouched
shifted     a control: from random weights, with each sentence at a random position
"""

import argparse
import math
import random
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import torch

import data
import devices
import hub
import left_to_right
import probes
import run_folder
import summary
import t5_load
import training
import training_run
from cli import RANK, Argv, Flags, UserError, command, notice, number, settings, write_json
from data import Row
from left_to_right import Request
from measures import measure, profile, sources_of
from model import Bert, BertConfig
from reader import Format
from surprisal import Meter
from training import IGNORE, Corrupt, Example, Recipe, State
from training_run import Options

RECIPES = {
    "paper": Recipe(epochs=3, lr=5e-5, batch_size=128),
    "converged": Recipe(epochs=10, lr=2e-3, batch_size=128, warmup=0.04),
    "pretrained": Recipe(epochs=0, lr=0, batch_size=0),
    "shifted": Recipe(epochs=20, lr=1e-3, batch_size=128, warmup=0.04),
}
MAX_SHIFT = 48  # moves training's sentences over every position at which a probe has its mask


def parse_flags(argv: Argv) -> argparse.Namespace:
    flags = Flags(__doc__)
    add = flags.add_argument
    add("--recipe", action="extend", nargs="+", choices=RECIPES, help="may be repeated; --out is then the parent")
    add("--arch", choices=("bert", *left_to_right.RUNNERS), default="bert", help="the kind of model (bert)")
    add("--model", default=t5_load.BERT_TINY, metavar="HUB_NAME_OR_DIR", help="the BERT to copy, or the GPT-2 to probe")
    add("--attention", choices=left_to_right.cbr.ATTENTIONS, help="for cbr: uniform and none are ablations (learnt)")
    add("--alpha", type=number(float, 0), help="for cbr: the weight of the supertag loss (1, or 0 without LFs)")
    add("--per-cell", type=number(int, 1), default=probes.PER_CELL, help=f"probes of each kind ({probes.PER_CELL})")
    training_run.add_flags(flags, "cogs")
    args = flags.parse_args(argv)
    args.model = None if args.arch != "bert" and args.model == t5_load.BERT_TINY else args.model
    left_to_right.check(settings(Request, args))
    args.recipe = list(dict.fromkeys(args.recipe or ("paper", "converged", "pretrained")))
    return args


def masker(mask: int, vocab_size: int) -> Corrupt:
    """BERT's task: predict 15% of the tokens, of which 80% are masked, 10% replaced at random and 10% left."""

    def corrupt(example: Example, rng: random.Random) -> Example:
        source, target = list(example.source), [IGNORE] * len(example.source)
        for i in range(1, len(source) - 1):  # never [CLS] or [SEP]
            if rng.random() < 0.15:
                target[i], draw = source[i], rng.random()
                source[i] = mask if draw < 0.8 else rng.randrange(1, vocab_size) if draw < 0.9 else source[i]
        return Example(source, target)

    return corrupt


def build_model(name: str, recipe: Recipe, source: str) -> Bert:
    if name == "pretrained":
        return t5_load.load_bert(source)
    torch.manual_seed(recipe.seed)
    config = replace(BertConfig(**t5_load.read_config(source, "bert")), max_shift=MAX_SHIFT * (name == "shifted"))
    model = Bert(replace(config, hidden_dropout_prob=recipe.dropout, attention_probs_dropout_prob=recipe.dropout))
    if config.max_shift:  # from random position vectors, a shifted model hardly learns which words are neighbours
        positions, width = model.position.weight.shape
        angles = torch.arange(positions)[:, None] * 100 ** -torch.linspace(0, 1, width // 2) * math.pi / 2
        model.position.weight.data = 0.012 * torch.cat([angles.sin(), angles.cos()], 1)
    return model


def train_berts(
    args: Request, dataset: data.Dataset, rows: list[Row], dev_rows: list[Row], options: Options
) -> list[Path]:
    """One run for each recipe."""
    device, names, source = devices.start(options.device), args.recipe or [], args.model or ""
    recipes = {
        name: RECIPES[name].with_flags(options) if RECIPES[name].epochs else replace(RECIPES[name], seed=options.seed)
        for name in names
    }
    models = {name: build_model(name, recipe, source).to(device) for name, recipe in recipes.items()}
    tokenizer = t5_load.load_tokenizer(source)
    meter = Meter(models[names[0]], tokenizer)
    config, corrupt = meter.model.config, masker(meter.mask, meter.model.config.vocab_size)

    def encode(rows: list[Row]) -> list[Example]:
        examples = [Example([meter.start, *meter.pieces(row.sentence), meter.end], ()) for row in rows]
        room = config.max_position_embeddings - MAX_SHIFT * ("shifted" in recipes)
        if too_long := [row.sentence for row, example in zip(rows, examples, strict=True) if example.length > room]:
            raise UserError(f"{too_long[0][:40]!r}... is longer than the {room} tokens that the model has room for")
        return examples

    examples, rng = encode(rows), random.Random(0)
    dev = [corrupt(example, rng) for example in encode(dev_rows)]  # the same masks for every run
    counts = Counter(token for example in examples for token in example.source[1:-1])
    total = counts.total() + config.vocab_size
    unigram = {token: math.log2(total / (counts[token] + 1)) for token in range(config.vocab_size)}  # add-one
    labels = [label for example in dev for label in example.target if label != IGNORE]
    baselines = {
        "uniform": math.log2(config.vocab_size),
        "unigram": sum(map(unigram.__getitem__, labels)) / max(1, len(labels)),
    }
    sources = sources_of(dataset, rows, args.per_cell, lambda word: len(meter.pieces(word)) == 1)  # one position each
    prepositions = sorted({word for row in rows for word in probes.prepositions(row.lf)})
    vocabulary = sorted({word.lower() for row in rows for word in data.words(row.sentence)})

    folders = []
    for name, recipe in recipes.items():
        folder = Path("runs") / f"mlm-{name}-{Path(dataset.name).name}-seed{options.seed}"
        folders.append(folder := folder if not args.out else args.out / name if len(recipes) > 1 else args.out)
        flags = {"arch": "bert", "recipe": name, "model": source, "per_cell": args.per_cell} | asdict(recipe)
        with training_run.open_run(folder, "mlm", flags, dataset, options) as record:
            if record["finished"]:
                continue
            if recipe.epochs:
                precision = training_run.settle_precision(folder, record, device, options.precision)
                notice(
                    f"training `{name}` on {len(examples):,} sentences of {dataset.name}, on {device} in {precision}"
                )
                state = training.train(models[name], examples, dev, recipe, folder, options, corrupt, precision)
            else:
                state = State(dev_loss=training.mean_loss(models[name], dev))
            if RANK == 0:
                meter = Meter(models[name], tokenizer)
                measured = {key: measure(meter, items, prepositions, unigram) for key, items in sources.items()}
                about = {"unit": "bits", "prepositions": prepositions, "profile": profile(meter, rows, sources)}
                write_json(folder / "surprisal.json", about | baselines | measured)
            known = vocabulary if recipe.epochs else None
            training_run.finish(
                folder, record, models[name], tokenizer, state, vocabulary=known, revision=hub.revision(source)
            )
    return folders


@command
def main(argv: Argv = None) -> None:
    args = parse_flags(argv)
    options, dataset = settings(Options, args), data.find(args.data, "cogs", Format.of(args))
    rows, dev = data.train_and_dev(dataset, bare=True)
    if not args.allow_overlap:
        data.refuse_overlap(dataset, rows, bare=True)
    folders = left_to_right.RUNNERS.get(args.arch, train_berts)(settings(Request, args), dataset, rows, dev, options)
    if RANK == 0:
        tables = summary.surprisal_tables([run_folder.summary(folder) for folder in folders])
        print("\n".join(table.text() for table in tables), end="")


if __name__ == "__main__":
    main()
