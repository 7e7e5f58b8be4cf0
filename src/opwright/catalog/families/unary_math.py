"""Elementwise functions of one operand."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright.catalog.families import _bessel_functions as bessel
from opwright.catalog.families import _error_functions as error
from opwright.catalog.families import _exponentials as exponentials
from opwright.catalog.families import _gamma_functions as gamma
from opwright.catalog.families._common import ANY_FINITE, Array
from opwright.catalog.families._elementwise import NOT_COMPLEX, unary
from opwright.catalog.families._regions import bell_tails, exp_limit, one, poles
from opwright.catalog.families._scipy import special
from opwright.catalog.families._tails import tails, tails_and_roots
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, EXTREME
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import COMPLEX, FLOATS, NUMBERS, REAL
from opwright.inputs.spec import shaped
from opwright.judge.base import by_case
from opwright.judge.bound import pointwise, rounded
from opwright.judge.exact import bitwise, exact

_Ufunc = Callable[[Array], Array]


def _by_kind(real: _Ufunc, complex: _Ufunc) -> _Ufunc:
    return lambda x: complex(x) if np.iscomplexobj(x) else real(x)


def _to_whole(rounding: _Ufunc) -> _Ufunc:
    """NumPy before 2.1 rounds integers by way of floats, which cannot hold them all."""
    return lambda x: rounding(x) if x.dtype.kind == "f" else x


@opinfo(torch.round, numpy=np.round, judge=by_case(lambda drawn: pointwise if drawn.get("decimals") else bitwise))
def round_(draw: Draw) -> Call:
    decimals = draw.option("decimals", 0, 1, 3, -1, 7, -3) if draw.dtype(REAL) in FLOATS else OMIT
    # PyTorch warns that scaling by a power of ten may overflow.
    domain = ANY if decimals else EXTREME
    # Finite differences take steps as fine as those of the seventh decimal for a slope.
    return call(draw.tensor("x", domain=domain, grad=decimals != 7), decimals=decimals)


def _sign(x: Array) -> Array:
    """Unlike NumPy's, PyTorch's sign of NaN is 0."""
    return 1 * (x > 0) - (x < 0)


def _logit(x: Array, eps: float | None = None) -> Array:
    if eps is None:
        return exponentials.logit(x)
    # The upper limit comes from the lower one, since 1 - eps is rounded.
    limit = -special.logit(eps)
    return exponentials.logit(x.clip(0, 1)).clip(-limit, limit)


def _nan_to_num(x: Array, nan: float = 0, posinf: Any = None, neginf: Any = None, *, test_dtype: torch.dtype) -> Array:
    top = torch.finfo(test_dtype).max if is_inexact(test_dtype) else 0
    return np.nan_to_num(
        x, nan=nan, posinf=top if posinf is None else posinf, neginf=-top if neginf is None else neginf
    )


OPS = [
    unary(torch.abs, np.abs, NUMBERS, judge=by_case(lambda drawn: rounded if drawn["dtype"] in COMPLEX else bitwise)),
    unary(torch.neg, np.negative, NUMBERS, judge=bitwise, invalid={"bool input": call(shaped(3, dtype=torch.bool))}),
    unary(torch.sign, _sign, NOT_COMPLEX, judge=exact),
    unary(torch.floor, _to_whole(np.floor), REAL, judge=bitwise),
    unary(torch.ceil, _to_whole(np.ceil), REAL, judge=bitwise),
    unary(torch.trunc, _to_whole(np.trunc), REAL, judge=bitwise),
    unary(torch.sqrt, np.sqrt, judge=rounded, has_cuts=True),
    unary(torch.rsqrt, lambda x: 1 / np.sqrt(x), judge=rounded, has_cuts=True),
    unary(torch.reciprocal, lambda x: 1 / x, judge=rounded),
    unary(torch.exp, np.exp),
    unary(torch.expm1, _by_kind(exponentials.expm1, special.expm1), judge=tails, regions=[exp_limit]),
    unary(torch.log, np.log, has_cuts=True),
    unary(torch.log1p, _by_kind(exponentials.log1p, special.log1p), judge=tails, regions=[one], has_cuts=True),
    unary(torch.log2, np.log2),
    unary(torch.sin, np.sin),
    unary(torch.cos, np.cos),
    unary(torch.tan, np.tan),
    unary(torch.asin, np.arcsin, regions=[one], has_cuts=True),
    unary(torch.atan, np.arctan, has_cuts=True),
    unary(torch.sinh, np.sinh, regions=[exp_limit]),
    unary(torch.tanh, np.tanh),
    unary(torch.sigmoid, _by_kind(exponentials.sigmoid, lambda x: 1 / (1 + np.exp(-x))), judge=tails),
    unary(torch.erf, error.erf, NOT_COMPLEX, judge=tails),
    unary(torch.erfc, error.erfc, NOT_COMPLEX, judge=tails, regions=[bell_tails]),
    unary(torch.lgamma, gamma.lgamma, NOT_COMPLEX, judge=tails_and_roots, regions=[poles]),
    unary(torch.sgn, _by_kind(_sign, lambda x: np.where(x == 0, 0, x / np.abs(x))), judge=rounded),
    unary(torch.signbit, np.signbit, NOT_COMPLEX, judge=exact),
    unary(torch.frac, lambda x: x - np.trunc(x), FLOATS, judge=exact),
    # C leaves the exponent of an infinity or a NaN open.
    unary(torch.frexp, np.frexp, FLOATS, domain=ANY_FINITE, judge=exact),
    unary(torch.square, np.square, judge=rounded),
    unary(torch.angle, _by_kind(lambda x: np.where(np.isnan(x), x, np.pi * (x < 0)), np.angle)),
    unary(torch.deg2rad, np.deg2rad, NOT_COMPLEX, judge=rounded),
    unary(torch.rad2deg, np.rad2deg, NOT_COMPLEX, judge=rounded),
    unary(
        torch.nan_to_num, _nan_to_num, judge=exact, nan=(0.0, 2.0), posinf=(None, 7.0, 0.0), neginf=(None, -3.0, 0.0)
    ),
    unary(torch.exp2, np.exp2),
    unary(torch.log10, np.log10),
    unary(torch.acos, np.arccos, regions=[one], has_cuts=True),
    unary(torch.cosh, np.cosh, regions=[exp_limit]),
    unary(torch.asinh, np.arcsinh, has_cuts=True),
    unary(torch.acosh, np.arccosh, has_cuts=True),
    unary(torch.atanh, np.arctanh, regions=[one], has_cuts=True),
    unary(torch.sinc, _by_kind(bessel.sinc, np.sinc), judge=tails_and_roots),
    unary(torch.logit, _logit, NOT_COMPLEX, judge=tails_and_roots, regions=[one], eps=(None, 0.125, 0.25, 2**-14)),
    unary(torch.erfinv, error.erfinv, NOT_COMPLEX, judge=tails, regions=[one]),
]
