"""The Bessel functions, and the Airy function."""

import torch

from opwright.catalog.families import _bessel_functions as bessel
from opwright.catalog.families._elementwise import NOT_COMPLEX, WITHOUT_HALVES, unary
from opwright.catalog.families._regions import exp_limit
from opwright.catalog.families._tails import tails
from opwright.judge.bound import relative

# Beside a root, the bound allows what moving the operand does, so those that oscillate can be judged like the rest.
OPS = [
    unary(torch.special.bessel_j0, bessel.j0, WITHOUT_HALVES, judge=relative),
    unary(torch.special.bessel_j1, bessel.j1, WITHOUT_HALVES, judge=relative),
    unary(torch.special.bessel_y0, bessel.y0, WITHOUT_HALVES, judge=relative),
    unary(torch.special.bessel_y1, bessel.y1, WITHOUT_HALVES, judge=relative),
    unary(torch.special.spherical_bessel_j0, bessel.spherical_j0, WITHOUT_HALVES, judge=relative),
    unary(torch.special.airy_ai, bessel.airy_ai, WITHOUT_HALVES, judge=relative),
    unary(torch.i0, bessel.i0, NOT_COMPLEX, judge=tails, regions=[exp_limit]),
    unary(torch.special.i1, bessel.i1, NOT_COMPLEX, judge=tails, regions=[exp_limit]),
    unary(torch.special.i0e, bessel.i0e, NOT_COMPLEX, judge=tails),
    unary(torch.special.i1e, bessel.i1e, NOT_COMPLEX, judge=tails),
    unary(torch.special.modified_bessel_i0, bessel.i0, WITHOUT_HALVES, judge=relative, regions=[exp_limit]),
    unary(torch.special.modified_bessel_i1, bessel.i1, WITHOUT_HALVES, judge=relative, regions=[exp_limit]),
    unary(torch.special.modified_bessel_k0, bessel.k0, WITHOUT_HALVES, judge=relative),
    unary(torch.special.modified_bessel_k1, bessel.k1, WITHOUT_HALVES, judge=relative),
    unary(torch.special.scaled_modified_bessel_k0, bessel.k0e, WITHOUT_HALVES, judge=relative),
    unary(torch.special.scaled_modified_bessel_k1, bessel.k1e, WITHOUT_HALVES, judge=relative),
]
