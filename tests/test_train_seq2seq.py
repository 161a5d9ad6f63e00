"""Each parser learns, from exactly what it was given; bad flags and data are refused before training."""

import shutil

import pytest
import torch
from conftest import CASES, args, hub
from test_training import interrupted

import evaluate
import nanocogs
import t5_load
from data import Codec
from nanocogs import runs
from nanocogs.datasets import builtin
from nanocogs.files import tsv
from train_seq2seq import main

TRAINING = CASES / "training"


def folder_of(path, **splits):
    path.mkdir()
    for split, rows in splits.items():
        (path / f"{split}.tsv").write_text(tsv(rows), "utf-8")
    return path


@pytest.fixture
def few_rows(tmp_path):
    """Five short rows, which are train, dev and test at once."""
    rows = [row for row in builtin.corpus()["train"] if 3 < len(row[0].split()) < 6][:5]
    return folder_of(tmp_path / "data", train=rows, dev=rows, test=rows)


def test_the_default_is_the_papers_recipe(small_t5, small_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(t5_load.T5_NAMES, "base", str(small_t5))
    monkeypatch.setenv("NANOCOGS_DATA", str(tmp_path))
    (tmp_path / "recogs_v1").symlink_to(small_data)
    interrupted(main, ["--size", "base"], 1)
    flags = runs.read(tmp_path / "runs/base-verbatim-recogs_v1-seed0")["flags"]
    papers = {"epochs": 4, "batch_size": 64, "lr": 3e-4, "init": "pretrained", "target": "verbatim", "patience": 3}
    assert flags.items() >= (papers | {"trim_vocab": False, "like_lengths": False, "max_steps": None}).items()


@pytest.mark.parametrize(
    "system",
    [
        "--target verbatim --trim-vocab",
        "--target canonical",
        "--target frames",
        "--head tagger --epochs 40",
        "--arch transformer --lr 2e-3 --epochs 50",
        "--arch lstm --target frames --lr 3e-3 --epochs 35",
        "--arch cbr --head tagger --epochs 80 --lr 3e-3",
    ],
)
def test_each_parser_can_learn_a_few_rows_by_heart(small_t5, few_rows, tmp_path, score, system):
    flags = f"--allow-overlap --epochs 100 --lr 1e-2 --dropout 0 --patience 0 {system}".split()
    model = [] if "--arch" in system else ["--model", small_t5]
    main(args(*flags, *model, "--data", few_rows, "--out", tmp_path / "run"))
    for constraint in [], ["--unconstrained"]:
        result = score("--run", tmp_path / "run", *constraint)
        assert (result["overall"]["correct"], result["hit_limit"]) == (5, 0)
        assert (result["overlap"], result["allow_overlap"]) == (5, True)


def test_any_strings_train_and_are_scored_by_string_match(tmp_path, score, fails, capsys):
    rows = [("hop twice", "HOP HOP"), ("spin", "SPIN"), ("hop", "HOP")]
    folder, run = folder_of(tmp_path / "data", train=rows, dev=rows, test=rows), tmp_path / "run"
    main(args(*"--arch cbr --allow-overlap --epochs 40 --precision fp32 --data".split(), folder, "--out", run))
    result = score("--run", run)
    assert (result["metric"], result["overall"]["correct"]) == ("string", 3) and "fresh_variables" not in result
    assert score("--run", run, "--sentence", "hop  twice") == {"sentence": "hop twice", "lf": "HOP HOP"}
    assert "its splits are train, dev, test" in fails(evaluate.main, "--run", run, "--split", "gen")
    assert "does not choose its variables" in fails(evaluate.main, "--run", run, "--fresh-variables")
    for system in "--target canonical", "--head tagger --size tiny", "--arch grammar":
        flags = *system.split(), "--data", folder, "--allow-overlap", "--out", tmp_path / "other"
        assert "needs logical forms" in fails(main, *flags)


def test_trimming_leaves_other_words_as_they_were_and_readable(small_t5, few_rows, tmp_path):
    run = tmp_path / "run"
    main(
        args(
            *"--target frames --allow-overlap --epochs 40 --lr 1e-2 --model".split(),
            small_t5,
            "--data",
            few_rows,
            "--out",
            run,
        )
    )
    changed = (t5_load.load_t5(str(run)).embedding.weight != t5_load.load_t5(str(small_t5)).embedding.weight).any(1)
    vocabulary = runs.read(run)["vocabulary"]
    assert changed.nonzero()[:, 0].tolist() == vocabulary
    assert t5_load.load_tokenizer(str(run)).token_to_id("otter") not in vocabulary
    assert "otter (" in nanocogs.load(run).parse("A otter fell .")


def test_test_and_gen_have_no_say_in_the_weights(small_t5, small_data, tmp_path):
    other = shutil.copytree(small_data, tmp_path / "data")
    for split in "test", "gen":
        (other / f"{split}.tsv").write_text("A camel sang .\tcamel ( 1 )\tx\n")
    for name, folder in ("a", small_data), ("b", other):
        main(
            args(
                "--model", small_t5, "--target", "frames", "--max-steps", 3, "--data", folder, "--out", tmp_path / name
            )
        )
    for name in "config.json", "model.safetensors", "tokenizer.json", "frames.json":
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_t5s_tokens_word_by_word_are_those_of_the_whole_text():
    tokenizer = t5_load.load_tokenizer(hub("google-t5/t5-small"))
    for sentence, lf, _ in builtin.corpus()["gen"][::9]:
        assert list(Codec(tokenizer).source(sentence)) == tokenizer.encode(sentence).ids
        assert list(Codec(tokenizer).encode(lf.split())) == tokenizer.encode(lf).ids


def test_lfs_beyond_frames_are_counted(small_t5, few_rows, tmp_path, capsys):
    with open(few_rows / "train.tsv", "a") as file:
        file.write("Ada sang .\tAda ( 1 ) ; sing ( 2 ) AND between ( 2 , 1 , 1 )\tx\n")
    flags = "--head tagger --allow-overlap --max-steps 1 --model"
    main(args(*flags.split(), small_t5, "--data", few_rows, "--out", tmp_path / "run"))
    assert "cannot express 1 of 6" in capsys.readouterr().err
    assert runs.read(tmp_path / "run")["inexpressible"] == 1


def test_bad_data_is_refused_before_training(small_t5, few_rows, tmp_path, fails):
    flags = "--model", small_t5, "--data", few_rows, "--out", tmp_path / "run"
    assert "train holds 5 test sentences" in fails(main, *flags)
    assert "none of COGS's held-out words" in fails(main, *flags, "--allow-overlap", "--nonce")
    (few_rows / "train.tsv").write_text("Ada sang .\t{Ada} ( 1 )\tx\n")
    assert "dev holds 5 test sentences" in fails(main, *flags)
    assert "cannot spell '{Ada}'" in fails(main, *flags, "--allow-overlap")
    (few_rows / "train.tsv").write_text(f"{'Ada ' * 2000}.\tAda ( 1 )\tx\n")
    assert "the limit is 1,024" in fails(main, *flags, "--allow-overlap")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "flags,message",
    [
        ("--epochs 0", "at least 1"),
        ("--lr nan", "--lr"),
        ("--minutes inf", "--minutes"),
        ("--batch-size many", "invalid int"),
        ("--seed 0 --seeds 1 2", "not both"),
        ("--resume --overwrite", "not allowed with"),
        ("--head tagger --target verbatim", "writes only --target frames"),
        ("--arch grammar --head tagger", "--head tagger is for"),
        ("--arch grammar --target frames", "cannot write"),
        ("--arch lstm --size base", "--size is for T5"),
        ("--attention none", "--attention is for"),
        ("--expose-steps 3", "needs --expose"),
        ("--size tiny --init pretrained", "no pretrained weights"),
        ("--target canonicl", "there is no --target canonicl"),
        ("--arch tagger", "there is no --arch tagger"),
        ("--arch scratch", "there is no --arch scratch"),
        ("--name a/b", "letters, digits"),
        ("--arch tags", "there is no --arch tags"),
        ("--device tpu", "choose cpu"),
        (f"--device cuda:{torch.cuda.device_count()}", "CUDA GPUs"),
        ("--data no/such/folder", "neither a file"),
    ],
)
def test_impossible_flags(fails, small_data, tmp_path, flags, message):
    assert message in fails(main, "--data", small_data, "--out", tmp_path / "run", *flags.split())


def test_a_small_set_has_its_own_recipe_and_flags_still_count(small_t5, small_data, tmp_path, capsys):
    flags = args("--model", small_t5, "--max-steps", 1, "--lr", 0.02)
    main([*flags, "--data", str(small_data), "--out", str(tmp_path)])
    assert "a small set" in capsys.readouterr().err
    record = runs.read(tmp_path)
    assert (record["recipe"], record["flags"]["batch_size"], record["flags"]["lr"]) == ("small", 16, 0.02)
    assert record["flags"]["epochs"] == 17


def test_seeds_are_the_runs_that_each_seed_gives(small_t5, small_data, tmp_path, fails):
    flags = args("--model", small_t5, "--data", small_data, "--max-steps", 2)
    main(["--seeds", "0", "1", "1", *flags, "--out", str(tmp_path / "all")])
    main([*flags, "--seed", "1", "--out", str(tmp_path / "one")])
    zero, one, only = ((tmp_path / run / "model.safetensors").read_bytes() for run in ("all/seed0", "all/seed1", "one"))
    assert zero != one == only
    evaluate.main(args("--run", tmp_path / "all", "--limit", 1, "--max-length", 2, "--greedy"))
    assert len(list(tmp_path.glob("all/seed*/scores-*"))) == 2
    assert "for one run" in fails(evaluate.main, "--run", tmp_path / "all", "--verdicts", tmp_path / "v.tsv")


# ---------------------------------------------------------------- what was given is what is trained on

BY_HEART = "--allow-overlap --trim-vocab --lr 3e-2 --dropout 0".split()


def test_characters_that_t5_lacks_are_read(real_tokens_t5, tmp_path, score):
    main(args(*BY_HEART, "--model", real_tokens_t5, "--data", TRAINING / "korean", "--out", tmp_path))
    result = score("--run", tmp_path)
    assert (result["overall"]["correct"], result["unreadable"]) == (4, 0)


@pytest.mark.parametrize(
    "system,outputs",
    [
        ("", ["ASK { ?x < 3 }", "ASK { ^p ?y }"]),
        ("--target canonical --epochs 200 --lr 1e-2", ["f(g(a,^b))", "g(c,f)"]),
    ],
)
def test_characters_that_t5_lacks_are_written(real_tokens_t5, tmp_path, score, system, outputs):
    rows = list(zip(["is it small", "who points here"], outputs, strict=True))
    folder = folder_of(tmp_path / "data", train=rows, dev=rows, test=rows)
    main(args(*BY_HEART, *system.split(), "--model", real_tokens_t5, "--data", folder, "--out", tmp_path / "run"))
    assert score("--run", tmp_path / "run")["overall"]["correct"] == 2


def test_inputs_are_read_as_they_are_written(real_tokens_t5, tmp_path, score):
    rows = nanocogs.dataset(TRAINING / "as_written").rows("train")
    folder = folder_of(tmp_path / "data", train=rows, dev=rows)
    main(args("--max-steps", 1, "--model", real_tokens_t5, "--data", folder, "--out", tmp_path / "run"))
    codec = Codec(t5_load.load_tokenizer(str(tmp_path / "run")), runs.read(tmp_path / "run")["inputs"])
    for row in rows:
        assert codec.text(codec.source(row.sentence)[:-1]) == row.sentence
    typed = "mail bob.k@acme.com, please"
    assert score("--run", tmp_path / "run", "--sentence", typed, "--max-length", 1)["sentence"] == typed


@pytest.mark.parametrize(
    "name,flags,unwritable",
    [
        ("new_names", "--target canonical", 0),
        ("new_names", "--target canonical --trim-vocab", 2),
        ("unwritable", "", 2),
    ],
)
def test_gold_that_the_model_cannot_write_is_counted(real_tokens_t5, tmp_path, score, name, flags, unwritable):
    main(
        args(*flags.split(), "--max-steps", 1, "--model", real_tokens_t5, "--data", TRAINING / name, "--out", tmp_path)
    )
    result = score("--run", tmp_path, "--max-length", 2)
    assert result["unwritable"] == result["overall"]["causes"].get("unwritable", 0) == unwritable


def test_the_limit_of_length_is_above_trainings_longest_output(small_t5, tmp_path, score):
    rows = [("Ada saw a fox " * 20, "sing " * 200), ("Leo saw a owl " * 20, "sing " * 200)]
    folder = folder_of(tmp_path / "data", train=rows, dev=rows, test=[("Ada", "sing " * 200)])
    main(args("--max-steps", 5, "--lr", 0.03, "--model", small_t5, "--data", folder, "--out", tmp_path / "run"))
    assert len(score("--run", tmp_path / "run", "--sentence", "Ada")["lf"].split()) > 200
