"""What the operators share: the meaning of a byte, the two layouts, and registration."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opwright import kernels

_LIBRARY = torch.library.Library("opwright", "FRAGMENT")
#: Each operator's implementation, for a caller that no tracer is watching.
DIRECT: dict[Any, Callable[..., Tensor]] = {}


def to_real(q: Tensor, scale: float, zero_point: int) -> Tensor:
    return (q.double() - zero_point) * scale


def to_bytes(x: Tensor, scale: float, zero_point: int, relu: bool = False) -> Tensor:
    """Ties round to even, and NaN becomes the zero point."""
    steps = (x.double() / scale).nan_to_num(0) + zero_point
    return steps.clamp(zero_point if relu else 0, 255).round().to(torch.uint8)


def check_grids(*scales_and_zero_points: Any) -> None:
    for scale, zero_point in zip(scales_and_zero_points[::2], scales_and_zero_points[1::2], strict=True):
        if not (0 < scale < math.inf and 0 <= zero_point <= 255):
            raise ValueError(f"a scale is positive and a zero point is 0 to 255, but got {scale} and {zero_point}")


def check_bytes(*tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype != torch.uint8:
            raise TypeError(f"a quantized activation is a plain uint8 tensor, and this is {tensor.dtype}")


def is_channels_last(x: Tensor) -> bool:
    if x.ndim < 3 or x.is_contiguous():
        return False
    if x.ndim == 4:
        return x.is_contiguous(memory_format=torch.channels_last)
    return x.movedim(1, -1).is_contiguous()


def empty(like: Tensor, shape: Any, dtype: torch.dtype, channels_last: bool) -> Tensor:
    if not channels_last:
        return like.new_empty(shape, dtype=dtype)
    if len(shape) == 4:
        return torch.empty(shape, dtype=dtype, device=like.device, memory_format=torch.channels_last)
    return like.new_empty((shape[0], *shape[2:], shape[1]), dtype=dtype).movedim(-1, 1)


def laid_out(x: Tensor, channels_last: bool) -> Tensor:
    if not channels_last:
        return x.contiguous()
    if x.ndim == 4:
        return x.contiguous(memory_format=torch.channels_last)
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def register(
    schema: str,
    allocate: Callable[..., Tensor],
    definition: Callable[..., Tensor],
    kernel: Callable[..., object] | None = None,
    *,
    on_cpu: Callable[..., Tensor] | None = None,
) -> Any:
    """Define an operator. Its parts all take the schema's arguments.

    Args:
        allocate: Checks the arguments and makes the empty result. It is also the fake kernel.
        definition: The meaning in torch ops, for vmap and for a build without the C++ kernels.
        kernel: Fills the result, which comes first, from C++.
        on_cpu: Instead of `kernel`: a whole implementation.
    """
    name = _LIBRARY.define(schema)

    def implementation(*args: Any) -> Tensor:
        out = allocate(*args)
        if out.numel() and kernel and kernels.load():
            kernel(out, *args)
        elif out.numel():
            out.copy_(definition(*args))
        return out

    _LIBRARY.impl(name, on_cpu or implementation, "CPU")
    torch.library.register_fake(f"opwright::{name}", allocate, lib=_LIBRARY)
    _LIBRARY.impl(name, definition, "FuncTorchBatchedDecomposition")
    op = getattr(torch.ops.opwright, name).default
    DIRECT[op] = on_cpu or implementation
    return op
