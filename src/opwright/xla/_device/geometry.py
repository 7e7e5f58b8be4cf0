"""Reading and writing a strided view of an array, which stands for a block of memory."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor

from opwright.xla._crossing import Order, inverse
from opwright.xla._table import jax_dtype

Array = Any


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    is_conj: bool = False
    is_neg: bool = False

    @classmethod
    def of(cls, x: Tensor) -> "Geometry":
        return cls(tuple(x.shape), x.stride(), int(x.storage_offset()), x.dtype, x.is_conj(), x.is_neg())

    @property
    def order(self) -> Order:
        """The dimensions, outermost first."""
        return tuple(sorted(range(len(self.shape)), key=lambda dim: -self.strides[dim]))

    def fills(self, size: int) -> bool:
        """Whether it holds each element of a block of `size` bytes once."""
        step = 1
        for dim in reversed(self.order):
            if self.shape[dim] != 1 and self.strides[dim] != step:
                return False
            step *= self.shape[dim]
        return not self.offset and step * self.dtype.itemsize == size

    def signed(self, values: Array) -> Array:
        """Applies or undoes the lazy conjugation and negation."""
        values = jnp.conj(values) if self.is_conj else values
        return -values if self.is_neg else values


def _elements(block: Array, dtype: torch.dtype) -> Array:
    flat, wanted = block.ravel(), jax_dtype(dtype)
    if flat.dtype == wanted:
        return flat
    whole = flat.size - flat.size % max(wanted.itemsize // flat.dtype.itemsize, 1)
    return flat[:whole].view(wanted)


def _as_slices(geometry: Geometry, length: int) -> tuple[list[int], tuple[Any, ...], list[int]] | None:
    """A shape for the block in which the view is a slice, that slice, and the view's dimensions in it."""
    dims = [dim for dim in geometry.order if geometry.shape[dim] > 1 and geometry.strides[dim]]
    strides = [length, *(geometry.strides[dim] for dim in dims), 1]
    if any(outer % inner for outer, inner in zip(strides, strides[1:], strict=False)):  # noqa: RUF007
        return None
    extents = [outer // inner for outer, inner in zip(strides, strides[1:], strict=False)]  # noqa: RUF007
    *starts, last = map(int, np.unravel_index(geometry.offset, extents))
    spans = [slice(start, start + geometry.shape[dim]) for start, dim in zip(starts, dims, strict=True)]
    fits = all(span.stop <= extent for span, extent in zip(spans, extents, strict=False))
    return (extents, (*spans, last), dims) if fits else None


def _addresses(geometry: Geometry) -> Array:
    grids = jnp.indices(geometry.shape, jnp.int64, sparse=True)
    return sum(
        (grid * stride for grid, stride in zip(grids, geometry.strides, strict=True)), jnp.int64(geometry.offset)
    )


def read(block: Array | None, geometry: Geometry) -> Array:
    """Memory that was never written reads as zeros."""
    if block is None or not math.prod(geometry.shape):
        return jnp.zeros(geometry.shape, jax_dtype(geometry.dtype))
    flat = _elements(block, geometry.dtype)
    if not (slices := _as_slices(geometry, flat.size)):
        return geometry.signed(flat[_addresses(geometry)])
    extents, index, dims = slices
    values = flat.reshape(extents)[index].transpose(np.argsort(dims).tolist())
    kept = [extent if dim in dims else 1 for dim, extent in enumerate(geometry.shape)]
    return geometry.signed(jnp.broadcast_to(values.reshape(kept), geometry.shape))


def written(block: Array | None, size: int, geometry: Geometry, values: Array) -> Array:
    """The block of `size` bytes once the view holds `values`. It keeps its shape, and so can keep its buffer."""
    values = geometry.signed(values)
    if geometry.fills(size):
        return values.transpose(geometry.order)
    flat = (
        jnp.zeros(size // geometry.dtype.itemsize, values.dtype) if block is None else _elements(block, geometry.dtype)
    )
    slices = _as_slices(geometry, flat.size)
    if slices and values.size == math.prod(geometry.shape[dim] for dim in slices[2]):
        extents, index, dims = slices
        squeezed = values.reshape([geometry.shape[dim] for dim in sorted(dims)])
        flat = flat.reshape(extents).at[index].set(squeezed.transpose(inverse(tuple(np.argsort(dims)))))
    else:
        flat = flat.at[_addresses(geometry)].set(values)
    return flat.reshape(block.shape if block is not None and block.dtype == flat.dtype else -1)
