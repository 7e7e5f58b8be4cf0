"""How the simulator holds a value.

It is an array whose first dimension counts programs, and whose others are its block's. Any of them is 1 where the
elements along it are all the same. Integers are held signed, and pointers as int64.
"""

from typing import Any

import ml_dtypes
import numpy as np

from opwright.gpu.faults import CannotSimulate
from opwright.gpu.triton.ir import Type

#: Which programs of the group are running, or None if all are.
Active = np.ndarray | None

_DTYPES: dict[str, Any] = {
    "i1": np.bool_,
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
}


def element_dtype(element: str) -> np.dtype:
    if (name := element.lstrip("su")) not in _DTYPES:
        raise CannotSimulate(f"the type {element} is not simulated")
    return np.dtype(_DTYPES[name])


def dtype_of(kind: Type) -> np.dtype:
    return np.dtype(np.int64) if kind.is_pointer else element_dtype(kind.element)


def whole(x: np.ndarray, block: tuple[int, ...], programs: int = 1) -> np.ndarray:
    """With every element of its block, and for at least so many programs."""
    shape = (max(len(x), programs), *block)
    return x if x.shape == shape else np.broadcast_to(x, shape)


def by_program(x: np.ndarray, rank: int) -> np.ndarray:
    """A scalar, as a block of that rank."""
    return x.reshape(-1, *[1] * rank)


def live_lanes(active: Active, mask: np.ndarray | None, rank: int) -> np.ndarray | None:
    """None if all are."""
    if active is not None:
        mask = by_program(active, rank) if mask is None else mask & by_program(active, rank)
    return None if mask is None or mask.all() else mask
