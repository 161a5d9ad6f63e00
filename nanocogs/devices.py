"""Where the work runs: the device, its precision, and the processes that torchrun starts."""

import atexit
import ctypes
import os
import platform
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.attention import SDPBackend, sdpa_kernel

from nanocogs.cli import WORLD, UserError, cpu_info, notice, processor
from nanocogs.files import Record

_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]  # cuDNN's is slow here
_KERNELS_LOCK = threading.Lock()  # the choice of kernels holds for the whole process


def choose(name: str | None) -> torch.device:
    """The named device, or else CUDA if there is one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or not (index or "0").isdecimal():
        raise UserError(f"--device {name}: choose cpu, cuda, cuda:N or mps")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise UserError("--device mps: PyTorch sees no Apple GPU; try --device cpu")
    if kind != "cuda":
        return torch.device(kind)
    local_rank = os.environ.get("LOCAL_RANK", 0) if WORLD > 1 else 0
    device = torch.device("cuda", int(index or local_rank))
    if device.index >= torch.cuda.device_count():
        raise UserError(f"--device {device}: PyTorch sees {torch.cuda.device_count()} CUDA GPUs; try --device cpu")
    major, minor = torch.cuda.get_device_capability(device)
    built_for = [int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if 10 * major + minor < min(built_for, default=0):  # such as the V100 and the P100
        install = "pip install --force-reinstall torch==2.13.0 --index-url https://download.pytorch.org/whl/cu126"
        raise UserError(f"this PyTorch has no kernels for the {torch.cuda.get_device_name(device)}; run: {install}")
    return device


def start(name: str | None) -> torch.device:
    """For a command: choose the device, tune the whole process for it, and under torchrun join the others."""
    device = choose(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and ours change at every step
    elif platform.libc_ver()[0] == "glibc":
        # glibc hands large blocks back to the kernel when they are freed, so every step would fault them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-4, 0)  # M_MMAP_MAX
        mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD
    if WORLD > 1 and not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
    return device


@dataclass(frozen=True)
class Machine:
    device: torch.device
    precision: str

    def describe(self) -> Record:
        """What a run or a score records of it."""
        hardware = processor()
        if self.device.type == "cuda":
            hardware += f", {torch.cuda.get_device_name(self.device)}"
        record = {"hardware": hardware, "device": self.device.type, "precision": self.precision}
        return record | {"threads": torch.get_num_threads(), "processes": WORLD}

    @contextmanager
    def decoding(self) -> Iterator[None]:
        with ExitStack() as stack, torch.inference_mode():
            stack.enter_context(torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16"))
            if self.device.type == "cuda":
                stack.enter_context(_KERNELS_LOCK)
                stack.enter_context(sdpa_kernel(_KERNELS))
            yield

    def room(self) -> int:
        """How many numbers a decoder's cache may hold."""
        free = 3 * 2**29  # bytes. Larger batches gain a CPU nothing
        if self.device.type == "cuda":
            unused = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)  # but held
            free = (torch.cuda.mem_get_info(self.device)[0] + unused) // 2
        return free // (4 if self.precision == "fp32" else 2)


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool({"avx512_bf16", "amx_bf16"} & set(cpu_info().split()))


def choose_precision(device: torch.device, asked: str, preferred: str | None = "bf16") -> str:
    """`auto` takes the preferred one if the hardware has it, and else fp32. Never fp16, in which T5 overflows."""
    if asked == "auto":
        return "bf16" if preferred == "bf16" and has_bf16(device) else "fp32"
    if asked == "bf16" and not has_bf16(device):
        notice("warning: this hardware has no bf16, so it is emulated, and may be 20 times slower than fp32", once=True)
    return asked


def micro_batch_limits(model: Any, max_tokens: int | None) -> tuple[int, float]:
    """The most tokens in one forward pass, and the padding that costs about as much as one more pass."""
    device = model.embedding.weight.device
    width = model.embedding.embedding_dim
    max_tokens = max_tokens or getattr(model, "max_tokens", None)
    if device.type == "cuda":
        weights = 16 * sum(parameter.numel() for parameter in model.parameters())  # with gradients and AdamW's moments
        free = torch.cuda.get_device_properties(device).total_memory - weights
        return max_tokens or max(1, free // (6144 * width)), 2000  # backward keeps about 3,000 bytes a token and unit
    max_tokens = max_tokens or (2**19 if device.type == "cpu" else 2**22) // width
    return max_tokens, max_tokens / 10


def sum_gradients(model: torch.nn.Module) -> None:
    """Under torchrun, each process has the gradient of its share of the batch. Give all of them the whole."""
    if WORLD == 1:
        return
    requests = []
    for parameter in (each for each in model.parameters() if each.requires_grad):
        if parameter.grad is None:  # its share was empty
            parameter.grad = torch.zeros_like(parameter)
        requests.append(dist.all_reduce(parameter.grad, async_op=True))
    for request in requests:
        request.wait()
