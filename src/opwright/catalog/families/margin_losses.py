"""Hinge losses over several labels, and over a distance that the caller chooses."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array
from opwright.catalog.families._layers import extents
from opwright.catalog.families._losses import loss_reduction, reducing_losses
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import FINITE, MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, FULL_FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped


def _samples(draw: Draw, longest: int) -> Shape:
    batch = ["batch"] if draw.choice("batched", (True, False)) else []
    return extents(draw, *batch, "features", small=7, longest=longest)


def _multilabel_margin(x: Array, target: Array) -> Array:
    listed = np.logical_and.accumulate(target >= 0, -1)
    others = ~((target[..., None] == np.arange(x.shape[-1])) & listed[..., None]).any(-2)
    hinges = np.maximum(1 - np.take_along_axis(x, target, -1)[..., None] + x[..., None, :], 0)
    return (hinges * listed[..., None] * others[..., None, :]).sum((-2, -1)) / x.shape[-1]


@opinfo(
    F.multilabel_margin_loss,
    numpy=reducing_losses(_multilabel_margin),
    invalid={
        "no such class": call(shaped(1, 2), torch.tensor([[2, -1]])),
        "labels of another shape": call(shaped(1, 3), torch.tensor([[0, -1]])),
    },
)
def multilabel_margin_loss(draw: Draw) -> Call:
    draw.dtype(FULL_FLOATS)
    x = draw.tensor("x", _samples(draw, 67), domain=FINITE)
    target = draw.index("target", x.shape, below=x.shape[-1], unique_along=-1)
    pick = target.build
    assert pick is not None
    # The first -1 ends a sample's labels, and whatever follows it is ignored.
    target = replace(target, build=lambda uniform: pick(uniform).where((uniform * 4096).frac() > 0.25, -1))
    return call(x, target, **loss_reduction(draw))


def _triplet(
    anchor: Array, near: Array, far: Array, distance_function: Any = None, margin: float = 1, swap: bool = False
) -> Array:
    def distance(x: Array, y: Array) -> Array:
        return (x * y).sum(-1) if distance_function is torch.linalg.vecdot else np.linalg.norm(x - y + 1e-6, 2, -1)

    apart = np.minimum(distance(anchor, far), distance(near, far)) if swap else distance(anchor, far)
    return np.maximum(margin + distance(anchor, near) - apart, 0)


@opinfo(
    F.triplet_margin_with_distance_loss,
    numpy=reducing_losses(_triplet),
    invalid={"no margin": call(shaped(3), shaped(3), shaped(3), margin=0.0)},
)
def triplet_margin_with_distance_loss(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    shape = _samples(draw, 1025)
    draw.require(shape[-1] > 1)  # Between two equal numbers, the second derivative is rounding noise over eps.
    # The margin is lost in the difference of two large distances.
    rows = [draw.tensor(name, shape, domain=MODERATE) for name in ("anchor", "near", "far")]
    distance = draw.choice("distance", {OMIT: OMIT, "euclidean": F.pairwise_distance, "product": torch.linalg.vecdot})
    options = {"margin": draw.option("margin", 0.5), "swap": draw.flag("swap")}
    return call(*rows, distance_function=distance, **options, **loss_reduction(draw, legacy=False))
