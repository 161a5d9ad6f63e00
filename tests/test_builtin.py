"""The builtin corpus has the gaps that it claims."""

import random

from data import depth, well_formed
from evaluate import exact_match
from nanocogs.datasets.builtin import BUILTIN, LEXICAL_GAPS, corpus
from nanocogs.sentences import Sentence


def test_a_sentence_and_its_lf():
    sentence = Sentence(BUILTIN, random.Random(0))
    sentence.clause(["passive_by"], nouns={"theme": "Leo", "agent": "Ada"}, verb=("seen", "see"))
    assert sentence.text() == "Leo was seen by Ada ."
    assert exact_match("Leo(1) ; Ada(2) ; see(3) AND theme(3,1) AND agent(3,2)", sentence.lf())


def test_no_sentence_comes_twice_and_the_corpus_is_fixed():
    rows = sum(corpus().values(), [])
    assert len({sentence for sentence, _, _ in rows}) == len(rows) and all(well_formed(lf) for _, lf, _ in rows)
    assert corpus.__wrapped__() == corpus()


def test_structural_gaps():
    def subject_pp(sentence):
        return bool({"in", "on", "beside"} & set(sentence.split()[1:3]))

    train, gen = corpus()["train"], corpus()["gen"]
    for role, category in ("ccomp", "cp_recursion"), ("nmod", "pp_recursion"):
        assert {depth(lf, role) for _, lf, _ in train} == {0, 1, 2}
        assert {depth(lf, role) for _, lf, name in gen if name == category} == set(range(3, 13))
    assert not any(subject_pp(sentence) for sentence, _, _ in train)
    assert all(subject_pp(sentence) for sentence, _, name in gen if name == "obj_pp_to_subj_pp")


def test_training_shows_each_held_out_word_once():
    for category, (word, _, _) in LEXICAL_GAPS.items():
        assert sum(word in sentence.split() for sentence, _, _ in corpus()["train"]) == 1
        assert all(word in sentence.split() for sentence, _, name in corpus()["gen"] if name == category)
