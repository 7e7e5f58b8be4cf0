"""Determinants, norms and functions of matrices."""

import math
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import FULL_INEXACT, Array
from opwright.catalog.families._matrices import (
    NOT_SQUARE,
    built_matrix,
    distinct_singular_values,
    dominant,
    indefinite,
    invertible,
    matrix_shape,
)
from opwright.catalog.families._reduction import wider_dtype
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import MODERATE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import HALVES, INEXACT, INTEGERS
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.bound import normwise
from opwright.judge.exact import exact


@opinfo(torch.linalg.det, numpy=np.linalg.det, invalid=NOT_SQUARE)
def det(draw: Draw) -> Call:
    if draw.choice("matrix", ("invertible", "any")) == "any":
        return call(draw.tensor("a", matrix_shape(draw, high=8), domain=MODERATE))
    return call(built_matrix(draw, invertible))


def _singular(draw: Draw) -> TensorSpec:
    """A column of zeros stays exact in any elimination. The logarithm is then -inf, and has no derivative."""
    return built_matrix(draw, lambda a: invertible(a) * (torch.arange(a.shape[-1]) != a.shape[-1] // 2), grad=False)


@opinfo(torch.linalg.slogdet, numpy=np.linalg.slogdet, invalid=NOT_SQUARE)
def slogdet(draw: Draw) -> Call:
    return call(_singular(draw) if draw.option("matrix", "singular") else built_matrix(draw, invertible))


@opinfo(torch.logdet, numpy=lambda a: np.log(np.linalg.det(a)), invalid=NOT_SQUARE)
def logdet(draw: Draw) -> Call:
    # A complex determinant stays away from zero and from the logarithm's branch cut.
    matrix = not draw.dtype(FULL_INEXACT).is_complex and draw.option("matrix", "singular", "either_sign")
    if matrix == "singular":
        return call(_singular(draw))
    return call(built_matrix(draw, invertible if matrix else dominant))


def _matrix_exp(a: Array) -> Array:
    import scipy.linalg  # It is slow to import.

    return scipy.linalg.expm(a) if a.size else a


@opinfo(torch.linalg.matrix_exp, numpy=_matrix_exp, judge=normwise, invalid=NOT_SQUARE)
def matrix_exp(draw: Draw) -> Call:
    draw.dtype(INEXACT)
    scale = draw.choice("scale", (1.0, 0.001, 0.05, 0.5, 4.0))
    return call(built_matrix(draw, lambda a: scale * invertible(a), matrix_shape(draw, high=17)))


@opinfo(
    torch.linalg.matrix_power,
    numpy=np.linalg.matrix_power,
    judge=normwise,
    invalid={"not square": call(shaped(2, 3), 2)},
)
def matrix_power(draw: Draw) -> Call:
    return call(built_matrix(draw, invertible), draw.choice("power", (2, 0, 1, 3, 5, -1, -2)))


def _rank(a: Array, hermitian: bool = False, **limits: float) -> Array:
    values = np.linalg.svd(a, compute_uv=False)
    return (values > np.maximum(limits.get("atol", 0), limits.get("rtol", 0) * values[..., :1])).sum(-1)


@opinfo(torch.linalg.matrix_rank, numpy=_rank, judge=exact, invalid={"a vector": call(shaped(3))})
def matrix_rank(draw: Draw) -> Call:
    # The singular values are spread from 1 to 3, and none is near a limit.
    hermitian = draw.flag("hermitian")
    shape = matrix_shape(draw, square=bool(hermitian), high=17)
    a = built_matrix(draw, indefinite if hermitian else distinct_singular_values, shape)
    limits = {name: draw.option(name, limit) for name, limit in (("atol", 1.55), ("rtol", 0.7))}
    return call(a, hermitian=hermitian, **limits)


_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
_SPECTRAL = ("nuc", 2, -2)


def _to_measure(draw: Draw, *, square: bool = False) -> TensorSpec:
    a = built_matrix(draw, distinct_singular_values, matrix_shape(draw, square=square, high=17))
    draw.require(min(a.shape[-2:]))
    return a


def _orders(draw: Draw) -> list[Any]:
    """Singular values have no half-precision kernel."""
    return [order for order in _ORDERS if draw.dtype(INEXACT) not in HALVES or order not in _SPECTRAL]


def _for_norm(draw: Draw, spectral: bool) -> TensorSpec:
    """Singular values have derivatives only if they are distinct. The other norms take any values."""
    if spectral:
        return _to_measure(draw)
    shape = matrix_shape(draw, square=False, high=17)
    draw.require(min(shape[-2:]))
    return draw.tensor("a", shape)


def _norm(a: Array, ord: Any = None, dim: Any = None, keepdim: bool = False, dtype: object = None) -> Array:
    return np.linalg.norm(a, ord, dim, keepdim)


@opinfo(
    torch.linalg.matrix_norm,
    numpy=lambda a, dim=(-2, -1), **how: _norm(a, dim=dim, **how),
    invalid={"a vector": call(shaped(3)), "no such order": call(shaped(2, 2), 3)},
)
def matrix_norm(draw: Draw) -> Call:
    order, dim = draw.option("ord", *_orders(draw)), draw.option("dim", (-2, -1), (-1, -2))
    a = _for_norm(draw, order in _SPECTRAL)
    return call(a, ord=order, dim=dim, keepdim=draw.flag("keepdim"), dtype=wider_dtype(draw, INEXACT))


@opinfo(torch.linalg.norm, numpy=_norm, invalid={"three dimensions": call(shaped(2, 2, 2), 2)})
def norm(draw: Draw) -> Call:
    draw.dtype(INEXACT)
    dim = draw.option("dim", -1, -2, (-2, -1))
    order = dim and draw.option("ord", *(_orders(draw) if isinstance(dim, tuple) else _ORDERS[2:]))
    a = _for_norm(draw, isinstance(dim, tuple) and order in _SPECTRAL)
    return call(a, ord=order, dim=dim, keepdim=draw.flag("keepdim"), dtype=wider_dtype(draw, INEXACT))


@opinfo(
    torch.linalg.cond,
    numpy=lambda a, p=None: np.linalg.cond(a, p).real,
    judge=normwise,
    invalid={"not square": call(shaped(2, 3), 1)},
)
def cond(draw: Draw) -> Call:
    return call(_to_measure(draw, square=True), p=draw.option("p", *_ORDERS))


@opinfo(
    torch.linalg.vander,
    numpy=lambda x, N=None: x[..., None] ** np.arange(N or x.shape[-1]),
    invalid={"one column": call(shaped(3), N=1)},
)
def vander(draw: Draw) -> Call:
    draw.dtype(FULL_INEXACT + INTEGERS)
    shape = (*draw.choice("batch", [(), (2,)]), draw.extent("n", 2, 8))
    # No power overflows.
    return call(draw.tensor("x", shape, domain=Domain(-9, 9, finite=True, moderate=True)), N=draw.option("N", 2, 5))
