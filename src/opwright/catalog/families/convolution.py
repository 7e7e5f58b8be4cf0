"""Convolutions. Weights are finite: PyTorch leaves open whether they are multiplied by the padding's zeros."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array, Function
from opwright.catalog.families._layers import extents, spatial
from opwright.catalog.families._windows import LONGEST, Window, each, summed_into
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME, FINITE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import COMPLEX, FLOATS, INEXACT, NUMBERS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.exact import bitwise

#: Narrower integers have no dilated or transposed kernel.
_ON_EVERY_PATH = (*FLOATS, *COMPLEX, torch.int64)


def convolve(
    x: Array, weight: Array, bias: Any = 0, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Array:
    count = weight.ndim - 2
    window, after = (
        Window.of(count, weight.shape[2:], stride, 0 if isinstance(padding, str) else padding, dilation),
        None,
    )
    if padding == "same":
        after = [reach // 2 for reach in window.reach]
        window = Window.of(count, window.kernel, 1, [(reach - 1) // 2 for reach in window.reach], dilation)
    patches = window.slide(window.padded(x, 0, after))
    batch, positions = x.shape[: -count - 1], patches.shape[-2 * count : -count]
    columns = np.moveaxis(patches, range(-count, 0), range(-2 * count, -count))
    columns = columns.reshape(*batch, groups, weight[0].size, math.prod(positions))
    out = weight.reshape(groups, -1, weight[0].size) @ columns
    return out.reshape(*batch, len(weight), *positions) + np.reshape(bias, (-1,) + (1,) * count)


def convolve_transposed(
    x: Array,
    weight: Array,
    bias: Any = 0,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Array:
    count = weight.ndim - 2
    window, batch, image = (
        Window.of(count, weight.shape[2:], stride, padding, dilation),
        x.shape[: -count - 1],
        x.shape[-count:],
    )
    members, outputs = len(weight) // groups, groups * weight.shape[1]
    stamps = weight.reshape(groups, members, -1).swapaxes(1, 2) @ x.reshape(*batch, groups, members, math.prod(image))
    stamps = stamps.reshape(*batch, outputs, *window.kernel, *image)
    spans = (np.array(image) - 1) * np.array(window.stride) + 1
    out: Any = np.zeros((*batch, outputs, *(spans + window.reach - 1 + each(output_padding, count))), x.dtype)
    for place in np.ndindex(window.kernel):
        starts = np.multiply(place, window.dilation)
        out[(..., *map(slice, starts, starts + spans, window.stride))] += stamps[(..., *place, *[slice(None)] * count)]
    inner = (slice(margin, -margin or None) for margin in window.padding)
    return out[(..., *inner)] + np.reshape(bias, (-1,) + (1,) * count)


def _sizes(draw: Draw, count: int) -> tuple[Any, Shape, int, int, list[int]]:
    """The groups, the input's leading extents, the input and output channels of a group, and the positions."""
    groups, batched = draw.option("groups", 1, 2, 3), draw.choice("batched", (True, False))
    batch = ["batch"] if batched else []
    sizes = extents(draw, *batch, "inputs", "outputs", *spatial(count), empty=["batch"], longest=LONGEST[count])
    inputs, outputs, *positions = sizes[len(batch) :]
    return groups, (*sizes[: len(batch)], inputs * (groups or 1)), inputs, outputs, positions


def _bias(draw: Draw, channels: int) -> TensorSpec:
    return draw.tensor("bias", (channels,), optional=True)


def _convolution(fn: Function, count: int) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        gaps = (1, 2) if draw.dtype(NUMBERS) in _ON_EVERY_PATH else (1,)
        kernel = draw.ints("kernel", count, (3, 1, 2, 5)[: 3 if count == 3 else 4], optional=False)
        named = draw.option("named_padding", "same", "valid")
        stride = OMIT if named == "same" else draw.ints("stride", count, (1, 2, 3))
        padding, dilation = named or draw.ints("padding", count, (1, 0, 2)), draw.ints("dilation", count, gaps)
        window = Window.of(count, kernel, stride, 0 if named else padding, dilation)
        groups, leading, members, outputs, positions = _sizes(draw, count)
        x = draw.tensor("x", (*leading, *(positions if named == "same" else window.image(draw, positions))))
        # Whether an infinite weight meets the zeros of the padding is not defined.
        weight = draw.tensor("weight", (outputs * (groups or 1), members, *window.kernel), domain=FINITE)
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return call(x, weight, _bias(draw, weight.shape[0]), **options)

    image, kernel = shaped(1, 2, *[3] * count), shaped(2, 2, *[2] * count)
    invalid = {
        "other channels": call(image, shaped(2, 3, *[2] * count)),
        "kernel larger than the image": call(image, shaped(2, 2, *[4] * count)),
        "zero stride": call(image, kernel, stride=0),
        "negative padding": call(image, kernel, padding=-1),
        "same padding with a stride": call(image, kernel, stride=2, padding="same"),
    }
    return OpInfo(fn, inputs, numpy=convolve, invalid=invalid)


def _transposed(fn: Function, count: int) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        draw.dtype(_ON_EVERY_PATH)
        kernel, stride = draw.ints("kernel", count, (3, 1, 2, 4), optional=False), draw.ints("stride", count, (1, 2, 3))
        padding, dilation = draw.ints("padding", count, (1, 0, 2)), draw.ints("dilation", count, (1, 2))
        window = Window.of(count, kernel, stride, padding, dilation)
        extra = draw.ints("output_padding", count, range(min(map(max, window.stride, window.dilation))))
        groups, leading, _, outputs, image = _sizes(draw, count)
        # The image is large enough for the padding to leave something.
        x = draw.tensor(
            "x", (*leading, *(size + 2 * margin for size, margin in zip(image, window.padding, strict=True)))
        )
        weight = draw.tensor("weight", (leading[-1], outputs, *window.kernel), domain=FINITE)
        options = {
            "stride": stride,
            "padding": padding,
            "output_padding": extra,
            "groups": groups,
            "dilation": dilation,
        }
        return call(x, weight, _bias(draw, outputs * (groups or 1)), **options)

    beyond = call(shaped(1, 2, *[3] * count), shaped(2, 2, *[2] * count), output_padding=1)
    return OpInfo(fn, inputs, numpy=convolve_transposed, invalid={"output padding beyond the stride": beyond})


def _patches(draw: Draw) -> tuple[Shape, Any, dict[str, Any]]:
    """The shape of some images, a kernel, and the rest of a window."""
    draw.dtype((*INEXACT, torch.bool))
    kernel, values = (
        draw.ints("kernel", 2, (2, 1, 3), optional=False),
        {"dilation": (1, 2), "padding": (1, 0), "stride": (1, 2, 3)},
    )
    options = dict(call(**{name: draw.ints(name, 2, values[name]) for name in values}).kwargs)
    batch = ["batch"] if draw.choice("batched", (True, False)) else []
    sizes = extents(draw, *batch, "channels", "height", "width", empty=["batch"], longest=67)
    return (*sizes[:-2], *Window.of(2, kernel, **options).image(draw, sizes[-2:])), kernel, options


def _columns(x: Array, kernel: Any, fill: int = 0, **options: Any) -> Array:
    window = Window.of(2, kernel, **options)
    patches = np.moveaxis(window.slide(window.padded(x, fill)), (-2, -1), (-4, -3))
    return patches.reshape(*x.shape[:-3], math.prod(patches.shape[-5:-2]), math.prod(patches.shape[-2:]))


@opinfo(F.unfold, numpy=_columns, judge=bitwise, invalid={"kernel larger than the image": call(shaped(1, 2, 3, 3), 4)})
def unfold(draw: Draw) -> Call:
    shape, kernel, options = _patches(draw)
    return call(draw.tensor("x", shape, domain=EXTREME), kernel, **options)


def fold_of(columns: Array, size: Shape, kernel: Any, **options: Any) -> Array:
    shape = (*columns.shape[:-2], columns.shape[-2] // math.prod(each(kernel, 2)), *size)
    return summed_into(shape, lambda places: _columns(places, kernel, -1, **options), columns)


@opinfo(F.fold, numpy=fold_of, invalid={"other number of patches": call(shaped(1, 4, 3), (3, 3), 2)})
def fold(draw: Draw) -> Call:
    shape, kernel, options = _patches(draw)
    columns = _columns(np.zeros(shape, bool), kernel, **options).shape
    return call(draw.tensor("columns", columns), shape[-2:], kernel, **options)


OPS = [
    *(_convolution(fn, count) for count, fn in enumerate((F.conv1d, F.conv2d, F.conv3d), 1)),
    *(
        _transposed(fn, count)
        for count, fn in enumerate((F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d), 1)
    ),
]
