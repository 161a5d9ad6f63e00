"""Score a trained run, or anyone's file of predictions, and say why each miss is a miss. This gives Table 4.

    python evaluate.py --split gen                        the newest parser under runs/
    python evaluate.py --run DIR --split test --limit 300
    python evaluate.py --predictions FILE                 needs no model
    python evaluate.py --sentence "The cat on a mat slept."

A prediction is right if it is gold but for the order of its conjuncts and the names of its variables.

The paper decodes greedily, and on ReCOGS a model then often gives two things one number: `cat ( 0 ) ; bed ( 0 )`. For
a new thing it spreads its probability over 60 numbers, and a used one can come out on top. So we decode once more, with
"fresh variables": if the unused numbers together are likelier than any used one, the likeliest of them is written.

`plugins` leads to our additions. Unless a flag or the run asks for one, each of its calls leaves the paper's way alone.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import data
from data import EOS, Codec, Conjunct, Row, is_variable, parse, squeeze
from nanocogs import fresh_variables, identity, parsing, plugins, results, runs, stored
from nanocogs.cli import Argv, Flags, UserError, command, number, pick, refuse, say, short_name
from nanocogs.files import Format
from nanocogs.gold import first_look, gold_for
from nanocogs.network import Network
from nanocogs.parsing import AnyParser, Output
from nanocogs.scores import METRICS, RULES, Gold, Score, Tally, Verdict, by_category, by_depth, by_pool, oddities
from nanocogs.settings import PRECISIONS, Decoding, Metric, Options, Selection
from nanocogs.strings import string_match, why_not_the_string
from nanocogs.tables import Table, mean_interval, percent, wilson


@command
def main(argv: Argv = None) -> None:
    options = parse_flags(argv)
    if options.predictions:  # someone else's outputs. They too go through `judge` and `summarize`
        return show([plugins.score_file(options)], options)

    for folder in parsing.folders(options):  # one run, or one for each seed
        parser = load(folder, options)
        if options.sentence is not None:
            parsing.parse_typed(parser, options)
            continue

        gold = gold_for(parser.run, options)  # the rows, and the metric
        if sample := first_look(gold, parser.is_slow and not options.json):  # of a job that takes long
            say(table_4(list(decode_and_score(parser, sample, options))).text())
        scores = []
        for score in decode_and_score(parser, gold, options):
            scores.append(plugins.with_extras(score, options, parser))
            stored.store(scores[-1], parser.run, options)
        show(scores, options)  # Table 4


def decode_and_score(parser: AnyParser, gold: Gold, options: Options) -> Iterator[Score]:
    for decoding in parser.decodings(options.decoding):  # greedy, as in the paper; on ReCOGS also fresh variables
        # This calls Parser.write, batch by batch. It reuses outputs only if these weights and this code wrote them.
        decoded = stored.decode_once(parser, gold.sentences, decoding)
        verdicts = []
        for row, output in zip(gold.rows, decoded.outputs, strict=True):
            verdict = judge(row, output.lf, gold.metric, output.hit_limit)
            verdicts.append(parser.with_cause(verdict))  # a miss stays a miss, but the parser may know better why
        yield parser.with_origin(summarize(gold, verdicts), decoded)  # its run, weights and decoding


# ---------------------------------------------------------------- from a sentence to an LF
# Whatever needs torch is imported where it is used, so that a file of predictions is scored without it.


@parsing.steady  # begins again if training replaces the files meanwhile
def load(folder: Path, options: Options, tune_process: bool = True) -> AnyParser:
    """A run's model and its tokenizer. `tune_process` changes the memory allocator, which a library must not do."""
    run = runs.open_parser(folder, options.step)
    if run.settings.arch == "grammar":  # the one parser that is no network
        return plugins.grammar(run)
    import t5_load
    from nanocogs import devices, fast

    device = devices.start(options.device) if tune_process else devices.choose(options.device)
    precision = devices.choose_precision(device, options.precision, preferred=run.facts.precision)
    architecture = plugins.architecture(run.settings)  # the paper's loads by t5_load.load_t5
    model = fast.accelerate(architecture.load(str(folder), run.weights)).to(device)
    codec = Codec(t5_load.load_tokenizer(str(folder)), run.notation.inputs)
    parser = plugins.parser(run.settings, default=Parser)(run, model, codec, plugins.target(run), precision)
    fast.round_matrices(model, precision)
    return parser


class Parser(Network):
    """A model that writes its outputs token by token. It is given sentences, and never gold."""

    def write(self, sentences: Sequence[str], decoding: Decoding) -> list[Output]:
        from model import generate, greedy

        sources = [self.codec.source(sentence) for sentence in sentences]
        max_lengths = [self.max_length(source, decoding) for source in sources]
        model = plugins.narrowed(self.model.eval(), self.run.facts.vocabulary, sources)  # only after --trim-vocab
        if decoding.rule == "greedy":
            written = generate(model, sources, max_lengths, greedy)
        elif decoding.rule == "sample":
            written = generate(model, sources, max_lengths, plugins.sampler(sentences, decoding))
        elif decoding.rule == "beams":
            written = plugins.beam_search(model, sources, max_lengths, decoding.beams)
        else:  # greedy, except where a variable's number is written. "unshared" is the control for "fresh"
            rule = fresh_variables.rule(self.numbers, greedy, pool=decoding.rule == "fresh")
            written = generate(model, sources, max_lengths, rule)
        return [self.output(tokens) for tokens in written]

    def output(self, tokens: list[int]) -> Output:
        has_ended = tokens[-1] == EOS
        text = self.codec.text(tokens[:-1] if has_ended else tokens)
        return Output(self.target.decode(text), hit_limit=not has_ended)  # the paper's target is the LF as it stands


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
    The rest of the file can be read without the details.
    """
    if sorted(predicate for predicate, _ in a) != sorted(predicate for predicate, _ in b):
        return False
    to_try: list[tuple[Colours, Colours, tuple[str, str] | None]] = []  # the colours so far, and any guess
    to_try.append((dict.fromkeys(data.variables(a), 0), dict.fromkeys(data.variables(b), 0), None))
    for round_number in range(1, MAX_WORK // len(a) + 4):  # even a huge LF gets three rounds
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


def judge(row: Row, prediction: str, metric: Metric, hit_limit: bool = False) -> Verdict:
    """One row's credit, and the cause if it is a miss. `hit_limit` says that decoding stopped at its length limit."""
    as_string = metric.name == "string"
    matches = string_match if as_string else exact_match
    tidy = squeeze if metric.ignore_spaces else str
    if matches(tidy(row.lf), tidy(prediction), metric.ignore_case):
        return Verdict(row, prediction, 1.0, "")
    cause = "cut off" if hit_limit else why(row.lf, prediction, as_string)
    cause = cause or "spacing"  # they match as LFs, and only string match tells them apart
    return plugins.reconsider(Verdict(row, prediction, 0.0, cause), metric)


# ---------------------------------------------------------------- why a miss is a miss

_SPECIAL_TOKEN = re.compile(r"</?s>|<pad>|<\|\w+\|>|\[(?:PAD|CLS|SEP|BOS|EOS)\]|<[bes]os>")
_START_OF_AN_LF = re.compile(rf"(?:{data.CONJUNCT}(?:;|AND))*(?:{data.CONJUNCT}AN?|\*?[^(),;*]*(?:\([^();]*)?)")


def why(gold: str, prediction: str, as_string: bool = False) -> str | None:
    """The main cause of a miss, or None for a match. Of several faults, the one that is tested first is named."""
    has_variables = data.has_lfs([Row("", gold, "")])  # or else gold is other text, such as SQL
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
        return why_not_the_string(gold, prediction)
    if re.search(r"\(\s*[\w. ]+=", prediction):
        return "variable-free"  # as in: sleep ( agent = cat )
    if not parse(prediction):
        has_begun = "(" in prediction and not data.is_primitive(prediction)
        return "cut off" if has_begun and _START_OF_AN_LF.fullmatch(squeeze(prediction)) else "ill-formed"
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


def tally(verdicts: Sequence[Verdict], metric: Metric) -> Tally:
    correct = sum(not verdict.cause for verdict in verdicts)
    mean, half = mean_interval([verdict.credit for verdict in verdicts])
    low, high = wilson(correct, len(verdicts))
    if metric.name == "f1":
        low, high = max(0, mean - half), min(1, mean + half)
    share = mean if mean == 1 else min(mean, 0.99999)  # a miss never rounds away
    causes = Counter(verdict.cause for verdict in verdicts if verdict.cause)
    share, low, high = (round(100 * value, 3) for value in (share, low, high))
    return Tally(correct, len(verdicts), share, low, high, dict(causes.most_common()))


def summarize(gold: Gold, verdicts: Sequence[Verdict]) -> Score:
    """The tally of all rows, of each category, of each pool of categories and of each depth of recursion."""

    def tallies(groups: dict[str, list[Verdict]]) -> dict[str, Tally]:
        return {name: tally(group, gold.metric) for name, group in groups.items()}

    categories = by_category(verdicts)
    score = Score(
        gold,
        overall=tally(verdicts, gold.metric),
        categories=tallies(categories),
        pooled=tallies(by_pool(categories)),
        depths={structure: tallies(groups) for structure, groups in by_depth(verdicts).items()},
        verdicts=verdicts,
        code=identity.CODE,
        caveats=gold.source.caveats,
        details=oddities(verdicts),
    )
    if gold.metric.name == "semantic" and any(is_cogs_style(parse(verdict.row.lf)) for verdict in verdicts[:20]):
        right = sum(string_match(v.row.lf, v.prediction, gold.metric.ignore_case) for v in verdicts)
        remark = f"By string match, which papers on COGS report, {percent(100 * right / len(verdicts))}% are right."
        score = score.noting(remark=remark, string_match=right)
    return score


def table_4(scores: Sequence[Score]) -> Table:
    """A row for each category, with the per cent right and its interval for each way of decoding."""
    is_alone = len(scores) == 1
    header = ["category", "correct" if is_alone else "rows"]
    rows = {}
    for name, group in scores[0].groups().items():
        rows[name] = [name, f"{group.correct}/{group.total}" if is_alone else str(group.total)]
    for score in scores:
        header += ["%" if is_alone else RULES[score.decoding.rule], "95% interval"]
        for name, group in score.groups().items():
            rows[name] += [percent(group.percent), f"{percent(group.low)} - {percent(group.high)}"]
    return Table(results.title(scores), header, list(rows.values()), " ".join(results.notes(scores)))


def show(scores: Sequence[Score], options: Options) -> None:
    """There is one score for each way of decoding. --json is the first, with any second under `fresh_variables`."""
    if options.verdicts:
        stored.write_verdicts(options.verdicts, scores)
    if options.json:
        first, *others = (score.to_json() | {"marks": score.marks()} for score in scores)
        say(json.dumps((first | {"fresh_variables": others[0]}) if others else first))
    else:
        parts = [table_4(scores).text(), *results.explanations(scores)]
        if beside := results.beside_published(scores):
            parts.append(beside.text())
        say("\n".join(parts).rstrip())


# ---------------------------------------------------------------- flags


def parse_flags(argv: Argv) -> Options:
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
    add("--metric", choices=("auto", *METRICS), help="auto, the default, is semantic for LFs and else string")
    add("--ignore-case", action="store_true", help="let letter case not count")
    add("--ignore-spaces", action="store_true", help="let white space not count anywhere")
    add("--allow-overlap", action="store_true", help="score rows that the run was trained on")
    add("--name", type=short_name, help="your name for this way of scoring, in its files and in the report")
    add("--errors", type=number(int, 0), metavar="N", help="show N misses, with variables aligned")
    add("--verdicts", type=Path, metavar="FILE", help="write each row's verdict here (a run's also go in its folder)")
    add("--json", action="store_true", help="print only a line of JSON, for each run")

    decoding = flags.add_argument_group("decoding (by default greedy, and on ReCOGS also with fresh variables)")
    rules = decoding.add_mutually_exclusive_group()
    add = rules.add_argument
    add("--greedy", action="store_true", help="only the paper's rule: the likeliest token")
    add("--fresh-variables", action="store_true", help="only ours: all unused numbers compete as one choice")
    add("--no-shared-piece", action="store_true", help="its control: greedy, but no number that shares its first token")
    plugins.add_scoring_flags(flags, rules)
    add = decoding.add_argument
    add("--max-length", type=number(int, 1, 20_000), help="tokens to write (from the input's length, and training's)")
    add("--step", type=count, metavar="N", help="use the weights that --snapshots kept at this step")
    add("--device", help="cpu, cuda, cuda:N or mps (CUDA if there is one)")
    add("--precision", choices=PRECISIONS, help="auto, the default, is the run's own if it can be had")
    Format.add_flags(flags)
    given = flags.given(argv)

    if "predictions" in given:
        of_runs = "--sentence --step --greedy --fresh-variables --no-shared-piece --max-length"
        refuse(given, of_runs, "needs a run, not --predictions")
    if "sentence" in given:
        refuse(given, "--category --limit --skip --verdicts --name", "is for scoring, not for --sentence")
    plugins.refuse_scoring_flags(given)
    if "verdicts" in given:
        stored.refuse_to_replace(given["verdicts"])
    return pick(
        Options,
        given,
        format=Format.of(given),
        selection=pick(Selection, given),
        decoding=Decoding.of(given),
        metric=pick(Metric, given, name=given.get("metric", "auto")),
    )


if __name__ == "__main__":
    main()
