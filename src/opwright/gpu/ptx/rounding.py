"""Rounding in each of IEEE's directions, which PTX calls rn, rz, rd or rm, and ru or rp."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

_TO_INTEGRAL: dict[str, Any] = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}


def _directed(nearest: np.ndarray, excess: np.ndarray, mode: str) -> np.ndarray:
    """`excess` has the sign of the nearest value less the exact one."""
    is_negative, bits = np.signbit(nearest.astype(np.float64)), nearest.view(f"u{nearest.itemsize}")
    outward = np.where(is_negative, -excess, excess)
    should_shrink = (mode == "rz") | (is_negative == (mode == "rp"))
    # A float's neighbours have the neighbouring bits.
    moved = bits - (should_shrink & (outward > 0)) + (~should_shrink & (outward < 0))
    return moved.astype(bits.dtype).view(nearest.dtype)


def to_float(x: np.ndarray, dtype: np.dtype, mode: str = "rn", *, saturates: bool = False) -> np.ndarray:
    if saturates:
        limits = ml_dtypes.finfo(dtype)
        x = x.astype(np.float64).clip(float(limits.min), float(limits.max))
    elif x.dtype.kind not in "iuf":
        x = x.astype(np.float32)
    nearest = x.astype(dtype)
    if mode == "rn":
        return nearest
    return _directed(nearest, nearest.astype(np.float64).astype(np.longdouble) - x.astype(np.longdouble), mode)


def integral(x: np.ndarray, mode: str) -> np.ndarray:
    return _TO_INTEGRAL[mode](x.astype(np.float64))


def to_integer(x: np.ndarray, dtype: np.dtype, mode: str = "rz") -> np.ndarray:
    """It saturates. NaN gives 0, or only the top bit if either type has 64 bits."""
    limits, wide = np.iinfo(dtype), integral(x, mode)
    inside = np.nan_to_num(wide).clip(limits.min, np.nextafter(limits.max + 1.0, 0)).astype(dtype)
    result = np.where(wide >= limits.max, dtype.type(limits.max), inside)
    if 8 not in (x.itemsize, dtype.itemsize):
        return result
    return np.where(np.isnan(wide), dtype.type(1) << dtype.type(limits.bits - 1), result)


def computed(function: Callable[..., Any], operands: tuple[np.ndarray, ...], mode: str) -> np.ndarray:
    """Plain arithmetic, or `np.sqrt`, rounded once to its operands' type."""
    wide = [each.astype(np.float64) for each in operands]
    if operands[0].itemsize == 8 and len(operands) == 3:
        wide = [each.astype(np.longdouble) for each in wide]
    nearest = function(*wide).astype(operands[0].dtype)
    if mode == "rn":
        return nearest

    def excess(result: float, *given: float) -> int:
        if not np.isfinite(given).all() or np.isnan(result):
            return 0
        exact = [Fraction(each) for each in given]
        try:
            own, true = (result, function(*exact)) if function is not np.sqrt else (Fraction(result) ** 2, exact[0])
        except ZeroDivisionError:
            return 0
        return (own > true) - (own < true)

    floats = (each.astype(np.float64) for each in (nearest, *operands))
    return _directed(nearest, np.frompyfunc(excess, 1 + len(operands), 1)(*floats).astype(int), mode)
