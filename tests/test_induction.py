"""The induced grammar, on a small language of our own with relative clauses and questions, and on the real data."""

import json
import random
import re
import subprocess
import sys
from collections import Counter
from itertools import islice

import pytest
from conftest import ROOT, args, real

import data
import evaluate
import train_seq2seq
from data import Row
from evaluate import exact_match
from nanocogs.downloads import blob_id
from nanocogs.files import tsv
from nanocogs.grammar import chart, rules
from nanocogs.grammar.induction import induce

NOUNS, NAMES = "owl fox hen elk ram yak".split(), ["Ada", "Odile"]
CLAUSES = {
    "agent nap": "nap",
    "agent chase theme": "chase",
    "agent greet theme": "greet",
    "theme was greet by agent": "greet",
    "agent lend theme": "lend",
    "agent lend theme to recipient": "lend",
    "agent hope that ccomp": "hope",
    "agent try to xcomp": "try",
}
ROLES = "agent", "theme", "recipient"


def invent(rng, depth, open_roles, gap_roles):
    """A row. Only nouns in `open_roles` are modified, and only those in `gap_roles` are gaps."""
    words, lf = [], []

    def noun(role, depth):
        x = str(len(lf))
        if rng.random() < 0.2:
            words.append(rng.choice(NAMES))
            lf.append(f"{words[-1]} ( {x} )")
            return x
        words.extend([rng.choice(["the", "a"]), rng.choice(NOUNS)])
        lf.append(f"{'* ' * (words[-2] == 'the')}{words[-1]} ( {x} )")
        if depth and role in open_roles and rng.random() < 0.6:
            words.append(word := rng.choice(["on", "that"]))
            other = noun("theme", depth - 1) if word == "on" else clause(depth - 1, x)
            lf.append(f"{'nmod . on' if word == 'on' else 'nmod'} ( {x} , {other} )")
        return x

    def clause(depth, filler=None):
        fits = [p for p in CLAUSES if (depth or "ccomp" not in p) and (not filler or set(p.split()) & set(gap_roles))]
        pattern, e, values = rng.choice(fits), str(len(lf)), {}
        gap = filler and rng.choice([part for part in pattern.split() if part in gap_roles])
        lf.append(f"{CLAUSES[pattern]} ( {e} )")
        for part in pattern.split():
            if part in ROLES:
                values[part] = filler if part == gap else noun(part, depth)
            elif part == "ccomp":
                values[part] = clause(depth - 1)
            elif part == "xcomp":
                values[part] = str(len(lf))
                words.append("nap")
                lf.extend([f"nap ( {values[part]} )", f"agent ( {values[part]} , {values['agent']} )"])
            else:
                words.append(part + "ed" * (part == CLAUSES[pattern]))
        lf.extend(f"{role} ( {e} , {value} )" for role, value in values.items())
        return e

    question = rng.random() < 0.2
    clause(depth, "?" if question else None)
    return Row(" ".join(["who", *words, "?"] if question else [*words, "."]), " AND ".join(lf), "all")


AMBIGUOUS = "Ada lended a yak that a hen lended to Odile ."
RNG = random.Random(0)
TRAIN = [invent(RNG, 1, ["theme"], ["agent", "theme"]) for _ in range(700)]
GEN = [invent(RNG, 3, ROLES, ROLES) for _ in range(150)]


def disguised(rows):
    """Each sentence mirrored; each word, lemma and role renamed, with nothing left of their spelling or case."""

    def rename(text):
        return re.sub(r"\b(?!AND|LAMBDA|x\b)[A-Za-z]+", lambda found: "w" + blob_id(found[0].encode())[:8], text)

    return [Row(rename(" ".join(row.sentence.split()[::-1])), rename(row.lf), "all") for row in rows]


def ranks(train, gen, without=()):
    """How many gen rows have gold as their first reading, as a later one, and not at all."""
    grammar = induce(train, without)[0]
    parser, found = chart.Chart(grammar), Counter()
    for row in gen:
        try:
            trees = islice(chart.readings(parser.parse(row.sentence.split())), 200)
            matches = (exact_match(row.lf, rules.logical_form(grammar, tree)) for _, tree in trees)
            found["first" if next(matches) else "later" if any(matches) else "none"] += 1
        except chart.NoParse:
            found["none"] += 1
    return found


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("induced")
    odd = Row("owl .", "owl ( 1 ) AND between ( 1 , 1 , 1 )", "all")
    (folder / "train.tsv").write_text(tsv([*TRAIN, odd, Row("emu", "LAMBDA a . emu ( a )", "all")]))
    train_seq2seq.main(args("--arch", "grammar", "--data", folder, "--out", folder / "run"))
    return folder / "run"


def test_it_generalizes_and_as_well_in_a_mirror_with_other_words():
    plain, mirrored = ranks(TRAIN, GEN), ranks(disguised(TRAIN), disguised(GEN))
    assert plain["none"] == mirrored["none"] == 0 and plain["first"] > 135
    assert abs(plain["first"] - mirrored["first"]) <= 2  # readings may tie


@pytest.mark.parametrize("assumption", ["one noun", "any gap"])
def test_an_assumption_can_be_switched_off(assumption):
    assert ranks(TRAIN, GEN, [assumption])["none"] > 0


@pytest.mark.parametrize("name", ["slog", pytest.param("recogs_positional_index", marks=pytest.mark.slow)])
def test_real_data_and_its_mirror(name):
    dataset = real(name)
    train, gen = dataset.rows("train")[::4], data.sample(dataset.rows("gen"), 10)
    train += [row for row in dataset.rows("train") if re.match("exposure|primitive", row.category)]
    plain, mirrored = ranks(train, gen), ranks(disguised(train), disguised(gen))
    assert plain["first"] > 0.9 * len(gen) and mirrored["first"] >= plain["first"] - 2


def test_fillers_are_skipped():
    rng = random.Random(0)
    noisy = [
        row._replace(sentence=re.sub(" ", lambda _: rng.choice([" "] * 9 + [" er "]), row.sentence)) for row in TRAIN
    ]
    grammar = induce(noisy)[0]
    assert grammar.fillers == ["er"] and grammar.uses == induce(TRAIN)[0].uses


def test_the_run_holds_its_rules_and_counts_the_rows_that_gave_none(run, tmp_path):
    text, record = (run / "rules.txt").read_text(), json.loads((run / "run.json").read_text())
    assert re.search(r"\d+  S -> \[theme: N\] was HEAD by \[agent: N\]", text) and "that [nmod: S/itself]" in text
    assert record["no_rule"]["the LF is not one predicate a variable, joined by roles"] == 1


def test_readings_add_up_and_come_likeliest_first(run, capsys):
    evaluate.main(args("--run", run, "--sentence", AMBIGUOUS, "--readings", "--json"))
    shown = json.loads(capsys.readouterr().out)
    shares = [reading["probability"] for reading in shown["readings"]]
    assert len(shares) > 1 and sum(shares) == pytest.approx(1) and shares == sorted(shares, reverse=True)
    assert (
        shown["lf"] == shown["readings"][0]["lf"]
        and "[agent: Ada] lended [theme:" in shown["readings"][0]["bracketing"]
    )


@pytest.mark.parametrize(
    "sentence,lf",
    [
        ("Zed chaseed the gnu", "Zed ( 0 ) ; * gnu ( 3 ) ; chase ( 1 ) AND agent ( 1 , 0 ) AND theme ( 1 , 3 )"),
        ("emu", "LAMBDA a . emu ( a )"),
        ("Ada " + "hopeed that Ada " * 160 + "naped.", "ccomp ( 478 , 481 )"),
    ],
)
def test_new_nouns_lone_words_and_depth(run, capsys, sentence, lf):
    evaluate.main(args("--run", run, "--sentence", sentence))
    assert lf in capsys.readouterr().out


@pytest.mark.parametrize(
    "sentence,message",
    [
        ("Ada zoomed.", "did not have 'zoomed'"),
        ("Ada naped loudly.", "did not have 'loudly'"),
        ("The owl on a hen by.", "longest phrase found is 'The owl on a hen'"),
        ("Ada " * 501, "the limit is 500"),
    ],
)
def test_what_cannot_be_parsed(run, fails, sentence, message):
    assert message in fails(evaluate.main, "--run", run, "--sentence", sentence)


def test_the_search_is_bounded(run, fails, monkeypatch):
    monkeypatch.setattr(chart, "MAX_STEPS", 1000)
    assert "too ambiguous" in fails(evaluate.main, "--run", run, "--sentence", "Ada chaseed a owl" + " on a hen" * 50)


def test_misses_have_causes_of_their_own_and_no_torch_is_needed(run, tmp_path):
    grammar = induce(TRAIN)[0]
    _, (_, second) = islice(chart.readings(chart.Chart(grammar).parse(AMBIGUOUS.split())), 2)
    rows = [
        TRAIN[0],
        Row(AMBIGUOUS, rules.logical_form(grammar, second), "all"),
        Row("Ada zoomed .", "Ada ( 1 ) AND zoom ( 2 ) AND agent ( 2 , 1 )", "all"),
    ]
    (tmp_path / "gold.tsv").write_text(tsv(rows))
    score = args("--run", run, "--gold", tmp_path / "gold.tsv", "--allow-overlap", "--json")
    code = f"import sys; sys.modules['torch'] = None; import evaluate; evaluate.main({score})"
    result = json.loads(subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, check=True).stdout)
    assert result["overall"]["causes"] == {"another reading": 1, "no parse": 1} and result["ambiguous_misses"] == 1


def test_a_damaged_grammar(run, tmp_path, fails):
    (tmp_path / "run.json").write_bytes((run / "run.json").read_bytes())
    (tmp_path / "grammar.json").write_text('{"rules": 3}')
    assert "is not a grammar" in fails(evaluate.main, "--run", tmp_path, "--sentence", "Ada naped.")
