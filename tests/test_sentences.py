"""GPT-2 against `transformers`, and surprisal word by word and in pairs."""

import csv
import json
import math
import random
import tracemalloc

import pytest
import torch
import transformers
from conftest import args, hub
from tokenizers import ByteLevelBPETokenizer

import gpt2
import prefixes
import reader
import sentences
from on_disk import OnDisk
from surprisal import main, open_model

CPU, TEXT = torch.device("cpu"), "The heron near the kilns isn't hungry, is it?"


@pytest.fixture(scope="module")
def small_gpt2(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("gpt2"), ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([TEXT] * 2, 275, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    torch.manual_seed(0)
    sizes = {"vocab_size": 275, "n_positions": 64, "n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.5}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0)).save_pretrained(folder)
    return folder


def table(capsys):
    out, err = capsys.readouterr()
    return list(csv.DictReader(out.splitlines(), delimiter="\t")), err


@pytest.mark.parametrize("name", [None, "distilbert/distilgpt2"])
@torch.inference_mode()
def test_logits_and_a_sentences_total_are_those_of_transformers(small_gpt2, name):
    source = hub(name) if name else str(small_gpt2)
    ours, theirs = open_model(source, CPU), transformers.GPT2LMHeadModel.from_pretrained(source)
    ids = torch.tensor([[theirs.config.bos_token_id, *ours.pieces(TEXT)]])
    expected = theirs(ids, labels=ids)
    torch.testing.assert_close(ours.model.logits(ours.model.encode(ids)), expected.logits, atol=1e-4, rtol=1e-5)
    words = ours.words([TEXT, "It is."])[0]
    assert [word for word, _ in words] == [
        "The",
        "heron",
        "near",
        "the",
        "kilns",
        "isn't",
        "hungry",
        ",",
        "is",
        "it",
        "?",
    ]
    assert sum(bits for _, bits in words) == pytest.approx(
        expected.loss.item() * (ids.shape[1] - 1) / math.log(2), abs=1e-2
    )


def test_no_word_depends_on_a_later_one_and_a_probe_is_that_word(small_gpt2):
    model = open_model(str(small_gpt2), CPU)
    long, short = model.words([TEXT, "The heron near é"])
    assert [bits for _, bits in long[:3]] == pytest.approx([bits for _, bits in short[:3]], abs=1e-4)
    assert model.word([model.probe("The [MASK] slept.", "heron")]) == pytest.approx([long[1][1]], abs=1e-4)


@pytest.mark.parametrize("max_nodes", [1, 12, 512])
@torch.inference_mode()
def test_rows_that_share_prefixes_score_as_each_does_alone(small_gpt2, monkeypatch, max_nodes):
    monkeypatch.setattr(sentences, "MAX_NODES", max_nodes)
    rng, scorer = random.Random(0), open_model(str(small_gpt2), CPU)
    rows = [rng.choices([0, 7, 9], k=rng.randrange(8)) for _ in range(60)]
    for row, bits in zip(rows, scorer.bits(rows), strict=True):
        log_p = scorer.model.logits(scorer.model.encode(torch.tensor([[0, *row]])))[0].log_softmax(-1)
        assert bits == pytest.approx([-log_p[i, token].item() / math.log(2) for i, token in enumerate(row)], abs=1e-3)
    (tree,) = prefixes.trees(rows, 0, 512)
    assert len(tree.ids) == len({tuple(row[:i]) for row in rows for i in range(len(row))})


@pytest.mark.parametrize("head,row", [("", "A fox {}."), ("n,text", '{},"A, b"'), ("", '{{"text": "A fox {}."}}')])
def test_a_table_on_disk_has_the_same_rows_in_a_fraction_of_the_memory(tmp_path, head, row):
    (path := tmp_path / "file").write_text("\n".join([head, *map(row.format, range(5000))]))
    tables, held = [reader.read_table(path)], []
    for store in list, OnDisk:
        tracemalloc.start()
        tables.append(reader.read_table(path, store=store))
        held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert list(tables[2].rows) == tables[0].rows and tables[2].rows[-1] == tables[0].rows[4999]
    assert held[1] < held[0] / 10


@pytest.mark.parametrize(
    "text,kept",
    [
        ("A fox fell, twice.\n=Ada sang\n", {}),
        ('item,Sentence\n-1,"A fox fell, twice."\n2,=Ada sang\n', {"item": "-1"}),
    ],
)
def test_sentences_give_a_row_a_word(small_gpt2, small_bert, tmp_path, capsys, text, kept):
    (path := tmp_path / "file").write_text(text)
    for model in small_gpt2, small_bert:
        main(args("--run", model, "--sentences", path))
        rows, err = table(capsys)
        assert [row["word"] for row in rows] == "A fox fell , twice . = Ada sang".split() and rows[7]["position"] == "2"
        assert kept.items() <= rows[0].items() and "'=Ada sang" in rows[-1].values()
        assert ("pseudo-surprisal" in err) == (model == small_bert) and float(rows[1]["surprisal_bits"]) > 0


def test_pairs_in_blimps_layout(small_gpt2, tmp_path, capsys):
    pairs = [("It is.", "It zq xv is.", "a"), ("The zq heron.", "The.", "a"), ("Is it?", "Is it zq xv?", "b")]
    keys = "sentence_good", "sentence_bad", "UID"
    (path := tmp_path / "x.jsonl").write_text("\n".join(json.dumps(dict(zip(keys, p, strict=True))) for p in pairs))
    main(args("--run", small_gpt2, "--pairs", path))
    rows, err = table(capsys)
    (words,) = open_model(str(small_gpt2), CPU).words(["It is."])
    assert float(rows[0]["good_bits"]) == pytest.approx(sum(bits for _, bits in words), abs=1e-3)
    assert "a: the good one is likelier in 1/2" in err and "(all): the good one is likelier in 2/3" in err


@pytest.mark.parametrize(
    "flag,text,message",
    [
        ("--sentences", "Fine.\n" + "zq " * 200, "file:2: the sentence takes"),
        ("--sentences", "sentence\tword\nA fox.\tfox\n", "already has a word column"),
        ("--pairs", "a\tb\n", "needs a header"),
        ("--probes", "sentence\ttarget\nThe fox[MASK] fell.\tfox\n", "whole words"),
    ],
)
def test_refusals(small_gpt2, small_bert, tmp_path, fails, flag, text, message):
    (tmp_path / "file").write_text(text)
    for model in small_gpt2, small_bert:
        assert message in fails(main, "--run", model, flag, tmp_path / "file")


def test_other_models_are_refused_by_name(small_t5, small_gpt2, tmp_path, fails):
    assert "of type 't5'" in fails(main, "--run", small_t5, "--sentences", "x")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2", "activation_function": "relu"}))
    assert next(iter(gpt2.KNOWN)) in fails(main, "--run", tmp_path, "--sentences", "x")


def test_verdicts_may_be_written_as_floats(small_gpt2, tmp_path, capsys):
    (path := tmp_path / "v.tsv").write_text("sentence\tgold\tcategory\tscore\nA fox .\tfox ( 1 )\tplain\t1.0\n")
    main(args("--run", small_gpt2, "--verdicts", path))
    assert "100.0" in capsys.readouterr().out
