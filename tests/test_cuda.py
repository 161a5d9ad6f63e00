"""The CUDA path against the CPU's. These skip without a GPU."""

import pytest
import torch
from conftest import args
from test_training import random_examples, random_model, trained
from torch.nn.attention import SDPBackend, sdpa_kernel

import train_mlm
import train_seq2seq
from model import generate
from nanocogs import runs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_fused_attention_gives_the_cpus_gradient(tmp_path, precision):
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        _, on_gpu = trained(random_model().cuda(), random_examples(32), tmp_path, precision)
    assert torch.cosine_similarity(on_gpu, trained(random_model(), random_examples(32), tmp_path)[1], 0) > 0.99


def test_greedy_gives_the_cpus_output():
    model, sources = random_model().eval(), [example.source for example in random_examples(9)]
    expected = generate(model, sources, list(range(1, 10)))
    assert generate(model.cuda(), sources, list(range(1, 10))) == expected


@pytest.mark.parametrize("head", ["tagger", "decoder"])
def test_a_parser_end_to_end(tmp_path, score, head):
    flags = "--size tiny --target frames --data builtin --max-steps 600 --batch-size 32 --device cuda --head"
    train_seq2seq.main(args(*flags.split(), head, "--out", tmp_path))
    assert score("--run", tmp_path, "--split", "test", "--device", "cuda")["overall"]["percent"] > 30


def test_a_language_model_end_to_end(small_bert, tmp_path):
    flags = "--recipe shifted --data builtin --epochs 3 --per-cell 3 --device cuda --model"
    train_mlm.main(args(*flags.split(), small_bert, "--out", tmp_path))
    assert runs.read(tmp_path)["dev_loss"] < 4.5
