"""Pooling over the dimensions after the batch and the channels. Each list has one number for each of them."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from opwright import kernels
from opwright.kernels import describe
from opwright.quant._ops._shared import (
    check_bytes,
    check_grids,
    empty,
    is_channels_last,
    register,
    to_bytes,
    to_real,
)

Sizes = Sequence[int]
_ADAPTIVE = (0, 1, 0, 1)


def positions(extent: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool = False) -> int:
    """How many windows fit along one dimension."""
    if min(kernel, stride, dilation) < 1 or padding < 0:
        raise ValueError(f"kernel {kernel}, stride {stride}, padding {padding} and dilation {dilation} are no window")
    room = extent + 2 * padding - (kernel - 1) * dilation - 1
    count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
    if ceil_mode:
        # The last window may overhang the padding, but not start in it.
        count = torch.sym_min(count, (extent + padding - 1) // stride + 1)
    if count < 1:
        raise ValueError(f"a window of {kernel} with dilation {dilation} does not fit an extent of {extent}")
    return count


def check_image(q: Tensor, *lists: Sizes) -> None:
    check_bytes(q)
    if not 3 <= q.ndim <= 5 or any(len(each) != q.ndim - 2 for each in lists):
        raise ValueError(f"{[list(each) for each in lists]} do not describe a window on the shape {list(q.shape)}")


def _pooled(q: Tensor, sizes: Sizes) -> Tensor:
    if min(*sizes, *q.shape[2:]) < 1:
        raise ValueError(f"the shape {list(q.shape)} cannot be pooled to {list(sizes)}")
    return empty(q, (*q.shape[:2], *sizes), torch.uint8, is_channels_last(q))


def _allocate_maxima(q: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil: bool) -> Tensor:
    check_image(q, kernel, stride, padding, dilation)
    return _pooled(
        q, [positions(*axis, ceil) for axis in zip(q.shape[2:], kernel, stride, padding, dilation, strict=True)]
    )


def _allocate_averages(
    q: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool, counts_padding: bool, *grids: Any
) -> Tensor:
    check_grids(*grids)
    return _allocate_maxima(q, kernel, stride, padding, [1] * len(kernel), ceil_mode)


def _allocate_adaptive(q: Tensor, sizes: Sizes, *grids: Any) -> Tensor:
    check_image(q, sizes)
    check_grids(*grids)
    return _pooled(q, sizes)


def _maxima(q: Tensor, *window: Any) -> Tensor:
    return getattr(F, f"max_pool{q.ndim - 2}d")(q.float(), *window).clamp(min=0).to(torch.uint8)


def _averages(q: Tensor, *arguments: Any) -> Tensor:
    *window, scale, zero_point, out_scale, out_zero_point = arguments
    kind = "adaptive_avg_pool" if len(window) == 1 else "avg_pool"
    pool = getattr(F, f"{kind}{q.ndim - 2}d")
    return to_bytes(pool(to_real(q, scale, zero_point), *window), out_scale, out_zero_point)


def _run(out: Tensor, q: Tensor, axes: Any, averages: bool, counts_padding: bool, *grids: Any) -> None:
    q = q if is_channels_last(q) else q.contiguous()
    kernels.run("pool", describe(q), describe(out), tuple(axes), averages, counts_padding, *grids)


def _maxima_kernel(out: Tensor, q: Tensor, *window: Any) -> None:
    _run(out, q, zip(*window[:4], strict=True), False, False, 1.0, 0, 1.0, 0)


def _averages_kernel(
    out: Tensor, q: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, ceil: bool, counts_padding: bool, *grids: Any
) -> None:
    _run(out, q, zip(kernel, stride, padding, [1] * len(kernel), strict=True), True, counts_padding, *grids)


_GRIDS = "float scale, int zero_point, float out_scale, int out_zero_point"
MAX_POOL = register(
    "quantized_max_pool(Tensor q, int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil_mode) -> Tensor",
    _allocate_maxima,
    _maxima,
    _maxima_kernel,
)
AVG_POOL = register(
    "quantized_avg_pool(Tensor q, int[] kernel, int[] stride, int[] padding, bool ceil_mode, bool count_include_pad,"
    f" {_GRIDS}) -> Tensor",
    _allocate_averages,
    _averages,
    _averages_kernel,
)
ADAPTIVE_AVG_POOL = register(
    f"quantized_adaptive_avg_pool(Tensor q, SymInt[] output_size, {_GRIDS}) -> Tensor",
    _allocate_adaptive,
    _averages,
    lambda out, q, sizes, *grids: _run(out, q, [_ADAPTIVE] * len(sizes), True, False, *grids),
)
