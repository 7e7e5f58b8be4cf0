"""Views that are spelt as attributes, take their shape from another tensor, or differ a little from a plainer one."""

import numpy as np
import torch

from opwright.catalog.families import movement, views
from opwright.catalog.families._common import Array, Function, adjoint, any_tensor
from opwright.catalog.families._derived import derived
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import MODERATE
from opwright.inputs.draw import Draw, Rank
from opwright.inputs.dtypes import ALL
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.exact import bitwise


def transposed(x: torch.Tensor) -> torch.Tensor:
    return x.T


def conjugate_transposed(x: torch.Tensor) -> torch.Tensor:
    return x.H


def matrices_transposed(x: torch.Tensor) -> torch.Tensor:
    return x.mT


def matrices_conjugate_transposed(x: torch.Tensor) -> torch.Tensor:
    return x.mH


def _attribute(name: str, fn: Function, numpy: Function, rank: Rank, **invalid: Call) -> OpInfo:
    return OpInfo(
        fn, lambda draw: call(any_tensor(draw, rank)), numpy=numpy, judge=bitwise, view=True, invalid=invalid, name=name
    )


@opinfo(
    torch.Tensor.contiguous,
    numpy=lambda x, memory_format=None: x,
    judge=bitwise,
    view=True,
    invalid={"channels last of a matrix": call(shaped(2, 3), memory_format=torch.channels_last)},
)
def contiguous(draw: Draw) -> Call:
    x = any_tensor(draw)
    formats = [torch.contiguous_format]
    if x.ndim == 4:
        formats.append(torch.channels_last)
    elif x.ndim == 5:
        formats.append(torch.channels_last_3d)
    return call(x, memory_format=draw.option("memory_format", *formats))


def _template(draw: Draw, shape: Shape) -> TensorSpec:
    """A tensor of which only the shape matters."""
    return draw.tensor("other", shape, dtype=draw.option("other_dtype", torch.int8) or None, domain=MODERATE)


def _of_equal_size(draw: Draw, x: TensorSpec) -> TensorSpec:
    shapes = {"flat": (x.numel,), "same": x.shape, "reversed": x.shape[::-1], "padded": (1, *x.shape, 1)}
    return _template(draw, draw.choice("other", shapes))


def _reshaping(fn: Function, *, contiguous: bool) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        x = any_tensor(draw, (0, 4), max_size=4099, contiguous=contiguous)
        return call(x, _of_equal_size(draw, x))

    invalid = {"wrong size": call(shaped(2, 3), shaped(4))}
    return OpInfo(fn, inputs, numpy=lambda x, other: x.reshape(other.shape), judge=bitwise, view=True, invalid=invalid)


@opinfo(
    torch.Tensor.expand_as,
    numpy=lambda x, other: np.broadcast_to(x, other.shape),
    judge=bitwise,
    view=True,
    invalid={"not one": call(shaped(2, 3), shaped(2, 4))},
)
def expand_as(draw: Draw) -> Call:
    draw.dtype(ALL)
    shape = draw.shape("other", max_size=4099)
    return call(any_tensor(draw, shape=draw.broadcast("x", shape)), _template(draw, shape))


def _resize_as(x: Array, other: Array, memory_format: object = None) -> Array:
    x.resize(other.shape, refcheck=False)
    return x


@opinfo(torch.Tensor.resize_as_, numpy=_resize_as, judge=bitwise, mutates="x")
def resize_as(draw: Draw) -> Call:
    # The elements that growing adds are uninitialised. PyTorch refuses to resize what requires a gradient.
    x = any_tensor(draw, max_size=4099, contiguous=True, grad=False)
    shape = draw.choice("other", {"flat": (x.numel,), "reversed": x.shape[::-1], "half": (x.numel // 2, 1)})
    other = draw.tensor("other", shape, domain=MODERATE, grad=False)
    return call(x, other, memory_format=draw.option("memory_format", torch.contiguous_format))


def _diagonal_of_matrices(x: Array, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    return x.diagonal(offset, dim1, dim2)


OPS = [
    # Other ranks are deprecated.
    _attribute("T", transposed, np.transpose, 2),
    _attribute("H", conjugate_transposed, adjoint, 2, batch=call(shaped(2, 2, 2))),
    _attribute("mT", matrices_transposed, lambda x: x.swapaxes(-1, -2), (2, 6), vector=call(shaped(3))),
    _attribute("mH", matrices_conjugate_transposed, adjoint, (2, 6), vector=call(shaped(3))),
    _reshaping(torch.Tensor.reshape_as, contiguous=False),
    _reshaping(torch.Tensor.view_as, contiguous=True),
    derived(torch.linalg.diagonal, views, "diagonal", numpy=_diagonal_of_matrices, invalid={"vector": call(shaped(3))}),
    derived(torch.unsafe_chunk, views, "chunk"),
    derived(torch.unsafe_split, views, "split[sizes!=listed*]", invalid={"negative size": call(shaped(3), -1)}),
    # The plain name is that of the function in `nn.functional`.
    derived(torch.Tensor.unfold, movement, "unfold_copy", view=True, name="tensor.unfold"),
]
