"""Experiment 2's tables, over the records of several parsers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import mean
from typing import NamedTuple

import benchmarks
import paper
import summary
from run_folder import Record
from scoring import METRICS, Result
from summary import data_name, group, is_the_papers, last_scored, step_of
from systems import OUTSIDE, Spec
from tables import Table, percent, spread

FREE, FRESH, UNSHARED, _SAMPLING = ", unconstrained", ", fresh variables", ", no shared piece", ", sampling"
WAYS = {  # of decoding: each ends the name of a system that is scored so
    "": "",
    FREE: "takes its first choice everywhere, even if that gives no well-formed LF",
    FRESH: "all unused variable numbers compete as one choice",
    UNSHARED: "greedy, but never a number that shares its first token with others",
    _SAMPLING: "draws each token at random, by its probability",
}
HEADINGS = dict(zip([*paper.STRUCTURAL, "overall"], ("subject PP", "deep CPs", "deep PPs", "all gen"), strict=True))


class System(NamedTuple):
    runs: list[Record]
    gen: list[Result]
    test: list[Result]


def way(run: Record, result: Result) -> str:
    if Spec.of(run).system.constrained and not result["constrained"]:
        return FREE
    if result.get("variables") == "sample":
        return _SAMPLING if result.get("top_p") in (None, 1) else f", top-p {result['top_p']:g}{_SAMPLING}"
    return {"fresh": FRESH, "unshared": UNSHARED}.get(result.get("variables", ""), "")


def way_of(name: str) -> str:
    return max(filter(name.endswith, WAYS))


def _ways(runs: Sequence[Record]) -> list[str]:
    return sorted({way(run, result) for run in runs for result in run["scores"].values()})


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
    """The fullest standard evaluation of the run's last weights. `free` asks for one without constraints."""
    found = standard(run, split, FREE if free else how)
    return next((r for r in found if not r["category"] and step_of(r) == last_scored(run)), None)


def fullest(run: Record, split: str, how: str) -> Result | None:
    """The same, with each category from the evaluation that has most of its rows."""
    if not (result := score(run, split, how=how)):
        return None
    every = [r["categories"] for r in standard(run, split, how) if step_of(r) == step_of(result)]
    tallies = {name: [each[name] for each in every if name in each] for name in result["categories"]}
    return result | {"categories": {name: max(found, key=lambda t: t["total"]) for name, found in tallies.items()}}


def systems(records: Sequence[Record]) -> dict[str, System]:
    """Each system that has been evaluated, in each way of decoding."""
    found = {}
    for name, runs in group(records, "parser").items():
        for how in _ways(runs):
            gen, test = ([result for run in runs if (result := fullest(run, split, how))] for split in ("gen", "test"))
            if gen or test:
                found[name + how] = System(runs, gen, test)
    return found


def percents(results: list[Result], name: str) -> list[float]:
    return [tally["percent"] for result in results if (tally := result["categories"].get(name) or result.get(name))]


def figures_of(system: System, column: str) -> list[float]:
    """Each seed's, for "test", "overall" or a category of gen."""
    return percents(system.test, "overall") if column == "test" else percents(system.gen, column)


def examples_at(run: Record, step: int | None) -> int:
    """How many examples the weights of this step had seen; for None, the finished run."""
    if step is None:
        return run["examples_seen"]
    return next((p["examples"] for p in run["curve"] if p["step"] == step), step * run["flags"]["batch_size"])


def about(run: Record, name: str) -> str:
    spec = Spec.of(run)
    parts = [{"pretrained": "pretrained", "random": "not pretrained"}.get(spec.init or ""), spec.system.about]
    if seen := run.get("exposure"):
        parts.append(f"first saw {seen['sentences']:,} sentences without LFs, for {seen['steps']:,} steps")
    constraints = "decoding is constrained to well-formed LFs" if spec.system.constrained else ""
    return "; ".join(filter(None, [*parts, WAYS[way_of(name)] or constraints]))


def _training(runs: list[Record]) -> str:
    """By what recipe, for how long and where."""
    run = runs[0]
    said = f"Trained on {mean(examples_at(each, last_scored(each)) for each in runs):,.0f} examples"
    said += f" ({summary.recipe_of(run)})" if run["flags"].get("lr") else ""
    if not run["finished"]:
        planned = max(result["unfinished"]["of"] for result in run["scores"].values() if result.get("unfinished"))
        return f"{said}. Unfinished: scored at step {last_scored(run):,} of {planned:,}."
    on_gpu = run.get("device") == "cuda"
    hardware = ", ".join(sorted({each["hardware"].split(", ")[-1 if on_gpu else 0] for each in runs}))
    threads = "" if on_gpu else f", threads: {run.get('threads', 1)}"
    return f"{said}. It took {summary.spent(runs)} on {hardware}{threads}."


def _sizes(found: Sequence[System]) -> str:
    gen = {tally["total"] for system in found for result in system.gen for tally in result["categories"].values()}
    test = {result["overall"]["total"] for system in found for result in system.test}
    parts = []
    for sizes, unit in (gen, "rows a gen category"), (test, "rows of test"):
        if sizes:
            parts.append(f"{' to '.join(f'{n:,}' for n in sorted({min(sizes), max(sizes)}))} {unit}")
    return f"Scored on {' and '.join(parts)}."


def remark(name: str, system: System) -> str:
    """What a row is, what it cost, and how many rows it was scored on."""
    if Spec.of(system.runs[0]).arch == OUTSIDE:
        return f"Predictions made elsewhere. {_sizes([system])}"
    what, seeds = about(system.runs[0], name), ", ".join(str(run["seed"]) for run in system.runs)
    return f"{what[0].upper()}{what[1:]}. {_training(system.runs)} Seeds: {seeds}. {_sizes([system])}"


def caveats(found: dict[str, System]) -> str:
    """Each once, after the names of its systems unless it is of the data. Counts and advice stay with evaluate.py."""
    said: dict[str, set[str]] = defaultdict(set)
    for name, (runs, gen, test) in found.items():
        for sentence in (sentence for result in gen or test for sentence in re.split(r"(?<=\.) ", result["caveat"])):
            needless = "not the benchmark" in sentence and data_name(runs[0]) not in benchmarks.SOURCES
            if sentence[:1].isalpha() and not needless:
                said[sentence].add(name)
    said = {s: names for s, names in said.items() if not any(other.startswith(f"{s[:-1]}, ") for other in said)}
    of_data = [s for s, names in said.items() if "check sums" in s or len(names) == len(found)]
    return " ".join(s if s in of_data else f"{'; '.join(sorted(names))}: {s}" for s, names in said.items())


def accuracy_tables(records: Sequence[Record]) -> list[Table]:
    """For each data set, a row a system and then, if gen has categories, a column a system."""
    return [table for runs in summary.by_data(records) if (found := systems(runs)) for table in tables_of(runs, found)]


def tables_of(records: Sequence[Record], found: dict[str, System]) -> list[Table]:
    data, ours = data_name(records[0]), list(found.values())
    others = benchmarks.PUBLISHED.get(records[0]["data"]["benchmark"]) or benchmarks.Published("", (), {})
    columns = [c for c in [*paper.ACCURACY, "overall"] if any(figures_of(system, c) for system in ours)]
    rows = [
        [name, "", *(str(others.percent[c][i]) if c in others.percent else "" for c in columns)]
        for i, name in enumerate(others.systems if others.percent.keys() & columns else ())
    ]
    remarks = *["As published."] * len(rows), *map(remark, found, ours)
    for name, system in found.items():
        seeds = max(len(system.gen), len(system.test))
        rows.append([name, str(seeds), *(spread(figures_of(system, c)) for c in columns)])
    metric = METRICS[(ours[0].gen + ours[0].test)[0]["metric"]]
    note = f"{metric} in per cent; with several seeds, mean ± standard deviation. {_sizes(ours)} "
    note += f"Published figures are from {others.source}. " if others.source else ""
    title = f"Table 4. Accuracy on {data}" if all(map(is_the_papers, records)) else f"Accuracy on {data}"
    header = ["system", "seeds", *(HEADINGS.get(c, c.replace("_", " ")) for c in columns)]
    main = Table(title, header, rows, (note + caveats(found)).strip(), remarks=remarks)

    on_gen = {name: system.gen for name, system in found.items() if system.gen}
    categories = list(dict.fromkeys(c for results in on_gen.values() for r in results for c in r["categories"]))
    if len(categories) < 2:
        return [main]
    beside = others.systems if others.percent.keys() >= set(categories) else ()
    rows = []
    for name in *categories, "structural", "lexical", "overall":
        if any(cells := [spread(percents(results, name)) for results in on_gen.values()]):
            published = others.percent.get(name, [""] * len(beside)) if beside else ()
            rows.append([name, *map(str, published), *cells])
    return [main, Table(f"Accuracy on {data} gen, by category", ["category", *beside, *on_gen], rows, note)]


def _how(run: Record, result: Result) -> str:
    phrases = {"limit": "{} rows a category", "skip": "all but {} rows a category", "max_length": "at most {} tokens"}
    phrases |= {"step": "weights of step {}", "seed": "sampling seed {}", "ignore_case": "ignoring case"}
    words = [way(run, result).lstrip(", "), *(text.format(result[k]) for k, text in phrases.items() if result.get(k))]
    words += [f"only {' '.join(result['category'])}"] if result["category"] else []
    words += (
        ["unfinished, at step {steps} of {of}".format_map(result["unfinished"])] if result.get("unfinished") else []
    )
    return ", ".join(filter(None, words))


def other_evaluations(records: Sequence[Record]) -> list[Table]:
    """Those that no other table or figure shows, nor a larger evaluation of the same kind."""
    rows = []
    for run in (run for runs in group(records, "parser").values() for run in runs):
        for result in run["scores"].values():
            shown = score(run, result["split"], how=way(run, result)) if result["split"] in ("gen", "test") else None
            if not shown or not is_standard(run, result) or shown.get("seed") != result.get("seed"):
                tally, name = result["overall"], f"{run['system']}, seed {run['seed']}"
                described = name, result["gold"], METRICS[result["metric"]], _how(run, result)
                rows.append([*described, f"{tally['correct']}/{tally['total']}", percent(tally["percent"])])
    header = ["system", "gold", "metric", "how", "correct", "%"]
    return [Table("Other evaluations", header, rows, left=4)] if rows else []


def exposure_tables(records: Sequence[Record]) -> list[Table]:
    """Surprisal at the paper's sites, for parsers that were exposed to sentences."""
    groups = group([run for run in records if run.get("exposure", {}).get("surprisal")], "parser")
    sites = {"object PP": "object_pp 1", "subject PP": "subject_pp 1"}
    sites["subject PP, at the object's position"] = "embedded_subject_pp 1"
    sites |= {f"{kind.upper()} depth {depth}": f"{kind} {depth}" for kind in ("cp", "pp") for depth in (1, 2, 4, 8, 12)}
    rows = [
        [label, *(spread([run["exposure"]["surprisal"][key] for run in runs], 2) for runs in groups.values())]
        for label, key in sites.items()
    ]
    note = "Bits for the masked word, after the sentences and before the pairs; mean ± standard deviation over seeds."
    return [Table("Surprisal after exposure", ["", *groups], rows, note)] if groups else []


def over_training(run: Record) -> dict[str, dict[int, float]]:
    """For each way of decoding, the score on test by the examples seen. Empty without scores of snapshots."""
    found = {}
    for how in _ways([run]):
        results = [result for result in standard(run, "test", how) if not result["category"]]
        size = next((result["overall"]["total"] for result in results if step_of(result)), None)
        if alike := [result for result in results if result["overall"]["total"] == size]:
            points = {examples_at(run, step_of(r) or run["best_step"]): r["overall"]["percent"] for r in alike}
            found[how] = dict(sorted(points.items()))
    return found
