"""--compare A B: the difference between two systems in each category, on the rows that both have."""

import glob
import math
import re
from collections import Counter
from pathlib import Path
from statistics import fmean, pstdev

import data
from nanocogs import published, run_folder
from nanocogs.cli import UserError, notice
from nanocogs.datasets.joining import read_verdicts
from nanocogs.files import Record
from nanocogs.report import grids, records, stats, systems
from nanocogs.scores import Score, Verdict
from nanocogs.strings import string_match
from nanocogs.tables import Table, Z, percent

COLUMNS = ["category", "sentence", "A right", "B right", "gold", "A (first seed)", "B (first seed)"]
LOCKED = published.ACCURACY["slog"].percent.keys() - {"overall"}  # the categories of gen rows that may not be shown
Key = tuple[str, str, int]  # sentence, category, and which of their copies
Side = list[dict[Key, Verdict]]  # for each seed


def _verdict_file(run: Record, evaluation: str | None) -> Path:
    """A run's evaluation of this name; or else its largest of gen, or of test, that had no flag but --limit."""
    names = [name for name in run["scores"] if re.fullmatch(r"(gen|test)(-limit\d+)?", name)]
    plain = [(name.startswith("gen"), run["scores"][name]["overall"]["total"], name) for name in names]
    name = evaluation or (max(plain)[-1] if plain else "")
    if name not in run["scores"]:
        has = f"--evaluation can be {', '.join(run['scores'])}" if run["scores"] else "run evaluate.py on it"
        raise UserError(f"{run['folder']} has no evaluation {evaluation or 'of gen or test that is plain'}: {has}")
    return run["folder"] / f"predictions-{name}.tsv"


def _files(name: str, evaluation: str | None) -> list[Path]:
    """`name` is a file of verdicts, a run or a folder of runs; or several of them, by commas or by a pattern."""
    places = []
    for part in [name] if Path(name).exists() else name.split(","):
        found = [part] if Path(part).exists() else sorted(glob.glob(part))
        if not found:
            raise UserError(f"{part} does not exist")
        for place in map(Path, found):
            places += run_folder.runs_under(place, "*") or [place]
    folders = {place: records.read_folder(place) for place in places if place.is_dir()}
    if len(several := systems.group(folders.values())) > 1:
        raise UserError(f"{name} holds runs that are not seeds of one system: {several[0].name}; and {several[1].name}")
    paths = [_verdict_file(folders[p], evaluation) if p in folders else p for p in dict.fromkeys(places)]
    notice(f"{name} is {', '.join(map(str, paths))}")
    return paths


def _how(paths: list[Path]) -> str:
    """How a side was scored, as far as its runs have recorded it."""
    known = [(path.stem, records.recorded(path)) for path in paths]
    scores = [(stem, Score.from_json(result)) for stem, result in known if result]
    ways = [grids.label(f"{stem}: {grids.title(score)}", score) for stem, score in scores]
    return "; ".join(dict.fromkeys(ways)) or "verdicts as given"


def _by_row(judged: list[Verdict]) -> dict[Key, Verdict]:
    found = {}
    copies = Counter[tuple[str, str]]()
    for verdict in judged:
        row = data.sentence_key(verdict.row.sentence or verdict.row.lf), verdict.row.kind
        copies[row] += 1
        found[*row, copies[row]] = verdict
    return found


def _refuse_unlike(files: dict[Path, dict[Key, Verdict]], keys: list[Key]) -> None:
    """A difference in the gold or in the metric would pass for one between the systems."""
    metrics = {records.metric_of(path, list(rows.values())): path for path, rows in files.items()}
    if len(known := [f"{path} has --metric {metric}" for metric, path in metrics.items() if metric]) > 1:
        raise UserError(f"the metric differs: {' and '.join(known)}; score both in one way")
    for what in "case", "spaces":
        if len({bool(result.get(f"ignore_{what}")) for result in map(records.recorded, files) if result}) > 1:
            raise UserError(f"the metric differs: only some were scored with --ignore-{what}; score both in one way")
    (first, reference), *others = files.items()
    for path, rows in others:
        for one, other in ((reference[key], rows[key]) for key in keys):
            example = one.row.kind if one.row.kind in LOCKED else (one.row.sentence or one.row.lf)[:60]
            where = f"between {first} and {path}, as for {example!r}"
            if one.row.lf != other.row.lf and not string_match(one.row.lf, other.row.lf):
                raise UserError(f"the gold differs {where}; score both against one gold")
            if one.prediction and one.prediction == other.prediction and one.credit != other.credit:
                raise UserError(f"the metric differs {where}: one output has two scores; score both in one way")


def difference(a: Side, b: Side, keys: list[Key]) -> tuple[list[str], float]:
    """The cells of a table's row, and its p-value. The interval covers the draw of rows, and that of the seeds."""
    gaps = [fmean(not seed[key].cause for seed in b) - fmean(not seed[key].cause for seed in a) for key in keys]
    by_seed = [[fmean(not seed[key].cause for key in keys) for seed in side] for side in (a, b)]
    over_rows = Z * pstdev([*gaps, -1, 1]) / math.sqrt(len(gaps) + 2)  # one more row each way keeps it sound near 0
    gap = 100 * fmean(gaps)
    half = 100 * stats.half_width(over_rows, *by_seed)
    worse = sum(x < 0 for x in gaps)
    better = sum(x > 0 for x in gaps)
    cells = [str(len(keys)), *(percent(100 * fmean(seeds)) for seeds in by_seed), f"{gap:+.1f}"]
    cells += [f"{max(-100, gap - half):+.1f} to {min(100, gap + half):+.1f}", str(worse), str(better)]
    return cells, stats.sign_test(better, worse)


def _differing(a: Side, b: Side, shared: set[Key]) -> list[list[str]]:
    """SLOG's authors lock its gen set, so such a row is given by its number in A's first file."""
    rows = []
    for number, (key, verdict) in enumerate(a[0].items(), 1):
        in_a, in_b = (sum(not seed[key].cause for seed in side) if key in shared else 0 for side in (a, b))
        if in_a * len(b) != in_b * len(a):
            texts = [verdict.row.sentence, verdict.row.lf, verdict.prediction, b[0][key].prediction]
            if verdict.row.kind in LOCKED:
                texts = [f"(locked: row {number} of A)", "", "", ""]
            rows.append([verdict.row.category, texts[0], f"{in_a} of {len(a)}", f"{in_b} of {len(b)}", *texts[1:]])
    return rows


def compare(names: list[str], evaluation: str | None) -> tuple[Table, list[list[str]]]:
    """The table, and every row on which the two differ, under a header."""
    sides = [_files(name, evaluation) for name in names]
    files = {path: _by_row(read_verdicts(path)) for side in sides for path in side}
    a, b = ([files[path] for path in side] for side in sides)
    keys = [key for key in a[0] if all(key in seed for seed in a + b)]
    if not keys:
        raise UserError(f"{names[0]} and {names[1]} have no row in common")
    _refuse_unlike(files, keys)

    found = {own[0][1]: difference(a, b, own) for own in systems.grouped(keys, lambda key: key[1])}
    corrected = stats.holm([p for _, p in found.values()])
    rows = [[name, *cells, f"{p:.2g}"] for (name, (cells, _)), p in zip(found.items(), corrected, strict=True)]
    cells, p = difference(a, b, keys)
    rows.append(["(overall)", *cells, f"{p:.2g}"])
    header = ["category", "rows", "A %", "B %", "B minus A", "95% interval", "A better", "B better", "p"]
    note = f"A is {names[0]} ({_how(sides[0])}) and B is {names[1]} ({_how(sides[1])}). "
    note += f"p is from an exact sign test on the rows that differ, with Holm's correction for {len(found)} categories."
    if (most := max(map(len, a + b))) > len(keys):
        note += f" Only the {len(keys):,} rows that all have are compared; one has {most:,}."
    if len(a + b) > 2:
        note += f" With {len(a)} and {len(b)} seeds, p is of these runs alone; the interval also covers other seeds."
    return Table("B against A, on the same rows", header, rows, note), [COLUMNS, *_differing(a, b, set(keys))]
