"""Rounds a layer's weights."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, fx

from opwright._torch.export import named_arguments
from opwright.quant._graph import value_of
from opwright.quant._ops.products import WEIGHT_LIMIT
from opwright.quant._passes.compensate import Scatter, round_compensating
from opwright.quant._passes.observe import Channels
from opwright.quant._passes.place import Remedy
from opwright.quant._passes.smooth import InputMap, smooth, with_inputs_scaled


class Rounded(NamedTuple):
    rows: Tensor
    scales: Tensor
    #: It also undoes the mean error of the rounding.
    bias: Tensor
    #: For a smoothed layer: what its input goes through first.
    input_map: InputMap | None


def quantize_rows(weight: Tensor, limit: int, scatter: Scatter | None = None) -> tuple[Tensor, Tensor]:
    """int8 within +-limit, and a scale for each index of the first dimension."""
    others = tuple(range(1, weight.ndim))
    scales = weight.amax(others).maximum(-weight.amin(others)) / limit
    scales = scales.where(scales > torch.finfo(torch.float32).tiny, 1)
    steps = (weight.movedim(0, -1) / scales).movedim(-1, 0)
    rows = round_compensating(steps, limit, scatter) if scatter else steps.round_()
    return rows.to(torch.int8).contiguous(), scales


def _equalized(weight: Tensor, groups: int, inward: Tensor | None, outward: Tensor | None) -> Tensor:
    if inward is not None:
        weight = with_inputs_scaled(weight, groups, 1 / inward)
    return weight if outward is None else (weight.movedim(0, -1) * outward).movedim(-1, 0)


def rounded(
    layer: fx.Node, channels: Channels, remedy: Remedy | None = None, factors: Mapping[fx.Node, Tensor] | None = None
) -> Rounded:
    """`factors` are those of `equalize`.

    A search for accuracy converts a layer many times, so the latest result of each kind is kept with the layer.
    """
    given, kept = named_arguments(layer), layer.meta.setdefault("rounded", {})
    inward, outward = ((factors or {}).get(each) for each in (given["input"], layer))
    kind = remedy, inward is None, outward is None, channels.seen
    if kind not in kept or kept[kind][0] is not channels:
        input_map, seen, groups = None, channels if inward is None else channels.scaled(inward), given.get("groups", 1)
        weight = _equalized(value_of(given["weight"]), groups, inward, outward)
        bias = (0 if given["bias"] is None else value_of(given["bias"])) * (1 if outward is None else outward)
        if remedy:
            # A shift swamps a row that is small, which a grid of its own is there to keep. So rows try both ways.
            centred = weight.ndim == 2 and remedy != "per_row"
            input_map, weight, gained, seen = smooth(weight, channels, groups, centred=centred)
            bias = bias + gained
        rows, scales = quantize_rows(weight, WEIGHT_LIMIT, seen.scatter)
        shift = (seen.mean_output(rows) * scales - seen.mean_output(weight)) * (remedy != "per_row")
        # Calibration can go on after a conversion, and only its last two states are used.
        for stale in [each for each in kept if each[:-1] == kind[:-1]][:-1]:
            del kept[stale]
        kept[kind] = channels, Rounded(rows, scales, bias - shift, input_map)
    return kept[kind][1]
