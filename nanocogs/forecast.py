"""Roughly how long T5 will take to train on this CPU, known before its weights are fetched."""

import time

import torch

import t5_load
from data import Row
from nanocogs import devices, fast
from nanocogs.cli import WORLD, again, duration, notice
from nanocogs.runs import Run

TOKENS_A_WORD = 1.5, 1.4  # of ReCOGS's sentences, and of its LFs
EFFICIENCY = {"bf16": 0.33, "fp16": 0.55, "fp32": 0.55}  # the share of the processor's rate that a step reaches
WORTH_SAYING = 3600  # seconds


def training(run: Run, rows: list[Row], device: torch.device) -> None:
    settings = run.settings
    recipe = settings.recipe
    if device.type != "cpu" or not settings.model or settings.head != "decoder" or recipe.minutes:
        return
    steps = recipe.steps(len(rows)) - run.facts.steps
    operations = steps * recipe.batch_size * _operations_an_example(run, rows)
    if operations < 1e14:  # no CPU takes long over that
        return
    precision = devices.choose_precision(device, settings.job.precision, None if run.is_new else run.facts.precision)
    seconds = operations / (WORLD * _rate(precision) * EFFICIENCY[precision])
    if seconds < WORTH_SAYING:
        return
    notice(f"On this CPU, {steps:,} steps will take roughly {duration(seconds)}. Ctrl-C saves the run at any time.")
    smaller = ["--size", "small"] if settings.size else []
    if settings.size in ("base", "large"):
        laptop = again(*smaller, "--trim-vocab", *(["--out", "runs/laptop"] if settings.job.out else []))
        notice("On a laptop, T5-small with only the data's tokens is several times as fast:", laptop)
    if run.is_new:
        notice("For a quick look:", again(*smaller, "--trim-vocab", "--minutes", 30, "--out", "runs/quick"))


def _operations_an_example(run: Run, rows: list[Row]) -> float:
    """Forward and backward take six for each weight that a token meets."""
    c = t5_load.t5_config(run.settings.model)
    attention = 4 * c.d_model * c.num_heads * c.d_kv
    feed_forward = (2 if c.feed_forward_proj == "relu" else 3) * c.d_model * c.d_ff
    head = 0 if run.settings.trim_vocab else c.vocab_size * c.d_model
    for_source = c.num_layers * (attention + feed_forward) + c.num_decoder_layers * attention / 2
    for_target = c.num_decoder_layers * (1.5 * attention + feed_forward) + head
    some = rows[:: len(rows) // 1000 + 1]
    source = TOKENS_A_WORD[0] * sum(len(row.sentence.split()) for row in some)
    target = TOKENS_A_WORD[1] * sum(len(row.lf.split()) for row in some)
    return 6 * (source * for_source + target * for_target) / len(some)


@torch.no_grad()
def _rate(precision: str) -> float:
    """Operations a second, in the best of a few matrix products."""
    matrix = torch.ones(1024, 1024, dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    times = []
    for _ in range(8):
        started = time.perf_counter()
        fast.linear(matrix, matrix)
        times.append(time.perf_counter() - started)
    return 2 * 1024**3 / min(times)
