"""Runs that each release wrote must open, give what they gave, and resume. Never make them anew: add a folder.

format1/ is of 3e1e1d3, and the others are named by their commits. They are a few thousand weights each, trained
briefly on the builtin corpus. Those called `unfinished` were stopped on the way.
"""

import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, args
from test_training import interrupted

import evaluate
import nanocogs
import train_mlm
import train_seq2seq
from nanocogs import identity, runs
from nanocogs.datasets import builtin
from nanocogs.files import tsv
from nanocogs.report.command import main as report

SAMPLE = "--limit 1 --max-length 40"
NAME = "gen-limit1-max_length40"


@pytest.fixture(autouse=True)
def stored(request, tmp_path, monkeypatch):
    release = request.node.callspec.params["release"]
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / release, tmp_path / release))


@pytest.mark.parametrize(
    "release,run,flags,name",
    [
        ("format1", "tagger", "--limit 1", "gen-limit1"),
        *(("c84d912", run, SAMPLE, NAME) for run in "lstm transformer cbr canonical frames verbatim grammar".split()),
        ("c84d912", "verbatim", SAMPLE, f"{NAME}-fresh"),
        ("c84d912", "verbatim", f"{SAMPLE} --step 100", f"{NAME}-step100"),
        ("d0eb8d3", "verbatim", SAMPLE, NAME),
        ("d0eb8d3", "verbatim", SAMPLE, f"{NAME}-fresh"),
        ("d0eb8d3", "unfinished", f"{SAMPLE} --step 20", f"{NAME}-step20-unfinished"),
        ("817f6ae", "verbatim", SAMPLE, NAME),
        ("817f6ae", "verbatim", SAMPLE, f"{NAME}-fresh"),
        ("d0eb8d3", "split-inputs", "", "test"),  # its inputs were cut at punctuation and at vowel signs
    ],
)
def test_a_parser_gives_what_it_gave(release, run, flags, name):
    path = Path(run, f"predictions-{name}.tsv")
    before = path.read_text("utf-8")
    evaluate.main(args("--run", run, *flags.split()))
    now = path.with_stem(f"{path.stem}-code{identity.CODE}").read_text("utf-8")
    assert path.read_text("utf-8") == before  # the release's own stays
    but_for_causes = ([line.split("\t")[:5] for line in text.splitlines()] for text in (before, now))
    assert next(but_for_causes) == next(but_for_causes)


@pytest.mark.parametrize("release", ["format1"])
def test_a_bert_gives_what_it_gave(release):
    assert nanocogs.load("mlm").surprisal("Ada saw a fox [MASK] a roof .", "on") == pytest.approx(5.8595, abs=1e-3)


@pytest.mark.parametrize("release", ["c84d912"])
def test_the_cue_based_language_model_gives_what_it_gave(release):
    words = nanocogs.load("cbr-lm").words("Ada saw a fox .")
    assert [bits for _, bits in words] == pytest.approx([7.4824, 7.0142, 7.6434, 7.3063, 7.6274], abs=1e-3)


@pytest.mark.parametrize(
    "release,run,flags,step,dev_loss",
    [
        ("format1", "unfinished", "--max-steps 3", 1, None),
        ("c84d912", "unfinished", "--trim-vocab --max-steps 4 --expose exposure.txt --expose-steps 2", 2, None),
        # These two losses are what d0eb8d3 ended with, left alone.
        ("d0eb8d3", "unfinished", "--lr 0.01 --batch-size 16 --max-steps 24 --trim-vocab", 21, 4.621187),
        ("817f6ae", "unfinished", "", 21, 4.621187),  # with no flags, its own settings apply
        (
            "d0eb8d3",
            "unfinished-canonical",
            "--lr 0.01 --batch-size 16 --max-steps 24 --target canonical",
            21,
            4.224694,
        ),
    ],
)
def test_a_checkpoint_resumes(release, run, flags, step, dev_loss, capsys):
    snapshots = list(Path(run).glob("snapshot-*"))
    train_seq2seq.main(args("--model", "t5", "--data", "builtin", *flags.split(), "--out", run, "--resume"))
    record = runs.read(Path(run))
    assert f"resuming at step {step}" in capsys.readouterr().err
    assert record["finished"] and record["steps"] == record["flags"]["max_steps"]
    assert dev_loss is None or record["dev_loss"] == pytest.approx(dev_loss, abs=1e-4)
    assert all(path.exists() for path in snapshots)


@pytest.mark.parametrize("release", ["817f6ae"])
def test_a_bert_resumes_and_a_finished_one_is_measured_alike(release):
    before = runs.summary(Path("mlm"))
    for run in "mlm", "unfinished-mlm":
        train_mlm.main(["--out", run, "--resume"])
        after = runs.summary(Path(run))
        assert after["dev_loss"] == pytest.approx(before["dev_loss"], abs=1e-4)
        was, now = (record["surprisal"]["generated"]["cells"]["cp"]["4"] for record in (before, after))
        assert now["word"] == pytest.approx(was["word"], abs=1e-3) and now.keys() == was.keys()
    assert [json.loads(path.read_text()) for path in Path("mlm").glob("surprisal-*")] == [before["surprisal"]]


@pytest.mark.parametrize("release", ["817f6ae"])
def test_a_run_whose_file_was_read_by_other_columns_resumes_only_by_those(release, fails):
    """That release took a column called `source` for the sentence, whatever it held."""
    rows = builtin.corpus()["train"][-30:]
    table = [("source", "question", "target"), *((("Ada", "Leo")[i % 2], row[0], row[1]) for i, row in enumerate(rows))]
    Path("mine.tsv").write_text(tsv(table))
    flags = "--model t5 --data mine.tsv --max-steps 2 --resume --out run".split()
    interrupted(train_seq2seq.main, [*flags, "--columns", "sentence=source,gold=target"], 1)
    record = json.loads(Path("run/run.json").read_text())
    del record["code"], record["data"]["format"]
    Path("run/run.json").write_text(json.dumps(record))
    assert "other sentences" in fails(train_seq2seq.main, *flags, "--columns", "sentence=question,gold=target")
    train_seq2seq.main([*flags, "--columns", "sentence=source,gold=target"])
    assert runs.read(Path("run"))["finished"]


@pytest.mark.parametrize("release", ["817f6ae"])
def test_the_same_command_gives_the_same_loss_and_keys(release, score):
    flags = "--model t5 --data builtin --lr 0.01 --batch-size 16 --precision fp32 --max-steps 24 --trim-vocab --out new"
    train_seq2seq.main(flags.split())
    score("--run", "new", *SAMPLE.split())
    for name in f"scores-{NAME}.json", "run.json":
        was, now = (json.loads(Path(run, name).read_text()) for run in ("verbatim", "new"))
        assert now.keys() >= was.keys()
    assert now["flags"].keys() >= was["flags"].keys() and now["dev_loss"] == pytest.approx(4.621187, abs=1e-4)


@pytest.mark.parametrize(
    "release,places,shown",
    [
        ("format1", "tagger mlm", "Table 1"),
        ("format1", "results", "Table 1"),
        ("c84d912", "lstm transformer cbr canonical frames verbatim grammar cbr-lm", "LSTM"),
        ("d0eb8d3", "verbatim unfinished split-inputs", "fresh variables"),
        ("817f6ae", "verbatim mlm", "The builtin corpus is not the benchmark."),
    ],
)
def test_runs_and_records_make_a_report(release, places, shown):
    report(places.split())
    assert shown in Path("report/tables.md").read_text("utf-8")
