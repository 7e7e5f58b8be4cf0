"""Operators on lists of tensors, in the overloads that optimizers and gradient clipping call."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from opwright.catalog.families import arithmetic
from opwright.catalog.families._common import Array, Function
from opwright.catalog.families._derived import reference_in
from opwright.catalog.families._lists import list_shapes, tensor_list
from opwright.catalog.families._reduction import wider_dtype
from opwright.catalog.families.distances import norm_of
from opwright.catalog.families.reductions import NEAR_ONE
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import ANY, EXTREME, FINITE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, BOOL, FLOATS, INEXACT, NUMBERS, REAL, DTypes
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.base import Judge
from opwright.judge.bound import close, pointwise, rounded
from opwright.judge.exact import bitwise, exact

_aten: Any = torch.ops.aten
_NONZERO = Domain(nonzero=True)


def _for_each(one: Function, *, in_place: bool) -> Function:
    """Applies `one` to the first items of all lists, then to the second, and so on. Other arguments are shared."""

    def reference(*args: Any, **options: Any) -> list[Array]:
        first = next(arg for arg in args if isinstance(arg, (list, tuple)))
        columns = (arg if isinstance(arg, (list, tuple)) else [arg] * len(first) for arg in args)
        results = [one(*row, **options) for row in zip(*columns, strict=True)]
        if not in_place:
            return results
        for target, result in zip(first, results, strict=True):
            target[...] = result
        return []

    return reference


def _entry(op: Any, one: Function, judge: Judge, **invalid: Call) -> Callable[[Function], OpInfo]:
    name = str(op).removeprefix("aten.").removesuffix(".default")
    numpy = _for_each(one, in_place=name.partition(".")[0].endswith("_"))
    return lambda inputs: OpInfo(op, inputs, numpy=numpy, judge=judge, invalid=invalid, name=name)


def _lists(draw: Draw, dtypes: DTypes, **domains: Domain) -> list[list[TensorSpec]]:
    shapes = list_shapes(draw, "x", dtypes)
    return [tensor_list(draw, name, shapes, domain=domain) for name, domain in domains.items()]


def _numbers(draw: Draw, name: str, tensors: Sequence[TensorSpec]) -> list[Any]:
    """Another one for each tensor."""
    return [draw.scalar(name, optional=False), 3, 5, 7][: len(tensors)]


_TOO_FEW = call([shaped(3), shaped(3)], [shaped(3)])


@_entry(_aten._foreach_add_.List, lambda x, y, alpha=1: x + alpha * y, pointwise, too_few=_TOO_FEW)
def add_list(draw: Draw) -> Call:
    return call(*_lists(draw, ALL, x=ANY, y=ANY), alpha=draw.scalar("alpha"))


@_entry(_aten._foreach_add_.Scalar, np.add, rounded, no_tensors=call([], 1))
def add_number(draw: Draw) -> Call:
    return call(*_lists(draw, ALL, x=EXTREME), draw.scalar("y", optional=False))


@_entry(_aten._foreach_mul_.Tensor, np.multiply, pointwise, several_factors=call([shaped(3)], shaped(3)))
def mul_by_tensor(draw: Draw) -> Call:
    return call(*_lists(draw, ALL, x=EXTREME), draw.tensor("y", (), domain=EXTREME))


@_entry(_aten._foreach_div_.ScalarList, np.divide, pointwise, too_few=call([shaped(3), shaped(3)], [2.0]))
def div_by_numbers(draw: Draw) -> Call:
    (x,) = _lists(draw, INEXACT, x=EXTREME)
    divisors = _numbers(draw, "y", x)
    # Complex division by zero is undefined.
    draw.require(divisors[0] != 0 or not x[0].dtype.is_complex)
    return call(x, divisors)


@_entry(_aten._foreach_addcmul_.Scalar, lambda x, y, z, value=1: x + value * y * z, pointwise)
def addcmul(draw: Draw) -> Call:
    return call(*_lists(draw, NUMBERS, x=ANY, y=ANY, z=ANY), value=draw.scalar("value"))


@_entry(_aten._foreach_addcdiv_.ScalarList, lambda x, y, z, value: x + value * y / z, pointwise)
def addcdiv(draw: Draw) -> Call:
    x, y, z = _lists(draw, INEXACT, x=ANY, y=ANY, z=_NONZERO)
    return call(x, y, z, _numbers(draw, "value", x))


@_entry(_aten._foreach_lerp_.Scalar, reference_in(arithmetic, "lerp"), pointwise)
def lerp(draw: Draw) -> Call:
    # Which infinities turn into NaN depends on the formula.
    return call(*_lists(draw, INEXACT, x=FINITE, end=FINITE), draw.choice("weight", (0.1, 0, 0.5, 0.75, 1, -1.25)))


@_entry(_aten._foreach_maximum_.List, np.maximum, exact, too_few=_TOO_FEW)
def maximum(draw: Draw) -> Call:
    return call(*_lists(draw, REAL + BOOL, x=EXTREME, y=EXTREME))


@_entry(_aten._foreach_copy_.default, lambda x, source, non_blocking=False: source, bitwise, too_few=_TOO_FEW)
def copy(draw: Draw) -> Call:
    shapes = list_shapes(draw, "x", ALL)
    x = tensor_list(draw, "x", shapes)
    # Mixed precision copies between the weights and their narrower twins.
    others = [dtype for dtype in FLOATS if dtype != x[0].dtype] if x[0].dtype in FLOATS else []
    source = tensor_list(draw, "source", shapes, dtype=draw.option("source_dtype", *others) or None, domain=EXTREME)
    return call(x, source, non_blocking=draw.flag("non_blocking"))


@_entry(_aten._foreach_sqrt.default, np.sqrt, rounded, no_tensors=call([]))
def sqrt(draw: Draw) -> Call:
    return call(*_lists(draw, ALL, x=EXTREME))


@_entry(_aten._foreach_pow.ScalarAndTensor, np.power, pointwise)
def powers_of_number(draw: Draw) -> Call:
    # An integer has no negative powers, and a complex power magnifies the rounding of a large exponent.
    (exponents,) = _lists(draw, ALL, x=EXTREME if draw.dtype(ALL) in FLOATS else Domain(0, 6, finite=True))
    # Adam raises a number just below 1. Single precision holds this one, since a power magnifies its rounding.
    bases = {"0.5": 0.5, "0.875": 0.875, "near_one": 1 - 2.0**-12, "2": 2, "1": 1, "0.0": 0.0}
    base = draw.choice("base", bases)
    draw.require(base or not exponents[0].dtype.is_complex)
    return call(base, exponents)


@_entry(
    _aten._foreach_norm.Scalar,
    lambda x, ord=2, dtype=None: norm_of(x, tuple(range(x.ndim)), False, ord),
    close,
    integers=call([shaped(3, dtype=torch.int64)]),
    maximum_of_nothing=call([shaped(0)], math.inf),
)
def norm(draw: Draw) -> Call:
    order = draw.option("ord", 2, 1, math.inf, 0, 3, 0.5, -math.inf)
    # The cube of a huge number overflows, and PyTorch does not promise to rescale.
    (x,) = _lists(draw, INEXACT, x=NEAR_ONE if order == 3 else ANY)
    draw.require(order is OMIT or math.isfinite(order) or all(spec.numel for spec in x))
    return call(x, ord=order, dtype=wider_dtype(draw, INEXACT))
