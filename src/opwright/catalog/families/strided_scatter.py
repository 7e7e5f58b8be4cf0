"""Writing through a view that is given by its strides."""

from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import EXTREME
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped
from opwright.judge.exact import bitwise

#: None overlaps itself, because which of two writes to one place wins is undefined.
_FORMS = {"rows": ((2, 3), (3, 1)), "columns": ((3, 2), (1, 4)), "stepped": ((5,), (2,)), "0d": ((), ())}


def _as_strided_scatter(x: Array, source: Array, size: Shape, stride: Shape, storage_offset: Any = 0) -> Array:
    x.flat[np.ravel(np.tensordot(np.array(stride, int), np.indices(size), 1) + storage_offset)] = source.ravel()
    return x


@opinfo(
    torch.as_strided_scatter,
    numpy=_as_strided_scatter,
    judge=bitwise,
    invalid={
        "past the end": call(shaped(3), shaped(4), (4,), (1,)),
        "source of another size": call(shaped(4), shaped(3), (2,), (1,)),
    },
)
def as_strided_scatter(draw: Draw) -> Call:
    draw.dtype(ALL)
    shape = (*draw.choice("rows", [(), (2,)]), draw.extent("length", 16, 67))
    x, (size, stride) = draw.tensor("x", shape, domain=EXTREME, contiguous=True), draw.choice("form", _FORMS)
    return call(x, draw.tensor("source", size, domain=EXTREME), size, stride, draw.option("storage_offset", 0, 5))
