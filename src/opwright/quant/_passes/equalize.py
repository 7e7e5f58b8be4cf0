"""Widens the narrow channels between convolutions, so that each uses more of the one grid that they share.

ReLU, pooling and add keep a channel's factor. So the convolutions before them can multiply a channel by it, and the
layers after them divide it out again. Both happen in the weights, at no cost in a call.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, fx

from opwright._torch.export import statically_equal
from opwright.quant._graph import aten, example, op_name
from opwright.quant._passes.observe import Channels, Grid, Observations, shares_weight
from opwright.quant._passes.place import Placement, activations_of

#: A channel that is nearly dead says little about its range, so it counts as this share of the widest.
_LEAST_SHARE = 1 / 64


def _keeps_factors(node: fx.Node, placement: Placement) -> bool:
    kind = placement.int8.get(node)
    if kind == "shape":
        # A pooled image that is flattened for the classifier.
        flattens = op_name(node) in ("flatten", "reshape") and example(node).ndim == 2
        return flattens and statically_equal(example(node).shape, example(node.args[0]).shape[:2])
    if kind == "add":
        a, b = map(example, activations_of(node))
        return a.ndim == b.ndim and statically_equal(a.shape[1:2], b.shape[1:2])
    return kind in ("max_pool", "avg_pool") or (kind == "relu" and node.args[2] is None)


def _is_layer(node: fx.Node, placement: Placement) -> bool:
    return placement.int8.get(node) == "layer" and not shares_weight(node)


def _can_take_factors(value: fx.Node, placement: Placement) -> bool:
    def can_read(user: fx.Node) -> bool:
        if _is_layer(user, placement):
            return op_name(user) == "convolution" or example(value).ndim == 2
        return user.target is aten.sym_size.int or _keeps_factors(user, placement)

    is_made_so = _keeps_factors(value, placement) or (_is_layer(value, placement) and op_name(value) == "convolution")
    return is_made_so and all(map(can_read, value.users))


def equalizable(placement: Placement) -> Iterator[set[fx.Node]]:
    """The sets of values that have to get the same factors, and can."""
    groups = {node: {node} for node in placement.int8}
    for node in placement.int8:
        for source in activations_of(node) if _keeps_factors(node, placement) else ():
            joined = groups[node] | groups.get(source, {source})
            groups |= dict.fromkeys(joined, joined)
    for group in {id(group): group for group in groups.values()}.values():
        if all(_can_take_factors(value, placement) for value in group):
            yield group


def _shares(channels: Channels) -> Tensor:
    """How much of the grid each channel reaches, on the side where it reaches more."""
    assert channels.low is not None and channels.high is not None
    step = channels.grid().scale
    above, below = (
        channels.high / channels.high.max().clamp(min=step),
        channels.low / channels.low.min().clamp(max=-step),
    )
    return above.maximum(below)


def equalize(placement: Placement, seen: Observations) -> tuple[dict[fx.Node, Tensor], dict[fx.Node, Grid]]:
    """The factors of the channels of each value that has any, and the grid that covers it then."""
    factors: dict[fx.Node, Tensor] = {}
    grids: dict[fx.Node, Grid] = {}
    for group in equalizable(placement):
        observed = {value: seen.images.get(value, Channels(1)) for value in group if value in seen.ranges}
        if not all(each.seen for each in observed.values()):
            continue
        # No channel outgrows a grid, and the narrowest keep room for values that calibration did not see.
        own = torch.stack([*map(_shares, observed.values())]).amax(0).clamp(min=_LEAST_SHARE).rsqrt()
        factors |= dict.fromkeys(group, own)
        for value, channels in observed.items():
            grids[value] = channels.scaled(own).grid()
    return factors, grids
