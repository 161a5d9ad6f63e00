"""--fresh-variables: let "any unused number" compete as one choice, since the metric ignores a variable's name.

ReCOGS names variables at random, so a model that is about to name a new thing spreads its probability over 60 numbers,
and a used number can win greedy decoding. T5's tokenizer makes that worse: 0, 57, 58 and 59 all begin with one piece,
which so has four numbers' probability. Nothing here knows of grammar or of gold.
"""

from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from cli import UserError
from codec import Codec
from data import Row
from decode import Choose


class Numbers(NamedTuple):
    """How the training LFs' variables are spelt, in tokens."""

    after: set[int]  # a number nearly always follows these
    whole: list[int]  # each is a number
    shared: list[int]  # each only begins numbers

    @staticmethod
    def of(rows: list[Row], codec: Codec) -> "Numbers":
        pairs = Counter(pair for row in rows[:: len(rows) // 5000 + 1] for pair in pairwise(row.lf.split()))
        leads, spellings = Counter[int](), []
        for (before, word), count in pairs.items():
            leads[codec.word(before)[-1]] += count if word.isdecimal() else -count
            spellings += [codec.word(word)] if word.isdecimal() else []
        after, whole = set(+leads), {tokens[0] for tokens in spellings if len(tokens) == 1}
        if not after or not whole:
            raise UserError(
                "this run's training outputs have no variables that stand as words, as in `agent ( 3 , 1 )`"
            )
        return Numbers(after, sorted(whole), sorted({tokens[0] for tokens in spellings} - whole))


def chooser(
    numbers: Numbers, ids: Tensor, scores: Callable[[Tensor, list[int]], Tensor], rows: int, pool: bool
) -> Choose:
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
