"""Cached against uncached, batched against single, and outputs that are stored."""

import json
import shutil

import pytest
import torch

import decode
import t5_load
from decode import Parser, greedy, within
from model import EOS, PAD, T5, T5Config
from training import pad


@pytest.fixture
def model():
    """Random, but with a head of its own so that it does not repeat itself, and so ends at various lengths."""
    torch.manual_seed(3)
    return T5(T5Config(12, 16, 4, 32, 2, 2, 3, tie_word_embeddings=False)).eval()


@torch.no_grad()
def uncached(model, source, limit):
    tokens = [PAD]
    while len(tokens) <= limit and tokens[-1] != EOS:
        tokens.append(model.logits(model.decode(pad([tokens]), model.read(pad([source]))))[0, -1].argmax().item())
    return tokens[1:]


def test_batched_and_cached_equals_single_and_uncached(model):
    sources = [torch.randint(2, 12, (n,)).tolist() for n in range(1, 25)]
    limits = [140, *torch.randint(1, 30, (23,)).tolist()]
    outputs = greedy(model, sources, limits)
    assert outputs == [uncached(model, *pair) for pair in zip(sources, limits, strict=True)]
    assert len({len(output) for output in outputs}) > 5 and len({output[-1] == EOS for output in outputs}) == 2


@pytest.mark.parametrize("context", [1, 3, 12])  # the shorter, the more guesses are wrong
def test_guessing_saves_steps_and_changes_nothing(model, monkeypatch, context):
    monkeypatch.setattr(decode, "CONTEXT", context)
    sources, limits, steps = [torch.randint(2, 12, (n,)).tolist() for n in range(1, 13)], list(range(60, 72)), []
    plain = greedy(model, sources, limits, guess=False)
    assert greedy(model, sources, limits) == plain
    model.decoder.register_forward_hook(lambda *_: steps.append(1))
    assert [greedy(model, [source], [limit])[0] for source, limit in zip(sources, limits, strict=True)] == plain
    assert len(steps) < 0.9 * sum(map(len, plain))


def test_a_trimmed_row_sees_only_trainings_tokens_and_its_own(model):
    sources = [[token] * 3 for token in range(3, 12)]
    outputs = greedy(model, sources, [9] * 9, within(model, [2], sources))
    assert all(set(output) <= {2, source[0]} for source, output in zip(sources, outputs, strict=True))
    assert any(source[0] in output for source, output in zip(sources, outputs, strict=True))


def test_stored_outputs_survive_a_torn_write_and_never_outlive_their_weights(tagger_run, tmp_path):
    folder = shutil.copytree(tagger_run, tmp_path / "run", ignore=shutil.ignore_patterns("decoded-*"))
    sentences = ["Ada sang .", "The owl fell .", "Leo saw a fox ."]
    first, anew = Parser(folder).parse_all(sentences)
    assert anew == 3 and Parser(folder).parse_all(sentences) == (first, 0)
    (stored,) = folder.glob("decoded-*")
    stored.write_bytes(stored.read_bytes()[:-9])
    assert Parser(folder).parse_all(sentences) == (first, 1)
    assert len([json.loads(line) for line in stored.read_text().splitlines()]) == 3
    assert Parser(folder, constrain=False).parse_all(sentences)[1] == 3
    tensors = t5_load.read_tensors(folder / "model.safetensors")
    t5_load.write_tensors(folder / "model.safetensors", {name: -tensor for name, tensor in tensors.items()})
    assert Parser(folder).parse_all(sentences)[1] == 3
