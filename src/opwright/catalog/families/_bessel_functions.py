"""References for the Bessel functions, and for Airy's and the cardinal sines, which are among them."""

from typing import Any

import numpy as np

from opwright.catalog.families._common import Array, Function
from opwright.catalog.families._mpmath import Refined
from opwright.catalog.families._scipy import special

#: Below this, the first term of a series is all of it that a float64 holds.
_TINY = 1e-30


def _is_in_reach(x: Array) -> Array:
    """Further out, an expansion's first term is right but for its rounding, and mpmath takes a tenth of a second."""
    return (np.abs(x) > _TINY) & (np.abs(x) < 1 / _TINY)


def _is_positive(x: Array) -> Array:
    return _is_in_reach(x) & (x > 0)


def _vanishing(function: Function) -> Function:
    """SciPy gives NaN at infinity, where these have the limit 0."""
    return lambda x: np.where(np.isinf(x), 0, function(x))


def _unscaled(scaled: Function) -> Function:
    """The exponential comes in two halves, since the whole overflows before the result does."""

    def estimate(x: Array) -> Array:
        half = np.exp(np.abs(x) / 2)
        return np.where(np.isinf(x), np.sign(scaled(np.sign(x))) * np.inf, half * scaled(x) * half)

    return estimate


def _second_kind(function: Function) -> Function:
    return lambda x: np.where(x == np.inf, 0, function(x))


def _logarithmic(function: Function) -> Function:
    """SciPy halves the argument first, which makes the least subnormal number 0."""
    return lambda x: np.where((x > 0) & (x < _TINY), np.log(2) - np.euler_gamma - np.log(x), function(x))


def _with_pole(function: Function) -> Function:
    return lambda x: np.where((x > 0) & (x < _TINY), 1 / x, function(x))


def _exact_k(mp: Any, order: int, x: Any) -> Any:
    """mpmath takes a whole order as a limit, which is slow. The function is flat enough in its order to step aside."""
    return mp.besselk(order + mp.ldexp(1, -70), x)


def _airy_ai(x: Array) -> Array:
    # SciPy gives NaN from about a million on. There, the first term of the expansion is right but for its rounding.
    phase = 2 / 3 * np.minimum(-x, 1e100) ** 1.5
    far = np.where(x > 0, 0, np.sin(phase + np.pi / 4) / np.sqrt(np.pi) / (-x) ** 0.25)
    is_far = np.abs(x) > 1e6
    return np.where(is_far, far, special.airy(np.where(is_far, 0, x))[0])


def _sinc(x: Array) -> Array:
    # Every large float64 is a root. Rounding pi * x keeps the size of the waves between them, which the bound needs.
    return np.where(np.isfinite(x) & np.isinf(np.pi * x), 0, np.sinc(x))


j0 = Refined(_vanishing(special.j0), lambda mp, x: mp.besselj(0, x), _is_in_reach)
j1 = Refined(_vanishing(special.j1), lambda mp, x: mp.besselj(1, x), _is_in_reach)
y0 = Refined(_second_kind(special.y0), lambda mp, x: mp.bessely(0, x), _is_positive)
y1 = Refined(_second_kind(special.y1), lambda mp, x: mp.bessely(1, x), _is_positive)
i0 = Refined(_unscaled(special.i0e), lambda mp, x: mp.besseli(0, x), _is_in_reach)
i1 = Refined(_unscaled(special.i1e), lambda mp, x: mp.sign(x) * mp.besseli(1, abs(x)), _is_in_reach)
i0e = Refined(special.i0e, lambda mp, x: mp.besseli(0, abs(x)) * mp.exp(-abs(x)), _is_in_reach)
i1e = Refined(special.i1e, lambda mp, x: mp.sign(x) * mp.besseli(1, abs(x)) * mp.exp(-abs(x)), _is_in_reach)
k0 = Refined(_logarithmic(special.k0), lambda mp, x: _exact_k(mp, 0, x), _is_positive)
k1 = Refined(_with_pole(special.k1), lambda mp, x: _exact_k(mp, 1, x), _is_positive)
k0e = Refined(_logarithmic(special.k0e), lambda mp, x: _exact_k(mp, 0, x) * mp.exp(x), _is_positive)
k1e = Refined(_with_pole(special.k1e), lambda mp, x: _exact_k(mp, 1, x) * mp.exp(x), _is_positive)
airy_ai = Refined(_airy_ai, lambda mp, x: mp.airyai(x), _is_in_reach)
spherical_j0 = Refined(_vanishing(lambda x: np.where(x == 0, 1, np.sin(x) / x)), lambda mp, x: mp.sinc(x))
sinc = Refined(_sinc, lambda mp, x: mp.sincpi(x), lambda x: np.abs(x) < 2**40)


def kaiser(length: int, beta: float) -> Array:
    """The window is a quotient of two values of i0, which are scaled because each overflows for a large `beta`."""
    heights = beta * np.sqrt(1 - np.linspace(-1, 1, length) ** 2) if length > 1 else np.full(length, beta)
    return i0e(heights) / i0e(beta) * np.exp(heights - beta)
