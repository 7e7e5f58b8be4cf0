"""Padding, and cropping by negative amounts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array
from opwright.catalog.families._layers import extents, spatial
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import EXTREME
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, NUMBERS
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.exact import bitwise

_NUMPY_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_SIDES = (("left", "right"), ("top", "bottom"), ("front", "back"))
_AMOUNTS = (1, 0, 2, 4, -1, -2)


def padded(x: Array, amounts: Sequence[int], mode: str = "constant", value: Any = 0) -> Array:
    pairs = [(0, 0)] * (x.ndim - len(amounts) // 2) + list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    kept = x[tuple(slice(max(-low, 0), n + min(high, 0)) for (low, high), n in zip(pairs, x.shape, strict=True))]
    fill = {"constant_values": value} if mode == "constant" else {}
    return np.pad(kept, np.maximum(pairs, 0), _NUMPY_MODES[mode], **fill)  # type: ignore[call-overload]


def pad_amounts(draw: Draw, x: TensorSpec, count: int, mode: str) -> tuple[int, ...]:
    """Cropping leaves an element, and padding copies only what cropping left."""

    def fits(extent: int, *pair: int) -> bool:
        kept = extent + sum(min(amount, 0) for amount in pair)
        return kept >= min(extent, 1) and max(pair) <= {"reflect": kept - 1, "circular": kept}.get(mode, math.inf)

    amounts: list[int] = []
    for (before, after), extent in zip(_SIDES[:count], reversed(x.shape), strict=False):
        first = draw.choice(before, [amount for amount in _AMOUNTS if fits(extent, amount)])
        amounts += first, draw.choice(after, [amount for amount in _AMOUNTS if fits(extent, first, amount)])
    return tuple(amounts)


def channels_to_pad(draw: Draw, count: int, dtypes: Sequence[torch.dtype]) -> TensorSpec:
    """Channels of `count` dimensions each, with or without a batch."""
    draw.dtype(dtypes)
    batch = ["batch"] if draw.choice("batched", (True, False)) else []
    names = [*batch, "channels", *spatial(count)]
    return draw.tensor("x", extents(draw, *names, empty=["batch"], longest=1025 if count > 1 else 4099), domain=EXTREME)


@opinfo(
    F.pad,
    numpy=padded,
    judge=bitwise,
    invalid={
        "odd number of amounts": call(shaped(2, 3), (1,)),
        "more amounts than dimensions": call(shaped(3), (1, 1, 1, 1)),
        "crops more than there is": call(shaped(2, 3), (-2, -2)),
        "reflects too far": call(shaped(2, 3), (3, 0), "reflect"),
        "wraps twice": call(shaped(1, 2, 3), (4, 0), "circular"),
        "value without constant": call(shaped(2, 3), (1, 1), "replicate", 2.0),
    },
)
def pad(draw: Draw) -> Call:
    mode, count = draw.option("mode", *_NUMPY_MODES), draw.choice("dims", (1, 2, 3))
    if mode not in (OMIT, "constant"):
        x = channels_to_pad(draw, count, ALL if mode == "circular" else NUMBERS)
        return call(x, pad_amounts(draw, x, count, mode), mode=mode)
    x = draw.tensor("x", dtypes=ALL, rank=(count, 6), max_size=4099, domain=EXTREME)
    values: list[Any] = [OMIT, 1, 0]
    if x.dtype.is_floating_point:
        values += [-1.25, -math.inf, math.nan]
    value = draw._element("value", values, x.dtype)
    return call(x, pad_amounts(draw, x, count, "constant"), mode=mode, value=value)
