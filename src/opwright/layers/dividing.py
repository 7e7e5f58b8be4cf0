"""A recorded model as layers. A layer is a run of one module's own calls."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from opwright.graph.nodes import Graph, Node, Ref

#: A result by the position of its node, and its own among that node's.
Spot = tuple[int, int]
#: A module's path, how many of its layers came before, and which of that layer's results is meant.
Name = tuple[str, int, int]


@dataclass(eq=False)
class Layer:
    module: str
    turn: int
    #: Views are left out.
    nodes: list[Node]
    #: The floats that it computes from a weight or an input, and that later layers read.
    results: list[Spot] = field(default_factory=list)
    #: The layers whose results it reads.
    sources: list["Layer"] = field(default_factory=list)
    #: What it computes depends on the model's inputs.
    reads_inputs: bool = False

    @property
    def kind(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes)

    def name_of(self, spot: Spot) -> Name:
        return self.module, self.turn, self.results.index(spot)


def _storages_reached(nodes: Sequence[Node], refs: Sequence[Ref]) -> set[int]:
    storages = {ref.storage for ref in refs}
    for node in nodes:
        if any(ref.storage in storages for ref in node.inputs):
            storages.update(ref.storage for ref in (*node.outputs, *node.written))
    return storages


def layers_of(graph: Graph) -> list[Layer]:
    """Those that lead to its outputs. A mask is no layer's result, since each program builds its own."""
    floats = [ref for ref in graph.leaves if ref.dtype.is_floating_point and ref.shape]
    from_floats, from_inputs = (_storages_reached(graph.nodes, refs) for refs in (floats, graph.inputs))
    layers, turns = list[Layer](), Counter[str]()
    #: For each storage, the layer that wrote to it last and the spot at which it did.
    writers: dict[int, tuple[Layer, Spot, Ref]] = {}

    def read(ref: Ref, reader: Layer | None) -> None:
        layer, spot, made = writers.get(ref.storage, (reader, (0, 0), ref))
        if layer is None or layer is reader:
            return
        if reader and layer not in reader.sources:
            reader.sources.append(layer)
        is_result = made.dtype.is_floating_point and made.storage in from_floats and torch.Size(made.shape).numel() > 1
        if is_result and spot not in layer.results:
            layer.results.append(spot)

    computing = ((position, node) for position, node in enumerate(graph.nodes) if not node.is_view)
    for module, group in itertools.groupby(computing, lambda each: each[1].origin.module):
        layers.append(layer := Layer(module, turns[module], []))
        turns[module] += 1
        for position, node in group:
            layer.nodes.append(node)
            for ref in node.inputs:
                read(ref, layer)
            layer.reads_inputs |= any(ref.storage in from_inputs for ref in node.outputs)
            writers |= {ref.storage: (layer, (position, k), ref) for k, ref in enumerate(node.outputs)}
    for ref in graph.outputs:
        read(ref, None)
    needed = {writers[ref.storage][0] for ref in graph.outputs if ref.storage in writers}
    for layer in reversed(layers):
        if layer in needed:
            needed.update(layer.sources)
    return [each for each in layers if each in needed]
