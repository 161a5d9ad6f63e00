"""A run folder: claim one for training, find one, and read its record. Nothing here needs torch."""

import json
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cli import UserError, notice, read_json, write_json

FORMAT = 1  # of run.json, and of the records under results/
CHECKPOINT = "checkpoint.safetensors"
MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "frames.json")
_OURS = [*MODEL_FILES, CHECKPOINT, "metrics.jsonl", "scores-*.json", "predictions-*.tsv", "decoded-*.jsonl"]
_OURS += ["surprisal.json", "link-*.json", "tensorboard/events.*", "run.json"]  # run.json goes last
Record = dict[str, Any]


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.machine()}, {os.cpu_count()} cores"


def check(record: Record, path: Path) -> Record:
    if not isinstance(record.get("format"), int) or not record.keys() >= {"kind", "finished", "flags", "data"}:
        raise UserError(f"{path} is not a nanocogs record")
    if record["format"] > FORMAT:
        raise UserError(f"{path} has format {record['format']}, and this nanocogs reads up to {FORMAT}: upgrade it")
    return record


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
    """Held by the operating system, so it ends with the process however that ends."""
    with open(folder / ".lock", "a") as file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            raise UserError(f"another process is training in {folder}") from error
        yield


def claim(folder: Path, kind: str, flags: Record, data: Record, resume: bool, overwrite: bool) -> Record:
    """Start a record in a locked folder, or take up the one that is there."""
    exists = (folder / "run.json").exists()
    ours = [path for pattern in _OURS for path in folder.glob(pattern)]
    if ours and not exists:
        raise UserError(f"{folder} holds {ours[0].name} but is not a run folder: choose another --out")
    if exists and not (resume or overwrite):
        raise UserError(f"{folder} already holds a run: pass --resume or --overwrite, or choose another --out")
    for scrap in [*folder.glob(".*.part"), *(folder.glob(".tmp??????") if exists else ())]:  # left by a kill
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
            return record
    if resume and not (folder / CHECKPOINT).exists():
        notice(f"{folder} has no checkpoint yet: starting afresh")
    versions = {"python": platform.python_version()} | {name: version(name) for name in ("torch", "tokenizers")}
    record = {"format": FORMAT, "kind": kind, "finished": False, "flags": flags, "seed": flags["seed"], "data": data}
    if not (exists and resume):
        for path in ours:
            path.unlink()
    write_json(folder / "run.json", record | {"versions": versions})
    return record | {"versions": versions}


def _identity(kind: str, flags: Record, data: Record) -> Record:
    """What must not change in the middle of a run. The data may move, as long as its content stays."""
    sums = {f"the check sum of {split}": value for split, value in data["checksums"].items()}
    return {"kind": kind} | {f"--{key.replace('_', '-')}": value for key, value in flags.items()} | sums


def summary(folder: Path) -> Record:
    """A run's record with its learning curve and all that was measured on it: no weights, no data rows."""
    record = {key: value for key, value in read(folder).items() if key != "vocabulary"}
    record["name"] = folder.resolve().name
    log = folder / "metrics.jsonl"
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    record["curve"] = [row for row in map(json.loads, lines) if "dev_loss" in row]
    for key in "scores", "link":
        record[key] = {path.stem.split("-", 1)[1]: read_json(path) for path in sorted(folder.glob(f"{key}-*.json"))}
    if (folder / "surprisal.json").exists():
        record["surprisal"] = read_json(folder / "surprisal.json")
    return record
