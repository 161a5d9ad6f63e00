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
from measures import PLACES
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
    """Animacy, depth at equal length, and one sentence word by word, for the runs that measured them."""
    measured = [run for run in records if "pp_at_15" in run["surprisal"]["generated"]["cells"]]
    if not (groups := summary.group(measured, "mlm")):
        return []
    figure = _figure(10, len(groups))
    panels = figure.subplot_mosaic([["animate", "thing"], ["cp", "pp"], ["words", "words"]])
    panels["thing"].sharey(panels["animate"])
    words = [word for word, _ in measured[0]["surprisal"]["profile"]]
    for (name, runs), style in zip(groups.items(), styles(groups).values(), strict=True):
        for kind in "animate", "thing":
            line(panels[kind], dict(enumerate(bits(runs, f"{at}_{kind}") for at in PLACES)), name, **style)
        for structure in (key for key in runs[0]["surprisal"]["generated"]["cells"] if "_at_" in key):
            line(panels[structure[:2]], {depth: bits(runs, structure, depth) for depth in _DEPTHS}, name, **style)
        profiles = [found for found in (run["surprisal"]["profile"] for run in runs) if [w for w, _ in found] == words]
        line(panels["words"], {i: [found[i][1] for found in profiles] for i in range(len(words))}, name, **style)
    for kind, title in ("animate", "A PP on an animate noun"), ("thing", "A PP on a thing"):
        panels[kind].set_xticks(range(4), ["object", "subject", "embedded\nsubject", "intransitive\nsubject"])
        panels[kind].set(title=title, ylabel="bits at the preposition")
    for structure, title in TITLES.items():
        panels[structure].set(title=title, xlabel="depth (joined points have one length)", ylabel="bits at the mask")
    panels["words"].set_xticks(range(len(words)), map(printable, words))
    panels["words"].set(title="Word by word (a BERT sees the words on both sides)", ylabel="bits")
    return [(f"surprisal-controls-{summary.data_name(records[0])}", svg(figure))]


def _heat_map(rows: dict[str, dict[str, list[float]]], xlabel: str) -> bytes:
    """For each system and column, the mean over seeds."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    longest = max(map(len, columns))
    figure = _figure(1.2 + 0.2 * len(rows) + min(longest, 60) / 17, 0)
    axes = figure.subplots()
    means = [[mean(row.get(column) or [math.nan]) for column in columns] for row in rows.values()]
    mesh = axes.pcolormesh(means, cmap="viridis", vmin=0, vmax=100, edgecolors="white", linewidth=0.5)
    axes.set_xticks([x + 0.5 for x in range(len(columns))], map(printable, columns), rotation=90, fontsize=8)
    axes.set_yticks([y + 0.5 for y in range(len(rows))], map(printable, rows), fontsize=8)
    axes.set(xlabel=xlabel, ylim=(len(rows), 0))
    figure.colorbar(mesh, label="% correct", aspect=3 * len(rows) + 5, pad=0.02)
    return svg(figure, legend=False)


@styled
def accuracy(records: Sequence[Record]) -> _Drawn:
    """On gen, by depth of recursion and by category."""
    systems = {name: system.gen for name, system in tabled.systems(records).items() if system.gen}
    if not systems:
        return []
    data, trained = summary.data_name(records[0]), summary.trained_depths(records)
    every = [result["depths"] for results in systems.values() for result in results]
    places = sorted({(structure, int(depth)) for by in every for structure in TITLES for depth in by[structure]})
    depths, categories = {name: dict[str, list[float]]() for name in systems}, {}
    for name, results in systems.items():
        categories[name] = {category: tabled.percents(results, category) for category in results[0]["categories"]}
        for structure, depth in places:
            tallies = filter(None, (result["depths"][structure].get(str(depth)) for result in results))
            depths[name][f"{structure.upper()} {depth}{'*' * (depth in trained)}"] = [t["percent"] for t in tallies]
    maps = {"depth": (depths, "depth of recursion" + " (*: the training set has it)" * bool(trained))}
    maps["category"] = categories, "category of gen"
    suffix = "" if data == paper.DATA else f"-{data}"
    return [
        (f"accuracy-by-{key}{suffix}", _heat_map(rows, xlabel))
        for key, (rows, xlabel) in maps.items()
        if any(len(row) > 1 for row in rows.values())
    ]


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
        beside[0].set(xlabel="examples seen", ylabel="for a new thing: P(a used number) / P(an unused one)")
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
            for axes, key in zip(figure.subplots(1, 2, sharey=True), ("loss", "dev_loss"), strict=True):
                for name, style in styles(groups).items():
                    for curve in (run["curve"] for run in groups[name]):
                        axes.plot([p["seconds"] / 60 for p in curve], [p[key] for p in curve], label=name, **style)
                axes.set(xlabel="minutes", title=f"{'dev' if key == 'dev_loss' else 'training'} loss, nats a label")
                if kind == "parser":
                    axes.set_yscale("log")
                    axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")
            made.append((f"learning-curves-{kind}", svg(figure)))
    return made
