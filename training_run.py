"""What both training scripts do around the loop: take its flags, open a run folder, and finish it."""

import argparse
import importlib.util
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

import data
import run_folder
import t5_load
from cli import RANK, WORLD, UserError, notice, number, write_json
from devices import gather
from model import Model
from reader import Format
from run_folder import CHECKPOINT, Record
from training import State, duration


def add_flags(flags: argparse.ArgumentParser, default_data: str) -> None:
    add = flags.add_argument
    add("--data", metavar="NAME_OR_DIR", help=f"{', '.join(data.CHECKSUMS)}, builtin or a folder ({default_data})")
    add("--out", type=Path, metavar="DIR", help="the run folder (by default, a new one under runs/)")
    add("--seed", type=number(int, 0, 2**32), default=0, help="for weights, batches and dropout (0)")
    add("--epochs", type=number(int, 1), help="passes over the training set")
    add("--lr", type=number(float, 1e-12), help="peak learning rate")
    add("--batch-size", type=number(int, 1), help="examples an update, over all processes")
    add("--dropout", type=number(float, 0, 0.9), help="dropout rate")
    add("--patience", type=number(int, 0), help="stop after this many dev checks without a new best; 0 is never")
    add("--max-steps", type=number(int, 1), help="end the schedule within this many updates")
    add("--minutes", type=number(float, 1e-6), help="end the schedule within this much training time")
    add("--max-tokens", type=number(int, 1), help="tokens a forward pass; fewer need less memory, same gradient")
    add("--save-every", type=number(int, 1), metavar="STEPS", help="checkpoint interval (by default, 4 minutes)")
    add("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    add("--tensorboard", action="store_true", help="also log to TensorBoard, in the run folder")
    add("--allow-overlap", action="store_true", help="train even if test or gen sentences occur in train")
    again = flags.add_mutually_exclusive_group()
    again.add_argument("--resume", action="store_true", help="go on from the run folder's checkpoint")
    again.add_argument("--overwrite", action="store_true", help="replace the run that is in the folder")
    Format.add_flags(flags)


@contextmanager
def open_run(
    folder: Path, kind: str, flags: Record, dataset: data.Dataset, args: argparse.Namespace
) -> Iterator[Record]:
    """Lock and claim the folder. Only the first process writes to it."""
    if args.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise UserError("--tensorboard needs the tensorboard package: pip install tensorboard")
    with ExitStack() as stack:
        record: Record = {}
        if RANK == 0:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(run_folder.lock(folder))
            record = run_folder.claim(folder, kind, flags, dataset.record(), args.resume, args.overwrite)
        try:
            yield gather(record)[0]
        except UserError:
            if RANK == 0 and not any(folder.glob("*.safetensors")):  # nothing to keep: let a corrected command in
                for name in "metrics.jsonl", *run_folder.MODEL_FILES, "run.json":
                    (folder / name).unlink(missing_ok=True)
            raise


def finish(folder: Path, record: Record, model: Model, tokenizer: Tokenizer, state: State, **more: Any) -> None:
    """Write the model, then the record that calls it finished, and only then remove the checkpoint."""
    if RANK != 0:
        return
    device = model.embedding.weight.device
    t5_load.save(folder, model.cpu(), tokenizer)
    gpu = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
    record |= {key: getattr(state, key) for key in ("steps", "examples_seen", "dev_loss", "best_step", "stopped_by")}
    record |= {"seconds": round(state.seconds, 1), "hardware": run_folder.hardware() + gpu, "device": device.type}
    record |= {"processes": WORLD, "threads": torch.get_num_threads(), "finished": datetime.now(UTC).isoformat()}
    write_json(folder / "run.json", record | more)
    (folder / CHECKPOINT).unlink(missing_ok=True)
    work = f"{state.examples_seen:,} examples in {duration(state.seconds)}"
    notice(f"saved {folder}: {work}, dev loss {state.dev_loss:.4g}")
