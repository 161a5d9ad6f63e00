"""What Experiment 1 measures with a language model: each cell of probes, and the link to a parser's accuracy."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import controls
import data
import probes
import stats
from cli import UserError, notice
from data import Dataset, Row
from probes import MASK, Probe
from reader import Format
from scoring import read_verdicts
from sentences import LeftToRight, Words

if TYPE_CHECKING:
    from surprisal import Meter

    Meters = Meter | LeftToRight

EXAMPLE = "The cake on the table burned ."  # the paper's (14)
# Each subject probe, and the object probe that shares its words.
PAIRS = {"subject_pp": "object_pp", "embedded_subject_pp": "object_pp"}
PAIRS |= {f"{place}_{kind}": f"object_{kind}" for kind in ("animate", "thing") for place in list(controls.PLACES)[1:]}


def sources_of(
    dataset: Dataset, train: list[Row], per_cell: int, usable: Callable[[str], bool] = bool
) -> dict[str, list[Probe]]:
    """The data set's own held-out sentences, and probes generated from its `usable` words."""
    sources = {"held_out": probes.held_out(dataset, per_cell), "generated": []}
    try:
        lexicon = probes.lexicon_of(train, usable)
        sources["generated"] = probes.generate(lexicon, train, 0, per_cell)
        sources["generated"] += controls.generate(lexicon, train, 0, per_cell)
    except UserError as error:
        notice(f"{error}; only the data set's own held-out sentences are measured")
    return sources


def measure(meter: "Meters", items: list[Probe], prepositions: list[str], unigram: dict[int, float]) -> dict[str, Any]:
    """Mean and interval of each cell, by structure and depth; and the paired tests, where there are pairs."""
    cells = defaultdict(list)
    for probe in items:
        cells[probe.structure, probe.depth].append(probe)
    result: dict[str, Any] = {"cells": defaultdict(dict), "pairs": {}}
    values = {}
    for (structure, depth), cell in sorted(cells.items()):
        if cell[0].shift and isinstance(meter, LeftToRight):  # it has no position numbers to raise
            continue
        values[structure] = {"word": meter.word(cell)}
        if "pp" in structure and prepositions and not isinstance(meter, LeftToRight):
            values[structure]["any"] = meter.any_of(cell, prepositions)
        baseline = sum(unigram[piece] for probe in cell for piece in meter.target(probe)) / len(cell)
        means = {name: [round(x, 4) for x in stats.mean_interval(bits)] for name, bits in values[structure].items()}
        result["cells"][structure][str(depth)] = {"n": len(cell), "unigram": round(baseline, 4), **means}
    for structure in filter(values.__contains__, PAIRS) if "embedded_subject_pp" in values else ():
        gaps = [a - b for a, b in zip(values[structure]["word"], values[PAIRS[structure]]["word"], strict=True)]
        result["pairs"][structure] = {"gap": stats.mean_interval(gaps), "p": stats.paired_test(gaps)}
    return result


def profile(meter: "Meters", train: list[Row], sources: dict[str, list[Probe]]) -> Words:
    """Word by word, the paper's example; or if training lacks one of its words, a probe like it."""
    known = {word for row in train for word in data.words(row.sentence)}.issuperset(EXAMPLE.split())
    found = [EXAMPLE] if known else [p.whole for p in sources["generated"] if p.structure == "intransitive_thing"]
    return [(word, round(bits, 4)) for words in meter.words(found[:1]) for word, bits in words]


def link(meter: "Meters", path: Path, given: Format) -> dict[str, Any]:
    """Surprisal against correctness: at the target site where a row has one, and as the mean over its words."""
    items, groups = list[dict[str, Any]](), defaultdict(list)
    for row, _, _, cause in read_verdicts(path, given):
        if not row.sentence or MASK in row.sentence:
            raise UserError(f"{path}: a sentence is empty, or holds {MASK}")
        meter.check(row.sentence)
        site = next(iter(probes.from_row(row._replace(category=row.kind))), None)
        items.append({"text": row.sentence, "at": site, "correct": not cause})
        groups["category", row.kind].append(items[-1])
        if site and site.structure in ("cp", "pp"):
            groups["depth", f"{site.structure} {site.depth:2}"].append(items[-1])
    sited = [item for item in items if item["at"]]
    for item, bits in zip(sited, meter.word([item["at"] for item in sited]), strict=True):
        item["site"] = bits
    for item, words in zip(items, meter.words([item["text"] for item in items]), strict=True):
        item["sentence"] = sum(bits for _, bits in words) / len(words)

    result: dict[str, Any] = {"category": {}, "depth": {}, "correlations": {}}
    for (level, name), group in sorted(groups.items()):
        columns = {key: [item[key] for item in group if key in item] for key in ("correct", "sentence", "site")}
        result[level][name] = {"n": len(group)} | {k: round(sum(v) / len(v), 4) for k, v in columns.items() if v}
    for level, units in ("category", result["category"].values()), ("depth", result["depth"].values()), ("item", items):
        for key in ("sentence",) if level == "category" else ("sentence", "site"):  # three categories have a site
            pairs = [(unit[key], unit["correct"]) for unit in units if key in unit]
            result["correlations"][f"by {level}, {key}"] = stats.spearman([x for x, _ in pairs], [y for _, y in pairs])
    return result
