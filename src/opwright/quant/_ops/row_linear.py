"""Linear on float32 inputs, with each row rounded to a grid of its own at run time."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from opwright import kernels
from opwright.kernels import describe, describe_rows
from opwright.quant._ops._shared import register
from opwright.quant._ops.packed import padded
from opwright.quant._ops.products import Product, allocate_linear
from opwright.quant._ops.reuse import prepared

#: The scale of a row of zeros.
_LEAST_SCALE = 2.0**-100


def row_grids(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's scale and zero point. A row that is not finite gets a scale of NaN."""
    low, high = x.amin(-1, keepdim=True).clamp(max=0), x.amax(-1, keepdim=True).clamp(min=0)
    scales = (high / 255 - low / 255).clamp(min=_LEAST_SCALE)
    scales = scales + scales * 0
    return scales, (-low / scales).round()


def rounded_rows(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Bytes, and their grids."""
    scales, zero_points = row_grids(x)
    return (x / scales + zero_points).nan_to_num(0).round().clamp(0, 255).to(torch.uint8), scales, zero_points


class RowProduct:
    """A layer with its constants prepared. It takes the operator's arguments after the first."""

    def __init__(
        self, weight: Tensor, weight_scales: Tensor, bias: Tensor | None, factors: Tensor, offsets: Tensor
    ) -> None:
        self._weight, self._scales, self._inputs = weight, weight_scales, (factors, offsets)
        self._bias = torch.zeros_like(weight_scales) if bias is None else bias
        self._whole = Product(1.0, 0, weight, weight_scales, bias, None, 0)

    @cached_property
    def _padded_inputs(self) -> list[Tensor]:
        return [padded(each.float(), 64) for each in self._inputs]

    @cached_property
    def _described_inputs(self) -> list[tuple[Any, ...]]:
        return list(map(describe, self._padded_inputs))

    @cached_property
    def _unbiased(self) -> tuple[Product, Tensor]:
        product = Product(1.0, 0, self._weight, torch.ones_like(self._scales), None, None, 0)
        return product, self._weight.sum(1, dtype=torch.float32)

    def in_steps(self, x: Tensor, portably: bool = False) -> Tensor:
        (product, weight_sums), (factors, offsets) = self._unbiased, self._inputs
        q, scales, zero_points = rounded_rows(x * factors + offsets)
        sums = product.portably(q) if portably else product(q)
        return ((sums - zero_points * weight_sums) * self._scales * scales + self._bias).float()

    def __call__(self, x: Tensor) -> Tensor:
        if not self._whole.takes_kernel(x):
            return self.in_steps(x).contiguous()
        x, packed = x.resolve_neg().contiguous(), self._whole.packed
        out = x.new_empty((*x.shape[:-1], packed.outputs))
        kernels.run("row_product", describe_rows(x), describe_rows(out), packed.described, *self._described_inputs)
        return out


def _allocate(x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None, *per_input: Tensor) -> Tensor:
    if x.dtype != torch.float32:
        raise TypeError(f"only float32 is quantized, and this is {x.dtype}")
    out = allocate_linear(x.new_empty(x.shape, dtype=torch.uint8), 1.0, 0, weight, scales, bias, None, 0)
    if any(each.shape != x.shape[-1:] for each in per_input) or not x.shape[-1]:
        raise ValueError(f"an input of shape {list(x.shape)} takes one factor and one offset for each of its columns")
    return out


def _on_cpu(x: Tensor, *layer: Any) -> Tensor:
    _allocate(x, *layer)
    return prepared(RowProduct, layer)(x)


ROW_LINEAR = register(
    "row_quantized_linear(Tensor x, Tensor weight, Tensor weight_scales, Tensor? bias, Tensor input_factors,"
    " Tensor input_offsets) -> Tensor",
    _allocate,
    lambda x, *layer: RowProduct(*layer).in_steps(x, portably=True),
    on_cpu=_on_cpu,
)
