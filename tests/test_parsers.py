"""The baselines, and the other rules of decoding."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from conftest import hub

import t5_load
from data import EOS, PAD, Codec, Row
from model import T5, T5Config, generate, greedy, pad
from nanocogs import fresh_variables
from nanocogs.parsers import lstm, search, transformer, trimming
from nanocogs.parsers.word_level import word_tokenizer


@pytest.mark.parametrize("module,build", [(lstm, lstm.LSTM), (transformer, transformer.Transformer)])
def test_a_baselines_batch_is_decoded_as_each_row_is_without_a_state(module, build):
    torch.manual_seed(0)
    model = build(module.Config(30, width=32, as_published=True)).eval()
    sources, limits = [[5, 6, 7, 1], [9, 1], [8, 8, 1]], [4, 9, 7]
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    for source, limit, written in zip(sources, limits, generate(model, sources, limits), strict=True):
        fed = torch.tensor([[PAD, *written[:-1]]])
        logits = model.step(fed, model.begin(torch.tensor([source]), limit))
        assert logits[0].argmax(-1).tolist() == written and (len(written) == limit or written[-1] == EOS)
    alone = [search.beam_search(model, [source], [limit], 3)[0] for source, limit in zip(sources, limits, strict=True)]
    assert search.beam_search(model, sources, limits, 3) == alone


def test_the_transformers_head_is_berts():
    torch.manual_seed(0)
    ours = transformer.Transformer(transformer.Config(30, width=32, as_published=True))
    for parameter in ours.parameters():
        torch.nn.init.normal_(parameter)
    config = transformers.BertConfig(vocab_size=30, hidden_size=32, num_attention_heads=4, num_hidden_layers=1)
    theirs = transformers.BertForMaskedLM(config).cls.predictions
    theirs.transform.dense, theirs.transform.LayerNorm = ours.head[0], ours.head[2]
    theirs.decoder.weight, theirs.decoder.bias = ours.embedding.weight, ours.output_bias
    x = torch.randn(3, 32)
    torch.testing.assert_close(ours.logits(x), theirs(x))


def test_the_lstm_layer_is_pytorchs():
    torch.manual_seed(0)
    ours, theirs, x = lstm.Layer(8), torch.nn.LSTM(8, 8, batch_first=True), torch.randn(2, 5, 8)
    weights = ours.input.weight, ours.recurrent.weight, ours.input.bias, torch.zeros(32)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), weights, strict=True)))
    hs, end = ours(x, torch.zeros(2, 2, 8), torch.tensor([4, 4]))
    expected, (h, c) = theirs(x)
    torch.testing.assert_close((hs, end), (expected, torch.stack([h[0], c[0]], 1)))


@pytest.fixture
def model():
    """Random, but with a head of its own so that it does not repeat itself, and so ends at various lengths."""
    torch.manual_seed(3)
    return T5(T5Config(12, 16, 4, 32, 2, 2, 3, tie_word_embeddings=False)).eval()


@pytest.mark.parametrize("width", [2, 5])
def test_beams_give_what_transformers_gives(model, tmp_path, width):
    t5_load.save(tmp_path, model, word_tokenizer([]))
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(tmp_path)
    sources = [torch.randint(2, 12, (n,)).tolist() for n in range(1, 41)]
    for limit in 4, 25:
        expected = theirs.generate(
            pad(sources), attention_mask=pad(sources) != PAD, num_beams=width, max_new_tokens=limit
        )
        expected = [row[: row.index(EOS) + 1] if EOS in row else row for row in expected[:, 1:].tolist()]
        assert search.beam_search(model, sources, [limit] * 40, width) == expected
    assert expected != generate(model, sources, [25] * 40) and len(set(map(len, expected))) > 2


def test_a_trimmed_row_sees_only_trainings_tokens_and_its_own(model):
    sources = [[token] * 3 for token in range(3, 12)]
    narrowed = trimming.Narrowed(model, [0, 2], sources)
    by_rule = generate(narrowed, sources, [9] * 9)
    for outputs in by_rule, search.beam_search(narrowed, sources, [9] * 9, 2):
        assert all(set(output) <= {0, 2, source[0]} for source, output in zip(sources, outputs, strict=True))
        assert any(source[0] in output for source, output in zip(sources, outputs, strict=True))


def test_the_numbers_that_share_a_piece_are_found_from_the_tokenizer():
    codec = Codec(t5_load.load_tokenizer(hub("google-t5/t5-small")))
    described, _ = fresh_variables.describe([Row("", f"owl ( {n} , {n} )", "") for n in range(60)], lambda row: row.lf)
    numbers = fresh_variables.Numbers.of(described, codec)
    assert len(numbers.whole) == 56 and numbers.shared == [codec.word("0")[0]] == [codec.word("59")[0]]


@pytest.mark.parametrize("numbers,is_random", [((7, 31, 2), True), ((1, 2, 0), False), ((0, 0, 0), False)])
def test_variables_are_random_unless_they_follow_the_words_or_their_own_order(numbers, is_random):
    sentences = "The owl sang .", "Then the owl sang .", "owl sang ."
    rows = [Row(sentence, f"owl ( {n} ) ; sing ( 40 )", "") for sentence, n in zip(sentences, numbers, strict=True)]
    assert fresh_variables.describe(rows, lambda row: row.lf)[1] == is_random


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
        rule, written = fresh_variables.rule(numbers, greedy, pool), []
        for step in bracket, one, bracket, [0, *shares]:
            written += rule(torch.tensor([step]).log(), [0], [written])
        assert written == [0, 1, 0, expected]


def test_the_ratio_of_used_to_unused_numbers():
    """Token 2 is a bracket, and 3 to 5 are numbers, whose odds the model always puts at 6:2:1."""
    model = SimpleNamespace(embedding=torch.nn.Embedding(1, 1), begin=lambda *_: None)
    model.step = lambda ids, _: torch.tensor([1, 1, 1, 6.0, 2, 1]).log().expand(*ids.shape, -1)
    example = [9, EOS], [2, 3, 2, 3, 2, 4, EOS]  # only the 4 is a new name after another
    ratio = search.used_number_ratio(model, [example], fresh_variables.Numbers({2}, [3, 4, 5], []))
    assert ratio == pytest.approx(6 / 1.5)


@pytest.mark.parametrize("top_p,expected", [(1.0, [0.2, 0.5, 0.3]), (0.7, [0, 0.625, 0.375]), (0.1, [0, 1, 0])])
def test_sampling_draws_from_the_nucleus(top_p, expected):
    sentences, logits = [str(i) for i in range(3000)], torch.tensor([[0.2, 0.5, 0.3]]).log()

    def draw(rows, seed=0):
        return search.sampler(sentences, top_p, seed)(logits.expand(len(rows), -1), rows, [])

    drawn = draw(list(range(3000)))
    assert [drawn.count(token) / 3000 for token in range(3)] == pytest.approx(expected, abs=0.03)
    assert draw([7, 2999, 4]) == [drawn[7], drawn[2999], drawn[4]]  # whatever the batch
    assert (draw(list(range(3000)), seed=1) == drawn) == (top_p == 0.1)
