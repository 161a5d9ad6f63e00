"""Guessing ahead (speculative decoding), for outputs that loop.

A step on a few rows spends its time reading the weights, and a few more tokens cost little. So while all rows repeat
themselves, a step also takes a guess at their next tokens. Its logits are kept for as long as the guess comes true.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from model import Cache

CONTEXT = 12  # the tokens that must repeat for a guess
GUESS_TOKENS = 48  # the most that a step with guesses takes, over all rows


class Guesser:
    """Takes the place of a model's cache. Its steps give the model's own logits, whatever rule chooses the tokens."""

    def __init__(self, cache: Any, rows: int, guess_tokens: int) -> None:
        self.cache = cache
        self.guess_tokens = guess_tokens if type(cache) is Cache else 0  # no other state can be wound back
        self.fed = [""] * rows  # each row's tokens so far, as characters, since a string can be searched
        self.ahead: list[tuple[list[list[int]], Tensor]] = []  # for each step to come: its guess, and its logits
        self.prepared: dict[int, Any] = {}  # see fast.fixed_weights

    def move(self, from_slots: Tensor, to_slots: Tensor) -> None:
        self.forget()
        self.cache.move(from_slots, to_slots)
        before = self.fed.copy()
        for source, slot in zip(from_slots.tolist(), to_slots.tolist(), strict=True):
            self.fed[slot] = before[source]

    def forget(self) -> None:
        if self.ahead:
            self.cache.length -= len(self.ahead)
            self.ahead.clear()

    def step(self, step: Callable[[Tensor, Any], Tensor], ids: Tensor) -> Tensor:
        """`step` is the model's."""
        rows, length = ids.shape
        if not self.guess_tokens or length > 1:
            self.forget()
            return step(ids, self.cache)
        tokens = ids.tolist()
        for row, (token,) in enumerate(tokens):
            self.fed[row] += chr(token)
        if self.ahead and self.ahead[0][0] == tokens:
            return self.ahead.pop(0)[1]
        self.forget()
        count = min(self.guess_tokens // rows, self.cache.max_length - self.cache.length) - 1
        guesses = [repetition(fed, count) for fed in self.fed[:rows]] if count > 0 else [[]]
        if not all(guesses):
            return step(ids, self.cache)
        with_guesses = ids.new_tensor([new + guess for new, guess in zip(tokens, guesses, strict=True)])
        logits = step(with_guesses, self.cache).split(1, dim=1)
        for i in range(count):
            self.ahead.append(([[guess[i]] for guess in guesses], logits[i + 1]))
        return logits[0]


def repetition(fed: str, count: int) -> list[int]:
    """A guess at the next `count` tokens: what followed the last few the time before. If they are new, no guess."""
    before = fed.rfind(fed[-CONTEXT:], 0, -1)
    return list(map(ord, (fed[before + CONTEXT :] * count)[:count])) if before >= 0 else []
