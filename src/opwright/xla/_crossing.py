"""Tensors to arrays and back, by DLPack. JAX's arrays are row-major, so each side sees the other in memory order."""

from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from opwright._torch import reallocate, version_counter
from opwright.xla._table import jax_dtype

Order = tuple[int, ...]
_ALIGNMENT = 64


def memory_order(tensor: Tensor) -> Order:
    """The dimensions, outermost first."""
    if tensor.is_contiguous():
        return tuple(range(tensor.ndim))
    return tuple(sorted(range(tensor.ndim), key=lambda dim: -tensor.stride()[dim]))


def inverse(order: Order) -> Order:
    return tuple(order.index(dim) for dim in range(len(order)))


def default_device() -> Any:
    chosen = jax.default_device.value
    return jax.devices(chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


class _Weight(NamedTuple):
    state: tuple[Any, ...]
    array: Any


_WEIGHTS: Any = WeakTensorKeyDictionary()


def elements(tensor: Tensor, order: Order) -> Any:
    """A NumPy vector, which shares the memory of a dense tensor. XLA takes one far more quickly than a capsule."""
    dense = tensor.detach().resolve_conj().resolve_neg()
    dense = dense if dense.is_contiguous() else dense.permute(order).contiguous()
    dense = dense.to(torch.complex64) if dense.dtype == torch.complex32 else dense
    if not dense.numel():
        return np.empty(0, jax_dtype(dense.dtype))
    # As bytes, since NumPy's DLPack has no bfloat16.
    return np.from_dlpack(dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)).view(jax_dtype(dense.dtype))


def to_array(tensor: Tensor, order: Order, device: Any) -> Any:
    """The elements as a vector. On the CPU, a dense and aligned tensor is shared, so every update to it is seen."""
    if not tensor.is_cpu:
        raise ValueError(f"opwright_xla takes CPU tensors and moves them itself, and one is on {tensor.device}")
    if device.platform == "cpu":
        # The weights in a mapped safetensors file lie anywhere, and XLA would copy them on every call.
        if isinstance(tensor, nn.Parameter) and tensor.untyped_storage().data_ptr() % _ALIGNMENT:
            reallocate(tensor.untyped_storage())
        return elements(tensor, order)
    if tensor.is_inference():
        return jax.device_put(elements(tensor, order), device)
    state = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, order, device, version_counter(tensor)
    if not (known := _WEIGHTS.get(tensor)) or known.state != state:
        known = _WEIGHTS[tensor] = _Weight(state, jax.device_put(elements(tensor, order), device))
    return known.array


def copied_to_host(array: Any) -> Tensor:
    """It goes through NumPy, because JAX has no CPU platform under `JAX_PLATFORMS=cuda` or `tpu`."""
    host = np.array(array, order="C")
    # As bytes, since torch takes no bfloat16 from NumPy.
    return (
        torch.from_numpy(host.reshape(-1).view(np.uint8))
        .view(getattr(torch, host.dtype.name))
        .view(host.shape)
        .detach()
    )


def to_tensor(array: Any, order: Order, dtype: torch.dtype, taken: set[int]) -> Tensor:
    """`taken` holds the addresses in use, since XLA may hand back an input, or one buffer twice."""
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype, device="cpu").permute(inverse(order))
    tensor = (torch.from_dlpack(array) if array.device.platform == "cpu" else copied_to_host(array)).to(dtype)
    if tensor.data_ptr() in taken:
        tensor = tensor.clone()
    taken.add(tensor.data_ptr())
    # Not a view, or autograd would forbid changing it in place.
    return tensor if order == tuple(sorted(order)) else tensor.permute(inverse(order)).detach()
