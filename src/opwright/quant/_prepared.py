"""The float model between `prepare` and `convert`. Calling it calibrates."""

import math
from typing import Any

import torch
from torch import Tensor, fx

from opwright.quant._capture import Captured
from opwright.quant._errors import QuantizationError
from opwright.quant._graph import constants_of, layer_of, op_name, program_of, value_of
from opwright.quant._passes.lower import lower
from opwright.quant._passes.observe import MinMax, means_to_observe, nodes_to_observe
from opwright.quant._passes.place import Placement

#: The signal-to-noise ratios are measured on this many items of the first batch, to bound the memory they take.
_SAMPLE_SIZE = 4


class Prepared(torch.nn.Module):
    def __init__(self, captured: Captured, placement: Placement, observer: type[MinMax]) -> None:
        super().__init__()
        self.eval()
        self.captured, self.placement, self.batches = captured, placement, 0
        self.nodes = {node.name: node for node in nodes_to_observe(placement)}
        self.observers = {name: observer() for name in self.nodes}
        self.means = means_to_observe(placement)
        self._layers_after: dict[str, list[fx.Node]] = {}
        for layer in self.means:
            self._layers_after.setdefault(layer.all_input_nodes[0].name, []).append(layer)
        self.sample: dict[str, Tensor] = {}
        self._program = program_of(captured.graph)
        self._run = lower(self._program, constants_of(captured.graph))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inputs = self.captured.signature.tensors_of(args, kwargs)
        observers, means = dict(self.observers), dict(self.means)
        for node in self.captured.graph.find_nodes(op="placeholder"):
            if inputs[node.name].isnan().any():
                raise QuantizationError(f"calibration batch {self.batches + 1} has NaN in `{node.target}`")

        def watch(name: str, value: Any) -> Any:
            if name in observers and value.numel():
                low, high = map(float, value.aminmax())
                if not math.isfinite(high - low):
                    raise self._not_finite(name)
                observers[name] = observers[name].with_values(value, low, high)
                for layer in self._layers_after.get(name, ()):
                    means[layer] = means[layer].with_values(value, observers[name].grid())
            return value

        sample = self.sample or self._sample_of(inputs)
        with torch.no_grad():
            for name, node in self.nodes.items():
                if node.op != "call_function":
                    watch(name, inputs[name] if name in inputs else value_of(node))
            outputs = self._run(*(inputs[name] for name in self._program.inputs), watch=watch)
        self.observers, self.means, self.sample, self.batches = observers, means, sample, self.batches + 1
        return self.captured.signature.result_from(outputs)

    def _not_finite(self, name: str) -> QuantizationError:
        node = self.nodes[name]
        place = (
            f"`{name}`" if not op_name(node) else f"the result of {op_name(node)} in `{layer_of(node) or 'the model'}`"
        )
        return QuantizationError(
            f"calibration batch {self.batches + 1} gives NaN or infinity in {place}, which int8 cannot hold."
            " Mend the data, or `exclude` the layers that use it"
        )

    def _sample_of(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        signature = self.captured.signature
        firsts = {shape[0] for shape in signature.shapes.values() if shape and isinstance(shape[0], str)}
        elsewhere = {extent for shape in signature.shapes.values() for extent in shape[1:]}
        unbounded = {name for name in firsts - elsewhere if signature.ranges[name] == (0, None)}
        # Only a batch dimension that nothing else is tied to can be cut.
        cuts = len(firsts) == 1 and firsts == unbounded and not any("assert" in step.op for step in self._program.steps)
        return {
            name: (tensor[:_SAMPLE_SIZE] if cuts and firsts & {*signature.shapes[name][:1]} else tensor)
            .detach()
            .clone()
            for name, tensor in inputs.items()
        }
