"""Comparisons, and logical and bitwise operators."""

import numpy as np
import torch

from opwright.catalog.families._common import any_tensor
from opwright.catalog.families._elementwise import NOT_COMPLEX, binary, unary
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import BOOL, INTEGERS, REAL
from opwright.inputs.spec import shaped
from opwright.judge.exact import exact

_UNORDERED = {"complex input": call(shaped(3, dtype=torch.complex64), 1)}
_NO_BITS = {"float input": call(shaped(3), 1)}


#: Shifting by the dtype's width or more, or by a negative count, is undefined.
_SHIFTS = Domain(0, 7)
#: Differences and thresholds of these are exact in every dtype, so rounding decides nothing.
_EIGHTHS = Domain(moderate=True, step=0.125)


def _closeness(draw: Draw) -> Call:
    x, y = draw.operands("x", "y", dtypes=REAL, domain=_EIGHTHS, mixed=False, scalar=False)
    margins = {name: draw.option(name, 0.0, 0.25, 4.0) for name in ("rtol", "atol")}
    return call(x, y, **margins, equal_nan=draw.flag("equal_nan"))


def _but_for_the_last(values: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x.flatten()[:-1], values.flatten()[-1:]]).view(x.shape)


@opinfo(torch.equal, numpy=np.array_equal, judge=exact)
def equal(draw: Draw) -> Call:
    x = any_tensor(draw)
    copies = draw.choice("y_is", {"copy": lambda _, x: x, "nearly": _but_for_the_last})
    return call(x, draw.tensor("y", x.shape, build=copies, uses=[x]))


@opinfo(
    torch.isin, numpy=lambda x, among, assume_unique=False, invert=False: np.isin(x, among, invert=invert), judge=exact
)
def isin(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, domain=_EIGHTHS, grad=False)
    among = draw.tensor("among", (draw.extent("count", high=129),), domain=_EIGHTHS, grad=False)
    return call(x, among, assume_unique=draw.option("assume_unique", False), invert=draw.flag("invert"))


OPS = [
    binary(torch.eq, np.equal, judge=exact),
    binary(torch.lt, np.less, NOT_COMPLEX, judge=exact, invalid=_UNORDERED),
    unary(torch.isnan, np.isnan, judge=exact),
    binary(torch.logical_and, np.logical_and, judge=exact, scalar=False),
    binary(torch.bitwise_and, np.bitwise_and, INTEGERS + BOOL, judge=exact, invalid=_NO_BITS),
    binary(torch.bitwise_xor, np.bitwise_xor, INTEGERS + BOOL, judge=exact, invalid=_NO_BITS),
    binary(torch.ne, np.not_equal, judge=exact),
    binary(torch.le, np.less_equal, NOT_COMPLEX, judge=exact, invalid=_UNORDERED),
    binary(torch.gt, np.greater, NOT_COMPLEX, judge=exact, invalid=_UNORDERED),
    binary(torch.ge, np.greater_equal, NOT_COMPLEX, judge=exact, invalid=_UNORDERED),
    OpInfo(torch.isclose, _closeness, numpy=np.isclose, judge=exact),
    OpInfo(torch.allclose, _closeness, numpy=np.allclose, judge=exact),
    unary(torch.isinf, np.isinf, judge=exact),
    unary(torch.isfinite, np.isfinite, judge=exact),
    unary(torch.isposinf, np.isposinf, NOT_COMPLEX, judge=exact),
    unary(torch.isneginf, np.isneginf, NOT_COMPLEX, judge=exact),
    unary(torch.isreal, np.isreal, judge=exact),
    unary(torch.logical_not, np.logical_not, judge=exact),
    binary(torch.logical_or, np.logical_or, judge=exact, scalar=False),
    binary(torch.logical_xor, np.logical_xor, judge=exact, scalar=False),
    unary(torch.bitwise_not, np.invert, INTEGERS + BOOL, judge=exact, invalid={"float input": call(shaped(3))}),
    binary(torch.bitwise_or, np.bitwise_or, INTEGERS + BOOL, judge=exact, invalid=_NO_BITS),
    binary(torch.bitwise_left_shift, np.left_shift, INTEGERS, second_domain=_SHIFTS, judge=exact, invalid=_NO_BITS),
    binary(torch.bitwise_right_shift, np.right_shift, INTEGERS, second_domain=_SHIFTS, judge=exact, invalid=_NO_BITS),
]
