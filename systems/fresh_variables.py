"""Cures for greedy decoding's habit of giving two things one name: --fresh-variables, and --sample.

ReCOGS names variables at random, so a model that is about to name a new thing spreads its probability over 60 numbers,
and a used number can win greedy decoding. T5's tokenizer makes that worse: 0, 57, 58 and 59 all begin with one piece,
which so has four numbers' probability. Fresh variables let "any unused number" compete as one choice, since the
metric ignores a variable's name. Nothing that chooses a token here knows of grammar or of gold.
"""

import random
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import data
from cli import UserError
from codec import Codec, Example
from data import Row
from decode import Choose
from model import PAD
from run_folder import Record
from training_run import numbers_in

Scores = Callable[[Tensor, list[int]], Tensor]  # as decode.scorer gives it


class Numbers(NamedTuple):
    """How the training LFs' variables are spelt, in tokens."""

    after: set[int]  # a number nearly always follows these
    whole: list[int]  # each is a number
    shared: list[int]  # each only begins numbers

    @staticmethod
    def of(rows: list[Row], codec: Codec) -> "Numbers":
        return Numbers.of_run({"numbers": numbers_in(rows)}, codec)

    @staticmethod
    def of_run(record: Record, codec: Codec, moved_data: str | None = None) -> "Numbers":
        """An older record does not list the numbers, so its training rows are read again."""
        numbers = record.get("numbers")
        if not numbers:
            dataset = data.find(moved_data, "") if moved_data else data.of_run(record["data"])
            numbers = numbers_in(dataset.rows("train"))
        spellings = [codec.word(name) for name in numbers["names"]]
        whole = {tokens[0] for tokens in spellings if len(tokens) == 1}
        after = {codec.word(word)[-1] for word in numbers["after"]}
        if not after or not whole:
            raise UserError("this run's outputs have no variables that stand as words, as in `agent ( 3 , 1 )`")
        return Numbers(after, sorted(whole), sorted({tokens[0] for tokens in spellings} - whole))


def chooser(numbers: Numbers, ids: Tensor, scores: Scores, rows: int, pool: bool) -> Choose:
    """`scores` gives the logits of `ids`. Without `pool`, this is the control: greedy, but never a shared piece."""
    whole, shared = (torch.isin(ids, ids.new_tensor(tokens)) for tokens in (numbers.whole, numbers.shared))
    columns = (whole | shared).nonzero()[:, 0]
    firsts, is_whole = ids[columns].tolist(), whole[columns].cpu()  # the first token of each number
    used, last = torch.zeros(rows, len(firsts), dtype=torch.bool), [-1] * rows

    def name(p: Tensor, used: Tensor) -> int:
        """Given each first token's share of the numbers' probability."""
        if not pool:
            return int((p * is_whole).argmax())
        free = is_whole & ~used
        if p.max() > 0.5 or not free.any():  # a model that is sure of a name is left alone
            return int(p.argmax())
        return int((p * (free if p[~used].sum() > (p * used).max() else used)).argmax())

    def choose(x: Tensor, live: list[int]) -> list[int]:
        logits = scores(x, live)
        tokens = ids[logits.argmax(-1)].tolist()
        for slot, row in enumerate(live):
            if last[row] in numbers.after and tokens[slot] in firsts:
                chosen = name(logits[slot, columns].float().softmax(0).cpu(), used[row])
                tokens[slot], used[row, chosen] = firsts[chosen], True
            last[row] = tokens[slot]
        return tokens

    return choose


def sampler(ids: Tensor, scores: Scores, sentences: Sequence[str], top_p: float, seed: int) -> Choose:
    """Draw from the fewest likeliest tokens that hold `top_p`. A sentence has its own generator, in any batch."""
    generators = [random.Random(f"{seed} {sentence}") for sentence in sentences]

    def choose(x: Tensor, live: list[int]) -> list[int]:
        p, order = scores(x, live).float().softmax(-1).sort(descending=True)  # (rows, tokens)
        total = p.cumsum(-1)
        nucleus = (p * (total - p < top_p)).sum(-1, keepdim=True)
        draws = p.new_tensor([[generators[row].random()] for row in live]) * nucleus.minimum(total[:, -1:])
        return ids[order.gather(1, torch.searchsorted(total, draws))[:, 0]].tolist()

    return choose


@torch.inference_mode()
def used_number_ratio(model: Any, examples: list[Example], numbers: Numbers) -> float:
    """Where gold names a new thing, how many times as likely is a used number as an unused one? It should be 0.

    The model is fed gold up to that place, so this is a measurement and no decoding. It is the median over places.
    """
    device = model.embedding.weight.device
    ratios = []
    for source, target in examples:
        fed = torch.tensor([[PAD, *target[:-1]]], device=device)
        x = model.step(fed, model.begin(torch.tensor([list(source)], device=device), len(target)))[0]
        p = model.logits(x, fed.new_tensor(numbers.whole)).float().softmax(-1).cpu()  # (T, numbers of one token)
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
