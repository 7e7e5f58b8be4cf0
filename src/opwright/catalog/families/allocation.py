"""Operators that make a tensor with another's dtype or with given strides, and that clear one."""

import math
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, Function, any_tensor
from opwright.catalog.families.factories import fill_value
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.base import Judge, uninitialised
from opwright.judge.exact import bitwise, exact


def _model(draw: Draw) -> tuple[TensorSpec, Shape, Any]:
    """The tensor whose dtype is the default, the new size, and the dtype that replaces the default."""
    draw.dtype(ALL)
    x = draw.tensor("x", draw.choice("x", [(3,), (), (2, 0)]), domain=MODERATE, contiguous=True)
    return x, draw.shape("size", max_size=4099), draw.option("to", *ALL)


def _new(method: Function, value: Any, judge: Judge = exact) -> OpInfo:
    """With no `value`, the caller gives one."""

    def inputs(draw: Draw) -> Call:
        x, size, dtype = _model(draw)
        return call(x, size, fill_value(draw, dtype or x.dtype) if value is None else OMIT, dtype=dtype)

    given_fill = [0] if value is None else []
    invalid = {"negative size": call(shaped(3), (2, -1), *given_fill)}
    return OpInfo(
        method, inputs, numpy=lambda x, size, fill=value, **_: np.full(size, fill), judge=judge, invalid=invalid
    )


@opinfo(
    torch.Tensor.new_empty_strided,
    numpy=lambda x, size, stride, **_: np.empty(size),
    judge=uninitialised,
    invalid={"too few strides": call(shaped(3), (2, 3), (1,))},
)
def new_empty_strided(draw: Draw) -> Call:
    (x, size, dtype), step = _model(draw), draw.choice("step", (1, 2))
    return call(x, size, [step * math.prod(size[:dim]) for dim in range(len(size))], dtype=dtype)


@opinfo(
    torch.empty_permuted,
    numpy=lambda size, order, dtype: np.empty(size),
    judge=uninitialised,
    invalid={"repeated dim": call((2, 3), (0, 0)), "too few dims": call((2, 3), (0,))},
)
def empty_permuted(draw: Draw) -> Call:
    dtype, size = draw.dtype(ALL), draw.shape("size", max_size=4099)
    dims = tuple(range(len(size)))
    order = draw.choice("order", {"reversed": dims[::-1], "same": dims, "rolled": dims[1:] + dims[:1]})
    return call(size, order, dtype=dtype)


def _zero(x: Array) -> Array:
    x[...] = 0
    return x


@opinfo(torch.Tensor.zero_, numpy=_zero, judge=bitwise, mutates="x")
def zero(draw: Draw) -> Call:
    return call(any_tensor(draw))


OPS = [
    _new(torch.Tensor.new_zeros, 0),
    _new(torch.Tensor.new_ones, 1),
    _new(torch.Tensor.new_full, None),
    _new(torch.Tensor.new_empty, 0, uninitialised),
]
