"""The factorisation of symmetric and Hermitian matrices that need not be definite, and its solver."""

from dataclasses import replace

import numpy as np
import torch

from opwright.catalog.families._common import Array
from opwright.catalog.families._matrices import (
    NOT_SQUARE,
    Claims,
    Tensors,
    built_matrix,
    dominant,
    matrix_shape,
    near_identity,
    pivots,
)
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import FINITE
from opwright.inputs.draw import Draw
from opwright.inputs.spec import shaped
from opwright.judge.bound import normwise
from opwright.judge.properties import properties


def _to_factorise(draw: Draw) -> Call:
    shape, hermitian = matrix_shape(draw, high=17), draw.flag("hermitian")
    indefinite = draw.choice("indefinite", (True, False))

    def build(a: torch.Tensor) -> torch.Tensor:
        identity = torch.eye(a.shape[-1])
        small = near_identity(a + (a.mH if hermitian else a.mT)) - identity
        # Large elements on the antidiagonal force pivots of two rows.
        return small + (identity.flip(0) if indefinite else identity)

    return call(built_matrix(draw, build, shape), hermitian=hermitian)


def ldl_claims(out: Tensors, a: torch.Tensor, hermitian: bool = False) -> Claims:
    """It multiplies the factors out by itself, because `ldl_solve` corrupts the heap if the pivots are wrong."""
    factors, swaps, *info = out
    product = torch.zeros_like(factors)

    def mirror(m: torch.Tensor) -> torch.Tensor:
        return m.mH if hermitian else m.mT

    for batch in torch.ones(a.shape[:-2]).nonzero().tolist():
        packed, order, whole, end = (
            factors[tuple(batch)],
            swaps[tuple(batch)].tolist(),
            product[tuple(batch)],
            a.shape[-1],
        )
        while end > 0:
            start = end - 1 - (order[end - 1] < 0)
            block, step = packed[start:end, start:end], torch.eye(len(packed)).to(packed)
            whole[start:end, start:end] = block.tril() + mirror(block.tril(-1))
            step[end:, start:end] = packed[end:, start:end]
            rows = [end - 1, abs(order[end - 1]) - 1]
            step[rows] = step[rows[::-1]]
            whole[:], end = step @ whole @ mirror(step), start
    return {
        "the factors multiply to A": (product, a),
        "no error is reported": (info[0] if info else torch.tensor(0), torch.tensor(0)),
    }


ldl_factor = OpInfo(torch.linalg.ldl_factor, _to_factorise, judge=properties(ldl_claims), invalid=NOT_SQUARE)


@opinfo(torch.linalg.ldl_factor_ex, judge=properties(ldl_claims), invalid=NOT_SQUARE)
def ldl_factor_ex(draw: Draw) -> Call:
    drawn = _to_factorise(draw)
    return call(*drawn.args, **drawn.kwargs, check_errors=draw.flag("check_errors"))


def _multiplied_out(factors: Array, swaps: Array, hermitian: bool) -> Array:
    """The matrix that LAPACK's packed form stands for. A pair of negative pivots marks a block of two rows."""
    a, end = np.zeros_like(factors), len(factors)

    def mirror(m: Array) -> Array:
        return m.conj().T if hermitian else m.T

    while end:
        start = end - 1 - (swaps[end - 1] < 0)
        block, step = factors[start:end, start:end], np.eye(len(a), dtype=a.dtype)
        a[start:end, start:end] = np.tril(block) + mirror(np.tril(block, -1))
        step[end:, start:end] = factors[end:, start:end]
        rows = [end - 1, abs(swaps[end - 1]) - 1]
        step[rows] = step[rows[::-1]]
        a, end = step @ a @ mirror(step), start
    return a


def _ldl_solve(factors: Array, swaps: Array, b: Array, hermitian: bool = False) -> Array:
    a = np.empty_like(factors)
    for batch in np.ndindex(factors.shape[:-2]):
        a[batch] = _multiplied_out(factors[batch], swaps[batch], hermitian)
    return np.linalg.inv(a) @ b


def _in_pairs(swaps: torch.Tensor) -> torch.Tensor:
    """Each two rows become one block, which takes the second's swap."""
    paired = swaps.shape[-1] // 2 * 2
    return torch.cat([-swaps[..., 1:paired:2].repeat_interleave(2, -1), swaps[..., paired:]], -1)


@opinfo(
    torch.linalg.ldl_solve,
    numpy=_ldl_solve,
    judge=normwise,
    invalid={"not square": call(shaped(2, 3), torch.tensor([1, 2], dtype=torch.int32), shaped(2, 1))},
)
def ldl_solve(draw: Draw) -> Call:
    shape, hermitian, paired = matrix_shape(draw, high=17), draw.flag("hermitian"), draw.choice("paired", (False, True))

    def build(a: torch.Tensor) -> torch.Tensor:
        factors = dominant(a).tril()
        if hermitian and a.is_complex():
            factors.diagonal(0, -2, -1).imag.zero_()
        # The solver divides a block by its element off the diagonal.
        factors.diagonal(-1, -2, -1)[..., ::2] += 2 if paired else 0
        return factors

    factors = built_matrix(draw, build, shape)
    swaps = pivots(draw, factors)
    single = swaps.build
    assert single is not None
    swaps = replace(swaps, build=lambda numbers: _in_pairs(single(numbers))) if paired else swaps
    # Unlike the other solvers, it is not documented to broadcast.
    b = draw.tensor("b", (*shape[:-1], draw.extent("k", high=17)), domain=FINITE)
    return call(factors, swaps, b, hermitian=hermitian)
