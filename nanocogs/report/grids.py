"""The paper's Tables 1 to 4 and their like: which results stand together, and in which row and column."""

import math
import re

from nanocogs import published, results
from nanocogs.files import Record
from nanocogs.report.formats import Grid, Line
from nanocogs.report.stats import Estimate
from nanocogs.report.systems import SEED, System, grouped, in_words, trained_on

PAPERS = [name.replace("_", " ") for name in published.TABLE_4.percent if name != "test"]
TOTALS = ["gen overall", "test overall", "dev overall", "overall"]
BIASED = "Its tags or rules were designed knowing the gaps that COGS tests."
CONDITIONS = {"max_length": "at most {} tokens", "ignore_case": "ignoring case", "extract": "answers extracted"}
CONDITIONS |= {"overlap": "including rows that it was trained on", "allow_overlap": "with --allow-overlap"}
SURPRISAL = "A row is a sentence with one word to predict; its surprisal is -log2 of that word's probability, in bits."
DEEPEST = 12
Place = tuple[str, int]  # the structure and depth of some probes


def _by_depth(structure: str) -> dict[str, Place]:
    """The paper's depths and our deepest, and the controls for the last two."""
    depths = [*(depth for name, depth in published.SURPRISAL if name == structure), DEEPEST]
    columns = {f"depth {depth}": (structure, depth) for depth in depths}
    return columns | {f"control for {depth}": (f"{structure}_moved", depth) for depth in depths[-2:]}


_PAIR = {"object PP": ("object_pp", 1), "subject PP": ("subject_pp", 1), "control": ("embedded_subject_pp", 1)}
_MOVED = "A control is a probe of depth 1, moved to the position that the deeper one has."
TABLES = [
    ("Table 1. Surprisal at the preposition", _PAIR, "The control is a subject PP at the object PP's position."),
    ("Table 2. Surprisal at the last 'that' of nested CPs", _by_depth("cp"), _MOVED),
    ("Table 3. Surprisal at the last preposition of nested PPs", _by_depth("pp"), _MOVED),
]


def surprisal(system: System, structure: str, depth: int) -> list[Estimate]:
    """Each seed's measurement of these probes; or none, unless all have as many."""
    found = [run["surprisal"]["generated"]["cells"].get(structure, {}).get(str(depth)) for run in system.runs]
    if not all(cell and cell["n"] == found[0]["n"] for cell in found):
        return []
    return [Estimate(mean, mean - half, mean + half, found[0]["n"]) for mean, half in (cell["word"] for cell in found)]


def papers(system: System) -> dict[Place, float]:
    return published.SURPRISAL if system.runs[0]["data"].get("benchmark") == published.SURPRISAL_DATA else {}


def of_surprisal(models: list[System]) -> list[Grid]:
    """Tables 1 to 3, for the language models of one data set."""
    data = in_words(trained_on(models[0].runs[0]))
    known = papers(models[0])
    grids = []
    for text, columns, control in TABLES:
        ours = [Line(m.name, m.seeds, {c: surprisal(m, *place) for c, place in columns.items()}, []) for m in models]
        theirs = {"published, with no unit": {c: known[place] for c, place in columns.items() if place in known}}
        grids.append(Grid(f"{text}, on {data}", list(columns), ours, theirs, f"{SURPRISAL} {control}"))
    return grids


def step_of(result: Record) -> int | None:
    """That of the weights that were scored, unless they are a finished run's final ones."""
    return result.get("step") or result.get("unfinished", {}).get("steps")


def decoding(result: Record, target: str) -> str:
    """Empty for the usual way, except with verbatim targets: only those have the two decodings."""
    if target.startswith("frames") and not result.get("constrained"):
        return "unconstrained"
    rule: str = result.get("variables", "greedy")
    if rule == "greedy" and target != "verbatim":
        return ""
    settings = [f"{key}={result[key]}" for key in ("beams", "top_p", "seed") if key in result]
    return ", ".join([results.RULES.get(rule, rule), *settings])


def conditions(result: Record) -> list[str]:
    """What a reader must know to take a score rightly, besides its gold, its rows and its metric."""
    return [phrase.format(result[key]) for key, phrase in CONDITIONS.items() if result.get(key)]


def title(result: Record) -> str:
    """The metric, the gold, and whether the score is on only a part of its rows."""
    gold = "".join(result["gold"].rsplit(f" {result['split']}", 1))  # without the split
    text = f"{results.METRICS.get(result['metric'], result['metric'])} on {in_words(gold)}"
    if result.get("missing"):
        return f"{text}, only on the rows that have a prediction"
    return f"{text}, on samples of the rows" if any(map(result.get, ("limit", "skip", "category"))) else text


def rows_of(result: Record) -> tuple:
    """Equal for results on the same rows, by the same metric."""
    sample = (result.get(key) or 0 for key in ("limit", "skip", "missing"))
    return result["gold"], result.get("checksum"), result["metric"], *sample, *sorted(result["categories"])


def label(name: str, result: Record, target: str = "", data: str = "") -> str:
    """A system's name, and whatever is unusual in how it was scored. `data` is what it was trained on."""
    words = [name, f"at step {step_of(result):,}" if step_of(result) else "", decoding(result, target)]
    if data and not result["gold"].startswith(f"{data} "):
        words.append(f"trained on {in_words(data)}")
    words += [phrase for phrase in conditions(result) if phrase not in name]
    return ", ".join(filter(None, words))


def of_run(system: System, run: Record) -> list[Record]:
    """The results of the latest weights that were scored, each with the `label` of its row and its `run_seed`."""
    target = "grammar" if run["flags"]["arch"] == "grammar" else run["flags"]["target"]
    latest = max((step_of(result) or math.inf for result in run["scores"].values()), default=0)
    scores = []
    for result in sorted(run["scores"].values(), key=lambda result: decoding(result, target) not in ("", "greedy")):
        if (step_of(result) or math.inf) == latest:
            name = label(system.name, result, target, trained_on(run))
            caveat = f"{BIASED} {result['caveat']}" if target in ("frames", "grammar") else result["caveat"]
            scores.append(result | {"label": name, "run_seed": run["seed"], "caveat": caveat})
    return scores


def of_file(stem: str, lines: list[Record]) -> list[Record]:
    """Likewise for scores made elsewhere. They are named after their file, and a "seed3" in its name is their seed."""
    scores = []
    for number, line in enumerate(lines, 1):
        run = line.get("run", {})  # of evaluate.py --run
        name = SEED.sub("", stem) or "scores"
        if len(lines) > 1:  # each may be of any system
            name += f" ({SEED.sub('', run['folder']).rstrip('/')})" if "folder" in run else f" (line {number})"
        seed = run.get("seed", ", ".join(SEED.findall(stem)))
        decodings = [line, line | line["fresh_variables"]] if "fresh_variables" in line else [line]
        for result in decodings:
            text = label(name, result, run.get("target", ""), run.get("data", ""))
            scores.append(result | {"label": text, "run_seed": seed})
    return scores


def snapshots(run: Record) -> list[Record]:
    """The greedy and fresh-variable results on whichever rows were scored at the most steps."""
    ways = "", "greedy", results.RULES["fresh"]
    usual = [result for result in run["scores"].values() if decoding(result, run["flags"]["target"]) in ways]
    series = grouped(usual, lambda result: (rows_of(result), *conditions(result)))
    return max(series, key=lambda alike: (len(set(map(step_of, alike))), alike[0]["split"] == "test"), default=[])


def of_accuracy(scores: list[Record]) -> list[Grid]:
    """A table has one gold and one metric, and never both a part of the rows and all of them. Table 4 comes first."""
    checksums: dict[str, str] = {}  # the first of each gold. Other gold of that name gets another table
    by_title: dict[str, list[Record]] = {}
    for score in scores:
        text = title(score)
        if score.get("checksum") and checksums.setdefault(score["gold"], score["checksum"]) != score["checksum"]:
            text += f" (another file, {score['checksum'][:7]})"
        by_title.setdefault(text, []).append(score)
    grids = [_grid(text, by_title[text]) for text in sorted(by_title)]
    return sorted(grids, key=lambda grid: not grid.title.startswith("Table 4"))


def _column(result: Record, category: str) -> str:
    if category == "(overall)":
        return f"{result['split']} overall" if result["split"] else "overall"
    words = category.replace("_", " ")
    return f"{result['split']}: {words}" if result["split"] in ("test", "dev") else words


def _estimates(result: Record) -> dict[str, Estimate]:
    """By column. A score on chosen categories has no total."""
    pooled = results.groups(result) | {"(overall)": result["overall"]}
    tallies = (result["categories"] if result.get("category") else pooled).items()
    return {_column(result, name): Estimate(t["percent"], t["low"], t["high"], t["total"]) for name, t in tallies}


def _grid(text: str, scores: list[Record]) -> Grid:
    lines: dict[tuple[str, str], Line] = {}
    theirs: dict[str, dict[str, float]] = {}
    note = "Per cent."
    # Seeds are pooled where they have the same rows. Two seeds with missing rows may miss different ones.
    for pool in grouped(scores, lambda s: (s["label"], rows_of(s), s["run_seed"] if s.get("missing") else None)):
        first = pool[0]
        by_seed = {str(score["run_seed"]): _estimates(score) for score in pool}
        seeds = ", ".join(by_seed)
        line = lines.setdefault((first["label"], seeds), Line(first["label"], seeds, {}, []))
        for column, estimate in _estimates(first).items():
            if column not in line.cells or estimate.rows > line.cells[column][0].rows:  # of two samples, the larger
                line.cells[column] = [estimates[column] for estimates in by_seed.values()]
        # A caveat's sentences stand singly, as most are shared. Those that count odd outputs stay with evaluate.py.
        sentences = [sentence for score in pool for sentence in re.split(r"(?<=\.) ", score["caveat"])]
        line.notes.extend(sentence for sentence in sentences if re.match(r"(?!In \d)[A-Za-z]", sentence))
        if beside := results.published_beside(first):
            note = f"Per cent. Published figures are from {beside.source}."
            for category, figures in beside.percent.items():
                for system, figure in zip(beside.systems, figures, strict=True):
                    theirs.setdefault(f"published: {system}", {})[_column(first, category)] = figure
    columns = list(dict.fromkeys(column for line in lines.values() for column in line.cells))
    number = "Table 4. " if published.TABLE_4.source in note else ""
    return Grid(number + text, columns, list(lines.values()), theirs, note)


def pages(grid: Grid) -> list[Grid]:
    """First the totals, after the paper's categories or a few others; then the rest, as many as fit side by side."""
    rest = [column for column in grid.columns if column not in TOTALS]
    first = rest if len(rest) <= len(PAPERS) else [column for column in PAPERS if column in rest]
    rest = [column for column in rest if column not in first]
    shares = [first + [column for column in TOTALS if column in grid.columns]]
    shares += [rest[i : i + len(PAPERS)] for i in range(0, len(rest), len(PAPERS))]
    return [grid._replace(columns=columns) for columns in shares]
