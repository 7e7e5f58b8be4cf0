"""The ways that the same values can lie in memory."""

import math
from functools import lru_cache

import torch

from opwright._torch import is_inexact, negative_view

Shape = tuple[int, ...]
_EXACT = "strides"
LAYOUTS = (
    "contiguous",
    "transposed",
    "stepped",
    "offset",
    "sliced",
    "permuted",
    "channels_last",
    "expanded",
    "conj",
    "neg",
)


@lru_cache(maxsize=4096)
def layouts_for(shape: Shape, dtype: torch.dtype, *, overlap: bool = True) -> tuple[str, ...]:
    """The layouts that differ for such a tensor. Without `overlap`, each element has memory of its own."""
    if 0 in shape:
        return ("contiguous",)
    long_dims = sum(extent > 1 for extent in shape)
    inexact = is_inexact(dtype) and dtype.itemsize > 1
    offered = {
        "contiguous": True,
        "transposed": len(shape) >= 2 and max(shape[-2:]) > 1,
        "stepped": long_dims >= 1,
        "offset": True,
        "sliced": long_dims >= 2,
        "permuted": len(shape) >= 3 and long_dims >= 2,
        "channels_last": len(shape) in (4, 5) and long_dims >= 1,
        "expanded": overlap and long_dims >= 1,
        "conj": dtype.is_complex,
        "neg": inexact,
    }
    return tuple(layout for layout in LAYOUTS if offered[layout])


def _expanded_dim(shape: Shape) -> int:
    return next(dim for dim, extent in enumerate(shape) if extent > 1)


def conform(values: torch.Tensor, layout: str) -> torch.Tensor:
    """The nearest values that `layout` can hold: an expanded tensor repeats itself along one dimension."""
    if layout != "expanded":
        return values
    return values.narrow(_expanded_dim(values.shape), 0, 1).expand(values.shape).contiguous()


def _strides(shape: Shape, layout: str) -> tuple[Shape, int]:
    """The strides and the storage offset."""
    if layout.startswith(_EXACT):
        return tuple(map(int, layout.split()[1:])), 0
    rank = len(shape)
    slowest_first = list(range(rank))
    if layout == "transposed":
        slowest_first[-2:] = slowest_first[:-3:-1]
    elif layout == "permuted":
        slowest_first = [rank - 1, *range(rank - 1)]
    elif layout == "channels_last":
        slowest_first = [0, *range(2, rank), 1]
    strides, step = [0] * rank, 2 if layout == "stepped" else 1
    row_padding = 3 if layout == "sliced" else 0
    for dim in reversed(slowest_first):
        strides[dim] = step
        step *= shape[dim]
        if shape[dim] > 1:
            step, row_padding = step + row_padding, 0
    return tuple(strides), {"offset": 3, "sliced": 1}.get(layout, 0)


def poison(dtype: torch.dtype) -> float | bool:
    """What fills memory that an operator should neither read nor leave unwritten."""
    if is_inexact(dtype):
        return math.nan
    return True if dtype == torch.bool else 113


def exact_layout(strides: Shape) -> str:
    """A layout with these very strides."""
    return " ".join([_EXACT, *map(str, strides)])


def lay_out(values: torch.Tensor, layout: str) -> torch.Tensor:
    """A fresh tensor equal to `values` in the given layout, with poison in any gaps."""
    if layout == "contiguous" or values.numel() == 0:
        return values.clone(memory_format=torch.contiguous_format)
    if layout == "conj":
        return values.conj().resolve_conj().contiguous().conj() if values.is_complex() else values.clone()
    if layout == "neg":
        # Complex negation would lose the sign of a zero.
        negated = torch.view_as_complex(-torch.view_as_real(values.contiguous())) if values.is_complex() else -values
        return negative_view(negated.contiguous())
    shape = tuple(values.shape)
    if layout == "expanded":
        return values.narrow(_expanded_dim(shape), 0, 1).clone(memory_format=torch.contiguous_format).expand(shape)
    strides, offset = _strides(shape, layout)
    span = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    margin = 2 if layout in ("offset", "sliced", "stepped") else 0
    storage = torch.full((offset + span + margin,), poison(values.dtype), dtype=values.dtype)
    once = tuple(slice(None if stride else 1) for stride in strides)
    view = storage.as_strided(shape, strides, offset)
    view[once] = values[once]
    return view
