"""Greedy decoding: at each step, write the likeliest next token. Shapes are as in model.py.

Read `token_by_token` for the algorithm. By default `greedy` runs `_guessing_ahead`, which writes the same tokens
faster by speculative decoding. `Translator` goes from text to token ids and back.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn

import data
import devices
import fast
from cli import UserError, moved
from codec import MAX_SOURCE, Codec
from model import EOS, HIDDEN, PAD, Cache
from run_folder import Output, Record
from training import pad

CACHE_BYTES = 3 * 2**29  # 1.5 GiB: the most that a batch's KV cache may take on a CPU
ADVICE = {"shared variable": "try --fresh-variables"}  # for the miss that greedy decoding itself causes
Sources = Sequence[Sequence[int]]
Choose = Callable[[Tensor, list[int]], list[int]]  # (decoder states, the rows that they belong to) -> next tokens
__getattr__ = moved("decode")  # keeps old imports working: see released.py


class Decoder(Protocol):
    """What decoding needs of a model: T5 has it, and so do the baselines."""

    embedding: nn.Embedding

    def begin(self, source: Tensor, room: int) -> Any:
        """Read the sources, (B, S). Returns a state for `room` tokens a row, whose `move(row, slot)` copies a row."""

    def step(self, ids: Tensor, state: Any, /) -> Tensor:
        """Feed the state's first rows their next tokens: (rows, T) -> (rows, T, D)."""

    def logits(self, x: Tensor, vocabulary: Tensor | None = None) -> Tensor: ...


def token_by_token(model: Decoder, sources: Sources, limits: list[int], choose: Choose) -> list[list[int]]:
    """Each row's tokens, up to EOS or its limit."""
    device = model.embedding.weight.device
    state = model.begin(pad(sources).to(device), max(limits))
    outputs = [[PAD] for _ in sources]  # a decoder starts from PAD
    rows = list(range(len(sources)))  # those that are still being written
    while rows:
        last_tokens = torch.tensor([outputs[row][-1:] for row in rows], device=device)  # (rows, 1)
        x = model.step(last_tokens, state)[:, 0]  # (rows, D)
        for row, token in zip(rows, choose(x, rows), strict=True):
            outputs[row].append(token)
        _drop_finished(rows, outputs, limits, state)
    return [tokens[1:] for tokens in outputs]


def _drop_finished(rows: list[int], outputs: list[list[int]], limits: list[int], state: Any) -> None:
    """A finished row leaves the batch, and the last one takes its slot."""
    for slot, row in reversed(list(enumerate(rows))):
        if outputs[row][-1] == EOS or len(outputs[row]) > limits[row]:
            last = rows.pop()
            if slot < len(rows):
                state.move(len(rows), slot)
                rows[slot] = last


@torch.inference_mode()
def greedy(
    model: Decoder, sources: Sources, limits: list[int], choose: Choose | None = None, guess: bool = True
) -> list[list[int]]:
    """`choose` may replace the greedy rule. If it is random or remembers what it has seen, pass `guess=False`."""

    def likeliest(x: Tensor, rows: list[int]) -> list[int]:
        return model.logits(x).max(-1).indices.tolist()

    write = _guessing_ahead if guess else token_by_token  # both give the same tokens
    with fast.packing(model.embedding.weight):
        return write(model, sources, limits, choose or likeliest)


class Translator:
    """A trained model with its tokenizer: sentences in, outputs out. It never sees gold."""

    def __init__(self, model: Any, codec: Codec, record: Record, precision: str, max_length: int | None) -> None:
        self.model = model
        self.codec = codec
        self.record = record
        self.max_length = max_length
        self.device = model.embedding.weight.device
        self.precision = devices.decoding_precision(self.device, precision, record)
        if self.precision == "bf16" and self.device.type == "cpu":
            fast.round_matrices(model)

    @torch.inference_mode()
    def parse(self, sentences: Sequence[str]) -> list[Output]:
        """One batch."""
        with devices.autocast(self.device, self.precision):
            return self.run(sentences, [self.codec.source(sentence) for sentence in sentences])

    def run(self, sentences: Sequence[str], sources: list[Sequence[int]]) -> list[Output]:
        limits = [self.limit(source) for source in sources]
        return [self.from_tokens(tokens) for tokens in greedy(self.model, sources, limits)]

    def limit(self, source: Sequence[int]) -> int:
        """The most tokens that may be written. It follows from the input and from training, and never from gold."""
        stretch = self.record.get("stretch", 0)  # training's highest ratio of output to input, unless outputs are LFs
        per_source_token = max(18, 2 * stretch)  # 18 is ample for the LFs of COGS and its kin
        return self.max_length or per_source_token * len(source) + 48

    def from_tokens(self, tokens: list[int]) -> Output:
        hit_limit = tokens[-1] != EOS
        return Output(self.text(tokens if hit_limit else tokens[:-1]), hit_limit)

    def text(self, tokens: list[int]) -> str:
        return self.codec.text(tokens)

    def batches(self, sentences: Sequence[str]) -> Iterator[list[str]]:
        """Groups of like length that fit in memory. A sentence that is too long is refused before the first."""
        sources = [self.codec.source(sentence) for sentence in sentences]
        for sentence, source in zip(sentences, sources, strict=True):
            if len(source) > MAX_SOURCE:
                raise UserError(f"{sentence[:40]!r}... has {len(source)} tokens; the limit is {MAX_SOURCE}")
        lengths, room = self.room(sources)
        for group in data.pieces(lengths, room * (4 if self.device.type == "cuda" else 1)):
            yield [sentences[i] for i in group]

    def room(self, sources: list[Sequence[int]]) -> tuple[list[int], int]:
        """How many tokens each source may add to the cache, and how many the cache holds."""
        # A key projection has H * K rows, so this is layers * H * K: the numbers in one token's cached keys.
        keys = sum(len(w) for name, w in self.model.named_parameters() if re.match(r"decoder.*attention\.k\.w", name))
        bytes_a_number = 2 if self.precision == "bf16" else 4
        bytes_a_token = 2 * max(keys, 512) * bytes_a_number  # 2: keys and values
        return [self.limit(source) + len(source) for source in sources], CACHE_BYTES // bytes_a_token

    def settings(self, constrained: bool = False, rule: str = "greedy") -> tuple[Any, ...]:
        """The settings that can change an output. With the model's files, they are the key to stored outputs."""
        settings = constrained, self.max_length, self.device.type, self.record.get("vocabulary")
        usual = rule == "greedy" and self.precision == devices.choose_precision(self.device, "auto", {})
        return settings if usual else (*settings, self.precision, rule)


# ---------------------------------------------------------------- not in the paper: a smaller vocabulary


def scorer(
    model: Decoder, vocabulary: list[int] | None, sources: Sources
) -> tuple[Tensor, Callable[[Tensor, list[int]], Tensor]]:
    """The tokens on offer, and what gives their logits. With --trim-vocab they are training's, and each row's own."""
    device = model.embedding.weight.device
    if not vocabulary:
        return torch.arange(len(model.embedding.weight), device=device), lambda x, _: model.logits(x)
    ids = torch.tensor(sorted(set(vocabulary).union(*sources)), device=device)
    in_source = (pad(sources).to(device)[:, :, None] == ids).any(1)  # (B, ids)
    in_training = torch.isin(ids, ids.new_tensor(vocabulary))
    bias = ~(in_source | in_training) * HIDDEN
    return ids, lambda x, rows: model.logits(x, ids) + bias[rows]


def within(model: Decoder, vocabulary: list[int], sources: Sources) -> Choose:
    """The greedy rule, among the tokens that `scorer` offers."""
    ids, scores = scorer(model, vocabulary, sources)
    return lambda x, rows: ids[scores(x, rows).argmax(-1)].tolist()


# ---------------------------------------------------------------- not in the paper: speculative decoding
# A step on a few rows spends its time reading the weights, and a few more tokens cost little. So while all rows repeat
# themselves, a step also checks a guess at their next tokens, and keeps as many as it would have chosen.

CONTEXT = 12  # the tokens that must repeat for a guess
GUESS_TOKENS = 48  # the most that a step with guesses takes, over all rows


def _guessing_ahead(model: Decoder, sources: Sources, limits: list[int], choose: Choose) -> list[list[int]]:
    device = model.embedding.weight.device
    state = model.begin(pad(sources).to(device), max(limits))
    outputs = [[PAD] for _ in sources]
    rows = list(range(len(sources)))
    while rows:
        guessed = guesses(outputs, rows, limits) if isinstance(state, Cache) else []  # only a cache can be wound back
        fed = guessed or [outputs[row][-1:] for row in rows]
        for row, tokens in zip(rows, check_guesses(model, state, fed, rows, choose), strict=True):
            outputs[row] += tokens
        _drop_finished(rows, outputs, limits, state)
    return [tokens[1:] for tokens in outputs]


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
    width = len(fed[0])
    x = model.step(torch.tensor(fed, device=model.embedding.weight.device), cache)  # (rows, width, D)
    chosen = choose(x.flatten(0, 1), [row for row in rows for _ in range(width)])
    kept = 1  # chosen[i::width] is every row's choice after its token i
    while kept < width and chosen[kept - 1 :: width] == [tokens[kept] for tokens in fed]:
        kept += 1
    if kept < width:  # take the wrong guesses out of the cache
        cache.length -= width - kept
    return [chosen[start : start + kept] for start in range(0, len(chosen), width)]
