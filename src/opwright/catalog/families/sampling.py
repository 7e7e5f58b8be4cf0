"""Random operators."""

from typing import Any

import numpy as np
import scipy.special
import torch

from opwright.catalog.families.factories import like_options
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import MODERATE, POSITIVE, UNIT
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import COMPLEX, FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped
from opwright.judge.distribution import distribution


def _many(draw: Draw) -> Shape:
    """Enough elements to tell a distribution by, or none."""
    return (*draw.choice("rows", [(), (3,), (2, 1, 2), (0,)]), draw.extent("length", 1000, 4099))


def _normal_cdf(points: np.ndarray, mean: Any, std: Any = 1.0) -> np.ndarray:
    # Each part of a complex number has half the variance.
    return scipy.special.ndtr((points - np.real(mean)) / std * (np.sqrt(2) if np.iscomplexobj(mean) else 1))


@opinfo(
    torch.normal,
    judge=distribution(_normal_cdf),
    invalid={"negative std": call(shaped(3), -1.0), "negative std tensor": call(shaped(3), -torch.ones(3))},
)
def normal(draw: Draw) -> Call:
    dtype, shape = draw.dtype(FLOATS + COMPLEX), _many(draw)
    tensors = draw.choice("tensors", ("both", "mean", *["std"] * dtype.is_floating_point))
    if tensors == "std":
        return call(draw.choice("mean", (0.0, -2.5)), draw.tensor("std", shape, domain=POSITIVE))
    mean = draw.tensor("mean", shape, domain=MODERATE)
    if tensors == "mean":
        return call(mean, draw.option("std", 0.5, 3.0))
    std_dtype = draw.option("std_dtype", *(other for other in FLOATS if other != dtype)) or dtype.to_real()
    return call(mean, draw.tensor("std", draw.broadcast("std", shape, grow=True), dtype=std_dtype, domain=POSITIVE))


@opinfo(
    torch.bernoulli,
    judge=distribution(lambda points, p: np.where(points < 0, 0, np.where(points < 1, 1 - p, 1))),
    invalid={"probability above one": call(torch.tensor([0.5, 1.5]))},
)
def bernoulli(draw: Draw) -> Call:
    return call(draw.tensor("p", _many(draw), dtypes=FLOATS, domain=UNIT))


@opinfo(torch.rand_like, judge=distribution(lambda points: points.clip(0, 1)))
def rand_like(draw: Draw) -> Call:
    x = draw.tensor("x", _many(draw), dtypes=FLOATS + COMPLEX, domain=MODERATE)
    return call(x, **like_options(draw, x, FLOATS + COMPLEX))
