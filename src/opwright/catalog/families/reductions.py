"""Reductions and scans."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright.catalog.families._elementwise import NOT_COMPLEX
from opwright.catalog.families._reduction import (
    EMPTY_DIM,
    REPEATED_DIM,
    Axes,
    keepdim,
    log_sum_of_exps,
    reducing,
    reduction,
    wider_dtype,
)
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import ANY, EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, COMPLEX, FLOATS, REAL
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.exact import exact

_INEXACT = FLOATS + COMPLEX
_NEAR_ONE = Domain(moderate=True)
_OF_INTEGERS = {"integer input": call(shaped(3, dtype=torch.int64))}


def _count(x: np.ndarray, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _mean(x: np.ndarray, axes: Axes, keepdims: bool) -> np.ndarray:
    return x.sum(axes, keepdims=keepdims) / _count(x, axes)


def _var(x: np.ndarray, axes: Axes, keepdims: bool, correction: float | None = None, unbiased: bool = True) -> Any:
    squares = np.abs(x - _mean(x, axes, keepdims=True)) ** 2
    freedom = _count(x, axes) - (unbiased if correction is None else correction)
    return squares.sum(axes, keepdims=keepdims) / max(freedom, 0)


def _std(x: np.ndarray, axes: Axes, **options: Any) -> np.ndarray:
    return np.sqrt(_var(x, axes, **options))


def _spread(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=_INEXACT)
    dim = draw.dims("dim", of=x, also=(OMIT, None))
    correction = draw.option("correction", 0, 1, 2, 0.5, None)
    unbiased = draw.flag("unbiased") if correction is OMIT else OMIT
    return call(x, dim=dim, correction=correction, unbiased=unbiased, keepdim=keepdim(draw, dim))


def _logsumexp(x: np.ndarray, axes: Axes, keepdims: bool) -> np.ndarray:
    peak = x.real.max(axes, keepdims=keepdims, initial=-np.inf)
    peak = np.where(np.isinf(peak), 0, peak)
    return peak + log_sum_of_exps(x - peak, axes)


def _vector_norm(x: np.ndarray, axes: Axes, keepdims: bool, ord: float = 2) -> np.ndarray:
    size = np.abs(x)
    if ord == 0:
        return (size != 0).sum(axes, keepdims=keepdims, dtype=size.dtype)
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(size, axes, keepdims=keepdims)
    return (size**ord).sum(axes, keepdims=keepdims) ** (1 / ord)


@opinfo(
    torch.linalg.vector_norm,
    numpy=reducing(_vector_norm),
    invalid={**REPEATED_DIM, **_OF_INTEGERS, "maximum of nothing": call(shaped(0), ord=math.inf)},
)
def vector_norm(draw: Draw) -> Call:
    order = draw.option("ord", 2, 1, 0, math.inf, -math.inf, 3, 0.5, -1, -2)
    # The cube of a huge number overflows, and PyTorch does not promise to rescale.
    x = draw.tensor("x", dtypes=_INEXACT, domain=_NEAR_ONE if order == 3 else ANY)
    has_identity = order is OMIT or 0 <= order < math.inf
    dim = draw.dims("dim", of=x, nonempty=not has_identity, also=(OMIT, None))
    return call(x, ord=order, dim=dim, keepdim=draw.flag("keepdim"), dtype=wider_dtype(draw, _INEXACT))


def _position(find: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch promises the first of several equal extremes, as NumPy does."""
    return reducing(lambda x, axes, keepdims: find(x, axes[0] if len(axes) == 1 else None, keepdims=keepdims))


def _extreme_position(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, domain=EXTREME)
    dim = draw.dim("dim", of=x, nonempty=True, also=(OMIT, None) if x.numel else ())
    return call(x, dim=dim, keepdim=draw.flag("keepdim"))


def _towards_one(values: torch.Tensor, count: int) -> torch.Tensor:
    size = values.abs()
    return torch.where(size.isfinite() & (size > 0), values * size ** (min(1, 6 / max(count, 1)) - 1), values)


def _factors(draw: Draw, also: tuple[Any, ...] = ()) -> tuple[TensorSpec, Any]:
    """A tensor and a dimension along which no partial product overflows, so that every order gives one answer."""
    inexact, shape = is_inexact(draw.dtype(ALL)), draw.shape("x")
    dim = draw.dim("dim", of=len(shape), also=also)
    if not inexact:
        return draw.tensor("x", shape, domain=_NEAR_ONE), dim
    count = math.prod(shape) if dim is OMIT or not shape else shape[dim]
    return draw.tensor("x", shape, domain=_NEAR_ONE, build=partial(_towards_one, count=count)), dim


@opinfo(torch.prod, numpy=reducing(np.prod))
def prod(draw: Draw) -> Call:
    x, dim = _factors(draw, also=(OMIT,))
    return call(x, dim=dim, keepdim=keepdim(draw, dim), dtype=wider_dtype(draw))


def _scanning(scan: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim, dtype=None: scan(np.atleast_1d(x), dim).reshape(x.shape)


@opinfo(torch.cumsum, numpy=_scanning(np.cumsum))
def cumsum(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL)
    return call(x, draw.dim("dim", of=x), dtype=wider_dtype(draw))


@opinfo(torch.cumprod, numpy=_scanning(np.cumprod))
def cumprod(draw: Draw) -> Call:
    return call(*_factors(draw), dtype=wider_dtype(draw))


OPS = [
    reduction(torch.sum, np.sum, everything=(OMIT, None, ()), widens=True),
    reduction(torch.mean, _mean, _INEXACT, everything=(OMIT, None, ()), widens=True, invalid=_OF_INTEGERS),
    reduction(torch.amax, np.max, NOT_COMPLEX, domain=EXTREME, judge=exact, everything=(OMIT, ()), nonempty=True),
    reduction(torch.amin, np.min, NOT_COMPLEX, domain=EXTREME, judge=exact, everything=(OMIT, ()), nonempty=True),
    reduction(torch.any, np.any, domain=EXTREME, judge=exact),
    reduction(torch.all, np.all, domain=EXTREME, judge=exact),
    reduction(torch.logsumexp, _logsumexp, everything=()),
    OpInfo(torch.argmax, _extreme_position, numpy=_position(np.argmax), judge=exact, invalid=EMPTY_DIM),
    OpInfo(torch.argmin, _extreme_position, numpy=_position(np.argmin), judge=exact, invalid=EMPTY_DIM),
    OpInfo(torch.var, _spread, numpy=reducing(_var), invalid=REPEATED_DIM | _OF_INTEGERS),
    OpInfo(torch.std, _spread, numpy=reducing(_std), invalid=REPEATED_DIM | _OF_INTEGERS),
]
