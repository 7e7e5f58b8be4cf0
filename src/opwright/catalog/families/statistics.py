"""Statistics of observations."""

from typing import Any

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import NUMBERS
from opwright.inputs.spec import TensorSpec, shaped

_WEIGHTS = Domain(low=0, high=4, finite=True, moderate=True)


def _weights(draw: Draw, name: str, count: int, dtype: torch.dtype, *, positive: int) -> TensorSpec:
    """Optional weights. Any may be zero but the first few, so neither they nor their products sum to zero."""

    def build(weights: torch.Tensor) -> torch.Tensor:
        return weights + (torch.arange(count) < positive)

    return draw.tensor(name, (count,), dtype=dtype, domain=_WEIGHTS, build=build, optional=True)


def _cov(x: np.ndarray, correction: int = 1, fweights: Any = 1, aweights: Any = 1) -> np.ndarray:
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
