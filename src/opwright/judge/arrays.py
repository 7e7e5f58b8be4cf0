"""Floating-point facts, on NumPy arrays so that judging does not depend on the kernels being judged."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch

#: The one constant: how many units of expected error an element may be off by.
C = 8.0
#: float64 has no wider oracle, and references carry tens of ulps of their own. So its unit is 128 ulps.
FLOAT64_UNIT = 2.0**-45


class Precision(NamedTuple):
    #: The relative spacing of stored values, and of the arithmetic that produces them.
    stored: float
    working: float
    #: Errors below this are underflow.
    floor: float
    largest: float


@cache
def precision(dtype: torch.dtype) -> Precision:
    info = torch.finfo(dtype)
    if info.eps < 1e-10:
        return Precision(FLOAT64_UNIT, FLOAT64_UNIT, info.smallest_normal, info.max)
    single = torch.finfo(torch.float32)
    return Precision(info.eps, single.eps, max(info.smallest_normal * info.eps, single.smallest_normal), info.max)


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """A contiguous copy in float64, complex128, int64 or bool."""
    dtype = tensor.dtype
    wide = torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else torch.int64
    dense = tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense()
    copy = dense.to(dtype if dtype == torch.bool else wide, memory_format=torch.contiguous_format, copy=True)
    return copy.numpy(force=True)


def to_tensor(values: np.ndarray, dtype: torch.dtype | None = None) -> torch.Tensor:
    tensor = torch.from_numpy(np.array(values, order="C"))
    if dtype is None:
        return tensor
    return (tensor.real if tensor.is_complex() and not dtype.is_complex else tensor).to(dtype)


def round_to(values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    """What `dtype` would store. Integers wrap around."""
    return to_array(to_tensor(values, dtype))


def magnitude(values: np.ndarray) -> np.ndarray:
    """Absolute values, with 0 for NaN and infinity."""
    size = np.abs(values)
    return np.where(np.isfinite(size), size, 0.0)


def ulp(values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    facts = precision(dtype)
    return np.minimum(magnitude(values), facts.largest) * facts.stored + facts.floor


def same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first == second) | ((first != first) & (second != second))


def distance(answer: np.ndarray, truth: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    """|answer - truth|. It is 0 where both are NaN or overflow alike, and infinite where only one is."""
    gap = np.abs(answer - truth)
    if np.isfinite(gap).all():
        return np.asarray(gap)
    if dtype.is_complex:
        # Which part of a complex number is NaN and which infinite is not defined.
        largest = precision(dtype).largest
        agree = ~np.isfinite(answer) & ~(np.maximum(np.abs(truth.real), np.abs(truth.imag)) <= largest)
        return np.where(agree, 0.0, np.where(np.isfinite(gap), gap, np.inf))
    # A finite truth near the top of the range may round either way.
    top = precision(dtype).largest
    gap = np.where(
        np.isinf(answer) & np.isfinite(truth), np.abs(np.sign(answer) * top - np.clip(truth, -top, top)), gap
    )
    return np.where(same(answer, truth), 0.0, np.where(np.isnan(gap), np.inf, gap))


def identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    """The same shape, dtype and values, with NaN equal to NaN."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return bool(same(to_array(first), to_array(second)).all())
