"""New tensors: copies, constants and random numbers. Where they live and how they are laid out is torch's matter."""

from typing import Any

import jax
import jax.numpy as jnp

from opwright.xla._lowerings._shared import Array, cast, is_inexact, wide
from opwright.xla._table import Out, lowers, random_key


def _filled(out: Out, value: Any) -> Array:
    return jnp.broadcast_to(cast(value, out.dtype), out.shape)


lowers("clone _to_copy lift_fresh_copy prims::convert_element_type")(lambda out, x, *_, **__: cast(x, out.dtype))
lowers("copy fill.Scalar fill.Tensor full full_like")(lambda out, _, value, *rest, **__: _filled(out, value))
lowers("scalar_tensor")(lambda out, value, **_: _filled(out, value))
lowers("empty.memory_format empty_strided empty_permuted")(lambda out, *_, **__: _filled(out, 0))


@lowers("arange.start_step")
def _arange(out: Out, start: Any, end: Any, step: Any = 1, **_: Any) -> Array:
    if is_inexact(out):
        return start + step * jnp.arange(out.shape[0], dtype=jnp.float64)
    # Eager truncates a fractional start and step before it counts.
    return cast(start, jnp.int64) + cast(step, jnp.int64) * jnp.arange(out.shape[0], dtype=jnp.int64)


@lowers("prims::iota")
def _iota(out: Out, length: int, *, start: int, step: int, **_: Any) -> Array:
    return _arange(out, start, None, step)


def _uniform(out: Out) -> Array:
    if jnp.issubdtype(out.dtype, jnp.complexfloating):
        return jax.lax.complex(*jax.random.uniform(random_key(), (2, *out.shape), jnp.finfo(out.dtype).dtype))
    return jax.random.uniform(random_key(), out.shape, out.dtype)


def _normal(out: Out) -> Array:
    return jax.random.normal(random_key(), out.shape, jnp.promote_types(out.dtype, jnp.float32))


lowers("rand rand_like")(lambda out, _, **__: _uniform(out))
lowers("randn randn_like")(lambda out, _, **__: _normal(out))
lowers("randperm")(lambda out, count, **_: jax.random.permutation(random_key(), count))


def _need_default(generator: Any) -> None:
    if generator is not None:
        raise NotImplementedError("it has a generator of its own")


def _chance(out: Out, p: Any) -> Array:
    return jax.random.uniform(random_key(), out.shape, jnp.float32) < p


@lowers("bernoulli.p")
def _bernoulli(out: Out, _: Array, p: float, *, generator: Any = None) -> Array:
    _need_default(generator)
    return _chance(out, p)


@lowers("native_dropout")
def _dropout(outs: Any, x: Array, p: float, train: bool | None) -> tuple[Array, Array]:
    if train is False:
        return x, jnp.ones(x.shape, bool)
    kept = _chance(outs[0], 1 - p)
    return wide(x) * kept * (0 if p == 1 else 1 / (1 - p)), kept


@lowers("uniform")
def _uniform_between(out: Out, _: Array, low: float = 0, high: float = 1, *, generator: Any = None) -> Array:
    _need_default(generator)
    if low > high or jnp.issubdtype(out.dtype, jnp.complexfloating):
        raise NotImplementedError("its bounds are the wrong way round, or it is complex")
    return jax.random.uniform(random_key(), out.shape, out.dtype, low, high)


@lowers("normal_functional")
def _normal_about(out: Out, _: Array, mean: float = 0, std: float = 1, *, generator: Any = None) -> Array:
    _need_default(generator)
    if std < 0 or jnp.issubdtype(out.dtype, jnp.complexfloating):
        raise NotImplementedError("its deviation is negative, or it is complex")
    return mean + std * _normal(out)


@lowers("randint.low randint")
def _randint(out: Out, *bounds_and_size: Any, **_: Any) -> Array:
    low, high = (0, *bounds_and_size[:-1])[-2:]
    if low >= high or out.dtype != jnp.int64:
        raise NotImplementedError("its range is empty, or it is not int64")
    return jax.random.randint(random_key(), out.shape, low, high, jnp.int64)
