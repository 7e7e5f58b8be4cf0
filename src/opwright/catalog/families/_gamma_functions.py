"""References for the gamma function's family, and for the zeta function that its derivatives are made of."""

import math
from typing import Any

import numpy as np

from opwright.catalog.families._common import Array
from opwright.catalog.families._mpmath import Refined
from opwright.catalog.families._scipy import special

#: B(2k) / (2k)!, the weights of the Euler-Maclaurin formula.
_BERNOULLI = [
    number / math.factorial(2 * k)
    for k, number in enumerate((1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510), 1)
]
_SUMMED_TERMS = 12
#: From this shape on, three terms of Temme's expansion of the incomplete gamma function fill a float64.
_LARGE_SHAPE = 2e4


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == np.floor(x)) & np.isfinite(x)


def _lgamma(x: Array) -> Array:
    # SciPy overflows on subnormal numbers, and keeps the sign of an infinity.
    return np.select([np.isinf(x), np.abs(x) < 1e-30], [np.inf, -np.log(np.abs(x))], special.gammaln(x))


lgamma = Refined(_lgamma, lambda mp, x: mp.loggamma(x).real, lambda x: ~_is_pole(x))


def mvlgamma(x: Array, p: int) -> Array:
    return lgamma(x[..., None] - np.arange(p) / 2).sum(-1) + p * (p - 1) / 4 * math.log(math.pi)


def _digamma(x: Array) -> Array:
    # Beside a pole, SciPy's reflection rounds away the distance to it.
    reflected = special.digamma(1 - x) - np.pi / np.tan(np.pi * (x - np.round(x)))
    return np.where((x < 0) & ~_is_pole(x), reflected, special.digamma(x))


digamma = Refined(_digamma, lambda mp, x: mp.digamma(x), lambda x: ~_is_pole(x))


def _sum_of_powers(s: Array, q: Array, unit: Any) -> Array:
    """The sum of (unit / (q + k)) ** s over all k, for s > 1 and q > 0. No step overflows unless the sum does."""
    head = 1 + sum(np.exp(-s * np.log1p(k / q)) for k in range(1, _SUMMED_TERMS))
    start = q + _SUMMED_TERMS
    first_left_out = np.exp(-s * np.log1p(_SUMMED_TERMS / q))
    corrections, rising = 0.5, s / start
    for k, weight in enumerate(_BERNOULLI):
        corrections = corrections + weight * rising
        rising = rising * (s + 2 * k + 1) / start * (s + 2 * k + 2) / start
    root = np.where(unit == 1, q ** (-s / 2), (unit / q) ** (s / 2))
    tail = root * start * first_left_out / (s - 1) + root * first_left_out * corrections
    return np.where(np.isinf(q), 0, root * (root * head + np.where((first_left_out > 0) & (root < np.inf), tail, 0)))


def _hurwitz(s: Array, q: Array, unit: Any = 1) -> Array:
    """`unit` ** s times zeta(s, q). The terms below zero, which need a whole s, are those of two other such sums."""
    values = _sum_of_powers(s, np.where(q > 0, q, q - np.floor(q)), unit)
    if (below := q < 0).any():
        s, q, unit = s[below], q[below], np.broadcast_to(unit, q.shape)[below]
        sign = np.where(s % 2 == 0, 1, np.where(s % 2 == 1, -1, np.nan))
        nearest = sign * _sum_of_powers(s, np.ceil(q) - q, unit)
        # At a half, the terms on either side of zero cancel, however large they are.
        both_sides = np.where((sign < 0) & (q % 1 == 0.5), 0, values[below] + nearest)
        values[below] = both_sides - sign * _sum_of_powers(s, 1 - q, unit)
    return values


def _zeta(s: Array, q: Array) -> Array:
    undefined = np.isnan(s) | np.isnan(q) | (s < 1)
    at_infinity = np.where(q > 0, q**-s, np.nan)
    return np.select([undefined, (s == 1) | _is_pole(q), np.isinf(s)], [np.nan, np.inf, at_infinity], _hurwitz(s, q))


def _exact_zeta(mp: Any, s: Any, q: Any) -> Any:
    # mpmath stops at an absolute error, so a small sum takes as many more bits as it has leading zeros.
    with mp.extraprec(max(0, int(s * mp.log(q, 2)))):
        return mp.zeta(s, q)


# mpmath takes a whole q as the Riemann function less q terms, and is slow for a sum that is very small.
zeta = Refined(_zeta, _exact_zeta, lambda s, q: (s > 1) & (q > 0) & (q < 1000) & (s * np.log2(q + 2) < 100))


def _polygamma(n: Array, x: Array) -> Array:
    # n! is spread over the factors of each power, since it may overflow where the result does not.
    values = (-1) ** (n + 1) * _hurwitz(n + 1, x, np.exp(special.gammaln(n + 1) / (n + 1)))
    return np.where(_is_pole(x), (-1) ** (n + 1) * np.inf, values)


def _exact_polygamma(mp: Any, n: Any, x: Any) -> Any:
    with mp.extraprec(max(0, int(n * mp.log(x, 2)))):
        return mp.psi(int(n), x)


_higher_polygamma = Refined(_polygamma, _exact_polygamma, lambda n, x: (x > 0) & (n * np.log2(x + 2) < 200))


def polygamma(n: int, x: Array) -> Array:
    return _higher_polygamma(n, x) if n else digamma(x)


def _far_tail(a: Array, x: Array) -> Array:
    """The smaller of the two incomplete gamma functions, by Temme's expansion for a large shape."""
    gap = (x - a) / a
    # Half of eta squared is gap - log1p(gap), which cancels for a small gap.
    series = sum((-gap) ** k / k for k in range(2, 14))
    eta = np.sign(gap) * np.sqrt(2 * np.where(np.abs(gap) < 0.03, series, gap - np.log1p(gap)))
    first = 1 / gap - 1 / eta
    second = eta**-3 - gap**-3 - gap**-2 - 1 / (12 * gap)
    third = 3 * gap**-5 - 3 * eta**-5 + 5 * gap**-4 + 25 / 12 * gap**-3 + gap**-2 / 12 + 1 / (288 * gap)
    rest = np.exp(-a * eta**2 / 2) / np.sqrt(2 * np.pi) / np.sqrt(a) * (first + (second + third / a) / a)
    return special.erfc(np.abs(eta) * np.sqrt(a / 2)) / 2 + np.sign(gap) * rest


def _incomplete(a: Array, x: Array, *, upper: bool) -> Array:
    values = special.gammaincc(a, x) if upper else special.gammainc(a, x)
    # SciPy takes the logarithm of the gamma function, which overflows for a subnormal shape.
    least = (a > 0) & (a < 1e-300) & (x > 0)
    values[least] = a[least] * special.exp1(x[least]) if upper else 1
    # Some deviations away from a large shape, SciPy's series is cut off before it converges.
    far = (a > _LARGE_SHAPE) & (np.abs(x - a) > 4 * np.sqrt(a)) & (x > 0) & np.isfinite(a) & np.isfinite(x)
    tail = _far_tail(a[far], x[far])
    values[far] = np.where((x[far] > a[far]) == upper, tail, 1 - tail)
    return values


def _converges_soon(a: Array, x: Array) -> Array:
    return (a > 1e-20) & (a < 500) & (x > 1e-20) & (x < 2000)


igamma = Refined(
    lambda a, x: _incomplete(a, x, upper=False),
    lambda mp, a, x: mp.gammainc(a, 0, x, regularized=True),
    _converges_soon,
)
igammac = Refined(
    lambda a, x: _incomplete(a, x, upper=True), lambda mp, a, x: mp.gammainc(a, x, regularized=True), _converges_soon
)
