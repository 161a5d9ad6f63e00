"""Turn run folders and result records into one self-contained page, with the tables as Markdown and LaTeX too.

python report.py                         runs/ and results/ -> report/index.html, tables.md, tables.tex
python report.py DIR... --out DIR
python report.py runs --record results   keep each run's small record: no weights, no data rows
"""

import base64
import html
import importlib.util
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import run_folder
import scoring
import summary
from cli import Argv, Flags, UserError, atomic, command, notice, read_json, write_json, write_text
from data import Row
from reader import Format, read_table
from run_folder import Record
from tables import Table

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem; color: #1c2126 }
h2 { margin-top: 3rem; border-bottom: 2px solid } h3 { margin: 2rem 0 .4rem } nav a { margin-right: 1.2rem }
table { border-collapse: collapse; font-size: 14px } tr:nth-child(even) { background: #f3f5f7 }
th, td { padding: .2rem .7rem; text-align: left; vertical-align: top } th { border-bottom: 1px solid }
.n { text-align: right; font-variant-numeric: tabular-nums } td.n { white-space: nowrap } .wide { overflow-x: auto }
.note { color: #566; font-size: 13px; margin: .3rem 0 } img { max-width: 100%; margin-top: 1rem }
"""
Figure = tuple[str, bytes]  # name, SVG
Part = Table | Figure


def load(places: Sequence[Path]) -> list[Record]:
    """Finished runs. A run folder stands in for the record that was made of it, as it may have more."""
    folders, records = [], []
    for place in places:
        if not place.exists():
            raise UserError(f"{place} does not exist")
        for path in sorted(place.rglob("*.json")) if place.is_dir() else [place]:
            if path.name == "run.json":
                folders.append(run_folder.summary(path.parent) | {"folder": path.parent})
            elif not (path.parent / "run.json").exists():
                if "curve" in (record := read_json(path)):
                    records.append(run_folder.check(record, path))
                else:
                    notice(f"{path} is left out: it is not a run's record")
    unique: dict[tuple[str, str], Record] = {}
    for record in folders + records:
        if not record["finished"]:
            notice(f"{record['name']} is left out: it is unfinished")
        else:
            unique.setdefault((record["kind"], record["finished"]), record)
    if not unique:
        raise UserError(f"no finished runs or records in {', '.join(map(str, places)) or 'runs/ or results/'}")
    seen = set()
    for record in unique.values():
        if (key := repr((record["flags"], record["data"]["checksums"]))) in seen:
            notice(f"{record['name']} repeats another run's flags and seed, so the tables count only the first")
        seen.add(key)
    return list(unique.values())


def error_table(record: Record) -> list[Table]:
    """As the paper's Figure 1, but with the variables aligned, since their names do not count."""
    result = summary.score(record, "gen") or summary.score(record, "test")
    labels = [label for label in record["scores"] if record["scores"][label] is result]
    if "folder" not in record or not labels or not (path := record["folder"] / f"predictions-{labels[0]}.tsv").exists():
        return []
    cells = (row for _, row in read_table(path, Format("utf-8", "tab", "csv")).rows)
    verdicts = [scoring.Verdict(Row(s, gold, category), lf, 0.0, cause) for s, gold, lf, category, _, cause in cells]
    rows = []
    for error in map(scoring.explain, scoring.sample_errors(sorted(verdicts, key=lambda v: len(v.row.sentence)), 6)):
        sides = error.get("lacks", error["gold"]), error.get("adds", error["prediction"])
        rows.append(
            [error["category"], error["sentence"], error["cause"], *(s[:300] + "..." * (len(s) > 300) for s in sides)]
        )
    header = ["category", "sentence", "cause", "only in gold", "only in the prediction"]
    return [Table(f"Sample errors: {record['name']}", header, rows, left=5)] * bool(rows)


def sections(records: list[Record], plot: bool) -> dict[str, list[Part]]:
    if plot:
        import figures
    parts: dict[str, list[Part]] = defaultdict(list)
    parsers = [record for record in records if record["kind"] == "parser"]
    for benchmark, title in (True, "Experiment 2"), (False, "Experiment 2, not on the benchmark"):
        runs = [record for record in parsers if bool(record["data"]["benchmark"]) == benchmark]
        if runs and (tables := summary.accuracy_tables(runs)):
            parts[title] += [*tables, *(figures.accuracy(runs) if plot else [])]
    for runs in summary.by_data([record for record in records if record["kind"] == "mlm"]):
        tables = summary.surprisal_tables(runs)
        parts[f"Experiment 1 on {summary.data_name(runs[0])}"] += [*(figures.surprisal(runs) if plot else []), *tables]
        for model, seeds in summary.group(runs, "mlm").items():
            for name in {name: None for run in seeds for name in run["link"]}:
                links = [run["link"][name] for run in seeds if name in run["link"]]
                alike = [
                    link for link in links if all(link[k].keys() == links[0][k].keys() for k in ("category", "depth"))
                ]
                parts["Surprisal and accuracy"] += summary.link_tables(f"{model} against {name}", alike)
    parts["Learning curves"] += figures.curves(records) if plot else []
    parts["Sample errors"] += [table for record in parsers for table in error_table(record)]
    return {title: found for title, found in parts.items() if found}


def page(parts: dict[str, list[Part]]) -> str:
    def show(part: Part) -> str:
        if isinstance(part, Table):
            return part.html()
        return (
            f'<img alt="{html.escape(part[0])}" src="data:image/svg+xml;base64,{base64.b64encode(part[1]).decode()}">\n'
        )

    links = "".join(f"<a href=#s{i}>{html.escape(title)}</a> " for i, title in enumerate(parts))
    body = "".join(f"<h2 id=s{i}>{html.escape(t)}</h2>\n{''.join(map(show, parts[t]))}" for i, t in enumerate(parts))
    head = '<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">'
    head += f"<title>nanocogs report</title>\n<style>{STYLE}</style>"
    return f"{head}\n<h1>nanocogs report</h1>\n<nav>{links}</nav>\n{body}"


def keep(records: list[Record], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for record in records:
        if record.pop("folder", None):
            path = folder / f"{record['name']}.json"
            if path.exists() and read_json(path).get("finished") != record["finished"]:
                raise UserError(f"{path} is the record of another run: remove it, or rename this run's folder")
            write_json(path, record)
            notice(f"wrote {path}")


@command
def main(argv: Argv = None) -> None:
    flags = Flags(__doc__)
    flags.add_argument("places", type=Path, nargs="*", metavar="DIR", help="searched for runs and records")
    flags.add_argument("--out", type=Path, default=Path("report"), metavar="DIR", help="where to write (report)")
    flags.add_argument("--record", type=Path, metavar="DIR", help="write each run's record here, and no report")
    args = flags.parse_args(argv)
    records = load(args.places or [place for place in (Path("runs"), Path("results")) if place.exists()])
    if args.record:
        return keep(records, args.record)
    plot = importlib.util.find_spec("matplotlib") is not None
    if not plot:
        notice("matplotlib is not installed, so the report has tables and no figures")
    parts = sections(records, plot)
    args.out.mkdir(parents=True, exist_ok=True)
    tables = [part for found in parts.values() for part in found if isinstance(part, Table)]
    write_text(args.out / "tables.md", "\n".join(table.markdown() for table in tables))
    write_text(args.out / "tables.tex", "\n".join(table.latex() for table in tables))
    for name, svg in (part for found in parts.values() for part in found if not isinstance(part, Table)):
        with atomic(args.out / f"{name}.svg") as scratch:
            scratch.write_bytes(svg)
    write_text(args.out / "index.html", page(parts))
    print("\n".join(table.text() for table in tables if table.title.startswith(("Table 1", "Table 4"))), end="")
    notice(f"wrote {args.out / 'index.html'}, with tables.md and tables.tex beside it")


if __name__ == "__main__":
    main()
