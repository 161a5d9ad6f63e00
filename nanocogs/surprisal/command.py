"""Surprisal under a run of train_mlm.py, or under a language model from the hub or a folder. See docs/stimuli.md.

python -m nanocogs surprisal --run distilbert/distilgpt2 --sentences FILE     a row for each word
python -m nanocogs surprisal --run DIR --sentences FILE --by item             a word or region a row, scored in context
python -m nanocogs surprisal --run DIR --pairs FILE      `sentence_good` against `sentence_bad`, as in BLiMP
python -m nanocogs surprisal --run DIR --probes FILE     of each row's `target`, at the [MASK] of its `sentence`
python -m nanocogs surprisal --run DIR --verdicts FILE   set it against a parser's correctness, from evaluate.py
"""

import argparse
import sys
from pathlib import Path

from nanocogs import devices, runs
from nanocogs.cli import Argv, Flags, UserError, command, number, refuse
from nanocogs.datasets.joining import read_verdicts
from nanocogs.files import Format, tsv
from nanocogs.surprisal import link, stimuli
from nanocogs.surprisal.models import open_model
from nanocogs.surprisal.text import JOINS


@command
def main(argv: Argv = None) -> None:
    args = parse_flags(argv)
    meter = open_model(args.run, devices.start(args.device), args.window, args.correct_boundaries)
    record = runs.read(Path(args.run)) if Path(args.run, "run.json").exists() else {}
    args.vocabulary = record.get("vocabulary")  # the words that the model was trained on, if we trained it
    if args.verdicts:
        name = f"{args.verdicts.resolve().parent.name}-{args.verdicts.stem.removeprefix('predictions-')}"
        result = link.measure(meter, read_verdicts(args.verdicts, Format.of(vars(args))))
        print("\n".join(table.text() for table in link.tables(name, [result])), end="")
        if record:
            link.store(Path(args.run), name, result)
        return
    if args.sentences:
        job = stimuli.word_by_word if args.by is None else stimuli.in_context
    else:
        job = stimuli.minimal_pairs if args.pairs else stimuli.at_probes
    sys.stdout.writelines(tsv([row], guard=True) for row in job(meter, args))


def column_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def parse_flags(argv: Argv) -> argparse.Namespace:
    flags = Flags(__doc__)
    add = flags.add_argument
    add("--run", required=True, metavar="DIR_OR_HUB_NAME", help="a run of train_mlm.py, or a language model")
    job = flags.add_mutually_exclusive_group(required=True).add_argument
    job("--sentences", type=Path, metavar="FILE", help="one a line, or a table with a `sentence` column")
    job("--pairs", type=Path, metavar="FILE", help="a table with `sentence_good` and `sentence_bad`")
    job("--probes", type=Path, metavar="FILE", help="a table with `sentence` and `target` columns")
    job("--verdicts", type=Path, metavar="FILE", help="such as a parser run's predictions-gen.tsv")
    add("--by", type=column_list, metavar="COLUMNS", help="rows that agree in these are parts of one text ('': all)")
    add("--order", type=column_list, metavar="COLUMNS", help="with --by: sort a text's rows by these ('': do not)")
    add("--join", choices=JOINS, help="with --by: space all rows; or what a lone - is")
    add("--separate", action="store_true", help="each row is a text of its own, even if it looks like part of one")
    add("--words", choices=("punctuation", "spaces"), help="where words end; at spaces, a comma stays with its word")
    add("--correct-boundaries", action="store_true", help="count the probability that a word ends for that word")
    add("--window", type=number(int, 4), metavar="TOKENS", help="the most that the model sees (all its positions)")
    add("--unit", choices=("bits", "nats"), default="bits", help="(bits)")
    add("--as-written", action="store_true", help="leave the punctuation of probes alone")
    add("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    Format.add_flags(flags)
    args = flags.parse_args(argv)
    if not args.sentences:
        refuse(flags.given(argv), "--by --words --separate", "is for --sentences")
    if args.by is None:
        refuse(flags.given(argv), "--order --join", "needs --by")
    else:
        refuse(flags.given(argv), "--separate", "contradicts --by")
    if args.verdicts and (args.correct_boundaries or args.window or args.unit != "bits"):
        raise UserError("--verdicts has no use for --correct-boundaries, --window or --unit")
    return args
