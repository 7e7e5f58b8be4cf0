"""Elementwise arithmetic on two or three operands."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright.catalog.families import _exponentials as exponentials
from opwright.catalog.families._common import ANY_FINITE, Array, Function
from opwright.catalog.families._elementwise import NOT_COMPLEX, binary
from opwright.catalog.families._scipy import special
from opwright.catalog.families._tails import tails_and_roots
from opwright.catalog.families._unheld import any_number, below_zero, beyond_range, fraction, unheld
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
#: Complex powers of zero are undefined, so real operands, which may be zero, meet no complex ones.
_COMPLEX_POWERS = Domain(nonzero=True, moderate=True)


def _scaled_sum(draw: Draw, dtypes: Sequence[torch.dtype]) -> Call:
    dtype, alpha = draw.dtype(dtypes), draw.scalar("alpha")
    # Whether alpha * y overflows depends on whether it is fused with the sum. A bool alpha needs a bool result.
    domain, mixed = (EXTREME, True) if alpha is OMIT else (ANY, dtype != torch.bool)
    x, y = draw.operands("x", "y", dtypes=dtypes, domain=domain, mixed=mixed)
    return call(x, unheld(draw, "y", y, any_number(dtype) if alpha is OMIT else ()), alpha=alpha)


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
    x, y = draw.operands("x", "y", dtypes=REAL, domain=dividend, second_domain=divisor)
    y = unheld(draw, "y", y, [*fraction(dtype), *beyond_range(dtype)])
    if dtype in INTEGERS and isinstance(y, float):
        # The dividend becomes a float32, and rounding it would change the remainder altogether.
        x = replace(x, domain=Domain(-(2**20) if dtype.is_signed else 0, 2**20))
    return call(x, y, **options)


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
    x, y = draw.operands("x", "y", dtypes=ALL, domain=EXTREME)
    return call(x, unheld(draw, "y", y, any_number(x.dtype)), rounding_mode=mode)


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
    dtypes, domain = (NUMBERS, _COMPLEX_POWERS) if dtype in COMPLEX else (REAL, EXTREME)
    x, y = draw.operands("x", "y", dtypes=dtypes, domain=domain)
    if not isinstance(y, (int, float)):
        return call(x, y)
    y = unheld(draw, "y", y, fraction(dtype))
    may_be_exponent = y >= 0 or dtype not in INTEGERS
    roles = ["exponent", "base"] if may_be_exponent else ["base"]
    return call(x, y) if draw.choice("scalar", roles) == "exponent" else call(y, x)


@opinfo(torch.float_power, numpy=_pow, judge=pointwise)
def float_power(draw: Draw) -> Call:
    dtypes, domain = (ALL, _COMPLEX_POWERS) if draw.dtype(ALL) in COMPLEX else (NOT_COMPLEX, EXTREME)
    x, y = draw.operands("x", "y", dtypes=dtypes, domain=domain)
    return call(x, unheld(draw, "y", y, any_number(x.dtype)))


def _ldexp(x: Array, exponent: Array) -> Array:
    if x.dtype.kind == "c" or exponent.dtype.kind == "c":
        return x * np.exp2(exponent)
    whole = np.trunc(np.nan_to_num(exponent))
    return np.ldexp(x * np.exp2(exponent - whole), whole.clip(-4000, 4000).astype(np.int32))


@opinfo(torch.ldexp, numpy=_ldexp, judge=rounded)
def ldexp(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL, domain=EXTREME)
    dtype = draw.choice("exponent_dtype", (torch.int32, torch.int64, torch.int8, x.dtype))
    # A float times a whole power of two is C's ldexp. The rest is x * 2**exponent, so the power must not overflow.
    domain = ANY if x.dtype in FLOATS and dtype in INTEGERS else Domain(low=-14, high=14, finite=True)
    return call(x, draw.tensor("exponent", draw.broadcast("exponent", x.shape, grow=True), dtype=dtype, domain=domain))


@opinfo(torch.lcm, numpy=np.lcm, judge=exact)
def lcm(draw: Draw) -> Call:
    # A multiple that overflows the dtype is undefined.
    x, y = draw.operands("x", "y", dtypes=INTEGERS, domain=Domain(-11, 11), scalar=False)
    if x.dtype != y.dtype or not draw.choice("common_factor", {"omitted": False, "large": True}):
        return call(x, y)
    # The product of these overflows, and their least multiple does not.
    factor = torch.iinfo(x.dtype).max // (10 * 11)
    return call(*(replace(each, build=lambda values: values * factor) for each in (x, y)))


def _clamp(x: Array, min: Any = None, max: Any = None) -> Array:
    raised = x if min is None else np.maximum(x, min)
    return raised if max is None else np.minimum(raised, max)


@opinfo(torch.clamp, numpy=_clamp, judge=exact, invalid={"no bound": call(_FLOAT)})
def clamp(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, domain=EXTREME)
    names = draw.choice("bounds", {"both": ("min", "max"), "min": ("min",), "max": ("max",)})
    if draw.choice("bounds_are", ("numbers", "tensors")) == "numbers":
        numbers = {name: draw.scalar(name, optional=False) for name in names}
        # It refuses a number that is too large for the dtype. One that is too small means something only as the least.
        offsets = fraction(x.dtype) + (below_zero(x.dtype) if "min" in names else [])
        numbers[names[0]] = unheld(draw, names[0], numbers[names[0]], offsets)
        return call(x, **numbers)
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
        return exponentials.logaddexp(x, y)
    larger, smaller = np.where(x.real < y.real, y, x), np.where(x.real < y.real, x, y)
    return larger + special.log1p(np.exp(smaller - larger))


@opinfo(torch.logaddexp, numpy=_logaddexp, judge=tails_and_roots)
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
    if test_dtype != torch.bfloat16:
        narrow = f"f{test_dtype.itemsize}"
        return np.nextafter(x.astype(narrow), y.astype(narrow))
    # A bfloat16 is the upper half of a float32, so the next float32 is rounded onwards to one.
    start, step = x.astype(np.float32), np.nextafter(x.astype(np.float32), y.astype(np.float32))
    bits = np.asarray(step).view(np.uint32) + np.where(np.abs(step) > np.abs(start), 0xFFFF, 0).astype(np.uint32)
    return np.asarray(bits & np.uint32(0xFFFF0000)).view(np.float32)


@opinfo(torch.nextafter, numpy=_nextafter, judge=exact)
def nextafter(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS, domain=EXTREME)
    return call(x, draw.tensor("y", draw.broadcast("y", x.shape, grow=True), domain=EXTREME))


def _complex(real: Array, imaginary: Array) -> Array:
    """A product with 1j would turn an infinity into NaN."""
    return np.stack(np.broadcast_arrays(real, imaginary), -1).view(np.complex128)[..., 0]


def _of_one_dtype(
    fn: Function, numpy: Function, dtypes: DTypes, first: Domain, second: Domain, judge: Judge = exact
) -> OpInfo:
    return binary(fn, numpy, dtypes, domain=first, second_domain=second, judge=judge, mixed=False, scalar=False)


OPS = [
    binary(torch.mul, np.multiply, judge=rounded, offsets=any_number),
    OpInfo(torch.floor_divide, _whole_division, numpy=partial(_div, rounding_mode="floor"), judge=rounded),
    OpInfo(torch.fmod, _whole_division, numpy=np.fmod, judge=rounded),
    OpInfo(torch.remainder, _whole_division, numpy=np.remainder, judge=rounded),
    binary(torch.gcd, np.gcd, INTEGERS, judge=exact, scalar=False),
    binary(torch.atan2, np.arctan2, NOT_COMPLEX, judge=rounded, scalar=False),
    binary(torch.hypot, np.hypot, FLOATS, judge=rounded, scalar=False),
    binary(torch.maximum, np.maximum, NOT_COMPLEX, judge=exact, scalar=False),
    binary(torch.minimum, np.minimum, NOT_COMPLEX, judge=exact, scalar=False),
    binary(torch.copysign, np.copysign, NOT_COMPLEX, judge=bitwise, offsets=any_number),
    binary(torch.fmax, np.fmax, NOT_COMPLEX, judge=exact, scalar=False),
    binary(torch.fmin, np.fmin, NOT_COMPLEX, judge=exact, scalar=False),
    binary(torch.clamp_min, np.maximum, REAL, judge=exact, offsets=fraction),
    binary(torch.clamp_max, np.minimum, REAL, judge=exact, offsets=fraction),
    binary(torch.logaddexp2, exponentials.logaddexp2, FLOATS, judge=tails_and_roots, scalar=False),
    # The docs give no step for NaN.
    _of_one_dtype(torch.heaviside, lambda x, y: np.where(x == 0, y, x > 0), NOT_COMPLEX, ANY_FINITE, EXTREME),
    _of_one_dtype(torch.complex, _complex, (*FULL_FLOATS, torch.float16), EXTREME, EXTREME),
    # The docs leave a negative size and an infinite angle undefined.
    _of_one_dtype(
        torch.polar,
        lambda size, angle: size * np.exp(1j * angle),
        FULL_FLOATS,
        Domain(low=0, finite=True, extreme=True),
        ANY_FINITE,
        pointwise,
    ),
]
