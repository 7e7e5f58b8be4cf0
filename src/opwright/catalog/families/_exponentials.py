"""References for the functions that are made of exp and log, and exist because the plain formula loses its tails."""

from typing import Any

import numpy as np

from opwright.catalog.families._common import Array
from opwright.catalog.families._mpmath import Refined
from opwright.catalog.families._scipy import special


def _is_in_reach(*operands: Array) -> Array:
    """Beyond this, an exponential is 0 or infinite in any dtype, and mpmath spends long on its exponent."""
    return np.asarray((np.abs(operands) < 1e4).all(0))


def _exact_softplus(mp: Any, x: Any) -> Any:
    return mp.log1p(mp.exp(x))


def _exact_logaddexp(mp: Any, x: Any, y: Any) -> Any:
    return max(x, y) + _exact_softplus(mp, -abs(x - y))


expm1 = Refined(np.expm1, lambda mp, x: mp.expm1(x), _is_in_reach)
log1p = Refined(np.log1p, lambda mp, x: mp.log1p(x), lambda x: x > -1)
sigmoid = Refined(special.expit, lambda mp, x: mp.sigmoid(x), _is_in_reach)
logit = Refined(special.logit, lambda mp, p: mp.log(p / (1 - p)), lambda p: (p > 0) & (p < 1))
softplus = Refined(lambda x: np.logaddexp(0, x), _exact_softplus, _is_in_reach)
logaddexp = Refined(np.logaddexp, _exact_logaddexp, _is_in_reach)
logaddexp2 = Refined(
    np.logaddexp2, lambda mp, x, y: _exact_logaddexp(mp, x * mp.ln2, y * mp.ln2) / mp.ln2, _is_in_reach
)
