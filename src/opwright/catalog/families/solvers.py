"""Inverses and solvers."""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import FULL_INEXACT, Array, adjoint
from opwright.catalog.families._matrices import (
    NOT_SQUARE,
    Claims,
    Tensors,
    built_matrix,
    dominant,
    indefinite,
    invertible,
    matrix_shape,
    of_rank,
    pivots,
    positive_definite,
    right_hand_side,
    succeeded,
    unpacked,
)
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import FINITE, MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.bound import normwise
from opwright.judge.properties import properties


@opinfo(
    torch.linalg.inv,
    numpy=np.linalg.inv,
    judge=normwise,
    invalid={**NOT_SQUARE, "singular": call(torch.zeros(2, 2))},
)
def inv(draw: Draw) -> Call:
    return call(built_matrix(draw, invertible))


def _solve(a: Array, b: Array, left: bool = True) -> Array:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return np.linalg.solve(a, b[..., None])[..., 0]
    return _divided(a, b, left)


@opinfo(
    torch.linalg.solve,
    numpy=_solve,
    judge=normwise,
    invalid={"not square": call(shaped(2, 3), shaped(2)), "singular": call(torch.zeros(2, 2), shaped(2))},
)
def solve(draw: Draw) -> Call:
    a, left = built_matrix(draw, invertible), draw.flag("left")
    batch, n, k = a.shape[:-2], a.shape[-1], draw.extent("k", high=67)
    sides = {"matrices": (*batch, n, k), "matrix": (n, k), "larger": (2, *batch, n, k)}
    if left is False:
        shape = draw.choice("b", {name: (*side[:-2], k, n) for name, side in sides.items()})
        draw.require(shape != a.shape[:-1])  # It would be read as vectors, which only stand on the right.
    else:
        shape = draw.choice("b", {**sides, "vector": (n,), "vectors": (*batch, n)})
    return call(a, draw.tensor("b", shape, domain=FINITE), left=left)


@opinfo(
    torch.linalg.inv_ex,
    numpy=lambda a, check_errors=False: succeeded(np.linalg.inv(a), a),
    judge=normwise,
    invalid=NOT_SQUARE,
)
def inv_ex(draw: Draw) -> Call:
    return call(built_matrix(draw, invertible), check_errors=draw.flag("check_errors"))


def _cholesky_factor(draw: Draw) -> tuple[TensorSpec, Any]:
    upper = draw.flag("upper")

    def factor(a: torch.Tensor) -> torch.Tensor:
        return torch.linalg.cholesky(positive_definite(a), upper=bool(upper))

    return built_matrix(draw, factor, structure="upper" if upper else "lower"), upper


def _cholesky_inverse(factor: Array, upper: bool = False) -> Array:
    return np.linalg.inv(adjoint(factor) @ factor if upper else factor @ adjoint(factor))


@opinfo(torch.cholesky_inverse, numpy=_cholesky_inverse, judge=normwise, invalid=NOT_SQUARE)
def cholesky_inverse(draw: Draw) -> Call:
    factor, upper = _cholesky_factor(draw)
    # A factor's diagonal is real, and finite differences of a complex one would not keep it so.
    return call(replace(factor, grad=not factor.dtype.is_complex), upper=upper)


@opinfo(torch.cholesky_solve, numpy=lambda b, factor, **how: _cholesky_inverse(factor, **how) @ b, judge=normwise)
def cholesky_solve(draw: Draw) -> Call:
    factor, upper = _cholesky_factor(draw)
    return call(right_hand_side(draw, factor), factor, upper=upper)


def _divided(a: Array, b: Array, left: bool) -> Array:
    return np.linalg.inv(a) @ b if left else b @ np.linalg.inv(a)


def _triangle(a: Array, upper: bool, unit: bool) -> Array:
    diagonal = np.eye(a.shape[-1], dtype=a.dtype) if unit else 0
    return (np.triu(a, int(unit)) if upper else np.tril(a, -int(unit))) + diagonal


def _solve_triangular(a: Array, b: Array, upper: bool, left: bool = True, unitriangular: bool = False) -> Array:
    return _divided(_triangle(a, upper, unitriangular), b, left)


@opinfo(
    torch.linalg.solve_triangular,
    numpy=_solve_triangular,
    judge=normwise,
    invalid={"not square": call(shaped(2, 3), shaped(2, 2), upper=True)},
)
def solve_triangular(draw: Draw) -> Call:
    a, left = built_matrix(draw, dominant), draw.flag("left")
    options = {"upper": draw.choice("upper", (False, True)), "unitriangular": draw.flag("unitriangular")}
    return call(a, right_hand_side(draw, a, left), left=left, **options)


def _triangular_solve(
    b: Array, a: Array, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Array, Array]:
    triangle = _triangle(a, upper, unitriangular)
    return _divided(triangle.swapaxes(-1, -2) if transpose else triangle, b, True), np.broadcast_to(
        a, (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:])
    )


def solution_alone(out: Tensors) -> Tensors:
    return out[:1]


def _copy_claims(out: Tensors, a: torch.Tensor) -> Claims:
    return {"the second output is a copy of A": (out[1], a)}


@opinfo(
    torch.triangular_solve,
    numpy=_triangular_solve,
    judge=properties(_copy_claims, unique=[0], invariant=solution_alone),
)
def triangular_solve(draw: Draw) -> Call:
    a = built_matrix(draw, dominant)
    return call(
        right_hand_side(draw, a), a, **{name: draw.flag(name) for name in ("upper", "transpose", "unitriangular")}
    )


def _lu_solve(lu: Array, swaps: Array, b: Array, left: bool = True, **how: bool) -> Array:
    a = reduce(np.matmul, unpacked(lu, swaps))
    return _divided(adjoint(a) if how.get("adjoint") else a, b, left)


@opinfo(torch.linalg.lu_solve, numpy=_lu_solve, judge=normwise)
def lu_solve(draw: Draw) -> Call:
    lu, left = built_matrix(draw, dominant), draw.flag("left")
    return call(lu, pivots(draw, lu), right_hand_side(draw, lu, left), left=left, adjoint=draw.flag("adjoint"))


@opinfo(torch.lu_solve, numpy=lambda b, lu, swaps: _lu_solve(lu, swaps, b), judge=normwise)
def old_lu_solve(draw: Draw) -> Call:
    lu = built_matrix(draw, dominant)
    return call(right_hand_side(draw, lu), lu, pivots(draw, lu))


#: Far above rounding errors, and far below the singular values that are not zero.
_CUTOFF = 0.01


def _of_any_rank(draw: Draw, *, has_cutoff: bool, hermitian: bool = False) -> TensorSpec:
    """The default cutoff is as small as rounding, so only a call that gives one has a certain deficient rank."""
    shape = matrix_shape(draw, square=hermitian)
    full = min(shape[-2:])
    rank = draw.choice("rank", {"full": full, "half": full // 2, "zero": 0}) if has_cutoff else full
    if hermitian:
        return built_matrix(draw, partial(indefinite, rank=rank), shape, structure="hermitian")
    return built_matrix(draw, partial(of_rank, rank=rank), shape)


def _pseudoinverse(a: Array, rcond: float = _CUTOFF, **_: Any) -> Array:
    return np.linalg.pinv(a, rcond)


@opinfo(torch.linalg.pinv, numpy=_pseudoinverse, judge=normwise, invalid={"a vector": call(shaped(3))})
def pinv(draw: Draw) -> Call:
    hermitian, cutoffs = draw.flag("hermitian"), {name: draw.option(name, _CUTOFF) for name in ("atol", "rtol")}
    a = _of_any_rank(draw, has_cutoff=_CUTOFF in cutoffs.values(), hermitian=bool(hermitian))
    return call(a, hermitian=hermitian, **cutoffs)


@opinfo(torch.pinverse, numpy=_pseudoinverse, judge=normwise)
def pinverse(draw: Draw) -> Call:
    rcond = draw.option("rcond", _CUTOFF)
    return call(_of_any_rank(draw, has_cutoff=rcond == _CUTOFF), rcond=rcond)


def _least_squares_claims(out: Tensors, a: torch.Tensor, b: torch.Tensor) -> Claims:
    """Which of the last three outputs are given depends on the driver and on the rank."""
    solution, residuals, rank, values = out
    claims = {}
    if residuals.numel():
        # A residual carries the rounding error of all of B.
        size = b.abs().square().sum(-2)
        claims["the residuals are those of X"] = residuals + size, (a @ solution - b).abs().square().sum(-2) + size
    if rank.numel():
        claims["the rank is that of A"] = rank, torch.linalg.matrix_rank(a, atol=0.5)
    if values.numel():
        claims["the singular values are those of A"] = values, torch.linalg.svdvals(a)
    return claims


@opinfo(
    torch.linalg.lstsq,
    numpy=lambda a, b, **_: _pseudoinverse(a) @ b,
    judge=properties(_least_squares_claims, unique=[0], invariant=solution_alone),
)
def lstsq(draw: Draw) -> Call:
    rcond, driver = draw.option("rcond", _CUTOFF), draw.option("driver", "gels", "gelsy", "gelsd", "gelss")
    # The gels driver is documented to assume full rank.
    a = _of_any_rank(draw, has_cutoff=rcond == _CUTOFF and driver != "gels")
    draw.require(a.numel)
    b = draw.tensor("b", (*a.shape[:-1], draw.extent("k", 1, 7)), domain=MODERATE)
    return call(a, b, rcond=rcond, driver=driver)


def _as_tensor(draw: Draw) -> tuple[TensorSpec, Shape]:
    """An invertible matrix whose rows and columns are each split over dimensions, and the shape of its rows."""
    draw.dtype(FULL_INEXACT)
    rows, columns = draw.choice(
        "split", {"6-2x3": ((6,), (2, 3)), "2x2-4": ((2, 2), (4,)), "2x3-3x2": ((2, 3), (3, 2))}
    )
    build = lambda a: invertible(a.reshape(math.prod(rows), -1)).reshape(a.shape)  # noqa: E731
    return built_matrix(draw, build, (*rows, *columns)), rows


@opinfo(
    torch.linalg.tensorinv,
    numpy=np.linalg.tensorinv,
    judge=normwise,
    invalid={"unequal sides": call(shaped(2, 3, 4), 1)},
)
def tensorinv(draw: Draw) -> Call:
    a, rows = _as_tensor(draw)
    return call(a, len(rows))


@opinfo(torch.linalg.tensorsolve, numpy=lambda a, b, dims=None: np.linalg.tensorsolve(a, b, dims), judge=normwise)
def tensorsolve(draw: Draw) -> Call:
    a, rows = _as_tensor(draw)
    return call(a, draw.tensor("b", rows, domain=FINITE), dims=draw.option("dims", (a.ndim - 1,)))
