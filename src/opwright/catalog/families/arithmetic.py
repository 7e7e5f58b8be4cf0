"""Elementwise arithmetic on two operands."""

import numpy as np
import torch

from opwright.catalog.families._elementwise import binary
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, FLOATS, INTEGERS, REAL
from opwright.judge.bound import pointwise, rounded
from opwright.judge.exact import exact


@opinfo(torch.add, numpy=lambda x, y, alpha=True: x + alpha * y, judge=pointwise)
def add(draw: Draw) -> Call:
    x, y = draw.operands("x", "y", dtypes=ALL)
    mixed_bool = x.dtype == torch.bool and getattr(y, "dtype", x.dtype) != x.dtype
    return call(x, y) if mixed_bool else call(x, y, alpha=draw.scalar("alpha"))


def _division(draw: Draw) -> Call:
    # Integer division by zero raises, and the lowest integer over -1 is undefined.
    whole = draw.dtype(REAL) in INTEGERS
    divisor = Domain(nonzero=True) if whole else EXTREME
    return call(
        *draw.operands(
            "x", "y", dtypes=REAL, domain=Domain(low=-(2**31) + 1) if whole else EXTREME, second_domain=divisor
        )
    )


OPS = [
    binary(torch.mul, np.multiply),
    binary(torch.gcd, np.gcd, INTEGERS, judge=exact, scalar=False),
    binary(torch.logaddexp, np.logaddexp, FLOATS, scalar=False),
    OpInfo(torch.fmod, _division, numpy=np.fmod, judge=rounded),
    OpInfo(torch.remainder, _division, numpy=np.remainder, judge=rounded),
]
