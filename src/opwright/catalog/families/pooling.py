"""Pooling."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._layers import extents, spatial
from opwright.catalog.families._windows import LONGEST, Window, adaptive_mean, adaptive_reduce, each
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.core.verdict import Verdict, first_problem
from opwright.inputs.domain import ANY, EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, FULL_FLOATS, REAL
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped
from opwright.judge.base import Judge, by_case
from opwright.judge.exact import exact
from opwright.judge.oracle import Arrays, Oracle
from opwright.judge.properties import properties

Array = np.ndarray
_SUMMABLE = Domain(low=-(2**40), high=2**40)
_OUTPUT_SIZES = (2, 1, 3, 7, (2, 3), (5, 1), (None, 2), (3, None))


def _claims(
    out: list,
    x: torch.Tensor,
    batched: Any = None,
    kernel: Any = None,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
) -> dict:
    values, indices = out
    image = x.shape[-2:] if kernel is None else x.shape[1 + batched :]
    inside = (indices >= 0) & (indices < image.numel())
    indices = indices.clamp(0, image.numel() - 1)
    for dim, place in enumerate(torch.unravel_index(indices, image), -len(image)):
        count = values.shape[dim]
        position = torch.arange(count).view(count, *[1] * (-1 - dim))
        if kernel is None:
            inside &= ((place + 1) * count > position * image[dim]) & (place * count < (position + 1) * image[dim])
        else:
            size, step, margin, gap = (
                n if type(n) is int else n[dim] for n in (kernel, stride or kernel, padding, dilation)
            )
            offset = place - position * step + margin
            inside &= (offset >= 0) & (offset < size * gap) & (offset % gap == 0)
    picked = x.flatten(-len(image)).gather(-1, indices.flatten(-len(image))).view(values.shape)
    found = (picked == values) | (picked.isnan() & values.isnan())
    return {"each index lies in its window": (inside, True), "each index points at its value": (found, True)}


@dataclass(frozen=True)
class _MaximaAndIndices(Judge):
    """The maxima are exact. Of equal elements, an index may name any that its own window holds."""

    self_sufficient = True

    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        return first_problem([exact.compare(oracle, outputs[:1]), properties(_claims).compare(oracle, outputs)])


@by_case
def _maxima(drawn: Mapping[str, Any]) -> Judge:
    return _MaximaAndIndices() if drawn.get("return_indices") else exact


def _windows(x: Array, window: Window, ceil_mode: bool, padding: Any, beyond: Any) -> Array:
    """Each window's elements. With `ceil_mode` the last window may overhang the padding, but not start in it."""
    count, padded = len(window.kernel), window.padded(x, padding)
    if ceil_mode:
        size, stride = np.array(padded.shape[-count:]), np.array(window.stride)
        last = -((window.reach - size) // stride) * stride
        overhang = np.where(last < size - window.padding, last + window.reach - size, 0)
        padded = np.pad(padded, [(0, 0)] * (x.ndim - count) + [(0, n) for n in overhang], constant_values=beyond)
    return window.slide(padded)


def _max_pool(
    count: int,
    x: Array,
    kernel: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    windows = _windows(x, Window.of(count, kernel, stride or kernel, padding, dilation), ceil_mode, lowest, lowest)
    return windows.max(tuple(range(-count, 0)))


def _average_pool(
    count: int,
    x: Array,
    kernel: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    window, within = Window.of(count, kernel, stride or kernel, padding), tuple(range(-count, 0))
    total = _windows(x, window, ceil_mode, 0, 0).sum(within)
    counted = _windows(np.ones(x.shape[-count:], x.dtype), window, ceil_mode, count_include_pad, 0)
    mean = total / (divisor_override or counted.sum(within))
    return mean if x.dtype.kind == "f" else mean.astype(x.dtype)


def _geometry(draw: Draw, count: int, *, dilated: bool) -> tuple[Shape, Any, dict[str, Any]]:
    """The input's shape, the kernel, and the options that all pooling shares."""
    kernel = draw.ints("kernel", count, (2, 3, 1, {1: 33, 2: 7, 3: 4}[count]), optional=False)
    margins = [margin for margin in (1, 0, 3) if 2 * margin <= min(each(kernel, count))]
    options = {"stride": draw.ints("stride", count, (1, 2, 3)), "padding": draw.ints("padding", count, margins)}
    options |= {"dilation": draw.ints("dilation", count, (1, 2))} if dilated else {}
    window = Window.of(count, kernel, **{**options, "stride": options["stride"] or kernel})
    names = ["batch"] * draw.choice("batched", (True, False)) + ["channels", *spatial(count)]
    sizes = extents(draw, *names, empty=["batch"], longest=1025 if count == 1 else LONGEST[count])
    image = window.image(draw, sizes[-count:])
    # In three dimensions, padding does not count towards holding the kernel.
    image = tuple(map(max, image, window.kernel)) if count == 3 else image
    return (*sizes[:-count], *image), kernel, {**options, "ceil_mode": draw.flag("ceil_mode")}


def _bad_windows(count: int) -> dict[str, Call]:
    image = shaped(1, 2, *[3] * count)
    return {
        "kernel larger than the image": call(image, 5),
        "zero stride": call(image, 2, 0),
        "padding over half the kernel": call(image, 2, 1, 2),
    }


def _max_pooling(fn: Callable[..., Any], count: int, dtypes: Sequence[torch.dtype]) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        draw.dtype(dtypes)
        shape, kernel, options = _geometry(draw, count, dilated=True)
        x = draw.tensor("x", shape, domain=EXTREME)
        return call(x, kernel, **options, return_indices=draw.flag("return_indices"))

    return OpInfo(fn, inputs, numpy=partial(_max_pool, count), judge=_maxima, invalid=_bad_windows(count))


def _average_pooling(fn: Callable[..., Any], count: int, floats: Sequence[torch.dtype]) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        dtype = draw.dtype((*floats, torch.int64))
        shape, kernel, options = _geometry(draw, count, dilated=False)
        x = draw.tensor("x", shape, domain=ANY if dtype.is_floating_point else _SUMMABLE)
        divisor = draw.option("divisor_override", 1, 3)
        return call(x, kernel, **options, count_include_pad=draw.flag("count_include_pad"), divisor_override=divisor)

    invalid = {**_bad_windows(count), "zero divisor": call(shaped(1, 2, *[3] * count), 2, divisor_override=0)}
    return OpInfo(fn, inputs, numpy=partial(_average_pool, count), invalid=invalid)


OPS = [
    _max_pooling(F.max_pool1d, 1, FLOATS),
    _max_pooling(F.max_pool2d, 2, REAL),
    _average_pooling(F.avg_pool2d, 2, FLOATS),
    _average_pooling(F.avg_pool3d, 3, FULL_FLOATS),
]

_BAD_ADAPTIVE = {"three sizes": call(shaped(1, 2, 3, 3), (2, 2, 2)), "empty image": call(shaped(1, 2, 0, 3), 2)}


@opinfo(
    F.adaptive_max_pool2d,
    numpy=lambda x, size, return_indices=False: adaptive_reduce(np.maximum, x, each(size, 2)),
    judge=_maxima,
    invalid=_BAD_ADAPTIVE,
)
def adaptive_max_pool2d(draw: Draw) -> Call:
    x = draw.tensor("x", _images(draw), domain=EXTREME)
    return call(x, draw.choice("size", _OUTPUT_SIZES), return_indices=draw.flag("return_indices"))


@opinfo(F.adaptive_avg_pool2d, numpy=lambda x, size: adaptive_mean(x, each(size, 2)), invalid=_BAD_ADAPTIVE)
def adaptive_avg_pool2d(draw: Draw) -> Call:
    return call(draw.tensor("x", _images(draw)), draw.choice("size", _OUTPUT_SIZES))


def _images(draw: Draw) -> Shape:
    """Height and width vary freely, so that windows can be large in both."""
    draw.dtype(FLOATS)
    image = draw.extent("height", 1, 67), draw.extent("width", 1, 129)
    batch = [draw.extent("batch", 0, 2)] if draw.choice("batched", (True, False)) else []
    return (*batch, draw.extent("channels", 1, 17), *image)
