"""The files of a run's folder: which are ours, who may write them, and how one run replaces another.

Under --overwrite, the new run lives in the subfolder STAGING until its record says that it has weights. From that
moment it is the folder's run. Whoever next opens the folder finishes the move, so a kill at any point loses nothing.
"""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from nanocogs.cli import UserError, notice
from nanocogs.files import Record, read_json
from nanocogs.record import upgrade

CHECKPOINT = "checkpoint.safetensors"
NEXT_CHECKPOINT = "checkpoint-next.safetensors"  # whole, and about to take the other's place
STAGING = ".new"
SCORES = {"metric": str, "categories": dict, "overall": {"percent": int | float, "total": int}, "caveat": str}
LINK = {"category": dict, "depth": dict, "correlations": dict}
_HASH = "[0-9a-f]"


class Locked(UserError):
    """Another process is training there."""


def read(folder: Path, kind: str | None = None) -> Record:
    """A folder's run.json. `kind` is "parser" or "mlm", if it must be one of them."""
    if not holds_run(folder):
        inside = ", ".join(sorted(run.parent.name for run in folder.glob("*/run.json")))
        raise UserError(f"{folder} is not a run folder: {f'the runs in it are {inside}' if inside else 'no run.json'}")
    record = _record(folder)
    if kind not in (None, record["kind"]):
        raise UserError(f"{folder} is not a run of {'train_mlm.py' if kind == 'mlm' else 'train_seq2seq.py'}")
    return record


def holds_run(folder: Path) -> bool:
    """If a new run is moving in, wait for it; or if that was stopped half way, finish it."""
    while _is_moving_in(folder):
        try:
            with lock(folder):
                move_in(folder)
        except Locked:
            time.sleep(0.05)
    return (folder / "run.json").is_file()


def runs_under(top: Path, pattern: str = "**") -> list[Path]:
    """The run folders that fit the pattern."""
    found = {path.parent for path in top.glob(f"{pattern}/run.json")}
    found |= {path.parent for path in top.glob(f"{pattern}/{STAGING}")}
    return sorted(folder for folder in found if folder.name != STAGING and holds_run(folder))


def _record(folder: Path) -> Record:
    return upgrade(read_json(folder / "run.json"), folder / "run.json")


def has_weights(folder: Path) -> bool:
    if not (folder / "run.json").exists():
        return False
    record = _record(folder)
    return bool(record["finished"]) or any(path.suffix == ".safetensors" for path in files(folder, record))


def by_step(folder: Path, kind: str) -> dict[int, Path]:
    """The files of weights of one kind, "snapshot" or "unfinished"."""
    names = (re.fullmatch(rf"{kind}-([0-9]+)\.safetensors", path.name) for path in folder.iterdir())
    return {int(name[1]): folder / name[0] for name in names if name}


def measurements(folder: Path, kind: str) -> dict[str, Path]:
    """Our files scores-NAME.json or link-NAME.json, by NAME. Each says its name, so a user's copy is not among them."""
    found = {}
    for path in sorted(folder.glob(f"{kind}-*.json")):
        name = path.stem.removeprefix(f"{kind}-")
        with suppress(UserError):
            content = read_json(path, SCORES if kind == "scores" else LINK)
            if content.get("name") == name or ("name" not in content and is_named_as_ours(path)):
                found[name] = path
    return found


def is_named_as_ours(path: Path) -> bool:
    return bool(re.match(r"link-|scores-((dev|test|gen)(-|$)|file_)", path.stem))


def files(folder: Path, record: Record) -> list[Path]:
    """Those in the folder that a run with this record writes, its run.json last. No other is ever deleted."""
    flags = record["flags"]
    if flags["arch"] == "grammar":
        names = ["grammar.json", "rules.txt", "disagreements.tsv"]
    else:
        names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
        names += ["model.safetensors", CHECKPOINT, NEXT_CHECKPOINT, "metrics.jsonl"]
    names += ["trained-on.txt"]
    patterns = [f"decoded-{_HASH * 16}.jsonl", f"edits-{_HASH * 10}.diff", "tensorboard/events.out.tfevents.*"]
    if record["kind"] == "mlm":
        names += ["surprisal.json", "tables.txt"]
        patterns += [f"surprisal-{_HASH * 10}.json", f"tables-{_HASH * 10}.txt"]
    if flags.get("target") == "frames":
        names.append("frames.json")
    if flags.get("expose"):
        names += ["exposure.json", "exposure-pending.json", "exposure.safetensors"]
    scores = measurements(folder, "scores")
    paths = [folder / name for name in names + [f"predictions-{name}.tsv" for name in scores]]
    paths += [*scores.values(), *measurements(folder, "link").values()]
    paths += [*by_step(folder, "snapshot").values(), *by_step(folder, "unfinished").values()]
    paths += [path for pattern in patterns for path in folder.glob(pattern)]
    return [path for path in [*paths, folder / "run.json"] if path.exists()]


def discard(path: Path) -> None:
    """Empty a file before deleting it. Google Drive keeps what is deleted in its bin, where it still takes up room."""
    with suppress(FileNotFoundError):
        if not path.is_symlink() and path.stat().st_nlink == 1:  # or else it is the user's under another name
            os.truncate(path, 0)
        path.unlink()


def promote_checkpoint(folder: Path) -> None:
    """Any step can be repeated."""
    if (folder / NEXT_CHECKPOINT).exists():
        discard(folder / CHECKPOINT)
        (folder / NEXT_CHECKPOINT).rename(folder / CHECKPOINT)


def clear(folder: Path) -> None:
    """Delete the folder's run."""
    if (folder / "run.json").exists():
        for path in files(folder, _record(folder)):
            path.unlink(missing_ok=True)  # not `discard`: evaluate.py may have the weights mapped


def _is_moving_in(folder: Path) -> bool:
    try:
        staged = _record(folder / STAGING)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return bool(staged["finished"] or staged["steps"])


def move_in(folder: Path) -> None:
    """With the lock held: if a staged run has weights, put it in the old run's place. Any step can be repeated."""
    if not _is_moving_in(folder):
        return
    clear(folder)  # if it has a run.json, that is still the old run's
    staging = folder / STAGING
    for path in sorted(staging.iterdir(), key=lambda path: path.name == "run.json"):
        if path.is_file():
            path.replace(folder / path.name)
        else:  # TensorBoard's
            shutil.copytree(path, folder / path.name, dirs_exist_ok=True)
    shutil.rmtree(staging)


def sweep(folder: Path) -> None:
    """With the lock held: tidy up after a process that was killed."""
    move_in(folder)
    if (folder / STAGING / "run.json").exists():  # it never had weights
        clear(folder / STAGING)
        shutil.rmtree(folder / STAGING)
    if (folder / "run.json").exists():
        promote_checkpoint(folder)
        for path in [*folder.glob(".*.[0-9]*.part"), *folder.glob(".tmp??????")]:  # writes that never ended
            if not path.name.startswith((".scores-", ".predictions-", ".edits-")):  # scoring takes no lock
                discard(path)


@contextmanager
def lock(folder: Path) -> Iterator[None]:
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    # On a drive without locks, filelock would fall back on a marker file, which a killed run leaves behind.
    held = filelock.FileLock(folder / ".lock", timeout=0, fallback_to_soft=False)
    try:
        held.acquire()
    except filelock.Timeout as error:
        raise Locked(f"another process is training in {folder}") from error
    except OSError as error:
        notice(f"cannot lock {folder} ({error.strerror}): take care that only one process trains in it")
    try:
        yield
    finally:
        held.release()
        if is_new and {path.name for path in folder.iterdir()} <= {".lock"}:  # the run was refused
            shutil.rmtree(folder)
