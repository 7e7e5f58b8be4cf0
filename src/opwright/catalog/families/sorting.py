"""Sorting and selecting."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, Function, without_nan
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import BOOL, REAL
from opwright.inputs.spec import shaped
from opwright.judge.base import Judge, by_case
from opwright.judge.exact import exact
from opwright.judge.properties import properties, selection


def _topk(x: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Array:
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


def _argsort(x: Array, dim: int = -1, descending: bool = False, stable: bool = False) -> Array:
    rows = np.atleast_1d(x)
    if not descending:
        return rows.argsort(dim, kind="stable").reshape(x.shape)
    # Reversing before as well as after keeps equal elements in their order.
    return (rows.shape[dim] - 1 - np.flip(np.flip(rows, dim).argsort(dim, kind="stable"), dim)).reshape(x.shape)


def _sort(x: Array, dim: int = -1, **how: bool) -> tuple[Array, Array]:
    order = _argsort(x, dim, **how)
    return np.take_along_axis(x, order, dim) if x.ndim else x, order


def _any_order_unless_stable(drawn: Mapping[str, Any]) -> Judge:
    return exact if drawn.get("stable") else selection(of="x", along="dim")


def _lower_median(x: Array, dim: int | None, keepdims: bool) -> Array:
    return np.quantile(x, 0.5, dim, method="lower", keepdims=keepdims)


def _picking(fn: Function, pick: Function, dtypes: Sequence[torch.dtype]) -> OpInfo:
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


def nanmedian_of(x: Array, dim: int | None, keepdims: bool) -> Array:
    rows, axis = (x.ravel(), 0) if dim is None else (x, dim)
    middle = np.maximum((rows == rows).sum(axis, keepdims=True) - 1, 0) // 2
    found = np.take_along_axis(np.sort(rows, axis), middle, axis)
    return found if keepdims and dim is not None else found.squeeze(axis)


@opinfo(
    torch.kthvalue,
    numpy=lambda x, k, dim=-1, keepdim=False: np.sort(np.atleast_1d(x), dim).take(k - 1, dim),
    judge=selection(of="x", along="dim"),
    invalid={"k too large": call(shaped(3), 4), "k is zero": call(shaped(3), 0)},
)
def kthvalue(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, domain=EXTREME)
    dim = draw.dim("dim", of=x, also=[OMIT])
    return call(x, draw.integer("k", 1, x.extent(-1 if dim is OMIT else dim)), dim=dim, keepdim=draw.flag("keepdim"))


def _mode_claims(out: list, x: torch.Tensor, dim: int = -1) -> dict:
    rows = torch.atleast_1d(x).movedim(dim, -1)
    values, indices = (part.reshape(*rows.shape[:-1], 1) for part in out)
    counts = (rows[..., None] == rows[..., None, :]).sum(-1)
    return {
        "no value is more frequent": ((rows == values).sum(-1), counts.amax(-1)),
        "each index points at its value": (rows.gather(-1, indices) == values, True),
    }


@opinfo(torch.mode, judge=properties(_mode_claims), invalid={"empty dimension": call(shaped(2, 0), 1)})
def mode(draw: Draw) -> Call:
    # Any of several most frequent values is right, so there is no one gradient. NaN equals nothing, and has no count.
    x = without_nan(draw.tensor("x", dtypes=REAL + BOOL, nonempty=True, max_size=300, domain=EXTREME, grad=False))
    return call(x, dim=draw.dim("dim", of=x, also=[OMIT]), keepdim=draw.flag("keepdim"))


@opinfo(torch.msort, numpy=lambda x: _sort(x, 0)[0], judge=exact)
def msort(draw: Draw) -> Call:
    return call(draw.tensor("x", dtypes=REAL + BOOL, domain=EXTREME))


OPS = [
    OpInfo(torch.sort, _sorting, numpy=_sort, judge=by_case(_any_order_unless_stable)),
    OpInfo(torch.argsort, _sorting, numpy=_argsort, judge=by_case(_any_order_unless_stable)),
    _picking(torch.median, _lower_median, REAL),
    _picking(torch.max, np.max, REAL + BOOL),
    _picking(torch.min, np.min, REAL + BOOL),
    _picking(torch.nanmedian, nanmedian_of, REAL),
]
