"""--trim-vocab: from outside, a trimmed model is the whole one, in which other tokens cannot be written."""

import copy

import pytest
import torch
import torch.nn.functional as F

from data import Example
from model import NEG_INF, T5, Batch, T5Config, collate, generate
from nanocogs import fast
from nanocogs.parsers import trimming

EXAMPLES = [Example([40, 17, 1], [23, 40, 1]), Example([9, 1], [31, 31, 23, 1])]
KEPT = [0, 1, 9, 17, 23, 31, 40]
BATCH = collate(EXAMPLES, torch.device("cpu"))


@pytest.fixture(params=["tied", "untied"])
def models(request):
    """The trimmed model, and a plain one that forbids the other tokens."""
    torch.manual_seed(0)
    plain = T5(T5Config(50, 16, 4, 32, 1, 1, 2, tie_word_embeddings=request.param == "tied")).eval()
    trimmed = fast.accelerate(copy.deepcopy(plain))
    assert trimming.trim(trimmed, EXAMPLES, []) == KEPT
    others = torch.tensor([token not in KEPT for token in range(50)])
    plain.logits = lambda x: T5.logits(plain, x).masked_fill(others, NEG_INF)
    return trimmed, plain


def by_hand(logits, labels):
    return -(logits.log_softmax(-1).gather(1, labels[:, None])[:, 0] * (1 + (labels == 31))).sum()


def in_place(logits, labels):
    logits[:, 40] += 2
    return F.cross_entropy(logits, labels)


@pytest.mark.parametrize(
    "loss",
    [
        lambda logits, labels: F.cross_entropy(logits.float(), labels, reduction="sum"),
        lambda logits, labels: F.cross_entropy(logits, labels, torch.arange(50.0), ignore_index=23),
        by_hand,
        in_place,
    ],
)
def test_any_loss_sees_the_codecs_ids(models, monkeypatch, loss):
    monkeypatch.setattr(Batch, "loss", lambda batch, logits: loss(logits, batch.target.flatten()[batch.scored]))
    losses = [model(BATCH) for model in models]
    torch.testing.assert_close(*losses)
    sum(losses).backward()
    trimmed, plain = (model.embedding.weight.grad for model in models)
    torch.testing.assert_close(trimmed, plain[KEPT], atol=1e-5, rtol=1e-4)


def test_it_reads_any_token_writes_the_codecs_ids_and_saves_whole_tables(models):
    trimmed, plain = models
    sources = [[40, 17, 1], [5, 48, 1]]
    assert generate(trimmed, sources, [9, 9]) == generate(plain, sources, [9, 9])
    torch.testing.assert_close(trimmed.encode(torch.tensor(sources)), plain.encode(torch.tensor(sources)))
    torch.testing.assert_close(trimmed.state_dict(), plain.state_dict())


def test_the_faster_layers_and_the_trimming_step_aside_for_torch_compile(models):
    trimmed, plain = models
    torch.testing.assert_close(torch.compile(trimmed, fullgraph=True, backend="eager")(BATCH), plain(BATCH))


def test_an_embedding_that_was_frozen_stays_so():
    model = T5(T5Config(50, 16, 4, 32, 1, 1, 2))
    model.embedding.requires_grad_(False)
    trimming.trim(model, EXAMPLES, [])
    model(BATCH).backward()
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == ["embedding.weight"]
