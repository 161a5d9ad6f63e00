"""Turn run folders and result records into one self-contained page, with the tables as Markdown, LaTeX and CSV too.

python report.py                         runs/ and results/ -> report/index.html, tables.md, tables.tex, tables.csv
python report.py DIR... --out DIR
python report.py runs --record results   keep each run's small record: no weights, no data rows
python report.py --compare A B           two runs, two groups of seeds, or two files of verdicts
python report.py runs theirs.json        also someone's result, from evaluate.py --predictions FILE --json or --verdicts
"""

import base64
import html
import importlib.util
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import accuracy
import benchmarks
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
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 1rem auto; padding: 0 1rem; color: #1c2126 }
h1, p { margin: .4rem 0 } h2 { font-size: 1.1rem; margin: 1.4rem 0 0 } h3 { font-size: 1rem; margin: 1.4rem 0 .3rem }
p, li { overflow-wrap: anywhere } summary { color: #1558a8; cursor: pointer } .note { color: #566; font-size: 13px }
table { border-collapse: collapse; font-size: 14px } tr:nth-child(even) { background: #f3f5f7 }
th, td { padding: .15rem .6rem; text-align: left; vertical-align: top } th { border-bottom: 1px solid }
.n { text-align: right; font-variant-numeric: tabular-nums } td.n { white-space: nowrap } .wide { overflow-x: auto }
img { width: 100%; max-width: 60rem; margin-top: 1rem } details img, details td:not(.n) { min-width: 11rem }
details img { min-width: 44rem } .both { display: flex; flex-wrap: wrap; gap: 0 2rem }
.both > div { flex: 1 1 28rem; min-width: 0 } .both td { padding: 0 .6rem } .both h3 { margin-top: .6rem }
.both td + td { white-space: nowrap }
"""
PAPERS, CONTROLS = "The paper's figures beside ours", "Is it the structure that surprises, or its position and length?"
Figure = tuple[str, bytes]  # name, SVG
Part = Table | Figure | str  # or a paragraph


def outside(path: Path, result: scoring.Result) -> Record:
    """Someone's scored predictions, as the record of a run. Files that differ only in a "seed3" are seeds."""
    plain = {"split": None, "benchmark": None, "gold": path.name, "checksum": "", "caveat": "", "constrained": False}
    result = plain | {"ignore_case": False, "skip": None, "category": None} | result
    run_folder.shaped(result, run_folder.SCORES | {"depths": dict}, path)
    name = result["benchmark"] or result["gold"].removesuffix(f" {result['split']}")
    result["split"] = result["split"] or "gen"
    seed = re.compile(r"[-_. ]?seed[-_]?(\d{1,9})")
    flags: Record = {"arch": OUTSIDE, "model": seed.sub("", path.stem) or path.resolve().parent.name}
    flags |= {"folder": seed.sub("", str(path.parent)), "extract": result.get("extract")}
    record = {"kind": "parser", "name": path.stem, "finished": str(path.resolve()), "curve": [], "seconds": 0}
    record |= {"seed": int(["0", *seed.findall(str(path))][-1]), "flags": flags, "scores": {"outside": result}}
    about = {"name": name, "benchmark": result["benchmark"], "checksums": {result["split"]: result["checksum"]}}
    return record | {"data": about}


def _join(theirs: Record, runs: list[Record], rows: set[tuple[str, str]]) -> Record:
    """Put outside predictions on the data of a run that has their gold: by its check sum, or else by its rows."""
    (result,) = theirs["scores"].values()
    for run in sorted(runs, key=lambda run: summary.data_name(run) != summary.data_name(theirs)):
        for split, checksum in run["data"]["checksums"].items():
            gold = stored_verdicts(run, accuracy.score(run, split)) if rows else []
            if checksum == result["checksum"] or (rows and rows <= {verdict.row[:2] for verdict in gold}):
                result |= {"split": split, "checksum": checksum}
                return theirs | {"data": run["data"]}
    return theirs


def load(places: Sequence[Path]) -> list[Record]:
    """Runs that are finished or scored. A run folder stands in for the record made of it, as it may have more."""
    folders, records, others = [], [], []
    for place in places:
        if not place.exists():
            raise UserError(f"{place} does not exist")
        for path in sorted(place.rglob("*.json")) if place.is_dir() else [place]:
            if path.name == "run.json":
                folders.append(run_folder.summary(path.parent) | {"folder": path.parent})
            elif path.suffix != ".json":
                verdicts = scoring.read_verdicts(path)
                metric = scoring.metric_for([v.row for v in verdicts], compare.metric_of(path, verdicts) or "semantic")
                others.append((outside(path, scoring.summarize(verdicts, metric)), {v.row[:2] for v in verdicts}))
            elif not (path.parent / "run.json").exists():
                if "curve" in (record := read_json(path)):
                    records.append(run_folder.check(record, path))
                elif "categories" in record:
                    others.append((outside(path, record), set()))
                else:
                    notice(f"{path} is left out: it is not a run's record")
    runs = folders + records
    unique: dict[tuple[str, str], Record] = {}
    for record in runs + [_join(theirs, runs, rows) for theirs, rows in others]:
        if record["finished"] or summary.last_scored(record):
            unique.setdefault((record["kind"], record["finished"] or _settings(record)), record)
        else:
            notice(f"{record['name']} is left out: it is unfinished, and has no score")
    if not unique:
        raise UserError(f"no finished runs or records in {', '.join(map(str, places)) or 'runs/ or results/'}")
    seen = set()
    for record in unique.values():
        if (key := (_settings(record), record["seed"], bool(record["finished"]))) in seen:
            notice(f"{record['name']} repeats another run's flags and seed, so the tables count only the first")
        seen.add(key)
    return list(unique.values())


def _settings(record: Record) -> str:
    return repr((sorted(record["flags"].items()), record["data"]["checksums"]))


def keep(records: list[Record], folder: Path) -> None:
    """The record of an unfinished run gives way to a later one of that run."""
    folder.mkdir(parents=True, exist_ok=True)
    for record in records:
        if source := record.pop("folder", None):
            name = f"{source.resolve().parent.name}-{record['name']}"  # --seeds calls every first run seed0
            record["name"] = name if re.fullmatch(r"seed\d+", record["name"]) else record["name"]
            path = folder / f"{record['name']}.json"
            old = run_folder.check(read_json(path), path) if path.exists() else record
            if old["finished"] not in (False, record["finished"]) or _settings(old) != _settings(record):
                raise UserError(f"{path} is the record of another run: remove it, or rename this run's folder")
            shared = record["data"] | {"name": Path(record["data"]["name"]).name}  # less the path to a data folder
            write_json(path, record | {"data": shared})
            notice(f"wrote {path}")


def stored_verdicts(record: Record, result: scoring.Result | None) -> list[scoring.Verdict]:
    """From a run folder, shortest first. SLOG's gen sentences are not for a page that may be passed on."""
    labels = [label for label in record["scores"] if record["scores"][label] is result]
    if not result or "folder" not in record or result["categories"].keys() & benchmarks.SLOG_FIGURES.keys():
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
    return [Table(f"Sample errors: {record.get('system', record['name'])}", header, rows, left=5)] if rows else []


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


def _correlations(runs: list[Record]) -> list[Table]:
    """Of each language model's surprisal with each parser's verdicts, over the seeds that saw the same rows."""
    tables = []
    for model, seeds in summary.group(runs, "mlm").items():
        for name in dict.fromkeys(name for run in seeds for name in run["link"]):
            links = [run["link"][name] for run in seeds if name in run["link"]]
            alike = [link for link in links if all(link[k].keys() == links[0][k].keys() for k in ("category", "depth"))]
            tables.append(summary.link_tables(f"{model} against {name}", alike)[-1])
    return tables


def sections(records: list[Record], plot: bool) -> dict[str, list[Part]]:
    """The overview, and then each question with what answers it."""

    def draw(figure: str, subject: Sequence[object]) -> list[Figure]:
        if not plot or not subject:
            return []
        import figures

        return getattr(figures, figure)(subject)

    records = sorted(summary.labelled(records), key=lambda run: (run["flags"].get("recipe") != "paper", run["system"]))
    parsers, models = ([record for record in records if record["kind"] == kind] for kind in ("parser", "mlm"))
    parts: dict[str, list[Part]] = defaultdict(list)
    if panels := findings.beside_the_paper(records):
        parts[PAPERS] += [findings.THE_PAPER, findings.overview(panels), *draw("overview", panels)]
    for runs in summary.by_data(models):
        for kind, masked in ("BERTs", True), ("Left-to-right models", False):
            if chosen := [run for run in runs if (run["flags"]["arch"] == "bert") == masked]:
                answer = parts[f"{kind}: do structures that {summary.data_name(runs[0])} lacks surprise them?"]
                answer += [" ".join([findings.FIRST, *findings.surprisal(chosen)]), *draw("surprisal", chosen)]
                for table in summary.surprisal_tables(chosen):
                    (answer if table.title.startswith("Table") else parts[CONTROLS]).append(table)
        parts[CONTROLS] += draw("surprisal_controls", runs)
        parts["Does a parser fail where a language model is surprised?"] += _correlations(runs)
    errors: list[Part] = []
    for runs in summary.by_data(parsers):
        answer = parts[f"How well do parsers do on {summary.data_name(runs[0])}?"]
        answer += [*findings.best(runs), *accuracy.accuracy_tables(list(filter(summary.is_the_papers, runs)))]
        answer += accuracy.accuracy_tables([run for run in runs if not summary.is_the_papers(run)])
        answer += [*draw("over_training", runs), *draw("accuracy", runs), *accuracy.exposure_tables(runs)]
        for first, *_ in summary.group(runs, "parser").values():
            answer += rule_table(first)
            errors += both_ways(first) or error_table(first)
    parts["What do the errors look like?"] = errors
    parts["What else was scored?"] += accuracy.other_evaluations(parsers)
    parts["How did training go?"] += draw("curves", [run for run in records if "folder" in run])
    return {title: found for title, found in parts.items() if found}


def _html(part: Part) -> str:
    if isinstance(part, Table):
        return f"<div>{part.html()}</div>\n"
    if isinstance(part, str):
        return f"<p>{html.escape(printable(part))}</p>\n"
    name, svg = html.escape(printable(part[0])), base64.b64encode(part[1]).decode()
    return f'<div class=wide><img alt="{name}" src="data:image/svg+xml;base64,{svg}"></div>\n'


def page(parts: dict[str, list[Part]]) -> str:
    """A section shows its opening paragraph. The rest is folded away, except in the first."""
    text = '<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">'
    text += f"<title>nanocogs report</title>\n<style>{STYLE}</style>\n<h1>nanocogs report</h1>\n"
    text += _html(findings.INTRODUCTION)
    for number, (title, found) in enumerate(parts.items()):
        opening = "".join(_html(part) for part in found[:1] if isinstance(part, str))
        rest = "".join(map(_html, found[1:] if opening else found))
        if title == PAPERS:
            text += f"{opening}<div class=both>{rest}</div>\n"
            continue
        text += f"<h2>{html.escape(printable(title))}</h2>\n{opening}"
        if rest:
            text += f"<details{' open' * (number == 0)}><summary>Tables and figures</summary>\n{rest}</details>\n"
    return text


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
    tables = [table for table in tables if "Sample errors" not in table.title]  # rows of data stay on the page
    write_text(args.out / "tables.csv", "\r\n".join(table.csv() for table in tables))
    write_text(args.out / "tables.md", "\n".join(table.markdown() for table in tables))
    write_text(args.out / "tables.tex", latex_file(tables))
    for name, svg in (part for found in parts.values() for part in found if not isinstance(part, Table | str)):
        with atomic(args.out / f"{name}.svg") as scratch:
            scratch.write_bytes(svg)
    write_text(args.out / "index.html", page(parts))
    chief = [table for table in tables if table.remarks or table.title.startswith(("Table 1", PAPERS))]
    print("\n".join(table.text() for table in chief), end="")
    notice(f"wrote {args.out / 'index.html'}, with tables.md, tables.tex and tables.csv beside it")


if __name__ == "__main__":
    main()
