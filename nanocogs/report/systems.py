"""Runs that differ only in their seed are one system. Group and name them, and say what was run.

Their code must agree too, unless they have one --name. Records of earlier releases do not say their code.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, TypeVar

from nanocogs.cli import duration
from nanocogs.files import Record
from nanocogs.report.formats import which_seeds
from nanocogs.tables import Table

T = TypeVar("T")
SEED = re.compile(r"[-_. ]?seed[-_]?(\d{1,9})")  # in the name of a file or folder
MODELS = {"google/bert_uncased_L-2_H-128_A-2": "BERT-tiny", "cbr": "cue-based", "lstm": "LSTM"}
SHOWN = ["epochs", "lr", "batch_size", "max_steps", "minutes", "trim_vocab", "nonce", "attention", "alpha"]


class System(NamedTuple):
    name: str
    seeds: str  # such as "0, 1, 2"
    runs: list[Record]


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


def model_of(run: Record) -> str:
    flags = run["flags"]
    model = f"T5-{flags['size']}" if flags.get("size") else flags.get("model") or flags["arch"]
    return MODELS.get(model) or Path(model.replace("google-t5/t5", "T5")).name


def _description(run: Record) -> str:
    flags = run["flags"]
    model = model_of(run)
    if run["kind"] == "parser" and flags["arch"] != "grammar":
        model += " tagger" if flags["head"] == "tagger" else f" {flags['target']}"
    elif run["kind"] == "mlm" and flags["arch"] != "cbr":
        model += " as stated" if flags["recipe"] == "paper" and not run["changes"] else f" {flags['recipe']}"
    remarks = {
        "random weights": flags.get("init") == "random",
        "after --expose": flags.get("expose"),
        "with --allow-overlap": run["allow_overlap"],
        "shortened": flags.get("max_steps") or flags.get("minutes"),
        "changed by flags": run["kind"] == "mlm" and set(run["changes"]) - {"max_steps", "minutes"},
        "unfinished": not run["finished"],
    }
    named = [flags["name"]] if flags["name"] else []
    return ", ".join([model, *named, *(remark for remark, holds in remarks.items() if holds)])


def _all_but_seed(run: Record) -> str:
    flags = sorted((key, value) for key, value in run["flags"].items() if value and key != "seed")
    code = None if run["flags"]["name"] else (run["code"], run.get("surprisal", {}).get("code"))  # she vouches for it
    return repr((_description(run), flags, code, sorted(run["data"]["checksums"].items())))


def group(records: Iterable[Record]) -> list[System]:
    """Each is named by its model and the folder of its first seed."""
    groups = []
    for runs in grouped(sorted(records, key=lambda run: run["seed"]), _all_but_seed):
        if len({run["seed"] for run in runs}) == len(runs):
            groups.append(runs)
        else:  # runs that share even their seed may differ in their code, so their folders part them
            groups += grouped(runs, lambda run: SEED.sub("", str(run.get("folder", run["name"]))))
    systems = []
    for namesakes in grouped(groups, lambda runs: SEED.sub("", runs[0]["name"])):
        for number, runs in enumerate(namesakes, 1):
            folder = SEED.sub("", runs[0]["name"])
            if len(namesakes) > 1:
                codes = [others[0]["code"] for others in namesakes]
                folder += (
                    f", code {runs[0]['code']}" if all(codes) and len(set(codes)) == len(codes) else f", no. {number}"
                )
            seeds = ", ".join(str(run["seed"]) for run in runs)
            systems.append(System(f"{_description(runs[0])} ({folder})", seeds, runs))
    return sorted(systems, key=lambda system: (system.runs[0]["kind"], system.name.lower()))


def what_was_run(systems: list[System]) -> Table:
    rows = []
    for name, seeds, runs in systems:
        first = runs[0]
        settings = ", ".join(f"{key}={first['flags'][key]}" for key in SHOWN if first["flags"].get(key))
        hardware = "; ".join(dict.fromkeys(run.get("hardware") or "" for run in runs))
        code = ", ".join(dict.fromkeys(filter(None, (run["code"] for run in runs))))
        steps = f"{fmean(run['steps'] for run in runs):,.0f}"
        if first.get("full_steps"):
            steps += f" of {first['full_steps']:,}"
        kept = [run.get("best_step") or run["steps"] for run in runs]
        if first["finished"] and kept != [run["steps"] for run in runs]:
            steps += f" (best on dev: {fmean(kept):,.0f})"
        time = duration(fmean(run.get("seconds", 0) for run in runs))
        rows.append([name, in_words(trained_on(first)), which_seeds(seeds), settings, code, hardware, steps, time])
    header = ["system (folder)", "data", "seeds", "main settings", "code", "hardware", "steps", "time"]
    note = "Steps and time are means over seeds. Where it is recorded, steps are set against those of the whole recipe."
    return Table("Runs", header, rows, note, left=6)
