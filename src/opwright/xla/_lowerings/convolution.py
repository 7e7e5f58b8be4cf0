"""Convolutions, and col2im."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from opwright.xla._lowerings._shared import HIGHEST, Array, Ints, along, each, is_inexact, pulled_back, wide
from opwright.xla._table import Out, lowers

#: Above this many elements in a kernel, one slice for each compiles too slowly.
_MOST_TAPS = 49
#: About where the two ways cost the same, as measured on ResNet-50's layers.
_PIXELS_PER_FILTER = 8


def _patches(x: Array, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Array:
    """[batch, channels, the kernel's elements, *positions]."""
    x = jnp.pad(x, [(0, 0), (0, 0), *((side, side) for side in padding)])
    # One dimension at a time, so that the slices add up and do not multiply.
    for axis in range(-1, -len(kernel) - 1, -1):
        span, starts = x.shape[axis] - (kernel[axis] - 1) * dilation[axis], range(kernel[axis])
        taps = [lax.slice_in_dim(x, i * dilation[axis], i * dilation[axis] + span, stride[axis], axis) for i in starts]
        x = lax.optimization_barrier(jnp.stack(taps, 2)) if len(taps) > 1 else jnp.stack(taps, 2)
    return x.reshape(*x.shape[:2], math.prod(kernel), *x.shape[-len(kernel) :])


def _convolve(x: Array, weight: Array, *geometry: Any) -> Array:
    count, kernel = weight.ndim - 2, weight.shape[2:]
    stride, padding, dilation, transposed, extra, groups = geometry
    stride, padding, dilation, extra = (each(item, count) for item in (stride, padding, dilation, extra))
    if not transposed:
        sides = [(side, side) for side in padding]
        return lax.conv_general_dilated(x, weight, stride, sides, None, dilation, None, groups, precision=HIGHEST)
    by_group = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    flipped = jnp.flip(by_group.reshape(-1, *by_group.shape[2:]), range(2, weight.ndim))
    before = [(size - 1) * gap - side for size, gap, side in zip(kernel, dilation, padding, strict=True)]
    sides = [(side, side + more) for side, more in zip(before, extra, strict=True)]
    return lax.conv_general_dilated(x, flipped, [1] * count, sides, stride, dilation, None, groups, precision=HIGHEST)


def _spread(out: Out, x: Array, weight: Array, window: list[list[int]], groups: int) -> Array:
    """A transposed convolution. XLA's own puts zeros between the pixels, and an infinite weight makes those NaN."""
    pixels = x.reshape(len(x), groups, len(weight) // groups, -1)
    columns = jnp.einsum("ngip,gik->ngkp", pixels, weight.reshape(groups, pixels.shape[2], -1), precision=HIGHEST)

    def gathered(image: Array) -> Array:
        return _patches(image, weight.shape[2:], *window)[(..., *map(slice, x.shape[2:]))].reshape(columns.shape)

    return pulled_back(gathered, out, columns)


@lowers("convolution")
def _convolution(out: Out, x: Array, weight: Array, bias: Array | None, *geometry: Any) -> Array:
    x, weight, kernel = wide(x), wide(weight), weight.shape[2:]
    window = [each(item, len(kernel)) for item in geometry[:3]]
    is_plain = not geometry[3] and geometry[5] == 1 and is_inexact(x) and math.prod(kernel) <= _MOST_TAPS
    # XLA's CPU convolution transposes the weights on each call, and a matrix product copies the input for each tap.
    is_large_image = math.prod(kernel) > 1 and len(x) * math.prod(out.shape[2:]) > _PIXELS_PER_FILTER * len(weight)
    if is_plain and not is_large_image and jax.default_backend() == "cpu":
        columns = _patches(x, kernel, *window)
        rows = jnp.moveaxis(columns, 0, 2).reshape(weight[0].size, -1)
        product = jnp.matmul(weight.reshape(len(weight), -1), rows, precision=HIGHEST)
        y = product.reshape(len(weight), len(x), *out.shape[2:]).swapaxes(0, 1)
    elif geometry[3] and is_inexact(x) and x.size and math.prod(kernel) <= _MOST_TAPS:
        y = _spread(out, x, weight, window, geometry[5])
    else:
        y = _convolve(x, weight, *geometry)
    return y if bias is None else y + along(wide(bias), 1, y.ndim)


@lowers("convolution_backward")
def _convolution_backward(outs: Any, gradient: Array, x: Array, weight: Array, _: Any, *rest: Any) -> list[Array]:
    gradient = wide(gradient)
    pull_back = jax.vjp(lambda *inputs: _convolve(*inputs, *rest[:-1]), wide(x), wide(weight))[1]  # type: ignore[call-arg]
    return [*pull_back(gradient), gradient.sum((0, *range(2, x.ndim)))]


@lowers("col2im")
def _col2im(out: Out, columns: Array, size: Ints, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Array:
    def im2col(image: Array) -> Array:
        return _patches(image.reshape(-1, *out.shape[-3:]), kernel, stride, padding, dilation).reshape(columns.shape)

    # Only floats have a pull-back, and bools add as they would there.
    return pulled_back(im2col, out if is_inexact(out) else Out(out.shape, jnp.dtype("float32")), columns)
