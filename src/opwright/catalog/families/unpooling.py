"""Putting pooled maxima back into images and volumes."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array, Function
from opwright.catalog.families._layers import extents, spatial
from opwright.catalog.families._windows import Window
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import EXTREME
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped
from opwright.judge.exact import bitwise


def _unpooled_size(pooled: Shape, kernel: Any, stride: Any = None, padding: Any = 0) -> Shape:
    window = Window.of(len(pooled), kernel, stride or kernel, padding)
    return tuple(((np.array(pooled) - 1) * window.stride - 2 * np.array(window.padding) + window.kernel).tolist())


def _max_unpool(count: int, x: Array, index: Array, kernel: Any, output_size: Any = None, **geometry: Any) -> Array:
    planes, image = x.shape[:-count], output_size or _unpooled_size(x.shape[-count:], kernel, **geometry)
    out, flat = np.zeros((*planes, math.prod(image)), x.dtype), (*planes, math.prod(x.shape[-count:]))
    np.put_along_axis(out, index.reshape(flat), x.reshape(flat), -1)
    return out.reshape(*planes, *image)


def _unpooling(fn: Function, count: int) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        draw.dtype(FLOATS)
        batch = ["batch"] if draw.choice("batched", (True, False)) else []
        names = [*batch, "channels", *spatial(count)]
        x = draw.tensor("x", extents(draw, *names, empty=["batch"], small=2, longest=67), domain=EXTREME)
        kernel = draw.ints("kernel", count, (3, 2), optional=False)
        geometry = {"stride": draw.ints("stride", count, (2, 3)), "padding": draw.ints("padding", count, (0, 1))}
        usual = _unpooled_size(x.shape[-count:], kernel, **geometry)
        size = draw.choice("output_size", {OMIT: OMIT, "usual": usual, "larger": tuple(n + 1 for n in usual)})
        room = math.prod(size or usual)
        draw.require(min(usual) > 0 and room >= math.prod(x.shape[-count:]))
        index = draw.index("index", x.shape, below=room, unique_along=-1)
        pick = index.build
        assert pick is not None
        # Which of two writes to one place wins is undefined, so the indices of a whole plane are distinct.
        index = replace(index, build=lambda uniform: pick(uniform.flatten(-count)).view(uniform.shape))
        return call(x, index, kernel, **geometry, output_size=size)

    one = (1,) * (count + 2)
    invalid = {
        "negative index": call(shaped(*one), torch.full(one, -1), 2),
        "output size out of reach": call(shaped(*one), torch.full(one, 0), 2, output_size=(9,) * count),
    }
    return OpInfo(fn, inputs, numpy=partial(_max_unpool, count), judge=bitwise, invalid=invalid)


OPS = [_unpooling(F.max_unpool2d, 2), _unpooling(F.max_unpool3d, 3)]
