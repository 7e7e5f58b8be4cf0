"""What the integer grids of a quantized candidate can explain."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

#: A grid that is far too coarse for its values explains no more than this.
_MOST_NOISE = 0.1
_CLIPPED = 0.002


class Grid(NamedTuple):
    #: Its rounding, as a share of the spread of what lies on it.
    noise: float
    #: The share of its elements that are at its upper end, and how many of its steps are in use.
    at_end: float
    steps: int

    @staticmethod
    def of(values: torch.Tensor) -> "Grid | None":
        """None for a tensor that is no grid, such as one of zero points."""
        if values.dtype not in (torch.int8, torch.uint8) or values.ndim < 2 or values.numel() < 2:
            return None
        noise = 1 / math.sqrt(12) / max(float(values.float().std()), 1e-9)
        at_end = max(0, int((values == torch.iinfo(values.dtype).max).sum()) - 1) / values.numel()
        return Grid(min(noise, _MOST_NOISE), at_end, int(values.max()) - int(values.min()) + 1)

    @property
    def is_clipping(self) -> bool:
        return self.at_end > _CLIPPED


def noise_of(grids: Sequence[Grid]) -> float:
    return math.hypot(*(each.noise for each in grids))
