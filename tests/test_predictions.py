"""A column's role follows from its name and from what it holds; and LFs at the scorer's limits."""

import json
import os
import random
import subprocess

import pytest
from conftest import args, script

import benchmarks
import data
import logical_form
from evaluate import main
from logical_form import conjunct_f1, depth, difference, exact_match
from reader import read_table, tsv

GOLD = [
    ("A heron yawned .", "heron ( x _ 1 ) AND yawn . agent ( x _ 2 , x _ 1 )", "plain"),
    ("Odile sang .", "sing . agent ( x _ 1 , Odile )", "plain"),
    ("The kite fell .", "* kite ( x _ 1 ) ; fall . theme ( x _ 2 , x _ 1 )", "other"),
]
FREE = ["yawn ( agent = heron )", "sing ( agent = Odile )", "fall ( theme = * kite )"]


def lines(template, order=(0, 1, 2)):
    rows = [dict(zip(("s", "lf", "c"), GOLD[i], strict=True), i=i, n=i + 1, free=FREE[i]) for i in order]
    return "".join(template.format(**row, bare=row["lf"].replace("(", "").replace(")", "")) + "\n" for row in rows)


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gold.tsv").write_text(tsv(GOLD))

    def run(text, *flags):
        (tmp_path / "file").write_text(text)
        main(args("--predictions", "file", "--json", *flags))
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    "text",
    [
        "Input Sentence\tLogical Form Predicted\tLabel\n" + lines("{s}\t{lf}\t{c}"),
        lines('{{"predictions": [0, 4{i}, 1], "predicted_log_probs": -0.2, "predicted_text": "{lf}"}}'),
        lines('{{"input": [3, 1], "labels": [0, 4], "generated_text": "{lf}"}}'),
        lines("{i}\t{lf}", (2, 0, 1)),
        lines("{lf}\t{n}", (2, 0, 1)),
        lines('{{"idx": {n}, "prediction": "{lf}"}}', (1, 2, 0)),
        lines('"{lf}",0.9'),
        lines("-1.5e-3\t{lf}"),
    ],
)
def test_layouts_with_gold_apart(score, text):
    assert score(text, "--gold", "gold.tsv")["overall"]["correct"] == 3


@pytest.mark.parametrize(
    "template,metric",
    [
        ("{s}\t{lf}\t{c}\t{lf}", "semantic"),
        ("{s}\t{free}\t{free}\t{c}", "string"),
        ("{s}\t{bare}\t{bare}\t{c}", "string"),
    ],
)
def test_layouts_with_their_own_gold(score, template, metric):
    result = score(lines(template))
    assert (result["metric"], result["overall"]["correct"], list(result["categories"])) == (
        metric,
        3,
        ["other", "plain"],
    )


@pytest.mark.parametrize(
    "text,message",
    [
        (lines("7\t{lf}"), "does not number each row once"),
        (lines("{n}0\t{lf}", (2, 0, 1)), "does not number each row once"),
        (lines('{{"predictions": [0, 4{i}, 1]}}'), "cannot tell which column"),
        (lines("{lf}\t{lf}"), "cannot tell which column"),
    ],
)
def test_unclear_columns_are_refused(score, fails, text, message):
    assert message in fails(lambda _: score(text, "--gold", "gold.tsv"))


def test_labels_that_are_categories_are_not_gold(score, fails):
    text = "sentence\tprediction\tlabel\n" + lines("{s}\t{lf}\t{c}")
    assert "name it with --gold" in fails(lambda _: score(text, "--data", "builtin"))


@pytest.mark.parametrize("template,cause", [("<pad> {lf}</s>", "special tokens"), ("{free}", "variable-free")])
def test_causes_of_a_whole_file(score, template, cause):
    assert score(lines(template), "--gold", "gold.tsv")["overall"]["causes"] == {cause: 3}


def test_gold_nested_as_for_translation_and_both_metrics_for_cogs(score, tmp_path):
    (tmp_path / "gold.json").write_text(lines('{{"translation": {{"en": "{s}", "lf": "{lf}"}}}}'))
    result = score(lines("{lf}").replace("x _ 2", "x _ 9"), "--gold", "gold.json")
    assert (result["overall"]["correct"], result["string_match"]) == (3, 1)


def test_cogss_old_gen_file_is_known(score, tmp_path, monkeypatch):
    monkeypatch.setattr(benchmarks, "OLD_COGS_GEN", data.blob_id((tmp_path / "gold.tsv").read_bytes()))
    assert "before September 2022" in score(lines("{lf}"), "--gold", "gold.tsv")["caveat"]


def test_a_carriage_return_stays_in_its_cell(score, tmp_path):
    score(json.dumps({"sentence": "A .", "gold": "a ( 1 )", "prediction": "a\r=1+1"}), "--verdicts", "out.tsv")
    assert [cells[2] for _, cells in read_table(tmp_path / "out.tsv").rows] == ["a\n'=1+1"]


def test_a_stream_for_verdicts_on_a_narrow_console_with_a_stray_rank(tmp_path):
    (path := tmp_path / "file").write_text("Сова .\tсова ( 1 )\tsova ( 1 )\n")
    command = script("evaluate", "--predictions", path, "--verdicts", "/dev/stdout", "--errors", 1)
    env = os.environ | {"PYTHONIOENCODING": "cp1252", "RANK": "3", "WORLD_SIZE": "4"}
    out = subprocess.run(command, env=env, capture_output=True, check=True, timeout=120).stdout
    assert out.startswith(b"sentence\tgold") and b"0/1" in out


def test_outputs_that_are_not_lfs_match_themselves():
    assert exact_match("I_JUMP I_RUN", "I_JUMP  I_RUN") and exact_match(FREE[0], FREE[0])
    assert not exact_match("I_JUMP I_RUN", "I_JUMPI_RUN")


def test_relative_clauses_are_not_pps():
    lf = "owl ( x _ 1 ) AND owl . nmod ( x _ 1 , x _ 3 ) AND nap . agent ( x _ 3 , x _ 1 )"
    assert (depth(lf, "nmod"), depth(lf, "relative")) == (0, 1)


def test_a_long_chain_of_like_nouns_is_aligned():
    def chain(names, last):
        edges = [f"nmod . in ( {a} , {b} )" for a, b in zip(names, names[1:], strict=False)]
        return " AND ".join([*(f"box ( {x} )" for x in names), *edges, f"{last} ( {names[-1]} )"])

    gold, prediction = chain(range(600), "red"), chain(random.Random(0).sample(range(600), 600), "blue")
    assert difference(gold, prediction) == ([("red", ("599",))], [("blue", ("599",))])
    assert conjunct_f1(gold, prediction) == 1199 / 1200


def test_lfs_that_are_too_symmetric_are_refused(score, fails, monkeypatch):
    def ring(step):
        return " AND ".join(f"e ( {i} , {(i + hop) % 31} )" for i in range(31) for hop in (1, step))

    assert not exact_match(ring(3), ring(5))
    monkeypatch.setattr(logical_form, "MAX_TRIED", 500)
    assert "too symmetric" in fails(lambda _: score(f"A b .\t{ring(3)}\t{ring(5)}\n"))


BATCH = '{{"custom_id": "row-{i}", "reply": {{"choices": [{{"type": "text", "text": "{lf}"}}, {{"text": "no"}}]}}}}'
LM_EVAL = '{{"doc_id": {i}, "doc": {{"sentence": "{s}", "lf": "x"}}, "target": "{lf}", "filtered_resps": ["{lf}"]}}'


@pytest.mark.parametrize(
    "template,columns",
    [
        ("H-{i}\t-0.04\t{lf}", "index=1,prediction=3"),
        ("D-{n}\t-0.04\t{lf}", "index,skip,prediction"),
        (BATCH, "index=custom_id,prediction=reply.choices.0.text"),
        (BATCH, "prediction=reply.choices.0.text"),
        (LM_EVAL, "gold=target,prediction=filtered_resps"),
        (LM_EVAL, "prediction=filtered_resps.0"),
        ("{lf}\t{c}\t{s}\t{lf}", "sentence=3,gold=1,prediction=4"),
    ],
)
def test_other_tools_files_need_only_columns(score, template, columns):
    text = lines(template, (2, 0, 1))
    assert score(text, "--gold", "gold.tsv", "--columns", columns)["overall"]["correct"] == 3


def test_columns_may_be_for_the_gold_file(score, tmp_path):
    (tmp_path / "mine.tsv").write_text("no\tprogram\tquestion\n" + lines("{i}\t{lf}\t{s}"))
    for columns in "sentence=question,gold=program", "sentence=3,gold=2":
        assert score(lines("{lf}"), "--gold", "mine.tsv", "--columns", columns)["overall"]["correct"] == 3


def test_an_index_can_be_turned_off(score):
    text = "id\tprediction\n" + lines("7\t{lf}")
    assert score(text, "--gold", "gold.tsv", "--columns", "index=")["overall"]["correct"] == 3


@pytest.mark.parametrize(
    "reply",
    [
        "```\n{}\n```",
        "```{}```",
        "Not this:\n```\nx ( 1 )\n```\nBut:\n\n```text\n{}\n```\nHere `agent` is a role.",
        "Here:\n```prolog\n{}",
        "It has an `agent`, so it is `{}`.",
        "Let me think.\n\nFinal answer: {}\n",
        "**Logical form:** {}",
        "**Answer: {}**",
        "**Answer**: **{}**",
        "Output:{}",
    ],
)
def test_chat_replies(score, reply):
    text = json.dumps([{"sentence": s, "gold": lf, "prediction": reply.format(lf)} for s, lf, _ in GOLD])
    plain, extracted = score(text), score(text, "--extract")
    assert plain["overall"]["correct"] == 0 and "try --extract" in plain["caveat"] and "extract" not in plain
    assert extracted["overall"]["correct"] == 3 and extracted["extract"] and "--extract" in extracted["caveat"]


def test_extraction_leaves_a_bare_answer_alone_and_is_not_advised_for_one(score):
    assert score(lines("{lf}"), "--gold", "gold.tsv", "--extract")["overall"]["correct"] == 3
    assert "--extract" not in score(lines("{bare}"), "--gold", "gold.tsv")["caveat"]


def test_verdicts_are_scored_as_they_were_before_they_were_guarded(score, tmp_path):
    score("sentence\tgold\tprediction\ntwo less seven\t- five\t- five\n", "--verdicts", "out.tsv")
    (tmp_path / "sums.tsv").write_text("two less seven\t- five\n")
    assert "'- five" in (verdicts := (tmp_path / "out.tsv").read_text())
    assert score(verdicts, "--gold", "sums.tsv")["overall"]["correct"] == 1
