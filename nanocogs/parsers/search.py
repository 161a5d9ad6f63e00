"""Other ways to choose tokens than the paper's, sampling and beam search; and a measure of greedy decoding's fault."""

import random
import statistics
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

import data
from data import EOS, PAD, Example
from model import NEG_INF, Model, Rule, adjust, pad
from nanocogs.cli import UserError
from nanocogs.fresh_variables import Numbers
from nanocogs.gold import dataset_for
from nanocogs.network import Network
from nanocogs.parsing import AnyParser
from nanocogs.scores import Score
from nanocogs.settings import Options


def sampler(sentences: Sequence[str], top_p: float, seed: int) -> Rule:
    """Draw from the fewest likeliest tokens that hold `top_p`. A sentence has its own generator, in any batch."""
    generators = [random.Random(f"{seed} {sentence}") for sentence in sentences]

    def sample(logits: Tensor, rows: list[int], outputs: list[list[int]]) -> list[int]:
        # A stable sort breaks ties as greedy decoding does.
        p, order = logits.float().softmax(-1).sort(descending=True, stable=True)  # (rows, V)
        total = p.cumsum(-1)
        nucleus = (p * (total - p < top_p)).sum(-1, keepdim=True)
        draws = p.new_tensor([[generators[row].random()] for row in rows]) * nucleus.minimum(total[:, -1:])
        return order.gather(1, torch.searchsorted(total, draws))[:, 0].tolist()

    return sample


class Beam(NamedTuple):
    log_p: float
    tokens: list[int]
    slot: int  # the row of the cache that holds its parent's past


@torch.inference_mode()
def beam_search(model: Model, sources: list[Sequence[int]], max_lengths: list[int], width: int) -> list[list[int]]:
    """For each source, the output with the best log-probability a token, as `transformers` finds it by default."""
    device = model.embedding.weight.device
    cache = model.begin(pad(sources).repeat_interleave(width, 0).to(device), max(max_lengths))
    rows = list(range(len(sources)))  # those that are still searched. Row rows[i] has the slots from i * width
    beams = [Beam(NEG_INF if slot % width else 0.0, [], slot) for slot in range(len(rows) * width)]
    finished: list[list[tuple[float, list[int]]]] = [[] for _ in sources]  # the best, with their means
    while rows:
        last_tokens = torch.tensor([beam.tokens[-1:] or [PAD] for beam in beams], device=device)
        logits = model.step(last_tokens, cache)[:, -1].float()  # (rows * width, V)
        logits = adjust(logits, [beam.tokens for beam in beams])
        log_p = logits.log_softmax(-1) + logits.new_tensor([[beam.log_p] for beam in beams])
        best = log_p.view(len(rows), -1).topk(2 * width)  # twice as many, since half of them may end here

        going_on = []
        survivors = []
        for i, (row, values, places) in enumerate(zip(rows, best[0].tolist(), best[1].tolist(), strict=True)):
            candidates = []
            for value, place in zip(values, places, strict=True):
                parent, token = divmod(place, logits.shape[1])
                candidates.append(Beam(value, beams[i * width + parent].tokens + [token], i * width + parent))
            if kept := _advance(candidates, finished[row], max_lengths[row], width):
                going_on.append(row)
                survivors.append(kept)
        rows = going_on
        beams = _arrange(survivors, width)
        if moves := [(beam.slot, slot) for slot, beam in enumerate(beams) if beam.slot != slot]:
            cache.move(*torch.tensor(moves, device=device).T)
    return [ends[0][1] for ends in finished]


def _advance(
    candidates: list[Beam], finished: list[tuple[float, list[int]]], max_length: int, width: int
) -> list[Beam]:
    """Add those that end to `finished`. Returns the beams that go on, or none if none of them can do better."""
    length = len(candidates[0].tokens)
    for beam in candidates[:width]:
        if beam.tokens[-1] == EOS or length == max_length:
            finished.append((beam.log_p / length, beam.tokens))
    finished[:] = sorted(finished, key=lambda end: -end[0])[:width]
    unfinished = [beam for beam in candidates if beam.tokens[-1] != EOS][:width]
    is_hopeless = len(finished) == width and unfinished[0].log_p / length <= finished[-1][0]
    return [] if is_hopeless or length == max_length else unfinished


def _arrange(survivors: list[list[Beam]], width: int) -> list[Beam]:
    """The beams in the order of their new slots. A parent's first child takes the parent's, which saves a copy."""
    beams = []
    for i, its_beams in enumerate(survivors):
        placed: dict[int, Beam] = {}
        for beam in its_beams:
            if beam.slot // width == i:
                placed.setdefault(beam.slot, beam)
        others = [beam for beam in its_beams if placed.get(beam.slot) is not beam]
        beams += [placed.get(slot) or others.pop(0) for slot in range(i * width, (i + 1) * width)]
    return beams


def with_number_ratio(score: Score, parser: AnyParser, options: Options) -> Score:
    if not isinstance(parser, Network):
        raise UserError("--number-ratio needs a network that writes verbatim LFs")
    numbers = parser.numbers
    examples = parser.codec.examples(data.sample(dataset_for(parser.run, options).rows("dev"), 100))
    is_fp16 = parser.machine.precision == "fp16"  # in which the model might overflow
    with nullcontext() if is_fp16 else parser.machine.decoding():
        ratio = used_number_ratio(parser.model, examples, numbers)
    remark = f"For a new thing, a used number is {ratio:#.3g} times as likely as another."
    return score.noting(remark=remark, used_number_ratio=ratio)


@torch.inference_mode()
def used_number_ratio(model: Model, examples: list[Example], numbers: Numbers) -> float:
    """Where gold names a new thing, how many times as likely is a used number as an unused one? It should be 0.

    The model is fed gold up to that place, so this is a measurement and no decoding. It is the median over places.
    """
    device = model.embedding.weight.device
    ratios = []
    for source, target in examples:
        fed = torch.tensor([[PAD, *target[:-1]]], device=device)
        logits = model.step(fed, model.begin(pad([source]).to(device), len(target)))[0]
        p = logits[:, numbers.whole].float().softmax(-1).cpu()  # (T, numbers of one token)
        used = torch.zeros(len(numbers.whole), dtype=torch.bool)
        for place in range(1, len(target)):
            if target[place - 1] in numbers.after and target[place] in numbers.whole:
                number = numbers.whole.index(target[place])
                if used.any() and not used[number]:
                    ratios.append(float(p[place, used].mean() / p[place, ~used].mean()))
                used[number] = True
    if not ratios:
        raise UserError("--number-ratio: no dev row names a second thing")
    return statistics.median(ratios)
