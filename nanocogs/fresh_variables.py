"""Fresh variables: a cure for greedy decoding's habit of giving two things one name.

ReCOGS names variables at random, so a model that is about to name a new thing spreads its probability over 60 numbers,
and a used number can come out on top. T5's tokenizer makes that worse: 0, 57, 58 and 59 all begin with one piece,
which so has four numbers' probability. Here "any unused number" competes as one choice, since the metric ignores a
variable's name. The rule knows nothing of grammar or of gold.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from data import Codec, Row
from nanocogs.cli import UserError
from nanocogs.files import Record

if TYPE_CHECKING:  # evaluate.py imports this file even where it needs no torch
    from torch import Tensor

    from model import Rule


def describe(rows: list[Row], encode: Callable[[Row], str]) -> tuple[Record, bool]:
    """For a run's record: the numbers that training writes, the words that they follow, and whether they are random."""
    rows = rows[:: len(rows) // 5000 + 1]
    outputs = [encode(row).split() for row in rows]
    pairs = [pair for output in outputs for pair in pairwise(output)]
    before_numbers = Counter(before for before, word in pairs if word.isdecimal())
    before_others = Counter(before for before, word in pairs if not word.isdecimal())
    names = {word for _, word in pairs if word.isdecimal()}
    numbers = {"names": sorted(names), "after": sorted(before_numbers - before_others)}
    is_random = are_random(rows, [row.lf.split() for row in rows]) and are_random(rows, outputs)
    return numbers, is_random


def are_random(rows: list[Row], outputs: list[list[str]]) -> bool:
    """They are not if an output's first number is mostly the same, or is the place of a word that stands near it."""
    firsts = Counter[int]()
    by_place = 0
    for row, output in zip(rows, outputs, strict=True):
        i = next((i for i, word in enumerate(output) if word.isdecimal()), None)
        if i is not None:
            number = int(output[i])
            firsts[number] += 1
            at_that_place = row.sentence.split()[max(0, number - 1) : number + 1]  # counted from 0 or from 1
            by_place += bool(set(at_that_place) & set(output[max(0, i - 4) : i + 3]))
    return 2 * max(0, by_place, *firsts.values()) < firsts.total()


class Numbers(NamedTuple):
    """How the variables are spelt, in tokens."""

    after: set[int]  # a number nearly always follows these
    whole: list[int]  # each is a number
    shared: list[int]  # each only begins numbers

    @staticmethod
    def of(numbers: Record, codec: Codec) -> "Numbers":
        spellings = [codec.word(name) for name in numbers["names"]]
        whole = {tokens[0] for tokens in spellings if len(tokens) == 1}
        after = {codec.word(word)[-1] for word in numbers["after"]}
        if not after or not whole:
            raise UserError(
                "this run's outputs have no variables that stand as words, as in `agent ( 3 , 1 )`: use --greedy"
            )
        return Numbers(after, sorted(whole), sorted({tokens[0] for tokens in spellings} - whole))


def rule(numbers: Numbers, base: "Rule", pool: bool = True) -> "Rule":
    """`base` chooses each token. Where it writes a number, this chooses which.

    Without `pool` it is the control: the likeliest number that has a token of its own.
    """
    firsts = sorted(numbers.whole + numbers.shared)  # the first token of each number
    is_whole = np.array([token in numbers.whole for token in firsts])
    used_by_row: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(len(firsts), dtype=bool))

    def name(p: np.ndarray, used: np.ndarray) -> int:
        """Given each first token's share of the numbers' probability."""
        if not pool:
            return int((p * is_whole).argmax())
        free = is_whole & ~used
        if p.max() > 0.5 or not free.any():  # a model that is sure of a name is left alone
            return int(p.argmax())
        is_new = p[~used].sum() > (p * used).max()
        return int((p * (free if is_new else used)).argmax())

    def choose(logits: "Tensor", rows: list[int], outputs: list[list[int]]) -> list[int]:
        tokens = base(logits, rows, outputs)
        p = logits[:, firsts].float().softmax(-1).cpu().numpy()  # (rows, numbers)
        for i, row in enumerate(rows):
            if outputs[row] and outputs[row][-1] in numbers.after and tokens[i] in firsts:
                chosen = name(p[i], used_by_row[row])
                used_by_row[row][chosen] = True
                tokens[i] = firsts[chosen]
        return tokens

    return choose
