"""The baselines, outputs that are not LFs, and fresh variables."""

import json
import shutil
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import transformers
from conftest import args, hub
from safetensors.torch import load_file

import data
import evaluate
import report
import run_folder
import t5_load
import train_mlm
import training_run
from codec import Codec
from decode import greedy
from model import EOS, PAD
from reader import tsv
from systems import cbr, cbr_tagger, fresh_variables, lstm, network, transformer
from train_seq2seq import main

ACTIONS = [
    (f"{verb} {times}", " ".join([verb.upper()] * n))
    for verb in ("hop", "spin")
    for n, times in enumerate(("once", "twice", "thrice"), 1)
]


@pytest.fixture
def actions(tmp_path):
    (folder := tmp_path / "actions").mkdir()
    for split in "train", "dev", "test":
        (folder / f"{split}.tsv").write_text(tsv(ACTIONS))
    return folder


@pytest.mark.parametrize("module,build", [(lstm, lstm.LSTM), (transformer, transformer.Transformer)])
def test_greedy_decoding_of_a_batch_is_that_of_each_row_without_a_state(module, build):
    torch.manual_seed(0)
    config = module.Config(30, width=32, as_published=True)
    model, sources, limits = build(config).eval(), [[5, 6, 7, 1], [9, 1], [8, 8, 1]], [4, 9, 7]
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    for source, limit, written in zip(sources, limits, greedy(model, sources, limits), strict=True):
        fed = torch.tensor([[PAD, *written[:-1]]])
        logits = model.logits(model.step(fed, model.begin(torch.tensor([source]), limit)))
        assert logits[0].argmax(-1).tolist() == written and (len(written) == limit or written[-1] == EOS)


def test_the_transformers_head_is_berts():
    torch.manual_seed(0)
    ours = transformer.Transformer(transformer.Config(30, width=32, as_published=True))
    for parameter in ours.parameters():
        torch.nn.init.normal_(parameter)
    theirs = transformers.BertForMaskedLM(
        transformers.BertConfig(vocab_size=30, hidden_size=32, num_attention_heads=4)
    ).cls.predictions
    theirs.transform.dense, theirs.transform.LayerNorm = ours.head[0], ours.head[2]
    theirs.decoder.weight, theirs.decoder.bias = ours.embedding.weight, ours.output_bias
    x = torch.randn(3, 32)
    torch.testing.assert_close(ours.logits(x), theirs(x))
    torch.testing.assert_close(ours.logits(x, torch.tensor([7, 2])), theirs(x)[:, [7, 2]])


@pytest.mark.parametrize("system", ["lstm", "transformer"])
def test_a_baseline_that_began_with_the_earlier_layers_resumes_with_them(actions, tmp_path, monkeypatch, system):
    flags = args("--arch", system, "--allow-overlap", "--max-steps", 2, "--data", actions, "--resume")
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as earlier, pytest.raises(InterruptedError):
        earlier.setattr(network, "as_published", lambda spec, options: spec)
        earlier.setattr(training_run, "finish", Mock(side_effect=InterruptedError))
        main.__wrapped__([*flags, "--out", "old", "--save-every", "1"])
    for folder in "old", "new":
        main([*flags, "--out", folder])
        assert ("output_bias" in load_file(f"{folder}/model.safetensors")) == (folder == "new")


def test_the_lstm_layer_is_pytorchs():
    torch.manual_seed(0)
    ours, theirs, x = lstm.Layer(8), torch.nn.LSTM(8, 8, batch_first=True), torch.randn(2, 5, 8)
    weights = ours.input.weight, ours.recurrent.weight, ours.input.bias, torch.zeros(32)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), weights, strict=True)))
    hs, end = ours(x, torch.zeros(2, 2, 8), torch.tensor([4, 4]))
    expected, (h, c) = theirs(x)
    torch.testing.assert_close((hs, end), (expected, torch.stack([h[0], c[0]], 1)))


@pytest.mark.parametrize("system", ["lstm", "transformer"])
def test_any_strings_train_and_are_scored_by_string_match(actions, tmp_path, capsys, fails, system):
    flags = f"--arch {system} --allow-overlap --lr 1e-3 --epochs 120 --dropout 0 --snapshots"
    main(args(*flags.split(), "--data", actions, "--out", run := tmp_path / "run"))
    evaluate.main(args("--run", run, "--split", "test", "--json"))
    result = json.loads(capsys.readouterr().out)
    assert (result["metric"], result["overall"]["correct"]) == ("string", 6)
    evaluate.main(args("--run", run, "--sentence", "spin twice"))
    assert capsys.readouterr().out == "SPIN SPIN\n"
    assert "its splits are train, dev, test" in fails(evaluate.main, "--run", run, "--split", "gen")
    assert "kept these: [20, 40, 60, 80, 100, 120]" in fails(evaluate.main, "--run", run, "--step", 7)
    evaluate.main(args("--run", run, "--split", "test", "--step", 20))
    report.main(args(run, "--out", tmp_path / "report"))
    assert (
        "String match" in capsys.readouterr().out and (tmp_path / "report/accuracy-over-training-actions.svg").exists()
    )


@pytest.mark.parametrize("system", ["--target canonical", "--target frames", "--head tagger", "--arch grammar"])
def test_systems_that_need_lfs_refuse_other_strings(actions, fails, system):
    assert "needs logical forms" in fails(main, *system.split(), "--data", actions, "--allow-overlap")


def test_flags_that_do_not_fit_a_system(fails, tagger_run):
    assert "--attention is for" in fails(main, "--attention", "none")
    assert "need --sample" in fails(evaluate.main, "--run", tagger_run, "--top-p", 0.9)
    assert "--size is for T5" in fails(main, "--arch", "lstm", "--size", "base")
    assert "has no --head tagger" in fails(main, "--arch", "grammar", "--head", "tagger")
    assert "does not choose its variables" in fails(evaluate.main, "--run", tagger_run, "--fresh-variables")
    assert "--arch grammar" in fails(evaluate.main, "--run", tagger_run, "--sentence", "Ada sang", "--readings")


def test_a_language_model_trains_on_bare_sentences(small_bert, tmp_path, capsys):
    rows = data.find("builtin", "").rows("train")[-200:]
    (path := tmp_path / "text.txt").write_text("".join(f"{row.sentence}\n" for row in rows))
    train_mlm.main(args("--recipe", "paper", "--model", small_bert, "--data", path, "--out", tmp_path / "run"))
    assert "held-out loss" in capsys.readouterr().out


def test_the_numbers_that_share_a_piece_are_found_from_the_tokenizer():
    codec = Codec(t5_load.load_tokenizer(hub("google-t5/t5-small")))
    numbers = fresh_variables.Numbers.of([data.Row("", f"owl ( {n} , {n} )", "") for n in range(60)], codec)
    assert len(numbers.whole) == 56 and numbers.shared == [codec.word("0")[0]] == [codec.word("59")[0]]


@pytest.mark.parametrize(
    "shares,fresh,control",
    [
        ([0.3, 0.2, 0.15, 0.35], 2, 1),  # the shared piece is likeliest, and counts for the unused numbers
        ([0.48, 0.16, 0.16, 0.2], 2, 1),  # the unused numbers together beat the used one
        ([0.7, 0.1, 0.1, 0.1], 1, 1),  # a model that means the used number gets it
    ],
)
def test_unused_numbers_compete_as_one(shares, fresh, control):
    """Token 0 is a bracket, 1 to 3 are numbers, and 4 is a shared piece. Number 1 has been used."""
    numbers, bracket, one = fresh_variables.Numbers({0}, [1, 2, 3], [4]), [1, 0, 0, 0, 0], [0, 1, 0, 0, 0]
    for pool, expected in (True, fresh), (False, control):
        choose = fresh_variables.chooser(numbers, torch.arange(5), lambda x, _: x.log(), 1, pool)
        written = [choose(torch.tensor([step]), [0])[0] for step in (bracket, one, bracket, [0, *shares])]
        assert written == [0, 1, 0, expected]


def test_fresh_variables_need_no_training_data(small_t5, small_data, tmp_path, capsys):
    folder, run = shutil.copytree(small_data, tmp_path / "data"), tmp_path / "run"
    main(args("--model", small_t5, "--data", folder, "--max-steps", 1, "--out", run))
    flags = args("--run", run, "--fresh-variables", "--max-length", 4)
    folder.rename(tmp_path / "moved")
    evaluate.main([*flags, "--sentence", "Ada sang ."])
    record = run_folder.read(run)
    assert record.pop("numbers")["after"] == ["(", ","]
    (run / "run.json").write_text(json.dumps(record))  # as earlier releases wrote it
    capsys.readouterr()
    evaluate.main([*flags, *args("--data", tmp_path / "moved", "--limit", 1, "--number-ratio", "--json")])
    assert json.loads(capsys.readouterr().out)["used_number_ratio"] > 0


def test_the_ratio_of_used_to_unused_numbers():
    """Token 2 is a bracket, and 3 to 5 are numbers, whose odds the model always puts at 6:2:1."""
    model = SimpleNamespace(embedding=torch.nn.Embedding(1, 1), begin=lambda *_: None, step=lambda ids, _: ids)
    model.logits = lambda x, _: torch.tensor([6.0, 2, 1]).log().expand(len(x), -1)
    example = [9, EOS], [2, 3, 2, 3, 2, 4, EOS]  # only the 4 is a new name after another
    ratio = fresh_variables.used_number_ratio(model, [example], fresh_variables.Numbers({2}, [3, 4, 5], []))
    assert ratio == pytest.approx(6 / 1.5)


@pytest.mark.parametrize("top_p,expected", [(1.0, [0.2, 0.5, 0.3]), (0.7, [0, 0.625, 0.375]), (0.1, [0, 1, 0])])
def test_sampling_draws_from_the_nucleus(top_p, expected):
    sentences, x = [str(i) for i in range(3000)], torch.tensor([[0.2, 0.5, 0.3]]).log()

    def draw(rows, seed=0):
        choose = fresh_variables.sampler(torch.arange(3), lambda x, _: x, sentences, top_p, seed)
        return choose(x.expand(len(rows), -1), rows)

    drawn = draw(list(range(3000)))
    assert [drawn.count(token) / 3000 for token in range(3)] == pytest.approx(expected, abs=0.03)
    assert draw([7, 2999, 4]) == [drawn[7], drawn[2999], drawn[4]]  # whatever the batch
    assert (draw(list(range(3000)), seed=1) == drawn) == (top_p == 0.1)


def test_each_way_of_sampling_has_its_own_outputs_and_scores(small_t5, small_data, tmp_path):
    main(args("--model", small_t5, "--data", small_data, "--max-steps", 1, "--out", tmp_path))
    for way in "", "--sample", "--sample --seed 1", "--sample --top-p 1e-6":
        evaluate.main(args("--run", tmp_path, "--limit", 1, "--max-length", 6, *way.split()))
    assert len(run_folder.summary(tmp_path)["scores"]) == 4
    assert len({path.read_text() for path in tmp_path.glob("decoded-*")}) == 3  # the narrowest nucleus is greedy


def test_the_cue_based_tagger_sees_later_words_and_no_padding():
    torch.manual_seed(0)
    model = cbr_tagger.Tagger(cbr.Config(20, width=8, tags=3)).eval()
    alone = model.encode(torch.tensor([[5, 6, 7, EOS]]))[0]
    batch = model.encode(torch.tensor([[5, 6, 7, EOS, PAD, PAD], [5, 6, 9, EOS, PAD, PAD], [4, 4, 4, 4, 4, EOS]]))
    torch.testing.assert_close(batch[0, :4], alone)
    assert not torch.allclose(batch[1, 0], alone[0], atol=1e-4)


def test_the_cue_based_tagger_learns(small_data, tmp_path, capsys):
    flags = "--arch cbr --head tagger --attention uniform --epochs 5 --lr 5e-3"
    main(args(*flags.split(), "--data", small_data, "--out", tmp_path))
    evaluate.main(args("--run", tmp_path, "--split", "test", "--json"))
    assert json.loads(capsys.readouterr().out)["overall"]["correct"] > 0
    assert json.loads((tmp_path / "config.json").read_text())["attention"] == "uniform"
