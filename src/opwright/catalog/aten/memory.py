"""Views, copies, indexing, padding, factories and questions about a tensor."""

import math
from typing import Any

import numpy as np
import torch

from opwright.catalog.aten._borrowing import aten, like, same
from opwright.catalog.families._common import Array, Function, any_tensor, as_tuple
from opwright.catalog.families.factories import fill_value
from opwright.catalog.families.movement import conversion, converted, memory_format
from opwright.catalog.families.padding import channels_to_pad, pad_amounts, padded
from opwright.catalog.families.scatters import slice_options
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME, MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, NUMBERS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped
from opwright.judge.base import uninitialised
from opwright.judge.bound import rounded
from opwright.judge.exact import bitwise, exact


def _slice(x: Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Array:
    return x.take(np.arange(x.shape[dim])[start:end:step], dim)


@opinfo(aten.slice.Tensor, numpy=_slice, judge=bitwise, invalid={"zero step": call(shaped(3), 0, 0, 3, 0)})
def slice_(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 6))
    return call(x, **slice_options(draw, x))


@opinfo(
    aten.index.Tensor,
    numpy=lambda x, indices: x[tuple(slice(None) if i is None else i for i in indices)],
    judge=bitwise,
)
def index(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 5), nonempty=True)
    dims, shape = as_tuple(draw.dims("indexed", of=x)), draw.shape("i", rank=(0, 2), max_size=67)
    if draw.choice("by", ("indices", "mask")) == "mask":
        return call(x, [*[None] * (dims[0] % x.ndim), draw.mask("mask", (x.shape[dims[0]],))])
    drawn = {dim % x.ndim: draw.index(f"i{k}", shape, below=x.shape[dim], negative=True) for k, dim in enumerate(dims)}
    return call(x, [drawn.get(dim) for dim in range(max(drawn) + 1)])


@opinfo(aten._to_copy.default, numpy=converted, judge=rounded)
def to_copy(draw: Draw) -> Call:
    x, target = conversion(draw)
    return call(x, dtype=target, non_blocking=draw.flag("non_blocking"), memory_format=memory_format(draw, x.ndim))


@opinfo(aten.copy.default, numpy=lambda x, source, non_blocking=False: np.broadcast_to(source, x.shape), judge=bitwise)
def copy(draw: Draw) -> Call:
    x = any_tensor(draw)
    return call(x, draw.tensor("source", draw.broadcast("source", x.shape), domain=EXTREME), draw.flag("non_blocking"))


@opinfo(aten.fill.Scalar, numpy=lambda x, value: np.full(x.shape, value), judge=exact)
def fill(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL, domain=MODERATE)
    return call(x, fill_value(draw, x.dtype))


def _resize(x: Array, size: Shape, memory_format: object = None) -> Array:
    x.resize(size, refcheck=False)
    return x


@opinfo(aten.resize_.default, numpy=_resize, judge=bitwise)
def resize(draw: Draw) -> Call:
    # The elements that growing adds are uninitialised. PyTorch refuses to resize what requires a gradient.
    x = any_tensor(draw, contiguous=True, grad=False)
    size = draw.choice("size", {"flat": (x.numel,), "reversed": x.shape[::-1], "half": (x.numel // 2, 1)})
    return call(x, size, memory_format=draw.option("memory_format", torch.contiguous_format))


@opinfo(aten.scalar_tensor.default, numpy=lambda value, dtype: np.array(value), judge=exact)
def scalar_tensor(draw: Draw) -> Call:
    return call(fill_value(draw, draw.dtype(ALL)), dtype=draw.dtype())


@opinfo(
    aten.empty_strided.default,
    numpy=lambda size, stride, dtype: np.empty(size),
    judge=uninitialised,
    invalid={"too few strides": call((2, 3), (1,))},
)
def empty_strided(draw: Draw) -> Call:
    dtype, size = draw.dtype(ALL), draw.shape("size", max_size=4099)
    step = draw.choice("step", (1, 2))
    return call(size, [step * math.prod(size[:dim]) for dim in range(len(size))], dtype=dtype)


def _padding(op: Function, mode: str, count: int) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        x = channels_to_pad(draw, count, NUMBERS)
        return call(x, pad_amounts(draw, x, count, mode))

    invalid = {
        "too few dimensions": call(shaped(*[2] * count), (1,) * 2 * count),
        "no channels": call(shaped(1, 0, *[2] * count), (1,) * 2 * count),
        "crops more than there is": call(shaped(1, 2, *[2] * count), (-2,) * 2 * count),
    }
    return OpInfo(op, inputs, numpy=lambda x, amounts: padded(x, amounts, mode), judge=bitwise, invalid=invalid)


def _question(op: Function, answer: Function, *, of_dim: bool = False, contiguous: bool = True) -> OpInfo:
    """The reference sees values only, so a question about memory is asked of contiguous tensors."""

    def inputs(draw: Draw) -> Call:
        x = draw.tensor("x", dtypes=ALL, rank=(1, 6), nonempty=True, domain=MODERATE, contiguous=contiguous)
        return call(x, draw.dim("dim", of=x) if of_dim else OMIT)

    return OpInfo(op, inputs, numpy=answer, judge=exact)


@opinfo(aten._local_scalar_dense.default, numpy=lambda x: x.item(), judge=exact)
def local_scalar_dense(draw: Draw) -> Call:
    return call(any_tensor(draw, nonempty=True, max_size=1))


OPS = [
    *same("as_strided view permute expand diagonal unsqueeze select.int clone cat flip repeat"),
    *same("gather index_select index_put scatter_add scatter_reduce.two masked_scatter select_scatter slice_scatter"),
    *same("empty.memory_format full full_like rand randn randperm"),
    like(aten.alias.default, "resolve_conj"),
    like(aten.squeeze.dim, "squeeze[dim!=omitted|(*)]"),
    like(aten.squeeze.dims, "squeeze[dim=(*)]"),
    like(aten.split_with_sizes.default, "split[sizes=listed*]"),
    like(aten.scatter.src, "scatter[source_is=tensor]"),
    like(aten.scatter.value, "scatter[source_is=scalar]"),
    like(aten.arange.start_step, "arange[start!=omitted]"),
    like(aten.constant_pad_nd.default, "pad[mode=omitted]"),
    _padding(aten.reflection_pad1d.default, "reflect", 1),
    _padding(aten.reflection_pad2d.default, "reflect", 2),
    _padding(aten.reflection_pad3d.default, "reflect", 3),
    _padding(aten.replication_pad1d.default, "replicate", 1),
    _padding(aten.replication_pad2d.default, "replicate", 2),
    _padding(aten.replication_pad3d.default, "replicate", 3),
    _question(aten.sym_numel.default, np.size, contiguous=False),
    _question(aten.sym_size.int, np.size, of_dim=True, contiguous=False),
    _question(aten.sym_stride.int, lambda x, dim: math.prod(x.shape[dim:][1:]), of_dim=True),
    _question(aten.sym_storage_offset.default, lambda x: 0),
    *([_question(aten.sym_is_contiguous.default, lambda x: True)] if hasattr(aten, "sym_is_contiguous") else []),
]
