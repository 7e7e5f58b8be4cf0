"""Block pointers, which Triton's IR has as values of their own up to release 3.6."""

import re
from typing import Any, NamedTuple

import numpy as np

from opwright.gpu.triton.arithmetic import element_dtype
from opwright.gpu.triton.ir import Operation

_NAN_PADDING = "2"


class BlockPointer(NamedTuple):
    """Each field has a row for each program, or one for all. All but the first have a column for each dimension."""

    base: np.ndarray
    shape: np.ndarray
    strides: np.ndarray
    offsets: np.ndarray


def _columns(values: tuple[np.ndarray, ...]) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*values), -1).astype(np.int64)


def make(op: Operation, active: Any, base: np.ndarray, *extents: np.ndarray) -> BlockPointer:
    rank = len(extents) // 3
    return BlockPointer(base, *(_columns(extents[k : k + rank]) for k in range(0, len(extents), rank)))


def advance(op: Operation, active: Any, pointer: BlockPointer, *steps: np.ndarray) -> BlockPointer:
    return pointer._replace(offsets=pointer.offsets + _columns(steps))


def elements(op: Operation, pointer: BlockPointer) -> tuple[np.ndarray, np.ndarray | None]:
    """The pointers of a load's or a store's block, and the mask of the dimensions that it checks."""
    kind, checked = op.types[0], re.search(r"boundaryCheck = array<i32: ([^>]*)>", op.text)
    dims, scalar = [int(dim) for dim in checked[1].split(",")] if checked else [], (-1, *[1] * len(kind.shape))
    pointers, mask = pointer.base.reshape(scalar), None
    for dim, steps in enumerate(np.indices(kind.shape, sparse=True)):
        size, stride, start = (each[:, dim].reshape(scalar) for each in pointer[1:])
        index = start + steps
        pointers = pointers + index * stride * element_dtype(kind.element).itemsize
        if dim in dims:
            inside = (index >= 0) & (index < size)
            mask = inside if mask is None else mask & inside
    return pointers, mask


def padding(op: Operation) -> np.ndarray:
    return np.full(1, np.nan if op.attribute("padding") == _NAN_PADDING else 0, element_dtype(op.types[0].element))
