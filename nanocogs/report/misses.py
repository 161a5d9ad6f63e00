"""Why each system misses: its main causes, and an example of each."""

from collections import Counter

from nanocogs import published
from nanocogs.report import grids, records, systems
from nanocogs.report.grids import Entry
from nanocogs.report.page import Fold, Part
from nanocogs.tables import Table

INTRODUCTION = """Each miss has one cause: docs/evaluation.md explains them. The counts of seeds are added up. \
Examples are shown for run folders, and for files of predictions or verdicts."""
FEW = 6  # rows in all
MAIN = 3  # so many causes are named
LONGEST = 400  # characters of an example's text


def parts(entries: list[Entry]) -> list[Part]:
    """A table for each gold, of each system's largest evaluation, with its seeds together. Few are shown unfolded."""
    missed = [entry for entry in entries if entry.score.overall.causes]
    is_short = len({(entry.label, entry.score.gold.source.name) for entry in missed}) <= FEW
    folds: list[Part] = []
    for on_gold in systems.grouped(entries, lambda entry: entry.score.gold.source.name):
        rows = []
        examples: list[Part] = []
        for alike in systems.grouped(on_gold, lambda entry: entry.label):
            seeds = max(systems.grouped(alike, grids.pool), key=lambda seeds: seeds[0].score.overall.total)
            causes = sum((Counter(entry.score.overall.causes) for entry in seeds), Counter[str]())
            main = dict(causes.most_common(MAIN))
            wrong = f"{causes.total():,} of {sum(entry.score.overall.total for entry in seeds):,}"
            rows.append([seeds[0].label, ", ".join(f"{cause} ({count:,})" for cause, count in main.items()), wrong])
            if shown := _examples(seeds[0], list(main)):
                table = Table("", ["cause", "", ""], shown, left=3)
                examples.append(Fold(f"Examples of {seeds[0].label}", [table], is_open=is_short))
        table = Table("", ["system", "main causes", "misses"], rows, left=2)
        gold = on_gold[0].score.gold.source.name
        folds.append(Fold(f"On {gold}", [table, *examples], is_open=is_short or not folds))
    return [INTRODUCTION, *folds] if missed else []


def _examples(entry: Entry, causes: list[str]) -> list[list[str]]:
    """The shortest miss of each cause. The rows of SLOG's locked gen set are never shown."""
    verdicts = records.verdicts(entry.place, entry.evaluation) or entry.score.verdicts
    rows = []
    for cause in causes:
        if misses := [v for v in verdicts if v.cause == cause and v.row.kind not in published.LOCKED]:
            row, prediction, _, _ = min(misses, key=lambda miss: len(miss.row.lf))
            rows.append([cause, "sentence", _short(row.sentence)])
            rows += [["", "gold", _short(row.lf)], ["", "output", _short(prediction)]]
    return rows


def _short(text: str) -> str:
    return text if len(text) <= LONGEST else f"{text[:LONGEST]} …"
