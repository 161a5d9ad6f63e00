"""Faster stand-ins for a few of PyTorch's layers, on CPU. Each computes what the layer of its name does, so the models
can be read without this file.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from run_folder import cpu_info


class CrossEntropy(torch.autograd.Function):
    """Turns the logits into their own gradient. F.cross_entropy makes three more tensors that large."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor) -> Tensor:
        ctx.save_for_backward(torch.log_softmax(logits, -1, out=logits), labels)
        return F.nll_loss(logits, labels, reduction="sum")

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, None]:
        log_p, labels = ctx.saved_tensors
        return log_p.exp_().scatter_(1, labels[:, None], -1.0, reduce="add").mul_(scale), None


def summed_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.is_cpu:
        return CrossEntropy.apply(logits.float(), labels)
    return F.cross_entropy(logits, labels, reduction="sum")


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
        return super().forward(x)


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


PACKED: ContextVar[dict[int, tuple[Tensor, Tensor | None]] | None] = ContextVar("packed", default=None)


@contextmanager
def packing(weight: Tensor) -> Iterator[None]:
    """For many steps without gradients, by a model that has this weight. oneDNN lays a matrix out anew for each
    product, which on a few rows takes as long as the product. In here, it does so once.
    """
    bf16 = torch.is_autocast_enabled("cpu") and torch.backends.mkldnn.is_available()
    gains = torch.ops.mkldnn._is_mkldnn_bf16_supported() if bf16 else weight.dtype == torch.float32 and mkl_is_slow()
    token = PACKED.set({} if gains and weight.is_cpu else None)
    try:
        yield
    finally:
        PACKED.reset(token)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (packed := PACKED.get()) is not None and isinstance(weight, nn.Parameter):
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        if id(weight) not in packed:
            laid_out = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), 32)
            packed[id(weight)] = laid_out, None if bias is None else bias.to(dtype)
        return onednn(x.to(dtype), *packed[id(weight)])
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
def rounded(model: nn.Module) -> Iterator[None]:
    """Afterwards the matrices are exact again, and their gradients are in fp32."""
    exact = round_matrices(model)
    try:
        yield
    finally:
        for weight, values in exact.items():
            gradient, weight.grad, weight.data = weight.grad, None, values
            weight.grad = None if gradient is None else gradient.to(values.dtype)
