"""Runs that differ only in their seed are one system. Group and name them, and say what was run."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, TypeVar

from nanocogs import published
from nanocogs.cli import counted, duration
from nanocogs.files import Record
from nanocogs.report.records import SEED
from nanocogs.tables import Table, percent

T = TypeVar("T")
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
MODELS = {BERT_TINY: "BERT-tiny", "cbr": "cue-based", "lstm": "LSTM", "transformer": "Transformer"}
# The paper states the epochs, the rate and the batch size. The rest is our reading.
_UNSTATED: Record = {"max_steps": None, "minutes": None, "warmup": 0.0, "dropout": 0.1, "like_lengths": False}
_UNSTATED |= {"position_lr": None, "weight_decay": 0.0, "clip": 1.0, "keep": "best"}
PAPERS_RECIPES = {
    "mlm": {"epochs": 3, "lr": 5e-5, "batch_size": 128, "patience": 0} | _UNSTATED,
    "parser": {"epochs": 4, "lr": 3e-4, "batch_size": 64, "patience": 3, "trim_vocab": False} | _UNSTATED,
}


class System(NamedTuple):
    name: str
    runs: list[Record]  # one for each seed


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def in_words(data_name: str) -> str:
    return "the builtin corpus (not the benchmark)" if data_name == "builtin" else data_name


def trained_on(run: Record) -> str:
    """A split that was made from a published set has a name of its own."""
    return ("made" not in run["data"] and run["data"].get("benchmark")) or Path(run["data"]["name"]).name


def is_the_papers(run: Record) -> bool:
    """Whether this is one of the paper's models on the paper's data, by whatever recipe."""
    flags = run["flags"]
    if run["kind"] == "mlm":
        is_model = flags["recipe"] == "paper" and flags.get("model") == BERT_TINY
        return is_model and trained_on(run) == run["data"].get("benchmark") == published.SURPRISAL_DATA
    is_model = model_of(run) in ("T5-small", "T5-base") and flags.get("init") == "pretrained"
    is_task = flags["target"] == "verbatim" and not flags.get("nonce") and not flags.get("expose")
    return is_model and is_task and trained_on(run) == run["data"].get("benchmark") == published.DATA


def departures(run: Record) -> list[str]:
    """The flags in which a run differs from the paper's recipe."""
    return [key for key, value in PAPERS_RECIPES[run["kind"]].items() if run["flags"].get(key, value) != value]


def model_of(run: Record) -> str:
    flags = run["flags"]
    model = f"T5-{flags['size']}" if flags.get("size") else flags.get("model") or flags["arch"]
    return MODELS.get(model) or Path(model.replace("google-t5/t5", "T5")).name


def target_of(run: Record) -> str:
    return "tagger" if run["flags"].get("head") == "tagger" else run["flags"].get("target", "")


def _name(run: Record) -> str:
    """What the record alone says."""
    flags = run["flags"]
    words = [model_of(run) if flags["arch"] == "grammar" else f"{model_of(run)} {target_of(run)}".strip()]
    if run["kind"] == "outside":
        words = [run["name"]]
    elif is_the_papers(run):
        words.append("changed recipe" if departures(run) else "the paper's recipe")
    elif run["kind"] == "mlm" and flags["arch"] != "cbr":
        words.append("from random weights" if flags["recipe"] == "paper" else flags["recipe"])
    remarks = {
        "random weights": flags.get("init") == "random" and flags["size"] != "tiny",
        f"attention {flags.get('attention')}": flags.get("attention") not in (None, "learnt"),
        f"after {Path(flags.get('expose') or '').stem}": flags.get("expose"),
        "made-up words": flags.get("nonce"),
        "with --allow-overlap": run["allow_overlap"],
        "unfinished": not run["finished"],
    }
    return ", ".join(words + [remark for remark, holds in remarks.items() if holds])


def _setting(run: Record, key: str) -> str:
    """Such as "lr 0.001" or "no warmup"."""
    value = run["flags"].get(key)
    noun = key.replace("_", " ")
    if value is None or isinstance(value, bool):
        return noun if value else f"no {noun}"
    return f"{noun} {value:,.10g}" if isinstance(value, int | float) else f"{noun} {Path(str(value)).name}"


def _apart(run: Record, rivals: list[Record]) -> list[str]:
    """Just enough settings to tell a run from the others of its name; failing those, the name of its folder."""
    words = []
    keys = ["max_steps", "minutes", "lr", *(key for rival in [run, *rivals] for key in rival["flags"] if key != "seed")]
    for key in keys:
        alike = [rival for rival in rivals if _setting(rival, key) == _setting(run, key)]
        if len(alike) < len(rivals) and run["flags"].get(key) not in (None, ""):
            words.append(_setting(run, key))
        rivals = alike
    return [*words, f"run {SEED.sub('', run['name'])}"] if rivals else words


def group(records: Iterable[Record]) -> list[System]:
    """Runs that share even their seed may differ in their code, so their folders part them."""

    def identity(run: Record) -> str:
        flags = sorted((key, value) for key, value in run["flags"].items() if value and key != "seed")
        return repr((run["kind"], _name(run), flags, sorted(run["data"]["checksums"].items())))

    groups = []
    for runs in grouped(records, identity):
        if len({run["seed"] for run in runs}) == len(runs):
            groups.append(runs)
        else:
            groups += grouped(runs, lambda run: SEED.sub("", str(run.get("folder", run["name"]))))
    systems = []
    for namesakes in grouped(groups, lambda runs: (runs[0]["kind"], _name(runs[0]), trained_on(runs[0]))):
        firsts = [runs[0] for runs in namesakes]
        names = [", ".join([_name(run), *_apart(run, [x for x in firsts if x is not run])]) for run in firsts]
        for number, (name, runs) in enumerate(zip(names, namesakes, strict=True), 1):
            unique = name if names.count(name) == 1 else f"{name} ({number})"
            systems.append(System(unique, sorted(runs, key=lambda run: run["seed"])))
    return sorted(systems, key=_order)


def _order(system: System) -> tuple:
    """Language models, parsers, and scores made elsewhere. Among each, the paper's come first."""
    run = system.runs[0]
    kind = ["mlm", "parser", "outside"].index(run["kind"])
    return kind, not is_the_papers(run), trained_on(run) != published.DATA, trained_on(run), system.name.lower()


def _recipe(run: Record) -> str:
    if run["kind"] == "outside":
        return "scored elsewhere"
    if not is_the_papers(run):
        keys = "epochs", "lr", "batch_size", "max_steps", "minutes"
        settings = ", ".join(_setting(run, key) for key in keys if run["flags"].get(key))
        return settings or ("rules read off the data" if run["flags"]["arch"] == "grammar" else "no training")
    changes = ", ".join(_setting(run, key) for key in departures(run))
    return f"unlike the paper: {changes}" if changes else "the paper's recipe"


def _steps(runs: list[Record]) -> str:
    steps = fmean(run["steps"] for run in runs)
    planned = None if runs[0]["flags"].get("max_steps") else runs[0].get("planned_steps")
    full = runs[0].get("full_steps", planned)  # a language model has only the latter
    text = f"{steps:,.0f} of {full:,} ({percent(100 * steps / full)}%)" if full else f"{steps:,.0f}"
    stopped = any(run.get("stopped_by") == "early stopping" for run in runs)
    return text + ", stopped early" * stopped if steps else ""


def _hardware(run: Record) -> str:
    if run.get("device") == "cuda":
        return f"{run.get('processes', 1)} x {run['hardware'].split(', ')[-1]}"
    threads = f", {counted(run['threads'] * run.get('processes', 1), 'thread')}" if "threads" in run else ""
    return run.get("hardware", "").split(", ")[0] + threads


def what_was_run(systems: list[System]) -> Table:
    rows = []
    for name, runs in systems:
        first = runs[0]
        if first["kind"] == "outside" and first["flags"]["model"]:
            name += f": {model_of(first)} {target_of(first)}"
        seeds = ", ".join(str(run["seed"]) for run in runs)
        seconds = fmean(run.get("seconds", 0) for run in runs)
        hardware = "; ".join(dict.fromkeys(map(_hardware, runs)))
        time = duration(seconds) if seconds else ""
        rows.append([name, in_words(trained_on(first)), seeds, _recipe(first), hardware, _steps(runs), time])
    header = ["model and target", "data", "seeds", "recipe", "hardware", "steps", "time"]
    note = "Steps and time are means over seeds. Where it is recorded, steps are set against those of the whole recipe."
    return Table("Runs", header, rows, note, left=5)
