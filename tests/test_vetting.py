"""Wrong training rows teach the grammar nothing and are reported, and rare right ones are kept."""

import json
import os
import random

import pytest
from conftest import args, real
from wrong_rows import KINDS, percent_right, spoil, spoilt

import evaluate
import train_seq2seq
from data import Row
from nanocogs.datasets import builtin
from nanocogs.files import tsv
from nanocogs.grammar import parser
from nanocogs.grammar.induction import learn

TRAIN = [Row(*row) for row in builtin.corpus()["train"][-1500:]]
GEN = [Row(*row) for row in builtin.corpus()["gen"][::10]]
SWAPPED = Row(
    "A doll was lifted by a boy .",
    "doll ( x _ 1 ) AND lift . agent ( x _ 3 , x _ 1 ) AND lift . theme ( x _ 3 , x _ 6 ) AND boy ( x _ 6 )",
    "in_distribution",
)
NO_NOUN = Row(
    "Emma ate a cake on the table .",
    "* table ( x _ 6 ) ; eat . agent ( x _ 1 , Emma ) AND eat . theme ( x _ 1 , x _ 3 ) "
    "AND cake . nmod . on ( x _ 3 , x _ 6 )",
    "in_distribution",
)
FLIPPED = Row("Ada lifted the coin .", "Ada(1) ; coin(2) ; lift(3) AND agent(3,1) AND theme(3,2)", "in_distribution")


def train(folder, rows, *flags):
    (folder / "train.tsv").write_text(tsv(rows))
    return args("--arch", "grammar", "--data", folder / "train.tsv", "--out", folder / "run", *flags)


@pytest.mark.parametrize("kind", KINDS)
def test_one_row_in_twenty_may_be_wrong(kind):
    rows, wrong = spoil(TRAIN[:-13], kind, 0.05, random.Random(0))
    found = learn(rows + TRAIN[-13:])  # the last rows have the words that are seen once
    reported = {*found.no_rule, *found.outvoted}
    assert percent_right(found.grammar, GEN) == 100
    assert reported <= wrong and len(reported) > 0.8 * len(wrong)


@pytest.mark.parametrize("kind", KINDS)
def test_a_word_survives_an_error_in_its_only_row(kind):
    rng = random.Random(0)
    rows, _ = spoil(TRAIN[:-5], "row", 0.01, rng)
    rows += [spoilt(row, kind, TRAIN, rng) or row for row in TRAIN[-5:]]
    assert percent_right(learn(rows).grammar, GEN) == 100


@pytest.mark.parametrize("row", [SWAPPED, NO_NOUN])
def test_one_wrong_row_leaves_the_grammar_of_cogs_as_it_is(row):
    rows = real("cogs").rows("train")[::10]
    clean, found = learn(rows), learn([*rows, row])
    assert not clean.no_rule and not clean.outvoted
    assert [*found.no_rule, *found.outvoted] == [row] and found.grammar.uses == clean.grammar.uses


def test_rare_rules_that_are_needed_or_preferred_are_kept():
    rows = [Row("Quietly , Ada sang .", "Ada(1) ; sing(2) AND agent(2,1)", "new order")]
    rows += [Row("Ada went .", "Ada(1) ; go(2) AND agent(2,1)", "irregular")]
    for name in "Leo", "Iris", "Hugo":
        rows += [Row(f"Ada pleased {name} .", f"Ada(1) ; {name}(2) ; please(3) AND theme(3,1) AND agent(3,2)", "roles")]
        rows += [Row(f"{name} tried to go .", f"{name}(1) ; try(2) ; go(3) ; agent(2,1) ; xcomp(2,3) ; agent(3,1)", "")]
    found = learn(TRAIN + rows)
    assert not found.no_rule and not found.outvoted and percent_right(found.grammar, rows) == 100


def test_the_run_lists_the_rows_that_it_left_out(tmp_path, capsys):
    train_seq2seq.main(train(tmp_path, [FLIPPED, *TRAIN[-600:], Row("=Ada sang .", "p(1,2,3)", "x")]))
    assert "1 of 602 distinct rows disagree with the rest" in capsys.readouterr().err
    lines = [line.split("\t") for line in (tmp_path / "run/disagreements.tsv").read_text().splitlines()]
    assert lines[1] == ["1", FLIPPED.sentence, FLIPPED.lf, "its LF needs HEAD of N -> the <word>"]
    assert lines[2:] == [["602", "'=Ada sang .", "p(1,2,3)", "the LF is not one predicate a variable, joined by roles"]]
    assert json.loads((tmp_path / "run/run.json").read_text())["outvoted"] == 1
    train_seq2seq.main(train(tmp_path, TRAIN[-600:], "--overwrite"))
    assert not (tmp_path / "run/disagreements.tsv").exists()


def test_it_refuses_when_most_rows_give_no_rule(tmp_path, fails):
    rows = [row._replace(lf=f"{row.lf} AND between ( Ada , Ada , Ada )") for row in TRAIN[:200]] + TRAIN[200:300]
    message = fails(train_seq2seq.main, *train(tmp_path, rows))
    assert "200 of the 300 sentences" in message and "T5" in message and not (tmp_path / "run").exists()


@pytest.mark.parametrize("name,flag", [("grammar.json", "--resume"), ("disagreements.tsv", "--overwrite")])
def test_after_a_full_disk_the_folder_is_taken_up(tmp_path, fails, monkeypatch, name, flag):
    flags, move = train(tmp_path, [FLIPPED, *TRAIN[:100]]), os.replace

    def full(source, target):
        if target.name == name:
            raise OSError(28, "No space left on device")
        move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        assert "No space" in fails(train_seq2seq.main, *flags)
    train_seq2seq.main([*flags, flag])
    assert "no snapshot" in fails(evaluate.main, "--run", tmp_path / "run", "--sentence", "Ada sang.", "--step", 1)


def test_the_stricter_match_of_slog():
    strict = parser._sorted_and_renumbered
    assert strict("b . r ( x _ 4 , x _ 2 ) AND a ( x _ 2 )") == strict("a ( x _ 7 ) ; b . r ( x _ 1 , x _ 7 )")
    assert strict("a ( 1 ) AND a ( 2 ) AND r ( 1 , 2 )") != strict("a ( 2 ) AND a ( 1 ) AND r ( 2 , 1 )")
