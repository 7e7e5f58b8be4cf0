"""Views."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, Function, adjoint, any_tensor, as_tuple
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME
from opwright.inputs.draw import Draw, Rank
from opwright.inputs.dtypes import ALL, COMPLEX, FULL_FLOATS, NUMBERS, DTypes
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.exact import bitwise


def _viewing(fn: Function, numpy: Function, **invalid: Call) -> Callable[[Callable[[Draw], Call]], OpInfo]:
    return opinfo(fn, numpy=numpy, judge=bitwise, view=True, invalid=invalid)


def _plain_view(fn: Function, numpy: Function, rank: Rank = (0, 6), dtypes: DTypes = ALL, **invalid: Call) -> OpInfo:
    return _viewing(fn, numpy, **invalid)(lambda draw: call(draw.tensor("x", dtypes=dtypes, rank=rank, domain=EXTREME)))


def _other_shape(draw: Draw, x: TensorSpec) -> Shape:
    shapes = {"flat": (-1,), "same": x.shape, "reversed": x.shape[::-1], "padded": (1, *x.shape, 1)}
    if x.numel:
        shapes |= {"rows": (-1, x.extent(-1)), "columns": (x.extent(0), -1), "split": (2 - x.numel % 2, -1)}
    return draw.choice("shape", shapes | ({"0d": ()} if x.numel == 1 else {}))


@_viewing(torch.reshape, np.reshape, wrong_size=call(shaped(2, 3), (4,)), two_inferred=call(shaped(2, 3), (-1, -1)))
def reshape(draw: Draw) -> Call:
    x = any_tensor(draw)
    return call(x, _other_shape(draw, x))


@_viewing(torch.Tensor.view, np.reshape, wrong_size=call(shaped(2, 3), (4,)))
def view(draw: Draw) -> Call:
    x = any_tensor(draw, contiguous=True)
    return call(x, _other_shape(draw, x))


def _flatten(x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    shape = x.shape or (1,)
    start, end = start_dim % len(shape), end_dim % len(shape) + 1
    return x.reshape(*shape[:start], math.prod(shape[start:end]), *shape[end:])


@_viewing(torch.flatten, _flatten, crossed=call(shaped(2, 3), 1, 0))
def flatten(draw: Draw) -> Call:
    x = any_tensor(draw)
    start, end = draw.dim("start_dim", of=x, also=[OMIT]), draw.dim("end_dim", of=x, also=[OMIT])
    draw.require(end is OMIT or (start or 0) % max(x.ndim, 1) <= end % max(x.ndim, 1))
    return call(x, start_dim=start, end_dim=end)


@_viewing(
    torch.unflatten,
    lambda x, dim, sizes: x.reshape(*x.shape[:dim], *sizes, *x.shape[dim:][1:]),
    wrong_size=call(shaped(3), 0, (2, 2)),
)
def unflatten(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 5), nonempty=True)
    dim = draw.dim("dim", of=x)
    return call(x, dim, draw.choice("sizes", {"split": (2 - x.shape[dim] % 2, -1), "padded": (x.shape[dim], 1)}))


@_viewing(
    torch.transpose, lambda x, dim0, dim1: x.swapaxes(dim0, dim1) if x.ndim else x, no_such_dim=call(shaped(2, 3), 0, 2)
)
def transpose(draw: Draw) -> Call:
    x = any_tensor(draw)
    return call(x, draw.dim("dim0", of=x), draw.dim("dim1", of=x))


@_viewing(torch.permute, np.transpose, repeated_dim=call(shaped(2, 3), (0, 0)), too_few=call(shaped(2, 3), (0,)))
def permute(draw: Draw) -> Call:
    x = any_tensor(draw)
    dims = tuple(range(x.ndim))
    orders = {"reversed": dims[::-1], "same": dims, "rolled": tuple(dim - 1 for dim in dims)}
    return call(x, draw.choice("order", orders))


@_viewing(torch.movedim, np.moveaxis, repeated_dim=call(shaped(2, 3), (0, 0), (0, 1)))
def movedim(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 6))
    source = draw.dims("source", of=x)
    return call(x, source, tuple(range(len(source))) if isinstance(source, tuple) else draw.dim("destination", of=x))


def _squeeze(x: Array, dim: Any = None) -> Array:
    return x.squeeze(None if dim is None else tuple(axis for axis in as_tuple(dim) if x.ndim and x.shape[axis] == 1))


@_viewing(torch.squeeze, _squeeze, repeated_dim=call(shaped(1, 3), (0, 0)))
def squeeze(draw: Draw) -> Call:
    x = any_tensor(draw)
    return call(x, draw.dims("dim", of=x, also=[OMIT]))


@_viewing(torch.unsqueeze, np.expand_dims)
def unsqueeze(draw: Draw) -> Call:
    x = any_tensor(draw)
    return call(x, draw.dim("dim", of=x.ndim + 1))


def _stretching(draw: Draw) -> Call:
    x = any_tensor(draw, max_size=4099)
    grown = tuple(3 if extent == 1 else extent for extent in x.shape)
    return call(
        x,
        draw.choice(
            "size", {"leading": (2, *grown), "grown": grown, "kept": (2, *[-1] * x.ndim), "empty": (0, *grown)}
        ),
    )


def _expand(x: Array, size: Shape, implicit: bool = False) -> Array:
    old = (1,) * (len(size) - x.ndim) + x.shape
    return np.broadcast_to(x, [was if new == -1 else new for was, new in zip(old, size, strict=True)])


_NOT_ONE = call(shaped(2, 3), (2, 4))
expand = _viewing(torch.Tensor.expand, _expand, not_one=_NOT_ONE)(_stretching)
broadcast_to = _viewing(torch.broadcast_to, _expand, not_one=_NOT_ONE)(_stretching)


@_viewing(torch.broadcast_tensors, np.broadcast_arrays)
def broadcast_tensors(draw: Draw) -> Call:
    return call(*draw.operands("x", "y", dtypes=ALL, domain=EXTREME, scalar=False))


@_viewing(torch.meshgrid, np.meshgrid, matrices=call(shaped(2, 2), shaped(2, 2), indexing="ij"))
def meshgrid(draw: Draw) -> Call:
    draw.dtype(ALL)
    axes = [draw.tensor(name, (draw.extent(name, high=67),)) for name in "xyz"[: draw.choice("count", (2, 1, 3))]]
    return call(*axes, indexing=draw.choice("indexing", ("ij", "xy")))


@_viewing(
    torch.select,
    lambda x, dim, index: x.take(index, dim),
    past_the_end=call(shaped(3), 0, 3),
    scalar=call(shaped(), 0, 0),
)
def select(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 6))
    dim = draw.dim("dim", of=x, nonempty=True)
    return call(x, dim, draw.integer("index", -x.shape[dim], x.shape[dim] - 1))


def diagonal_options(draw: Draw, rank: int) -> dict[str, Any]:
    pairs = [(0, 1), (-1, -2), (0, -1)]
    if rank > 2:
        pairs.append((2, 0))
    dims = draw.option("dims", *pairs) or (OMIT, OMIT)
    return {"offset": draw.option("offset", 0, 1, -1, 3, -2), "dim1": dims[0], "dim2": dims[1]}


@_viewing(
    torch.diagonal,
    lambda x, offset=0, dim1=0, dim2=1: x.diagonal(offset, dim1, dim2),
    same_dim=call(shaped(2, 2), 0, 1, -1),
)
def diagonal(draw: Draw) -> Call:
    x = any_tensor(draw, (2, 6))
    return call(x, **diagonal_options(draw, x.ndim))


def _as_strided(x: Array, size: Shape, stride: Shape, storage_offset: int = 0) -> Array:
    return x.ravel()[np.tensordot(np.array(stride, int), np.indices(size), 1) + storage_offset]


@_viewing(
    torch.as_strided,
    _as_strided,
    past_the_end=call(shaped(3), (4,), (1,)),
    negative_stride=call(shaped(3), (2,), (-1,)),
)
def as_strided(draw: Draw) -> Call:
    forms = {
        "rows": ((2, 3), (3, 1)),
        "columns": ((3, 2), (1, 4)),
        "overlapping": ((4, 3), (1, 1)),
        "repeated": ((2, 5), (0, 2)),
    }
    draw.dtype(ALL)
    x = draw.tensor("x", (draw.extent("length", 16, 67),), domain=EXTREME, contiguous=True)
    return call(x, *draw.choice("form", forms), draw.option("storage_offset", 0, 5))


def _pieces(draw: Draw) -> tuple[TensorSpec, Any, int]:
    """A tensor, a dimension, and that dimension's extent."""
    x = any_tensor(draw, (1, 6))
    dim = draw.dim("dim", of=x, also=[OMIT])
    return x, dim, x.shape[dim or 0]


def _split(x: Array, sizes: Any, dim: int = 0) -> list[Array]:
    return np.split(x, range(sizes, x.shape[dim], sizes) if isinstance(sizes, int) else np.cumsum(sizes)[:-1], dim)


@_viewing(torch.split, _split, sizes_do_not_add_up=call(shaped(3), [1, 1]), negative_size=call(shaped(3), -1))
def split(draw: Draw) -> Call:
    x, dim, n = _pieces(draw)
    sizes = {"thirds": n // 3 + 1, "whole": n + 1, "listed": [n // 2, n - n // 2], "listed_empty": [0, n, 0]}
    return call(x, draw.choice("sizes", sizes), dim=dim)


@_viewing(
    torch.chunk,
    lambda x, count, dim=0: _split(x, -(-x.shape[dim] // count) or [0] * count, dim),
    no_chunks=call(shaped(3), 0),
)
def chunk(draw: Draw) -> Call:
    x, dim, _ = _pieces(draw)
    return call(x, draw.choice("chunks", (2, 1, 3, 5)), dim=dim)


@_viewing(torch.tensor_split, lambda x, cuts, dim=0: np.array_split(x, cuts, dim), no_sections=call(shaped(3), 0))
def tensor_split(draw: Draw) -> Call:
    x, dim, _ = _pieces(draw)
    return call(x, draw.choice("cuts", (2, 1, 5, (1,), (1, 3), (2, -1))), dim=dim)


@_viewing(torch.unbind, lambda x, dim=0: list(np.moveaxis(x, dim, 0)), scalar=call(shaped()))
def unbind(draw: Draw) -> Call:
    x, dim, n = _pieces(draw)
    draw.require(0 < n <= 8)
    return call(x, dim)


def _splitting(fn: Function, numpy: Function, rank: int) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        return call(any_tensor(draw, (rank, 6)), draw.choice("cuts", ((1,), (1, 3), 1)))

    return _viewing(fn, numpy, unequal=call(shaped(3, 3, 3), 2))(inputs)


@_viewing(torch.view_as_complex, lambda x: x.view(np.result_type(x, 1j))[..., 0], not_pairs=call(shaped(2, 3)))
def view_as_complex(draw: Draw) -> Call:
    draw.dtype((*FULL_FLOATS, torch.float16))
    return call(draw.tensor("x", (*draw.shape("x", nonempty=True), 2), domain=EXTREME, contiguous=True))


@_viewing(torch.view_as_real, lambda x: np.stack([x.real, x.imag], -1), real_input=call(shaped(3)))
def view_as_real(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=COMPLEX)
    draw.require(x.layout != "conj")
    return call(x)


_KEYS = {
    "first": 0,
    "last_column": (..., -1),
    "stepped": slice(1, None, 2),
    "new_axis": (None, ..., slice(-2, None)),
    "beyond": slice(-5000, 5000),
}


@_viewing(
    torch.Tensor.__getitem__,
    lambda x, key: x[key],
    past_the_end=call(shaped(3), 3),
    backwards=call(shaped(3), slice(None, None, -1)),
)
def getitem(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 6), nonempty=True)
    by = draw.choice("by", ("basic", "indices", "mask"))
    if by == "indices":
        return call(x, (..., draw.index("index", (draw.extent("count", high=67),), below=x.shape[-1], negative=True)))
    return call(x, draw.choice("key", _KEYS) if by == "basic" else draw.mask("mask", x.shape[:1]))


OPS = [
    _plain_view(torch.t, np.transpose, (0, 2), three_dimensions=call(shaped(2, 2, 2))),
    _plain_view(torch.adjoint, adjoint, (2, 6), vector=call(shaped(3))),
    _plain_view(torch.ravel, np.ravel),
    _plain_view(torch.atleast_1d, np.atleast_1d),
    _plain_view(torch.atleast_2d, np.atleast_2d),
    _plain_view(torch.atleast_3d, np.atleast_3d),
    _plain_view(torch.detach, np.asarray),
    _plain_view(torch.positive, np.positive, dtypes=NUMBERS, bools=call(shaped(3, dtype=torch.bool))),
    _plain_view(torch.real, np.real),
    _plain_view(torch.imag, np.imag, dtypes=COMPLEX, real_input=call(shaped(3))),
    _plain_view(torch.conj, np.conj),
    _plain_view(torch.conj_physical, np.conj),
    _plain_view(torch.resolve_conj, np.asarray),
    _plain_view(torch.resolve_neg, np.asarray),
    _splitting(torch.hsplit, np.hsplit, 1),
    _splitting(torch.vsplit, np.vsplit, 2),
    _splitting(torch.dsplit, np.dsplit, 3),
]
