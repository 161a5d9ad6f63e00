"""Small models and data of our own making, and the gates for tests that need the real ones."""

import functools
import json
import os
import sys
from pathlib import Path

import pytest
import torch
from tokenizers import BertWordPieceTokenizer, Tokenizer

import data
import evaluate
import t5_load
import train_mlm
import train_seq2seq
from model import T5, Bert, BertConfig, T5Config
from nanocogs import cli, stored
from nanocogs.cli import UserError
from nanocogs.datasets import builtin
from nanocogs.files import tsv
from nanocogs.hub import fetch
from nanocogs.parsers.word_level import word_tokenizer
from nanocogs.scores import Gold
from nanocogs.settings import Metric

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests/cases"
COGS_SETS = "cogs", "recogs_v1", "recogs_v2", "recogs_positional_index"
torch.set_num_threads(1)  # the models here are too small to gain from more
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def notices_on_one_line(monkeypatch):
    """Or where a line breaks would depend on the length of a temporary path."""
    monkeypatch.setattr(cli, "WIDTH", 10_000)


def absent(reason):
    """Skip, except where everything is meant to be present."""
    (pytest.fail if os.environ.get("NANOCOGS_NO_SKIP") else pytest.skip)(reason)


def real(name):
    if not (Path(os.environ.get("NANOCOGS_DATA", "/nowhere")) / name).is_dir():
        absent(f"NANOCOGS_DATA does not name a folder that holds {name}")
    return data.find(name)


def outside_check(name):
    path = Path(os.environ.get("NANOCOGS_CHECKS", "/nowhere")) / name
    if not path.is_file():
        absent(f"NANOCOGS_CHECKS does not name a folder that holds {name}")
    return path


@functools.cache  # without a network, each try takes a while
def hub_fault(name):
    try:
        fetch(name, "config.json")
        fetch(name, "model.safetensors")
    except UserError as error:
        return str(error)


def hub(name):
    if fault := hub_fault(name):
        absent(fault)
    return name


def args(*values):
    return [str(value) for value in values]


def write_verdicts(path, verdicts):
    """As --verdicts does."""
    stored.write_verdicts(path, [evaluate.summarize(Gold(data.Source("mine"), Metric("string")), verdicts)])


def script(name, *flags):
    return args(sys.executable, ROOT / f"{name}.py", *flags)


@pytest.fixture
def fails(capsys):
    """Run a script's main, which must end in one line of error; return that line."""

    def run(main, *argv):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(args(*argv))
        out, err = capsys.readouterr()
        assert stop.value.code == 1 and out == "" and err.count("error: ") == 1
        assert err.splitlines()[-1].startswith("error: ")
        return err.splitlines()[-1]

    return run


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """A data folder with a part of the builtin corpus."""
    folder, corpus = tmp_path_factory.mktemp("small"), builtin.corpus()
    parts = {"train": corpus["train"][-600:], "dev": corpus["dev"][:24], "test": corpus["test"][:24]}
    for split, rows in (parts | {"gen": corpus["gen"][::17]}).items():
        (folder / f"{split}.tsv").write_text(tsv(rows))
    return folder


@pytest.fixture(scope="session")
def small_t5(tmp_path_factory):
    """A folder like the hub's T5s, which knows the builtin corpus's words."""
    folder = tmp_path_factory.mktemp("t5")
    tokenizer = word_tokenizer(f"{row[0]} {row[1]}" for rows in builtin.corpus().values() for row in rows)
    torch.manual_seed(0)
    t5_load.save(folder, T5(T5Config(tokenizer.get_vocab_size(), 32, 8, 64, 2, 2, 4)), tokenizer)
    return folder


@pytest.fixture(scope="session")
def tagger_run(tmp_path_factory, small_t5):
    """A finished run that gets some of gen right. Copy it before you change it."""
    folder = tmp_path_factory.mktemp("runs") / "tagger"
    flags = "--head tagger --init random --data builtin --max-steps 150 --lr 5e-3 --batch-size 32 --dropout 0 --out"
    train_seq2seq.main(args(*flags.split(), folder, "--model", small_t5))
    return folder


@pytest.fixture(scope="session")
def small_bert(tmp_path_factory):
    """A folder like the hub's BERT-tiny, in which `ladder` is two word pieces."""
    folder = tmp_path_factory.mktemp("bert")
    words = {word.lower() for rows in builtin.corpus().values() for row in rows for word in row[0].split()}
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "lad", "##der", "zebra", *sorted(words - {"ladder"})]
    tokenizer = Tokenizer.from_str(BertWordPieceTokenizer({token: i for i, token in enumerate(tokens)}).to_str())
    torch.manual_seed(0)
    config = BertConfig(len(tokens), hidden_size=32, intermediate_size=64, max_position_embeddings=128)
    t5_load.save(folder, Bert(config), tokenizer)
    return folder


@pytest.fixture(scope="session")
def mlm_run(tmp_path_factory, small_bert):
    folder = tmp_path_factory.mktemp("runs") / "mlm"
    flags = "--recipe converged --data builtin --epochs 2 --lr 5e-3 --per-cell 6 --model"
    train_mlm.main(args(*flags.split(), small_bert, "--out", folder))
    return folder


@pytest.fixture
def score(capsys):
    """Run evaluate.py, and return its JSON."""

    def run(*flags):
        capsys.readouterr()
        evaluate.main(args("--json", *flags))
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture(scope="session")
def verbatim_run(tmp_path_factory, small_data):
    """A finished run that knows the shape of an LF, and little else. Copy it before you change it."""
    folder = tmp_path_factory.mktemp("runs") / "verbatim"
    flags = "--max-steps 40 --batch-size 4 --lr 1e-4 --dropout 0 --snapshots --model"
    train_seq2seq.main(args(*flags.split(), ROOT / "tests/d0eb8d3/verbatim", "--data", small_data, "--out", folder))
    return folder


@pytest.fixture(scope="session")
def real_tokens_t5(tmp_path_factory):
    """A tiny T5 with random weights, and T5's own tokenizer."""
    folder = tmp_path_factory.mktemp("t5")
    torch.manual_seed(0)
    t5_load.save(folder, T5(T5Config(32128, 16, 8, 32, 1, 1, 2)), t5_load.load_tokenizer(hub("google-t5/t5-small")))
    return folder
