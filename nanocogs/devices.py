"""Where the work runs: the device, its precision, and the processes that torchrun starts."""

import atexit
import ctypes
import os
import platform
import re
import subprocess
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

INSTALL = "pip install --force-reinstall torch==2.13.0 --index-url https://download.pytorch.org/whl/cu126"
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
        raise UserError(f"this PyTorch has no kernels for the {torch.cuda.get_device_name(device)}; run: {INSTALL}")
    return device


def start(name: str | None) -> torch.device:
    """For a command: choose the device, tune the whole process for it, and under torchrun join the others."""
    device = choose(name)
    if not name and device.type == "cpu" and (card := idle_card()):
        cause = "cannot use it, as with an old driver" if torch.version.cuda else "is built without CUDA"
        notice(f"This machine has a GPU, {card}, but this PyTorch {cause}. Going on with the CPU. To use it:", INSTALL)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and ours change at every step
    else:
        reuse_memory()
    if WORLD > 1 and not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
    return device


def reuse_memory() -> None:
    """On a CPU, the first touch of fresh memory can take longer than the arithmetic on it."""
    # oneDNN compiles a kernel for each shape of product, and keeps 1,024, which take over 1 GB. Ours seldom recur.
    for cache in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":  # its own, and PyTorch's in front of it
        os.environ.setdefault(cache, "64")
    if platform.libc_ver()[0] == "glibc":  # it would hand large blocks back to the kernel when they are freed
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-4, 0)  # M_MMAP_MAX
        mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD


def idle_card() -> str | None:
    """The name of an NVIDIA card that its driver reports, unless the user has hidden it."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return None
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r"GPU \d+: (.*?) \(", listed)
    return found[1] if found else None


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
            stack.enter_context(autocast(self.device, self.precision))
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


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Mixed precision (AMP): matrix products are in 16 bits, and the weights and their sums stay in fp32."""
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=precision != "fp32")


def fast_precisions(device: torch.device) -> list[str]:
    """Those that the hardware has, the best first."""
    if device.type != "cuda":
        has_bf16 = device.type == "cpu" and {"avx512_bf16", "amx_bf16"} & set(cpu_info().split())
        return ["bf16", "fp32"] if has_bf16 else ["fp32"]
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return ["bf16", "fp16", "fp32"]
    name = torch.cuda.get_device_name(device)
    lacks_tensor_cores = re.search(r"GTX|MX ?\d|T\d{3,4}\b", name)  # though as new as a T4
    if torch.cuda.get_device_capability(device) < (7, 0) or lacks_tensor_cores:
        return ["fp32"]
    return ["fp16", "fp32"]


def choose_precision(device: torch.device, asked: str, preferred: str | None = None) -> str:
    """`auto` takes the preferred one if the hardware has it, and else the best that it has."""
    fast = fast_precisions(device)
    if asked == "auto":
        return preferred if preferred and preferred in fast else fast[0]
    if asked not in fast:
        notice(f"warning: this hardware has no fast {asked}, so it may be far slower than fp32", once=True)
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
