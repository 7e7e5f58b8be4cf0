"""Products that a compiler or a mixture of experts fuses with more work."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opwright.catalog.families import activations
from opwright.catalog.families._common import Array
from opwright.catalog.families._derived import reference_in
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, FINITE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, HALVES
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped

_aten: Any = torch.ops.aten
#: The bytes between the lines of a grouped matrix must be a multiple of this.
_ALIGNMENT = 16
_GELU = reference_in(activations, "gelu")


def _addmm_activation(
    bias: Array, x: Array, y: Array, beta: float = 1, alpha: float = 1, use_gelu: bool = False
) -> Array:
    total = alpha * (x @ y) + (beta * bias if beta else 0)
    return _GELU(total) if use_gelu else np.maximum(total, 0)


@opinfo(
    _aten._addmm_activation.default,
    name="_addmm_activation",
    numpy=_addmm_activation,
    invalid={"bias too large": call(shaped(2, 2, 2), shaped(2, 2), shaped(2, 2))},
)
def addmm_activation(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    beta, alpha, use_gelu = draw.scalar("beta"), draw.scalar("alpha"), draw.flag("use_gelu")
    k, m, n = draw.extent("k"), draw.extent("m"), draw.extent("n")
    # At -inf, gelu is NaN by its formula and 0 by its limit. Whether a zero alpha hides NaN is left to the BLAS.
    domain = FINITE if use_gelu or alpha == 0 else ANY
    x, y = draw.tensor("x", (m, k), domain=domain), draw.tensor("y", (k, n), domain=domain)
    bias = draw.tensor("bias", draw.broadcast("bias", (m, n)), domain=FINITE if use_gelu else ANY)
    return call(bias, x, y, beta=beta, alpha=alpha, use_gelu=use_gelu)


def _grouped_mm(x: Array, y: Array, offs: Any = None, out_dtype: object = None) -> Array:
    """An operand without a dimension for the groups is cut into them at `offs`."""
    if offs is None:
        return x @ y
    groups = [slice(*ends) for ends in itertools.pairwise([0, *offs])]
    if y.ndim == 3:
        return np.concatenate([x[rows] @ each for rows, each in zip(groups, y, strict=True)])
    if x.ndim == 3:
        return np.concatenate([each @ y[:, columns] for columns, each in zip(groups, x, strict=True)], 1)
    return np.stack([x[:, terms] @ y[terms] for terms in groups])


def _aligned_matrices(draw: Draw, name: str, shape: Shape) -> TensorSpec:
    """It refuses all but row-major and column-major matrices with aligned lines."""
    spec = draw.tensor(name, shape, contiguous=True)
    layouts = ["contiguous", "offset"]
    if shape[-2] * spec.dtype.itemsize % _ALIGNMENT == 0:
        layouts.append("transposed")
    return replace(spec, layout=draw.choice(f"{name}_order", layouts))


def _group_ends(draw: Draw, groups: int, total: int, *, may_stop_short: bool) -> TensorSpec:
    """Some groups are empty. Rows and columns of the result that no group covers would be uninitialised."""
    stops_short = may_stop_short and draw.choice("stops_short", (False, True))

    def build(uniform: torch.Tensor) -> torch.Tensor:
        ends = (uniform * (total + 1)).long().sort().values
        if not stops_short:
            ends[-1] = total
        return ends

    spec = draw.index("offs", (groups,), below=total + 1, dtypes=(torch.int32,))
    draw.require(spec.layout != "expanded")
    return replace(spec, build=build, bound=None)


@opinfo(
    _aten._grouped_mm.default,
    name="_grouped_mm",
    numpy=_grouped_mm,
    invalid={
        "no offsets": call(shaped(4, 4), shaped(2, 4, 4)),
        "too few offsets": call(shaped(4, 4), shaped(2, 4, 4), torch.tensor([4], dtype=torch.int32)),
        "unequal extents": call(shaped(2, 4, 4), shaped(2, 8, 4)),
    },
)
def grouped_mm(draw: Draw) -> Call:
    dtype = draw.dtype((torch.float32, *HALVES))
    cut, groups = draw.choice("cut", ("m", "n", "k", "nothing")), draw.choice("groups", (3, 1, 8))
    block = _ALIGNMENT // dtype.itemsize
    sizes = {
        "m": draw.choice("m", (8, 1, 5, 40, 67)),
        "k": block * draw.choice("k_blocks", (1, 3, 17)),
        "n": block * draw.choice("n_blocks", (2, 1, 9)),
    }
    x_groups, y_groups = () if cut in ("m", "k") else (groups,), () if cut in ("n", "k") else (groups,)
    x = _aligned_matrices(draw, "x", (*x_groups, sizes["m"], sizes["k"]))
    y = _aligned_matrices(draw, "y", (*y_groups, sizes["k"], sizes["n"]))
    ends = _group_ends(draw, groups, sizes[cut], may_stop_short=cut == "k") if cut in sizes else OMIT
    return call(x, y, offs=ends, out_dtype=draw.choice("out_dtype", {OMIT: OMIT, "own": dtype}))
