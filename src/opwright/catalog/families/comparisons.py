"""Comparisons, and logical and bitwise operators."""

import numpy as np
import torch

from opwright.catalog.families._elementwise import NOT_COMPLEX, binary, unary
from opwright.core.call import call
from opwright.inputs.dtypes import BOOL, INTEGERS
from opwright.inputs.spec import shaped
from opwright.judge.exact import exact

_UNORDERED = {"complex input": call(shaped(3, dtype=torch.complex64), 1)}
_NO_BITS = {"float input": call(shaped(3), 1)}

OPS = [
    binary(torch.eq, np.equal, judge=exact),
    binary(torch.lt, np.less, NOT_COMPLEX, judge=exact, invalid=_UNORDERED),
    unary(torch.isnan, np.isnan, judge=exact),
    binary(torch.logical_and, np.logical_and, judge=exact, scalar=False),
    binary(torch.bitwise_and, np.bitwise_and, INTEGERS + BOOL, judge=exact, invalid=_NO_BITS),
    binary(torch.bitwise_xor, np.bitwise_xor, INTEGERS + BOOL, judge=exact, invalid=_NO_BITS),
]
