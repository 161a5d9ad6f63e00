"""Score a trained run, or anyone's file of predictions, and say why each miss is a miss.

python evaluate.py --split gen                        the newest finished parser under runs/
python evaluate.py --run DIR --split test --limit 300
python evaluate.py --predictions FILE                 needs no model
python evaluate.py --sentence "The cat on a mat slept."
"""

import argparse
import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import data
import run_folder
import scoring
import systems
from cli import (
    RANK,
    WORLD,
    Argv,
    Flags,
    UserError,
    command,
    is_stream,
    notice,
    number,
    printable,
    read_json,
    settings,
    write_json,
    write_text,
)
from data import Row, typed  # noqa: F401 (typed was released here)
from reader import Format
from scoring import OLD_GEN, SAMPLED, Result, Verdict, describe_file, describe_split, known_faults  # noqa: F401
from systems.base import Parser
from training_run import PRECISIONS


@dataclass(frozen=True)
class Request(Format):
    """The flags, which `parse_flags` explains."""

    split: str | None = None
    gold: Path | None = None
    sentence: str | None = None
    readings: bool = False
    run: Path | None = None
    predictions: Path | None = None
    data: str | None = None
    category: list[str] | None = None
    limit: int | None = None
    skip: int | None = None
    metric: str = "semantic"
    ignore_case: bool = False
    errors: int = 0
    verdicts: Path | None = None
    json: bool = False
    columns: str | None = None
    unconstrained: bool = False
    variables: str = "greedy"
    max_length: int | None = None
    step: int | None = None
    device: str | None = None
    precision: str = "auto"
    extract: bool = False


def parse_flags(argv: Argv) -> argparse.Namespace:
    flags = Flags(__doc__)
    gold, system, add = flags.add_mutually_exclusive_group(), flags.add_mutually_exclusive_group(), flags.add_argument
    gold.add_argument("--split", choices=("dev", "test", "gen"), help="gen, or for --predictions the one that fits")
    gold.add_argument("--gold", type=Path, metavar="FILE", help="sentence, LF and category, in place of a split")
    gold.add_argument("--sentence", metavar="TEXT", help="print the LF of this text; with -, of each line of stdin")
    system.add_argument("--run", type=Path, metavar="DIR", help="a run folder (the newest finished parser)")
    system.add_argument("--predictions", type=Path, metavar="FILE", help="a file of outputs, in place of a run")
    add("--data", metavar="NAME_OR_DIR", help="the data set (the run's own; for --predictions, recogs_v1)")
    add("--category", action="append", metavar="NAME", help="score only this category; may be repeated")
    add("--limit", type=number(int, 1), metavar="N", help="a fixed sample of N rows of each category")
    add("--skip", type=number(int, 1), metavar="N", help="leave out the rows that --limit N takes")
    add("--metric", choices=scoring.METRICS, default="semantic", help="f1 gives partial credit (semantic)")
    add("--ignore-case", action="store_true", help="let letter case not count")
    add("--errors", type=number(int, 0), default=0, metavar="N", help="show N misses, with variables aligned")
    add("--verdicts", type=Path, metavar="FILE", help="write each row's verdict here (a run's go in its folder)")
    add("--json", action="store_true", help="print one JSON object and nothing else")
    add("--extract", action="store_true", help="for --predictions: take the answer out of each chat reply")
    add("--unconstrained", action="store_true", help="for frames: take the model's first choice everywhere")
    naming = flags.add_mutually_exclusive_group()
    for flag, way, effect in (
        ("--fresh-variables", "fresh", "for verbatim LFs: let all unused numbers compete as one choice"),
        ("--no-shared-piece", "unshared", "its control: greedy, but no number that shares its first token"),
    ):
        naming.add_argument(flag, action="store_const", const=way, dest="variables", default="greedy", help=effect)
    add("--readings", action="store_true", help="with --sentence and a grammar: every reading, and its probability")
    add("--step", type=number(int, 1), metavar="N", help="use the weights that --snapshots kept at this step")
    add("--precision", choices=PRECISIONS, default="auto", help="auto takes the run's own, if the hardware has it")
    add("--max-length", type=number(int, 1, 20_000), metavar="N", help="tokens to decode (from the input's length)")
    add("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    Format.add_flags(flags)
    args = flags.parse_args(argv)
    if args.predictions and args.sentence is not None:
        raise UserError("--sentence needs a run, not --predictions")
    if args.readings and args.sentence is None:
        raise UserError("--readings needs --sentence")
    taken = args.verdicts and args.verdicts.exists() and not is_stream(args.verdicts)
    if taken and not args.verdicts.read_bytes().startswith(scoring.verdicts_tsv([]).encode()):
        raise UserError(f"--verdicts would overwrite {args.verdicts}, which is not a file of verdicts")
    return args


def select(rows: list[Row], args: Request) -> list[Row]:
    known = sorted({row.kind for row in rows})
    if unknown := [name for name in args.category or [] if name not in known]:
        raise UserError(f"no category {unknown[0]!r} here; there are {', '.join(known)}")
    skipped = set(data.sample(rows, args.skip or 0))
    kept = [row for row in rows if row.kind in (args.category or known) and row not in skipped]
    if not kept:
        raise UserError(f"--skip {args.skip} leaves no rows")
    return data.sample(kept, args.limit)


def score_file(args: Request) -> tuple[list[Verdict], Result]:
    import predictions

    pairs, about = predictions.with_gold(args)
    rows = select([row for row, _ in pairs], args)
    chosen, about["metric"] = set(map(id, rows)), scoring.metric_for(rows, args.metric)
    return [scoring.judge(row, lf, about["metric"], args.ignore_case) for row, lf in pairs if id(row) in chosen], about


def open_parser(args: Request) -> Parser:
    args = settings(Request, args)
    how = {key: getattr(args, key) for key in ("device", "max_length", "precision", "variables", "step")}
    parser = systems.open_parser(args.run or run_folder.newest_parser(), constrain=not args.unconstrained, **how)
    parser.tune_process()
    return parser


def score_run(parser: Parser, args: Request) -> tuple[list[Verdict], Result]:
    if args.gold:
        rows, about = data.read_rows(args.gold, Format.of(args)), describe_file(args.gold)
    else:
        trained, split = parser.record["data"], args.split or "gen"
        dataset = data.find(args.data or trained["name"], "recogs_v1", Format.of(args))
        rows, about = dataset.rows(split), describe_split(dataset, split, trained_on=not args.data)
        if not args.data and about["checksum"] != trained["checksums"].get(split):
            notice(f"{about['gold']} has changed since this run was trained")
    rows = select(rows, args)
    about["metric"] = scoring.metric_for(rows, args.metric)
    if parser.record["flags"]["nonce"]:
        rows, about["gold"] = data.with_nonce(rows), f"{about['gold']} with made-up words"
    started = time.monotonic()
    outputs, decoded = parser.parse_all([row.sentence for row in rows])
    about |= {"decoded": decoded, "seconds": round(time.monotonic() - started, 1), "constrained": parser.constrain}
    about |= {"hit_limit": sum(output.hit_limit for output in outputs)}
    pairs = zip(rows, outputs, strict=True)
    verdicts = [scoring.judge(row, lf, about["metric"], args.ignore_case, cut) for row, (lf, cut) in pairs]
    verdicts, remarks = parser.review(verdicts)
    return verdicts, about | remarks | {"caveat": f"{about['caveat']} {remarks.get('caveat', '')}"}


def label(args: Request) -> str:
    """A name for the files of this evaluation, which differs for any that scores otherwise."""
    args = settings(Request, args)
    parts = [f"file_{args.gold.name}" if args.gold else args.split or "gen"]
    parts += [Path(args.data).resolve().name] if args.data else []
    parts += [f"{key}{value}" for key in ("limit", "skip", "max_length", "step") if (value := getattr(args, key))]
    parts += [key for key in ("ignore_case", "unconstrained") if getattr(args, key)]
    parts += [
        value for value in (args.variables, args.precision, args.metric) if value not in ("greedy", "auto", "semantic")
    ]
    if args.category:
        parts.append("only" + data.blob_id(" ".join(sorted(args.category)).encode())[:6])
    return "-".join(parts)


def parse_sentences(parser: Parser, args: Request) -> None:
    """From stdin, each line in gives one line out, even if it is empty or has no parse."""
    args, failed = settings(Request, args), 0
    for line in sys.stdin if args.sentence == "-" else [args.sentence or ""]:
        sentence, lf, readings = parser.typed(line.encode(errors="replace").decode().lstrip("\ufeff")), "", []
        if not sentence and args.sentence != "-":
            raise UserError("--sentence is empty")
        try:
            readings = parser.readings(sentence) if sentence and args.readings else []
            lf = parser.parse_one(sentence) if sentence else ""
        except UserError as error:
            if args.sentence != "-":
                raise
            notice(str(error))
            failed += 1
        if args.json:
            print(json.dumps({"sentence": sentence, "lf": lf} | ({"readings": readings} if args.readings else {})))
        else:
            shown = [f"{r['probability']:.4g}\t{printable(r['bracketing'])}\t{printable(r['lf'])}" for r in readings]
            print("\n".join(shown) or printable(lf))
        sys.stdout.flush()
    if failed:
        raise UserError(f"{failed:,} sentence(s) got no output")


def store(parser: Parser, verdicts: list[Verdict], result: Result, name: str) -> None:
    """In the run folder. Other gold of the same name does not replace what is there."""
    taken = parser.folder / f"scores-{name}.json"
    if taken.exists() and read_json(taken).get("checksum") != result["checksum"]:
        name += f"-{result['checksum'][:6]}"
    write_json(parser.folder / f"scores-{name}.json", result)
    write_text(path := parser.folder / f"predictions-{name}.tsv", scoring.verdicts_tsv(verdicts))
    notice(f"wrote {path}")


def show(verdicts: list[Verdict], result: Result, args: Request) -> None:
    errors = [scoring.explain(verdict, args.ignore_case) for verdict in scoring.sample_errors(verdicts, args.errors)]
    if args.json:
        return print(json.dumps(result | {"headline": scoring.headline(result), "errors": errors}))
    if headline := scoring.headline(result):
        print(headline, end="\n\n")
    print("\n".join(table.text() for table in scoring.tables(result)), end="")
    for error in errors:
        print("", *(f"{name:>10}  {printable(text)}" for name, text in error.items() if text), sep="\n")


@command
def main(argv: Argv = None) -> None:
    args = settings(Request, parse_flags(argv))
    parser = None if args.predictions else open_parser(args)
    if parser and args.sentence is not None:
        return parse_sentences(parser, args)
    verdicts, about = score_run(parser, args) if parser else score_file(args)
    if RANK != 0:
        return
    result = (
        scoring.summarize(verdicts, about["metric"], args.ignore_case) | about | {"caveat": about["caveat"].strip()}
    )
    result |= {key: getattr(args, key) for key in ("ignore_case", "limit", "skip", "category")}
    if parser:
        result |= {key: getattr(parser, key) for key in ("max_length", "precision", "variables", "step")}
        result |= {"hardware": run_folder.hardware(), "device": str(parser.device).split(":")[0], "processes": WORLD}
        store(parser, verdicts, result, label(args))
    if args.verdicts:
        write_text(args.verdicts, scoring.verdicts_tsv(verdicts))
    show(verdicts, result, args)


if __name__ == "__main__":
    main()
