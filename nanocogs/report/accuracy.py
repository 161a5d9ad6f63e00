"""Table 4 and its like: which scores stand together, and their tables."""

import math
import re
from statistics import stdev
from typing import NamedTuple

from nanocogs import published, results
from nanocogs.files import Record
from nanocogs.report import stats
from nanocogs.report.formats import MINOR
from nanocogs.report.systems import System, grouped, in_words, model_of, trained_on
from nanocogs.tables import Table, percent

HEADINGS = {"obj_pp_to_subj_pp": "subject PP", "cp_recursion": "CP recursion", "pp_recursion": "PP recursion"}
HEADINGS |= {name: name.replace("_", " ") for name in published.TABLE_4.percent if name.endswith("_proper")}
TOTALS = {"gen": "all gen", "test": "test", "dev": "dev", None: "all rows"}  # the heading, by split
BIASED = "Its tags or rules were designed knowing the gaps that COGS tests."


class Score(NamedTuple):
    """One evaluation of a system, with the result of each seed that had it."""

    system: System
    gold: str  # a data set or a file
    how: str
    seeds: tuple[int, ...]
    results: list[Record]

    @property
    def first(self) -> Record:
        return self.results[0]

    @property
    def name(self) -> str:
        words = [self.system.name, self.how]
        if len(self.seeds) < len(self.system.runs):
            words.append(f"seed {' and '.join(map(str, self.seeds))}")
        data = trained_on(self.system.runs[0])
        if data and not self.first["gold"].startswith(f"{data} "):
            words.append(f"trained on {in_words(data)}")
        return ", ".join(filter(None, words))


def step_of(result: Record) -> int | None:
    """That of the weights that were scored, unless they are a finished run's final ones."""
    return result.get("step") or result.get("unfinished", {}).get("steps")


def gold_of(result: Record) -> str:
    return "".join(result["gold"].rsplit(f" {result['split']}", 1))


def decoding(run: Record, result: Record) -> str:
    rule: str = result.get("variables", "greedy")
    if run["flags"]["target"].startswith("frames"):
        return "" if result.get("constrained") else "unconstrained"
    if rule == "greedy" and (run["flags"]["target"] != "verbatim" or model_of(run) == "grammar"):
        return ""  # only a model that writes LFs as they are has the two decodings
    settings = [f"{key.replace('_', '-')} {result[key]:g}" for key in ("beams", "top_p", "seed") if key in result]
    return results.RULES.get(rule, rule) + (f" ({', '.join(settings)})" if settings else "")


def conditions(result: Record) -> list[str]:
    """What a reader must know to take a score rightly, besides its gold, its rows and its metric."""
    phrases = {"max_length": "at most {} tokens", "ignore_case": "ignoring case", "extract": "answers extracted"}
    phrases["overlap"] = "including rows that it was trained on (overlap)"
    return [phrase.format(result[key]) for key, phrase in phrases.items() if result.get(key)]


def is_part(result: Record) -> bool:
    """Whether it is a score on only some of gold's rows."""
    return any(map(result.get, ("limit", "skip", "category", "missing")))


def rows_in_words(result: Record) -> str:
    return f"{'' if is_part(result) else 'all '}{result['overall']['total']:,} rows of {result['split'] or 'gold'}"


def rows_of(result: Record) -> tuple:
    """Equal for results on the same rows, by the same metric."""
    sample = (result.get(key) or 0 for key in ("limit", "skip", "missing"))
    return result["gold"], result.get("checksum"), result["metric"], *sample, *sorted(result["categories"])


def _latest(run: Record) -> list[tuple[str, Record]]:
    """The results of the latest weights that were scored in each way, and that way in words."""
    usual_first = sorted(run["scores"].values(), key=lambda result: decoding(run, result) not in ("", "greedy"))
    ways = [([decoding(run, result), *conditions(result)], result) for result in usual_first]
    kept = []
    for alike in grouped(ways, lambda way: (*way[0], way[1]["gold"], way[1]["metric"])):
        last = max(step_of(result) or math.inf for _, result in alike)
        for words, result in alike:
            if (step_of(result) or math.inf) == last:
                step = f"at step {last:,}" if step_of(result) else ""
                kept.append((", ".join(filter(None, [step, *words])), result))
    return kept


def scores(systems: list[System]) -> list[Score]:
    """Seeds are pooled where they were scored alike. A sample is left out if its seeds were also scored on all rows."""
    found = []
    versions: dict[str, str] = {}  # a gold's first check sum. Other gold of that name is another table
    for system in systems:
        scored = [(run["seed"], how, result) for run in system.runs for how, result in _latest(run)]
        # Two seeds with missing rows may miss different ones.
        for alike in grouped(scored, lambda s: (s[1], rows_of(s[2]), s[0] if s[2].get("missing") else None)):
            _, how, first = alike[0]
            gold = in_words(gold_of(first))
            if first.get("checksum") and versions.setdefault(first["gold"], first["checksum"]) != first["checksum"]:
                gold += f" (another file, {first['checksum'][:7]})"
            by_seed = {seed: result for seed, _, result in alike}
            found.append(Score(system, gold, how, tuple(by_seed), list(by_seed.values())))
    kept = []
    for same in grouped(found, lambda s: (id(s.system), s.gold, s.how, s.first["split"], s.first["metric"])):
        whole = {seed for score in same if not is_part(score.first) for seed in score.seeds}
        kept += [score for score in same if not is_part(score.first) or not whole >= set(score.seeds)]
    return kept


def by_table(of_one_gold: list[Score]) -> list[list[Score]]:
    """A column has one metric, and never both a part of the rows and all of them."""
    tables = []
    for alike in grouped(of_one_gold, lambda score: (score.first["metric"], bool(score.first.get("missing")))):
        splits = grouped(alike, lambda score: score.first["split"])
        if any(len({is_part(score.first) for score in split}) > 1 for split in splits):
            tables += grouped(alike, lambda score: is_part(score.first))
        else:
            tables.append(alike)
    return sorted(tables, key=lambda table: (bool(table[0].first.get("missing")), is_part(table[0].first)))


def snapshots(run: Record) -> list[Record]:
    """The greedy and fresh-variable results on whichever rows were scored at the most steps."""
    usual = [r for r in run["scores"].values() if decoding(run, r) in ("", "greedy", results.RULES["fresh"])]
    series = grouped(usual, lambda result: (rows_of(result), *conditions(result)))
    return max(series, key=lambda alike: (len(set(map(step_of, alike))), alike[0]["split"] == "test"), default=[])


# ---------------------------------------------------------------- tables


class Overview(NamedTuple):
    """What a table and its figure show."""

    title: str
    columns: list[str]
    published: dict[str, dict[str, float]]  # by system and column
    ours: dict[str, dict[str, list[Record]]]  # by system and column, each seed's tally
    notes: dict[str, list[str]]  # by system
    source: str  # of the published figures


def title(table: list[Score]) -> str:
    first = table[0].first
    text = f"{results.METRICS.get(first['metric'], first['metric'])} on {table[0].gold}"
    sampled = [is_part(score.first) for score in table]
    if first.get("missing"):
        return f"{text}, only on the rows that have a prediction"
    return text + (f", {'' if all(sampled) else 'partly '}on samples of the rows" if any(sampled) else "")


def overview(table: list[Score]) -> Overview:
    """A column for each of the paper's categories, or for each of a few others, and for each split."""
    categories = [name for score in table if score.first["split"] == "gen" for name in score.first["categories"]]
    headings = {name: heading for name, heading in HEADINGS.items() if name in categories}
    if not headings and 1 < len(set(categories)) <= len(HEADINGS):
        headings = {name: f"gen: {name}" for name in categories}
    theirs: dict[str, dict[str, float]] = {}
    ours: dict[str, dict[str, list[Record]]] = {}
    notes: dict[str, list[str]] = {}
    source = ""
    owners: dict[str, System] = {}
    for score in table:
        first = score.first
        label = score.name
        while owners.setdefault(label, score.system) is not score.system:  # as when a file is named like a run
            label += " (another)"
        shown = {name: headings[name] for name in first["categories"] if name in headings and first["split"] == "gen"}
        cells = {heading: [r["categories"][name] for r in score.results] for name, heading in shown.items()}
        if not first.get("category"):
            shown["(overall)"] = TOTALS[first["split"]]
            cells[shown["(overall)"]] = [result["overall"] for result in score.results]
        for column, tallies in cells.items():  # of two samples, the larger
            line = ours.setdefault(label, {})
            line[column] = max(tallies, line.get(column, tallies), key=lambda seeds: seeds[0]["total"])
        notes.setdefault(label, []).extend(_notes(score))
        if beside := results.published_beside(first):
            source = beside.source
            for name in shown.keys() & beside.percent.keys():
                for system, figure in zip(beside.systems, beside.percent[name], strict=True):
                    theirs.setdefault(f"published: {system}", {})[shown[name]] = figure
    columns = [c for c in [*headings.values(), *TOTALS.values()] if any(c in line for line in ours.values())]
    return Overview(title(table), columns, theirs, ours, notes, source)


def _notes(score: Score) -> list[str]:
    """A caveat's sentences stand singly, as most are shared. Those that count odd outputs stay with evaluate.py."""
    sentences = (sentence for result in score.results for sentence in re.split(r"(?<=\.) ", result["caveat"]))
    notes = [sentence for sentence in sentences if re.match(r"(?!In \d)[A-Za-z]", sentence)]
    run = score.system.runs[0]
    if run["flags"]["target"].startswith("frames") or model_of(run) == "grammar":
        notes.append(BIASED)
    return list(dict.fromkeys(notes))


def per_cent(seeds: list[Record]) -> tuple[float, float, float]:
    """The mean of these tallies, and its interval."""
    mean, low, high = stats.pooled([(tally["percent"], tally["low"], tally["high"]) for tally in seeds])
    return mean, max(0, low), min(100, high)


def _cells(seeds: list[Record] | None) -> list[str]:
    """The figure, the rows behind it, and its interval."""
    if not seeds:
        return ["", "", ""]
    mean, low, high = per_cent(seeds)
    spread = f" ± {stdev(tally['percent'] for tally in seeds):.1f}" if len(seeds) > 1 else ""
    counts = f"{sum(tally['correct'] for tally in seeds)}/{sum(tally['total'] for tally in seeds)}"
    return [percent(mean) + spread, counts, f"{percent(low)} to {percent(high)}"]


def _legend(source: str) -> str:
    text = "Per cent; with several seeds, mean ± standard deviation, and correct/total summed over them."
    return f"{text} Published figures are from {source}." if source else text


def main_table(view: Overview) -> Table:
    """A note has a number only if it is not about every row."""
    notes = list(dict.fromkeys(note for name in view.ours for note in view.notes[name]))
    shared = [note for note in notes if all(note in view.notes[name] for name in view.ours)]
    numbered = dict(enumerate((note for note in notes if note not in shared), 1))
    rows = [[name, "", *(str(line.get(c, "")) for c in view.columns)] for name, line in view.published.items()]
    for name, line in view.ours.items():
        figures, counts, intervals = zip(*(_cells(line.get(column)) for column in view.columns), strict=True)
        marks = ",".join(str(number) for number, note in numbered.items() if note in view.notes[name])
        rows.append([f"{name} [{marks}]" if marks else name, str(max(map(len, line.values()))), *figures])
        rows += [[f"{MINOR}correct/total", "", *counts], [f"{MINOR}95% interval", "", *intervals]]
    text = " ".join([_legend(view.source), *shared, *(f"[{number}] {note}" for number, note in numbered.items())])
    number = "Table 4. " if view.source == published.TABLE_4.source else ""
    return Table(number + view.title, ["system", "seeds", *view.columns], rows, text)


def category_table(score: Score) -> Table:
    """All categories of one evaluation."""
    groups = [results.groups(result) for result in score.results]
    beside = results.published_beside(score.first) or published.Published("", (), {})
    rows = [[name, *_cells([g[name] for g in groups]), *map(str, beside.percent.get(name, ()))] for name in groups[0]]
    note = " ".join([f"Seeds: {', '.join(map(str, score.seeds))}.", _legend(beside.source), *_notes(score)])
    header = ["category", "%", "correct/total", "95% interval", *beside.systems]
    return Table(f"{score.name}: {rows_in_words(score.first)}. {title([score])}", header, rows, note)
