"""Reductions to a given shape, and to a hash."""

from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, without_nan
from opwright.catalog.families._elementwise import NOT_COMPLEX
from opwright.catalog.families._reduction import keepdim, reducing
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import EXTREME
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped
from opwright.judge.exact import exact


def _sum_to_size(x: Array, size: Shape) -> Array:
    aligned = (1,) * (x.ndim - len(size)) + size
    return x.sum(tuple(axis for axis, extent in enumerate(aligned) if extent == 1)).reshape(size)


@opinfo(torch.Tensor.sum_to_size, numpy=_sum_to_size, view=True, invalid={"not a broadcast": call(shaped(2, 3), (2,))})
def sum_to_size(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL)
    return call(x, draw.broadcast("size", x.shape))


def _xor_of_bits(x: Array, axes: Any, keepdims: Any, mode: int = 0) -> Array:
    bits = x.astype(np.float64).view(np.int64) if x.dtype.kind == "f" else x.astype(np.int64)
    return np.bitwise_xor.reduce(bits, axes, keepdims=keepdims)


@opinfo(torch.hash_tensor, numpy=reducing(_xor_of_bits), judge=exact, invalid={"no such mode": call(shaped(3), mode=1)})
def hash_tensor(draw: Draw) -> Call:
    # The bits of a NaN are not defined.
    x = without_nan(draw.tensor("x", dtypes=NOT_COMPLEX, nonempty=True, domain=EXTREME))
    dim = draw.dims("dim", of=x, also=[OMIT])
    return call(x, dim, keepdim=keepdim(draw, dim), mode=draw.option("mode", 0))
