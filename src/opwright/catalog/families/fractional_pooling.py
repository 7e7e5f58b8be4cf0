"""Max pooling over windows whose spacing is a fraction, rounded by a random offset."""

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array, Function, as_exact
from opwright.catalog.families._layers import spatial
from opwright.catalog.families._windows import each
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.spec import shaped
from opwright.judge.base import Both, by_case
from opwright.judge.exact import exact
from opwright.judge.properties import properties

#: With these offsets and output sizes, even bfloat16 computes each window's start exactly.
_OFFSETS = Domain(0, 0.75, finite=True, moderate=True, step=0.25)
_SIZES = (3, 2, 1, 5)


def _starts(extent: int, kernel: int, size: int, offset: float) -> Array:
    spacing = (extent - kernel) / max(size - 1, 1)
    starts = np.floor((np.arange(size - 1) + offset) * spacing) - np.floor(offset * spacing)
    return np.append(starts, extent - kernel).astype(int)


def _fractional_max_pool(
    count: int,
    x: Array,
    kernel: Any,
    _random_samples: Array,
    output_size: Any = None,
    output_ratio: Any = None,
    return_indices: bool = False,
) -> Array:
    image = x.shape[-count:]
    sizes = each(output_size, count) if output_size else tuple(np.multiply(image, output_ratio).astype(int))
    # In two dimensions the width's offset comes first.
    offsets = _random_samples.reshape(-1, count)[:, :: -1 if count == 2 else 1]
    out = np.empty((len(offsets), *sizes), x.dtype)
    for k, plane in enumerate(x.reshape(-1, *image)):
        for axis, (side, size, offset) in enumerate(zip(each(kernel, count), sizes, offsets[k], strict=True)):
            windows = _starts(image[axis], side, size, offset)[:, None] + np.arange(side)
            plane = plane.take(windows, axis).max(axis + 1)
        out[k] = plane
    return out.reshape(*x.shape[:-count], *sizes)


def _index_claims(out: list, x: torch.Tensor, batched: bool = True) -> dict:
    planes, (values, indices) = x.flatten(1 + batched), (part.flatten(1 + batched) for part in out)
    inside = (indices >= 0) & (indices < planes.shape[-1])
    picked = planes.gather(-1, indices * inside)
    found = (picked == values) | (picked.isnan() & values.isnan())
    return {"each index points at its value": (inside & found, True)}


_WITH_INDICES = Both(exact, properties(_index_claims))


def _pooling(fn: Function, count: int) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        draw.dtype(FLOATS)
        kernel = draw.ints("kernel", count, (2, 3, 1), optional=False)
        size = draw.ints("size", count, _SIZES, optional=False)
        # In three dimensions, an image with no room to spare is refused.
        amounts = (2, 1, 7, 0) if count == 2 else (2, 1, 7)
        spare = [draw.choice(name, amounts) for name in spatial(count)]
        image = tuple(map(sum, zip(each(kernel, count), each(size, count), spare, [-1] * count, strict=True)))
        batch = [draw.extent("batch", 0, 2)] if draw.choice("batched", (True, False)) else []
        channels = draw.extent("channels", 1, 3)
        x = draw.tensor("x", (*batch, channels, *image), domain=EXTREME)
        # Left to draw its own offsets, the operator has no one right answer.
        # PyTorch refuses offsets that require a gradient.
        offsets = as_exact(draw.tensor("offsets", (*(batch or [1]), channels, count), domain=_OFFSETS, grad=False))
        target = {"output_size": size}
        if draw.choice("by", ("size", "ratio")) == "ratio":
            target = {"output_ratio": tuple((n + 0.5) / old for n, old in zip(each(size, count), image, strict=True))}
        return call(x, kernel, **target, return_indices=draw.flag("return_indices"), _random_samples=offsets)

    image = shaped(1, 2, *[4] * count)
    return OpInfo(
        fn,
        inputs,
        numpy=partial(_fractional_max_pool, count),
        judge=by_case(lambda drawn: _WITH_INDICES if drawn.get("return_indices") else exact),
        invalid={"no output size": call(image, 2), "output too large": call(image, 2, 4)},
    )


OPS = [_pooling(F.fractional_max_pool2d, 2), _pooling(F.fractional_max_pool3d, 3)]
