"""PTX's `cvt`."""

from typing import Any

import numpy as np

from opwright.gpu.ptx.floats import flushed, limited
from opwright.gpu.ptx.rounding import integral, to_float, to_integer
from opwright.gpu.ptx.types import TYPES, Name, Semantics

_KNOWN = "rn rz rm rp rna rni rzi rmi rpi ftz sat relu satfinite"


def _to_tf32(x: np.ndarray, name: Name) -> np.ndarray:
    bits = x.view(np.uint32)
    halves: dict[str, Any] = {"rna": 0x1000, "rn": 0xFFF + (bits >> 13 & 1), "rz": 0}
    half = halves[name.choice(*halves)]
    rounded = np.where(np.isfinite(x), ((bits + half) & 0xFFFFE000).view(np.float32), x)
    largest = np.uint32(0x7F7FE000).view(np.float32)
    return rounded.clip(-largest, largest) if "satfinite" in name.modifiers else rounded


def _converted(x: np.ndarray, name: Name) -> np.ndarray:
    target, source = (TYPES[each] for each in name.types)
    to_whole, mode = name.choice("rni", "rzi", "rmi", "rpi")[:2], name.choice("rz", "rm", "rp") or "rn"
    if "ftz" in name.modifiers and x.dtype == np.float32:
        x = flushed(x)
    if source.is_float and not target.is_float:
        return to_integer(x, target.dtype, to_whole)
    if not target.is_float:
        own, other = np.iinfo(source.dtype), np.iinfo(target.dtype)
        return x.clip(max(own.min, other.min), min(own.max, other.max)) if "sat" in name.modifiers else x
    if name.types[0] == "tf32":
        return limited(_to_tf32(x, name), name)
    result = to_float(
        integral(x, to_whole) if to_whole else x, target.dtype, mode, saturates="satfinite" in name.modifiers
    )
    return limited(flushed(result) if "ftz" in name.modifiers and result.dtype == np.float32 else result, name)


def conversion_semantics(name: Name) -> Semantics | None:
    if len(name.types) != 2:
        return None

    def convert(*operands: np.ndarray) -> np.ndarray:
        # Of two that are packed, the first is the upper half.
        return _converted(np.stack(np.broadcast_arrays(*operands[::-1]), -1) if operands[1:] else operands[0], name)

    return Semantics(convert, name.types[0], name.types[1:], _KNOWN)
