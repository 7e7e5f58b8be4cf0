"""Elementwise functions of one tensor."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special as special

from opwright.xla._lowerings._shared import Array, cast, is_complex, is_inexact, wide, working
from opwright.xla._table import Out, lowers


def _in_result_dtype(function: Callable[[Array], Array]) -> Callable[..., Array]:
    return lambda out, x: function(x.astype(working(out)))


def _flushed(x: Array) -> Array:
    """XLA's scalar logarithm half reads a subnormal, and gives neither its logarithm nor that of zero."""
    return x if is_complex(x) else jnp.where(x == 0, 0, x)


def _rounding(function: Callable[[Array], Array]) -> Callable[..., Array]:
    return lambda out, x: function(x) if is_inexact(x) else x


_TRIGONOMETRIC = [f"{a}{name}{h}" for a in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")]
_TRIGONOMETRIC.remove("sinh")
for _name in (*_TRIGONOMETRIC, "exp", "exp2", "expm1", "log", "log1p", "sqrt"):
    lowers(_name)(_in_result_dtype(getattr(jnp, _name)))
for _name in ("ceil", "floor", "round", "trunc"):
    lowers(_name)(_rounding(getattr(jnp, _name)))

lowers("log2")(_in_result_dtype(lambda x: jnp.log2(_flushed(x))))
lowers("log10")(_in_result_dtype(lambda x: jnp.log10(_flushed(x))))
lowers("erf")(_in_result_dtype(special.erf))
lowers("erfc")(_in_result_dtype(special.erfc))
lowers("rsqrt")(_in_result_dtype(jax.lax.rsqrt))
lowers("reciprocal")(_in_result_dtype(jnp.reciprocal))
lowers("sigmoid")(_in_result_dtype(lambda x: 1 / (1 + jnp.exp(-x))))
lowers("abs")(lambda out, x: jnp.abs(x))
lowers("neg _neg_view")(lambda out, x: -x)
lowers("_conj _conj_physical conj_physical")(lambda out, x: jnp.conj(x))
lowers("bitwise_not")(lambda out, x: ~x)
lowers("logical_not")(lambda out, x: x == 0)
lowers("isnan")(lambda out, x: jnp.isnan(x))
lowers("isinf")(lambda out, x: jnp.isinf(x))
lowers("signbit")(lambda out, x: jnp.signbit(x))
lowers("relu")(lambda out, x: jnp.where(x <= 0, 0, x))


@lowers("sinh")
def _sinh(out: Out, x: Array) -> Array:
    x = x.astype(working(out))
    if not is_complex(x):
        return jnp.sinh(x)
    # XLA subtracts two exponentials, which cancel near the imaginary axis.
    near = jax.lax.complex(jnp.sinh(x.real) * jnp.cos(x.imag), jnp.cosh(x.real) * jnp.sin(x.imag))
    return jnp.where((jnp.abs(x.real) < 1) & jnp.isfinite(x.imag), near, jnp.sinh(x))


@lowers("sign")
def _sign(out: Out, x: Array) -> Array:
    # NaN gives 0, where jnp.sign keeps it.
    return (x > 0).astype(jnp.int8) - (x < 0)


@lowers("sgn")
def _sgn(out: Out, x: Array) -> Array:
    return jnp.sign(x) if is_complex(x) else _sign(out, x)


@lowers("hardtanh")
def _hardtanh(out: Out, x: Array, min_val: float = -1, max_val: float = 1) -> Array:
    return jnp.minimum(jnp.maximum(x, cast(min_val, x.dtype)), cast(max_val, x.dtype))


@lowers("leaky_relu")
def _leaky_relu(out: Out, x: Array, negative_slope: float = 0.01) -> Array:
    return jnp.where(x > 0, x, wide(x) * negative_slope)


@lowers("elu")
def _elu(out: Out, x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    return jnp.where(x > 0, wide(x), alpha * jnp.expm1(wide(x) * input_scale)) * scale


@lowers("gelu")
def _gelu(out: Out, x: Array, *, approximate: Any = "none") -> Array:
    x = wide(x)
    if approximate == "tanh":
        return x / (1 + jnp.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * special.erfc(-x * math.sqrt(0.5))
