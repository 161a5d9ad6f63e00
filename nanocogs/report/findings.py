"""What the report says first: the paper's figures beside ours, and short answers made from the records."""

import math
from collections.abc import Sequence
from statistics import mean
from typing import NamedTuple

import accuracy
import measures
import paper
import summary
from run_folder import Record
from tables import Table, percent

INTRODUCTION = (
    "Can a model handle new combinations of familiar parts? Here a parser learns to turn a sentence into its logical "
    "form (LF), a formula for its meaning. It is scored on unseen rows: “test” is like the training set, and “gen” is "
    "unlike it on purpose."
)
SECOND = "An LF counts as right if it means the same as the correct one."
THE_PAPER = (
    "Jabbar and Kapur's “A case for pre-training in Compositional Generalization tasks” studies structures that "
    "training lacks: a prepositional phrase (PP) on the subject, as in “the cat on a mat slept”, and deeply nested "
    "clauses (CPs) or PPs. It measures a small BERT's surprisal, which is how unexpected it finds a word, and then "
    f"T5's accuracy as a parser. {SECOND}"
)
FIRST = "Surprisal is how unlikely a model finds one word of a sentence, in bits."
SOURCES = "the paper", "ours", "ours, changed"


class Panel(NamedTuple):
    """One of the paper's tables."""

    title: str
    unit: str
    rows: dict[str, list[float]]  # a figure from each of SOURCES, or NaN
    note: str


def _mean(values: Sequence[float]) -> float:
    return mean(values) if values else math.nan


def bits(runs: list[Record], structure: str, depth: int = 1) -> list[float]:
    """Each seed's mean surprisal on one kind of probe."""
    return [cell["word"][0] for cell in measures.cells(runs, "generated", structure, depth)]


def _tables_1_to_3(records: Sequence[Record]) -> list[Panel]:
    berts = [r for r in records if r["flags"]["arch"] == "bert" and r["data"]["benchmark"] == paper.SURPRISAL_DATA]
    chosen, note = [], "Our surprisal is in bits; the paper states no unit."
    for source, recipe in zip(SOURCES[1:], ("paper", "converged"), strict=True):
        groups = summary.group([record for record in berts if record["flags"]["recipe"] == recipe], "mlm").values()
        runs = min(groups, key=lambda runs: len(paper.departures(runs[0])), default=list[Record]())
        chosen.append(runs)
        note += f" “{source.capitalize()}” is {runs[0]['system']}." if runs else ""
    panels = {title: Panel(title, "surprisal", {}, note) for title in ("Table 1", "Table 2", "Table 3")}
    for (structure, depth), figure in paper.SURPRISAL.items():
        title = {"cp": "Table 2", "pp": "Table 3"}.get(structure, "Table 1")
        label = structure.replace("_pp", " PP") if title == "Table 1" else f"{structure.upper()} depth {depth}"
        panels[title].rows[label] = [figure, *(_mean(bits(runs, structure, depth)) for runs in chosen)]
    return list(panels.values()) if any(chosen) else []


def _table_4(records: Sequence[Record], size: str) -> list[Panel]:
    """Of the runs that were decoded greedily, the one that came furthest by the paper's rate and batch size."""

    def merit(name: str) -> tuple[bool, int]:
        run = systems[name].runs[0]
        as_stated = not paper.departures(run).keys() & {"lr", "batch_size"}
        return as_stated, accuracy.examples_at(run, summary.last_scored(run))

    parsers = [record for record in records if record["kind"] == "parser" and record["flags"].get("size") == size]
    systems = accuracy.systems(list(filter(summary.is_the_papers, parsers)))
    if not (name := max((name for name in systems if not accuracy.way_of(name)), key=merit, default="")):
        return []
    run = systems[name].runs[0]
    note = f"Our {'unfinished ' * (not run['finished'])}T5-{size} saw {merit(name)[1] / paper.EXAMPLES:.0%} as many "
    note += f"examples as the paper's ({summary.recipe_of(run)})."
    ours = systems[name], systems.get(name + accuracy.FRESH, accuracy.System([], [], []))
    rows = {}
    for column in "test", *paper.STRUCTURAL:
        published = paper.ACCURACY[column][paper.SYSTEMS.index(f"paper T5-{size}")]
        rows[accuracy.HEADINGS.get(column, column)] = [
            published,
            *(_mean(accuracy.figures_of(s, column)) for s in ours),
        ]
    return [Panel(f"Table 4, T5-{size}", "% correct", rows, note)]


def beside_the_paper(records: Sequence[Record]) -> list[Panel]:
    """For each table of the paper that these labelled records repeat."""
    return [*_tables_1_to_3(records), *_table_4(records, "small"), *_table_4(records, "base")]


def overview(panels: list[Panel]) -> Table:
    rows = []
    for panel in panels:
        for label, (published, *ours) in panel.rows.items():
            title = f"{panel.title}: {panel.unit}" if label == next(iter(panel.rows)) else ""
            rows.append([title, label, f"{published:g}", *("" if math.isnan(x) else percent(x) for x in ours)])
    note = " ".join(dict.fromkeys(panel.note for panel in panels))
    if any(not math.isnan(row[2]) for panel in panels if panel.unit == "% correct" for row in panel.rows.values()):
        note += f" For T5, “changed” is the same weights with another decoding rule: {accuracy.WAYS[accuracy.FRESH]}."
    return Table("The paper's figures beside ours", ["", "", *SOURCES], rows, note, left=2).without_empty_columns()


def surprisal(records: Sequence[Record]) -> list[str]:
    """What kinds of language model these are."""
    kinds = {name.split(",")[0]: summary.about_model(runs[0]) for name, runs in summary.group(records, "mlm").items()}
    return [f"“{name}” is {kind}." for name, kind in kinds.items()]


def of_the_paper(records: Sequence[Record]) -> list[str]:
    """How far our runs of its T5s came."""
    return [panel.note for size in ("small", "base") for panel in _table_4(records, size)]


def best(records: Sequence[Record]) -> list[str]:
    """For parsers of one data set."""
    systems = accuracy.systems(records)
    split = "gen" if any(system.gen for system in systems.values()) else "test"
    scored = {name: results for name, system in systems.items() if (results := getattr(system, split))}
    if not scored:
        return []
    means = {name: mean(accuracy.percents(results, "overall")) for name, results in scored.items()}
    name = max(means, key=means.__getitem__)
    who = f"The best here, “{name}”," if len(scored) > 1 else f"“{name}”"
    said = f"{who} gets {percent(means[name])}% of {scored[name][0]['overall']['total']:,} {split} rows right"
    return [f"{said} ({accuracy.about(systems[name].runs[0], name)})."]


def sentences(models: Sequence[Record], parsers: Sequence[Record]) -> list[str]:
    return [*surprisal(models), *of_the_paper(parsers), *(s for runs in summary.by_data(parsers) for s in best(runs))]
