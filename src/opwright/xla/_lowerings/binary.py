"""Elementwise functions of several operands. Any but the first tensor may be a Python number."""

import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import torch
from jax import lax

from opwright.xla._lowerings._shared import Array, cast, is_complex, is_inexact, working
from opwright.xla._table import Out, jax_dtype, lowers, raise_if


def _operands(out: Out, *values: Any) -> list[Array]:
    return [jnp.broadcast_to(cast(value, working(out)), out.shape) for value in values]


def _arithmetic(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda out, *values: function(*_operands(out, *values))


def _comparison(function: Callable[..., Array]) -> Callable[..., Array]:
    def lowering(out: Out, a: Array, b: Any) -> Array:
        dtype = jax_dtype(torch.result_type(*out.examples))
        return function(cast(a, dtype), cast(b, dtype))

    return lowering


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(f"{_name}.Tensor {_name}.Scalar")(_comparison(getattr(operator, _name)))
for _name in ("and", "or", "xor"):
    lowers(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar")(_arithmetic(getattr(jnp, f"bitwise_{_name}")))
    lowers(f"logical_{_name}")(_arithmetic(getattr(jnp, f"logical_{_name}")))

lowers("maximum")(_arithmetic(jnp.maximum))
lowers("minimum")(_arithmetic(jnp.minimum))
lowers("copysign.Tensor")(_arithmetic(jnp.copysign))
lowers("complex")(lambda out, real, imag: lax.complex(*jnp.broadcast_arrays(real, imag)))
lowers("where.self")(lambda out, condition, a, b: jnp.where(condition, cast(a, out.dtype), cast(b, out.dtype)))


@lowers("mul.Tensor mul.Scalar")
def _mul(out: Out, a: Any, b: Any) -> Array:
    product = jnp.multiply(*_operands(out, a, b))
    # The selection keeps XLA from fusing this into a later sum, after which a * b - a * b would not be zero.
    return jnp.where(product == product, product, jnp.nan) if is_inexact(out) and not is_complex(out) else product


@lowers("atan2")
def _atan2(out: Out, y: Array, x: Array) -> Array:
    # Two subnormals would give NaN: they compare as zeros, but the C library sees their bits.
    return jnp.arctan2(*(jnp.where(each == 0, jnp.copysign(0, each), each) for each in _operands(out, y, x)))


@lowers("add.Tensor add.Scalar")
def _add(out: Out, a: Any, b: Any, alpha: Any = 1) -> Array:
    a, b = _operands(out, a, b)
    return a + (b if alpha == 1 else b * cast(alpha, b.dtype))


@lowers("sub.Tensor sub.Scalar")
def _sub(out: Out, a: Any, b: Any, alpha: Any = 1) -> Array:
    a, b = _operands(out, a, b)
    return a - (b if alpha == 1 else b * cast(alpha, b.dtype))


def _dividing(out: Out, a: Any, b: Any) -> list[Array]:
    is_repeated = jnp.shape(b) != out.shape
    a, b = _operands(out, a, b)
    if not is_inexact(out):
        raise_if(b == 0, RuntimeError, "ZeroDivisionError")
    # XLA would multiply by the reciprocal of a repeated divisor, and that of a huge one is flushed to zero.
    return [a, lax.optimization_barrier(b) if is_repeated else b]


def _enlarged(x: Array) -> Array:
    """For a subnormal number, its size over the dtype's eps, read from its bits. It is zero only for a zero."""
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))
    return (bits & jnp.iinfo(bits.dtype).max).astype(x.dtype) * jnp.finfo(x.dtype).smallest_normal


def _has_other_sign(rest: Array, b: Array) -> Array:
    """A remainder of normal numbers can be subnormal, which XLA compares equal to zero."""
    return (_enlarged(rest) > 0) & (jnp.signbit(rest) != jnp.signbit(b))


def _floored(a: Array, b: Array) -> Array:
    if not is_inexact(a):
        return jnp.floor_divide(a, b)
    rest = lax.rem(a, b)
    quotient = (a - rest) / b - _has_other_sign(rest, b)
    # The quotient is a whole number, but for rounding.
    return jnp.where(b == 0, a / b, jnp.where(quotient == 0, jnp.copysign(0, a / b), jnp.round(quotient)))


@lowers("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor")
def _div(out: Out, a: Any, b: Any, *, rounding_mode: str | None = None) -> Array:
    a, b = _dividing(out, a, b)
    if rounding_mode == "floor":
        return _floored(a, b)
    return jnp.trunc(a / b) if rounding_mode and is_inexact(out) else lax.div(a, b)


lowers("floor_divide")(lambda out, a, b: _floored(*_dividing(out, a, b)))
lowers("fmod.Tensor fmod.Scalar")(lambda out, a, b: lax.rem(*_dividing(out, a, b)))


@lowers("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def _remainder(out: Out, a: Any, b: Any) -> Array:
    a, b = _dividing(out, a, b)
    if not is_inexact(a):
        return jnp.remainder(a, b)
    rest, eps = lax.rem(a, b), jnp.finfo(a.dtype).eps
    # A subnormal remainder is added at a scale where it is a normal number.
    scaled = b / eps + jnp.copysign(_enlarged(rest), rest)
    total = jnp.where((rest == 0) & (jnp.abs(b) < 1), scaled * eps, rest + b)
    return jnp.where(_has_other_sign(rest, b), total, rest)


def _whole_power(base: Array, exponent: Array) -> Array:
    """By squaring. A negative power is 0, except of 1 and -1."""
    unit = jnp.where(jnp.abs(base) == 1, jnp.where(exponent % 2 == 0, 1, base), 0)

    def step(bit: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        result, square = state
        return jnp.where((exponent >> bit.astype(exponent.dtype)) & 1, result * square, result), square * square

    return jnp.where(
        exponent < 0, unit, lax.fori_loop(0, 8 * base.dtype.itemsize, step, (jnp.ones_like(base), base))[0]
    )


@lowers("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def _pow(out: Out, base: Any, exponent: Any) -> Array:
    x, y = _operands(out, base, exponent)
    if out.dtype == bool:
        return x | ~y
    if isinstance(exponent, (int, float)) and exponent in (1, 2, 3):
        return lax.integer_pow(x, int(exponent))
    if not is_inexact(out):
        return _whole_power(x, y)
    return jnp.where(y == 0, 1, lax.pow(x, y)) if is_complex(out) else lax.pow(x, y)


@lowers("clamp clamp.Tensor")
def _clamp(out: Out, x: Array, min: Any = None, max: Any = None) -> Array:
    x = x.astype(out.dtype)
    x = x if min is None else jnp.maximum(x, cast(min, out.dtype))
    return x if max is None else jnp.minimum(x, cast(max, out.dtype))


@lowers("prims::fma")
def _fma(out: Out, a: Any, b: Any, c: Any) -> Array:
    """The compiled optimizers use it. XLA fuses the two steps where the hardware can."""
    a, b, c = (cast(each, working(out)) for each in (a, b, c))
    return a * b + c
