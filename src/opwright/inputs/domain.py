"""Which values a tensor may hold. Constraints hold by construction, never by rejection."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Domain:
    """Limits on each element of a tensor. For complex tensors they apply to both parts.

    Args:
        low, high: Inclusive bounds.
        finite: No NaN and no infinity.
        nonzero: No zero.
        extreme: Also the largest and the subnormal numbers of the dtype. Use it where no intermediate result
            can overflow, as in elementwise operators and those that only move or compare data.
        moderate: Magnitudes stay near 1, for operators that multiply many elements or invert a matrix.
        step: Every finite value is a multiple of this.
    """

    low: float = -math.inf
    high: float = math.inf
    finite: bool = False
    nonzero: bool = False
    extreme: bool = False
    moderate: bool = False
    step: float = 0.0

    def confine(self, values: np.ndarray) -> np.ndarray:
        """Fold the values that lie outside back in, so that they stay varied."""
        integral = values.dtype.kind in "iu"
        low, high = self.low, self.high
        if integral:
            values = values.astype(np.int64, copy=False)
            low, high = math.ceil(low) if low > -(2**63) else -math.inf, math.floor(high) if high < 2**63 else math.inf
        if low > -math.inf or high < math.inf:
            outside = (values < low) | (values > high)
            size = np.abs(np.maximum(values, -(2**62)) if integral else values)
            if low > -math.inf and high < math.inf:
                width = high - low + integral
                folded = low + np.where(np.isinf(size), width, size % width if width else 0).astype(values.dtype)
            else:
                size = np.minimum(size, 2**62) if integral else size
                folded = low + size if low > -math.inf else high - size
            values = np.where(outside, folded, values)
        if self.step and not integral:
            values = np.clip(np.round(values / self.step) * self.step, low, high)
        if self.nonzero:
            values = np.where(values == 0, min(1, high) if high > 0 else max(-1, low), values)
        return values


ANY = Domain()
FINITE = Domain(finite=True)
EXTREME = Domain(extreme=True)
MODERATE = Domain(finite=True, moderate=True)
POSITIVE = Domain(low=0.125, finite=True, moderate=True)
UNIT = Domain(low=0, high=1, finite=True)
