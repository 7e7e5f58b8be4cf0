"""Convolution and linear: oneDNN where it works, and else exact sums in float64.

Both paths compute `sums * factor + offset` for each output channel, and round that to a byte unless the result is to
be float32.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from opwright._torch import onednn
from opwright.quant._ops._shared import check_bytes, check_grids, empty, laid_out, register
from opwright.quant._ops.pooling import check_image, positions

#: Without VNNI, x86 adds two products in 16 bits, where 2 * 255 * 64 just fits. The limit holds on every machine, so
#: that a saved model gives the same numbers on all.
WEIGHT_LIMIT = 64


class Product:
    """A layer with its constants prepared. `window` is stride, padding, dilation and groups, or nothing for linear."""

    def __init__(
        self,
        scale: float,
        zero_point: int,
        weight: Tensor,
        weight_scales: Tensor,
        bias: Tensor | None,
        out_scale: float | None,
        out_zero_point: int,
        *window: Any,
    ) -> None:
        self.zero_point, self.weight, self.window = zero_point, weight, window
        self.dtype = torch.float32 if out_scale is None else torch.uint8
        step, zero = (1.0, 0) if out_scale is None else (out_scale, out_zero_point)
        self.factors = (weight_scales.double() * (scale / step)).float()
        self.offsets = ((torch.zeros_like(self.factors) if bias is None else bias).double() / step + zero).float()
        self._packed: Any = None

    def portably(self, q: Tensor) -> Tensor:
        centred, weight = q.double() - self.zero_point, self.weight.double()
        if self.window:
            stride, padding, dilation, groups = self.window
            sums = torch.convolution(centred, weight, None, stride, padding, dilation, False, [0] * len(stride), groups)
        else:
            sums = centred @ weight.T
        shape = (-1, *[1] * (weight.ndim - 2))
        out = sums.float() * self.factors.view(shape) + self.offsets.view(shape)
        return out if self.dtype == torch.float32 else out.clamp(0, 255).round().to(torch.uint8)

    def by_onednn(self, q: Tensor) -> Tensor:
        if self._packed is None:
            constants = self.weight.contiguous(), self.zero_point, self.factors.contiguous(), self.offsets.contiguous()
            prepare = onednn.convolution if self.window else onednn.linear
            self._packed = prepare(list(q.shape), *constants, self.dtype, *self.window)
        return self._packed(q)

    @cached_property
    def _suits_onednn(self) -> bool:
        return self.weight.numel() > 0 and bool(self.weight.short().abs().max() <= WEIGHT_LIMIT)

    def __call__(self, q: Tensor) -> Tensor:
        out = self.by_onednn(q) if uses_onednn() and self._suits_onednn and q.numel() else self.portably(q)
        return laid_out(out, channels_last=bool(self.window))


@cache
def _onednn_is_right() -> bool:
    """Tries the largest products that a layer can make."""
    for window in ((), ([1, 1], [1, 1], [1, 1], 1)):
        tail = (3, 3) if window else ()
        weight = torch.full((16, 32, *tail), WEIGHT_LIMIT, dtype=torch.int8, device="cpu")
        weight[::2] *= -1
        q, ones = torch.full((2, 32, *tail), 255, dtype=torch.uint8, device="cpu"), torch.ones(16, device="cpu")
        for out_scale in (None, 2.0**16):
            layer = Product(1.0, 3, weight, ones, ones, out_scale, 128, *window)
            try:
                if not torch.equal(layer.by_onednn(q), layer.portably(q)):
                    return False
            except (AttributeError, RuntimeError):
                return False
    return True


def uses_onednn() -> bool:
    return onednn.is_enabled() and _onednn_is_right()


def _result_dtype(
    q: Tensor,
    scale: float,
    zero_point: int,
    weight: Tensor,
    weight_scales: Tensor,
    bias: Tensor | None,
    out_scale: float | None,
    out_zero_point: int,
) -> torch.dtype:
    check_bytes(q)
    check_grids(scale, zero_point, 1.0 if out_scale is None else out_scale, out_zero_point)
    if weight.dtype != torch.int8:
        raise TypeError(f"a quantized weight is a plain int8 tensor, and this is {weight.dtype}")
    if any(each is not None and each.shape != weight.shape[:1] for each in (weight_scales, bias)):
        raise ValueError(f"a weight of shape {list(weight.shape)} takes one scale and one bias for each output")
    return torch.float32 if out_scale is None else torch.uint8


def _mismatch(q: Tensor, weight: Tensor) -> ValueError:
    return ValueError(f"a weight of shape {list(weight.shape)} does not fit an input of shape {list(q.shape)}")


def _allocate_linear(q: Tensor, *layer: Any) -> Tensor:
    dtype, weight = _result_dtype(q, *layer), layer[2]
    if weight.ndim != 2 or q.ndim == 0 or q.shape[-1] != weight.shape[1]:
        raise _mismatch(q, weight)
    return q.new_empty((*q.shape[:-1], weight.shape[0]), dtype=dtype)


def _allocate_convolution(q: Tensor, *arguments: Any) -> Tensor:
    *layer, stride, padding, dilation, groups = arguments
    dtype, weight = _result_dtype(q, *layer), layer[2]
    check_image(q, weight.shape[2:], stride, padding, dilation)
    if groups < 1 or q.shape[1] != weight.shape[1] * groups or weight.shape[0] % groups:
        raise _mismatch(q, weight)
    axes: Sequence[Any] = list(zip(q.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True))
    return empty(q, (q.shape[0], weight.shape[0], *(positions(*axis) for axis in axes)), dtype, channels_last=True)


def _register(name: str, window: str, allocate: Any) -> Any:
    def on_cpu(q: Tensor, *layer: Any) -> Tensor:
        return allocate(q, *layer).copy_(Product(*layer)(q))

    schema = (
        f"{name}(Tensor q, float scale, int zero_point, Tensor weight, Tensor weight_scales, Tensor? bias,"
        f" float? out_scale, int out_zero_point{window}) -> Tensor"
    )
    return register(schema, allocate, lambda q, *layer: Product(*layer).portably(q), on_cpu=on_cpu)


LINEAR = _register("quantized_linear", "", _allocate_linear)
CONVOLUTION = _register(
    "quantized_convolution", ", int[] stride, int[] padding, int[] dilation, int groups", _allocate_convolution
)
