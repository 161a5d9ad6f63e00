"""Score a trained run, or anyone's file of predictions, and say why each miss is a miss.

python evaluate.py --split gen                        the newest parser under runs/
python evaluate.py --run DIR --split test --limit 300
python evaluate.py --predictions FILE                 needs no model
python evaluate.py --sentence "The cat on a mat slept."
"""

import argparse
import json
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cli
import data
import run_folder
import scoring
import systems
from cli import RANK, WORLD, Argv, Flags, UserError, command, flag, notice, number, printable, settings
from data import Row, typed  # noqa: F401 (typed was released here)
from reader import Format
from run_folder import Output, Record, Run
from scoring import OLD_GEN, SAMPLED, Result, Verdict, describe_file, describe_split, known_faults  # noqa: F401
from training_run import PRECISIONS

Parser = Any  # of any kind: see systems/base.py
_COUNT: Record = {"type": number(int, 1), "metavar": "N"}
_FILE: Record = {"type": Path, "metavar": "FILE"}


@dataclass(frozen=True)
class Request(Format):
    """The command line: each flag(help, default) is an option. On a first reading, skip to main."""

    split: str | None = flag("gen, or test if there is no gen", group="gold", choices=("dev", "test", "gen"))
    gold: Path | None = flag("sentence, LF and category, in place of a split", group="gold", **_FILE)
    sentence: str | None = flag("print this text's LF; with -, that of each line of stdin", group="gold")
    readings: bool = flag("with --sentence and a grammar: every reading, and its probability", False)
    run: Path | None = flag("a run folder, or the parent of --seeds (the newest parser)", group="system", type=Path)
    predictions: Path | None = flag("a file of outputs, in place of a run", group="system", **_FILE)
    data: str | None = flag("the data set (the run's own; for --predictions, recogs_v1)", metavar="NAME_OR_DIR")
    category: list[str] | None = flag("score only this category; may be repeated", action="append", metavar="NAME")
    limit: int | None = flag("a fixed sample of N rows of each category", **_COUNT)
    skip: int | None = flag("leave out the rows that --limit N takes", **_COUNT)
    metric: str = flag("f1 gives partial credit (semantic)", "semantic", choices=scoring.METRICS)
    ignore_case: bool = flag("let letter case not count", False)
    errors: int = flag("show N misses, with variables aligned", 0, type=number(int, 0), metavar="N")
    verdicts: Path | None = flag("write each row's verdict here (a run's go in its folder)", **_FILE)
    json: bool = flag("print only a line of JSON, for each run", False)
    columns: str | None = None  # --columns, which Format.add_flags adds
    unconstrained: bool = flag("for frames: take the model's first choice everywhere", False)
    variables: str = "greedy"  # the decoding rule: greedy, sample, fresh or unshared (see parse_flags)
    max_length: int | None = flag("tokens to decode (from the input's length)", type=number(int, 1, 20_000))
    step: int | None = flag("use the weights that --snapshots kept at this step", **_COUNT)
    device: str | None = flag("cpu, cuda, cuda:N or mps (CUDA if there is one)")
    precision: str = flag("auto takes the run's own, if the hardware has it", "auto", choices=PRECISIONS)
    extract: bool = flag("for --predictions: take the answer out of each chat reply", False)
    top_p: float = flag("with --sample: among the likeliest tokens that hold P (1)", 1.0, type=number(float, 1e-6, 1))
    seed: int = flag("with --sample: the seed of its draws (0)", 0, type=number(int, 0))
    number_ratio: bool = flag("for verbatim LFs: also measure on dev how likely a number is to be used again", False)


@command
def main(argv: Argv = None) -> None:
    args = settings(Request, parse_flags(argv))
    if args.predictions:
        return _report(*score_file(args), args)
    folder = args.run or run_folder.newest_parser()
    if seeds := run_folder.seeds_in(folder):
        return _score_each(seeds, args, argv)
    args = replace(args, run=folder, step=run_folder.step_to_score(folder, args.step))
    run = Run.at(folder, args.step)

    # Below is the paper's case: its T5, decoded greedily over a split. Any other model or request goes to systems/.
    needs_extras = args.variables != "greedy" or args.sentence is not None or args.number_ratio
    if needs_extras or not systems.Spec.of(run.record).is_the_papers:
        return _use_a_system(run, args)

    import decode  # only here, so that scoring a file of predictions needs no torch
    import devices
    import t5_load
    from codec import Codec

    # Load the gold rows.
    rows, metadata = _gold(run.record, args)

    # Load T5.
    device = devices.start(args.device)
    model = t5_load.load_t5(str(run.folder), run.weights).to(device)
    codec = Codec(t5_load.load_tokenizer(str(run.folder)))
    t5 = decode.Translator(model, codec, run.record, args.precision, args.max_length)

    # Decode greedily. The outputs are stored as they come, so a stopped evaluation goes on where it was.
    _suggest_limit(rows, device, args)
    started = time.monotonic()
    sentences = [row.sentence for row in rows]
    fingerprint = run_folder.fingerprint(t5.settings(), run.files())  # a hash: the key to stored outputs
    outputs, decoded = run_folder.decode_once(run.folder, fingerprint, sentences, t5.batches, t5.parse)
    metadata |= _how_decoded(t5, outputs, decoded, started) | {"advice": decode.ADVICE}

    # Judge each output against gold, by semantic exact match, and print the table.
    verdicts = _judge(rows, outputs, metadata["metric"], args)
    _report(verdicts, metadata, args, run)


def _gold(record: Record, args: Request) -> tuple[list[Row], Result]:
    """The gold rows, and metadata for the result: their source, check sum and metric."""
    if args.gold:
        rows = data.read_rows(args.gold, Format.of(args))
        metadata = describe_file(args.gold)
    else:
        dataset = _dataset(record, args)
        split = args.split or ("test" if dataset.has("test") and not dataset.has("gen") else "gen")
        rows = dataset.rows(split)
        metadata = describe_split(dataset, split, trained_on=not args.data)
        if not args.data and metadata["checksum"] != record["data"]["checksums"].get(split):
            notice(f"{metadata['gold']} has changed since this run was trained")
    rows = select(rows, args)
    metadata["metric"] = scoring.metric_for(rows, args.metric)
    if record["flags"]["nonce"]:
        rows = data.with_nonce(rows)
        metadata["gold"] += " with made-up words"
    if not record["finished"]:
        metadata["unfinished"] = {"steps": args.step, "of": record["planned_steps"]}
        notice(f"this run is unfinished: scoring its step {args.step:,}, of at most {record['planned_steps']:,}")
    return rows, metadata


def _dataset(record: Record, args: Request) -> data.Dataset:
    given = Format.of(args)
    return data.find(args.data, "", given) if args.data else data.of_run(record["data"], given)


def _judge(rows: list[Row], outputs: list[Output], metric: str, args: Request) -> list[Verdict]:
    pairs = zip(rows, outputs, strict=True)
    return [scoring.judge(row, output.lf, metric, args.ignore_case, output.hit_limit) for row, output in pairs]


def _how_decoded(parser: Parser, outputs: list[Output], decoded: int, started: float) -> Result:
    return {
        "decoded": decoded,  # anew, and in so many seconds
        "seconds": round(time.monotonic() - started, 1),
        "hit_limit": sum(output.hit_limit for output in outputs),
        "constrained": False,
        "precision": parser.precision,
        "device": str(parser.device).split(":")[0],
    }


def _suggest_limit(rows: list[Row], device: Any, args: Request) -> None:
    if str(device) == "cpu" and len(rows) > 2000 and not args.limit:
        limit = 50 if len({row.kind for row in rows}) > 1 else 300
        few = len(data.sample(rows, limit))
        saving = f"--limit {limit} scores a sample of {few:,} in about {few / len(rows):.0%} of the time"
        notice(f"decoding {len(rows):,} sentences can take hours on a CPU; {saving}")


def _report(verdicts: list[Verdict], metadata: Result, args: Request, run: Run | None = None) -> None:
    """Add up the verdicts, store them in the run's folder, and print them."""
    if RANK != 0:
        return
    result = scoring.summarize(verdicts, metadata["metric"], args.ignore_case) | metadata
    result |= {key: getattr(args, key) for key in ("ignore_case", "limit", "skip", "category")}
    result["caveat"] = metadata["caveat"].strip()
    if run:
        result |= {key: getattr(args, key) for key in ("max_length", "variables", "step")}
        result |= {"hardware": run_folder.hardware(), "processes": WORLD}
        name = label(replace(args, split=result.get("split")))
        store(run, verdicts, result, name if run.record["finished"] else f"{name}-unfinished")
    if args.verdicts:
        cli.write_text(args.verdicts, scoring.verdicts_tsv(verdicts))
    show(verdicts, result, args)


def parse_flags(argv: Argv) -> argparse.Namespace:
    flags = Flags(__doc__)
    cli.declare(flags, Request)
    rule = flags.add_mutually_exclusive_group()
    for name, way, effect in (
        ("--sample", "sample", "for verbatim outputs: draw each token, in place of taking the likeliest"),
        ("--fresh-variables", "fresh", "for verbatim LFs: let all unused numbers compete as one choice"),
        ("--no-shared-piece", "unshared", "its control: greedy, but no number that shares its first token"),
    ):
        rule.add_argument(name, action="store_const", const=way, dest="variables", default="greedy", help=effect)
    Format.add_flags(flags)
    args = flags.parse_args(argv)
    if args.predictions and args.sentence is not None:
        raise UserError("--sentence needs a run, not --predictions")
    if args.extract and not args.predictions:
        raise UserError("--extract needs --predictions")
    if args.readings and args.sentence is None:
        raise UserError("--readings needs --sentence")
    if args.variables != "sample" and (args.top_p < 1 or args.seed):
        raise UserError("--top-p and --seed need --sample")
    if args.verdicts and args.verdicts.exists() and not cli.is_stream(args.verdicts):
        content = args.verdicts.read_bytes()
        if content.strip() and not content.startswith(scoring.verdicts_tsv([]).encode()):
            raise UserError(f"--verdicts would overwrite {args.verdicts}, which is not a file of verdicts")
    return args


def select(rows: list[Row], args: Request) -> list[Row]:
    """Apply --category, --skip and --limit."""
    known = sorted({row.kind for row in rows})
    if unknown := [name for name in args.category or [] if name not in known]:
        raise UserError(f"no category {unknown[0]!r} here; there are {', '.join(known)}")
    skipped = set(data.sample(rows, args.skip or 0))
    kept = [row for row in rows if row.kind in (args.category or known) and row not in skipped]
    if not kept:
        raise UserError(f"--skip {args.skip} leaves no rows")
    return data.sample(kept, args.limit)


def label(args: Request) -> str:
    """A name for the files of this evaluation, which differs for any that scores otherwise."""
    args = settings(Request, args)
    parts = [f"file_{args.gold.name}" if args.gold else args.split or "gen"]
    if args.data:
        parts.append(Path(args.data).resolve().name)
    parts += [f"{key}{getattr(args, key)}" for key in ("limit", "skip", "max_length", "step") if getattr(args, key)]
    parts += [key for key in ("ignore_case", "unconstrained", "number_ratio") if getattr(args, key)]
    parts += [way for way in (args.variables, args.precision, args.metric) if way not in ("greedy", "auto", "semantic")]
    if args.variables == "sample":
        parts.append(f"top_p{args.top_p:g}-seed{args.seed}")
    if args.category:
        parts.append("only" + data.blob_id(" ".join(sorted(args.category)).encode())[:6])
    return "-".join(parts)


def store(parser: Parser | Run, verdicts: list[Verdict], result: Result, name: str) -> None:
    """In the run folder. Other gold of the same name does not replace what is there."""
    taken = parser.folder / f"scores-{name}.json"
    if taken.exists() and cli.read_json(taken).get("checksum") != result["checksum"]:
        name += f"-{result['checksum'][:6]}"
    cli.write_json(parser.folder / f"scores-{name}.json", result)
    path = parser.folder / f"predictions-{name}.tsv"
    cli.write_text(path, scoring.verdicts_tsv(verdicts))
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


# ---------------------------------------------------------------- beyond the paper


def score_file(args: Request) -> tuple[list[Verdict], Result]:
    """Someone's predictions."""
    import predictions

    pairs, metadata = predictions.with_gold(args)
    rows = select([row for row, _ in pairs], args)
    metadata["metric"] = scoring.metric_for(rows, args.metric)
    chosen = set(map(id, rows))  # two rows may be equal
    kept = [(row, lf) for row, lf in pairs if id(row) in chosen]
    return [scoring.judge(row, lf, metadata["metric"], args.ignore_case) for row, lf in kept], metadata


def _score_each(folders: list[Path], args: Request, argv: Argv) -> None:
    if len(folders) > 1 and (args.verdicts or args.sentence == "-"):
        option = "--verdicts" if args.verdicts else "--sentence -"
        raise UserError(f"{option} is for one run, and {args.run} has several: name one, as in --run {folders[0]}")
    for folder in folders:
        main([*(sys.argv[1:] if argv is None else argv), f"--run={folder}"])


def _use_a_system(run: Run, args: Request) -> None:
    parser = open_parser(args)
    if args.sentence is None:
        _report(*score_run(parser, args), args, run)
    else:
        parse_sentences(parser, args)


def open_parser(args: Request) -> Parser:
    args = settings(Request, args)
    how = {key: getattr(args, key) for key in ("device", "max_length", "precision", "variables", "step", "top_p")}
    how |= {"seed": args.seed, "constrain": not args.unconstrained, "moved_data": args.data}
    parser = systems.open_parser(args.run or run_folder.newest_parser(), **how)
    parser.tune_process()
    return parser


def score_run(parser: Parser, args: Request) -> tuple[list[Verdict], Result]:
    args = settings(Request, args)
    rows, metadata = _gold(parser.record, args)
    if args.number_ratio:
        if not parser.NAMES_VARIABLES:
            raise UserError("--number-ratio needs a model of verbatim LFs")
        dev = data.sample(_dataset(parser.record, args).rows("dev"), 100)
        ratio = parser.used_number_ratio(dev)
        notice(f"for a new thing, a used number is {ratio:.3g} times as likely as an unused one")
        metadata["used_number_ratio"] = ratio
    if parser.SLOW:
        _suggest_limit(rows, parser.device, args)
    started = time.monotonic()
    outputs, decoded = parser.parse_all([row.sentence for row in rows])
    metadata |= _how_decoded(parser, outputs, decoded, started) | {"constrained": parser.constrain}
    verdicts, remarks = parser.review(_judge(rows, outputs, metadata["metric"], args))
    return verdicts, metadata | remarks | {"caveat": f"{metadata['caveat']} {remarks.get('caveat', '')}"}


def parse_sentences(parser: Parser, args: Request) -> None:
    """From stdin, each line in gives one line out, even if it is empty or has no parse."""
    args = settings(Request, args)
    failed = 0
    for line in sys.stdin if args.sentence == "-" else [args.sentence or ""]:
        sentence = parser.typed(line.encode(errors="replace").decode().lstrip("\ufeff"))
        if not sentence and args.sentence != "-":
            raise UserError("--sentence is empty")
        lf = ""
        readings: list[Record] = []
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


if __name__ == "__main__":
    main()
