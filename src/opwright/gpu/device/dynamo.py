"""Dynamo keeps its own references to parts of `torch.cuda`, and may have been imported before the device came."""

import sys
from typing import Any

import torch
from torch._dynamo import device_interface

_GUARDS: Any = torch._C._dynamo.guards
_REAL_ASSERT = _GUARDS.assert_size_stride


def _empty_strided(size: Any, stride: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


def _is_fresh(tensor: torch.Tensor) -> bool:
    """No other tensor shares its memory, so it can be moved."""
    return torch._C._storage_Use_Count(tensor.untyped_storage()._cdata) <= 2


def _assert_size_stride(tensor: torch.Tensor, size: Any, stride: Any, op: str | None = None) -> None:
    """Inductor's code relies on the layout that a CUDA kernel would give, where the CPU's may give another."""
    is_laid_out_otherwise = tensor.is_cuda and tensor.shape == tuple(size) and tensor.stride() != tuple(stride)
    if is_laid_out_otherwise and op and op.startswith("torch.ops.aten.") and _is_fresh(tensor):
        tensor.data = _empty_strided(size, stride, tensor.dtype).copy_(tensor)
    _REAL_ASSERT(tensor, size, stride, *([op] if op else []))


def install() -> None:
    interface: Any = device_interface.CudaInterface
    cuda: Any = torch.cuda
    interface.Stream, interface.Event = cuda.Stream, cuda.Event
    interface.device_count = staticmethod(cuda.device_count)
    interface.exchange_device = staticmethod(cuda._exchange_device)
    interface.maybe_exchange_device = staticmethod(cuda._maybe_exchange_device)
    interface.get_raw_stream = staticmethod(torch._C._cuda_getCurrentRawStream)
    device_interface.register_interface_for_device("cuda:0", interface)
    _GUARDS._empty_strided_cuda, _GUARDS.assert_size_stride = _empty_strided, _assert_size_stride
    # These remember that there was no GPU.
    for name in ("torch.utils._triton", "torch._dynamo.trace_rules"):
        for function in list(vars(sys.modules[name]).values()) if name in sys.modules else ():
            if hasattr(function, "cache_clear"):
                function.cache_clear()
