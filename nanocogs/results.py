"""A score in words: its title, its notes, and the smaller tables that go with it."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from data import squeeze
from nanocogs.cli import WIDTH, counted, printable
from nanocogs.files import Record
from nanocogs.scores import METRICS, RULES, Score
from nanocogs.tables import Table, percent

Scores = Sequence[Score]  # of the same gold and weights, one for each way of decoding


def title(scores: Scores) -> str:
    score = scores[0]
    metric = score.gold.metric
    ignored = [
        name for name, is_ignored in (("case", metric.ignore_case), ("spaces", metric.ignore_spaces)) if is_ignored
    ]
    text = METRICS[metric.name]
    if ignored:
        text += f", ignoring {' and '.join(ignored)},"
    text += f" on {score.gold.source.name}"
    if limit := score.gold.selection.limit:
        text += f", a sample of {counted(limit, 'row')} a category"
    if len(scores) == 1 and score.decoding.rule != "greedy":
        text += f", with {RULES[score.decoding.rule]}"
    if score.label:
        text += f", as {score.label}"
    return f"{text}: {score.run.folder} ({_trained(score)})" if score.run else text


def _trained(score: Score) -> str:
    run = score.run
    assert run
    parts = [run.model + (" from random weights" if run.init == "random" else ""), f"target {run.target}"]
    parts.append("trained on the builtin corpus" if run.data == "builtin" else f"trained on {run.data}")
    if run.steps and run.full_steps:
        parts.append(f"{run.steps:,} of its recipe's {run.full_steps:,} steps")
    elif run.steps:
        parts.append(counted(run.steps, "step"))
    if score.planned_steps:
        parts.append("unfinished")
    elif score.step:
        parts.append("a snapshot")
    elif run.steps < run.steps_trained:
        parts.append(f"the best on dev of {run.steps_trained:,} trained")
    if run.stopped_by == "early stopping":
        parts.append("stopped early")
    return ", ".join(parts)


def notes(scores: Scores) -> list[str]:
    """For below the table of scores."""
    first = scores[0]
    lines = [*first.caveats, *first.remarks]
    if len(scores) > 1:
        lines.append("Figures are per cent right. Greedy decoding is the paper's.")
        lines.append("Fresh variables let all unused numbers compete as one choice.")
    if first.gold.overlap:
        lines.append(f"The run was trained on {first.gold.overlap:,} of these rows.")
    elif first.gold.allow_overlap:
        lines.append("The run was trained with --allow-overlap.")
    if first.weights:
        lines.append(f"Weights {first.weights}, code {first.code}.")
    return lines


def beside_published(scores: Scores) -> Table | None:
    """Only the rows that were published, with our per cent for each way of decoding."""
    theirs = scores[0].published()
    if not theirs:
        return None
    header = [
        "",
        *(RULES[score.decoding.rule] if score.run or scores[1:] else "here" for score in scores),
        *theirs.systems,
    ]
    rows = []
    for name, figures in theirs.percent.items():
        ours = [percent(score.groups()[name].percent) for score in scores]
        rows.append([name.replace("_", " "), *ours, *map(str, figures)])
    return Table(f"Per cent right, beside {theirs.source}", header, rows)


def explanations(scores: Scores) -> list[str]:
    """For each way of decoding: the causes of its misses, its scores by depth, and any misses that were asked for."""
    parts = []
    for score in scores:
        label = f" ({RULES[score.decoding.rule]})" if len(scores) > 1 else ""
        for table in _attachment(score), _causes(score), _depths(score):
            if table.rows:
                parts.append(replace(table, title=table.title + label).text(WIDTH))
        parts += map(_error, score.errors)
    return parts


def _error(error: Record) -> str:
    """One miss. In gold and in the prediction, the conjuncts that the other lacks stand in [[ ]]."""
    lines = []
    for name, text in error.items():
        differing = error.get({"gold": "lacks", "prediction": "adds"}.get(name, ""), "")
        marked = set(map(squeeze, differing.split(" AND "))) - {""}
        pieces = re.split(r"( ?; ?| ?\bAND\b ?)", printable(text))
        for i, conjunct in list(enumerate(pieces))[::2]:
            if squeeze(conjunct) in marked:
                pieces[i] = f"[[{conjunct}]]"
            if len(conjunct) < 60:  # no line breaks within it
                pieces[i] = pieces[i].replace(" ", "\0")
        if text:
            lines += textwrap.wrap(f"{name:>10}  {''.join(pieces)}", WIDTH, subsequent_indent=" " * 12)
    return "\n".join(lines).replace("\0", " ") + "\n"


def _attachment(score: Score) -> Table:
    header = ["gold gives it to", "the parser: noun", "verb", "neither"]
    rows = [[given, *map(str, counts.values())] for given, counts in score.details.get("attachment", {}).items()]
    note = "" if score.gold.metric.name == "string" else "Either reading counts as right."
    return Table("PPs that may modify the noun or the verb", header, rows, note)


def _causes(score: Score) -> Table:
    causes = list(score.overall.causes)
    missed = {name: tally.causes for name, tally in score.groups().items() if tally.causes}
    rows = [[name, *(str(counts.get(cause, "")) for cause in causes)] for name, counts in missed.items()]
    return Table("Misses by cause", ["category", *causes], rows, score.headline())


def _depths(score: Score) -> Table:
    by_kind = {name: tallies for name, tallies in score.depths.items() if tallies}
    rows = []
    for depth in sorted(set().union(*by_kind.values()), key=int):
        found = [tallies.get(depth) for tallies in by_kind.values()]
        rows.append([depth, *(f"{tally.correct}/{tally.total}" if tally else "" for tally in found)])
    return Table("Right by depth of recursion", ["depth", *map(str.upper, by_kind)], rows)
