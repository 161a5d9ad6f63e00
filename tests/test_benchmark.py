"""The benchmark gives both sides the same work. Nothing is timed here."""

import data
import t5_load
from tools import benchmark


def test_both_loops_count_the_labels_after_the_first_step(small_t5):
    from transformers import T5ForConditionalGeneration

    examples = data.Codec(t5_load.load_tokenizer(str(small_t5))).examples(data.find("builtin").rows("train")[:12])
    flags = benchmark.Args(precision="fp32")
    batches = benchmark.epoch(examples[:6], 2)
    theirs = benchmark.their_loop(T5ForConditionalGeneration.from_pretrained(small_t5), batches, flags)
    ours = benchmark.our_loop(t5_load.load_t5(str(small_t5)), examples[:6], 2, flags)
    assert ours.amount == theirs.amount == data.count_labels(batches[1] + batches[2])
