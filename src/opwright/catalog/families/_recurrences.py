"""References for the orthogonal polynomials, from the recurrences that define them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.catalog.families._common import Array
from opwright.catalog.families._mpmath import Refined

#: For each k, the whole numbers (a, b, c, d) of d * p[k + 1] = (a * x + b) * p[k] - c * p[k - 1], where p[0] is 1.
Recurrence = Callable[[int], tuple[int, int, int, int]]


def polynomial(recurrence: Recurrence) -> Refined:
    """A function of the points and the degrees."""

    def estimate(x: Array, n: Array) -> Array:
        # Each p[k] is kept divided by the kth power of the size of x, so that no two infinities meet.
        bits = np.maximum(np.frexp(x)[1], 0)
        shrunk, unit = np.ldexp(x, -bits), np.ldexp(1.0, -bits)
        before, current, values = np.zeros_like(x), np.ones_like(x), np.ones_like(x)
        for k in range(int(n.max(initial=0))):
            a, b, c, d = recurrence(k)
            before, current = current, ((a * shrunk + b * unit) * current - c * unit * unit * before) / d
            values = np.where(n > k, current, values)
        return np.ldexp(values, bits * n.astype(np.int32))

    def exact(mp: Any, x: Any, n: Any) -> Any:
        before, current = 0, 1
        for a, b, c, d in map(recurrence, range(int(n))):
            before, current = current, ((a * x + b) * current - c * before) / d
        return current

    return Refined(estimate, exact)


def chebyshev(slope: int, intercept: int) -> Recurrence:
    """The four kinds differ only in their polynomial of degree 1."""
    return lambda k: (2, 0, 1, 1) if k else (slope, intercept, 0, 1)


def shifted(recurrence: Recurrence) -> Recurrence:
    """The same polynomials of 2 * x - 1."""

    def of_shifted(k: int) -> tuple[int, int, int, int]:
        a, b, c, d = recurrence(k)
        return 2 * a, b - a, c, d

    return of_shifted
