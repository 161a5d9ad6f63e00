"""A CUDA GPU that is not there: its tensors live on the CPU, and are only known to be on it.

As on a real one, an operation fails if it mixes them with the CPU's. The code takes all its CUDA branches.
"""

import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


class OnGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.storages = weakref.WeakSet()

    def has(self, tensor):
        with torch._C.DisableTorchFunctionSubclass():  # or else a trimmed model's logits would be widened
            return not tensor.is_sparse and tensor.untyped_storage() in self.storages

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        tensors = [x for x in tensors if type(x) is not torch.Tensor or not x.is_sparse]
        on_gpu = any(map(self.has, tensors))
        if on_gpu and name in ("device", "is_cuda", "is_cpu"):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[name]
        if name == "pin_memory":
            return args[0]
        if name in ("to", "cpu"):
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:] or ["cpu"] * (name == "cpu"), **kwargs_of(kwargs))
            moves = device is not None and (device.type == "cuda") != on_gpu
            result = args[0].to(dtype or args[0].dtype, copy=moves or kwargs.get("copy", False))
            return self.placed(result, on_gpu != moves)
        if str(kwargs.get("device")).startswith("cuda"):
            return self.placed(function(*args, **kwargs | {"device": "cpu"}), True)
        assert not (on_gpu and name == "numpy"), "a tensor on the GPU has no NumPy array"
        if name in ("__getitem__", "__setitem__") and self.has(args[0]):  # an index may be on the CPU
            tensors = [x for x in (args[0], *args[2:]) if isinstance(x, torch.Tensor)]
        if on_gpu and name not in MAY_MIX:
            assert all(self.has(x) or x.dim() == 0 for x in tensors), f"{name} got tensors on two devices"
        return self.placed(function(*args, **kwargs), on_gpu and name not in MAY_MIX)

    def placed(self, result, on_gpu):
        for tensor in tree_leaves(result) if on_gpu else ():
            if isinstance(tensor, torch.Tensor):
                with torch._C.DisableTorchFunctionSubclass():
                    self.storages.add(tensor.untyped_storage())
        return result


def kwargs_of(kwargs):
    return {key: value for key, value in kwargs.items() if key in ("device", "dtype")}


@contextmanager
def pretend_gpu(patch, gigabytes=16, capability=(7, 5)):
    """By default a T4, which has no bf16. `patch` is pytest's monkeypatch."""
    memory = gigabytes * 10**9
    answers = {"device_count": 1, "get_device_capability": capability, "get_arch_list": ["sm_75", "sm_80", "sm_100"]}
    answers |= {"set_device": None, "get_device_name": "pretend GPU", "is_bf16_supported": capability >= (8, 0)}
    answers |= {"get_device_properties": SimpleNamespace(total_memory=memory), "mem_get_info": (memory, memory)}
    for name, answer in (answers | {"memory_reserved": 0, "memory_allocated": 0}).items():
        patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    autocast, is_enabled = torch.autocast, torch.is_autocast_enabled
    patch.setattr(torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs))
    patch.setattr(torch, "is_autocast_enabled", lambda _="cpu": is_enabled("cpu"))
    dtype, scaler = torch.get_autocast_dtype, torch.GradScaler
    patch.setattr(torch, "get_autocast_dtype", lambda _: dtype("cpu"))
    patch.setattr(torch, "GradScaler", lambda _, **kwargs: scaler("cpu", **kwargs))
    with OnGpu():
        yield
