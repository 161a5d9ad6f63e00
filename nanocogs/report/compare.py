"""report.py --compare A B: the difference between two systems in each category, on the rows that both have."""

import glob
import math
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean as mean
from statistics import variance

import accuracy
import benchmarks
import data
import run_folder
import scoring
import stats
import summary
from cli import UserError, notice, read_json
from logical_form import string_match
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


def _files(name: str, evaluation: str | None) -> list[Path]:
    """`name` is a file of verdicts, a run or a folder of runs; or several of them, by commas or by a pattern."""
    places = []
    for part in [name] if Path(name).exists() else name.split(","):
        if not (found := [part] if Path(part).exists() else sorted(glob.glob(part))):
            raise UserError(f"{part} does not exist")
        for place in map(Path, found):
            places += [path.parent for path in sorted(place.glob("*/run.json"))] or [place]
    files = [verdict_file(place, evaluation) if place.is_dir() else place for place in dict.fromkeys(places)]
    systems = summary.group([run_folder.read(place) for place in places if place.is_dir()], "parser")
    if len(systems) > 1:
        raise UserError(f"{name} holds runs that differ in more than their seed: {' and '.join(list(systems)[:2])}")
    notice(f"{name} is {', '.join(map(str, files))}")
    return files


def read_side(name: str, evaluation: str | None) -> Side:
    return [by_row(scoring.read_verdicts(path)) for path in _files(name, evaluation)]


def by_row(verdicts: list[Verdict]) -> dict[Key, Verdict]:
    found, copies = {}, Counter[tuple[str, str]]()
    for verdict in verdicts:
        row = data.sentence_key(verdict.row.sentence or verdict.row.lf), verdict.row.kind
        copies[row] += 1
        found[*row, copies[row]] = verdict
    return found


def metric_of(path: Path, verdicts: list[Verdict]) -> str | None:
    """What a file was scored by: as its run has recorded, or else as far as its verdicts show."""
    recorded = path.with_name(path.stem.replace("predictions-", "scores-", 1) + ".json")
    if path.name.startswith("predictions-") and recorded.exists():
        return run_folder.shaped(read_json(recorded), run_folder.SCORES, recorded)["metric"]
    if any(0 < verdict.credit < 1 for verdict in verdicts):
        return "f1"
    if any(verdict.cause == "names or order" for verdict in verdicts):
        return "string"
    right = (verdict for verdict in verdicts if verdict.prediction and not verdict.cause)
    return None if all(string_match(v.row.lf, v.prediction, ignore_case=True) for v in right) else "semantic"


def _refuse_unlike(files: dict[Path, dict[Key, Verdict]], keys: list[Key]) -> None:
    """A difference in the gold or in the metric would pass for one between the systems."""
    metrics = {metric_of(path, list(rows.values())): path for path, rows in files.items()}
    if len(known := [f"{path} has --metric {metric}" for metric, path in metrics.items() if metric]) > 1:
        raise UserError(f"the metric differs: {' and '.join(known)}; score both in one way")
    (first, reference), *others = files.items()
    for path, rows in others:
        for one, other in ((reference[key], rows[key]) for key in keys):
            where = f"between {first} and {path}, as for {(one.row.sentence or one.row.lf)[:60]!r}"
            if one.row.lf != other.row.lf and not string_match(one.row.lf, other.row.lf):
                raise UserError(f"the gold differs {where}; score both against one gold")
            if one.prediction and one.prediction == other.prediction and one.credit != other.credit:
                raise UserError(f"the metric differs {where}: one output has two scores; score both in one way")


def difference(a: Side, b: Side, keys: list[Key]) -> tuple[list[str], float]:
    """The cells of a table's row, and its p-value. The interval covers the draw of rows, and that of the seeds."""
    gaps = [mean(not s[key].cause for s in b) - mean(not s[key].cause for s in a) for key in keys]
    by_seed = [[mean(not seed[key].cause for key in keys) for seed in side] for side in (a, b)]
    variances = [((stats.paired_half(gaps) / stats.Z) ** 2, math.inf)]
    variances += [(variance(seeds) / len(seeds), len(seeds) - 1) for seeds in by_seed if len(seeds) > 1]
    gap, half = 100 * mean(gaps), 100 * stats.welch_half(variances)
    worse, better = sum(x < 0 for x in gaps), sum(x > 0 for x in gaps)
    cells = [str(len(keys)), *(percent(100 * mean(seeds)) for seeds in by_seed), f"{gap:+.1f}"]
    cells += [f"{max(-100, gap - half):+.1f} to {min(100, gap + half):+.1f}", str(worse), str(better)]
    return cells, stats.sign_test(better, worse)


def _differing(a: Side, b: Side, keys: list[Key]) -> list[list[str]]:
    """SLOG's authors lock its gen set, so such a row is given by its number in A's first file."""
    rows, shared = [], set(keys)
    for number, (key, verdict) in enumerate(a[0].items(), 1):
        if key not in shared:
            continue
        in_a, in_b = (sum(not seed[key].cause for seed in side) for side in (a, b))
        if in_a * len(b) != in_b * len(a):
            sentence, *outputs = verdict.row.sentence, verdict.row.lf, verdict.prediction, b[0][key].prediction
            if verdict.row.kind in benchmarks.SLOG_FIGURES:
                sentence, outputs = f"(locked: row {number} of A)", ["", "", ""]
            rows.append([verdict.row.category, sentence, f"{in_a} of {len(a)}", f"{in_b} of {len(b)}", *outputs])
    return rows


def compare(names: list[str], evaluation: str | None) -> tuple[list[Table], list[list[str]]]:
    """The tables to show, and every row on which the two differ, under a header."""
    sides = [_files(name, evaluation) for name in names]
    files = {path: by_row(scoring.read_verdicts(path)) for side in sides for path in side}
    a, b = ([files[path] for path in side] for side in sides)
    keys = [key for key in a[0] if all(key in seed for seed in a + b)]
    if not keys:
        raise UserError(f"{names[0]} and {names[1]} have no row in common")
    _refuse_unlike(files, keys)
    if (most := max(map(len, a + b))) > len(keys):
        notice(f"only the {len(keys):,} rows that all have are compared; one has {most:,}")

    categories = defaultdict(list)
    for key in keys:
        categories[key[1]].append(key)
    found = {name: difference(a, b, own) for name, own in categories.items()}
    corrected = stats.holm([p for _, p in found.values()])
    rows = [[name, *cells, f"{p:.2g}"] for (name, (cells, _)), p in zip(found.items(), corrected, strict=True)]
    cells, p = difference(a, b, keys)
    header = ["category", "rows", "A %", "B %", "B minus A", "95% interval", "A better", "B better", "p"]
    note = f"A is {names[0]} and B is {names[1]}. p is from an exact sign test on the rows that differ, with Holm's "
    note += f"correction for {len(found)} categories."
    if len(a + b) > 2:
        note += f" With {len(a)} and {len(b)} seeds, p is of these runs alone; the interval also covers other seeds."
    table = Table("B against A, on the same rows", header, [*rows, ["(overall)", *cells, f"{p:.2g}"]], note)

    differing = _differing(a, b, keys)
    header = ["category", "sentence", "A right", "B right", "gold", "A (first seed)", "B (first seed)"]
    shortest = [row[:4] for row in sorted(differing, key=lambda row: len(row[1]))[:SHOWN]]
    listed = Table(f"The shortest of the {len(differing):,} rows on which they differ", header[:4], shortest, left=2)
    return [table, listed] if differing else [table], [header, *differing]
