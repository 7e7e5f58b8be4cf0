"""Reductions, scans, sorting and softmax."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax

from opwright.xla._lowerings._shared import Array, axes_of, cast, extreme, is_inexact, wide, working
from opwright.xla._table import Out, lowers


def _reduction(reduce: Callable[..., Array]) -> Callable[..., Array]:
    def lowering(out: Out, x: Array, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Array:
        return reduce(cast(x, out.dtype).astype(working(out)), axes_of(x, dim)).reshape(out.shape)

    return lowering


lowers("sum sum.dim_IntList")(_reduction(jnp.sum))
lowers("mean mean.dim")(_reduction(jnp.mean))
lowers("prod prod.dim_int")(_reduction(jnp.prod))
lowers("amax max")(_reduction(partial(extreme, jnp.max)))
lowers("amin min")(_reduction(partial(extreme, jnp.min)))


@lowers("any any.dim any.dims")
def _any(out: Out, x: Array, dim: Any = None, keepdim: bool = False) -> Array:
    # Here alone, an empty list means no dimension.
    return (
        (x != 0)
        .any(() if dim is not None and not isinstance(dim, int) and not dim else axes_of(x, dim))
        .reshape(out.shape)
    )


@lowers("var.correction")
def _var(out: Out, x: Array, dim: Any = None, *, correction: float | None = None, keepdim: bool = False) -> Array:
    # As on PyTorch's CPU, where float32 squares would overflow.
    x, axes = x.astype(jnp.promote_types(x.dtype, jnp.float64)), axes_of(x, dim)
    centred = x - x.mean(axes, keepdims=True)
    squares = (centred * centred.conj()).real.sum(axes)
    return (squares / max(0, x.size // squares.size - (1 if correction is None else correction))).reshape(out.shape)


lowers("var.dim")(lambda out, x, dim, unbiased=True, keepdim=False: _var(out, x, dim, correction=int(unbiased)))
lowers("prims::var")(lambda out, x, dims, correction=1, **_: _var(out, x, dims, correction=correction))
lowers("prims::sum")(lambda out, x, dims, **_: x.sum(tuple(dims)))
lowers("prims::div")(lambda out, a, b: jnp.divide(a, b) if is_inexact(out) else lax.div(a, cast(b, out.dtype)))


def _position(find: Callable[..., Array]) -> Callable[..., Array]:
    def lowering(out: Out, x: Array, dim: int | None = None, keepdim: bool = False) -> Array:
        return find(jnp.atleast_1d(x), dim).reshape(out.shape)

    return lowering


def _with_position(reduce: Callable[..., Array], find: Callable[..., Array]) -> Callable[..., Any]:
    return lambda outs, *args, **kwargs: (
        _reduction(partial(extreme, reduce))(outs[0], *args, **kwargs),
        _position(find)(outs[1], *args, **kwargs),
    )


lowers("argmax")(_position(jnp.argmax))
lowers("argmin")(_position(jnp.argmin))
lowers("max.dim")(_with_position(jnp.max, jnp.argmax))
lowers("min.dim")(_with_position(jnp.min, jnp.argmin))


def _scan(scan: Callable[..., Array]) -> Callable[..., Array]:
    def lowering(out: Out, x: Array, dim: int, *, dtype: Any = None) -> Array:
        return scan(jnp.atleast_1d(cast(x, out.dtype).astype(working(out))), dim).reshape(out.shape)

    return lowering


lowers("cumsum")(_scan(jnp.cumsum))
lowers("cumprod")(_scan(jnp.cumprod))


@lowers("sort sort.stable")
def _sort(outs: Any, x: Array, dim: int = -1, descending: bool = False, stable: Any = None) -> tuple[Array, Array]:
    rows = jnp.atleast_1d(x)
    order = jnp.argsort(rows, dim, stable=True, descending=descending)
    return jnp.take_along_axis(rows, order, dim).reshape(x.shape), order.reshape(x.shape)


@lowers("topk")
def _topk(outs: Any, x: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Array]:
    return [
        lax.slice_in_dim(each, 0, k, axis=dim % x.ndim) if x.ndim else each for each in _sort(outs, x, dim, largest)
    ]


def _shifted(x: Array, dim: int) -> Array:
    return wide(x) - wide(x).max(axes_of(x, dim), keepdims=True)


@lowers("_softmax")
def _softmax(out: Out, x: Array, dim: int, half_to_float: bool) -> Array:
    weights = jnp.exp(_shifted(x, dim))
    return weights / weights.sum(axes_of(x, dim), keepdims=True)


@lowers("_log_softmax")
def _log_softmax(out: Out, x: Array, dim: int, half_to_float: bool) -> Array:
    shifted = _shifted(x, dim)
    return shifted - jnp.log(jnp.exp(shifted).sum(axes_of(x, dim), keepdims=True))
