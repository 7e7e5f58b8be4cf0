"""Small pieces that many families use."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opwright.xla._table import Out, raise_if

Array = Any
Ints = Sequence[int]
HIGHEST = jax.lax.Precision.HIGHEST


def is_inexact(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def is_complex(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.complexfloating)


def working(of: Any) -> Any:
    """The dtype to compute in. Like PyTorch, the half types use float32."""
    return jnp.promote_types(of.dtype, jnp.float32) if is_inexact(of) else of.dtype


def cast(value: Any, dtype: Any) -> Array:
    """An array or a Python number. An integer that does not fit wraps."""
    if not isinstance(value, jax.Array):
        with np.errstate(all="ignore"):
            # XLA would rewrite arithmetic on a constant, such as a division into a product, and round differently.
            return jax.lax.optimization_barrier(jnp.asarray(np.asarray(value).astype(dtype)))
    if value.dtype == bool and jnp.issubdtype(dtype, jnp.inexact):
        # XLA would turn a product with these into a selection, which loses 0 * NaN.
        return jax.lax.optimization_barrier(value.astype(dtype))
    drops_imaginary = is_complex(value) and jnp.dtype(dtype).kind not in "cb"
    return (value.real if drops_imaginary else value).astype(dtype)


def wide(x: Array) -> Array:
    return x.astype(working(x))


def extreme(reduce: Callable[..., Array], x: Array, axes: Any) -> Array:
    """For `jnp.max` and `jnp.min`. XLA's CPU kernels for long reductions lose NaN."""
    return jnp.where(jnp.isnan(x).any(axes), jnp.nan, reduce(x, axes)) if is_inexact(x) else reduce(x, axes)


def axis_of(x: Array, dim: int) -> int:
    """Not every fake kernel checks this. A 0-d tensor takes 0 and -1."""
    rank = max(x.ndim, 1)
    if not -rank <= dim < rank:
        raise IndexError(f"dimension {dim} is out of range for a tensor of dimension {x.ndim}")
    return dim % rank


def axes_of(x: Array, dim: int | Ints | None) -> tuple[int, ...]:
    """No dims means all."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return tuple(axis_of(x, each) for each in dims)[: x.ndim]


def each(sizes: int | Ints, count: int) -> list[int]:
    sizes = [sizes] if isinstance(sizes, int) else list(sizes)
    return sizes * count if len(sizes) == 1 else sizes


def along(values: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape([-1 if dim == axis % rank else 1 for dim in range(rank)])


def checked(index: Array, extent: int, *, negative: bool = False, kind: type[Exception] = IndexError) -> Array:
    """XLA clamps an index that is out of range. PyTorch raises, and so does this."""
    index = index.astype(jnp.int64)
    lowest = -extent if negative else 0
    raise_if((index < lowest) | (index >= extent), kind, f"an index is out of range for the size {extent}")
    return jnp.where(index < 0, index + extent, index) if negative else index


def pulled_back(linear: Callable[[Array], Array], like: Out, cotangent: Array) -> Array:
    """The backward of a real linear function."""
    return jax.vjp(linear, jnp.zeros(like.shape, working(like)))[1](cotangent.astype(working(like)))[0]
