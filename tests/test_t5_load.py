"""Each fault in a model's files, or in getting them, ends in one line."""

import json
import os
import shutil
import socket
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
import transformers
from conftest import args, hub, script

import t5_load
from cli import UserError
from codec import Codec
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


@pytest.mark.parametrize(
    "fault,message",
    [
        ("offline", "HF_HUB_OFFLINE"),
        ("no network", "no network"),
        ("RepoNotFound", "no such folder or model"),
        ("GatedRepo", "it is gated"),
        ("EntryNotFound", "no such file"),
    ],
)
def test_a_hub_that_does_not_deliver(tmp_path, fault, message):
    class Missing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401 if fault == "GatedRepo" else 404)
            self.send_header("X-Error-Code", fault)
            self.end_headers()

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Missing) as server, socket.socket() as deaf:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        deaf.bind(("127.0.0.1", 0))  # ours, and not listening
        port = deaf.getsockname()[1] if fault == "no network" else server.server_port
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        env |= {"no_proxy": "127.0.0.1", "HF_HUB_OFFLINE": str(int(fault == "offline"))}
        command = script("train_seq2seq", "--model", "someone/t5", "--data", "builtin")
        done = subprocess.run(command, env=os.environ | env, cwd=tmp_path, capture_output=True, text=True)
        server.shutdown()
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and message in done.stderr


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
    config = t5_load.T5Config(**t5_load.read_config(str(source), "t5"))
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


@pytest.mark.parametrize("texts,tied", [(OUTPUTS[:2], True), (OUTPUTS, True), (OUTPUTS, False)])
def test_characters_that_t5_lacks_are_written_here_and_in_transformers(tmp_path, texts, tied):
    old = t5_load.load_tokenizer(hub(t5_load.T5_NAMES["small"]))
    new = t5_load.with_characters(old, texts)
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
    assert t5_load.with_characters(tokenizer, ["* cake ( 4 ) ; eat . agent ( x _ 1 , Zoé )"]) is tokenizer
    model, random_state = t5_load.load_t5(str(small_t5)), torch.get_rng_state()
    weight = model.embedding.weight
    t5_load.embed_new_tokens(model, len(weight), len(weight))
    assert model.embedding.weight is weight and torch.get_rng_state().equal(random_state)


def test_tokens_that_a_user_added_keep_their_ids():
    tokenizer = t5_load.load_tokenizer(hub(t5_load.T5_NAMES["small"]))
    tokenizer.add_tokens(["[SELECT]"])
    extended = t5_load.with_characters(tokenizer, ["{ }"])
    assert [extended.token_to_id(token) for token in ("[SELECT]", "{", "}")] == [32100, 32101, 32102]


def test_save_config_writes_all_but_the_weights(small_t5, tmp_path):
    model, tokenizer = t5_load.load_t5(str(small_t5)), t5_load.load_tokenizer(str(small_t5))
    t5_load.save_config(tmp_path, model, tokenizer)
    assert {path.name for path in tmp_path.iterdir()} == {"config.json", "tokenizer.json", "tokenizer_config.json"}
    t5_load.save_weights(tmp_path / "snapshot.safetensors", model)
    assert t5_load.load_t5(str(tmp_path), "snapshot.safetensors").embedding.weight.equal(model.embedding.weight)
