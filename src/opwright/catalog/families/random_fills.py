"""The methods that fill a tensor with draws from a distribution."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, Function
from opwright.catalog.families._scipy import special
from opwright.catalog.families.sampling import many
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, INEXACT, REAL, DTypes
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.distribution import distribution


def _to_fill(draw: Draw, dtypes: DTypes) -> TensorSpec:
    draw.dtype(dtypes)
    return draw.tensor("x", many(draw), domain=MODERATE, grad=False)


def _fill(method: Function, cdf: Function, invalid: dict[str, Call], **options: Sequence[Any]) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        return call(_to_fill(draw, FLOATS), **{name: draw.option(name, *values) for name, values in options.items()})

    return OpInfo(method, inputs, judge=distribution(cdf), mutates="x", invalid=invalid)


def _in_range(points: Array, dtype: torch.dtype) -> Array:
    """A long tail reaches beyond float16, where a right draw is infinite."""
    return np.nan_to_num(points, nan=np.nan, posinf=torch.finfo(dtype).max, neginf=torch.finfo(dtype).min)


def _cauchy_cdf(points: Array, dtype: torch.dtype, median: float = 0, sigma: float = 1) -> Array:
    return 0.5 + np.arctan((_in_range(points, dtype) - median) / sigma) / np.pi


def _exponential_cdf(points: Array, lambd: float = 1) -> Array:
    return -np.expm1(-lambd * points.clip(0))


def _log_normal_cdf(points: Array, dtype: torch.dtype, mean: float = 1, std: float = 2) -> Array:
    return special.ndtr((np.log(_in_range(points, dtype).clip(0)) - mean) / std)


@opinfo(
    torch.Tensor.geometric_,
    judge=distribution(lambda points, p: -np.expm1(np.log1p(-p) * np.floor(points).clip(0))),
    mutates="x",
    invalid={"never succeeds": call(shaped(3), 0.0)},
)
def geometric(draw: Draw) -> Call:
    x, chances = _to_fill(draw, REAL), [0.5, 0.25, 0.75]
    # With a small chance, a count could overflow a narrow dtype. In float32, 1 - p loses this one.
    if x.dtype.itemsize == 8 or x.dtype == torch.float32:
        chances.append(2**-30)
    return call(x, draw.choice("p", chances))


def _uniform_cdf(points: Array, bounds: tuple[float, float] = (0, 1)) -> Array:
    return ((points - bounds[0]) / (bounds[1] - bounds[0])).clip(0, 1)


@opinfo(
    torch.Tensor.uniform_,
    judge=distribution(_uniform_cdf),
    mutates="x",
    invalid={"crossed bounds": call(shaped(3), 1.0, 0.0)},
)
def uniform(draw: Draw) -> Call:
    x, bounds = _to_fill(draw, INEXACT), draw.option("bounds", (-2.0, 3.0), (0.5, 4.0))
    return call(x, *(() if bounds is OMIT else bounds))


OPS = [
    _fill(
        torch.Tensor.cauchy_,
        _cauchy_cdf,
        {"no spread": call(shaped(3), 0, 0)},
        median=(-2.5,),
        sigma=(0.25, 3.0),
    ),
    _fill(torch.Tensor.exponential_, _exponential_cdf, {"negative rate": call(shaped(3), -1)}, lambd=(0.25, 3.0)),
    _fill(torch.Tensor.log_normal_, _log_normal_cdf, {"no spread": call(shaped(3), 0, 0)}, mean=(-1.0,), std=(0.5,)),
]
