"""The report's figures, each a whole SVG on white. The only file that needs matplotlib."""

import io
import math
import warnings
from textwrap import fill
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from nanocogs.cli import UserError, printable
from nanocogs.files import Record
from nanocogs.report import grids, systems
from nanocogs.report.formats import Grid
from nanocogs.report.stats import pooled
from nanocogs.tables import percent

STYLE: dict[Any, Any] = {"text.parse_math": False, "svg.hashsalt": "nanocogs", "svg.fonttype": "none"}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False, "font.size": 9}
STYLE |= {"axes.titlesize": 9, "figure.titlesize": 10, "figure.constrained_layout.use": True}
styled = matplotlib.style.context(["default", STYLE])  # whatever the user's matplotlibrc says
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#777777"


def _wrapped(text: str, width: int) -> str:
    return fill(printable(text), width, break_on_hyphens=False)


def _svg(figure: Figure, title: str) -> str:
    figure.suptitle(_wrapped(title, int(12 * figure.get_figwidth())))
    out = io.StringIO()
    with warnings.catch_warnings(action="ignore"):  # of glyphs that its font lacks: the browser draws the text
        figure.savefig(out, format="svg", metadata={"Date": None})
    return out.getvalue()


@styled
def surprisal_by_depth(model: systems.System) -> str:
    """A band is the 95% interval."""
    figure = Figure(figsize=(4.1, 3.6))
    axes = figure.subplots()
    for structure, colour in ("cp", BLUE), ("pp", ORANGE):
        name = f"{structure.upper()}s"
        for probes, label, dashes in (structure, name, "-"), (f"{structure}_moved", f"{name}, control", "--"):
            cells = {depth: grids.surprisal(model, probes, depth) for depth in range(1, grids.DEEPEST + 1)}
            if points := [(depth, *pooled(seeds)) for depth, seeds in cells.items() if seeds]:
                depths, means, lows, highs, _ = zip(*points, strict=True)
                axes.plot(depths, means, dashes, color=colour, label=label)
                axes.fill_between(depths, lows, highs, color=colour, alpha=0.1, linewidth=0)
        if theirs := {depth: x for (key, depth), x in grids.papers(model).items() if key == structure}:
            axes.plot(list(theirs), list(theirs.values()), "x:", color=colour, label=f"{name}, published")
    axes.set(xlabel="depth", ylabel="surprisal in bits, with 95% intervals", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=2)
    return _svg(figure, f"{model.name}, on {systems.in_words(systems.trained_on(model.runs[0]))}")


@styled
def accuracy_by_category(grid: Grid) -> str:
    """A panel for each column of the table, and in it a bar for each row, with its 95% interval."""
    labels = [_wrapped(name, 48) for name in [*grid.theirs, *(line.name for line in grid.ours)]]
    height = 0.14 + 0.13 * max(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(4.5 + 0.98 * len(grid.columns), 1.3 + height * len(labels)))
    panels = figure.subplots(1, len(grid.columns), sharey=True, squeeze=False)[0]
    for column, axes in zip(grid.columns, panels, strict=True):
        for y, theirs in enumerate(grid.theirs.values()):
            if column in theirs:
                axes.barh(y, theirs[column], 0.75, color="#cccccc")
                axes.text(4, y, f"{theirs[column]}%", va="center", fontsize=7)
        for y, line in enumerate(grid.ours, len(grid.theirs)):
            if seeds := line.cells.get(column):
                mean, low, high, rows = pooled(seeds)
                axes.barh(y, mean, 0.75, color="#9ccbea")
                axes.plot([low, high], [y + 0.3, y + 0.3], color=BLUE, linewidth=1.2)
                axes.text(4, y, f"{percent(mean)}% of {rows:,}", va="center", fontsize=6.5)
        axes.set(title=_wrapped(column, 12), xlim=(0, 100), xticks=[0, 50, 100], facecolor="#f7f7f7")
        axes.tick_params(left=False, labelsize=8)
    panels[0].set(yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.5, -0.5))
    figure.supxlabel("per cent right, of so many rows; the dark line is the 95% interval", fontsize=9)
    return _svg(figure, grid.title)


@styled
def dev_loss(trained: list[systems.System]) -> str:
    """A panel for each system, since the losses of different targets cannot be compared. A line is a seed."""
    columns = min(4, len(trained))
    rows = math.ceil(len(trained) / columns)
    figure = Figure(figsize=(max(5, 3.1 * columns), 0.5 + 2.4 * rows))
    for place, system in enumerate(trained, 1):
        axes = figure.add_subplot(rows, columns, place)
        for run in system.runs:
            steps = [point["step"] for point in run["curve"]]
            axes.plot(steps, [point["dev_loss"] for point in run["curve"]], ".-", color=BLUE, linewidth=1)
        name = f"{system.name}, on {systems.in_words(systems.trained_on(system.runs[0]))}"
        axes.set(title=_wrapped(name, 40), xlabel="step", xlim=(0, None), ylim=(0, 1.05 * axes.get_ylim()[1]))
    return _svg(figure, "Loss on dev, in nats a token; a line for each seed")


@styled
def decodings_over_training(run: Record, name: str = "") -> str:
    """Greedy decoding and fresh variables at each snapshot that was scored, for one run's record.

    from nanocogs.report import figures, records
    svg = figures.decodings_over_training(records.load([Path("results/NAME.json")])[0])
    """
    scored = grids.snapshots(run)
    if not any(score.step for score in scored):
        raise UserError(f"no snapshot of {run['name']} has been scored: see evaluate.py --step")
    first = scored[0]
    total = max(run["steps"], *(score.step or 0 for score in scored))
    if not run["flags"].get("minutes"):  # or else the clock ends it
        total = run.get("planned_steps") or total
    lines: dict[str, dict[float, float]] = {"greedy": {}, "fresh": {}, "reused": {}}
    for score in scored:
        share = 100 * (score.step or run.get("best_step") or total) / total
        rule = score.decoding.rule
        lines[rule][share] = score.overall.percent
        if rule == "greedy" and "reused" in score.details:
            lines["reused"][share] = 100 * score.details["reused"] / score.overall.total

    figure = Figure(figsize=(7, 4.2))
    axes = figure.subplots()
    for key, label, marks, colour, size in (
        ("reused", "greedy outputs that reuse a number", "^--", GREY, 7),  # first and larger, as others may cover it
        ("fresh", "right, with fresh variables", "o-", BLUE, 4),
        ("greedy", "right, greedy", "s-", ORANGE, 4),
    ):
        if shares := sorted(lines[key]):
            axes.plot(shares, [lines[key][share] for share in shares], marks, color=colour, label=label, ms=size)
    theirs = first.published()
    model = f"paper {systems.model_of(run)}"
    if theirs and model in theirs.systems and "(overall)" in theirs.percent:
        value = theirs.percent["(overall)"][theirs.systems.index(model)]
        axes.axhline(value, color="black", linestyle=":", label=f"{model} at its end: {value}")
    figure.legend(loc="outside lower center", ncols=2)
    axes.set(xlabel=f"share of training, in per cent of {total:,} steps", ylabel="per cent of the rows")
    axes.set(xlim=(0, 102), ylim=(-3, 103), xticks=range(0, 101, 10))
    axes.grid(axis="y", color="#eeeeee")
    about = [grids.title(first), f"{first.overall.total:,} rows of {first.gold.source.split or 'gold'}"]
    axes.set_title(_wrapped(", ".join(about + grids.conditions(first)), 95), color="#555555")
    return _svg(figure, f"{name or systems.group([run])[0].name}, seed {run['seed']}")
