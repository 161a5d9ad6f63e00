"""train_mlm.py --arch t5, gpt2 and cbr."""

import math
import shutil
from pathlib import Path
from statistics import fmean

import pytest
import torch
import transformers
from conftest import ROOT, args
from language_models import column, run, save_gpt2, token_bits, values

import nanocogs
import train_mlm
from nanocogs import runs


def own_sentences(folder, dev):
    folder.mkdir()
    (folder / "train.txt").write_text("It is here .\nThe heron is hungry .\n")
    (folder / "dev.txt").write_text(dev)
    return folder


@torch.no_grad()
def t5_bits(source, text, word):
    """Of each of the word's tokens, after the sentinel."""
    model = transformers.T5ForConditionalGeneration.from_pretrained(source)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    labels = tokenizer(f"<extra_id_0> {word}", add_special_tokens=False, return_tensors="pt").input_ids
    ids = tokenizer(text.replace("[MASK]", "<extra_id_0>"), return_tensors="pt").input_ids
    log_p = model(ids, labels=labels).logits[0].log_softmax(-1)
    return [-log_p[i, token].item() / math.log(2) for i, token in enumerate(labels[0])][1:]


def test_t5_against_transformers(real_tokens_t5):
    model = nanocogs.load(real_tokens_t5)
    for text, word in ("The cat [MASK] a mat slept.", "on"), ("A [MASK] ran.", "hedgehog"), ("[MASK] sang.", "Ada"):
        assert model.surprisal(text, word) == pytest.approx(sum(t5_bits(real_tokens_t5, text, word)), abs=1e-3)
    assert model.words("A hedgehog ran.")[1][1] == pytest.approx(model.surprisal("A [MASK] ran.", "hedgehog"), abs=1e-3)
    with pytest.raises(nanocogs.UserError, match="special token"):
        model.words("A </s> ran.")


def test_t5s_dev_loss_is_of_a_word_at_a_sentinel(real_tokens_t5, tmp_path):
    folder = own_sentences(tmp_path / "data", "Hedgehogs .\n")  # which is one word, as it is normally written
    train_mlm.main(args("--arch", "t5", "--model", real_tokens_t5, "--data", folder, "--out", tmp_path / "run"))
    expected = fmean(t5_bits(real_tokens_t5, "[MASK]", "Hedgehogs.")) * math.log(2)
    assert runs.read(tmp_path / "run")["dev_loss"] == pytest.approx(expected, abs=1e-4)


def test_a_t5_run_holds_no_weights_and_scores_probes_as_it_did(real_tokens_t5, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = own_sentences(tmp_path / "data", "It is .\n")
    (folder / "train.txt").write_text("Emma ate the cake on the table .\nThe table burned .\n")
    train_mlm.main(args("--arch", "t5", "--model", real_tokens_t5, "--data", folder))
    made = Path(f"runs/mlm-{real_tokens_t5.name}-data-seed0")
    assert not list(made.glob("*.safetensors"))
    (stored, _) = runs.summary(made)["surprisal"]["generated"]["cells"]["example_subject"]["1"]["word"]
    assert stored == pytest.approx(sum(t5_bits(real_tokens_t5, "The cake [MASK] the table burned.", "on")), abs=1e-3)
    Path("p.tsv").write_text("sentence\ttarget\nThe cake [MASK] the table burned .\ton\n")
    assert column(run(capsys, "--run", made, "--probes", "p.tsv")[0]) == pytest.approx([stored], abs=1e-3)
    assert column(run(capsys, "--run", made, "--probes", "p.tsv", "--as-written")[0]) != [stored]


def test_t5_gets_the_tables_and_the_controls(small_t5, small_data, tmp_path, capsys):
    train_mlm.main(args("--arch", "t5", "--model", small_t5, "--data", small_data, "--per-cell", 1, "--out", tmp_path))
    cells = runs.summary(tmp_path)["surprisal"]["generated"]["cells"]
    assert "Table 3" in capsys.readouterr().out and "pp_at_27" in cells and "pp_moved" not in cells
    assert cells["object_pp"]["1"]["any"][0] < cells["object_pp"]["1"]["word"][0]


def test_gpt2_gets_the_data_as_it_is_normally_written(tmp_path):
    source = save_gpt2(tmp_path / "gpt2")
    folder = own_sentences(tmp_path / "data", "The heron is , is it ?\n")
    train_mlm.main(args("--arch", "gpt2", "--model", source, "--data", folder, "--out", tmp_path / "run"))
    text = "The heron is, is it?"
    ids = transformers.AutoTokenizer.from_pretrained(source)(text).input_ids
    bits = token_bits(transformers.GPT2LMHeadModel.from_pretrained(source), 0, ids)
    assert runs.read(tmp_path / "run")["dev_loss"] == pytest.approx(fmean(bits) * math.log(2), abs=1e-4)
    assert sum(values(nanocogs.load(tmp_path / "run").words(text))) == pytest.approx(sum(bits), abs=1e-3)


def test_the_cue_based_model_learns_and_its_run_gives_its_dev_loss(small_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "data"
    folder.mkdir()
    shutil.copy(small_data / "train.tsv", folder)
    line = (folder / "train.tsv").read_text().splitlines()[0]
    (folder / "dev.tsv").write_text(line)
    flags = "--arch cbr --attention uniform --alpha 0.5 --max-steps 6 --batch-size 8 --per-cell 1 --precision fp32"
    train_mlm.main(args(*flags.split(), "--data", folder))
    made = Path("runs/mlm-cbr-uniform-alpha0.5-data-seed0")
    record = runs.summary(made)
    assert record["dev_loss"] < record["surprisal"]["uniform"] * math.log(2) - 0.3
    model = nanocogs.load(made)
    bits = values(model.words(line.split("\t")[0]))
    assert fmean(bits) * math.log(2) == pytest.approx(record["dev_loss"], abs=1e-4)
    assert math.isnan(model.words("Quux")[0][1])


def test_a_stored_cue_based_run_gives_the_bits_that_it_recorded():
    folder = ROOT / "tests/c84d912/cbr-lm"
    words, bits = zip(*runs.summary(folder)["surprisal"]["profile"], strict=True)
    assert values(nanocogs.load(folder).regions(words)) == pytest.approx(bits, abs=1e-3)


@pytest.mark.parametrize(
    "flags,message",
    [
        ("--arch cbr --model BERT", "--model is of no use"),
        ("--arch cbr --alpha 1", "this data has none"),
        ("--arch t5 --recipe paper", "only the recipe `pretrained`"),
        ("--arch t5 --model BERT", "not a T5"),
        ("--arch gpt2 --model BERT", "is masked"),
    ],
)
def test_refusals(small_bert, tmp_path, fails, flags, message):
    given = [small_bert if flag == "BERT" else flag for flag in flags.split()]
    folder = own_sentences(tmp_path / "data", "It is .\n")
    assert message in fails(train_mlm.main, *given, "--data", folder, "--out", tmp_path / "run")
