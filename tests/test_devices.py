"""The CUDA path, on a pretend GPU. test_cuda.py runs it on a real one."""

import re
from collections import Counter

import pytest
import torch
from conftest import args
from pretend_gpu import GPU, pretend_gpu
from test_training import interrupted, random_examples, random_model
from torch.utils._python_dispatch import TorchDispatchMode

import evaluate
import train_mlm
import train_seq2seq
from model import T5, T5Config, collate, generate
from nanocogs import devices, fast, runs
from nanocogs.parsers.search import beam_search
from nanocogs.settings import Decoding, Options


class Operations(TorchDispatchMode):
    """Counts them by name, and by the first argument's shape and type. `launches` leaves out mere views."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()
        self.launches = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        first = args[0] if args and isinstance(args[0], torch.Tensor) else None
        self.counts[function.__name__.split(".")[0], getattr(first, "shape", None), getattr(first, "dtype", None)] += 1
        self.launches += not function.is_view
        return function(*args, **kwargs or {})


def test_the_pretend_gpu_notices_a_tensor_on_the_wrong_device(monkeypatch):
    with pretend_gpu(monkeypatch):
        model = random_model().to(GPU)
        assert model(collate(random_examples(2), GPU)).is_cuda
        with pytest.raises(AssertionError, match="two devices"):
            model(collate(random_examples(2), torch.device("cpu")))


@pytest.mark.parametrize(
    "system,ways",
    [
        ("--precision bf16", ["", "--sample --number-ratio", "--beams 2"]),
        ("--trim-vocab", ["", "--beams 2", "--number-ratio"]),
        ("--target frames", ["", "--unconstrained"]),
        ("--head tagger", [""]),
        ("--arch lstm", ["--greedy"]),
        ("--arch transformer", ["--greedy"]),
        ("--arch cbr", ["--greedy"]),
    ],
)
def test_every_parser_trains_resumes_and_decodes(small_t5, tmp_path, monkeypatch, score, system, ways):
    rows = [
        "Ada sang .\tAda ( 7 ) ; sing ( 31 ) AND agent ( 31 , 7 )\tx\n",
        "Leo fell .\tLeo ( 9 ) ; fall ( 4 ) AND theme ( 4 , 9 )\tx\n",
    ]
    for split in "train", "dev", "test":
        (tmp_path / f"{split}.tsv").write_text("".join(rows))
    flags = [*system.split(), *([] if "--arch" in system else ["--model", small_t5]), "--data", tmp_path]
    flags += ["--allow-overlap", "--max-steps", 2, "--device", "cuda", "--resume", "--out", tmp_path / "run"]
    with pretend_gpu(monkeypatch):
        interrupted(train_seq2seq.main, flags, 1)
        train_seq2seq.main(args(*flags))
        for way in ways:
            assert (
                score("--run", tmp_path / "run", "--device", "cuda", "--max-length", 4, *way.split())["device"]
                == "cuda"
            )
    record = runs.read(tmp_path / "run")
    assert record["hardware"].endswith("pretend GPU") and record["precision"] == (
        "bf16" if "bf16" in system else "fp16"
    )


def test_bert_trains_and_is_probed(small_bert, small_data, tmp_path, monkeypatch):
    flags = "--recipe shifted --max-steps 1 --per-cell 1 --device cuda --model"
    with pretend_gpu(monkeypatch, capability=(8, 0)):
        train_mlm.main(args(*flags.split(), small_bert, "--data", small_data, "--out", tmp_path))
    assert runs.read(tmp_path)["precision"] == "bf16"


def test_a_card_without_kernels_is_told_what_to_install(monkeypatch, fails, verbatim_run):
    with pretend_gpu(monkeypatch, capability=(7, 0)):
        for message in (
            fails(train_seq2seq.main, "--data", "builtin", "--device", "cuda"),
            fails(evaluate.main, "--run", verbatim_run, "--device", "cuda"),
        ):
            assert "no kernels for the pretend GPU" in message and "cu126" in message


@pytest.mark.parametrize(
    "name,capability,precision",
    [("Tesla T4", (7, 5), "fp16"), ("A100", (8, 0), "bf16"), ("GTX 1660", (7, 5), "fp32"), ("P100", (6, 0), "fp32")],
)
def test_auto_takes_fp16_on_tensor_cores_without_bf16(monkeypatch, name, capability, precision):
    with pretend_gpu(monkeypatch, capability=capability):
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
        assert devices.choose_precision(GPU, "auto") == devices.choose_precision(GPU, "auto", "bf16") == precision


def test_a_card_that_pytorch_cannot_use_is_named(tmp_path, monkeypatch, capsys):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla T4 (UUID: GPU-1)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.start("cpu").type == "cpu" and not capsys.readouterr().err
    assert devices.start(None).type == "cpu" and re.search("(?s)Tesla T4.*pip install", capsys.readouterr().err)


def test_rows_move_in_as_few_operations_however_many_they_are():
    cache = random_model().begin(torch.ones(9, 4, dtype=torch.long), 5)
    counts = []
    for rows in 2, 4:
        with Operations() as moving:
            cache.move(torch.arange(rows) + 5, torch.arange(rows))
        counts.append(moving.counts.total())
    assert counts[0] == counts[1] < 15


@pytest.mark.parametrize("beams,most", [(1, 162), (4, 172)])
def test_the_launches_of_a_decoding_step(monkeypatch, beams, most):
    """docs/speed.md quotes these."""
    torch.manual_seed(0)
    sources = torch.randint(2, 500, (16, 9)).tolist()
    launches = []
    with pretend_gpu(monkeypatch, capability=(8, 0)), torch.autocast("cuda", torch.bfloat16):
        model = fast.accelerate(T5(T5Config(500, d_model=16, d_kv=4, d_ff=32)), guess_tokens=0).to(GPU).eval()
        for steps in 2, 8, 12:  # the first warms up
            limits = [steps] * len(sources)
            with Operations() as decoding:
                written = beam_search(model, sources, limits, beams) if beams > 1 else generate(model, sources, limits)
            assert max(map(len, written)) == steps
            launches.append(decoding.launches)
    assert (launches[2] - launches[1]) / 4 <= most


def test_under_autocast_the_loss_is_in_fp32_and_decoding_casts_each_matrix_once(monkeypatch):
    with pretend_gpu(monkeypatch, capability=(8, 0)), torch.autocast("cuda", torch.bfloat16):
        model = fast.accelerate(random_model()).to(GPU).eval()
        with Operations() as training:
            model(collate(random_examples(2), GPU))
        with Operations() as decoding:
            generate(model, [[5, 6, 1]], [9], lambda logits, rows, _: [7])
    assert {dtype for name, _, dtype in training.counts if "log_softmax" in name} == {torch.float32}
    casts = {shape: count for (name, shape, _), count in decoding.counts.items() if name in ("to", "_to_copy")}
    assert casts[50, 32] == 1 and casts[64, 32] <= 4  # the embedding, and each block's first feed-forward matrix


def test_the_cache_is_sized_by_the_free_memory(verbatim_run, monkeypatch):
    batches = []
    for gigabytes in 0.02, 0.08:
        with pretend_gpu(monkeypatch, gigabytes):
            parser = evaluate.load(verbatim_run, Options(device="cuda"))
            batches.append(len(list(parser.batches(["Ada sang ."] * 1000, Decoding()))))
    assert batches[0] > 3 * batches[1] > 3
