"""A layer's constants, laid out for opwright's own product kernel."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from opwright import kernels
from opwright.kernels import describe

#: Sums of more products than this could overflow 32 bits.
_LONGEST_SUM = 2**17
#: Where oneDNN has faster instructions, its fixed cost still outweighs so many products.
_FEW_PRODUCTS = 2**24


def panel_width() -> int:
    """How many output channels the kernel takes at once. It is 0 if there is no kernel for this CPU."""
    loaded = kernels.load()
    return loaded.panel if loaded else 0


def suits_kernel(weight: Tensor, window: Sequence[Any]) -> bool:
    *sizes, groups = window or [1]
    is_modest = all(size < 2**16 for each in (*sizes, weight.shape[2:]) for size in each)
    return bool(panel_width()) and groups == 1 and is_modest and weight[0].numel() <= _LONGEST_SUM


def most_products() -> float:
    """Up to how many products in a call the kernel is faster than oneDNN."""
    loaded = kernels.load()
    return _FEW_PRODUCTS if loaded and loaded.has_faster_products else math.inf


def padded(vector: Tensor, multiple: int) -> Tensor:
    """A copy, because the kernel is given its address, and `share_memory` would move the original."""
    return F.pad(vector, (0, -vector.shape[-1] % multiple)).clone(memory_format=torch.contiguous_format)


class Packed:
    """`window` is stride, padding, dilation and groups, or nothing for linear."""

    def __init__(self, weight: Tensor, factors: Tensor, offsets: Tensor, window: Sequence[Any] = ()) -> None:
        self.outputs, width = len(weight), panel_width()
        self.axes = tuple(zip(weight.shape[2:], *window[:3], strict=True))
        # A run is the bytes that lie together in the input: a row of the window, unless that is dilated.
        run = weight.shape[1] * (self.axes[-1][0] if self.axes and self.axes[-1][3] == 1 else 1)
        rows = padded(weight.movedim(1, -1).reshape(self.outputs, -1, run), 4).flatten(1)
        panels = F.pad(rows, (0, 0, 0, -self.outputs % width)).unflatten(0, (-1, width)).unflatten(2, (-1, 4))
        vectors = (padded(each, width) for each in (rows.sum(1, dtype=torch.int32), factors, offsets))
        steps = panels.transpose(1, 2).contiguous().flatten(2)
        groups = steps.new_empty(steps.shape[:2], dtype=torch.uint8)
        kernels.run("group_steps", describe(steps), describe(groups))
        self._tensors = [steps.view(-1), groups.view(-1), *vectors]
        self.described = tuple(map(describe, self._tensors))

    def sizes_for(self, q: Tensor) -> tuple[int, ...]:
        """The shape of the result."""
        return _result_shape(q.shape, self.outputs, self.axes)


@lru_cache(maxsize=1024)
def _result_shape(shape: Sequence[int], outputs: int, axes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    pairs = zip(shape[2:], axes, strict=True)
    image = ((n + 2 * padding - (k - 1) * gap - 1) // stride + 1 for n, (k, stride, padding, gap) in pairs)
    return shape[0], outputs, *image
