"""The geometry of a window that slides over an image, for convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opwright.catalog.families._common import Array
from opwright.core.call import OMIT
from opwright.inputs.draw import Draw
from opwright.inputs.layouts import Shape

#: For each number of dimensions, the most positions along one of them. Strides multiply the input's size.
LONGEST = {1: 4099, 2: 256, 3: 67}


def each(value: Any, count: int, default: Any = None) -> Shape:
    """An argument that is one number, one for each dimension, or omitted."""
    value = default if value is OMIT or value is None else value
    return tuple(value) if isinstance(value, (tuple, list)) else (value,) * count


@dataclass(frozen=True)
class Window:
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @staticmethod
    def of(count: int, kernel: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> "Window":
        return Window(each(kernel, count), each(stride, count, 1), each(padding, count, 0), each(dilation, count, 1))

    @property
    def reach(self) -> Shape:
        return tuple((size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilation, strict=True))

    def image(self, draw: Draw, positions: Sequence[int]) -> Shape:
        """An image with room for so many positions, and perhaps some left over. No window holds padding alone."""
        spare = max(self.stride) > 1 and draw.choice("leftover", (False, True))
        stride, padding = np.array(self.stride), np.array(self.padding)
        leftover = stride - 1 if spare else 0
        size = (np.array(positions) - 1) * stride + self.reach - 2 * padding + leftover
        return tuple(np.maximum(size, self.dilation).tolist())

    def padded(self, x: Array, fill: Any, after: Any = None) -> Array:
        sides = list(zip(self.padding, self.padding if after is None else after, strict=True))
        return np.pad(x, [(0, 0)] * (x.ndim - len(sides)) + sides, constant_values=fill)

    def slide(self, padded: Array) -> Array:
        """A view indexed by the leading dimensions, the window's position, then the place within the window."""
        windows: Any = sliding_window_view(padded, self.reach, tuple(range(-len(self.kernel), 0)))
        return windows[(..., *(slice(None, None, step) for step in self.stride + self.dilation))]


def adaptive_reduce(reduce: np.ufunc, x: Array, sizes: Sequence[int | None]) -> Array:
    """Reduce the trailing dimensions to `sizes`, over windows that tile them and overlap where they must."""
    for axis, size in enumerate(sizes, -len(sizes)):
        if size is not None:
            edges = np.arange(size + 1) * x.shape[axis]
            bounds = np.stack([edges[:-1] // size, -(-edges[1:] // size)], 1).ravel()
            # reduceat wants every bound to be an index, and also reduces the gaps between windows.
            x = reduce.reduceat(np.concatenate([x, x.take([0], axis)], axis), bounds, axis)
            x = x.take(range(0, 2 * size, 2), axis)
    return x


def adaptive_mean(x: Array, sizes: Sequence[int | None]) -> Array:
    return adaptive_reduce(np.add, x, sizes) / adaptive_reduce(np.add, np.ones(x.shape[-len(sizes) :], x.dtype), sizes)


def summed_into(shape: Shape, gather: Callable[[Array], Array], values: Array) -> Array:
    """Add each value to the place that `gather` would read it from. The place -1 is padding."""
    out = np.zeros(math.prod(shape) + 1, values.dtype)
    places, values = np.broadcast_arrays(gather(np.arange(math.prod(shape)).reshape(shape)), values)
    np.add.at(out, places, values)
    return out[:-1].reshape(shape)
