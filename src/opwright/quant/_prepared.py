"""The float model between `prepare` and `convert`. Calling it calibrates."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, fx

from opwright.quant._batches import Batch
from opwright.quant._capture import Captured
from opwright.quant._errors import QuantizationError
from opwright.quant._graph import constants_of, layer_of, op_name, program_of, value_of
from opwright.quant._passes.equalize import equalizable
from opwright.quant._passes.lower import lower
from opwright.quant._passes.observe import MinMax, Observations
from opwright.quant._passes.place import Placement

#: Costs are measured on this many items of a batch, to bound the time and the memory that they take.
_SAMPLE_SIZE = 4


class Prepared(torch.nn.Module):
    def __init__(self, captured: Captured, place: Callable[..., Placement], observer: type[MinMax]) -> None:
        super().__init__()
        self.eval()
        self.captured, self.place, self.batches = captured, place, 0
        placement = place()
        #: What all batches have shown, and all but the latest.
        self.seen = self.seen_before = Observations.before_any(
            placement, observer, set().union(*equalizable(placement))
        )
        self.first: dict[str, Tensor] = {}
        self.latest: dict[str, Tensor] = {}
        self._nodes = {node.name: node for node in self.seen.ranges}
        self._layers_after: dict[fx.Node, list[fx.Node]] = {}
        for layer in self.seen.channels:
            self._layers_after.setdefault(layer.all_input_nodes[0], []).append(layer)
        self._program = program_of(captured.graph)
        self._run = lower(self._program, constants_of(captured.graph))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.captured.completed:
            args, kwargs = self.captured.completed(Batch(args, kwargs))
        return self.captured.source.call(self._observe, args, kwargs)

    def _observe(self, *args: Any, **kwargs: Any) -> Any:
        signature = self.captured.signature
        inputs = signature.tensors_of(args, kwargs)
        ranges, channels, images = dict(self.seen.ranges), dict(self.seen.channels), dict(self.seen.images)
        for name, tensor in inputs.items():
            if tensor.isnan().any():
                raise QuantizationError(f"calibration batch {self.batches + 1} has NaN in `{signature.argument(name)}`")

        def watch(name: str, value: Any) -> Any:
            if (node := self._nodes.get(name)) and value.numel():
                low, high = map(float, value.aminmax())
                if not math.isfinite(high - low):
                    raise self._not_finite(node)
                ranges[node] = ranges[node].with_values(value, low, high)
                if node in images:
                    images[node] = images[node].with_values(value, ranges[node].grid())
                for layer in self._layers_after.get(node, ()):
                    channels[layer] = channels[layer].with_values(value, ranges[node].grid())
            return value

        copies = {name: tensor.detach().clone() for name, tensor in inputs.items()}
        with torch.no_grad():
            for name, node in self._nodes.items():
                if node.op != "call_function":
                    watch(name, inputs[name] if name in inputs else value_of(node))
            outputs = self._run(*(inputs[name] for name in self._program.inputs), watch=watch)
        if all(tensor.numel() for tensor in list(copies.values())[:1]):
            self.seen_before, self.seen = self.seen, Observations(ranges, channels, images)
            self.first, self.latest, self.batches = self.first or copies, copies, self.batches + 1
        return signature.result_from(outputs)

    def _not_finite(self, node: fx.Node) -> QuantizationError:
        place = f"the result of {op_name(node)} in `{layer_of(node) or 'the model'}`"
        place = place if op_name(node) else f"`{self.captured.signature.argument(node.name)}`"
        return QuantizationError(
            f"calibration batch {self.batches + 1} gives NaN or infinity in {place}, which int8 cannot hold."
            " Mend the data, or `exclude` the layers that use it"
        )

    def sample_of(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """The first few items of a batch, if the model takes so few."""
        signature = self.captured.signature
        firsts = {shape[0] for shape in signature.shapes.values() if shape and isinstance(shape[0], str)}
        elsewhere = {extent for shape in signature.shapes.values() for extent in shape[1:]}
        if not firsts or firsts & elsewhere or any(signature.ranges[name][0] > _SAMPLE_SIZE for name in firsts):
            return inputs
        cut = {
            name: each[:_SAMPLE_SIZE] if firsts & {*signature.shapes[name][:1]} else each
            for name, each in inputs.items()
        }
        if len(firsts) == 1 and not any("assert" in step.op for step in self._program.steps):
            return cut
        with suppress(RuntimeError, IndexError):
            lower(self._program, constants_of(self.captured.graph))(
                *(cut[name].clone() for name in self._program.inputs)
            )
            return cut
        return inputs
