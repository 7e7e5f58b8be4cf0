"""`torch.special`."""

import scipy.special
import torch

from opwright.catalog.families._elementwise import NOT_COMPLEX, binary, unary
from opwright.inputs.domain import Domain
from opwright.inputs.dtypes import BOOL, FULL_FLOATS, INTEGERS

_WITHOUT_HALVES = FULL_FLOATS + INTEGERS + BOOL

OPS = [
    unary(torch.special.erfcx, scipy.special.erfcx, _WITHOUT_HALVES),
    binary(torch.special.xlog1py, scipy.special.xlog1py, NOT_COMPLEX),
    # The series is defined for a positive q. SciPy's sum of it breaks down for large exponents.
    binary(
        torch.special.zeta,
        scipy.special.zeta,
        _WITHOUT_HALVES,
        domain=Domain(low=0, high=16),
        second_domain=Domain(low=0, nonzero=True),
    ),
]
