"""Determinants, solvers and factorisations."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import FINITE, MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import COMPLEX, FULL_FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.bound import normwise
from opwright.judge.properties import properties

Tensors = Sequence[torch.Tensor]
Claims = dict[str, tuple[torch.Tensor, torch.Tensor]]
Build = Callable[[torch.Tensor], torch.Tensor]

_NOT_SQUARE = {"not square": call(shaped(2, 3)), "a vector": call(shaped(3))}

# Matrices that meet a condition by construction


def _near_identity(a: torch.Tensor) -> torch.Tensor:
    """Its singular values lie between 0.2 and 1.8."""
    norm = torch.linalg.matrix_norm(a, 2, keepdim=True) if a.numel() else torch.ones(())
    return torch.eye(*a.shape[-2:]) + 0.8 * a / norm.clamp(min=1)


def _invertible(a: torch.Tensor) -> torch.Tensor:
    # The large elements move off the diagonal, so that a solver has to pivot.
    return _near_identity(a).roll(1, -2)


def _positive_definite(a: torch.Tensor) -> torch.Tensor:
    return _near_identity(a + a.mH)


def _distinct_singular_values(a: torch.Tensor) -> torch.Tensor:
    u, s, vh = torch.linalg.svd(_near_identity(a), full_matrices=False)
    return u * torch.linspace(3, 1, s.shape[-1]) @ vh


def _distinct_eigenvalues(a: torch.Tensor) -> torch.Tensor:
    values, vectors = torch.linalg.eigh(a)
    half = vectors * torch.linspace(-1, 2, values.shape[-1]) @ vectors.mH
    return half + half.mH


def _shape(draw: Draw, *, square: bool = True, high: int = 67) -> Shape:
    draw.dtype(FULL_FLOATS + COMPLEX)
    rows = draw.extent("n", high=high)
    columns = rows if square else draw.extent("columns", high=high)
    return (*draw.choice("batch", [(), (1,), (3,), (2, 2), (0,)]), rows, columns)


def _matrix(draw: Draw, build: Build, shape: Shape | None = None, **more: Any) -> TensorSpec:
    return draw.tensor("a", shape or _shape(draw), domain=MODERATE, build=build, **more)


def _to_factorise(draw: Draw, shape: Shape, distinct: Build, **more: Any) -> TensorSpec:
    """Any finite matrix has factors, but they have derivatives only if its spectrum is distinct."""
    if draw.choice("spectrum", ("distinct", "any")) == "any":
        return draw.tensor("a", shape, domain=FINITE, grad=False)
    return _matrix(draw, distinct, shape, **more)


# Determinants and solvers


@opinfo(torch.linalg.det, numpy=np.linalg.det, aliases=[torch.det], invalid=_NOT_SQUARE)
def det(draw: Draw) -> Call:
    if draw.choice("matrix", ("invertible", "any")) == "any":
        return call(draw.tensor("a", _shape(draw, high=8), domain=MODERATE))
    return call(_matrix(draw, _invertible))


@opinfo(torch.linalg.slogdet, numpy=np.linalg.slogdet, aliases=[torch.slogdet], invalid=_NOT_SQUARE)
def slogdet(draw: Draw) -> Call:
    return call(_matrix(draw, _invertible))


@opinfo(
    torch.linalg.inv,
    numpy=np.linalg.inv,
    judge=normwise,
    aliases=[torch.inverse],
    invalid={**_NOT_SQUARE, "singular": call(torch.zeros(2, 2))},
)
def inv(draw: Draw) -> Call:
    return call(_matrix(draw, _invertible))


def _solve(a: np.ndarray, b: np.ndarray, left: bool = True) -> np.ndarray:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return np.linalg.solve(a, b[..., None])[..., 0]
    return np.linalg.inv(a) @ b if left else b @ np.linalg.inv(a)


@opinfo(
    torch.linalg.solve,
    numpy=_solve,
    judge=normwise,
    invalid={"not square": call(shaped(2, 3), shaped(2)), "singular": call(torch.zeros(2, 2), shaped(2))},
)
def solve(draw: Draw) -> Call:
    a, left = _matrix(draw, _invertible), draw.flag("left")
    batch, n, k = a.shape[:-2], a.shape[-1], draw.extent("k", high=67)
    sides = {"matrices": (*batch, n, k), "matrix": (n, k), "larger": (2, *batch, n, k)}
    if left is False:
        shape = draw.choice("b", {name: (*side[:-2], k, n) for name, side in sides.items()})
        draw.require(shape != a.shape[:-1])  # It would be read as vectors, which only stand on the right.
    else:
        shape = draw.choice("b", {**sides, "vector": (n,), "vectors": (*batch, n)})
    return call(a, draw.tensor("b", shape, domain=FINITE), left=left)


def _cholesky(a: np.ndarray, upper: bool = False) -> np.ndarray:
    return np.linalg.cholesky(a).conj().swapaxes(-1, -2) if upper else np.linalg.cholesky(a)


@opinfo(
    torch.linalg.cholesky,
    numpy=_cholesky,
    judge=normwise,
    invalid={**_NOT_SQUARE, "not positive definite": call(-torch.eye(2))},
)
def cholesky(draw: Draw) -> Call:
    return call(_matrix(draw, _positive_definite, structure="hermitian"), upper=draw.flag("upper"))


def _cholesky_inverse(factor: np.ndarray, upper: bool = False) -> np.ndarray:
    adjoint = factor.conj().swapaxes(-1, -2)
    return np.linalg.inv(adjoint @ factor if upper else factor @ adjoint)


@opinfo(torch.cholesky_inverse, numpy=_cholesky_inverse, judge=normwise, invalid=_NOT_SQUARE)
def cholesky_inverse(draw: Draw) -> Call:
    upper = draw.flag("upper")

    def factor(a: torch.Tensor) -> torch.Tensor:
        return torch.linalg.cholesky(_positive_definite(a), upper=bool(upper))

    return call(_matrix(draw, factor, structure="upper" if upper else "lower"), upper=upper)


# Factorisations whose signs, phases and bases are free


def qr_claims(out: Tensors, a: torch.Tensor, mode: str = "reduced") -> Claims:
    q, r = out
    claims = {"R is upper triangular": (r, r.triu()), "R has the Gram matrix of A": (r.mH @ r, a.mH @ a)}
    if mode == "r":
        return claims
    return {**claims, "Q R is A": (q @ r, a), "Q is orthonormal": (q.mH @ q, torch.eye(q.shape[-1]))}


def qr_with_positive_diagonal(out: Tensors) -> Tensors:
    q, r = out
    phase = r.diagonal(0, -2, -1).sgn()
    return q * phase[..., None, :], r * phase.conj()[..., None]


@opinfo(torch.linalg.qr, judge=properties(qr_claims, invariant=qr_with_positive_diagonal))
def qr(draw: Draw) -> Call:
    shape, mode = _shape(draw, square=False), draw.option("mode", "reduced", "complete", "r")
    has_derivative = mode != "r" and not (mode == "complete" and shape[-2] > shape[-1])
    return call(_to_factorise(draw, shape, _distinct_singular_values, grad=has_derivative), mode=mode)


def svd_claims(out: Tensors, a: torch.Tensor) -> Claims:
    u, s, vh = out
    return {
        "U S Vh is A": (u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :], a),
        "U is orthonormal": (u.mH @ u, torch.eye(u.shape[-1])),
        "Vh is orthonormal": (vh @ vh.mH, torch.eye(vh.shape[-2])),
    }


def svd_without_phases(out: Tensors) -> Tensors:
    u, s, vh = out
    return s, u[..., : s.shape[-1]] * s.cos()[..., None, :] @ vh[..., : s.shape[-1], :]


@opinfo(
    torch.linalg.svd,
    numpy=np.linalg.svd,
    judge=properties(svd_claims, unique=[1], invariant=svd_without_phases),
    invalid={"a vector": call(shaped(3))},
)
def svd(draw: Draw) -> Call:
    a = _to_factorise(draw, _shape(draw, square=False), _distinct_singular_values)
    return call(a, full_matrices=draw.flag("full_matrices"))


def eigh_claims(out: Tensors, a: torch.Tensor, triangle: str = "L") -> Claims:
    values, vectors = out
    below = a.tril(-1) if triangle == "L" else a.triu(1).mH
    whole = below + below.mH + a.diagonal(0, -2, -1).real.diag_embed()
    return {
        "V L Vh is A": (vectors * values[..., None, :] @ vectors.mH, whole),
        "V is orthonormal": (vectors.mH @ vectors, torch.eye(a.shape[-1])),
    }


def eigh_without_phases(out: Tensors) -> Tensors:
    values, vectors = out
    return values, vectors * values.cos()[..., None, :] @ vectors.mH


@opinfo(
    torch.linalg.eigh,
    numpy=np.linalg.eigh,
    judge=properties(eigh_claims, unique=[0], invariant=eigh_without_phases),
    invalid=_NOT_SQUARE,
)
def eigh(draw: Draw) -> Call:
    a = _to_factorise(draw, _shape(draw), _distinct_eigenvalues, structure="hermitian")
    return call(a, UPLO=draw.option("triangle", "L", "U"))
