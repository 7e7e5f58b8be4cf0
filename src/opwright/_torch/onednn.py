"""oneDNN's int8 convolution and linear, which torch registers for Inductor's use.

Each function packs a weight, and returns a function of a uint8 input. That computes
`sum((q - zero_point) * weight) * factors + offsets`, rounded and saturated if `dtype` is uint8.
"""

from collections.abc import Callable

import torch
from torch import Tensor

Layer = Callable[[Tensor], Tensor]


def is_enabled() -> bool:
    return torch._C._has_mkldnn and torch._C._get_mkldnn_enabled()


def _no_zero_points(weight: Tensor) -> Tensor:
    return weight.new_zeros(len(weight), dtype=torch.int64)


def linear(
    shape: list[int], weight: Tensor, zero_point: int, factors: Tensor, offsets: Tensor, dtype: torch.dtype
) -> Layer:
    packed, run = torch.ops.onednn.qlinear_prepack(weight, None), torch.ops.onednn.qlinear_pointwise.default
    constants = 1.0, zero_point, packed, factors, _no_zero_points(weight), offsets, 1.0, 0, dtype, "none", (), ""
    outputs = len(weight)
    return lambda q: run(q.reshape(-1, q.shape[-1]).contiguous(), *constants).view(*q.shape[:-1], outputs)


def convolution(
    shape: list[int],
    weight: Tensor,
    zero_point: int,
    factors: Tensor,
    offsets: Tensor,
    dtype: torch.dtype,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Layer:
    """`shape` is a hint for the packing. Inputs of other shapes work too."""
    window = stride, padding, dilation, groups
    packed = torch.ops.onednn.qconv_prepack(weight, factors, 1.0, zero_point, *window, shape)
    run = torch.ops.onednn.qconv_pointwise.default
    constants = (
        1.0,
        zero_point,
        packed,
        factors,
        _no_zero_points(weight),
        offsets,
        *window,
        1.0,
        0,
        dtype,
        "none",
        (),
        "",
    )
    return lambda q: run(q, *constants)
