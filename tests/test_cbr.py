"""The cue-based model against its equations."""

import math

import pytest
import torch

from data import EOS, PAD, Example
from model import collate, generate
from nanocogs.parsers import cbr


def build(kind=cbr.LanguageModel, **changes):
    torch.manual_seed(0)
    model = kind(cbr.Config(20, 0.0, 8, **changes)).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    return model


def plain(model, ids):
    """The state after each token, one vector at a time."""

    def block(layers, *parts):
        x = layers[0].weight @ torch.cat(parts) + layers[0].bias
        return torch.tanh((x - x.mean()) / (x.var(unbiased=False) + 1e-5).sqrt() * layers[1].weight + layers[1].bias)

    h, memory, states = torch.zeros(8), [], []
    for token in ids:
        e, a = model.embedding.weight[token], torch.zeros(8)
        q = block(model.cue, e, h)
        weights = [math.exp(q @ k / math.sqrt(8)) if model.config.attention == "learnt" else 1 for k, _ in memory]
        if model.config.attention != "none":
            a = sum((weight / sum(weights) * v for weight, (_, v) in zip(weights, memory, strict=True)), a)
        k, v, h = block(model.update[1], block(model.update[0], e, q, a, h)).split(8)
        memory.append((k, v))
        states.append(h)
    return torch.stack(states)


@pytest.mark.parametrize("attention", ["learnt", "uniform", "none"])
@torch.no_grad()
def test_the_states_follow_the_equations_and_no_later_word(attention):
    model, rows = build(attention=attention), [[0, 5, 6, 7, 5, 9], [0, 5, 6, 11, 12, 13]]
    states = model.encode(torch.tensor(rows))
    torch.testing.assert_close(states, torch.stack([plain(model, row) for row in rows]), atol=1e-4, rtol=1e-4)
    assert states[0, :3].equal(states[1, :3]) and not states[0, 3].allclose(states[1, 3])


@pytest.mark.parametrize("alpha", [1.0, 5.0])
@torch.no_grad()
def test_the_loss_mixes_the_next_word_and_this_words_tag(alpha):
    model, examples = build(tags=4, alpha=alpha), [Example([5, 6, 7], [1, 0, 3]), Example([9], [2])]
    word = tag = 0
    for words, tags in examples:
        h = plain(model, [PAD, *words])
        word -= sum((model.embedding.weight @ h[i]).log_softmax(0)[w] for i, w in enumerate(words))
        tag -= sum(model.tagger(h[i + 1]).log_softmax(0)[t] for i, t in enumerate(tags) if t)
    batch = collate(examples, torch.device("cpu"))
    assert float(model(batch)) == pytest.approx(float(word), rel=1e-4)
    assert float(model.train()(batch)) == pytest.approx(float(word + alpha * tag) / (1 + alpha), rel=1e-4)


@torch.no_grad()
def test_as_a_parser_it_goes_on_from_its_source_whatever_the_padding():
    model, sources = build(cbr.CBR), [[5, 6, 7, 8, EOS], [9, EOS], [4, 4, EOS]]
    for source, written in zip(sources, generate(model, sources, [3, 9, 6]), strict=True):
        states = plain(model, [*source, PAD, *written[:-1]])[len(source) :]
        assert model.logits(states).argmax(-1).tolist() == written


def test_the_tagger_sees_later_words_and_no_padding():
    torch.manual_seed(0)
    model = cbr.Tagger(cbr.Config(20, width=8, tags=3)).eval()
    alone = model.encode(torch.tensor([[5, 6, 7, EOS]]))[0]
    batch = model.encode(torch.tensor([[5, 6, 7, EOS, PAD, PAD], [5, 6, 9, EOS, PAD, PAD], [4, 4, 4, 4, 4, EOS]]))
    torch.testing.assert_close(batch[0, :4], alone)
    assert not torch.allclose(batch[1, 0], alone[0], atol=1e-4)
