"""Turn runs into one self-contained page, with its tables as Markdown, LaTeX and CSV too.

python -m nanocogs report                          runs/ -> report/index.html, tables.md, tables.tex, tables.csv
python -m nanocogs report results --out DIR        the project's own records
python -m nanocogs report runs llm.json            also the output of evaluate.py --json or --verdicts
python -m nanocogs report runs --record DIR        keep each run's small record: no weights, no data rows
python -m nanocogs report --compare A B            two runs, two groups of seeds, or two files of verdicts
"""

import importlib.util
from pathlib import Path

from nanocogs import downloads, files
from nanocogs.cli import Argv, Flags, UserError, command, notice
from nanocogs.files import Record
from nanocogs.report import compare, formats, grids, records, systems
from nanocogs.tables import Table, percent

LIST = ".nanocogs-report"  # in the --out folder, a line for each file that we wrote: its check sum and its name


@command
def main(argv: Argv = None) -> None:
    flags = Flags(__doc__)
    flags.add_argument("places", type=Path, nargs="*", metavar="PATH", help="runs, records or scores (runs)")
    add = flags.add_mutually_exclusive_group().add_argument
    add("--out", type=Path, default=Path("report"), metavar="DIR", help="where to write (report)")
    add("--record", type=Path, metavar="DIR", help="write each run's record here, and no report")
    flags.add_argument("--compare", nargs=2, metavar=("A", "B"), help="each may be several, by commas or a pattern")
    flags.add_argument("--evaluation", metavar="NAME", help="of the runs to compare, such as gen-fresh")
    args = flags.parse_args(argv)
    if args.evaluation and not args.compare:
        raise UserError("--evaluation needs --compare")
    if args.compare and (args.places or args.record):
        raise UserError("--compare takes two names, and only --evaluation and --out; quote a pattern")

    if args.compare:
        table, differing = compare.compare(args.compare, args.evaluation)
        texts = {"comparison.md": formats.markdown(table), "comparison.tsv": files.tsv(differing, guard=True)}
        tables = [table]
    elif args.record:
        return records.write(records.load(args.places or [Path("runs")]), args.record)
    else:
        parts, folded = contents(*records.find(args.places or [Path("runs")]))
        tables = [part for part in parts if isinstance(part, Table)]
        texts = formats.files_of(parts, folded)
    write(args.out, texts)
    print("\n".join(table.text() for table in tables), end="")
    notice(f"wrote {args.out / next(iter(texts))}, and {len(texts) - 1} more beside it")


def contents(runs: list[Record], outside: dict[Path, list[Record]]) -> tuple[list[Table | str], list[Table]]:
    """The page's tables and SVG figures in their order, and the tables of further categories."""
    can_draw = importlib.util.find_spec("matplotlib")
    if can_draw:
        from nanocogs.report import figures
    else:
        notice("matplotlib is not installed, so the report has tables and no figures")
    everything = systems.group(runs)
    parts: list[Table | str] = [systems.what_was_run(everything)] if runs else []
    folded = []

    language_models = [system for system in everything if system.runs[0]["kind"] == "mlm"]
    for models in systems.grouped(language_models, lambda system: systems.trained_on(system.runs[0])):
        parts += [formats.table_of(grid, "{:.2f}".format) for grid in grids.of_surprisal(models)]
        if can_draw:
            parts += map(figures.surprisal_by_depth, models)

    parsers = [(system, run) for system in everything for run in system.runs if run["kind"] == "parser"]
    scores = [score for system, run in parsers for score in grids.of_run(system, run)]
    for path, lines in outside.items():
        one_folder = all(other.parent == path.parent for other in outside)  # or else its folder is a part of its name
        scores += grids.of_file(path.stem if one_folder else path.with_suffix("").as_posix(), lines)
    for grid in grids.of_accuracy(scores):
        first, *others = grids.pages(grid)
        parts.append(formats.table_of(first, percent))
        if can_draw and set(first.columns).difference(grids.TOTALS):
            parts.append(figures.accuracy_by_category(first))
        folded += [formats.table_of(other, percent) for other in others]
    for system, run in parsers:
        if can_draw and len({score.step for score in grids.snapshots(run)}) > 1:
            parts.append(figures.decodings_over_training(run, system.name))
    return parts, folded


def write(folder: Path, texts: dict[str, str]) -> None:
    """Write these files, by name, or none of them. Only one that is still as we wrote it is replaced or deleted."""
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
        if name.endswith(".svg") and "index.html" in texts:  # a figure that the new page does not have
            (folder / name).unlink()
    for name, text in texts.items():
        files.write_text(folder / name, text)
