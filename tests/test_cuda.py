"""The CUDA path against the CPU's. These skip without a GPU."""

import json

import pytest
import torch
from conftest import args
from test_training import random_examples, random_model
from torch.nn.attention import SDPBackend, sdpa_kernel

import evaluate
import run_folder
import train_mlm
import train_seq2seq
from decode import greedy
from training import Learner

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


def gradient(model):
    Learner(model).backward(random_examples(32))
    return torch.cat([p.grad.flatten().cpu() for p in model.parameters()])


def test_fused_attention_gives_the_cpus_gradient():
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        on_gpu = gradient(random_model().cuda())
    assert torch.cosine_similarity(on_gpu, gradient(random_model()), 0) > 0.99


def test_a_step_never_makes_the_host_wait():
    learner, examples = Learner(random_model(0.1).cuda()), random_examples(32)
    first = learner.update(examples, 1e-2)
    torch.cuda.set_sync_debug_mode("error")  # any wait now raises
    try:
        losses = [learner.update(examples, 1e-2) for _ in range(9)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1] < first


def test_greedy_gives_the_cpus_output():
    model, sources = random_model().eval(), [example.source for example in random_examples(9)]
    expected = greedy(model, sources, list(range(1, 10)))
    assert greedy(model.cuda(), sources, list(range(1, 10))) == expected


@pytest.mark.parametrize("head", ["tagger", "decoder"])
def test_a_parser_end_to_end(tmp_path, capsys, head):
    flags = "--size tiny --target frames --data builtin --max-steps 600 --batch-size 32 --device cuda --head"
    train_seq2seq.main(args(*flags.split(), head, "--out", tmp_path))
    evaluate.main(args("--run", tmp_path, "--split", "test", "--json", "--device", "cuda"))
    assert json.loads(capsys.readouterr().out)["overall"]["percent"] > 30


def test_a_language_model_end_to_end(small_bert, tmp_path):
    flags = "--recipe shifted --data builtin --epochs 3 --per-cell 3 --device cuda --model"
    train_mlm.main(args(*flags.split(), small_bert, "--out", tmp_path))
    assert run_folder.read(tmp_path)["dev_loss"] < 4.5
