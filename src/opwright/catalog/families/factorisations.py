"""Factorisations. Where signs, phases, orders or bases are free, they are judged by their properties."""

from functools import partial
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, adjoint
from opwright.catalog.families._matrices import (
    NOT_SQUARE,
    Build,
    Claims,
    Tensors,
    built_matrix,
    distinct_eigenvalues,
    distinct_singular_values,
    dominant,
    matrix_shape,
    pivots,
    positive_definite,
    succeeded,
    unpacked,
)
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME, FINITE, MODERATE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.bound import normwise
from opwright.judge.exact import exact
from opwright.judge.properties import properties


def _to_factorise(draw: Draw, shape: Shape, distinct: Build, domain: Domain = FINITE, **more: Any) -> TensorSpec:
    """Any finite matrix has factors, but they have derivatives only if its spectrum is distinct."""
    if draw.choice("spectrum", ("distinct", "any")) == "any":
        return draw.tensor("a", shape, domain=domain, grad=False)
    return built_matrix(draw, distinct, shape, **more)


def _cholesky(a: Array, upper: bool = False) -> Array:
    return adjoint(np.linalg.cholesky(a)) if upper else np.linalg.cholesky(a)


@opinfo(
    torch.linalg.cholesky,
    numpy=_cholesky,
    judge=normwise,
    invalid={**NOT_SQUARE, "not positive definite": call(-torch.eye(2))},
)
def cholesky(draw: Draw) -> Call:
    return call(built_matrix(draw, positive_definite, structure="hermitian"), upper=draw.flag("upper"))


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
    shape, mode = matrix_shape(draw, square=False), draw.option("mode", "reduced", "complete", "r")
    # As documented, the other forms raise in the backward.
    has_derivative = mode != "r" and not (mode == "complete" and shape[-2] > shape[-1])
    return call(_to_factorise(draw, shape, distinct_singular_values, grad=has_derivative), mode=mode)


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
    a = _to_factorise(draw, matrix_shape(draw, square=False), distinct_singular_values)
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
    invalid=NOT_SQUARE,
)
def eigh(draw: Draw) -> Call:
    a = _to_factorise(draw, matrix_shape(draw), distinct_eigenvalues, structure="hermitian")
    return call(a, UPLO=draw.option("triangle", "L", "U"))


@opinfo(
    torch.linalg.cholesky_ex,
    numpy=lambda a, upper=False, check_errors=False: succeeded(_cholesky(a, upper), a),
    judge=normwise,
    invalid=NOT_SQUARE,
)
def cholesky_ex(draw: Draw) -> Call:
    a = built_matrix(draw, positive_definite, structure="hermitian")
    return call(a, upper=draw.flag("upper"), check_errors=draw.flag("check_errors"))


@opinfo(
    torch.linalg.svdvals,
    numpy=partial(np.linalg.svd, compute_uv=False),
    judge=normwise,
    invalid={"a vector": call(shaped(3))},
)
def svdvals(draw: Draw) -> Call:
    return call(_to_factorise(draw, matrix_shape(draw, square=False), distinct_singular_values))


def old_svd_claims(out: Tensors, a: torch.Tensor) -> Claims:
    u, s, v = out
    return {
        "U S Vh is A": (u[..., : s.shape[-1]] * s[..., None, :] @ v[..., : s.shape[-1]].mH, a),
        "U is orthonormal": (u.mH @ u, torch.eye(u.shape[-1])),
        "V is orthonormal": (v.mH @ v, torch.eye(v.shape[-1])),
    }


def old_svd_without_phases(out: Tensors) -> Tensors:
    u, s, v = out
    return s, u[..., : s.shape[-1]] * s.cos()[..., None, :] @ v[..., : s.shape[-1]].mH


@opinfo(
    torch.svd,
    numpy=lambda a, **_: np.linalg.svd(a),
    judge=properties(old_svd_claims, unique=[1], invariant=old_svd_without_phases),
)
def old_svd(draw: Draw) -> Call:
    a = _to_factorise(draw, matrix_shape(draw, square=False), distinct_singular_values)
    return call(a, some=draw.flag("some"), compute_uv=draw.option("compute_uv", True))


@opinfo(torch.linalg.eigvalsh, numpy=np.linalg.eigvalsh, judge=normwise, invalid=NOT_SQUARE)
def eigvalsh(draw: Draw) -> Call:
    a = _to_factorise(draw, matrix_shape(draw), distinct_eigenvalues, structure="hermitian")
    return call(a, UPLO=draw.option("triangle", "L", "U"))


def _diagonalisable(a: torch.Tensor) -> torch.Tensor:
    """Its eigenvalues are real and distinct."""
    return dominant(a) * torch.linspace(-1, 2, a.shape[-1]) @ dominant(a).inverse()


def eig_claims(out: Tensors, a: torch.Tensor) -> Claims:
    values, vectors = out
    return {
        "V L is A V": (
            vectors * values[..., None, :] + a.norm() * vectors,
            a.to(vectors) @ vectors + a.norm() * vectors,
        ),
        "each vector has length 1": (vectors.norm(dim=-2), torch.ones(a.shape[-1])),
    }


def eig_without_order(out: Tensors) -> Tensors:
    values, vectors = out
    return (vectors * values.cos()[..., None, :] @ vectors.inverse(),)


@opinfo(torch.linalg.eig, judge=properties(eig_claims, invariant=eig_without_order), invalid=NOT_SQUARE)
def eig(draw: Draw) -> Call:
    # Balancing a badly scaled matrix gives up the normwise accuracy that the claims ask for.
    return call(_to_factorise(draw, matrix_shape(draw, high=17), _diagonalisable, MODERATE))


def eigvals_claims(out: Tensors, a: torch.Tensor) -> Claims:
    ordered = out[0].gather(-1, out[0].real.argsort())
    return {"they are the eigenvalues that A was built from": (ordered, torch.linspace(-1, 2, a.shape[-1]).to(ordered))}


def eigvals_in_order(out: Tensors) -> Tensors:
    return (out[0].gather(-1, out[0].real.argsort()),)


@opinfo(torch.linalg.eigvals, judge=properties(eigvals_claims, invariant=eigvals_in_order), invalid=NOT_SQUARE)
def eigvals(draw: Draw) -> Call:
    return call(built_matrix(draw, _diagonalisable, matrix_shape(draw, high=17)))


def _to_pivot(draw: Draw) -> Call:
    a = built_matrix(draw, lambda a: dominant(a).roll(1, -2), matrix_shape(draw, square=False))
    return call(a, pivot=draw.option("pivot", True))


def lu_claims(out: Tensors, a: torch.Tensor) -> Claims:
    p, lower, upper = out if len(out) == 3 else torch.lu_unpack(out[0], out[1].int())
    return {
        "P L U is A": (p @ lower @ upper, a),
        "L is unit lower triangular": (lower, lower.tril(-1) + torch.eye(*lower.shape[-2:])),
        "U is upper triangular": (upper, upper.triu()),
    }


@opinfo(torch.linalg.lu, judge=properties(lu_claims), invalid={"a vector": call(shaped(3))})
def lu(draw: Draw) -> Call:
    if draw.option("matrix", "any"):
        # A singular matrix has factors too, but they have no derivative.
        return call(draw.tensor("a", matrix_shape(draw, square=False, high=17), domain=FINITE, grad=False))
    return _to_pivot(draw)


lu_factor = OpInfo(
    torch.linalg.lu_factor, _to_pivot, judge=properties(lu_claims), invalid={"singular": call(torch.zeros(2, 2))}
)


@opinfo(torch.lu_unpack, numpy=lambda lu, swaps, **_: unpacked(lu, swaps), judge=exact)
def lu_unpack(draw: Draw) -> Call:
    draw.dtype(ALL)
    packed = draw.tensor("lu", matrix_shape(draw, square=False), domain=EXTREME)
    return call(
        packed, pivots(draw, packed), **{name: draw.option(name, True) for name in ("unpack_data", "unpack_pivots")}
    )


def geqrf_claims(out: Tensors, a: torch.Tensor) -> Claims:
    r = out[0].triu()[..., : out[1].shape[-1], :]
    return {"R has the Gram matrix of A": (r.mH @ r, a.mH @ a)}


@opinfo(torch.geqrf, judge=properties(geqrf_claims))
def geqrf(draw: Draw) -> Call:
    return call(draw.tensor("a", matrix_shape(draw, square=False), domain=FINITE))


def _reflectors(draw: Draw) -> tuple[TensorSpec, TensorSpec]:
    *batch, rows, _ = matrix_shape(draw, high=17)
    columns = draw.integer("columns", min(rows, 1), rows)
    a = built_matrix(draw, dominant, (*batch, rows, columns))
    return a, draw.tensor("tau", (*batch, columns), domain=Domain(0.125, 0.5, finite=True, moderate=True))


def _reflection(a: Array, tau: Array) -> Array:
    identity = np.eye(a.shape[-2], dtype=a.dtype)
    product, vectors = (
        np.broadcast_to(identity, (*a.shape[:-1], len(identity))),
        np.tril(a, -1) + identity[:, : a.shape[-1]],
    )
    for k in range(tau.shape[-1]):
        product = product - tau[..., k, None, None] * product @ vectors[..., [k]] @ adjoint(vectors[..., [k]])
    return product


@opinfo(
    torch.linalg.householder_product,
    numpy=lambda a, tau: _reflection(a, tau)[..., : a.shape[-1]],
    judge=normwise,
    invalid={"wide": call(shaped(2, 3), shaped(2))},
)
def householder_product(draw: Draw) -> Call:
    return call(*_reflectors(draw))


def _ormqr(a: Array, tau: Array, b: Array, left: bool = True, transpose: bool = False) -> Array:
    q = adjoint(_reflection(a, tau)) if transpose else _reflection(a, tau)
    return q @ b if left else b @ q


@opinfo(torch.ormqr, numpy=_ormqr, judge=normwise)
def ormqr(draw: Draw) -> Call:
    (a, tau), left, k = _reflectors(draw), draw.flag("left"), draw.extent("k", high=7)
    b = draw.tensor("b", (*a.shape[:-2], k, a.shape[-2]) if left is False else (*a.shape[:-1], k), domain=FINITE)
    return call(a, tau, b, left=left, transpose=draw.flag("transpose"))
