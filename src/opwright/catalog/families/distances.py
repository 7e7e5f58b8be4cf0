"""Norms of vectors, and distances between them."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array
from opwright.catalog.families._reduction import REPEATED_DIM, Axes, reducing, wider_dtype
from opwright.catalog.families.products import batches
from opwright.catalog.families.reductions import NEAR_ONE, OF_INTEGERS
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, FINITE, MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, FULL_FLOATS, INEXACT, NUMBERS
from opwright.inputs.spec import shaped


def norm_of(x: Array, axes: Axes, keepdims: bool, ord: float = 2) -> Array:
    size = np.abs(x)
    if ord == 0:
        return (size != 0).sum(axes, keepdims=keepdims, dtype=size.dtype)
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(size, axes, keepdims=keepdims)
    return (size**ord).sum(axes, keepdims=keepdims) ** (1 / ord)


@opinfo(
    torch.linalg.vector_norm,
    numpy=reducing(norm_of),
    invalid={**REPEATED_DIM, **OF_INTEGERS, "maximum of nothing": call(shaped(0), ord=math.inf)},
)
def vector_norm(draw: Draw) -> Call:
    order = draw.option("ord", 2, 1, 0, math.inf, -math.inf, 3, 0.5, -1, -2)
    # The cube of a huge number overflows, and PyTorch does not promise to rescale.
    x = draw.tensor("x", dtypes=INEXACT, domain=NEAR_ONE if order == 3 else ANY)
    has_identity = order is OMIT or 0 <= order < math.inf
    dim = draw.dims("dim", of=x, nonempty=not has_identity, also=(OMIT, None))
    return call(x, ord=order, dim=dim, keepdim=draw.flag("keepdim"), dtype=wider_dtype(draw, INEXACT))


def cdist_of(x: Array, y: Array, p: float = 2, compute_mode: str = "") -> Array:
    gaps = np.abs(x[..., :, None, :] - y[..., None, :, :])
    if p == math.inf:
        return gaps.max(-1, initial=0)
    return np.sign(gaps).sum(-1) if p == 0 else (gaps**p).sum(-1) ** (1 / p)


_MODES = {
    "if_necessary": "use_mm_for_euclid_dist_if_necessary",
    "mm": "use_mm_for_euclid_dist",
    "direct": "donot_use_mm_for_euclid_dist",
}


@opinfo(
    torch.cdist,
    numpy=cdist_of,
    invalid={"negative p": call(shaped(2, 3), shaped(2, 3), p=-1.0), "vectors": call(shaped(3), shaped(3))},
)
def cdist(draw: Draw) -> Call:
    draw.dtype(FULL_FLOATS)
    p, mode = draw.option("p", 2.0, 1.0, 0.0, 0.5, 3.0, math.inf), draw.choice("mode", {OMIT: OMIT, **_MODES})
    x_batch, y_batch = batches(draw, draw.choice("x_rank", (2, 3, 4)), draw.choice("y_rank", (2, 3, 4)))
    k, m, n = draw.extent("k"), draw.extent("m"), draw.extent("n")
    return call(draw.tensor("x", (*x_batch, m, k)), draw.tensor("y", (*y_batch, n, k)), p=p, compute_mode=mode)


def _cosine_similarity(x: Array, y: Array, dim: int = 1, eps: float = 1e-8) -> Any:
    x, y = np.broadcast_arrays(*np.atleast_1d(x, y))
    x, y = (side / np.maximum(np.linalg.norm(side, axis=dim, keepdims=True), eps) for side in (x, y))
    return (x * y).sum(dim)


@opinfo(
    F.cosine_similarity, numpy=_cosine_similarity, invalid={"negative eps": call(shaped(2, 3), shaped(2, 3), eps=-1.0)}
)
def cosine_similarity(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS)
    y = draw.tensor("y", draw.broadcast("y", x.shape))
    dim = draw.dim("dim", of=x, also=[OMIT] if x.ndim > 1 else [])
    return call(x, y, dim=dim, eps=draw.option("eps", 1e-3, 2.0))


def _orders(draw: Draw, name: str = "p") -> Any:
    return draw.option(name, 2, 1, math.inf, 0.5, 1.5)


@opinfo(torch.norm, numpy=lambda x, p=2, **how: reducing(norm_of)(x, ord=2 if p == "fro" else p, **how))
def norm(draw: Draw) -> Call:
    x, p = draw.tensor("x", dtypes=INEXACT, nonempty=True), draw.option("p", "fro", 2, 1, 0, math.inf, 1.5)
    dim = draw.dim("dim", of=x, also=(OMIT, None))
    return call(x, p=p, dim=dim, keepdim=draw.flag("keepdim"), dtype=wider_dtype(draw, INEXACT))


@opinfo(torch.dist, numpy=lambda x, y, p=2: reducing(norm_of)(x - y, ord=p))
def dist(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=INEXACT, nonempty=True)
    return call(x, draw.tensor("y", draw.broadcast("y", x.shape, grow=True)), p=_orders(draw))


def _pairwise_distance(x: Array, y: Array, p: float = 2, eps: float = 1e-6, keepdim: bool = False) -> Array:
    return norm_of(x - y + eps, (-1,), keepdim, p)


@opinfo(F.pairwise_distance, numpy=_pairwise_distance)
def pairwise_distance(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=NUMBERS, rank=(1, 3), nonempty=True)
    y = draw.tensor("y", draw.broadcast("y", x.shape))
    draw.require(x.shape[-1] > 1)  # Between two equal numbers, the second derivative is rounding noise over eps.
    return call(x, y, p=_orders(draw), eps=draw.option("eps", 0.0, 0.5), keepdim=draw.flag("keepdim"))


@opinfo(
    F.pdist, numpy=lambda x, p=2: cdist_of(x, x, p)[np.triu_indices(len(x), 1)], invalid={"a vector": call(shaped(3))}
)
def pdist(draw: Draw) -> Call:
    draw.dtype(FULL_FLOATS)
    rows, columns = draw.extent("rows", high=17), draw.extent("columns", high=1025)
    return call(draw.tensor("x", (rows, columns)), p=_orders(draw))


def _renorm(x: Array, p: float, dim: int, maxnorm: float) -> Array:
    size = norm_of(x, tuple(axis for axis in range(x.ndim) if axis != dim % x.ndim), True, p)
    return x * np.where(size > maxnorm, maxnorm / (size + 1e-7), 1)


@opinfo(
    torch.renorm,
    numpy=_renorm,
    invalid={"a vector": call(shaped(3), 2, 0, 1.0), "zero power": call(shaped(2, 3), 0, 0, 1.0)},
)
def renorm(draw: Draw) -> Call:
    p = draw.choice("p", (2, 1, 3, math.inf))
    # The cube of a huge number overflows, and an infinite norm scales an infinity by zero.
    x = draw.tensor("x", dtypes=INEXACT, rank=(2, 6), nonempty=True, domain=MODERATE if p == 3 else FINITE)
    return call(x, p, draw.dim("dim", of=x), draw.choice("maxnorm", (1.3, 0.3, 40.1)))
