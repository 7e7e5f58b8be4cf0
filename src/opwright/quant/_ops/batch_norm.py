"""One batch norm for every rank."""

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


def _kernel(
    out: Tensor,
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
) -> None:
    q = q.contiguous() if out.is_contiguous() else q
    floats = [
        each if each is None or each.dtype == torch.float32 else each.float() for each in (weight, bias, mean, var)
    ]
    described = [None if each is None else describe(each) for each in floats]
    grid, out_grid = (scale, zero_point), (out_scale, out_zero_point)
    kernels.run("batch_norm", describe(q), describe(out), *grid, *described, eps, *out_grid, relu)


BATCH_NORM = register(
    "quantized_batch_norm(Tensor q, float scale, int zero_point, Tensor? weight, Tensor? bias, Tensor mean,"
    " Tensor var, float eps, float out_scale, int out_zero_point, bool relu=False) -> Tensor",
    _allocate,
    _definition,
    _kernel,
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
