"""From predictions to verdicts, from verdicts to a result, and from a result to tables. Nothing here needs torch."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import paper
import stats
from data import Row
from logical_form import conjunct_f1, depth, difference, exact_match, parse, spell, string_match, well_formed, why
from reader import tsv
from tables import Table

METRICS = {"semantic": "Semantic exact match", "string": "String match", "f1": "Conjunct F1"}
ADVICE = {
    "cut off": "the outputs look cut off; decode with a higher length limit",
    "other format": "the formats differ: one side is in COGS's style and the other in ReCOGS's; check --data",
    "names or order": "they mean the same as gold, and differ in variable names or conjunct order",
}
Result = dict[str, Any]


class Verdict(NamedTuple):
    row: Row
    prediction: str
    credit: float  # 1 is correct
    cause: str  # of a miss


def judge(
    row: Row, prediction: str, metric: str = "semantic", ignore_case: bool = False, hit_limit: bool = False
) -> Verdict:
    same = exact_match(row.lf, prediction, ignore_case)
    if string_match(row.lf, prediction, ignore_case) if metric == "string" else same:
        return Verdict(row, prediction, 1.0, "")
    cause = "names or order" if same else "cut off" if hit_limit else why(row.lf, prediction) or ""
    return Verdict(row, prediction, conjunct_f1(row.lf, prediction, ignore_case) if metric == "f1" else 0.0, cause)


def tally(verdicts: Sequence[Verdict], metric: str) -> Result:
    """`correct` counts full credit; `percent` and its interval are of the metric."""
    correct = sum(not verdict.cause for verdict in verdicts)
    mean, half = stats.mean_interval([verdict.credit for verdict in verdicts])
    low, high = (max(0, mean - half), min(1, mean + half)) if metric == "f1" else stats.wilson(correct, len(verdicts))
    percents = {name: round(100 * value, 3) for name, value in (("percent", mean), ("low", low), ("high", high))}
    causes = dict(Counter(verdict.cause for verdict in verdicts if verdict.cause).most_common())
    return {"correct": correct, "total": len(verdicts), **percents, "causes": causes}


def summarize(verdicts: Sequence[Verdict], metric: str) -> Result:
    categories: dict[str, list[Verdict]] = defaultdict(list)
    depths: dict[str, dict[int, list[Verdict]]] = {"cp": defaultdict(list), "pp": defaultdict(list)}
    for verdict in verdicts:
        categories[verdict.row.category].append(verdict)
        for structure, role in ("cp", "ccomp"), ("pp", "nmod"):
            if found := depth(verdict.row.lf, role):
                depths[structure][found].append(verdict)
    order = sorted(categories, key=lambda name: (name not in paper.STRUCTURAL, name))
    result: Result = {"metric": metric, "overall": tally(verdicts, metric)}
    for kind, names in ("structural", paper.STRUCTURAL), ("lexical", list(filter(is_lexical, order))):
        if pooled := [verdict for name in names for verdict in categories.get(name, [])]:
            result[kind] = tally(pooled, metric)
    result["categories"] = {name: tally(categories[name], metric) for name in order}
    result["depths"] = {s: {str(d): tally(by[d], metric) for d in sorted(by)} for s, by in depths.items()}
    result["ill_formed"] = sum(not well_formed(verdict.prediction) for verdict in verdicts if verdict.cause)
    return result


def is_lexical(category: str) -> bool:
    """COGS names all 18 `this_to_that` or `only_seen_as_...`."""
    return category not in paper.STRUCTURAL and bool(re.search("[a-z]_to_[a-z]|^only_seen_as_", category))


def headline(result: Result) -> str:
    """Say so if one cause explains most misses."""
    overall = result["overall"]
    misses = overall["total"] - overall["correct"]
    cause, count = next(iter(overall["causes"].items()), ("", 0))
    if 2 * count <= misses:
        return ""
    advice = ADVICE.get(cause)
    if cause == "letter case" and result["metric"] == "semantic":
        advice = f"--ignore-case would give {100 * (overall['correct'] + count) / overall['total']:.1f}%"
    return f"Main cause, in {count:,} of {misses:,} misses: {cause}{f' ({advice})' if advice else ''}."


def tables(result: Result) -> list[Table]:
    def figures(t: Result) -> list[str]:
        return [f"{t['correct']}/{t['total']}", f"{t['percent']:.1f}", f"{t['low']:.1f} - {t['high']:.1f}"]

    groups = result["categories"] | {f"({kind})": result[kind] for kind in ("structural", "lexical") if kind in result}
    groups["(overall)"] = result["overall"]
    published = paper.ACCURACY if result["benchmark"] and result["metric"] == "semantic" else {}
    if published and result["split"] == "test":
        published = {"(overall)": paper.ACCURACY["test"]}
    header = ["category", "correct", "%", "95% interval", *(paper.SYSTEMS if published.keys() & groups else ())]
    rows = [[name, *figures(t), *map(str, published.get(name, ()))] for name, t in groups.items()]
    title = f"{METRICS[result['metric']]}{', ignoring case,' * result['ignore_case']} on {result['gold']}"
    limit = f", {result['hit_limit']:,} hit the length limit" if "hit_limit" in result else ""
    made = [Table(title, header, rows, f"{result['ill_formed']:,} outputs were ill-formed{limit}. {result['caveat']}")]

    if causes := list(result["overall"]["causes"]):
        rows = [[name, *(str(t["causes"].get(c, "")) for c in causes)] for name, t in groups.items() if t["causes"]]
        made.append(Table("Misses by main cause", ["category", *causes], rows))
    cp, pp = result["depths"]["cp"], result["depths"]["pp"]
    if depths := sorted(cp | pp, key=int):
        rows = [
            [d, *(cell for by in (cp, pp) for cell in (figures(by[d])[:2] if d in by else ["", ""]))] for d in depths
        ]
        made.append(Table("By recursion depth, over all rows", ["depth", "CP correct", "%", "PP correct", "%"], rows))
    return made


def sample_errors(verdicts: Sequence[Verdict], count: int) -> list[Verdict]:
    """Misses, taken from the categories in turn."""
    seen, turns = Counter[str](), []
    for verdict in verdicts:
        if verdict.cause:
            seen[verdict.row.category] += 1
            turns.append((seen[verdict.row.category], verdict))
    return [verdict for _, verdict in sorted(turns, key=lambda turn: turn[0])[:count]]


def explain(verdict: Verdict, ignore_case: bool = False) -> dict[str, str]:
    """A miss, with the prediction's variables named as gold's so that only the real difference shows."""
    row = verdict.row
    lines = {"sentence": row.sentence, "category": row.category, "cause": verdict.cause, "gold": row.lf}
    lines["prediction"] = verdict.prediction
    if parse(row.lf) and parse(verdict.prediction):
        for name, side in zip(("lacks", "adds"), difference(row.lf, verdict.prediction, ignore_case), strict=True):
            lines[name] = " AND ".join(map(spell, side))
    return lines


def verdicts_tsv(verdicts: Sequence[Verdict]) -> str:
    """A cell that a spreadsheet would run as a formula gets a ' before it."""
    rows = [(v.row.sentence, v.row.lf, v.prediction, v.row.category, f"{v.credit:.4g}", v.cause) for v in verdicts]
    guarded = ([("'" if cell.lstrip().startswith(tuple("=+-@")) else "") + cell for cell in row] for row in rows)
    return tsv([("sentence", "gold", "prediction", "category", "score", "cause"), *guarded])
