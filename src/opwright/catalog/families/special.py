"""Special functions."""

import sys
from dataclasses import replace

import torch

from opwright.catalog.families import _error_functions as error
from opwright.catalog.families import _gamma_functions as gamma
from opwright.catalog.families._common import Function, as_exact
from opwright.catalog.families._elementwise import NOT_COMPLEX, WITHOUT_HALVES, binary, unary
from opwright.catalog.families._mpmath import Refined
from opwright.catalog.families._regions import bell_tails, in_regions, one, poles
from opwright.catalog.families._scipy import special
from opwright.catalog.families._tails import tails, tails_and_roots
from opwright.catalog.families._unheld import any_number
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, REAL
from opwright.inputs.spec import shaped
from opwright.judge.bound import relative

#: PyTorch sums the zeta function's terms one by one from a negative start up to zero, which takes hours from -1e12.
_FEW_NEGATIVE_TERMS = Domain(low=-64, extreme=True)
#: A negative operand gives NaN. Most are folded onto positive ones, or few pairs would have a value.
_MOSTLY_POSITIVE = Domain(low=-0.125, extreme=True)
_NOT_NEGATIVE = Domain(low=0, extreme=True)


@opinfo(torch.polygamma, numpy=gamma.polygamma, judge=tails_and_roots, invalid={"negative order": call(-1, shaped(3))})
def polygamma(draw: Draw) -> Call:
    n = draw.choice("n", (1, 0, 2, 3, 10, 40))
    domain = EXTREME if n < 2 else _FEW_NEGATIVE_TERMS
    # The reference sums dozens of powers for each element.
    x = draw.tensor("x", dtypes=NOT_COMPLEX, domain=domain, max_size=4099)
    return call(n, in_regions(draw, x, [poles]))


@opinfo(torch.mvlgamma, numpy=gamma.mvlgamma, judge=tails_and_roots, invalid={"no dimensions": call(torch.ones(3), 0)})
def mvlgamma(draw: Draw) -> Call:
    dtype, p = draw.dtype(REAL), draw.choice("p", (2, 1, 3, 12))
    # The docs leave it undefined up to (p - 1) / 2. The least operand is the next number after that.
    step = torch.finfo(dtype).eps if dtype in FLOATS else sys.float_info.epsilon
    return call(draw.tensor("x", domain=Domain(low=(p - 1) / 2 + step * p / 2, extreme=True)), p)


@opinfo(torch.special.zeta, numpy=gamma.zeta, judge=relative)
def zeta(draw: Draw) -> Call:
    if draw.dtype(WITHOUT_HALVES) in FLOATS and draw.choice("exponents", {"omitted": False, "whole": True}):
        # Only a whole exponent has powers of negative terms.
        y = draw.tensor("y", domain=_FEW_NEGATIVE_TERMS)
        x = draw.tensor("x", draw.broadcast("x", y.shape), dtype=torch.int64, domain=Domain(0, 24))
        return call(as_exact(x), y)
    x, y = draw.operands("x", "y", dtypes=WITHOUT_HALVES, domain=_MOSTLY_POSITIVE, second_domain=_NOT_NEGATIVE)
    # PyTorch has no derivative for the exponent.
    return call(replace(x, grad=False), y)


def _incomplete_gamma(fn: Function, reference: Function) -> OpInfo:
    # PyTorch has no derivative for the shape.
    return binary(fn, reference, FLOATS, domain=_MOSTLY_POSITIVE, judge=tails_and_roots, scalar=False, first_grad=False)


_entr = Refined(special.entr, lambda mp, x: -x * mp.log(x), lambda x: x > 0)
_xlogy = Refined(special.xlogy, lambda mp, x, y: x * mp.log(y), lambda x, y: y > 0)
_xlog1py = Refined(special.xlog1py, lambda mp, x, y: x * mp.log1p(y), lambda x, y: y > -1)

OPS = [
    unary(torch.special.erfcx, error.erfcx, WITHOUT_HALVES, judge=relative, regions=[bell_tails]),
    unary(torch.special.ndtr, error.ndtr, NOT_COMPLEX, judge=tails, regions=[bell_tails]),
    unary(torch.special.ndtri, error.ndtri, WITHOUT_HALVES, judge=relative, regions=[one]),
    unary(torch.special.log_ndtr, error.log_ndtr, WITHOUT_HALVES, judge=relative, regions=[bell_tails]),
    unary(torch.digamma, gamma.digamma, NOT_COMPLEX, judge=tails_and_roots, regions=[poles]),
    _incomplete_gamma(torch.igamma, gamma.igamma),
    _incomplete_gamma(torch.igammac, gamma.igammac),
    unary(torch.special.entr, _entr, NOT_COMPLEX, judge=tails),
    binary(torch.xlogy, _xlogy, NOT_COMPLEX, judge=tails_and_roots, offsets=any_number),
    binary(torch.special.xlog1py, _xlog1py, NOT_COMPLEX, judge=tails_and_roots, offsets=any_number),
]
