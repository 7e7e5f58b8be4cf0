"""Reading and writing through indices and masks."""

from typing import Any

import numpy as np
import torch

from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, EXTREME
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.base import by_case
from opwright.judge.bound import close
from opwright.judge.exact import bitwise

_INDICES = (torch.int64, torch.int32)


def _with_extent(shape: Shape, dim: int, extent: int) -> Shape:
    return tuple(extent if each == dim % len(shape) else old for each, old in enumerate(shape))


def _list_index(draw: Draw, x: TensorSpec, dim: int) -> TensorSpec:
    """A list of positions along `dim`."""
    shape = (draw.extent("count"),) if x.shape and draw.choice("index_rank", (1, 0)) else ()
    return draw.index("index", shape, below=x.extent(dim), dtypes=_INDICES)


def _element_index(draw: Draw, x: TensorSpec, dim: int) -> TensorSpec:
    """A position along `dim` for each element. In the other dimensions it may be smaller than `x`."""
    others = draw.choice("others", {"all": x.shape, "some": tuple((extent + 1) // 2 for extent in x.shape)})
    shape = _with_extent(others, dim, draw.extent("count")) if x.shape else ()
    return draw.index("index", shape, below=x.extent(dim), dtypes=_INDICES)


def _elements(index: np.ndarray, dim: int) -> tuple[np.ndarray, ...]:
    """The full coordinates that an index for each element stands for."""
    coordinates = list(np.indices(np.atleast_1d(index).shape))
    coordinates[dim] = np.atleast_1d(index)
    return tuple(coordinates)


def _gather(x: np.ndarray, dim: int, index: np.ndarray, sparse_grad: bool = False) -> np.ndarray:
    return np.atleast_1d(x)[_elements(index, dim)].reshape(index.shape)


@opinfo(torch.gather, numpy=_gather, judge=bitwise, invalid={"negative index": call(shaped(3), 0, torch.tensor([-1]))})
def gather(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL, domain=EXTREME)
    dim = draw.dim("dim", of=x)
    return call(x, dim, _element_index(draw, x, dim), sparse_grad=draw.flag("sparse_grad"))


def _scatter_add(x: np.ndarray, dim: int, index: np.ndarray, source: np.ndarray) -> np.ndarray:
    np.add.at(np.atleast_1d(x), _elements(index, dim), source[tuple(map(slice, index.shape))])
    return x


@opinfo(
    torch.scatter_add,
    numpy=_scatter_add,
    invalid={"source too small": call(shaped(3), 0, torch.tensor([0, 1]), shaped(1))},
)
def scatter_add(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL)
    dim = draw.dim("dim", of=x)
    index, spare = _element_index(draw, x, dim), draw.choice("spare", (0, 1))
    # The gradient is documented only for a source of the index's shape.
    return call(x, dim, index, draw.tensor("source", [extent + spare for extent in index.shape], grad=not spare))


@opinfo(
    torch.index_select,
    numpy=lambda x, dim, index: x.take(index.ravel(), dim) if x.ndim else x,
    judge=bitwise,
    invalid={"index is a matrix": call(shaped(3), 0, torch.tensor([[0, 1]]))},
)
def index_select(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL, domain=EXTREME)
    dim = draw.dim("dim", of=x, nonempty=True)
    return call(x, dim, _list_index(draw, x, dim))


def _index_add(x: np.ndarray, dim: int, index: np.ndarray, source: np.ndarray, alpha: complex = True) -> np.ndarray:
    np.add.at(np.atleast_1d(x).swapaxes(0, dim), index.ravel(), alpha * np.atleast_1d(source).swapaxes(0, dim))
    return x


@opinfo(torch.index_add, numpy=_index_add)
def index_add(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL)
    dim = draw.dim("dim", of=x)
    index = _list_index(draw, x, dim)
    source = draw.tensor("source", _with_extent(x.shape, dim, index.numel))
    return call(x, dim, index, source, alpha=draw.scalar("alpha"))


def _index_put(x: np.ndarray, indices: Any, values: np.ndarray, accumulate: bool = False) -> np.ndarray:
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
        # Which of two writes to one place wins is undefined.
        count, unique = (draw.extent("count"), None) if accumulate else (draw.integer("writes", 0, x.shape[0]), 0)
        indices = [draw.index("i0", (count,), below=x.shape[0], unique_along=unique, negative=True, dtypes=_INDICES)]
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
