"""What the report opens with: what it is about, and sentences made from the records."""

import math
from collections.abc import Sequence
from statistics import mean

import accuracy
import benchmarks
import paper
import summary
from run_folder import Record
from tables import percent

INTRODUCTION = (
    "This report tests compositional generalization: whether a model that has learnt to turn simple sentences into "
    "logical forms (LFs) can do so for new combinations of their parts. It follows Jabbar and Kapur's “A case for "
    "pre-training in Compositional Generalization tasks”, called the paper below. Each data set has a test split that "
    "is like its training set, and most have a gen split that is unlike it on purpose. COGS and ReCOGS hold out three "
    "structures: a prepositional phrase (PP) on a subject, as in “the cat on a mat slept”; clauses (CPs) nested more "
    "than two deep; and PPs nested more than two deep. Their other categories put a known word in a new role. SLOG "
    "adds relative clauses (RCs) and questions (Q). Surprisal is how unexpected a model finds a word, in bits."
)
FIRST = (
    "Experiment 1 measures how surprised a small language model is by structures that it never saw. The paper finds "
    "a prepositional phrase (PP) more surprising on a subject than on an object, and surprisal rising with the depth "
    "of nested clauses (CPs) and PPs."
)
SECOND = (
    "Experiment 2 trains a parser to turn sentences into logical forms. It is scored on test, which is like its "
    "training set, and on gen, which combines the same parts in new ways."
)


def surprisal(records: Sequence[Record]) -> list[str]:
    """For runs on one data set."""
    found = []
    for name, runs in summary.group(records, "mlm").items():
        if name.startswith("cue-based,") and any(summary.system_name(run) == "cue-based" for run in records):
            continue  # the tables have its ablations

        def bits(structure: str, depth: int = 1, runs: list[Record] = runs) -> float:
            return mean([cell["word"][0] for cell in summary.cells(runs, "generated", structure, depth)] or [math.nan])

        said = f"“{name}” ({summary.about_model(runs[0])})"
        loss, unigram = mean(run["dev_loss"] for run in runs) / math.log(2), runs[0]["surprisal"]["unigram"]
        said += f" predicts {summary.data_name(runs[0])} {'better' if loss < unigram else 'no better'} than word counts"
        said += f" ({loss:.1f} bits against {unigram:.1f})."
        if not math.isnan(gap := bits("subject_pp") - bits("object_pp")):
            said += f" A PP costs {gap:.1f} bits more on a subject than on an object, and"
            said += f" {bits('embedded_subject_pp') - bits('object_pp'):.1f} more at the same position."
            said += f" From depth 1 to 12, CPs go from {bits('cp'):.1f} to {bits('cp', 12):.1f} bits,"
            said += f" and PPs from {bits('pp'):.1f} to {bits('pp', 12):.1f}."
        if not math.isnan(gap := bits("intransitive_thing") - bits("object_thing")):
            said += f" With a thing for a subject, as in the paper's example, the PP costs {gap:.1f} bits more."
            shallow, deep = bits("pp_at_15"), bits("pp_at_15", 4)
            said += f" At equal length, PP depth 1 costs {shallow:.1f} bits and depth 4 costs {deep:.1f}."
        found.append(said)
    return found


def of_the_paper(records: Sequence[Record]) -> list[str]:
    """Its recipe on its data."""
    found, systems = [], accuracy.systems([record for record in records if accuracy.is_the_papers(record)])
    for name, (runs, _, test) in systems.items():
        column = f"paper T5-{runs[0]['flags']['size']}"
        if test and column in paper.SYSTEMS and accuracy.way_of(name) == "":
            share = mean(run["examples_seen"] for run in runs) / paper.EXAMPLES
            said = f"By the paper's recipe, after {share:.0%} of its examples, {column.removeprefix('paper ')} gets "
            said += f"{percent(mean(accuracy.percents(test, 'overall')))}% of test right. The paper reports "
            said += f"{paper.ACCURACY['test'][paper.SYSTEMS.index(column)]}%."
            if (fresh := systems.get(name + accuracy.FRESH)) and fresh.test:
                said += (
                    f" The same weights get {percent(mean(accuracy.percents(fresh.test, 'overall')))}% when decoding "
                )
                said += "treats all unused variable numbers as one choice (“fresh variables”)."
            found.append(said)
    return found


def best(records: Sequence[Record]) -> list[str]:
    """For parsers of one data set."""
    systems = accuracy.systems(records)
    split = "gen" if any(system.gen for system in systems.values()) else "test"
    scored = {name: results for name, system in systems.items() if (results := getattr(system, split))}
    if not scored:
        return []
    name = max(scored, key=lambda name: mean(accuracy.percents(scored[name], "overall")))
    runs, data = systems[name].runs, summary.data_name(records[0])
    cost = f", after {summary.spent(runs)} of training" if runs[0]["seconds"] else ""
    said = f"On {data}, {f'the best of {len(scored)} systems here' if len(scored) > 1 else 'the one system here'} gets "
    said += f"{percent(mean(accuracy.percents(scored[name], 'overall')))}% of {scored[name][0]['overall']['total']:,} "
    said += f"{split} rows right{cost}. It is “{name.removesuffix(f', {data}')}”: "
    said += f"{accuracy.about(runs[0], name)}."
    others = benchmarks.PUBLISHED.get(records[0]["data"]["benchmark"])
    if others and (figures := others.percent.get("overall" if split == "gen" else "test")):
        figure, system = max(zip(map(float, figures), others.systems, strict=True))
        said += f" The highest figure in {others.source} is {figure:g}% ({system})."
    return [said]


def sentences(models: Sequence[Record], parsers: Sequence[Record]) -> list[str]:
    first = [said for runs in summary.by_data(models) for said in surprisal(runs)]
    second = of_the_paper(parsers) + [said for runs in summary.by_data(parsers) for said in best(runs)]
    return [*([FIRST, *first] if first else []), *([SECOND, *second] if second else [])]
