"""Make a share of the training LFs wrong in each of several ways, and score the grammar that is induced from them.

python tests/wrong_rows.py --split gen --limit 100      the table of docs/grammar.md
"""

import argparse
import random
import sys
from contextlib import suppress
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import data  # noqa: E402
from data import is_variable, parse  # noqa: E402
from evaluate import exact_match  # noqa: E402
from nanocogs.grammar import chart, induction, rules  # noqa: E402
from nanocogs.logical_form import distinct, spell  # noqa: E402

KINDS = "swapped missing extra noun predicate index row definite".split()


def attempt(row, kind, rows, rng):
    """An LF with one fault of this kind. If the row has no room for one, it may be the row's own."""
    other = rng.choice(rows).lf
    conjuncts, others = list(parse(row.lf) or []), parse(other)
    if kind == "row" or not conjuncts or not others:
        return other if kind == "row" else row.lf
    i, j = rng.randrange(len(conjuncts)), rng.randrange(len(conjuncts))
    (p, xs), (q, ys) = conjuncts[i], conjuncts[j]
    foreign, zs = rng.choice(others)
    variables = [x for _, arguments in conjuncts for x in arguments if is_variable(x)]
    if kind == "swapped" and len(xs) == len(ys) == 2 and xs[0] == ys[0]:
        conjuncts[i], conjuncts[j] = (q, xs), (p, ys)
    elif kind == "missing" and len(conjuncts) > 1:
        del conjuncts[i]
    elif kind == "extra":
        conjuncts.append((foreign, tuple(rng.choice([z, rng.choice(variables)]) for z in zs)))
    elif kind == "noun" and len(xs) == len(zs) == 1:
        conjuncts[i] = "*" * p.startswith("*") + foreign.lstrip("*"), xs
    elif kind == "noun" and not is_variable(xs[-1]) and not is_variable(zs[-1]):
        conjuncts[i] = p, (xs[0], zs[-1])
    elif kind == "predicate" and len(xs) == len(zs) == 2:
        conjuncts[i] = foreign, xs
    elif kind == "index":
        k = rng.randrange(len(xs))
        index = variables[0].rstrip("0123456789") + str(rng.randrange(len(row.sentence.split())))
        conjuncts[i] = p, (*xs[:k], rng.choice([index, rng.choice(variables)]), *xs[k + 1 :])
    elif kind == "definite" and len(xs) == 1:
        conjuncts[i] = p[1:] if p.startswith("*") else f"*{p}", xs
    return " AND ".join(map(spell, conjuncts))


def spoilt(row, kind, rows, rng):
    """The row with a wrong LF, or None if it has no room for this kind of fault."""
    for _ in range(50):
        lf = attempt(row, kind, rows, rng)
        if not exact_match(row.lf, lf):
            return row._replace(lf=lf)
    return None


def spoil(rows, kind, share, rng):
    """The rows, and the set of those that are now wrong."""
    wrong = {}
    for row in rng.sample(rows, len(rows)):
        if len(wrong) < share * len(rows) and (new := spoilt(row, kind, rows, rng)):
            wrong[row] = new
    return [wrong.get(row, row) for row in rows], set(wrong.values())


def percent_right(grammar, rows):
    parser, right = chart.Chart(grammar), 0
    for row in rows:
        with suppress(chart.NoParse):
            _, tree = next(chart.readings(parser.parse(data.words(row.sentence))))
            right += exact_match(row.lf, rules.logical_form(grammar, tree))
    return 100 * right / len(rows)


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--data", default="cogs")
    flags.add_argument("--split", default="dev")
    flags.add_argument("--limit", type=int, default=1000)
    flags.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    flags.add_argument("--shares", nargs="+", type=float, default=[0.01, 0.05])
    flags.add_argument("--seed", type=int, default=0)
    args = flags.parse_args()
    dataset = data.find(args.data, args.data)
    train, gold = distinct(dataset.rows("train")), data.sample(dataset.rows(args.split), args.limit)
    for kind, share in product(args.kinds, args.shares):
        rows, wrong = spoil(train, kind, share, random.Random(f"{args.seed} {kind} {share}"))
        grammar, no_rule, outvoted = induction.learn(rows)
        reported = {*no_rule, *outvoted}
        print(f"{kind:10}{share:4.0%}: {percent_right(grammar, gold):6.2f}% right;", end=" ")
        print(f"reported {len(reported & wrong)} of {len(wrong)} wrong rows, and {len(reported - wrong)} sound ones")
