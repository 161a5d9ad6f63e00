"""The benchmark gives both sides the same work. Nothing is timed here."""

from argparse import Namespace

import pytest

import data
import t5_load
import train_seq2seq
from tools import benchmark


@pytest.mark.parametrize("trim", [False, True])
def test_both_loops_count_the_labels_after_the_first_step(small_t5, monkeypatch, trim):
    from transformers import T5ForConditionalGeneration

    monkeypatch.setattr(train_seq2seq, "DEV_GAP", train_seq2seq.DEV_GAP)  # the benchmark changes it
    examples = data.Codec(t5_load.load_tokenizer(str(small_t5))).examples(data.find("builtin").rows("train")[:12])
    flags = Namespace(device="cpu", precision="fp32", all_examples=examples.copy())
    batches = benchmark.epoch(examples[:6], 2)
    theirs = benchmark.their_loop(T5ForConditionalGeneration.from_pretrained(small_t5), batches, flags)
    ours = benchmark.our_loop(t5_load.load_t5(str(small_t5)), examples[:6], 2, flags, trim)
    assert ours.amount == theirs.amount == data.count_labels(batches[1] + batches[2])
