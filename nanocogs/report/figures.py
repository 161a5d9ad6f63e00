"""The report's figures, each a whole SVG on white. The only file that needs matplotlib."""

import io
import math
import warnings
from textwrap import fill
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from nanocogs import published, results
from nanocogs.cli import UserError, printable
from nanocogs.files import Record
from nanocogs.report import accuracy, surprisal, systems
from nanocogs.report.systems import System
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
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    if named := {label: line for label, line in lines.items() if not label.startswith("_")}:
        figure.legend(named.values(), named.keys(), loc="outside lower center", ncols=2)
    out = io.StringIO()
    with warnings.catch_warnings(action="ignore"):  # of glyphs that its font lacks: the browser draws the text
        figure.savefig(out, format="svg", metadata={"Date": None})
    return out.getvalue()


@styled
def surprisal_by_depth(models: list[System]) -> str:
    """A panel for each language model of one data set. A band is the 95% interval."""
    across = min(4, len(models))
    down = math.ceil(len(models) / across)
    figure = Figure(figsize=(max(6.5, 2.8 * across), 1.3 + 2.3 * down))
    panels = figure.subplots(down, across, sharey=True, squeeze=False).flatten()
    for model, axes in zip(models, panels, strict=False):
        for structure, colour in ("cp", BLUE), ("pp", ORANGE):
            name = f"{structure.upper()}s"
            for probes, label, dashes in (structure, name, "-"), (f"{structure}_moved", f"{name}, control", "--"):
                cells = {depth: surprisal.cells(model, probes, depth) for depth in range(1, surprisal.DEEPEST + 1)}
                if points := [(depth, *surprisal.bits(seeds)) for depth, seeds in cells.items() if seeds]:
                    depths, means, lows, highs = zip(*points, strict=True)
                    axes.plot(depths, means, dashes, color=colour, label=label, linewidth=2 if dashes == "-" else 1)
                    axes.fill_between(depths, lows, highs, color=colour, alpha=0.15 * (dashes == "-"), linewidth=0)
            if theirs := {depth: x for (key, depth), x in surprisal.papers(model).items() if key == structure}:
                axes.plot(
                    list(theirs), list(theirs.values()), "x:", lw=0.7, color=colour, ms=4, label=f"{name}, published"
                )
        axes.set(title=_wrapped(model.name, 40), xlabel="depth", xticks=[1, 2, 4, 6, 8, 10, 12])
    for axes in panels[::across]:
        axes.set(ylabel="bits", ylim=(0, None))
    for axes in panels[len(models) :]:
        axes.remove()
    data_name = systems.in_words(systems.trained_on(models[0].runs[0]))
    return _svg(figure, f"Surprisal by depth, on {data_name}, with 95% intervals")


@styled
def accuracy_by_category(view: accuracy.Overview) -> str:
    """A panel for each column of the table, and in it a bar for each row, with its 95% interval."""
    ours = {name: line for name, line in view.ours.items() if line.keys() - accuracy.TOTALS.values()}
    labels = [_wrapped(name, 48) for name in [*view.published, *ours]]
    height = 0.14 + 0.13 * max(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(4.5 + 0.98 * len(view.columns), 1.3 + height * len(labels)))
    panels = figure.subplots(1, len(view.columns), sharey=True, squeeze=False)[0]
    for column, axes in zip(view.columns, panels, strict=True):
        for y, theirs in enumerate(view.published.values()):
            if column in theirs:
                axes.barh(y, theirs[column], 0.75, color="#cccccc")
                axes.text(4, y, f"{theirs[column]}%", va="center", fontsize=7)
        for y, line in enumerate(ours.values(), len(view.published)):
            if column in line:
                mean, low, high = accuracy.per_cent(line[column])
                axes.barh(y, mean, 0.75, color="#9ccbea")
                axes.plot([low, high], [y + 0.3, y + 0.3], color=BLUE, linewidth=1.2)
                axes.text(
                    4,
                    y,
                    f"{percent(mean).removesuffix('.0')}% of {line[column][0]['total']:,}",
                    va="center",
                    fontsize=7,
                )
        axes.set(title=_wrapped(column, 12), xlim=(0, 100), xticks=[0, 50, 100], facecolor="#f7f7f7")
        axes.tick_params(left=False, labelsize=8)
    panels[0].set(yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.5, -0.5))
    figure.supxlabel("per cent right, of so many rows; the dark line is the 95% interval", fontsize=9)
    return _svg(figure, view.title)


@styled
def decodings_over_training(run: Record, name: str = "") -> str:
    """Greedy decoding and fresh variables at each snapshot that was scored, for one run's record.

    from nanocogs.report import figures, records
    svg = figures.decodings_over_training(records.load([Path("results/NAME.json")])[0])
    """
    scored = accuracy.snapshots(run)
    if not any(map(accuracy.step_of, scored)):
        raise UserError(f"no snapshot of {run['name']} has been scored: see evaluate.py --step")
    first = scored[0]
    total = max(run["steps"], *(accuracy.step_of(result) or 0 for result in scored))
    if not run["flags"].get("minutes"):  # or else the clock ends it
        total = run.get("planned_steps", total)
    lines: dict[str, dict[float, float]] = {"greedy": {}, "fresh": {}, "reused": {}}
    for result in scored:
        share = 100 * (accuracy.step_of(result) or run.get("best_step") or total) / total
        rule = result.get("variables", "greedy")
        lines[rule][share] = result["overall"]["percent"]
        if rule == "greedy" and "reused" in result:
            lines["reused"][share] = 100 * result["reused"] / result["overall"]["total"]

    figure = Figure(figsize=(7, 4.2))
    axes = figure.subplots()
    looks = {"reused": ("greedy outputs that reuse a number", "^--", GREY)}  # first, and larger, as others may cover it
    looks |= {"fresh": ("right, with fresh variables", "o-", BLUE), "greedy": ("right, greedy", "s-", ORANGE)}
    for key, (label, marks, colour) in looks.items():
        if lines[key]:
            axes.plot(
                *zip(*sorted(lines[key].items()), strict=True),
                marks,
                color=colour,
                label=label,
                ms=4 + 3 * (key == "reused"),
            )
    theirs = results.published_beside(first)
    model = systems.model_of(run)
    if theirs and systems.is_the_papers(run) and first["benchmark"] == published.DATA and "(overall)" in theirs.percent:
        value = theirs.percent["(overall)"][theirs.systems.index(f"paper {model}")]
        axes.axhline(value, color="black", linestyle=":", label=f"the paper's {model} at its end: {value}")
    axes.set(xlabel=f"share of training, in per cent of {total:,} steps", ylabel="per cent of the rows")
    axes.set(xlim=(0, 102), ylim=(-3, 103), xticks=range(0, 101, 10))
    axes.grid(axis="y", color="#eeeeee")
    about = [results.METRICS[first["metric"]] + f" on {accuracy.rows_in_words(first)}", *accuracy.conditions(first)]
    about.append(f"seed {run['seed']}")
    axes.set_title(_wrapped(", ".join(about), 95), color="#555555")
    return _svg(figure, f"{name or systems.group([run])[0].name}, on {systems.in_words(accuracy.gold_of(first))}")
