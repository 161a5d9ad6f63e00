"""report.py --compare, and other people's predictions in the report."""

import math
import shutil

import numpy as np
import pytest
from conftest import ROOT, args

import compare
import evaluate
import report
import scoring
import stats
from data import Row


@pytest.fixture
def tagger_run(tmp_path):
    """A stored run, which spares training one."""
    return shutil.copytree(ROOT / "tests/format1/tagger", tmp_path / "tagger")


def verdicts(path, **right):
    """Twenty rows a category, of which the first so many are right."""
    rows = [(Row(f"={name} {i}", "a ( 1 )", name), i < count) for name, count in right.items() for i in range(20)]
    path.write_text(scoring.verdicts_tsv([scoring.judge(row, "a ( 2 )" if ok else "b ( 2 )") for row, ok in rows]))
    return path


def compared(capsys, tmp_path, *flags):
    capsys.readouterr()
    report.main(args("--compare", *flags, "--out", tmp_path / "out"))
    return {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.split("\n\n")[0].splitlines()}


def test_the_tests():
    assert stats.sign_test(2, 8) == pytest.approx(2 * (1 + 10 + 45) / 1024) and stats.sign_test(0, 0) == 1
    assert stats.holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
    assert stats.paired_half([0] * 98) == pytest.approx(stats.Z * math.sqrt(2) / 100)


def test_two_files(tmp_path, capsys):
    rows = compared(
        capsys, tmp_path, verdicts(tmp_path / "a.tsv", x=5, y=9), verdicts(tmp_path / "b.tsv", x=15, y=8, z=1)
    )
    assert rows["x"][:4] == ["20", "25.0", "75.0", "+50.0"] and rows["x"][-3:] == ["0", "10", f"{2 * 2 / 1024:.2g}"]
    assert 0 < float(rows["x"][4]) < 50 < float(rows["x"][6]) and rows["y"][-3:] == ["1", "0", "1"] and "z" not in rows
    lines = (tmp_path / "out/comparison.tsv").read_text().splitlines()
    assert len(lines) == 12 and lines[1].startswith("x\t'=x 5\t0 of 1\t1 of 1")


def test_seeds_that_disagree_widen_the_interval(tmp_path, capsys):
    for name, counts in ("a", (4, 4, 4)), ("steady", (12, 12, 12)), ("wild", (4, 12, 20)):
        for seed, count in enumerate(counts):
            verdicts(tmp_path / f"{name}{seed}.tsv", x=count)
    steady, wild = (
        compared(capsys, tmp_path, tmp_path / "a?.tsv", tmp_path / f"{b}?.tsv")["x"] for b in ("steady", "wild")
    )
    assert steady[3] == wild[3] == "+40.0" and float(wild[4]) < 0 < float(steady[4])


@pytest.mark.parametrize("seeds", [3, 8])
def test_under_no_effect_the_interval_excludes_0_about_once_in_20(seeds):
    """Rows differ in difficulty and seeds in skill, alike on both sides."""
    rng, keys, trials = np.random.default_rng(0), list(range(100)), 400
    right, wrong = (scoring.Verdict(Row("", "", ""), "", 0, cause) for cause in ("", "miss"))
    excluded = 0
    for _ in range(trials):
        skill = rng.normal(size=100) + rng.normal(size=(2, seeds, 1)) + rng.logistic(size=(2, seeds, 100))
        a, b = ([[right if x > 0 else wrong for x in seed] for seed in side] for side in skill.tolist())
        low, high = map(float, compare.difference(a, b, keys)[0][4].split(" to "))
        excluded += not low <= 0 <= high
    assert 0.02 < excluded / trials < 0.07


def scored(path, gold, predictions, category="x", **how):
    rows = [Row(f"Secret {i} .", gold, category) for i in range(len(predictions))]
    path.write_text(scoring.verdicts_tsv([scoring.judge(*pair, **how) for pair in zip(rows, predictions, strict=True)]))
    return path


def test_another_gold_is_refused(tmp_path, fails):
    a, b = (scored(tmp_path / f"{noun}.tsv", f"{noun} ( 1 )", ["cat ( 1 )"]) for noun in ("cat", "dog"))
    assert "the gold differs" in fails(report.main, "--compare", a, b, "--out", tmp_path)
    assert "the gold differs" in fails(report.main, "--compare", f"{a},{b}", a, "--out", tmp_path)
    report.main(args("--compare", a, scored(tmp_path / "tight.tsv", "cat(1)", ["dog(1)"]), "--out", tmp_path))


@pytest.mark.parametrize(
    "how,outputs",
    [
        ({"metric": "string"}, ["a ( 3 ) ; b ( 4 )", "c ( 1 )"]),
        ({"metric": "f1"}, ["a ( 3 )", "c ( 1 )"]),
        ({"ignore_case": True}, ["c ( 1 )", "A ( 1 ) ; b ( 2 )"]),
    ],
)
def test_another_metric_is_refused(tmp_path, fails, how, outputs):
    a = scored(tmp_path / "a.tsv", "a ( 1 ) ; b ( 2 )", ["a ( 5 ) ; b ( 6 )", "A ( 1 ) ; b ( 2 )"])
    b = scored(tmp_path / "b.tsv", "a ( 1 ) ; b ( 2 )", outputs, **how)
    assert "the metric differs" in fails(report.main, "--compare", a, b, "--out", tmp_path)


def test_a_runs_recorded_metric_counts(tagger_run, tmp_path, fails):
    for metric in "semantic", "f1":
        evaluate.main(args("--run", tagger_run, "--limit", 1, "--metric", metric))
    files = tagger_run / "predictions-gen-limit1.tsv", tagger_run / "predictions-gen-limit1-f1.tsv"
    assert "--metric semantic and" in fails(report.main, "--compare", *files, "--out", tmp_path)


def test_slogs_locked_rows_are_given_by_number(tmp_path, capsys):
    a, b = (scored(tmp_path / f"{x}.tsv", "hid ( 1 )", ["no", f"{x} ( 1 )"], "CP_3") for x in ("hid", "hide"))
    report.main(args("--compare", a, b, "--out", tmp_path))
    written = (tmp_path / "comparison.tsv").read_text()
    assert "row 2 of A" in written and "hid" not in written and "Secret" not in written + capsys.readouterr().out


def test_runs_and_refusals(tagger_run, tmp_path, capsys, fails):
    evaluate.main(args("--run", tagger_run, "--limit", 3, "--verdicts", tmp_path / "v.tsv"))
    rows = compared(capsys, tmp_path, tagger_run, tmp_path / "v.tsv", "--evaluation", "gen-limit3")
    assert rows["cp_recursion"][0] == "3" and rows["(overall)"][-3:] == ["0", "0", "1"]
    other = verdicts(tmp_path / "a.tsv", x=1)
    assert "no row in common" in fails(report.main, "--compare", other, tmp_path / "v.tsv")
    assert "can be" in fails(report.main, "--compare", other, tagger_run, "--evaluation", "none")
    assert "does not exist" in fails(report.main, "--compare", other, tmp_path / "none*")


def test_scored_predictions_join_the_report(tagger_run, tmp_path, capsys):
    evaluate.main(args("--run", tagger_run, "--limit", 3, "--verdicts", tmp_path / "v.tsv"))
    capsys.readouterr()
    evaluate.main(args("--predictions", tmp_path / "v.tsv", "--data", "builtin", "--json"))
    (tmp_path / "theirs.json").write_text(capsys.readouterr().out)
    report.main(
        args(tagger_run, tmp_path / "theirs.json", verdicts(tmp_path / "a.tsv", x=5), "--out", tmp_path / "out")
    )
    text = (tmp_path / "out/tables.md").read_text()
    assert "| theirs | 1 |" in text and "| a | 1 | 25.0 |" in text and "Predictions made elsewhere" in text
