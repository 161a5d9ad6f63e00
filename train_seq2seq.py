"""Experiment 2: fine-tune a pretrained T5 to turn sentences into logical forms.

    python train_seq2seq.py --size base                    the paper's recipe, which wants a GPU
    python train_seq2seq.py --data FOLDER --seeds 0 1 2    your own pairs
    torchrun --nproc-per-node 4 train_seq2seq.py ...       the same updates, shared among processes

This file also has the training loop, `train`, which Experiment 1 uses too.

`plugins` leads to our additions, such as other models. Unless a flag asks for one, each of its calls gives the paper's.
"""

import argparse
import math
import random
from collections.abc import Callable
from pathlib import Path

import torch

import data
import t5_load
from data import Codec, Dataset, Example, Row, Target
from model import Batch, Model, collate
from nanocogs import devices, fast, forecast, plugins, progress, runs
from nanocogs.cli import RANK, WORLD, Argv, Flags, UserError, broadcast, command, gather, number, refuse, short_name
from nanocogs.files import Format
from nanocogs.progress import State
from nanocogs.runs import Run
from nanocogs.settings import PRECISIONS, Recipe, Settings

# By AdamW, with a rate that falls linearly to 0. The paper states the first three, and the rest is our choice.
PAPER = Recipe(epochs=4, lr=3e-4, batch_size=64, warmup=0.0, weight_decay=0.0, dropout=0.1, clip=1.0, patience=3)
DEV_GAP = 20  # dev loss is measured at each tenth of the schedule, but this many steps apart or more


@command
def main(argv: Argv = None) -> None:
    all_settings = parse_flags(argv)  # one for each seed
    device = devices.start(all_settings[0].job.device)
    dataset = runs.find_data(all_settings, default="recogs_v1")
    for settings in all_settings:
        settings = settings.with_recipe(usual_recipe(settings, dataset))
        with runs.start(settings, dataset) as run:  # a new run, or the one to resume
            if not run.finished:
                trainer = plugins.trainer(run.settings, default=fine_tune)
                trainer(run, dataset, device)


def fine_tune(run: Run, dataset: Dataset, device: torch.device) -> None:
    recipe = run.settings.recipe
    rows, dev_rows = run.take_rows(dataset)  # by Dataset.train_and_dev, and checked by data.refuse_overlap
    dev_rows = sample_dev(dev_rows, run, device)
    forecast.training(run, rows, device)  # says so, if it will take long
    architecture = plugins.architecture(run.settings)  # the paper's is t5_load.PRETRAINED_T5
    target = plugins.target(run)  # the paper's is the LF as given
    stages = plugins.Stages(run, dataset)  # any steps before training, such as --trim-vocab

    # From rows to token ids.
    rows = target.fit(rows)
    codec = make_codec(run, architecture, target, rows + stages.rows)
    examples = target.examples(rows, codec)
    dev = target.examples(dev_rows, codec)
    run.note_outputs(target, rows, examples)  # such as their greatest length, which decoding needs

    # The model.
    torch.manual_seed(recipe.seed)
    model = architecture.build(target, codec.tokenizer).to(device)
    fast.accelerate(model)  # swaps in faster layers
    progress.begin(run, model, codec.tokenizer, examples)  # from here on, evaluate.py can score each checkpoint

    # Train it, and save it.
    stages.apply(model, codec, rows, examples, dev)
    state = train(model, examples, dev, recipe, run)
    progress.finish(run, model, state)


# ---------------------------------------------------------------- the training loop


def train(
    model: Model,
    examples: list[Example],
    dev: list[Example],
    recipe: Recipe,
    run: Run,
    corrupt: Callable[[Example, random.Random], Example] | None = None,
    badness: Callable[[float], float] = lambda dev_loss: dev_loss,
) -> State:
    """Train `model` in place, from the run's checkpoint if it has one. It ends with its best or its last weights.

    `corrupt` masks each example as it is drawn, for BERT. The best weights are those of least `badness`, which is
    called at each dev check. Pass your own to choose them by something else, such as exact match.
    """
    device = model.embedding.weight.device
    max_tokens = run.settings.job.max_tokens
    total_steps = recipe.steps(len(examples))
    total_seconds = 60 * (recipe.minutes or math.inf)
    optimizer = torch.optim.AdamW(parameter_groups(model, recipe), weight_decay=recipe.weight_decay, fused=True)
    # In fp16 small gradients would round to 0, so the loss is scaled up. In any other precision this does nothing.
    scaler = torch.GradScaler(device.type, enabled=run.facts.precision == "fp16")

    def share_done(steps: int, seconds: float) -> float:
        """The share of the schedule that is over, by steps or by the clock."""
        return min(1.0, max(steps / total_steps, seconds / total_seconds))

    def forward_and_backward(batch: list[Example]) -> torch.Tensor:
        """A few rows at a time. Their gradients add up to that of the batch's mean loss, which is returned."""
        model.train()
        loss = torch.zeros((), device=device)
        per_label = 1 / data.count_labels(batch)
        with fast.rounded(model, run.facts.precision):  # for speed: casts the weights once a step, not in each pass
            for micro_batch in micro_batches(batch, model, max_tokens):
                with devices.autocast(device, run.facts.precision):  # AMP
                    part = model(micro_batch) * per_label
                scaler.scale(part).backward()
                loss += part.detach()
        devices.sum_gradients(model)  # over torchrun's processes
        return loss

    with progress.Monitor(run, model, optimizer, scaler) as monitor:
        state = monitor.state
        batches = data.batches(examples, recipe.batch_size, recipe.seed, recipe.like_lengths, start=state.steps)
        while not state.stopped_by:
            batch, rng = next(batches)
            if corrupt:
                batch = [corrupt(example, rng) for example in batch]
            torch.manual_seed(rng.getrandbits(62) + RANK)  # for dropout
            loss = forward_and_backward(batch)
            if monitor.falls_back_to_fp32(loss):  # only if the model overflows in fp16
                scaler = torch.GradScaler(device.type, enabled=False)
                optimizer.zero_grad()
                loss = forward_and_backward(batch)

            # Clip, and step. The learning rate rises during any warm-up, and then falls to 0.
            scaler.unscale_(optimizer)
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip or math.inf)
            if not scaler.is_enabled():  # a scaler skips a gradient that is not finite. Without one, the run must stop
                loss = torch.where(norm.isfinite(), loss, torch.nan)
            rising = share_done(state.steps + 1, state.seconds) / recipe.warmup if recipe.warmup else 1.0
            falling = (1 - share_done(state.steps, state.seconds)) / (1 - recipe.warmup)
            lr = recipe.lr * min(rising, falling, 1.0)
            for group in optimizer.param_groups:
                group["lr"] = lr * group["lr_scale"]
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

            # Count the step.
            state.steps += 1
            state.examples_seen += len(batch)
            state.seconds = monitor.seconds()
            if state.steps == total_steps:
                state.stopped_by = "max_steps" if total_steps == recipe.max_steps else "epochs"
            elif state.seconds + state.seconds / state.steps > total_seconds:  # there is no time for another
                state.stopped_by = "minutes"

            # The dev check, at each tenth of the schedule and at its end, with early stopping.
            dev_loss = None
            tenth = int(10 * share_done(state.steps, state.seconds))
            checked_step, checked_tenth = state.checked
            if state.stopped_by or (tenth > checked_tenth and state.steps >= checked_step + DEV_GAP):
                state.checked = state.steps, tenth
                dev_loss = mean_loss(model, dev, max_tokens, run.facts.precision)
                how_bad = badness(dev_loss)
                if how_bad < state.badness or recipe.keep == "last":
                    monitor.keep_weights()
                    state.best_step = state.steps
                    state.dev_loss = dev_loss
                    state.badness = how_bad
                    state.misses = 0
                else:
                    state.misses += 1
                    if state.misses == recipe.patience and not state.stopped_by:
                        state.stopped_by = "early stopping"

            monitor.end_step(
                loss, lr, share_done(state.steps, state.seconds), dev_loss
            )  # the log, checkpoints and Ctrl-C
    model.load_state_dict(monitor.best)
    return state


def parameter_groups(model: Model, recipe: Recipe) -> list[dict]:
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
    """In nats a token, without dropout; and never in fp16, where it could overflow."""
    model.eval()
    with torch.autocast(model.embedding.weight.device.type, torch.bfloat16, enabled=precision == "bf16"):
        total = sum(model(batch) for batch in micro_batches(examples, model, max_tokens))
    return sum(gather(float(total))) / data.count_labels(examples)


# ---------------------------------------------------------------- setting a run up


def usual_recipe(settings: Settings, dataset: Dataset) -> Recipe:
    """What applies where no flag says otherwise."""
    is_own_data = not dataset.benchmark and dataset.name != "builtin"
    if is_own_data and settings.is_pretrained:
        rows, _ = dataset.train_and_dev()
        if len(rows) < 10_000:
            return small_recipe(len(rows), settings.recipe.patience)
    return plugins.recipe(settings) or PAPER  # an addition may have its own


def small_recipe(rows: int, patience: int) -> Recipe:
    """Ours, for a small set: on 600 rows, the paper's would make only 40 updates. This sees about 10,000 examples."""
    epochs = min(max(10, round(10_000 / rows)), 100)
    keep = "best" if patience else "last"  # early stopping needs the best weights
    return Recipe(epochs, lr=1e-3, batch_size=16, keep=keep, title="small")


def sample_dev(rows: list[Row], run: Run, device: torch.device) -> list[Row]:
    """The rows that dev loss is measured on. A resumed run keeps their number, on any device."""
    usual = 256 if device.type == "cpu" else 3000
    run.facts.dev_rows = run.facts.dev_rows or min(usual, len(rows))
    return random.Random(0).sample(rows, run.facts.dev_rows)


def make_codec(run: Run, architecture: t5_load.Architecture, target: Target, rows: list[Row]) -> Codec:
    """With a tokenizer in which no word of the training rows is <unk>. A resumed run keeps the one that it has."""
    splitter = target.notation.inputs
    if broadcast((run.folder / "tokenizer.json").exists()):
        return Codec(t5_load.load_tokenizer(str(run.folder)), splitter)
    inputs = {word for sentence in {row.sentence for row in rows} for word in data.input_words(sentence, splitter)}
    outputs = {word for row in rows if row.lf for word in target.encode(row).split()}
    codec = Codec(architecture.tokenizer(target, rows, inputs, outputs), splitter)
    lost = [word for word in inputs if not codec.can_read(word)]
    lost += [word for word in outputs if not codec.can_write(word)]
    if lost and run.is_new:
        raise UserError(f"the model's tokenizer cannot spell {min(lost)!r}, which is in the training rows")
    return codec


# ---------------------------------------------------------------- flags


def add_training_flags(flags: Flags, default_data: str) -> None:
    """Those of both training scripts. Each fills the field of its name in Settings, in its Job or in its Recipe."""
    count = number(int, 1)
    add = flags.add_argument
    names = ", ".join(data.CHECKSUMS)
    add("--data", metavar="NAME_OR_DIR", help=f"{names}, builtin, a folder or a file ({default_data})")
    add("--out", type=Path, metavar="DIR", help="the run folder (a new one under runs/)")
    add("--name", type=short_name, help="your name for this variant, in its folder's name and in the report")
    add("--seed", type=number(int, 0, 2**32), help="for weights, batches and dropout (0)")
    add("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    add("--precision", choices=PRECISIONS, help="auto, the default, is bf16 or fp16 where the hardware has one")
    add("--max-tokens", type=count, help="in a forward pass; fewer need less memory, and give the same gradient")
    add("--save-every", type=count, metavar="STEPS", help="how often to write a checkpoint (every 4 minutes)")
    add("--tensorboard", action="store_true", help="also log to TensorBoard, in the run folder")
    add("--allow-overlap", action="store_true", help="train even if train or dev holds test or gen sentences")
    add = flags.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="go on from the run folder's checkpoint, with that run's settings")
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


def parse_flags(argv: Argv) -> list[Settings]:
    flags = Flags(__doc__)
    add = flags.add_mutually_exclusive_group().add_argument
    add("--size", choices=("tiny", "small", "base", "large"), help="of T5; tiny is not pretrained (small)")
    add("--model", metavar="HUB_NAME_OR_DIR", help="any T5, Flan-T5 or mT5 with safetensors weights")
    add = flags.add_argument
    add("--seeds", type=number(int, 0, 2**32), nargs="+", metavar="N", help="a run for each; --out is then the parent")
    add("--snapshots", action="store_true", help="keep the weights of each dev check, for evaluate.py --step")
    add_training_flags(flags, "recogs_v1")
    plugins.add_parser_flags(flags)
    given = flags.given(argv)
    if "seeds" not in given:
        return [plugins.parser_settings(given, t5_load.T5_NAMES)]
    refuse(given, "--seed", "and --seeds: give one, and not both")
    seeds = dict.fromkeys(given.pop("seeds"))
    return [plugins.parser_settings(given | {"seed": seed}, t5_load.T5_NAMES).within(f"seed{seed}") for seed in seeds]


if __name__ == "__main__":
    main()
