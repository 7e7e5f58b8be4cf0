"""Randomised singular value decompositions. They are exact for a matrix whose rank is at most `q`."""

from typing import Any

import torch

from opwright.catalog.families._common import FULL_INEXACT
from opwright.catalog.families._matrices import Claims, Tensors, of_rank
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped
from opwright.judge.base import Both, uninitialised
from opwright.judge.properties import properties

_DEFAULT_RANK = 6


def _sizes(draw: Draw) -> tuple[Shape, int, dict[str, Any]]:
    """The matrices' shape, their rank, and the options."""
    sides = draw.extent("rows", 2, 17), draw.extent("columns", 2, 17)
    q = draw.option("q", *(q for q in (2, 1, 7) if q <= min(sides)))
    rank = draw.integer("rank", 1, q or min(_DEFAULT_RANK, *sides))
    return (*draw.choice("batch", [(), (2,)]), *sides), rank, {"q": q, "niter": draw.option("niter", 1, 4)}


def low_rank_claims(out: Tensors, a: torch.Tensor, mean: torch.Tensor | int = 0, center: bool = False) -> Claims:
    u, s, v = out
    mean = a.mean(-2, keepdim=True) if center else mean
    return {
        "U S Vh is A less its mean": (u * s[..., None, :] @ v.mH + mean, a),
        "U is orthonormal": (u.mH @ u, torch.eye(u.shape[-1])),
        "V is orthonormal": (v.mH @ v, torch.eye(v.shape[-1])),
        "S descends to no less than 0": (s, s.abs().sort(descending=True).values),
    }


_JUDGE = Both(uninitialised, properties(low_rank_claims))


@opinfo(torch.svd_lowrank, judge=_JUDGE, invalid={"a vector": call(shaped(3))})
def svd_lowrank(draw: Draw) -> Call:
    draw.dtype(FULL_INEXACT)
    shape, rank, options = _sizes(draw)
    mean = draw.tensor("mean", shape, domain=MODERATE, grad=False, optional=True)
    # The factors of a matrix of deficient rank have no derivative.
    a = draw.tensor(
        "a",
        shape,
        domain=MODERATE,
        build=lambda a, mean=0: of_rank(a, rank) + mean,
        uses=[] if mean is OMIT else [mean],
        grad=False,
    )
    return call(a, **options, M=mean)


@opinfo(torch.pca_lowrank, judge=_JUDGE, invalid={"q above the rank": call(shaped(2, 3), 3)})
def pca_lowrank(draw: Draw) -> Call:
    draw.dtype(FULL_INEXACT)
    shape, rank, options = _sizes(draw)
    a = draw.tensor("a", shape, domain=MODERATE, build=lambda a: of_rank(a, rank), grad=False)
    return call(a, **options, center=draw.choice("center", (True, False)))
