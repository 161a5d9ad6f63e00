"""Surprisal under a run of train_mlm.py, or under a language model from the hub or a folder. See docs/stimuli.md.

python -m nanocogs surprisal --run distilbert/distilgpt2 --sentences FILE     a row for each word
python -m nanocogs surprisal --run DIR --sentences FILE --by item             a word or region a row, scored in context
python -m nanocogs surprisal --run DIR --pairs FILE      `sentence_good` against `sentence_bad`, as in BLiMP
python -m nanocogs surprisal --run DIR --probes FILE     of each row's `target`, in or after its `sentence`
python -m nanocogs surprisal --run DIR --verdicts FILE   set it against a parser's correctness, from evaluate.py
"""

import sys
from dataclasses import replace
from pathlib import Path

from nanocogs import devices, runs
from nanocogs.cli import Argv, Flags, command, number, pick, refuse
from nanocogs.datasets.joining import read_verdicts
from nanocogs.files import Format, tsv
from nanocogs.surprisal import link, stimuli
from nanocogs.surprisal.models import open_model
from nanocogs.surprisal.stimuli import Options
from nanocogs.surprisal.text import JOINS


@command
def main(argv: Argv = None) -> None:
    options = parse_flags(argv)
    meter = open_model(options.run, devices.start(options.device), options.window, options.correct_boundaries)
    record = runs.read(Path(options.run)) if Path(options.run, "run.json").exists() else {}
    options = replace(options, vocabulary=record.get("vocabulary"))
    if options.job == "verdicts":
        name = f"{options.path.resolve().parent.name}-{options.path.stem.removeprefix('predictions-')}"
        result = link.measure(meter, read_verdicts(options.path, options.format))
        print("\n".join(table.text() for table in link.tables(name, [result])), end="")
        if record:
            link.store(Path(options.run), name, result)
        return
    if options.job == "sentences":
        job = stimuli.word_by_word if options.by is None else stimuli.in_context
    else:
        job = stimuli.minimal_pairs if options.job == "pairs" else stimuli.at_probes
    sys.stdout.writelines(tsv([row], guard=True) for row in job(meter, options))


def column_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def parse_flags(argv: Argv) -> Options:
    flags = Flags(__doc__)
    add = flags.add_argument
    add("--run", required=True, metavar="DIR_OR_HUB_NAME", help="a run of train_mlm.py, or a language model")
    job = flags.add_mutually_exclusive_group(required=True).add_argument
    job("--sentences", type=Path, metavar="FILE", help="one a line, or a table with a `sentence` column")
    job("--pairs", type=Path, metavar="FILE", help="a table with `sentence_good` and `sentence_bad`")
    job("--probes", type=Path, metavar="FILE", help="a table with `sentence` and `target` columns")
    job("--verdicts", type=Path, metavar="FILE", help="such as a parser run's predictions-gen.tsv")
    add("--by", type=column_list, metavar="COLUMNS", help="rows that agree in these are one text or pair ('': all)")
    add("--order", type=column_list, metavar="COLUMNS", help="with --by: sort a text's rows by these ('': do not)")
    add("--join", choices=JOINS, help="with --by: space all rows; or what a lone - is")
    add("--good", metavar="COLUMN=VALUE", help="for --pairs with a sentence a row: what marks the good ones")
    add("--target-at", choices=("first", "last", "after"), help="for --probes: which copy in the sentence, or after it")
    add("--separate", action="store_true", help="each row is a text of its own, even if it looks like part of one")
    add("--words", choices=("punctuation", "spaces"), help="where words end; at spaces, a comma stays with its word")
    add("--correct-boundaries", action="store_true", help="count the probability that a word ends for that word")
    add("--window", type=number(int, 4), metavar="TOKENS", help="the most that the model sees (all its positions)")
    add("--unit", choices=("bits", "nats"), default="bits", help="(bits)")
    add("--as-written", action="store_true", help="score the stars of *word*, and leave probes' punctuation alone")
    add("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    Format.add_flags(flags)
    given = flags.given(argv)
    (name,) = given.keys() & {"sentences", "pairs", "probes", "verdicts"}
    if name != "sentences":
        refuse(given, "--words --separate --order --join", "is for --sentences")
    if name != "pairs":
        refuse(given, "--good", "is for --pairs")
    if name != "probes":
        refuse(given, "--target-at", "is for --probes")
    if name in ("probes", "verdicts"):
        refuse(given, "--by", "is for --sentences or --pairs")
    if name == "verdicts":
        refuse(given, "--correct-boundaries --window --unit", "is of no use to --verdicts")
    if "by" in given:
        refuse(given, "--separate", "contradicts --by")
    else:
        refuse(given, "--order --join", "needs --by")
    return pick(Options, given, job=name, path=given[name], format=Format.of(given))
