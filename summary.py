"""Records of several runs, pooled where they differ only in their seed; and Experiment 1's tables over them."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import benchmarks
import paper
import stats
from cli import duration
from run_folder import Record
from systems import Spec
from tables import Table, percent, spread

Groups = dict[str, list[Record]]
RECIPES = {
    "paper": "the paper's 3 epochs from random weights",
    "converged": "from random weights until it levels off",
    "pretrained": "the hub's, with no training here",
    "shifted": "from random weights, with sentences at random positions",
}
ARCHS = {
    "cbr": "Timkey and Linzen's cue-based retrieval model, from random weights: it has no positions",
    "gpt2": "a pretrained GPT-2, with no training here",
}
PLACES = {  # of controls.py
    "object": "on an object",
    "subject": "on the subject of a transitive",
    "embedded": "the same, at the object's position",
    "intransitive": "on the subject of an intransitive",
}


def data_name(record: Record) -> str:
    return record["data"]["benchmark"] or Path(record["data"]["name"]).name


def system_name(record: Record) -> str:
    flags = record["flags"]
    if record["kind"] == "mlm" and flags["arch"] == "cbr":
        attention = {"learnt": "", "none": "no attention"}.get(flags["attention"], f"{flags['attention']} attention")
        tags = {1: "", 0: "no supertags"}.get(flags["alpha"], f"alpha {flags['alpha']:g}")
        return ", ".join(filter(None, ["cue-based", attention, tags]))
    if record["kind"] == "mlm":
        return Path(flags["model"]).name if flags["arch"] == "gpt2" else flags["recipe"]
    parts = Spec.of(record).words("random weights", "made-up words")
    parts += ["with sampled pairs"] if record["data"].get("made", {}).get("sample") else []
    return ", ".join(parts if data_name(record) == paper.DATA else [*parts, data_name(record)])


def group(records: Sequence[Record], kind: str) -> Groups:
    """By system. If two systems have one name, it is followed by the flags in which they differ."""
    named: dict[str, dict[str, dict[int, Record]]] = defaultdict(lambda: defaultdict(dict))
    for record in records:
        if record["kind"] == kind:
            flags = {key: value for key, value in record["flags"].items() if key != "seed" and value is not None}
            settings = json.dumps([flags, record["data"]["checksums"]], sort_keys=True)
            named[system_name(record)][settings].setdefault(record["seed"], record)
    groups: Groups = {}
    for name, variants in named.items():
        runs = [[seeds[seed] for seed in sorted(seeds)] for seeds in variants.values()]
        known = {key: None for seeds in runs for key in seeds[0]["flags"] if key != "seed"}
        keys = [key for key in known if len({seeds[0]["flags"].get(key) for seeds in runs}) > 1]
        for seeds in runs:
            label = ", ".join([name, *(f"{key} {seeds[0]['flags'].get(key)}" for key in keys)])
            groups[label if label not in groups else f"{label} ({len(groups) + 1})"] = seeds
    return groups


def by_data(records: Sequence[Record]) -> list[list[Record]]:
    """The paper's data first, then SLOG."""
    sets = defaultdict(list)
    for record in records:
        sets[data_name(record)].append(record)
    return [sets[name] for name in sorted(sets, key=lambda name: (name != paper.DATA, name != "slog", name))]


def about_model(record: Record) -> str:
    flags = record["flags"]
    return ARCHS.get(flags["arch"]) or f"a BERT, {RECIPES.get(flags['recipe'], 'by a recipe of its own')}"


def spent(runs: list[Record]) -> str:
    return duration(mean(run["seconds"] for run in runs))


# ---------------------------------------------------------------- Experiment 1


def cells(runs: list[Record], source: str, structure: str, depth: int) -> list[dict[str, Any]]:
    found = (run["surprisal"][source]["cells"].get(structure, {}).get(str(depth)) for run in runs)
    return [cell for cell in found if cell]


def interval(pairs: Sequence[Sequence[float]]) -> str:
    """Each seed's (mean, half-width), as one cell."""
    if not pairs:
        return ""
    means, halves = zip(*pairs, strict=True)
    return f"{mean(means):.2f} ± {mean(halves):.2f}" + (f" (sd {stdev(means):.2f})" if len(means) > 1 else "")


def surprisal_tables(records: Sequence[Record]) -> list[Table]:
    """For runs on one data set."""
    groups, first = group(records, "mlm"), records[0]
    seeds = " In brackets, the standard deviation over seeds." * any(len(runs) > 1 for runs in groups.values())
    published = paper.SURPRISAL if first["data"]["benchmark"] == paper.SURPRISAL_DATA else {}
    note = f"Bits, mean ± 95% interval over probes.{seeds} "
    note += "The paper states no unit." if published else f"{data_name(first)} is not the benchmark of these tables."
    kinds = {name.split(",")[0]: about_model(runs[0]) for name, runs in groups.items()}
    note += f" The models: {'; '.join(f'“{name}” is {text}' for name, text in kinds.items())}."

    def table(title: str, rows: dict[str, tuple[str, int]], source: str = "generated", key: str = "word") -> Table:
        with_paper, body = key == "word" and any(place in published for place in rows.values()), []
        for label, place in rows.items():
            found = [[cell for cell in cells(runs, source, *place) if key in cell] for runs in groups.values()]
            if any(found):
                one = next(filter(None, found))[0]
                beside = [str(published.get(place, ""))] * with_paper + [f"{one['unigram']:.2f}"] * (key == "word")
                body.append([label, str(one["n"]), *beside, *(interval([c[key] for c in each]) for each in found)])
        return Table(
            title, ["", "probes", *["published"] * with_paper, *["unigram"] * (key == "word"), *groups], body, note
        )

    def depths(structure: str, label: str = "depth") -> dict[str, tuple[str, int]]:
        return {f"{label} {depth}": (structure, depth) for depth in range(1, 13)}

    def row(label: str, cell: Callable[[list[Record]], str]) -> list[str]:
        return [label, *map(cell, groups.values())]

    def gap(structure: str) -> Callable[[list[Record]], str]:
        def cell(runs: list[Record]) -> str:
            pairs = [pair for run in runs if (pair := run["surprisal"]["generated"]["pairs"].get(structure))]
            if not pairs:
                return ""
            return f"{interval([pair['gap'] for pair in pairs])}, p = {max(pair['p'] for pair in pairs):.2g}"

        return cell

    fit = [
        row("seeds", lambda runs: ", ".join(str(run["seed"]) for run in runs)),
        row("steps", lambda runs: spread([run["steps"] for run in runs], 0).removesuffix(" ± 0")),
        row("training", spent),
        row("held-out loss", lambda runs: spread([run["dev_loss"] / math.log(2) for run in runs], 2)),
    ]
    baselines = (
        "Bits a token of dev. On the first model's, chance gives {uniform:.2f}, and a unigram model {unigram:.2f}."
    )
    baselines = baselines.format_map(first["surprisal"])
    pairs = {"object PP": ("object_pp", 1), "subject PP": ("subject_pp", 1)}
    all_pairs = pairs | {"subject PP, at the object's position": ("embedded_subject_pp", 1)}
    gaps = [row("same words", gap("subject_pp")), row("same position", gap("embedded_subject_pp"))]
    animacy = {
        f"{text}, {kind}": (f"{place}_{kind}", 1) for kind in ("animate", "thing") for place, text in PLACES.items()
    }
    gaps += [row(label, gap(structure)) for label, (structure, _) in animacy.items() if "object_" not in structure]
    sites = {
        (name[:2], int(name[6:]))
        for run in records
        for name in run["surprisal"]["generated"]["cells"]
        if "_at_" in name
    }
    matched: dict[str, tuple[str, int]] = {}
    for kind, site in sorted(sites):
        matched |= depths(f"{kind}_at_{site}", f"mask at word {site}, {kind.upper()} depth")
    moved = depths("cp_moved", "CP 1 at the place of") | depths("pp_moved", "PP 1 at the place of")
    prepositions = ", ".join(first["surprisal"]["prepositions"])
    own = pairs | depths("cp", "CP depth") | depths("pp", "PP depth")
    tested = f"{note} p is from a sign-flip test{seeds and ', the largest over seeds'}."
    made = [
        Table(f"What each model learnt of {data_name(first)}", ["", *groups], fit, baselines),
        table("Table 1. Surprisal at the preposition", all_pairs),
        table("Table 2. Surprisal at the last `that`, by CP depth", depths("cp")),
        table("Table 3. Surprisal at the last preposition, by PP depth", depths("pp")),
        table(
            "Surprisal at the preposition, by its noun: the paper's example is a thing, with an intransitive", animacy
        ),
        Table("Subject PP less object PP, in pairs", ["", *groups], [row for row in gaps if any(row[1:])], tested),
        table("Depth apart from length: probes with one length and one position of the mask", matched),
        table(f"Surprisal that the mask is any of {prepositions}", all_pairs | depths("pp", "PP depth"), key="any"),
        table("Position alone: a probe of depth 1, moved to where a deeper one has its mask", moved),
        table("On the data set's own held-out sentences", own, "held_out"),
    ]
    return [table for table in made if any(any(row[1:]) for row in table.rows)]


def link_tables(name: str, links: Sequence[dict[str, Any]]) -> list[Table]:
    """`links` are those of one parser's verdicts with each seed of one language model."""
    made = []
    for level in "category", "depth":
        rows = [
            [key, str(unit["n"]), percent(100 * unit["correct"])]
            + [
                spread([link[level][key][measure] for link in links], 2) if measure in unit else ""
                for measure in ("sentence", "site")
            ]
            for key, unit in links[0][level].items()
        ]
        header = [level, "rows", "% correct", "bits a word", "bits at the site"]
        made += [Table(f"Surprisal and accuracy by {level}: {name}", header, rows)] * bool(rows)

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
    return [
        *made,
        Table(f"Rank correlation of surprisal with accuracy: {name}", ["", "n", *["rho"] * len(links)], rows, note),
    ]


def __getattr__(name: str) -> Any:
    """The names that a release had here. They need no torch, so they do not go through released.py."""
    if name not in ("FREE", "System", "score", "systems", "percents", "accuracy_tables"):
        raise AttributeError(f"module 'summary' has no attribute {name!r}")
    import accuracy

    return getattr(accuracy, name)
