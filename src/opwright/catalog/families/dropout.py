"""Dropout of whole channels, and dropout that keeps the mean and the variance."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array, Function
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import POSITIVE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped
from opwright.judge.base import Both, Judge, by_case, uninitialised
from opwright.judge.exact import bitwise
from opwright.judge.properties import properties


def dropout_claims(out: list, x: torch.Tensor, image: tuple = (), p: float = 0.5, alpha: bool = False) -> dict:
    """`x` is positive, so an element that is kept lies above one that is dropped."""
    # Alpha dropout sets an element to the limit of SELU at -inf, and then restores the mean and the variance.
    floor = -1.7580993408473766 if alpha else 0.0
    scale = ((1 - p) * (1 + p * floor**2)) ** -0.5 if alpha else 1 / (1 - p)
    shift = -scale * floor * p
    first = out[0][(..., *[slice(1)] * len(image))]
    kept = first > scale * floor / 2 + shift
    flat = kept.flatten().double()
    # By Hoeffding's inequality, a right sampler strays further less than once in 1e10 times.
    allowed = 5 / max(len(flat), 1) ** 0.5
    return {
        "each channel is scaled or dropped as a whole": (out[0], torch.where(kept, x, floor) * scale + shift),
        "the share that is dropped is p": ((flat.mean() - (1 - p)).abs() > allowed, False),
        "neighbours are independent": (((flat[1:] * flat[:-1]).mean() - (1 - p) ** 2).abs() > allowed, False),
    }


_TRAINING = Both(uninitialised, properties(dropout_claims))


def _dropout(fn: Function, images: list[Shape], rows: list[Shape], *, alpha: bool) -> OpInfo:
    """The elements of each of `images` share their fate. Alpha dropout does not train by default."""

    def inputs(draw: Draw) -> Call:
        draw.dtype(FLOATS)
        draw.choice("alpha", [alpha])  # For the judge.
        shape = (*draw.choice("rows", rows), draw.extent("channels", 1000, 1100), *draw.choice("image", images))
        x = draw.tensor("x", shape, domain=POSITIVE)
        return call(x, p=draw.option("p", 0.25, 0.875, 0.0, 1.0), training=draw.flag("training"))

    def judge(drawn: Mapping[str, Any]) -> Judge:
        return _TRAINING if drawn.get("training", not alpha) and drawn.get("p") != 1 else bitwise

    def without_chance(x: Array, p: float = 0.5, training: bool = not alpha) -> Array:
        return x * 0 if training and p == 1 else x

    invalid = {"beyond one": call(shaped(2, 3, *images[0]), 1.5)}
    return OpInfo(fn, inputs, numpy=without_chance, judge=by_case(judge), view=True, invalid=invalid)


_BATCHES: list[Shape] = [(1,), (2,), (0,)]

OPS = [
    _dropout(F.dropout2d, [(1, 1), (2, 3)], _BATCHES, alpha=False),
    _dropout(F.dropout3d, [(1, 1, 1), (2, 1, 3)], [(), *_BATCHES], alpha=False),
    _dropout(F.alpha_dropout, [()], [(), (2, 1, 2), *_BATCHES], alpha=True),
    _dropout(F.feature_alpha_dropout, [(), (3,), (2, 2)], _BATCHES, alpha=True),
]
