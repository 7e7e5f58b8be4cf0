"""Rounds a layer's weights."""

from typing import NamedTuple

import torch
from torch import Tensor, fx

from opwright._torch.export import named_arguments
from opwright.quant._graph import value_of
from opwright.quant._ops.products import WEIGHT_LIMIT
from opwright.quant._passes.observe import Channels
from opwright.quant._passes.place import Remedy
from opwright.quant._passes.smooth import InputMap, smooth


class Rounded(NamedTuple):
    rows: Tensor
    scales: Tensor
    #: It also undoes the mean error of the rounding.
    bias: Tensor
    #: For a smoothed layer: what its input goes through first.
    input_map: InputMap | None


def quantize_rows(weight: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """int8 within +-limit, and a scale for each index of the first dimension."""
    others = tuple(range(1, weight.ndim))
    scales = weight.amax(others).maximum(-weight.amin(others)) / limit
    scales = scales.where(scales > torch.finfo(torch.float32).tiny, 1)
    return (weight.movedim(0, -1) / scales).movedim(-1, 0).round_().to(torch.int8).contiguous(), scales


def rounded(layer: fx.Node, channels: Channels, remedy: Remedy | None = None) -> Rounded:
    """A search for accuracy converts a layer many times, so the latest result of each kind is kept with the layer."""
    kept = layer.meta.setdefault("rounded", {})
    if remedy not in kept or kept[remedy][0] is not channels:
        given, input_map, seen = named_arguments(layer), None, channels
        weight, bias = value_of(given["weight"]), 0 if given["bias"] is None else value_of(given["bias"])
        if remedy:
            # A shift would swamp a row that is small, which a grid of its own is there to keep.
            centred = weight.ndim == 2 and remedy == "smoothed"
            input_map, weight, gained, seen = smooth(weight, channels, given.get("groups", 1), centred=centred)
            bias = bias + gained
        rows, scales = quantize_rows(weight, WEIGHT_LIMIT)
        shift = (seen.mean_output(rows) * scales - seen.mean_output(weight)) * (remedy != "per_row")
        kept[remedy] = channels, Rounded(rows, scales, bias - shift, input_map)
    return kept[remedy][1]
