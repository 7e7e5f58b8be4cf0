"""Comparisons, and logical and bitwise operators."""

from dataclasses import replace

import numpy as np
import torch

from opwright.catalog.families._common import Array, any_tensor
from opwright.catalog.families._elementwise import NOT_COMPLEX, binary, unary
from opwright.catalog.families._unheld import any_number, unheld
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, BOOL, INTEGERS, REAL
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.exact import exact

_UNORDERED = {"complex input": call(shaped(3, dtype=torch.complex64), 1)}
_NO_BITS = {"float input": call(shaped(3), 1)}


#: Differences and thresholds of these are exact in every dtype, so rounding decides nothing.
_EIGHTHS = Domain(moderate=True, step=0.125)


def _shift(draw: Draw) -> Call:
    # The docs leave a negative count undefined, and one as large as the result's width.
    x, y = draw.operands("x", "y", dtypes=INTEGERS, domain=EXTREME, second_domain=Domain(0, 7))
    counts = Domain(0, 8 * x.dtype.itemsize - 1)
    if not isinstance(y, TensorSpec):
        return call(x, unheld(draw, "y", y, [counts.high - 3]))
    return call(x, replace(y, domain=counts) if y.dtype == x.dtype else y)


def _closeness(draw: Draw) -> Call:
    # With no relative margin, rounding decides nothing for integers of any size.
    if draw.dtype(ALL) in INTEGERS and draw.choice("integers", ("small", "any")) == "any":
        x, y = draw.operands("x", "y", dtypes=ALL, mixed=False, scalar=False)
        return call(x, y, rtol=0.0, atol=draw.option("atol", 0.0, 4.0))
    x, y = draw.operands("x", "y", dtypes=ALL, domain=_EIGHTHS, mixed=False, scalar=False)
    margins = {name: draw.option(name, 0.0, 0.25, 4.0) for name in ("rtol", "atol")}
    return call(x, y, **margins, equal_nan=draw.flag("equal_nan"))


def _isclose(x: Array, y: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Array:
    if x.dtype.kind != "i":
        return np.isclose(x, y, rtol, atol, equal_nan)
    # NumPy would round the integers to floats. Their distance always fits an unsigned one.
    distance = np.maximum(x, y).astype(np.uint64) - np.minimum(x, y).astype(np.uint64)
    return distance <= atol + rtol * np.abs(y.astype(np.float64))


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
    # Few elements are found among others unless both are on a grid.
    draw.dtype(REAL)
    domain = draw.choice("elements", {"eighths": _EIGHTHS, "any": EXTREME})
    number = draw.option("number", "x", "among")
    x = draw.scalar("x", optional=False) if number == "x" else draw.tensor("x", domain=domain)
    if number == "among":
        among = draw.scalar("among", optional=False)
    else:
        among = draw.tensor("among", (draw.extent("count", high=129),), domain=domain)
    return call(x, among, assume_unique=draw.option("assume_unique", False), invert=draw.flag("invert"))


OPS = [
    binary(torch.eq, np.equal, judge=exact, offsets=any_number),
    binary(torch.lt, np.less, NOT_COMPLEX, judge=exact, offsets=any_number, invalid=_UNORDERED),
    unary(torch.isnan, np.isnan, judge=exact),
    binary(torch.logical_and, np.logical_and, judge=exact, scalar=False),
    binary(torch.bitwise_and, np.bitwise_and, INTEGERS + BOOL, judge=exact, invalid=_NO_BITS),
    binary(torch.bitwise_xor, np.bitwise_xor, INTEGERS + BOOL, judge=exact, invalid=_NO_BITS),
    binary(torch.ne, np.not_equal, judge=exact, offsets=any_number),
    binary(torch.le, np.less_equal, NOT_COMPLEX, judge=exact, offsets=any_number, invalid=_UNORDERED),
    binary(torch.gt, np.greater, NOT_COMPLEX, judge=exact, offsets=any_number, invalid=_UNORDERED),
    binary(torch.ge, np.greater_equal, NOT_COMPLEX, judge=exact, offsets=any_number, invalid=_UNORDERED),
    OpInfo(torch.isclose, _closeness, numpy=_isclose, judge=exact),
    OpInfo(torch.allclose, _closeness, numpy=lambda x, y, **options: _isclose(x, y, **options).all(), judge=exact),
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
    OpInfo(torch.bitwise_left_shift, _shift, numpy=np.left_shift, judge=exact, invalid=_NO_BITS),
    OpInfo(torch.bitwise_right_shift, _shift, numpy=np.right_shift, judge=exact, invalid=_NO_BITS),
]
