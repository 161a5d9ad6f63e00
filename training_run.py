"""What both training scripts do around the loop: take its flags, open a run folder, and finish it.

A parser that is no network comes through here too, so torch is imported only where a network needs it.
"""

import argparse
import importlib.util
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import data
import run_folder
from cli import RANK, WORLD, UserError, declare, duration, flag, gather, notice, number, settings, write_json
from data import Row
from reader import Format
from run_folder import Record

if TYPE_CHECKING:
    import torch
    from tokenizers import Tokenizer

PRECISIONS = ("auto", "fp32", "bf16")
DEV_ROWS = {"cpu": 256}  # that dev loss is measured on; elsewhere, 3,000
_COUNT, _RATE, _EITHER = number(int, 1), number(float, 1e-12), argparse.BooleanOptionalAction
_LAPTOP_FLOPS = 1e11  # roughly what its processor sustains in training


@dataclass(frozen=True)
class Options:
    """The flags of both training scripts. Those of the recipe are None where the recipe's own value stands."""

    seed: int = flag("for weights, batches and dropout (0)", 0, type=number(int, 0, 2**32))
    epochs: int | None = flag("passes over the training set", type=_COUNT)
    lr: float | None = flag("peak learning rate", type=_RATE)
    position_lr: float | None = flag("peak learning rate of T5's relative position tables", type=_RATE)
    batch_size: int | None = flag("examples an update, over all processes", type=_COUNT)
    dropout: float | None = flag("dropout rate", type=number(float, 0, 0.9))
    patience: int | None = flag("stop after this many dev checks without a new best; 0 is never", type=number(int, 0))
    max_steps: int | None = flag("end the schedule within this many updates", type=_COUNT)
    minutes: float | None = flag("end the schedule within this much training time", type=number(float, 1e-6))
    max_tokens: int | None = flag("tokens a forward pass; fewer need less memory, same gradient", type=_COUNT)
    save_every: int | None = flag("checkpoint interval (by default, 4 minutes)", type=_COUNT, metavar="STEPS")
    device: str | None = flag("cpu, cuda, cuda:N or mps (CUDA if there is one)")
    precision: str = flag("auto takes bf16 where the hardware has it (auto)", "auto", choices=PRECISIONS)
    tensorboard: bool = flag("also log to TensorBoard, in the run folder", False)
    snapshots: bool = flag("keep the weights of each dev check, for evaluate.py --step", False)
    allow_overlap: bool = flag("train even if test or gen sentences occur in train", False)
    resume: bool = flag("go on from the run folder's checkpoint", False, group="again")
    overwrite: bool = flag("replace the run that is in the folder", False, group="again")
    like_lengths: bool | None = flag("draw a batch from examples of like length", action=_EITHER)
    resumed: Record | None = field(default=None, compare=False)  # no flag: the record of the run that is taken up

    def in_folder(self, folder: Path) -> "Options":
        if self.resume and (folder / "run.json").exists():
            return replace(self, resumed=run_folder.read(folder))
        return self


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

    def with_flags(self, args: Options) -> "Recipe":
        given = {field.name: getattr(args, field.name, None) for field in fields(self)}
        changes: Record = {name: value for name, value in given.items() if value is not None}
        return replace(self, **changes)

    def steps(self, examples: int) -> int:
        steps = self.epochs * math.ceil(examples / self.batch_size)
        return min(steps, self.max_steps or steps)


@dataclass
class State:
    """How far a run has come."""

    steps: int = 0
    examples_seen: int = 0
    seconds: float = 0.0
    dev_loss: float = math.inf  # of the weights that are kept
    best_step: int = 0
    misses: int = 0  # dev checks since the best
    checked: tuple[int, int] = (0, 0)  # the step, and the tenth of the schedule, of the last dev check
    stopped_by: str = ""
    log: list[dict[str, float]] = field(default_factory=list)


class Diverged(UserError):
    """The loss is not finite."""


def add_flags(flags: argparse.ArgumentParser, default_data: str, parser: bool = False) -> None:
    names = ", ".join(data.CHECKSUMS)
    flags.add_argument("--data", metavar="NAME_OR_DIR", help=f"{names}, builtin, a folder or a file ({default_data})")
    flags.add_argument("--out", type=Path, metavar="DIR", help="the run folder (by default, a new one under runs/)")
    declare(flags, Options, without=() if parser else ("position_lr", "snapshots"))
    Format.add_flags(flags)


def dev_sample(
    dataset: data.Dataset, rows: list[Row], device: "torch.device", options: Options
) -> tuple[list[Row], Record]:
    """The rows that dev loss is measured on, and what to record of them. A resumed run keeps its own on any device."""
    count = min(len(rows), (options.resumed or {}).get("dev_rows") or DEV_ROWS.get(device.type, 3000))
    facts = {"dev_rows": count} | ({} if dataset.has("dev") else {"held_out": len(rows)})
    return random.Random(0).sample(rows, count), facts


def describe(rows: list[Row]) -> Record:
    """How the training rows are written. A run records it, so that decoding needs no training data."""
    punctuated = 2 * sum(row.sentence.endswith((".", "?")) for row in rows) > len(rows)
    lfs = data.has_lfs(rows)
    return {"lfs": lfs, "punctuated": punctuated} | ({"numbers": numbers_in(rows)} if lfs else {})


def numbers_in(rows: list[Row]) -> dict[str, list[str]]:
    """The numbers that name variables, and the words that a number mostly follows."""
    pairs = [pair for row in rows[:: len(rows) // 5000 + 1] for pair in pairwise(row.lf.split())]
    before_numbers = Counter(before for before, word in pairs if word.isdecimal())
    before_others = Counter(before for before, word in pairs if not word.isdecimal())
    names = {word for _, word in pairs if word.isdecimal()}
    return {"names": sorted(names), "after": sorted(before_numbers - before_others)}


@contextmanager
def open_run(folder: Path, kind: str, flags: Record, dataset: data.Dataset, args: Options) -> Iterator[Record]:
    """Lock and claim the folder, and yield the run's record. Only the first process writes to the folder."""
    options = settings(Options, args)
    if options.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise UserError("--tensorboard needs the tensorboard package: pip install tensorboard")
    if flags.get("model") and Path(flags["model"]).resolve() == folder.resolve():
        raise UserError(f"{folder} holds the model that training starts from: choose another --out")
    with ExitStack() as stack:
        record: Record = {}
        if RANK == 0:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(run_folder.lock(folder))
            record = run_folder.claim(folder, kind, flags, dataset.record(), options.resume, options.overwrite)
        record = gather(record)[0]
        try:
            yield record
        except UserError as error:
            if RANK == 0 and not any(folder.glob("*.safetensors")) and not run_folder.read(folder)["finished"]:
                run_folder.clear(folder)  # there is nothing to keep: let a corrected command in
            elif RANK == 0 and isinstance(error, Diverged):
                with suppress(UserError):
                    write_json(folder / "run.json", record | {"diverged": True})
            raise


def settle_precision(folder: Path, record: Record, device: "torch.device", asked: str) -> str:
    """Choose it for a new run, and write it down with the rest of the record. A resumed run keeps its own."""
    import devices

    if gather(run_folder.has_progress(folder))[0]:
        precision = devices.choose_precision(device, "auto", record)
        if asked not in ("auto", precision):
            raise UserError(f"cannot resume {folder}: --precision was {precision}, is {asked}")
    else:
        precision = gather(devices.best_precision(device) if asked == "auto" else asked)[0]
    if precision == "bf16" and devices.best_precision(device) != "bf16":
        notice("warning: this hardware has no bf16, so it is emulated, and may be 20 times slower than fp32")
    record["precision"] = precision
    if RANK == 0:
        write_json(folder / "run.json", record)
    return precision


def begin(
    folder: Path, record: Record, model: Any, tokenizer: "Tokenizer", examples: Sequence[Any], options: Options
) -> str:
    """Write all that evaluate.py needs beside a parser's weights, and say what lies ahead. Returns the precision."""
    import t5_load

    recipe = settings(Recipe, argparse.Namespace(**record["flags"]))
    device = model.embedding.weight.device
    steps = record["planned_steps"] = recipe.steps(len(examples))
    if not record["lfs"]:  # how many times longer than its input an output may be
        record["stretch"] = math.ceil(max(len(target) / len(source) for source, target in examples))
    if RANK == 0:
        t5_load.save_config(folder, model, tokenizer)
    precision = settle_precision(folder, record, device, options.precision)

    parameters = sum(p.numel() for p in model.parameters())
    size = f"{parameters:,} parameters on {len(examples):,} rows of {record['data']['name']}"
    notice(f"training {size}, for at most {steps:,} steps on {device} in {precision}, into {folder}")
    tokens = sum(len(source) + len(target) for source, target in examples) / len(examples) * recipe.batch_size * steps
    hours = 3 * parameters * tokens / _LAPTOP_FLOPS / 3600  # 6 FLOPs a weight, and a token meets about half of them
    if device.type == "cpu" and hours > 2 and not recipe.minutes:
        quick = "python train_seq2seq.py --head tagger --minutes 4" if record["lfs"] else "add --minutes 10"
        notice(f"On a CPU this recipe takes {'days' if hours > 20 else 'hours'}. For a parser in minutes: {quick}")
    if steps < 200 and not (options.max_steps or options.epochs):
        notice(f"warning: {steps} steps are too few to learn much: raise --epochs, or lower --batch-size")
    return precision


def close(folder: Path, record: Record, work: str) -> None:
    """Once the model is written: write the record that calls it finished, and only then remove the checkpoint."""
    done = {"processes": WORLD, "finished": datetime.now(UTC).isoformat()}
    write_json(folder / "run.json", {"hardware": run_folder.hardware(), "device": "cpu"} | record | done)
    run_folder.remove_checkpoint(folder)
    notice(f"saved {folder}: {record['examples_seen']:,} examples in {duration(record['seconds'])}, {work}")


def finish(folder: Path, record: Record, model: Any, tokenizer: "Tokenizer", state: State, **more: Any) -> None:
    """Save a network, and close its run."""
    import torch

    import t5_load

    if RANK != 0:
        return
    device = model.embedding.weight.device
    t5_load.save(folder, model.cpu(), tokenizer)
    gpu = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
    record |= {key: getattr(state, key) for key in ("steps", "examples_seen", "dev_loss", "best_step", "stopped_by")}
    record |= {"seconds": round(state.seconds, 1), "hardware": run_folder.hardware() + gpu, "device": device.type}
    record |= {"threads": torch.get_num_threads()} | more
    close(folder, record, f"dev loss {state.dev_loss:.4g} nats a token")
