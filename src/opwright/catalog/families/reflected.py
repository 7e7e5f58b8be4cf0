"""Reflected operators, which Python calls with the right operand first."""

import numpy as np
import torch

from opwright.catalog.families import arithmetic, products
from opwright.catalog.families._common import Function
from opwright.catalog.families._derived import derived, reference_in
from opwright.catalog.families._elementwise import binary
from opwright.catalog.families._unheld import any_number
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import BOOL, COMPLEX, INTEGERS, NUMBERS, REAL
from opwright.inputs.spec import shaped
from opwright.judge.bound import pointwise, rounded
from opwright.judge.exact import exact

_NO_BITS = {"floats": call(shaped(3), shaped(3))}


def _swapped(numpy: Function) -> Function:
    return lambda x, y: numpy(y, x)


@opinfo(torch.Tensor.__rmod__, numpy=_swapped(np.remainder), judge=rounded)
def rmod(draw: Draw) -> Call:
    dtype, dividend, divisor = draw.dtype(REAL), EXTREME, EXTREME
    if dtype in INTEGERS:
        # Integer division by zero is undefined, and so is the lowest integer over -1.
        dividend, divisor = Domain(low=torch.iinfo(dtype).min + dtype.is_signed), Domain(nonzero=True)
    return call(*draw.operands("x", "y", dtypes=REAL, domain=divisor, second_domain=dividend))


@opinfo(torch.Tensor.__rpow__, numpy=_swapped(reference_in(arithmetic, "pow")), judge=pointwise)
def rpow(draw: Draw) -> Call:
    # Complex powers of zero are undefined, so real operands, which may be zero, meet no complex ones.
    is_complex = draw.dtype(NUMBERS) in COMPLEX
    dtypes, domain = (NUMBERS, Domain(nonzero=True, moderate=True)) if is_complex else (REAL, EXTREME)
    return call(*draw.operands("x", "y", dtypes=dtypes, domain=domain))


OPS = [
    binary(torch.Tensor.__radd__, np.add, judge=rounded, offsets=any_number),
    binary(torch.Tensor.__rsub__, _swapped(np.subtract), NUMBERS, judge=rounded, offsets=any_number),
    binary(torch.Tensor.__rmul__, np.multiply, judge=rounded, offsets=any_number),
    binary(torch.Tensor.__rdiv__, _swapped(np.divide), judge=rounded, offsets=any_number),
    binary(torch.Tensor.__rand__, np.bitwise_and, INTEGERS + BOOL, judge=exact, invalid=_NO_BITS),
    binary(torch.Tensor.__ror__, np.bitwise_or, INTEGERS + BOOL, judge=exact, invalid=_NO_BITS),
    binary(torch.Tensor.__rxor__, np.bitwise_xor, INTEGERS + BOOL, judge=exact, invalid=_NO_BITS),
    derived(
        torch.Tensor.__rmatmul__,
        products,
        "matmul",
        lambda x, y: call(y, x),
        numpy=_swapped(np.matmul),
        invalid={"unequal inner extents": call(shaped(2, 3), shaped(3, 4))},
    ),
]
