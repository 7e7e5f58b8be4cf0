"""Tensor descriptors, and the block pointers of Triton's older releases. Each gives a block's pointers and mask."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opwright.gpu.faults import KernelFault, Kind
from opwright.gpu.triton.ir import Operation, Type
from opwright.gpu.triton.values import Active, by_program, element_dtype

MISALIGNED = Kind("misaligned_descriptor", "{kernel} has a tensor descriptor that is not aligned at {place}")
#: In bytes, for the unit that moves tensors on an H100 and later.
_ALIGNMENT = 16


class Window(NamedTuple):
    """Each field has a row for each program, or one for all. The middle three have a column for each dimension."""

    base: np.ndarray
    shape: np.ndarray
    strides: np.ndarray
    offsets: np.ndarray
    padding: np.ndarray


def _columns(values: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*values), -1).astype(np.int64)


def padding_of(name: str, kind: Type) -> np.ndarray:
    return np.full(1, np.nan if name in ("nan", "2") else 0, element_dtype(kind.element))


def make_descriptor(base: np.ndarray, extents: Sequence[np.ndarray], padding: np.ndarray) -> Window:
    rank = len(extents) // 2
    return Window(base, _columns(extents[:rank]), _columns(extents[rank:]), np.zeros((1, rank), np.int64), padding)


def make_block_pointer(op: Operation, base: np.ndarray, *extents: np.ndarray) -> Window:
    rank = len(extents) // 3
    shape, strides, offsets = (_columns(extents[k : k + rank]) for k in range(0, len(extents), rank))
    return Window(base, shape, strides, offsets, padding_of("", op.types[-1]))


def advanced(window: Window, *steps: np.ndarray) -> Window:
    return window._replace(offsets=window.offsets + _columns(steps))


def checked_dimensions(op: Operation) -> list[int]:
    """Those in which a load or a store through a block pointer stops at the shape."""
    found = re.search(r"boundaryCheck = array<i32: ([^>]*)>", op.text)
    return [int(dim) for dim in found[1].split(",")] if found else []


def block_indices(window: Window, block: tuple[int, ...]) -> list[np.ndarray]:
    steps = np.indices(block, sparse=True)
    return [by_program(window.offsets[:, dim], len(block)) + each for dim, each in enumerate(steps)]


def elements(
    window: Window, indices: Sequence[np.ndarray], checked: Sequence[int]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The pointers for an index along each dimension, and the mask of those that are inside the shape."""
    rank = len(indices)
    pointers, mask = by_program(window.base, rank), None
    for dim, index in enumerate(indices):
        pointers = pointers + index * (by_program(window.strides[:, dim], rank) * window.padding.itemsize)
        if dim in checked and not (inside := (index >= 0) & (index < by_program(window.shape[:, dim], rank))).all():
            mask = inside if mask is None else mask & inside
    return pointers, mask


def require_alignment(kernel: str, op: Operation, active: Active, window: Window, start: np.ndarray) -> None:
    """`start` is where the block begins in the last dimension."""
    size = window.padding.itemsize
    parts = {"its base": window.base, "its offset in the last dimension": start.astype(np.int64) * size}
    for dim in range(window.strides.shape[1] - 1):
        parts[f"its stride in dimension {dim}"] = window.strides[:, dim] * size
    for name, values in parts.items():
        rest = values % _ALIGNMENT if active is None else values % _ALIGNMENT * active
        if rest.any():
            detail = f"in `{op.place.source}`, {name} is {rest.max()} bytes past a multiple of {_ALIGNMENT}"
            raise KernelFault(MISALIGNED, detail, kernel=kernel, place=op.place)
