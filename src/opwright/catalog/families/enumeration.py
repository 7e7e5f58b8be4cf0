"""Operators that list positions, shapes or subsets."""

import itertools

import numpy as np
import torch

from opwright.catalog.families._common import Array, any_tensor
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import EXTREME
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, INTEGERS
from opwright.inputs.spec import shaped
from opwright.judge.exact import bitwise, exact


def _combinations(x: Array, r: int = 2, with_replacement: bool = False) -> Array:
    subsets = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return x[np.array(list(subsets(range(len(x)), r)), int).reshape(-1, r)]


@opinfo(
    torch.combinations,
    numpy=_combinations,
    judge=bitwise,
    invalid={"a matrix": call(shaped(2, 2)), "negative size": call(shaped(3), -1)},
)
def combinations(draw: Draw) -> Call:
    draw.dtype(ALL)
    x = draw.tensor("x", (draw.extent("length", high=9),), domain=EXTREME)
    return call(x, r=draw.option("r", 1, 2, 3), with_replacement=draw.flag("with_replacement"))


def _nonzero_static(x: Array, size: int, fill_value: int = -1) -> Array:
    found = np.argwhere(x)[:size]
    return np.concatenate([found, np.full((size - len(found), x.ndim), fill_value)])


@opinfo(torch.nonzero_static, numpy=_nonzero_static, judge=exact, invalid={"negative size": call(shaped(3), size=-1)})
def nonzero_static(draw: Draw) -> Call:
    x = any_tensor(draw)
    size = draw.choice("size", {"half": x.numel // 2, "all": x.numel, "more": x.numel + 3, "none": 0})
    return call(x, size=size, fill_value=draw.option("fill_value", 0, -7))


@opinfo(
    torch.unravel_index,
    numpy=lambda index, shape: [part.reshape(index.shape) for part in np.unravel_index(index.ravel(), shape)],
    judge=exact,
    invalid={"floats": call(shaped(3), (2, 2)), "negative extent": call(torch.tensor([0]), (2, -1))},
)
def unravel_index(draw: Draw) -> Call:
    dtype, shape = draw.dtype(INTEGERS), draw.choice("shape", [(3, 4), 7, (2, 1, 5), (4, 5, 6)])
    return call(
        draw.index("index", draw.shape("index", max_size=4099), below=int(np.prod(shape)), dtypes=[dtype]), shape
    )


@opinfo(
    torch.broadcast_shapes,
    numpy=np.broadcast_shapes,
    judge=exact,
    invalid={"unequal extents": call((2, 3), (4,)), "negative extent": call((2,), (-1,))},
)
def broadcast_shapes(draw: Draw) -> Call:
    first = draw.shape("first", rank=(1, 6))
    return call(
        first, *(draw.broadcast(name, first, grow=name == "y") for name in "yz"[: draw.choice("more", (1, 0, 2))])
    )
