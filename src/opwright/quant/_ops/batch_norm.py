"""One batch norm for every rank."""

from typing import Any

import torch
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


def _allocate(
    q: Tensor,
    scale: float,
    zero_point: int,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    eps: float,
    out_scale: float,
    out_zero_point: int,
    relu: bool = False,
) -> Tensor:
    check_bytes(q)
    check_grids(scale, zero_point, out_scale, out_zero_point)
    shape = q.shape
    if not 2 <= len(shape) <= 5:
        raise ValueError(f"batch norm takes 2 to 5 dimensions, and the input's shape is {list(shape)}")
    for name, parameter in (("weight", weight), ("bias", bias), ("mean", mean), ("var", var)):
        if parameter is not None and parameter.shape != (shape[1],):
            raise ValueError(f"`{name}` has shape {list(parameter.shape)}, and the input has {shape[1]} channels")
    return empty(q, shape, torch.uint8, is_channels_last(q))


def _definition(
    q: Tensor,
    scale: float,
    zero_point: int,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    eps: float,
    out_scale: float,
    out_zero_point: int,
    relu: bool = False,
) -> Tensor:
    y = (to_real(q, scale, zero_point).movedim(1, -1) - mean) / (var.double() + eps).sqrt()
    y = y if weight is None else y * weight
    y = y if bias is None else y + bias
    return to_bytes(y.movedim(-1, 1), out_scale, out_zero_point, relu)


class Norm:
    """A batch norm with its constants described to the kernel. It takes the operator's arguments after the first."""

    def __init__(self, scale: float, zero_point: int, *rest: Any) -> None:
        eps, out_scale, out_zero_point, *relu = rest[4:]
        # Copies, because the kernel is given their addresses, and `share_memory` would move the originals.
        self._floats = [each if each is None else each.to(torch.float32, copy=True) for each in rest[:4]]
        described = (each if each is None else describe(each) for each in self._floats)
        self._arguments = scale, zero_point, *described, eps, out_scale, out_zero_point, any(relu)

    def fill(self, out: Tensor, q: Tensor) -> Tensor:
        q = q.contiguous() if out.is_contiguous() else q
        kernels.run("batch_norm", describe(q), describe(out), *self._arguments)
        return out

    def __call__(self, q: Tensor) -> Tensor:
        out = empty(q, q.shape, torch.uint8, is_channels_last(q))
        return self.fill(out, q) if out.numel() else out


BATCH_NORM = register(
    "quantized_batch_norm(Tensor q, float scale, int zero_point, Tensor? weight, Tensor? bias, Tensor mean,"
    " Tensor var, float eps, float out_scale, int out_zero_point, bool relu=False) -> Tensor",
    _allocate,
    _definition,
    lambda out, q, *constants: Norm(*constants).fill(out, q),
)


def batch_norm(
    q: Tensor,
    scale: float,
    zero_point: int,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    eps: float,
    out_scale: float,
    out_zero_point: int,
    relu: bool = False,
) -> Tensor:
    """Batch norm with running statistics, from uint8 to uint8. A byte stands for (q - zero_point) * scale.

    Args:
        q: Of 2 to 5 dimensions, with the channels second. A channels-last one gives a channels-last result.
        weight, bias, mean, var: One number for each channel. The first two may be None.
        relu: Whether a ReLU follows.
    """
    return BATCH_NORM(q, scale, zero_point, weight, bias, mean, var, eps, out_scale, out_zero_point, relu)
