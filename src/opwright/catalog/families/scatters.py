"""Writing through indices, masks and slices. Which of two writes to one place wins is undefined."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, any_tensor, with_extent
from opwright.catalog.families.indexing import INDEX_DTYPES, coordinates_of, element_index, list_index
from opwright.catalog.families.views import diagonal_options
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, BOOL, INTEGERS, REAL, DTypes
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.base import by_case
from opwright.judge.bound import close
from opwright.judge.exact import bitwise


def _scatter_add(x: Array, dim: int, index: Array, source: Array) -> Array:
    np.add.at(np.atleast_1d(x), coordinates_of(index, dim), source[tuple(map(slice, index.shape))])
    return x


@opinfo(
    torch.scatter_add,
    numpy=_scatter_add,
    invalid={"source too small": call(shaped(3), 0, torch.tensor([0, 1]), shaped(1))},
)
def scatter_add(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL)
    dim = draw.dim("dim", of=x)
    index, spare = element_index(draw, x, dim), draw.choice("spare", (0, 1))
    # The gradient is documented only for a source of the index's shape.
    return call(x, dim, index, draw.tensor("source", [extent + spare for extent in index.shape], grad=not spare))


def _index_add(x: Array, dim: int, index: Array, source: Array, alpha: complex = True) -> Array:
    np.add.at(np.atleast_1d(x).swapaxes(0, dim), index.ravel(), alpha * np.atleast_1d(source).swapaxes(0, dim))
    return x


@opinfo(torch.index_add, numpy=_index_add)
def index_add(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL)
    dim = draw.dim("dim", of=x)
    index = list_index(draw, x, dim)
    source = draw.tensor("source", with_extent(x.shape, dim, index.numel))
    return call(x, dim, index, source, alpha=draw.scalar("alpha"))


def _index_put(x: Array, indices: Any, values: Array, accumulate: bool = False) -> Array:
    if accumulate:
        np.add.at(x, indices, np.broadcast_to(values, x[indices].shape))
    else:
        x[indices] = values
    return x


@opinfo(
    torch.index_put,
    numpy=_index_put,
    judge=by_case(lambda drawn: close if drawn.get("accumulate") else bitwise),
    invalid={"too many indices": call(shaped(3), (torch.tensor([0]), torch.tensor([0])), shaped())},
)
def index_put(draw: Draw) -> Call:
    accumulate = draw.flag("accumulate")
    domain = ANY if accumulate else EXTREME
    x = draw.tensor("x", dtypes=ALL, rank=(1, 6), domain=domain)
    indexed = draw.integer("indexed", 1, x.ndim)
    if draw.choice("by", ("indices", "mask")) == "mask":
        indices, shape = [draw.mask("mask", x.shape[:indexed])], x.shape[indexed:]
    else:
        count, unique = (draw.extent("count"), None) if accumulate else (draw.integer("writes", 0, x.shape[0]), 0)
        indices = [
            draw.index("i0", (count,), below=x.shape[0], unique_along=unique, negative=True, dtypes=INDEX_DTYPES)
        ]
        for dim in range(1, indexed):
            indices += [draw.index(f"i{dim}", draw.broadcast(f"i{dim}", (count,)), below=x.shape[dim], negative=True)]
        shape = (count, *x.shape[indexed:])
    values = draw.tensor("values", draw.broadcast("values", shape), domain=domain)
    return call(x, tuple(indices), values, accumulate=accumulate)


@opinfo(
    torch.masked_fill,
    numpy=lambda x, mask, value: np.where(mask, value, x),
    judge=bitwise,
    invalid={"mask is not bool": call(shaped(3), shaped(3), 0)},
)
def masked_fill(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL, domain=EXTREME)
    mask = draw.mask("mask", draw.broadcast("mask", x.shape, grow=True))
    if draw.choice("value_is", ("scalar", "tensor")) == "scalar":
        return call(x, mask, draw.scalar("value", optional=False))
    return call(x, mask, draw.tensor("value", (), domain=EXTREME))


def _scatter(x: Array, dim: int, index: Array, source: Any) -> Array:
    np.atleast_1d(x)[coordinates_of(index, dim)] = source
    return x


@opinfo(
    torch.scatter,
    numpy=_scatter,
    judge=bitwise,
    invalid={"negative index": call(shaped(3), 0, torch.tensor([-1]), 1.0)},
)
def scatter(draw: Draw) -> Call:
    x = any_tensor(draw)
    dim, scalar = draw.dim("dim", of=x), draw.choice("source_is", ("tensor", "scalar")) == "scalar"
    index = element_index(draw, x, dim, unique=True)
    return call(
        x,
        dim,
        index,
        draw.scalar("value", optional=False) if scalar else draw.tensor("source", index.shape, domain=EXTREME),
    )


_COMBINE: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "amax": np.maximum,
    "amin": np.minimum,
}


def _combined(x: Array, places: Any, source: Array, how: str, include_self: bool) -> Array:
    counts = np.zeros(x.shape, int) + include_self
    np.add.at(counts, places, 1)
    if not include_self:
        x[places] = source if how in ("amax", "amin") else how == "prod"
    _COMBINE[how].at(x, places, source)
    if how != "mean":
        return x
    return x // counts.clip(1) if x.dtype.kind == "i" else x / counts.clip(1).astype(x.dtype)


def _reduced_into(draw: Draw, reductions: Sequence[str], dtypes: DTypes = REAL) -> tuple[str, TensorSpec, Domain]:
    dtype = draw.dtype(dtypes)
    how = draw.choice("reduce", [each for each in reductions if each != "mean" or dtype != torch.bool])
    # No product overflows, nor any sum of integers that is then divided.
    domain = Domain(-1, 1, moderate=True) if how == "prod" or (how == "mean" and dtype in INTEGERS) else ANY
    return how, draw.tensor("x", rank=(1, 6), max_size=1100, domain=domain), domain


def _scatter_reduce(x: Array, dim: int, index: Array, source: Array, how: str, include_self: bool = True) -> Array:
    return _combined(x, coordinates_of(index, dim), source, how, include_self)


@opinfo(torch.scatter_reduce, numpy=_scatter_reduce)
def scatter_reduce(draw: Draw) -> Call:
    how, x, domain = _reduced_into(draw, list(_COMBINE), REAL + BOOL)
    dim = draw.dim("dim", of=x)
    index = draw.index("index", with_extent(x.shape, dim, draw.extent("count", high=17)), below=x.shape[dim])
    return call(
        x, dim, index, draw.tensor("source", index.shape, domain=domain), how, include_self=draw.flag("include_self")
    )


def _index_reduce(x: Array, dim: int, index: Array, source: Array, how: str, include_self: bool = True) -> Array:
    return _combined(x.swapaxes(0, dim), index, source.swapaxes(0, dim), how, include_self).swapaxes(0, dim)


@opinfo(torch.index_reduce, numpy=_index_reduce)
def index_reduce(draw: Draw) -> Call:
    how, x, domain = _reduced_into(draw, list(_COMBINE)[1:])
    dim = draw.dim("dim", of=x)
    index = draw.index("index", (draw.extent("count", high=17),), below=x.shape[dim], dtypes=INDEX_DTYPES)
    source = draw.tensor("source", with_extent(x.shape, dim, index.numel), domain=domain)
    return call(x, dim, index, source, how, include_self=draw.flag("include_self"))


def _written_along(x: Array, dim: int, where: Any, source: Any) -> Array:
    np.atleast_1d(x)[(slice(None),) * (dim % max(x.ndim, 1)) + (where,)] = source
    return x


@opinfo(torch.index_copy, numpy=_written_along, judge=bitwise)
def index_copy(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 6))
    dim = draw.dim("dim", of=x)
    index = draw.index("index", (draw.integer("count", 0, x.shape[dim]),), below=x.shape[dim], unique_along=0)
    return call(x, dim, index, draw.tensor("source", with_extent(x.shape, dim, index.numel), domain=EXTREME))


@opinfo(torch.index_fill, numpy=_written_along, judge=bitwise)
def index_fill(draw: Draw) -> Call:
    x = any_tensor(draw)
    dim, scalar = draw.dim("dim", of=x), draw.choice("value_is", ("scalar", "tensor")) == "scalar"
    index = list_index(draw, x, dim, (torch.int64,))
    return call(x, dim, index, draw.scalar("value", optional=False) if scalar else draw.tensor("value", ()))


def _put(x: Array, index: Array, source: Array, accumulate: bool = False) -> Array:
    return _index_put(x.ravel(), (index,), source, accumulate).reshape(x.shape)


@opinfo(torch.put, numpy=_put, judge=by_case(lambda drawn: close if drawn.get("accumulate") else bitwise))
def put(draw: Draw) -> Call:
    x, accumulate = draw.tensor("x", dtypes=ALL, nonempty=True), draw.flag("accumulate")
    count = draw.integer("count", 0, min(x.numel, 67))
    index = draw.index("index", (count,), below=x.numel, unique_along=None if accumulate else 0, negative=True)
    return call(x, index, draw.tensor("source", (count,)), accumulate=accumulate)


def _masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    mask = np.broadcast_to(mask, x.shape)
    x[mask] = source.ravel()[: mask.sum()]
    return x


@opinfo(
    torch.masked_scatter,
    numpy=_masked_scatter,
    judge=bitwise,
    invalid={"source too small": call(shaped(3), torch.ones(3, dtype=torch.bool), shaped(2))},
)
def masked_scatter(draw: Draw) -> Call:
    x = any_tensor(draw)
    mask = draw.mask("mask", draw.broadcast("mask", x.shape))
    return call(
        x,
        mask,
        draw.tensor("source", draw.choice("source", {"same": x.shape, "longer": (x.numel + 2,)}), domain=EXTREME),
    )


@opinfo(torch.select_scatter, numpy=lambda x, source, dim, index: _written_along(x, dim, index, source), judge=bitwise)
def select_scatter(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 6))
    dim = draw.dim("dim", of=x, nonempty=True)
    source = draw.tensor("source", x.shape[:dim] + x.shape[dim:][1:], domain=EXTREME)
    return call(x, source, dim, draw.integer("index", -x.shape[dim], x.shape[dim] - 1))


def slice_options(draw: Draw, x: TensorSpec) -> dict[str, Any]:
    """Those that are given."""
    bounds = {"start": draw.option("start", None, 0, 1, -2, 5000), "end": draw.option("end", None, 0, 2, -1, 2**63 - 1)}
    return dict(call(dim=draw.dim("dim", of=x, also=[OMIT]), **bounds, step=draw.option("step", 1, 2, 3)).kwargs)


def _slice_scatter(x: Array, source: Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Array:
    return _written_along(x, dim, slice(start, end, step), source)


@opinfo(torch.slice_scatter, numpy=_slice_scatter, judge=bitwise)
def slice_scatter(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 6))
    options = slice_options(draw, x)
    dim, part = options.get("dim", 0), slice(*map(options.get, ("start", "end", "step")))
    return call(
        x, draw.tensor("source", with_extent(x.shape, dim, len(range(x.shape[dim])[part])), domain=EXTREME), **options
    )


def _diagonal_scatter(x: Array, source: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    x.flat[np.arange(x.size).reshape(x.shape).diagonal(offset, dim1, dim2).ravel()] = source.ravel()
    return x


@opinfo(torch.diagonal_scatter, numpy=_diagonal_scatter, judge=bitwise)
def diagonal_scatter(draw: Draw) -> Call:
    x = any_tensor(draw, (2, 6))
    options = call(**diagonal_options(draw, x.ndim)).kwargs
    shape = torch.empty(x.shape, device="meta").diagonal(**options).shape
    return call(x, draw.tensor("source", shape, domain=EXTREME), **options)
