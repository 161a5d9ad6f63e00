"""Write test sentences that are made of a data set's training words, but are none of its training sentences.

    python -m nanocogs probes --out probes.tsv              the masked sentences of Experiment 1, for `surprisal`
    python -m nanocogs probes --challenge --out hard.tsv    longer and otherwise combined than gen, for evaluate.py

See docs/data.md.
"""

import random
from collections.abc import Callable
from pathlib import Path

import data
from data import Row
from nanocogs import probes
from nanocogs.cli import Argv, Flags, UserError, command, counted, notice, number
from nanocogs.datasets.builtin import subject_role
from nanocogs.files import Format, is_stream, tsv, write_text
from nanocogs.probes import PER_CELL, Probe
from nanocogs.sentences import CLAUSES, ROLES, SIMPLE, Lexicon, Sentence


def challenge(lexicon: Lexicon, train: list[Row], seed: int = 0, per_cell: int = PER_CELL) -> list[Row]:
    rng = random.Random(seed)
    taken = {data.sentence_key(row.sentence) for row in train}
    kinds = [kind for kind in SIMPLE if lexicon.verbs[kind]]
    shapes: dict[str, Callable[[str], tuple[int, dict[str, int]]]] = {  # kind of clause -> CP depth, PP depth by role
        "cp_13_to_24": lambda _: (rng.randint(13, 24), {}),
        "pp_13_to_24": lambda _: (0, {"theme": rng.randint(13, 24)}),
        "deep_subject_pp": lambda kind: (0, {subject_role(kind): rng.randint(3, 12)}),
        "subject_pp_in_deep_cp": lambda kind: (rng.randint(3, 8), {subject_role(kind): rng.randint(1, 2)}),
        "deep_pp_in_deep_cp": lambda _: (rng.randint(3, 8), {"theme": rng.randint(3, 8)}),
        "recipient_pp": lambda _: (0, {"recipient": rng.randint(1, 3)}),
        "pp_on_every_noun": lambda _: (0, {role: rng.randint(1, 3) for role in ROLES}),
    }
    rows = []
    for category, shape in shapes.items():
        made: list[Row] = []
        for _ in range(100 * per_cell):
            kind = rng.choice(kinds)
            sentence = Sentence(lexicon, rng)
            cps, pps = shape(kind)
            sentence.clause(["clausal"] * cps + [kind], pps)
            fits = not pps or any(role in CLAUSES[kind] for role in pps)
            if fits and (key := data.sentence_key(sentence.text())) not in taken:
                taken.add(key)
                made.append(Row(sentence.text(), sentence.lf(), category))
            if len(made) == per_cell:
                break
        rows += made
    return rows


@command
def main(argv: Argv = None) -> None:
    flags = Flags(__doc__)
    add = flags.add_mutually_exclusive_group().add_argument
    add("--challenge", action="store_true", help="write sentences with ReCOGS LFs, not masked ones")
    add("--controls", action="store_true", help="write the probes that control for animacy and length")
    add = flags.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="a new TSV file")
    add("--data", metavar="NAME_OR_DIR", help="whose training words to use (cogs)")
    add("--seed", type=int, default=0, help="for the choice of words (0)")
    add("--per-cell", type=number(int, 1), default=PER_CELL, help=f"sentences of each kind ({PER_CELL})")
    Format.add_flags(flags)
    args = flags.parse_args(argv)
    if args.out.exists() and not is_stream(args.out):
        raise UserError(f"{args.out} exists: choose another --out")

    train = data.find(args.data, "cogs", Format.of(flags.given(argv))).rows("train")
    settings = probes.lexicon_of(train), train, args.seed, args.per_cell
    rows: list[Row] | list[Probe]
    if args.challenge:
        rows = challenge(*settings)
    elif args.controls:
        rows = probes.family("controls", *settings)
    else:
        others = [probe for name in probes.FAMILIES if name != "controls" for probe in probes.family(name, *settings)]
        rows = probes.generate(*settings) + others
    write_text(args.out, tsv([Row._fields if args.challenge else Probe._fields, *rows]))
    notice(f"wrote {counted(len(rows), 'sentence')} to {args.out}")
