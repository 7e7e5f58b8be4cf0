"""Sorting, selecting and searching."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import BOOL, REAL
from opwright.inputs.spec import shaped
from opwright.judge.base import Judge, by_case
from opwright.judge.exact import exact
from opwright.judge.properties import selection


def _topk(x: np.ndarray, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> np.ndarray:
    ordered = np.sort(np.atleast_1d(x), dim)
    return (np.flip(ordered, dim) if largest else ordered).take(range(k), dim)


@opinfo(
    torch.topk,
    numpy=_topk,
    judge=by_case(lambda drawn: selection(of="x", along="dim", ordered=drawn.get("sorted", True))),
    invalid={"k too large": call(shaped(3), 4), "negative k": call(shaped(3), -1)},
)
def topk(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, domain=EXTREME)
    dim = draw.dim("dim", of=x, also=[OMIT])
    k = draw.integer("k", 0 if x.shape else 1, x.extent(-1 if dim is OMIT else dim))
    return call(x, k, dim, largest=draw.flag("largest"), sorted=draw.flag("sorted"))


def _sorting(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL + BOOL, domain=EXTREME)
    return call(
        x, dim=draw.dim("dim", of=x, also=[OMIT]), descending=draw.flag("descending"), stable=draw.flag("stable")
    )


def _argsort(x: np.ndarray, dim: int = -1, descending: bool = False, stable: bool = False) -> np.ndarray:
    rows = np.atleast_1d(x)
    if not descending:
        return rows.argsort(dim, kind="stable").reshape(x.shape)
    # Reversing before as well as after keeps equal elements in their order.
    return (rows.shape[dim] - 1 - np.flip(np.flip(rows, dim).argsort(dim, kind="stable"), dim)).reshape(x.shape)


def _sort(x: np.ndarray, dim: int = -1, **how: bool) -> tuple[np.ndarray, np.ndarray]:
    order = _argsort(x, dim, **how)
    return np.take_along_axis(x, order, dim) if x.ndim else x, order


def _any_order_unless_stable(drawn: Mapping[str, Any]) -> Judge:
    return exact if drawn.get("stable") else selection(of="x", along="dim")


def _lower_median(x: np.ndarray, dim: int | None, keepdims: bool) -> np.ndarray:
    return np.quantile(x, 0.5, dim, method="lower", keepdims=keepdims)


def _picking(fn: Callable[..., Any], pick: Callable[..., Any], dtypes: Sequence[torch.dtype]) -> OpInfo:
    """A reduction to one of its elements. Along a dimension, it also says which."""

    def inputs(draw: Draw) -> Call:
        x = draw.tensor("x", dtypes=dtypes, domain=EXTREME)
        dim = draw.dim("dim", of=x, nonempty=True, also=[OMIT] if x.numel else [])
        return call(x) if dim is OMIT else call(x, dim, keepdim=draw.flag("keepdim"))

    return OpInfo(
        fn,
        inputs,
        numpy=lambda x, dim=None, keepdim=False: pick(x, dim if x.ndim else None, keepdims=keepdim),
        judge=by_case(lambda drawn: selection(of="x", along="dim") if "dim" in drawn else exact),
        invalid={"empty dimension": call(shaped(2, 0), 1)},
    )


def _searchsorted(
    edges: np.ndarray, x: Any, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> np.ndarray:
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
    edges = draw.tensor("edges", shape, domain=EXTREME, build=lambda v: _ordered(v, presorted), grad=False)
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


OPS = [
    OpInfo(torch.sort, _sorting, numpy=_sort, judge=by_case(_any_order_unless_stable)),
    OpInfo(torch.argsort, _sorting, numpy=_argsort, judge=by_case(_any_order_unless_stable)),
    _picking(torch.median, _lower_median, REAL),
    _picking(torch.max, np.max, REAL + BOOL),
]
