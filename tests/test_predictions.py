"""Files of predictions: the role of each column, the join to gold, missing rows, chat replies and verdicts."""

import json
import os
import random
import subprocess
import sys

import pytest
from conftest import CASES, ROOT, args, outside_check, real, write_verdicts

from data import Row
from nanocogs import downloads
from nanocogs.cli import UserError
from nanocogs.datasets import builtin, joining
from nanocogs.files import tsv
from nanocogs.scores import VERDICT_COLUMNS, Verdict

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
def score_text(tmp_path, monkeypatch, score):
    """Score a file with this text, in a folder that has GOLD as gold.tsv."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gold.tsv").write_text(tsv(GOLD))

    def run(text, *flags):
        (tmp_path / "file").write_text(text, encoding="utf-8")
        return score("--predictions", "file", *flags)

    return run


def counts(result):
    return result["overall"]["correct"], result["overall"]["total"]


@pytest.mark.parametrize(
    "text",
    [
        "Input Sentence\tLogical Form Predicted\tLabel\n" + lines("{s}\t{lf}\t{c}"),
        lines('{{"predictions": [0, 4{i}, 1], "predicted_log_probs": -0.2, "predicted": "{lf}"}}'),
        lines('{{"input": [3, 1], "labels": [0, 4], "prediction": "{lf}"}}'),
        lines("{i}\t{lf}", (2, 0, 1)),
        lines("{lf}\t{n}", (2, 0, 1)),
        lines('{{"idx": {n}, "prediction": "{lf}"}}', (1, 2, 0)),
        "prediction\n" + lines("{lf}"),
        ",prediction\n" + lines('{i},"{lf}"', (2, 0, 1)),
        lines("{s}\t{lf}\t{c}", (2, 0, 1)).replace(" .\t", "\t").replace("A heron", "a  heron"),
        lines("{s}\t{lf}\t-1.5e-3"),
        lines('"{lf}",0.9'),
        lines("-1.5e-3\t{lf}"),
        lines("{s}\t{c}\t{lf}"),
        lines("{s}\t{lf}\t{c}\t{lf}"),
    ],
)
def test_layouts_with_gold_apart(score_text, text):
    assert score_text(text, "--gold", "gold.tsv")["overall"]["correct"] == 3


@pytest.mark.parametrize(
    "template,metric",
    [
        ("{s}\t{lf}\t{lf}\t{c}", "semantic"),
        ("{s}\t{free}\t{free}\t{c}", "string"),
        ("{s}\t{bare}\t{bare}\t{c}", "string"),
    ],
)
def test_layouts_with_their_own_gold(score_text, template, metric):
    result = score_text(lines(template))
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
        (lines('{{"predictions": [0, 4{i}, 1]}}'), "all are numbers"),
        (lines('"{lf}"'), "--quotes csv"),
        (lines("{s}"), "many stand elsewhere"),
        (lines('{{"prediction": 0.{n}}}'), "all are numbers"),
        (lines("{lf}", (0, 1)), "2 predictions and no sentences"),
        (lines("{n}\t{lf}", (0, 1)), "does not number each row once"),  # rows 1 and 2, from 0 or from 1
        (lines("{lf}\t{lf}"), "none of its sentences"),
    ],
)
def test_unclear_columns_are_refused(score_text, fails, text, message):
    assert message in fails(lambda _: score_text(text, "--gold", "gold.tsv"))


def test_labels_that_are_categories_are_not_gold(score_text, fails):
    text = "sentence\tprediction\tlabel\n" + lines("{s}\t{lf}\t{c}")
    assert "Name its gold with --gold" in fails(lambda _: score_text(text, "--data", "builtin"))


@pytest.mark.parametrize("template,cause", [("<pad> {lf}</s>", "special tokens"), ("{free}", "variable-free")])
def test_causes_of_a_whole_file(score_text, template, cause):
    assert score_text(lines(template), "--gold", "gold.tsv")["overall"]["causes"] == {cause: 3}


def test_gold_nested_as_for_translation_and_both_metrics_for_cogs(score_text, tmp_path):
    (tmp_path / "gold.json").write_text(lines('{{"translation": {{"en": "{s}", "lf": "{lf}"}}}}'))
    result = score_text(lines("{lf}").replace("x _ 2", "x _ 9"), "--gold", "gold.json")
    assert (result["overall"]["correct"], result["string_match"]) == (3, 1)


def test_cogss_old_gen_file_is_known(score_text, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "OLD_COGS_GEN", downloads.blob_id((tmp_path / "gold.tsv").read_bytes()))
    assert "before September 2022" in score_text(lines("{lf}"), "--gold", "gold.tsv")["caveat"]


def test_a_stream_for_verdicts_on_a_narrow_console_without_torch(tmp_path):
    (path := tmp_path / "file").write_text("Сова .\tсова ( 1 )\tsova ( 1 )\n", encoding="utf-8")
    code = "import evaluate, sys; evaluate.main(); sys.exit('torch' in sys.modules)"
    command = args(sys.executable, "-c", code, "--predictions", path, "--verdicts", "/dev/stdout", "--errors", 1)
    env = os.environ | {"PYTHONIOENCODING": "cp1252", "RANK": "3", "WORLD_SIZE": "4"}
    out = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, check=True).stdout
    assert out.startswith(b"sentence\tgold") and b"0/1" in out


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
def test_other_tools_files_need_only_columns(score_text, template, columns):
    text = lines(template, (2, 0, 1))
    assert score_text(text, "--gold", "gold.tsv", "--columns", columns)["overall"]["correct"] == 3


def test_columns_may_be_for_the_gold_file(score_text, tmp_path):
    for header, columns in ("no\tprogram\tquestion\n", "sentence=question,gold=program"), ("", "sentence=3,gold=2"):
        (tmp_path / "mine.tsv").write_text(header + lines("{i}\t{lf}\t{s}"))
        assert score_text(lines("{lf}"), "--gold", "mine.tsv", "--columns", columns)["overall"]["correct"] == 3


def test_an_index_can_be_turned_off(score_text):
    text = "id\tprediction\n" + lines("7\t{lf}")
    assert score_text(text, "--gold", "gold.tsv", "--columns", "index=")["overall"]["correct"] == 3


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
def test_chat_replies(score_text, reply):
    text = json.dumps([{"sentence": s, "gold": lf, "prediction": reply.format(lf)} for s, lf, _ in GOLD])
    plain, extracted = score_text(text), score_text(text, "--extract")
    assert plain["overall"]["correct"] == 0 and "try --extract" in plain["caveat"] and not plain["extract"]
    assert extracted["overall"]["correct"] == 3 and extracted["extract"] and "--extract" in extracted["caveat"]


def test_extraction_leaves_a_bare_answer_alone_and_is_not_advised_for_one(score_text):
    assert score_text(lines("{lf}"), "--gold", "gold.tsv", "--extract")["overall"]["correct"] == 3
    assert "--extract" not in score_text(lines("{bare}"), "--gold", "gold.tsv")["caveat"]


def test_verdicts_are_scored_as_they_were_before_they_were_guarded(score_text, tmp_path):
    score_text("sentence\tgold\tprediction\ntwo less seven\t- five\t- five\n", "--verdicts", "out.tsv")
    (tmp_path / "sums.tsv").write_text("two less seven\t- five\n")
    assert "'- five" in (verdicts := (tmp_path / "out.tsv").read_text())
    assert score_text(verdicts, "--gold", "sums.tsv")["overall"]["correct"] == 1


@pytest.mark.parametrize(
    "command,expected",
    [
        ("numbers.tsv", (0, 3)),
        ("programs.tsv", (0, 3)),
        ("mixed.tsv --category flat", (0, 2)),
        ("spaces.jsonl", (0, 4)),
        ("answered_2_of_10.tsv --data ../training/mini --missing wrong", (2, 10)),
        ("answered_2_of_10.tsv --data ../training/mini --missing skip", (2, 2)),
        ("join_pred.tsv --gold join_gold.tsv", (2, 2)),
        ("quoted_pred.txt --gold quoted_gold.tsv --quotes literal", (0, 2)),
        ("numeric_answers.csv", (1, 2)),
        ("lines_pred.txt --gold lines_gold.txt", (2, 3)),
        ("sql.tsv --gold sql.tsv", (3, 3)),
    ],
)
def test_cases(score, monkeypatch, command, expected):
    monkeypatch.chdir(CASES / "scores")
    result = score("--predictions", *command.split())
    assert counts(result) == expected and result["metric"] == ("semantic" if "mini" in command else "string")


@pytest.mark.parametrize(
    "command,flag",
    [
        ("answered_2_of_10.tsv --data ../training/mini", "--missing wrong"),
        ("quoted_pred.txt --gold quoted_gold.tsv", "--quotes literal"),
    ],
)
def test_cases_that_ask(score, monkeypatch, fails, command, flag):
    monkeypatch.chdir(CASES / "scores")
    assert flag in fails(lambda _: score("--predictions", *command.split()))


@pytest.mark.parametrize("text", [lines("{s}\t{lf}", (1, 0)), lines("{i}\t{lf}", (1, 0))])
def test_missing_rows(score_text, fails, text):
    def run(*flags):
        result = score_text(text, "--gold", "gold.tsv", *flags)
        assert ("--missing" in result["caveat"]) == ("--missing" in flags)
        return counts(result), result["gold_rows"], result["missing"], result["unanswered"], result["overall"]["causes"]

    assert "no prediction for 1 of the 3 rows" in fails(lambda _: run())
    assert run("--missing", "wrong") == ((2, 3), 3, 0, 1, {"missing": 1})
    assert run("--missing", "skip") == ((2, 2), 3, 1, 0, {})
    assert run("--category", "plain") == ((2, 2), 2, 0, 0, {})
    assert "for 1 of the 1 row" in fails(lambda _: run("--category", "other", "--missing", "skip"))


def test_the_metric_is_of_all_gold_and_not_of_the_rows_that_are_answered(score_text, tmp_path):
    rows = [("one", "p(1);q(1,2);r(2)"), ("two", "add(1,mul(2,3))"), ("three", "wait(7)")]
    (tmp_path / "sums.tsv").write_text(tsv(rows))
    result = score_text("input\tprediction\none\tp(5);q(5,6);r(6)", "--gold", "sums.tsv", "--missing", "skip")
    assert (result["metric"], counts(result)) == ("string", (0, 1))


def test_predictions_never_fall_back_on_the_builtin_corpus(score_text, fails, monkeypatch):
    def unreachable(name):
        raise downloads.Unreachable(f"cannot download {name}")

    monkeypatch.setattr(downloads, "fetch", unreachable)
    assert "cannot download recogs_v1" in fails(lambda _: score_text(lines("{lf}")))


def test_repeated_and_unknown_rows_are_counted_and_the_split_is_found(score_text):
    test = builtin.corpus()["test"]
    rows = [(test[0][0], "x ( 1 )"), *(row[:2] for row in test), ("Nobody said this .", "x ( 1 )")]
    result = score_text(tsv(rows), "--data", "builtin")
    assert (result["split"], counts(result), result["repeated"], result["unknown"]) == ("test", (299, 300), 1, 1)


def test_a_blank_line_is_an_empty_prediction_and_shifts_nothing(score_text):
    assert counts(score_text("\n" + lines("{lf}", (1, 2)), "--gold", "gold.tsv")) == (2, 3)


@pytest.mark.parametrize(
    "sentences",
    [
        ["list it with -l", "list it with -L"],
        ["ılık su", "ILIK su", "ilik su"],
        ["아버지가 방에 들어간다", "아버지 가방에 들어간다"],
        ["किताब दो", "कि ताब दो", "कुतुब दो"],
        ["join a-b now", "join a - b now", "join a-b now."],
    ],
)
def test_like_sentences_are_told_apart(score_text, tmp_path, sentences):
    pairs = [(sentence, f"f(a{i})") for i, sentence in enumerate(sentences)]
    (tmp_path / "like.tsv").write_text(tsv(pairs), encoding="utf-8")
    assert counts(score_text(tsv(pairs[::-1]), "--gold", "like.tsv")) == (len(pairs), len(pairs))


@pytest.mark.parametrize(
    "text",
    [
        "input,output,prediction\n12,24,24\n7,14,15",
        '{"input": "half of one", "target": 0.5, "prediction": 0.5}\n{"input": "none", "target": 0, "prediction": 1}',
        "text,label,prediction\ngood film,1,1\nbad film,0,1",
        "one plus two\t3\t3\ntwo plus two\t4\t5",
        'input,target,prediction\nsort it,"[1, 2]","[1, 2]"\nand it,"[3, 4]","[4, 3]"',
        "is it red\tyes\tyes\nis it blue\tno\tyes",
        "gold,prediction\nred,red\nblue,it (I think) is (a) red",
    ],
)
def test_answers_of_one_number_or_word(score_text, text):
    assert counts(score_text(text)) == (1, 2)


@pytest.mark.parametrize(
    "gold,text,flags",
    [
        ("sum of two\t24\nsum of three\t7", "sum of three\t8\nsum of two\t24", ""),
        ("is it red\tyes\nis it blue\tno", "is it blue\tyes\nis it red\tyes", ""),
        ("input,output\n12,24\n7,14", "input,prediction\n7,14\n12,25", ""),
        ("İzmir nerede\tf(a)\nIğdır nerede\tf(b)", "ığdır nerede\tf(b)\nizmir nerede\tf(c)", ""),
        ("24\n7", "24\n8", ""),
        ("f(a)\ng(b)", "sentence\tprediction\nsay a\tf(a)\nsay b\tg(a)", ""),
        ("1,2,3\n4,5,6", "1,2,3\n4,6,5", "--delimiter none"),
        ("SELECT a FROM t\tdb\nSELECT b FROM t\tdb", "SELECT a FROM t\nSELECT c FROM t", "--columns gold=1"),
        ("say a\tf(a)\nsay b\tg(b)", "one b\tf(a)\ntwo b\tg(a)", "--columns sentence="),
    ],
)
def test_other_kinds_of_gold(score_text, tmp_path, gold, text, flags):
    (tmp_path / "gold.txt").write_text(gold)
    assert counts(score_text(text, "--gold", "gold.txt", *flags.split())) == (1, 2)


@pytest.mark.parametrize(
    "gold,message",
    [
        ("all of a | SELECT a FROM t\nall of b | SELECT b FROM t", "--columns"),
        ('"SELECT a, b FROM t"\nSELECT b FROM t', "--quotes csv"),
        ("SELECT a FROM t\n\nSELECT b FROM t", "gold.txt:2: gold of one output a line"),
    ],
)
def test_gold_that_could_be_misread_is_refused(score_text, tmp_path, fails, gold, message):
    (tmp_path / "gold.txt").write_text(gold)
    error = fails(lambda _: score_text("SELECT a FROM t\nSELECT b FROM t", "--gold", "gold.txt"))
    assert message in error


@pytest.mark.parametrize(
    "name,dataset,split,expected",
    [
        ("bakeoff_llm.tsv", "recogs_v1", "gen", (131, 420)),
        ("bakeoff_multiline.tsv", "recogs_v1", "gen", (311, 420)),
        ("bakeoff_truncated.tsv", "recogs_v1", "gen", (0, 420)),
        ("rasp_positional_test.tsv", "recogs_positional_index", "test", (1335, 3000)),
    ],
)
def test_real_files(score, name, dataset, split, expected):
    flags = "--data", real(dataset).name, "--split", split, "--missing", "skip"
    assert counts(score("--predictions", outside_check(name), *flags)) == expected


def test_verdicts_come_back_as_they_were(tmp_path):
    rng = random.Random(0)
    texts = ["-5", "'-5", "=SUM(1)", 'a\t"b"\nc\td', '"hi"']
    texts += ["".join(rng.choices("'=+-@ \n5a", k=6)).strip() + "5" for _ in range(200)]
    verdicts = [Verdict(Row(text, text, text), text, 0.0, "wrong word") for text in texts]
    write_verdicts(tmp_path / "v.tsv", verdicts)
    assert joining.read_verdicts(tmp_path / "v.tsv") == verdicts


def test_verdicts_may_have_further_columns(tmp_path):
    header = [*VERDICT_COLUMNS, "decoding", "weights", "code"]
    (path := tmp_path / "v.tsv").write_text(
        tsv([header, ["less five", "'- 5", "'- 5", "all", 1, "", "greedy", "a1", "b2"]])
    )
    assert [(row.lf, credit) for row, _, credit, _ in joining.read_verdicts(path)] == [("- 5", 1.0)]


def test_verdicts_from_a_spreadsheet_or_with_a_guard_before_a_number(tmp_path):
    (path := tmp_path / "v.csv").write_text("Sentence;Gold;Category;Score\nless five;'-5;all;0,5\nnil;0;all;TRUE\n")
    found = [(row.lf, credit, cause) for row, _, credit, cause in joining.read_verdicts(path)]
    assert found == [("-5", 0.5, "miss"), ("0", 1.0, "")]
    path.write_text("sentence;gold;category;score\nnil;0;all;2\n")
    with pytest.raises(UserError, match="v.csv:2: the score '2'"):
        joining.read_verdicts(path)


def test_the_column_that_a_pipeline_writes_is_the_prediction(score_text):
    assert counts(score_text("input,target,generated_text\nhop twice,HOP HOP,HOP HOP\nspin once,SPIN,HOP\n")) == (1, 2)
