"""`opwright.masked`, against NumPy.

Every reference sees slices as the rows of a matrix, so that it shares no handling of dimensions with the library.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright import masked
from opwright._torch import is_inexact
from opwright.catalog.families._common import Array, Function, as_tuple
from opwright.catalog.families._reduction import wider_dtype
from opwright.catalog.families._scipy import special
from opwright.catalog.families.activations import log_softmax_of
from opwright.catalog.families.reductions import NEAR_ONE, logsumexp_of, towards_one
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import ANY, EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, BOOL, INEXACT, REAL, DTypes
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.base import Judge
from opwright.judge.bound import close, pointwise
from opwright.judge.exact import exact

_ORDERED = REAL + BOOL
_ORDERS = (2.0, 1.0, math.inf, 0.0, -math.inf, -1.0, 0.5, 3.0)
_INVALID = {
    "mask has more dimensions": call(shaped(3), dim=0, mask=shaped(2, 3, dtype=torch.bool)),
    "float mask": call(shaped(3), dim=0, mask=shaped(3)),
    "repeated dim": call(shaped(2, 3), dim=(1, -1)),
}


def _on_rows(by_rows: Function, default_dim: int | None) -> Function:
    """Gives `by_rows(x, mask)` the library's signature. It returns a vector, or a matrix like `x`."""

    def reference(
        x: Array,
        dim: Any = default_dim,
        *,
        test_dtype: torch.dtype,
        keepdim: bool = False,
        dtype: object = None,
        mask: Any = True,
        where: Any = True,
        empty: float | None = None,
        **options: Any,
    ) -> Array:
        axes = sorted(axis % x.ndim for axis in (range(x.ndim) if dim is None else as_tuple(dim)) if x.ndim)
        order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
        moved = [x.shape[axis] for axis in order]
        kept = moved[: x.ndim - len(axes)]
        rows, included = (
            np.broadcast_to(each, x.shape).transpose(order).reshape(math.prod(kept), math.prod(moved[len(kept) :]))
            for each in (x, np.logical_and(mask, where))
        )
        out = by_rows(rows, included, **options, **({"dtype": test_dtype} if by_rows in _NEED_DTYPE else {}))
        if empty is not None:
            out = np.where(included.any(1, keepdims=out.ndim == 2), out, np.asarray(empty).astype(out.dtype))
        if out.ndim == 2:
            return out.reshape(moved).transpose(np.argsort(order))
        return np.expand_dims(out.reshape(kept), axes) if keepdim else out.reshape(kept)

    return reference


def _filled(x: Array, mask: Array, filler: float) -> Array:
    return np.where(mask, x, np.asarray(filler).astype(x.dtype))


def _mean(x: Array, mask: Array) -> Array:
    return _filled(x, mask, 0).sum(1) / mask.sum(1).astype(x.real.dtype)


def _var(x: Array, mask: Array, unbiased: bool = True, correction: float | None = None) -> Array:
    squares = np.abs(_filled(x - _mean(x, mask)[:, None], mask, 0)) ** 2
    freedom = np.maximum(mask.sum(1) - (int(unbiased) if correction is None else correction), 0)
    return squares.sum(1) / (freedom * mask.any(1)).astype(squares.dtype)


def _limits(dtype: torch.dtype) -> tuple[float, float]:
    if is_inexact(dtype):
        return -np.inf, np.inf
    return (False, True) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def _amax(x: Array, mask: Array, dtype: torch.dtype) -> Array:
    return x.max(1, where=mask, initial=_limits(dtype)[0])


def _amin(x: Array, mask: Array, dtype: torch.dtype) -> Array:
    return x.min(1, where=mask, initial=_limits(dtype)[1])


_NEED_DTYPE = (_amax, _amin)


def _position(find: Function, x: Array, mask: Array) -> Array:
    places = (np.flatnonzero(included) for included in mask)
    return np.array([at[find(row[at])] if at.size else 0 for row, at in zip(x, places, strict=True)], np.int64)


def _median(x: Array, mask: Array) -> Array:
    missing = np.nan if x.dtype.kind == "f" else 0
    rows = (np.sort(row[included]) for row, included in zip(x, mask, strict=True))
    return np.array([row[(row.size - 1) // 2] if row.size and row[-1] == row[-1] else missing for row in rows], x.dtype)


def _norm(x: Array, mask: Array, ord: float = 2) -> Array:
    size = _filled(np.abs(x), mask, np.inf if ord < 0 else 0)
    if math.isinf(ord):
        return size.max(1, initial=0) if ord > 0 else size.min(1, initial=np.inf)
    return (size != 0).sum(1, dtype=size.dtype) if ord == 0 else (size**ord).sum(1) ** (1 / ord)


def _normalize(x: Array, mask: Array, ord: float, eps: float = 1e-12) -> Array:
    return _filled(x / np.maximum(_norm(x, mask, ord), eps)[:, None], mask, 0)


def _log_softmax(x: Array, mask: Array) -> Array:
    return _filled(log_softmax_of(_filled(x, mask, -np.inf), 1), mask, -np.inf)


def _logaddexp(
    x: Array, y: Array, dtype: object = None, input_mask: Any = True, other_mask: Any = True, empty: float = -np.inf
) -> Array:
    x, y = _filled(x, input_mask, -np.inf), _filled(y, other_mask, -np.inf)
    if x.dtype.kind != "c":
        return np.where(np.logical_or(input_mask, other_mask), np.logaddexp(x, y), empty)
    # Of the logarithm's many values, PyTorch takes the one nearest the operand with the higher real part.
    high, low = np.where(x.real >= y.real, x, y), np.where(x.real >= y.real, y, x)
    return np.where(np.logical_or(input_mask, other_mask), high + special.log1p(np.exp(low - high)), empty)


def _mask(draw: Draw, name: str, x: TensorSpec) -> Any:
    form = draw.choice(f"{name}_is", ("bool", "omitted", "integer"))
    if form == "omitted":
        return OMIT
    shape = draw.broadcast(name, x.shape)
    if form == "bool":
        return draw.mask(name, shape)
    return replace(draw.tensor(name, shape, dtype=torch.int64, domain=Domain(low=0, high=1)), is_index_or_mask=True)


def _entry(
    fn: Function,
    by_rows: Function,
    dtypes: DTypes = ALL,
    *,
    options: Callable[[Draw], dict[str, Any]] = lambda draw: {},
    domain: Domain = ANY,
    judge: Judge = close,
    multiplies: bool = False,
) -> OpInfo:
    """The draws follow the function's signature."""
    parameters = inspect.signature(fn).parameters
    default_dim = parameters["dim"].default
    needed = {"ord": 2.0} if "ord" in parameters else {}

    def inputs(draw: Draw) -> Call:
        dtype, given = draw.dtype(dtypes), options(draw)
        # High powers of huge numbers overflow, and PyTorch's own norms do not rescale either.
        values = NEAR_ONE if multiplies or given.get("ord") == 3 else domain
        # Dividing by a count of nonzeros jumps at every zero, so there is no derivative to check there.
        x = draw.tensor("x", domain=replace(values, nonzero=fn is masked.normalize and given["ord"] == 0))
        dim = draw.dims("dim", of=x, also=(None,) if default_dim is inspect.Parameter.empty else (OMIT, None))
        if multiplies and is_inexact(dtype):
            x = replace(x, build=partial(towards_one, count=x.numel))
        given[draw.choice("spelling", ("mask", "where"))] = _mask(draw, "mask", x)
        if "keepdim" in parameters:
            given["keepdim"] = draw.flag("keepdim")
        if "dtype" in parameters:
            is_index = fn in (masked.argmax, masked.argmin, masked.count)
            given["dtype"] = draw.option("to", torch.int32) if is_index else wider_dtype(draw, INEXACT)
        if "empty" in parameters:
            given["empty"] = draw.option("empty", 0, 1)
        return call(x, dim=dim, **given)

    invalid = {why: call(*each.args, **each.kwargs, **needed) for why, each in _INVALID.items()}
    reference = _on_rows(by_rows, default_dim)
    return OpInfo(fn, inputs, numpy=reference, judge=judge, invalid=invalid, name=f"opwright.masked.{fn.__name__}")


def _correction(draw: Draw) -> dict[str, Any]:
    unbiased = draw.flag("unbiased")
    return {"unbiased": unbiased} if unbiased is not OMIT else {"correction": draw.option("correction", 0, 2, 0.5)}


def _order_and_eps(draw: Draw) -> dict[str, Any]:
    return {"ord": draw.choice("ord", _ORDERS), "eps": draw.option("eps", 1e-3, 2.5)}


def _pair(draw: Draw) -> Call:
    x, y = draw.operands("x", "y", dtypes=ALL, mixed=False, scalar=False)
    masks = {"input_mask": _mask(draw, "x_mask", x), "other_mask": _mask(draw, "y_mask", y)}
    return call(x, y, dtype=wider_dtype(draw, INEXACT), **masks, empty=draw.option("empty", 0, 1))


_SELECTING: dict[str, Any] = {"domain": EXTREME, "judge": exact}

OPS = [
    _entry(masked.sum, lambda x, mask: _filled(x, mask, 0).sum(1)),
    _entry(masked.prod, lambda x, mask: _filled(x, mask, 1).prod(1), multiplies=True),
    _entry(masked.mean, _mean),
    _entry(masked.var, _var, options=_correction),
    _entry(masked.std, lambda x, mask, **how: np.sqrt(_var(x, mask, **how)), options=_correction),
    _entry(masked.norm, _norm, options=lambda draw: {"ord": draw.option("ord", *_ORDERS)}),
    _entry(masked.logsumexp, lambda x, mask: logsumexp_of(_filled(x, mask, -np.inf), (1,), True)[:, 0]),
    _entry(masked.amax, _amax, _ORDERED, **_SELECTING),
    _entry(masked.amin, _amin, _ORDERED, **_SELECTING),
    _entry(masked.argmax, partial(_position, np.argmax), _ORDERED, **_SELECTING),
    _entry(masked.argmin, partial(_position, np.argmin), _ORDERED, **_SELECTING),
    _entry(masked.median, _median, _ORDERED, **_SELECTING),
    _entry(masked.count, lambda x, mask: mask.sum(1), **_SELECTING),
    _entry(masked.any, lambda x, mask: x.astype(bool).any(1, where=mask), **_SELECTING),
    _entry(masked.all, lambda x, mask: x.astype(bool).all(1, where=mask), **_SELECTING),
    _entry(masked.cumsum, lambda x, mask: _filled(x, mask, 0).cumsum(1)),
    _entry(masked.cumprod, lambda x, mask: _filled(x, mask, 1).cumprod(1), multiplies=True),
    _entry(masked.softmax, lambda x, mask: np.exp(_log_softmax(x, mask)), _ORDERED),
    _entry(masked.softmin, lambda x, mask: np.exp(_log_softmax(-x, mask)), _ORDERED),
    _entry(masked.log_softmax, _log_softmax, _ORDERED),
    _entry(masked.normalize, _normalize, options=_order_and_eps),
    OpInfo(masked.logaddexp, _pair, numpy=_logaddexp, judge=pointwise, name="opwright.masked.logaddexp"),
]
