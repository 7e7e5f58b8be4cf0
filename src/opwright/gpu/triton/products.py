"""Matrix products."""

import re
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from opwright.gpu.faults import CannotSimulate
from opwright.gpu.memory import unsigned
from opwright.gpu.triton.ir import Operation
from opwright.gpu.triton.values import whole

#: The formats that come as bytes.
_FORMATS: dict[str, Any] = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}


def _product(a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
    wide = np.float64 if total.itemsize == 8 or total.dtype.kind == "i" else np.float32
    product = a.astype(wide, copy=False) @ b.astype(wide, copy=False)
    if total.dtype.kind == "i":
        return product.astype(np.int64).astype(total.dtype) + total
    return (product + total.astype(wide, copy=False)).astype(total.dtype, copy=False)


def dot(op: Operation) -> Callable[..., np.ndarray]:
    """Operands are not rounded to TF32, which is a choice of precision and no fault."""
    left, right = op.types[0].shape, op.types[1].shape
    return lambda a, b, total: _product(whole(a, left), whole(b, right), total)


def _decoded(x: np.ndarray, name: str, packed_axis: int) -> np.ndarray:
    if name == "e2m1":
        # The lower half of a byte comes first.
        halves = np.moveaxis(np.stack([unsigned(x) & 15, unsigned(x) >> 4]), 0, packed_axis)
        shape = list(x.shape)
        shape[packed_axis] *= 2
        return halves.reshape(shape).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    return (x.view(_FORMATS[name]) if x.dtype == np.int8 else x).astype(np.float32)


def _scaled(x: np.ndarray, scale: np.ndarray | None) -> np.ndarray:
    """Each scale is for a group of elements along the last dimension."""
    if scale is None:
        return x
    factors = (scale.view(ml_dtypes.float8_e8m0fnu) if scale.dtype == np.int8 else scale).astype(np.float32)
    return x * factors.repeat(x.shape[-1] // factors.shape[-1], -1)


def scaled_dot(op: Operation) -> Callable[..., np.ndarray]:
    if op.widening:
        raise CannotSimulate("tl.dot_scaled has no form in float64")
    has_scale = [" scale " in each for each in re.split(", ", op.text)[:2]]
    left_axis = -2 if op.attribute("lhs_k_pack") == "false" else -1
    right_axis = -1 if op.attribute("rhs_k_pack") == "false" else -2

    def product(*operands: np.ndarray) -> np.ndarray:
        given = (whole(each, kind.shape) for each, kind in zip(operands[:-1], op.types, strict=False))
        (a, a_scale), (b, b_scale) = [(next(given), next(given) if each else None) for each in has_scale]
        a = _scaled(_decoded(a, op.attribute("lhs"), left_axis), a_scale)
        b = _scaled(_decoded(b, op.attribute("rhs"), right_axis).swapaxes(-1, -2), b_scale)
        return _product(a, b.swapaxes(-1, -2), operands[-1])

    return product
