"""Turn runs into one self-contained page, with its tables as Markdown, LaTeX and CSV too.

python -m nanocogs report                       runs/ -> report/index.html, and tables beside it
python -m nanocogs report results --out DIR     the project's own records
python -m nanocogs report runs llm.jsonl        also predictions, results or verdicts
python -m nanocogs report runs --record DIR     each run's small record: no weights, no data rows
python -m nanocogs report --compare A B         any two of those, on the rows that they share
"""

import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nanocogs import downloads, files
from nanocogs.cli import Argv, Flags, UserError, command, notice, pick, printable, say
from nanocogs.report import contents, formats, grids, records, sides, systems
from nanocogs.report.compare import Comparison, compare

LIST = ".nanocogs-report"  # in the --out folder, a line for each file that we wrote: its check sum and its name


@dataclass(frozen=True)
class Request:
    """What the flags say."""

    places: list[Path] = field(default_factory=list)
    out: Path = Path("report")
    record: Path | None = None
    compare: list[str] | None = None
    evaluation: str | None = None


@command
def main(argv: Argv = None) -> None:
    request = parse_flags(argv)
    places = request.places or [Path("runs")]
    if request.record:
        records.write(records.load(places), request.record)
    elif request.compare:
        compare_two(request.compare, request.evaluation, request.out)
    else:
        report_on(places, request.out)


def report_on(places: list[Path], out: Path) -> None:
    runs, outside = records.find(places)
    comparisons = []
    by_system = systems.grouped(grids.entries(runs, outside), lambda entry: entry.system)
    if len(by_system) == 2:  # there is no doubt what to compare
        with suppress(UserError):  # --compare says why they cannot be
            comparisons = compare(*(sides.side(entries[0].system, entries) for entries in by_system))
    report = contents.build(runs, outside, comparisons)
    figures = {f"figure-{number}.svg": svg.text for number, svg in enumerate(report.figures, 1)}
    write(out, {"index.html": report.html} | formats.files_of(report.tables) | figures, stale=r".*\.svg")
    for text in [*(table.text() for table in report.headlines), *map(in_brief, comparisons)]:
        say(text)
    notice(f"wrote {out / 'index.html'}, which has much more, and its tables beside it")


def compare_two(names: list[str], evaluation: str | None, out: Path) -> None:
    places = [sides.places(name) for name in names]
    runs, outside = records.find([*places[0], *places[1]])
    entries = grids.entries(runs, outside)
    a = sides.side(names[0], sides.at(places[0], runs, entries), evaluation)
    b = sides.side(names[1], sides.at(places[1], runs, entries), evaluation)
    comparisons = compare(a, b)
    texts = {"index.html": contents.build(runs, outside, comparisons).html}
    texts["comparison.md"] = "\n".join(formats.markdown(comparison.whole()) for comparison in comparisons)
    for number, comparison in enumerate(comparisons, 1):
        name = "comparison.tsv" if number == 1 else f"comparison-{number}.tsv"
        texts[name] = files.tsv(comparison.differing, guard=True)
    write(out, texts, stale=r"comparison-\d+\.tsv")
    for comparison in comparisons:
        say(in_brief(comparison))
    notice(f"wrote {out / 'index.html'}, and any rows that differ beside it")


def in_brief(comparison: Comparison) -> str:
    """For the terminal. It ends in the finding."""
    table = formats.narrow(comparison.brief(), without=["A better", "B better"])
    lines = [textwrap.fill(printable(text), 80) for text in (*comparison.sides, comparison.finding)]
    return table.text() + "\n".join(lines) + "\n"


def parse_flags(argv: Argv) -> Request:
    flags = Flags(__doc__)
    flags.add_argument("places", type=Path, nargs="*", metavar="PATH", help="runs, records or other files (runs)")
    add = flags.add_mutually_exclusive_group().add_argument
    add("--out", type=Path, metavar="DIR", help="where to write (report)")
    add("--record", type=Path, metavar="DIR", help="write each run's record here, and no report")
    flags.add_argument("--compare", nargs=2, metavar=("A", "B"), help="each may be several, by commas or a pattern")
    flags.add_argument("--evaluation", metavar="NAME", help="of the runs to compare, where several fit")
    request = pick(Request, flags.given(argv))
    if request.evaluation and not request.compare:
        raise UserError("--evaluation needs --compare")
    if request.compare and (request.places or request.record):
        raise UserError("--compare takes two names, and only --evaluation and --out; quote a pattern")
    return request


def write(folder: Path, texts: dict[str, str], stale: str) -> None:
    """Write these files, by name, or none of them, and delete any others whose names fit the pattern `stale`.

    Only a file that is still as we wrote it is replaced or deleted.
    """
    folder.mkdir(parents=True, exist_ok=True)
    listed = files.decode((folder / LIST).read_bytes(), folder / LIST).splitlines() if (folder / LIST).exists() else []
    ours = []
    for checksum, _, name in (line.partition(" ") for line in listed):
        path = folder / name
        if path.name == name and path.is_file() and checksum in downloads.blob_ids(path.read_bytes()):
            ours.append((checksum, name))
    names = {name for _, name in ours}
    if foreign := [folder / name for name in texts if (folder / name).exists() and name not in names]:
        raise UserError(f"{foreign[0]} would be replaced, and may be yours: move {folder}, or choose another --out")
    # The list comes first, with the old files and the new, so that a kill leaves none of them unclaimed.
    ours += [(downloads.blob_id(text.encode()), name) for name, text in texts.items()]
    files.write_text(folder / LIST, "".join(f"{checksum} {name}\n" for checksum, name in sorted(set(ours))))
    for name in names - texts.keys():
        if re.fullmatch(stale, name):
            (folder / name).unlink()
    for name, text in texts.items():
        files.write_text(folder / name, text)
