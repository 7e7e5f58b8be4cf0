"""What a candidate computes on its way, for one call."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

import torch

from opwright.core.call import Call
from opwright.graph.nodes import Graph, Node
from opwright.graph.replay import call_node, is_narrow, replay
from opwright.layers.dividing import Name, layers_of

Key = Hashable
Keep = Callable[[Key, torch.Tensor], None]


class Step(NamedTuple):
    """How one value is made."""

    #: Its module, or its node in a file.
    where: str
    operator: str
    sources: tuple[Key, ...]
    #: The floats among its arguments.
    numbers: tuple[float, ...]


class Trace(Protocol):
    @property
    def steps(self) -> Mapping[Key, Step]: ...

    @property
    def named(self) -> Mapping[Name, Key]:
        """Its layers' results, if it has modules."""

    def constants(self) -> Iterable[tuple[Key, torch.Tensor]]: ...

    def run(self, keep: Keep, fed: Mapping[Key, torch.Tensor]) -> None:
        """Each value is shown to `keep`. What follows then reads the one that is `fed` in its place."""


def numbers_in(node: Node) -> tuple[float, ...]:
    return tuple(leaf for leaf in node.call.leaves() if type(leaf) is float)


class GraphTrace:
    """It computes in float64, so that no rounding hides a small fault. Only a half type is rounded to."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.steps, writers = graph, dict[Key, Step](), dict[int, Key]()
        for position, node in ((k, each) for k, each in enumerate(graph.nodes) if not each.is_view):
            sources = tuple(writers.get(ref.storage, ref.storage) for ref in node.inputs)
            for k, ref in enumerate(node.outputs):
                self.steps[position, k] = Step(node.origin.module, node.name, sources, numbers_in(node))
                writers[ref.storage] = position, k
        self.named: dict[Name, Key] = {
            layer.name_of(spot): spot for layer in layers_of(graph) for spot in layer.results
        }

    def constants(self) -> Iterator[tuple[Key, torch.Tensor]]:
        return ((ref.storage, values) for ref, values in self.graph.leaves.items() if ref not in self.graph.inputs)

    def run(self, keep: Keep, fed: Mapping[Key, torch.Tensor]) -> None:
        def hook(position: int, call: Call) -> list[torch.Tensor]:
            outputs = call_node(node := self.graph.nodes[position], call)
            for k, (ref, output) in enumerate(() if node.is_view else zip(node.outputs, outputs, strict=True)):
                if is_narrow(ref.dtype):
                    output.copy_(output.to(ref.dtype))
                keep((position, k), output)
                if (position, k) in fed:
                    output.copy_(fed[position, k].reshape(output.shape))
            return outputs

        replay(self.graph, hook)
