"""Reading through indices and masks."""

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array, any_tensor, as_exact, with_extent
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, DTypes
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.exact import bitwise, exact

INDEX_DTYPES = (torch.int64, torch.int32)


def list_index(draw: Draw, x: TensorSpec, dim: int, dtypes: DTypes = INDEX_DTYPES) -> TensorSpec:
    """A list of positions along `dim`."""
    shape = (draw.extent("count"),) if x.shape and draw.choice("index_rank", (1, 0)) else ()
    return draw.index("index", shape, below=x.extent(dim), dtypes=dtypes)


def element_index(draw: Draw, x: TensorSpec, dim: int, *, unique: bool = False) -> TensorSpec:
    """A position along `dim` for each element. In the other dimensions it may be smaller than `x`."""
    others = draw.choice("others", {"all": x.shape, "some": tuple((extent + 1) // 2 for extent in x.shape)})
    count = draw.integer("count", 0, x.extent(dim)) if unique else draw.extent("count")
    shape = with_extent(others, dim, count) if x.shape else ()
    return draw.index("index", shape, below=x.extent(dim), unique_along=dim if unique else None, dtypes=INDEX_DTYPES)


def coordinates_of(index: Array, dim: int) -> tuple[Array, ...]:
    """The full coordinates that an index for each element stands for."""
    coordinates: list[Array] = list(np.indices(np.atleast_1d(index).shape))
    coordinates[dim] = np.atleast_1d(index)
    return tuple(coordinates)


def _gather(x: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    return np.atleast_1d(x)[coordinates_of(index, dim)].reshape(index.shape)


@opinfo(torch.gather, numpy=_gather, judge=bitwise, invalid={"negative index": call(shaped(3), 0, torch.tensor([-1]))})
def gather(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL, domain=EXTREME)
    dim = draw.dim("dim", of=x)
    return call(x, dim, element_index(draw, x, dim), sparse_grad=draw.flag("sparse_grad"))


@opinfo(
    torch.index_select,
    numpy=lambda x, dim, index: x.take(index.ravel(), dim) if x.ndim else x,
    judge=bitwise,
    invalid={"index is a matrix": call(shaped(3), 0, torch.tensor([[0, 1]]))},
)
def index_select(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL, domain=EXTREME)
    dim = draw.dim("dim", of=x, nonempty=True)
    return call(x, dim, list_index(draw, x, dim))


@opinfo(torch.take, numpy=np.take, judge=bitwise)
def take(draw: Draw) -> Call:
    x = any_tensor(draw, nonempty=True)
    return call(x, draw.index("index", draw.shape("index", rank=(0, 2), max_size=300), below=x.numel, negative=True))


@opinfo(torch.take_along_dim, numpy=lambda x, index, dim=None: np.take_along_axis(x, index, dim), judge=bitwise)
def take_along_dim(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 6), nonempty=True)
    dim, count = draw.dim("dim", of=x, also=[OMIT]), draw.extent("count", high=67)
    if dim is OMIT:
        return call(x, draw.index("index", (count,), below=x.numel))
    others = draw.choice("others", {"all": x.shape, "broadcast": (1,) * x.ndim})
    return call(x, draw.index("index", with_extent(others, dim, count), below=x.shape[dim]), dim)


def _masked_select(x: Array, mask: Array) -> Array:
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask]


@opinfo(
    torch.masked_select, numpy=_masked_select, judge=bitwise, invalid={"mask is not bool": call(shaped(3), shaped(3))}
)
def masked_select(draw: Draw) -> Call:
    x = any_tensor(draw)
    return call(x, draw.mask("mask", draw.broadcast("mask", x.shape, grow=True)))


def _one_hot(index: Array, num_classes: int = -1) -> Array:
    return index[..., None] == np.arange(index.max() + 1 if num_classes < 0 else num_classes)


@opinfo(
    F.one_hot,
    numpy=_one_hot,
    judge=exact,
    invalid={"negative class": call(torch.tensor([-1]), 3), "class too large": call(torch.tensor([3]), 3)},
)
def one_hot(draw: Draw) -> Call:
    classes = draw.option("num_classes", -1, 5, 17)
    index = draw.tensor(
        "index", dtypes=[torch.int64], nonempty=classes in (OMIT, -1), max_size=4099, domain=Domain(0, 4)
    )
    return call(as_exact(index), classes)
