"""Chebyshev polynomials of the third and fourth kinds, and those of every kind shifted to [0, 1]."""

from typing import Any

import torch

from opwright.catalog.families import special as special_family
from opwright.catalog.families._common import Array, Function
from opwright.catalog.families._derived import derived
from opwright.catalog.families._scipy import special
from opwright.core.opinfo import OpInfo


def _third_kind(n: Any, x: Array) -> Array:
    return special.eval_chebyu(n, x) - special.eval_chebyu(n - 1, x)


def _fourth_kind(n: Any, x: Array) -> Array:
    return special.eval_chebyu(n, x) + special.eval_chebyu(n - 1, x)


def _polynomial(fn: Function, evaluate: Function, *, shifted: bool = False) -> OpInfo:
    def reference(x: Array, n: Any) -> Array:
        return evaluate(n, 2 * x - 1 if shifted else x)

    return derived(fn, special_family, "special.chebyshev_polynomial_t", numpy=reference)


OPS = [
    _polynomial(torch.special.chebyshev_polynomial_v, _third_kind),
    _polynomial(torch.special.chebyshev_polynomial_w, _fourth_kind),
    _polynomial(torch.special.shifted_chebyshev_polynomial_t, special.eval_chebyt, shifted=True),
    _polynomial(torch.special.shifted_chebyshev_polynomial_u, special.eval_chebyu, shifted=True),
    _polynomial(torch.special.shifted_chebyshev_polynomial_v, _third_kind, shifted=True),
    _polynomial(torch.special.shifted_chebyshev_polynomial_w, _fourth_kind, shifted=True),
]
