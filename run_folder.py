"""A run folder: claim one for training, find one, and read its record. Nothing here needs torch."""

import functools
import json
import os
import platform
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import filelock

from cli import UserError, notice, read_json, write_json

FORMAT = 1  # of run.json, and of the records under results/
CHECKPOINT = "checkpoint.safetensors"
MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "frames.json")
_OURS = [*MODEL_FILES, CHECKPOINT, "metrics.jsonl", "scores-*.json", "predictions-*.tsv", "decoded-*.jsonl"]
_OURS += [
    "tokenizer_config.json",
    "grammar.json",
    "rules.txt",
    "disagreements.tsv",
    "exposure.json",
    "exposure.safetensors",
    "snapshot-*.safetensors",
]
_OURS += ["surprisal.json", "link-*.json", "tensorboard/events.*", "run.json"]  # run.json goes last
Record = dict[str, Any]

# For each flag that is recorded now, what a run had before it was. A new flag needs a line here, and nothing else.
_RECIPE = {"position_lr": None, "weight_decay": 0.0, "clip": 1.0}
LATER_FLAGS: dict[str, Record] = {
    "parser": {"arch": "t5", "expose": None, "expose_steps": None, **_RECIPE},
    "mlm": {"arch": "bert", **_RECIPE},
}

# What every record holds, and what a finished one adds.
_SHAPE = {"format": int, "flags": dict, "seed": int, "data": {"name": str, "checksums": dict, "official": list}}
_FINISHED = {"finished": str, "seconds": int | float, "examples_seen": int, "hardware": str}
SCORES = {"metric": str, "categories": dict, "overall": {"percent": int | float, "total": int}, "caveat": str}


@functools.cache
def cpu_info() -> str:
    return Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""


def hardware() -> str:
    name = re.search(r"model name\s*: (.*)", cpu_info())
    return f"{name[1] if name else platform.machine()}, {os.cpu_count()} cores"


def shaped(value: Any, shape: Record, path: Path) -> Record:
    """`shape` gives the type, or the shape, of each field."""
    for key, kind in shape.items():
        if not isinstance(value, dict) or not isinstance(value.get(key, ...), dict if isinstance(kind, dict) else kind):
            raise UserError(f"{path} is not as nanocogs needs it: its {key!r} is missing or of the wrong kind")
        if isinstance(kind, dict):
            shaped(value[key], kind, path)
    return value


def check(record: Record, path: Path) -> Record:
    if shaped(record, {"format": int}, path)["format"] > FORMAT:
        raise UserError(f"{path} has format {record['format']}, and this nanocogs reads up to {FORMAT}: upgrade it")
    shaped(record, _SHAPE | {"kind": str} | (_FINISHED if record.get("finished", True) else {}), path)
    parser = {"target": str, "head": str, "nonce": bool, "init": str | None, "size": str | None, "model": str | None}
    shaped(record["flags"], parser if record["kind"] == "parser" else {"recipe": str}, path)
    return record | {"flags": with_later_flags(record["kind"], record["flags"])}


def with_later_flags(kind: str, flags: Record) -> Record:
    return flags | {key: value for key, value in LATER_FLAGS.get(kind, {}).items() if key not in flags}


def read(folder: Path) -> Record:
    if not (folder / "run.json").is_file():
        inside = ", ".join(sorted(path.parent.name for path in folder.glob("*/run.json")))
        raise UserError(f"{folder} is not a run folder: it has no run.json{inside and '; the runs in it are '}{inside}")
    return check(read_json(folder / "run.json"), folder / "run.json")


def finished(folder: Path, kind: str) -> Record:
    """The record of a run that is ready for use. `kind` is "parser" or "mlm"."""
    record = read(folder)
    if record["kind"] != kind:
        raise UserError(f"{folder} is not a run of {'train_mlm.py' if kind == 'mlm' else 'train_seq2seq.py'}")
    if not record["finished"]:
        raise UserError(f"{folder} is unfinished: repeat its training command with --resume")
    return record


def newest_parser(root: Path = Path("runs")) -> Path:
    found = []
    for path in root.rglob("run.json"):
        try:
            found.append((finished(path.parent, "parser")["finished"], path.parent))
        except UserError:
            continue
    if not found:
        raise UserError(f"no finished parser under {root}/: train one with train_seq2seq.py, or name one with --run")
    notice(f"using {max(found)[1]}, the newest finished parser")
    return max(found)[1]


@contextmanager
def lock(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout as error:
            raise UserError(f"another process is training in {folder}") from error
        except OSError as error:
            notice(f"cannot lock {folder} ({error.strerror}): take care that only one process trains in it")
        yield


def claim(folder: Path, kind: str, flags: Record, data: Record, resume: bool, overwrite: bool) -> Record:
    """Start a record in a locked folder, or take up the one that is there."""
    exists = (folder / "run.json").exists()
    ours = [path for pattern in _OURS for path in folder.glob(pattern)]
    if ours and not exists:
        raise UserError(f"{folder} holds {ours[0].name} but is not a run folder: choose another --out")
    if exists and not (resume or overwrite):
        raise UserError(f"{folder} already holds a run: pass --resume or --overwrite, or choose another --out")
    for pattern in [*(f".{name}.[0-9]*.part" for name in _OURS), ".tmp??????"] if exists else []:  # left by a kill
        for scrap in folder.glob(pattern):
            scrap.unlink()
    if exists and resume:
        record = read(folder)
        was, now = _identity(record["kind"], record["flags"], record["data"]), _identity(kind, flags, data)
        if changed := [
            f"{key} was {was.get(key)}, is {now.get(key)}" for key in was | now if was.get(key) != now.get(key)
        ]:
            raise UserError(f"cannot resume {folder}: {changed[0] if was['kind'] != kind else '; '.join(changed)}")
        if record["finished"]:
            (folder / CHECKPOINT).unlink(missing_ok=True)
            notice(f"{folder} is already finished")
        if record["finished"] or (folder / CHECKPOINT).exists():
            return record | {"data": data}
    if resume:
        notice(f"{folder} has no checkpoint yet: starting afresh")
    versions = {name: found.version for name in ("torch", "tokenizers") for found in distributions(name=name)}
    record = {"format": FORMAT, "kind": kind, "finished": False, "flags": flags, "seed": flags["seed"], "data": data}
    record["versions"] = {"python": platform.python_version()} | versions
    for path in ours:
        path.unlink()
    write_json(folder / "run.json", record)
    return record


def _identity(kind: str, flags: Record, data: Record) -> Record:
    """What must not change in the middle of a run. The data may move, as long as its content stays."""
    sums = {f"the check sum of {split}": value for split, value in data["checksums"].items()}
    named = {f"--{key.replace('_', '-')}": value for key, value in with_later_flags(kind, flags).items()}
    return {"kind": kind} | named | sums


def summary(folder: Path) -> Record:
    """A run's record with its learning curve and all that was measured on it: no weights, no data rows."""
    record = {key: value for key, value in read(folder).items() if key != "vocabulary"}
    record["name"] = folder.resolve().name
    log = folder / "metrics.jsonl"
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    try:
        record["curve"] = [row for row in map(json.loads, filter(str.strip, lines)) if "dev_loss" in row]
    except (ValueError, TypeError) as error:
        raise UserError(f"{log} has a line that is not a JSON object") from error
    for key, shape in ("scores", SCORES), ("link", {"category": dict, "depth": dict, "correlations": dict}):
        paths = sorted(folder.glob(f"{key}-*.json"))
        record[key] = {path.stem.split("-", 1)[1]: shaped(read_json(path), shape, path) for path in paths}
    if record["kind"] == "mlm" and record["finished"]:
        path = folder / "surprisal.json"
        record["surprisal"] = shaped(read_json(path), {"generated": {"cells": dict}, "held_out": dict}, path)
    return record
