"""Quantize, dequantize, requantize and add."""

from typing import Any

import torch
from torch import Tensor

from opwright import kernels
from opwright.kernels import describe
from opwright.quant._ops._shared import (
    DIRECT,
    check_bytes,
    check_grids,
    empty,
    is_channels_last,
    laid_out,
    register,
    to_bytes,
    to_real,
)


def _like(x: Tensor, dtype: torch.dtype, *grids: Any) -> Tensor:
    check_grids(*grids)
    return empty(x, x.shape, dtype, is_channels_last(x))


def _as(out: Tensor, x: Tensor) -> Tensor:
    """`x` in the shape and the layout of `out`."""
    if x.shape == out.shape and x.stride() == out.stride():
        return x
    return laid_out(x.expand(out.shape), not out.is_contiguous())


def _unary(name: str) -> Any:
    def kernel(out: Tensor, x: Tensor, scale: float, zero_point: int) -> None:
        x = _as(out, x)
        kernels.run(name, describe(x), describe(out), scale, zero_point)

    return kernel


def _allocate_quantized(x: Tensor, *grid: Any) -> Tensor:
    if x.dtype != torch.float32:
        raise TypeError(f"only float32 is quantized, and this is {x.dtype}")
    return _like(x, torch.uint8, *grid)


def _allocate_dequantized(q: Tensor, *grid: Any) -> Tensor:
    check_bytes(q)
    return _like(q, torch.float32, *grid)


def _allocate_requantized(q: Tensor, *grids: Any) -> Tensor:
    check_bytes(q)
    return _like(q, torch.uint8, *grids)


def _requantize_kernel(out: Tensor, q: Tensor, scale: float, zero_point: int, *out_grid: Any) -> None:
    q = _as(out, q)
    kernels.run("add", describe(q), None, describe(out), scale, zero_point, 1.0, 0, *out_grid, False)


def _allocate_sum(a: Tensor, b: Tensor, *grids_and_relu: Any) -> Tensor:
    check_bytes(a, b)
    check_grids(*grids_and_relu[:6])
    shape = a.shape if a.shape == b.shape else torch.broadcast_shapes(a.shape, b.shape)
    return empty(a, shape, torch.uint8, is_channels_last(a) or is_channels_last(b))


def _add(a: Tensor, b: Tensor, a_scale: float, a_zero: int, b_scale: float, b_zero: int, *out: Any) -> Tensor:
    return to_bytes(to_real(a, a_scale, a_zero) + to_real(b, b_scale, b_zero), *out)


def _add_kernel(out: Tensor, a: Tensor, b: Tensor, *grids_and_relu: Any) -> None:
    a, b = _as(out, a), _as(out, b)
    kernels.run("add", describe(a), describe(b), describe(out), *grids_and_relu)


QUANTIZE = register(
    "quantize(Tensor x, float scale, int zero_point) -> Tensor", _allocate_quantized, to_bytes, _unary("quantize")
)
DEQUANTIZE = register(
    "dequantize(Tensor q, float scale, int zero_point) -> Tensor",
    _allocate_dequantized,
    lambda q, scale, zero_point: (q.float() - zero_point) * scale,
    _unary("dequantize"),
)
REQUANTIZE = register(
    "requantize(Tensor q, float scale, int zero_point, float out_scale, int out_zero_point) -> Tensor",
    _allocate_requantized,
    lambda q, scale, zero_point, *out_grid: to_bytes(to_real(q, scale, zero_point), *out_grid),
    _requantize_kernel,
)
ADD = register(
    "quantized_add(Tensor a, Tensor b, float a_scale, int a_zero_point, float b_scale, int b_zero_point,"
    " float out_scale, int out_zero_point, bool relu) -> Tensor",
    _allocate_sum,
    _add,
    _add_kernel,
)


def quantize_directly(x: Tensor, scale: float, zero_point: int) -> Tensor:
    """A transformer quantizes many small tensors, on which the general path costs more than the kernel."""
    if not (x.is_contiguous() and x.dtype == torch.float32 and x.numel() and kernels.load()):
        return DIRECT[QUANTIZE](x, scale, zero_point)
    out = torch.empty_like(x, dtype=torch.uint8)
    kernels.run("quantize", describe(x), describe(out), scale, zero_point)
    return out
