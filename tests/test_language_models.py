"""Each kind of model against `transformers`, and against plain readings of the published definitions."""

import json
import math
import random
import sys

import pytest
import torch
import transformers
from conftest import hub
from language_models import TEXT, save, save_gpt2, tiny, token_bits, values

import nanocogs
import t5_load
import train_mlm
from nanocogs.probes import Probe
from nanocogs.surprisal.command import main
from nanocogs.surprisal.models import open_model, score


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return save_gpt2(tmp_path_factory.mktemp("gpt2"))


def theirs(source, kind=transformers.AutoModelForCausalLM):
    return kind.from_pretrained(source, dtype=torch.float32), transformers.AutoTokenizer.from_pretrained(source)


@pytest.mark.parametrize(
    "kind,changes,special,start,said",
    [
        ("Llama", {}, {"bos_token": "<|endoftext|>"}, 0, ""),
        ("Llama", {"bos_token_id": 9}, {"eos_token": "</s>"}, 275, "follows its end token, '</s>'"),
        ("Llama", {"bos_token_id": 9}, {}, 9, "follows config.json's"),
        ("GPT2", {"bos_token_id": 9}, {"bos_token": "<s>"}, 275, "not config.json's number 9"),
        ("GPT2", {"tie_word_embeddings": False}, {}, 0, ""),
        ("GPT2", {"activation_function": "relu"}, {"bos_token": "<|endoftext|>"}, 0, "left to transformers"),
    ],
)
def test_causal_models_and_their_start_tokens(tmp_path, capsys, kind, changes, special, start, said):
    model = tiny(transformers.LlamaForCausalLM if kind == "Llama" else transformers.GPT2LMHeadModel, **changes)
    source = save(tmp_path, model, **special)
    capsys.readouterr()
    meter = open_model(source, "cpu")
    err = capsys.readouterr().err
    assert said in err and bool(said) == bool(err)
    texts = [TEXT, TEXT[:-1], "It is."]
    expected = [sum(token_bits(model, start, meter.pieces(text))) for text in texts]
    assert [parts[0][0] for parts in score(meter, [[text] for text in texts])] == pytest.approx(expected, abs=1e-3)


def test_texts_that_open_alike_score_as_each_does_alone(gpt2):
    model, tokenizer = theirs(gpt2)
    rng = random.Random(0)
    texts = ["".join(rng.choices("qz!", k=rng.randrange(1, 7))) for _ in range(60)]
    found = score(open_model(gpt2, "cpu"), [list(text) for text in texts])
    for text, parts in zip(texts, found, strict=True):
        assert [bits for (bits,) in parts] == pytest.approx(token_bits(model, 0, tokenizer(text).input_ids), abs=1e-3)


def test_a_probe_is_that_word_of_the_sentence_whatever_follows(gpt2):
    model = nanocogs.load(gpt2)
    assert model.surprisal("The [MASK] slept.", "heron") == pytest.approx(model.words(TEXT)[1][1], abs=1e-4)


def test_a_long_text_goes_through_a_sliding_window(gpt2):
    model, tokenizer = theirs(gpt2)
    text = "".join(random.Random(0).choices("!#%&*+", k=170))
    ids = tokenizer(text).input_ids
    expected = token_bits(model, 0, ids[:64])
    for left in range(32, 138, 32):
        expected += token_bits(model, 0, ids[left : left + 64])[32:]
    ours = nanocogs.load(gpt2)
    assert values(ours.words(text)) == pytest.approx(expected, abs=1e-3)
    assert ours.surprisal(f"{text[:100]}[MASK]", text[100]) == pytest.approx(expected[100], abs=1e-3)


@torch.no_grad()
def word_bits_of_pimentel_and_meister(model, tokenizer, words):
    """p(word | context) = p(its tokens | context) * p(a word begins after them) / p(such a word begins before them)."""
    begin = [i for token, i in tokenizer.get_vocab().items() if token.startswith("Ġ")]
    go_on = [i for i in range(len(tokenizer)) if i not in begin and i != tokenizer.eos_token_id]
    context = [tokenizer.bos_token_id]
    found = []
    for word in words:
        is_first = len(context) == 1
        p = 1 / next_token(model, context)[[*(go_on if is_first else begin), tokenizer.eos_token_id]].sum()
        for token in tokenizer(word if is_first else f" {word}").input_ids:
            p *= next_token(model, context)[token]
            context.append(token)
        found.append(-math.log2(p * next_token(model, context)[[*begin, tokenizer.eos_token_id]].sum()))
    return found


def next_token(model, context):
    return model(torch.tensor([context])).logits[0, -1].double().softmax(-1)


def test_corrected_boundaries_are_pimentel_and_meisters(gpt2, small_bert):
    expected = word_bits_of_pimentel_and_meister(*theirs(gpt2), TEXT.split())
    ours = nanocogs.load(gpt2, correct_boundaries=True)
    assert values(ours.regions(TEXT.split())) == pytest.approx(expected, abs=1e-3)
    probes = [ours.surprisal("[MASK] heron", "The"), ours.surprisal("The [MASK] near", "heron")]
    assert probes == pytest.approx(expected[:2], abs=1e-3)
    with pytest.raises(nanocogs.UserError, match="only under a causal model"):
        nanocogs.load(small_bert, correct_boundaries=True)


@torch.no_grad()
def token_bits_of_kauf_and_ivanova(model, tokenizer, text):
    """PLL-word-l2r: with each token, the later ones of the same word are masked. The tokenizer says what a word is."""
    encoding = tokenizer(text)
    ids, words = encoding.input_ids, encoding.word_ids()
    found = []
    for t in range(1, len(ids) - 1):
        masked = [tokenizer.mask_token_id if i >= t and words[i] == words[t] else ids[i] for i in range(len(ids))]
        found.append(-model(torch.tensor([masked])).logits[0, t].log_softmax(-1)[ids[t]].item() / math.log(2))
    return found


def test_berts_pseudo_surprisal_is_kauf_and_ivanovas_at_hyphens_too():
    name = hub(t5_load.BERT_TINY)
    model = transformers.BertForMaskedLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = "A well-known hedgehog isn't here."
    bits = token_bits_of_kauf_and_ivanova(model, tokenizer, text)
    expected = [bits[0], sum(bits[1:4]), sum(bits[4:6]), sum(bits[6:9]), *bits[9:]]
    ours = nanocogs.load(name)
    assert values(ours.words(text)) == pytest.approx(expected, abs=1e-3)
    in_training = train_mlm.Meter(t5_load.load_bert(name), t5_load.load_tokenizer(name))
    for target in "hedgehog", "well-known man":
        (bits,) = in_training.word([Probe("A [MASK] ran .", target, "", 0)])
        assert ours.surprisal("A [MASK] ran.", target) == pytest.approx(bits, abs=1e-4)


@pytest.mark.parametrize("name", [None, pytest.param("FacebookAI/roberta-base", marks=pytest.mark.slow)])
def test_roberta_against_transformers(tmp_path, name):
    special = {"cls_token": "<s>", "sep_token": "</s>", "mask_token": "<mask>"}
    source = hub(name) if name else save(tmp_path, tiny(transformers.RobertaForMaskedLM), "<s> $A </s>", **special)
    model, tokenizer = theirs(source, transformers.AutoModelForMaskedLM)
    text = "The well-known heron near the old kilns likes the other kilns."
    bits = token_bits_of_kauf_and_ivanova(model, tokenizer, text)
    ours = nanocogs.load(source)
    words = values(ours.words(text))
    assert sum(words) == pytest.approx(sum(bits), abs=1e-2) and words[-1] == pytest.approx(bits[-1], abs=1e-3)
    assert ours.surprisal(text.replace("heron", "[MASK]"), "heron") == pytest.approx(words[2], abs=1e-3)


def test_under_a_masked_model_the_window_is_centred(small_bert):
    words = "ada saw a fox on the roof beside a river".split()
    bits = values(nanocogs.load(small_bert, window=7).regions(words))
    for i, left in (0, 0), (5, 3), (9, 5):
        alone = nanocogs.load(small_bert).regions(words[left : left + 5])
        assert bits[i] == pytest.approx(alone[i - left][1], abs=1e-3)


@pytest.mark.slow
def test_smollm2_against_transformers():
    name = hub("HuggingFaceTB/SmolLM2-135M")
    model, tokenizer = theirs(name)
    expected = word_bits_of_pimentel_and_meister(model, tokenizer, TEXT.split())
    found = nanocogs.load(name, correct_boundaries=True).regions(TEXT.split())
    assert values(found) == pytest.approx(expected, abs=1e-3)


def test_what_is_no_language_model_is_refused(tmp_path, fails):
    headless = save(tmp_path / "a", tiny(transformers.RobertaModel))
    assert "not a whole language model" in fails(main, "--run", headless, "--sentences", "x")
    both_ways = save(tmp_path / "b", tiny(transformers.BertGenerationDecoder, is_decoder=False))
    assert "sees the words after" in fails(main, "--run", both_ways, "--sentences", "x")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    assert "never runs" in fails(main, "--run", tmp_path, "--sentences", "x") and not (tmp_path / "ran").exists()


def test_without_transformers_gpt2_works_and_a_refusal_says_what_to_install(gpt2, tmp_path, fails, monkeypatch):
    expected = nanocogs.load(gpt2).words(TEXT)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert nanocogs.load(gpt2).words(TEXT) == expected
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"}))
    assert 'pip install "transformers' in fails(main, "--run", tmp_path, "--sentences", "x")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2", "activation_function": "relu"}))
    assert "activation_function" in fails(main, "--run", tmp_path, "--sentences", "x")
