"""Reductions over consecutive runs of elements."""

from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, as_exact
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.spec import shaped

_REDUCTIONS: dict[str, tuple[np.ufunc, float]] = {
    "sum": (np.add, 0),
    "mean": (np.add, 0),
    "max": (np.maximum, -np.inf),
    "min": (np.minimum, np.inf),
    "prod": (np.multiply, 1),
}


def _segment_reduce(
    x: Array,
    how: str,
    lengths: Any = None,
    offsets: Any = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Any = None,
) -> Array:
    lengths, (combine, identity) = np.diff(offsets) if lengths is None else lengths, _REDUCTIONS[how]
    out = np.empty((*lengths.shape, *x.shape[axis + 1 :]), x.dtype)
    for row in np.ndindex(lengths.shape[:-1]):
        for k, run in enumerate(np.split(x[row], lengths[row].cumsum()[:-1])):
            total = combine.reduce(run, 0, initial=identity if initial is None else initial)
            # The mean of an empty run is `initial`, or NaN if there is none.
            out[row][k] = total / max(len(run), initial is not None) if how == "mean" else total
    return out


@opinfo(
    torch.segment_reduce,
    numpy=_segment_reduce,
    invalid={
        "no segments": call(shaped(3), "sum"),
        "lengths do not add up": call(shaped(3), "sum", lengths=torch.tensor([1, 1])),
        "negative length": call(shaped(3), "sum", lengths=torch.tensor([4, -1])),
    },
)
def segment_reduce(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    how, axis, count = (
        draw.choice("reduce", list(_REDUCTIONS)),
        draw.option("axis", 0, 1),
        draw.choice("segments", (3, 1, 7)),
    )
    rows, length = [2] * (axis or 0), draw.extent("length", 1, 67)
    # No product overflows.
    domain = Domain(-1, 1, moderate=True) if how == "prod" else ANY
    x = draw.tensor("x", (*rows, length, *draw.choice("features", [(), (3,), (2, 2)])), domain=domain)
    by = draw.choice("by", ("lengths", "offsets"))

    def build(numbers: torch.Tensor) -> torch.Tensor:
        cuts = numbers[..., : count - 1].sort().values
        offsets = torch.nn.functional.pad(torch.nn.functional.pad(cuts, (1, 0)), (0, 1), value=length)
        return offsets if by == "offsets" else offsets.diff()

    shape, dtype = (*rows, count + (by == "offsets")), draw.choice("runs_dtype", (torch.int64, torch.int32))
    # The kernel trusts the stride of a last extent of one, and a larger stride makes it read out of bounds and crash.
    runs = as_exact(
        draw.tensor("runs", shape, dtype=dtype, domain=Domain(0, length), build=build, contiguous=shape == (2, 1))
    )
    return call(x, how, **{by: runs}, axis=axis, unsafe=draw.flag("unsafe"), initial=draw.option("initial", 0.5, -2))
