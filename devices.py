"""Where the work runs: the device, its precision, and the processes that torchrun starts."""

import atexit
import ctypes
import os
import platform
from typing import TypeVar

import torch
import torch.distributed as dist

from cli import RANK, WORLD, UserError, gather  # noqa: F401 (gather was released here)
from run_folder import Record, cpu_info

T = TypeVar("T")


def choose(name: str | None) -> torch.device:
    """The named device, or else CUDA if there is one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or not (index or "0").isdecimal():
        raise UserError(f"--device {name}: choose cpu, cuda, cuda:N or mps")
    local = os.environ.get("LOCAL_RANK", 0) if WORLD > 1 else 0
    device = torch.device(f"cuda:{int(index or local)}" if kind == "cuda" else kind)
    if kind == "cuda" and device.index >= torch.cuda.device_count():
        raise UserError(f"--device {device}: PyTorch sees {torch.cuda.device_count()} CUDA GPUs; try --device cpu")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise UserError("--device mps: PyTorch sees no Apple GPU; try --device cpu")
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


def best_precision(device: torch.device) -> str:
    """bf16 where the hardware has it. Never fp16, in which T5 overflows."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if device.type == "cpu" and {"avx512_bf16", "amx_bf16"} & set(cpu_info().split()) else "fp32"


def choose_precision(device: torch.device, asked: str, record: Record) -> str:
    """For work on a run that has begun. A run that names no precision had bf16 on a GPU, and fp32 elsewhere."""
    if asked != "auto":
        return asked
    return record.get("precision") or (best_precision(device) if device.type == "cuda" else "fp32")


def decoding_precision(device: torch.device, asked: str, record: Record) -> str:
    """Unless one is asked for, the precision that the run was trained in, if this hardware has it."""
    if asked == "auto" and best_precision(device) == "fp32":
        return "fp32"
    return choose_precision(device, asked, record)


def autocast(device: torch.device, precision: str | None = None) -> torch.autocast:
    """The weights stay in fp32, and the products are in `precision`."""
    precision = precision or choose_precision(device, "auto", {})
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


def share(items: list[T]) -> list[T]:
    """This process's part of the work."""
    return items[RANK::WORLD]
