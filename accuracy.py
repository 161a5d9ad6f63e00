"""Experiment 2's tables, over the records of several parsers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import mean
from typing import NamedTuple

import benchmarks
import paper
from run_folder import Record
from scoring import METRICS, Result
from summary import by_data, data_name, group, spent, spread, system_name
from systems import OUTSIDE, Spec
from tables import Table, percent

FREE, FRESH, UNSHARED = ", unconstrained", ", fresh variables", ", no shared piece"
WAYS = {  # of decoding: each ends the name of a system that is scored so
    "": "",
    FREE: "takes its first choice everywhere",
    FRESH: "all unused variable numbers compete as one choice",
    UNSHARED: "greedy, but never a number that shares its first token",
}


class System(NamedTuple):
    runs: list[Record]
    gen: list[Result]
    test: list[Result]


def is_the_papers(record: Record) -> bool:
    """One of Table 4's models, on its data."""
    spec = Spec.of(record)
    as_there = spec.system.papers and spec.init != "random" and not spec.nonce
    return as_there and not spec.expose and record["data"]["benchmark"] == paper.DATA and "made" not in record["data"]


def way(run: Record, result: Result) -> str:
    if Spec.of(run).system.constrained and not result["constrained"]:
        return FREE
    return {"fresh": FRESH, "unshared": UNSHARED}.get(result.get("variables", ""), "")


def way_of(name: str) -> str:
    return max(filter(name.endswith, WAYS))


def is_standard(run: Record, result: Result) -> bool:
    """Of a split of the run's own data, by its usual metric. It may be of some categories, or of a snapshot."""
    own = result["split"] and result.get("checksum") == run["data"]["checksums"].get(result["split"])
    usual = result["metric"] == ("semantic" if result.get("lfs", True) else "string")
    return bool(own and usual and not (result["ignore_case"] or result["skip"] or result.get("max_length")))


def standard(run: Record, split: str, how: str) -> list[Result]:
    """The largest first."""
    fitting = [run["scores"][label] for label in sorted(run["scores"], key=len)]
    fitting = [r for r in fitting if r["split"] == split and is_standard(run, r) and way(run, r) == how]
    return sorted(fitting, key=lambda result: -result["overall"]["total"])


def score(run: Record, split: str, free: bool = False, how: str = "") -> Result | None:
    """The run's fullest standard evaluation of all categories. `free` asks for one without constraints."""
    return next((r for r in standard(run, split, FREE if free else how) if not (r["category"] or r.get("step"))), None)


def fullest(run: Record, split: str, how: str) -> Result | None:
    """The same, with each category from the evaluation that has most of its rows."""
    if not (result := score(run, split, how=how)):
        return None
    every = [r["categories"] for r in standard(run, split, how) if not r.get("step")]
    tallies = {name: [each[name] for each in every if name in each] for name in result["categories"]}
    return result | {"categories": {name: max(found, key=lambda t: t["total"]) for name, found in tallies.items()}}


def systems(records: Sequence[Record]) -> dict[str, System]:
    """Each system that has been evaluated, in each way of decoding."""
    found = {}
    for name, runs in group(records, "parser").items():
        for how in WAYS:
            gen, test = ([result for run in runs if (result := fullest(run, split, how))] for split in ("gen", "test"))
            if gen or test:
                found[name + how] = System(runs, gen, test)
    return found


def percents(results: list[Result], name: str) -> list[float]:
    return [tally["percent"] for result in results if (tally := result["categories"].get(name) or result.get(name))]


def about(run: Record, name: str) -> str:
    spec = Spec.of(run)
    parts = [{"pretrained": "pretrained", "random": "not pretrained"}.get(spec.init or ""), spec.system.about]
    parts += ["trimmed vocabulary" if spec.trim_vocab and spec.system.papers else ""]
    if seen := run.get("exposure"):
        parts.append(f"first saw {seen['sentences']:,} sentences without LFs, for {seen['steps']:,} steps")
    constraints = "keeps to tags that form a whole graph" if spec.system.constrained else ""
    return "; ".join(filter(None, [*parts, WAYS[way_of(name)] or constraints]))


def remark(name: str, system: System) -> str:
    """What a row is, how many rows it was scored on, and what it cost."""
    runs, sizes = system.runs, sorted({t["total"] for result in system.gen for t in result["categories"].values()})
    scored = [f"{' to '.join(f'{n:,}' for n in sorted({sizes[0], sizes[-1]}))} rows a gen category"] if sizes else []
    scored += [f"{min(result['overall']['total'] for result in system.test):,} of test"] if system.test else []
    if Spec.of(runs[0]).arch == OUTSIDE:
        return f"Predictions made elsewhere. Scored on {' and '.join(scored)}."
    examples, threads = mean(run["examples_seen"] for run in runs), runs[0].get("threads", 0)
    share = f" ({examples / paper.EXAMPLES:.0%} of the paper's)" if is_the_papers(runs[0]) else ""
    hardware = {run["hardware"].split(", ")[-1 if run.get("device") == "cuda" else 0] for run in runs}
    where = "" if runs[0].get("device") == "cuda" else f"{threads} thread{'s' * (threads != 1)} of "
    cost = f"{examples:,.0f} examples{share} in {spent(runs)} on {where}{', '.join(sorted(hardware))}"
    seeds = f"; seed{'s' * (len(runs) > 1)} {', '.join(str(run['seed']) for run in runs)}"
    what = about(runs[0], name)
    return f"{what[0].upper()}{what[1:]}. Trained on {cost}{seeds}. Scored on {' and '.join(scored)}."


def caveats(found: dict[str, System]) -> str:
    """Each once: after the names of its systems, unless it is of the data."""
    said: dict[str, set[str]] = defaultdict(set)
    for name, (_, gen, test) in found.items():
        for result in gen or test:
            for sentence in filter(None, re.split(r"(?<=\.) ", result["caveat"])):
                said[sentence].add(name)
    said = {s: names for s, names in said.items() if not any(other.startswith(f"{s[:-1]}, ") for other in said)}
    of_data = re.compile("check sums|not the benchmark")
    return " ".join(s if of_data.search(s) else f"{', '.join(sorted(names))}: {s}" for s, names in said.items())


def accuracy_tables(records: Sequence[Record]) -> list[Table]:
    """For each data set, a row a system and then a column a system."""
    return [table for runs in by_data(records) if (found := systems(runs)) for table in tables_of(runs, found)]


def tables_of(records: Sequence[Record], found: dict[str, System]) -> list[Table]:
    data, on_gen = data_name(records[0]), [result for system in found.values() for result in system.gen]
    found = {name.replace(f", {data}", "", 1): system for name, system in found.items()}
    categories = list({name: None for result in on_gen for name in result["categories"]})
    like_cogs = data == paper.DATA or bool(set(paper.STRUCTURAL) & set(categories))
    columns = [*(paper.ACCURACY if like_cogs else ["test"]), "overall"]
    others = benchmarks.PUBLISHED.get(records[0]["data"]["benchmark"]) or benchmarks.Published("", (), {})
    rows = [
        [name, *(str(others.percent[c][i]) if c in others.percent else "" for c in columns)]
        for i, name in enumerate(others.systems)
    ]
    for name, system in found.items():
        figures = [percents(system.test, "overall") if c == "test" else percents(system.gen, c) for c in columns]
        rows.append([name, *map(spread, figures)])
    short = dict(zip([*paper.STRUCTURAL, "overall"], ("subject PP", "CP", "PP", "all gen"), strict=True))
    header = ["", *(short.get(c, c.replace("_", " ")) for c in columns)]
    metric = METRICS[next(result for s in found.values() for result in s.gen + s.test)["metric"]]
    note = f"{metric} in per cent; with several seeds, mean ± standard deviation. "
    note += f"Published figures are from {others.source}. " if others.source else ""
    title = f"Accuracy on {data}{', in the layout of Table 4' if like_cogs else ''}"
    title = f"Table 4. Accuracy on {data}" if all(map(is_the_papers, records)) else title
    beside = others.systems if categories and others.percent.keys() >= set(categories) else ()
    full = [
        [name, *map(str, others.percent.get(name, [""] * len(beside)) if beside else ())]
        + [spread(percents(system.gen, name)) for system in found.values()]
        for name in [*categories, *(("structural", "lexical") if like_cogs else ()), "overall"]
    ]
    by_category = Table(f"Accuracy on {data} gen, by category", ["", *beside, *found], full, note)
    remarks = *["As published."] * len(others.systems), *map(remark, found, found.values())
    return [Table(title, header, rows, note + caveats(found), remarks=remarks), *([by_category] if categories else [])]


def other_evaluations(records: Sequence[Record]) -> list[Table]:
    """Those that no other table shows."""
    rows = []
    for run in records:
        for result in run["scores"].values():
            if (
                not is_standard(run, result)
                or result["split"] == "dev"
                or not score(run, result["split"], False, way(run, result))
            ):
                given = {key: result.get(key) for key in ("limit", "skip", "max_length", "step", "category")}
                how = [way(run, result).lstrip(", "), "ignoring case" if result["ignore_case"] else ""]
                how += [
                    f"--{k.replace('_', '-')} {' '.join(v) if k == 'category' else v}" for k, v in given.items() if v
                ]
                tally, name = result["overall"], f"{system_name(run)}, seed {run['seed']}"
                described = name, result["gold"], METRICS[result["metric"]], ", ".join(filter(None, how))
                rows.append([*described, f"{tally['correct']}/{tally['total']}", percent(tally["percent"])])
    note = "--limit N is a fixed sample of N rows of each category, and --skip N is the rest."
    return [Table("Other evaluations", ["", "gold", "metric", "how", "correct", "%"], rows, note, 4)] if rows else []


def exposure_tables(records: Sequence[Record]) -> list[Table]:
    """Surprisal at the paper's sites, for parsers that were exposed to sentences."""
    groups = group([run for run in records if run.get("exposure", {}).get("surprisal")], "parser")
    sites = {"object PP": "object_pp 1", "subject PP": "subject_pp 1"}
    sites |= {f"{kind.upper()} depth {depth}": f"{kind} {depth}" for kind in ("cp", "pp") for depth in (1, 2, 4, 8, 12)}
    rows = [
        [label, *(spread([run["exposure"]["surprisal"][key] for run in runs], 2) for runs in groups.values())]
        for label, key in sites.items()
    ]
    note = "Bits for the masked word, after the sentences and before the pairs; mean ± standard deviation over seeds."
    return [Table("Surprisal after exposure", ["", *groups], rows, note)] if groups else []


def over_training(run: Record) -> dict[str, dict[int, float]]:
    """For each way of decoding, the score on test by the examples seen. Empty without scores of snapshots."""
    seen = {point["step"]: point["examples"] for point in run["curve"]}
    found: dict[str, dict[int, float]] = {}
    for how in WAYS:
        results = [r for r in standard(run, "test", how) if not r["category"]]
        sizes = [r["overall"]["total"] for r in results if r.get("step") in seen]
        points = {r.get("step") or run["best_step"]: r for r in results if sizes and r["overall"]["total"] == sizes[0]}
        if points:
            found[how] = {seen[step]: points[step]["overall"]["percent"] for step in sorted(points) if step in seen}
    return found
