"""What both training scripts do around the loop: take its flags, open a run folder, and finish it.

A parser that is no network comes through here too, so torch is imported only where a network needs it.
"""

import argparse
import importlib.util
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import data
import run_folder
from cli import RANK, WORLD, UserError, duration, notice, number, settings, write_json
from reader import Format
from run_folder import CHECKPOINT, Record

if TYPE_CHECKING:
    import torch
    from tokenizers import Tokenizer

    from progress import State

PRECISIONS = ("auto", "fp32", "bf16")


@dataclass(frozen=True)
class Options:
    """The flags of `add_flags`. Those of the recipe are None where the recipe's own value stands."""

    seed: int = 0
    epochs: int | None = None
    lr: float | None = None
    position_lr: float | None = None
    batch_size: int | None = None
    dropout: float | None = None
    patience: int | None = None
    max_steps: int | None = None
    minutes: float | None = None
    max_tokens: int | None = None
    save_every: int | None = None
    device: str | None = None
    precision: str = "auto"
    tensorboard: bool = False
    snapshots: bool = False
    allow_overlap: bool = False
    resume: bool = False
    overwrite: bool = False
    like_lengths: bool | None = None


def add_flags(flags: argparse.ArgumentParser, default_data: str) -> None:
    add = flags.add_argument
    names = ", ".join(data.CHECKSUMS)
    add("--data", metavar="NAME_OR_DIR", help=f"{names}, builtin, a folder or a file ({default_data})")
    add("--out", type=Path, metavar="DIR", help="the run folder (by default, a new one under runs/)")
    add("--seed", type=number(int, 0, 2**32), default=0, help="for weights, batches and dropout (0)")
    add("--epochs", type=number(int, 1), help="passes over the training set")
    add("--lr", type=number(float, 1e-12), help="peak learning rate")
    add("--batch-size", type=number(int, 1), help="examples an update, over all processes")
    add("--like-lengths", action=argparse.BooleanOptionalAction, help="draw a batch from examples of like length")
    add("--dropout", type=number(float, 0, 0.9), help="dropout rate")
    add("--patience", type=number(int, 0), help="stop after this many dev checks without a new best; 0 is never")
    add("--max-steps", type=number(int, 1), help="end the schedule within this many updates")
    add("--minutes", type=number(float, 1e-6), help="end the schedule within this much training time")
    add("--max-tokens", type=number(int, 1), help="tokens a forward pass; fewer need less memory, same gradient")
    add("--save-every", type=number(int, 1), metavar="STEPS", help="checkpoint interval (by default, 4 minutes)")
    add("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    add("--precision", choices=PRECISIONS, default="auto", help="auto takes bf16 where the hardware has it (auto)")
    add("--tensorboard", action="store_true", help="also log to TensorBoard, in the run folder")
    add("--allow-overlap", action="store_true", help="train even if test or gen sentences occur in train")
    again = flags.add_mutually_exclusive_group()
    again.add_argument("--resume", action="store_true", help="go on from the run folder's checkpoint")
    again.add_argument("--overwrite", action="store_true", help="replace the run that is in the folder")
    Format.add_flags(flags)


@contextmanager
def open_run(folder: Path, kind: str, flags: Record, dataset: data.Dataset, args: Options) -> Iterator[Record]:
    """Lock and claim the folder. Only the first process writes to it."""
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
        if WORLD > 1:
            from devices import gather

            record = gather(record)[0]
        try:
            yield record
        except UserError:
            if RANK == 0 and not any(folder.glob("*.safetensors")):  # nothing to keep: let a corrected command in
                for name in "metrics.jsonl", *run_folder.MODEL_FILES, "tokenizer_config.json", "run.json":
                    (folder / name).unlink(missing_ok=True)
            raise


def settle_precision(folder: Path, record: Record, device: "torch.device", asked: str) -> str:
    """Choose it for a new run, and record it. A resumed run keeps its own."""
    import devices

    if devices.gather((folder / CHECKPOINT).exists())[0]:
        precision = devices.choose_precision(device, "auto", record)
        if asked not in ("auto", precision):
            raise UserError(f"cannot resume {folder}: --precision was {precision}, is {asked}")
    else:
        precision = devices.gather(devices.best_precision(device) if asked == "auto" else asked)[0]
    if precision == "bf16" and devices.best_precision(device) != "bf16":
        notice("warning: this hardware has no bf16, so it is emulated, and may be 20 times slower than fp32")
    record["precision"] = precision
    if RANK == 0:
        write_json(folder / "run.json", record)
    return precision


def close(folder: Path, record: Record, work: str) -> None:
    """Once the model is written: write the record that calls it finished, and only then remove the checkpoint."""
    done = {"processes": WORLD, "finished": datetime.now(UTC).isoformat()}
    write_json(folder / "run.json", {"hardware": run_folder.hardware(), "device": "cpu"} | record | done)
    (folder / CHECKPOINT).unlink(missing_ok=True)
    notice(f"saved {folder}: {record['examples_seen']:,} examples in {duration(record['seconds'])}, {work}")


def finish(folder: Path, record: Record, model: Any, tokenizer: "Tokenizer", state: "State", **more: Any) -> None:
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
    close(folder, record | {"threads": torch.get_num_threads()} | more, f"dev loss {state.dev_loss:.4g}")
