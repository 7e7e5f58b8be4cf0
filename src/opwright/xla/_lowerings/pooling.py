"""Pooling over the last two or three dimensions, or the last one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from opwright.xla._lowerings._shared import Array, Ints, along, each, is_inexact, pulled_back, wide
from opwright.xla._table import Out, lowers

_MOST_TAPS = 27


def _window(x: Array, sizes: Ints, kernel: Ints, stride: Ints, padding: Any, dilation: Any = 1) -> dict[str, Any]:
    """For `reduce_window`. The far side is padded as much as the last window needs, which covers `ceil_mode`."""
    count, ones = len(sizes), [1] * (x.ndim - len(sizes))
    kernel, stride, padding, dilation = (each(item, count) for item in (kernel, stride or kernel, padding, dilation))
    reach = (np.array(sizes) - 1) * stride + (np.array(kernel) - 1) * dilation + 1
    sides = [(0, 0)] * len(ones) + list(zip(padding, (reach - padding - x.shape[-count:]).tolist(), strict=True))
    return {
        "window_dimensions": ones + kernel,
        "window_strides": ones + stride,
        "padding": sides,
        "window_dilation": ones + dilation,
    }


def _rank(x: Array) -> Array:
    """Integers in the order of the floats, since XLA compares every subnormal equal to zero."""
    if not is_inexact(x):
        return x
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))
    return jnp.where(bits < 0, -(bits & np.iinfo(bits.dtype).max), bits)


def _later_if_larger(a: Any, b: Any) -> tuple[Array, Array]:
    """Of equal values the first wins, and of NaNs the last, as in PyTorch. Padding has the position -1."""
    (x, i), (y, j) = a, b
    first, second = _rank(x), _rank(y)
    beats = jnp.where(y != y, (x == x) | (j > i), (x == x) & ((second > first) | ((second == first) & (j < i))))
    takes = (j >= 0) & ((i < 0) | beats)
    return jnp.where(takes, y, x), jnp.where(takes, j, i)


def _largest(x: Array, lowest: Any, shape: Ints, window: dict[str, Any]) -> Array:
    """The values alone, from whole slices. These vectorise, and XLA drops the indices if nothing reads them."""
    x, strides = lax.pad(x, lowest, [(low, high, 0) for low, high in window["padding"]]), window["window_strides"]
    for axis in reversed(range(x.ndim)):
        starts = np.arange(window["window_dimensions"][axis]) * window["window_dilation"][axis]
        span = (shape[axis] - 1) * strides[axis] + 1
        x, *later = (lax.slice_in_dim(x, start, start + span, strides[axis], axis) for start in starts.tolist())
        for y in later:
            x = jnp.where((y != y) | ((x == x) & (_rank(y) > _rank(x))), y, x)
        x = lax.optimization_barrier(x) if later else x
    return x


def _max_pool(count: int) -> Callable[..., Any]:
    def lowering(
        outs: Any, x: Array, kernel: Ints, stride: Ints = (), padding: Any = 0, dilation: Any = 1, *_: Any
    ) -> Any:
        window, image = _window(x, outs[0].shape[-count:], kernel, stride, padding, dilation), x.shape[-count:]
        lowest = np.array(-np.inf if is_inexact(x) else np.iinfo(x.dtype).min, x.dtype)
        positions = jnp.broadcast_to(jnp.arange(math.prod(image)).reshape(image), x.shape)
        values, indices = lax.reduce_window((x, positions), (lowest, np.int64(-1)), _later_if_larger, **window)
        is_small = math.prod(window["window_dimensions"]) <= _MOST_TAPS
        return _largest(x, lowest, values.shape, window) if is_small else values, indices

    return lowering


lowers("max_pool2d_with_indices")(_max_pool(2))
lowers("max_pool3d_with_indices")(_max_pool(3))


def _max_pool_backward(count: int) -> Callable[..., Array]:
    def lowering(out: Out, gradient: Array, x: Array, *rest: Any) -> Array:
        planes = math.prod(x.shape[:-count])
        sums = jnp.zeros_like(wide(x)).reshape(planes, -1)
        places = jnp.arange(planes)[:, None], rest[-1].reshape(planes, -1)
        return sums.at[places].add(wide(gradient).reshape(planes, -1)).reshape(x.shape)

    return lowering


lowers("max_pool2d_with_indices_backward")(_max_pool_backward(2))
lowers("max_pool3d_with_indices_backward")(_max_pool_backward(3))


def _averages(
    sizes: Ints,
    x: Array,
    kernel: Ints,
    stride: Ints = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    x = wide(x)
    window, counts = _window(x, sizes, kernel, stride, padding), np.ones((), np.int64)
    for axis in range(-len(sizes), 0):
        side = window["padding"][axis][0]
        starts = np.arange(sizes[axis]) * window["window_strides"][axis] - side
        margin = side if count_include_pad else 0
        stops = np.minimum(starts + window["window_dimensions"][axis], x.shape[axis] + margin)
        counts = counts[..., None] * (stops - np.maximum(starts, -margin))
    sums = lax.reduce_window(x, np.zeros((), x.dtype), lax.add, **window)
    return lax.div(sums, jnp.broadcast_to(jnp.asarray(divisor_override or counts, x.dtype), sums.shape))


def _adaptive_averages(sizes: Ints, x: Array) -> Array:
    x = wide(x)
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        extent, steps = x.shape[axis], np.arange(size)
        starts, stops = steps * extent // size, -(-(steps + 1) * extent // size)
        places = starts[:, None] + np.arange((stops - starts).max())
        inside = (places < stops[:, None]).reshape(*places.shape, *[1] * (x.ndim - axis - 1))
        sums = jnp.where(inside, jnp.take(x, places, axis, mode="clip"), 0).sum(axis + 1)
        x = sums / along(stops - starts, axis, x.ndim).astype(x.dtype)
    return x


def _register_averages(count: int) -> None:
    @lowers(f"avg_pool{count}d")
    def forward(out: Out, x: Array, *window: Any) -> Array:
        return _averages(out.shape[-count:], x, *window)

    @lowers(f"avg_pool{count}d_backward")
    def backward(out: Out, gradient: Array, _: Array, *window: Any) -> Array:
        return pulled_back(lambda x: _averages(gradient.shape[-count:], x, *window), out, gradient)

    @lowers(f"_adaptive_avg_pool{count}d" if count > 1 else "adaptive_avg_pool1d")
    def adaptive(out: Out, x: Array, _: Ints) -> Array:
        return _adaptive_averages(out.shape[-count:], x)

    @lowers(f"_adaptive_avg_pool{count}d_backward")
    def adaptive_backward(out: Out, gradient: Array, _: Array) -> Array:
        return pulled_back(partial(_adaptive_averages, gradient.shape[-count:]), out, gradient)


for _count in (1, 2, 3):
    _register_averages(_count)
