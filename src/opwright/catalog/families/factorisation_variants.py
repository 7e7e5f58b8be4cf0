"""Factorisations and solvers under their older names, and the forms that return an error code."""

from typing import Any

import torch

from opwright.catalog.families import factorisations, solvers
from opwright.catalog.families._derived import derived, drawn_by, reference_in
from opwright.catalog.families._matrices import Claims, Tensors, succeeded
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.draw import Draw
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.bound import normwise
from opwright.judge.properties import properties

_TO_PIVOT, _TO_SOLVE = drawn_by(factorisations, "linalg.lu_factor"), drawn_by(solvers, "linalg.solve")
_SOLVE = reference_in(solvers, "linalg.solve")


def _with(drawn: Call, **options: Any) -> Call:
    return call(*drawn.args, **drawn.kwargs, **options)


def packed_lu_claims(out: Tensors, a: torch.Tensor) -> Claims:
    p, lower, upper = torch.lu_unpack(out[0], out[1].int())
    return {
        "P L U is A": (p @ lower @ upper, a),
        "no error is reported": (out[2] if out[2:] else torch.tensor(0), torch.tensor(0)),
    }


@opinfo(
    torch.linalg.lu_factor_ex,
    judge=properties(packed_lu_claims),
    invalid={"singular": call(torch.zeros(2, 2), check_errors=True)},
)
def lu_factor_ex(draw: Draw) -> Call:
    return _with(_TO_PIVOT(draw), check_errors=draw.flag("check_errors"))


@opinfo(torch.lu, judge=properties(packed_lu_claims), invalid={"a vector": call(shaped(3))})
def old_lu(draw: Draw) -> Call:
    return _with(_TO_PIVOT(draw), get_infos=draw.flag("get_infos"))


@opinfo(
    torch.linalg.solve_ex,
    numpy=lambda a, b, left=True, check_errors=False: succeeded(_SOLVE(a, b, left), a),
    judge=normwise,
    invalid={"singular": call(torch.zeros(2, 2), shaped(2), check_errors=True)},
)
def solve_ex(draw: Draw) -> Call:
    return _with(_TO_SOLVE(draw), check_errors=draw.flag("check_errors"))


def _old_qr_arguments(a: TensorSpec, mode: Any = OMIT) -> Call:
    return call(a, some=mode and mode == "reduced")


OPS = [
    derived(torch.cholesky, factorisations, "linalg.cholesky"),
    derived(torch.qr, factorisations, "linalg.qr[mode!=r]", _old_qr_arguments),
]
