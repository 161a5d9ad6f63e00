"""The scorer against outside verdicts, a brute-force matcher, and LFs made to be hard."""

import csv
import gzip
import itertools
import random
import re
from collections import Counter

import pytest
from conftest import outside_check, real

from data import Row, depth, parse
from evaluate import exact_match, judge, why
from nanocogs.cli import UserError
from nanocogs.gold import choose_metric
from nanocogs.logical_form import conjunct_f1, difference, spell
from nanocogs.scores import relative_depth
from nanocogs.settings import Metric
from nanocogs.strings import string_match

GOLD = (
    "* owl ( 7 ) ; barn ( 2 ) ; Ada ( 40 ) ; nmod . in ( 7 , 2 ) AND see ( 5 ) AND agent ( 5 , 7 ) AND theme ( 5 , 40 )"
)


def disguise(lf, rng):
    """The same LF with other variables and its conjuncts in another order."""
    if not parse(lf):
        return lf
    variables = sorted(set(re.findall(r"\d+", lf)))
    names = dict(zip(variables, map(str, rng.sample(range(9999), len(variables))), strict=True))
    conjuncts = re.split(" ; | AND ", re.sub(r"\d+", lambda found: names[found[0]], lf))
    rng.shuffle(conjuncts)
    return " AND ".join(conjuncts)


def brute_force(a, b):
    xs, ys = (sorted({x for _, arguments in side for x in arguments if x.isdecimal()}) for side in (a, b))
    renamings = (
        (dict(zip(xs, order, strict=True)) for order in itertools.permutations(ys)) if len(xs) == len(ys) else []
    )
    return any(Counter((p, tuple(names.get(x, x) for x in xs)) for p, xs in a) == Counter(b) for names in renamings)


def write(conjuncts):
    return " AND ".join(map(spell, conjuncts))


def rings(*sizes):
    starts = itertools.accumulate(sizes, initial=0)
    edges = [(s + i, s + (i + 1) % n) for s, n in zip(starts, sizes, strict=False) for i in range(n)]
    return " AND ".join(f"box ( {x} ) AND nmod . in ( {x} , {y} )" for x, y in edges)


def test_the_reference_scorers_verdicts():
    with gzip.open(outside_check("scorer_pairs.tsv.gz"), "rt", newline="") as file:
        pairs = list(csv.DictReader(file, delimiter="\t"))
    verdicts = Counter((exact_match(p["gold"], p["prediction"]), p["match"] in ("1", "True")) for p in pairs)
    assert verdicts.keys() == {(True, True), (False, False)} and verdicts.total() == 5000


@pytest.mark.parametrize("name", ["cogs", "recogs_v1", "slog"])
def test_gold_lfs_match_their_disguises(name):
    rng, dataset = random.Random(0), real(name)
    lfs = [row.lf for split in ("test", "gen") for row in dataset.rows(split)[::10]]
    assert len(lfs) > 2000
    assert [lf for lf in lfs if not exact_match(lf, disguise(lf, rng))] == []


def test_agrees_with_brute_force():
    rng, outcomes = random.Random(0), Counter()
    for _ in range(4000):
        things = [*map(str, range(rng.randint(1, 5))), *["Ada"] * rng.randint(0, 1)]
        arities = rng.choice(([2], [1, 2, 2], [1, 2, 3]))
        a = [(rng.choice("ppq"), tuple(rng.choices(things, k=rng.choice(arities)))) for _ in range(rng.randint(1, 7))]
        b, i, j = list(a), rng.randrange(len(a)), rng.randrange(len(a))
        if rng.random() < 0.8:  # swap two last arguments: the counts of everything stay the same
            b[i], b[j] = (a[i][0], a[i][1][:-1] + a[j][1][-1:]), (a[j][0], a[j][1][:-1] + a[i][1][-1:])
        expected = brute_force(a, b)
        assert exact_match(write(a), disguise(write(b), rng)) == expected, (a, b)
        outcomes[expected] += 1
    assert min(outcomes[True], outcomes[False]) > 500


def test_agrees_with_brute_force_where_all_nodes_look_alike():
    rng, outcomes = random.Random(1), Counter()
    for _ in range(300):
        n = rng.randint(2, 5)
        a, b = (
            [("p", (str(x), str(y))) for _ in range(2) for x, y in enumerate(rng.sample(range(n), n))] for _ in "ab"
        )
        outcomes[expected := brute_force(a, b)] += 1
        assert exact_match(write(a), write(b)) == expected, (a, b)
    assert min(outcomes[True], outcomes[False]) > 30


def test_look_alikes():
    rng = random.Random(0)
    chain = " AND ".join(f"box ( {i} ) AND nmod . in ( {i} , {i + 1} )" for i in range(200))
    clauses = " AND ".join(f"owl ( {i} ) AND sing ( {i + 1} ) AND agent ( {i + 1} , {i} )" for i in range(0, 200, 2))
    for lf in chain, clauses, rings(100), rings(*[3, 4] * 5):
        assert exact_match(lf, disguise(lf, rng))
    assert not exact_match(chain, disguise(chain.replace("( 50 , 51 )", "( 51 , 50 )"), rng))
    assert not exact_match(rings(30), disguise(rings(15, 15), rng))
    with pytest.raises(UserError, match="too symmetric"):  # and so never a wrong verdict
        exact_match(rings(*[6] * 20), disguise(rings(*[6] * 19, 3, 3), rng))


@pytest.mark.parametrize(
    "gold,prediction,expected",
    [
        (GOLD, GOLD.replace(" ", "") + "\t\n", True),
        (GOLD, GOLD.replace(";", "AND"), True),
        (GOLD, GOLD + " AND " + disguise(GOLD, random.Random(0)), False),
        (GOLD, GOLD + " AND see ( 5 )", False),
        (GOLD, GOLD + " AND", False),
        ("see . agent ( x _ 1 , Ada )", "see . agent ( x _ 9 , Ada )", True),
        ("see . agent ( x _ 1 , Ada )", "see . agent ( x _ 1 , Leo )", False),
        ("owl ( x _ 1 ) AND age ( x _ 1 , 20 )", "owl ( x _ 2 ) AND age ( x _ 2 , 20 )", True),
        ("owl ( x _ 1 ) AND age ( x _ 1 , 20 )", "owl ( x _ 1 ) AND age ( x _ 1 , 99 )", False),
        ("owl ( x _ 1 )", "owl ( 7 )", True),
        ("LAMBDA a . owl ( a )", "LAMBDA a.owl(a)", True),
        ("LAMBDA a . owl ( a )", "LAMBDA b . owl ( b )", False),
        ("Ada", "Ada", True),
        ("", "", False),
    ],
)
def test_the_rule(gold, prediction, expected):
    assert exact_match(gold, prediction) is expected


def test_nonsense_is_wrong_and_never_raises():
    rng, bits = random.Random(0), [*"(),;*.\0\n²٣ ", "AND", "LAMBDA", "x _", "7", "owl", "\ud800", "9" * 5000]
    for _ in range(600):
        tokens = GOLD.split()
        for _ in range(rng.randint(1, 4)):
            tokens[rng.randrange(len(tokens))] = rng.choice(bits)
        for text in " ".join(tokens), "".join(rng.choices(bits, k=rng.randrange(12))):
            same = exact_match(GOLD, text)
            assert same == brute_force(parse(GOLD), parse(text)) or "9999" in text or "x _" in text
            assert (why(GOLD, text) is None) == same == (conjunct_f1(GOLD, text) == 1)


def test_depth_is_the_longest_chain_in_any_order():
    rng = random.Random(0)
    for _ in range(200):
        parents = {child: rng.randrange(child) for child in range(1, rng.randint(2, 12))}
        levels = {0: 0}
        for child, parent in parents.items():
            levels[child] = levels[parent] + 1
        conjuncts = [f"nmod . on ( {parent} , {child} )" for child, parent in parents.items()] + ["ccomp ( 0 , 1 )"]
        lf = " AND ".join(rng.sample(conjuncts, len(conjuncts)))
        assert (depth(lf, "nmod"), depth(lf, "ccomp")) == (max(levels.values()), 1)
    assert depth("nmod . on ( 1 , 2 ) AND nmod . on ( 2 , 1 )", "nmod") == 1  # a ring ends too


def test_parse_undoes_spell_however_it_is_spaced():
    rng = random.Random(0)
    for _ in range(500):
        conjuncts = [
            (rng.choice(("*owl", "nmod.in", "see.agent", "café")), tuple(rng.choices(("3", "x_12", "Ada"), k=k)))
            for k in rng.choices((1, 2), k=rng.randint(1, 6))
        ]
        assert parse(re.sub(" ", lambda _: rng.choice(("", " ", "\t", "\n ")), write(conjuncts))) == (*conjuncts,)


@pytest.mark.parametrize(
    "old,new,cause",
    [
        ("theme ( 5 , 40 )", "theme ( 5", "cut off"),
        ("barn ( 2 )", "barn 2 )", "ill-formed"),
        ("40", "2", "shared variable"),
        ("see", "saw", "wrong word"),
        ("Ada", "ada", "letter case"),
        ("* owl", "owl", "definiteness"),
        ("theme", "recipient", "wrong role"),
        ("( 7 , 2 )", "( 40 , 2 )", "wrong attachment"),
        ("nmod . in ( 7 , 2 ) AND", "", "missing conjunct"),
        ("see ( 5 )", "see ( 5 ) AND recipient ( 5 , 2 )", "extra conjunct"),
        (GOLD, "* owl ( x _ 1 ) ; see . agent ( x _ 5 , x _ 1 )", "other format"),
    ],
)
def test_causes(old, new, cause):
    assert why(GOLD, GOLD.replace(old, new)) == cause


def test_difference_shows_only_the_real_one():
    prediction = disguise(GOLD.replace("( 7 , 2 )", "( 40 , 2 )"), random.Random(0))
    assert difference(GOLD, prediction) == ([("nmod.in", ("7", "2"))], [("nmod.in", ("40", "2"))])
    assert conjunct_f1(GOLD, prediction) == pytest.approx(6 / 7)


def test_depth():
    lf = "nmod . in ( 1 , 2 ) AND nmod . on ( 2 , 3 ) AND nmod . on ( 7 , 8 ) AND say . ccomp ( x _ 4 , x _ 5 )"
    assert (depth(lf, "nmod"), depth(lf, "ccomp"), depth(GOLD, "ccomp")) == (2, 1, 0)


@pytest.mark.parametrize(
    "gold,prediction,expected",
    [
        ("JUMP", "JU MP", False),
        ("new york", "newyork", False),
        ("city ( new york )", "city(new \t york)", True),
        ("owl ( x _ 1 ) AND nap ( x _ 2 )", "owl(x_1)AND nap(x_2)", True),
        ("owl ( x _ 12 )", "owl ( x _ 1 2 )", False),
        ("I_JUMP I_RUN", "I_JUMPI_RUN", False),
        ("की तरह", "कीतरह", False),  # a vowel sign is part of its word
        ("a <= b", "a<=b", False),
        ("if x:\n  f(y)\n  g(z)", "if x:\n  f(y)\ng(z)", False),
        ("SELECT a\n  FROM t", "SELECT a FROM t", True),
        ("3", "3.0", True),
        ("3", "30", False),
        ("user_id", "user _ id", False),
        ("' '.join(words)", "''.join(words)", False),
        ('f ( "a, b" )', 'f("a,b")', False),
        ('f ( "a, b" , [ 1 ] ) ;', 'f("a, b",[1]);', True),
        ("town = 'St. Ives'", "town = 'St.Ives'", False),
        ("nap ( agent = * owl ( nmod . in = barn ) )", "nap(agent=*owl(nmod.in=barn))", True),
    ],
)
def test_where_spaces_count_in_a_string_match(gold, prediction, expected):
    assert string_match(gold, prediction) is string_match(prediction, gold) is expected


TERM = "reply ( both ( pond , near_2 ( p0 ) ) )"
LISP = "( reply ( both pond ( near_2 p0 ) ) )"


@pytest.mark.parametrize(
    "gold,prediction,cause",
    [
        (TERM, TERM[:-2], "unbalanced brackets"),
        (TERM, TERM + " )", "unbalanced brackets"),
        (TERM, ") reply (", "unbalanced brackets"),
        (TERM, TERM.replace("near_2", "near_1"), "wrong function"),
        (TERM, "reply ( near_2 ( p0 ) )", "wrong function"),
        (TERM, TERM.replace("p0", "p1").replace(" ", ""), "wrong argument"),
        (TERM, "reply ( both ( near_2 ( pond ) , p0 ) )", "wrong argument"),
        (TERM, "reply(both(near_2(p0),pond))", "arguments in another order"),
        (TERM, "I cannot say.", "ill-formed"),
        (TERM, "", "ill-formed"),
        (LISP, LISP.replace("both", "either"), "wrong function"),
        (LISP, LISP.replace("pond", "lake"), "wrong argument"),
        (LISP, "(reply (both (near_2 p0) pond))", "arguments in another order"),
        ("reply ( p0 )", "reply ( p1 )", "wrong argument"),  # this could be read as one conjunct
        ("reply ( height ( 0 ) )", "reply ( depth ( 0 ) )", "wrong function"),  # and this 0 as a variable
        ("nap ( agent = owl )", "nap ( theme = owl )", "wrong argument"),
        ("SELECT ?x WHERE { ?x a b }", "SELECT ?x WHERE { ?x a b ]", "unbalanced brackets"),
        ("SELECT a WHERE b IN ( c )", "SELECT d WHERE b IN ( c )", "wrong word"),
        ("JUMP", "JUMP JUMP", "too long"),
        pytest.param("f(" * 3000 + "a" + ")" * 3000, "f(" * 3000 + "b" + ")" * 3000, "wrong argument", id="deep"),
    ],
)
def test_causes_for_bracketed_terms(gold, prediction, cause):
    assert judge(Row("", gold, ""), prediction, Metric("string")).cause == cause


@pytest.mark.parametrize(
    "rows,metric",
    [
        (
            [("The owl saw Ada .", GOLD), ("owl", "LAMBDA a . owl ( a )"), ("Ada", "Ada"), ("A cat .", "cat ( 3 )")],
            "semantic",
        ),
        ([("Ada sang .", "sing . agent ( x _ 1 , Ada )")], "semantic"),
        ([("wait ten seconds", "wait(10)")], "string"),
        ([("go three and turn three", "forward(3); left(3)")], "string"),
        ([("one plus two", "add ( 1 , 2 )")], "string"),
        ([("move block 3 to 5", "pick(3); move(3,5); drop(5)")], "string"),
        ([("round it", "SELECT ROUND(price, 2) FROM t")], "string"),
    ],
)
def test_numbers_are_variables_only_where_they_link_conjuncts(rows, metric):
    rows = [Row(*row, "all") for row in rows]
    assert choose_metric(rows, Metric("auto")).name == metric
    assert choose_metric(rows, Metric("semantic")).name == "semantic"


def test_gold_of_both_kinds_asks():
    with pytest.raises(UserError, match="--metric semantic or string"):
        choose_metric([Row("", GOLD, "")] * 2 + [Row("", "wait ( 9 )", "")], Metric("auto"))


@pytest.mark.parametrize("metric", ["semantic", "string", "f1"])
@pytest.mark.parametrize("lf", [GOLD + " AND sing ( x _ 3 , Ada )", "LAMBDA a . LAMBDA e . sing . agent ( e , a )"])
def test_ignoring_case_takes_an_uncased_models_keywords(lf, metric):
    row = Row("", lf, "")
    for prediction in lf.lower(), lf.upper():
        assert judge(row, prediction, Metric(metric, ignore_case=True)).credit == 1
    assert judge(row, lf.lower(), Metric(metric)).cause == "letter case"


def test_causes_that_only_a_string_match_has():
    assert judge(Row("jump", "JUMP", ""), "JU MP", Metric("string")).cause == "spacing"
    assert judge(Row("", GOLD, ""), GOLD.replace("40", "41"), Metric("string")).cause == "names or order"
    assert judge(Row("", "wait ( 9 )", ""), "wait ( 8 )", Metric("string")).cause == "wrong argument"


def test_relative_clauses_are_not_pps():
    lf = "owl ( x _ 1 ) AND owl . nmod ( x _ 1 , x _ 3 ) AND nap . agent ( x _ 3 , x _ 1 )"
    assert (depth(lf, "nmod"), relative_depth(lf)) == (0, 1)


def test_a_long_chain_of_like_nouns_is_aligned():
    def chain(names, last):
        edges = [f"nmod . in ( {a} , {b} )" for a, b in zip(names, names[1:], strict=False)]
        return " AND ".join([*(f"box ( {x} )" for x in names), *edges, f"{last} ( {names[-1]} )"])

    gold, prediction = chain(range(200), "red"), chain(random.Random(0).sample(range(200), 200), "blue")
    assert difference(gold, prediction) == ([("red", ("199",))], [("blue", ("199",))])
    assert conjunct_f1(gold, prediction) == 399 / 400
