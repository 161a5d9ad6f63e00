"""Each target learns and comes back as LFs; bad flags and data are refused before training."""

import json
import shutil

import pytest
import torch
from conftest import args, hub

import data
import evaluate
import grammar
import run_folder
import t5_load
import train_seq2seq
from codec import Codec
from decode import Parser
from reader import tsv
from targets import Frames
from train_seq2seq import choose_recipe, main, parse_flags


@pytest.fixture
def few_rows(tmp_path):
    """Eight short rows, which are train, dev and test at once."""
    rows = [row for row in grammar.corpus()["train"] if 3 < len(row[0].split()) < 7][:8]
    (folder := tmp_path / "data").mkdir()
    for split in "train", "dev", "test":
        (folder / f"{split}.tsv").write_text(tsv(rows))
    return folder


def test_the_default_is_the_papers_recipe():
    flags = parse_flags(["--size", "base"])
    recipe = choose_recipe(flags)
    assert (flags.model, flags.init, flags.target, flags.head) == (
        "google-t5/t5-base",
        "pretrained",
        "verbatim",
        "decoder",
    )
    assert (recipe.epochs, recipe.batch_size, recipe.lr, flags.trim_vocab) == (4, 64, 3e-4, False) and recipe.patience
    assert not recipe.like_lengths and choose_recipe(parse_flags(["--like-lengths"])).like_lengths


@pytest.mark.parametrize(
    "system",
    ["--target verbatim", "--target verbatim --trim-vocab", "--target canonical", "--target frames", "--head tagger"],
)
def test_each_system_can_learn_a_few_rows_by_heart(small_t5, few_rows, tmp_path, capsys, system):
    flags = f"{system} --allow-overlap --epochs 130 --lr 1e-2 --dropout 0 --patience 0"
    main(args(*flags.split(), "--model", small_t5, "--data", few_rows, "--out", tmp_path / "run"))
    for constraint in [], ["--unconstrained"]:
        evaluate.main(args("--run", tmp_path / "run", "--split", "test", "--json", *constraint))
        result = json.loads(capsys.readouterr().out)
        assert (result["overall"]["correct"], result["hit_limit"]) == (8, 0)


def test_trimming_leaves_other_words_as_they_were_and_readable(small_t5, few_rows, tmp_path):
    flags = "--target frames --allow-overlap --epochs 40 --lr 1e-2"
    main(args(*flags.split(), "--model", small_t5, "--data", few_rows, "--out", tmp_path / "run"))
    parser = Parser(tmp_path / "run")
    changed = (parser.model.embedding.weight != t5_load.load_t5(str(small_t5)).embedding.weight).any(1)
    assert changed.nonzero()[:, 0].tolist() == parser.record["vocabulary"]
    assert parser.codec.id("otter") not in parser.record["vocabulary"]
    assert "otter (" in parser.parse(["A otter fell ."])[0].lf


def test_gen_has_no_say_in_the_weights(small_t5, small_data, tmp_path):
    other = shutil.copytree(small_data, tmp_path / "data")
    for split in "test", "gen":
        (other / f"{split}.tsv").write_text("A camel sang .\tcamel ( 1 )\tx\n")
    for name, folder in ("a", small_data), ("b", other):
        main(
            args(
                "--model", small_t5, "--target", "frames", "--max-steps", 3, "--data", folder, "--out", tmp_path / name
            )
        )
    for name in run_folder.MODEL_FILES:
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_t5s_own_tokenizer_carries_each_target():
    tokenizer, rows = t5_load.load_tokenizer(hub("google-t5/t5-small")), data.find("builtin", "").rows("train")[-400:]
    frames, tagged = Frames.fit(rows)
    codec = Codec(tokenizer, frames)
    for row, tags in zip(rows, tagged, strict=True):
        assert list(codec.source(row.sentence)) == tokenizer.encode(row.sentence).ids
        assert list(codec.encode(row.lf.split())) == tokenizer.encode(row.lf).ids
        written = codec.encode(codec.interleave(row.sentence, tags))[:-1]
        assert codec.separate(written) == (data.words(row.sentence), tags)


def test_lfs_beyond_frames_are_counted(small_t5, few_rows, tmp_path, capsys):
    with open(few_rows / "train.tsv", "a") as file:
        file.write("Ada sang .\tAda ( 1 ) ; sing ( 2 ) AND between ( 2 , 1 , 1 )\tx\n")
    main(
        args("--model", small_t5, "--head", "tagger", "--allow-overlap", "--data", few_rows, "--out", tmp_path / "run")
    )
    assert "cannot express 1 of 9" in capsys.readouterr().err
    assert run_folder.read(tmp_path / "run")["inexpressible"] == 1


def test_bad_data_is_refused_before_training(small_t5, few_rows, tmp_path, fails):
    flags = "--model", small_t5, "--data", few_rows, "--out", tmp_path / "run"
    assert "8 test sentence(s) occur in train" in fails(main, *flags)
    assert "none of COGS's held-out words" in fails(main, *flags, "--allow-overlap", "--nonce")
    (few_rows / "train.tsv").write_text("Ada sang .\t{Ada} ( 1 )\tx\n")
    assert "cannot reproduce '{Ada}'" in fails(main, *flags)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "flags,message",
    [
        ("--epochs 0", "at least 1"),
        ("--lr nan", "--lr"),
        ("--minutes inf", "--minutes"),
        ("--batch-size many", "invalid int"),
        ("--head tagger --target verbatim", "cannot write"),
        ("--size tiny --init pretrained", "no pretrained weights"),
        ("--device tpu", "choose cpu"),
        (f"--device cuda:{torch.cuda.device_count()}", "CUDA GPUs"),
        ("--data no/such/folder", "neither a file"),
    ],
)
def test_impossible_flags(fails, flags, message):
    assert message in fails(main, *flags.split())


@pytest.mark.parametrize("system", ["", "--target canonical"])
def test_a_small_set_has_its_own_recipe_and_flags_still_count(small_t5, small_data, tmp_path, capsys, system):
    flags = args("--model", small_t5, *system.split(), "--max-steps", 1, "--lr", 0.02)
    main([*flags, "--data", str(small_data), "--out", str(tmp_path / "own")])
    assert "a small set" in capsys.readouterr().err
    record = run_folder.read(tmp_path / "own")
    assert (record["recipe"], record["flags"]["batch_size"], record["flags"]["lr"]) == ("small", 16, 0.02)
    assert record["flags"]["epochs"] > 10
    main([*flags, "--data", "builtin", "--out", str(tmp_path / "builtin")])
    assert "a small set" not in capsys.readouterr().err
    assert run_folder.read(tmp_path / "builtin")["flags"]["epochs"] == 4


def test_a_small_run_that_began_with_the_papers_recipe_keeps_it(small_t5, small_data, tmp_path, monkeypatch, capsys):
    flags = args("--model", small_t5, "--data", small_data, "--out", tmp_path, "--resume")
    with monkeypatch.context() as patch:
        patch.setattr(train_seq2seq, "small_recipe", lambda *_: None)
        main(flags)
    assert "40 steps are too few" in capsys.readouterr().err
    main(flags)
    assert "already finished" in capsys.readouterr().err


def test_seeds_are_the_runs_that_each_seed_gives(small_t5, small_data, tmp_path, fails):
    flags = args("--model", small_t5, "--data", small_data, "--max-steps", 2)
    main(["--seeds", "0", "1", "1", *flags, "--out", str(tmp_path / "all")])
    main([*flags, "--seed", "1", "--out", str(tmp_path / "one")])
    zero, one, only = ((tmp_path / run / "model.safetensors").read_bytes() for run in ("all/seed0", "all/seed1", "one"))
    assert zero != one == only
    evaluate.main(args("--run", tmp_path / "all", "--limit", 1, "--max-length", 2))
    assert len(list(tmp_path.glob("all/seed*/scores-*"))) == 2
    assert "not both" in fails(main, *flags, "--seed", 3, "--seeds", 1, 2)
    assert "is for one run" in fails(evaluate.main, "--run", tmp_path / "all", "--verdicts", tmp_path / "v.tsv")


@pytest.mark.parametrize(
    "system,outputs",
    [
        ("", ["ASK { ?x < 3 }", "ASK { ^p ?y }"]),
        ("--target canonical --epochs 300 --lr 1e-2", ["f(g(a,^b))", "g(c,f)"]),
    ],
)
def test_outputs_with_characters_that_t5_lacks_are_learnt(tmp_path, capsys, system, outputs):
    tokenizer = t5_load.load_tokenizer(hub("google-t5/t5-small"))
    torch.manual_seed(0)
    t5_load.save(tmp_path, t5_load.T5(t5_load.T5Config(32128, 16, 8, 32, 1, 1, 2)), tokenizer)
    (folder := tmp_path / "data").mkdir()
    for split in "train", "dev", "test":
        (folder / f"{split}.tsv").write_text(tsv(zip(["is it small", "who points here"], outputs, strict=True)))
    flags = f"--allow-overlap --lr 3e-2 --dropout 0 {system}"
    main(args(*flags.split(), "--model", tmp_path, "--data", folder, "--out", tmp_path / "run"))
    evaluate.main(args("--run", tmp_path / "run", "--json"))
    assert json.loads(capsys.readouterr().out)["overall"]["correct"] == 2
