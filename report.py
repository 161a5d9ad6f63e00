"""Turn run folders and result records into one self-contained page, with the tables as Markdown and LaTeX too.

python report.py                         runs/ and results/ -> report/index.html, tables.md, tables.tex
python report.py DIR... --out DIR
python report.py runs --record results   keep each run's small record: no weights, no data rows
python report.py --compare A B           two runs, two groups of seeds, or two files of verdicts
python report.py runs theirs.json        also someone's result, from evaluate.py --predictions FILE --json or --verdicts
"""

import base64
import html
import importlib.util
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import accuracy
import compare
import findings
import run_folder
import scoring
import summary
from cli import Argv, Flags, UserError, atomic, command, notice, printable, read_json, write_json, write_text
from run_folder import Record
from systems import OUTSIDE
from tables import Table, latex_file

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem; color: #1c2126 }
h2 { margin-top: 3rem; border-bottom: 2px solid } h3 { margin: 2rem 0 .4rem }
nav a { margin-right: 1.2rem; white-space: nowrap }
table { border-collapse: collapse; font-size: 14px } tbody:nth-child(even) { background: #f3f5f7 }
th, td { padding: .2rem .7rem; text-align: left; vertical-align: top } th { border-bottom: 1px solid }
.n { text-align: right; font-variant-numeric: tabular-nums } td.n { white-space: nowrap }
td.note { padding: 0 .7rem .4rem 2rem } .wide { overflow-x: auto }
p:not(.note) { max-width: 52rem } .note { color: #566; font-size: 13px; margin: .3rem 0 }
img { max-width: 100%; margin-top: 1rem }
"""
PAPERS, CONTROLS = "The paper's tables", "Our controls for surprisal"
Figure = tuple[str, bytes]  # name, SVG
Part = Table | Figure | str  # or a paragraph


def outside(path: Path, result: scoring.Result) -> Record:
    """Someone's scored predictions, as the record of a run. Only --json says what data they are of."""
    plain = {"split": "gen", "benchmark": None, "gold": path.name, "checksum": "", "caveat": "", "constrained": False}
    result = plain | {"ignore_case": False, "skip": None, "category": None} | result
    run_folder.shaped(result, run_folder.SCORES | {"depths": dict}, path)
    result["split"] = result["split"] or "gen"
    about = {"name": result["benchmark"] or result["gold"], "benchmark": result["benchmark"]}
    record = {"kind": "parser", "name": path.stem, "finished": str(path), "seed": 0, "curve": [], "seconds": 0}
    record |= {"flags": {"arch": OUTSIDE, "model": path.stem}, "scores": {result["split"]: result}}
    return record | {"data": about | {"checksums": {result["split"]: result["checksum"]}}}


def load(places: Sequence[Path]) -> list[Record]:
    """Finished runs. A run folder stands in for the record that was made of it, as it may have more."""
    folders, records = [], []
    for place in places:
        if not place.exists():
            raise UserError(f"{place} does not exist")
        for path in sorted(place.rglob("*.json")) if place.is_dir() else [place]:
            if path.name == "run.json":
                folders.append(run_folder.summary(path.parent) | {"folder": path.parent})
            elif path.suffix != ".json":
                records.append(outside(path, scoring.summarize(scoring.read_verdicts(path), "semantic")))
            elif not (path.parent / "run.json").exists():
                if "curve" in (record := read_json(path)):
                    records.append(run_folder.check(record, path))
                elif "categories" in record:
                    records.append(outside(path, record))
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


def stored_verdicts(record: Record, result: scoring.Result | None) -> list[scoring.Verdict]:
    """From a run folder, shortest first. SLOG's gen sentences are not for a page that may be passed on."""
    labels = [label for label in record["scores"] if record["scores"][label] is result]
    if not result or "folder" not in record or (result["benchmark"], result["split"]) == ("slog", "gen"):
        return []
    if not (path := record["folder"] / f"predictions-{labels[0]}.tsv").exists():
        return []
    return sorted(scoring.read_verdicts(path), key=lambda verdict: len(verdict.row.sentence))


def clipped(text: str) -> str:
    return text[:300] + "..." * (len(text) > 300)


def error_table(record: Record) -> list[Table]:
    """As the paper's Figure 1, but with the variables aligned, since their names do not count."""
    gen, test = (stored_verdicts(record, accuracy.score(record, split)) for split in ("gen", "test"))
    rows = []
    for error in map(scoring.explain, scoring.sample_errors(gen or test, 6)):
        sides = error.get("lacks", error["gold"]), error.get("adds", error["prediction"])
        rows.append([error["category"], error["sentence"], error["cause"], *map(clipped, sides)])
    header = ["category", "sentence", "cause", "only in gold", "only in the prediction"]
    return [Table(f"Sample errors: {record['name']}", header, rows, left=5)] if rows else []


def both_ways(record: Record) -> list[Table]:
    """Greedy decoding's misses, beside what the same weights write with fresh variables."""
    greedy, fresh = (stored_verdicts(record, accuracy.score(record, "gen", how=how)) for how in ("", accuracy.FRESH))
    again = {verdict.row: verdict for verdict in fresh}
    rows = [
        [miss.row.sentence, *(clipped(f"({v.cause or 'right'}) {v.prediction}") for v in (miss, again[miss.row]))]
        for miss in scoring.sample_errors([verdict for verdict in greedy if verdict.row in again], 6)
    ]
    title, header = f"Figure 1. Sample errors of {record['name']}", ["sentence", "greedy", "with fresh variables"]
    return [Table(title, header, rows, left=3)] if rows else []


def rule_table(record: Record) -> list[Table]:
    rows = [[rule, gaps, f"{count:,}"] for count, rule, gaps in record.get("rules", [])]
    note = "N is a noun phrase, S a clause, and HEAD the word that it is built on. S/x is a clause with a gap that x "
    note += f"fills. {sum(record.get('no_rule', {}).values()):,} training rows gave no rule."
    title = f"The rules that were read off {summary.data_name(record)}"
    return [Table(title, ["rule", "seen as gaps", "count"], rows, note, left=2)] if rows else []


def sections(records: list[Record], plot: bool) -> dict[str, list[Part]]:
    """The findings, then the paper's own tables, then our additions."""
    if plot:
        import figures
    parsers, models = ([record for record in records if record["kind"] == kind] for kind in ("parser", "mlm"))
    models.sort(key=lambda run: (run["flags"]["arch"], run["flags"]["recipe"] != "paper", summary.system_name(run)))
    parts: dict[str, list[Part]] = defaultdict(list, {"Findings": [*findings.sentences(models, parsers)]})
    parts["What this is"].append(findings.INTRODUCTION)
    berts = [record for record in models if record["flags"]["arch"] == "bert"]
    for runs in summary.by_data(berts):
        parts[PAPERS] += [table for table in summary.surprisal_tables(runs) if table.title.startswith("Table")]
        parts[PAPERS] += figures.surprisal(runs) if plot else []
    papers = [record for record in parsers if accuracy.is_the_papers(record)]
    parts[PAPERS] += [*accuracy.accuracy_tables(papers), *(table for run in papers for table in both_ways(run))]
    for runs in summary.by_data(parsers):
        ours = parts[f"Parsers on {summary.data_name(runs[0])}"]
        (parts[PAPERS] if any(map(accuracy.is_the_papers, runs)) else ours).extend(
            figures.over_training(runs) if plot else []
        )
        ours += accuracy.accuracy_tables([run for run in runs if not accuracy.is_the_papers(run)])
        ours += accuracy.exposure_tables(runs)
        ours += [*(figures.accuracy(runs) if plot else []), *(table for run in runs for table in rule_table(run))]
    parts["Other evaluations"] += accuracy.other_evaluations(parsers)
    for runs in summary.by_data(models):
        parts[CONTROLS] += figures.surprisal_controls(runs) if plot else []
        if masked := [run for run in runs if run["flags"]["arch"] == "bert"]:
            parts[CONTROLS] += [t for t in summary.surprisal_tables(masked) if not t.title.startswith("Table")]
        if others := [run for run in runs if run["flags"]["arch"] != "bert"]:
            parts["Left-to-right models"] += summary.surprisal_tables(others)
            parts["Left-to-right models"] += figures.surprisal(others) if plot else []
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
        if isinstance(part, str):
            return f"<p>{html.escape(printable(part))}</p>\n"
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
            shared = record["data"] | {"name": Path(record["data"]["name"]).name}  # less the path to a data folder
            write_json(path, record | {"data": shared})
            notice(f"wrote {path}")


def comparison(names: list[str], evaluation: str | None, folder: Path) -> None:
    tables, differing = compare.compare(names, evaluation)
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / "comparison.md", tables[0].markdown())
    write_text(folder / "comparison.tsv", scoring.guarded_tsv(differing))
    print("\n".join(table.text() for table in tables), end="")
    notice(f"wrote {folder / 'comparison.md'}, and every row that differs to comparison.tsv beside it")


@command
def main(argv: Argv = None) -> None:
    flags = Flags(__doc__)
    flags.add_argument("places", type=Path, nargs="*", metavar="DIR", help="searched for runs and records")
    flags.add_argument("--out", type=Path, default=Path("report"), metavar="DIR", help="where to write (report)")
    flags.add_argument("--record", type=Path, metavar="DIR", help="write each run's record here, and no report")
    flags.add_argument("--compare", nargs=2, metavar=("A", "B"), help="each may be several, by commas or a pattern")
    flags.add_argument("--evaluation", metavar="NAME", help="of the runs to compare, such as gen-unconstrained")
    args = flags.parse_args(argv)
    if (args.compare and (args.places or args.record)) or (args.evaluation and not args.compare):
        raise UserError("--compare takes two names, and only --evaluation and --out; quote a pattern")
    if args.compare:
        return comparison(args.compare, args.evaluation, args.out)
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
    write_text(args.out / "tables.tex", latex_file(tables))
    for name, svg in (part for found in parts.values() for part in found if not isinstance(part, Table | str)):
        with atomic(args.out / f"{name}.svg") as scratch:
            scratch.write_bytes(svg)
    write_text(args.out / "index.html", page(parts))
    print("\n".join(table.text() for table in tables if table.remarks or table.title.startswith("Table 1")), end="")
    notice(f"wrote {args.out / 'index.html'}, with tables.md and tables.tex beside it")


if __name__ == "__main__":
    main()
