"""The report's figures, each as a name and an SVG. The only file that needs matplotlib."""

import io
import math
from collections.abc import Iterable, Sequence
from statistics import mean
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import accuracy as tabled
import findings
import paper
import summary
from cli import printable
from findings import bits
from run_folder import Record

STYLE: dict[Any, Any] = {"text.parse_math": False, "svg.hashsalt": "nanocogs", "svg.fonttype": "none"}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
styled = matplotlib.style.context(["default", STYLE])  # whatever the user's matplotlibrc says
TITLES = {"cp": "CP recursion", "pp": "PP recursion"}
_DEPTHS = range(1, 13)
_Drawn = list[tuple[str, bytes]]


def svg(figure: Figure, legend: bool = True) -> bytes:
    if legend:
        lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
        named = {printable(str(label)): line for label, line in lines.items() if not str(label).startswith("_child")}
        figure.legend(named.values(), named.keys(), loc="outside lower center", ncols=2, fontsize=8)
    out = io.BytesIO()
    figure.savefig(out, format="svg", metadata={"Date": None})
    return out.getvalue()


def _figure(height: float, lines: int) -> Figure:
    """With room for a legend of so many lines."""
    return Figure(figsize=(10, height + lines / 12), layout="constrained")


def line(axes: Any, points: dict[int, list[float]], label: str, **style: Any) -> None:
    """The mean over seeds, in a band from the lowest seed to the highest."""
    points = {x: values for x, values in points.items() if values}
    (drawn,) = axes.plot(list(points), list(map(mean, points.values())), label=label, **{"marker": "."} | style)
    low, high = (list(map(end, points.values())) for end in (min, max))
    axes.fill_between(list(points), low, high, color=drawn.get_color(), alpha=0.15, linewidth=0)


def styles(systems: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A system keeps its colour in each way of decoding. Past ten colours, the marker changes."""
    found, numbers = {}, dict[str, int]()
    for name in systems:
        how = tabled.way_of(name)
        number = numbers.setdefault(name.removesuffix(how), len(numbers))
        dashes = {"": "-", tabled.FREE: "--", tabled.FRESH: "--", tabled.UNSHARED: ":"}.get(how, "-.")
        found[name] = {"color": f"C{number % 10}", "marker": "os^Dv<>Ph*"[number // 10 % 10], "ms": 4, "ls": dashes}
    return found


@styled
def overview(panels: list[findings.Panel]) -> _Drawn:
    """A row of bar charts for each of the paper's experiments."""
    units = list(dict.fromkeys(panel.unit for panel in panels))
    figure = Figure(figsize=(6.5, 0.4 + 2.5 * len(units)), layout="constrained")
    strips = figure.add_gridspec(len(units), hspace=0.08)
    for number, unit in enumerate(units):
        row = [panel for panel in panels if panel.unit == unit]
        grid = strips[number].subgridspec(1, len(row), width_ratios=[len(panel.rows) + 1 for panel in row])
        for panel, axes in zip(row, grid.subplots(sharey=True, squeeze=False)[0], strict=True):
            for i, colour in enumerate(("0.6", "C0", "C1")):
                heights = [figures[i] for figures in panel.rows.values()]
                bars = axes.bar([x + 0.28 * (i - 1) for x in range(len(heights))], heights, 0.28, color=colour)
                axes.bar_label(bars, ["0" * (height == 0) for height in heights], color=colour, fontsize=8)
            axes.set_xticks(range(len(panel.rows)), [x.replace(" depth", "").replace(" ", "\n") for x in panel.rows])
            axes.tick_params(labelsize=8)
            axes.set(title=panel.title, ylabel=unit if panel is row[0] else "")
    figure.legend(axes.containers, findings.SOURCES, loc="outside upper center", ncols=3)
    return [("the-paper-and-ours", svg(figure, legend=False))]


def by_depth(ylabel: str, lines: int) -> tuple[Figure, dict[str, Any]]:
    figure = _figure(3.8, lines)
    panels = dict(zip(TITLES, figure.subplots(1, 2, sharey=True), strict=True))
    for structure, axes in panels.items():
        axes.set(title=TITLES[structure], xlabel="depth")
        axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    panels["cp"].set_ylabel(ylabel)
    return figure, panels


@styled
def surprisal(records: Sequence[Record]) -> _Drawn:
    groups = summary.group(records, "mlm")
    figure, panels = by_depth("surprisal at the last “that” or preposition, bits", len(groups) + 2)
    for structure, axes in panels.items():
        for depth in summary.trained_depths(records):
            axes.axvspan(depth - 0.5, depth + 0.5, color="0.93", linewidth=0, zorder=0)
            axes.set_xlabel("depth (shaded: the training set has it)")
        for (name, runs), style in zip(groups.items(), styles(groups).values(), strict=True):
            line(axes, {depth: bits(runs, structure, depth) for depth in _DEPTHS}, name, **style)
            if (runs[0]["flags"]["arch"], runs[0]["flags"]["recipe"]) == ("bert", "converged"):
                moved = {depth: bits(runs, f"{structure}_moved", depth) for depth in _DEPTHS}
                line(axes, moved, f"{name}: depth 1, moved to that position", **style | {"ls": "--"})
        if records[0]["data"]["benchmark"] == paper.SURPRISAL_DATA:
            points = {depth: [value] for (key, depth), value in paper.SURPRISAL.items() if key == structure}
            line(axes, points, "the paper (unit not stated)", color="k", linestyle=":", marker="x")
    way = "" if records[0]["flags"]["arch"] == "bert" else "-left-to-right"
    return [(f"surprisal-by-depth-{summary.data_name(records[0])}{way}", svg(figure))]


@styled
def surprisal_controls(records: Sequence[Record]) -> _Drawn:
    """Depth apart from length, for the runs that measured it. Joined points have one length."""
    groups = summary.group([run for run in records if "pp_at_15" in run["surprisal"]["generated"]["cells"]], "mlm")
    if not groups:
        return []
    figure, panels = by_depth("bits at the mask (joined points have one length)", len(groups))
    for (name, runs), style in zip(groups.items(), styles(groups).values(), strict=True):
        for structure in (key for key in runs[0]["surprisal"]["generated"]["cells"] if "_at_" in key):
            line(panels[structure[:2]], {depth: bits(runs, structure, depth) for depth in _DEPTHS}, name, **style)
    return [(f"surprisal-controls-{summary.data_name(records[0])}", svg(figure))]


@styled
def accuracy(records: Sequence[Record]) -> _Drawn:
    """A heat map of gen, with a row for each system and a column for each depth of recursion."""
    systems = {
        name: [r["depths"] for r in system.gen] for name, system in tabled.systems(records).items() if system.gen
    }
    places = sorted(
        {(key, int(depth)) for seeds in systems.values() for by in seeds for key in TITLES for depth in by[key]}
    )
    if not places:
        return []

    def cell(seeds: list[Record], structure: str, depth: int) -> float:
        return mean([by[structure][str(depth)]["percent"] for by in seeds if str(depth) in by[structure]] or [math.nan])

    data, trained = summary.data_name(records[0]), summary.trained_depths(records)
    figure = _figure(1.6 + 0.2 * len(systems), 0)
    axes = figure.subplots()
    cells = [[cell(seeds, *place) for place in places] for seeds in systems.values()]
    mesh = axes.pcolormesh(cells, vmin=0, vmax=100, edgecolors="white", linewidth=0.5)
    columns = [f"{structure.upper()} {depth}{'*' * (depth in trained)}" for structure, depth in places]
    axes.set_xticks([x + 0.5 for x in range(len(places))], columns, rotation=90, fontsize=8)
    axes.set_yticks([y + 0.5 for y in range(len(systems))], map(printable, systems), fontsize=8)
    axes.set_xlabel("depth of recursion" + " (*: the training set has it)" * bool(trained))
    axes.invert_yaxis()
    figure.colorbar(mesh, label="% correct", aspect=3 * len(systems) + 5, pad=0.02)
    return [("accuracy-by-depth" if data == paper.DATA else f"accuracy-by-depth-{data}", svg(figure, legend=False))]


def _used_number_ratios(run: Record) -> dict[int, list[float]]:
    """By the examples seen."""
    results = [result for result in run["scores"].values() if result.get("used_number_ratio") is not None]
    seen = (tabled.examples_at(run, summary.step_of(result) or run["best_step"]) for result in results)
    return dict(sorted((examples, [r["used_number_ratio"]]) for examples, r in zip(seen, results, strict=True)))


@styled
def over_training(records: Sequence[Record]) -> _Drawn:
    """Accuracy on test against the examples seen, for the first seed of each system whose snapshots were scored."""
    firsts = {name: runs[0] for name, runs in summary.group(records, "parser").items()}
    lines = {name + how: points for name, run in firsts.items() for how, points in tabled.over_training(run).items()}
    ratios = {name: points for name, run in firsts.items() if len(points := _used_number_ratios(run)) > 1}
    if not lines and not ratios:
        return []
    figure, style = _figure(4, len(lines)), styles([*lines, *ratios])
    axes, *beside = figure.subplots(1, 2 if ratios else 1, sharex=True, squeeze=False)[0]
    for name, scores in lines.items():
        line(axes, {examples: [value] for examples, value in scores.items()}, name, **style[name])
    for name, points in ratios.items():
        line(beside[0], points, name, **style[name])
    if ratios:
        ylabel = "for a new thing:\nP(a used number) / P(an unused one)"
        beside[0].set(xlabel="examples seen", ylabel=ylabel, ylim=(0, None))
    if any(map(summary.is_the_papers, records)):
        for name, value, marker in zip(paper.SYSTEMS[2:], paper.ACCURACY["test"][2:], "x+", strict=True):
            axes.plot([paper.EXAMPLES], [value], f"k{marker}", markersize=9, label=f"{name}, as published")
    axes.set(xscale="log", xlabel="examples seen", ylabel="% correct on test", ylim=(-3, 103))
    axes.xaxis.set(major_formatter="{x:,.0f}", minor_formatter="")
    return [(f"accuracy-over-training-{summary.data_name(records[0])}", svg(figure))]


@styled
def curves(records: Sequence[Record]) -> _Drawn:
    made = []
    for kind in "parser", "mlm":
        if groups := summary.group([record for record in records if record["curve"]], kind):
            figure = _figure(3.8, len(groups))
            axes = figure.subplots()
            for name, style in styles(groups).items():
                for curve in (run["curve"] for run in groups[name]):
                    axes.plot([p["seconds"] / 60 for p in curve], [p["dev_loss"] for p in curve], label=name, **style)
            axes.set(xlabel="minutes", ylabel="dev loss, nats a label", ylim=(0, None))
            made.append((f"learning-curves-{kind}", svg(figure)))
    return made
