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
from pathlib import Path
from typing import TYPE_CHECKING

import data
import predictions
import run_folder
import scoring
from cli import RANK, WORLD, Argv, Flags, UserError, command, notice, number, printable, write_json, write_text
from data import Dataset, Row
from reader import Format
from scoring import Result, Verdict

if TYPE_CHECKING:
    from decode import Parser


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
    add("--columns", metavar="A,B,...", help="the columns of --predictions: sentence, gold, prediction, category, skip")
    add("--unconstrained", action="store_true", help="for frames: take the model's first choice everywhere")
    add("--max-length", type=number(int, 1, 20_000), metavar="N", help="tokens to decode (from the input's length)")
    add("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    Format.add_flags(flags)
    args = flags.parse_args(argv)
    if args.predictions and args.sentence is not None:
        raise UserError("--sentence needs a run, not --predictions")
    header = scoring.verdicts_tsv([]).encode()
    if args.verdicts and args.verdicts.exists() and not args.verdicts.read_bytes().startswith(header):
        raise UserError(f"--verdicts would overwrite {args.verdicts}, which is not a file of verdicts")
    return args


def select(rows: list[Row], args: argparse.Namespace) -> list[Row]:
    known = sorted({row.category for row in rows})
    if unknown := [name for name in args.category or [] if name not in known]:
        raise UserError(f"no category {unknown[0]!r} here; there are {', '.join(known)}")
    skipped = set(data.sample(rows, args.skip or 0))
    kept = [row for row in rows if row.category in (args.category or known) and row not in skipped]
    if not kept:
        raise UserError(f"--skip {args.skip} leaves no rows")
    return data.sample(kept, args.limit)


def describe_split(dataset: Dataset, split: str, trained_on: bool) -> Result:
    record = dataset.record(("train", split) if trained_on else (split,))
    caveat = ""
    if not dataset.benchmark:
        caveat = f"{Path(dataset.name).name} is not the benchmark."
    elif changed := [name for name in record["checksums"] if name not in record["official"]]:
        caveat = f"Not the published files, by their check sums: {', '.join(changed)}."
    about = {"gold": f"{dataset.benchmark or Path(dataset.name).name} {split}", "split": split, "caveat": caveat}
    return about | {"benchmark": dataset.benchmark, "checksum": record["checksums"][split]}


def describe_file(path: Path) -> Result:
    return {"gold": path.name, "split": None, "caveat": "", "benchmark": None}


def score_file(args: argparse.Namespace) -> tuple[list[Verdict], Result]:
    file = predictions.read(args.predictions, Format.of(args), args.columns)
    if "gold" in file.columns and not (args.gold or args.data):
        notice("scoring against the file's own gold; --data or --gold would use another")
        pairs, about = predictions.with_own_gold(file), describe_file(args.predictions)
    else:
        if args.gold:
            gold, about = data.read_rows(args.gold, Format.of(args)), describe_file(args.gold)
        else:
            dataset = data.find(args.data, "recogs_v1")
            names = [args.split] if args.split else [name for name in ("gen", "test", "dev") if dataset.has(name)]
            splits = {name: dataset.rows(name) for name in names or ["gen"]}
            fits = {name: predictions.fit(file, rows) for name, rows in splits.items()}
            split, *others = sorted(fits, key=fits.__getitem__, reverse=True)
            if others and fits[split] == fits[others[0]] > 0:
                raise UserError(f"{args.predictions} could be for {split} or for {others[0]}; say which with --split")
            gold, about = splits[split], describe_split(dataset, split, trained_on=False)
        if "sentence" in file.columns:
            pairs, counts = predictions.by_sentence(file, gold)
        else:
            pairs, counts = predictions.in_order(file, gold), {}
        if any(counts.values()):
            left = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
            about["caveat"] += f" The file has {len(pairs):,} of gold's {len(gold):,} rows: {left}."
        about |= counts
    chosen = set(map(id, select([row for row, _ in pairs], args)))
    return [scoring.judge(row, lf, args.metric, args.ignore_case) for row, lf in pairs if id(row) in chosen], about


def open_parser(args: argparse.Namespace) -> "Parser":
    folder = args.run or run_folder.newest_parser()
    run_folder.finished(folder, "parser")
    from decode import Parser  # only now, as torch takes seconds to import

    return Parser(folder, args.device, not args.unconstrained, args.max_length)


def score_run(parser: "Parser", args: argparse.Namespace) -> tuple[list[Verdict], Result]:
    if args.gold:
        rows, about = data.read_rows(args.gold, Format.of(args)), describe_file(args.gold)
    else:
        trained, split = parser.record["data"], args.split or "gen"
        dataset = data.find(args.data or trained["name"], "recogs_v1", Format.of(args))
        rows, about = dataset.rows(split), describe_split(dataset, split, trained_on=not args.data)
        if not args.data and about["checksum"] != trained["checksums"].get(split):
            notice(f"{about['gold']} has changed since this run was trained")
    rows = select(rows, args)
    if parser.record["flags"]["nonce"]:
        rows, about["gold"] = data.with_nonce(rows), f"{about['gold']} with made-up words"
    started = time.monotonic()
    outputs, decoded = parser.parse_all([row.sentence for row in rows])
    about |= {"decoded": decoded, "seconds": round(time.monotonic() - started, 1), "constrained": parser.constrain}
    about |= {"hit_limit": sum(output.hit_limit for output in outputs)}
    pairs = zip(rows, outputs, strict=True)
    verdicts = [scoring.judge(row, lf, args.metric, args.ignore_case, hit_limit) for row, (lf, hit_limit) in pairs]
    if frames := parser.frames:  # which misses are the target's fault, and not the model's
        tagged = [frames.encode(verdict.row) for verdict in verdicts if verdict.cause]
        about["inexpressible"] = lost = sum(tags is None or not set(tags) <= set(frames.tags) for tags in tagged)
        if lost:
            about["caveat"] += f" This run's frames cannot express {lost:,} gold LFs: they are misses."
    return verdicts, about


def label(args: argparse.Namespace) -> str:
    """A name for the files of this evaluation, which differs for any that scores otherwise."""
    parts = [f"file_{args.gold.name}" if args.gold else args.split or "gen"]
    parts += [Path(args.data).resolve().name] if args.data else []
    parts += [f"{key}{value}" for key in ("limit", "skip", "max_length") if (value := getattr(args, key))]
    parts += [key for key in ("ignore_case", "unconstrained") if getattr(args, key)]
    parts += [args.metric] * (args.metric != "semantic")
    if args.category:
        parts.append("only" + data.blob_id(" ".join(sorted(args.category)).encode())[:6])
    return "-".join(parts)


def typed(text: str) -> str:
    """Ordinary text as the data sets write it: a capital first, and a full stop that stands apart."""
    words = data.words(text)
    if len(words) > 1:
        words[0] = words[0][0].upper() + words[0][1:]
        words = words[: -1 if words[-1] in (".", "!") else None] + ["."] * (words[-1] != "?")
    return " ".join(words)


def parse_sentences(parser: "Parser", args: argparse.Namespace) -> None:
    for line in sys.stdin if args.sentence == "-" else [args.sentence]:
        sentence = typed(line.encode(errors="replace").decode().lstrip("\ufeff"))
        if not sentence and args.sentence != "-":
            raise UserError("--sentence is empty")
        if unread := [word for word in sentence.split() if not parser.codec.reproduces(word)]:
            notice(f"the model's tokenizer does not know: {' '.join(unread)}")
        lf, hit_limit = parser.parse(next(parser.batches([sentence])))[0] if sentence else ("", False)
        if hit_limit:
            notice("this output hit the length limit")
        print(json.dumps({"sentence": sentence, "lf": lf}) if args.json else printable(lf), flush=True)


@command
def main(argv: Argv = None) -> None:
    args = parse_flags(argv)
    parser = None if args.predictions else open_parser(args)
    if parser and args.sentence is not None:
        return parse_sentences(parser, args)
    verdicts, about = score_run(parser, args) if parser else score_file(args)
    if RANK != 0:
        return
    result = scoring.summarize(verdicts, args.metric) | about | {"caveat": about["caveat"].strip()}
    result |= {key: getattr(args, key) for key in ("ignore_case", "limit", "skip", "category")}
    if parser:
        result |= {"hardware": run_folder.hardware(), "device": parser.device.type, "processes": WORLD}
        write_json(parser.folder / f"scores-{label(args)}.json", result)
        write_text(path := parser.folder / f"predictions-{label(args)}.tsv", scoring.verdicts_tsv(verdicts))
        notice(f"wrote {path}")
    if args.verdicts:
        write_text(args.verdicts, scoring.verdicts_tsv(verdicts))
    errors = [scoring.explain(verdict, args.ignore_case) for verdict in scoring.sample_errors(verdicts, args.errors)]
    if args.json:
        return print(json.dumps(result | {"headline": scoring.headline(result), "errors": errors}))
    if headline := scoring.headline(result):
        print(headline, end="\n\n")
    print("\n".join(table.text() for table in scoring.tables(result)), end="")
    for error in errors:
        print("", *(f"{name:>10}  {printable(text)}" for name, text in error.items() if text), sep="\n")


if __name__ == "__main__":
    main()
