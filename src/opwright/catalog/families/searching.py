"""Searching and counting."""

from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, any_tensor, as_exact, without_nan
from opwright.catalog.families._elementwise import NOT_COMPLEX
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, FULL_FLOATS, INTEGERS, REAL
from opwright.inputs.spec import shaped
from opwright.judge.exact import exact


def _searchsorted(
    edges: Array, x: Any, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> Array:
    side = side or ("right" if right else "left")
    edges = edges if sorter is None else np.take_along_axis(edges, sorter, -1)
    found = np.empty(np.shape(x), np.int64)
    for row in np.ndindex(edges.shape[:-1]):
        found[row] = np.searchsorted(edges[row], np.asarray(x)[row], side)
    return found


@opinfo(
    torch.searchsorted,
    numpy=_searchsorted,
    judge=exact,
    invalid={
        "sides conflict": call(torch.arange(3.0), shaped(2), right=True, side="left"),
        "sorter out of range": call(torch.arange(3.0), shaped(2), sorter=torch.tensor([0, 1, 3])),
    },
)
def searchsorted(draw: Draw) -> Call:
    dtype, shape, presorted = draw.dtype(REAL), draw.shape("edges", rank=(1, 6)), draw.choice("sorted", (True, False))
    # NaN has no place in a sorted sequence.
    edges = draw.tensor("edges", shape, domain=EXTREME, build=lambda v: _ordered(v, presorted))
    sorter = OMIT if presorted else draw.tensor("sorter", shape, dtype=torch.int64, build=_order_of, uses=[edges])
    if len(shape) == 1 and draw.choice("x_is", ("tensor", "scalar")) == "scalar":
        x = draw.scalar("x", optional=False)
    else:
        x = draw.tensor("x", (*shape[:-1], draw.extent("count")) if shape[1:] else None, dtype=dtype, domain=EXTREME)
    side = draw.option("side", "left", "right")
    right = OMIT if side else draw.flag("right")
    return call(edges, x, out_int32=draw.flag("out_int32"), right=right, side=side, sorter=sorter)


def _ordered(values: torch.Tensor, presorted: bool) -> torch.Tensor:
    numbers = values.where(values == values, 0)
    return numbers.sort().values if presorted else numbers


def _order_of(_: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
    return edges.argsort()


@opinfo(
    torch.bucketize,
    numpy=lambda x, edges, **how: _searchsorted(edges, x, **how),
    judge=exact,
    invalid={"edges are a matrix": call(shaped(3), torch.zeros(2, 2))},
)
def bucketize(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, domain=EXTREME)
    edges = draw.tensor("edges", (draw.extent("count"),), domain=EXTREME, build=lambda v: _ordered(v, True))
    return call(x, edges, out_int32=draw.flag("out_int32"), right=draw.flag("right"))


@opinfo(
    torch.nonzero,
    numpy=lambda x, as_tuple=False: np.atleast_1d(x).nonzero() if as_tuple else np.argwhere(x),
    judge=exact,
)
def nonzero(draw: Draw) -> Call:
    return call(any_tensor(draw), as_tuple=draw.flag("as_tuple"))


@opinfo(torch.argwhere, numpy=np.argwhere, judge=exact)
def argwhere(draw: Draw) -> Call:
    return call(any_tensor(draw))


def _duplicates(draw: Draw, sorts: bool = False, **options: Any) -> Call:
    x = draw.tensor("x", dtypes=NOT_COMPLEX, domain=EXTREME, max_size=1100)
    dim = draw.dim("dim", of=x, also=[OMIT]) if x.ndim and x.numel else OMIT
    extras = {name: draw.flag(name) for name in ("return_inverse", "return_counts")}
    if sorts and extras["return_inverse"]:
        x = without_nan(x)  # Each NaN is an element of its own, and they may be numbered in any order.
    return call(x, dim=dim, **extras, **options)


def _unique(
    x: Array, dim: Any = None, return_inverse: bool = False, return_counts: bool = False, sorted: bool = True
) -> list[Array]:
    values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True, axis=dim, equal_nan=False)
    outputs: list[Array] = [values]
    if return_inverse:
        outputs.append(inverse.reshape(x.shape if dim is None else -1))
    if return_counts:
        outputs.append(counts)
    return outputs


@opinfo(torch.unique, numpy=_unique, judge=exact)
def unique(draw: Draw) -> Call:
    return _duplicates(draw, sorts=True, sorted=draw.option("sorted", True))


def _unique_consecutive(
    x: Array, dim: Any = None, return_inverse: bool = False, return_counts: bool = False
) -> list[Array]:
    items = x.ravel() if dim is None else np.moveaxis(x, dim, 0)
    starts = np.ones(len(items), bool)
    starts[1:] = (items[1:] != items[:-1]).any(tuple(range(1, items.ndim)))
    inverse = starts.cumsum() - 1
    outputs: list[Array] = [np.moveaxis(items[starts], 0, dim or 0)]
    if return_inverse:
        outputs.append(inverse.reshape(x.shape if dim is None else -1))
    if return_counts:
        outputs.append(np.bincount(inverse))
    return outputs


unique_consecutive = OpInfo(torch.unique_consecutive, _duplicates, numpy=_unique_consecutive, judge=exact)


@opinfo(torch.bincount, numpy=np.bincount, invalid={"negative": call(torch.tensor([1, -1])), "floats": call(shaped(3))})
def bincount(draw: Draw) -> Call:
    x = as_exact(draw.tensor("x", dtypes=INTEGERS, rank=1, domain=Domain(0, 100)))
    precision = draw.option("weights_dtype", *FULL_FLOATS)
    weights = precision and draw.tensor("weights", x.shape, dtype=precision)
    return call(x, weights=weights, minlength=draw.option("minlength", 0, 3, 200))


@opinfo(
    torch.histc,
    numpy=lambda x, bins, min, max: np.histogram(x, bins, (min, max) if min or max else None)[0],
    judge=exact,
    invalid={"no bins": call(shaped(3), 0), "crossed bounds": call(shaped(3), 4, 1, -1)},
)
def histc(draw: Draw) -> Call:
    ranges = [(-2, 2), (0, 1), (-4, 4)]
    # Two zeros stand for the range of the data, which has to be finite. A half type would round its edges.
    bounds = draw.choice("range", [*ranges, (0, 0)] if draw.dtype(FLOATS) in FULL_FLOATS else ranges)
    # Values and edges are exact, so rounding moves nothing into another bin.
    x = draw.tensor("x", domain=Domain(finite=not any(bounds), moderate=True, step=0.125))
    return call(x, draw.choice("bins", (4, 1, 16)), *bounds)
