"""Elementwise arithmetic on two or three operands."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import ANY_FINITE, Array, Function
from opwright.catalog.families._elementwise import NOT_COMPLEX, binary
from opwright.catalog.families._scipy import special
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import ANY, EXTREME, FINITE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, COMPLEX, FLOATS, FULL_FLOATS, INEXACT, INTEGERS, NUMBERS, REAL, DTypes
from opwright.inputs.spec import shaped
from opwright.judge.base import Judge, by_case
from opwright.judge.bound import pointwise, rounded
from opwright.judge.exact import bitwise, exact

_FLOAT, _INTEGER, _BOOL = shaped(3), shaped(3, dtype=torch.int64), shaped(3, dtype=torch.bool)


def _scaled_sum(draw: Draw, dtypes: Sequence[torch.dtype]) -> Call:
    dtype, alpha = draw.dtype(dtypes), draw.scalar("alpha")
    # Whether alpha * y overflows depends on whether it is fused with the sum. A bool alpha needs a bool result.
    domain, mixed = (EXTREME, True) if alpha is OMIT else (ANY, dtype != torch.bool)
    return call(*draw.operands("x", "y", dtypes=dtypes, domain=domain, mixed=mixed), alpha=alpha)


def _scaled(y: Any, alpha: complex | None) -> Any:
    return y if alpha is None else alpha * y


_SUM_JUDGE = by_case(lambda drawn: pointwise if "alpha" in drawn else rounded)
_FLOAT_ALPHA = {"float alpha for integers": call(_INTEGER, shaped(3, dtype=torch.int64), alpha=0.5)}


@opinfo(torch.add, numpy=lambda x, y, alpha=None: x + _scaled(y, alpha), judge=_SUM_JUDGE, invalid=_FLOAT_ALPHA)
def add(draw: Draw) -> Call:
    return _scaled_sum(draw, ALL)


@opinfo(
    torch.sub,
    numpy=lambda x, y, alpha=None: x - _scaled(y, alpha),
    judge=_SUM_JUDGE,
    invalid={**_FLOAT_ALPHA, "bool operand": call(_FLOAT, _BOOL)},
)
def sub(draw: Draw) -> Call:
    return _scaled_sum(draw, NUMBERS)


def _whole_division(draw: Draw, **options: Any) -> Call:
    dtype, dividend, divisor = draw.dtype(REAL), EXTREME, EXTREME
    if dtype in INTEGERS:
        # Integer division by zero is undefined, and so is the lowest integer over -1.
        dividend, divisor = Domain(low=torch.iinfo(dtype).min + dtype.is_signed), Domain(nonzero=True)
    return call(*draw.operands("x", "y", dtypes=REAL, domain=dividend, second_domain=divisor), **options)


def _div(x: Array, y: Any, rounding_mode: str | None = None) -> Array:
    if rounding_mode == "trunc":
        return np.trunc(x / y) if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y
    return x // y if rounding_mode == "floor" else x / y


# Truncation takes the rounded quotient. Floor division is that of the exact one, as in Python.
@opinfo(
    torch.div, numpy=_div, judge=by_case(lambda drawn: pointwise if drawn.get("rounding_mode") == "trunc" else rounded)
)
def div(draw: Draw) -> Call:
    mode = draw.option("rounding_mode", None, *(("trunc", "floor") if draw.dtype(ALL) in REAL else ()))
    if mode:
        return _whole_division(draw, rounding_mode=mode)
    return call(*draw.operands("x", "y", dtypes=ALL, domain=EXTREME), rounding_mode=mode)


def _pow(x: Any, y: Any) -> Array:
    # Whole arrays keep NumPy from its short cuts for scalar exponents, such as sqrt for 0.5.
    base, exponent = (np.array(each, ndmin=1) for each in np.broadcast_arrays(x, y))
    if np.result_type(base, exponent).kind == "i":
        # A negative power of an integer is truncated.
        power = np.where(exponent < 0, (np.abs(base) == 1) * base ** (exponent & 1), base ** np.maximum(exponent, 0))
    else:
        power = base**exponent
    return power.reshape(np.broadcast(x, y).shape)


@opinfo(torch.pow, numpy=_pow, judge=pointwise, invalid={"integer to a negative number": call(_INTEGER, -1)})
def pow_(draw: Draw) -> Call:
    dtype = draw.dtype(NUMBERS)
    # Complex powers of zero are undefined, so real operands, which may be zero, meet no complex ones.
    dtypes, domain = (NUMBERS, Domain(nonzero=True, moderate=True)) if dtype in COMPLEX else (REAL, EXTREME)
    x, y = draw.operands("x", "y", dtypes=dtypes, domain=domain)
    if not isinstance(y, (int, float)):
        return call(x, y)
    may_be_exponent = y >= 0 or dtype not in INTEGERS
    roles = ["exponent", "base"] if may_be_exponent else ["base"]
    return call(x, y) if draw.choice("scalar", roles) == "exponent" else call(y, x)


@opinfo(torch.ldexp, numpy=lambda x, exponent: x * np.exp2(exponent), judge=rounded)
def ldexp(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL, domain=EXTREME)
    dtype = draw.choice("exponent_dtype", (torch.int32, torch.int64, torch.int8, x.dtype))
    # It is defined as x * 2**exponent, so the power itself must not overflow.
    domain = Domain(low=-14, high=14, finite=True)
    return call(x, draw.tensor("exponent", draw.broadcast("exponent", x.shape, grow=True), dtype=dtype, domain=domain))


def _clamp(x: Array, min: Any = None, max: Any = None) -> Array:
    raised = x if min is None else np.maximum(x, min)
    return raised if max is None else np.minimum(raised, max)


@opinfo(torch.clamp, numpy=_clamp, judge=exact, invalid={"no bound": call(_FLOAT)})
def clamp(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, domain=EXTREME)
    names = draw.choice("bounds", {"both": ("min", "max"), "min": ("min",), "max": ("max",)})
    if draw.choice("bounds_are", ("numbers", "tensors")) == "numbers":
        return call(x, **{name: draw.scalar(name, optional=False) for name in names})
    return call(x, **{name: draw.tensor(name, draw.broadcast(name, x.shape), domain=EXTREME) for name in names})


def _lerp(start: Array, end: Array, weight: Any) -> Array:
    """From the nearer end, so that both ends are exact."""
    return np.where(np.abs(weight) < 0.5, start + weight * (end - start), end - (1 - weight) * (end - start))


@opinfo(torch.lerp, numpy=_lerp, judge=pointwise, invalid={"mixed dtypes": call(_FLOAT, _INTEGER, 0.5)})
def lerp(draw: Draw) -> Call:
    # Which infinities turn into NaN depends on the formula.
    start, end = draw.operands("start", "end", dtypes=INEXACT, domain=FINITE, mixed=False, scalar=False)
    if draw.choice("weight_is", ("number", "tensor")) == "number":
        return call(start, end, draw.choice("weight", (0.25, 0, 0.5, 0.75, 1, 2, -1.25)))
    return call(start, end, draw.tensor("weight", draw.broadcast("weight", start.shape), domain=FINITE))


@opinfo(torch.where, numpy=np.where, judge=bitwise, invalid={"float condition": call(_FLOAT, 1.0, 0.0)})
def where(draw: Draw) -> Call:
    x, y = draw.operands("x", "y", dtypes=ALL, domain=EXTREME)
    condition = draw.mask("condition", draw.broadcast("condition", x.shape, grow=True))
    return call(condition, x, y) if draw.choice("if_true", ("x", "y")) == "x" else call(condition, y, x)


def _logaddexp(x: Array, y: Array) -> Array:
    if not np.iscomplexobj(x):
        return np.logaddexp(x, y)
    larger, smaller = np.where(x.real < y.real, y, x), np.where(x.real < y.real, x, y)
    return larger + special.log1p(np.exp(smaller - larger))


@opinfo(torch.logaddexp, numpy=_logaddexp, judge=pointwise)
def logaddexp(draw: Draw) -> Call:
    # A half tensor with a complex one may promote to complex32, which has no kernel.
    dtypes = COMPLEX if draw.dtype(INEXACT) in COMPLEX else FLOATS
    return call(*draw.operands("x", "y", dtypes=dtypes, domain=EXTREME, scalar=False))


@opinfo(torch.rsub, numpy=lambda x, y, alpha=None: y - _scaled(x, alpha), judge=_SUM_JUDGE)
def rsub(draw: Draw) -> Call:
    return _scaled_sum(draw, NUMBERS)


def _three_operands(draw: Draw, dtypes: DTypes, last: Domain) -> Call:
    x = draw.tensor("x", dtypes=dtypes)
    y = draw.tensor("y", draw.broadcast("y", x.shape, grow=True))
    return call(x, y, draw.tensor("z", draw.broadcast("z", x.shape), domain=last), value=draw.scalar("value"))


@opinfo(torch.addcmul, numpy=lambda x, y, z, value=1: x + value * y * z, judge=pointwise)
def addcmul(draw: Draw) -> Call:
    return _three_operands(draw, NUMBERS, ANY)


@opinfo(
    torch.addcdiv,
    numpy=lambda x, y, z, value=1: x + value * y / z,
    judge=pointwise,
    invalid={"integers": call(_INTEGER, _INTEGER, _INTEGER)},
)
def addcdiv(draw: Draw) -> Call:
    return _three_operands(draw, INEXACT, Domain(nonzero=True))


def _nextafter(x: Array, y: Array, *, test_dtype: torch.dtype) -> Array:
    narrow = f"f{test_dtype.itemsize}"
    return np.nextafter(x.astype(narrow), y.astype(narrow))


@opinfo(torch.nextafter, numpy=_nextafter, judge=exact)
def nextafter(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=(*FULL_FLOATS, torch.float16), domain=EXTREME, grad=False)
    return call(x, draw.tensor("y", draw.broadcast("y", x.shape, grow=True), domain=EXTREME, grad=False))


def _of_one_dtype(
    fn: Function, numpy: Function, dtypes: DTypes, domain: Domain = EXTREME, judge: Judge = exact
) -> OpInfo:
    return binary(fn, numpy, dtypes, domain=domain, judge=judge, mixed=False, scalar=False)


OPS = [
    binary(torch.mul, np.multiply, judge=rounded),
    OpInfo(torch.floor_divide, _whole_division, numpy=partial(_div, rounding_mode="floor"), judge=rounded),
    OpInfo(torch.fmod, _whole_division, numpy=np.fmod, judge=rounded),
    OpInfo(torch.remainder, _whole_division, numpy=np.remainder, judge=rounded),
    binary(torch.gcd, np.gcd, INTEGERS, judge=exact, scalar=False),
    binary(torch.atan2, np.arctan2, NOT_COMPLEX, judge=rounded, scalar=False),
    binary(torch.hypot, np.hypot, FLOATS, judge=rounded, scalar=False),
    binary(torch.maximum, np.maximum, NOT_COMPLEX, judge=exact, scalar=False),
    binary(torch.minimum, np.minimum, NOT_COMPLEX, judge=exact, scalar=False),
    binary(torch.copysign, np.copysign, NOT_COMPLEX, judge=bitwise),
    binary(torch.fmax, np.fmax, NOT_COMPLEX, judge=exact, scalar=False),
    binary(torch.fmin, np.fmin, NOT_COMPLEX, judge=exact, scalar=False),
    binary(torch.clamp_min, np.maximum, REAL, judge=exact),
    binary(torch.clamp_max, np.minimum, REAL, judge=exact),
    # A multiple that overflows the dtype is undefined.
    binary(torch.lcm, np.lcm, INTEGERS, domain=Domain(-11, 11), judge=exact, scalar=False),
    binary(torch.logaddexp2, np.logaddexp2, FLOATS, scalar=False),
    binary(torch.float_power, _pow, NOT_COMPLEX),
    _of_one_dtype(torch.heaviside, lambda x, y: np.where(x == 0, y, x > 0), NOT_COMPLEX, ANY_FINITE),
    _of_one_dtype(torch.complex, lambda x, y: x + 1j * y, FULL_FLOATS, ANY_FINITE),
    _of_one_dtype(
        torch.polar,
        lambda size, angle: size * np.exp(1j * angle),
        FULL_FLOATS,
        Domain(low=0, finite=True, nonzero=True),
        pointwise,
    ),
]
