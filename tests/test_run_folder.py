"""Every later release must open the runs and records in format1/. Never make them anew: add a folder for a new format.

They were trained on the builtin corpus from random weights, and `unfinished` was stopped after its first step.
"""

import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, args

import evaluate
import report
import run_folder
import surprisal
import train_seq2seq


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/format1", tmp_path / "format1"))


def test_a_parser_gives_what_it_gave():
    before = Path("tagger/predictions-gen-limit1.tsv").read_text()
    next(Path("tagger").glob("decoded-*")).unlink()
    evaluate.main(args("--run", "tagger", "--limit", 1, "--verdicts", "now.tsv"))
    assert Path("now.tsv").read_text() == before


def test_a_language_model_gives_what_it_gave(capsys):
    Path("probes.tsv").write_text("sentence\ttarget\nAda saw a fox [MASK] a roof .\ton\n")
    surprisal.main(args("--run", "mlm", "--probes", "probes.tsv"))
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(5.8595, abs=1e-3)


def test_a_checkpoint_resumes(capsys):
    train_seq2seq.main(args("--model", "t5", "--data", "builtin", "--max-steps", 3, "--out", "unfinished", "--resume"))
    assert "resuming at step 1" in capsys.readouterr().err and run_folder.read(Path("unfinished"))["steps"] == 3


@pytest.mark.parametrize("places", [["tagger", "mlm"], ["results"]])
def test_runs_and_records_make_a_report(places):
    report.main(places)
    tables = Path("report/tables.md").read_text()
    assert "| overall | 100.0 |" in tables and "| held-out loss | 5.47 |" in tables and "Rank correlation" in tables


def test_the_records_under_results_make_a_report():
    report.main(args(ROOT / "results"))
    assert all(f"## Table {n}" in Path("report/tables.md").read_text() for n in (1, 2, 3, 4))


def test_runs_that_cannot_be_used(fails):
    assert "--resume" in fails(evaluate.main, "--run", "unfinished")
    assert "not a run of train_seq2seq.py" in fails(evaluate.main, "--run", "mlm")
    assert "the runs in it are mlm, tagger" in fails(evaluate.main, "--run", ".")
    Path("tagger/run.json").write_text(json.dumps(run_folder.read(Path("tagger")) | {"format": run_folder.FORMAT + 1}))
    assert "upgrade" in fails(evaluate.main, "--run", "tagger")
