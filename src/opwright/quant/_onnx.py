"""The int8 operators in standard ONNX: float operators between DequantizeLinear and QuantizeLinear."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from opwright._torch import without_modes
from opwright.quant._ops import attention, batch_norm, elementwise, pooling, products, row_linear
from opwright.quant._program import Step

#: A bias is an int32 in the units of a product, and must leave room for the sum.
_LARGEST_BIAS = 2.0**30


def _node(
    name: str, inputs: list[Tensor], like: Tensor, dtype: torch.dtype, shape: Any = None, **attributes: Any
) -> Tensor:
    return torch.onnx.ops.symbolic(name, inputs, attributes, dtype=dtype, shape=like.shape if shape is None else shape)


def _grid(scale: float, zero_point: int) -> list[Tensor]:
    with without_modes():
        return [torch.tensor(scale, dtype=torch.float32), torch.tensor(zero_point, dtype=torch.uint8)]


def _quantize(x: Tensor, scale: float, zero_point: int, relu: bool = False) -> Tensor:
    # A grid that starts at 0 needs no ReLU, and one in between would keep a runtime from fusing the operator before.
    return _node("QuantizeLinear", [x.relu() if relu and zero_point else x, *_grid(scale, zero_point)], x, torch.uint8)


def _dequantize(q: Tensor, scale: float, zero_point: int) -> Tensor:
    return _node("DequantizeLinear", [q, *_grid(scale, zero_point)], q, torch.float32)


def _constant(whole: Tensor, scales: Tensor, axis: int) -> Tensor:
    with without_modes():
        zeros = torch.zeros(len(scales), dtype=whole.dtype)
    return _node("DequantizeLinear", [whole, scales, zeros], whole, torch.float32, axis=axis)


def _result(y: Tensor, scale: float | None, zero_point: int, relu: bool = False) -> Tensor:
    return y if scale is None else _quantize(y, scale, zero_point, relu)


def _with_whole_bias(scale: float, weight: Tensor, scales: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    with without_modes():
        bias = torch.zeros_like(scales) if bias is None else bias
        # A channel whose weights are tiny beside its bias gets coarser ones.
        wide = scales.maximum(bias.abs() / (scale * _LARGEST_BIAS))
        weight = (weight.movedim(0, -1) * (scales / wide)).movedim(-1, 0).round().to(torch.int8).contiguous()
        units = wide * scale
        bias = (bias.double() / units).round().to(torch.int32)
    return _constant(weight, wide, 0), _constant(bias, units, 0)


def _convolved(
    q: Tensor, scale: float, zero_point: int, weight: Tensor, scales: Tensor, bias: Tensor | None, *window: Any
) -> Tensor:
    *sizes, groups = window
    x, constants = _dequantize(q, scale, zero_point), _with_whole_bias(scale, weight, scales, bias)
    return getattr(F, f"conv{q.ndim - 2}d")(x, *constants, *sizes, groups)


def _convolution(q: Tensor, *arguments: Any) -> Tensor:
    return _result(_convolved(q, *arguments[:5], *arguments[7:]), *arguments[5:7])


def _linear(
    q: Tensor, scale: float, zero_point: int, weight: Tensor, scales: Tensor, bias: Tensor | None, *out: Any
) -> Tensor:
    if q.ndim == 2:
        return _result(
            F.linear(_dequantize(q, scale, zero_point), *_with_whole_bias(scale, weight, scales, bias)), *out
        )
    with without_modes():
        transposed = weight.T.contiguous()
    y = _dequantize(q, scale, zero_point) @ _constant(transposed, scales, 1)
    return _result(y if bias is None else y + bias, *out)


def _row_linear(
    x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None, factors: Tensor, offsets: Tensor
) -> Tensor:
    """No runtime fuses a product whose input has a grid for each row, so this takes the integer product itself."""
    with without_modes():
        transposed, weight_sums, is_shifted = weight.T.contiguous(), weight.sum(1) * scales, bool(offsets.any())
        row_terms = torch.stack([-weight_sums, torch.zeros_like(scales) if bias is None else bias])
    rows = (x * factors + offsets if is_shifted else x * factors).reshape(-1, x.shape[-1])
    row_scales, zero_points = row_linear.row_grids(rows)
    grids = row_scales[:, 0], zero_points[:, 0].to(torch.uint8)
    q = _node("QuantizeLinear", [rows, *grids], rows, torch.uint8, axis=0)
    sums = _node("MatMulInteger", [q, transposed], q, torch.int32, [q.shape[0], len(weight)])
    # One small product gives what the zero points take away and what the bias adds, in one pass.
    shifts = torch.cat([zero_points * row_scales, torch.ones_like(row_scales)], 1) @ row_terms
    return (sums.float() * scales * row_scales + shifts).reshape(*x.shape[:-1], len(weight))


def _batch_norm(q: Tensor, scale: float, zero_point: int, *arguments: Any) -> Tensor:
    """As a depthwise convolution of size 1, because runtimes have an int8 kernel for that and none for batch norm."""
    weight, bias, mean, variance, eps, *out = arguments
    count = max(q.ndim - 2, 1)
    with without_modes():
        gain = (1 if weight is None else weight) / (variance.double() + eps).sqrt()
        shift = ((0 if bias is None else bias) - mean * gain).float()
        signs = (gain.sign() * products.WEIGHT_LIMIT).to(torch.int8).view(-1, 1, *[1] * count)
        scales = (gain.abs() / products.WEIGHT_LIMIT).float().clamp(min=2.0**-60)
    window = [1] * count, [0] * count, [1] * count, len(signs)
    normalised = _result(
        _convolved(q if q.ndim > 2 else q[..., None], scale, zero_point, signs, scales, shift, *window), *out
    )
    return normalised if q.ndim > 2 else normalised[..., 0]


def _add(a: Tensor, b: Tensor, a_scale: float, a_zero: int, b_scale: float, b_zero: int, *out: Any) -> Tensor:
    return _quantize(_dequantize(a, a_scale, a_zero) + _dequantize(b, b_scale, b_zero), *out)


def _max_pool(q: Tensor, *window: Any) -> Tensor:
    return _quantize(getattr(F, f"max_pool{q.ndim - 2}d")(_dequantize(q, 1.0, 0), *window), 1.0, 0)


def _avg_pool(q: Tensor, *arguments: Any) -> Tensor:
    *window, scale, zero_point, out_scale, out_zero_point = arguments
    x = _dequantize(q, scale, zero_point)
    if window == [[1] * (q.ndim - 2)]:
        pooled = _node("GlobalAveragePool", [x], x, x.dtype, [*x.shape[:2], *window[0]])
    else:
        kind = "adaptive_avg_pool" if len(window) == 1 else "avg_pool"
        pooled = getattr(F, f"{kind}{q.ndim - 2}d")(x, *window)
    return _quantize(pooled, out_scale, out_zero_point)


_FORMS: dict[Any, Callable[..., Tensor]] = {
    elementwise.QUANTIZE: _quantize,
    elementwise.DEQUANTIZE: _dequantize,
    elementwise.REQUANTIZE: lambda q, scale, zero_point, *out: _quantize(_dequantize(q, scale, zero_point), *out),
    elementwise.ADD: _add,
    products.CONVOLUTION: _convolution,
    products.LINEAR: _linear,
    row_linear.ROW_LINEAR: _row_linear,
    attention.ATTENTION: attention.by_torch,
    batch_norm.BATCH_NORM: _batch_norm,
    pooling.MAX_POOL: _max_pool,
    pooling.AVG_POOL: _avg_pool,
    pooling.ADAPTIVE_AVG_POOL: _avg_pool,
}


def in_onnx_operators(
    step: Step, function: Callable[..., Any], args: list[Any]
) -> tuple[Callable[..., Any], list[Any]]:
    """The constants among `args` are real tensors, so what is computed from them becomes a constant of the file."""
    return _FORMS.get(function, function), args
