"""The report's figures, each as a name and an SVG. The only file that needs matplotlib."""

import io
from collections.abc import Iterable, Sequence
from statistics import mean
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import accuracy as tabled
import paper
import summary
from cli import printable
from run_folder import Record

STYLE: dict[Any, Any] = {"text.parse_math": False, "svg.hashsalt": "nanocogs", "svg.fonttype": "none"}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
styled = matplotlib.style.context(["default", STYLE])  # whatever the user's matplotlibrc says
TITLES = {"cp": "CP recursion", "pp": "PP recursion"}


def svg(figure: Figure, legend: bool = True) -> bytes:
    if legend:
        lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
        named = {printable(str(label)): line for label, line in lines.items() if not str(label).startswith("_child")}
        columns, size = (2, 8) if max(map(len, named), default=0) > 45 else (3, 10)
        figure.legend(named.values(), named.keys(), loc="outside lower center", ncols=columns, fontsize=size)
    out = io.BytesIO()
    figure.savefig(out, format="svg", metadata={"Date": None})
    return out.getvalue()


def line(axes: Any, points: dict[int, list[float]], label: str, **style: Any) -> None:
    """The mean over seeds, in a band from the lowest seed to the highest."""
    points = {x: values for x, values in points.items() if values}
    (drawn,) = axes.plot(list(points), list(map(mean, points.values())), label=label, **{"marker": "."} | style)
    low, high = (list(map(end, points.values())) for end in (min, max))
    axes.fill_between(list(points), low, high, color=drawn.get_color(), alpha=0.15, linewidth=0)


def by_depth(ylabel: str, lines: int) -> tuple[Figure, dict[str, Any]]:
    figure = Figure(figsize=(10, 3.8 + lines / 12), layout="constrained")
    panels = dict(zip(TITLES, figure.subplots(1, 2, sharey=True), strict=True))
    for structure, axes in panels.items():
        axes.set(title=TITLES[structure], xlabel="depth (shaded: as deep as training goes)")
        axes.axvspan(0.7, 2.5, color="0.93", zorder=0)
        axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    panels["cp"].set_ylabel(ylabel)
    return figure, panels


@styled
def surprisal(records: Sequence[Record]) -> list[tuple[str, bytes]]:
    groups = summary.group(records, "mlm")
    figure, panels = by_depth("surprisal at the last `that` or preposition, bits", len(groups) + 2)
    for structure, axes in panels.items():
        for i, (name, runs) in enumerate(groups.items()):
            shown = {structure: (name, "-")}
            if (runs[0]["flags"]["arch"], runs[0]["flags"]["recipe"]) == ("bert", "converged"):
                shown[f"{structure}_moved"] = f"{name}: depth 1, moved to that position", "--"
            for key, (label, style) in shown.items():
                points = {
                    d: [cell["word"][0] for cell in summary.cells(runs, "generated", key, d)] for d in range(1, 13)
                }
                line(axes, points, label, color=f"C{i}", linestyle=style)
        if records[0]["data"]["benchmark"] == paper.SURPRISAL_DATA:
            points = {depth: [value] for (key, depth), value in paper.SURPRISAL.items() if key == structure}
            line(axes, points, "as published (unit not stated)", color="k", linestyle=":", marker="x")
    way = "" if records[0]["flags"]["arch"] == "bert" else "-left-to-right"
    return [(f"surprisal-by-depth-{summary.data_name(records[0])}{way}", svg(figure))]


@styled
def surprisal_controls(records: Sequence[Record]) -> list[tuple[str, bytes]]:
    """Animacy, depth at equal length, and one sentence word by word, for the runs that measured them."""
    measured = [run for run in records if "pp_at_15" in run["surprisal"]["generated"]["cells"]]
    if not (groups := summary.group(measured, "mlm")):
        return []
    figure = Figure(figsize=(10, 10 + len(groups) / 12), layout="constrained")
    panels = figure.subplot_mosaic([["animate", "thing"], ["cp", "pp"], ["words", "words"]])
    words = [word for word, _ in measured[0]["surprisal"]["profile"]]
    for (name, runs), style in zip(groups.items(), styles(groups).values(), strict=True):

        def bits(structure: str, depth: int = 1, runs: list[Record] = runs) -> list[float]:
            return [cell["word"][0] for cell in summary.cells(runs, "generated", structure, depth)]

        for kind in "animate", "thing":
            line(panels[kind], dict(enumerate(bits(f"{place}_{kind}") for place in summary.PLACES)), name, **style)
        for structure in (key for key in runs[0]["surprisal"]["generated"]["cells"] if "_at_" in key):
            line(panels[structure[:2]], {depth: bits(structure, depth) for depth in range(1, 13)}, name, **style)
        profiles = [found for found in (run["surprisal"]["profile"] for run in runs) if [w for w, _ in found] == words]
        line(panels["words"], {i: [found[i][1] for found in profiles] for i in range(len(words))}, name, **style)
    for kind, title in ("animate", "A PP on an animate noun"), ("thing", "A PP on a thing"):
        panels[kind].set_xticks(range(4), ["object", "subject", "embedded\nsubject", "intransitive\nsubject"])
        panels[kind].set(title=title, ylabel="bits at the preposition")
    panels["thing"].sharey(panels["animate"])
    panels["thing"].autoscale()
    for structure, title in TITLES.items():
        panels[structure].set(title=title, xlabel="depth (joined points have one length)", ylabel="bits at the site")
        panels[structure].xaxis.set_major_locator(MaxNLocator(12, integer=True))
    panels["words"].set_xticks(range(len(words)), map(printable, words))
    panels["words"].set(title="Word by word (a BERT sees the words on both sides)", ylabel="bits")
    return [(f"surprisal-controls-{summary.data_name(records[0])}", svg(figure))]


def styles(systems: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A system keeps its colour in each way of decoding. Past ten colours, the marker changes."""
    bases = {name: name.removesuffix(tabled.way_of(name)) for name in systems}
    numbers = {base: i for i, base in enumerate(dict.fromkeys(bases.values()))}
    return {
        name: {"color": f"C{numbers[base] % 10}", "marker": "os^Dv<>Ph*"[numbers[base] // 10 % 10], "markersize": 4}
        | ({} if name == base else {"linestyle": ":" if tabled.UNSHARED in name else "--", "markerfacecolor": "white"})
        for name, base in bases.items()
    }


@styled
def accuracy(records: Sequence[Record]) -> list[tuple[str, bytes]]:
    systems = {name: system.gen for name, system in tabled.systems(records).items() if system.gen}
    if not systems:
        return []
    suffix = "" if (data := summary.data_name(records[0])) == paper.DATA else f"-{data}"
    systems = {name.replace(f", {data}", "", 1): results for name, results in systems.items()}
    style, (figure, panels) = styles(systems), by_depth(f"% correct on {printable(data)} gen", len(systems))
    for structure, axes in panels.items():
        axes.set_xlabel("depth")
        axes.patches[0].set_visible(data != "slog")  # its training set goes deeper
        axes.set_ylim(-3, 103)
        for name, results in systems.items():
            found = [result["depths"][structure] for result in results]
            line(axes, {int(d): [by[d]["percent"] for by in found if d in by] for d in found[0]}, name, **style[name])
    names = list({name: None for results in systems.values() for name in results[0]["categories"]})
    grid = Figure(figsize=(10, 1 + 0.3 * len(names) + len(systems) / 12), layout="constrained")
    axes = grid.subplots()
    for i, (system, results) in enumerate(systems.items()):
        rows = {y: values for y, name in enumerate(names) if (values := tabled.percents(results, name))}
        heights = [y + 0.6 * ((i + 0.5) / len(systems) - 0.5) for y in rows]
        (dots,) = axes.plot(list(map(mean, rows.values())), heights, label=system, **style[system])
        dots.set_linestyle("")
    axes.set_yticks(range(len(names)), map(printable, names))
    axes.set(xlabel=f"% correct on {printable(data)} gen", xlim=(-2, 102), ylim=(len(names) - 0.5, -0.5))
    axes.grid(color="0.93")
    deep = any(
        result["depths"][structure] for results in systems.values() for result in results for structure in TITLES
    )
    return [
        *([(f"accuracy-by-depth{suffix}", svg(figure))] if deep else []),
        (f"accuracy-by-category{suffix}", svg(grid)),
    ]


@styled
def over_training(records: Sequence[Record]) -> list[tuple[str, bytes]]:
    """Accuracy on test against the examples seen, for runs whose snapshots were scored."""
    groups = summary.group(records, "parser")
    lines = {
        name + how: points for name, runs in groups.items() for how, points in tabled.over_training(runs[0]).items()
    }
    if not lines:
        return []
    figure = Figure(figsize=(10, 4 + len(lines) / 12), layout="constrained")
    axes, style = figure.subplots(), styles(lines)
    for name, points in lines.items():
        line(axes, {examples: [value] for examples, value in points.items()}, name, **style[name])
    if any(map(tabled.is_the_papers, records)):
        for name, value, marker in zip(paper.SYSTEMS[2:], paper.ACCURACY["test"][2:], "x+", strict=True):
            axes.plot([paper.EXAMPLES], [value], f"k{marker}", markersize=9, label=f"{name}, as published")
    axes.set(xscale="log", xlabel="examples seen", ylabel="% correct on test", ylim=(-3, 103))
    axes.xaxis.set(major_formatter="{x:,.0f}", minor_formatter="")
    return [(f"accuracy-over-training-{summary.data_name(records[0])}", svg(figure))]


@styled
def curves(records: Sequence[Record]) -> list[tuple[str, bytes]]:
    made = []
    for kind in "parser", "mlm":
        if groups := summary.group([record for record in records if record["curve"]], kind):
            figure = Figure(figsize=(10, 3.8 + len(groups) / 12), layout="constrained")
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
