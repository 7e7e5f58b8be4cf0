"""Special functions."""

import math
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, Function, as_exact
from opwright.catalog.families._elementwise import NOT_COMPLEX, binary, unary
from opwright.catalog.families._scipy import special
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import ANY, FINITE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import BOOL, FLOATS, FULL_FLOATS, INTEGERS, REAL
from opwright.inputs.spec import shaped
from opwright.judge.bound import pointwise, relative

_WITHOUT_HALVES = FULL_FLOATS + INTEGERS + BOOL


_ABOVE_ZERO = Domain(low=0.125, high=100, finite=True)


@opinfo(torch.polygamma, numpy=special.polygamma, judge=pointwise, invalid={"negative order": call(-1, shaped(3))})
def polygamma(draw: Draw) -> Call:
    return call(draw.choice("n", (1, 0, 2, 3)), draw.tensor("x", dtypes=NOT_COMPLEX, domain=_ABOVE_ZERO))


def _mvlgamma(x: Array, p: int) -> Any:
    return sum(special.gammaln(x - i / 2) for i in range(p)) + p * (p - 1) / 4 * math.log(math.pi)


@opinfo(torch.mvlgamma, numpy=_mvlgamma, invalid={"no dimensions": call(torch.ones(3), 0)})
def mvlgamma(draw: Draw) -> Call:
    p = draw.choice("p", (2, 1, 3))
    return call(draw.tensor("x", dtypes=REAL, domain=Domain(low=p / 2, finite=True)), p)


def _polynomial(fn: Function, evaluate: Function) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        x = draw.tensor("x", dtypes=FULL_FLOATS + INTEGERS, domain=Domain(-3, 3, finite=True, moderate=True))
        if draw.choice("n_is", ("tensor", "scalar")) == "scalar":
            return call(x, draw.choice("n", (2, 0, 1, 5, 9)))
        return call(x, as_exact(draw.tensor("n", draw.broadcast("n", x.shape), dtype=torch.int64, domain=Domain(0, 9))))

    return OpInfo(fn, inputs, numpy=lambda x, n: evaluate(n, x))


OPS = [
    unary(torch.special.erfcx, special.erfcx, _WITHOUT_HALVES, judge=relative),
    binary(torch.special.xlog1py, special.xlog1py, NOT_COMPLEX),
    # The series is defined for a positive q. SciPy's sum of it breaks down for large exponents.
    binary(
        torch.special.zeta,
        special.zeta,
        _WITHOUT_HALVES,
        domain=Domain(low=0, high=16),
        second_domain=Domain(low=0, nonzero=True),
        first_grad=False,
    ),
    unary(torch.digamma, special.digamma, NOT_COMPLEX, domain=ANY),
    unary(torch.special.entr, special.entr, NOT_COMPLEX),
    unary(torch.special.ndtr, special.ndtr, NOT_COMPLEX, judge=relative),
    unary(torch.special.ndtri, special.ndtri, _WITHOUT_HALVES),
    unary(torch.special.log_ndtr, special.log_ndtr, _WITHOUT_HALVES, domain=ANY, judge=relative),
    unary(torch.i0, special.i0, NOT_COMPLEX, domain=FINITE),
    unary(torch.special.i0e, special.i0e, NOT_COMPLEX, judge=relative),
    unary(torch.special.i1, special.i1, NOT_COMPLEX, domain=FINITE, judge=relative),
    unary(torch.special.i1e, special.i1e, NOT_COMPLEX, judge=relative),
    unary(torch.special.bessel_j0, special.j0, _WITHOUT_HALVES, domain=FINITE),
    unary(torch.special.bessel_j1, special.j1, _WITHOUT_HALVES, domain=FINITE),
    unary(torch.special.bessel_y0, special.y0, _WITHOUT_HALVES, domain=FINITE),
    unary(torch.special.bessel_y1, special.y1, _WITHOUT_HALVES, domain=FINITE),
    unary(torch.special.modified_bessel_k0, special.k0, _WITHOUT_HALVES, domain=ANY, judge=relative),
    unary(torch.special.modified_bessel_k1, special.k1, _WITHOUT_HALVES, domain=ANY, judge=relative),
    unary(torch.special.scaled_modified_bessel_k0, special.k0e, _WITHOUT_HALVES, domain=ANY, judge=relative),
    unary(torch.special.scaled_modified_bessel_k1, special.k1e, _WITHOUT_HALVES, domain=ANY, judge=relative),
    unary(torch.special.spherical_bessel_j0, lambda x: np.sinc(x / np.pi), _WITHOUT_HALVES, domain=FINITE),
    binary(torch.xlogy, special.xlogy, NOT_COMPLEX),
    binary(torch.igamma, special.gammainc, FLOATS, domain=_ABOVE_ZERO, scalar=False, first_grad=False),
    binary(torch.igammac, special.gammaincc, FLOATS, domain=_ABOVE_ZERO, scalar=False, first_grad=False),
    _polynomial(torch.special.chebyshev_polynomial_t, special.eval_chebyt),
    _polynomial(torch.special.chebyshev_polynomial_u, special.eval_chebyu),
    _polynomial(torch.special.hermite_polynomial_h, special.eval_hermite),
    _polynomial(torch.special.hermite_polynomial_he, special.eval_hermitenorm),
    _polynomial(torch.special.laguerre_polynomial_l, special.eval_laguerre),
    _polynomial(torch.special.legendre_polynomial_p, special.eval_legendre),
]
