"""What the operators on lists of tensors share."""

from collections.abc import Sequence
from typing import Any

import torch

from opwright.inputs.draw import Draw
from opwright.inputs.layouts import Shape
from opwright.inputs.shapes import RAGGED
from opwright.inputs.spec import TensorSpec

#: The shapes of the tensors that follow the first.
_FOLLOWING: dict[str, tuple[Shape, ...]] = {"one": ((RAGGED,),), "none": (), "several": ((), (0,), (2, 16))}


def list_shapes(draw: Draw, name: str, dtypes: Sequence[torch.dtype]) -> list[Shape]:
    """The first tensor takes every shape. The others differ from it, so that a length cannot carry over."""
    draw.dtype(dtypes)
    return [draw.shape(name), *draw.choice("following", _FOLLOWING)]


def tensor_list(draw: Draw, name: str, shapes: Sequence[Shape], **how: Any) -> list[TensorSpec]:
    """Only the first has draws of its own, which keeps the options few. The others are plain."""
    first = draw.tensor(name, shapes[0], **how)
    following = enumerate(shapes[1:], 1)
    return [first, *(TensorSpec(f"{name}{i}", shape, first.dtype, domain=first.domain) for i, shape in following)]
