"""Tensors to arrays and back, by DLPack. JAX's arrays are row-major, so each side sees the other in memory order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from opwright.xla._table import jax_dtype

Order = tuple[int, ...]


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


def to_array(tensor: Tensor, order: Order, device: Any) -> Any:
    """The elements as a vector. On the CPU, a dense and aligned tensor is shared, so every update to it is seen."""
    if not tensor.is_cpu:
        raise ValueError(f"opwright_xla takes CPU tensors and moves them itself, and one is on {tensor.device}")
    on_cpu, is_tracked = device.platform == "cpu", not tensor.is_inference()
    version = None if on_cpu or not is_tracked else tensor._version
    state = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, order, device, version
    if (known := _WEIGHTS.get(tensor)) and known.state == state:
        return known.array
    dense = tensor.detach().resolve_conj().resolve_neg().permute(order).contiguous().view(-1)
    array = (
        jnp.from_dlpack(dense.as_strided(dense.shape, (1,)))
        if dense.numel()
        else jnp.zeros(dense.shape, jax_dtype(dense.dtype))
    )
    if array.device != device:
        array = jax.device_put(array, device)
    if array.unsafe_buffer_pointer() == tensor.data_ptr() if on_cpu else is_tracked:
        _WEIGHTS[tensor] = _Weight(state, array)
    return array


def to_tensor(array: Any, order: Order, dtype: torch.dtype, taken: set[int]) -> Tensor:
    """`taken` holds the addresses in use, since XLA may hand back an input, or one buffer twice."""
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype, device="cpu").permute(inverse(order))
    if array.device.platform != "cpu":
        array = jax.device_put(array, jax.devices("cpu")[0])
    tensor = torch.from_dlpack(array)
    if tensor.data_ptr() in taken:
        tensor = tensor.clone()
    taken.add(tensor.data_ptr())
    # Not a view, or autograd would forbid changing it in place.
    return tensor if order == tuple(sorted(order)) else tensor.permute(inverse(order)).detach()
