"""Moves the outliers of a layer's input into its weights, which have a scale for each output and can bear more."""

from typing import NamedTuple

import torch
from torch import Tensor

from opwright.quant._passes.observe import Channels, Grid


class Smoothed(NamedTuple):
    """The same layer, for the input `x * factors + offsets`."""

    factors: Tensor
    offsets: Tensor
    weight: Tensor
    #: What the bias gains.
    bias: Tensor
    grid: Grid
    channels: Channels


def smooth(weight: Tensor, channels: Channels, groups: int = 1) -> Smoothed:
    """A wide channel is narrowed by the square root of its excess. A linear layer's channels are centred too."""
    assert channels.sums is not None and channels.low is not None and channels.high is not None
    means = (channels.sums / channels.seen).float()
    # A convolution pads with zeros, which must stay zeros.
    centres = means if weight.ndim == 2 else torch.zeros_like(means)
    low, high = channels.low - centres, channels.high - centres
    by_input = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    excess = _relative(high.maximum(-low)) / _relative(by_input.abs().amax((1, 3)).flatten())
    divisors = excess.sqrt().clamp(min=1)
    moved = (by_input * divisors.view(groups, 1, -1, 1)).reshape(weight.shape)
    bias = (weight.double() @ centres.double()).float() if weight.ndim == 2 else weight.new_zeros(len(weight))
    grid = Grid.covering(float((low / divisors).min()), float((high / divisors).max()))
    after = Channels(channels.dim, ((means - centres) / divisors).double(), 1)
    return Smoothed(1 / divisors, -centres / divisors, moved, bias, grid, after)


def _relative(sizes: Tensor) -> Tensor:
    """Each size over the usual one. A channel that is nearly dead says little, so it counts as a small one."""
    usual = sizes[sizes > 0].median().nan_to_num(1)
    return (sizes / usual).clamp(min=1 / 16)
