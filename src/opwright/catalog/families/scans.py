"""Scans, differences and integrals along a dimension."""

from functools import partial
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, Function, as_tuple, maybe_hidden, with_extent
from opwright.catalog.families._elementwise import NOT_COMPLEX
from opwright.catalog.families._reduction import wider_dtype
from opwright.catalog.families.reductions import factors, product_dtype
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import ANY, EXTREME, FINITE, MODERATE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, INEXACT, NUMBERS, DTypes
from opwright.inputs.spec import shaped
from opwright.judge.properties import selection


def scanning(scan: Function) -> Function:
    return lambda x, dim, dtype=None: scan(np.atleast_1d(x), dim).reshape(x.shape)


@opinfo(torch.cumsum, numpy=scanning(np.cumsum))
def cumsum(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL)
    return call(x, draw.dim("dim", of=x), dtype=wider_dtype(draw))


@opinfo(torch.cumprod, numpy=scanning(np.cumprod))
def cumprod(draw: Draw) -> Call:
    x, dim = factors(draw)
    return call(x, dim, dtype=product_dtype(draw, x, dim))


def _along(draw: Draw, dtypes: DTypes, domain: Domain) -> Call:
    x = draw.tensor("x", dtypes=dtypes, domain=domain)
    return call(x, draw.dim("dim", of=x))


def _running(fn: Function, extreme: np.ufunc) -> OpInfo:
    inputs = partial(_along, dtypes=NOT_COMPLEX, domain=EXTREME)
    return OpInfo(fn, inputs, numpy=scanning(extreme.accumulate), judge=selection(of="x", along="dim", distinct=False))


def _logcumsumexp(x: Array, dim: int) -> Array:
    if x.dtype.kind != "c":
        return np.logaddexp.accumulate(x, dim)
    peak = x.real.max(dim, keepdims=True, initial=-np.inf)
    sums = peak + np.log(np.exp(x - peak).cumsum(dim))
    # The first is its own sum, and a tiny one would lose its digits through the exponential.
    sums.swapaxes(dim, 0)[:1] = x.swapaxes(dim, 0)[:1]
    return sums


@opinfo(torch.logcumsumexp, numpy=scanning(_logcumsumexp))
def logcumsumexp(draw: Draw) -> Call:
    # No branch of the complex logarithm is promised, so each term stays in the right half of the plane.
    build = (lambda x: torch.complex(x.real, x.imag.sin())) if draw.dtype(INEXACT).is_complex else None
    x = maybe_hidden(draw, draw.tensor("x", build=build))
    return call(x, draw.dim("dim", of=x))


def _diff(x: Array, n: int = 1, dim: int = -1, **ends: Array) -> Array:
    return np.diff(x, n, dim, **ends)


@opinfo(torch.diff, numpy=_diff, invalid={"0-d input": call(shaped()), "negative order": call(shaped(3), -1)})
def diff(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL, rank=(1, 6))
    dim = draw.dim("dim", of=x, also=[OMIT])
    end = with_extent(x.shape, -1 if dim is OMIT else dim, 2)
    ends = {name: draw.tensor(name, end, optional=True) for name in ("prepend", "append")}
    return call(x, n=draw.option("n", 1, 2, 3), dim=dim, **ends)


def _areas(y: Array, x: Any = None, dx: float = 1, dim: int = -1) -> Array:
    """Each trapezium, along the last dimension."""
    y = np.moveaxis(y, dim, -1)
    return (y[..., 1:] + y[..., :-1]) / 2 * (dx if x is None else np.diff(x))


def _samples(draw: Draw) -> Call:
    y = draw.tensor("y", dtypes=NUMBERS, rank=(1, 6))
    dim = draw.dim("dim", of=y, nonempty=True, also=[OMIT] if y.shape[-1] else [])
    x = draw.tensor("x", (y.shape[-1 if dim is OMIT else dim],), domain=MODERATE, optional=True)
    return call(y, x=x, dx=OMIT if x else draw.option("dx", 2, 0.5), dim=dim)


def _cumulative_trapezoid(y: Array, dim: int = -1, **spacing: Any) -> Array:
    return np.moveaxis(_areas(y, dim=dim, **spacing).cumsum(-1), -1, dim)


def _gradient(x: Array, dim: Any, spacing: Any = 1, edge_order: Any = 1) -> Array:
    return np.gradient(x, *as_tuple(spacing), axis=dim, edge_order=edge_order)


@opinfo(torch.gradient, numpy=_gradient, invalid={"too short": call(shaped(2), dim=0, edge_order=2)})
def gradient(draw: Draw) -> Call:
    dtypes, spacing = [dtype for dtype in NUMBERS if dtype.is_signed], draw.option("spacing", 2.0, 0.5, "uneven")
    # Uneven steps weigh three neighbours, and whether one of weight zero is read is not defined.
    x = draw.tensor("x", dtypes=dtypes, rank=(1, 6), domain=FINITE if spacing == "uneven" else ANY)
    dim, order = draw.dim("dim", of=x), draw.option("edge_order", 1, 2)
    draw.require(x.shape[dim] > (order or 1))
    if spacing != "uneven":
        return call(x, dim=dim, spacing=spacing, edge_order=order)
    # Every dtype holds these places exactly, and so keeps them apart.
    draw.require(x.shape[dim] <= 17)
    steps = Domain(1, 4, finite=True, moderate=True, step=1)
    places = draw.tensor("places", (x.shape[dim],), dtype=x.dtype.to_real(), domain=steps, build=lambda s: s.cumsum(0))
    return call(x, dim=(dim,), spacing=(places,), edge_order=order)


OPS = [
    _running(torch.cummax, np.maximum),
    _running(torch.cummin, np.minimum),
    OpInfo(torch.trapezoid, _samples, numpy=lambda y, **how: _areas(y, **how).sum(-1)),
    OpInfo(torch.cumulative_trapezoid, _samples, numpy=_cumulative_trapezoid),
]
