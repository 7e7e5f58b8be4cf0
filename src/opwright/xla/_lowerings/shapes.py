"""Views and other operators that only move elements. In XLA a view is a value like any other."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from opwright.xla._lowerings._shared import Array, Ints, axes_of, axis_of, cast
from opwright.xla._table import Out, lowers

lowers("view _unsafe_view alias detach squeeze squeeze.dim squeeze.dims unsqueeze")(
    lambda out, x, *_: x.reshape(out.shape)
)
lowers("expand")(lambda out, x, *_, **__: jnp.broadcast_to(x, out.shape))
lowers("permute")(lambda out, x, dims: x.transpose([dim % x.ndim for dim in dims]))
lowers("flip")(lambda out, x, dims: jnp.flip(x, axes_of(x, dims)) if dims else x)
lowers("repeat")(lambda out, x, repeats: jnp.tile(x, tuple(repeats)))
lowers("diagonal")(lambda out, x, offset=0, dim1=0, dim2=1: _diagonal(x, offset, dim1, dim2, out.shape[-1]))
lowers("view_as_real")(lambda out, x: jnp.stack([x.real, x.imag], -1))
lowers("view_as_complex")(lambda out, x: lax.complex(x[..., 0], x[..., 1]))
lowers("prims::broadcast_in_dim")(lambda out, x, shape, dims: lax.broadcast_in_dim(x, out.shape, tuple(dims)))


def _on_diagonal(offset: int, length: int) -> tuple[Any, ...]:
    steps = np.arange(length)
    return ..., steps + max(-offset, 0), steps + max(offset, 0)


def _diagonal(x: Array, offset: int, dim1: int, dim2: int, length: int) -> Array:
    return jnp.moveaxis(x, (dim1, dim2), (-2, -1))[_on_diagonal(offset, length)]


@lowers("diagonal_scatter")
def _diagonal_scatter(out: Out, x: Array, src: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    matrices = jnp.moveaxis(x, (dim1, dim2), (-2, -1)).at[_on_diagonal(offset, src.shape[-1])].set(cast(src, x.dtype))
    return jnp.moveaxis(matrices, (-2, -1), (dim1, dim2))


def _at(x: Array, dim: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis_of(x, dim), index)


lowers("select.int")(lambda out, x, dim, index: x[_at(x, dim, index)])
lowers("select_scatter")(lambda out, x, src, dim, index: x.at[_at(x, dim, index)].set(cast(src, x.dtype)))


@lowers("slice.Tensor")
def _slice(out: Out, x: Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Array:
    return lax.slice_in_dim(x, *slice(start, end, step).indices(x.shape[dim]), axis=dim % x.ndim)


@lowers("slice_scatter")
def _slice_scatter(
    out: Out, x: Array, src: Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Array:
    return x.at[_at(x, dim, slice(start, end, step))].set(cast(src, x.dtype))


@lowers("split_with_sizes")
def _split(outs: Any, x: Array, split_sizes: Ints, dim: int = 0) -> Any:
    return lax.split(x, list(split_sizes), dim % x.ndim)


@lowers("cat")
def _cat(out: Out, tensors: list[Array], dim: int = 0) -> Array:
    # An empty vector may stand among tensors of any rank.
    return jnp.concatenate([each.astype(out.dtype) for each in tensors if each.size], dim)


def _addresses(shape: Ints, strides: Ints, offset: int) -> np.ndarray:
    steps = (grid * stride for grid, stride in zip(np.indices(shape, sparse=True), strides, strict=True))
    return np.asarray(sum(steps, np.full(shape, offset)))


def _positions(example: Any, size: Ints, stride: Ints, offset: int | None) -> np.ndarray:
    """Where each element of a strided view lies among the elements of `example`, in row-major order."""
    own = _addresses(example.shape, example.stride(), example.storage_offset()).ravel()
    wanted = _addresses(size, stride, example.storage_offset() if offset is None else offset)
    by_address = np.full(max(own.max(initial=0), wanted.max(initial=0)) + 1, -1)
    by_address[own] = np.arange(own.size)
    if (by_address[wanted] < 0).any():
        raise NotImplementedError("it reads memory that is no element of its argument")
    return by_address[wanted]


@lowers("as_strided")
def _as_strided(out: Out, x: Array, size: Ints, stride: Ints, storage_offset: int | None = None) -> Array:
    positions = _positions(out.examples[0], size, stride, storage_offset)
    is_reshape = positions.size == x.size and (positions.ravel() == np.arange(x.size)).all()
    return x.reshape(out.shape) if is_reshape else x.ravel()[positions]


@lowers("as_strided_scatter")
def _as_strided_scatter(out: Out, x: Array, src: Array, size: Ints, stride: Ints, storage_offset: Any = None) -> Array:
    return x.ravel().at[_positions(out.examples[0], size, stride, storage_offset)].set(src).reshape(x.shape)


@lowers("resize")
def _resize(out: Out, x: Array, size: Ints, **_: Any) -> Array:
    if not out.examples[0].is_contiguous():
        raise NotImplementedError("its argument is not contiguous")
    count = math.prod(size)
    return jnp.pad(x.ravel()[:count], (0, max(0, count - x.size))).reshape(size)
