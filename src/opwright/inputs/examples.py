"""An input space grown from example tensors."""

import itertools
from dataclasses import replace
from typing import Any

import torch

from opwright._torch import is_inexact
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.draw import Draw
from opwright.inputs.spec import TensorSpec

EXAMPLE = "example"
_RESIZE = "resize"
_VARIED = "varied"


def is_as_given(params: Any) -> bool:
    """Whether a case keeps its example's shapes and values, so that it is known to be valid."""
    return _VARIED not in params


def draw_from_examples(op: OpInfo, draw: Draw) -> Call:
    """An example in any layout. If there is a reference to judge them, also with other values and extents."""
    example = op.examples[draw.choice(EXAMPLE, range(len(op.examples)))]
    if not isinstance(example, Call):
        example = call(*example) if isinstance(example, (tuple, list)) else call(example)
    tensors = [leaf for leaf in example.leaves() if isinstance(leaf, torch.Tensor)]
    draw.require(tensors)
    declared = next((tensor.dtype for tensor in tensors if is_inexact(tensor.dtype)), tensors[0].dtype)
    dtype = draw.dtype([declared])
    has_reference = op.reference is not None or op.numpy is not None
    varied = has_reference and is_inexact(declared) and draw.choice(_VARIED, {"omitted": False, "yes": True})
    extents = _resized(draw, tensors) if varied and all(is_inexact(tensor.dtype) for tensor in tensors) else {}
    numbers = itertools.count()

    def describe(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        name, own_dtype = f"x{next(numbers)}", dtype if leaf.dtype == declared else leaf.dtype
        if varied and is_inexact(leaf.dtype):
            return draw.tensor(name, [extents.get(extent, extent) for extent in leaf.shape], dtype=own_dtype)
        shape, values = tuple(leaf.shape), leaf.detach().cpu()
        spec = TensorSpec(
            name,
            shape,
            own_dtype,
            literal=values,
            is_index_or_mask=leaf.dtype != declared and not is_inexact(leaf.dtype),
        )
        return replace(spec, layout=draw._layout(name, shape, own_dtype, overlap=False))

    return example.map(describe)


def _resized(draw: Draw, tensors: list[torch.Tensor]) -> dict[int, int]:
    """One of the example's extents and what replaces it, everywhere that it occurs."""
    old = draw.option(_RESIZE, *sorted({extent for tensor in tensors for extent in tensor.shape if extent > 1}))
    if not old:
        return {}
    repeats = max(tuple(tensor.shape).count(old) for tensor in tensors)
    rest = max(tensor.numel() // old ** tuple(tensor.shape).count(old) for tensor in tensors)
    return {old: draw.extent("to", 1, max(2, int((200_000 / max(rest, 1)) ** (1 / repeats))))}
