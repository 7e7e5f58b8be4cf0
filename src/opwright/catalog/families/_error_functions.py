"""References for the error function, the normal distribution, and their inverses."""

from typing import Any

import numpy as np

from opwright.catalog.families._mpmath import Refined
from opwright.catalog.families._scipy import special

#: mpmath overflows a Python float when it squares an argument much larger than this.
_LARGEST = 1e100


def _has_square(x: np.ndarray) -> np.ndarray:
    return np.abs(x) < _LARGEST


def _exact_erfcx(mp: Any, x: Any) -> Any:
    return mp.exp(mp.fmul(x, x, exact=True)) * mp.erfc(x)


def _exact_log_ndtr(mp: Any, x: Any) -> Any:
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x))


def _exact_ndtri(mp: Any, p: Any) -> Any:
    """mpmath has no inverse for a tiny p. A step of Newton's doubles the digits that SciPy's guess has."""
    if p > 0.5:
        return -_exact_ndtri(mp, 1 - p)
    guess = mp.mpf(special.ndtri(float(p)))
    return guess - (mp.ncdf(guess) - p) / mp.npdf(guess)


def _exact_erfinv(mp: Any, y: Any) -> Any:
    guess = mp.mpf(special.erfinv(float(y)))
    return guess - (mp.erf(guess) - y) * mp.sqrt(mp.pi) / 2 * mp.exp(guess**2)


erf = Refined(special.erf, lambda mp, x: mp.erf(x), _has_square)
erfc = Refined(special.erfc, lambda mp, x: mp.erfc(x), _has_square)
erfcx = Refined(special.erfcx, _exact_erfcx, _has_square)
erfinv = Refined(special.erfinv, _exact_erfinv, lambda y: np.abs(y) < 1)
ndtr = Refined(special.ndtr, lambda mp, x: mp.ncdf(x), _has_square)
log_ndtr = Refined(special.log_ndtr, _exact_log_ndtr, _has_square)
ndtri = Refined(special.ndtri, _exact_ndtri, lambda p: (p > 0) & (p < 1))
