"""Pooling."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import WEIGHTS, Array, Function
from opwright.catalog.families._layers import extents, spatial
from opwright.catalog.families._windows import LONGEST, Window, adaptive_mean, adaptive_reduce, each
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import ANY, EXTREME, POSITIVE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import BOOL, FLOATS, FULL_FLOATS, REAL
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.base import Both, Judge, by_case
from opwright.judge.exact import bitwise, exact
from opwright.judge.properties import properties

_SUMMABLE = Domain(low=-(2**40), high=2**40)


def _index_claims(
    out: list,
    x: torch.Tensor,
    batched: Any = None,
    kernel: Any = None,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
) -> dict:
    values, indices = out
    image = x.shape[1 + batched :]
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


#: The maxima are exact. Of equal elements, an index may name any that its own window holds.
MAXIMA_AND_INDICES = Both(exact, properties(_index_claims))


@by_case
def _maxima(drawn: Mapping[str, Any]) -> Judge:
    return MAXIMA_AND_INDICES if drawn.get("return_indices") else exact


def windows_of(x: Array, window: Window, ceil_mode: bool, padding: Any, beyond: Any) -> Array:
    """Each window's elements. With `ceil_mode` the last window may overhang the padding, but not start in it."""
    count, padded = len(window.kernel), window.padded(x, padding)
    if ceil_mode:
        size, stride = np.array(padded.shape[-count:]), np.array(window.stride)
        last = -((window.reach - size) // stride) * stride
        overhang = np.where(last < size - window.padding, last + window.reach - size, 0)
        padded = np.pad(padded, [(0, 0)] * (x.ndim - count) + [(0, n) for n in overhang], constant_values=beyond)
    return window.slide(padded)


def max_pool(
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
    windows = windows_of(x, Window.of(count, kernel, stride or kernel, padding, dilation), ceil_mode, lowest, lowest)
    return windows.max(tuple(range(-count, 0)))


def average_pool(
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
    total = windows_of(x, window, ceil_mode, 0, 0).sum(within)
    counted = windows_of(np.ones(x.shape[-count:], x.dtype), window, ceil_mode, count_include_pad, 0)
    mean = total / (divisor_override or counted.sum(within))
    return mean if x.dtype.kind == "f" else mean.astype(x.dtype)


def pooling_geometry(draw: Draw, count: int, *, dilated: bool) -> tuple[Shape, Any, dict[str, Any]]:
    """The input's shape, the kernel, and the options that all pooling shares."""
    kernel = draw.ints("kernel", count, (2, 3, 1, {1: 33, 2: 7, 3: 4}[count]), optional=False)
    margins = [margin for margin in (1, 0, 3) if 2 * margin <= min(each(kernel, count))]
    options = {"stride": draw.ints("stride", count, (1, 2, 3)), "padding": draw.ints("padding", count, margins)}
    options |= {"dilation": draw.ints("dilation", count, (1, 2))} if dilated else {}
    window = Window.of(count, kernel, **{**options, "stride": options["stride"] or kernel})
    batch = ["batch"] if draw.choice("batched", (True, False)) else []
    names = [*batch, "channels", *spatial(count)]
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


def _max_pooling(fn: Function, count: int, dtypes: Sequence[torch.dtype]) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        draw.dtype(dtypes)
        shape, kernel, options = pooling_geometry(draw, count, dilated=True)
        x = draw.tensor("x", shape, domain=EXTREME)
        return call(x, kernel, **options, return_indices=draw.flag("return_indices"))

    return OpInfo(fn, inputs, numpy=partial(max_pool, count), judge=_maxima, invalid=_bad_windows(count))


def _average_pooling(fn: Function, count: int, floats: Sequence[torch.dtype]) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        dtype = draw.dtype((*floats, torch.int64))
        shape, kernel, options = pooling_geometry(draw, count, dilated=False)
        x = draw.tensor("x", shape, domain=ANY if dtype.is_floating_point else _SUMMABLE)
        divisor = draw.option("divisor_override", 1, 3) if count > 1 else OMIT
        return call(x, kernel, **options, count_include_pad=draw.flag("count_include_pad"), divisor_override=divisor)

    invalid = _bad_windows(count)
    if count > 1:
        invalid["zero divisor"] = call(shaped(1, 2, *[3] * count), 2, divisor_override=0)
    return OpInfo(fn, inputs, numpy=partial(average_pool, count), invalid=invalid)


def _to_pool_by_power(draw: Draw, shape: Shape, p: float) -> TensorSpec:
    if p == 1:
        # The gradient of a window that sums to zero is documented to be 0, though a plain sum has a derivative there.
        signed = draw.choice("signed", (True, False))
        return draw.tensor("x", shape, domain=ANY if signed else POSITIVE, grad=not signed)
    # The cube of a huge number overflows, and a negative sum has no power of a third.
    return draw.tensor("x", shape, domain=WEIGHTS if p == 3 else ANY)


def _power_pooling(fn: Function, count: int) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        # Only the floats have a kernel for the maximum.
        floating = draw.dtype(REAL + BOOL).is_floating_point
        p = draw.choice("p", (2.0, 1.0, 3.0, math.inf) if floating else (2.0, 1.0, 3.0))
        kernel, stride = draw.choice("kernel", (2, 1, 3)), draw.option("stride", 1, 2)
        sizes = extents(draw, "batch", "channels", *spatial(count), longest=67)
        image = Window.of(count, kernel, stride or kernel).image(draw, sizes[2:])
        x = _to_pool_by_power(draw, (*sizes[:2], *image), p)
        return call(x, p, kernel, stride=stride, ceil_mode=draw.flag("ceil_mode"))

    def reference(x: Array, p: float, kernel: int, **options: Any) -> Array:
        if p == math.inf:
            return max_pool(count, np.abs(x), kernel, **options)
        return average_pool(count, x**p, kernel, **options, divisor_override=1) ** (1 / p)

    return OpInfo(fn, inputs, numpy=reference)


def adaptive_images(draw: Draw, count: int) -> tuple[Shape, Any]:
    """A shape and an output size. Every extent of the image varies freely, so that windows can be large in each."""
    draw.dtype(FLOATS)
    image = [draw.extent(name, 1, {1: 1025, 2: 67, 3: 8}[count]) for name in spatial(count)]
    batch = [draw.extent("batch", 0, 2)] if draw.choice("batched", (True, False)) else []
    tuples = [(2, 3, 1), (5, 1, 2), (None, 2, 3), (3, None, 1)] if count > 1 else []
    size = draw.choice("size", [2, 1, 3, 7, *(sizes[:count] for sizes in tuples)])
    return (*batch, draw.extent("channels", 1, 17), *image), size


def _adaptive(largest: Function, mean: Function, count: int) -> list[OpInfo]:
    def inputs(draw: Draw, indices: bool) -> Call:
        shape, size = adaptive_images(draw, count)
        x = draw.tensor("x", shape, domain=EXTREME if indices else ANY)
        return call(x, size, return_indices=draw.flag("return_indices") if indices else OMIT)

    def maxima(x: Array, size: Any, return_indices: bool = False) -> Array:
        return adaptive_reduce(np.maximum, x, each(size, count))

    invalid = {
        "four sizes": call(shaped(1, 2, *[3] * count), (2,) * 4),
        "empty image": call(shaped(1, 2, *[0] * count), 2),
    }
    return [
        OpInfo(largest, partial(inputs, indices=True), numpy=maxima, judge=_maxima, invalid=invalid),
        OpInfo(
            mean,
            partial(inputs, indices=False),
            numpy=lambda x, size: adaptive_mean(x, each(size, count)),
            invalid=invalid,
        ),
    ]


def _max_unpool1d(
    x: Array, index: Array, kernel: int, stride: Any = None, padding: int = 0, output_size: Any = None
) -> Array:
    out = np.zeros((*x.shape[:-1], (x.shape[-1] - 1) * (stride or kernel) - 2 * padding + kernel), x.dtype)
    np.put_along_axis(out, index, x, -1)
    return out


@opinfo(F.max_unpool1d, numpy=_max_unpool1d, judge=bitwise)
def max_unpool1d(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS, rank=(2, 3), nonempty=True, max_size=4099, domain=EXTREME)
    kernel, stride, padding = draw.choice("kernel", (3, 2)), draw.option("stride", 2, 3), draw.option("padding", 0, 1)
    width = (x.shape[-1] - 1) * (stride or kernel) - 2 * (padding or 0) + kernel
    size = draw.choice("output_size", {OMIT: OMIT, "given": (width,)})
    return call(
        x,
        draw.index("index", x.shape, below=width, unique_along=-1),
        kernel,
        stride=stride,
        padding=padding,
        output_size=size,
    )


OPS = [
    _max_pooling(F.max_pool1d, 1, FLOATS),
    _max_pooling(F.max_pool2d, 2, REAL),
    _max_pooling(F.max_pool3d, 3, REAL),
    _average_pooling(F.avg_pool1d, 1, FLOATS),
    _average_pooling(F.avg_pool2d, 2, FLOATS),
    _average_pooling(F.avg_pool3d, 3, FULL_FLOATS),
    _power_pooling(F.lp_pool1d, 1),
    _power_pooling(F.lp_pool2d, 2),
    *_adaptive(F.adaptive_max_pool1d, F.adaptive_avg_pool1d, 1),
    *_adaptive(F.adaptive_max_pool2d, F.adaptive_avg_pool2d, 2),
    *_adaptive(F.adaptive_max_pool3d, F.adaptive_avg_pool3d, 3),
]
