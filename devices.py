"""Where the work runs: the device, its precision, and the processes that torchrun starts."""

import atexit
import ctypes
import os
import platform
from typing import TypeVar

import torch
import torch.distributed as dist

from cli import RANK, WORLD, UserError

T = TypeVar("T")


def start(name: str | None) -> torch.device:
    """The named device, or else CUDA if there is one. Under torchrun, also join the other processes."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or not (index or "0").isdecimal():
        raise UserError(f"--device {name}: choose cpu, cuda, cuda:N or mps")
    device = torch.device(f"cuda:{int(index or os.environ.get('LOCAL_RANK', '0'))}" if kind == "cuda" else kind)
    if kind == "cuda":
        if device.index >= torch.cuda.device_count():
            raise UserError(f"--device {device}: PyTorch sees {torch.cuda.device_count()} CUDA GPUs; try --device cpu")
        torch.cuda.set_device(device)
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and ours change at every step
    elif kind == "mps" and not torch.backends.mps.is_available():
        raise UserError("--device mps: PyTorch sees no Apple GPU; try --device cpu")
    elif platform.libc_ver()[0] == "glibc":
        # glibc hands large blocks back to the kernel when they are freed, so every step would fault them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-4, 0)  # M_MMAP_MAX
        mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD
    if WORLD > 1 and not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if kind == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
    return device


def autocast(device: torch.device) -> torch.autocast:
    """bf16 on a GPU that has it, else fp32. Never fp16, in which T5 overflows."""
    bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16)


def gather(value: T) -> list[T]:
    """Every process's value, in order of rank."""
    values = [value] * WORLD
    if WORLD > 1:
        dist.all_gather_object(values, value)
    return values


def share(items: list[T]) -> list[T]:
    """This process's part of the work."""
    return items[RANK::WORLD]
