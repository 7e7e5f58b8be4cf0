"""Convolution and linear: opwright's kernel or oneDNN where they work, and else exact sums in float64.

Every path computes `sums * factor + offset` for each output channel, and rounds that to a byte unless the result is to
be float32.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from opwright import kernels
from opwright._torch import onednn
from opwright.kernels import describe, describe_rows
from opwright.quant._ops._shared import DIRECT, check_bytes, check_grids, empty, laid_out, register
from opwright.quant._ops.elementwise import ADD
from opwright.quant._ops.packed import Packed, most_products, panel_width, suits_kernel
from opwright.quant._ops.pooling import check_image, positions
from opwright.quant._ops.reuse import prepared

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

    def by_kernel(self, q: Tensor, residual: tuple[Any, ...] | None = None) -> Tensor:
        packed = self.packed
        if self.window:
            q, out = laid_out(q, channels_last=True), empty(q, packed.sizes_for(q), self.dtype, channels_last=True)
            operands = describe(q), describe(out)
        else:
            q, out = q.contiguous(), q.new_empty((*q.shape[:-1], packed.outputs), dtype=self.dtype)
            operands = describe_rows(q), describe_rows(out)
        kernels.run("product", *operands, self.zero_point, packed.described, packed.axes, residual)
        return out

    @cached_property
    def packed(self) -> Packed:
        return Packed(self.weight, self.factors, self.offsets, self.window)

    @cached_property
    def _is_in_range(self) -> bool:
        return self.weight.numel() > 0 and all(abs(int(end)) <= WEIGHT_LIMIT for end in self.weight.aminmax())

    @cached_property
    def _most_for_kernel(self) -> float:
        """The most input elements for which the kernel is the path to take."""
        if not (uses_kernel() and self._is_in_range and suits_kernel(self.weight, self.window)):
            return 0
        strides = math.prod(self.window[0]) if self.window else 1
        return most_products() * self.weight.shape[1] * strides / self.weight.numel() if uses_onednn() else math.inf

    def takes_kernel(self, q: Tensor) -> bool:
        return 0 < q.numel() <= self._most_for_kernel and kernels.load() is not None

    def __call__(self, q: Tensor) -> Tensor:
        if self.takes_kernel(q):
            return self.by_kernel(q)
        out = self.by_onednn(q) if uses_onednn() and self._is_in_range and q.numel() else self.portably(q)
        return laid_out(out, channels_last=bool(self.window))

    def plus(self, q: Tensor, other: Tensor, other_is_first: bool, *grids_and_relu: Any) -> Tensor:
        """The same bytes as an add of the result and `other`, in one pass where the kernel can."""
        if self.takes_kernel(q) and other.shape == self.packed.sizes_for(q):
            other = laid_out(other, channels_last=True)
            return self.by_kernel(q, (describe(other), other_is_first, *grids_and_relu))
        return DIRECT[ADD](*((other, self(q)) if other_is_first else (self(q), other)), *grids_and_relu)


@cache
def _is_right(path: Callable[[Product, Tensor], Tensor], _kernels: object = None) -> bool:
    """Tries the largest products that a layer can make."""
    for window in ((), ([1, 1], [1, 1], [1, 1], 1)):
        tail = (3, 3) if window else ()
        weight = torch.full((16, 32, *tail), WEIGHT_LIMIT, dtype=torch.int8, device="cpu")
        weight[::2] *= -1
        q, ones = torch.full((2, 32, *tail), 255, dtype=torch.uint8, device="cpu"), torch.ones(16, device="cpu")
        for out_scale in (None, 2.0**16):
            layer = Product(1.0, 3, weight, ones, ones, out_scale, 128, *window)
            try:
                if not torch.equal(path(layer, q), layer.portably(q)):
                    return False
            except (AttributeError, RuntimeError):
                return False
    return True


def uses_onednn() -> bool:
    return onednn.is_enabled() and _is_right(Product.by_onednn)


def uses_kernel() -> bool:
    return bool(panel_width()) and _is_right(Product.by_kernel, kernels.load())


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


def allocate_linear(q: Tensor, *layer: Any) -> Tensor:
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
        out, answer = allocate(q, *layer), prepared(Product, layer)(q)
        return answer if answer.stride() == out.stride() else out.copy_(answer)

    schema = (
        f"{name}(Tensor q, float scale, int zero_point, Tensor weight, Tensor weight_scales, Tensor? bias,"
        f" float? out_scale, int out_zero_point{window}) -> Tensor"
    )
    return register(schema, allocate, lambda q, *layer: Product(*layer).portably(q), on_cpu=on_cpu)


LINEAR = _register("quantized_linear", "", allocate_linear)
CONVOLUTION = _register(
    "quantized_convolution", ", int[] stride, int[] padding, int[] dilation, int groups", _allocate_convolution
)
