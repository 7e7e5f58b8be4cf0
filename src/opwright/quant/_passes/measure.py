"""Each int8 step's signal-to-noise ratio, with right inputs, so that a layer is blamed for its own error alone."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor, fx

from opwright.quant._graph import constants_of, program_of
from opwright.quant._ops.elementwise import DEQUANTIZE, QUANTIZE
from opwright.quant._passes.convert import Converted
from opwright.quant._passes.lower import lower
from opwright.quant._passes.place import Placement


def _decibels(truth: Tensor, answer: Tensor) -> float:
    signal, noise = (float(each.double().norm()) for each in (truth, answer - truth))
    return math.inf if noise == 0 else -math.inf if signal == 0 else 20 * math.log10(signal / noise)


def measure(
    graph: fx.Graph, placement: Placement, converted: Converted, inputs: Mapping[str, Tensor]
) -> dict[fx.Node, float]:
    names = {node: placement.absorbed.get(node, node).name for node, _ in converted.rounding.values()}
    truths: dict[str, Any] = dict.fromkeys(names.values())
    ratios: dict[fx.Node, float] = {}

    def remember(name: str, value: Any) -> Any:
        if name in truths:
            truths[name] = value
        return value

    def compare(name: str, value: Any) -> Any:
        if name not in converted.rounding:
            return value
        node, grid = converted.rounding[name]
        truth = truths.pop(names[node])
        ratios[node] = _decibels(truth, DEQUANTIZE(value, *grid) if grid else value)
        return QUANTIZE(truth, *grid) if grid else truth

    # Both runs get copies of whatever a model may write to.
    state = constants_of(graph)
    int8_constants = {name: state.get(name, tensor) for name, tensor in converted.constants.items()}
    runs = (program_of(graph), constants_of(graph), remember), (converted.program, int8_constants, compare)
    for program, constants, watch in runs:
        lower(program, constants)(*(inputs[name].clone() for name in program.inputs), watch=watch)
    return ratios
