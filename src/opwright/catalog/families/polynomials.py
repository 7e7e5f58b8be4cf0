"""The orthogonal polynomials."""

from dataclasses import replace

import torch

from opwright.catalog.families._common import ANY_FINITE, Function, as_exact
from opwright.catalog.families._elementwise import WITHOUT_HALVES
from opwright.catalog.families._recurrences import Recurrence, chebyshev, polynomial, shifted
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import Domain
from opwright.inputs.draw import Draw

#: Where the roots lie. A long recurrence magnifies the rounding of a sum such as 2 * x - 1, which the bound does not
#: see, so these points are on a grid.
_CENTRED = Domain(-1, 1, finite=True, step=2**-6)
_SHIFTED = Domain(0, 1, finite=True, step=2**-6)
_HERMITE = Domain(-16, 16, finite=True, step=2**-3)
_LAGUERRE = Domain(0, 64, finite=True, step=2**-3)


def _polynomial(fn: Function, recurrence: Recurrence, among_roots: Domain) -> OpInfo:
    """The recurrences that define them subtract infinities at an infinite x, and do not reach a negative degree."""

    def inputs(draw: Draw) -> Call:
        # Those that start at 0 add x to a constant. There, float32 loses bits even at a low degree.
        needs_grid = draw.dtype(WITHOUT_HALVES) == torch.float32 and among_roots.low == 0
        anywhere = replace(ANY_FINITE, step=among_roots.step) if needs_grid else ANY_FINITE
        if draw.choice("degrees", ("low", "high")) == "low":
            x, degrees = draw.tensor("x", domain=anywhere), (2, 0, 1, 5, 9)
        else:
            x, degrees = draw.tensor("x", domain=among_roots, max_size=300), (12, 25, 40, 51, 130)
        if draw.choice("n_is", ("tensor", "scalar")) == "scalar":
            return call(x, draw.choice("n", degrees))
        domain = Domain(min(degrees), max(degrees))
        return call(x, as_exact(draw.tensor("n", draw.broadcast("n", x.shape), dtype=torch.int64, domain=domain)))

    return OpInfo(fn, inputs, numpy=polynomial(recurrence))


_FIRST, _SECOND, _THIRD, _FOURTH = chebyshev(1, 0), chebyshev(2, 0), chebyshev(2, -1), chebyshev(2, 1)

OPS = [
    _polynomial(torch.special.chebyshev_polynomial_t, _FIRST, _CENTRED),
    _polynomial(torch.special.chebyshev_polynomial_u, _SECOND, _CENTRED),
    _polynomial(torch.special.chebyshev_polynomial_v, _THIRD, _CENTRED),
    _polynomial(torch.special.chebyshev_polynomial_w, _FOURTH, _CENTRED),
    _polynomial(torch.special.shifted_chebyshev_polynomial_t, shifted(_FIRST), _SHIFTED),
    _polynomial(torch.special.shifted_chebyshev_polynomial_u, shifted(_SECOND), _SHIFTED),
    _polynomial(torch.special.shifted_chebyshev_polynomial_v, shifted(_THIRD), _SHIFTED),
    _polynomial(torch.special.shifted_chebyshev_polynomial_w, shifted(_FOURTH), _SHIFTED),
    _polynomial(torch.special.hermite_polynomial_h, lambda k: (2, 0, 2 * k, 1), _HERMITE),
    _polynomial(torch.special.hermite_polynomial_he, lambda k: (1, 0, k, 1), _HERMITE),
    _polynomial(torch.special.laguerre_polynomial_l, lambda k: (-1, 2 * k + 1, k, k + 1), _LAGUERRE),
    _polynomial(torch.special.legendre_polynomial_p, lambda k: (2 * k + 1, 0, k, k + 1), _CENTRED),
]
