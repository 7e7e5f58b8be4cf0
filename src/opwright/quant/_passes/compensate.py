"""Rounds weights so that their errors cancel on inputs like those of calibration.

The inputs of one sum are correlated, as neighbouring pixels are. So the weights of one input are rounded, and those of
the others make up for as much of the error as they can before their own turn. Only the inputs in one block are
compared, which keeps time and memory proportional to the size of the weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_BLOCK = 256
#: At most so many sums of a batch are looked at.
_MOST_SUMS = 1024
#: This share of the mean variance is added to each input's own.
_DAMPING = 0.003
#: So is this share of its own variance, if there were as many samples as inputs. More samples make it less.
_DOUBT = 0.1


class Scatter(NamedTuple):
    """For each block of inputs, their sums of products about the mean."""

    blocks: Tensor
    degrees_of_freedom: int

    @classmethod
    def of(cls, values: Tensor, window: Sequence[tuple[int, int, int]]) -> "Scatter":
        """`window` is a convolution's kernel size, padding and dilation for each axis, or nothing for linear."""
        if any(padding for _, padding, _ in window):
            values = F.pad(values, [padding for _, padding, _ in window[::-1] for _ in range(2)])
        for axis, (size, _, dilation) in enumerate(window, 2):
            values = values.unfold(axis, (size - 1) * dilation + 1, 1)[..., ::dilation]
        values = values.movedim(1, 1 + len(window)) if window else values.reshape(-1, values.shape[-1])
        places = values.shape[: 1 + len(window)]
        picked = torch.randperm(places.numel(), generator=torch.Generator().manual_seed(0))[:_MOST_SUMS]
        rows = values[torch.unravel_index(picked, places)].flatten(1)
        blocks = _in_blocks(rows - rows.mean(0)).transpose(0, 1)
        return cls(blocks.mT @ blocks, len(rows) - 1)

    def plus(self, other: "Scatter | None") -> "Scatter":
        if other is None:
            return self
        return Scatter(self.blocks + other.blocks, self.degrees_of_freedom + other.degrees_of_freedom)

    def scaled(self, factors: Tensor) -> "Scatter":
        """That of the inputs times `factors`."""
        factors = _in_blocks(factors)
        return self._replace(blocks=self.blocks * factors[:, None] * factors[..., None])


def _in_blocks(values: Tensor) -> Tensor:
    """Splits the last dimension into blocks of one size, and pads it with zeros for that."""
    count = -(-values.shape[-1] // _BLOCK)
    return F.pad(values, (0, -values.shape[-1] % count)).unflatten(-1, (count, -1))


def round_compensating(steps: Tensor, limit: int, scatter: Scatter) -> Tensor:
    """`steps` is a weight in units of its scales."""
    if not (scatter.degrees_of_freedom and scatter.blocks.isfinite().all()):
        return steps.round()
    products, size = scatter.blocks.double(), scatter.blocks.shape[-1]
    variances = products.diagonal(dim1=1, dim2=2)
    # An input that never varied may yet do so, and a small sample overstates the correlations.
    floor = variances.mean(1, keepdim=True).clamp(min=torch.finfo(torch.float32).tiny) * _DAMPING
    products = products + torch.diag_embed(variances * (_DOUBT * size / scatter.degrees_of_freedom) + floor)
    # The inputs that vary least are rounded last, since nothing makes up for them.
    order = variances.argsort(dim=1, stable=True)
    lower = torch.linalg.cholesky(products.take_along_dim(order[..., None], 1).take_along_dim(order[:, None], 2))
    shares = (lower / lower.diagonal(dim1=1, dim2=2)[:, None]).mT.float().contiguous()

    blocks = _in_blocks(steps.flatten(1)).permute(1, 2, 0).contiguous()
    index = torch.arange(len(order))[:, None], order
    wanted = blocks[index]
    errors = torch.empty_like(wanted)
    for at in reversed(range(size)):
        owed = (shares[:, at : at + 1, at + 1 :] @ errors[:, at + 1 :])[:, 0]
        errors[:, at] = wanted[:, at] - owed.add_(wanted[:, at]).round_().clamp_(-limit, limit)
    blocks[index] = wanted.sub_(errors).round_()
    return blocks.flatten(0, 1)[: steps[0].numel()].T.reshape(steps.shape)
