"""What a report holds, and in which order."""

import importlib.util
from dataclasses import dataclass, field
from pathlib import Path

from nanocogs.cli import notice
from nanocogs.files import Record
from nanocogs.report import formats, grids, misses, page, systems
from nanocogs.report.compare import Comparison
from nanocogs.report.grids import Entry
from nanocogs.report.page import Fold, Part, Section, Svg
from nanocogs.report.records import Results
from nanocogs.tables import Table, percent

INTRODUCTION = """The paper is Jabbar and Kapur's "A case for pre-training in Compositional Generalization tasks". \
It studies structures that training lacks: a prepositional phrase (PP) on the subject, as in "The cat on a mat slept", \
and deeply nested clauses (CPs) or PPs."""
ACCURACY = """Can a system write a sentence's meaning? Semantic exact match allows any order and any variable numbers. \
The rows of test are like those of training, and those of gen differ on purpose: in "prim to obj", a word that was \
trained alone is tested as an object. A verbatim parser writes the meaning as the data has it. Greedy decoding is the \
paper's. With fresh variables, all unused numbers count as one choice."""
SURPRISAL = """How much do the new structures surprise a language model? "As stated" is the paper's recipe, from \
random weights. "Continued" is the same from pretrained ones, and "converged" trains longer, from random ones."""


@dataclass
class Report:
    html: str = ""
    tables: list[Table] = field(default_factory=list)  # for the files beside the page
    figures: list[Svg] = field(default_factory=list)  # likewise
    headlines: list[Table] = field(default_factory=list)  # for the terminal

    def figure(self, name: str, *arguments: object) -> list[Part]:
        """By that function of figures.py; or none, without matplotlib."""
        if not importlib.util.find_spec("matplotlib"):
            notice("matplotlib is not installed, so the report has tables and no figures", once=True)
            return []
        from nanocogs.report import figures

        self.figures.append(Svg(getattr(figures, name)(*arguments)))
        return [self.figures[-1]]


def build(runs: list[Record], outside: dict[Path, Results], comparisons: list[Comparison]) -> Report:
    report = Report()
    everything = systems.group(runs)
    entries = grids.latest(grids.entries(runs, outside))
    what_was_run = [systems.what_was_run(everything)] if runs else []
    report.tables += what_was_run
    surprisal = _surprisal(report, [system for system in everything if system.runs[0]["kind"] == "mlm"])
    sections = [
        Section("Accuracy", _accuracy(report, entries)),
        Section("Paired comparison", [part for comparison in comparisons for part in _compared(comparison)]),
        Section("Misses", misses.parts(entries)),
        Section("Surprisal", surprisal),
        Section("Training", _training(report, everything)),
        Section("What was run", [*what_was_run, *_origins(entries)]),
    ]
    report.html = page.page(INTRODUCTION, sections)
    return report


def _accuracy(report: Report, entries: list[Entry]) -> list[Part]:
    parts: list[Part] = []
    headlines = []
    for grid in grids.of_accuracy(entries):
        first, *others = grids.pages(grid)
        tables = [formats.table_of(each, percent) for each in (first, *others)]
        report.tables += tables
        totals = [column for column in first.columns if column in (grids.PAPERS[0], *grids.TOTALS)]  # and subject PPs
        headlines.append(formats.headline(first._replace(columns=totals or first.columns[:2]), percent))
        parts.append(tables[0])
        if set(first.columns).difference(grids.TOTALS) and (figure := report.figure("accuracy_by_category", first)):
            parts.append(Fold("As a figure", figure))
        if others:
            parts.append(Fold("The other categories", [*tables[1:]]))
    report.headlines[:0] = headlines
    return [ACCURACY, *parts] if parts else []


def _compared(comparison: Comparison) -> list[Part]:
    brief = comparison.brief()
    parts: list[Part] = [page.Finding(brief.title, comparison.sides, comparison.finding)]
    parts.append(Table("", brief.header, brief.rows, brief.note))
    if brief != comparison.table:
        parts.append(Fold("Every category", [Table("", brief.header, comparison.table.rows)]))
    return parts


def _surprisal(report: Report, language_models: list[systems.System]) -> list[Part]:
    parts: list[Part] = []
    for models in systems.grouped(language_models, lambda system: systems.trained_on(system.runs[0])):
        found = grids.of_surprisal(models)
        tables = [formats.table_of(grid, "{:.2f}".format) for grid in found]
        report.tables += tables
        report.headlines.append(formats.headline(found[0], "{:.2f}".format))
        parts += tables
        for model in models:
            parts += report.figure("surprisal_by_depth", model)
    return [SURPRISAL, *parts] if parts else []


def _training(report: Report, everything: list[systems.System]) -> list[Part]:
    parts: list[Part] = []
    for system in everything:
        for run in system.runs:
            if len({score.step for score in grids.snapshots(run)}) > 1:
                parts += report.figure("decodings_over_training", run, system.name)
    trained = [system for system in everything if any(run["curve"] for run in system.runs)]
    return [*report.figure("dev_loss", trained), *parts] if trained else parts


def _origins(entries: list[Entry]) -> list[Part]:
    rows = dict.fromkeys((e.label, str(e.seed), e.score.weights or "", e.score.code or "") for e in entries)
    note = "These are hashes. Earlier releases did not record them, and a file of predictions may not."
    table = Table("", ["system", "seed", "weights", "scored by code"], sorted(map(list, rows)), note, left=4)
    return [Fold("The weights and the code of each score", [table])] if rows else []
