"""Modified Bessel functions of the first kind, and the Airy function."""

import torch

from opwright.catalog.families._elementwise import unary
from opwright.catalog.families._scipy import special
from opwright.inputs.domain import FINITE, Domain
from opwright.inputs.dtypes import BOOL, FULL_FLOATS, INTEGERS

_WITHOUT_HALVES = FULL_FLOATS + INTEGERS + BOOL

OPS = [
    unary(torch.special.modified_bessel_i0, special.i0, _WITHOUT_HALVES, domain=FINITE),
    unary(torch.special.modified_bessel_i1, special.i1, _WITHOUT_HALVES, domain=FINITE),
    # SciPy gives NaN from about a million on.
    unary(
        torch.special.airy_ai,
        lambda x: special.airy(x)[0],
        _WITHOUT_HALVES,
        domain=Domain(-1000, 1000, finite=True),
    ),
]
