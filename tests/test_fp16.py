"""fp16, on a CPU: it gives fp32's loss and gradient, and where a model overflows all the same, no wrong number."""

import shutil

import pytest
import torch
from conftest import ROOT, args, hub
from test_training import before_steps, interrupted, log, weights

import t5_load
from data import Codec, Row
from model import collate
from nanocogs import devices, fast, runs
from nanocogs.datasets import builtin
from train_seq2seq import main

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])  # Flan's activations pass 65,504
def test_the_loss_and_the_gradient_are_nearly_those_of_fp32(name):
    model = fast.accelerate(t5_load.load_t5(hub(name)))
    rows = [Row(*row) for row in builtin.corpus()["dev"][:2]]
    batch = collate(Codec(t5_load.load_tokenizer(name)).examples(rows), CPU)
    found = {}
    for precision in "fp32", "fp16":
        with devices.autocast(CPU, precision):
            loss = model(batch) / len(batch.scored)
        gradients = torch.autograd.grad(1024 * loss, list(model.parameters()))
        found[precision] = loss.item(), torch.cat([gradient.flatten() for gradient in gradients])
    (loss, gradient), (its_loss, its_gradient) = found.values()
    assert its_loss == pytest.approx(loss, rel=2e-3)
    assert 0 < (its_gradient - gradient).norm() / gradient.norm() < 0.05


@pytest.fixture
def flags(small_t5, small_data):
    return args("--model", small_t5, "--data", small_data, "--batch-size", 5, "--max-steps", 6, "--precision", "fp16")


def test_the_gradient_is_unscaled_before_it_is_clipped(flags, tmp_path):
    norms = []
    with before_steps(lambda parameters: norms.append(torch.cat([p.grad.flatten() for p in parameters]).norm())):
        main([*flags, "--out", str(tmp_path)])
    assert norms[-1].item() == pytest.approx(1, rel=1e-3)


def test_a_skipped_step_is_no_divergence_and_the_scale_is_in_the_checkpoint(flags, tmp_path, monkeypatch):
    scaler = torch.GradScaler
    monkeypatch.setattr(torch, "GradScaler", lambda *given, **named: scaler(*given, init_scale=2.0**22, **named))
    finite = []
    with before_steps(lambda parameters: finite.append(all(p.grad.isfinite().all() for p in parameters))):
        main([*flags, "--out", str(tmp_path / "alone")])
    assert not finite[0] and finite[-1] and runs.read(tmp_path / "alone")["precision"] == "fp16"
    interrupted(main, [*flags, "--out", tmp_path / "run"], 4)
    main([*flags, "--out", str(tmp_path / "run"), "--resume"])
    assert weights(tmp_path / "run") == weights(tmp_path / "alone")


@pytest.fixture
def huge(tmp_path):
    """A run whose feed-forward outputs are beyond any headroom."""
    folder = shutil.copytree(ROOT / "tests/d0eb8d3/verbatim", tmp_path / "huge")
    tensors = t5_load.read_tensors(folder / "model.safetensors")
    huge = {
        name: tensor * 1e4 if "DenseReluDense" in name and "encoder" in name else tensor
        for name, tensor in tensors.items()
    }
    t5_load.write_tensors(folder / "model.safetensors", huge)
    return folder


def test_training_that_overflows_goes_on_in_fp32(flags, huge, tmp_path, capsys):
    for precision in "fp32", "fp16":
        main(args(*flags, "--model", huge, "--precision", precision, "--out", tmp_path / precision))
    assert "overflows in fp16" in capsys.readouterr().err
    assert runs.read(tmp_path / "fp16")["earlier_precisions"] == [{"precision": "fp16", "until_step": 0}]
    assert log(tmp_path / "fp16")[-1]["dev_loss"] == pytest.approx(log(tmp_path / "fp32")[-1]["dev_loss"], rel=0.05)


def test_decoding_that_overflows_goes_on_in_fp32(huge, tmp_path, score):
    written = {}
    for precision in "fp32", "fp16":
        path = tmp_path / f"{precision}.tsv"
        flags = "--limit", 1, "--max-length", 20, "--greedy", "--precision", precision, "--verdicts", path
        used = score("--run", huge, *flags)["precision"]
        written[used] = path.read_text()
    assert written["fp32"] == written["fp16, then fp32"]
