"""What goes with a score: which run it is of, its notes and smaller tables, and its files. None of it needs torch."""

import argparse
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import data
from data import Row
from nanocogs import downloads, files, published, runs
from nanocogs.cli import RANK, UserError, counted, notice, printable
from nanocogs.files import Record
from nanocogs.tables import Table, percent

METRICS = {"semantic": "Semantic exact match", "string": "String match", "f1": "Conjunct F1"}
RULES = {  # of decoding, by a result's `variables`
    "greedy": "greedy",
    "fresh": "fresh variables",
    "unshared": "no shared piece",
    "sample": "sampled outputs",
    "beams": "beam search",
}
ADVICE = {
    "cut off": "the outputs look cut off; decode with a higher length limit",
    "other format": "one side is in COGS's style and the other in ReCOGS's; check --data",
    "names or order": "they mean the same as gold, and differ in variable names or conjunct order",
    "variable-free": "the outputs are variable-free, and gold has variables; check --data",
    "special tokens": "the outputs hold tokens such as <pad> and </s>; decode them without special tokens",
    "shared variable": "two things get one number",
    "letter case": "--ignore-case lets it not count",
    "unwritable": "the model's tokens, or its limit of length, cannot give gold",
    "missing": "the file has no prediction for them",
    "no parse": "--sentence says why",
    "another reading": "--readings lists them; gold is among them",
}
VERDICT_COLUMNS = "sentence", "gold", "prediction", "category", "score", "cause"


class Verdict(NamedTuple):
    row: Row
    prediction: str
    credit: float  # 1 is correct
    cause: str  # of a miss


# ---------------------------------------------------------------- a result's fields


def check_overlap(run: runs.Run, rows: list[Row], about: Record, allowed: bool) -> Record:
    """Count the rows that the run was trained on. They need --allow-overlap, unless training has allowed these."""
    path = run.folder / "trained-on.txt"
    checksums = run.record["data"]["checksums"]
    is_dev = about["split"] == "dev"  # its score is no claim about generalization
    allowed = allowed or is_dev or about["checksum"] in (checksums.get("test"), checksums.get("gen"))
    trained_on = path.read_text().split() if path.exists() else None
    if trained_on is None:  # an earlier release kept no such file
        with suppress(UserError, OSError):
            trained_on = runs.sentence_hashes({row.sentence for row in runs.dataset_of(run.record).rows("train")})
    if trained_on is None and not allowed:
        raise UserError(
            f"{run.folder}'s training rows are gone, so these may be among them; --allow-overlap scores them"
        )
    seen = set(trained_on or ())
    hashes = runs.sentence_hashes(row.sentence for row in rows)
    leaked = [row.sentence for row, key in zip(rows, hashes, strict=True) if key in seen]
    if leaked and not allowed:
        some = f"{len(leaked):,} of these {counted(len(rows), 'row')}, such as {leaked[0]!r}"
        raise UserError(f"{run.folder} was trained on {some}; --allow-overlap scores them all the same")
    return {"overlap": len(leaked), "allow_overlap": bool((leaked and not is_dev) or run.record["allow_overlap"])}


def describe_run(run: runs.Run) -> Record:
    record = run.record
    flags = record["flags"]
    about = {
        "model": flags["model"] or ("T5-tiny" if flags["size"] else flags["arch"]),
        "init": flags["init"],
        "target": "frames (tagger)" if flags["head"] == "tagger" else flags["target"],
        "data": Path(record["data"]["name"]).name,
        "seed": record["seed"],
        "steps": run.step or record["steps"],
        "full_steps": record["full_steps"],  # of its recipe, without --epochs, --max-steps or --minutes
        "stopped_by": None if run.step else record.get("stopped_by"),
    }
    if record["finished"]:
        return {"run": about, "step": run.step}
    return {"run": about, "step": run.step, "unfinished": {"steps": run.step, "of": record["planned_steps"]}}


def depths(lf: str) -> dict[str, int]:
    """Of each kind of recursion that the LF has: clauses, prepositional phrases and relative clauses."""
    found = {name: data.depth(lf, role) for name, role in (("cp", "ccomp"), ("pp", "nmod")) if role in lf}
    if re.search(r"nmod\s*\(", lf):  # SLOG's relative clauses
        from nanocogs.logical_form import relative_depth

        found["rc"] = relative_depth(lf)
    return {name: depth for name, depth in found.items() if depth}


def is_lexical(category: str) -> bool:
    """COGS names all 18 `this_to_that` or `only_seen_as_...`."""
    return category not in published.STRUCTURAL and bool(re.search("[a-z]_to_[a-z]|^only_seen_as_", category))


def reuses_a_number(lf: str) -> bool:
    """Whether it gives two things one variable, as in `cat ( 0 ) ; bed ( 0 )`. It need not be well formed."""
    named = set(re.findall(r"(\w+) ?\( ?(\d+) ?\)", lf))
    return len(named) > len({number for _, number in named})


def details(verdicts: Sequence[Verdict], about: Record, args: argparse.Namespace) -> Record:
    lfs = data.has_lfs([verdict.row for verdict in verdicts])
    misses = [verdict for verdict in verdicts if verdict.cause]
    caveat = f"{about['caveat']} {about.get('remarks', '')}".strip()
    found: Record = {"lfs": lfs, "caveat": caveat, "errors": [], "headline": ""}
    found["ill_formed"] = sum(
        lfs and miss.cause != "missing" and not data.well_formed(miss.prediction) for miss in misses
    )
    if lfs:
        found["reused"] = sum(map(reuses_a_number, (verdict.prediction for verdict in verdicts)))
    if marked := [(v.row, v.prediction) for v in verdicts if v.row.kind != v.row.category]:
        from nanocogs.datasets import attachment

        found["attachment"] = attachment.summarize(marked, args.ignore_case)
    if args.errors:
        from nanocogs.logical_form import explain_misses

        found["errors"] = explain_misses(misses, args.errors, args.ignore_case, about["metric"])
    for cause, count in Counter(miss.cause for miss in misses).most_common(1):
        if 2 * count > len(misses):
            advice = f" ({ADVICE[cause]})" if cause in ADVICE else ""
            found["headline"] = f"Main cause, in {count:,} of {counted(len(misses), 'wrong row')}: {cause}{advice}."
    return found


# ---------------------------------------------------------------- a result in words


def title(by_rule: dict[str, Record]) -> str:
    result = next(iter(by_rule.values()))
    text = f"{METRICS[result['metric']]}{', ignoring case,' if result['ignore_case'] else ''} on {result['gold']}"
    if len(by_rule) == 1 and result.get("variables", "greedy") != "greedy":
        text += f", with {RULES[result['variables']]}"
    if "run" not in result:
        return text
    run = result["run"]
    parts = [run["model"] + (" from random weights" if run["init"] == "random" else ""), f"target {run['target']}"]
    parts.append("trained on the builtin corpus" if run["data"] == "builtin" else f"trained on {run['data']}")
    if run["steps"] and run["full_steps"]:
        parts.append(f"{run['steps']:,} of its recipe's {run['full_steps']:,} steps")
    elif run["steps"]:
        parts.append(counted(run["steps"], "step"))
    if "unfinished" in result or result["step"]:
        parts.append("unfinished" if "unfinished" in result else "a snapshot")
    elif run["stopped_by"] == "early stopping":
        parts.append("stopped early")
    return f"{text}: {run['folder']} ({', '.join(parts)})"


def groups(result: Record) -> dict[str, Record]:
    """The tally of each row of a table. A pooled row is left out if it would repeat another."""
    categories = result["categories"]
    if len(categories) == 1:
        return categories if result["split"] == "gen" or result.get("category") else {"(overall)": result["overall"]}
    found = dict(categories)
    for kind, belongs in ("structural", published.STRUCTURAL.__contains__), ("lexical", is_lexical):
        if 1 < sum(map(belongs, categories)) < len(categories):
            found[f"({kind})"] = result[kind]
    return found | {"(overall)": result["overall"]}


def published_beside(result: Record) -> published.Published | None:
    """What others have published on this split of this data, by a metric like this, for the rows of our table."""
    theirs = published.ACCURACY.get(result["benchmark"])
    if not theirs or result["metric"] == "f1" or (result["metric"] == "string" and "recogs" in result["benchmark"]):
        return None
    figures = dict(theirs.percent) if result["split"] == "gen" else {}
    overall = theirs.percent.get({"gen": "overall", "test": "test"}.get(result["split"], ""))
    if overall and not result.get("category") and not result.get("missing"):  # or ours is of other rows than theirs
        figures["(overall)"] = overall
    shown = {name: figures[name] for name in groups(result) if name in figures}
    return theirs._replace(percent=shown) if shown else None


def notes(by_rule: dict[str, Record]) -> list[str]:
    """For below the table of scores."""
    first = next(iter(by_rule.values()))
    lines = [first["caveat"]]
    if len(by_rule) > 1:
        lines.append("Greedy decoding is the paper's. Fresh variables let all unused numbers compete as one choice.")
    if first.get("overlap"):
        lines.append(f"The run was trained on {first['overlap']:,} of these rows.")
    elif first.get("allow_overlap"):
        lines.append("The run was trained with --allow-overlap.")
    if first.get("unwritable"):
        lines.append(f"The model cannot write the gold of {counted(first['unwritable'], 'row')}.")
    if first.get("unreadable"):
        lines.append(f"In {counted(first['unreadable'], 'row')}, it reads a part of the input as <unk>.")
    if "string_match" in first:
        share = percent(100 * first["string_match"] / first["overall"]["total"])
        lines.append(f"By string match, which papers on COGS report, {share}% are right.")
    if "used_number_ratio" in first:
        lines.append(f"For a new thing, a used number is {first['used_number_ratio']:.3g} times as likely as another.")
    return [line for line in lines if line]


def explanations(by_rule: dict[str, Record]) -> list[str]:
    """For each way of decoding: the causes of its misses, its scores by depth, and any misses that were asked for."""
    parts = []
    for rule, result in by_rule.items():
        label = f" ({RULES[rule]})" if len(by_rule) > 1 else ""
        if "attachment" in result:
            header = ["gold gives it to", "the parser: noun", "verb", "neither"]
            rows = [[given, *map(str, counts.values())] for given, counts in result["attachment"].items()]
            note = "" if result["metric"] == "string" else "Either reading counts as right."
            parts.append(Table(f"PPs that may modify the noun or the verb{label}", header, rows, note).text())
        if causes := list(result["overall"]["causes"]):
            missed = {name: group["causes"] for name, group in groups(result).items() if group["causes"]}
            rows = [[name, *(str(counts.get(cause, "")) for cause in causes)] for name, counts in missed.items()]
            parts.append(Table(f"Misses by cause{label}", ["category", *causes], rows, result["headline"]).text())
        by_depth = {name: tallies for name, tallies in result["depths"].items() if tallies}
        if by_depth:
            rows = [[depth] for depth in sorted(set().union(*by_depth.values()), key=int)]
            for tallies in by_depth.values():
                for row in rows:
                    row.append("{correct}/{total}".format_map(tallies[row[0]]) if row[0] in tallies else "")
            parts.append(
                Table(f"Right by depth of recursion{label}", ["depth", *map(str.upper, by_depth)], rows).text()
            )
        for error in result["errors"]:
            parts.append("".join(f"{name:>10}  {printable(text)}\n" for name, text in error.items() if text))
    return parts


def say(text: str) -> None:
    if RANK == 0:
        print(text)


# ---------------------------------------------------------------- a result's files


def store(run: runs.Run, verdicts: list[Verdict], result: Record, args: argparse.Namespace) -> None:
    """In the run folder, under a name that differs for any evaluation that scores otherwise."""
    parts = [f"file_{args.gold.name}" if args.gold else result["split"]]
    if args.data:
        parts.append(Path(args.data).resolve().name)
    parts += [f"{key}{result[key]}" for key in ("limit", "skip", "max_length", "step") if result[key]]
    parts += [key for key in ("ignore_case", "unconstrained", "number_ratio") if getattr(args, key)]
    rule = f"beams{args.beams}" if result["variables"] == "beams" else result["variables"]
    parts += [way for way in (rule, args.precision) if way not in ("greedy", "auto")]
    if args.metric != "auto" and (args.metric != "semantic" or not result["lfs"]):
        parts.append(args.metric)
    if args.sample:
        parts.append(f"top_p{result['top_p']:g}-seed{result['seed']}")
    if args.category:
        parts.append("only" + downloads.blob_id(" ".join(sorted(args.category)).encode())[:6])
    if "unfinished" in result:
        parts.append("unfinished")
    if RANK != 0:
        return
    name = "-".join(parts)
    ours = runs.measurements(run.folder, "scores")
    if name in ours:
        is_taken = files.read_json(ours[name]).get("checksum") != result["checksum"]  # by other gold of this name
    else:
        is_taken = (run.folder / f"scores-{name}.json").exists() or (run.folder / f"predictions-{name}.tsv").exists()
    if is_taken:
        name += f"-{result['checksum'][:6]}"
    stored = {key: value for key, value in result.items() if key not in ("errors", "remarks")}  # no rows of data
    files.write_json(run.folder / f"scores-{name}.json", stored | {"name": name})
    write_verdicts(run.folder / f"predictions-{name}.tsv", verdicts)


def refuse_to_replace(path: Path) -> None:
    content = path.read_bytes() if path.exists() and not files.is_stream(path) else b""
    if content.strip() and not content.startswith(files.tsv([VERDICT_COLUMNS]).encode()):
        raise UserError(f"{path} would be replaced, and is not a file of verdicts")


def write_verdicts(path: Path, verdicts: Sequence[Verdict]) -> None:
    if RANK == 0:
        refuse_to_replace(path)
        rows = [
            (*row[:2], prediction, row.category, f"{credit:.4g}", cause) for row, prediction, credit, cause in verdicts
        ]
        files.write_text(path, files.tsv([VERDICT_COLUMNS, *rows], guard=True))
        notice(f"wrote {path}")
