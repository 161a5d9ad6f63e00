"""Captions, tables and files of verdicts."""

import json
import random
import re
import subprocess
import sys

import pytest
from conftest import ROOT

import benchmarks
import data
import evaluate
import scoring
from data import Row
from reader import read_table, tsv

OWL = Row("An owl on a mat .", "owl ( 1 ) ; mat ( 2 ) ; nmod . on ( 1 , 2 )", "all")


def result_of(rows, **more):
    verdicts = [scoring.judge(row, "owl ( 1 )" if i else row.lf) for i, row in enumerate(rows)]
    about = {"gold": "mine test", "split": "test", "benchmark": None, "caveat": "", "ignore_case": False}
    return scoring.summarize(verdicts, "semantic") | about | more


def test_a_miss_by_spaces_alone_is_called_so():
    assert scoring.judge(Row("jump", "JUMP", "all"), "JU MP", "string")[2:] == (0, "spacing")
    assert scoring.judge(OWL, OWL.lf.replace("owl", "o wl"), "semantic").credit == 1


def test_verdicts_read_back_as_they_were_and_hold_no_formula(tmp_path):
    rng = random.Random(0)
    texts = ["-5", "'-5", "''=1", "'tis", "+", "@a", "a\n-b", "a\n\n =b", "a\n'-b"]
    texts += ["".join(rng.choices("'=+-@ \na", k=6)).strip() for _ in range(300)]
    verdicts = [scoring.Verdict(Row(text, text, text), text, 0.0, "wrong word") for text in texts]
    (tmp_path / "v.tsv").write_text(scoring.verdicts_tsv(verdicts))
    assert scoring.read_verdicts(tmp_path / "v.tsv") == verdicts
    lines = [line for _, cells in read_table(tmp_path / "v.tsv").rows for cell in cells for line in cell.split("\n")]
    assert not any(line.lstrip().startswith(tuple("=+-@")) for line in lines)


@pytest.mark.parametrize(
    "name,made,captioned",
    [
        ("mine", None, False),
        ("cogs", None, True),
        ("copied", None, True),  # its train is a published file
        ("split", {"source": {"name": "mine"}, "flags": {"sample": 0}}, False),
        ("split", {"source": {"name": "mine"}, "flags": {"sample": 9}}, True),
        ("split", {"source": {"name": "builtin"}, "flags": {}}, True),
        ("split", {"source": {"name": "slog"}, "flags": {}}, True),
    ],
)
def test_only_what_could_pass_for_a_benchmark_is_captioned(tmp_path, monkeypatch, name, made, captioned):
    folder = tmp_path / name
    folder.mkdir()
    (folder / "train.tsv").write_text(tsv([OWL, OWL]))
    (folder / "test.tsv").write_text(tsv([OWL]))
    if made:
        (folder / data.MADE).write_text(json.dumps(made))
    if name == "copied":
        monkeypatch.setitem(benchmarks.CHECKSUMS, "cogs", (data.blob_id(tsv([OWL, OWL]).encode()), "", "", ""))
    caveat = scoring.describe_split(data.find(str(folder), ""), "test", trained_on=False)["caveat"]
    assert caveat == (f"{name} is not the benchmark." if captioned else "")


@pytest.mark.parametrize(
    "categories,more,shown",
    [
        (["all", "all"], {}, ["(overall)"]),
        (["cp_recursion"] * 2, {"split": "gen", "benchmark": "cogs_variable_free"}, ["cp_recursion"]),
        (["a", "pp_recursion"], {}, ["pp_recursion", "a", "(overall)"]),
        (["a_to_b", "b_to_a"], {}, ["a_to_b", "b_to_a", "(overall)"]),
        (["a_to_b", "b_to_a", "c"], {}, ["a_to_b", "b_to_a", "c", "(lexical)", "(overall)"]),
    ],
)
def test_no_table_has_an_empty_column_or_a_repeated_row(categories, more, shown):
    tables = scoring.tables(result_of([OWL._replace(category=name) for name in categories], **more))
    assert [row[0] for row in tables[0].rows] == shown and len(tables) == 3
    for table in tables:
        assert all(any(column[1:]) for column in zip(*table.cells(str), strict=True))


@pytest.mark.parametrize(
    "more,said",
    [
        ({"unfinished": {"steps": 40, "of": 4236}}, "unfinished run, at step 40 of 4,236"),
        ({"unfinished": {"steps": 40, "of": None}, "variables": "sample"}, "at step 40; sampled outputs"),
        ({"variables": "sample"}, "sampled outputs"),
        ({"step": 7}, "snapshot of step 7"),
    ],
)
def test_no_other_score_passes_for_the_finished_runs_greedy_one(more, said):
    result = result_of([OWL], **more)
    assert said in scoring.headline(result) and said in scoring.tables(result)[0].title
    assert scoring.headline(result_of([OWL], variables="greedy", step=None)) == ""


def test_scoring_plain_rows_imports_no_addition():
    code = f"import sys, scoring; scoring.summarize([scoring.judge(scoring.Row(*{tuple(OWL)}), '')], 'semantic');"
    code += "sys.exit(bool({'attachment', 'targets', 'predictions', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_the_example_in_the_docs(tmp_path, capsys):
    file, shown, *_ = re.findall(r"```\n(.*?)```", (ROOT / "docs/evaluation.md").read_text(), re.S)
    (tmp_path / "mine.tsv").write_text(file)
    evaluate.main(["--predictions", str(tmp_path / "mine.tsv"), "--errors", "1"])
    assert set(shown.splitlines()) <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("metric", scoring.METRICS)
@pytest.mark.parametrize("lf", [OWL.lf + " AND sing ( x _ 3 , Ada )", "LAMBDA a . LAMBDA e . sing . agent ( e , a )"])
def test_ignoring_case_takes_an_uncased_models_keywords(lf, metric):
    row = OWL._replace(lf=lf)
    for prediction in lf.lower(), lf.upper():
        assert scoring.judge(row, prediction, metric, ignore_case=True).credit == 1
    assert scoring.judge(row, lf.lower(), metric).cause == "letter case"


def test_the_numbers_in_a_users_terms_do_not_pass_for_variables(capsys):
    flat, nested = Row("one plus two", "add ( 1 , 2 )", "all"), Row("minus both", "neg ( add ( 1 , 2 ) )", "all")
    assert scoring.metric_for([flat, nested], "semantic") == "string"
    assert scoring.metric_for([OWL], "semantic") == "semantic" and not capsys.readouterr().err
    assert scoring.metric_for([flat], "semantic") == "semantic" and "--metric string" in capsys.readouterr().err
