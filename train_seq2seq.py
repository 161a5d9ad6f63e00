"""Experiment 2: fine-tune T5 to turn sentences into logical forms.

    python train_seq2seq.py --size base                  the paper's recipe
    python train_seq2seq.py --head tagger --minutes 15   ours, for a CPU
    torchrun --nproc-per-node 4 train_seq2seq.py ...     the same updates, shared among processes

Each target and head has its own defaults for the flags of the recipe: see docs/training.md.
"""

import argparse
import random
from array import array
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

import data
import devices
import t5_load
import training
import training_run
from cli import RANK, Argv, Flags, UserError, command, notice, number, write_json
from codec import Codec
from data import Row
from model import EOS, PAD, T5, T5Config, Tagger
from reader import Format
from targets import Frames, canonical, distinct
from training import IGNORE, Example, Recipe

PAPER = Recipe(epochs=4, lr=3e-4, batch_size=64, patience=3)
OURS = Recipe(epochs=3, lr=1e-3, batch_size=32, warmup=0.04, like_lengths=True)
RECIPES = {
    "verbatim": PAPER,
    "canonical": replace(OURS, epochs=4, dropout=0.0),
    "frames": replace(OURS, lr=5e-4),
    "tagger": replace(OURS, lr=5e-4),
}
# Adam moves a weight by about its rate a step. A position bias must grow to several units, or word order is not learnt.
SCRATCH = replace(OURS, epochs=20, lr=3e-4, position_lr=0.1, batch_size=128, patience=4)
DEV_ROWS = {"cpu": 256}  # elsewhere, 3,000


def parse_flags(argv: Argv) -> argparse.Namespace:
    flags = Flags(__doc__)
    which = flags.add_mutually_exclusive_group()
    which.add_argument("--size", choices=("tiny", *t5_load.T5_NAMES), help="tiny has no pretrained weights (small)")
    which.add_argument("--model", metavar="HUB_NAME_OR_DIR", help="any T5 with safetensors weights")
    add = flags.add_argument
    add("--init", choices=("pretrained", "random"), help="where the weights start (pretrained)")
    add("--target", choices=("verbatim", "canonical", "frames"), help="what the model writes (verbatim)")
    add("--head", choices=("decoder", "tagger"), default="decoder", help="tagger implies frames (decoder)")
    add("--trim-vocab", action=argparse.BooleanOptionalAction, help="a smaller softmax (on, except for verbatim)")
    add("--nonce", action="store_true", help="replace the held-out words by made-up ones in every split")
    add("--position-lr", type=number(float, 1e-12), help="peak learning rate of the relative position tables")
    training_run.add_flags(flags, "recogs_v1")
    args = flags.parse_args(argv)
    if args.head == "tagger" and args.target not in (None, "frames"):
        raise UserError(f"--head tagger gives tags, so it cannot write --target {args.target}")
    if args.size == "tiny" and args.init == "pretrained":
        raise UserError("--size tiny has no pretrained weights: drop --init pretrained")
    args.size = args.size or (None if args.model else "small")
    args.model = args.model or t5_load.T5_NAMES.get(args.size)
    args.init = args.init or ("random" if args.size == "tiny" else "pretrained")
    args.target = args.target or ("frames" if args.head == "tagger" else "verbatim")
    args.trim_vocab = args.target != "verbatim" if args.trim_vocab is None else args.trim_vocab
    return args


def choose_recipe(args: argparse.Namespace) -> Recipe:
    recipe = RECIPES["tagger" if args.head == "tagger" else args.target]
    return (SCRATCH if args.init == "random" and recipe is not PAPER else recipe).with_flags(args)


def default_folder(args: argparse.Namespace, dataset: data.Dataset) -> Path:
    parts = [args.size or Path(args.model).name, "tagger" if args.head == "tagger" else args.target]
    parts += ["random"] * (args.init == "random" and args.size != "tiny") + ["nonce"] * args.nonce
    return Path("runs") / "-".join([*parts, Path(dataset.name).name, f"seed{args.seed}"])


def make_examples(
    rows: list[Row], tagged: Sequence[list[str] | None], codec: Codec, args: argparse.Namespace
) -> list[Example]:
    """`tagged` has each row's tags, if the target is frames. Rows without known tags give no example."""
    if codec.frames is None:
        lfs = (canonical(row.lf) if args.target == "canonical" else row.lf for row in rows)
        return [
            Example(codec.source(row.sentence), codec.encode(lf.split())) for row, lf in zip(rows, lfs, strict=True)
        ]
    examples, numbers = [], {tag: i for i, tag in enumerate(codec.frames.tags)}
    for row, tags in zip(rows, tagged, strict=True):
        if tags and set(tags) <= numbers.keys():
            source = codec.source(row.sentence)
            if args.head == "tagger":
                labels = {start: numbers[tag] for start, tag in zip(codec.starts(row.sentence), tags, strict=True)}
                examples.append(Example(source, [labels.get(i, IGNORE) for i in range(len(source))]))
            else:
                examples.append(Example(source, codec.encode(codec.interleave(row.sentence, tags))))
    return examples


def check_expressible(rows: list[Row], tagged: Sequence[list[str] | None]) -> int:
    lost = [row.sentence for row, tags in zip(rows, tagged, strict=False) if tags is None]
    if lost:
        message = f"frames cannot express {len(lost):,} of {len(rows):,} distinct training LFs, as for {lost[0]!r}"
        if 2 * len(lost) > len(rows):
            raise UserError(f"{message}: use --target canonical")
        notice(f"{message}; they are left out")
    return len(lost)


def check_reproducible(rows: list[Row], codec: Codec) -> None:
    """T5's tokenizer turns characters such as { and < into <unk>, and no output could then be right."""
    texts = [" ".join(data.words(row.sentence)) if codec.frames else row.lf for row in rows]
    for word in sorted({word for text in texts for word in text.split()}):
        if not codec.reproduces(word):
            row = next(row for row, text in zip(rows, texts, strict=True) if word in text.split())
            raise UserError(f"the tokenizer cannot reproduce {word!r}, in the training row {row.sentence!r}")


def build_model(args: argparse.Namespace, codec: Codec, recipe: Recipe) -> T5 | Tagger:
    changes: dict[str, Any] = {"dropout_rate": recipe.dropout}
    if codec.frames and args.head == "tagger":
        changes["num_tags"] = len(codec.frames.tags)
    if args.size == "tiny":
        config = replace(t5_load.TINY, vocab_size=codec.tokenizer.get_vocab_size(), **changes)
    else:
        config = T5Config(**t5_load.read_config(args.model, "t5") | changes)
    if config.num_tags and args.head != "tagger":
        raise UserError(f"{args.model} is a tagger, which has no decoder")
    if (codec.id("<pad>"), codec.id("</s>")) != (PAD, EOS) or codec.tokenizer.get_vocab_size() > config.vocab_size:
        raise UserError(f"the tokenizer of {args.model} does not fit a T5 of its config.json")
    torch.manual_seed(recipe.seed)
    if args.init == "pretrained":
        return t5_load.load_t5(args.model, **changes)
    return Tagger(config) if config.num_tags else T5(config)


def tokens_of(examples: list[Example], decoder: bool) -> set[int]:
    tokens = {PAD, EOS}
    for source, target in examples:
        tokens.update(source, target if decoder else ())
    return tokens


def trim(model: T5 | Tagger, *sets: list[Example]) -> Callable[[], None]:
    """Cut the embedding, and so the softmax, down to the tokens of these examples, which are renumbered in place.

    Returns a function that puts the trained rows back into the whole table, so the model still reads any word.
    """
    decoder = isinstance(model, T5)
    kept = sorted(set().union(*(tokens_of(examples, decoder) for examples in sets)))
    renumber = {token: i for i, token in enumerate(kept)}.__getitem__  # PAD and EOS keep their numbers
    for examples in sets:
        for i, (source, target) in enumerate(examples):
            examples[i] = Example(
                array("i", map(renumber, source)), array("i", map(renumber, target)) if decoder else target
            )
    whole = {table: table.weight for table in model.children() if isinstance(table, nn.Embedding)}
    for table, weight in whole.items():
        table.weight = nn.Parameter(weight.detach()[kept])

    def restore() -> None:
        for table, weight in whole.items():
            weight.data[kept] = table.weight.detach()
            table.weight = weight

    return restore


@command
def main(argv: Argv = None) -> None:
    args = parse_flags(argv)
    recipe, device = choose_recipe(args), devices.start(args.device)
    dataset = data.find(args.data, "recogs_v1", Format.of(args))
    rows, dev_rows = dataset.rows("train"), dataset.rows("dev", args.nonce)
    if not args.allow_overlap:
        data.refuse_overlap(dataset, rows)
    rows = rows if args.target == "verbatim" else distinct(rows)
    if args.nonce:
        plain, rows = rows, data.with_nonce(rows)
        if rows == plain:
            raise UserError(f"--nonce: {dataset.name} has none of COGS's held-out words")
    dev_rows = random.Random(0).sample(dev_rows, min(len(dev_rows), DEV_ROWS.get(device.type, 3000)))

    if args.size == "tiny":
        tokenizer = t5_load.word_tokenizer(" ".join([*data.words(r.sentence), r.lf, canonical(r.lf)]) for r in rows)
    else:
        t5_load.read_config(args.model, "t5")  # so that a wrong model is called that, and not a missing tokenizer
        tokenizer = t5_load.load_tokenizer(args.model)
    frames, tagged = Frames.fit(rows) if args.target == "frames" else (None, [])
    codec, inexpressible = Codec(tokenizer, frames), check_expressible(rows, tagged)
    if args.head == "decoder":
        check_reproducible(rows, codec)
    examples = make_examples(rows, tagged, codec, args)
    dev = make_examples(dev_rows, [frames.encode(row) for row in dev_rows] if frames else [], codec, args)
    if not dev:
        raise UserError("the frames of the training set express no dev row: use --target canonical")
    if len(dev) < len(dev_rows):
        notice(f"training's frames cannot express {len(dev_rows) - len(dev)} of the {len(dev_rows)} dev rows watched")
    del rows, tagged
    model = build_model(args, codec, recipe).to(device)

    folder = args.out or default_folder(args, dataset)
    flags = {key: getattr(args, key) for key in ("size", "model", "init", "target", "head", "trim_vocab", "nonce")}
    with training_run.open_run(folder, "parser", flags | asdict(recipe), dataset, args) as record:
        if record["finished"]:
            return
        size = sum(p.numel() for p in model.parameters())
        notice(f"training {size:,} parameters on {len(examples):,} rows of {dataset.name}, on {device}, into {folder}")
        vocabulary = sorted(tokens_of(examples, True)) if args.trim_vocab and args.head == "decoder" else None
        restore = trim(model, examples, dev) if args.trim_vocab else lambda: None
        state = training.train(model, examples, dev, recipe, folder, args)
        restore()
        if frames and RANK == 0:
            write_json(folder / "frames.json", asdict(frames))
        training_run.finish(folder, record, model, tokenizer, state, inexpressible=inexpressible, vocabulary=vocabulary)


if __name__ == "__main__":
    main()
