"""Folds a batch norm into the convolution or linear before it."""

from collections.abc import Callable

import torch
from torch import fx

from opwright.quant._graph import (
    add_constant,
    aten,
    example,
    is_constant,
    is_float32,
    layer_of,
    remove_unused,
    value_of,
)

#: The key of a layer's `meta` that lists the names of the batch norms inside it.
FOLDED = "folded"


def _can_fold(norm: fx.Node, layer: fx.Node) -> bool:
    if layer.target is aten.convolution.default:
        has_channels_second = not layer.args[6]
    else:
        has_channels_second = layer.target is aten.linear.default and example(layer).ndim == 2
    return (
        has_channels_second
        and is_float32(norm)
        # Asking for the shape is no use of the values.
        and all(user is norm or user.target is aten.sym_size.int for user in layer.users)
        and all(map(is_constant, (*layer.args[1:3], *norm.args[1:5])))
    )


def fold(graph: fx.Graph, is_excluded: Callable[[fx.Node], bool]) -> None:
    for norm in graph.find_nodes(op="call_function", target=aten.batch_norm.default):
        layer = norm.all_input_nodes[0]
        if norm.args[5] or not _can_fold(norm, layer) or is_excluded(norm) or is_excluded(layer):
            continue
        x, weight, bias, *window = (*layer.args, None) if len(layer.args) == 2 else layer.args
        gamma, beta, mean, variance = map(value_of, norm.args[1:5])
        gain = (1 if gamma is None else gamma) / torch.sqrt(variance.double() + norm.args[7])
        shift = ((0 if bias is None else value_of(bias).double()) - mean) * gain + (0 if beta is None else beta)
        scaled = (value_of(weight).movedim(0, -1) * gain).movedim(-1, 0)
        # New constants, because other calls may share the old ones.
        with graph.inserting_before(layer):
            new_weight = add_constant(graph, f"{layer.name}_weight", scaled.float().contiguous())
            layer.args = (x, new_weight, add_constant(graph, f"{layer.name}_bias", shift.float()), *window)
        layer.meta.setdefault(FOLDED, []).append(layer_of(norm))
        norm.replace_all_uses_with(layer)
        graph.erase_node(norm)
    remove_unused(graph)
