"""Faster ways to compute what PyTorch's plain layers do. The models can be read, and changed, without this file."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nanocogs.cli import cpu_info


class SummedCrossEntropy(torch.autograd.Function):
    """Turns the log-probabilities into the gradient, in place. F.cross_entropy makes two more tensors that large."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor) -> Tensor:
        log_p = logits.log_softmax(-1)
        ctx.save_for_backward(log_p, labels)
        return F.nll_loss(log_p, labels, reduction="sum")

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, None]:
        log_p, labels = ctx.saved_tensors
        return log_p.exp_().scatter_(1, labels[:, None], -1.0, reduce="add").mul_(scale), None


def cross_entropy(logits: Tensor, labels: Tensor, **options: Any) -> Tensor:
    """F.cross_entropy, which is itself called if there is any other option."""
    if logits.is_cpu and options == {"reduction": "sum"} and labels.dim() == 1:
        return SummedCrossEntropy.apply(logits, labels)
    return F.cross_entropy(logits, labels, **options)


class Dropout(nn.Dropout):
    """PyTorch's random numbers cost more than the layer they thin. Here one NumPy draw serves four units."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0 or not x.is_cpu:
            return super().forward(x)
        generator = np.random.SFC64(int(torch.randint(2**62, ())))  # so torch.manual_seed still decides
        noise = generator.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
        scale = x.new_tensor([1 / (1 - self.p)]).view(getattr(torch, f"int{8 * x.itemsize}"))  # NumPy has no bf16
        mask = torch.from_numpy((noise >= round(self.p * 2**16)) * scale.numpy()[0])
        return x * mask.view(x.dtype).view(x.shape)


class RoundedNorm(torch.autograd.Function):
    """RMSNorm in half the passes over memory, with its result in bf16, as the products that follow want it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        scale = (torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_() / len(weight) + eps).rsqrt_()
        unit = x * scale
        ctx.save_for_backward(unit, scale, weight)
        return (unit * weight).bfloat16()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        unit, scale, weight = ctx.saved_tensors
        gradient = gradient.to(unit.dtype, copy=True)
        both = (gradient * unit).flatten(0, -2)
        along = (both @ weight).view_as(scale) / -len(weight)
        return gradient.mul_(weight).addcmul_(unit, along).mul_(scale), both.sum(0), None


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and torch.is_autocast_enabled("cpu"):
            return RoundedNorm.apply(x, self.weight, self.eps)
        y = super().forward(x)
        return y.bfloat16() if torch.is_autocast_enabled(x.device.type) else y  # once, and not in each product


def fused_is_slow(q: Tensor, k: Tensor) -> bool:
    """Fused attention is, for one query in bf16. But with few keys, plain products lose more by their set-up."""
    return q.dtype == torch.bfloat16 and q.shape[-2] == 1 and k.numel() > 2**20


@functools.cache
def mkl_is_slow() -> bool:
    """PyTorch gives fp32 products to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it."""
    return {"AuthenticAMD", "avx512f"} <= set(cpu_info().split()) and torch.backends.mkldnn.is_available()


def onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")  # x @ weight.T + bias


class Product(torch.autograd.Function):
    """Of two matrices. For more dimensions oneDNN returns a view, which autograd lets no one change in place."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x.contiguous(), weight)  # with gaps between its rows, backward is 600 times slower
        return onednn(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        return onednn(gradient, weight.T), onednn(gradient.T, x.T)


_PREPARED: ContextVar[dict[int, tuple[Tensor, Tensor | None]] | None] = ContextVar("prepared", default=None)


@contextmanager
def fixed_weights(device: torch.device) -> Iterator[None]:
    """For many steps without gradients. Each product would cast its matrix to bf16 anew, and oneDNN would lay it out
    anew, which on a few rows takes as long as the product. In here that is done once.
    """
    gains = torch.is_autocast_enabled(device.type)
    if device.type == "cpu" and gains:
        gains = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    elif device.type == "cpu":
        gains = mkl_is_slow()
    token = _PREPARED.set({} if gains else None)
    try:
        yield
    finally:
        _PREPARED.reset(token)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    prepared = _PREPARED.get()
    if prepared is not None and isinstance(weight, nn.Parameter) and x.dtype != torch.float64:
        dtype = torch.bfloat16 if torch.is_autocast_enabled(x.device.type) else torch.float32
        if id(weight) not in prepared:
            matrix = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), 32) if x.is_cpu else weight.to(dtype)
            prepared[id(weight)] = matrix, None if bias is None else bias.to(dtype)
        product = onednn if x.is_cpu else F.linear
        return product(x.to(dtype), *prepared[id(weight)])
    rows = x.numel() // x.shape[-1]
    if not x.is_cpu or not rows or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    if min(weight.shape) >= 512 and x.dtype == torch.float32 and mkl_is_slow():
        y = Product.apply(x.reshape(rows, -1), weight)
        y = y if bias is None else y.add_(bias)
        return torch.ops.aten._unsafe_view(y, [*x.shape[:-1], -1])  # a tracked view would make relu_ cost two copies
    if bias is not None or torch.is_grad_enabled() or rows > 256 or len(weight) % 64:
        return F.linear(x, weight, bias)
    # On the few rows of a decoding step, slices of the weight that fit the processor's cache are faster.
    slices = weight.unflatten(0, (-1, 64))  # (N / 64, 64, D)
    y = torch.bmm(x.reshape(rows, -1).expand(len(slices), -1, -1), slices.mT)  # (N / 64, rows, 64)
    return y.transpose(0, 1).reshape(*x.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def round_matrices(model: nn.Module) -> dict[Tensor, Tensor]:
    """For many passes in bf16: round each matrix once, and not in every pass. Returns the exact values."""
    exact: dict[Tensor, Tensor] = {m.weight: m.weight.data for m in model.modules() if isinstance(m, Linear)}
    for weight, values in exact.items():
        weight.data = values.bfloat16()
    return exact


@contextmanager
def rounded(model: Any, precision: str) -> Iterator[None]:
    """For one step's micro-batches on a CPU. Afterwards the matrices are exact again, and their gradients in fp32."""
    exact = round_matrices(model) if precision == "bf16" and model.embedding.weight.is_cpu else {}
    try:
        yield
    finally:
        for weight, values in exact.items():
            gradient = weight.grad
            weight.grad = None
            weight.data = values
            weight.grad = None if gradient is None else gradient.to(values.dtype)


# ---------------------------------------------------------------- guessing ahead (speculative decoding)
# A step on a few rows spends its time reading the weights, and a few more tokens cost little. So while all rows repeat
# themselves, a step also takes a guess at their next tokens. Its logits are kept for as long as the guess comes true.

CONTEXT = 12  # the tokens that must repeat for a guess
GUESS_TOKENS = 48  # the most that a step with guesses takes, over all rows
Step = Callable[[list[list[int]]], Tensor]  # each unfinished row's new tokens -> (rows, tokens, V) logits


def guessing_ahead(step: Step, cache: Any, outputs: list[list[int]], rows: list[int]) -> Step:
    """`step`, with the same logits whatever rule chooses the tokens. The caller keeps `outputs` and `rows` current."""
    if not hasattr(cache, "length"):  # a recurrent network's state cannot be wound back
        return step
    ahead: list[tuple[list[list[int]], Tensor]] = []  # for each step to come: the tokens guessed, and their logits

    def faster_step(tokens: list[list[int]]) -> Tensor:
        if ahead and ahead[0][0] == tokens:
            return ahead.pop(0)[1]
        cache.length -= len(ahead)  # forget the wrong guesses
        ahead.clear()
        count = min(GUESS_TOKENS // len(tokens), cache.max_length - cache.length) - 1
        guesses = [_repetition(outputs[row], count) for row in rows] if count > 0 else [[]]
        if not all(guesses):
            return step(tokens)
        logits = step([fed + guess for fed, guess in zip(tokens, guesses, strict=True)]).split(1, dim=1)
        for i in range(count):
            ahead.append(([[guess[i]] for guess in guesses], logits[i + 1]))
        return logits[0]

    return faster_step


def _repetition(tokens: list[int], count: int) -> list[int]:
    """A guess at the next `count` tokens: what followed the last few the time before. If they are new, no guess."""
    text = "".join(map(chr, tokens))  # a string can be searched
    before = text.rfind(text[-CONTEXT:], 0, -1)
    return (tokens[before + CONTEXT :] * count)[:count] if before >= 0 else []
