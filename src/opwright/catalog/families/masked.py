"""`torch.masked`. True in a mask includes an element, as in NumPy's `where=` and unlike in its `MaskedArray`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, Function, as_exact
from opwright.catalog.families._reduction import reducing, wider_dtype
from opwright.catalog.families.activations import log_softmax_of, softmax_of
from opwright.catalog.families.distances import norm_of
from opwright.catalog.families.reductions import factors, logsumexp_of
from opwright.catalog.families.scans import scanning
from opwright.catalog.families.sorting import nanmedian_of
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, BOOL, FLOATS, INEXACT, NUMBERS, REAL, DTypes
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.bound import pointwise
from opwright.judge.exact import exact

_SUM_WHERE = "numpy>=1.17"
_MEAN_WHERE = "numpy>=1.20"
_INVALID = {"mask has more dimensions": call(shaped(3), 0, mask=shaped(2, 3, dtype=torch.bool))}


def _mask_and_dtype(draw: Draw, x: TensorSpec) -> dict[str, Any]:
    mask = draw.mask("mask", draw.broadcast("mask", x.shape)) if draw.choice("masked", (True, False)) else OMIT
    return {"dtype": wider_dtype(draw, INEXACT), "mask": mask}


def _reduction(draw: Draw, x: TensorSpec, *, nonempty: bool = False, **more: Any) -> Call:
    dim = draw.dims("dim", of=x, nonempty=nonempty, also=(OMIT, None))
    return call(x, dim, keepdim=draw.flag("keepdim"), **_mask_and_dtype(draw, x), **more)


def _reducing(dtypes: Sequence[torch.dtype]) -> Callable[[Draw], Call]:
    return lambda draw: _reduction(draw, draw.tensor("x", dtypes=dtypes))


def _by_numpy(reduce: Function) -> Function:
    """Give a NumPy reduction the signature of `torch.masked`."""

    def reference(
        x: Array, dim: Any = None, keepdim: bool = False, dtype: object = None, mask: Any = True, **more: Any
    ) -> Any:
        return reduce(x, dim if x.ndim else None, keepdims=keepdim, where=np.broadcast_to(mask, x.shape), **more)

    return reference


def _var(x: Array, dim: Any, unbiased: bool = True, correction: float | None = None, **how: Any) -> Array:
    return np.var(x, dim, ddof=int(unbiased) if correction is None else correction, **how)


def _std(x: Array, dim: Any, **how: Any) -> Array:
    return np.sqrt(_var(x, dim, **how))


def _extreme(fn: Function, extreme: Function, identity: float) -> OpInfo:
    def reference(x: Array, dim: Any = None, *, test_dtype: torch.dtype, **how: Any) -> Array:
        if test_dtype.is_floating_point:
            return _by_numpy(extreme)(x, dim, initial=identity, **how)
        limits = torch.iinfo(test_dtype)
        return _by_numpy(extreme)(x, dim, initial=limits.min if identity < 0 else limits.max, **how)

    def inputs(draw: Draw) -> Call:
        return _reduction(draw, draw.tensor("x", dtypes=REAL, domain=EXTREME), nonempty=True)

    return OpInfo(fn, inputs, numpy=reference, requires=_SUM_WHERE, judge=exact, invalid=_INVALID)


def _spread(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=NUMBERS)
    unbiased = draw.flag("unbiased")
    correction = draw.option("correction", 0, 1, 2, 0.5) if unbiased is OMIT else OMIT
    return _reduction(draw, x, unbiased=unbiased, correction=correction)


def _included(x: Array, mask: Any, identity: float) -> Array:
    return np.where(mask, x, np.asarray(identity).astype(x.dtype))


def _filled_with(identity: float, unmasked: Function) -> Function:
    """The unmasked reference, on an input whose excluded elements have no effect."""
    return lambda x, *args, mask=True, **how: unmasked(_included(x, mask, identity), *args, **how)


def _along(draw: Draw, dtypes: DTypes = FLOATS) -> Call:
    x = draw.tensor("x", dtypes=dtypes)
    return call(x, draw.dim("dim", of=x), **_mask_and_dtype(draw, x))


def _along_nonempty(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, nonempty=True, domain=EXTREME)
    return call(x, draw.dim("dim", of=x), keepdim=draw.flag("keepdim"), **_mask_and_dtype(draw, x))


def _first_extreme(extreme: Function, opposite: np.ufunc) -> Function:
    def find(x: Array, dim: int, keepdim: bool = False, dtype: object = None, mask: Any = True) -> Array:
        rows = np.atleast_1d(np.where(mask, x, opposite.reduce(x, None)))
        best = ((rows == extreme(rows, dim, keepdims=True)) | (rows != rows)) & mask
        return best.argmax(dim, keepdims=keepdim and x.ndim > 0)

    return find


def _median(x: Array, dim: int, keepdim: bool = False, dtype: object = None, mask: Any = True) -> Array:
    axis = dim if x.ndim else None
    if x.dtype.kind != "f":
        # Floats would round long integers. What is masked out sorts last.
        rows, included = np.atleast_1d(x, np.broadcast_to(mask, x.shape))
        middle = (included.sum(dim, keepdims=True) - 1) // 2
        found = np.take_along_axis(np.sort(np.where(included, rows, rows.max()), dim), middle, dim)
        return found if keepdim and x.ndim else found.squeeze(dim)
    poisoned = (np.isnan(x) & mask).any(axis, keepdims=keepdim)
    return np.where(poisoned, np.nan, nanmedian_of(_included(x, mask, np.nan), axis, keepdim))


@opinfo(torch.masked.median, numpy=_median, judge=exact, invalid=_INVALID)
def median(draw: Draw) -> Call:
    if draw.dtype(REAL + BOOL).is_floating_point:
        return _along_nonempty(draw)
    x = draw.tensor("x", nonempty=True)
    dim = draw.dim("dim", of=x)
    # Without NaN, a row that is all masked out has no median, and is refused.
    mask = draw.tensor("mask", x.shape, dtype=torch.bool, build=lambda m: m | ~m.any(dim, keepdim=True), optional=True)
    return call(x, dim, keepdim=draw.flag("keepdim"), mask=as_exact(mask))


@opinfo(torch.masked.prod, numpy=_filled_with(1, reducing(np.prod)), invalid=_INVALID)
def prod(draw: Draw) -> Call:
    x, dim = factors(draw, also=(OMIT,))
    return call(x, dim, keepdim=draw.flag("keepdim"), **_mask_and_dtype(draw, x))


@opinfo(torch.masked.cumprod, numpy=_filled_with(1, scanning(np.cumprod)), invalid=_INVALID)
def cumprod(draw: Draw) -> Call:
    draw.dtype(NUMBERS)
    x, dim = factors(draw)
    return call(x, dim, **_mask_and_dtype(draw, x))


def _norm(x: Array, ord: float = 2, dim: Any = None, mask: Any = True, **how: Any) -> Array:
    return reducing(norm_of)(_included(x, mask, np.inf if ord < 0 else 0), dim, ord=ord, **how)


@opinfo(torch.masked.norm, numpy=_norm)
def norm(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=INEXACT, nonempty=True)
    order, dim = draw.choice("ord", (2.0, 1.0, 0.0, math.inf, -math.inf, -1.0)), draw.dims("dim", of=x, also=[OMIT])
    return call(x, order, dim, keepdim=draw.flag("keepdim"), **_mask_and_dtype(draw, x))


def _normalize(x: Array, ord: float, dim: int, eps: float = 1e-12, dtype: object = None, mask: Any = True) -> Array:
    return _included(x, mask, 0) / np.maximum(_norm(x, ord, dim, mask, keepdim=True), eps)


@opinfo(torch.masked.normalize, numpy=_normalize)
def normalize(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=INEXACT, nonempty=True)
    order, dim = draw.choice("ord", (2.0, 1.0, math.inf)), draw.dim("dim", of=x)
    return call(x, order, dim, eps=draw.option("eps", 1e-3, 2.0), **_mask_and_dtype(draw, x))


def _logaddexp(x: Array, y: Array, dtype: object = None, input_mask: Any = True, other_mask: Any = True) -> Array:
    return np.logaddexp(_included(x, input_mask, -np.inf), _included(y, other_mask, -np.inf))


@opinfo(torch.masked.logaddexp, numpy=_logaddexp, judge=pointwise)
def logaddexp(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS)
    masks = {name: draw.mask(name, x.shape, optional=True) for name in ("input_mask", "other_mask")}
    return call(x, draw.tensor("y", x.shape), dtype=wider_dtype(draw, FLOATS), **masks)


OPS = [
    OpInfo(torch.masked.sum, _reducing(ALL), numpy=_by_numpy(np.sum), requires=_SUM_WHERE, invalid=_INVALID),
    OpInfo(torch.masked.mean, _reducing(INEXACT), numpy=_by_numpy(np.mean), requires=_MEAN_WHERE, invalid=_INVALID),
    OpInfo(torch.masked.var, _spread, numpy=_by_numpy(_var), requires=_MEAN_WHERE, invalid=_INVALID),
    OpInfo(torch.masked.std, _spread, numpy=_by_numpy(_std), requires=_MEAN_WHERE, invalid=_INVALID),
    _extreme(torch.masked.amax, np.max, -np.inf),
    _extreme(torch.masked.amin, np.min, np.inf),
    OpInfo(torch.masked.argmax, _along_nonempty, numpy=_first_extreme(np.max, np.fmin), judge=exact, invalid=_INVALID),
    OpInfo(torch.masked.argmin, _along_nonempty, numpy=_first_extreme(np.min, np.fmax), judge=exact, invalid=_INVALID),
    OpInfo(torch.masked.logsumexp, _reducing(INEXACT), numpy=_filled_with(-np.inf, reducing(logsumexp_of))),
    OpInfo(
        torch.masked.cumsum,
        partial(_along, dtypes=NUMBERS),
        numpy=_filled_with(0, scanning(np.cumsum)),
        invalid=_INVALID,
    ),
    OpInfo(torch.masked.softmax, _along, numpy=_filled_with(-np.inf, softmax_of), invalid=_INVALID),
    OpInfo(torch.masked.log_softmax, _along, numpy=_filled_with(-np.inf, log_softmax_of), invalid=_INVALID),
    OpInfo(
        torch.masked.softmin,
        _along,
        numpy=_filled_with(np.inf, lambda x, dim, **_: softmax_of(-x, dim)),
        invalid=_INVALID,
    ),
]
