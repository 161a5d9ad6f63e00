"""Each target turns back into a matching LF."""

import functools

import pytest
from conftest import COGS_SETS, real

import data
from data import Row, parse, words
from evaluate import exact_match, graph
from nanocogs.logical_form import canonical, distinct
from nanocogs.parsers.tags import NO_NODE, Frames, find_markers, marked, tags_of, whole

SENTENCE = "The owl on a roof gave Ada a drum ."
LF = "* owl(9) ; roof(4) ; Ada(7) ; drum(1) ; nmod.on(9,4) AND give(3) AND agent(3,9) AND recipient(3,7) AND theme(3,1)"
TAGS = ["-", "*noun", "-", "-", "noun nmod.on:n-1", "event agent:h-1 recipient:h+1 theme:h+2", "noun", "-", "noun", "-"]


@functools.cache
def builtin_frames():
    return Frames.fit(data.find("builtin", "").rows("train"))[0]


def test_canonical():
    assert canonical("owl ( 41 ) ; p2 ( 7 , 41 )") == "owl ( 0 ) ; p2 ( 1 , 0 )"
    assert canonical("see . agent ( x _ 5 , Ada )") == "see . agent ( x _ 0 , Ada )"
    assert len(distinct([Row("a", "p ( 1 , 2 )", ""), Row("a", "p ( 5 , 3 )", ""), Row("a", "p ( 1 , 1 )", "")])) == 2


def test_tags():
    assert builtin_frames().encode(Row(SENTENCE, LF, "")) == TAGS
    assert exact_match(LF, builtin_frames().decode(words(SENTENCE), TAGS))


@pytest.mark.parametrize("name", ["builtin", *(pytest.param(name, marks=pytest.mark.slow) for name in COGS_SETS)])
def test_every_row_of_every_split_comes_back(name):
    dataset = data.find(name, name) if name == "builtin" else real(name)
    train = distinct(dataset.rows("train"))
    frames, tagged = Frames.fit(train)
    held_out = [row for split in ("dev", "test", "gen") for row in dataset.rows(split)]
    assert frames.constrained and frames.markers and len(frames.tags) < 40
    for row, tags in zip(train + held_out, tagged + list(map(frames.encode, held_out)), strict=True):
        assert tags and set(tags) <= set(frames.tags), row
        assert exact_match(row.lf, frames.decode(words(row.sentence), tags)), row
        assert exact_match(row.lf, canonical(row.lf)), row
        if name == "recogs_positional_index" and len(tags) > 1:  # its variables are the aligner's answer key
            assert tags == tags_of(len(tags), graph(parse(row.lf))), row
    for row in dataset.rows("dev"):  # the constraints rule out no right answer
        sentence, tags = words(row.sentence), frames.encode(row)
        assert frames.obeys(sentence, tags) and marked(sentence, tags, frames.markers), row


def test_what_frames_cannot_express_is_none():
    assert builtin_frames().encode(Row("Ada sang .", "Ada(1) ; sing(2) AND agent(2,1) AND ghost(3)", "")) is None
    assert builtin_frames().encode(Row("Ada sang .", "Ada(1) ; sing(2) AND between(2,1,1)", "")) is None


def test_whole():
    assert whole(TAGS)
    assert not whole(["noun", "event agent:h-1 theme:h+1"])  # the theme lands nowhere
    assert not whole(["noun", "event agent:h-1", "noun"])  # a noun is left over
    assert not whole([NO_NODE])


@pytest.mark.parametrize(
    "place,tempting",
    [(5, "event agent:h-1 theme:h+1"), (4, "noun nmod.in:n-1"), (5, "event agent:h-1 theme:h+1 recipient:h+2")],
)
def test_constraints_overrule_the_first_choice(place, tempting):
    frames = builtin_frames()
    scores = [[-1.0 if tag == right else -9.0 for tag in frames.tags] for right in TAGS]
    scores[place][frames.tags.index(tempting)] = -0.5
    assert frames.best(words(SENTENCE), scores, constrain=False)[place] == tempting
    assert frames.best(words(SENTENCE), scores, constrain=True) == TAGS


def test_markers_are_read_off_training():
    frames, sentence = builtin_frames(), words("Ada gave a drum to Leo .")
    assert sorted(frames.markers.values()) == [["by"], ["to"]]
    for roles, fits in ("theme:h+1 recipient:h+2", True), ("recipient:h+1 theme:h+2", False):
        tags = ["noun", f"event agent:h-1 {roles}", "-", "noun", "-", "noun", "-"]
        assert marked(sentence, tags, frames.markers) == fits


def test_a_word_that_leads_in_a_rare_edge_by_chance_is_no_marker():
    rare, common = ["event recipient:h+1", "-", "noun"], ["event theme:h+1", "-", "noun"]
    tagged = [(["pay", "the", "owl"], rare), (["see", "a", "fox"], common)]
    assert find_markers(tagged) and not find_markers([*tagged, (["see", "the", "fox"], common)])


def test_constraints_are_off_where_training_breaks_them():
    frames, tagged = Frames.fit([Row("owl fox sing", "owl(1) ; fox(2) ; sing(3) AND agent(3,2)", "")])
    assert tagged[0] and not frames.constrained
