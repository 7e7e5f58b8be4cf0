"""Upsampling and grid sampling of images."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opwright.xla._lowerings._shared import Array, Ints, along, is_inexact, pulled_back, wide
from opwright.xla._table import Out, lowers

Scales = Sequence[float | None]


def _nearest(x: Array, sizes: Ints, scales: Scales) -> Array:
    for axis, size, scale in zip((2, 3), sizes, scales, strict=True):
        extent = x.shape[axis]
        # PyTorch finds the source in float32, and takes a shortcut when the size stays or doubles.
        step = np.float32(1 / scale if scale and size not in (extent, 2 * extent) else np.float32(extent) / size)
        x = jnp.take(x, np.minimum((np.arange(size, dtype=np.float32) * step).astype(int), extent - 1), axis)
    return x


def _bilinear(x: Array, sizes: Ints, align_corners: bool, scales: Scales) -> Array:
    if not is_inexact(x):
        raise NotImplementedError("PyTorch interpolates bytes in a fixed-point arithmetic of its own")
    x = wide(x)
    for axis, size, scale in zip((2, 3), sizes, scales, strict=True):
        extent, steps = x.shape[axis], np.arange(size)
        if size == extent:
            continue
        if align_corners:
            source = steps * ((extent - 1) / (size - 1) if size > 1 else 0.0)
        else:
            source = np.maximum((steps + 0.5) * (1 / scale if scale else extent / size) - 0.5, 0)
        low = np.minimum(source.astype(int), extent - 1)
        share = along(np.minimum(source - low, 1).astype(x.dtype), axis, 4)
        x = jnp.take(x, low, axis) * (1 - share) + jnp.take(x, np.minimum(low + 1, extent - 1), axis) * share
    return x


def _pair(*scales: Any) -> Scales:
    """The overloads give a list, two numbers or nothing."""
    return [*(scales[0] if scales and isinstance(scales[0], (list, tuple)) else scales), None, None][:2]


lowers("upsample_nearest2d upsample_nearest2d.vec")(lambda out, x, _, *rest: _nearest(x, out.shape[2:], _pair(*rest)))


@lowers("upsample_bilinear2d upsample_bilinear2d.vec")
def _upsample_bilinear(out: Out, x: Array, _: Any, align_corners: bool, *scales: Any) -> Array:
    return _bilinear(x, out.shape[2:], align_corners, _pair(*scales))


@lowers("upsample_nearest2d_backward")
def _nearest_backward(out: Out, gradient: Array, sizes: Ints, _: Ints, *scales: Any) -> Array:
    return pulled_back(lambda x: _nearest(x, sizes, _pair(*scales)), out, gradient)


@lowers("upsample_bilinear2d_backward")
def _bilinear_backward(out: Out, gradient: Array, sizes: Ints, _: Ints, align_corners: bool, *scales: Any) -> Array:
    return pulled_back(lambda x: _bilinear(x, sizes, align_corners, _pair(*scales)), out, gradient)


_BILINEAR, _NEAREST = 0, 1
_ZEROS, _REFLECTION = 0, 2


def _confined(place: Array, extent: int, padding_mode: int, align_corners: bool) -> Array:
    if padding_mode == _ZEROS:
        return place
    if padding_mode == _REFLECTION:
        low, span = (0, extent - 1) if align_corners else (-0.5, extent)
        place = low + span - jnp.abs((place - low) % (2 * span) - span) if span else jnp.zeros_like(place)
    return jnp.where(place <= 0, 0, jnp.where(place >= extent - 1, extent - 1, place))


def _cubic(distance: Array) -> Array:
    """Keys's kernel, with PyTorch's a = -0.75."""
    near, far = (1.25 * distance - 2.25) * distance**2 + 1, ((-0.75 * distance + 3.75) * distance - 6) * distance + 3
    return jnp.where(distance <= 1, near, far)


def _taps(grid: Array, extent: int, mode: int, *edges: Any) -> list[tuple[Array, Any]]:
    """The pixels along one axis that each sample reads, with their weights."""
    place = (grid + 1) / 2 * (extent - 1) if edges[1] else ((grid + 1) * extent - 1) / 2
    if mode in (_BILINEAR, _NEAREST):
        place = _confined(place, extent, *edges)
        low = jnp.floor(place)
        return [(jnp.round(place), 1)] if mode == _NEAREST else [(low, low + 1 - place), (low + 1, place - low)]
    low = jnp.floor(place)
    distances = place - low + 1, place - low, low + 1 - place, low + 2 - place
    return [(_confined(low + step, extent, *edges), _cubic(each)) for step, each in enumerate(distances, -1)]


def _sample(x: Array, grid: Array, *modes: Any) -> Array:
    height, width = x.shape[2:]
    grid = jnp.where(jnp.isnan(grid), -1, grid)  # As PyTorch documents it.
    pixels, batch, total = jnp.moveaxis(x, 1, -1), jnp.arange(len(x))[:, None, None], jnp.zeros((), x.dtype)
    rows, columns = _taps(grid[..., 1], height, *modes), _taps(grid[..., 0], width, *modes)
    for (row, row_weight), (column, column_weight) in itertools.product(rows, columns):
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        places = (jnp.where(inside, each, 0).astype(int) for each in (row, column))
        weight = jnp.asarray(row_weight * column_weight, x.dtype)[..., None]
        total += jnp.where(inside[..., None], pixels[(batch, *places)], 0) * weight
    return jnp.moveaxis(total, -1, 1)


lowers("grid_sampler_2d")(lambda out, x, grid, *modes: _sample(wide(x), wide(grid), *modes))


@lowers("grid_sampler_2d_backward")
def _sample_backward(outs: Any, gradient: Array, x: Array, grid: Array, *modes: Any) -> Any:
    return jax.vjp(lambda x, grid: _sample(x, grid, *modes[:3]), wide(x), wide(grid))[1](wide(gradient))
