"""Greedy decoding, for any model that keeps its own state: T5, an LSTM or another."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from cli import moved
from fast import packing
from model import EOS, HIDDEN, PAD, Cache
from training import pad

CONTEXT, GUESS_TOKENS = 12, 48  # the tokens that must repeat for a guess; the most that a step with guesses takes
Choose = Callable[[Tensor, list[int]], list[int]]  # (decoder states, the rows that they belong to) -> next tokens
__getattr__ = moved("decode")


class Decoder(Protocol):
    embedding: nn.Embedding

    def begin(self, source: Tensor, room: int) -> Any:
        """Read the sources, (B, S). Returns a state for `room` tokens a row, whose `move(row, slot)` copies a row."""

    def step(self, ids: Tensor, state: Any, /) -> Tensor:
        """Feed the state's first rows their next tokens: (rows, T) -> (rows, T, D)."""

    def logits(self, x: Tensor, vocabulary: Tensor | None = None) -> Tensor: ...


@torch.inference_mode()
def greedy(
    model: Decoder,
    sources: Sequence[Sequence[int]],
    limits: list[int],
    choose: Choose | None = None,
    guess: bool = True,
) -> list[list[int]]:
    """Each row's tokens, up to EOS or its limit. If `choose` remembers what it has seen, pass `guess=False`."""
    device = model.embedding.weight.device
    choose = choose or (lambda x, _: model.logits(x).max(-1).indices.tolist())
    state = model.begin(pad(sources).to(device), max(limits))
    outputs, rows = [[PAD] for _ in sources], list(range(len(sources)))
    with packing(model.embedding.weight):
        while rows:
            if guess and isinstance(state, Cache) and (guessed := guesses(outputs, rows, limits)):
                new = check_guesses(model, state, guessed, rows, choose)
            else:
                x = model.step(torch.tensor([outputs[row][-1:] for row in rows], device=device), state)
                new = [[token] for token in choose(x[:, 0], rows)]
            for slot, row in reversed(list(enumerate(rows))):
                outputs[row] += new[slot]
                if outputs[row][-1] == EOS or len(outputs[row]) > limits[row]:
                    last = rows.pop()  # a finished row leaves the batch, and the last one takes its slot
                    if slot < len(rows):
                        state.move(len(rows), slot)
                        rows[slot] = last
    return [tokens[1:] for tokens in outputs]


def scorer(
    model: Decoder, vocabulary: list[int] | None, sources: Sequence[Sequence[int]]
) -> tuple[Tensor, Callable[[Tensor, list[int]], Tensor]]:
    """The tokens on offer, and what gives their logits. A trimmed model has training's, and each row's own."""
    device = model.embedding.weight.device
    if not vocabulary:
        return torch.arange(len(model.embedding.weight), device=device), lambda x, _: model.logits(x)
    ids = torch.tensor(sorted(set(vocabulary).union(*sources)), device=device)
    own = (pad(sources).to(device)[:, :, None] == ids).any(1)
    bias = ~(own | torch.isin(ids, ids.new_tensor(vocabulary))) * HIDDEN
    return ids, lambda x, rows: model.logits(x, ids) + bias[rows]


def within(model: Decoder, vocabulary: list[int], sources: Sequence[Sequence[int]]) -> Choose:
    ids, scores = scorer(model, vocabulary, sources)
    return lambda x, rows: ids[scores(x, rows).argmax(-1)].tolist()


# ---------------------------------------------------------------- guessing ahead
# A step on a few rows spends its time reading the weights, and a few more tokens cost little. So while all rows repeat
# themselves, a step also checks a guess at their next tokens, and keeps as many as it would have chosen.


def repetition(tokens: list[int], count: int) -> list[int]:
    """A guess at the next `count` tokens: what followed the last few the time before. If they are new, no guess."""
    text = "".join(map(chr, tokens))  # a string can be searched
    at = text.rfind(text[-CONTEXT:], 0, -1)
    return (tokens[at + CONTEXT :] * count)[:count] if at >= 0 else []


def guesses(outputs: list[list[int]], rows: list[int], limits: list[int]) -> list[list[int]]:
    """Each row's last token with a guess after it, or nothing unless every row has one."""
    count = min(GUESS_TOKENS // len(rows) - 1, *(limits[row] - len(outputs[row]) for row in rows))
    guessed = [outputs[row][-1:] + repetition(outputs[row], count) for row in rows] if count > 0 else []
    return guessed if all(len(tokens) > 1 for tokens in guessed) else []


def check_guesses(
    model: Decoder, cache: Cache, fed: list[list[int]], rows: list[int], choose: Choose
) -> list[list[int]]:
    """Each row's next tokens, as far as the guesses of all rows were right."""
    width, x = len(fed[0]), model.step(torch.tensor(fed, device=cache.past.device), cache)
    chosen = choose(x.flatten(0, 1), [row for row in rows for _ in range(width)])
    kept = next((i for i in range(1, width) if chosen[i - 1 :: width] != [tokens[i] for tokens in fed]), width)
    cache.length -= width - kept
    return [chosen[start : start + kept] for start in range(0, len(chosen), width)]
