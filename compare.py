"""report.py --compare A B: the difference between two systems in each category, on the rows that both have."""

import glob
import math
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean as mean
from statistics import variance

import accuracy
import data
import run_folder
import scoring
import stats
import summary
from cli import UserError, notice
from scoring import Verdict
from tables import Table, percent

SHOWN = 10  # of the rows that differ; a file has them all
Key = tuple[str, str, int]  # sentence, category, and which of their copies
Side = list[dict[Key, Verdict]]  # for each seed


def verdict_file(folder: Path, evaluation: str | None) -> Path:
    """A run's evaluation of this name, or else its fullest of gen, or of test."""
    run_folder.finished(folder, "parser")
    run = run_folder.summary(folder)
    if not evaluation:
        found = (accuracy.score(run, split, how=how) for split in ("gen", "test") for how in accuracy.WAYS)
        best = next(filter(None, found), None)
        evaluation = next((label for label, result in run["scores"].items() if result is best), None)
    if evaluation not in run["scores"]:
        has = f"--evaluation can be {', '.join(run['scores'])}" if run["scores"] else "run evaluate.py on it"
        raise UserError(f"{folder} has no evaluation {evaluation or 'of all of gen or test'}: {has}")
    return folder / f"predictions-{evaluation}.tsv"


def read_side(name: str, evaluation: str | None) -> Side:
    """A file of verdicts, a run or a folder of runs; or several of them, by commas or by a pattern."""
    places = []
    for part in [name] if Path(name).exists() else name.split(","):
        if not (found := [part] if Path(part).exists() else sorted(glob.glob(part))):
            raise UserError(f"{part} does not exist")
        for place in map(Path, found):
            places += [path.parent for path in sorted(place.glob("*/run.json"))] or [place]
    files = [verdict_file(place, evaluation) if place.is_dir() else place for place in dict.fromkeys(places)]
    if len(systems := summary.group([run_folder.read(place) for place in places if place.is_dir()], "parser")) > 1:
        raise UserError(f"{name} holds runs that differ in more than their seed: {' and '.join(list(systems)[:2])}")
    notice(f"{name} is {', '.join(map(str, files))}")
    return [by_row(scoring.read_verdicts(path)) for path in files]


def by_row(verdicts: list[Verdict]) -> dict[Key, Verdict]:
    found, seen = {}, Counter[tuple[str, str]]()
    for verdict in verdicts:
        seen[row := (data.sentence_key(verdict.row.sentence or verdict.row.lf), verdict.row.kind)] += 1
        found[*row, seen[row]] = verdict
    return found


def difference(a: Side, b: Side, keys: list[Key]) -> tuple[list[str], float]:
    """The cells of a table's row, and its p-value."""
    right = [[[float(not seed[key].cause) for key in keys] for seed in side] for side in (a, b)]
    gaps = [mean(y) - mean(x) for x, y in zip(*(zip(*side, strict=True) for side in right), strict=True)]
    by_seed = [[100 * mean(seed) for seed in side] for side in right]
    halves = [100 * stats.paired_half(gaps)]
    halves += [stats.t_value(len(s) - 1) * math.sqrt(variance(s) / len(s)) for s in by_seed if len(s) > 1]
    gap, half = 100 * mean(gaps), math.hypot(*halves)
    worse, better = sum(x < 0 for x in gaps), sum(x > 0 for x in gaps)
    cells = [str(len(keys)), *(percent(mean(s)) for s in by_seed), f"{gap:+.1f}"]
    cells += [f"{max(-100, gap - half):+.1f} to {min(100, gap + half):+.1f}", str(worse), str(better)]
    return cells, stats.sign_test(better, worse)


def compare(names: list[str], evaluation: str | None) -> tuple[list[Table], list[list[str]]]:
    """The tables to show, and every row on which the two differ, under a header."""
    a, b = (read_side(name, evaluation) for name in names)
    keys = [key for key in a[0] if all(key in seed for seed in a + b)]
    if not keys:
        raise UserError(f"{names[0]} and {names[1]} have no row in common")
    if (most := max(map(len, a + b))) > len(keys):
        notice(f"only the {len(keys):,} rows that all have are compared; one has {most:,}")
    categories = defaultdict(list)
    for key in keys:
        categories[key[1]].append(key)
    found = {name: difference(a, b, own) for name, own in categories.items()}
    corrected = stats.holm([p for _, p in found.values()])
    rows = [[name, *cells, f"{p:.2g}"] for (name, (cells, _)), p in zip(found.items(), corrected, strict=True)]
    cells, p = difference(a, b, keys)
    header = ["category", "rows", "A %", "B %", "B less A", "95% interval", "A better", "B better", "p"]
    note = f"A is {names[0]} and B is {names[1]}. p is from an exact sign test on the rows that differ, with Holm's "
    note += f"correction for {len(found)} categories."
    if len(a + b) > 2:
        note += f" With {len(a)} and {len(b)} seeds, p is of these runs alone; the interval also covers other seeds."
    table = Table("B against A, on the same rows", header, [*rows, ["(overall)", *cells, f"{p:.2g}"]], note)

    differing = []
    for key in keys:
        counts = [sum(not seed[key].cause for seed in side) for side in (a, b)]
        if counts[0] * len(b) != counts[1] * len(a):
            row, shares = a[0][key].row, (f"{count} of {len(side)}" for count, side in zip(counts, (a, b), strict=True))
            differing.append([row.category, row.sentence, *shares, row.lf, a[0][key].prediction, b[0][key].prediction])
    header = ["category", "sentence", "A right", "B right", "gold", "A (first seed)", "B (first seed)"]
    shortest = [row[:4] for row in sorted(differing, key=lambda row: len(row[1]))[:SHOWN]]
    listed = Table(f"The shortest of the {len(differing):,} rows on which they differ", header[:4], shortest, left=2)
    return [table, listed] if differing else [table], [header, *differing]
