"""The cue-based model against its equations, and Experiment 1 with models that read from left to right."""

import json
import math
from collections import defaultdict

import pytest
import torch
from conftest import args

import controls
import data
import evaluate
import probes
import report
import surprisal
import train_mlm
import train_seq2seq
from decode import greedy
from model import EOS, PAD
from reader import tsv
from systems import cbr
from training import Example, collate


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


@pytest.mark.parametrize("attention", cbr.ATTENTIONS)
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
    for source, written in zip(sources, greedy(model, sources, [3, 9, 6]), strict=True):
        states = plain(model, [*source, PAD, *written[:-1]])[len(source) :]
        assert model.logits(states).argmax(-1).tolist() == written


def test_the_parser_learns(tmp_path, capsys):
    for split in "train", "dev", "test":
        (tmp_path / f"{split}.tsv").write_text(tsv([("hop twice", "HOP HOP"), ("spin", "SPIN"), ("hop", "HOP")]))
    flags = "--arch cbr --allow-overlap --epochs 40 --precision fp32 --data"
    train_seq2seq.main(args(*flags.split(), tmp_path, "--out", tmp_path / "run"))
    evaluate.main(args("--run", tmp_path / "run", "--split", "test", "--json"))
    assert json.loads(capsys.readouterr().out)["overall"]["correct"] == 3


def test_a_language_model_run_is_scored_and_reported(small_data, mlm_run, tmp_path, capsys):
    run, flags = tmp_path / "cbr", "--arch cbr --max-steps 25 --batch-size 32 --per-cell 2 --data"
    train_mlm.main(args(*flags.split(), small_data, "--out", run))
    record, measured = (json.loads((run / name).read_text()) for name in ("run.json", "surprisal.json"))
    assert record["dev_loss"] / math.log(2) < measured["unigram"] and "pp_moved" not in measured["generated"]["cells"]
    capsys.readouterr()
    (tmp_path / "text.txt").write_text("The fox fell.\nthe fox sang .\n")
    surprisal.main(args("--run", run, "--sentences", tmp_path / "text.txt"))
    bits = [line.split("\t")[-1] for line in capsys.readouterr().out.splitlines()[1:]]
    assert len(bits) == 8 and bits[:2] == bits[4:6] and bits[2] != bits[6]
    report.main(args(run, mlm_run, "--out", tmp_path / "report"))
    page = (tmp_path / "report/index.html").read_text()
    assert all(text in page for text in ("Left-to-right models", "mask at word 15, PP depth 4", "surprisal-controls"))


@pytest.mark.parametrize(
    "flags,cause",
    [
        ("--alpha 1", "no use for --alpha"),
        ("--arch cbr --recipe paper", "only the recipe"),
        ("--arch cbr --model x", "--model"),
    ],
)
def test_flags_of_another_model_are_refused(fails, flags, cause):
    assert cause in fails(train_mlm.main, *flags.split())


def test_matched_probes_differ_in_depth_alone_and_animacy_in_one_word():
    train, cells = data.find("builtin", "").rows("train"), defaultdict(list)
    for probe in controls.generate(probes.lexicon_of(train), train, 0, 5):
        cells[probe.structure].append(probe)
    for kind, site in controls.MATCHED:
        group = cells[f"{kind}_at_{site}"]
        assert {probes.site_of(probe) for probe in group} == {site}
        assert len({len(probe.sentence.split()) for probe in group}) == 1 < len({probe.depth for probe in group})
        markers = {"that"} if kind == "cp" else {"in", "on", "beside"}
        assert all(sum(word in markers for word in probe.whole.split()) == probe.depth for probe in group)
    for place in controls.PLACES:
        assert len(cells[f"{place}_thing"]) == 5
        for a, b in zip(cells[f"{place}_animate"], cells[f"{place}_thing"], strict=True):
            differ = [i for i, (x, y) in enumerate(zip(a.whole.split(), b.whole.split(), strict=True)) if x != y]
            assert differ == [probes.site_of(a) - 1] and a.target == "on"
