"""From predictions to verdicts, from verdicts to a result, and from a result to tables. Nothing here needs torch."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import attachment
import benchmarks
import stats
from cli import UserError
from data import Dataset, Row, blob_id, blob_ids, has_lfs
from logical_form import (
    TooSymmetric,
    conjunct_f1,
    depth,
    difference,
    exact_match,
    is_cogs_style,
    parse,
    spell,
    string_match,
    well_formed,
    why,
)
from reader import AUTO, Format, read_bytes, read_table, tsv
from tables import Table, percent

METRICS = {"semantic": "Semantic exact match", "string": "String match", "f1": "Conjunct F1"}
ADVICE = {
    "cut off": "the outputs look cut off; decode with a higher length limit",
    "other format": "the formats differ: one side is in COGS's style and the other in ReCOGS's; check --data",
    "names or order": "they mean the same as gold, and differ in variable names or conjunct order",
    "variable-free": "the outputs are variable-free, and gold has variables; check --data",
    "special tokens": "the outputs hold tokens such as <pad> and </s>; decode them without special tokens",
}
DEPTHS = {"cp": "ccomp", "pp": "nmod", "rc": "relative"}  # of clauses, of prepositional phrases, of relative clauses
VERDICT_COLUMNS = "sentence", "gold", "prediction", "category", "score", "cause"
OLD_GEN = "COGS's gen.tsv from before September 2022, in which 51 subject-PP golds are wrong"
SAMPLED = "Its sampled training pairs hold the held-out structures, so this measures the grammar's bias, handed on."
Result = dict[str, Any]


class Verdict(NamedTuple):
    row: Row
    prediction: str
    credit: float  # 1 is correct
    cause: str  # of a miss


def metric_for(rows: Sequence[Row], asked: str) -> str:
    """Outputs that are not LFs have only one."""
    if asked not in METRICS:
        raise UserError(f"there is no metric {asked!r}; there are {', '.join(METRICS)}")
    if asked == "f1" and not has_lfs(rows):
        raise UserError("conjunct F1 needs logical forms with variables, and gold has other outputs")
    return asked if has_lfs(rows) else "string"


def judge(
    row: Row, prediction: str, metric: str = "semantic", ignore_case: bool = False, hit_limit: bool = False
) -> Verdict:
    try:
        same = exact_match(row.lf, prediction, ignore_case)
        if string_match(row.lf, prediction, ignore_case) if metric == "string" else same:
            return Verdict(row, prediction, 1.0, "")
        if row.kind != row.category and not same and attachment.taken(row, prediction, ignore_case):
            return Verdict(row, prediction, *((0.0, "other valid reading") if metric == "string" else (1.0, "")))
        cause = "names or order" if same else "cut off" if hit_limit else why(row.lf, prediction) or "wrong word"
    except TooSymmetric as error:
        raise UserError(f"cannot score the row {(row.sentence or row.lf)[:60]!r}: {error}") from error
    return Verdict(row, prediction, conjunct_f1(row.lf, prediction, ignore_case) if metric == "f1" else 0.0, cause)


def known_faults(content: bytes) -> str:
    return f" This is {OLD_GEN}." if benchmarks.OLD_COGS_GEN in blob_ids(content) else ""


def describe_split(dataset: Dataset, split: str, trained_on: bool) -> Result:
    record = dataset.record(("train", split) if trained_on else (split,))
    caveat = ""
    if not dataset.benchmark:
        caveat = f"{Path(dataset.name).name} is not the benchmark."
    elif changed := [name for name in record["checksums"] if name not in record["official"]]:
        caveat = f"Not the published files, by their check sums: {', '.join(changed)}."
    caveat += known_faults(dataset.content(split))
    if trained_on and record.get("made", {}).get("sample"):
        caveat += f" {SAMPLED}"
    if split == "gen" and record.get("made", {}).get("fair"):
        caveat += " Its gen rows were drawn from the rules of --arch grammar."
    about = {"gold": f"{dataset.benchmark or Path(dataset.name).name} {split}", "split": split, "caveat": caveat}
    return about | {"benchmark": dataset.benchmark, "checksum": record["checksums"][split]}


def describe_file(path: Path) -> Result:
    content = read_bytes(path) if path.is_file() else b""
    about = {"gold": path.name, "split": None, "benchmark": None}
    return about | {"caveat": known_faults(content), "checksum": blob_id(content)}


def tally(verdicts: Sequence[Verdict], metric: str) -> Result:
    """`correct` counts full credit; `percent` and its interval are of the metric."""
    correct = sum(not verdict.cause for verdict in verdicts)
    mean, half = stats.mean_interval([verdict.credit for verdict in verdicts])
    low, high = (max(0, mean - half), min(1, mean + half)) if metric == "f1" else stats.wilson(correct, len(verdicts))
    percents = {name: round(100 * value, 3) for name, value in (("percent", mean), ("low", low), ("high", high))}
    percents["percent"] = min(percents["percent"], 100.0 if mean == 1 else 99.999)
    causes = dict(Counter(verdict.cause for verdict in verdicts if verdict.cause).most_common())
    return {"correct": correct, "total": len(verdicts), **percents, "causes": causes}


def summarize(verdicts: Sequence[Verdict], metric: str, ignore_case: bool = False) -> Result:
    categories: dict[str, list[Verdict]] = defaultdict(list)
    depths: dict[str, dict[int, list[Verdict]]] = {structure: defaultdict(list) for structure in DEPTHS}
    for verdict in verdicts:
        categories[verdict.row.kind].append(verdict)
        for structure, role in DEPTHS.items():
            if found := depth(verdict.row.lf, role):
                depths[structure][found].append(verdict)
    structural = [name for name in benchmarks.STRUCTURAL if name in categories]
    order = structural + sorted(categories.keys() - set(structural))
    result: Result = {"metric": metric, "overall": tally(verdicts, metric), "lfs": has_lfs([v.row for v in verdicts])}
    for kind, names in ("structural", structural), ("lexical", list(filter(is_lexical, order))):
        if pooled := [verdict for name in names for verdict in categories[name]]:
            result[kind] = tally(pooled, metric)
    result["categories"] = {name: tally(categories[name], metric) for name in order}
    result["depths"] = {s: {str(d): tally(by[d], metric) for d in sorted(by)} for s, by in depths.items()}
    if marked := [(v.row, v.prediction) for v in verdicts if v.row.kind != v.row.category]:
        result["attachment"] = attachment.summarize(marked, ignore_case)
    result["ill_formed"] = sum(not well_formed(v.prediction) for v in verdicts if v.cause and result["lfs"])
    if metric == "semantic" and any(is_cogs_style(parse(verdict.row.lf) or []) for verdict in verdicts[:20]):
        result["string_match"] = sum(string_match(v.row.lf, v.prediction, ignore_case) for v in verdicts)
    return result


def is_lexical(category: str) -> bool:
    """COGS names all 18 `this_to_that` or `only_seen_as_...`."""
    return category not in benchmarks.STRUCTURAL and bool(re.search("[a-z]_to_[a-z]|^only_seen_as_", category))


def headline(result: Result) -> str:
    """Say so if one cause explains most misses."""
    overall = result["overall"]
    misses = overall["total"] - overall["correct"]
    cause, count = next(iter(overall["causes"].items()), ("", 0))
    if 2 * count <= misses:
        return ""
    advice = result.get("advice", {}).get(cause) or ADVICE.get(cause)
    if cause == "letter case" and result["metric"] == "semantic":
        advice = f"--ignore-case would give {percent(100 * (overall['correct'] + count) / overall['total'])}%"
    return f"Main cause, in {count:,} of {misses:,} misses: {cause}{f' ({advice})' if advice else ''}."


def published(result: Result) -> benchmarks.Published | None:
    """What others have published on this split of this data, by a metric like this."""
    found = benchmarks.PUBLISHED.get(result["benchmark"])
    if not found or result["metric"] == "f1" or (result["metric"] == "string" and result["benchmark"].startswith("re")):
        return None
    names = {"test": {"test": "(overall)"}, "gen": {name: name for name in found.percent} | {"overall": "(overall)"}}
    shown = {
        label: found.percent[name] for name, label in names.get(result["split"], {}).items() if name in found.percent
    }
    if result.get("category"):  # our overall is then of other rows than theirs
        shown.pop("(overall)", None)
    return found._replace(percent=shown) if shown.keys() & {*result["categories"], "(overall)"} else None


def tables(result: Result) -> list[Table]:
    def figures(t: Result) -> list[str]:
        return [f"{t['correct']}/{t['total']}", percent(t["percent"]), f"{percent(t['low'])} - {percent(t['high'])}"]

    groups = result["categories"] | {f"({kind})": result[kind] for kind in ("structural", "lexical") if kind in result}
    groups["(overall)"], others = result["overall"], published(result)
    header = ["category", "correct", "%", "95% interval", *(others.systems if others else ())]
    rows = [
        [name, *figures(t), *map(str, others.percent.get(name, ()) if others else ())] for name, t in groups.items()
    ]
    title = f"{METRICS[result['metric']]}{', ignoring case,' * result['ignore_case']} on {result['gold']}"
    counts = [f"{result['ill_formed']:,} outputs were ill-formed"] if result.get("lfs", True) else []
    counts += [f"{result['hit_limit']:,} hit the length limit"] if "hit_limit" in result else []
    notes = [f"{', '.join(counts)}." if counts else "", result["caveat"]]
    if "string_match" in result:
        right, total = result["string_match"], result["overall"]["total"]
        notes.insert(
            0, f"By string match, which papers on COGS report: {right}/{total}, {percent(100 * right / total)}%."
        )
    notes += [f"Published figures are from {others.source}."] if others else []
    made = [Table(title, header, rows, " ".join(filter(None, notes)))]

    if counts_by_gold := result.get("attachment"):
        rows = [[given, *map(str, count.values())] for given, count in counts_by_gold.items()]
        header, note = ["gold gives it to", "the parser: noun", "verb", "neither"], "Either reading counts as right."
        made.append(
            Table("PPs that may modify the noun or the verb", header, rows, note * (result["metric"] != "string"))
        )
    if causes := list(result["overall"]["causes"]):
        rows = [[name, *(str(t["causes"].get(c, "")) for c in causes)] for name, t in groups.items() if t["causes"]]
        made.append(Table("Misses by main cause", ["category", *causes], rows))
    by_depth = {structure.upper(): by for structure, by in result["depths"].items() if by or structure != "rc"}
    if depths := sorted({d for by in by_depth.values() for d in by}, key=int):
        header = ["depth", *(cell for structure in by_depth for cell in (f"{structure} correct", "%"))]
        rows = [[d] for d in depths]
        for row, by in product(rows, by_depth.values()):
            row += figures(by[row[0]])[:2] if row[0] in by else ["", ""]
        made.append(Table("By recursion depth, over all rows", header, rows))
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


def guarded_tsv(rows: Iterable[Sequence[str]]) -> str:
    """A cell, or a line in one, that a spreadsheet would run as a formula gets a ' before it."""
    return tsv([re.sub(r"(^|[\r\n])(?=\s*[=+@-])", r"\1'", cell) for cell in row] for row in rows)


def verdicts_tsv(verdicts: Sequence[Verdict]) -> str:
    rows = [(v.row.sentence, v.row.lf, v.prediction, v.row.category, f"{v.credit:.4g}", v.cause) for v in verdicts]
    return guarded_tsv([VERDICT_COLUMNS, *rows])


def read_verdicts(path: Path, given: Format = AUTO) -> list[Verdict]:
    """As `verdicts_tsv` wrote them, or as a spreadsheet saved them again."""
    table, verdicts = read_table(path, given, VERDICT_COLUMNS), []
    places = {name: table.column([name]) for name in VERDICT_COLUMNS}
    if any(places[name] is None for name in ("sentence", "gold", "category", "score")):
        raise UserError(f"{path} is not a file of verdicts: evaluate.py writes one into a run, or to --verdicts")
    for line, cells in table.rows:
        sentence, gold, prediction, category, score, cause = ("" if i is None else cells[i] for i in places.values())
        try:
            credit = float({"true": "1", "false": "0"}.get(score.lower(), score.replace(",", ".")))
        except ValueError:
            credit = math.nan
        if not 0 <= credit <= 1:
            raise UserError(f"{path}:{line}: the score {score!r} is not a number from 0 to 1")
        verdicts.append(Verdict(Row(sentence, gold, category), prediction, credit, (cause or "miss") * (credit < 1)))
    return verdicts
