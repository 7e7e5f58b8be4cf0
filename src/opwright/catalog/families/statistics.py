"""Statistics of observations."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright.catalog.families._common import Array, Function, as_exact
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import MODERATE, UNIT, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FULL_FLOATS, NUMBERS
from opwright.inputs.spec import TensorSpec, shaped

_WEIGHTS = Domain(low=0, high=4, finite=True, moderate=True)


def _weights(draw: Draw, name: str, count: int, dtype: torch.dtype, *, positive: int) -> TensorSpec:
    """Optional weights. Any may be zero but the first few, so neither they nor their products sum to zero."""

    def build(weights: torch.Tensor) -> torch.Tensor:
        return weights + (torch.arange(count) < positive)

    return draw.tensor(name, (count,), dtype=dtype, domain=_WEIGHTS, build=build, optional=True)


def _cov(x: Array, correction: int = 1, fweights: Any = 1, aweights: Any = 1) -> Array:
    x = np.atleast_2d(x)
    weights = np.ones(x.shape[1], x.real.dtype) * fweights * aweights
    centred = x - (x * weights).sum(1, keepdims=True) / weights.sum()
    freedom = weights.sum() - correction * (weights * aweights).sum() / weights.sum()
    return np.squeeze(centred @ (centred * weights).conj().T / max(freedom, 0))


@opinfo(
    torch.cov,
    numpy=_cov,
    invalid={
        "three dimensions": call(shaped(2, 2, 2)),
        "weights sum to zero": call(shaped(2, 3), aweights=torch.zeros(3)),
        "negative weight": call(shaped(2, 3), aweights=torch.tensor([2.0, -1.0, 2.0])),
        "fractional frequencies": call(shaped(2, 3), fweights=torch.ones(3)),
    },
)
def cov(draw: Draw) -> Call:
    dtype, correction = draw.dtype(NUMBERS), draw.option("correction", 0, 1, 2)
    # With fewer observations, rounding alone decides between NaN and infinity.
    fewest = 2 if correction is OMIT else correction + 1
    count = draw.extent("observations", fewest)
    variables = (draw.extent("variables", high=67),) if draw.choice("rank", (2, 1)) == 2 else ()
    x = draw.tensor("x", (*variables, count))
    fweights = _weights(draw, "fweights", count, torch.int64, positive=fewest)
    aweights = _weights(
        draw, "aweights", count, dtype.to_real() if is_inexact(dtype) else torch.float32, positive=fewest
    )
    return call(x, correction=correction, fweights=fweights, aweights=aweights)


def _corrcoef(x: Array) -> Array:
    covariance = np.atleast_2d(_cov(x))
    spread = np.sqrt(covariance.diagonal().real)
    return np.squeeze(covariance / spread / spread[:, None])


@opinfo(torch.corrcoef, numpy=_corrcoef, invalid={"three dimensions": call(shaped(2, 2, 2))})
def corrcoef(draw: Draw) -> Call:
    draw.dtype(NUMBERS)
    shape = (draw.extent("variables", 1, 17), draw.extent("observations", 3, 4099))
    # A constant variable has no correlation.
    return call(draw.tensor("x", shape, domain=MODERATE, build=lambda x: x + 16 * (torch.arange(shape[1]) == 0)))


def _quantiles(fn: Function, numpy: Function) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        x = draw.tensor("x", dtypes=FULL_FLOATS, nonempty=True, max_size=1100)
        # An expanded tensor is all ties, among which the gradient may go to any.
        x = replace(x, grad=x.layout != "expanded")
        q = draw.choice("q", (0.5, 0.25, 0.0, 1.0, 0.875, "tensor"))
        q = as_exact(draw.tensor("qs", (3,), domain=replace(UNIT, step=0.125))) if q == "tensor" else q
        how = draw.option("interpolation", "linear", "lower", "higher", "nearest", "midpoint")
        return call(x, q, dim=draw.dim("dim", of=x, also=[OMIT]), keepdim=draw.flag("keepdim"), interpolation=how)

    def reference(x: Array, q: Any, dim: Any = None, keepdim: bool = False, interpolation: str = "linear") -> Array:
        by = partial(numpy, x, q, dim if x.ndim else None, keepdims=keepdim)
        if interpolation not in ("linear", "midpoint") or not np.isinf(x).any():
            return by(method=interpolation)
        # Every point between a number and an infinity is that infinity. NumPy's formula makes some of them NaN.
        low, high = by(method="lower"), by(method="higher")
        return np.select([low == high, np.isinf(low) | np.isinf(high)], [low, low + high], by(method=interpolation))

    return OpInfo(
        fn, inputs, numpy=reference, invalid={"beyond one": call(shaped(3), 1.5), "no data": call(shaped(0), 0.5)}
    )


OPS = [
    _quantiles(torch.quantile, np.quantile),
    _quantiles(torch.nanquantile, np.nanquantile),
]
