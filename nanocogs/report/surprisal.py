"""Tables 1 to 3: the surprisal of language models, beside the paper's and the controls for position."""

from statistics import stdev

from nanocogs import published
from nanocogs.files import Record
from nanocogs.report import stats
from nanocogs.report.formats import MINOR
from nanocogs.report.systems import System, in_words, trained_on
from nanocogs.tables import Table

DEEPEST = 12
Place = tuple[str, int]  # the structure and depth of some probes


def _by_depth(structure: str) -> dict[str, Place]:
    """The paper's depths and our deepest, and the controls for the last two."""
    depths = [*(depth for name, depth in published.SURPRISAL if name == structure), DEEPEST]
    columns = {f"depth {depth}": (structure, depth) for depth in depths}
    return columns | {f"control for {depth}": (f"{structure}_moved", depth) for depth in depths[-2:]}


_PAIR = {"object PP": ("object_pp", 1), "subject PP": ("subject_pp", 1), "control": ("embedded_subject_pp", 1)}
_MOVED = "A control is a probe of depth 1, moved to the position that the deeper one has."
TABLES = [
    ("Table 1. Surprisal at the preposition", _PAIR, "The control is a subject PP at the object PP's position."),
    ("Table 2. Surprisal at the last 'that' of nested CPs", _by_depth("cp"), _MOVED),
    ("Table 3. Surprisal at the last preposition of nested PPs", _by_depth("pp"), _MOVED),
]


def cells(system: System, structure: str, depth: int) -> list[Record]:
    """Each seed's measurement of these probes; or none, unless all have as many."""
    found = [run["surprisal"]["generated"]["cells"].get(structure, {}).get(str(depth)) for run in system.runs]
    return found if all(cell and cell["n"] == found[0]["n"] for cell in found) else []


def bits(seeds: list[Record]) -> tuple[float, float, float]:
    """The mean, and its interval."""
    return stats.pooled([(mean, mean - half, mean + half) for mean, half in (cell["word"] for cell in seeds)])


def papers(system: System) -> dict[Place, float]:
    return published.SURPRISAL if system.runs[0]["data"].get("benchmark") == published.SURPRISAL_DATA else {}


def _rows(system: System, places: list[Place]) -> list[list[str]]:
    measured = [cells(system, *place) for place in places]
    counts = " or ".join(dict.fromkeys(str(seeds[0]["n"]) for seeds in measured if seeds))
    figures = [system.name, str(len(system.runs)), counts]
    intervals = [f"{MINOR}95% interval", "", ""]
    for seeds in measured:
        spread = f" ± {stdev(cell['word'][0] for cell in seeds):.2f}" if len(seeds) > 1 else ""
        mean, low, high = bits(seeds) if seeds else (0, 0, 0)
        figures.append(f"{mean:.2f}{spread}" if seeds else "")
        intervals.append(f"{max(0, low):.2f} to {high:.2f}" if seeds else "")
    return [figures, intervals] if counts else []


def tables(systems: list[System]) -> list[Table]:
    """For the language models of one data set."""
    theirs = papers(systems[0])
    note = "Bits; with several seeds, mean ± standard deviation." + " The paper states no unit." * bool(theirs)
    made = []
    for title, columns, control in TABLES:
        rows = [row for system in systems for row in _rows(system, list(columns.values()))]
        if rows and theirs:
            rows.insert(0, ["published", "1", "", *(str(theirs.get(place, "")) for place in columns.values())])
        title += f", on {in_words(trained_on(systems[0].runs[0]))}"
        made.append(Table(title, ["model", "seeds", "probes", *columns], rows, f"{note} {control}"))
    return [table for table in made if table.rows]
