"""Reductions."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright.catalog.families._common import Array, Function, any_tensor, maybe_hidden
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
from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, FLOATS, INEXACT, NUMBERS, REAL, DTypes
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.exact import exact

NEAR_ONE = Domain(moderate=True)
#: Each is below 100, so float32 holds their product.
_MOST_INTEGER_FACTORS = 19
OF_INTEGERS = {"integer input": call(shaped(3, dtype=torch.int64))}


def _count(x: Array, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _mean(x: Array, axes: Axes, keepdims: bool) -> Array:
    return x.sum(axes, keepdims=keepdims) / _count(x, axes)


def _var(x: Array, axes: Axes, keepdims: bool, correction: float | None = None, unbiased: bool = True) -> Any:
    squares = np.abs(x - _mean(x, axes, keepdims=True)) ** 2
    freedom = _count(x, axes) - (unbiased if correction is None else correction)
    return squares.sum(axes, keepdims=keepdims) / max(freedom, 0)


def _std(x: Array, axes: Axes, **options: Any) -> Array:
    return np.sqrt(_var(x, axes, **options))


def _spread(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=INEXACT)
    dim = draw.dims("dim", of=x, also=(OMIT, None))
    # With no degree of freedom, a constant imaginary part may turn an infinite variance into NaN.
    whole = (0, 1, 2) if x.dtype.is_floating_point else (0, 1)
    correction = draw.option("correction", *whole, 0.5, None)
    unbiased = draw.flag("unbiased") if correction is OMIT else OMIT
    return call(x, dim=dim, correction=correction, unbiased=unbiased, keepdim=keepdim(draw, dim))


def logsumexp_of(x: Array, axes: Axes, keepdims: bool) -> Array:
    peak = x.real.max(axes, keepdims=keepdims, initial=-np.inf)
    peak = np.where(np.isinf(peak), 0, peak)
    return peak + log_sum_of_exps(x - peak, axes)


def _scores(draw: Draw) -> Call:
    x = maybe_hidden(draw, draw.tensor("x", dtypes=ALL))
    dim = draw.dims("dim", of=x)
    return call(x, dim=dim, keepdim=keepdim(draw, dim))


def position(find: Function) -> Function:
    """PyTorch promises the first of several equal extremes, as NumPy does."""
    return reducing(lambda x, axes, keepdims: find(x, axes[0] if len(axes) == 1 else None, keepdims=keepdims))


def _extreme_position(draw: Draw, dtypes: DTypes = REAL) -> Call:
    x = draw.tensor("x", dtypes=dtypes, domain=EXTREME)
    dim = draw.dim("dim", of=x, nonempty=True, also=(OMIT, None) if x.numel else ())
    return call(x, dim=dim, keepdim=draw.flag("keepdim"))


def towards_one(values: torch.Tensor, count: int) -> torch.Tensor:
    size = values.abs()
    return torch.where(size.isfinite() & (size > 0), values * size ** (min(1, 6 / max(count, 1)) - 1), values)


def factors(draw: Draw, also: tuple[Any, ...] = ()) -> tuple[TensorSpec, Any]:
    """A tensor and a dimension along which no partial product overflows, so that every order gives one answer."""
    inexact, shape = is_inexact(draw.dtype(ALL)), draw.shape("x")
    dim = draw.dim("dim", of=len(shape), also=also)
    if not inexact:
        return draw.tensor("x", shape, domain=NEAR_ONE), dim
    count = math.prod(shape) if dim is OMIT or not shape else shape[dim]
    return draw.tensor("x", shape, domain=NEAR_ONE, build=partial(towards_one, count=count)), dim


def product_dtype(draw: Draw, x: TensorSpec, dim: Any) -> Any:
    """Integers wrap alike in any order. As floats, many of them would overflow in some orders and not in others."""
    dtype = wider_dtype(draw)
    is_converted = dtype is not OMIT and is_inexact(dtype) and not is_inexact(x.dtype) and x.dtype != torch.bool
    draw.require(not is_converted or (x.numel if dim is OMIT else x.extent(dim)) <= _MOST_INTEGER_FACTORS)
    return dtype


@opinfo(torch.prod, numpy=reducing(np.prod))
def prod(draw: Draw) -> Call:
    x, dim = factors(draw, also=(OMIT,))
    return call(x, dim=dim, keepdim=keepdim(draw, dim), dtype=product_dtype(draw, x, dim))


def _with_mean(fn: Function, spread: Function) -> OpInfo:
    def reference(x: Array, dim: Any = None, keepdim: bool = False, **options: Any) -> tuple[Array, Array]:
        return reducing(spread)(x, dim, keepdim, **options), reducing(_mean)(x, dim, keepdim)

    return OpInfo(fn, _spread, numpy=reference, invalid=REPEATED_DIM)


def _nanmean(x: Array, axes: Axes, keepdims: bool) -> Array:
    return np.nansum(x, axes, keepdims=keepdims) / (x == x).sum(axes, keepdims=keepdims, dtype=x.dtype)


@opinfo(torch.count_nonzero, numpy=reducing(np.count_nonzero), judge=exact, invalid=REPEATED_DIM)
def count_nonzero(draw: Draw) -> Call:
    x = any_tensor(draw)
    return call(x, dim=draw.dims("dim", of=x, also=(OMIT, None)))


def _aminmax(x: Array, **how: Any) -> tuple[Array, Array]:
    return reducing(np.min)(x, **how), reducing(np.max)(x, **how)


@opinfo(torch.trace, numpy=np.trace, invalid={"a vector": call(shaped(3))})
def trace(draw: Draw) -> Call:
    return call(draw.tensor("x", dtypes=NUMBERS, rank=2))


OPS = [
    reduction(torch.sum, np.sum, everything=(OMIT, None, ()), widens=True),
    reduction(torch.mean, _mean, INEXACT, everything=(OMIT, None, ()), widens=True, invalid=OF_INTEGERS),
    reduction(torch.amax, np.max, NOT_COMPLEX, domain=EXTREME, judge=exact, everything=(OMIT, ()), nonempty=True),
    reduction(torch.amin, np.min, NOT_COMPLEX, domain=EXTREME, judge=exact, everything=(OMIT, ()), nonempty=True),
    reduction(torch.any, np.any, domain=EXTREME, judge=exact),
    reduction(torch.all, np.all, domain=EXTREME, judge=exact),
    OpInfo(torch.logsumexp, _scores, numpy=reducing(logsumexp_of), invalid=REPEATED_DIM),
    OpInfo(torch.argmax, _extreme_position, numpy=position(np.argmax), judge=exact, invalid=EMPTY_DIM),
    OpInfo(torch.argmin, _extreme_position, numpy=position(np.argmin), judge=exact, invalid=EMPTY_DIM),
    OpInfo(torch.var, _spread, numpy=reducing(_var), invalid=REPEATED_DIM | OF_INTEGERS),
    OpInfo(torch.std, _spread, numpy=reducing(_std), invalid=REPEATED_DIM | OF_INTEGERS),
    _with_mean(torch.var_mean, _var),
    _with_mean(torch.std_mean, _std),
    reduction(torch.nansum, np.nansum, NOT_COMPLEX, widens=True),
    reduction(torch.nanmean, _nanmean, FLOATS, widens=True),
    OpInfo(
        torch.aminmax, partial(_extreme_position, dtypes=NOT_COMPLEX), numpy=_aminmax, judge=exact, invalid=EMPTY_DIM
    ),
]
