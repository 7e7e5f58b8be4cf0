"""Overloads outside Core ATen that only autograd, decompositions and distributed training call.

Their names lack the prefix, so that `aten.*` selects Core ATen alone.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opwright.catalog.families import activations
from opwright.catalog.families._common import Array, any_tensor
from opwright.catalog.families._derived import derived
from opwright.catalog.families.activations import softmax_of
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import EXTREME, FINITE, MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.bound import pointwise
from opwright.judge.exact import bitwise

_aten: Any = torch.ops.aten


def _safe_softmax(x: Array, dim: int, dtype: object = None) -> Array:
    all_hidden = (np.atleast_1d(x) == -np.inf).all(dim, keepdims=True)
    return np.where(all_hidden, 0, softmax_of(x, dim)).reshape(x.shape)


safe_softmax = derived(_aten._safe_softmax.default, activations, "softmax", name="_safe_softmax", numpy=_safe_softmax)


def _softmax_backward(grad: Array, shares: Array, dim: int, input_dtype: object) -> Array:
    return (shares * (grad - np.atleast_1d(grad * shares).sum(dim, keepdims=True))).reshape(grad.shape)


@opinfo(_aten._softmax_backward_data.default, name="_softmax_backward_data", numpy=_softmax_backward)
def softmax_backward(draw: Draw) -> Call:
    grad = draw.tensor("grad", dtypes=FLOATS, domain=FINITE)
    dim = draw.dim("dim", of=grad)
    return call(
        grad, draw.tensor("shares", grad.shape, domain=MODERATE, build=lambda x: x.softmax(dim)), dim, grad.dtype
    )


@opinfo(
    _aten.native_dropout_backward.default,
    name="native_dropout_backward",
    numpy=lambda grad, mask, scale: grad * mask * scale,
    judge=pointwise,
)
def dropout_backward(draw: Draw) -> Call:
    grad = draw.tensor("grad", dtypes=ALL)
    return call(grad, draw.mask("mask", grad.shape), draw.choice("scale", (2.0, 1.0, 1.25, 0.0)))


def _masked_places(draw: Draw, x: TensorSpec) -> tuple[TensorSpec, list[TensorSpec], Shape]:
    """A mask, indices into the leading dimensions, and the shape of what they select."""
    count, indexed = draw.extent("count", high=67), draw.integer("indexed", 1, min(x.ndim, 2))
    shape = (count, *x.shape[indexed:])
    # As the names say, an index out of range need not raise. A negative one is out of range, though eager wraps it.
    indices = [replace(draw.index(f"i{dim}", (count,), below=x.shape[dim]), bound=None) for dim in range(indexed)]
    return (
        draw.mask("mask", draw.choice("mask", {"full": shape, "rows": (count, *[1] * (len(shape) - 1))})),
        indices,
        shape,
    )


@opinfo(
    _aten._unsafe_masked_index.default,
    name="_unsafe_masked_index",
    numpy=lambda x, mask, indices, fill: np.where(mask, x[tuple(indices)], fill),
    judge=bitwise,
)
def masked_index(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 4), nonempty=True, max_size=1100)
    mask, indices, _ = _masked_places(draw, x)
    return call(x, mask, indices, draw.scalar("fill", optional=False))


def _masked_accumulate(x: Array, mask: Array, indices: list[Array], values: Array) -> Array:
    np.add.at(x, tuple(indices), np.where(mask, values, np.zeros_like(values)))
    return x


@opinfo(
    _aten._unsafe_masked_index_put_accumulate.default,
    name="_unsafe_masked_index_put_accumulate",
    numpy=_masked_accumulate,
)
def masked_accumulate(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL, rank=(1, 4), nonempty=True, max_size=1100)
    mask, indices, shape = _masked_places(draw, x)
    return call(x, mask, indices, draw.tensor("values", shape))


def _chunk_cat(parts: list[Array], dim: int, chunks: int) -> Array:
    def chunked(x: Array) -> Array:
        axis = dim % x.ndim
        padded = np.pad(x, [(0, -n % chunks if k == axis else 0) for k, n in enumerate(x.shape)])
        return padded.reshape(*x.shape[:axis], chunks, -1)

    return np.concatenate(list(map(chunked, parts)), -1)


@opinfo(
    _aten._chunk_cat.default,
    name="_chunk_cat",
    numpy=_chunk_cat,
    judge=bitwise,
    invalid={"no chunks": call([shaped(3)], 0, 0), "other leading extents": call([shaped(2, 3), shaped(3, 3)], 1, 2)},
)
def chunk_cat(draw: Draw) -> Call:
    parts = [any_tensor(draw, (1, 4), nonempty=True, max_size=1100)]
    dim, shape = draw.dim("dim", of=parts[0]), parts[0].shape
    if draw.choice("count", (2, 1)) == 2:
        parts += [draw.tensor("y", (*shape[:dim], *[5] * len(shape[dim:])), domain=EXTREME)]
    return call(parts, dim, draw.choice("chunks", (2, 1, 3, 5)))
