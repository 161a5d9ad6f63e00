"""A run: start one or resume it, keep its record, and open it again. None of it needs torch."""

import hashlib
import json
import math
import platform
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import data
from data import Dataset, Example, Notation, Row
from nanocogs import fresh_variables, identity, plugins, record, run_folder
from nanocogs.cli import RANK, UserError, again, broadcast, counted, duration, invocation, notice
from nanocogs.files import Format, Record, read_json, write_json, write_text
from nanocogs.record import Facts
from nanocogs.record import upgrade as upgrade
from nanocogs.run_folder import CHECKPOINT, STAGING
from nanocogs.run_folder import read as read
from nanocogs.settings import Settings


@dataclass
class Run:
    home: Path  # its folder
    settings: Settings
    facts: Facts
    notation: Notation = Notation()
    more: Record = field(default_factory=dict)  # other keys of its record, such as an addition's own

    # While it is trained.
    is_new: bool = False  # or else it is resumed
    is_staged: bool = False  # under --overwrite, until it has weights
    stage: str | None = None  # any that is being trained before the pairs

    # When it is scored.
    weights: str = "model.safetensors"  # those that are meant
    step: int | None = None  # of those weights, unless they are the finished run's

    @property
    def folder(self) -> Path:
        """Where its files are now."""
        return self.home / STAGING if self.is_staged else self.home

    @property
    def finished(self) -> bool:
        return bool(self.facts.finished)

    @property
    def data_name(self) -> str:
        return Path(self.facts.data["name"]).name

    def is_there(self) -> bool:
        """Whether its folder still holds it, and not one that has replaced it."""
        return run_folder.holds_run(self.home) and read(self.home)["id"] == self.facts.id

    def record(self) -> Record:
        return record.to_json(self.settings, self.facts, self.notation, self.more)

    def save(self) -> None:
        """Write its record. If that says that it has weights, it also replaces any old run."""
        if RANK == 0:
            write_json(self.folder / "run.json", self.record())
        if self.is_staged and (self.facts.steps or self.finished):
            self.is_staged = False
            if RANK == 0:
                run_folder.move_in(self.home)

    def finish(self) -> None:
        """Once the model is written: write the record that calls it finished, and only then remove the checkpoint."""
        self.facts.finished = datetime.now(UTC).isoformat()
        self.save()
        _remove_checkpoint(self.home)
        seen = self.facts.examples_seen
        notice(f"saved {self.home}" + (f": {seen:,} examples in {duration(self.facts.seconds)}" if seen else ""))

    def take_rows(self, dataset: Dataset, with_dev: bool = True) -> tuple[list[Row], list[Row]]:
        """The rows of train and of dev, once it is sure that they hold no sentence of test or gen."""
        bare = self.settings.kind == "mlm"  # it needs only sentences
        rows, dev_rows = dataset.train_and_dev(bare) if with_dev else (dataset.rows("train"), [])
        if not self.finished:
            if not self.facts.allow_overlap:
                data.refuse_overlap(dataset, {"train": rows, "dev": dev_rows}, bare)
            hashes = set(sentence_hashes({row.sentence for row in rows}))
            if not self.is_new and not hashes <= (trained_on(self) or hashes):
                advice = "Name the columns that it was trained on in --columns, or begin anew with --overwrite"
                raise UserError(f"cannot resume {self.home}: its data now gives other sentences. {advice}")
            self.note_trained_on(hashes | self._inherited(dataset))
        rows = plugins.rewritten(rows, self.settings, must_change=True)
        notation = data.notation_of(rows)
        self.notation = notation if self.is_new else replace(notation, inputs=self.notation.inputs)
        return rows, plugins.rewritten(dev_rows, self.settings)

    def _inherited(self, dataset: Dataset) -> set[str]:
        """If --model is another run: the sentences that its weights were trained on."""
        parent = _parent(self)
        seen = trained_on(parent) if parent else set()
        if parent and not self.facts.allow_overlap:
            if seen is None:
                raise UserError(f"{parent.home}'s training rows are gone; --allow-overlap trains on from it unchecked")
            for split in filter(dataset.has, ("test", "gen")):
                if leaked := seen & set(sentence_hashes(row.sentence for row in dataset.rows(split, bare=True))):
                    some = counted(len(leaked), f"{split} sentence")
                    raise UserError(f"{parent.home} was trained on {some}; --allow-overlap trains all the same")
        return seen or set()

    def note_trained_on(self, hashes: set[str]) -> None:
        """So that evaluate.py knows these sentences, even without the data."""
        path = self.folder / "trained-on.txt"
        if RANK == 0:
            noted = path.read_text().split() if path.exists() else []
            write_text(path, "\n".join(sorted(hashes.union(noted))) + "\n")

    def note_outputs(self, target: data.Target, rows: list[Row], examples: list[Example]) -> None:
        """Note all that decoding needs to know of the training rows."""
        notation = replace(target.notation, longest_output=max(len(example.target) for example in examples))
        if notation.lfs:
            numbers, are_random = fresh_variables.describe(rows, target.encode)
            self.notation = replace(notation, numbers=numbers, random_variables=are_random)
        else:
            stretch = max(math.ceil(len(example.target) / len(example.source)) for example in examples)
            self.notation = replace(notation, stretch=stretch)

    def dataset(self, given: Format | None = None) -> Dataset:
        """Its data, read as it was for training but for any flag that is given."""
        name = self.facts.data["name"]
        return data.standard(name) if name in data.STANDARD_SETS else data.find(name, given=self.format(given))

    def format(self, given: Format | None) -> Format:
        changes = {name: value for name, value in vars(given or Format()).items() if value}
        return Format(**self.facts.data.get("format", {}) | changes)

    def how_to_resume(self) -> str:
        script = "train_mlm.py" if self.settings.kind == "mlm" else "train_seq2seq.py"
        return invocation(script, "--out", self.home, "--resume")


def open_run(folder: Path, kind: str | None = None) -> Run:
    return Run(folder, *record.from_json(read(folder, kind)))


def open_finished(folder: Path, kind: str) -> Run:
    run = open_run(folder, kind)
    if not run.finished:
        raise UserError(f"{folder} is unfinished. To go on with it: {run.how_to_resume()}")
    return run


def sentence_hashes(sentences: Iterable[str]) -> list[str]:
    return [hashlib.sha256(data.sentence_key(sentence).encode()).hexdigest()[:16] for sentence in sentences]


def trained_on(run: Run, children: tuple[str, ...] = ()) -> set[str] | None:
    """The hashes of its training sentences, or None if they cannot be had."""
    path = run.home / "trained-on.txt"
    try:  # an earlier release kept no such file
        rows = [] if path.exists() else run.dataset().rows("train", bare=True)
        seen = sentence_hashes({row.sentence for row in rows}) or path.read_text().split()
    except (UserError, OSError):
        return None
    parent = None if run.facts.code or run.facts.id in children else _parent(run)  # nor did it note its parent's
    inherited = trained_on(parent, (*children, run.facts.id)) if parent else set()
    return None if inherited is None else inherited.union(seen)


def _parent(run: Run) -> Run | None:
    """The run whose weights this one starts from."""
    folder = Path(run.settings.model)
    return open_run(folder) if run.settings.is_pretrained and run_folder.holds_run(folder) else None


def keep_edits(folder: Path) -> str | None:
    """In a clone, keep the diff of the source's uncommitted edits in this folder. Returns the clone's commit."""
    commit, edits = identity.commit_and_edits()
    if edits and RANK == 0:
        write_text(folder / f"edits-{identity.CODE}.diff", f"Against commit {commit}\n\n{edits}")
    return commit


# ---------------------------------------------------------------- starting and resuming


def find_data(all_settings: list[Settings], default: str) -> Dataset:
    """The one data set of a command's runs. The builtin corpus never stands in for that of a run that is there."""
    job = all_settings[0].job
    folders = [settings.folder(default) for settings in all_settings] if job.resume or job.overwrite else []
    there = [open_run(folder) for folder in folders if run_folder.holds_run(folder) and run_folder.has_weights(folder)]
    if job.data:
        given = there[0].format(job.format) if there and job.resume and job.out else job.format
        return data.find(job.data, given=given)
    if there and job.resume:
        return there[0].dataset(job.format)
    if any(run.data_name != "builtin" for run in there):
        return data.standard(default)
    return data.find(None, default)


@contextmanager
def start(settings: Settings, dataset: Dataset) -> Iterator[Run]:
    """Lock the folder, and yield a new run in it, or the run that --resume takes up."""
    folder = settings.folder(dataset.name)
    if settings.model and Path(settings.model).resolve() == folder.resolve():
        raise UserError(f"{folder} holds the model that training starts from: choose another --out")
    facts = Facts(uuid.uuid4().hex[:16], dataset.record(), allow_overlap=settings.job.allow_overlap)
    facts.changes = settings.changes()
    facts.code = facts.source = identity.CODE
    facts.versions = {"python": platform.python_version(), **{name: version(name) for name in ("torch", "tokenizers")}}
    run = Run(folder, settings, facts, is_new=True)
    with ExitStack() as stack:
        if RANK == 0:
            stack.enter_context(run_folder.lock(folder))
            run = _claim(run, dataset)
        run = broadcast(run)
        try:
            if not run.finished:
                run.facts.started = datetime.now(UTC).isoformat()
                if run.is_new:  # a resumed one is not touched until it is sure to go on
                    run.save()
                commit = keep_edits(run.folder)
                run.facts.commit = run.facts.commit or commit
            yield run
        finally:
            if RANK == 0:
                run_folder.sweep(folder)
                if not run_folder.has_weights(folder):  # there is nothing to keep
                    run_folder.clear(folder)


def _claim(new: Run, dataset: Dataset) -> Run:
    folder = new.home
    job = new.settings.job
    run_folder.sweep(folder)
    ours = run_folder.files(folder, read(folder)) if run_folder.holds_run(folder) else []
    is_there = run_folder.has_weights(folder)
    if is_there and job.resume:
        return _resume(open_run(folder), new, dataset)
    if foreign := set(run_folder.files(folder, new.record())) - set(ours):
        raise UserError(f"{min(foreign)} would be replaced, and is of no run of ours: choose another --out")
    if is_there and not job.overwrite:
        raise UserError(_refusal(open_run(folder), new, dataset))
    new.settings = plugins.with_data(new.settings, dataset)
    if is_there:
        new.is_staged = True
        new.folder.mkdir(exist_ok=True)
    else:
        run_folder.clear(folder)
    return new


def _refusal(old: Run, new: Run, dataset: Dataset) -> str:
    """It offers --resume only where that would work."""
    state = "a finished run" if old.finished else f"a run that stopped at step {old.facts.steps:,}"
    ways = [f"To replace it: {again('--overwrite')}", "To keep both, choose another --out or --name"]
    if not _conflicts(old, new, dataset):
        ways.insert(0, f"To {'keep it as it is' if old.finished else 'go on with it'}: {again('--resume')}")
    return f"{old.home} already holds {state}{_own_settings(old, new)}. {' | '.join(ways)}"


def _resume(old: Run, new: Run, dataset: Dataset) -> Run:
    """The stored run, if all that the user gave agrees with it. Its data may have moved, as long as it is the same."""
    if old.more.pop("diverged", False):  # the rates may change, and the record says that they did
        asked = new.settings.resuming(old.settings).recipe
        for name in "lr", "position_lr":
            if getattr(old.settings.recipe, name) != getattr(asked, name):
                old.more.setdefault("diverged_at", []).append({name: getattr(old.settings.recipe, name)})
        recipe = replace(old.settings.recipe, lr=asked.lr, position_lr=asked.position_lr)
        old.settings = replace(old.settings, recipe=recipe)
    if conflicts := _conflicts(old, new, dataset):
        advice = "For a new run, choose another --out or --name"
        raise UserError(f"cannot resume {old.home}: {'; '.join(conflicts[:3])}. {advice}")

    notice(f"{old.home} {'is already finished' if old.finished else 'goes on'}{_own_settings(old, new)}")
    codes = (old.facts.code or old.facts.source or "unknown").split("+")
    if codes[-1] != identity.CODE:
        codes.append(identity.CODE)
        if old.settings.kind == "parser" or not old.finished:  # train_mlm.py says so under its tables
            notice(f"the code has changed since {old.home} was trained; to train anew with it, choose another --name")
    if old.finished:
        _remove_checkpoint(old.home)
    else:
        old.facts.code = "+".join(codes)
    old.facts.data = new.facts.data
    old.facts.allow_overlap = old.facts.allow_overlap or new.facts.allow_overlap
    old.settings = replace(old.settings, job=new.settings.job)
    return old


def _conflicts(old: Run, new: Run, dataset: Dataset) -> list[str]:
    """Where the command says something else than the stored run."""
    if old.settings.kind != new.settings.kind:
        return [f"its kind was {old.settings.kind}, is {new.settings.kind}"]
    asked = plugins.with_data(new.settings.resuming(old.settings), dataset)
    was = _identity(old.settings, old.facts.data)
    now = _identity(asked, new.facts.data)
    if not old.facts.code and not was["--columns"]:  # an earlier release read its file unaided. See take_rows
        was["--columns"] = now["--columns"]
    return [f"{key} was {was.get(key)}, is {now.get(key)}" for key in was | now if was.get(key) != now.get(key)]


def _identity(settings: Settings, its_data: Record) -> Record:
    """What must not change in the middle of a run."""
    flags = {f"--{key.replace('_', '-')}": value for key, value in record.flags_of(settings).items()}
    sums = {f"the check sum of {split}": value for split, value in its_data["checksums"].items()}
    return {"--columns": its_data.get("format", {}).get("roles")} | sums | flags


def _own_settings(old: Run, new: Run) -> str:
    """Those of the stored run that the command alone would not have given."""
    was = _identity(old.settings, old.facts.data)
    now = _identity(new.settings, old.facts.data)
    differing = {key: value for key, value in was.items() if value and value != now.get(key) and "checksum" not in key}
    own = [key if value is True else f"{key} {value}" for key, value in differing.items()]
    if old.data_name == "builtin" and not new.settings.job.data:
        own.append(f"--data {old.data_name}")
    return f", with {' '.join(own)}" if own else ""


def _remove_checkpoint(folder: Path) -> None:
    if RANK == 0:
        for path in folder / CHECKPOINT, *run_folder.by_step(folder, "unfinished").values():
            run_folder.discard(path)


# ---------------------------------------------------------------- opening runs


def open_parser(folder: Path, step: int | None = None) -> Run:
    """With the weights of that step; or else with the final ones, or an unfinished run's latest."""
    run = open_run(folder, "parser")
    if run.finished and not step:
        return run
    saved = run_folder.by_step(folder, "unfinished") | run_folder.by_step(folder, "snapshot")
    if step and step not in saved:
        raise UserError(f"{folder} has no snapshot of step {step}; it has these: {sorted(saved)}")
    if not saved or not (run.finished or run.facts.planned_steps):
        advice = f"Wait for its next checkpoint; or if it has stopped: {run.how_to_resume()}"
        raise UserError(f"{folder} has no weights to score yet. {advice}")
    step = step or max(saved)
    return replace(run, weights=saved[step].name, step=step)


def parsers_in(folder: Path | None) -> list[Path]:
    """The run that is named, or those that --seeds put there; or else the newest under runs/, after its other seeds."""
    if folder:
        return [folder] if run_folder.holds_run(folder) else run_folder.runs_under(folder, "seed[0-9]*") or [folder]
    folders = run_folder.runs_under(Path("runs"))
    parsers = [open_run(path) for path in folders if read_json(path / "run.json").get("kind") == "parser"]
    if not parsers:
        raise UserError("there is no parser under runs/: train one with train_seq2seq.py, or name one with --run")

    def when(run: Run) -> str:
        modified = datetime.fromtimestamp((run.home / "run.json").stat().st_mtime, UTC)
        return str(run.facts.finished or run.facts.started or modified.isoformat())

    def but_for_seed(run: Run) -> object:
        variant = run.settings.name or run.facts.code
        return run.home.parent, variant, _identity(run.settings, run.facts.data) | {"--seed": None}

    newest = max(parsers, key=when)
    alike = [run for run in sorted(parsers, key=when) if but_for_seed(run) == but_for_seed(newest)]
    latest = {run.settings.recipe.seed: run for run in alike if run is newest or run_folder.has_weights(run.home)}
    return [run.home for run in sorted(latest.values(), key=when)]


def is_score_of(result: Record, run_id: str) -> bool:
    """A score may land in a folder just as another run replaces its own."""
    return result.get("run", {}).get("id") in (None, run_id)


def summary(folder: Path) -> Record:
    """A run's record with its learning curve and all that was measured on it: no weights, no data rows."""
    found = {key: value for key, value in read(folder).items() if key not in ("vocabulary", "numbers")}
    found["name"] = folder.resolve().name
    log = folder / "metrics.jsonl"
    lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []  # a kill may have torn the last
    try:
        rows = [json.loads(line) for line in lines if line.strip()]
        found["curve"] = [row for row in rows if "dev_loss" in row]
    except (ValueError, TypeError) as error:
        raise UserError(f"{log} has a line that is not a JSON object in UTF-8") from error

    for path in filter(run_folder.is_named_as_ours, folder.glob("scores-*.json")):
        try:
            read_json(path, run_folder.SCORES)
        except UserError as error:
            raise UserError(f"{error}. Delete it, and score the run again") from error
    found["scores"] = {}
    for name, path in run_folder.measurements(folder, "scores").items():
        result = read_json(path)
        if is_score_of(result, found["id"]):
            found["scores"][name] = result
    found["link"] = {name: read_json(path) for name, path in run_folder.measurements(folder, "link").items()}
    if found["kind"] == "mlm" and found["finished"]:
        found["surprisal"] = read_json(folder / "surprisal.json", {"generated": {"cells": dict}, "held_out": dict})
    return found
