"""Runs that differ only in their seed are one system. This file groups and names them, for all tables and figures."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import benchmarks
import measures
import paper
import stats
from cli import duration, moved
from measures import PLACES, cells, interval  # noqa: F401 (released here)
from run_folder import Record
from systems import OUTSIDE, Spec
from tables import Table, percent, spread

__getattr__ = moved("summary", "accuracy")
Groups = dict[str, list[Record]]
RECIPES = {"pretrained": "pretrained", "shifted": "random positions"}  # what the name of such a BERT says
ARCHS = {
    "bert": "a masked language model; unless called pretrained, it starts from random weights",
    "cbr": "Timkey and Linzen's cue-based retrieval model, from random weights: it has no positions",
    "gpt2": "a pretrained model, with no training here",
}
_LIMITS = {"max_steps": "up to {} steps", "minutes": "up to {} minutes", "epochs": "{} epochs"}
_PHRASES = _LIMITS | {"expose_steps": "{} steps of exposure", "per_cell": "{} probes a kind", "keep": "{} weights"}
_NOUNS = {"lr": "learning rate", "position_lr": "learning rate for positions", "clip": "gradient clipping"}
_NOUNS |= {"warmup": "warm-up", "like_lengths": "batching by length", "trim_vocab": "trimmed vocabulary"}
_NOUNS |= {"as_published": "Wu et al.'s details"}


def data_name(record: Record) -> str:
    return record["data"]["benchmark"] or Path(record["data"]["name"]).name


def in_words(flag: str, value: Any) -> str:
    """Such as "learning rate 0.001" or "no warm-up"."""
    noun = _NOUNS.get(flag, flag.replace("_", " "))
    if not value or value is True:
        return noun if value else f"no {noun}"
    text = f"{value:,.10g}" if isinstance(value, int | float) else str(value)
    return _PHRASES[flag].format(text) if flag in _PHRASES else f"{noun} {text}"


def budget(record: Record) -> str:
    """The tightest kind of limit that its training had."""
    return next((in_words(flag, record["flags"][flag]) for flag in _LIMITS if record["flags"].get(flag)), "")


def recipe_of(record: Record) -> str:
    if record["flags"]["arch"] == "t5" and is_the_papers(record):
        changes = ", ".join(in_words(*change) for change in paper.departures(record).items())
        return f"changes to the paper's recipe: {changes}" if changes else "the paper's recipe"
    words = [budget(record), *(in_words(flag, record["flags"].get(flag)) for flag in ("lr", "batch_size"))]
    return "from the recipe for small data sets: " * (record.get("recipe") == "small") + ", ".join(words)


def step_of(result: Record) -> int | None:
    """The step whose weights were scored, or None for a finished run's final ones."""
    return result.get("step") or (result.get("unfinished") or {}).get("steps")


def last_scored(record: Record) -> int | None:
    """The step at which an unfinished run is reported. None for a finished one."""
    steps = (step_of(result) or 0 for result in record.get("scores", {}).values())
    return None if record["finished"] else max(steps, default=0)


def is_the_papers(record: Record) -> bool:
    """One of Table 4's models, on its data, by whatever recipe."""
    spec = Spec.of(record)
    as_there = spec.system.papers and spec.init != "random" and not spec.nonce and not spec.expose
    return as_there and record["data"]["benchmark"] == paper.DATA and "made" not in record["data"]


def _model_words(record: Record) -> list[str]:
    flags = record["flags"]
    if flags["arch"] == "cbr":
        attention = {"learnt": "", "none": "no attention"}.get(flags["attention"], f"{flags['attention']} attention")
        return ["cue-based", attention, {1: "", 0: "no supertags"}.get(flags["alpha"], f"alpha {flags['alpha']:g}")]
    model = "BERT-tiny" if flags["model"] == paper.BERT else Path(flags["model"]).name
    if flags["recipe"] not in RECIPES and not paper.departures(record):
        return [model, "the paper's recipe"]
    trained = [budget(record), in_words("lr", flags["lr"])] if flags.get("lr") else []
    return [model, *trained, RECIPES.get(flags["recipe"], "")]


def system_name(record: Record) -> str:
    """What the record alone says. `labelled` adds what sets it apart from others of that name."""
    flags = record["flags"]
    words = (
        _model_words(record) if record["kind"] == "mlm" else Spec.of(record).words("random weights", "made-up words")
    )
    if record["kind"] == "parser" and flags["arch"] == "t5" and is_the_papers(record):
        words.append("changed recipe" if paper.departures(record) else "the paper's recipe")
    if record["data"].get("made", {}).get("sample") and flags["arch"] != OUTSIDE:
        words.append("with sampled pairs")
    if flags.get("extract"):
        words.append("answers extracted")
    if step := last_scored(record):
        words.append(f"unfinished at step {step:,}")
    return ", ".join(filter(None, words))


def _settings(record: Record) -> dict[str, str]:
    """All but the seed, in words, the most telling first."""
    flags = record["flags"]
    order = ["lr", "batch_size", *(flag for flag in flags if flag not in _LIMITS and flag != "seed"), *_LIMITS]
    settings = {"limit on training": budget(record)}
    settings |= {flag: in_words(flag, flags[flag]) for flag in order if flags.get(flag)}
    return settings | {
        f"{split} file": f"{split} file {blob[:7]}" for split, blob in record["data"]["checksums"].items()
    }


def _apart(own: dict[str, str], rivals: list[dict[str, str]]) -> list[str]:
    """Just enough settings to tell one system from its rivals."""
    words = []
    for key in dict.fromkeys(key for settings in rivals for key in settings):
        alike = [settings for settings in rivals if settings.get(key) == own.get(key)]
        if len(alike) < len(rivals):
            words.append(own.get(key) or in_words(key, None))
        rivals = alike
    return words


def labelled(records: Sequence[Record]) -> list[Record]:
    """Copies with a "system": a name that the seeds of one system share, and nothing else on their data has."""
    namesakes = defaultdict(list)
    for record in records:
        namesakes[record["kind"], data_name(record), system_name(record)].append(record)
    found = []
    for (_, _, name), runs in namesakes.items():
        settings = list(map(_settings, runs))
        for run, own in zip(runs, settings, strict=True):
            found.append(run | {"system": ", ".join([name, *_apart(own, settings)])})
    return found


def group(records: Sequence[Record], kind: str) -> Groups:
    """Each system's runs, one a seed. Records that are labelled already keep their names."""
    records = [record for record in records if record["kind"] == kind]
    if not all("system" in record for record in records):
        records = labelled(records)
    several = len(set(map(data_name, records))) > 1
    seeds: dict[str, dict[int, Record]] = defaultdict(dict)
    for record in records:
        name = f"{record['system']}, {data_name(record)}" if several else record["system"]
        seeds[name].setdefault(record["seed"], record)
    return {name: [runs[seed] for seed in sorted(runs)] for name, runs in seeds.items()}


def by_data(records: Sequence[Record]) -> list[list[Record]]:
    """The paper's data first, then SLOG."""
    sets = defaultdict(list)
    for record in records:
        sets[data_name(record)].append(record)
    return [sets[name] for name in sorted(sets, key=lambda name: (name != paper.DATA, name != "slog", name))]


def trained_depths(records: Sequence[Record]) -> set[int]:
    """The depths of recursion that all their training sets have. Empty where a record does not tell."""
    found = []
    for data in (record["data"] for record in records):
        name, made = data["benchmark"] or "", data.get("made", {})
        depths = {1, 2} if "cogs" in name or data["name"] == "builtin" else {"slog": {1, 2, 4}}.get(name, set())
        if made.get("sample"):
            depths |= set(range(1, made["sample_depth"] + 1))
        if made.get("max_depth") is not None:
            depths &= set(range(made["max_depth"] + 1))
        found.append(depths)
    return set.intersection(*found)


def about_model(record: Record) -> str:
    return ARCHS[record["flags"]["arch"]]


def spent(runs: list[Record]) -> str:
    return duration(mean(run["seconds"] for run in runs))


def surprisal_tables(records: Sequence[Record]) -> list[Table]:
    """For language models of one data set."""
    return [table.without_empty_columns() for table in measures.surprisal_tables(group(records, "mlm"))]


def link_tables(name: str, links: Sequence[dict[str, Any]]) -> list[Table]:
    """`links` are those of one parser's verdicts with each seed of one language model."""
    made = []
    for level in "category", "depth":
        rows = []
        for key, unit in links[0][level].items():
            bits = ([link[level][key][at] for link in links if at in unit] for at in ("sentence", "site"))
            rows.append([key, str(unit["n"]), percent(100 * unit["correct"]), *(spread(each, 2) for each in bits)])
        header = [level, "rows", "% correct", "bits a word", "bits at the site"]
        made += [Table(f"Surprisal and accuracy by {level}: {name}", header, rows)] if rows else []

    def rho(found: dict[str, Any]) -> str:
        return "undefined" if found["rho"] is None else "{rho:+.2f} [{low:+.2f}, {high:+.2f}]".format_map(found)

    rows = [
        [key, str(found["n"]), *(rho(link["correlations"][key]) for link in links)]
        for key, found in links[0]["correlations"].items()
    ]
    note = "Spearman's rho with a 95% bootstrap interval, a column a seed; undefined where one side does not vary. "
    note += "Below 0, the parser fails more where the language model is more surprised."
    for data, others in benchmarks.PUBLISHED.items():
        if len(shared := sorted(links[0]["category"].keys() & others.percent.keys())) > 3:
            for i, system in enumerate(others.systems):
                theirs = [float(others.percent[category][i]) for category in shared]
                found = (stats.spearman([link["category"][c]["sentence"] for c in shared], theirs) for link in links)
                rows.append([f"by category, as published: {system}, {data}", str(len(shared)), *map(rho, found)])
    header = ["", "n", *["rho"] * len(links)]
    return [*made, Table(f"Rank correlation of surprisal with accuracy: {name}", header, rows, note)]
