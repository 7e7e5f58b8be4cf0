"""Holding a value to what `tl.multiple_of`, `tl.max_contiguous` and `tl.max_constancy` have promised of it.

A promise is often false only in lanes that are discarded, as in the last tile of Triton's own matrix product. So those
lanes are put in doubt, and it is a fault only to use them. Many promises about pointers are false and harmless, since a
mask keeps the vectors short. Those count only where the compiled access relies on them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opwright.gpu.triton.ir import Operation
from opwright.gpu.triton.undefined import Doubt, Doubtful, Grade, doubtful
from opwright.gpu.triton.values import element_dtype, whole


def _in_groups(step: int, x: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """As it would be if each group of elements went on from its first by this step."""
    for axis, size in enumerate(sizes, 1):
        within = np.arange(x.shape[axis]) % size
        first = x.take(np.arange(x.shape[axis]) - within, axis)
        x = first + (within * step).astype(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))
    return x


def _aligned(step: int, x: np.ndarray, divisors: tuple[int, ...]) -> np.ndarray:
    """As it would be if each run of consecutive elements started at a multiple."""
    if x.ndim == 1:
        return x - (x.astype(np.int64) % divisors[0]).astype(x.dtype)
    follows = {axis: np.diff(x, axis=axis, prepend=x.take([0], axis)) == step for axis in range(1, x.ndim)}
    # Only a dimension that has such runs is loaded as vectors.
    axes = [axis for axis, each in follows.items() if each.any()] or list(follows)
    for axis in axes:
        positions = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
        starts = np.maximum.accumulate(np.where(follows[axis], 0, positions), axis)
        x = x - (np.take_along_axis(x, starts, axis).astype(np.int64) % divisors[axis - 1]).astype(x.dtype)
    return x


def suits_vectors(pointers: np.ndarray, live: np.ndarray | None, itemsize: int, width: int) -> bool:
    """Whether these pointers are side by side and aligned, as instructions that move `width` bytes take them to be."""
    count = max(width // itemsize, 1)
    for axis in range(1, pointers.ndim):
        sizes = tuple(count if each == axis else 1 for each in range(1, pointers.ndim))
        within = np.arange(pointers.shape[axis]).reshape(-1, *[1] * (pointers.ndim - axis - 1)) % count
        holds = (_in_groups(itemsize, pointers, sizes) == pointers) & (pointers % width == within * itemsize)
        if pointers.shape[axis] >= count and (holds if live is None else holds | ~live).all():
            return True
    return count == 1


def held_to_hints(op: Operation, value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind != "i" or not op.types:
        return value
    kind = op.types[0 if op.name in ("tt.addptr", "tt.load") else -1]
    is_address = kind.is_pointer and op.name != "tt.load"
    step = element_dtype(kind.element).itemsize if is_address else 1
    full = whole(value, kind.shape) if len(kind.shape) == value.ndim - 1 else value
    beliefs: list[tuple[str, str, Callable[..., np.ndarray]]] = [
        ("contiguity", "tl.max_contiguous", partial(_in_groups, step)),
        ("constancy", "tl.max_constancy", partial(_in_groups, 0)),
        ("divisibility", "tl.multiple_of", partial(_aligned, step)),
    ]
    for attribute, name, believed in beliefs:
        if sizes := op.hints.get(attribute):
            # Equal numbers are printed as one.
            sizes = tuple(max(size, 1) for size in sizes) * (max(full.ndim - 1, 1) // len(sizes))
            result = doubtful(full, believed(full, sizes), Doubt(Grade.FALSE_HINT, name, op.place, is_address))
            if type(result) is Doubtful:
                return result
    return value
