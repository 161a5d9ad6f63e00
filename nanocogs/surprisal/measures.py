"""What Experiment 1 measures with any language model, and its tables. Nothing here needs torch."""

import argparse
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import controls
import data
import paper
import probes
import run_folder
import stats
from cli import RANK, UserError, duration, notice, write_json
from data import Dataset, Row
from probes import MASK, Probe
from reader import Format
from run_folder import Record
from scoring import read_verdicts
from tables import Table, spread

_Meter = Any  # a surprisal.Meter, which is `masked`, or a sentences.LeftToRight
_Groups = dict[str, list[Record]]  # a column's name -> the records of its seeds
_Rows = dict[str, tuple[str, int]]  # a row's label -> the structure and depth of its probes

_PAPERS_PAIR = [  # its (13) and (14)
    Probe("Emma ate the cake [MASK] the table .", "on", "example_object", 1),
    Probe("The cake [MASK] the table burned .", "on", "example_subject", 1),
]
EXAMPLE = _PAPERS_PAIR[1].whole
PLACES = {  # of controls.py
    "object": "on an object",
    "subject": "on the subject of a transitive",
    "embedded": "the same, at the object's position",
    "intransitive": "on the subject of an intransitive",
}
# Each subject probe, and the object probe that shares its words.
PAIRS = {"subject_pp": "object_pp", "embedded_subject_pp": "object_pp"}
PAIRS |= {f"{place}_{kind}": f"object_{kind}" for kind in ("animate", "thing") for place in list(PLACES)[1:]}


def load_data(args: argparse.Namespace) -> tuple[Dataset, list[Row], list[Row]]:
    """The data set that the flags of train_mlm.py name, its training rows and its dev rows."""
    dataset = data.find(args.data, "cogs", Format.of(args))
    rows, dev = data.train_and_dev(dataset, bare=True)
    if not args.allow_overlap:
        data.refuse_overlap(dataset, rows, bare=True)
    return dataset, rows, dev


def default_folder(name: str, dataset: Dataset, seed: int) -> Path:
    return Path("runs") / f"mlm-{name}-{Path(dataset.name).name}-seed{seed}"


def as_normally_written(sentence: str) -> str:
    """COGS sets its full stop apart, which surprises a pretrained model. Ours get the same tokens either way."""
    return re.sub(r" (?=[.,?!](?: |$))", "", sentence)


def vocabulary(rows: list[Row]) -> list[str]:
    return sorted({word.lower() for row in rows for word in data.words(row.sentence)})


def sources_of(
    dataset: Dataset, train: list[Row], per_cell: int, usable: Callable[[str], bool] = bool
) -> dict[str, list[Probe]]:
    """Two sets of probes: the data set's own held-out sentences, and sentences generated from its `usable` words."""
    sources = {"held_out": probes.held_out(dataset, per_cell), "generated": []}
    try:
        lexicon = probes.lexicon_of(train, usable)
        sources["generated"] = probes.generate(lexicon, train, 0, per_cell)
        sources["generated"] += controls.generate(lexicon, train, 0, per_cell)
    except UserError as error:
        notice(f"{error}; only the data set's own held-out sentences are measured")
    if {word.lower() for probe in _PAPERS_PAIR for word in probe.whole.split()} <= set(vocabulary(train)):
        sources["generated"] += _PAPERS_PAIR
    return sources


def measure(meter: _Meter, items: list[Probe], prepositions: list[str], unigram: dict[int, float]) -> dict[str, Any]:
    """Mean and interval of each cell, by structure and depth; and the paired tests, where there are pairs."""
    by_cell = defaultdict(list)
    for probe in items:
        if meter.masked or not probe.shift:  # only a BERT has position numbers to raise
            by_cell[probe.structure, probe.depth].append(probe)
    result: dict[str, Any] = {"cells": defaultdict(dict), "pairs": {}}
    values = {}
    for (structure, depth), cell in sorted(by_cell.items()):
        values[structure] = {"word": meter.word(cell)}
        if meter.masked and prepositions and "pp" in structure:
            values[structure]["any"] = meter.any_of(cell, prepositions)
        baseline = sum(unigram[token] for probe in cell for token in meter.target(probe)) / len(cell)
        means = {name: [round(x, 4) for x in stats.mean_interval(bits)] for name, bits in values[structure].items()}
        result["cells"][structure][str(depth)] = {"n": len(cell), "unigram": round(baseline, 4), **means}
    for subject, other in PAIRS.items():
        if subject in values and "embedded_subject_pp" in values:  # held-out sentences do not come in pairs
            gaps = [a - b for a, b in zip(values[subject]["word"], values[other]["word"], strict=True)]
            result["pairs"][subject] = {"gap": stats.mean_interval(gaps), "p": stats.paired_test(gaps)}
    return result


def profile(meter: _Meter, train: list[Row], sources: dict[str, list[Probe]]) -> list[tuple[str, float]]:
    """Word by word, the paper's example; or if training lacks one of its words, a probe like it."""
    texts = [probe.whole for probe in sources["generated"] if probe.structure == "intransitive_thing"][:1]
    if set(EXAMPLE.lower().split()) <= set(vocabulary(train)):
        texts = [EXAMPLE]
    return [(word, round(bits, 4)) for text in texts for word, bits in meter.words([as_normally_written(text)])[0]]


def surprisal_of(meter: _Meter, sources: dict[str, list[Probe]], train: list[Row], dev_tokens: list[int]) -> Record:
    """All that a run's surprisal.json holds. Its baselines are chance, and add-one counts of training's tokens."""
    counts = Counter(token for row in train for token in meter.pieces(as_normally_written(row.sentence)))
    size = meter.model.config.vocab_size
    total = counts.total() + size
    unigram = {token: math.log2(total / (counts[token] + 1)) for token in range(size)}
    prepositions = sorted({word for row in train for word in probes.prepositions(row.lf)}) if meter.masked else []
    return {
        "unit": "bits",
        "prepositions": prepositions,
        "profile": profile(meter, train, sources),
        "uniform": math.log2(size),
        "unigram": sum(unigram[token] for token in dev_tokens) / max(1, len(dev_tokens)),
    } | {name: measure(meter, items, prepositions, unigram) for name, items in sources.items()}


def write_surprisal(
    folder: Path, meter: _Meter, sources: dict[str, list[Probe]], train: list[Row], dev_tokens: list[int]
) -> None:
    if RANK == 0:
        write_json(folder / "surprisal.json", surprisal_of(meter, sources, train, dev_tokens))


def link(meter: _Meter, path: Path, given: Format) -> dict[str, Any]:
    """Surprisal against a parser's correctness: the mean over a row's words, and at its target site if it has one."""
    items: list[dict[str, Any]] = []
    groups = defaultdict(list)
    for row, _, _, cause in read_verdicts(path, given):
        if not row.sentence or MASK in row.sentence:
            raise UserError(f"{path}: a sentence is empty, or holds {MASK}")
        meter.check(row.sentence)
        site = next(iter(probes.from_row(row._replace(category=row.kind))), None)
        items.append({"text": as_normally_written(row.sentence), "at": site, "correct": not cause})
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


# ---------------------------------------------------------------- tables


def cells(runs: list[Record], source: str, structure: str, depth: int) -> list[dict[str, Any]]:
    """One cell of probes, from each of the runs that measured it."""
    found = (run["surprisal"][source]["cells"].get(structure, {}).get(str(depth)) for run in runs)
    return [cell for cell in found if cell]


def interval(pairs: Sequence[Sequence[float]]) -> str:
    """Each seed's (mean, half-width), as one cell."""
    if not pairs:
        return ""
    means, halves = zip(*pairs, strict=True)
    text = f"{mean(means):.2f} ± {mean(halves):.2f}" if any(halves) else f"{mean(means):.2f}"
    return f"{text} (sd {stdev(means):.2f})" if len(means) > 1 else text


def _depths(structure: str, label: str = "depth") -> _Rows:
    return {f"{label} {depth}": (structure, depth) for depth in probes.DEPTHS}


def _gap(runs: list[Record], structure: str) -> str:
    measured = [run["surprisal"]["generated"]["pairs"] for run in runs]
    pairs = [found[structure] for found in measured if structure in found]
    if not pairs:
        return ""
    return f"{interval([pair['gap'] for pair in pairs])}, p = {max(pair['p'] for pair in pairs):.2g}"


def _fit_table(groups: _Groups, first: Record, data_name: str) -> Table:
    rows = [["seeds"], ["steps"], ["training"], ["held-out loss"]]
    for runs in groups.values():
        rows[0].append(", ".join(str(run["seed"]) for run in runs))
        rows[1].append(spread([run["steps"] for run in runs], 0).removesuffix(" ± 0"))
        rows[2].append(duration(mean(run["seconds"] for run in runs)))
        rows[3].append(spread([run["dev_loss"] / math.log(2) for run in runs], 2))
    note = "Bits a token of dev. On the first model's, chance gives {uniform:.2f}, and a unigram model {unigram:.2f}."
    return Table(f"What each model learnt of {data_name}", ["", *groups], rows, note.format_map(first["surprisal"]))


def surprisal_tables(groups: _Groups, note: str = "") -> list[Table]:
    """The paper's Tables 1 to 3 and our controls, for runs on one data set. `note` may say what the columns are."""
    first = next(iter(groups.values()))[0]
    data_name = first["data"]["benchmark"] or Path(first["data"]["name"]).name
    published = paper.SURPRISAL if first["data"]["benchmark"] == paper.SURPRISAL_DATA else {}
    seeds = any(len(runs) > 1 for runs in groups.values())
    notes = ["Bits, mean ± 95% interval over probes."]
    notes += ["In brackets, the standard deviation over seeds."] if seeds else []
    notes += ["The paper states no unit." if published else f"{data_name} is not the benchmark of these tables.", note]
    note = " ".join(notes).strip()

    def table(title: str, rows: _Rows, source: str = "generated", key: str = "word") -> Table:
        beside = ["probes"]
        if key == "word":
            beside += ["the paper", "unigram"] if published.keys() & rows.values() else ["unigram"]
        body = []
        for label, place in rows.items():
            found = [[cell for cell in cells(runs, source, *place) if key in cell] for runs in groups.values()]
            if any(found):
                counts = "/".join(dict.fromkeys(str(cell["n"]) for column in found for cell in column))
                unigram = next(filter(None, found))[0]["unigram"]
                facts = {"probes": counts, "the paper": str(published.get(place, "")), "unigram": f"{unigram:.2f}"}
                ours = [interval([cell[key] for cell in column]) for column in found]
                body.append([label, *(facts[name] for name in beside), *ours])
        return Table(title, ["", *beside, *groups], body, note)

    pair = {"object PP": ("object_pp", 1), "subject PP": ("subject_pp", 1)}
    places = pair | {"subject PP, at the object's position": ("embedded_subject_pp", 1)}
    example = {probe.sentence: (probe.structure, 1) for probe in _PAPERS_PAIR}
    nouns = {f"{PLACES[place]}, {kind}": (f"{place}_{kind}", 1) for kind in ("animate", "thing") for place in PLACES}
    paired = {"same words": ("subject_pp", 1), "same position": ("embedded_subject_pp", 1)} | nouns
    gaps = [[label, *(_gap(runs, structure) for runs in groups.values())] for label, (structure, _) in paired.items()]
    tested = f"{note} p is from a sign-flip test{', the largest over seeds' if seeds else ''}."
    matched: _Rows = {}
    for kind, site in controls.MATCHED:
        matched |= _depths(f"{kind}_at_{site}", f"mask at word {site}, {kind.upper()} depth")
    moved = _depths("cp_moved", "CP 1 at the place of") | _depths("pp_moved", "PP 1 at the place of")
    cp, pp = _depths("cp", "CP depth"), _depths("pp", "PP depth")
    prepositions = ", ".join(first["surprisal"]["prepositions"])
    made = [
        _fit_table(groups, first, data_name),
        table("Table 1. Surprisal at the preposition", places),
        table("Table 2. Surprisal at the last `that`, by CP depth", _depths("cp")),
        table("Table 3. Surprisal at the last preposition, by PP depth", _depths("pp")),
        table("Surprisal at the preposition, by its noun, and in the paper's own pair", nouns | example),
        Table("Subject PP minus object PP, in pairs", ["", *groups], [row for row in gaps if any(row[1:])], tested),
        table("Depth apart from length: probes with one length and one position of the mask", matched),
        table(f"Surprisal that the mask is any of {prepositions}", places | pp, key="any"),
        table("Position alone: a probe of depth 1, moved to where a deeper one has its mask", moved),
        table("On the data set's own held-out sentences", pair | cp | pp, "held_out"),
    ]
    return [table for table in made if table.rows]


def print_tables(folders: dict[str, Path]) -> None:
    """Of these finished runs, each in a column of this name."""
    if RANK == 0:
        groups = {name: [run_folder.summary(folder)] for name, folder in folders.items()}
        print("\n".join(table.text() for table in surprisal_tables(groups)), end="")
