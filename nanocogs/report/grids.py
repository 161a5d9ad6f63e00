"""The paper's Tables 1 to 4 and their like: which results stand together, and in which row and column."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from nanocogs import published
from nanocogs.cli import counted
from nanocogs.files import Record
from nanocogs.report.formats import Grid, Line
from nanocogs.report.records import Results
from nanocogs.report.stats import Estimate
from nanocogs.report.systems import SEED, System, group, grouped, in_words, trained_on
from nanocogs.scores import METRICS, RULE_SETTINGS, RULES, Score

PAPERS = [name.replace("_", " ") for name in published.TABLE_4.percent if name != "test"]
TOTALS = ["gen overall", "test overall", "dev overall", "overall"]
BIASED = "Its tags or rules were designed knowing the gaps that COGS tests."
SURPRISAL = "A row is a sentence with one word to predict; its surprisal is -log2 of that word's probability, in bits."
DEEPEST = 12
SPLIT = re.compile(r"[-_.](dev|test|gen)$")  # at the end of a file's name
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


class Entry(NamedTuple):
    """A score in a table."""

    label: str  # of its row
    seed: object
    score: Score
    system: str  # the name of those that differ only in their seed, or in how they were scored
    place: Path  # the run's folder, or the file
    evaluation: str = ""  # its name in its run


def scores_of(run: Record) -> list[Score]:
    return [Score.from_json(result) for result in run["scores"].values()]


def decoding(score: Score, target: str) -> str:
    """Empty for the usual way, except with verbatim targets: only those have the two decodings."""
    if target.startswith("frames") and not score.details.get("constrained"):
        return "unconstrained"
    rule = score.decoding.rule
    if rule == "greedy" and target != "verbatim":
        return ""
    settings = [f"{key}={getattr(score.decoding, key)}" for key in RULE_SETTINGS.get(rule, [])]
    return ", ".join([RULES.get(rule, rule), *settings])


def conditions(score: Score) -> list[str]:
    """What a reader must know to take a score rightly, besides its gold, its rows and its metric."""
    phrases = {
        f"at most {score.decoding.max_length} tokens": score.decoding.max_length,
        "ignoring case": score.gold.metric.ignore_case,
        "ignoring spaces": score.gold.metric.ignore_spaces,
        "answers extracted": score.details.get("extract"),
        "including rows that it was trained on": score.gold.overlap,
        "with --allow-overlap": score.gold.allow_overlap,
    }
    return [phrase for phrase, holds in phrases.items() if holds]


def prompted(score: Score) -> str:
    """Who answered a file of prompts, and after which examples."""
    how = score.details.get("prompted")
    return f"{Path(how['model']).name}, {counted(how['shots'], how['examples'] + ' shot')}" if how else ""


def way(score: Score) -> tuple:
    """Equal for the scores of seeds that were made alike."""
    return prompted(score), score.label, score.details.get("constrained"), score.decoding.max_length


def title(score: Score, with_rows: bool = True) -> str:
    """The metric, the gold, and whether the score is on only a part of its rows."""
    source = score.gold.source
    gold = "".join(source.name.rsplit(f" {source.split}", 1))  # without the split
    text = f"{METRICS.get(score.gold.metric.name, score.gold.metric.name)} on {in_words(gold)}"
    if not with_rows:
        return text
    if score.details.get("missing"):
        return f"{text}, only on the rows that have a prediction"
    return f"{text}, on samples of the rows" if any(vars(score.gold.selection).values()) else text


def rows_of(score: Score) -> tuple:
    """Equal for scores on the same rows, by the same metric."""
    gold = score.gold
    sample = gold.selection.limit, gold.selection.skip, score.details.get("missing") or 0
    return gold.source.name, gold.source.checksum, gold.metric.name, *sample, *sorted(score.categories)


def label(name: str, score: Score, target: str = "", data: str = "") -> str:
    """A system's name, and whatever is unusual in how it was scored. `data` is what it was trained on."""
    words = [name, f"at step {score.step:,}" if score.step else "", decoding(score, target)]
    if data and not score.gold.source.name.startswith(f"{data} "):
        words.append(f"trained on {in_words(data)}")
    words += [phrase for phrase in conditions(score) if phrase not in name]
    return ", ".join(filter(None, words))


def variant(score: Score, run: Record, system: System) -> list[str]:
    """What tells a score from the run's others of the same rows and decoding: --name, code, weights and precision."""
    alike = [other for other in scores_of(run) if other.label == score.label]
    codes = {other.code for other in alike}
    own = run["code"] and run["code"].rpartition("+")[2]  # the last that trained it
    if score.label:
        is_usual = len(codes) == 1
    elif own in codes or not score.code:
        is_usual = score.code in (own, None)
    else:  # under one --name, the code of another seed will do
        is_usual = len(codes) == 1 and score.code in [seed["code"] for seed in system.runs]
    words = [score.label] if score.label else []
    if not is_usual:
        words.append(f"scored by code {score.code}")
    if len({other.weights for other in alike if (other.code, other.step) == (score.code, score.step)}) > 1:
        words.append(f"weights {score.weights}")
    precision = score.details.get("precision")
    if precision not in (run["precision"], None) and len({other.details.get("precision") for other in alike}) > 1:
        words.append(f"in {precision}")
    return words


def entries(runs: list[Record], outside: dict[Path, Results]) -> list[Entry]:
    """Every score of these runs and files."""
    parsers = [system for system in group(runs) if system.runs[0]["kind"] == "parser"]
    found = [entry for system in parsers for run in system.runs for entry in _of_run(system, run)]
    one_folder = len({path.parent for path in outside}) == 1  # or else its folder is a part of a file's name
    for path, lines in outside.items():
        found += _of_file(path, path.stem if one_folder else path.with_suffix("").as_posix(), lines)
    return found


def latest(found: list[Entry]) -> list[Entry]:
    """Of a run, only the scores of the latest weights that were scored."""
    kept = []
    for own in grouped(found, lambda entry: (entry.place, entry.seed)):
        last = max(entry.score.step or math.inf for entry in own)
        kept += [entry for entry in own if not entry.evaluation or (entry.score.step or math.inf) == last]
    return kept


def _of_run(system: System, run: Record) -> list[Entry]:
    target = "grammar" if run["flags"]["arch"] == "grammar" else run["flags"]["target"]
    found = []
    for evaluation, score in zip(run["scores"], scores_of(run), strict=True):
        name = label(", ".join([system.name, *variant(score, run, system)]), score, target, trained_on(run))
        score = score.noting(BIASED if target in ("frames", "grammar") else "")
        found.append(Entry(name, run["seed"], score, system.name, run["place"], evaluation))
    return sorted(found, key=lambda entry: decoding(entry.score, target) not in ("", "greedy"))


def _of_file(path: Path, stem: str, lines: Results) -> list[Entry]:
    """Scores made elsewhere have their --name, or else their file's. A "seed3" in the file's name is their seed."""
    found = []
    for number, decodings in enumerate(lines, 1):
        for score in decodings:
            run = score.run  # of evaluate.py --run
            name = score.label or SEED.sub("", stem) or "scores"
            seed: object = ", ".join(SEED.findall(stem))
            if prompted(score):  # it has a file for each split
                name = f"{prompted(score)} ({SPLIT.sub('', name)})"
                seed = seed or score.details["prompted"]["seed"]
            if len(lines) > 1:  # each may be of any system
                name += f" ({SEED.sub('', run.folder).rstrip('/')})" if run and run.folder else f" (line {number})"
            if not run:
                found.append(Entry(label(name, score), seed, score, name, path))
                continue
            if run.code and not score.label:  # seeds of other code are not pooled
                name += f", {run.name}" if run.name else f", code {run.code}"
            if score.code and score.code != run.code and not score.label:
                name += f", scored by code {score.code}"
            found.append(Entry(label(name, score, run.target, run.data), run.seed, score, name, path))
    return found


def snapshots(run: Record) -> list[Score]:
    """The greedy and fresh-variable scores on whichever rows were scored at the most steps, by one code."""
    ways = "", "greedy", RULES["fresh"]
    usual = [score for score in scores_of(run) if decoding(score, run["flags"]["target"]) in ways]
    series = grouped(usual, lambda score: (rows_of(score), score.label or score.code, *conditions(score)))

    def rank(alike: list[Score]) -> tuple[int, bool]:
        return len({score.step for score in alike}), alike[0].gold.source.split == "test"

    return max(series, key=rank, default=[])


def of_accuracy(entries: list[Entry]) -> list[Grid]:
    """A table has one gold and one metric, and never both a part of the rows and all of them. Table 4 comes first."""
    checksums: dict[str, str] = {}  # the first of each gold. Other gold of that name gets another table
    by_title: dict[str, list[Entry]] = {}
    for entry in entries:
        text = title(entry.score)
        source = entry.score.gold.source
        if source.checksum and checksums.setdefault(source.name, source.checksum) != source.checksum:
            text += f" (another file, {source.checksum[:7]})"
        by_title.setdefault(text, []).append(entry)
    grids = [_grid(text, by_title[text]) for text in sorted(by_title)]
    return sorted(grids, key=lambda grid: not grid.title.startswith("Table 4"))


def _column(score: Score, category: str) -> str:
    split = score.gold.source.split
    if category == "(overall)":
        return f"{split} overall" if split else "overall"
    words = category.replace("_", " ")
    return f"{split}: {words}" if split in ("test", "dev") else words


def _estimates(score: Score) -> dict[str, Estimate]:
    """By column. A score on chosen categories has no total."""
    tallies = score.categories if score.gold.selection.category else score.groups() | {"(overall)": score.overall}
    return {_column(score, name): Estimate(t.percent, t.low, t.high, t.total) for name, t in tallies.items()}


def pool(entry: Entry) -> tuple:
    """Seeds are pooled where they have the same rows. Two seeds with missing rows may miss different ones."""
    return entry.label, rows_of(entry.score), entry.seed if entry.score.details.get("missing") else None


def _grid(text: str, entries: list[Entry]) -> Grid:
    lines: dict[tuple[str, str], Line] = {}
    theirs: dict[str, dict[str, float]] = {}
    note = "Per cent."
    for pooled in grouped(entries, pool):
        name = pooled[0].label
        first = pooled[0].score
        by_seed = {str(entry.seed): _estimates(entry.score) for entry in pooled}
        seeds = ", ".join(by_seed)
        line = lines.setdefault((name, seeds), Line(name, seeds, {}, []))
        for column, estimate in _estimates(first).items():
            if column not in line.cells or estimate.rows > line.cells[column][0].rows:  # of two samples, the larger
                line.cells[column] = [estimates[column] for estimates in by_seed.values()]
        line.notes.extend(caveat for entry in pooled for caveat in entry.score.caveats)
        if beside := first.published():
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
