"""report.py --compare, and other people's predictions in the report."""

import math

import pytest
from conftest import args

import evaluate
import report
import scoring
import stats
from data import Row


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
    assert "| theirs |" in text and "| x | 25.0 |" in text and "Predictions made elsewhere" in text
