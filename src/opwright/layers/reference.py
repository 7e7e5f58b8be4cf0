"""What each layer of a reference gives, and how much of that its own rounding can explain."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from opwright.core.call import Call
from opwright.graph.nodes import Graph
from opwright.graph.replay import call_node, narrowed_to, replay
from opwright.judge.rounding import RoundingModel
from opwright.layers.dividing import Layer, Spot, layers_of

_RUNS = 2
#: Beyond this lie the values that stand for minus infinity in a mask.
_LARGEST = 1e30


def relative_error(values: torch.Tensor, truth: torch.Tensor) -> float:
    """As a share of the truth's root mean square, over its finite elements."""
    values, truth = values.double().flatten(), truth.double().flatten()
    counts = truth.abs() < _LARGEST
    error, size = (float(each[counts].norm()) for each in (values - truth, truth))
    return math.inf if math.isnan(error) else error / max(size, 1e-300)


def _root_mean_square(values: torch.Tensor) -> float:
    return float(values.square().mean().sqrt())


def _gain(name: str, arguments: Sequence[torch.Tensor], result: torch.Tensor) -> float:
    """How much a product enlarges a relative error of its operands."""
    if name not in ("mm", "addmm", "bmm", "convolution") or not result.numel():
        return 1.0
    first, second = arguments[:2] if name == "convolution" else arguments[-2:]
    terms = second[0].numel() if name == "convolution" else first.shape[-1]
    spread = float(result.std(correction=0))
    return _root_mean_square(first) * _root_mean_square(second) * math.sqrt(terms) / spread if spread else 1.0


class Reference:
    def __init__(self, graph: Graph, stored_as: torch.dtype | None) -> None:
        """The candidate has its weights in that dtype, if it is narrower than the reference's."""
        self.graph, self.layers, self.stored_as = graph, layers_of(graph), stored_as
        self.owners: dict[Spot, Layer] = {spot: layer for layer in self.layers for spot in layer.results}
        self.values: dict[Spot, torch.Tensor] = {}
        self.gains = dict.fromkeys(self.layers, 1.0)
        self._makers = {id(node): layer for layer in self.layers for node in layer.nodes}
        replay(graph, self._keep)

    def _keep(self, position: int, call: Call) -> list[torch.Tensor]:
        outputs = call_node(node := self.graph.nodes[position], call)
        self.values |= {(position, k): each.clone() for k, each in enumerate(outputs) if (position, k) in self.owners}
        if self.stored_as == torch.int8 and outputs and (layer := self._makers.get(id(node))):
            tensors = [each for each in call.args if isinstance(each, torch.Tensor)]
            self.gains[layer] = max(self.gains[layer], _gain(node.name, tensors, outputs[0]))
        return outputs

    @cached_property
    def _model(self) -> RoundingModel:
        is_half = self.stored_as is not None and self.stored_as.is_floating_point
        return RoundingModel(narrowed_to(self.graph, self.stored_as if is_half else None), np.random.default_rng(0))

    def noise(self, fed: Sequence[Spot]) -> dict[Spot, float]:
        """The relative error of each of these results, where all that it reads of the others is exact."""
        squares = dict.fromkeys(fed, 0.0)

        def measure(position: int, outputs: list[torch.Tensor]) -> None:
            for spot, output in (((position, k), each) for k, each in enumerate(outputs) if (position, k) in squares):
                squares[spot] += relative_error(output, self.values[spot]) ** 2
                output.copy_(self.values[spot])

        for _ in range(_RUNS):
            self._model.run(after=measure)
        return {spot: math.sqrt(total / _RUNS) for spot, total in squares.items()}
