"""The link to accuracy: does a parser fail where a language model is surprised?"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from nanocogs import identity, probes, published, run_folder
from nanocogs.cli import UserError, notice
from nanocogs.files import Record, write_json
from nanocogs.scores import Verdict
from nanocogs.surprisal.models import check_text, score
from nanocogs.surprisal.text import spaced_words
from nanocogs.tables import Table, percent
from train_mlm import as_normally_written

RESAMPLES = 1000


def measure(meter: Any, verdicts: list[Verdict]) -> Record:
    """Correctness against the mean surprisal of a row's words, and against that of its `site`, which a probe masks."""
    texts = [as_normally_written(verdict.row.sentence) for verdict in verdicts]
    for number, text in enumerate(texts, 1):
        try:
            check_text(meter, text)
        except UserError as error:
            raise UserError(f"verdict {number}: {error}") from error
    items: list[Record] = []
    sites = {}
    groups = defaultdict(list)
    for verdict, words in zip(verdicts, score(meter, list(map(spaced_words, texts))), strict=True):
        known = [bits for (bits,) in words if not math.isnan(bits)]
        item = {"correct": not verdict.cause} | ({"sentence": fmean(known)} if known else {})
        groups["category", verdict.row.kind].append(item)
        for site in probes.from_row(verdict.row._replace(category=verdict.row.kind))[:1]:
            if meter.unknown not in meter.target(site):
                sites[len(items)] = site._replace(sentence=as_normally_written(site.sentence))
            if site.structure in ("cp", "pp"):
                groups["depth", f"{site.structure} {site.depth:2}"].append(item)
        items.append(item)
    for i, bits in zip(sites, meter.word(list(sites.values())), strict=True):
        items[i]["site"] = bits

    result: Record = {"category": {}, "depth": {}, "correlations": {}}
    result |= {"weights": identity.of_weights(meter.model), "code": identity.CODE}
    for (level, name), group in sorted(groups.items()):
        columns = {key: [item[key] for item in group if key in item] for key in ("correct", "sentence", "site")}
        result[level][name] = {"n": len(group)} | {key: round(fmean(v), 4) for key, v in columns.items() if v}
    for level, units in ("category", result["category"].values()), ("depth", result["depth"].values()), ("item", items):
        for key in ("sentence",) if level == "category" else ("sentence", "site"):  # three categories have a site
            result["correlations"][f"by {level}, {key}"] = spearman([(u[key], u["correct"]) for u in units if key in u])
    return result


def store(folder: Path, name: str, result: Record) -> None:
    """In a run folder. Where a file that is not ours has the name, it takes the next."""
    ours = run_folder.measurements(folder, "link")
    names = (name if n == 1 else f"{name}-{n}" for n in count(1))
    free = next(each for each in names if each in ours or not (folder / f"link-{each}.json").exists())
    write_json(folder / f"link-{free}.json", result | {"name": free})
    notice(f"wrote {folder / f'link-{free}.json'}")


def spearman(pairs: Sequence[tuple[float, float]]) -> Record:
    """Rank correlation with a 95% bootstrap interval. It is None where either side does not vary."""

    def ranks(values: np.ndarray) -> np.ndarray:
        _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
        return (counts.cumsum() - (counts - 1) / 2)[which]  # tied values share the mean of their ranks

    def rho(sample: np.ndarray) -> float:
        x, y = sample.T
        return float(np.corrcoef(ranks(x), ranks(y))[0, 1]) if np.ptp(x) and np.ptp(y) else math.nan

    points = np.asarray(pairs, float)
    n = len(points)
    if n < 3 or math.isnan(rho(points)):
        return {"n": n, "rho": None, "low": None, "high": None}
    rng = np.random.default_rng(0)
    low, high = np.nanpercentile([rho(points[rng.integers(n, size=n)]) for _ in range(RESAMPLES)], (2.5, 97.5))
    return {"n": n, "rho": rho(points), "low": float(low), "high": float(high)}


def tables(name: str, results: Sequence[Record]) -> list[Table]:
    """`results` are of one parser's verdicts, with each seed of one language model."""

    def bits(level: str, key: str, measure: str) -> str:
        values = [result[level][key][measure] for result in results if measure in result[level][key]]
        spread = f" ± {stdev(values):.2f}" if len(values) > 1 else ""
        return f"{fmean(values):.2f}{spread}" if values else ""

    def rho(found: Record) -> str:
        return "undefined" if found["rho"] is None else "{rho:+.2f} [{low:+.2f}, {high:+.2f}]".format_map(found)

    first = results[0]
    made = []
    for level in filter(first.get, ("category", "depth")):
        rows = [
            [
                key,
                str(unit["n"]),
                percent(100 * unit["correct"]),
                bits(level, key, "sentence"),
                bits(level, key, "site"),
            ]
            for key, unit in first[level].items()
        ]
        header = [level, "rows", "% correct", "bits a word", "bits at the site"]
        made.append(Table(f"Surprisal and accuracy by {level}: {name}", header, rows))

    rows = []
    for key, found in first["correlations"].items():
        rows.append([key, str(found["n"]), *(rho(result["correlations"][key]) for result in results)])
    for data, theirs in published.ACCURACY.items():
        shared = [category for category in sorted(theirs.percent) if "sentence" in first["category"].get(category, {})]
        for i, system in enumerate(theirs.systems if len(shared) > 3 else ()):
            points = ([(r["category"][c]["sentence"], theirs.percent[c][i]) for c in shared] for r in results)
            label = f"by category, as published: {system}, {data}"
            rows.append([label, str(len(shared)), *(rho(spearman(pairs)) for pairs in points)])
    note = "Spearman's rho with a 95% bootstrap interval, a column a seed; undefined where one side does not vary. "
    note += "Below 0, the parser fails more where the language model is more surprised."
    header = ["", "n", *["rho"] * len(results)]
    return [*made, Table(f"Rank correlation of surprisal with accuracy: {name}", header, rows, note)]
