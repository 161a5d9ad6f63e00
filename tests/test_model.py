"""Our BERT and T5 against those of `transformers`, and decoding against its plainest form."""

import shutil
import subprocess
import sys

import pytest
import torch
from conftest import ROOT, hub

import model
import t5_load
from data import EOS, IGNORE, PAD, Example
from model import T5, Bert, BertConfig, T5Config, collate, generate, greedy, pad
from nanocogs import fast, guessing
from nanocogs.parsers.word_level import word_tokenizer

transformers = pytest.importorskip("transformers")
CPU = torch.device("cpu")
SMALL = dict(vocab_size=50, d_model=24, d_kv=5, d_ff=40, num_layers=2, num_decoder_layers=3, num_heads=3)
SENTENCES = [
    "translate English to German: The owl sleeps.",
    "translate English to French: Two tired pilots sing a song.",
]


def random_rows(*lengths):
    return [torch.randint(2, 50, (n,)).tolist() for n in lengths]


def assert_same_gradients(ours, theirs):
    reference = dict(theirs.named_parameters())
    for name, parameter in ours.named_parameters():
        expected = reference[t5_load.hub_name(name, ours.config)].grad
        torch.testing.assert_close(parameter.grad, expected, atol=2e-5, rtol=1e-3, msg=name)


@pytest.mark.parametrize("prepare", [torch.nn.Module.train, fast.accelerate])
@pytest.mark.parametrize("tied,kind", [(True, "relu"), (False, "gated-gelu")])
def test_t5_logits_and_gradients(tmp_path, tied, kind, prepare):
    torch.manual_seed(0)
    config = T5Config(
        **SMALL, dropout_rate=0, feed_forward_proj=kind, tie_word_embeddings=tied, scale_decoder_outputs=tied
    )
    t5_load.save(tmp_path, T5(config), word_tokenizer([]))
    ours, theirs = t5_load.load_t5(str(tmp_path)), transformers.T5ForConditionalGeneration.from_pretrained(tmp_path)
    assert ours.config == config
    sources, targets = random_rows(150, 7, 30), random_rows(9, 160, 2)
    source, labels = pad(sources), pad(targets, IGNORE)
    expected = theirs(input_ids=source, attention_mask=source != 0, labels=labels)
    expected.loss.backward()
    loss = prepare(ours)(collate(list(map(Example, sources, targets)), CPU)) / sum(map(len, targets))
    loss.backward()
    logits = ours.logits(ours.decode(pad([[0, *row[:-1]] for row in targets]), ours.read(source)))
    torch.testing.assert_close(logits[labels != IGNORE], expected.logits[labels != IGNORE], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(loss, expected.loss)
    assert_same_gradients(ours, theirs)


@pytest.mark.parametrize("prepare", [torch.nn.Module.train, fast.accelerate])
def test_bert_logits_and_gradients(tmp_path, prepare):
    torch.manual_seed(0)
    sizes = dict(hidden_size=24, num_hidden_layers=2, num_attention_heads=3, intermediate_size=40)
    config = transformers.BertConfig(vocab_size=50, **sizes, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    theirs = transformers.BertForMaskedLM(config)
    for parameter in theirs.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)  # fresh biases and norms are all alike
    theirs.save_pretrained(tmp_path)
    ours, sources = prepare(t5_load.load_bert(str(tmp_path))), random_rows(150, 7)
    targets = [[token if i % 3 == 0 else IGNORE for i, token in enumerate(row)] for row in random_rows(150, 7)]
    source, batch = pad(sources), collate(list(map(Example, sources, targets)), CPU)
    expected = theirs(input_ids=source, attention_mask=source != 0, labels=pad(targets, IGNORE))
    expected.loss.backward()
    (ours(batch) / len(batch.scored)).backward()
    torch.testing.assert_close(ours.logits(ours.encode(source))[source != 0], expected.logits[source != 0])
    assert_same_gradients(ours, theirs)


def test_dropout_stands_where_the_reference_has_it(tmp_path, monkeypatch):
    """With dropout replaced on both sides by one function that is not linear, each place leaves its mark."""
    torch.manual_seed(0)
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, p=0.5, training=True, inplace=False: x + x.tanh() * p)
    monkeypatch.setattr(fast, "dropout", lambda x, p: x + x.tanh() * p)
    bert = Bert(BertConfig(50, hidden_size=24, hidden_dropout_prob=0.3))
    for ours, reference in (T5(T5Config(**SMALL)), "T5ForConditionalGeneration"), (bert, "BertForMaskedLM"):
        t5_load.save(tmp_path, ours, word_tokenizer([]))
        theirs = getattr(transformers, reference).from_pretrained(tmp_path, attn_implementation="eager").train()
        source, target = random_rows(9, 9)
        expected = theirs(input_ids=pad([source]), labels=pad([target])).loss
        torch.testing.assert_close(
            fast.accelerate(ours).train()(collate([Example(source, target)], CPU)) / 9, expected, atol=2e-6, rtol=0
        )


def test_dropout_rate_scale_and_seed():
    layer, ones = fast.Dropout(0.1), torch.ones(999, 1001)
    torch.manual_seed(1)
    first, second = layer(ones), layer(ones)
    torch.manual_seed(1)
    assert torch.equal(layer(ones), first) and not torch.equal(first, second)
    assert (first == 0).float().mean().item() == pytest.approx(0.1, abs=2e-3)
    assert first.max().item() == pytest.approx(1 / 0.9)
    assert torch.equal(layer.eval()(ones), ones)


def test_random_weights_have_the_reference_spread():
    torch.manual_seed(0)
    sizes = dict(vocab_size=500, d_model=128, d_kv=16, d_ff=256, num_layers=1, num_decoder_layers=1, num_heads=16)
    ours = T5(T5Config(**sizes))
    theirs = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes)).state_dict()
    for name, value in ours.state_dict().items():
        assert value.std().item() == pytest.approx(
            theirs[t5_load.hub_name(name, ours.config)].std().item(), rel=0.15
        ), name
    bert = Bert(BertConfig())
    assert sum(p.numel() for p in bert.parameters()) == 4_416_698
    assert bert(collate([Example(*random_rows(50, 50))], CPU)).item() / 50 == pytest.approx(10.33, abs=0.15)


@pytest.mark.parametrize(
    "name,parameters",
    [
        ("google-t5/t5-small", 60_506_624),
        pytest.param("google/flan-t5-small", 76_961_152, marks=pytest.mark.slow),
        pytest.param("google-t5/t5-base", 222_903_552, marks=pytest.mark.slow),
        pytest.param("google-t5/t5-large", 737_668_096, marks=pytest.mark.slow),
    ],
)
@torch.no_grad()
def test_pretrained_t5(name, parameters):
    ours, tokenizer = t5_load.load_t5(hub(name)), t5_load.load_tokenizer(name)
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(name)
    assert sum(p.numel() for p in ours.parameters()) == parameters
    sources = [tokenizer.encode(sentence).ids for sentence in SENTENCES]
    source = pad(sources)
    generated = theirs.generate(input_ids=source, attention_mask=source != 0, max_new_tokens=30, do_sample=False)
    outputs = generate(fast.accelerate(ours), sources, [30, 30])
    assert all(len(output) > 3 and output[-1] == EOS for output in outputs)
    assert pad(outputs).tolist() == generated[:, 1:].tolist()
    expected = theirs(input_ids=source, attention_mask=source != 0, decoder_input_ids=generated).logits
    torch.testing.assert_close(ours.logits(ours.decode(generated, ours.read(source))), expected, atol=1e-3, rtol=1e-4)


@torch.no_grad()
def test_pretrained_bert():
    name = hub(t5_load.BERT_TINY)
    ours, tokenizer = t5_load.load_bert(name), t5_load.load_tokenizer(name)
    texts = ["The Owl [MASK] a drum.", "A hedgehog's [MASK] was teleported beside the café ."]
    encoded = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    source = pad([tokenizer.encode(text).ids for text in texts])
    assert torch.equal(source, encoded.input_ids)
    expected = transformers.BertForMaskedLM.from_pretrained(name)(**encoded).logits
    torch.testing.assert_close(
        ours.logits(ours.encode(source))[source != 0], expected[source != 0], atol=1e-4, rtol=1e-4
    )


@pytest.fixture
def writer():
    """Random, but with a head of its own so that it does not repeat itself, and so ends at various lengths."""
    torch.manual_seed(3)
    return T5(T5Config(12, 16, 4, 32, 2, 2, 3, tie_word_embeddings=False)).eval()


@torch.no_grad()
def uncached(t5, source, limit):
    tokens = [PAD]
    while len(tokens) <= limit and tokens[-1] != EOS:
        tokens.append(t5.logits(t5.decode(pad([tokens]), t5.read(pad([source]))))[0, -1].argmax().item())
    return tokens[1:]


def test_batched_and_cached_equals_single_and_uncached(writer):
    sources = [torch.randint(2, 12, (n,)).tolist() for n in range(1, 25)]
    limits = [140, *torch.randint(1, 30, (23,)).tolist()]
    outputs = generate(writer, sources, limits)
    assert outputs == [uncached(writer, *pair) for pair in zip(sources, limits, strict=True)]
    assert len({len(output) for output in outputs}) > 5 and len({output[-1] == EOS for output in outputs}) == 2


@pytest.mark.parametrize("context", [1, 12])  # the shorter, the more guesses are wrong
def test_guessing_saves_steps_and_changes_nothing_under_any_rule(writer, monkeypatch, context):
    def with_memory():
        calls = iter(range(10**6))
        return lambda logits, rows, outputs: [5] * len(rows) if next(calls) % 29 == 0 else greedy(logits, rows, outputs)

    def write():
        alone = [generate(writer, [source], [limit]) for source, limit in zip(sources, limits, strict=True)]
        return alone, generate(writer, sources, limits), generate(writer, sources[:2], limits[:2], with_memory())

    monkeypatch.setattr(guessing, "CONTEXT", context)
    sources = [torch.randint(2, 12, (n,)).tolist() for n in range(1, 9)]
    limits = list(range(60, 68))
    steps = []
    writer.decoder.register_forward_hook(lambda *_: steps.append(1))
    plain = write()
    without_guesses = len(steps)
    fast.accelerate(writer)
    assert write() == plain
    assert len(steps) - without_guesses < 0.9 * without_guesses


def test_the_file_stands_alone_and_compiles_without_a_break(tmp_path):
    shutil.copy(ROOT / "model.py", tmp_path)
    code = """
import torch, model
t5 = model.T5(model.T5Config(50, 16, 4, 32, 2, 2, 2, dropout_rate=0))
batch = model.collate([([5, 6, 1], [7, 1]), ([8, 1], [9, 4, 1])], torch.device("cpu"))
torch.testing.assert_close(torch.compile(t5, fullgraph=True, backend="eager")(batch), t5(batch))
assert len(model.generate(t5, [[5, 6, 1]], [3])[0]) <= 3
assert {type(layer).__module__.split(".")[0] for layer in t5.modules()} == {"model", "torch"}
"""
    subprocess.run([sys.executable, "-E", "-c", code], cwd=tmp_path, check=True)
    assert (model.PAD, model.EOS, model.IGNORE) == (PAD, EOS, IGNORE)  # data.py has them too
