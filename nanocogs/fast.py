"""Faster ways to compute what PyTorch's plain layers and functions do. `accelerate`, at the end, puts them in a model.

Only PyTorch's own code is replaced, and never a line of model.py. So whatever you change there still runs. Under
torch.compile, which makes its own kernels, all of this steps aside.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from model import Attention, FeedForward, Model
from nanocogs.cli import cpu_info
from nanocogs.guessing import GUESS_TOKENS, Guesser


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


def cross_entropy(input: Tensor, target: Tensor, *more: Any, **options: Any) -> Tensor:
    """F.cross_entropy, which is itself called unless the loss is a plain sum."""
    plain_sum = {"weight": None, "ignore_index": -100, "reduction": "sum", "label_smoothing": 0.0}
    plain_sum |= {"size_average": None, "reduce": None}
    is_plain = not more and options.get("weight") is None and options == plain_sum
    is_plain = is_plain and type(input) is Tensor and input.is_cpu and (input.dim(), target.dim()) == (2, 1)
    if is_plain and (target >= 0).all():
        return SummedCrossEntropy.apply(input, target)
    return F.cross_entropy(input, target, *more, **options)


def dropout(x: Tensor, p: float) -> Tensor:
    """PyTorch's random numbers cost more than the layer they thin. Here one NumPy draw serves four units."""
    generator = np.random.SFC64(int(torch.randint(2**62, ())))  # so torch.manual_seed still decides
    noise = generator.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
    scale = x.new_tensor([1 / (1 - p)]).view(getattr(torch, f"int{8 * x.itemsize}"))  # NumPy has no bf16
    mask = torch.from_numpy((noise >= round(p * 2**16)) * scale.numpy()[0])
    return x * mask.view(x.dtype).view(x.shape)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        gains = self.training and 0 < self.p < 1 and x.is_cpu and not is_compiling()
        return dropout(x, self.p) if gains else super().forward(x)


def attention(*inputs: Any, **options: Any) -> Tensor:
    """F.scaled_dot_product_attention. A CPU's fused kernel has no dropout, nor a gradient for the bias."""
    if len(inputs) == 5 and options.keys() == {"scale"}:  # as model.py calls it
        q, k, v, bias, p = inputs
        is_usual = q.is_cpu and bias is not None and bias.is_floating_point() and options["scale"]
        if is_usual and (p or torch.is_grad_enabled() or fused_is_slow(q, k)):
            weights = torch.add(bias, q @ k.contiguous().mT, alpha=options["scale"]).softmax(-1)  # (B, H, T, S)
            return (dropout(weights, p) if p else weights) @ v
    return F.scaled_dot_product_attention(*inputs, **options)


def fused_is_slow(queries: Tensor, keys: Tensor) -> bool:
    """Fused attention is, for one query in bf16. But with few keys, plain products lose more by their set-up."""
    return keys.dtype == torch.bfloat16 and queries.shape[-2] == 1 and keys.numel() > 2**20 and keys.is_cpu


class Norm(torch.autograd.Function):
    """RMSNorm in half the passes over memory. Its result has the type that the products after it want."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        scale = (torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_() / len(weight) + eps).rsqrt_()
        unit = x * scale
        ctx.save_for_backward(unit, scale, weight)
        return (unit * weight).to(product_type(x.device))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        unit, scale, weight = ctx.saved_tensors
        gradient = gradient.to(unit.dtype, copy=True)
        both = (gradient * unit).flatten(0, -2)
        along = (both @ weight).view_as(scale) / -len(weight)
        return gradient.mul_(weight).addcmul_(unit, along).mul_(scale), both.sum(0), None


def product_type(device: torch.device) -> torch.dtype:
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        gains = x.is_cpu and x.dtype == torch.float32 and not is_compiling()
        if gains and self.weight is not None and self.eps:
            return Norm.apply(x, self.weight, self.eps)
        y = super().forward(x)
        return y.to(product_type(x.device)) if torch.is_autocast_enabled(x.device.type) else y  # not in each product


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
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        is_frozen = not ctx.needs_input_grad[1]
        return onednn(gradient, weight.T), None if is_frozen else onednn(gradient.T, x.T)


Prepared = dict[int, tuple[Tensor, Tensor | None]]  # each weight and its bias, by the weight's id
_PREPARED: ContextVar[Prepared | None] = ContextVar("prepared", default=None)


@contextmanager
def fixed_weights(prepared: Prepared, device: torch.device) -> Iterator[None]:
    """For many steps without gradients. Each product would cast its matrix to 16 bits anew, and oneDNN would lay it out
    anew, which on a few rows takes as long as the product. In here that is done once, into `prepared`.
    """
    dtype = product_type(device)
    if device.type != "cpu":
        gains = dtype != torch.float32
    elif dtype == torch.bfloat16:
        gains = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    else:
        gains = dtype == torch.float32 and mkl_is_slow()
    token = _PREPARED.set(prepared if gains and not torch.is_grad_enabled() else None)
    try:
        yield
    finally:
        _PREPARED.reset(token)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if is_compiling():
        return F.linear(x, weight, bias)
    prepared = _PREPARED.get()
    if prepared is not None and isinstance(weight, nn.Parameter) and x.dtype != torch.float64:
        dtype = product_type(x.device)
        if id(weight) not in prepared:
            matrix = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), 32) if x.is_cpu else weight.to(dtype)
            prepared[id(weight)] = matrix, None if bias is None else bias.to(dtype)
        product = onednn if x.is_cpu else F.linear
        return product(x.to(dtype), *prepared[id(weight)])
    if x.is_cpu and product_type(x.device) == torch.float16:  # few CPUs have it. As a GPU does, add up in fp32
        with torch.autocast("cpu", enabled=False):
            return linear(x.half().float(), weight.half().float(), bias).half()
    rows = x.numel() // x.shape[-1]
    if not x.is_cpu or not rows or weight.dim() != 2 or torch.is_autocast_enabled("cpu"):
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


def round_matrices(model: nn.Module, precision: str) -> dict[Tensor, Tensor]:
    """For many passes in bf16: round each matrix once, and not in every pass. Returns the exact values."""
    if precision != "bf16":
        return {}
    exact: dict[Tensor, Tensor] = {m.weight: m.weight.data for m in model.modules() if isinstance(m, Linear)}
    for weight, values in exact.items():
        weight.data = values.bfloat16()
    return exact


@contextmanager
def rounded(model: Any, precision: str) -> Iterator[None]:
    """For one step's micro-batches on a CPU. Afterwards the matrices are exact again, and their gradients in fp32."""
    exact = round_matrices(model, precision) if model.embedding.weight.is_cpu else {}
    try:
        yield
    finally:
        for weight, values in exact.items():
            gradient = weight.grad
            weight.grad = None
            weight.data = values
            weight.grad = None if gradient is None else gradient.to(values.dtype)


# ---------------------------------------------------------------- putting them in a model

FUNCTIONS: dict[Any, Callable[..., Tensor]] = {
    F.linear: linear,
    F.cross_entropy: cross_entropy,
    F.scaled_dot_product_attention: attention,
}


class FasterFunctions(TorchFunctionMode):
    """In here, a call of one of FUNCTIONS goes to ours. That costs every operation a little, so layers are swapped."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return FUNCTIONS.get(function, function)(*args, **kwargs or {})


def faster_functions(wanted: bool = True) -> AbstractContextManager:
    return FasterFunctions() if wanted and not is_compiling() else nullcontext()


class FasterAttention(Attention):
    def forward(self, x: Tensor, k: Tensor, *others: Any, **named: Any) -> Tensor:
        with faster_functions(fused_is_slow(x, k)):
            return super().forward(x, k, *others, **named)


class Faster:
    """Goes around a model's own methods. It has those of T5, of which another model may use only some."""

    guess_tokens: int

    def forward(self: Model, *inputs: Any, **named: Any) -> Tensor:
        with faster_functions(self.embedding.weight.is_cpu):
            return cast(Model, super()).forward(*inputs, **named)

    def logits(self, *inputs: Any, **named: Any) -> Tensor:
        with faster_functions():
            logits = cast(Model, super()).logits(*inputs, **named)
        if logits.dtype == torch.float16 and not torch.is_grad_enabled() and not logits.isfinite().all():
            raise FloatingPointError("the model overflows in fp16")  # in training, the loss shows that
        return logits

    def begin(self, source: Tensor, max_length: int) -> Guesser:
        return Guesser(cast(Model, super()).begin(source, max_length), len(source), self.guess_tokens)

    def step(self, ids: Tensor, cache: Guesser) -> Tensor:
        with fixed_weights(cache.prepared, ids.device):
            return cache.step(cast(Model, super()).step, ids)


def around(outer: type, inner: type) -> type:
    """A subclass of `inner`, whose methods go through those of `outer`."""
    return inner if issubclass(inner, outer) else type(inner.__name__, (outer, inner), {})


def accelerate(model: Model, guess_tokens: int = GUESS_TOKENS) -> Model:
    """In place. Its parameters stay as they are, and it computes the same, but for rounding and dropout's draws."""
    faster: dict[type, type] = {nn.Dropout: Dropout, nn.RMSNorm: RMSNorm, Attention: FasterAttention}
    for module in model.modules():
        module.__class__ = faster.get(type(module), type(module))
        if isinstance(module, Attention | FeedForward):  # BERT-tiny's other matrices are too small to gain
            for layer in module.children():
                layer.__class__ = Linear if type(layer) is nn.Linear else type(layer)
    model.__class__ = around(Faster, type(model))
    model.guess_tokens = guess_tokens
    return model
