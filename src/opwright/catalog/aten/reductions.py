"""Reductions, sorting, products, distances and transforms."""

from dataclasses import replace
from typing import Any

import numpy as np

from opwright.catalog.aten._borrowing import aten, like, same
from opwright.catalog.families._common import Array, as_tuple
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import FINITE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import COMPLEX, FULL_FLOATS, DTypes
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec
from opwright.judge.bound import normwise

_NORMS = ("backward", "ortho", "forward")


def _listed(x: TensorSpec, dim: Any = OMIT, **options: Any) -> Call:
    return call(x, dim=dim if dim is OMIT or dim is None else as_tuple(dim), **options)


def _in_place_of_dtype(x: TensorSpec, dim: int) -> Call:
    return call(x, dim, False)


def _cdist(x: TensorSpec, y: TensorSpec, p: float = 2.0, compute_mode: str = "") -> Call:
    return call(x, y, p, {"use_mm_for_euclid_dist": 1, "donot_use_mm_for_euclid_dist": 2}.get(compute_mode))


def _real_to_complex(x: Array, dims: Shape, norm: int, onesided: bool) -> Array:
    return (np.fft.rfftn if onesided else np.fft.fftn)(x, axes=dims, norm=_NORMS[norm])  # type: ignore[arg-type]


def _transformed(draw: Draw, dtypes: DTypes) -> tuple[TensorSpec, Shape, int]:
    x = draw.tensor("x", dtypes=dtypes, rank=(1, 4), nonempty=True, max_size=4099, domain=FINITE)
    return x, tuple(dim % x.ndim for dim in as_tuple(draw.dims("dim", of=x))), draw.choice("normalization", range(3))


@opinfo(aten._fft_r2c.default, numpy=_real_to_complex, judge=normwise)
def fft_r2c(draw: Draw) -> Call:
    return call(*_transformed(draw, FULL_FLOATS), draw.choice("onesided", (True, False)))


def _complex_to_real(x: Array, dims: Shape, norm: int, last: int) -> Array:
    return np.fft.irfftn(x, [*(x.shape[dim] for dim in dims[:-1]), last], dims, _NORMS[2 - norm])  # type: ignore[arg-type]


@opinfo(aten._fft_c2r.default, numpy=_complex_to_real, judge=normwise)
def fft_c2r(draw: Draw) -> Call:
    x, dims, norm = _transformed(draw, COMPLEX)
    half = x.shape[dims[-1]]
    return call(x, dims, norm, draw.choice("last", {"odd": 2 * half - 1, "even": max(1, 2 * half - 2)}))


OPS = [
    *same("argmax argmin cumsum topk mm bmm addmm"),
    like(aten.amax.default, "amax", _listed),
    like(aten.amin.default, "amin", _listed),
    like(aten.any.default, "any[dim=omitted]"),
    like(aten.any.dim, "any[dim!=omitted|None|(*)]"),
    like(aten.any.dims, "any", _listed),
    like(aten.sum.dim_IntList, "sum[dim!=omitted]", _listed),
    like(aten.mean.default, "mean[dim=omitted]"),
    like(aten.mean.dim, "mean[dim!=omitted]", _listed),
    like(aten.prod.default, "prod[dim=omitted]"),
    like(aten.prod.dim_int, "prod[dim!=omitted]"),
    like(aten.var.correction, "var[unbiased=omitted]", _listed),
    like(aten.var.dim, "var[dim!=omitted,correction=omitted]", _listed),
    like(aten.max.dim, "max[dim!=omitted]"),
    like(aten.min.dim, "min[dim!=omitted]"),
    like(aten.sort.default, "sort[stable=omitted]"),
    like(aten.nonzero.default, "nonzero[as_tuple=omitted]"),
    like(aten._softmax.default, "softmax[to=omitted]", _in_place_of_dtype),
    like(aten._log_softmax.default, "log_softmax[to=omitted]", _in_place_of_dtype),
    like(aten._cdist_forward.default, "cdist", _cdist),
    like(
        aten._pdist_forward.default,
        "pdist[x.layout=contiguous]",
        lambda x, **p: call(replace(x, only_contiguous=True), **p),
    ),
]
