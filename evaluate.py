"""Score a trained run, or anyone's file of predictions, and say why each miss is a miss. This gives Table 4.

    python evaluate.py --split gen                        the newest parser under runs/
    python evaluate.py --run DIR --split test --limit 300
    python evaluate.py --predictions FILE                 needs no model
    python evaluate.py --sentence "The cat on a mat slept."

A prediction is right if it is gold but for the order of its conjuncts and the names of its variables.
"""

import argparse
import json
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import data
from data import Conjunct, Row, is_variable, parse, squeeze
from nanocogs import published, results, runs
from nanocogs.cli import Argv, Flags, UserError, command, notice, number, printable, refuse_flags
from nanocogs.files import Format, Record
from nanocogs.results import Verdict
from nanocogs.tables import Table, mean_interval, percent, wilson


@command
def main(argv: Argv = None) -> None:
    args = parse_flags(argv)
    if args.predictions:
        from nanocogs.datasets import predictions

        verdicts, about = predictions.score(args)
        return show({"": summarize(verdicts, about, args)}, verdicts, args)
    from nanocogs import parsing  # only here, so that scoring a file of predictions needs no torch

    folders = runs.parsers_in(args.run)
    if args.sentence is not None and not args.run:
        folders = folders[-1:]
    if len(folders) > 1 and (args.verdicts or args.sentence == "-"):
        raise UserError(f"--verdicts and --sentence - are for one run: name one, as in --run {folders[-1]}")
    for folder in folders:
        run = runs.open_parser(folder, args.step)
        parser = parsing.open_parser(run, args.device, args.precision, command=True)
        if args.sentence is not None:
            parse_typed(parser, args)
            continue
        if not args.run:
            notice(f"scoring {folder}")

        # The gold rows. The metric follows from all of them, before any are left out.
        rows, about = gold_rows(run.record, args)
        about["metric"] = choose_metric(rows, args.metric)
        rows = select(rows, args)
        about |= results.check_overlap(run, rows, about, args.allow_overlap)
        if run.record["flags"]["nonce"]:
            from nanocogs.datasets import nonce

            rows = nonce.renamed(rows)
            about["gold"] += " with made-up words"

        # Decode: greedily, as the paper does; and on ReCOGS once more, by our rule against naming two things alike
        # (fresh_variables.py). network.Parser.write turns each batch into ids, calls model.generate, and gives text.
        by_rule = {}
        verdicts_by_rule = {}
        for decoding in parsing.decodings(run.record, args):
            outputs, how = parsing.decode_once(parser, [row.sentence for row in rows], decoding)
            verdicts = [
                judge(row, output.lf, about["metric"], args.ignore_case, output.hit_limit)
                for row, output in zip(rows, outputs, strict=True)
            ]
            verdicts, remarks = parser.review(verdicts, decoding)
            if args.number_ratio:
                remarks["used_number_ratio"] = parser.used_number_ratio(dataset_of(run.record, args))
            result = summarize(verdicts, about | how | remarks | results.describe_run(run), args)
            results.store(run, verdicts, result, args)
            by_rule[decoding.rule] = result | {"run": result["run"] | {"folder": str(folder)}}
            verdicts_by_rule[decoding.rule] = verdicts
        show(by_rule, next(iter(verdicts_by_rule.values())), args)


def dataset_of(record: Record, args: argparse.Namespace) -> data.Dataset:
    return (
        data.find(args.data, given=Format.of(vars(args)))
        if args.data
        else runs.dataset_of(record, Format.of(vars(args)))
    )


def gold_rows(record: Record, args: argparse.Namespace) -> tuple[list[Row], Record]:
    """The rows, and what the result says of them."""
    if args.gold:
        from nanocogs.datasets import pairs

        given = Format.of(vars(args))
        return pairs.read_rows(args.gold, given), pairs.describe_file(args.gold, given).record()
    dataset = dataset_of(record, args)
    split = args.split or ("test" if dataset.has("test") and not dataset.has("gen") else "gen")
    rows = dataset.rows(split)
    about = dataset.describe(split, trained_on=not args.data).record()
    if not args.data and about["checksum"] != record["data"]["checksums"].get(split):
        about["caveat"] += f" Its {split} file has changed since this run was trained."
    return rows, about


def select(rows: list[Row], args: argparse.Namespace) -> list[Row]:
    """Apply --category, --skip and --limit."""
    known = sorted({row.kind for row in rows})
    if unknown := [name for name in args.category or [] if name not in known]:
        raise UserError(f"no category {unknown[0]!r} here; there are {', '.join(known)}")
    skipped = set(map(id, data.sample(rows, args.skip or 0)))  # two rows may be equal
    kept = [row for row in rows if row.kind in (args.category or known) and id(row) not in skipped]
    if not kept:
        raise UserError(f"--skip {args.skip} leaves no rows")
    return data.sample(kept, args.limit)


def parse_typed(parser: Any, args: argparse.Namespace) -> None:
    """--sentence. From stdin, each line in gives one line out, even if it is empty or has no parse."""
    from nanocogs import parsing

    decoding = parsing.decodings(parser.record, args)[-1]  # of two, fresh variables
    failures = 0
    for line in sys.stdin if args.sentence == "-" else [args.sentence]:
        sentence = parser.typed(line.encode(errors="replace").decode().lstrip("\ufeff"))
        answer: Record = {"sentence": sentence, "lf": ""}
        try:
            if sentence or args.sentence != "-":
                answer["lf"] = parser.parse_one(sentence, decoding)
            if sentence and args.readings:
                answer["readings"] = parser.readings(sentence)
        except UserError as error:
            if args.sentence != "-":
                raise
            notice(str(error))
            failures += 1
        lines = [[f"{r['probability']:.4g}", r["bracketing"], r["lf"]] for r in answer.get("readings", [])]
        text = "\n".join("\t".join(map(printable, cells)) for cells in lines or [[answer["lf"]]])
        print(json.dumps(answer) if args.json else text, flush=True)
    if failures:
        raise UserError(f"{failures:,} of the lines got no output")


# ---------------------------------------------------------------- the scorer: semantic exact match

MAX_WORK = 300_000  # conjuncts that the search may look at. Only two huge or highly symmetric LFs need more
Colours = dict[str, int]  # by variable


def exact_match(gold: str, prediction: str, ignore_case: bool = False) -> bool:
    """Whether some one-to-one renaming of variables turns the prediction's bag of conjuncts into gold's."""
    if not parse(gold):  # a primitive, or other text, matches only itself
        return bool(gold.strip()) and string_match(gold, prediction, ignore_case)
    if ignore_case:
        return same_graph(parse(lower(gold)) or parse(gold), parse(lower(prediction)))
    return same_graph(parse(gold), parse(prediction))


def same_graph(a: Sequence[Conjunct], b: Sequence[Conjunct]) -> bool:
    """Trying every renaming would take ages, so this is colour refinement (Weisfeiler and Leman).

    Each round colours every variable by its surroundings, and tries the renaming that pairs those of one colour. If
    some stay alike, as two cats can, we guess one's partner and go on. A wrong guess is taken back.
    """
    if sorted(predicate for predicate, _ in a) != sorted(predicate for predicate, _ in b):
        return False
    to_try: list[tuple[Colours, Colours, tuple[str, str] | None]] = []  # the colours so far, and any guess
    to_try.append((dict.fromkeys(data.variables(a), 0), dict.fromkeys(data.variables(b), 0), None))
    for round_number in range(1, MAX_WORK // len(a) + 4):
        if not to_try:
            return False
        old_a, old_b, guess = to_try.pop()
        if guess:  # the two partners get a colour that no other variable has
            old_a = old_a | {guess[0]: round_number}
            old_b = old_b | {guess[1]: round_number}
        new_a = recolour(a, old_a)
        new_b = recolour(b, old_b)
        sizes = Counter(new_a.values())
        if sizes != Counter(new_b.values()):
            continue
        in_order_a = sorted(new_a, key=new_a.__getitem__)
        in_order_b = sorted(new_b, key=new_b.__getitem__)
        renaming = dict(zip(in_order_b, in_order_a, strict=True))
        renamed = [(predicate, tuple(renaming.get(y, y) for y in arguments)) for predicate, arguments in b]
        if Counter(renamed) == Counter(a):
            return True
        if len(sizes) > len(set(old_a.values())):  # the colours still tell more with each round
            to_try.append((new_a, new_b, None))
        elif alike := [x for x in new_a if sizes[new_a[x]] > 1]:
            chosen = min(alike, key=lambda x: sizes[new_a[x]])
            to_try += [(new_a, new_b, (chosen, y)) for y in new_b if new_b[y] == new_a[chosen]]
    raise UserError(f"two LFs of {len(a):,} conjuncts, with {a[0][0]!r}, are too symmetric to compare in good time")


def recolour(conjuncts: Sequence[Conjunct], colours: Colours) -> Colours:
    """Two variables keep one colour only if they stand in like places of like conjuncts."""
    seen = defaultdict(list)
    for predicate, arguments in conjuncts:
        coloured = predicate, *[colours.get(x, x) for x in arguments]
        for place, x in enumerate(arguments):
            seen[x].append(hash((place, coloured)))
    return {x: hash((colour, *sorted(seen[x]))) for x, colour in colours.items()}


def lower(lf: str) -> str:
    """In lower case, but for AND."""
    return re.sub(r"\)\s*and", ") AND", lf.lower())


_COGS_WORDS = re.compile(r"^\s*LAMBDA|\bx ?_ ?\d|\b(agent|theme|recipient|[cx]comp|nmod ?\. ?\w+) ?(=|\( ?\d)")
_INDENT = re.compile(r"\n([ \t]*)\S")
_TOKEN = re.compile(r"""(?s)(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s()\[\]{},;])+|\S""")


def string_match(gold: str, prediction: str, ignore_case: bool = False) -> bool:
    """The same text. White space is ignored beside a bracket, a comma or a semicolon, unless it is in quotes.

    In the LFs of COGS and its kin, it is also ignored beside any other punctuation mark or symbol.
    """
    is_lf = _COGS_WORDS.search(gold) and not re.search("['\"]", gold)
    if ignore_case:
        gold, prediction = gold.lower(), prediction.lower()
    if re.fullmatch(r"-?\d+(\.0)?", gold):  # pandas saves 3 as 3.0, in a column that has a blank
        return gold.removesuffix(".0") == prediction.strip().removesuffix(".0")
    if squeeze(gold) != squeeze(prediction):
        return False
    if re.search(r":[ \t]*\n[ \t]", gold) and _INDENT.findall(gold) != _INDENT.findall(prediction):  # as in Python
        return False
    if is_lf:
        spaced = {ord(c): f" {c} " for c in set(gold) if unicodedata.category(c)[0] in "PS"}  # Punctuation, Symbol
        return gold.translate(spaced).split() == prediction.translate(spaced).split()
    return _TOKEN.findall(gold) == _TOKEN.findall(prediction)


def choose_metric(rows: Sequence[Row], asked: str) -> str:
    """`auto` is semantic where gold's numbers are variables, and else string."""
    if asked in ("semantic", "string"):
        return asked
    share = data.share_of_lfs(rows)
    if asked == "f1" and share < 0.5:
        raise UserError("--metric f1 needs logical forms with variables, and gold has other outputs")
    if asked == "auto" and 0.5 <= share < 0.9:
        raise UserError(
            f"numbers link conjuncts in only {share:.0%} of gold's rows: choose --metric semantic or string"
        )
    if asked == "f1":
        return asked
    return "semantic" if share >= 0.9 else "string"


def judge(row: Row, prediction: str, metric: str, ignore_case: bool = False, hit_limit: bool = False) -> Verdict:
    """One row's credit, and the cause if it is a miss. `hit_limit` says that decoding stopped at its length limit."""
    if (string_match if metric == "string" else exact_match)(row.lf, prediction, ignore_case):
        return Verdict(row, prediction, 1.0, "")
    cause = "cut off"
    if not hit_limit:
        cause = why(row.lf, prediction, as_string=metric == "string") or "spacing"
    if row.kind != row.category:  # it is marked as ambiguous
        from nanocogs.datasets import attachment

        if attachment.taken(row, prediction, ignore_case) and cause != "names or order":
            cause = "other valid reading" if metric == "string" else ""
    if cause and metric == "f1":
        from nanocogs.logical_form import conjunct_f1

        return Verdict(row, prediction, conjunct_f1(row.lf, prediction, ignore_case), cause)
    return Verdict(row, prediction, float(not cause), cause)


# ---------------------------------------------------------------- why a miss is a miss

_SPECIAL_TOKEN = re.compile(r"</?s>|<pad>|<\|\w+\|>|\[(?:PAD|CLS|SEP|BOS|EOS)\]|<[bes]os>")
_START_OF_AN_LF = re.compile(rf"(?:{data.CONJUNCT}(?:;|AND))*(?:{data.CONJUNCT}AN?|\*?[^(),;*]*(?:\([^();]*)?)")


def why(gold: str, prediction: str, as_string: bool = False) -> str | None:
    """The main cause of a miss, or None for a match. Of several faults, the one that is tested first is named."""
    has_variables = data.has_lfs([Row("", gold, "")])
    matches = string_match if as_string and not has_variables else exact_match
    if matches(gold, prediction):
        return "names or order" if as_string and squeeze(gold) != squeeze(prediction) else None
    if squeeze(gold) == squeeze(prediction):
        return "spacing"
    if matches(gold, prediction, ignore_case=True):
        return "letter case"
    if _SPECIAL_TOKEN.search(prediction) and not _SPECIAL_TOKEN.search(gold):
        return "special tokens"
    if gold.lstrip().startswith("LAMBDA"):
        return "wrong word" if data.well_formed(prediction) else "ill-formed"
    expected, found = parse(lower(gold)), parse(lower(prediction))
    if not expected or matches is string_match or (len(expected) == 1 and not has_variables):
        from nanocogs.logical_form import why_not_the_string

        return why_not_the_string(gold, prediction)
    if re.search(r"\(\s*[\w. ]+=", prediction):
        return "variable-free"
    if not parse(prediction):
        begun = (
            "(" in prediction and not data.is_primitive(prediction) and _START_OF_AN_LF.fullmatch(squeeze(prediction))
        )
        return "cut off" if begun else "ill-formed"
    if is_cogs_style(expected) != is_cogs_style(found):
        return "other format"

    a, b = graph(expected), graph(found)
    if a.edges and not b.edges and len(found) < len(expected):  # it stops among the nouns
        return "cut off"
    if b.shared_variables() > a.shared_variables():
        return "shared variable"
    if len(found) != len(expected):
        return "missing conjunct" if len(found) < len(expected) else "extra conjunct"
    if Counter(lemma.lstrip("*") for lemma, _ in a.nodes) != Counter(lemma.lstrip("*") for lemma, _ in b.nodes):
        return "wrong word"
    if same_graph(a.conjuncts(), b.conjuncts()):
        return "wrong word"  # a noun, where COGS repeats it before `nmod`
    if same_graph(a.conjuncts(stars=False), b.conjuncts(stars=False)):
        return "definiteness"
    if same_graph(a.conjuncts(stars=False, roles=False), b.conjuncts(stars=False, roles=False)):
        return "wrong role"
    return "wrong attachment"


class Graph(NamedTuple):
    """What an LF says, whether in COGS's style, `eat . agent ( x _ 1 , Emma )`, or in ReCOGS's."""

    nodes: list[tuple[str, str]]  # (lemma with any star, variable or constant)
    edges: list[tuple[str, str, str]]  # (role, from, to)

    def shared_variables(self) -> int:
        return len(set(self.nodes)) - len({variable for _, variable in self.nodes})

    def conjuncts(self, stars: bool = True, roles: bool = True) -> list[Conjunct]:
        nodes: list[Conjunct] = [(lemma if stars else lemma.lstrip("*"), (x,)) for lemma, x in self.nodes]
        return nodes + [(role if roles else "", (x, y)) for role, x, y in self.edges]


def graph(conjuncts: Sequence[Conjunct], prefixed: bool = True) -> Graph:
    """`prefixed` says whether an edge's predicate may begin with a lemma, as `eat . agent` does."""
    nodes = []
    edges = []
    implied = []  # COGS's verbs and names have no conjunct of their own
    for predicate, arguments in conjuncts:
        if len(arguments) == 1:
            nodes.append((predicate, arguments[0]))
            continue
        role = predicate
        if prefixed and begins_with_lemma(predicate):
            lemma, role = predicate.split(".", 1)
            if role.split(".")[0] != "nmod":
                implied.append((lemma, arguments[0]))
        edges.append((role, arguments[0], ",".join(arguments[1:])))
        implied += [(name, name) for name in arguments if not is_variable(name)]
    return Graph(nodes + list(dict.fromkeys(implied)), edges)


def begins_with_lemma(predicate: str) -> bool:
    return "." in predicate and not predicate.startswith("nmod.")


def is_cogs_style(conjuncts: Sequence[Conjunct]) -> bool:
    return any(arguments[0].startswith("x_") or begins_with_lemma(predicate) for predicate, arguments in conjuncts)


# ---------------------------------------------------------------- Table 4


def tally(verdicts: Sequence[Verdict], metric: str) -> Record:
    """`correct` counts full credit; `percent` and its 95% interval are of the metric."""
    correct = sum(not verdict.cause for verdict in verdicts)
    mean, half = mean_interval([verdict.credit for verdict in verdicts])
    low, high = (max(0, mean - half), min(1, mean + half)) if metric == "f1" else wilson(correct, len(verdicts))
    percents = {name: round(100 * value, 3) for name, value in (("percent", mean), ("low", low), ("high", high))}
    percents["percent"] = min(percents["percent"], 100.0 if mean == 1 else 99.999)  # a miss never rounds away
    causes = Counter(verdict.cause for verdict in verdicts if verdict.cause)
    return {"correct": correct, "total": len(verdicts), **percents, "causes": dict(causes.most_common())}


def summarize(verdicts: Sequence[Verdict], about: Record, args: argparse.Namespace) -> Record:
    """A result: the tally of all rows, of each category and of each depth of recursion, and what was scored."""
    metric = about["metric"]
    categories = defaultdict(list)
    depths: Record = {"cp": defaultdict(list), "pp": defaultdict(list), "rc": defaultdict(list)}
    for verdict in verdicts:
        categories[verdict.row.kind].append(verdict)
        for structure, depth in results.depths(verdict.row.lf).items():
            depths[structure][depth].append(verdict)
    structural = [name for name in published.STRUCTURAL if name in categories]
    others = sorted(categories.keys() - set(structural))

    result = {"metric": metric, "overall": tally(verdicts, metric)}
    for kind, names in ("structural", structural), ("lexical", filter(results.is_lexical, others)):
        if pooled := [verdict for name in names for verdict in categories[name]]:
            result[kind] = tally(pooled, metric)
    result["categories"] = {name: tally(categories[name], metric) for name in structural + others}
    result["depths"] = {name: {str(d): tally(by[d], metric) for d in sorted(by)} for name, by in depths.items()}
    if metric == "semantic" and any(is_cogs_style(parse(verdict.row.lf)) for verdict in verdicts[:20]):
        result["string_match"] = sum(string_match(v.row.lf, v.prediction, args.ignore_case) for v in verdicts)
    result |= {name: getattr(args, name) for name in ("ignore_case", "limit", "skip", "category")}
    return about | result | results.details(verdicts, about, args)


def table_4(by_rule: dict[str, Record]) -> Table:
    """A row for each category, and three columns for each way of decoding. Beside one, published figures fit too."""
    first = next(iter(by_rule.values()))
    header = ["category"]
    rows = {name: [name] for name in results.groups(first)}
    for rule, result in by_rule.items():
        header += [results.RULES[rule] if len(by_rule) > 1 else "correct", "%", "95% interval"]
        for name, group in results.groups(result).items():
            interval = f"{percent(group['low'])} - {percent(group['high'])}"
            rows[name] += [f"{group['correct']}/{group['total']}", percent(group["percent"]), interval]
    notes = results.notes(by_rule)
    theirs = results.published_beside(first)
    if theirs and len(by_rule) == 1:
        header += theirs.systems
        notes.append(f"Published figures are from {theirs.source}.")
        for name, figures in theirs.percent.items():
            rows[name] += map(str, figures)
    return Table(results.title(by_rule), header, list(rows.values()), " ".join(notes))


def beside_published(by_rule: dict[str, Record], theirs: published.Published) -> Table:
    """Only the rows that were published, with our per cent for each way of decoding."""
    header = ["", *[results.RULES[rule] for rule in by_rule], *theirs.systems]
    rows = []
    for name, figures in theirs.percent.items():
        ours = [percent(results.groups(result)[name]["percent"]) for result in by_rule.values()]
        rows.append([name.replace("_", " "), *ours, *map(str, figures)])
    return Table(f"Per cent right, beside {theirs.source}", header, rows)


def show(by_rule: dict[str, Record], verdicts: list[Verdict], args: argparse.Namespace) -> None:
    """`verdicts` are of the first rule, and so is --json, which holds any second under `fresh_variables`."""
    if args.verdicts:
        results.write_verdicts(args.verdicts, verdicts)
    first, *rest = by_rule.values()
    if args.json:
        results.say(json.dumps(first | ({"fresh_variables": rest[0]} if rest else {})))
        return
    parts = [table_4(by_rule).text(), *results.explanations(by_rule)]
    theirs = results.published_beside(first)
    if theirs and rest:
        parts.append(beside_published(by_rule, theirs).text())
    results.say("\n".join(parts).rstrip())


def parse_flags(argv: Argv) -> argparse.Namespace:
    flags = Flags(__doc__)
    count = number(int, 1)
    add = flags.add_mutually_exclusive_group().add_argument
    add("--run", type=Path, metavar="DIR", help="a run folder, or the parent of --seeds (the newest, with its seeds)")
    add("--predictions", type=Path, metavar="FILE", help="a file of outputs, in place of a run")
    add = flags.add_mutually_exclusive_group().add_argument
    add("--split", choices=("dev", "test", "gen"), help="the rows to score (gen, or test if there is no gen)")
    add("--gold", type=Path, metavar="FILE", help="sentence, LF and category, in place of a split")
    add("--sentence", metavar="TEXT", help="print this text's LF, on ReCOGS by fresh variables; - reads stdin's lines")
    add = flags.add_argument
    add("--data", metavar="NAME_OR_DIR", help="the data set (the run's own; for --predictions, recogs_v1)")
    add("--category", action="append", metavar="NAME", help="score only this category; may be repeated")
    add("--limit", type=count, metavar="N", help="score a fixed sample of N rows of each category")
    add("--skip", type=count, metavar="N", help="leave out the rows that --limit N takes")
    add("--metric", choices=("auto", *results.METRICS), default="auto", help="auto is semantic for LFs, else string")
    add("--ignore-case", action="store_true", help="let letter case not count")
    add("--allow-overlap", action="store_true", help="score rows that the run was trained on")
    add("--errors", type=number(int, 0), default=0, metavar="N", help="show N misses, with variables aligned")
    add("--verdicts", type=Path, metavar="FILE", help="write each row's verdict here (a run's also go in its folder)")
    add("--json", action="store_true", help="print only a line of JSON, for each run")
    add("--missing", choices=("wrong", "skip"), help="for --predictions: what to do with gold rows that it lacks")
    add("--extract", action="store_true", help="for --predictions: take the answer out of each chat reply")

    decoding = flags.add_argument_group("decoding (by default greedy, and on ReCOGS also with fresh variables)")
    add = decoding.add_mutually_exclusive_group().add_argument
    add("--greedy", action="store_true", help="only the paper's rule: the likeliest token")
    add("--fresh-variables", action="store_true", help="only ours: all unused numbers compete as one choice")
    add("--no-shared-piece", action="store_true", help="its control: greedy, but no number that shares its first token")
    add("--sample", action="store_true", help="draw each token")
    add("--beams", type=number(int, 1, 100), metavar="N", help="beam search, as num_beams in transformers")
    add = decoding.add_argument
    add("--top-p", type=number(float, 1e-6, 1), help="with --sample: among the likeliest tokens that hold P (1)")
    add("--seed", type=number(int, 0), help="with --sample: the seed of its draws (0)")
    add("--max-length", type=number(int, 1, 20_000), help="tokens to write (from the input's length, and training's)")
    add("--unconstrained", action="store_true", help="for frames: take the model's first choice everywhere")
    add("--readings", action="store_true", help="with --sentence and a grammar: every reading, and its probability")
    add("--number-ratio", action="store_true", help="also measure on dev how likely a number is to be used again")
    add("--step", type=count, metavar="N", help="use the weights that --snapshots kept at this step")
    add("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    add("--precision", choices=("auto", "fp32", "bf16"), default="auto", help="auto is the run's own, if it can be had")
    Format.add_flags(flags)
    args = flags.parse_args(argv)

    if args.predictions:
        rules = "--greedy --fresh-variables --no-shared-piece --sample --beams --unconstrained --max-length"
        refuse_flags(args, f"--sentence --step --number-ratio {rules}", "needs a run, not --predictions")
    else:
        refuse_flags(args, "--extract --missing", "needs --predictions")
    if args.sentence is None:
        refuse_flags(args, "--readings", "needs --sentence")
    else:
        refuse_flags(args, "--category --limit --skip --verdicts --number-ratio", "is for scoring, not for --sentence")
    if not args.sample:
        refuse_flags(args, "--top-p --seed", "needs --sample")
    if args.verdicts:
        results.refuse_to_replace(args.verdicts)
    return args


if __name__ == "__main__":
    main()
