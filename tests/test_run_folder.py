"""Every later release must open the runs and records in format1/. Never make them anew: add a folder for a new format.

They were trained on the builtin corpus from random weights, and `unfinished` was stopped after its first step.
"""

import errno
import fcntl
import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, args

import data
import evaluate
import report
import run_folder
import summary
import surprisal
import train_seq2seq
from reader import tsv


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
    assert "paper T5-base, as published" in Path("report/accuracy-over-training-recogs_v1.svg").read_text()


def test_runs_that_cannot_be_used(fails):
    assert "--resume" in fails(evaluate.main, "--run", "unfinished")
    assert "not a run of train_seq2seq.py" in fails(evaluate.main, "--run", "mlm")
    assert "the runs in it are mlm, tagger" in fails(evaluate.main, "--run", ".")
    Path("tagger/run.json").write_text(json.dumps(run_folder.read(Path("tagger")) | {"format": run_folder.FORMAT + 1}))
    assert "upgrade" in fails(evaluate.main, "--run", "tagger")


def test_an_older_run_is_pooled_with_a_newer_seed():
    old = run_folder.summary(Path("tagger"))
    assert "arch" not in json.loads(Path("tagger/run.json").read_text())["flags"]
    new = old | {"seed": 9, "flags": old["flags"] | {"seed": 9, "arch": "t5", "clip": 1.0}}
    assert [len(runs) for runs in summary.group([old, new], "parser").values()] == [2]


@pytest.mark.parametrize("name", ["run.json", "scores-gen-limit1.json"])
@pytest.mark.parametrize("content", ["[]", "{}", '{"format": 1, "kind": "parser", "flags": 3, "metric": 1}'])
def test_json_of_the_wrong_shape(fails, name, content):
    Path("tagger", name).write_text(content)
    assert name in fails(report.main, "tagger")


def test_a_blank_line_in_the_log():
    curve, log = run_folder.summary(Path("tagger"))["curve"], Path("tagger/metrics.jsonl")
    log.write_text(log.read_text().replace("\n", "\n\n"))
    assert run_folder.summary(Path("tagger"))["curve"] == curve != []


def test_overwriting_loses_only_the_run(fails):
    flags = args("--data", "builtin", "--max-steps", 1, "--out", "unfinished", "--overwrite")
    for name in "download.part", ".notes.part":
        Path("unfinished", name).write_text("mine")
    train_seq2seq.main(["--model", "t5", *flags])
    assert len(list(Path("unfinished").glob("*.part"))) == 2
    weights = Path("unfinished/model.safetensors").read_bytes()
    assert "training starts from" in fails(train_seq2seq.main, "--model", Path("unfinished").resolve(), *flags)
    assert Path("unfinished/model.safetensors").read_bytes() == weights


def test_no_evaluation_replaces_another():
    rows = data.find("builtin", "").rows("test")
    for i, name in enumerate("ab"):
        Path(name).mkdir()
        Path(name, "gold.tsv").write_text(tsv(rows[: i + 1]))
        evaluate.main(args("--run", "tagger", "--gold", Path(name, "gold.tsv")))
    evaluate.main(args("--run", "tagger", "--limit", 2, "--max-length", 1))
    evaluate.main(args("--run", "tagger", "--limit", 1, "--metric", "f1"))
    record = run_folder.summary(Path("tagger"))
    assert len(record["scores"]) == 5 and summary.score(record, "gen")["limit"] == 1
    report.main(["tagger"])
    others = Path("report/tables.md").read_text().split("## Other evaluations")[1]
    assert others.count("| gold.tsv |") == 2 and "Conjunct F1" in others and "at most 1 tokens" in others


def test_a_file_system_without_locks(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    train_seq2seq.main(args("--arch", "grammar", "--data", "builtin", "--out", "new"))
    assert run_folder.read(Path("new"))["finished"]
