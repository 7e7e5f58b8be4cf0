"""Gathers, scatters and embeddings. An index out of range raises."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any

import jax.numpy as jnp

from opwright.xla._lowerings._shared import Array, cast, checked, is_inexact, wide, working
from opwright.xla._table import Out, lowers, raise_if


def _is_mask(index: Array | None) -> bool:
    return index is not None and index.dtype in (jnp.bool_, jnp.uint8)


def _subscript(x: Array, indices: Sequence[Array | None]) -> tuple[Any, ...]:
    if any(map(_is_mask, indices)):
        raise NotImplementedError("it has a mask among several indices")
    pairs = zip(indices, x.shape, strict=False)
    return tuple(slice(None) if index is None else checked(index, extent, negative=True) for index, extent in pairs)


lowers("index.Tensor _unsafe_index.Tensor")(lambda out, x, indices: x[_subscript(x, indices)])


def _put_by_mask(x: Array, dim: int, mask: Array, values: Array, accumulate: bool) -> Array:
    """The nth true place takes the nth value, so no shape depends on the mask."""
    merged = x.reshape(*x.shape[:dim], mask.size, *x.shape[dim + mask.ndim :])
    values, chosen = values.reshape((1,) * (merged.ndim - values.ndim) + values.shape), mask.ravel() != 0
    if values.shape[dim] != 1:
        raise_if(
            chosen.sum() != values.shape[dim], RuntimeError, "the values do not fit the places that the mask picks"
        )
        if values.shape[dim] == 0:
            return x
        values = jnp.take(values, chosen.cumsum() - 1, dim, mode="clip")
    chosen = chosen.reshape(-1, *[1] * (merged.ndim - dim - 1))
    return jnp.where(chosen, merged + values if accumulate else values, merged).reshape(x.shape)


@lowers("index_put _unsafe_index_put")
def _index_put(out: Out, x: Array, indices: Sequence[Array | None], values: Array, accumulate: bool = False) -> Array:
    if len(indices) > x.ndim:
        raise IndexError(f"too many indices for a tensor of dimension {x.ndim} (got {len(indices)})")
    given = [dim for dim, index in enumerate(indices) if index is not None]
    # Leading extents of 1 need not fit.
    values = cast(values, x.dtype).reshape(tuple(dropwhile(lambda extent: extent == 1, values.shape)))
    if len(given) == 1 and _is_mask(indices[given[0]]):
        return _put_by_mask(x, given[0], indices[given[0]], values, accumulate)
    if not accumulate:
        return x.at[_subscript(x, indices)].set(values)
    return _summable(x).at[_subscript(x, indices)].add(_summable(values))


def _summable(x: Array) -> Array:
    return x.astype(jnp.int32) if x.dtype == bool else wide(x)


@lowers("index_select")
def _index_select(out: Out, x: Array, dim: int, index: Array) -> Array:
    if index.ndim > 1:
        raise IndexError(f"index_select takes a vector of indices, and this has {index.ndim} dimensions")
    x = jnp.atleast_1d(x)
    return jnp.take(x, checked(index.ravel(), x.shape[dim]), dim, mode="clip").reshape(out.shape)


def _places(x: Array, dim: int, index: Array) -> tuple[Array, ...]:
    """For gather and scatter, whose index may be smaller than the tensor in every dimension."""
    index = jnp.atleast_1d(index)
    places = list(jnp.indices(index.shape, sparse=True))
    places[dim] = checked(index, x.shape[dim], kind=RuntimeError)
    return tuple(places)


@lowers("gather")
def _gather(out: Out, x: Array, dim: int, index: Array, *, sparse_grad: bool = False) -> Array:
    return jnp.atleast_1d(x)[_places(jnp.atleast_1d(x), dim, index)].reshape(out.shape)


@lowers("scatter.src scatter.value scatter_reduce.two")
def _scatter(
    out: Out, x: Array, dim: int, index: Array, src: Any, reduce: str | None = None, *, include_self: bool = True
) -> Array:
    if index.size == 0:
        return x
    x, src = jnp.atleast_1d(x), cast(src, x.dtype)
    places = _places(x, dim, index)
    src = src[tuple(map(slice, jnp.atleast_1d(index).shape))] if src.ndim else src
    if reduce is None:
        return x.at[places].set(src).reshape(out.shape)
    x, src = _summable(x), _summable(src)
    if not include_self:
        # Any of the values will do as the start of a maximum or a minimum.
        x = x.at[places].set({"sum": 0, "mean": 0, "prod": 1}.get(reduce, src))
    x = getattr(x.at[places], {"amax": "max", "amin": "min", "prod": "multiply"}.get(reduce, "add"))(src)
    if reduce == "mean":
        counts = jnp.maximum(jnp.full(x.shape, int(include_self)).at[places].add(1), 1)
        x = x / counts.astype(x.dtype) if is_inexact(x) else x // counts
    return x.reshape(out.shape)


lowers("scatter_add")(lambda out, x, dim, index, src: _scatter(out, x, dim, index, src, "sum"))


@lowers("masked_scatter")
def _masked_scatter(out: Out, x: Array, mask: Array, source: Array) -> Array:
    chosen = jnp.broadcast_to(mask, out.shape).ravel()
    raise_if(chosen.sum() > source.size, RuntimeError, "the source has fewer elements than the mask picks")
    values = jnp.take(source.ravel(), chosen.cumsum() - 1, mode="clip") if source.size else jnp.zeros((), x.dtype)
    return jnp.where(chosen, values, jnp.broadcast_to(x, out.shape).ravel()).reshape(out.shape)


lowers("embedding")(lambda out, table, indices, *_, **__: jnp.take(table, checked(indices, len(table)), 0, mode="clip"))


@lowers("embedding_dense_backward")
def _embedding_backward(
    out: Out, gradient: Array, indices: Array, rows: int, padding_idx: int, by_count: bool
) -> Array:
    indices, gradient = checked(indices.ravel(), rows), wide(gradient).reshape(indices.size, out.shape[1])
    sums = jnp.zeros(out.shape, gradient.dtype).at[indices].add(jnp.where(indices[:, None] == padding_idx, 0, gradient))
    return sums / jnp.maximum(jnp.bincount(indices, length=rows), 1)[:, None].astype(sums.dtype) if by_count else sums


def _bags_of(indices: Array, offsets: Array) -> Array:
    return jnp.searchsorted(offsets, jnp.arange(indices.size), side="right") - 1


@lowers("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    outs: Any,
    table: Array,
    indices: Array,
    offsets: Array,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Array | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[Array]:
    is_mean, is_max, shape = mode == 1, mode == 2, outs[0].shape
    bags = _bags_of(indices, offsets)
    # A scatter drops what lies past the end.
    targets = jnp.where(indices == padding_idx, shape[0], bags)
    rows = wide(table)[checked(indices, len(table), kind=RuntimeError)]
    rows = rows if per_sample_weights is None else rows * wide(per_sample_weights)[:, None]
    sizes, winners = jnp.zeros(shape[0], jnp.int64).at[targets].add(1), jnp.zeros(shape, jnp.int64)
    if is_max:
        pooled = jnp.where(sizes[:, None] == 0, 0, jnp.full(shape, -jnp.inf, rows.dtype).at[targets].max(rows))
        winners = winners.at[targets].max(jnp.where(rows == pooled[bags], indices[:, None], 0))
    else:
        pooled = jnp.zeros(shape, rows.dtype).at[targets].add(rows)
        pooled = pooled / jnp.maximum(sizes, 1)[:, None].astype(rows.dtype) if is_mean else pooled
    # These are for the backward, and torch makes some of them longer or leaves them empty.
    extras = zip(outs[1:], (bags, sizes, winners if is_max else sizes), strict=True)
    return [pooled, *(each if each.shape == out.shape else jnp.resize(each, out.shape) for out, each in extras)]


def _by_member(gradient: Array, indices: Array, offsets: Array, padding_idx: int = -1) -> Array:
    """For each index, its bag's gradient. Padding, and what lies past the last bag, gets none."""
    bags = jnp.where(indices == padding_idx, len(gradient), _bags_of(indices, offsets))
    return wide(gradient).at[bags].get(mode="fill", fill_value=0)


@lowers("_embedding_bag_backward")
def _embedding_bag_backward(out: Out, gradient: Array, indices: Array, offsets: Array, *rest: Any) -> Array:
    _, sizes, winners, _, by_frequency, mode, sparse, weights, *padding_idx = rest
    if sparse or by_frequency:
        raise NotImplementedError("its gradient is sparse, or scaled by frequency")
    sums, sizes = jnp.zeros(out.shape, working(out)), sizes[: len(gradient)]
    if mode == 2:
        rows = jnp.where(sizes[:, None] > 0, winners[: len(gradient)], len(sums))
        return sums.at[rows, jnp.arange(out.shape[1])].add(wide(gradient))
    gradient = wide(gradient) / jnp.maximum(sizes, 1)[:, None].astype(sums.dtype) if mode == 1 else gradient
    rows = _by_member(gradient, indices, offsets, *padding_idx)
    return sums.at[indices].add(rows if weights is None else rows * wide(weights)[:, None])


@lowers("_embedding_bag_per_sample_weights_backward")
def _sample_weights_backward(
    out: Out, gradient: Array, table: Array, indices: Array, offsets: Array, *rest: Any
) -> Array:
    return (_by_member(gradient, indices, offsets, *rest[2:]) * wide(table)[indices]).sum(1)


@lowers("masked_scatter_backward")
def _masked_scatter_backward(out: Out, gradient: Array, mask: Array, sizes: Any) -> Array:
    """The gradient at the nth true place goes to the nth element of the source."""
    gradient, mask = (each.ravel() for each in jnp.broadcast_arrays(gradient, mask))
    zeros = jnp.zeros(out.shape, out.dtype).ravel()
    return zeros.at[jnp.where(mask, mask.cumsum() - 1, len(zeros))].set(gradient, mode="drop").reshape(out.shape)
