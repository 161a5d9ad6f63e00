"""From predictions to verdicts, from verdicts to a result, and from a result to tables. Nothing here needs torch."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import benchmarks
import logical_form
import stats
from cli import UserError, notice, read_json
from data import MADE, Dataset, Row, are_single_terms, blob_id, blob_ids, has_lfs
from logical_form import exact_match, parse, spell, squeeze, string_match
from reader import AUTO, Format, content_of, read_table, tsv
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
_DECODERS = {"sample": "sampled outputs", "fresh": "fresh variables", "unshared": "no shared piece"}  # all but greedy
_FORMULA = r"(?=(?:'|[^\S\r\n])*[=+@-])"  # what follows would be run by a spreadsheet, or looks guarded already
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
    if not has_lfs(rows):
        if asked == "f1":
            raise UserError("conjunct F1 needs logical forms with variables, and gold has other outputs")
        return "string"
    if asked != "string" and are_single_terms([row.lf for row in rows]) and any("," in row.lf for row in rows):
        notice("warning: gold's numbers are taken for variables, whose names do not count; if not, use --metric string")
    return asked


def judge(
    row: Row, prediction: str, metric: str = "semantic", ignore_case: bool = False, hit_limit: bool = False
) -> Verdict:
    """One row's credit, and the cause if it is a miss. `hit_limit` says that decoding stopped at its length limit."""
    try:
        cause = _cause(row, prediction, metric, ignore_case, hit_limit)
    except logical_form.TooSymmetric as error:
        raise UserError(f"cannot score the row {(row.sentence or row.lf)[:60]!r}: {error}") from error
    if cause and metric == "f1":
        return Verdict(row, prediction, logical_form.conjunct_f1(row.lf, prediction, ignore_case), cause)
    return Verdict(row, prediction, float(not cause), cause)


def _cause(row: Row, prediction: str, metric: str, ignore_case: bool, hit_limit: bool) -> str:
    """Empty if the prediction is right."""
    if metric == "string":
        if string_match(row.lf, prediction, ignore_case):
            return ""
        if string_match(squeeze(row.lf), squeeze(prediction), ignore_case):
            return "spacing"
    if exact_match(row.lf, prediction, ignore_case):
        return "names or order" if metric == "string" else ""
    if row.kind != row.category:  # it is marked as ambiguous
        import attachment

        if attachment.taken(row, prediction, ignore_case):
            return "other valid reading" if metric == "string" else ""
    if hit_limit:
        return "cut off"
    return logical_form.why(row.lf, prediction) or "wrong word"


def known_faults(content: bytes) -> str:
    return f" This is {OLD_GEN}." if benchmarks.OLD_COGS_GEN in blob_ids(content) else ""


def _could_pass_for_a_benchmark(dataset: Dataset) -> bool:
    """True of the builtin corpus, a sampled set and an altered copy of a published one; not of a user's own data."""
    records = [dataset.record()]
    made = Path(dataset.name) / MADE
    if made.is_file():
        records.append(read_json(made).get("source", {}))
    published_files = {checksum for checksums in benchmarks.CHECKSUMS.values() for checksum in checksums}
    for record in records:
        if Path(record.get("name", "")).name in ("builtin", *benchmarks.CHECKSUMS):
            return True
        if published_files & set(record.get("checksums", {}).values()) or record.get("made", {}).get("sample"):
            return True
    return "made" in records[-1]  # a split of a split, whose origin is not on record


def describe_split(dataset: Dataset, split: str, trained_on: bool) -> Result:
    """What a result says of its gold, with a caveat if a reader could take it for what it is not."""
    record = dataset.record(("train", split) if trained_on else (split,))
    caveat = ""
    changed = [name for name in record["checksums"] if name not in record["official"]]
    if dataset.benchmark and changed:
        caveat = f"Not the published files, by their check sums: {', '.join(changed)}."
    elif not dataset.benchmark and _could_pass_for_a_benchmark(dataset):
        caveat = f"{Path(dataset.name).name} is not the benchmark."
    caveat += known_faults(dataset.content(split))
    if trained_on and record.get("made", {}).get("sample"):
        caveat += f" {SAMPLED}"
    if split == "gen" and record.get("made", {}).get("fair"):
        caveat += " Its gen rows were drawn from the rules of --arch grammar."
    about = {"gold": f"{dataset.benchmark or Path(dataset.name).name} {split}", "split": split, "caveat": caveat}
    return about | {"benchmark": dataset.benchmark, "checksum": record["checksums"][split]}


def describe_file(path: Path) -> Result:
    content = content_of(path) if path.is_file() else b""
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
            if found := logical_form.depth(verdict.row.lf, role):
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
        import attachment

        result["attachment"] = attachment.summarize(marked, ignore_case)
    result["ill_formed"] = sum(
        not logical_form.well_formed(v.prediction) for v in verdicts if v.cause and result["lfs"]
    )
    if metric == "semantic" and any(
        logical_form.is_cogs_style(parse(verdict.row.lf) or []) for verdict in verdicts[:20]
    ):
        result["string_match"] = sum(string_match(v.row.lf, v.prediction, ignore_case) for v in verdicts)
    return result


def is_lexical(category: str) -> bool:
    """COGS names all 18 `this_to_that` or `only_seen_as_...`."""
    return category not in benchmarks.STRUCTURAL and bool(re.search("[a-z]_to_[a-z]|^only_seen_as_", category))


def _conditions(result: Result) -> list[str]:
    """How this score differs from that of a finished run under greedy decoding."""
    conditions = []
    if unfinished := result.get("unfinished"):
        of = f" of {unfinished['of']:,}" if unfinished.get("of") else ""
        conditions.append(f"unfinished run, at step {unfinished['steps']:,}{of}")
    elif result.get("step"):
        conditions.append(f"snapshot of step {result['step']:,}")
    if result.get("variables") in _DECODERS:
        conditions.append(_DECODERS[result["variables"]])
    return conditions


def headline(result: Result) -> str:
    """What to know before reading the table, if anything."""
    conditions = "; ".join(_conditions(result))
    warning = f"Not the finished run's greedy score: {conditions}." if conditions else ""
    return f"{warning} {_main_cause(result)}".strip()


def _main_cause(result: Result) -> str:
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
    """The scores; then, where there are any, the ambiguous PPs, the causes of the misses and the depths."""
    groups = _groups(result)
    made = [_score_table(result, groups)]
    if "attachment" in result:
        header = ["gold gives it to", "the parser: noun", "verb", "neither"]
        rows = [[given, *map(str, counts.values())] for given, counts in result["attachment"].items()]
        note = "" if result["metric"] == "string" else "Either reading counts as right."
        made.append(Table("PPs that may modify the noun or the verb", header, rows, note))
    if causes := list(result["overall"]["causes"]):
        rows = [[name, *(str(t["causes"].get(c, "")) for c in causes)] for name, t in groups.items() if t["causes"]]
        made.append(Table("Misses by main cause", ["category", *causes], rows))
    if any(result["depths"].values()):
        made.append(_depth_table(result))
    return made


def _groups(result: Result) -> dict[str, Result]:
    """The tally of each row of a table. A pooled row is left out if it would repeat another."""
    categories, overall = result["categories"], result["overall"]
    if len(categories) == 1:
        return categories if result["split"] == "gen" or result.get("category") else {"(overall)": overall}
    groups = dict(categories)
    for kind, belongs in ("structural", benchmarks.STRUCTURAL.__contains__), ("lexical", is_lexical):
        if kind in result and 1 < sum(map(belongs, categories)) < len(categories):
            groups[f"({kind})"] = result[kind]
    return groups | {"(overall)": overall}


def _figures(tally: Result) -> list[str]:
    interval = f"{percent(tally['low'])} - {percent(tally['high'])}"
    return [f"{tally['correct']}/{tally['total']}", percent(tally["percent"]), interval]


def _score_table(result: Result, groups: dict[str, Result]) -> Table:
    title = f"{METRICS[result['metric']]}{', ignoring case,' if result['ignore_case'] else ''} on {result['gold']}"
    if conditions := _conditions(result):
        title += f" ({'; '.join(conditions)})"
    header = ["category", "correct", "%", "95% interval"]
    rows = [[name, *_figures(tally)] for name, tally in groups.items()]
    notes = []
    if "string_match" in result:
        right, total = result["string_match"], result["overall"]["total"]
        notes.append(f"By string match, which papers on COGS report: {right}/{total}, {percent(100 * right / total)}%.")
    counts = [f"{result['ill_formed']:,} outputs were ill-formed"] if result.get("lfs", True) else []
    counts += [f"{result['hit_limit']:,} hit the length limit"] if "hit_limit" in result else []
    notes += [f"{', '.join(counts)}." if counts else "", result["caveat"]]
    others = published(result)
    if others and others.percent.keys() & groups.keys():
        header += others.systems
        rows = [[*row, *map(str, others.percent.get(row[0], ()))] for row in rows]
        notes.append(f"Published figures are from {others.source}.")
    return Table(title, header, rows, " ".join(filter(None, notes)))


def _depth_table(result: Result) -> Table:
    structures = {name: by_depth for name, by_depth in result["depths"].items() if by_depth}
    header = ["depth"]
    rows = [[depth] for depth in sorted(set().union(*structures.values()), key=int)]
    for name, by_depth in structures.items():
        header += [f"{name.upper()} correct", "%"]
        for row in rows:
            row += _figures(by_depth[row[0]])[:2] if row[0] in by_depth else ["", ""]
    return Table("By recursion depth, over all rows", header, rows)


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
        lacking, added = logical_form.difference(row.lf, verdict.prediction, ignore_case)
        lines["lacks"] = " AND ".join(map(spell, lacking))
        lines["adds"] = " AND ".join(map(spell, added))
    return lines


def guarded_tsv(rows: Iterable[Sequence[str]]) -> str:
    """A cell, or a line in one, that a spreadsheet would run as a formula gets a ' before it."""
    return tsv([re.sub(rf"(^|[\r\n]){_FORMULA}", r"\1'", cell) for cell in row] for row in rows)


def unguarded(cell: str) -> str:
    """A cell of `guarded_tsv`, as it was."""
    return re.sub(rf"(?m)^'{_FORMULA}", "", cell)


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
        texts = ["" if i is None else unguarded(cells[i]) for i in places.values()]
        sentence, gold, prediction, category, score, cause = texts
        try:
            credit = float({"true": "1", "false": "0"}.get(score.lower(), score.replace(",", ".")))
        except ValueError:
            credit = math.nan
        if not 0 <= credit <= 1:
            raise UserError(f"{path}:{line}: the score {score!r} is not a number from 0 to 1")
        verdicts.append(Verdict(Row(sentence, gold, category), prediction, credit, (cause or "miss") * (credit < 1)))
    return verdicts
