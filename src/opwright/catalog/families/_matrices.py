"""Matrices that meet a condition by construction."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, as_exact
from opwright.core.call import call
from opwright.inputs.domain import FINITE, MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import COMPLEX, FULL_FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped

Tensors = Sequence[torch.Tensor]

Claims = dict[str, tuple[torch.Tensor, torch.Tensor]]

Build = Callable[[torch.Tensor], torch.Tensor]

NOT_SQUARE = {"not square": call(shaped(2, 3)), "a vector": call(shaped(3))}


def near_identity(a: torch.Tensor) -> torch.Tensor:
    """Its singular values lie between 0.2 and 1.8."""
    norm = torch.linalg.matrix_norm(a, 2, keepdim=True) if a.numel() else torch.ones(())
    return torch.eye(*a.shape[-2:]) + 0.8 * a / norm.clamp(min=1)


def invertible(a: torch.Tensor) -> torch.Tensor:
    # The large elements move off the diagonal, so that a solver has to pivot.
    return near_identity(a).roll(1, -2)


def positive_definite(a: torch.Tensor) -> torch.Tensor:
    return near_identity(a + a.mH)


def distinct_singular_values(a: torch.Tensor) -> torch.Tensor:
    u, s, vh = torch.linalg.svd(near_identity(a), full_matrices=False)
    return u * torch.linspace(3, 1, s.shape[-1]) @ vh


def of_rank(a: torch.Tensor, rank: int) -> torch.Tensor:
    u, s, vh = torch.linalg.svd(distinct_singular_values(a), full_matrices=False)
    return u[..., :rank] * s[..., None, :rank] @ vh[..., :rank, :]


def indefinite(a: torch.Tensor, rank: int | None = None) -> torch.Tensor:
    """A Hermitian matrix with the singular values that `of_rank` gives. Its eigenvalues alternate in sign."""
    values, vectors = torch.linspace(3, 1, a.shape[-1])[:rank], torch.linalg.eigh(a)[1][..., :rank]
    values[::2] *= -1
    half = vectors * (values / 2) @ vectors.mH
    return half + half.mH


def distinct_eigenvalues(a: torch.Tensor) -> torch.Tensor:
    values, vectors = torch.linalg.eigh(a)
    half = vectors * torch.linspace(-1, 2, values.shape[-1]) @ vectors.mH
    return half + half.mH


def matrix_shape(draw: Draw, *, square: bool = True, high: int = 67) -> Shape:
    draw.dtype(FULL_FLOATS + COMPLEX)
    rows = draw.extent("n", high=high)
    columns = rows if square else draw.extent("columns", high=high)
    return (*draw.choice("batch", [(), (1,), (3,), (2, 2), (0,)]), rows, columns)


def built_matrix(draw: Draw, build: Build, shape: Shape | None = None, **more: Any) -> TensorSpec:
    return draw.tensor("a", shape or matrix_shape(draw), domain=MODERATE, build=build, **more)


def dominant(a: torch.Tensor) -> torch.Tensor:
    """Each diagonal element is the clear pivot of its column, and either triangle is well conditioned."""
    return torch.eye(*a.shape[-2:]) * 0.75 + near_identity(a) * 0.25


def right_hand_side(draw: Draw, a: TensorSpec, left: Any = True) -> TensorSpec:
    """Matrices that the inverse of `a` multiplies from the left, or else from the right."""
    n, k = a.shape[-1], draw.extent("k", high=17)
    batch = draw.choice("b", {"matrices": a.shape[:-2], "larger": (2, *a.shape[:-2]), "matrix": ()})
    return draw.tensor("b", (*batch, k, n) if left is False else (*batch, n, k), domain=FINITE)


def pivots(draw: Draw, lu: TensorSpec) -> TensorSpec:
    """Row swaps as LAPACK gives them: counted from 1, and each with the same row or a later one."""
    rows, count = lu.shape[-2], min(lu.shape[-2:])

    def build(any_numbers: torch.Tensor) -> torch.Tensor:
        return (any_numbers % max(rows, 1)).maximum(torch.arange(count)) + 1

    return as_exact(draw.tensor("pivots", (*lu.shape[:-2], count), dtype=torch.int32, domain=MODERATE, build=build))


def unpacked(lu: Array, swaps: Array) -> tuple[Array, Array, Array]:
    """P, L and U."""
    rows, count = lu.shape[-2], min(lu.shape[-2:])
    permutation = np.zeros((*lu.shape[:-1], rows), lu.dtype) + np.eye(rows, dtype=lu.dtype)
    for *batch, row in np.ndindex(swaps.shape):
        other, matrix = swaps[(*batch, row)] - 1, permutation[tuple(batch)]
        matrix[:, [row, other]] = matrix[:, [other, row]]
    return permutation, np.tril(lu[..., :count], -1) + np.eye(rows, count, dtype=lu.dtype), np.triu(lu[..., :count, :])


def succeeded(result: Array, a: Array) -> tuple[Array, Array]:
    """What an `_ex` operator returns: the result, and a zero error code for each matrix."""
    return result, np.zeros(a.shape[:-2], int)
