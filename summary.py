"""Tables over the records of several runs. Runs that differ only in their seed are pooled."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any, NamedTuple

import paper
from run_folder import Record
from scoring import Result
from systems import Spec
from tables import Table, percent

Groups = dict[str, list[Record]]
FREE = ", unconstrained"  # ends the name of a system that is scored without its constraints


def data_name(record: Record) -> str:
    return record["data"]["benchmark"] or Path(record["data"]["name"]).name


def system_name(record: Record) -> str:
    flags = record["flags"]
    if record["kind"] == "mlm":
        return flags["recipe"]
    parts = Spec.of(record).words("random weights", "made-up words")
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
    sets = defaultdict(list)
    for record in records:
        sets[data_name(record)].append(record)
    return list(sets.values())


def spread(values: Sequence[float], digits: int = 1) -> str:
    """Mean ± standard deviation over seeds."""
    if not values:
        return ""
    return f"{mean(values):.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(values) > 1 else "")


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

    def table(title: str, rows: dict[str, tuple[str, int]], source: str = "generated", key: str = "word") -> Table:
        with_paper, body = key == "word" and any(place in published for place in rows.values()), []
        for label, place in rows.items():
            if (found := cells([first], source, *place)) and key in found[0]:
                beside = [str(published.get(place, ""))] * with_paper + [f"{found[0]['unigram']:.2f}"] * (key == "word")
                ours = (interval([cell[key] for cell in cells(runs, source, *place)]) for runs in groups.values())
                body.append([label, str(found[0]["n"]), *beside, *ours])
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
        row("held-out loss", lambda runs: spread([run["dev_loss"] / math.log(2) for run in runs], 2)),
    ]
    baselines = "Bits a masked token of dev. A uniform guess gives {uniform:.2f}, and a unigram model {unigram:.2f}."
    baselines = baselines.format_map(first["surprisal"])
    pairs = {"object PP": ("object_pp", 1), "subject PP": ("subject_pp", 1)}
    all_pairs = pairs | {"subject PP, at the object's position": ("embedded_subject_pp", 1)}
    gaps = [row("same words", gap("subject_pp")), row("same position", gap("embedded_subject_pp"))]
    moved = depths("cp_moved", "CP 1 at the place of") | depths("pp_moved", "PP 1 at the place of")
    prepositions = ", ".join(first["surprisal"]["prepositions"])
    own = pairs | depths("cp", "CP depth") | depths("pp", "PP depth")
    tested = f"{note} p is from a sign-flip test{seeds and ', the largest over seeds'}."
    made = [
        Table(f"What each model learnt of {data_name(first)}", ["", *groups], fit, baselines),
        table("Table 1. Surprisal at the preposition", all_pairs),
        table("Table 2. Surprisal at the last `that`, by CP depth", depths("cp")),
        table("Table 3. Surprisal at the last preposition, by PP depth", depths("pp")),
        Table("Subject PP less object PP, in pairs", ["", *groups], gaps, tested),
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
            [key, str(unit["n"]), f"{100 * unit['correct']:.1f}"]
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
    return [
        *made,
        Table(f"Rank correlation of surprisal with accuracy: {name}", ["", "n", *["rho"] * len(links)], rows, note),
    ]


# ---------------------------------------------------------------- Experiment 2


class System(NamedTuple):
    runs: list[Record]
    gen: list[Result]
    test: list[Result]


def score(run: Record, split: str, free: bool = False) -> Result | None:
    """The run's fullest standard evaluation on a split of its own data. `free` asks for one without constraints."""
    fitting = [
        result
        for result in run["scores"].values()
        if (result["split"], result.get("checksum")) == (split, run["data"]["checksums"].get(split))
        and (result["metric"], result["ignore_case"], result["category"], result["skip"])
        == ("semantic", False, None, None)
        and free == (run["flags"]["target"] == "frames" and not result["constrained"])
    ]
    return max(fitting, key=lambda result: result["overall"]["total"], default=None)


def systems(records: Sequence[Record]) -> dict[str, System]:
    """Each system that has been evaluated."""
    found = {}
    for name, runs in group(records, "parser").items():
        for free in False, True:
            gen, test = ([result for run in runs if (result := score(run, split, free))] for split in ("gen", "test"))
            if gen or test:
                found[name + FREE * free] = System(runs, gen, test)
    return found


def percents(results: list[Result], name: str) -> list[float]:
    return [tally["percent"] for result in results if (tally := result["categories"].get(name) or result.get(name))]


def accuracy_tables(records: Sequence[Record]) -> list[Table]:
    """For runs that are all on benchmarks, or all on other data."""
    found, benchmark = systems(records), records[0]["data"]["benchmark"]
    if not found:
        return []
    names = [name for name in paper.ACCURACY if name != "test"]
    rows = [[system, *(str(values[i]) for values in paper.ACCURACY.values())] for i, system in enumerate(paper.SYSTEMS)]
    rows, costs = rows if benchmark else [], []
    for system, (runs, gen, test) in found.items():
        figures = [*(percents(gen, name) for name in names), percents(test, "overall"), percents(gen, "overall")]
        rows.append([system, *map(spread, figures)])
        sizes = ["/".join(sorted({f"{result['overall']['total']:,}" for result in side})) for side in (gen, test)]
        seeds = ", ".join(str(run["seed"]) for run in runs)
        work = [spread([run["seconds"] / 60 for run in runs]), spread([run["examples_seen"] for run in runs], 0)]
        costs.append([system, ", ".join(sorted({run["hardware"] for run in runs})), seeds, *work, *sizes])
    note = "Semantic exact match in per cent: mean ± standard deviation over seeds. "
    if benchmark:
        note += "The first four rows are as the paper prints them; the rest were measured here. "
    on_gen = [result for system in found.values() for result in system.gen]
    on_test = [result for system in found.values() for result in system.test]
    caveats = {result["caveat"] for result in on_gen or on_test}
    note += " ".join(sorted(filter(None, caveats)))
    header = ["", "subject PP", "CP", "PP", *(name.replace("_", " ") for name in names[3:]), "test", "all gen"]
    cost_header = ["", "hardware", "seeds", "minutes", "examples", "gen rows", "test rows"]
    categories = {name: None for result in on_gen for name in result["categories"]}
    full = [
        [name, *(spread(percents(system.gen, name)) for system in found.values())]
        for name in [*categories, "structural", "lexical", "overall"]
    ]
    return [
        Table("Table 4. Accuracy", header, rows, note),
        Table("What each row cost", cost_header, costs, left=2),
        Table("Accuracy on gen, by category", ["", *found], full),
    ]
