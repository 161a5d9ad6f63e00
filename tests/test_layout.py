"""The six scripts hold the paper, and the five edits of docs/replicate.md each take effect."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, args, hub

import evaluate
import train_mlm
import train_seq2seq
from nanocogs import runs

SIX = {"model.py", "t5_load.py", "data.py", "train_mlm.py", "train_seq2seq.py", "evaluate.py"}


def clone(folder):
    shutil.copytree(ROOT / "nanocogs", folder / "nanocogs", ignore=shutil.ignore_patterns("__pycache__"))
    for name in SIX:
        shutil.copy(ROOT / name, folder)
    return folder


def run_in(folder, commands, **env):
    """In one process, since each start of PyTorch takes seconds."""
    code = "".join(f"import {name}; {name}.main({args(*flags)})\n" for name, *flags in commands)
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_top_has_the_six_scripts_and_no_other():
    assert {path.name for path in ROOT.glob("*.py")} == SIX


def test_the_three_commands_run_with_every_folder_of_the_package_deleted(small_bert, small_t5, small_data, tmp_path):
    """Only the models, the data sets and the schedules are cut down."""
    folder = clone(tmp_path / "clone")
    for path in (folder / "nanocogs").iterdir():
        if path.is_dir():
            shutil.rmtree(path)
    (folder / "nanocogs/api.py").unlink()
    (folder / "nanocogs/logical_form.py").unlink()
    (tmp_path / "recogs_v1").symlink_to(small_data)
    (tmp_path / "cogs").mkdir()
    pairs = {
        "train": [
            ("Ada saw a fox .", "see . agent ( x _ 1 , Ada ) AND see . theme ( x _ 1 , x _ 3 ) AND fox ( x _ 3 )"),
            ("Leo sang .", "sing . agent ( x _ 1 , Leo )"),
        ],
        "dev": [("Ada sang to a fox on a roof .", "sing . agent ( x _ 1 , Ada )")],
    }
    for split, rows in pairs.items():
        (tmp_path / f"cogs/{split}.tsv").write_text("".join(f"{sentence}\t{lf}\tx\n" for sentence, lf in rows))
    commands = [
        ("train_mlm", "--model", small_bert, "--max-steps", 1, "--per-cell", 1),
        ("train_seq2seq", "--model", small_t5, "--max-steps", 1),
        ("evaluate", "--split", "gen", "--max-length", 2),
    ]
    assert "paper T5-base" in run_in(folder, commands, NANOCOGS_DATA=str(tmp_path))
    assert len(list(folder.glob("runs/*/model.safetensors"))) == 5


def apply(diff, folder):
    """A block's first line names its file. Its lines without + must stand there together, once."""
    name, *lines = diff.splitlines(keepends=True)
    path = folder / name.removeprefix("# ").split(",")[0].strip()
    old, new = ("".join(line[1:] for line in lines if line[0] != mark) for mark in "+-")
    text = path.read_text("utf-8") if old else ""
    assert not old or text.count(old) == 1, old
    path.write_text(text.replace(old, new), "utf-8")


def test_each_edit_takes_one_place_and_nothing_swallows_it(small_bert, small_t5, small_data, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := clone(tmp_path))
    t5 = "--model", small_t5, "--data", small_data, "--max-steps", 1
    bert = (
        "--model",
        small_bert,
        "--data",
        small_data,
        "--max-steps",
        1,
        "--per-cell",
        2,
        "--recipe",
        "paper",
        "--resume",
    )
    scoring = "--run", "t5", "--limit", 1, "--max-length", 9
    trained = *t5, "--model", ROOT / "tests/d0eb8d3/verbatim", "--out"  # smoothing costs a model that is sure the most
    train_seq2seq.main(args(*t5, "--out", "t5"))
    train_seq2seq.main(args(*trained, "plain"))
    evaluate.main(args(*scoring))
    train_mlm.main(args(*bert, "--out", "bert"))

    def repeats():
        lines = [line for path in folder.glob("t5/predictions-*") for line in path.read_text().splitlines()]
        return sum(bool(re.search(r"(^| )(\S+) \2( |$)", line.split("\t")[2])) for line in lines)

    repeats_before = repeats()
    cells_before = runs.summary(folder / "bert")["surprisal"]["generated"]["cells"]
    diffs = re.findall(r"```diff\n(.*?)```", (ROOT / "docs/replicate.md").read_text("utf-8"), re.S)
    assert len(diffs) == 4
    for diff in diffs:
        apply(diff, folder)
    (folder / "one").mkdir()
    for split in "train", "dev", "test":
        (folder / f"one/{split}.tsv").write_text("Ada sang .\tAda ( 1 ) ; sing ( 2 ) AND agent ( 2 , 1 )\n")
    by_heart = "--data one --allow-overlap --dropout 0 --lr 0.02 --epochs 60 --target backwards --out backwards"
    out = run_in(
        folder,
        [
            ("evaluate", *scoring),
            ("evaluate", "--run", "t5", "--sentence", "Ada sang.", "--max-length", 9, "--json"),
            ("train_seq2seq", *trained, "smoothed"),
            ("train_seq2seq", "--model", small_t5, *by_heart.split()),
            ("evaluate", "--run", "backwards", "--json"),
            ("train_mlm", *bert, "--out", "bert"),
        ],
    )
    typed, backwards = (json.loads(line) for line in out.splitlines() if line.startswith("{"))

    # The rule reaches both decodings, stored outputs, and typed sentences.
    assert repeats_before > 10 and repeats() == 0 and not re.search(r"(^| )(\S+) \2( |$)", typed["lf"])
    # The loss is another from the first step on.
    plain, smoothed = (runs.summary(folder / name)["curve"][0]["loss"] for name in ("plain", "smoothed"))
    assert smoothed > plain + 0.1
    # The target is learnt, and turned back.
    assert backwards["overall"]["correct"] == 1 and backwards["run"]["target"] == "backwards"
    # The probe is measured and shown, even for a finished run, and changes no other.
    cells = runs.summary(folder / "bert")["surprisal"]["generated"]["cells"]
    assert cells.pop("recipient_pp")["1"]["n"] == 2 and cells == cells_before and "recipient_pp 1" in out


@pytest.mark.slow
def test_another_t5_from_the_hub(small_data, tmp_path, score):
    flags = "--max-steps 1 --batch-size 2 --model"
    train_seq2seq.main(args(*flags.split(), hub("google/flan-t5-small"), "--data", small_data, "--out", tmp_path))
    assert score("--run", tmp_path, "--limit", 1, "--max-length", 2)["run"]["model"] == "google/flan-t5-small"
