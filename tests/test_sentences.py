"""--sentences: a user's texts by word and by region, and the tables that must be refused."""

import functools
import math

import pytest
from conftest import CASES, hub
from language_models import TEXT, column, run, save_gpt2, values

import nanocogs
from nanocogs.surprisal import command
from nanocogs.surprisal.command import main
from nanocogs.surprisal.text import spaced_regions, spaced_words

open_once = functools.cache(command.open_model)


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return save_gpt2(tmp_path_factory.mktemp("gpt2"))


@pytest.fixture
def flags(gpt2, tmp_path, monkeypatch):
    """For a table whose lines are written with / between them."""
    monkeypatch.setattr(command, "open_model", open_once)

    def make(text, *more, model=gpt2, name="stimuli.csv"):
        (tmp_path / name).write_text(text.replace("/", "\n"), encoding="utf-8")
        return "--run", model, "--sentences", tmp_path / name, *more

    return make


@pytest.mark.parametrize(
    "file,more,row,bits,rows",
    [
        ("words.csv", "--by item", 2, 12.70, 7),
        ("two_readers.csv", "--by subject,item", 7, 22.81, 8),
        ("out_of_order.csv", "--by item --order word_number", 0, 10.50, 7),
        ("hyphen.csv", "--by item", 4, 0.76, 6),
        ("words_punct.csv", "--by item", 3, 9.35, 4),
        ("unspaced.txt", "", 1, 12.88, 9),
    ],
)
def test_stored_cases_under_distilgpt2(capsys, monkeypatch, file, more, row, bits, rows):
    monkeypatch.setattr(command, "open_model", open_once)
    found, _ = run(
        capsys, "--run", hub("distilbert/distilgpt2"), "--sentences", CASES / "stimuli" / file, *more.split()
    )
    assert column(found)[row] == pytest.approx(bits, abs=0.006) and len(found) == rows


@pytest.mark.parametrize(
    "file,more,message",
    [
        ("words.csv", "", "--by"),
        ("two_readers.csv", "--by item", ":6: within one text, 'region' goes from 4 to 1"),
        ("out_of_order.csv", "--by item", "--order"),
        ("two_text_columns.csv", "--by story", "--columns sentence=shown"),
        ("cp1251.txt", "", "--encoding"),
    ],
)
def test_stored_cases_that_ask(gpt2, fails, file, more, message):
    assert message in fails(main, "--run", gpt2, "--sentences", CASES / "stimuli" / file, *more.split())


@pytest.mark.parametrize(
    "file,more,words",
    [
        ("dialogue.txt", "", '" The horse fell . " She left .'),
        ("heading_word.txt", "", "Birds fly Input Dogs bark Cats sleep"),
        (
            "table.txt",
            "",
            "The nurse opened a window . The clerk who smiled , sadly , resigned . A goat ate the hedge .",
        ),
        ("cp1251.txt", "--encoding cp1251", "Кошка спит ."),
    ],
)
def test_stored_cases_keep_their_words(gpt2, capsys, file, more, words):
    rows, _ = run(capsys, "--run", gpt2, "--sentences", CASES / "stimuli" / file, *more.split())
    assert [row["word"] for row in rows] == words.split()


def test_sentences_give_a_row_a_word(gpt2, small_bert, flags, capsys):
    for model in gpt2, small_bert:
        rows, err = run(capsys, *flags('item,Sentence/-1,"A fox fell on a ladder."/2,Ada sang.', model=model))
        assert [row["word"] for row in rows] == "A fox fell on a ladder . Ada sang .".split()
        assert (rows[0]["item"], rows[8]["position"]) == ("-1", "2")
        assert column(rows)[7:] == pytest.approx(values(nanocogs.load(model).words("Ada sang.")), abs=1e-3)
        assert ("pseudo-surprisal" in err) == ("corrected_bits" not in rows[0]) == (model == small_bert)


def test_regions_are_scored_in_context_and_keep_their_rows(gpt2, small_bert, flags, capsys):
    text = "item,region,text/1,1,The fox/2,1,Ada/1,2,/1,3,fell/2,2,sang./1,4,on a roof."
    for model in gpt2, small_bert:
        words = column(run(capsys, *flags("The fox fell on a roof./Ada sang.", model=model))[0])
        rows, _ = run(capsys, *flags(text, "--by", "item", model=model))
        expected = [sum(words[:2]), words[7], 0, words[2], sum(words[8:]), sum(words[3:7])]
        assert column(rows) == pytest.approx(expected, abs=1e-3) and [row["region"] for row in rows] == list("112324")


def test_the_corrected_column_is_what_the_flag_and_the_api_give(gpt2, flags, capsys):
    more = "--words", "spaces", "--window", 8
    both, err = run(capsys, *flags(TEXT, *more, name="a.txt"))
    flagged, _ = run(capsys, *flags(TEXT, *more, "--correct-boundaries", "--unit", "nats", name="a.txt"))
    assert "window of 8 tokens, with stride 4" in err
    for name, correct in ("surprisal_bits", False), ("corrected_bits", True):
        expected = values(nanocogs.load(gpt2, window=8, correct_boundaries=correct).regions(TEXT.split()))
        assert column(both, name) == pytest.approx(expected, abs=1e-3) and capsys.readouterr() == ("", "")
    assert column(flagged, "surprisal_nats") == pytest.approx([bits * math.log(2) for bits in expected], abs=1e-3)


@pytest.mark.parametrize(
    "text,more",
    [
        ("word,zone,item/It,1,1/is,2,1/here.,3,1", "--by item"),
        ("sentence,word/7,It/7,is/7,here.", "--by sentence"),
        ("text,token/3,It/3,is/3,here.", "--by text --columns sentence=token"),
        ("1,0,It/1,1,is/1,2,here.", "--by 1 --columns sentence=3"),
        ("word/It/is/here.", "--by="),
        ("item_number,region_number,content/1,1,It/1,2,is/1,3,here.", "--by item_number"),
        ("Text_ID,Word_Number,Word_In_Sentence_Number,Word,Word_Cleaned/1,1,1,It,it/1,2,2,is,is/1,3,1,here.,here", ""),
        ("Text_ID,word_id,word/1,1,It/1,2,is/1,3,here./2,4,So/2,5,what?", ""),
        ("Text_ID,region,word/1,1,It/1,1,is/1,3,here.", ""),
        ("Text_ID,region_number,text/1,1,It/1,2,is/1,4,here./2,1,A fox/2,2,fell.", ""),
        ("Text_ID,roi,position,word/1,0,4,It/1,1,4,is/1,0,4,here.", ""),
        ("Text_ID,region,text/1,-1,It/1,0,is/1,1,here.", ""),
        (",Text_ID,length,word/0,1,2,It/1,1,2,is/5,1,5,here./6,2,3,So.", ""),
        ("Text_ID,zone,word/1,2,It/1,3,is/1,7,here.", "--by Text_ID --order zone"),
        ("Text_ID,zone,word/1,1,It/1,2,is/1,1,here.", "--by Text_ID --order="),
    ],
)
def test_tables_that_agree_with_by(gpt2, flags, capsys, text, more):
    rows, _ = run(capsys, *flags(text, *(more or "--by Text_ID").split()))
    assert column(rows)[:3] == pytest.approx(values(nanocogs.load(gpt2).regions(["It", "is", "here."])), abs=1e-3)


def test_order_sorts_by_number_and_by_several_columns(gpt2, flags, capsys):
    rows, _ = run(capsys, *flags("s,n,word/2,1,here./1,10,is/1,9,It", "--by=", "--order", "s,n"))
    assert column(rows)[::-1] == pytest.approx(values(nanocogs.load(gpt2).regions(["It", "is", "here."])), abs=1e-3)


@pytest.mark.parametrize(
    "text,more,message",
    [
        ("item,cond,region,text/1,a,1,A fox/1,a,2,fell./1,b,1,An owl/1,b,2,sang.", "", "goes from 2 to 1"),
        ("WorkerId,item,zone,word/a,1,1,It/b,1,1,It/a,1,2,is./b,1,2,is.", "", "goes from 1 to 1"),
        ("item,region,text/1,R1,A fox/1,R3,twice./1,R2,fell", "", "goes from 3 to 2"),
        ("item,ianum,word/1,1.0,It/1,3.0,here.", "", "skips from 1 to 3"),
        ("item,Word_Number,word/1,2,is/1,3,here.", "", "starts at 'Word_Number' 2"),
        ("item,region,text/1a,1,A fox/1A,2,fell down/1A,3,twice.", "", ":3: this text starts at 'region' 2"),
        ("item,k,word/1,1,It/1,2,is/1,3,so./1,1,We/1,2,are/1,3,too.", "", "'k' goes from 3 to 1"),
        ("item,n,word/1,3,so./1,1,It/1,2,is", "", "'n' goes from 3 to 1"),
        ("item,condition,word/1,a,It/1,a,is./1,b,We/1,b,are.", "", "'condition' changes"),
        ("item,word/1,It/1,is./2,We/2,are./1,So/1,what?", "", "ended at line 3"),
        ("item,part,text/1,1,A fox/1,2,fell./1,1,An owl/1,2,sang.", "", "'part' goes from 2 to 1"),
        ("vp,item,word/a,1,It/a,1,is./b,1,It/b,1,is.", "", "the same rows over again"),
        ("item,region,text/1,1,A fox/1,2,fell.", "--by item,region", "each row a text of its own"),
        ("item,region,word/1,1,A/1,1,fox/1,2,fell.", "--by item,region", "cuts the texts by 'region'"),
        ("item,region,text/1,1,A fox/1,1,An owl", "--by item --order region", ":3: in the columns of --order"),
        ("item,text/1,A fox", "--by story", "no column 'story'"),
        ("item,text/1,A fox/,fell.", "", ":3: the row has nothing"),
        ("item,sentence,word/1,A fox.,A/1,A fox.,fox.", "", "--columns"),
        ("item,word,shown/1,It,It/1,is,is.", "", "--columns"),
        ("item,word/1,well/1,-/1,known", "", "--join"),
        ("item,text/" + "/".join(f"1,{n} {'a ' * 40_000}" for n in range(13)), "", "limit of 1,000,000"),
    ],
    ids=lambda value: value[:40],
)
def test_tables_that_disagree_with_by(flags, fails, text, more, message):
    assert message in fails(main, *flags(text, *(more or "--by item").split()))


@pytest.mark.parametrize(
    "text",
    [
        "The/horse/fell.",
        "item,region,text/1,1,Ada came in./1,2,She sat.",
        "item,text/1,The old horse/1,raced past the barn/1,and then fell.",
        "item,k,text/1,1,the horse/1,2,raced by/1,3,and fell",
        "item,k,text/1,1,the horse that we saw/1,2,fell by the barn/2,1,a small red fox/2,2,ran off to its den",
        "item,k,text/1,1,THE HORSE/1,2,RACED BY",
        "item,text/1,小狗/1,在/1,院子里/1,睡觉。",
        "item,text/1,子犬が/1,庭の隅で/1,眠っている。",
        "It was a long night, and the rain/kept on falling until the river/rose over its banks.",
    ],
)
def test_parts_of_texts_ask_for_by_unless_they_are_called_separate(flags, fails, capsys, text):
    name = "a.csv" if text.startswith("item") else "a.txt"
    assert "--by" in fails(main, *flags(text, name=name))
    rows, _ = run(capsys, *flags(text, "--separate", name=name))
    assert [row["position"] for row in rows].count("1") == text.count("/") + (name == "a.txt")


@pytest.mark.parametrize(
    "text",
    [
        "the fox fell down/Ada saw the owl/an owl sang to her",
        "jump twice/walk left",
        "The keys to the cabinet are/The key to the cabinets is",
        "Yes./No.",
        "sentence/A fox fell./Ada sang.",
        "Well, it fell; then it rose./So, 1,000 fell; none rose.",
        "小狗在院子里睡觉/小猫在屋顶上晒太阳",
        "segment_id,text/1,A fox fell./2,Ada sang.",
        "item,word_position,n_words,sentence/1,2,1,A fox fell./2,3,2,Ada sang a song.",
    ],
)
def test_whole_sentences_are_not_refused(flags, capsys, text):
    rows, _ = run(capsys, *flags(text, name="a.txt"))
    assert [row["position"] for row in rows].count("1") == len(text.split("/")) - text.startswith(("se", "item"))


@pytest.mark.parametrize(
    "text,message",
    [
        ("a|A fox fell./b|Ada sang.", "--delimiter none"),
        ("a; 1; A fox fell./b; 2; Ada sang; twice.", "--delimiter none"),
        ("1. A fox fell./2. Ada sang.", "--delimiter none"),
        ("control 1 A fox fell./test 2 Ada sang.", "--delimiter none"),
        ("It is.\tA fox fell./So it was.\tAda sang.", "--columns"),
        ("word/It/is.", "may be a header"),
        ("Fine./A [mask] fell.", "a.txt:2: [MASK] is for probes"),
        ("sentence\tword/A fox.\tfox", "already has a word column"),
    ],
)
def test_other_refusals(flags, fails, text, message):
    assert message in fails(main, *flags(text, name="a.txt"))


@pytest.mark.parametrize(
    "rows",
    [
        "She|,| a| well-|known| painter|,| left|.",
        'He| said|,| "|Go|!|"| and| "|ran|".',
        "It| (|a| [|very|]| old| one|)| cost| $|5|,| or| 2|%|.",
        "They| did|n't| see| Ada|'s| '|fox|'| or| the| owls|'| nest|…",
        "A| 5\"| nail,| \"no,\"| and| 'don't'| rock| 'n'| roll| ``|so|''|.",
        'She said, "|wait for me|," and left.',
        "“|No|,|”| she| said—|twice| —| in| .5| seconds",
        "Both| pre-| and| post-|war| self|-portraits|, too.",
        "Er| rief| „|Halt|“| und| l'|homme| ¿|qué|?",
        "小狗|在|用|iPhone|拍照|。",
        "彼は|「|行く|」|と|言った。",
        "The| sign| 猫| means| cat|.",
        "|고양이가|| 잔다|.",
    ],
)
def test_rows_are_joined_as_text_is_written(rows):
    parts = rows.split("|")
    assert spaced_regions([part.strip() for part in parts]) == parts


@pytest.mark.parametrize("join,text", [("hyphens", "so-so."), ("dashes", "so - so."), ("spaces", "so - so .")])
def test_join_settles_a_lone_hyphen(gpt2, flags, capsys, join, text):
    rows, _ = run(capsys, *flags("item,word/1,so/1,-/1,so/1,.", "--by", "item", "--join", join))
    assert sum(column(rows)) == pytest.approx(sum(values(nanocogs.load(gpt2).words(text))), abs=1e-3)


@pytest.mark.parametrize(
    "words", ["लड़की| किताब| पढ़ती| है", "كَتَبَ| الوَلَدُ", "ที่|นี่", "ọ̀rẹ́| mi| ❤️", "می\u200cروم| خانه", "犬|が|iPhone|を| 2|台"]
)
def test_no_word_is_cut_at_a_combining_mark_and_unspaced_scripts_go_by_character(words):
    assert spaced_words(words.replace("|", "")) == words.split("|")


def test_a_word_that_the_model_cannot_spell_gets_no_value(small_bert, flags, capsys):
    rows, err = run(capsys, *flags("Quux saw a किताब.", model=small_bert))
    assert [bool(row["surprisal_bits"]) for row in rows] == [False, True, True, False, True]
    assert "no value: Quux, किताब" in err and math.isnan(nanocogs.load(small_bert).words("Quux sang.")[0][1])


def test_a_long_text_is_not_repeated_for_each_of_its_words(flags, capsys):
    rows, _ = run(capsys, *flags("The heron is. " * 400))
    assert len(rows) == 1600 and rows[-1]["position"] == "1600" and len(rows[-1]["sentence"]) == 63
