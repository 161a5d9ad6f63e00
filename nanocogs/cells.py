"""What Experiment 1 measures, as a value and as a run's surprisal.json and tables.txt.

A cell is the probes of one structure at one depth.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from nanocogs import identity, probes, runs
from nanocogs.cli import RANK, notice, pick, printable
from nanocogs.files import Record, read_json, write_json, write_text
from nanocogs.tables import Table, mean_interval

Cell = tuple[str, int]  # the structure and the depth


class Bits(NamedTuple):
    mean: float
    half: float  # the width of its 95% interval

    @staticmethod
    def of(values: list[float]) -> "Bits":
        mean, half = mean_interval(values)
        return Bits(round(mean, 4), round(half, 4))

    def __str__(self) -> str:
        return f"{self.mean:.2f} ± {self.half:.2f}" if self.half else f"{self.mean:.2f}"  # a lone probe has none


class Measured(NamedTuple):
    """A cell's surprisal."""

    n: int  # probes
    unigram: float  # a baseline: the surprisal under a mere count of training's tokens
    word: Bits
    any: Bits | None = None  # that the mask is any preposition


class Gap(NamedTuple):
    """Between probes that have the same words."""

    gap: Bits
    p: float


@dataclass(frozen=True)
class Surprisal:
    generated: dict[Cell, Measured]
    held_out: dict[Cell, Measured]  # from the data set's own sentences
    pairs: dict[str, Gap]  # by the structure of the subject probe, as in probes.PAIRS
    added: list[Cell]  # the generated ones that the user has added
    prepositions: list[str]
    uniform: float  # baselines for dev loss, in bits
    unigram: float
    weights: str
    code: str = identity.CODE


def stored(run: runs.Run, model: Any) -> Surprisal | None:
    """What this code has measured before, with these weights."""
    found = read_json(run.folder / "surprisal.json", {"generated": {"cells": dict}, "held_out": {"cells": dict}})
    if (found.get("code"), found.get("weights")) != (identity.CODE, identity.of_weights(model)):
        return None
    pairs = {name: Gap(Bits(*pair["gap"]), pair["p"]) for name, pair in found["generated"]["pairs"].items()}
    cells = {source: _from_json(found[source]["cells"]) for source in ("generated", "held_out")}
    return pick(Surprisal, found, **cells, pairs=pairs, added=list(map(tuple, found["added"])))


def store(run: runs.Run, surprisal: Surprisal) -> Surprisal:
    """What other code has measured before is kept beside it."""
    if RANK != 0:
        return surprisal
    folder = run.folder
    if run.finished:
        old = read_json(folder / "surprisal.json")
        mark = old.get("code", surprisal.code)
        if mark == surprisal.code:  # it is of other weights, or of an earlier release
            mark = identity.digest([repr(old).encode()])
        write_json(folder / f"surprisal-{mark}.json", old)
        if (folder / "tables.txt").exists():
            (folder / "tables.txt").replace(folder / f"tables-{mark}.txt")
        notice(f"measured {folder} again; what was measured before is now surprisal-{mark}.json")
        runs.keep_edits(folder)
    result: Record = vars(surprisal) | {"unit": "bits", "source": surprisal.code}
    pairs = {name: gap._asdict() for name, gap in result.pop("pairs").items()}
    result["generated"] = {"cells": _to_json(surprisal.generated), "pairs": pairs}
    result["held_out"] = {"cells": _to_json(surprisal.held_out), "pairs": {}}
    write_text(folder / "tables.txt", _tables(surprisal))
    write_json(folder / "surprisal.json", result)
    return surprisal


def legend(columns: list[tuple[str, runs.Run, Surprisal]], is_papers_data: bool) -> str:
    """For below Tables 1 to 3: whose figures each column has."""
    lines = ["Ours are bits, as mean ± 95% interval over probes. Each run's tables.txt has more."]
    lines.append("The control is a PP on a subject, with its preposition where the object's stands.")
    data_name = columns[0][1].data_name
    lines.append("The paper states no unit." if is_papers_data else f"{data_name} is not the paper's data, COGS.")
    lines.append(f"The columns, measured by code {identity.CODE}:")
    for heading, run, surprisal in columns:
        lines.append(f"  {heading}: {run.home}, weights {surprisal.weights}")
        if run.settings.recipe.epochs and run.facts.code != surprisal.code:
            lines.append(f"    It was trained by other code, {run.facts.code or 'of an earlier release'}.")
    return "".join(f"{printable(line)}\n" for line in lines)


def _to_json(cells: dict[Cell, Measured]) -> Record:
    """As in {"cp": {"4": {"n": 100, "unigram": 5.1, "word": [mean, half of its 95% interval]}}}."""
    nested: Record = defaultdict(dict)
    for (structure, depth), measured in cells.items():
        nested[structure][str(depth)] = {key: value for key, value in measured._asdict().items() if value is not None}
    return nested


def _from_json(nested: Record) -> dict[Cell, Measured]:
    cells = {}
    for structure, by_depth in nested.items():
        for depth, cell in by_depth.items():
            bits = [Bits(*cell[key]) for key in ("word", "any") if key in cell]
            cells[structure, int(depth)] = Measured(cell["n"], cell["unigram"], *bits)
    return cells


def _tables(surprisal: Surprisal) -> str:
    """Every cell, with the controls."""
    tables = []
    header = ["probe", "depth", "n", "unigram", "the word", "any preposition"]
    note = "Bits, mean ± 95% interval. The unigram is a count of training's tokens."
    sources = {"Generated probes": surprisal.generated, "The data set's own held-out sentences": surprisal.held_out}
    for title, cells in sources.items():
        rows = []
        for (structure, depth), cell in cells.items():
            rows.append(
                [structure, str(depth), str(cell.n), f"{cell.unigram:.2f}", str(cell.word), str(cell.any or "")]
            )
        tables.append(Table(title, header, rows, note))
    rows = [[name, probes.PAIRS[name], str(gap), f"{p:.2g}"] for name, (gap, p) in surprisal.pairs.items()]
    tables.append(Table("Pairs with the same words", ["probe", "minus", "bits", "p, by flipping signs"], rows, left=2))
    parts = [table.text() for table in tables if table.rows]
    return "\n".join([*parts, f"Weights {surprisal.weights}, code {surprisal.code}.\n"])
