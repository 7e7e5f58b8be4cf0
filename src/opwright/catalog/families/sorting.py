"""Sorting and selecting."""

import numpy as np
import torch

from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import EXTREME
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import REAL
from opwright.inputs.spec import shaped
from opwright.judge.base import by_case
from opwright.judge.properties import selection


def _topk(x: np.ndarray, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> np.ndarray:
    ordered = np.sort(np.atleast_1d(x), dim)
    return (np.flip(ordered, dim) if largest else ordered).take(range(k), dim)


@opinfo(
    torch.topk,
    numpy=_topk,
    judge=by_case(lambda drawn: selection(of="x", along="dim", ordered=drawn.get("sorted", True))),
    invalid={"k too large": call(shaped(3), 4)},
)
def topk(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, domain=EXTREME)
    dim = draw.dim("dim", of=x)
    k = draw.integer("k", 0 if x.shape else 1, x.extent(dim))
    return call(x, k, dim, largest=draw.flag("largest"), sorted=draw.flag("sorted"))
