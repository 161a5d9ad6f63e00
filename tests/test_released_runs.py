"""Runs that c84d912 wrote, one of each kind that it added, must give what they gave. Never make them anew.

They are a few thousand weights each, trained briefly on the builtin corpus. `unfinished` was stopped after its
exposure stage, in its second step on the pairs.
"""

import shutil
from pathlib import Path

import pytest
import torch
from conftest import ROOT, args

import evaluate
import report
import run_folder
import surprisal
import train_seq2seq

PARSERS = "lstm", "transformer", "cbr", "canonical", "frames", "verbatim", "grammar"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/c84d912", tmp_path / "runs"))


@pytest.mark.parametrize(
    "run,flags,label",
    [
        *((run, "", "") for run in PARSERS),
        ("verbatim", "--fresh-variables", "-fresh"),
        ("verbatim", "--step 100", "-step100"),
    ],
)
def test_a_parser_gives_what_it_gave(run, flags, label):
    path = Path(run, f"predictions-gen-limit1-max_length40{label}.tsv")
    before = path.read_text()
    path.unlink()
    evaluate.main(args("--run", run, "--limit", 1, "--max-length", 40, *flags.split()))
    assert [line.split("\t")[:5] for line in path.read_text().splitlines()] == [
        line.split("\t")[:5] for line in before.splitlines()
    ]


def test_the_cue_based_language_model_gives_what_it_gave():
    (words,) = surprisal.open_model("cbr-lm", torch.device("cpu")).words(["Ada saw a fox ."])
    assert [bits for _, bits in words] == pytest.approx([7.4824, 7.0142, 7.6434, 7.3063, 7.6274], abs=1e-3)


def test_a_trimmed_run_resumes_after_its_exposure(capsys):
    flags = "--model t5 --data builtin --trim-vocab --max-steps 4 --expose exposure.txt --expose-steps 2"
    train_seq2seq.main(args(*flags.split(), "--out", "unfinished", "--resume"))
    record = run_folder.read(Path("unfinished"))
    assert "resuming at step 2" in capsys.readouterr().err
    assert (record["steps"], record["exposure"]["steps"]) == (4, 2)


def test_they_make_a_report():
    report.main([*PARSERS, "cbr-lm"])
    tables = Path("report/tables.md").read_text()
    assert all(name in tables for name in ("LSTM", "Transformer", "cue-based", "grammar", "T5-tiny frames"))
