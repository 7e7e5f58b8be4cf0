"""Histograms that return their edges."""

from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import WEIGHTS, Array, as_exact
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FULL_FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped

#: These values are exact, and so are the edges of 2**n bins between them. Rounding moves nothing into another bin.
_EIGHTHS = Domain(-4, 4, finite=True, moderate=True, step=0.125)
_GAPS = Domain(0.125, 2, finite=True, moderate=True, step=0.125)
_RANGES = ((-2.0, 2.0), (0.0, 1.0))


def _points(draw: Draw, shape: Shape) -> TensorSpec:
    return as_exact(draw.tensor("x", shape, domain=_EIGHTHS))


def _edges(draw: Draw, name: str) -> TensorSpec:
    shape = (draw.choice(name, (4, 2, 9)),)
    return as_exact(draw.tensor(name, shape, domain=_GAPS, build=lambda gaps: gaps.cumsum(0) - 2))


def _weighting(draw: Draw, shape: Shape) -> dict[str, Any]:
    weight = draw.tensor("weight", shape, domain=WEIGHTS, optional=True)
    return {"weight": weight, "density": draw.flag("density")}


def _histogram(x: Array, bins: Any, range: Any = None, weight: Any = None, density: bool = False) -> list[Array]:
    # np.histogram takes differences of running sums, which would carry one NaN weight into every later bin.
    counts, edges = _histogramdd(x.reshape(-1, 1), [bins], range, weight, density)
    return [counts.astype(x.dtype), edges]


@opinfo(
    torch.histogram,
    numpy=_histogram,
    invalid={"no bins": call(shaped(3), 0), "crossed bounds": call(shaped(3), 4, range=(1.0, -1.0))},
)
def histogram(draw: Draw) -> Call:
    draw.dtype(FULL_FLOATS)
    x = _points(draw, draw.shape("x"))
    if draw.choice("bins_are", ("counted", "given")) == "given":
        return call(x, _edges(draw, "edges"), **_weighting(draw, x.shape))
    return call(x, draw.choice("bins", (4, 1, 16)), range=draw.option("range", *_RANGES), **_weighting(draw, x.shape))


def _histogramdd(x: Array, bins: Any, range: Any = None, weight: Any = None, density: bool = False) -> list[Array]:
    bounds = range and list(zip(range[::2], range[1::2], strict=True))
    weights = None if weight is None else weight.ravel()
    counts, edges = np.histogramdd(x.reshape(-1, x.shape[-1]), bins, bounds, density, weights)
    return [counts, *edges]


@opinfo(
    torch.histogramdd,
    numpy=_histogramdd,
    invalid={"a vector": call(shaped(3), [2]), "bins of other dimensions": call(shaped(3, 2), [2, 2, 2])},
)
def histogramdd(draw: Draw) -> Call:
    draw.dtype(FULL_FLOATS)
    count = draw.choice("dims", (2, 1, 3))
    x = _points(draw, (*draw.shape("points", rank=(1, 3), max_size=4099), count))
    if draw.choice("bins_are", ("counted", "given")) == "given":
        return call(x, [_edges(draw, f"edges{dim}") for dim in range(count)], **_weighting(draw, x.shape[:-1]))
    bins, bounds = draw.ints("bins", count, (4, 1, 2), optional=False), draw.option("range", *_RANGES)
    return call(x, bins, range=bounds and bounds * count, **_weighting(draw, x.shape[:-1]))
