"""A run folder: claim one for training, find one, and read its record, weights and outputs. None of it needs torch."""

import functools
import hashlib
import json
import os
import platform
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from tqdm import tqdm

from cli import RANK, WORLD, UserError, atomic, gather, notice, read_json, write_json, write_text

FORMAT = 1  # of run.json, and of the records under results/
CHECKPOINT = "checkpoint.safetensors"
MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "frames.json")
EXPOSED = "exposure.safetensors"  # the weights after a finished --expose stage
_OURS = """config.json model.safetensors tokenizer.json tokenizer_config.json frames.json grammar.json rules.txt
    disagreements.tsv checkpoint.safetensors snapshot-*.safetensors unfinished-*.safetensors exposure.json
    exposure-pending.json exposure.safetensors metrics.jsonl tensorboard/events.* scores-*.json predictions-*.tsv
    decoded-*.jsonl surprisal.json link-*.json run.json""".split()  # run.json is removed last
DECODING_VERSION = 1  # raise it with any change to what is decoded, so that stored outputs are not used again
Record = dict[str, Any]

# For each flag that is recorded now, what a run had before it was. A new flag needs a line here, and nothing else.
_RECIPE = {"position_lr": None, "weight_decay": 0.0, "clip": 1.0, "keep": "best"}
LATER_FLAGS: dict[str, Record] = {
    "parser": {"arch": "t5", "expose": None, "expose_steps": None, "attention": None, "as_published": False, **_RECIPE},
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


def _of_kind(folder: Path, kind: str) -> Record:
    record = read(folder)
    if record["kind"] != kind:
        raise UserError(f"{folder} is not a run of {'train_mlm.py' if kind == 'mlm' else 'train_seq2seq.py'}")
    return record


def finished(folder: Path, kind: str) -> Record:
    """The record of a run that is ready for use. `kind` is "parser" or "mlm"."""
    record = _of_kind(folder, kind)
    if not record["finished"]:
        raise UserError(f"{folder} is unfinished: repeat its training command with --resume")
    return record


def seeds_in(folder: Path) -> list[Path]:
    """The runs that --seeds put into this folder, unless it is a run itself."""
    return [] if (folder / "run.json").exists() else sorted(path.parent for path in folder.glob("seed[0-9]*/run.json"))


def newest_parser(root: Path = Path("runs")) -> Path:
    """The one that finished last or, if none has, the one that was started last."""
    done, begun = [], []
    for path in root.rglob("run.json"):
        with suppress(UserError):
            if when := _of_kind(path.parent, "parser")["finished"]:
                done.append((when, path.parent))
            else:
                begun.append((path.stat().st_mtime, path.parent))
    if not done and not begun:
        raise UserError(f"no finished parser under {root}/: train one with train_seq2seq.py, or name one with --run")
    _, folder = max(done or begun)
    notice(f"using {folder}, the newest {'finished' if done else 'unfinished'} parser")
    return folder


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


def _our_files(folder: Path) -> list[Path]:
    return [path for pattern in _OURS for path in folder.glob(pattern)]


def clear(folder: Path) -> None:
    """Remove the run, and leave any other file."""
    for path in _our_files(folder):
        path.unlink()


def claim(folder: Path, kind: str, flags: Record, data: Record, resume: bool, overwrite: bool) -> Record:
    """Start a record in a locked folder, or take up the one that is there."""
    if (folder / "run.json").exists():
        if not resume and not overwrite:
            raise UserError(f"{folder} already holds a run: pass --resume or --overwrite, or choose another --out")
        for pattern in [*(f".{name}.[0-9]*.part" for name in _OURS), ".tmp??????"]:  # left by a kill
            for scrap in folder.glob(pattern):
                scrap.unlink()
        if resume and (record := _resume(folder, kind, flags, data)):
            return record
    elif ours := _our_files(folder):
        raise UserError(f"{folder} holds {ours[0].name} but is not a run folder: choose another --out")
    if resume:
        notice(f"{folder} has no checkpoint yet: starting afresh")
    versions = {name: found.version for name in ("torch", "tokenizers") for found in distributions(name=name)}
    record = {"format": FORMAT, "kind": kind, "finished": False, "flags": flags, "seed": flags["seed"], "data": data}
    record["versions"] = {"python": platform.python_version()} | versions
    clear(folder)
    write_json(folder / "run.json", record)
    return record


def _resume(folder: Path, kind: str, flags: Record, data: Record) -> Record | None:
    """The folder's record, if it is of this very run and there is work to go on from."""
    record = read(folder)
    if record.pop("diverged", False):  # the rates may change, and the record says that they did
        rates = {key: flags[key] for key in ("lr", "position_lr") if flags.get(key) != record["flags"].get(key)}
        if rates:
            record.setdefault("diverged_at", []).append({key: record["flags"][key] for key in rates})
            record["flags"] |= rates
    was = _identity(record["kind"], record["flags"], record["data"])
    now = _identity(kind, flags, data)
    changed = [f"{key} was {was.get(key)}, is {now.get(key)}" for key in was | now if was.get(key) != now.get(key)]
    if changed:
        raise UserError(f"cannot resume {folder}: {changed[0] if was['kind'] != kind else '; '.join(changed)}")
    if record["finished"]:
        remove_checkpoint(folder)
        notice(f"{folder} is already finished")
    return record | {"data": data} if record["finished"] or has_progress(folder) else None


def has_progress(folder: Path) -> bool:
    return (folder / CHECKPOINT).exists() or (folder / EXPOSED).exists()


def remove_checkpoint(folder: Path) -> None:
    for path in folder / CHECKPOINT, *folder.glob("unfinished-*.safetensors"):
        path.unlink(missing_ok=True)


def _identity(kind: str, flags: Record, data: Record) -> Record:
    """What must not change in the middle of a run. The data may move, as long as its content stays."""
    sums = {f"the check sum of {split}": value for split, value in data["checksums"].items()}
    named = {f"--{key.replace('_', '-')}": value for key, value in with_later_flags(kind, flags).items()}
    return {"kind": kind, "--columns": data.get("format", {}).get("roles")} | named | sums


def summary(folder: Path) -> Record:
    """A run's record with its learning curve and all that was measured on it: no weights, no data rows."""
    record = {key: value for key, value in read(folder).items() if key not in ("vocabulary", "numbers")}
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


# ---------------------------------------------------------------- a parser's weights, and what they have decoded


class Run(NamedTuple):
    """A run of train_seq2seq.py, and which of its weights are meant."""

    folder: Path
    record: Record
    weights: str  # a file in the folder

    @staticmethod
    def at(folder: Path, step: int | None = None) -> "Run":
        """With the finished run's weights, or with the snapshot of a step."""
        if not step:
            return Run(folder, finished(folder, "parser"), "model.safetensors")
        record, snapshots = _of_kind(folder, "parser"), _by_step(folder, "snapshot")
        if step not in snapshots:
            raise UserError(f"{folder} has no snapshot of step {step}; --snapshots kept these: {sorted(snapshots)}")
        return Run(folder, record, snapshots[step].name)

    def files(self) -> list[Path]:
        """Those on which its outputs depend."""
        paths = [self.folder / name.replace("model.safetensors", self.weights) for name in MODEL_FILES]
        return [path for path in paths if path.exists()]


def _by_step(folder: Path, kind: str) -> dict[int, Path]:
    names = (re.fullmatch(rf"{kind}-([0-9]+)\.safetensors", path.name) for path in folder.iterdir())
    return {int(name[1]): folder / name[0] for name in names if name}


def step_to_score(folder: Path, asked: int | None) -> int | None:
    """For an unfinished run, its latest. Training will replace its checkpoint's weights, so they become a snapshot."""
    record = _of_kind(folder, "parser")
    if record["finished"]:
        return asked
    saved = _by_step(folder, "unfinished") | _by_step(folder, "snapshot")
    if not saved or "planned_steps" not in record:
        raise UserError(f"{folder} has no weights to score yet: wait for its next checkpoint, or go on with --resume")
    step = asked or max(saved)
    if step in saved and saved[step].name.startswith("unfinished"):
        with atomic(folder / f"snapshot-{step}.safetensors") as scratch:
            shutil.copyfile(saved[step], scratch)
    return step


class Output(NamedTuple):
    lf: str
    hit_limit: bool  # whether it was cut off before its end


def fingerprint(settings: tuple[Any, ...], files: list[Path]) -> str:
    digest = hashlib.sha256(repr((DECODING_VERSION, *settings)).encode())
    for path in files:
        with open(path, "rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16]


def decode_once(
    folder: Path,
    fingerprint: str,
    sentences: Sequence[str],
    batches: Callable[[Sequence[str]], Iterable[list[str]]],
    parse: Callable[[Sequence[str]], list[Output]],
) -> tuple[list[Output], int]:
    """The outputs, and how many were decoded anew. Each batch is stored in the folder, so a stop loses little."""
    path = folder / f"decoded-{fingerprint}.jsonl"
    done = everyones(read_stored(path) if RANK == 0 else {})
    todo = [sentence for sentence in dict.fromkeys(sentences) if sentence not in done]
    if reused := len(set(sentences)) - len(todo):
        notice(f"{reused:,} sentences were already decoded with these weights")
    groups = list(batches(todo))
    with tqdm(total=len(todo), unit=" sentences", disable=True if RANK else None, leave=False) as bar:
        for i in range(0, len(groups), WORLD):
            mine = groups[i + RANK] if i + RANK < len(groups) else []
            new = everyones(dict(zip(mine, parse(mine), strict=True)) if mine else {})
            if RANK == 0:
                with open(path, "a") as file:
                    file.write(stored_lines(new))
            done |= new
            bar.update(len(new))
    return [done[sentence] for sentence in sentences], len(todo)


def everyones(outputs: dict[str, Output]) -> dict[str, Output]:
    """Under torchrun, those of all processes."""
    return {sentence: output for part in gather(outputs) for sentence, output in part.items()}


def stored_lines(outputs: dict[str, Output]) -> str:
    return "".join(json.dumps([sentence, *output]) + "\n" for sentence, output in outputs.items())


def read_stored(path: Path) -> dict[str, Output]:
    """A line that a kill has torn is dropped, from the file too."""
    content = path.read_bytes() if path.exists() else b""
    done = {}
    for line in content.splitlines():
        with suppress(ValueError, TypeError):
            sentence, lf, hit_limit = json.loads(line)
            done[sentence] = Output(lf, hit_limit)
    if content != stored_lines(done).encode():
        write_text(path, stored_lines(done))
    return done
