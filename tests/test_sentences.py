"""GPT-2 and the adapter against `transformers`; surprisal by word, by region and in pairs."""

import csv
import json
import math
import random
import sys
import tracemalloc

import pytest
import torch
import transformers
from conftest import args, hub
from tokenizers import ByteLevelBPETokenizer, processors

import api
import gpt2
import prefixes
import probes
import reader
import run_folder
import sentences
import train_mlm
from on_disk import OnDisk
from surprisal import configure, main, open_model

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
        ("--sentences", "Fine.\nA [mask] fell.", "file:2: [MASK] is for probes"),
        ("--sentences", "word\tstory\nThe\t1\nfox\t1\n", "--by"),
        ("--sentences", "item,stimulus\n1,A fox fell.\n", "--columns sentence=stimulus"),
        ("--sentences", "sentence\tword\nA fox.\tfox\n", "already has a word column"),
        ("--pairs", "A fox fell.\nA fox fall.\n", "on one line"),
        ("--probes", "sentence\ttarget\nThe fox[MASK] fell.\tfox\n", "whole words"),
    ],
)
def test_refusals(small_gpt2, small_bert, tmp_path, fails, flag, text, message):
    (tmp_path / "file").write_text(text)
    for model in small_gpt2, small_bert:
        assert message in fails(main, "--run", model, flag, tmp_path / "file")


def test_verdicts_may_be_written_as_floats(small_gpt2, tmp_path, capsys):
    (path := tmp_path / "v.tsv").write_text("sentence\tgold\tcategory\tscore\nA fox .\tfox ( 1 )\tplain\t1.0\n")
    main(args("--run", small_gpt2, "--verdicts", path))
    assert "100.0" in capsys.readouterr().out


# ---------------------------------------------------------------- any model


def save(folder, model, small_gpt2, frame=None, **special):
    """With the tokenizer of `small_gpt2`, and these special tokens."""
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(small_gpt2 / "tokenizer.json"), **special)
    if frame:
        ids = [(token, tokenizer.convert_tokens_to_ids(token)) for token in frame.split() if token != "$A"]
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(frame, special_tokens=ids)
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return str(folder)


def tiny(kind, **changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"vocab_size": 280, "max_position_embeddings": 64, "initializer_range": 0.5}
    return kind(kind.config_class(**sizes | changes)).eval()


@torch.no_grad()
def token_bits(model, start, ids):
    log_p = model(torch.tensor([[start, *ids[:-1]]])).logits[0].log_softmax(-1)
    return [-log_p[i, token].item() / math.log(2) for i, token in enumerate(ids)]


def total(words):
    return sum(bits for _, bits in words)


@pytest.mark.parametrize(
    "kind,changes,special,start,said",
    [
        ("Llama", {"bos_token_id": 0}, {"bos_token": "<|endoftext|>"}, 0, ""),
        ("Llama", {"bos_token_id": 9}, {"bos_token": "<s>"}, 275, "not config.json's number 9"),
        ("Llama", {"bos_token_id": 9}, {"eos_token": "</s>"}, 275, "follows its end token, '</s>'"),
        ("Llama", {"bos_token_id": 9}, {}, 9, "follows config.json's"),
        ("GPT2", {"bos_token_id": 9}, {"bos_token": "<s>"}, 275, "not config.json's number 9"),
        ("GPT2", {"bos_token_id": 0, "tie_word_embeddings": False}, {}, 0, ""),
        ("GPT2", {"bos_token_id": 0, "activation_function": "relu"}, {"bos_token": "<|endoftext|>"}, 0, "left to"),
    ],
)
def test_causal_models_and_their_start_tokens(small_gpt2, tmp_path, capsys, kind, changes, special, start, said):
    theirs = tiny(transformers.LlamaForCausalLM if kind == "Llama" else transformers.GPT2LMHeadModel, **changes)
    source = save(tmp_path, theirs, small_gpt2, **special)
    capsys.readouterr()
    ours, texts = open_model(source, CPU), [TEXT, TEXT[:-1], "It is."]
    err = capsys.readouterr().err
    assert said in err and bool(said) == bool(err)
    expected = [sum(token_bits(theirs, start, ours.pieces(text))) for text in texts]
    assert list(map(total, ours.words(texts))) == pytest.approx(expected, abs=1e-3)


@torch.no_grad()
def pseudo_surprisal(model, tokenizer, before, word, after):
    ids = tokenizer(before + word + after).input_ids
    start, end = (len(tokenizer(text).input_ids) - 1 for text in (before, before + word))
    bits = 0
    for i in range(start, end):
        masked = ids[:i] + [tokenizer.mask_token_id] * (end - i) + ids[end:]
        bits -= model(torch.tensor([masked])).logits[0, i].log_softmax(-1)[ids[i]].item() / math.log(2)
    return bits


@pytest.mark.parametrize("name", [None, pytest.param("FacebookAI/roberta-base", marks=pytest.mark.slow)])
def test_roberta_against_transformers(small_gpt2, tmp_path, name):
    special = {"cls_token": "<s>", "sep_token": "</s>", "mask_token": "<mask>"}
    made = tiny(transformers.RobertaForMaskedLM)
    source = hub(name) if name else save(tmp_path, made, small_gpt2, "<s> $A </s>", **special)
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(source)
    tokenizer, ours = transformers.AutoTokenizer.from_pretrained(source), open_model(source, CPU)
    parts = ["The", " heron", " likes", " kilns", "."]
    expected = [
        pseudo_surprisal(theirs, tokenizer, "".join(parts[:i]), parts[i], "".join(parts[i + 1 :])) for i in range(5)
    ]
    assert [bits for _, bits in ours.words(["".join(parts)])[0]] == pytest.approx(expected, abs=1e-3)
    assert ours.word([ours.probe("The heron likes [MASK].", "kilns")]) == pytest.approx(expected[3:4], abs=1e-3)
    assert ours.window == (512 if name else 62)


@pytest.mark.slow
def test_smollm2_against_transformers():
    name = hub("HuggingFaceTB/SmolLM2-135M")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    expected = sum(token_bits(theirs, tokenizer.bos_token_id, tokenizer(TEXT).input_ids))
    assert total(open_model(name, CPU).words([TEXT])[0]) == pytest.approx(expected, abs=1e-3)


def test_what_is_no_language_model_is_refused(small_t5, small_gpt2, tmp_path, fails):
    assert "of type 't5'" in fails(main, "--run", small_t5, "--sentences", "x")
    headless = save(tmp_path / "a", tiny(transformers.RobertaModel), small_gpt2)
    assert "not a whole language model" in fails(main, "--run", headless, "--sentences", "x")
    both_ways = save(tmp_path / "b", tiny(transformers.BertGenerationDecoder, is_decoder=False), small_gpt2)
    assert "sees the words after" in fails(main, "--run", both_ways, "--sentences", "x")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    assert "never runs" in fails(main, "--run", tmp_path, "--sentences", "x") and not (tmp_path / "ran").exists()


def test_without_the_extra_the_refusal_says_what_to_install(tmp_path, fails, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"}))
    assert 'pip install "transformers' in fails(main, "--run", tmp_path, "--sentences", "x")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2", "activation_function": "relu"}))
    assert next(iter(gpt2.KNOWN)) in fails(main, "--run", tmp_path, "--sentences", "x")


# ---------------------------------------------------------------- stimuli in context


@pytest.fixture
def score(tmp_path, capsys):
    def run(model, text, *flags):
        (tmp_path / "stimuli").write_text(text)
        capsys.readouterr()
        main(args("--run", model, "--sentences", tmp_path / "stimuli", *flags))
        rows, err = table(capsys)
        return rows, [float(row["surprisal_bits"]) for row in rows], err

    return run


def test_regions_are_scored_in_context_and_keep_their_rows(small_gpt2, small_bert, score):
    text = "item,region,text\n1,1,The fox\n2,1,Ada\n1,2,\n1,3,fell\n2,2,sang.\n1,4,on a roof.\n"
    for model in small_gpt2, small_bert:
        _, words, _ = score(model, "The fox fell on a roof.\nAda sang.\n")
        rows, bits, err = score(model, text, "--by", "item")
        expected = [sum(words[:2]), words[7], 0, words[2], sum(words[8:]), sum(words[3:7])]
        assert bits == pytest.approx(expected, abs=1e-3) and [row["region"] for row in rows] == list("112324")
        assert "see --by" not in err and "see --by" in score(model, text.replace("1,2,\n", ""))[2]


@pytest.mark.parametrize(
    "text,flags",
    [
        ("word\tstory\nIt\t1\nis,\t1\ntoo.\t1\n", ["--by", "story"]),
        ("sentence\tword\n7\tIt\n7\tis,\n7\ttoo.\n", ["--by", "sentence"]),
        ("text\ttoken\n3\tIt\n3\tis,\n3\ttoo.\n", ["--by", "text", "--columns", "sentence=token"]),
        ("word\nIt\nis,\ntoo.\n", ["--by", ""]),
        ("It is,  too.\n", ["--words", "spaces"]),
    ],
)
def test_words_as_reading_time_corpora_have_them(small_gpt2, score, text, flags):
    _, (it, is_, comma, too, stop), _ = score(small_gpt2, "It is, too.")
    assert score(small_gpt2, text, *flags)[1] == pytest.approx([it, is_ + comma, too + stop], abs=1e-3)


@pytest.mark.parametrize(
    "text,by,message",
    [
        ("item\ttext\n1\tA fox\n", "story", "no column 'story'"),
        ("item\ttext\n1\tA fox\n\tfell.\n", "item", "file:3: the row has nothing"),
        ("item\tsentence\tword\n1\tA fox.\tA\n1\tA fox.\tfox.\n", "item", "--columns"),
        ("item\ttext\n" + f"1\t{'a ' * 40_000}\n" * 13, "item", "limit of 1,000,000"),
    ],
    ids=range(4),
)
def test_refusals_of_by(small_gpt2, tmp_path, fails, text, by, message):
    (tmp_path / "file").write_text(text)
    assert message in fails(main, "--run", small_gpt2, "--sentences", tmp_path / "file", "--by", by)


@pytest.mark.parametrize("text", ["लड़की किताब पढ़ती है", "كَتَبَ الوَلَدُ", "ที่นี่ ไม่มี", "ọ̀rẹ́ mi ❤️", "می\u200cروم خانه"])
def test_no_word_is_cut_at_a_combining_mark(text):
    assert [word.strip() for word in probes.spaced_words(text)] == text.split()


def test_the_api_scores_regions_as_the_command_does_and_prints_nothing(small_gpt2, score, capsys):
    _, expected, _ = score(small_gpt2, TEXT, "--words", "spaces", "--correct-boundaries", "--window", 8)
    found = api.load(small_gpt2, window=8, correct_boundaries=True).regions(TEXT.split())
    assert [bits for _, bits in found] == pytest.approx(expected, abs=1e-3) and capsys.readouterr() == ("", "")


def test_berts_unknown_words_are_named(small_bert, score):
    assert "scored as [UNK]: Quux किताब" in score(small_bert, "Quux saw a किताब.")[2]


def test_a_long_text_goes_through_a_sliding_window(small_gpt2, capsys):
    theirs, ours = transformers.GPT2LMHeadModel.from_pretrained(small_gpt2), open_model(str(small_gpt2), CPU)
    row = random.Random(0).choices(range(1, 275), k=170)
    expected = token_bits(theirs, 0, row[:64])
    for left in range(32, 138, 32):
        expected += token_bits(theirs, 0, row[left : left + 64])[32:]
    (found,) = ours.bits([row])
    assert found == pytest.approx(expected, abs=1e-3)
    assert ours.bits([row], [100]) == [pytest.approx(found[100:], abs=1e-3)]
    assert capsys.readouterr().err.count("window of 64 tokens, with stride 32") == 1


def test_a_long_text_is_not_repeated_for_each_of_its_words(small_gpt2, score):
    rows, _, _ = score(small_gpt2, "The heron is. " * 400)
    assert len(rows) == 1600 and rows[-1]["position"] == "1600" and len(rows[-1]["sentence"]) == 63


def test_under_a_masked_model_the_window_is_centred(small_bert, score):
    words = "ada saw a fox on the roof beside a river".split()
    _, bits, err = score(small_bert, " ".join(words), "--window", 7)
    assert "window of 7 tokens" in err
    for i, left in (0, 0), (5, 3), (9, 5):
        assert bits[i] == pytest.approx(score(small_bert, " ".join(words[left : left + 5]))[1][i - left], abs=1e-3)


@torch.no_grad()
def test_corrected_boundaries_against_a_direct_computation(small_gpt2, small_bert, tmp_path, fails):
    theirs, ours = transformers.GPT2LMHeadModel.from_pretrained(small_gpt2), open_model(str(small_gpt2), CPU)
    spaced = [i for i in range(275) if i == 0 or ours.tokenizer.decode([i])[:1].isspace()]

    def ended(text):
        """Bits of the text, and of a boundary after it."""
        ids = ours.pieces(text)
        p = theirs(torch.tensor([[0, *ids]])).logits[0, -1].softmax(-1)
        return sum(token_bits(theirs, 0, ids)) - math.log2(p[spaced].sum())

    words = TEXT.split()
    so_far = [0] + [ended(" ".join(words[: i + 1])) for i in range(len(words))]
    expected = [b - a for a, b in zip(so_far, so_far[1:], strict=False)]
    configure(ours, None, True)
    found = sentences.by_region(ours.words([TEXT])[0], words)
    assert [bits for _, bits in found] == pytest.approx(expected, abs=1e-3)
    assert ours.word([ours.probe("The [MASK] near", "heron")]) == pytest.approx(expected[1:2], abs=1e-3)
    assert "left to right" in fails(main, "--run", small_bert, "--sentences", "x", "--correct-boundaries")


def test_a_pretrained_model_gets_the_data_as_text_is_normally_written(small_gpt2, tmp_path):
    model = small_gpt2
    (tmp_path / "train.txt").write_text("It is .\nThe heron is hungry .\n")
    (tmp_path / "dev.txt").write_text("The heron is , is it ?\n")
    train_mlm.main(args("--arch", "gpt2", "--model", model, "--data", tmp_path, "--out", tmp_path / "run"))
    meter = open_model(str(model), CPU)
    (bits,) = meter.bits([meter.pieces("The heron is, is it?")])
    assert run_folder.read(tmp_path / "run")["dev_loss"] == pytest.approx(sum(bits) / len(bits) * math.log(2))
