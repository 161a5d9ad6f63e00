"""A score as a value, and as the JSON that is stored and printed. None of it needs torch."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import data
from data import Row, Source
from nanocogs import identity, published
from nanocogs.cli import counted, pick
from nanocogs.files import Record
from nanocogs.record import upgrade_score
from nanocogs.settings import Decoding, Metric, Selection

METRICS = {"semantic": "Semantic exact match", "string": "String match", "f1": "Conjunct F1"}
RULES = {  # of decoding
    "greedy": "greedy",
    "fresh": "fresh variables",
    "unshared": "no shared piece",
    "sample": "sampled outputs",
    "beams": "beam search",
}
RULE_SETTINGS = {"sample": ["top_p", "seed"], "beams": ["beams"]}  # the fields of Decoding that are a rule's own
ADVICE = {
    "cut off": "the outputs look cut off; decode with a higher length limit",
    "other format": "one side is in COGS's style and the other in ReCOGS's; check --data",
    "names or order": "they mean the same as gold, and differ in variable names or conjunct order",
    "variable-free": "the outputs are variable-free, and gold has variables; check --data",
    "special tokens": "the outputs hold tokens such as <pad> and </s>; decode them without special tokens",
    "shared variable": "two things get one number",
    "letter case": "--ignore-case lets it not count",
    "spacing": "--ignore-spaces lets it not count",
    "unwritable": "the model's tokens, or its limit of length, cannot give gold",
    "missing": "the file has no prediction for them",
    "no parse": "--sentence says why",
    "another reading": "--readings lists them; gold is among them",
}
VERDICT_COLUMNS = "sentence", "gold", "prediction", "category", "score", "cause"
ORIGIN_COLUMNS = "decoding", "weights", "code"  # follow those, if the outputs are a run's


class Verdict(NamedTuple):
    row: Row
    prediction: str
    credit: float  # 1 is correct
    cause: str  # of a miss

    def mark(self) -> str:
        """Enough to pair it with another system's, and no text: hashes of its sentence and its gold, and + or -."""
        sentence = identity.digest([ascii(data.sentence_key(self.row.sentence or self.row.lf)).encode()], digits=8)
        gold = identity.digest([ascii(data.squeeze(self.row.lf)).encode()], digits=2)
        return sentence + gold + ("-" if self.cause else "+")


@dataclass(frozen=True)
class Tally:
    """`correct` counts full credit. `percent` and its 95% interval are of the metric."""

    correct: int
    total: int
    percent: float
    low: float
    high: float
    causes: dict[str, int] = field(default_factory=dict)  # of the misses, the commonest first


@dataclass(frozen=True)
class Gold:
    """What outputs are held against, and how."""

    source: Source
    metric: Metric
    rows: Sequence[Row] = ()  # a stored score has none
    selection: Selection = Selection()
    overlap: int = 0  # rows that the run was trained on
    allow_overlap: bool = False

    @property
    def sentences(self) -> list[str]:
        return [row.sentence for row in self.rows]


@dataclass(frozen=True)
class Trained:
    """What a score says of its run."""

    model: str = ""
    init: str | None = None
    target: str = ""
    data: str = ""
    seed: int = 0
    steps: int = 0  # of the weights that were scored
    steps_trained: int = 0  # more, if the run went on past those
    full_steps: int | None = None
    stopped_by: str | None = None
    id: str | None = None
    code: str | None = None  # that trained it
    name: str | None = None
    folder: str = ""  # is printed, and never stored


@dataclass(frozen=True)
class Score:
    gold: Gold
    overall: Tally
    categories: dict[str, Tally]  # the structural ones first
    pooled: dict[str, Tally]  # "structural" and "lexical", if it has such categories
    depths: dict[str, dict[str, Tally]]  # by kind of recursion, and then by depth
    verdicts: Sequence[Verdict] = ()  # a stored score has none
    code: str | None = None  # that scored it
    label: str | None = None  # its --name

    # If the outputs are a run's.
    run: Trained | None = None
    weights: str | None = None
    step: int | None = None  # of those weights, unless they are a finished run's final ones
    planned_steps: int | None = None  # of a run that was unfinished
    decoding: Decoding = Decoding()

    caveats: tuple[str, ...] = ()  # gold's, and any others. They go wherever the score goes
    remarks: tuple[str, ...] = ()  # only evaluate.py prints these
    details: Record = field(default_factory=dict)  # further counts and settings, by their keys in the JSON
    errors: Sequence[Record] = ()  # the misses that --errors shows

    def noting(self, caveat: str = "", remark: str = "", **details: Any) -> "Score":
        caveats = (*self.caveats, caveat) if caveat else self.caveats
        remarks = (*self.remarks, remark) if remark else self.remarks
        return replace(self, caveats=caveats, remarks=remarks, details=self.details | details)

    def groups(self) -> dict[str, Tally]:
        """The rows of its table. A pooled row is left out if it would repeat another."""
        if len(self.categories) == 1:
            is_named = self.gold.source.split == "gen" or self.gold.selection.category
            return self.categories if is_named else {"(overall)": self.overall}
        found = dict(self.categories)
        for kind, names in pools(list(self.categories)).items():
            if 1 < len(names) < len(self.categories):
                found[f"({kind})"] = self.pooled[kind]
        return found | {"(overall)": self.overall}

    def published(self) -> published.Published | None:
        """What others have published on this split of this data, by a metric like this, for the rows of its table."""
        benchmark = self.gold.source.benchmark or ""
        split = self.gold.source.split
        metric = self.gold.metric.name
        theirs = published.ACCURACY.get(benchmark)
        if not theirs or metric == "f1" or (metric == "string" and "recogs" in benchmark):
            return None
        figures = dict(theirs.percent) if split == "gen" else {}
        overall = theirs.percent.get("overall" if split == "gen" else str(split))
        if overall and not self.gold.selection.category and not self.details.get("missing"):  # or ours has other rows
            figures["(overall)"] = overall
        shown = {name: figures[name] for name in self.groups() if name in figures}
        return theirs._replace(percent=shown) if shown else None

    def headline(self) -> str:
        """The cause of most misses, if there is one."""
        misses = self.overall.total - self.overall.correct
        cause, count = next(iter(self.overall.causes.items()), ("", 0))
        if 2 * count <= misses:
            return ""
        advice = f" ({ADVICE[cause]})" if cause in ADVICE else ""
        return f"Main cause, in {count:,} of {counted(misses, 'wrong row')}: {cause}{advice}."

    def marks(self) -> dict[str, str]:
        """By category. With these, `report --compare` can take a result that has no verdicts."""
        return {name: " ".join(map(Verdict.mark, group)) for name, group in by_category(self.verdicts).items()}

    def to_json(self) -> Record:
        gold = self.gold
        source = gold.source
        result: Record = {"gold": source.name, "split": source.split, "benchmark": source.benchmark}
        result |= {"checksum": source.checksum, "code": self.code, "label": self.label, **asdict(gold.selection)}
        result |= {"metric": gold.metric.name, "ignore_case": gold.metric.ignore_case}
        result |= {"ignore_spaces": gold.metric.ignore_spaces, "overall": asdict(self.overall), **_json(self.pooled)}
        result["categories"] = _json(self.categories)
        result["depths"] = {name: _json(tallies) for name, tallies in self.depths.items()}
        result |= {"caveats": list(self.caveats), "caveat": " ".join(self.caveats), "remarks": list(self.remarks)}
        result |= {"headline": self.headline(), "errors": list(self.errors)}
        if self.run:
            result |= {"run": asdict(self.run), "weights": self.weights, "step": self.step}
            result |= {"overlap": gold.overlap, "allow_overlap": gold.allow_overlap}
            result |= {"variables": self.decoding.rule, "max_length": self.decoding.max_length}
            result |= {name: getattr(self.decoding, name) for name in RULE_SETTINGS.get(self.decoding.rule, [])}
        if self.planned_steps:
            result["unfinished"] = {"steps": self.step, "of": self.planned_steps}
        return self.details | result

    @staticmethod
    def from_json(result: Record) -> "Score":
        """Of any release."""
        result = upgrade_score(result)
        source = pick(Source, result, name=result["gold"], caveats=())
        metric = pick(Metric, result, name=result["metric"])
        unfinished = result.get("unfinished", {})
        return Score(
            pick(Gold, result, source=source, metric=metric, selection=pick(Selection, result)),
            pick(Tally, result["overall"]),
            _tallies(result["categories"]),
            _tallies({kind: result[kind] for kind in ("structural", "lexical") if kind in result}),
            {name: _tallies(tallies) for name, tallies in result.get("depths", {}).items()},
            code=result.get("code"),
            label=result.get("label"),
            run=pick(Trained, result["run"]) if "run" in result else None,
            weights=result.get("weights"),
            step=result.get("step") or unfinished.get("steps"),
            planned_steps=unfinished.get("of"),
            decoding=pick(Decoding, result, rule=result.get("variables", "greedy")),
            caveats=tuple(result["caveats"]),
            details=result,
        )


def _json(tallies: dict[str, Tally]) -> Record:
    return {name: asdict(tally) for name, tally in tallies.items()}


def _tallies(stored: Record) -> dict[str, Tally]:
    return {name: pick(Tally, tally) for name, tally in stored.items()}


# ---------------------------------------------------------------- which rows are tallied together


def pools(categories: list[str]) -> dict[str, list[str]]:
    """Those that test a new structure, and those that test a known word in a new role."""
    structural = [name for name in published.STRUCTURAL if name in categories]
    lexical = sorted(filter(is_lexical, categories))
    return {kind: names for kind, names in (("structural", structural), ("lexical", lexical)) if names}


def is_lexical(category: str) -> bool:
    """COGS names all 18 `this_to_that` or `only_seen_as_...`."""
    return category not in published.STRUCTURAL and bool(re.search("[a-z]_to_[a-z]|^only_seen_as_", category))


def by_category(verdicts: Sequence[Verdict]) -> dict[str, list[Verdict]]:
    """The structural categories first."""
    found = defaultdict(list)
    for verdict in verdicts:
        found[verdict.row.kind].append(verdict)
    return {name: found[name] for name in [*published.STRUCTURAL, *sorted(found)] if name in found}


def by_pool(categories: dict[str, list[Verdict]]) -> dict[str, list[Verdict]]:
    found = pools(list(categories))
    return {kind: [verdict for name in names for verdict in categories[name]] for kind, names in found.items()}


def by_depth(verdicts: Sequence[Verdict]) -> dict[str, dict[str, list[Verdict]]]:
    found: dict[str, dict[int, list[Verdict]]] = {name: defaultdict(list) for name in ("cp", "pp", "rc")}
    for verdict in verdicts:
        for name, depth in depths(verdict.row.lf).items():
            found[name][depth].append(verdict)
    return {name: {str(depth): found[name][depth] for depth in sorted(found[name])} for name in found}


def depths(lf: str) -> dict[str, int]:
    """Of each kind of recursion that the LF has: clauses, prepositional phrases and relative clauses."""
    found = {name: data.depth(lf, role) for name, role in (("cp", "ccomp"), ("pp", "nmod")) if role in lf}
    if re.search(r"nmod\s*\(", lf):  # SLOG's relative clauses
        found["rc"] = relative_depth(lf)
    return {name: depth for name, depth in found.items() if depth}


def relative_depth(lf: str) -> int:
    """Walk down from each noun that has a relative clause, never back to a node, and count the clauses entered."""
    below = defaultdict(list)
    nouns = set()
    for predicate, arguments in data.parse(lf):
        if len(arguments) > 1 and data.is_variable(arguments[-1]):
            opens_clause = predicate.split(".")[-1] == "nmod"
            below[arguments[0]].append((opens_clause, arguments[-1]))
            if opens_clause:
                nouns.add(arguments[0])
    deepest = 0
    for noun in nouns:
        level = {noun: 0}
        queue = [noun]
        for node in queue:
            for opens_clause, child in below[node]:
                if child not in level:
                    level[child] = level[node] + opens_clause
                    queue.append(child)
        deepest = max(deepest, *level.values())
    return deepest


def oddities(verdicts: Sequence[Verdict]) -> Record:
    """For a score's details: the outputs that are no LFs, and those that give two things one number."""
    if not data.has_lfs([verdict.row for verdict in verdicts]):
        return {"lfs": False, "ill_formed": 0}
    misses = [verdict.prediction for verdict in verdicts if verdict.cause not in ("", "missing")]
    ill_formed = sum(not data.well_formed(prediction) for prediction in misses)
    return {"lfs": True, "ill_formed": ill_formed, "reused": sum(reuses_a_number(v.prediction) for v in verdicts)}


def reuses_a_number(lf: str) -> bool:
    """Whether it gives two things one variable, as in `cat ( 0 ) ; bed ( 0 )`. It need not be well formed."""
    named = set(re.findall(r"\b(\w+) ?\( ?(\d+) ?\)", lf))
    return len(named) > len({number for _, number in named})
