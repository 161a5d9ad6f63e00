"""Experiment 2: fine-tune a pretrained T5 to turn sentences into logical forms.

    python train_seq2seq.py --size base                    the paper's recipe, which wants a GPU
    python train_seq2seq.py --data FOLDER --seeds 0 1 2    your own pairs
    torchrun --nproc-per-node 4 train_seq2seq.py ...       the same updates, shared among processes

This file also has the training loop, `train`, which Experiment 1 and every addition use.
"""

import argparse
import math
import random
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import torch

import data
import t5_load
from data import Codec, Dataset, Example, Row
from model import Batch, Model, collate
from nanocogs import devices, fast, fresh_variables, hub, plugins, progress, runs
from nanocogs.cli import RANK, WORLD, Argv, Flags, UserError, broadcast, command, gather, notice, number, refuse_flags
from nanocogs.files import Format, Record
from nanocogs.progress import State


@dataclass(frozen=True)
class Recipe:
    """AdamW, with a learning rate that falls linearly to 0 after its warm-up."""

    epochs: int
    lr: float
    batch_size: int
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

    def with_flags(self, args: argparse.Namespace) -> "Recipe":
        given: Record = {field.name: getattr(args, field.name, None) for field in fields(self)}
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    def steps(self, examples: int) -> int:
        steps = self.epochs * math.ceil(examples / self.batch_size)
        return min(steps, self.max_steps or steps)


PAPER = Recipe(epochs=4, lr=3e-4, batch_size=64, patience=3)
# Ours, for a small set of your own: on 600 rows, the paper's would make only 40 updates.
SMALL = Recipe(epochs=10, lr=1e-3, batch_size=16, keep="last")
DEV_GAP = 20  # dev loss is measured at each tenth of the schedule, but this many steps apart or more


@command
def main(argv: Argv = None) -> None:
    args = parse_flags(argv)
    dataset = data.find(args.data, "recogs_v1", Format.of(vars(args)))
    if args.arch == "grammar":  # the one parser that is no network
        from nanocogs.grammar import training

        for seed in args.seeds:
            training.train(folder_of(args, dataset, seed), system_flags(args, {}) | {"seed": seed}, dataset, args)
        return
    device = devices.start(args.device)

    # The data. Test and gen have no say in anything.
    train_rows, dev_rows = dataset.train_and_dev()
    if not args.allow_overlap:
        data.refuse_overlap(dataset, {"train": train_rows, "dev": dev_rows})
    exposed: list[Row] = []  # sentences without LFs
    if args.expose:
        from nanocogs.parsers import exposure

        exposed = exposure.read(dataset, args)

    for seed in args.seeds:
        # What is trained, what it learns to write, and how. By default: a pretrained T5, the LF as given, and PAPER.
        folder = folder_of(args, dataset, seed)
        resumed = runs.resumed(folder, args)  # the run's record so far, if there is one
        flags = system_flags(args, resumed)
        architecture = plugins.architecture(flags)
        target_class = plugins.target(flags)
        small = small_recipe(dataset, train_rows, args, resumed)
        usual = small or architecture.recipe or target_class.recipe or PAPER  # the first that there is
        recipe = replace(usual.with_flags(args), seed=seed)
        flags |= asdict(recipe) | (exposure.flags(exposed) if exposed else {})

        with runs.start(folder, "parser", flags, dataset, args) as run:
            if run.record["finished"]:
                continue
            run.note_training_sentences(train_rows + exposed)
            rows = train_rows
            dev_sample = sample_dev(dev_rows, device, resumed)
            if args.nonce:
                from nanocogs.datasets import nonce

                rows = nonce.renamed(rows, must_change=True)
                dev_sample = nonce.renamed(dev_sample)

            # From rows to token ids. The run records how they are written, so that decoding needs no training data.
            run.record |= data.describe(rows) | {"random_variables": False}
            if resumed:
                run.record["inputs"] = resumed["inputs"]
            target = target_class(run.record, run.folder)
            rows = target.fit(rows)
            if run.record["lfs"]:
                run.record |= fresh_variables.describe(rows, target.encode)
            codec = make_codec(architecture, target, rows + exposed, run, bool(resumed))
            examples = target.examples(rows, codec)
            dev = target.examples(dev_sample, codec)

            # The model. All that evaluate.py needs beside its weights is saved now, so it can score an unfinished run.
            torch.manual_seed(seed)
            model = architecture.build(run.record, codec.tokenizer).to(device)  # by default, t5_load.build_t5
            if RANK == 0:
                t5_load.save_config(run.folder, model, codec.tokenizer)
            run.record |= describe_lengths(examples, run.record["lfs"])
            run.record |= {"dev_rows": len(dev_sample), "revision": hub.revision(args.model)}
            run.record["recipe"] = "small" if small else None
            run.record["full_steps"] = replace(usual, batch_size=recipe.batch_size).steps(len(examples))
            begin(run, model, examples, recipe, args)

            # Train, and save.
            save_weights: progress.SaveWeights = t5_load.save_weights
            if exposed:
                exposure.train(model, exposed, rows, codec, recipe, run, args)
            if flags["trim_vocab"]:
                from nanocogs.parsers import trimming

                save_weights = trimming.trim(model, examples, dev, run)
            state = train(model, examples, dev, recipe, run, args, save_weights=save_weights)
            if RANK == 0:
                save_weights(run.folder / t5_load.WEIGHTS, model)
            run.finish(**state.facts())


# ---------------------------------------------------------------- the training loop


def train(
    model: Model,
    examples: list[Example],
    dev: list[Example],
    recipe: Recipe,
    run: runs.Run,
    args: argparse.Namespace,
    corrupt: Callable[[Example, random.Random], Example] | None = None,
    save_weights: progress.SaveWeights | None = None,
) -> State:
    """Train `model` in place, from the run's checkpoint if it has one. It ends with its best or its last weights.

    `corrupt` masks each example as it is drawn, for BERT. `save_weights` writes the weights along the way.
    """
    device = model.embedding.weight.device
    precision = run.record["precision"]
    total_steps = recipe.steps(len(examples))
    total_seconds = 60 * (recipe.minutes or math.inf)
    optimizer = torch.optim.AdamW(parameter_groups(model, recipe), weight_decay=recipe.weight_decay, fused=True)
    state, best = progress.load_checkpoint(run, model, optimizer)

    def share_done(steps: int) -> float:
        """The share of the schedule that is over, by steps or by the clock."""
        return min(1.0, max(steps / total_steps, state.seconds / total_seconds))

    with progress.Monitor(model, run, state, args) as monitor:
        for batch, rng in data.batches(examples, recipe.batch_size, recipe.seed, recipe.like_lengths, state.steps):
            if corrupt:
                batch = [corrupt(example, rng) for example in batch]
            torch.manual_seed(rng.getrandbits(62) + RANK)  # for dropout

            # Forward and backward, a few rows at a time. Their gradients add up to that of the batch's mean loss.
            model.train()
            loss = torch.zeros((), device=device)
            per_label = 1 / data.count_labels(batch)
            with fast.rounded(model, precision):  # for speed: casts the weights once a step, not in each pass
                for micro_batch in micro_batches(batch, model, args.max_tokens):
                    with torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"):  # AMP
                        part = model(micro_batch) * per_label
                    part.backward()
                    loss += part.detach()
            devices.sum_gradients(model)

            # Clip, and step. The learning rate rises during any warm-up, and then falls to 0.
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip or math.inf)
            rising = share_done(state.steps + 1) / recipe.warmup if recipe.warmup else 1.0
            falling = (1 - share_done(state.steps)) / (1 - recipe.warmup)
            lr = recipe.lr * min(rising, falling, 1.0)
            for group in optimizer.param_groups:
                group["lr"] = lr * group["lr_scale"]
            optimizer.step()
            optimizer.zero_grad()

            # Count the step. A gradient that is not finite shows in the loss, at which the monitor stops.
            state.steps += 1
            state.examples_seen += len(batch)
            state.seconds = monitor.end_step(torch.where(norm.isfinite(), loss, torch.nan))
            if state.steps == total_steps:
                state.stopped_by = "max_steps" if total_steps == recipe.max_steps else "epochs"
            elif state.seconds + state.seconds / state.steps > total_seconds:  # there is no time for another
                state.stopped_by = "minutes"

            # The dev check, at each tenth of the schedule and at its end, with early stopping.
            dev_loss = None
            tenth = int(10 * share_done(state.steps))
            checked_step, checked_tenth = state.checked
            if state.stopped_by or (tenth > checked_tenth and state.steps >= checked_step + DEV_GAP):
                state.checked = state.steps, tenth
                dev_loss = mean_loss(model, dev, args.max_tokens, precision)
                if dev_loss < state.dev_loss or recipe.keep == "last":
                    state.dev_loss = dev_loss
                    state.best_step = state.steps
                    state.misses = 0
                    best.clear()  # first, so that two copies are never held
                    best |= {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}
                else:
                    state.misses += 1
                    if state.misses == recipe.patience:
                        state.stopped_by = "early stopping"
            monitor.log(lr, share_done(state.steps), dev_loss)

            # Snapshots, and the checkpoint: every few minutes, and at Ctrl-C.
            if dev_loss is not None and save_weights and args.snapshots and RANK == 0:
                save_weights(run.folder / f"snapshot-{state.steps}.safetensors", model)
            if state.stopped_by:
                break
            if monitor.checkpoint_due():
                progress.save_checkpoint(run, model, optimizer, best, state, save_weights)
                monitor.saved()
    model.load_state_dict(best)
    return state


def parameter_groups(model: Model, recipe: Recipe) -> list[Record]:
    """The parameters by their multiple of the learning rate. It is 1, but for any --position-lr."""
    by_scale: dict[float, list[torch.Tensor]] = {}
    for name, parameter in model.named_parameters():
        scale = recipe.position_lr / recipe.lr if recipe.position_lr and ".position." in name else 1.0
        by_scale.setdefault(scale, []).append(parameter)
    return [{"params": parameters, "lr_scale": scale} for scale, parameters in by_scale.items()]


def micro_batches(examples: list[Example], model: Model, max_tokens: int | None) -> list[Batch]:
    """This process's share of a batch, cut into parts of like length, to bound memory and to save padding."""
    mine = sorted(examples, key=lambda example: example.length)[RANK::WORLD]
    groups = data.by_length([example.length for example in mine], *devices.micro_batch_limits(model, max_tokens))
    return [collate([mine[i] for i in group], model.embedding.weight.device) for group in groups]


@torch.no_grad()
def mean_loss(model: Model, examples: list[Example], max_tokens: int | None = None, precision: str = "fp32") -> float:
    """In nats a token, without dropout."""
    model.eval()
    with torch.autocast(model.embedding.weight.device.type, torch.bfloat16, enabled=precision == "bf16"):
        total = sum(model(batch) for batch in micro_batches(examples, model, max_tokens))
    return sum(gather(float(total))) / data.count_labels(examples)


# ---------------------------------------------------------------- setting a run up


def sample_dev(rows: list[Row], device: torch.device, resumed: Record) -> list[Row]:
    """The rows that dev loss is measured on. A resumed run keeps its own, on any device."""
    count = resumed.get("dev_rows") or (256 if device.type == "cpu" else 3000)
    return random.Random(0).sample(rows, min(count, len(rows)))


def describe_lengths(examples: list[Example], lfs: bool) -> Record:
    """What decoding sets its limit by: the longest output, and for other outputs than LFs, the most for each input."""
    stretch = 0 if lfs else max(math.ceil(len(target) / len(source)) for source, target in examples)
    return {"longest_output": max(len(target) for _, target in examples), "stretch": stretch}


def make_codec(
    architecture: plugins.Architecture, target: data.Target, rows: list[Row], run: runs.Run, resumed: bool
) -> Codec:
    """With a tokenizer in which no word of the training rows is <unk>. A resumed run keeps the one that it has."""
    if broadcast((run.folder / "tokenizer.json").exists()):
        return Codec(t5_load.load_tokenizer(str(run.folder)), run.record["inputs"])
    split = data.SPLITTERS[run.record["inputs"]]
    inputs = {word for sentence in {row.sentence for row in rows} for word in split(sentence)}
    outputs = {word for row in rows if row.lf for word in target.encode(row).split()}
    codec = Codec(architecture.tokenizer(run.record, rows, inputs, outputs), run.record["inputs"])
    lost = [word for word in inputs if not codec.can_read(word)] + [
        word for word in outputs if not codec.can_write(word)
    ]
    if lost and not resumed:
        raise UserError(f"the model's tokenizer cannot spell {min(lost)!r}, which is in the training rows")
    return codec


def small_recipe(dataset: Dataset, rows: list[Row], args: argparse.Namespace, resumed: Record) -> Recipe | None:
    """For a pretrained T5 on a user's data of under 10,000 rows. A resumed run keeps the recipe that it began with."""
    if dataset.benchmark or dataset.name == "builtin" or len(rows) >= 10_000 or args.init != "pretrained":
        return None
    if resumed and resumed.get("recipe") != "small":
        return None
    epochs = round(10_000 / len(rows))  # so that it sees about 10,000 examples
    recipe = replace(SMALL, epochs=min(max(SMALL.epochs, epochs), 100))
    if args.patience:  # early stopping needs the best weights
        recipe = replace(recipe, keep="best")
    used = recipe.with_flags(args)
    notice(f"a small set, so not the paper's recipe: {used.epochs} epochs, batches of {used.batch_size}, lr {used.lr}")
    return recipe


def begin(run: runs.Run, model: Model, examples: list[Example], recipe: Recipe, args: argparse.Namespace) -> None:
    """Choose the precision, write the record, and say what lies ahead."""
    device = model.embedding.weight.device
    kept = run.record.get("precision")  # by a resumed run
    if kept and args.precision not in ("auto", kept):
        raise UserError(f"cannot resume {run.home}: --precision was {kept}, is {args.precision}")
    precision = broadcast(devices.choose_precision(device, kept or args.precision))
    steps = recipe.steps(len(examples))
    run.save(precision=precision, planned_steps=steps, **devices.describe(device))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    size = f"{parameters:,} parameters on {len(examples):,} rows of {run.record['data']['name']}"
    notice(f"training {size}, for at most {steps:,} steps on {device} in {precision}, into {run.home}")


# ---------------------------------------------------------------- flags


def add_training_flags(flags: Flags, default_data: str) -> None:
    """Those of both training scripts. A flag of the recipe is None where the recipe's own value stands."""
    count = number(int, 1)
    add = flags.add_argument
    names = ", ".join(data.CHECKSUMS)
    add("--data", metavar="NAME_OR_DIR", help=f"{names}, builtin, a folder or a file ({default_data})")
    add("--out", type=Path, metavar="DIR", help="the run folder (a new one under runs/)")
    add("--seed", type=number(int, 0, 2**32), help="for weights, batches and dropout (0)")
    add("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    add("--precision", choices=("auto", "fp32", "bf16"), default="auto", help="auto is bf16 where the hardware has it")
    add("--max-tokens", type=count, help="in a forward pass; fewer need less memory, and give the same gradient")
    add("--save-every", type=count, metavar="STEPS", help="how often to write a checkpoint (every 4 minutes)")
    add("--tensorboard", action="store_true", help="also log to TensorBoard, in the run folder")
    add("--allow-overlap", action="store_true", help="train even if train or dev holds test or gen sentences")
    add = flags.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="go on from the run folder's checkpoint")
    add("--overwrite", action="store_true", help="replace the run that is in the folder")
    add = flags.add_argument_group("changes to the recipe").add_argument
    add("--epochs", type=count, help="passes over the training set")
    add("--lr", type=number(float, 1e-12), help="peak learning rate")
    add("--batch-size", type=count, help="examples an update, over all processes")
    add("--dropout", type=number(float, 0, 0.9), help="dropout rate")
    add("--patience", type=number(int, 0), help="stop after this many dev checks without a new best; 0 is never")
    add("--max-steps", type=count, help="end the schedule within this many updates")
    add("--minutes", type=number(float, 1e-6), help="end the schedule within this much training time")
    add("--like-lengths", action=argparse.BooleanOptionalAction, help="draw a batch from examples of like length")
    Format.add_flags(flags)


def parse_flags(argv: Argv) -> argparse.Namespace:
    flags = Flags(__doc__)
    add = flags.add_mutually_exclusive_group().add_argument
    add("--size", choices=("tiny", "small", "base", "large"), help="of T5; tiny is not pretrained (small)")
    add("--model", metavar="HUB_NAME_OR_DIR", help="any T5, Flan-T5 or mT5 with safetensors weights")
    add = flags.add_argument
    add("--seeds", type=number(int, 0, 2**32), nargs="+", metavar="N", help="a run for each; --out is then the parent")
    add("--snapshots", action="store_true", help="keep the weights of each dev check, for evaluate.py --step")
    add_training_flags(flags, "recogs_v1")
    add = flags.add_argument_group("beyond the paper (docs/parsers.md)").add_argument
    add("--arch", default="t5", help="the kind of model: t5, transformer, lstm, cbr or grammar (t5)")
    add("--target", help="what it writes: verbatim (the LF as given; the default), canonical, frames or your own")
    add("--head", choices=("decoder", "tagger"), default="decoder", help="a tagger gives each word a frame (decoder)")
    add("--init", choices=("pretrained", "random"), help="where T5's weights start (pretrained)")
    add("--position-lr", type=number(float, 1e-12), help="peak learning rate of T5's relative position tables")
    add("--attention", choices=("learnt", "uniform", "none"), help="for cbr: the last two are ablations (learnt)")
    add("--trim-vocab", action=argparse.BooleanOptionalAction, help="train only the data's tokens (on for frames)")
    add("--nonce", action="store_true", help="replace the held-out words by made-up ones in every split")
    add("--expose", metavar="FILE", help="sentences without LFs, to be learnt as strings before the pairs")
    add("--expose-steps", type=number(int, 1), metavar="N", help="of that stage (as many as its recipe gives)")
    args = flags.parse_args(argv)

    # Refuse flags that contradict each other.
    if args.seeds:
        refuse_flags(args, "--seed", "and --seeds: give one, and not both")
    if args.arch != "t5":
        refuse_flags(args, "--size --model --init --trim-vocab --position-lr", f"is for T5, not for --arch {args.arch}")
    if args.arch != "cbr":
        refuse_flags(args, "--attention", "is for --arch cbr")
    if not args.expose:
        refuse_flags(args, "--expose-steps", "needs --expose")
    if args.size == "tiny" and args.init == "pretrained":
        raise UserError("--size tiny has no pretrained weights: drop --init pretrained")
    if args.head == "tagger" and (args.arch not in ("t5", "cbr") or args.target not in (None, "frames") or args.expose):
        raise UserError("--head tagger is for --arch t5 or cbr, writes only --target frames, and takes no --expose")

    # Fill in the defaults that depend on other flags.
    args.parent = args.out if args.seeds else None
    args.seeds = list(dict.fromkeys(args.seeds or [args.seed or 0]))
    args.target = args.target or ("frames" if args.head == "tagger" else "verbatim")
    args.attention = None if args.attention == "learnt" else args.attention
    if args.arch == "t5":
        args.size = None if args.model else args.size or "small"
        args.model = args.model or t5_load.T5_NAMES.get(args.size)
        args.init = args.init or ("random" if args.size == "tiny" else "pretrained")
    return args


def system_flags(args: argparse.Namespace, resumed: Record) -> Record:
    """The flags that say which parser this is. Where none is given, a resumed run keeps what it began with."""
    names = "arch", "size", "model", "init", "target", "head", "trim_vocab", "nonce", "expose", "expose_steps"
    flags = {name: getattr(args, name) for name in (*names, "attention")}
    before = resumed.get("flags", {})
    if args.arch == "t5" and args.trim_vocab is None:  # frames are tags: they need no token beyond training's
        flags["trim_vocab"] = before.get("trim_vocab", args.target == "frames")
    flags["as_published"] = before.get("as_published", args.arch in ("lstm", "transformer"))
    return flags


def folder_of(args: argparse.Namespace, dataset: Dataset, seed: int) -> Path:
    """By default, as in runs/base-verbatim-recogs_v1-seed0."""
    if args.out:
        return args.parent / f"seed{seed}" if args.parent else args.out
    parts = ["cue-based" if args.arch == "cbr" else args.size or Path(args.model or args.arch).name]
    if args.arch == "t5" or args.target != "verbatim":
        parts.append("tagger" if args.head == "tagger" else args.target)
    if args.init == "random" and args.size != "tiny":
        parts.append("random")
    if args.attention:
        parts.append(f"{args.attention.replace('none', 'no')}-attention")
    if args.expose:
        parts.append(f"after-{Path(args.expose).stem}")
    if args.nonce:
        parts.append("nonce")
    return Path("runs", "-".join([*parts, Path(dataset.name).name, f"seed{seed}"]))


if __name__ == "__main__":
    main()
