"""Turn runs into one self-contained page, with its tables as Markdown, LaTeX and CSV too.

python -m nanocogs report                          runs/ -> report/index.html, tables.md, tables.tex, tables.csv
python -m nanocogs report results --out DIR        the project's own records
python -m nanocogs report runs llm.json            also the output of evaluate.py --json or --verdicts
python -m nanocogs report runs --record DIR        keep each run's small record: no weights, no data rows
python -m nanocogs report --compare A B            two runs, two groups of seeds, or two files of verdicts
"""

import importlib.util
import re
from collections import Counter
from pathlib import Path
from typing import Any

from nanocogs import files, published
from nanocogs.cli import Argv, Flags, UserError, command, notice
from nanocogs.report import accuracy, compare, folder, formats, records, surprisal, systems
from nanocogs.report.formats import Figure, Section
from nanocogs.report.systems import System, grouped
from nanocogs.tables import Table

PAPER = (
    'The paper is Jabbar and Kapur\'s "A case for pre-training in Compositional Generalization tasks". It studies '
    'structures that training lacks: a prepositional phrase (PP) on the subject, as in "The cat on a mat slept", and '
    "deeply nested clauses (CPs) or PPs."
)
SURPRISAL = "A probe is a sentence with one word to predict. Its surprisal is -log2 of that word's probability."
ACCURACY = (
    "A parser writes each sentence's meaning. The rows of test are like those of training, and the rows of gen differ "
    "on purpose. Greedy decoding is the paper's. With fresh variables, all unused variable numbers count as one choice."
)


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
        tables, differing = compare.compare(args.compare, args.evaluation)
        texts = {"comparison.md": formats.markdown(tables[0]), "comparison.tsv": files.tsv(differing, guard=True)}
    elif args.record:
        return records.write(records.load(args.places or [Path("runs")]), args.record)
    else:
        sections = sections_of(systems.group(records.load(args.places or [Path("runs")])))
        tables = [part for section in sections for part in section.parts if isinstance(part, Table)]
        texts = files_of(sections)
    folder.write(args.out, texts)
    print("\n".join(table.text() for table in tables), end="")
    notice(f"wrote {args.out / next(iter(texts))}, and {len(texts) - 1} more beside it")


def sections_of(everything: list[System]) -> list[Section]:
    """What was run, and then a section for each experiment and data set, with the paper's data first."""
    if not importlib.util.find_spec("matplotlib"):
        notice("matplotlib is not installed, so the report has tables and no figures")
    drawn = Counter[str]()
    sections = [Section("What was run", PAPER, [systems.what_was_run(everything)], [])]

    language_models = [system for system in everything if system.runs[0]["kind"] == "mlm"]
    for models in grouped(language_models, lambda system: systems.trained_on(system.runs[0])):
        data_name = systems.trained_on(models[0].runs[0])
        if tables := surprisal.tables(models):
            figure = draw("surprisal_by_depth", data_name, drawn, models)
            sections.append(Section(f"Surprisal on {systems.in_words(data_name)}", SURPRISAL, [*tables, *figure], []))

    scores = accuracy.scores([system for system in everything if system.runs[0]["kind"] != "mlm"])
    scores.sort(key=lambda score: (score.gold != published.DATA, score.gold))
    for number, of_one_gold in enumerate(grouped(scores, lambda score: score.gold)):
        sections.append(accuracy_section(of_one_gold, "" if number else ACCURACY, drawn))
    return sections


def accuracy_section(scores: list[accuracy.Score], introduction: str, drawn: Counter[str]) -> Section:
    data_name = accuracy.gold_of(scores[0].first)
    parts: list[Table | Figure] = []
    for view in map(accuracy.overview, accuracy.by_table(scores)):
        if view.ours:
            parts.append(accuracy.main_table(view))
        if set(view.columns) - set(accuracy.TOTALS.values()):
            parts += draw("accuracy_by_category", data_name, drawn, view)
    for system in {id(score.system): score.system for score in scores}.values():
        for run in system.runs:
            scored = accuracy.snapshots(run)
            if len(set(map(accuracy.step_of, scored))) > 1 and accuracy.gold_of(scored[0]) == data_name:
                parts += draw("decodings_over_training", data_name, drawn, run, system.name)
    detailed = [score for score in scores if len(score.first["categories"]) > 1 or score.first.get("category")]
    return Section(f"Accuracy on {scores[0].gold}", introduction, parts, list(map(accuracy.category_table, detailed)))


def draw(kind: str, data_name: str, drawn: Counter[str], *subject: Any) -> list[Figure]:
    """By the function of that name in figures.py. `drawn` counts the names, so that each file gets its own."""
    if not importlib.util.find_spec("matplotlib"):
        return []
    from nanocogs.report import figures

    name = re.sub(r"[^a-z0-9_]+", "-", f"{kind.replace('_', '-')} {data_name.lower()}")[:80].strip("-")
    drawn[name] += 1
    return [Figure(name if drawn[name] == 1 else f"{name}.{drawn[name]}", getattr(figures, kind)(*subject))]


def files_of(sections: list[Section]) -> dict[str, str]:
    parts = [part for section in sections for part in [*section.parts, *section.folded]]
    tables = [part for part in parts if isinstance(part, Table)]
    texts = {"index.html": formats.page(sections)}
    texts["tables.md"] = "\n".join(map(formats.markdown, tables))
    tens = ["\n".join(map(formats.latex, tables[i : i + 10])) for i in range(0, len(tables), 10)]
    texts["tables.tex"] = "\\clearpage\n".join(tens)  # LaTeX stops when too many tables wait for a page
    texts["tables.csv"] = "\n".join(map(formats.csv, tables))
    return texts | {f"{part.name}.svg": part.svg for part in parts if isinstance(part, Figure)}
