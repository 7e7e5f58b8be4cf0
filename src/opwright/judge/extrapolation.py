"""How many digits a float64 derivative really has. PyTorch computes some from a short series, with about ten."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from opwright.judge.arrays import magnitude

#: Each is half of the last. Long steps keep the function's own rounding small, and extrapolation removes their error.
_STEPS = 2.0 ** -np.arange(2, 15)
_ORDERS = 4
_FLOAT64_EPS = 2.0**-52
#: A larger error is a fault or a kink, and plain finite differences see those.
_LARGEST_ERROR = 2.0**-26


def relative_error(claimed: np.ndarray, at: Callable[[float], np.ndarray]) -> float:
    """The largest relative error that can be measured in `claimed`, which is meant to be the slope of `at` at zero."""
    slopes = [(at(step) - at(-step)) / (2 * step) for step in _STEPS]
    for order in range(1, _ORDERS + 1):
        slopes = [short + (short - long) / (4**order - 1) for long, short in pairwise(slopes)]
    rounding = _FLOAT64_EPS * magnitude(at(0.0))
    largest = 0.0
    for (long, short), step in zip(pairwise(slopes), _STEPS[_ORDERS + 1 :], strict=True):
        error, doubt = np.abs(claimed - long), np.abs(short - long) + rounding / step
        measured = (error > 2 * doubt) & (error < _LARGEST_ERROR * magnitude(claimed))
        largest = max(largest, float(np.where(measured, error / magnitude(claimed), 0).max(initial=0)))
    return largest
