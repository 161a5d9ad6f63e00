"""--compare A B: the difference between two systems in each category, on the rows that both have."""

import math
from dataclasses import replace
from itertools import product
from statistics import fmean, pstdev
from typing import NamedTuple

from nanocogs import published
from nanocogs.cli import UserError, counted
from nanocogs.report import formats, sides, stats, systems
from nanocogs.report.sides import Judged, Key, Mark, Side
from nanocogs.scores import METRICS, RULES, is_lexical, pools
from nanocogs.strings import string_match
from nanocogs.tables import Table, Z, percent

HEADER = ["category", "rows", "A %", "B %", "B minus A", "95% interval", "A better", "B better", "p"]
COLUMNS = ["category", "sentence", "A right", "B right", "gold", "A (first seed)", "B (first seed)"]
Seeds = list[dict[Key, Mark]]


class Comparison(NamedTuple):
    sides: list[str]  # who A is, and who B is
    finding: str
    table: Table
    differing: list[list[str]]  # every row on which the two differ, under a header

    def brief(self) -> Table:
        """With the lexical categories only as their pool."""
        is_pooled = any(row[0] == "(lexical)" for row in self.table.rows)
        return replace(self.table, rows=[row for row in self.table.rows if not (is_pooled and is_lexical(row[0]))])

    def whole(self) -> Table:
        """To stand alone."""
        return replace(self.table, note=" ".join([*self.sides, self.finding, self.table.note]))


def compare(one: Side, other: Side) -> list[Comparison]:
    """One for each decoding. If both sides have the same two, like is set against like."""
    a = sides.choose(one, other.rows())
    b = sides.choose(other, one.rows())
    rules = [(rule, rule) for rule in RULES if rule in a] if a.keys() == b.keys() else list(product(a, b))
    comparisons = []
    for rule_a, rule_b in rules:
        both = a[rule_a] + b[rule_b]
        if keys := [key for key in both[0].rows if all(key in judged.rows for judged in both)]:
            _refuse_unlike(both, keys)
            title = "B against A, on the same rows"
            if len(rules) > 1:
                title += f" ({RULES[rule_a if len(a) > 1 else rule_b]})"
            comparisons.append(_comparison(title, a[rule_a], b[rule_b], keys))
    if not comparisons:
        advice = "give both the same --data, --split and --limit"
        raise UserError(f"{one.name} and {other.name} have no row in common: {advice}")
    return comparisons


def _refuse_unlike(both: list[Judged], keys: list[Key]) -> None:
    """A difference in the gold or in the metric would pass for one between the systems."""
    known = [judged.entry for judged in both if not judged.entry.score.details.get("metric_unknown")]
    metrics = {entry.score.gold.metric.name: entry.place for entry in known}
    if len(metrics) > 1:
        which = " and ".join(f"{place} has --metric {metric}" for metric, place in metrics.items())
        raise UserError(f"the metric differs: {which}; score both in one way")
    recorded = [entry.score.gold.metric for entry in known if not entry.score.details.get("of_verdicts")]
    for what in "case", "spaces":
        if len({getattr(metric, f"ignore_{what}") for metric in recorded}) > 1:
            raise UserError(f"the metric differs: only some were scored with --ignore-{what}; score both in one way")
    first, *others = both
    for judged, key in product(others, keys):
        one = first.rows[key].verdict
        other = judged.rows[key].verdict
        example = one.row.sentence[:60] if one and key[0] not in published.LOCKED else key[0]
        where = f"between {first.entry.place} and {judged.entry.place}, as for {example!r}"
        is_same_gold = first.rows[key].gold == judged.rows[key].gold  # by a short hash
        if one and other:
            is_same_gold = one.row.lf == other.row.lf or string_match(one.row.lf, other.row.lf)
        if not is_same_gold:
            raise UserError(f"the gold differs {where}; score both against one gold")
        is_same_output = one and other and one.prediction and one.prediction == other.prediction
        if is_same_output and first.rows[key].right != judged.rows[key].right:
            raise UserError(f"the metric differs {where}: one output has two scores; score both in one way")


def difference(a: Seeds, b: Seeds, keys: list[Key]) -> tuple[list[str], float]:
    """The cells of a table's row, and its p-value. The interval covers the draw of rows, and that of the seeds."""
    gaps = [fmean(seed[key].right for seed in b) - fmean(seed[key].right for seed in a) for key in keys]
    by_seed = [[fmean(seed[key].right for key in keys) for seed in side] for side in (a, b)]
    over_rows = Z * pstdev([*gaps, -1, 1]) / math.sqrt(len(gaps) + 2)  # one more row each way keeps it sound near 0
    gap = 100 * fmean(gaps)
    half = 100 * stats.half_width(over_rows, *by_seed)
    worse = sum(x < 0 for x in gaps)
    better = sum(x > 0 for x in gaps)
    cells = [str(len(keys)), *(percent(100 * fmean(seeds)) for seeds in by_seed), f"{gap:+.1f}"]
    cells += [f"{max(-100, gap - half):+.1f} to {min(100, gap + half):+.1f}", str(worse), str(better)]
    return cells, stats.sign_test(better, worse)


def _comparison(title: str, side_a: list[Judged], side_b: list[Judged], keys: list[Key]) -> Comparison:
    a = [judged.rows for judged in side_a]
    b = [judged.rows for judged in side_b]
    found = {own[0][0]: difference(a, b, own) for own in systems.grouped(keys, lambda key: key[0])}
    corrected = stats.holm([p for _, p in found.values()])
    rows = [[name, *cells, f"{p:.2g}"] for (name, (cells, _)), p in zip(found.items(), corrected, strict=True)]
    totals = {kind: names for kind, names in pools(list(found)).items() if 1 < len(names) < len(found)}
    for kind, names in (totals | {"overall": list(found)}).items():
        cells, p = difference(a, b, [key for key in keys if key[0] in names])
        rows.append([f"({kind})", *cells, f"{p:.2g}"])

    _, _, in_a, in_b, gap, interval, _, _, p_value = rows[-1]
    finding = f"On {counted(len(keys), 'row')}, A gets {in_a}% and B {in_b}%."
    finding += f" B minus A is {gap} points (95% interval {interval}), with p = {p_value}."
    note = "p is from an exact sign test on the rows that differ."
    if len(found) > 1:
        note += f" A category's p has Holm's correction for {len(found)} categories."
    if (most := max(map(len, a + b))) > len(keys):
        note += f" Only the {len(keys):,} rows that all have are compared; one has {most:,}."
    if len(a + b) > 2:
        note += f" With {len(a)} and {len(b)} seeds, p is of these runs alone; the interval also covers other seeds."
    golds = [judged.entry.score.gold for judged in side_a + side_b]
    scored = dict.fromkeys(f"{METRICS[gold.metric.name]} on {gold.source.name}." for gold in golds)
    table = Table(title, HEADER, rows, " ".join([*scored, note]))
    who = [f"A is {_who(side_a)}", f"B is {_who(side_b)}"]
    return Comparison(who, finding, table, [COLUMNS, *_differing(a, b, set(keys))])


def _who(side: list[Judged]) -> str:
    entries = [judged.entry for judged in side]
    labels = " and ".join(dict.fromkeys(entry.label for entry in entries))
    seeds = formats.which_seeds(", ".join(str(entry.seed) for entry in entries if entry.seed != ""))
    origins = ", ".join(dict.fromkeys(entry.evaluation or entry.place.name for entry in entries))
    caveats = dict.fromkeys(caveat for entry in entries for caveat in entry.score.caveats)
    return " ".join([", ".join(filter(None, [labels, seeds, f"from {origins}."])), *caveats])


def _differing(a: Seeds, b: Seeds, shared: set[Key]) -> list[list[str]]:
    """A row is given by its number in A's first seed if we have no text, or if it is of SLOG's locked gen set."""
    rows = []
    for number, key in enumerate(a[0], 1):
        in_a, in_b = (sum(seed[key].right for seed in side) if key in shared else 0 for side in (a, b))
        if in_a * len(b) == in_b * len(a):
            continue
        category = key[0]
        verdicts = [a[0][key].verdict, b[0][key].verdict]
        if category in published.LOCKED:
            texts = [f"(locked: row {number} of A)", "", "", ""]
        elif known := verdicts[0] or verdicts[1]:
            category = known.row.category
            texts = [known.row.sentence, known.row.lf, *(v.prediction if v else "" for v in verdicts)]
        else:
            texts = [f"(row {number} of A)", "", "", ""]
        rows.append([category, texts[0], f"{in_a} of {len(a)}", f"{in_b} of {len(b)}", *texts[1:]])
    return rows
