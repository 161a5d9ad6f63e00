"""A run folder: start a run in one, read its record, and find its weights. None of it needs torch."""

import argparse
import hashlib
import json
import platform
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import filelock

import data
from nanocogs.cli import RANK, UserError, broadcast, duration, notice
from nanocogs.files import Format, Record, read_json, shaped, write_json, write_text

FORMAT = 1  # of run.json, and of the records under results/
CHECKPOINT = "checkpoint.safetensors"
STAGING = ".new"  # in a folder under --overwrite: the new run, until it has weights
SCORES = {"metric": str, "categories": dict, "overall": {"percent": int | float, "total": int}, "caveat": str}
LINK = {"category": dict, "depth": dict, "correlations": dict}

# ---------------------------------------------------------------- a run's record


def read(folder: Path, kind: str | None = None) -> Record:
    """A folder's run.json. `kind` is "parser" or "mlm", if it must be one of them."""
    path = folder / "run.json"
    if not path.is_file():
        inside = ", ".join(sorted(run.parent.name for run in folder.glob("*/run.json")))
        raise UserError(
            f"{folder} is not a run folder: " + (f"the runs in it are {inside}" if inside else "no run.json")
        )
    record = upgrade(read_json(path), path)
    if kind not in (None, record["kind"]):
        raise UserError(f"{folder} is not a run of {'train_mlm.py' if kind == 'mlm' else 'train_seq2seq.py'}")
    return record


def upgrade(record: Record, path: Path) -> Record:
    """Check a record, and give it whatever an earlier release did not write. Every such default is here."""
    if shaped(record, {"format": int}, path)["format"] > FORMAT:
        raise UserError(f"{path} has format {record['format']}, and this nanocogs reads up to {FORMAT}: upgrade it")
    shaped(record, {"kind": str, "flags": dict, "seed": int, "finished": str | bool}, path)
    shaped(record, {"data": {"name": str, "checksums": dict, "official": list}}, path)
    if record["finished"]:
        shaped(record, {"finished": str, "seconds": int | float, "examples_seen": int, "hardware": str}, path)
    flags: Record = {"position_lr": None, "weight_decay": 0.0, "clip": 1.0, "keep": "best"}
    older: Record = {"precision": "bf16" if record.get("device") == "cuda" else "fp32", "allow_overlap": None}
    older |= {"steps": 0, "vocabulary": None}
    if record["kind"] != "parser":
        shaped(record["flags"], {"recipe": str}, path)
        flags |= {"arch": "bert", "epochs": 0, "lr": 0, "batch_size": 0, "warmup": 0.0, "dropout": 0.1}  # as untrained
        flags |= {"like_lengths": False, "patience": 0, "max_steps": None, "minutes": None}
        return older | record | {"flags": flags | record["flags"]}

    shaped(record["flags"], {"target": str, "head": str, "nonce": bool, "init": str | None, "model": str | None}, path)
    flags |= {"arch": "t5", "size": None, "expose": None, "expose_steps": None, "attention": None}
    flags |= {"as_published": False} | record["flags"]
    older |= {"lfs": True, "punctuated": True, "stretch": 0, "longest_output": 0, "dev_rows": None}
    older["inputs"] = "letters"  # they were cut at every punctuation mark and every combining mark
    older["full_steps"] = None if flags.get("max_steps") else record.get("planned_steps")
    recogs = record["data"].get("benchmark") in ("recogs_v1", "recogs_v2") or record["data"]["name"] == "builtin"
    has_60_numbers = recogs or len(record.get("numbers", {}).get("names", ())) >= 60
    older["random_variables"] = has_60_numbers and flags["target"] == "verbatim" and flags["arch"] != "grammar"
    if recogs:
        older["numbers"] = {"names": [str(number) for number in range(60)], "after": ["(", ","]}
    return older | record | {"flags": flags}


def summary(folder: Path) -> Record:
    """A run's record with its learning curve and all that was measured on it: no weights, no data rows."""
    record = {key: value for key, value in read(folder).items() if key not in ("vocabulary", "numbers")}
    record["name"] = folder.resolve().name
    log = folder / "metrics.jsonl"
    lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []  # a kill may have torn the last
    try:
        rows = [json.loads(line) for line in lines if line.strip()]
        record["curve"] = [row for row in rows if "dev_loss" in row]
    except (ValueError, TypeError) as error:
        raise UserError(f"{log} has a line that is not a JSON object in UTF-8") from error
    record["scores"] = {name: read_json(path, SCORES) for name, path in measurements(folder, "scores").items()}
    record["link"] = {name: read_json(path, LINK) for name, path in measurements(folder, "link").items()}
    if record["kind"] == "mlm" and record["finished"]:
        record["surprisal"] = read_json(folder / "surprisal.json", {"generated": {"cells": dict}, "held_out": dict})
    return record


def measurements(folder: Path, kind: str) -> dict[str, Path]:
    """Our files scores-NAME.json or link-NAME.json, by NAME. Each says its name, so a user's copy is not among them."""
    found = {}
    for path in sorted(folder.glob(f"{kind}-*.json")):
        name = path.stem.removeprefix(f"{kind}-")
        with suppress(UserError):
            content = read_json(path, SCORES if kind == "scores" else LINK)
            could_be_ours = kind == "link" or re.match(r"(dev|test|gen)(-|$)|file_", name)  # if it says no name
            if content.get("name") == name or ("name" not in content and could_be_ours):
                found[name] = path
    return found


def dataset_of(record: Record, given: Format | None = None) -> data.Dataset:
    """A run's data, read as it was for training but for any flag that is given."""
    changes = {name: value for name, value in vars(given or Format()).items() if value}
    return data.find(record["data"]["name"], given=Format(**record["data"].get("format", {}) | changes))


def source_hash() -> str:
    """Of all our code, so that nothing that is stored outlives an edit."""
    digest = hashlib.sha256()
    for path in sorted({*Path(data.__file__).parent.glob("*.py"), *Path(__file__).parent.rglob("*.py")}):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def sentence_hashes(sentences: Iterable[str]) -> list[str]:
    """A run keeps those of its training sentences, so that evaluate.py knows them without the data."""
    return [hashlib.sha256(data.sentence_key(sentence).encode()).hexdigest()[:16] for sentence in sentences]


# ---------------------------------------------------------------- training into a folder


@dataclass
class Run:
    folder: Path  # where its files are
    record: Record  # its run.json
    weights: str = "model.safetensors"  # those that are meant
    step: int | None = None  # of those weights, unless they are the finished run's
    replaces: tuple[Path, ...] = ()  # under --overwrite, the old run's files

    @property
    def home(self) -> Path:
        """Where its files will be."""
        return self.folder.parent if self.folder.name == STAGING else self.folder

    def save(self, **facts: object) -> None:
        self.record |= facts
        if RANK == 0:
            write_json(self.folder / "run.json", self.record)

    def note_training_sentences(self, rows: list[data.Row]) -> None:
        if RANK == 0:
            hashes = sentence_hashes({row.sentence for row in rows})
            write_text(self.folder / "trained-on.txt", "\n".join(sorted(hashes)) + "\n")

    def replace_old_run(self) -> None:
        """Under --overwrite, now that this run has weights."""
        if self.folder != self.home and RANK == 0:
            for path in self.replaces:
                path.unlink(missing_ok=True)
            for path in list(self.folder.iterdir()):
                path.replace(self.home / path.name)
            self.folder.rmdir()
        self.folder = self.home

    def finish(self, **facts: object) -> None:
        """Once the model is written: write the record that calls it finished, and only then remove the checkpoint."""
        self.save(**facts, finished=datetime.now(UTC).isoformat())
        self.replace_old_run()
        if RANK == 0:
            for path in self.folder / CHECKPOINT, *by_step(self.folder, "unfinished").values():
                path.unlink(missing_ok=True)
        notice(f"saved {self.folder}: {self.record['examples_seen']:,} examples in {duration(self.record['seconds'])}")


def resumed(folder: Path, args: argparse.Namespace) -> Record:
    """The record that --resume will take up, or else an empty one."""
    if args.resume and (folder / "run.json").exists() and _has_weights(folder):
        return read(folder)
    return {}


@contextmanager
def start(folder: Path, kind: str, flags: Record, dataset: data.Dataset, args: argparse.Namespace) -> Iterator[Run]:
    """Lock the folder, and yield a new run in it, or the one that --resume takes up."""
    if flags.get("model") and Path(flags["model"]).resolve() == folder.resolve():
        raise UserError(f"{folder} holds the model that training starts from: choose another --out")
    record = {"format": FORMAT, "kind": kind, "finished": False, "flags": flags, "seed": flags["seed"]}
    record |= {"vocabulary": None, "data": dataset.record(), "allow_overlap": args.allow_overlap}
    record["source"] = source_hash()
    record["versions"] = {"python": platform.python_version()} | {
        name: version(name) for name in ("torch", "tokenizers")
    }
    with ExitStack() as stack:
        run = Run(folder, record)
        if RANK == 0:
            stack.enter_context(_lock(folder))
            run = _claim(run, args)
        run = broadcast(run)
        if not run.record["finished"]:
            run.save(started=datetime.now(UTC).isoformat())
        try:
            yield run
        finally:
            if RANK == 0 and not _has_weights(run.folder):  # there is nothing to keep
                _clear(run.folder)


def _claim(run: Run, args: argparse.Namespace) -> Run:
    folder = run.folder
    if (folder / STAGING / "run.json").exists():  # a kill left it
        shutil.rmtree(folder / STAGING)
    old = read(folder) if (folder / "run.json").exists() else {}
    if foreign := set(_files(folder, run.record)) - set(_files(folder, old) if old else ()):
        raise UserError(f"{min(foreign)} would be replaced, and is of no run of ours: choose another --out")
    for pattern in (".*.[0-9]*.part", ".tmp??????") if old else ():  # a kill in the middle of a write leaves these
        for path in folder.glob(pattern):
            path.unlink()
    if not old or not _has_weights(folder):
        _clear(folder)
        return run
    if args.resume:
        return Run(folder, _resume(folder, old, run.record))
    if not args.overwrite:
        raise UserError(f"{folder} already holds a run: pass --resume or --overwrite, or choose another --out")
    (folder / STAGING).mkdir(exist_ok=True)
    return Run(folder / STAGING, run.record, replaces=tuple(_files(folder, old)))


def _resume(folder: Path, old: Record, new: Record) -> Record:
    """The old record, if it is of this very run. Its data may have moved, as long as the content is the same."""
    if old.pop("diverged", False):  # the rates may change, and the record says that they did
        for key in "lr", "position_lr":
            if old["flags"][key] != new["flags"][key]:
                old.setdefault("diverged_at", []).append({key: old["flags"][key]})
                old["flags"][key] = new["flags"][key]
    was, now = _identity(old), _identity(upgrade(new, folder))
    changed = [f"{key} was {was.get(key)}, is {now.get(key)}" for key in was | now if was.get(key) != now.get(key)]
    if changed:
        raise UserError(f"cannot resume {folder}: {'; '.join(changed[:3])}. For a new run, choose another --out")
    if old.get("source") != new["source"]:
        notice(f"the code has changed since {folder} began; to train with this code alone, choose another --out")
    if old["finished"]:
        (folder / CHECKPOINT).unlink(missing_ok=True)
        notice(f"{folder} is already finished")
    return old | {"data": new["data"], "allow_overlap": old["allow_overlap"] or new["allow_overlap"]}


def _identity(record: Record) -> Record:
    """What must not change in the middle of a run."""
    flags = {f"--{key.replace('_', '-')}": value for key, value in record["flags"].items()}
    sums = {f"the check sum of {split}": value for split, value in record["data"]["checksums"].items()}
    return {"its kind": record["kind"], "--columns": record["data"].get("format", {}).get("roles")} | sums | flags


def _has_weights(folder: Path) -> bool:
    if not (folder / "run.json").exists():
        return False
    record = read(folder)
    return bool(record["finished"]) or any(path.suffix == ".safetensors" for path in _files(folder, record))


def _files(folder: Path, record: Record) -> list[Path]:
    """Those in the folder that a run with this record writes. No other is ever replaced or deleted."""
    flags = record["flags"]
    if flags["arch"] == "grammar":
        names = ["grammar.json", "rules.txt", "disagreements.tsv"]
    else:
        names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
        names += ["model.safetensors", CHECKPOINT, "metrics.jsonl"]
    names += ["surprisal.json", "tables.txt"] if record["kind"] == "mlm" else ["trained-on.txt"]
    if flags.get("target") == "frames":
        names.append("frames.json")
    if flags.get("expose"):
        names += ["exposure.json", "exposure-pending.json", "exposure.safetensors"]
    names += [f"predictions-{name}.tsv" for name in measurements(folder, "scores")]
    paths = [folder / name for name in names]
    paths += [*measurements(folder, "scores").values(), *measurements(folder, "link").values()]
    paths += [*by_step(folder, "snapshot").values(), *by_step(folder, "unfinished").values()]
    paths += [*folder.glob(f"decoded-{'[0-9a-f]' * 16}.jsonl"), *folder.glob("tensorboard/events.out.tfevents.*")]
    return [path for path in [*paths, folder / "run.json"] if path.exists()]


def _clear(folder: Path) -> None:
    if (folder / "run.json").exists():
        for path in _files(folder, read(folder)):
            path.unlink()
    if folder.name == STAGING:
        shutil.rmtree(folder)


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    # On a drive without locks, filelock would fall back on a marker file, which a killed run leaves behind.
    lock = filelock.FileLock(folder / ".lock", timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise UserError(f"another process is training in {folder}") from error
    except OSError as error:
        notice(f"cannot lock {folder} ({error.strerror}): take care that only one process trains in it")
    try:
        yield
    finally:
        lock.release()
        if is_new and {path.name for path in folder.iterdir()} <= {".lock"}:  # the run was refused
            shutil.rmtree(folder)


# ---------------------------------------------------------------- finding a parser's weights


def by_step(folder: Path, kind: str) -> dict[int, Path]:
    names = (re.fullmatch(rf"{kind}-([0-9]+)\.safetensors", path.name) for path in folder.iterdir())
    return {int(name[1]): folder / name[0] for name in names if name}


def open_parser(folder: Path, step: int | None = None) -> Run:
    """With the weights of that step; or else with the final ones, or an unfinished run's latest."""
    record = read(folder, "parser")
    if record["finished"] and not step:
        return Run(folder, record)
    saved = by_step(folder, "unfinished") | by_step(folder, "snapshot")
    if step and step not in saved:
        raise UserError(f"{folder} has no snapshot of step {step}; it has these: {sorted(saved)}")
    if not saved or not (record["finished"] or "planned_steps" in record):
        raise UserError(f"{folder} has no weights to score yet: wait for its next checkpoint, or go on with --resume")
    step = step or max(saved)
    return Run(folder, record, saved[step].name, step)


def parsers_in(folder: Path | None) -> list[Path]:
    """The run that is named, or those that --seeds put there; or else the newest under runs/, after its other seeds."""
    if folder:
        seeds = sorted(path.parent for path in folder.glob("seed[0-9]*/run.json"))
        return seeds if seeds and not (folder / "run.json").exists() else [folder]
    records = {}
    for path in Path("runs").rglob("run.json"):
        if path.parent.name != STAGING and read_json(path).get("kind") == "parser":
            records[path.parent] = read(path.parent)
    if not records:
        raise UserError("there is no parser under runs/: train one with train_seq2seq.py, or name one with --run")

    def when(run: Path) -> str:
        modified = datetime.fromtimestamp((run / "run.json").stat().st_mtime, UTC)
        return records[run]["finished"] or records[run].get("started") or modified.isoformat()

    def but_for_seed(run: Path) -> tuple[Path, Record]:
        return run.parent, _identity(records[run]) | {"--seed": None}

    newest = max(records, key=when)
    alike = [run for run in sorted(records, key=when) if but_for_seed(run) == but_for_seed(newest)]
    latest_of_seed = {records[run]["seed"]: run for run in alike if run == newest or _has_weights(run)}
    return sorted(latest_of_seed.values(), key=when)
