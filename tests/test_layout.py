"""The six scripts hold the paper, and the edits of docs/replicate.md each take effect."""

import ast
import graphlib
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from conftest import ROOT, args, hub

import evaluate
import t5_load
import train_mlm
import train_seq2seq
from model import T5, T5Config
from nanocogs import runs
from nanocogs.datasets import builtin
from nanocogs.files import tsv
from nanocogs.parsers.word_level import word_tokenizer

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


def our_imports(path):
    """The files of ours that this one imports, anywhere in it but for the sake of types."""
    tree = ast.parse(path.read_text("utf-8"))
    for_types = [node for node in ast.walk(tree) if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)]
    skipped = [line for node in for_types for line in node.body]
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import) and node not in skipped:
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node not in skipped:
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return {path for name in names if (path := ROOT / f"{name.replace('.', '/')}.py").is_file()}


def test_additions_enter_through_plugins_alone_which_closes_the_only_circles():
    source = [*(ROOT / name for name in SIX), *ROOT.glob("nanocogs/**/*.py")]
    imports = {path: our_imports(path) for path in source if path.name != "plugins.py"}
    graphlib.TopologicalSorter(imports).prepare()  # raises at a circle
    for path, imported in imports.items():
        if path.parent in (ROOT, ROOT / "nanocogs") and path.name not in ("api.py", "__main__.py"):
            assert {each.parent for each in imported} <= {ROOT, ROOT / "nanocogs"}, path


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
    assert "T5-small  T5-base" in run_in(folder, commands, NANOCOGS_DATA=str(tmp_path))
    assert len(list(folder.glob("runs/*/model.safetensors"))) == 5


def apply(diff, folder):
    """A block's first line names its file. Its lines without + must stand there together, once."""
    name, *lines = diff.splitlines(keepends=True)
    path = folder / name.removeprefix("# ").split(",")[0].strip()
    old, new = ("".join(line[1:] for line in lines if line[0] != mark) for mark in "+-")
    text = path.read_text("utf-8") if old else ""
    assert not old or text.count(old) == 1, old
    path.write_text(text.replace(old, new), "utf-8")


def edit(folder, *places):
    """Make the manual's edits that hold these words."""
    diffs = re.findall(r"```diff\n(.*?)```", (ROOT / "docs/replicate.md").read_text("utf-8"), re.S)
    for place in places:
        (diff,) = (diff for diff in diffs if place in diff)
        apply(diff, folder)


def test_the_rule_the_loss_the_target_and_the_probe_each_take_one_place(
    small_bert, small_t5, small_data, tmp_path, monkeypatch
):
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
    ways = [], ["--sample", "--top-p", 0.01], ["--beams", 2]
    for way in ways:
        evaluate.main(args(*scoring, *way))
    train_mlm.main(args(*bert, "--out", "bert"))

    def repeats(path):
        return sum(
            bool(re.search(r"(^| )(\S+) \2( |$)", line.split("\t")[2])) for line in path.read_text().splitlines()
        )

    baseline = {path: path.read_text() for path in folder.glob("t5/predictions-*")}
    cells_before = runs.summary(folder / "bert")["surprisal"]["generated"]["cells"]
    edit(folder, "in adjust", "Batch.loss", "backwards.py", "FAMILIES")
    (folder / "one").mkdir()
    for split in "train", "dev", "test":
        (folder / f"one/{split}.tsv").write_text("Ada sang .\tAda ( 1 ) ; sing ( 2 ) AND agent ( 2 , 1 )\n")
    by_heart = "--data one --allow-overlap --dropout 0 --lr 0.02 --epochs 60 --target backwards --out backwards"
    out = run_in(
        folder,
        [
            *(("evaluate", *scoring, *way) for way in ways),
            ("evaluate", "--run", "t5", "--sentence", "Ada sang.", "--max-length", 9, "--json"),
            ("train_seq2seq", *trained, "smoothed"),
            ("train_seq2seq", "--model", small_t5, *by_heart.split()),
            ("evaluate", "--run", "backwards", "--json"),
            ("train_mlm", *bert, "--out", "bert"),
        ],
    )
    typed, backwards = (json.loads(line) for line in out.splitlines() if line.startswith("{"))

    # The rule reaches every decoding, stored outputs, and typed sentences. The baseline's predictions stay.
    edited = set(folder.glob("t5/predictions-*")) - baseline.keys()
    assert len(edited) == 4 and all(map(repeats, baseline)) and not any(map(repeats, edited))
    assert not re.search(r"(^| )(\S+) \2( |$)", typed["lf"])
    assert all(path.read_text() == text for path, text in baseline.items())
    # The loss is another from the first step on.
    plain, smoothed = (runs.summary(folder / name)["curve"][0]["loss"] for name in ("plain", "smoothed"))
    assert smoothed > plain + 0.1
    # The target is learnt, and turned back.
    assert backwards["overall"]["correct"] == 1 and backwards["run"]["target"] == "backwards"
    # The probe is measured and shown, even for a finished run, and changes no other.
    cells = runs.summary(folder / "bert")["surprisal"]["generated"]["cells"]
    assert cells.pop("recipient_pp")["1"]["n"] == 2 and cells == cells_before and "recipient_pp, depth 1" in out


def test_freezing_choosing_by_exact_match_and_a_prefix_each_take_one_place(tmp_path):
    """With --trim-vocab too, which no edit may notice."""
    folder = clone(tmp_path)
    edit(folder, "requires_grad_", "badness=misses", "input_words")
    rows = [row for row in builtin.corpus()["train"] if 3 < len(row[0].split()) < 6][:4]
    (folder / "few").mkdir()
    for split in "train", "dev", "test":
        (folder / f"few/{split}.tsv").write_text(tsv(rows))
    words = ["parse:", *(f"{sentence} {lf}" for sentence, lf, _ in builtin.corpus()["train"])]
    torch.manual_seed(0)
    start = T5(T5Config(word_tokenizer(words).get_vocab_size(), 32, 8, 64, 1, 2, 4))
    (folder / "t5").mkdir()
    t5_load.save(folder / "t5", start, word_tokenizer(words))
    flags = "--data few --allow-overlap --dropout 0 --lr 0.003 --epochs 100 --precision fp32 --model t5".split()
    commands = [("train_seq2seq", *flags, "--trim-vocab", "--out", "run"), ("evaluate", "--run", "run", "--json")]
    *checks, scored = run_in(folder, commands).splitlines()

    # Dev is decoded rightly in the loop, and the weights with the fewest misses are kept.
    wrong = [int(line.split()[0]) for line in checks]
    scored = json.loads(scored)
    assert wrong[0] > 0 == min(wrong) and scored.get("fresh_variables", scored)["overall"]["correct"] == 4
    record = runs.summary(folder / "run")
    assert wrong[[row["step"] for row in record["curve"]].index(record["best_step"])] == 0
    # Only the encoder stands still.
    for (name, before), after in zip(
        start.named_parameters(), t5_load.load_t5(str(folder / "run")).parameters(), strict=True
    ):
        assert torch.equal(before, after) == name.startswith("encoder."), name
    # The prefix was trained on, and so is read in decoding.
    assert word_tokenizer(words).token_to_id("parse:") in runs.read(folder / "run")["vocabulary"]


@pytest.mark.slow
def test_another_t5_from_the_hub(small_data, tmp_path, score):
    flags = "--max-steps 1 --batch-size 2 --model"
    train_seq2seq.main(args(*flags.split(), hub("google/flan-t5-small"), "--data", small_data, "--out", tmp_path))
    assert score("--run", tmp_path, "--limit", 1, "--max-length", 2)["run"]["model"] == "google/flan-t5-small"
