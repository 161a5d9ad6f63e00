"""Any T5 or BERT loads rightly or is refused, and what we save works in `transformers`."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from conftest import CASES, args, hub

import t5_load
from data import Codec, Row
from model import collate
from nanocogs.cli import UserError
from train_seq2seq import main


@pytest.mark.parametrize(
    "name,content,message",
    [
        ("model.safetensors", "garbage", "is corrupt"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("tokenizer.json", "{}", "not a valid tokenizer"),
        ("config.json", "{", "not valid JSON"),
        ("config.json", {"model_type": "gpt2"}, "not a T5 model"),
        ("config.json", {"d_ff": 7}, "do not fit config.json"),
        ("config.json", {"num_layers": 1}, "has no place in the model"),
        ("config.json", {"num_heads": "two"}, "num_heads = 'two'"),
        ("config.json", {"feed_forward_proj": "gated-silu"}, "gated-silu"),
        ("config.json", {"dense_act_fn": "gelu"}, "dense_act_fn"),
    ],
)
def test_a_damaged_folder(small_t5, small_data, tmp_path, fails, name, content, message):
    path = shutil.copytree(small_t5, tmp_path / "model") / name
    if content is None:
        path.unlink()
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(json.loads(path.read_text()) | content))
    assert message in fails(main, "--model", path.parent, "--data", small_data, "--out", tmp_path / "run")


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value is not None}))


def their_bert(folder, **changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 12, "intermediate_size": 8}
    model = transformers.BertForMaskedLM(
        transformers.BertConfig(vocab_size=9, initializer_range=1.0, **sizes, **changes)
    )
    model.save_pretrained(folder, max_shard_size="20KB")
    return model.eval()


def test_shards_and_a_config_that_leaves_things_out(tmp_path):
    theirs, ids = their_bert(tmp_path), torch.tensor([[2, 5, 6, 3]])
    change_config(tmp_path, model_type=None, num_attention_heads=None)
    ours = t5_load.load_bert(str(tmp_path))
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    torch.testing.assert_close(ours.logits(ours.encode(ids)), theirs(ids).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("change", [{"tie_word_embeddings": False}, {"is_decoder": True}, {"hidden_act": "relu"}])
def test_a_bert_that_we_would_get_wrong_is_refused_by_name(tmp_path, change):
    their_bert(tmp_path, **change)
    with pytest.raises(UserError, match=next(iter(change))):
        t5_load.load_bert(str(tmp_path))


@pytest.mark.parametrize("words,lower,ids", [("Ada ada", None, [5]), ("x ada", None, [6]), ("Ada ada", True, [6])])
def test_a_cased_bert_keeps_its_case_and_autotokenizer_agrees(tmp_path, words, lower, ids):
    their_bert(tmp_path)
    (tmp_path / "vocab.txt").write_text(f"[PAD] [UNK] [CLS] [SEP] [MASK] {words}".replace(" ", "\n"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lower}))
    tokenizer = t5_load.load_tokenizer(str(tmp_path))
    (saved := tmp_path / "saved").mkdir()
    t5_load.save(saved, t5_load.load_bert(str(tmp_path)), tokenizer)
    assert (
        tokenizer.encode("Ada").ids
        == [2, *ids, 3]
        == transformers.AutoTokenizer.from_pretrained(saved)("Ada").input_ids
    )


@pytest.mark.parametrize("init", ["pretrained", "random"])
def test_a_flan_run_gives_the_same_ids_and_logits_in_transformers(small_t5, small_data, tmp_path, init):
    source, run = shutil.copytree(small_t5, tmp_path / "flan"), tmp_path / "run"
    config = t5_load.t5_config(str(source))
    flan = replace(config, feed_forward_proj="gated-gelu", tie_word_embeddings=False, scale_decoder_outputs=False)
    t5_load.save(source, t5_load.T5(flan), t5_load.load_tokenizer(str(source)))
    change_config(source, scale_decoder_outputs=None)
    main(args("--model", source, "--init", init, "--max-steps", 1, "--data", small_data, "--out", run))
    ids = transformers.AutoTokenizer.from_pretrained(run)("Ada saw a fox .", return_tensors="pt").input_ids
    assert ids[0].tolist() == t5_load.load_tokenizer(str(run)).encode("Ada saw a fox .").ids
    ours, theirs = t5_load.load_t5(str(run)), transformers.T5ForConditionalGeneration.from_pretrained(run)
    expected = theirs(input_ids=ids, decoder_input_ids=ids).logits
    torch.testing.assert_close(ours.logits(ours.decode(ids, ours.read(ids))), expected, atol=1e-4, rtol=1e-4)


OUTPUTS = [
    "SELECT ?x WHERE { ?x ns:a/^ns:b ?y . FILTER ( ?y <= 3 ) }",
    r"a\b ~c `d` {} x^{2}<y",
    "m² … ½ ﬁ e\u0301 می\u200cروم （东京） 🙂",
    "".join(map(chr, range(0x4E00, 0x4E40))),  # more than T5's spare rows
]


@pytest.mark.parametrize("texts,tied", [(OUTPUTS[:2], True), (OUTPUTS, False)])
def test_characters_that_t5_lacks_are_written_here_and_in_transformers(tmp_path, texts, tied):
    old = t5_load.load_tokenizer(hub(t5_load.T5_NAMES["small"]))
    new = t5_load.with_characters(old, set(), set(" ".join(texts).split()))
    model = t5_load.T5(t5_load.T5Config(32128, 8, 4, 8, 1, 1, 2, tie_word_embeddings=tied)).eval()
    model.embedding.weight.data[32100:] = 1.0  # as pretraining leaves them
    before = model.embedding.weight.detach().clone()
    t5_load.embed_new_tokens(model, old.get_vocab_size(), new.get_vocab_size())
    assert model.config.vocab_size == max(32128, new.get_vocab_size())
    assert model.embedding.weight[:32100].equal(before[:32100])
    assert torch.pdist(model.embedding.weight[32100 : new.get_vocab_size()]).min() > 0.1
    assert old.get_vocab().items() < new.get_vocab().items()

    t5_load.save(tmp_path, model, new)
    codec, theirs = Codec(t5_load.load_tokenizer(str(tmp_path))), transformers.AutoTokenizer.from_pretrained(tmp_path)
    for text in texts:
        ids = list(codec.encode(text.split()))
        assert ids == theirs(text).input_ids
        assert codec.text(ids[:-1]) == text == theirs.decode(ids, skip_special_tokens=True)
    ids, ours = torch.tensor([ids]), t5_load.load_t5(str(tmp_path))
    expected = transformers.T5ForConditionalGeneration.from_pretrained(tmp_path)(ids, decoder_input_ids=ids).logits
    torch.testing.assert_close(ours.logits(ours.decode(ids, ours.read(ids))), expected, atol=1e-4, rtol=1e-4)


def test_where_nothing_is_lacking_nothing_changes(small_t5):
    tokenizer = t5_load.load_tokenizer(hub(t5_load.T5_NAMES["small"]))
    assert t5_load.with_characters(tokenizer, {"x…"}, set("* cake ( 4 ) ; x _ 1 , Zoé".split())) is tokenizer
    model, random_state = t5_load.load_t5(str(small_t5)), torch.get_rng_state()
    weight = model.embedding.weight
    t5_load.embed_new_tokens(model, len(weight), len(weight))
    assert model.embedding.weight is weight and torch.get_rng_state().equal(random_state)


def test_tokens_that_a_user_added_keep_their_ids():
    tokenizer = t5_load.load_tokenizer(hub(t5_load.T5_NAMES["small"]))
    tokenizer.add_tokens(["[SELECT]"])
    extended = t5_load.with_characters(tokenizer, set(), {"{", "}"})
    assert [extended.token_to_id(token) for token in ("[SELECT]", "{", "}")] == [32100, 32101, 32102]


def loss_of(folder):
    codec = Codec(t5_load.load_tokenizer(str(folder)))
    (example,) = codec.examples([Row("red cup", "cup red", "")])
    return t5_load.load_t5(str(folder))(collate([example], torch.device("cpu"))).item() / len(example.target)


@pytest.mark.parametrize("name,loss", [("mt5", 32.0934), ("no_shared_weight", 17.6292)])
def test_other_layouts_have_the_loss_of_transformers_before_and_after_saving(tmp_path, name, loss):
    source = str(CASES / "models" / name)
    t5_load.save(tmp_path, t5_load.load_t5(source), t5_load.load_tokenizer(source))
    assert [loss_of(source), loss_of(tmp_path)] == pytest.approx([loss, loss], abs=1e-3)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    ids, labels = (tokenizer(text, return_tensors="pt").input_ids for text in ("red cup", "cup red"))
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    assert theirs(ids, labels=labels).loss.item() == pytest.approx(loss, abs=1e-3)


def test_an_embedding_that_is_not_shared_is_refused():
    with pytest.raises(UserError, match="encoder.embed_tokens.weight differs from shared.weight"):
        t5_load.load_t5(str(CASES / "models/second_embedding"))


def test_added_tokens_keep_their_spaces_here_and_in_transformers(tmp_path, score):
    flags = "--allow-overlap --lr 0.01 --epochs 60 --data"
    main(args(*flags.split(), CASES / "training/steps", "--model", CASES / "models/added_tokens", "--out", tmp_path))
    assert score("--run", tmp_path)["overall"]["correct"] == 4
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    written = model.generate(**tokenizer("walk up", return_tensors="pt"))
    assert tokenizer.decode(written[0], skip_special_tokens=True) == "step NORTH"


def test_their_generate_writes_a_whole_lf(verbatim_run, capsys):
    tokenizer = transformers.AutoTokenizer.from_pretrained(verbatim_run)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(verbatim_run)
    assert model.generation_config.max_length > 2000
    model.generation_config.eos_token_id = None  # so that only the limit can stop it
    model.generation_config.max_length //= 40
    assert len(model.generate(**tokenizer("Ada saw a fox .", return_tensors="pt"))[0]) > 40


@pytest.mark.parametrize(
    "gone,has,advice",
    [
        (["tokenizer.json"], "spiece.model", "AutoTokenizer"),
        (["config.json", "model.safetensors"], "adapter_config.json", "merge_and_unload"),
        (["model.safetensors"], "pytorch_model.bin", "save_pretrained"),
    ],
)
def test_another_layout_is_told_what_to_do(small_t5, small_data, tmp_path, fails, gone, has, advice):
    folder = shutil.copytree(small_t5, tmp_path / "model", ignore=shutil.ignore_patterns(*gone))
    (folder / has).touch()
    assert advice in fails(main, "--model", folder, "--data", small_data, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()
