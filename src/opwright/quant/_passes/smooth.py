"""Moves the outliers of a layer's input into its weights, which have a scale for each output and can bear more."""

from typing import NamedTuple

import torch
from torch import Tensor

from opwright.quant._passes.observe import Channels, Grid


class InputMap(NamedTuple):
    """An input becomes `x * factors + offsets`, which `grid` covers."""

    factors: Tensor
    offsets: Tensor
    grid: Grid


class Smoothed(NamedTuple):
    """The same layer, for the mapped input."""

    input_map: InputMap
    weight: Tensor
    #: What the bias gains.
    bias: Tensor
    channels: Channels


def _by_input(weight: Tensor, groups: int) -> Tensor:
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def with_inputs_scaled(weight: Tensor, groups: int, factors: Tensor) -> Tensor:
    """The weights that read each input channel, times that channel's factor."""
    return (_by_input(weight, groups) * factors.view(groups, 1, -1, 1)).reshape(weight.shape)


def smooth(weight: Tensor, channels: Channels, groups: int, *, centred: bool) -> Smoothed:
    """A wide channel is narrowed by the square root of its excess. Only a layer that does not pad can be `centred`."""
    assert channels.sums is not None and channels.low is not None and channels.high is not None
    means = (channels.sums / channels.seen).float()
    centres = means if centred else torch.zeros_like(means)
    low, high = channels.low - centres, channels.high - centres
    excess = _relative(high.maximum(-low)) / _relative(_by_input(weight, groups).abs().amax((1, 3)).flatten())
    divisors = excess.sqrt().clamp(min=1)
    moved = with_inputs_scaled(weight, groups, divisors)
    bias = weight @ centres if centred else weight.new_zeros(len(weight))
    after = channels._replace(sums=(means - centres).double(), seen=1, low=low, high=high).scaled(1 / divisors)
    return Smoothed(InputMap(1 / divisors, -centres / divisors, after.grid()), moved, bias, after)


def _relative(sizes: Tensor) -> Tensor:
    """Each size over the usual one. A channel that is nearly dead says little, so it counts as a small one."""
    usual = sizes[sizes > 0].median().nan_to_num(1)
    return (sizes / usual).clamp(min=1 / 16)
